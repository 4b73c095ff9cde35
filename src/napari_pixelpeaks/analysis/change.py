"""Post-classification change detection: the transitions between two class maps of one area."""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from napari_pixelpeaks.analysis.class_matching import (
    ChangeInput,
    ChangeMatching,
    match_change_classes,
    read_change_input,
)
from napari_pixelpeaks.analysis.contingency_table import (
    ContingencyTable,
    compute_contingency_table,
    make_class_count_validator,
)
from napari_pixelpeaks.annotations.raster import RasterSource, align_annotation, read_label_window
from napari_pixelpeaks.annotations.zero_class import (
    decode_zero_class,
    read_raster_classes,
)
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.execution.map_reduce import map_tiles_to_dask
from napari_pixelpeaks.io.atomic import PathLike
from napari_pixelpeaks.io.export import save_labels, validate_result_path
from napari_pixelpeaks.io.writers.table import TABLE_SUFFIXES, save_table
from napari_pixelpeaks.raster.class_info import (
    MAX_CLASS_CODE,
    ClassInfo,
)
from napari_pixelpeaks.raster.colors import get_palette_color
from napari_pixelpeaks.raster.image import Image, from_grid_axes
from napari_pixelpeaks.raster.labels import LabelRaster
from napari_pixelpeaks.raster.sizes import convert_size_columns
from napari_pixelpeaks.raster.windows import Window

if TYPE_CHECKING:
    import dask.array as da

_UNCHANGED_GRAY_RANGE = (0xE0, 0x90)
"""The 8-bit gray levels of the first and the last unchanged class."""


def change(before: RasterSource, after: RasterSource) -> Change:
    """Compare two class maps of one area, on the grid of the first. No pixels are read yet.

    Parameters
    ----------
    before, after
        Results, or labels in a file, layer or array. Maps are aligned by their georeferencing.
        In another program's file, 0 is a class unless it is the declared no-data value.

    Examples
    --------
    >>> table = change([[1, 1, 2, 2]], [[1, 2, 2, 0]]).table()
    >>> table[["from", "to", "pixels"]].to_numpy().tolist()
    [['Class 1', 'Class 1', 1], ['Class 1', 'Class 2', 1], ['Class 2', 'Class 2', 1]]
    """
    before_input = read_change_input(before, "`before`")
    after_input = read_change_input(after, "`after`", before_input.labels)
    aligned_labels = align_annotation(after_input.labels, before_input.labels)
    return Change(before_input, after_input._replace(labels=aligned_labels))


@dataclass(frozen=True, eq=False, repr=False)
class Change:
    """A map of transitions, with one class for each pair of a class before and a class after.

    A pixel that is no data in either map has label 0.
    """

    _before: ChangeInput
    _after: ChangeInput

    @cached_property
    def labels(self) -> "da.Array":
        """A lazy array of transition codes, which are the ``label`` column of `table`."""
        return from_grid_axes(self._grid_labels, self.image.label_axes)

    @property
    def image(self) -> Image:
        """The grid and geometry of the labels, with the file paths of both maps."""
        before, after = self._before.labels, self._after.labels
        return replace(before, files=(*before.files, *after.files))

    @cached_property
    def classes(self) -> tuple[ClassInfo, ...]:
        """The transitions that occur. Unchanged classes are gray, so that changes stand out."""
        transitions = self._transitions.drop_duplicates("label").sort_values("label")
        changed = transitions[transitions["changed"]]
        unchanged = transitions[~transitions["changed"]]
        changed_names = changed["from"] + " to " + changed["to"]
        changed_colors = _list_chromatic_colors(len(changed))
        gray_levels = np.linspace(*_UNCHANGED_GRAY_RANGE, len(unchanged)).astype(int)
        unchanged_colors = ["#" + f"{level:02x}" * 3 for level in gray_levels]
        classes = map(
            ClassInfo,
            [*changed_names, *(unchanged["to"] + " unchanged")],
            [*changed_colors, *unchanged_colors],
            [*changed["label"], *unchanged["label"]],
            strict=True,
        )
        return tuple(sorted(classes, key=lambda info: info.code))

    @property
    def notes(self) -> tuple[str, ...]:
        """How unnamed classes were matched between the maps, where that was inferred."""
        return self._matching.messages

    @property
    def label_raster(self) -> LabelRaster:
        """The labels along TZYX, with the classes and provenance that a file or a layer needs."""
        provenance = {
            "software": "napari-pixelpeaks",
            "version": version("napari-pixelpeaks"),
            "before": self._before.labels.name,
            "after": self._after.labels.name,
        }
        return LabelRaster(self._grid_labels, self.image, self.classes, provenance)

    def table(self, *, unit: str | None = None) -> pd.DataFrame:
        """Return a row for each transition that occurs, in each frame of a time series.

        Parameters
        ----------
        unit
            The unit of areas or volumes, such as "ha" or "auto". By default, that of the image.
        """
        transitions = self._transitions
        size_columns = self.image.compute_size_columns(transitions["area"].to_numpy())
        frame_pixel_counts = transitions.groupby("frame")["pixels"].transform("sum")
        fractions = transitions["pixels"] / frame_pixel_counts
        table = transitions.drop(columns="area").assign(**size_columns, share=fractions)
        if "T" not in self.image.axes:
            table = table.drop(columns="frame")
        table.attrs["unit"] = size_columns["unit"]
        return convert_size_columns(table, unit)

    def save(self, path: PathLike, *, overwrite: bool = False, unit: str | None = None) -> Path:
        """Write the labels or the table, and return the path of the file.

        The suffix of ``path`` selects which, as in `Result.save`. See `table` for ``unit``.
        """
        output_path = validate_result_path(self.image, path, overwrite=overwrite)
        if output_path.suffix.lower() in TABLE_SUFFIXES:
            return save_table(self.table(unit=unit), output_path, overwrite=overwrite)
        if unit is not None:
            raise InputError(f"`unit` is for a table, and {path} is for labels. End it in .csv.")
        return save_labels(self.label_raster, output_path, overwrite=overwrite)

    def __repr__(self) -> str:
        title = f"<Change from {self._before.labels.name!r} to {self._after.labels.name!r}"
        if "_counts" not in vars(self):  # A repr must not start a pass.
            return f"{title}>"
        transitions = self._transitions
        changed_fraction = np.average(transitions["changed"], weights=transitions["pixels"])
        return "\n".join([f"{title}: {changed_fraction:.1%} changed>", *self.notes])

    @cached_property
    def _counts(self) -> ContingencyTable:
        """The pixels that have a class in both maps, with the later map as the reference."""
        before, after = self._before.labels, self._after.labels
        counts = compute_contingency_table(
            before,
            after,
            image=before,
            measure="areas",
            validate=make_class_count_validator(before, after),
            stage="Measuring change",
        )
        counts = counts.select_entries(counts.labels != 0)
        if not len(counts):
            raise InputError(
                f"No pixel has a class in both {before.name} and {after.name}. "
                "Check their positions and their masks."
            )
        return counts

    @cached_property
    def _encoding(self) -> _TransitionEncoding:
        """The class codes of both maps. Only a map with no legend is read to find them."""
        before_codes = [info.code for info in self._before.legend]
        after_codes = [info.code for info in self._after.legend]
        before_codes = before_codes or np.unique(self._counts.labels).tolist()
        after_codes = after_codes or np.unique(self._counts.references).tolist()
        if len(before_codes) * len(after_codes) > MAX_CLASS_CODE:
            raise InputError(
                f"{len(before_codes):,} classes before and {len(after_codes):,} after make more "
                f"pairs than the {MAX_CLASS_CODE:,} that labels can hold. Merge some classes."
            )
        return _TransitionEncoding(before_codes, after_codes)

    @cached_property
    def _matching(self) -> ChangeMatching:
        before_codes, after_codes = self._encoding
        return match_change_classes(
            self._before,
            self._after,
            read_raster_classes(self._before.source, before_codes),
            read_raster_classes(self._after.source, after_codes),
            self._counts.to_dense(before_codes, after_codes),
        )

    @cached_property
    def _transitions(self) -> pd.DataFrame:
        """The rows of `table`, by frame and code, with "frame" and a raw "area" in every case."""
        counts = self._counts
        counts = counts.select_entries(
            np.lexsort((counts.references, counts.labels, counts.frames))
        )
        codes = self._encoding.encode_pairs(counts.labels, counts.references).astype(np.int64)
        counts, codes = counts.select_entries(codes > 0), codes[codes > 0]
        before_indices, after_indices = self._encoding.decode_indices(codes)
        before_names = np.take(self._matching.before, before_indices)
        after_names = np.take(self._matching.after, after_indices)
        return pd.DataFrame(
            {
                "frame": counts.frames,
                "label": codes,
                "from": before_names,
                "to": after_names,
                "from_label": decode_zero_class(counts.labels),
                "to_label": decode_zero_class(counts.references),
                "changed": before_names != after_names,
                "pixels": counts.pixel_counts,
                "area": counts.areas,
            }
        )

    @cached_property
    def _grid_labels(self) -> "da.Array":
        return map_tiles_to_dask(
            [self._before.labels, self._after.labels],
            partial(_encode_tile, self._encoding),
            dtype=self._encoding.dtype,
            name="change",
        )


class _TransitionEncoding(NamedTuple):
    """Numbers the cells of the (before, after) matrix of classes from 1, in row-major order."""

    before_codes: list[int]
    after_codes: list[int]

    @property
    def dtype(self) -> np.dtype:
        return np.min_scalar_type(len(self.before_codes) * len(self.after_codes))

    def encode_pairs(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """Return the transition code of each pair of labels, or 0 if either is not a class code."""
        row_count, column_count = len(self.before_codes), len(self.after_codes)
        # A label that is not a class code gets index −1, which selects the padding of zeros.
        lookup_table = np.zeros((row_count + 1, column_count + 1), self.dtype)
        lookup_table[:-1, :-1] = np.arange(1, row_count * column_count + 1).reshape(row_count, -1)
        rows = pd.Index(self.before_codes).get_indexer(before.ravel())
        columns = pd.Index(self.after_codes).get_indexer(after.ravel())
        return lookup_table[rows, columns].reshape(before.shape)

    def decode_indices(self, transition_codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices into `before_codes` and `after_codes` of each transition."""
        return np.divmod(transition_codes - 1, len(self.after_codes))


def _list_chromatic_colors(count: int) -> list[str]:
    """Return the first ``count`` palette colors that are not gray."""
    palette = map(get_palette_color, itertools.count())
    chromatic_colors = (color for color in palette if color[1:] != color[1:3] * 3)
    return list(itertools.islice(chromatic_colors, count))


def _encode_tile(
    encoding: _TransitionEncoding, tile: Window, before: Image, after: Image
) -> np.ndarray:
    return encoding.encode_pairs(read_label_window(before, tile), read_label_window(after, tile))
