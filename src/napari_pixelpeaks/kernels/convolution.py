"""Separable correlation and cubic row interpolation of `planes`, in float32 or float64.

Both operations can multiply their output by (1, B, Z, Y, X) ``gains`` in the aligned-rows layout,
which saves a pass over memory. The kernels take an empty array to mean no gains.
"""

import functools
from collections.abc import Callable

import numba
import numpy as np

from napari_pixelpeaks.kernels.buffers import allocate_aligned_rows, round_up_to_lanes
from napari_pixelpeaks.kernels.jit import compile_kernel
from napari_pixelpeaks.kernels.simd import LANE_COUNT, load, load_broadcast, multiply_add, store

_ROWS_PER_PASS = 4
"""Output rows that share each input load. `_correlate_planes` is hand-unrolled for this value."""


def correlate_separable(
    planes: np.ndarray,
    y_weights: np.ndarray,
    x_weights: np.ndarray,
    *,
    y_starts: np.ndarray,
    y_step: int = 1,
    x_start: int = 0,
    output: np.ndarray,
    gains: np.ndarray | None = None,
) -> None:
    """Correlate ``planes`` along Y and then along X, treating values outside them as 0.

    ``output[c, b, z, y, x]`` receives the weighted sum that is centered on
    ``planes[c, b, z, y_starts[b] + y * y_step, x_start + x]``. Both weight vectors have odd length.
    """
    # Column j holds y_weights shifted down by j output rows, so one input row feeds all columns.
    staggered_height = len(y_weights) + (_ROWS_PER_PASS - 1) * y_step
    staggered_weights = np.zeros((staggered_height, _ROWS_PER_PASS), output.dtype)
    for j in range(_ROWS_PER_PASS):
        staggered_weights[j * y_step : j * y_step + len(y_weights), j] = y_weights

    margin = round_up_to_lanes(len(x_weights))
    buffer_width = round_up_to_lanes(planes.shape[-1]) + 2 * margin + LANE_COUNT
    row_buffer = allocate_aligned_rows((_ROWS_PER_PASS, buffer_width), output.dtype)
    row_buffer[:] = 0

    _compile_correlation_kernel(output.dtype)(
        planes,
        staggered_weights,
        x_weights.astype(output.dtype),
        output[:0] if gains is None else gains,
        y_starts - len(y_weights) // 2,
        y_step,
        margin,
        margin + x_start - len(x_weights) // 2,
        row_buffer,
        output,
    )


def interpolate_rows(
    coarse_planes: np.ndarray,
    y_step: int,
    phases: np.ndarray,
    output: np.ndarray,
    gains: np.ndarray | None,
) -> None:
    """Upsample ``coarse_planes`` along Y by a factor of ``y_step``, with cubic interpolation.

    The first output row of batch item ``b`` lies ``phases[b]`` output rows after coarse row 1.
    Each output row needs two coarse rows at or before it and two after it.
    """
    _compile_interpolation_kernel(coarse_planes.dtype)(
        coarse_planes,
        _compute_cubic_weights(y_step).astype(coarse_planes.dtype),
        output[:0] if gains is None else gains,
        phases,
        output,
    )


@functools.cache
def _compute_cubic_weights(y_step: int) -> np.ndarray:
    """Return the (y_step, 4) Lagrange weights of nodes -1, 0, 1, 2 at ``phase / y_step``."""
    positions = np.arange(y_step) / y_step
    nodes = range(-1, 3)
    basis_polynomials = [
        np.prod([(positions - other) / (node - other) for other in nodes if other != node], axis=0)
        for node in nodes
    ]
    return np.column_stack(basis_polynomials)


@functools.cache
def _compile_correlation_kernel(dtype: np.dtype) -> Callable[..., None]:
    float_type = numba.from_dtype(dtype)
    planes_type = float_type[:, :, :, :, :]
    signature = (
        planes_type,  # planes
        float_type[:, ::1],  # staggered_weights
        float_type[::1],  # x_weights
        planes_type,  # gains
        numba.intp[::1],  # first_tap_rows
        numba.intp,  # y_step
        numba.intp,  # margin
        numba.intp,  # first_tap_column
        float_type[:, ::1],  # row_buffer
        planes_type,  # output
    )
    return compile_kernel(_correlate_planes, signature)


def _correlate_planes(
    planes: np.ndarray,
    staggered_weights: np.ndarray,
    x_weights: np.ndarray,
    gains: np.ndarray,
    first_tap_rows: np.ndarray,
    y_step: int,
    margin: int,
    first_tap_column: int,
    row_buffer: np.ndarray,
    output: np.ndarray,
) -> None:
    """Correlate four rows at a time along Y into ``row_buffer``, then along X into ``output``.

    The data in ``row_buffer`` starts at column ``margin``, with zeros on both sides. The first
    filter tap of the first output pixel is at row ``first_tap_rows[b]`` of ``planes``, which may
    be negative, and at column ``first_tap_column`` of ``row_buffer``.
    """
    height, width = planes.shape[3:]
    output_height = output.shape[3]
    zero = load_broadcast(row_buffer, (0, 0))  # Unlike broadcast(0), it has the planes' dtype.
    for c, b, z in np.ndindex(planes.shape[:3]):
        for first_y in range(0, output_height, _ROWS_PER_PASS):
            top = first_tap_rows[b] + first_y * y_step
            for x in range(0, width, LANE_COUNT):
                sum0 = sum1 = sum2 = sum3 = zero
                for tap in range(max(0, -top), min(len(staggered_weights), height - top)):
                    values = load(planes, (c, b, z, top + tap, x))
                    sum0 = multiply_add(load_broadcast(staggered_weights, (tap, 0)), values, sum0)
                    sum1 = multiply_add(load_broadcast(staggered_weights, (tap, 1)), values, sum1)
                    sum2 = multiply_add(load_broadcast(staggered_weights, (tap, 2)), values, sum2)
                    sum3 = multiply_add(load_broadcast(staggered_weights, (tap, 3)), values, sum3)
                for row, total in enumerate((sum0, sum1, sum2, sum3)):
                    store(row_buffer, (row, margin + x), total)
            # The last vector wrote sums of the planes' padding into the right margin.
            for row in range(_ROWS_PER_PASS):
                store(row_buffer, (row, margin + width), zero)

            for x in range(0, output.shape[4], LANE_COUNT):
                sum0 = sum1 = sum2 = sum3 = zero
                for tap in range(len(x_weights)):
                    weight = load_broadcast(x_weights, (tap,))
                    column = first_tap_column + x + tap
                    sum0 = multiply_add(weight, load(row_buffer, (0, column)), sum0)
                    sum1 = multiply_add(weight, load(row_buffer, (1, column)), sum1)
                    sum2 = multiply_add(weight, load(row_buffer, (2, column)), sum2)
                    sum3 = multiply_add(weight, load(row_buffer, (3, column)), sum3)
                for row, total in enumerate((sum0, sum1, sum2, sum3)):
                    y = first_y + row
                    if y < output_height:
                        result = total * load(gains, (0, b, z, y, x)) if len(gains) else total
                        store(output, (c, b, z, y, x), result)


@functools.cache
def _compile_interpolation_kernel(dtype: np.dtype) -> Callable[..., None]:
    float_type = numba.from_dtype(dtype)
    planes_type = float_type[:, :, :, :, :]
    signature = (
        planes_type,  # coarse_planes
        float_type[:, ::1],  # cubic_weights
        planes_type,  # gains
        numba.intp[::1],  # phases
        planes_type,  # output
    )
    return compile_kernel(_interpolate_planes, signature)


def _interpolate_planes(
    coarse_planes: np.ndarray,
    cubic_weights: np.ndarray,
    gains: np.ndarray,
    phases: np.ndarray,
    output: np.ndarray,
) -> None:
    """Weight the differences from node 0, so that a constant region stays exactly constant."""
    for c, b, z, y in np.ndindex(output.shape[:4]):
        first_row, phase = divmod(phases[b] + y, len(cubic_weights))
        for x in range(0, output.shape[4], LANE_COUNT):
            total = reference = load(coarse_planes, (c, b, z, first_row + 1, x))
            for tap in (0, 2, 3):
                difference = load(coarse_planes, (c, b, z, first_row + tap, x)) - reference
                total = multiply_add(load_broadcast(cubic_weights, (phase, tap)), difference, total)
            result = total * load(gains, (0, b, z, y, x)) if len(gains) else total
            store(output, (c, b, z, y, x), result)
