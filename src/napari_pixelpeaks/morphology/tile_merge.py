"""Merge per-tile results pairwise across the seams between tiles.

Each frame is bisected recursively into tiles, as in a k-d tree. The result for a window carries its
boundary faces, from which a merge finds the pixels that touch across a seam.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import dask.array as da
import numpy as np
from scipy import sparse

from napari_pixelpeaks.execution.deferred import Deferred, defer, defer_blocks
from napari_pixelpeaks.execution.map_reduce import collect_results
from napari_pixelpeaks.execution.partial_array import BlockIndex
from napari_pixelpeaks.raster.windows import (
    Window,
    get_window_origin,
    get_window_shape,
    make_full_window,
    subdivide_window,
)

type BoundaryFaces = dict[tuple[int, int], np.ndarray]
"""The outermost layers of pixels of a window by (TZYX axis, side), except on the image's edge."""

_LOW_SIDE, _HIGH_SIDE = 0, -1
"""The sides of a window, as the indices of its outermost layers."""

_TARGET_TILE_DEPTH = 32
_MIN_SPLIT_PLANE_PIXELS = 256 * 256
"""A tile whose planes have no more pixels than this is not made narrower in exchange for depth."""
_MAX_MULTI_FRAME_TILE_PIXELS = 1 << 18


class WindowSplit(NamedTuple):
    """The two halves of a window along ``axis``. The coordinates of ``low`` are the lower."""

    axis: int
    low: Window
    high: Window


def choose_component_tile_shape(labels: da.Array) -> tuple[int, ...]:
    """Return the TZYX block shape of ``labels``, deepened if most of its pixels lie on faces.

    A tile has one frame, or several if they are small and undivided, to limit the task count.
    """
    _, depth, height, width = labels.chunksize
    target_depth = min(labels.shape[1], _TARGET_TILE_DEPTH)
    while depth < target_depth and height * width > _MIN_SPLIT_PLANE_PIXELS:
        depth *= 2
        if height > width:
            height = math.ceil(height / 2)
        else:
            width = math.ceil(width / 2)
    spatial_shape = (min(depth, labels.shape[1]), height, width)
    if spatial_shape != labels.shape[1:]:
        return (1, *spatial_shape)
    frame_count = _MAX_MULTI_FRAME_TILE_PIXELS // math.prod(spatial_shape)
    return (max(1, min(frame_count, labels.shape[0])), *spatial_shape)


def reduce_adjacent_tiles[T](
    labels: da.Array,
    tile_shape: Sequence[int],
    map_tile: Callable[[np.ndarray, Window], T],
    merge: Callable[[T, T, WindowSplit], T],
    *,
    stage: str,
) -> list[T]:
    """Call ``map_tile(block, tile)``, and then ``merge(low, high, split)`` up the bisection tree.

    Returns one result for each group of ``tile_shape[0]`` frames.
    """
    blocks = defer_blocks(labels.rechunk(tile_shape))
    frames = subdivide_window(make_full_window(labels.shape), (tile_shape[0], *labels.shape[1:]))
    results = [_defer_subtree(frame, tile_shape, blocks, map_tile, merge) for frame in frames]
    return collect_results(results, stage=stage)


def get_ancestor_windows(
    tile: Window, tile_shape: Sequence[int], image_shape: Sequence[int]
) -> list[Window]:
    """Return the halves that contain ``tile`` in the bisection tree, from the tile upward."""
    window = (tile[0], *make_full_window(image_shape[1:]))
    ancestors = []
    while split := _bisect_window(window, tile_shape):
        is_in_low_half = tile[split.axis].start < split.high[split.axis].start
        window = split.low if is_in_low_half else split.high
        ancestors.append(window)
    return ancestors[::-1]


def extract_boundary_faces(
    block: np.ndarray, window: Window, image_shape: Sequence[int]
) -> BoundaryFaces:
    """Copy the faces at which ``block``, which fills ``window``, touches other tiles."""
    faces = {}
    for axis in (1, 2, 3):
        if window[axis].start > 0:
            faces[axis, _LOW_SIDE] = block.take([_LOW_SIDE], axis)
        if window[axis].stop < image_shape[axis]:
            faces[axis, _HIGH_SIDE] = block.take([_HIGH_SIDE], axis)
    return faces


def merge_boundary_faces(low: BoundaryFaces, high: BoundaryFaces, axis: int) -> BoundaryFaces:
    """Return the faces of the union of two windows that are adjacent along ``axis``."""
    faces = {key: np.concatenate([low[key], high[key]], axis) for key in low if key[0] != axis}
    if (axis, _LOW_SIDE) in low:
        faces[axis, _LOW_SIDE] = low[axis, _LOW_SIDE]
    if (axis, _HIGH_SIDE) in high:
        faces[axis, _HIGH_SIDE] = high[axis, _HIGH_SIDE]
    return faces


def find_adjacent_pairs(
    low: BoundaryFaces, high: BoundaryFaces, axis: int, connectivity: int = 1
) -> np.ndarray:
    """Return the (2, n) values of every two pixels that touch across the seam along ``axis``."""
    low_face, high_face = low[axis, _HIGH_SIDE], high[axis, _LOW_SIDE]
    pairs = [
        (low_face[low_overlap].ravel(), high_face[high_overlap].ravel())
        for low_overlap, high_overlap in _iter_shifted_overlaps(low_face.shape, connectivity - 1)
    ]
    return np.concatenate(pairs, axis=1)


def label_graph_components(edges: np.ndarray, node_count: int) -> tuple[int, np.ndarray]:
    """Find the connected components of the undirected graph with the (2, n) ``edges``.

    Returns their count and the component of each node, numbered in order of their lowest nodes.
    """
    weights = np.ones(edges.shape[1], bool)
    adjacency = sparse.coo_array((weights, tuple(edges)), (node_count, node_count))
    return sparse.csgraph.connected_components(adjacency, directed=False)


def _defer_subtree[T](
    window: Window,
    tile_shape: Sequence[int],
    blocks: Mapping[BlockIndex, Deferred[np.ndarray]],
    map_tile: Callable[[np.ndarray, Window], T],
    merge: Callable[[T, T, WindowSplit], T],
) -> Deferred[T]:
    if split := _bisect_window(window, tile_shape):
        low = _defer_subtree(split.low, tile_shape, blocks, map_tile, merge)
        high = _defer_subtree(split.high, tile_shape, blocks, map_tile, merge)
        return defer(merge, low, high, split)
    origin = get_window_origin(window)
    index = tuple(start // size for start, size in zip(origin, tile_shape, strict=True))
    return defer(map_tile, blocks[index], window)


def _bisect_window(window: Window, tile_shape: Sequence[int]) -> WindowSplit | None:
    """Split the longest axis that spans several tiles, which gives the smallest seam.

    Returns None if ``window`` is a single tile.
    """
    shape = get_window_shape(window)
    divisible_axes = [axis for axis, size in enumerate(shape) if size > tile_shape[axis]]
    if not divisible_axes:
        return None
    axis = max(divisible_axes, key=shape.__getitem__)
    span = window[axis]
    tile_count = math.ceil(shape[axis] / tile_shape[axis])
    seam = span.start + tile_count // 2 * tile_shape[axis]
    low = (*window[:axis], slice(span.start, seam), *window[axis + 1 :])
    high = (*window[:axis], slice(seam, span.stop), *window[axis + 1 :])
    return WindowSplit(axis, low, high)


def _iter_shifted_overlaps(
    shape: Sequence[int], max_shifted_axes: int
) -> Iterator[tuple[Window, Window]]:
    """Yield where two arrays of ``shape`` overlap, for each shift by at most one pixel per axis."""
    overlap_by_shift = {-1: slice(1, None), 0: slice(None), 1: slice(None, -1)}
    for shifts in itertools.product(*((-1, 0, 1) if size > 1 else (0,) for size in shape)):
        if np.count_nonzero(shifts) <= max_shifted_axes:
            yield (
                tuple(overlap_by_shift[shift] for shift in shifts),
                tuple(overlap_by_shift[-shift] for shift in shifts),
            )
