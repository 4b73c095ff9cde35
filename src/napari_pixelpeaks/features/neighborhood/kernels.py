"""SIMD kernels from pixel points to sums over grid cells, and from those sums to features.

The channels of the sums, for points of d dimensions and g cluster groups, are: the valid pixel
count (1), the summed point (d), the pixel count of each group (g), and the contrast sums (4).

The intermediate base grid is stored flat, as (d + 2, cells): the mean point, the valid pixel count
and the sum of squared deviations. Each of its planes has a border of one cell, for the gradients.
"""

import numpy as np

from napari_pixelpeaks.features.resampling import sum_pool_rows
from napari_pixelpeaks.kernels import simd
from napari_pixelpeaks.kernels.buffers import INVALID_POINT
from napari_pixelpeaks.kernels.jit import compile_kernel, inline_kernel
from napari_pixelpeaks.kernels.simd import LANE_COUNT, Vector, get_lane_indices

CONTRAST_SUM_COUNT = 4
"""The variance within base grid cells, and the three structure tensor entries between them."""

_COHERENCE_EPSILON = 1e-4
"""A gradient energy below this has no meaningful orientation."""


@compile_kernel
def compute_base_grid(
    points: np.ndarray,
    stride: tuple[int, ...],
    grid_shape: tuple[int, ...],
    plane_offset: int,
    row_buffer: np.ndarray,
    base_grid: np.ndarray,
) -> None:
    """Fill ``base_grid`` from (d, T, Z, Y, X) ``points``, in grid cells of ``stride``.

    ``grid_shape`` is TZYX, with the border. The first point goes to the flat index
    ``plane_offset`` of each plane.
    """
    dimension_count, frame_count, depth, height, width = points.shape
    count_channel, variance_channel = dimension_count, dimension_count + 1
    for t, z, y in np.ndindex(frame_count, grid_shape[1], -(-height // stride[2])):
        for x in range(0, width, LANE_COUNT):
            is_in_bounds = get_lane_indices() < width - x
            count = squares = simd.broadcast(0)
            for channel in range(dimension_count):
                total = count = simd.broadcast(0)
                for plane in range(z * stride[1], min(depth, (z + 1) * stride[1])):
                    for row in range(y * stride[2], min(height, (y + 1) * stride[2])):
                        first_component = simd.load(points, (0, t, plane, row, x))
                        is_valid = is_in_bounds & (first_component < INVALID_POINT)
                        component = simd.load(points, (channel, t, plane, row, x))
                        value = simd.where(is_valid, component, 0)
                        total, count = total + value, count + simd.where(is_valid, 1, 0)
                        squares = simd.multiply_add(value, value, squares)
                simd.store(row_buffer, (channel, x), total)
            simd.store(row_buffer, (count_channel, x), count)
            simd.store(row_buffer, (variance_channel, x), squares)
        sum_pool_rows(row_buffer, width, stride[3])
        row_start = plane_offset + ((t * grid_shape[1] + z) * grid_shape[2] + y) * grid_shape[3]
        for x in range(0, -(-width // stride[3]), LANE_COUNT):
            count = simd.load(row_buffer, (count_channel, x))
            deviations = simd.load(row_buffer, (variance_channel, x))
            inverse_count = 1 / simd.maximum(count, 1)
            for channel in range(dimension_count):
                total = simd.load(row_buffer, (channel, x))
                deviations = deviations - total * (total * inverse_count)
                simd.store(base_grid, (channel, row_start + x), total * inverse_count)
            simd.store(base_grid, (count_channel, row_start + x), count)
            simd.store(base_grid, (variance_channel, row_start + x), deviations)


@compile_kernel
def sum_base_grid(
    base_grid: np.ndarray,
    groups: np.ndarray,
    grid_shape: tuple[int, ...],
    ratios: tuple[int, ...],
    row_buffer: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Fill ``sums``, each of whose grid cells covers ``ratios`` cells of ``base_grid``.

    ``groups`` holds the cluster group of each base grid cell, from 1, as float32.
    """
    dimension_count, pitch = len(base_grid) - 2, grid_shape[3]
    contrast_channel = len(sums) - CONTRAST_SUM_COUNT
    for t, z, y in np.ndindex(sums.shape[1:4]):
        is_first = True
        for plane in range(z * ratios[1], min(grid_shape[1], (z + 1) * ratios[1])):
            for row in range(y * ratios[2], min(grid_shape[2] - 2, (y + 1) * ratios[2])):
                row_start = ((t * grid_shape[1] + plane) * grid_shape[2] + row + 1) * pitch + 1
                for x in range(0, pitch - 2, LANE_COUNT):
                    index = row_start + x
                    count = simd.load(base_grid, (dimension_count, index))
                    group = simd.load(groups, (index,))
                    _accumulate_lanes(row_buffer, 0, x, is_first, count)
                    for channel in range(dimension_count):
                        total = count * simd.load(base_grid, (channel, index))
                        _accumulate_lanes(row_buffer, 1 + channel, x, is_first, total)
                    for channel in range(1 + dimension_count, contrast_channel):
                        group_count = simd.where(group == channel - dimension_count, count, 0)
                        _accumulate_lanes(row_buffer, channel, x, is_first, group_count)
                    deviations = simd.load(base_grid, (dimension_count + 1, index))
                    _accumulate_lanes(row_buffer, contrast_channel, x, is_first, deviations)
                    # The in-plane structure tensor counts only where all four neighbors are valid.
                    for step in (-pitch, pitch, -1, 1):
                        neighbor_count = simd.load(base_grid, (dimension_count, index + step))
                        count = simd.where(neighbor_count >= 1, count, 0)
                    yy = xx = xy = simd.broadcast(0)
                    for channel in range(dimension_count):
                        previous_row = simd.load(base_grid, (channel, index - pitch))
                        dy = simd.load(base_grid, (channel, index + pitch)) - previous_row
                        next_column = simd.load(base_grid, (channel, index + 1))
                        dx = next_column - simd.load(base_grid, (channel, index - 1))
                        yy, xx, xy = yy + dy * dy, xx + dx * dx, xy + dy * dx
                    _accumulate_lanes(row_buffer, contrast_channel + 1, x, is_first, count * yy)
                    _accumulate_lanes(row_buffer, contrast_channel + 2, x, is_first, count * xx)
                    _accumulate_lanes(row_buffer, contrast_channel + 3, x, is_first, count * xy)
                is_first = False
        sum_pool_rows(row_buffer, pitch - 2, ratios[3])
        for channel in range(len(sums)):
            for x in range(0, sums.shape[4], LANE_COUNT):
                simd.store(sums, (channel, t, z, y, x), simd.load(row_buffer, (channel, x)))


@compile_kernel
def compute_projected_features(
    sums: np.ndarray,
    origin: tuple[int, ...],
    blur_kernels: tuple[np.ndarray, ...],
    dimension_count: int,
    weights: np.ndarray,
    offsets: np.ndarray,
    row_buffer: np.ndarray,
    projected: np.ndarray,
) -> None:
    """Blur ``sums``, convert them to features, and store ``weights @ features + offsets``.

    ``projected`` starts at ``origin`` in ``sums``. The three steps are fused row by row, so that
    the intermediate values stay in the L1 cache.
    """
    width, features = projected.shape[4], row_buffer[1:]
    for t, z, y in np.ndindex(projected.shape[1:4]):
        row_origin = (t + origin[0], z + origin[1], y + origin[2], origin[3])
        _blur_row(sums, row_origin, width, blur_kernels, row_buffer)
        for x in range(0, width, LANE_COUNT):
            _convert_sums_to_features(row_buffer, x, dimension_count)
            for output in range(len(weights)):
                product = simd.dot(weights, output, features, x)
                value = product + simd.load_broadcast(offsets, (output,))
                simd.store(projected, (output, t, z, y, x), value)


@inline_kernel
def _accumulate_lanes(
    rows: np.ndarray, channel: int, x: int, is_first: bool, value: Vector
) -> None:
    simd.store(rows, (channel, x), value if is_first else value + simd.load(rows, (channel, x)))


@inline_kernel
def _blur_row(
    sums: np.ndarray,
    origin: tuple[int, ...],
    width: int,
    blur_kernels: tuple[np.ndarray, ...],
    row_buffer: np.ndarray,
) -> None:
    """Write ``width`` blurred grid cells from ``origin`` to ``row_buffer``, with zero padding."""
    t, z, y, x = origin
    z_kernel, y_kernel, x_kernel = blur_kernels
    z_start, y_start = z - len(z_kernel) // 2, y - len(y_kernel) // 2
    x_start = x - len(x_kernel) // 2
    for channel in range(len(sums)):
        for offset in range(0, width + len(x_kernel) - 1, LANE_COUNT):
            total, column = simd.broadcast(0), x_start + offset
            for plane in range(max(0, z_start), min(sums.shape[2], z_start + len(z_kernel))):
                for row in range(max(0, y_start), min(sums.shape[3], y_start + len(y_kernel))):
                    weight = simd.load_broadcast(z_kernel, (plane - z_start,))
                    weight = weight * simd.load_broadcast(y_kernel, (row - y_start,))
                    value = simd.load(sums, (channel, t, plane, row, column))
                    total = simd.multiply_add(weight, value, total)
            lanes = get_lane_indices()
            is_in_bounds = (lanes >= -column) & (lanes < sums.shape[4] - column)
            simd.store(row_buffer, (channel, offset), simd.where(is_in_bounds, total, 0))
    for channel in range(len(sums)):
        for offset in range(0, width, LANE_COUNT):
            total = simd.broadcast(0)
            for tap in range(len(x_kernel)):
                weight = simd.load_broadcast(x_kernel, (tap,))
                value = simd.load(row_buffer, (channel, offset + tap))
                total = simd.multiply_add(weight, value, total)
            simd.store(row_buffer, (channel, offset), total)


@inline_kernel
def _convert_sums_to_features(sums: np.ndarray, x: int, dimension_count: int) -> None:
    """Overwrite one vector of ``sums`` with features, starting at channel 1.

    The features are the mean point, the square root of each group's fraction, the fourth roots of
    the variance and of the gradient energy, and the coherence of the structure tensor.
    """
    inverse_count = 1 / simd.maximum(simd.load(sums, (0, x)), 1e-20)
    contrast_channel = len(sums) - CONTRAST_SUM_COUNT
    for channel in range(1, contrast_channel):
        mean = simd.load(sums, (channel, x)) * inverse_count
        simd.store(sums, (channel, x), mean if channel <= dimension_count else simd.sqrt(mean))
    variance = simd.load(sums, (contrast_channel, x)) * inverse_count
    yy = simd.load(sums, (contrast_channel + 1, x)) * inverse_count
    xx = simd.load(sums, (contrast_channel + 2, x)) * inverse_count
    xy = simd.load(sums, (contrast_channel + 3, x)) * inverse_count
    eigenvalue_gap = simd.sqrt((yy - xx) * (yy - xx) + 4 * xy * xy)
    simd.store(sums, (contrast_channel, x), simd.sqrt(simd.sqrt(simd.maximum(variance, 0))))
    simd.store(sums, (contrast_channel + 1, x), simd.sqrt(simd.sqrt(yy + xx)))
    simd.store(sums, (contrast_channel + 2, x), eigenvalue_gap / (yy + xx + _COHERENCE_EPSILON))
