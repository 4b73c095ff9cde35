"""The memory layouts that SIMD kernels require, and their allocators.

A kernel loads and stores `LANE_COUNT` values at a time without bounds checks, so the last vector of
a row extends past the row's end. Two layouts make that safe.

Aligned rows
    An array of any shape from `allocate_aligned_rows`. Each row (the last axis) is followed by
    hidden padding up to a multiple of `LANE_COUNT`, and starts on a cache line, so that loads at
    multiples of `LANE_COUNT` are aligned. The padding holds arbitrary values and kernels may
    overwrite it. Slicing or swapping the other axes preserves the layout; copying does not.

Points
    Pixels in feature space: a C-contiguous float32 array of shape (component_count, n), with one
    column per pixel. Here the padding is visible: n is a multiple of `LANE_COUNT`. A column whose
    *first* component is `INVALID_POINT` is an invalid point, which stands for padding or for a
    nodata or masked pixel. Its other components are meaningless. Test with
    ``points[0] < INVALID_POINT``.

Raw pixels are read without a copy and have no padding; see `pixel_loads`.
"""

import math

import numpy as np
from numpy.typing import DTypeLike

from napari_pixelpeaks.kernels.codegen import CACHE_LINE_BYTES, LANE_COUNT

INVALID_POINT = np.float32(1e15)
"""The sentinel in the first component of an invalid point.

It is far from every valid point, so distance-based weights ignore it without a branch, and its
square is still finite in float32.
"""


def round_up_to_lanes(count: int) -> int:
    """Round ``count`` up to a multiple of `LANE_COUNT`."""
    return -(-count // LANE_COUNT) * LANE_COUNT


def allocate_aligned_rows(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> np.ndarray:
    """Return an uninitialized array in the aligned-rows layout."""
    padded_shape = (*shape[:-1], round_up_to_lanes(shape[-1]))
    padded_size = math.prod(padded_shape)
    item_bytes = np.dtype(dtype).itemsize
    buffer = np.empty(padded_size + CACHE_LINE_BYTES // item_bytes, dtype)
    aligned_start = -buffer.ctypes.data % CACHE_LINE_BYTES // item_bytes
    padded = buffer[aligned_start : aligned_start + padded_size].reshape(padded_shape)
    return padded[..., : shape[-1]]


def allocate_points(component_count: int, point_count: int) -> np.ndarray:
    """Return uninitialized points with at least ``point_count`` columns, padding unmarked."""
    return allocate_aligned_rows((component_count, round_up_to_lanes(point_count)))


def to_padded_points(columns: np.ndarray) -> np.ndarray:
    """Copy (component_count, n) values into the points layout, padded with invalid points."""
    component_count, point_count = columns.shape
    points = allocate_points(component_count, point_count)
    points[:, :point_count] = columns
    points[:, point_count:] = 0
    points[0, point_count:] = INVALID_POINT
    return points
