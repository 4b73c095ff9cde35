"""SIMD kernels for sum pooling and 2× linear upsampling of (channels, T, Z, Y, X) grids.

They process whole vectors along X, so they read and write slightly past the end of a row.
`FeatureMap.allocate_empty` reserves that padding, and its contents never affect a real grid cell.
"""

import numpy as np

from napari_pixelpeaks.kernels import simd
from napari_pixelpeaks.kernels.jit import compile_kernel, inline_kernel
from napari_pixelpeaks.kernels.simd import LANE_COUNT, Vector, get_lane_indices

_select_even_lanes = simd.make_shuffle(range(0, 2 * LANE_COUNT, 2))
_select_odd_lanes = simd.make_shuffle(range(1, 2 * LANE_COUNT, 2))
_select_nearest_source = simd.make_shuffle(lane // 2 + 1 for lane in range(LANE_COUNT))
_select_second_source = simd.make_shuffle(lane // 2 + 2 * (lane % 2) for lane in range(LANE_COUNT))


@compile_kernel
def sum_pool_rows(rows: np.ndarray, length: int, ratio: int) -> None:
    """Sum each run of ``ratio`` (a power of two) among the first ``length`` values, in place.

    In each row, the lanes of the last vector that lie beyond ``length`` must be 0.
    """
    while ratio > 1:
        for row in range(len(rows)):
            for x in range(0, length, 2 * LANE_COUNT):
                first = simd.load(rows, (row, x))
                has_second = x + LANE_COUNT < length
                second = simd.load(rows, (row, x + LANE_COUNT)) if has_second else simd.broadcast(0)
                pair_sums = _select_even_lanes(first, second) + _select_odd_lanes(first, second)
                simd.store(rows, (row, x // 2), pair_sums)
        length, ratio = (length + 1) // 2, ratio // 2


@compile_kernel
def sum_pool_grid(
    values: np.ndarray, ratios: tuple[int, ...], row_buffer: np.ndarray, sums: np.ndarray
) -> None:
    """Fill ``sums`` with the sums of ``values`` over blocks of TZYX shape ``ratios``."""
    channel_count, _, depth, height, width = values.shape
    for t, z, y in np.ndindex(sums.shape[1:4]):
        for channel in range(channel_count):
            for x in range(0, width, LANE_COUNT):
                total = simd.broadcast(0)
                for plane in range(z * ratios[1], min(depth, (z + 1) * ratios[1])):
                    for row in range(y * ratios[2], min(height, (y + 1) * ratios[2])):
                        total = total + simd.load(values, (channel, t, plane, row, x))
                is_in_bounds = get_lane_indices() < width - x
                simd.store(row_buffer, (channel, x), simd.where(is_in_bounds, total, 0))
        sum_pool_rows(row_buffer, width, ratios[3])
        for channel in range(channel_count):
            for x in range(0, sums.shape[4], LANE_COUNT):
                simd.store(sums, (channel, t, z, y, x), simd.load(row_buffer, (channel, x)))


@compile_kernel
def upsample_grid_2x(
    values: np.ndarray, ratios: tuple[int, ...], origin: tuple[int, ...], upsampled: np.ndarray
) -> None:
    """Interpolate linearly between grid cell centers, along each axis whose ratio is 2.

    ``upsampled`` starts at ``origin`` in the upsampled grid. That must be even along X.
    """
    depth, height, width = values.shape[2:]
    for channel, t, z, y in np.ndindex(upsampled.shape[:4]):
        frame = t + origin[0]
        plane, second_plane = _find_source_indices(z + origin[1], ratios[1], depth)
        row, second_row = _find_source_indices(y + origin[2], ratios[2], height)
        for x in range(0, upsampled.shape[4], LANE_COUNT):
            fine_x = x + origin[3]
            column = fine_x // 2 - 1 if ratios[3] > 1 else fine_x
            nearest = simd.load(values, (channel, frame, plane, row, column))
            second = simd.load(values, (channel, frame, plane, second_row, column))
            value = _interpolate_quarter(nearest, second)
            if second_plane != plane:
                nearest = simd.load(values, (channel, frame, second_plane, row, column))
                second = simd.load(values, (channel, frame, second_plane, second_row, column))
                value = _interpolate_quarter(value, _interpolate_quarter(nearest, second))
            if ratios[3] > 1:
                nearest, lanes = _select_nearest_source(value, value), get_lane_indices()
                is_interior = (lanes >= 1 - fine_x) & (lanes < 2 * width - 1 - fine_x)
                second = simd.where(is_interior, _select_second_source(value, value), nearest)
                value = _interpolate_quarter(nearest, second)
            simd.store(upsampled, (channel, t, z, y, x), value)


@inline_kernel
def _find_source_indices(fine_index: int, ratio: int, length: int) -> tuple[int, int]:
    """Return the nearest and second nearest coarse index, clamped to ``length``."""
    nearest = fine_index >> (ratio - 1)
    step = (ratio - 1) * (2 * (fine_index & 1) - 1)
    return nearest, min(max(nearest + step, 0), length - 1)


@inline_kernel
def _interpolate_quarter(nearest: Vector, second: Vector) -> Vector:
    return simd.multiply_add(second - nearest, 0.25, nearest)
