"""Edge-preserving smoothing of embedded points within each YX plane.

The filter is a separable approximation of a bilateral filter: four three-tap passes, along X and Y
with neighbors 1 pixel away, and again with neighbors 2 pixels away (the à trous scheme).
"""

from collections.abc import Sized

import numpy as np

from napari_pixelpeaks.features.pixel.pixel_pairs import PixelPairs
from napari_pixelpeaks.kernels.jit import compile_kernel, inline_kernel
from napari_pixelpeaks.kernels.simd import (
    LANE_COUNT,
    allocate_registers,
    broadcast,
    load,
    make_unroll_hint,
    maximum,
    multiply_add,
    store,
)

_DILATIONS = (1, 2)
DENOISE_RADIUS = sum(_DILATIONS)
"""The halo that denoising needs along Y and X, in pixels."""

_POINTS_PER_BATCH = 16 * LANE_COUNT

_MIN_NOISE_FRACTION = 0.01
"""Denoising is automatic if the squared neighbor difference is this fraction of the variance."""
_MIN_THRESHOLD_FACTOR = 4.0
_MAX_THRESHOLD_FACTOR = 16.0
"""The bounds of the squared threshold, in multiples of the typical squared neighbor difference."""
_CONTRAST_PER_COMPONENT = 0.48
"""The squared contrast between classes, as a fraction of the total variance, per component."""
_MAX_CONTRAST_COMPONENT_COUNT = 3
"""Components count toward the contrast only up to the number that texture typically occupies."""


def estimate_noise_threshold(pairs: PixelPairs, forced: bool) -> float:
    """Return the distance up to which neighboring points are averaged, or 0 to skip denoising.

    ``pairs`` holds embedded points. With ``forced``, a low noise level does not skip denoising.
    """
    squared_differences = (pairs.pixel_values - pairs.neighbor_values) ** 2
    variances = pairs.pixel_values.var(axis=1)
    if not forced:
        # Weight by variance, or a weak component of pure noise would make any image count as noisy.
        weighted_noise = _estimate_typical_value(variances @ squared_differences)
        if weighted_noise < _MIN_NOISE_FRACTION * variances @ variances:
            return 0

    noise = _estimate_typical_value(squared_differences.sum(axis=0))
    total_variance = float(variances.sum()) or 1
    # The threshold stays below the contrast between classes, or bright objects would get a fringe.
    component_count = min(int(np.count_nonzero(variances)), _MAX_CONTRAST_COMPONENT_COUNT)
    squared_contrast = _CONTRAST_PER_COMPONENT * total_variance * component_count
    # The lower bound rises toward the upper one as noise comes to dominate the variance.
    lower_bound = (_MIN_THRESHOLD_FACTOR + _MAX_THRESHOLD_FACTOR * noise / total_variance) * noise
    upper_bound = _MAX_THRESHOLD_FACTOR * noise
    return np.sqrt(min(upper_bound, max(squared_contrast, lower_bound)))


def denoise_points(points: np.ndarray, row_pitch: int, point_count: int, threshold: float) -> None:
    """Smooth the first ``point_count`` points in place, as image rows of ``row_pitch`` columns.

    Each plane must have a border of `DENOISE_RADIUS` pixels, which may be invalid points. Each
    result is written at the top left of its neighborhood, so the image shifts up and left over
    that border.

    A neighbor's weight falls from 1/3 to 0 as its squared distance rises to
    ``threshold**2 / dilation``. The wider passes are stricter, as less noise remains by then.
    """
    neighbor_offsets = np.outer(_DILATIONS, (1, row_pitch)).ravel()
    weight_slopes = (np.repeat(_DILATIONS, 2) / (-3 * threshold**2)).astype(np.float32)
    components = make_unroll_hint(len(points))
    _run_filter_passes(points, components, point_count, neighbor_offsets, weight_slopes)


def _estimate_typical_value(squared_differences: np.ndarray) -> float:
    """Return the median, or a quarter of the 90th percentile if the median is 0.

    In sparse counts most neighbors are both 0, although the counts are noisy.
    """
    median, upper_decile = np.quantile(squared_differences, (0.5, 0.9))
    return median or upper_decile / 4


@compile_kernel
def _run_filter_passes(
    points: np.ndarray,
    components: Sized,
    point_count: int,
    neighbor_offsets: np.ndarray,
    weight_slopes: np.ndarray,
) -> None:
    """Pipeline the passes over batches of points, so that their data stays in the CPU cache.

    Each pass lags the previous one by the ``2 * offset`` points that it reads ahead, rounded up to
    whole vectors.
    """
    registers = allocate_registers()
    pass_count = len(neighbor_offsets)
    for batch_start in range(0, point_count + pass_count * LANE_COUNT, _POINTS_PER_BATCH):
        start, stop = batch_start, point_count
        for pass_index in range(pass_count):
            offset = neighbor_offsets[pass_index]
            lag_vector_count = -(-2 * offset // LANE_COUNT)
            start -= lag_vector_count * LANE_COUNT
            stop -= 2 * offset
            for first in range(max(start, 0), min(start + _POINTS_PER_BATCH, stop), LANE_COUNT):
                _filter_vector(
                    points, components, first, offset, weight_slopes[pass_index], registers
                )


@inline_kernel
def _filter_vector(
    points: np.ndarray,
    components: Sized,
    first: int,
    offset: int,
    weight_slope: float,
    registers: np.ndarray,
) -> None:
    """Average the vectors at ``first``, ``first + offset`` and ``first + 2 * offset``.

    The middle one is the filter's center, and the result overwrites the one at ``first``.
    """
    middle, last = first + offset, first + 2 * offset
    first_squared_distance, last_squared_distance = broadcast(0), broadcast(0)
    for j in range(len(components)):
        center = load(points, (j, middle))
        first_delta = load(points, (j, first)) - center
        last_delta = load(points, (j, last)) - center
        first_squared_distance = multiply_add(first_delta, first_delta, first_squared_distance)
        last_squared_distance = multiply_add(last_delta, last_delta, last_squared_distance)
    first_weight = maximum(multiply_add(first_squared_distance, weight_slope, 1 / 3), 0)
    last_weight = maximum(multiply_add(last_squared_distance, weight_slope, 1 / 3), 0)

    # A store to `points` forces LLVM to reload it, so defer the stores if they fit in registers.
    deferred_count = len(components) if len(components) <= len(registers) else 0
    for j in range(len(components)):
        center = load(points, (j, middle))
        mean = multiply_add(load(points, (j, first)) - center, first_weight, center)
        mean = multiply_add(load(points, (j, last)) - center, last_weight, mean)
        if deferred_count:
            store(registers, (j, 0), mean)
        else:
            store(points, (j, first), mean)
    for j in range(deferred_count):
        store(points, (j, first), load(registers, (j, 0)))
