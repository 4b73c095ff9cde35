"""The contingency table of two label maps: how many pixels have each pair of labels.

One map supplies the *labels* and the other the *references*: true classes, zones, or the classes
of a later date or another fit. Accuracy, change, zonal statistics, `diagnostics.compare` and edit
transfer all count with this module. It does not import pandas, which a refit must not wait for.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from napari_pixelpeaks.analysis.class_statistics import (
    AREA_COLUMN,
    PIXEL_COUNT_COLUMN,
    compute_window_statistics,
    read_tile_values,
)
from napari_pixelpeaks.analysis.pair_ids import assign_pair_ids
from napari_pixelpeaks.annotations.classes import validate_class_count
from napari_pixelpeaks.annotations.raster import read_label_window
from napari_pixelpeaks.execution.graph import strip_data
from napari_pixelpeaks.execution.map_reduce import Combiner, map_reduce_tiles
from napari_pixelpeaks.execution.tiling import compute_tiles
from napari_pixelpeaks.raster.image import ArrayLike, Image
from napari_pixelpeaks.raster.windows import Window

type LabelInput = Image | ArrayLike
"""An annotation image, in which masked and no-data pixels are 0, or a TZYX array of integers."""

type Measure = Literal["pixels", "areas", "channels"]
"""What to sum for each pair. Each option includes those before it."""

type TableValidator = Callable[[ContingencyTable], None]

_UINT8_VALUE_COUNT = 256


@dataclass(frozen=True, eq=False)
class ContingencyTable:
    """A sparse table, with one entry for each frame, reference and label that occur together.

    The three keys are (entry_count,) int64, so uint64 values from 2**63 appear as negative. The
    result of `merge_tables`, and so of a pass, is sorted by frame, then reference, then label.

    Examples
    --------
    >>> table = count_label_pairs(np.array([1, 1, 2, 2]), np.array([7, 7, 7, 0]))
    >>> table.to_dense([1, 2], [7]).tolist()
    [[2], [1]]
    """

    frames: np.ndarray
    references: np.ndarray
    labels: np.ndarray
    statistics: np.ndarray
    """A row for each entry, with the columns of `class_statistics`, or only the pixel count."""

    def __len__(self) -> int:
        return len(self.frames)

    @property
    def pixel_counts(self) -> np.ndarray:
        """As int64. They are exact: where stored as float64, up to 2**53."""
        return self.statistics[:, PIXEL_COUNT_COLUMN].astype(np.int64)

    @property
    def areas(self) -> np.ndarray:
        """In the square of `Geometry.area_unit`. Only a table that measured areas has them."""
        return self.statistics[:, AREA_COLUMN]

    def select_entries(self, selection: np.ndarray) -> Self:
        """Return the entries that a boolean mask or an array of indices selects."""
        return type(self)(
            self.frames[selection],
            self.references[selection],
            self.labels[selection],
            self.statistics[selection],
        )

    def average_over_frames(self, frame_count: int) -> ContingencyTable:
        """Return the mean of ``frame_count`` frames as frame 0, with fractional `statistics`."""
        frames = np.zeros_like(self.frames)
        return merge_tables(replace(self, frames=frames, statistics=self.statistics / frame_count))

    def sum_over_labels(self) -> ContingencyTable:
        """Return the marginal table: one entry for each frame and reference, with label 0."""
        return merge_tables(replace(self, labels=np.zeros_like(self.labels)))

    def to_dense(
        self, labels: Sequence[int] | np.ndarray, references: Sequence[int] | np.ndarray
    ) -> np.ndarray:
        """Return the int64 pixel counts of all frames, as a (labels, references) matrix.

        Entries whose label or reference is not listed are omitted.
        """
        rows = _find_indices(self.labels, labels)
        columns = _find_indices(self.references, references)
        is_listed = (rows >= 0) & (columns >= 0)
        matrix = np.zeros((len(labels), len(references)), np.int64)
        np.add.at(matrix, (rows[is_listed], columns[is_listed]), self.pixel_counts[is_listed])
        return matrix


def merge_tables(*tables: ContingencyTable) -> ContingencyTable:
    """Return the sorted sum of one or more tables that have the same `Measure`."""
    frames = np.concatenate([table.frames for table in tables])
    references = np.concatenate([table.references for table in tables])
    labels = np.concatenate([table.labels for table in tables])
    statistics = np.concatenate([table.statistics for table in tables])
    order = np.lexsort((labels, references, frames))
    starts = np.flatnonzero(find_group_starts(frames[order], references[order], labels[order]))
    first_entries = order[starts]
    return ContingencyTable(
        frames[first_entries],
        references[first_entries],
        labels[first_entries],
        np.add.reduceat(statistics[order], starts),
    )


def compute_contingency_table(
    labels: LabelInput,
    *reference_layers: LabelInput,
    image: Image,
    stage: str,
    measure: Measure = "pixels",
    by_frame: bool = True,
    include_zero_reference: bool = False,
    validate: TableValidator | None = None,
    combine: Combiner[ContingencyTable] = merge_tables,
) -> ContingencyTable:
    """Count the label pairs of whole maps, in one pass.

    Parameters
    ----------
    labels, reference_layers
        Maps on the grid of ``image``. A pixel counts once for each reference layer, so zones that
        overlap can be passed as several layers.
    image
        Defines the tiles and the pixel areas. It is read only if ``measure`` is "channels".
    stage
        The name under which progress is reported.
    measure
        See `Measure`.
    by_frame
        If false, all pixels are counted as frame 0. ``measure`` must then be "pixels".
    include_zero_reference
        Whether to count the pixels whose reference is 0. Those whose label is 0 always count.
    validate
        Receives the table of each frame of each tile, and may raise to stop the pass early.
    combine
        `merge_tables`, or a wrapper of it that enforces a limit on the total.
    """
    count_tile = functools.partial(
        count_tile_pairs,
        metadata=None if measure == "pixels" else strip_data(image),
        by_frame=by_frame,
        include_zero_reference=include_zero_reference,
        validate=validate,
    )
    channel_source = image if measure == "channels" else None
    inputs = [labels, channel_source, *reference_layers]
    return map_reduce_tiles(inputs, count_tile, combine, tiles=compute_tiles(image), stage=stage)


def count_tile_pairs(
    tile: Window,
    labels: LabelInput,
    channel_source: Image | None,
    *reference_layers: LabelInput,
    metadata: Image | None = None,
    by_frame: bool = True,
    include_zero_reference: bool = False,
    validate: TableValidator | None = None,
) -> ContingencyTable:
    """Return the sorted table of one tile. This is the task of `compute_contingency_table`.

    ``metadata`` is the image without its pixels. With it, areas are measured, and so are the
    channels of ``channel_source`` unless that is None.
    """
    tile_labels = _read_labels(labels, tile)
    values = read_tile_values(channel_source, tile)
    tables = []
    for layer in reference_layers:
        tile_references = _read_labels(layer, tile)
        for frame, span in _iter_frames(tile, by_frame):
            sum_by_id = None
            if metadata is not None:
                sum_by_id = functools.partial(
                    compute_window_statistics, image=metadata, values=values[:, span], window=tile
                )
            table = count_label_pairs(
                tile_labels[span],
                tile_references[span],
                frame=frame,
                include_zero_reference=include_zero_reference,
                sum_by_id=sum_by_id,
            )
            if validate:
                validate(table)
            tables.append(table)
    return merge_tables(*tables)


def count_label_pairs(
    labels: np.ndarray,
    references: np.ndarray,
    *,
    frame: int = 0,
    include_zero_reference: bool = False,
    sum_by_id: Callable[[np.ndarray, int], np.ndarray] | None = None,
) -> ContingencyTable:
    """Return the unsorted table of two integer arrays of one shape, as a single ``frame``.

    ``sum_by_id(pair_ids, max_id)`` returns the statistics of each id from 0. By default, only
    pixels are counted.
    """
    if sum_by_id is None and labels.dtype == references.dtype == np.uint8:
        pairs, statistics = _count_uint8_pairs(labels, references, include_zero_reference)
    else:
        pair_ids, pairs = assign_pair_ids(
            labels, references, include_zero_reference=include_zero_reference
        )
        statistics = (sum_by_id or _count_pixels_by_id)(pair_ids, len(pairs))[1:]
    frames = np.full(len(pairs), frame, np.int64)
    return ContingencyTable(frames, pairs[:, 0], pairs[:, 1], statistics)


def make_class_count_validator(labels: Image, references: Image) -> TableValidator:
    """Return a validator that rejects a map with so many values that they must be object ids."""
    return functools.partial(_validate_class_counts, labels.name, references.name)


def find_group_starts(*keys: np.ndarray) -> np.ndarray:
    """Return a boolean mask of the entries that differ from the previous one in any of ``keys``."""
    is_start = np.ones(len(keys[0]), bool)
    is_start[1:] = np.logical_or.reduce([key[1:] != key[:-1] for key in keys])
    return is_start


def _read_labels(source: LabelInput, tile: Window) -> np.ndarray:
    return read_label_window(source, tile) if isinstance(source, Image) else source[tile]


def _iter_frames(tile: Window, by_frame: bool) -> Iterator[tuple[int, slice]]:
    """Yield each frame index, and the slice of the tile's T axis that is counted under it."""
    if not by_frame:
        yield 0, slice(None)
        return
    for offset, frame in enumerate(range(tile[0].start, tile[0].stop)):
        yield frame, slice(offset, offset + 1)


def _count_pixels_by_id(pair_ids: np.ndarray, max_id: int) -> np.ndarray:
    return np.bincount(pair_ids.ravel(), minlength=max_id + 1)[:, None]


def _count_uint8_pairs(
    labels: np.ndarray, references: np.ndarray, include_zero_reference: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (n, 2) pairs that occur and their (n, 1) pixel counts, by direct addressing.

    This fast path needs no compiled kernel, so an interactive refit never waits for one.
    """
    packed_pairs = references.astype(np.uint16) * _UINT8_VALUE_COUNT + labels
    pixel_counts = np.bincount(packed_pairs.ravel())
    if not include_zero_reference:
        pixel_counts[:_UINT8_VALUE_COUNT] = 0
    occurring_pairs = np.flatnonzero(pixel_counts)
    pairs = np.column_stack(np.divmod(occurring_pairs, _UINT8_VALUE_COUNT))
    return pairs, pixel_counts[occurring_pairs, None]


def _validate_class_counts(label_name: str, reference_name: str, table: ContingencyTable) -> None:
    validate_class_count(len(np.unique(table.references)), reference_name)
    validate_class_count(len(np.unique(table.labels)), label_name)


def _find_indices(keys: np.ndarray, listed_keys: Sequence[int] | np.ndarray) -> np.ndarray:
    """Return the index of each of ``keys`` in ``listed_keys``, or −1 if it is absent."""
    candidates = np.asarray(listed_keys).astype(np.int64)
    if not len(candidates):
        return np.full(len(keys), -1)
    order = np.argsort(candidates)
    indices = order.take(np.searchsorted(candidates, keys, sorter=order), mode="clip")
    return np.where(candidates[indices] == keys, indices, -1)
