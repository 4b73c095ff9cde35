"""Sample training pixels from a label image in one pass, with the same result for any chunking.

Rows are divided into runs of `SAMPLE_RUN_LENGTH` (8) pixels, so that a byte is the bit mask of one
run. A class with too many pixels is sampled on a grid: it keeps the fullest run of each grid cell
that it occupies, and the cells double in size until it has at most `MAX_PIXELS_PER_CLASS` pixels.
A small stroke therefore survives beside a large one. Strokes are the connected components of the
occupied cells.
"""

import itertools
import math
import re
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from napari_pixelpeaks.annotations.classes import validate_class_count
from napari_pixelpeaks.annotations.examples import MAX_PIXELS_PER_CLASS, SAMPLE_RUN_LENGTH
from napari_pixelpeaks.annotations.painted import decode_painted_classes, is_jpeg_file
from napari_pixelpeaks.annotations.raster import (
    RasterSource,
    align_annotation,
    find_annotation_transform,
    open_annotation,
    read_label_window,
    to_single_channel,
)
from napari_pixelpeaks.annotations.zero_class import (
    decode_zero_class,
    encode_zero_class,
    has_zero_class,
)
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.execution.map_reduce import map_reduce_tiles
from napari_pixelpeaks.execution.tiling import compute_tile_chunks
from napari_pixelpeaks.io.napari_layers import is_layer
from napari_pixelpeaks.kernels.hashing import FIBONACCI_HASH_MULTIPLIER
from napari_pixelpeaks.raster.class_info import MAX_CLASS_CODE
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.windows import (
    GRID_AXES,
    Window,
    get_window_origin,
    make_full_window,
    subdivide_window,
)

if TYPE_CHECKING:
    import zarr

_RUN_SHAPE = (1, 1, 1, SAMPLE_RUN_LENGTH)
_SQUARE_CELL_LEVEL = 3
"""The grid level at which a cell is as high as a run is long: log2 of `SAMPLE_RUN_LENGTH`."""


class LabelSample(NamedTuple):
    """The sampled pixels of a label image, sorted by class code."""

    coordinates: np.ndarray
    """(n, 4) TZYX."""
    codes: np.ndarray
    stroke_ids: np.ndarray
    """(n,) ids that are unique across classes, but not consecutive."""
    files: tuple[str, ...]
    colors: tuple[str, ...]
    """The color of the codes 1, 2, … if the labels were painted in RGB. Otherwise it is empty."""


class _RunSample(NamedTuple):
    """The sampled runs of one class."""

    run_coordinates: np.ndarray
    """(n, 4) TZYX, with X counted in runs."""
    bit_masks: np.ndarray
    """(n,) uint8, with a bit set for each pixel of the run that has the class."""
    grid_level: int
    """The number of times that the grid cells were doubled, from one run per cell."""


type _SamplesByCode = dict[int, _RunSample]


def sample_label_pixels(source: RasterSource, image: Image) -> LabelSample:
    """Sample the nonzero pixels of ``source`` on the grid of ``image``."""
    annotation = open_annotation(source, "the examples", image)
    if is_jpeg_file(source):
        raise InputError(
            f"{annotation.name} has JPEG compression, which alters class values. "
            "Save the examples as PNG, or as a TIFF with lossless compression."
        )
    annotation, colors = decode_painted_classes(annotation)
    annotation = to_single_channel(annotation, image)
    if not colors:
        annotation = encode_zero_class(annotation, source)
    labels = align_annotation(annotation, replace(image, pyramid=()))
    tiles = _list_overlapping_tiles(
        labels, _find_labeled_windows(source, annotation, labels, image)
    )
    samples: _SamplesByCode = {}
    if tiles:
        samples = map_reduce_tiles(
            [labels], _sample_tile, _merge_samples, tiles=tiles, stage="Reading examples"
        )
    if not samples:
        raise InputError(
            f"There is no example in {labels.name}: it is 0 at every pixel of {image.name}. "
            "Label some pixels of each class with a positive integer."
        )
    coordinates, codes, stroke_ids = [], [], []
    for code, sample in sorted(samples.items()):
        class_coordinates, class_stroke_ids = _unpack_runs(sample)
        coordinates.append(class_coordinates)
        codes.append(np.full(len(class_coordinates), code))
        stroke_ids.append(class_stroke_ids + code * MAX_PIXELS_PER_CLASS)
    return LabelSample(
        np.concatenate(coordinates),
        np.concatenate(codes),
        np.concatenate(stroke_ids),
        labels.files,
        colors,
    )


def _find_labeled_windows(
    source: RasterSource, annotation: Image, labels: Image, image: Image
) -> list[Window]:
    """Return TZYX windows outside which ``labels``, the aligned ``annotation``, is certainly 0.

    They are the written chunks of a zarr array, or the bounding box of a transformed annotation, or
    else the full image.
    """
    array = source.data if is_layer(source) else source
    spans = dict(zip(GRID_AXES, make_full_window(image.grid_shape), strict=True))
    is_zarr_array = hasattr(array, "store_path")
    if labels.data is annotation.data and is_zarr_array and not array.fill_value:
        if array.shape == labels.shape and array.store.supports_listing:
            return [
                tuple((spans | dict(zip(labels.axes, chunk, strict=True))).values())
                for chunk in _list_written_chunks(array)
            ]
    else:
        transform = find_annotation_transform(annotation, image)
        if transform and isinstance(transform.mapping, np.ndarray):
            # `mapping` takes homogeneous image coordinates to those of the annotation.
            corners = itertools.product(*((0, size) for size in transform.source_shape), [1])
            image_corners = np.linalg.solve(transform.mapping, np.transpose(list(corners)))
            for axis, positions in zip(transform.axes, image_corners[:-1], strict=True):
                spans[axis] = slice(max(int(positions.min()), 0), int(positions.max()) + 1)
    return [tuple(spans.values())]


def _list_written_chunks(array: "zarr.Array") -> list[Window]:
    """Return the window of each chunk, or shard, that exists in the store of ``array``."""
    from zarr.core.sync import collect_aiterator  # Keeps zarr out of start-up.

    prefix = f"{array.path}/" if array.path else ""
    chunk_shape = array.shards or array.chunks
    windows = []
    for key in collect_aiterator(array.store.list_prefix(prefix)):
        chunk_key = key.removeprefix(prefix)
        if re.fullmatch(r"c?[\d./]+", chunk_key):  # "c/3/7" in zarr 3, and "3.7" in zarr 2.
            chunk_index = map(int, re.findall(r"\d+", chunk_key))
            pairs = zip(chunk_index, chunk_shape, strict=True)
            windows.append(tuple(slice(index * size, (index + 1) * size) for index, size in pairs))
    return windows


def _list_overlapping_tiles(labels: Image, windows: list[Window]) -> list[Window]:
    """Return the tiles that overlap any of ``windows``. No tile boundary splits a run."""
    tile_shape = [max(sizes) for sizes in compute_tile_chunks(labels)]
    tile_shape[3] = _round_up(tile_shape[3], SAMPLE_RUN_LENGTH)
    tiles_by_origin: dict[tuple[int, ...], Window] = {}
    for window in windows:
        aligned_window = tuple(
            slice(span.start // step * step, min(_round_up(span.stop, step), size))
            for span, step, size in zip(window, tile_shape, labels.grid_shape, strict=True)
        )
        for tile in subdivide_window(aligned_window, tile_shape):
            tiles_by_origin[get_window_origin(tile)] = tile
    return list(tiles_by_origin.values())


def _round_up(value: int, multiple: int) -> int:
    return math.ceil(value / multiple) * multiple


def _sample_tile(tile: Window, labels: Image) -> _SamplesByCode:
    """Return the sampled runs of each class in ``tile``, which starts at a run boundary."""
    values = read_label_window(labels, tile)
    if padding := -values.shape[3] % SAMPLE_RUN_LENGTH:
        values = np.pad(values, [(0, 0), (0, 0), (0, 0), (0, padding)])
    run_indices = np.flatnonzero(np.packbits(values != 0))
    if not run_indices.size:
        return {}
    run_grid_shape = (*values.shape[:3], values.shape[3] // SAMPLE_RUN_LENGTH)
    run_coordinates = np.column_stack(np.unravel_index(run_indices, run_grid_shape))
    run_coordinates += np.floor_divide(get_window_origin(tile), _RUN_SHAPE)
    run_values = values.reshape(-1, SAMPLE_RUN_LENGTH)[run_indices]

    samples = {}
    for code in _find_class_codes(run_values, labels):
        bit_masks = np.packbits(run_values == code)
        has_class = bit_masks > 0
        sample = _RunSample(run_coordinates[has_class], bit_masks[has_class], grid_level=0)
        samples[code] = _subsample_runs(sample)
    return samples


def _find_class_codes(values: np.ndarray, labels: Image) -> list[int]:
    """Return the sorted nonzero values, after validating their range and their count."""
    stored_values = decode_zero_class(values) if has_zero_class(labels) else values
    for value in (int(stored_values.min()), int(stored_values.max())):
        if not 0 <= value <= MAX_CLASS_CODE:
            raise InputError(
                f"There is a value of {value} in {labels.name}. "
                f"Number the classes from 1 to {MAX_CLASS_CODE}, with 0 for unlabeled pixels."
            )
    pixel_counts = np.bincount(values.ravel().astype(np.intp))
    codes = np.flatnonzero(pixel_counts[1:]) + 1
    validate_class_count(len(codes), labels.name)
    return codes.tolist()


def _merge_samples(*tile_samples: _SamplesByCode) -> _SamplesByCode:
    """Return the union of the samples of each class, subsampled again to meet the pixel limit."""
    codes = set().union(*tile_samples)
    validate_class_count(len(codes), "the examples")
    merged = {}
    for code in codes:
        class_samples = [samples[code] for samples in tile_samples if code in samples]
        combined_sample = _RunSample(
            np.concatenate([sample.run_coordinates for sample in class_samples]),
            np.concatenate([sample.bit_masks for sample in class_samples]),
            max(sample.grid_level for sample in class_samples),
        )
        merged[code] = _subsample_runs(combined_sample)
    return merged


def _subsample_runs(sample: _RunSample) -> _RunSample:
    """Keep one run per cell, at the first grid level from ``sample``'s that meets the pixel limit.

    Adding runs never lowers that level, so the result does not depend on the order of merging.
    """
    run_coordinates, bit_masks, grid_level = sample
    pixel_counts = np.bitwise_count(bit_masks)
    if grid_level == 0 and pixel_counts.sum() <= MAX_PIXELS_PER_CLASS:
        return sample
    # The pixel count is in the top 4 bits, and a hash of the position breaks ties.
    priorities = pixel_counts.astype(np.uint64) << np.uint64(60)
    priorities |= _hash_coordinates(run_coordinates) >> np.uint64(4)
    selected = np.arange(len(run_coordinates))
    while True:
        cell_ids = _ravel_coordinates(_to_grid_cells(run_coordinates[selected], grid_level))
        order = np.argsort(cell_ids, kind="stable")
        selected = selected[order]
        cell_starts = np.flatnonzero(np.diff(cell_ids[order], prepend=-1))
        cell_run_counts = np.diff(cell_starts, append=len(selected))
        max_priorities = np.maximum.reduceat(priorities[selected], cell_starts)
        selected = selected[priorities[selected] == max_priorities.repeat(cell_run_counts)]
        if pixel_counts[selected].sum() <= MAX_PIXELS_PER_CLASS:
            return _RunSample(run_coordinates[selected], bit_masks[selected], grid_level)
        grid_level += 1


def _to_grid_cells(run_coordinates: np.ndarray, grid_level: int) -> np.ndarray:
    """Return the TZYX cell of each run.

    Cells double along Y until they are square, and then along X, Y, Z and T in rotation.
    """
    shifts = (max(grid_level - _SQUARE_CELL_LEVEL, 0) + np.arange(4)) // 4
    shifts[2] += min(grid_level, _SQUARE_CELL_LEVEL)
    return run_coordinates >> shifts


def _hash_coordinates(coordinates: np.ndarray) -> np.ndarray:
    """Return a pseudo-random uint64 for each row."""
    hashes = np.zeros(len(coordinates), np.uint64)
    for column in coordinates.T.astype(np.uint64):
        mixed = hashes ^ (hashes >> np.uint64(29)) ^ column
        hashes = mixed * FIBONACCI_HASH_MULTIPLIER + FIBONACCI_HASH_MULTIPLIER
    return hashes


def _ravel_coordinates(coordinates: np.ndarray) -> np.ndarray:
    """Return the flat index of each row in the smallest array that contains them all."""
    shape = [column.max() + 1 for column in coordinates.T]
    return np.ravel_multi_index(tuple(coordinates.T), shape)


def _unpack_runs(sample: _RunSample) -> tuple[np.ndarray, np.ndarray]:
    """Return the (n, 4) TZYX coordinates of the sampled pixels, and a stroke id for each."""
    run_indices, x_offsets = np.nonzero(np.unpackbits(sample.bit_masks[:, None], axis=1))
    run_coordinates = sample.run_coordinates[run_indices]
    coordinates = run_coordinates * _RUN_SHAPE
    coordinates[:, 3] += x_offsets
    if sample.grid_level == 0:
        return coordinates, _label_connected_cells(coordinates)
    return coordinates, _label_connected_cells(_to_grid_cells(run_coordinates, sample.grid_level))


def _label_connected_cells(cells: np.ndarray) -> np.ndarray:
    """Return the connected component of each of (n, 4) TZYX cells: 26-connected, within a frame."""
    # Imported here, as it is slow to load and only examples from labels need it.
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    shape = cells.max(axis=0) + 2  # With a margin, so that no offset wraps around to another row.
    flat_indices, cell_nodes = np.unique(
        np.ravel_multi_index(tuple(cells.T), shape), return_inverse=True
    )
    node_count = len(flat_indices)

    steps = (-1, 0, 1)
    z_steps = steps if shape[1] > 2 else (0,)
    zyx_offsets = np.array(list(itertools.product(z_steps, steps, steps)))
    flat_offsets = zyx_offsets @ (shape[2] * shape[3], shape[3], 1)
    # The graph is undirected, so the positive offsets are enough.
    neighbor_indices = flat_offsets[flat_offsets > 0, None] + flat_indices
    neighbor_nodes = np.searchsorted(flat_indices, neighbor_indices).clip(max=node_count - 1)
    offset_indices, nodes = np.nonzero(flat_indices[neighbor_nodes] == neighbor_indices)
    edges = (nodes, neighbor_nodes[offset_indices, nodes])
    adjacency = coo_array((np.ones(len(nodes), bool), edges), (node_count, node_count))
    _, component_ids = connected_components(adjacency, directed=False)
    return component_ids[cell_nodes]
