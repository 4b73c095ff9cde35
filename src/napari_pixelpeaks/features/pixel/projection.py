"""The fused kernels that scale, transform and project every pixel in one pass over memory.

A pixel's point is ``basis @ transform((values - center) * scale / knees)``. The kernels read raw
pixels as `kernels.pixel_loads` describes, and write the points layout of `kernels.buffers`. Here a
"channel" is any input feature.
"""

import functools
from collections.abc import Callable
from typing import Literal, NamedTuple, get_args

import numba
import numpy as np

from napari_pixelpeaks.kernels import simd
from napari_pixelpeaks.kernels.buffers import allocate_points
from napari_pixelpeaks.kernels.jit import compile_kernel, inline_kernel
from napari_pixelpeaks.kernels.pixel_loads import (
    CHANNEL_GROUP_SIZE,
    ChannelGroup,
    load_channel_group,
    make_channel_groups,
    make_strided_array_type,
    prefetch_channel_group,
)
from napari_pixelpeaks.kernels.simd import LANE_COUNT, Vector

IntensityTransform = Literal["none", "sqrt", "log", "arcsinh"]

type ProjectionFunction = Callable[[np.ndarray, np.ndarray, int, int], None]
"""``project(pixels, points, start, row_pitch)`` embeds (C, Y, X) pixels.

It writes the points of row ``y`` from column ``start + y * row_pitch`` of ``points``. The pixels
must be in a loadable layout and at least `LANE_COUNT` wide.
"""

_TRANSFORM_IDS = {name: index for index, name in enumerate(get_args(IntensityTransform))}
_SQRT_ID = _TRANSFORM_IDS["sqrt"]
_LOG_ID = _TRANSFORM_IDS["log"]

_MAX_SCALED_MAGNITUDE = 1e9
"""Scaled values are clipped to this, so that NaN and infinity give finite points."""
_COMPONENTS_PER_PASS = 6
"""How many components are accumulated at once, in registers."""
_PREFETCH_DISTANCE_PIXELS = 8 * LANE_COUNT


class ResidualComponent(NamedTuple):
    """A last component: a pixel's distance from the subspace of the others, minus a threshold.

    It is clipped at 0, which is its value for typical pixels. It separates a rare color that the
    principal components do not capture.
    """

    gains: np.ndarray
    """The weight of each feature. The other components are orthogonal once divided by these."""
    mean: np.ndarray
    """The mean of the scaled and transformed features, through which the subspace passes."""
    threshold: float


class _ResidualCoefficients(NamedTuple):
    """A `ResidualComponent` as polynomials that the kernel accumulates one channel at a time."""

    distance_coefficients: np.ndarray
    """(C, 2): each channel's quadratic and linear term in the squared distance from the mean."""
    distance_constant: float
    score_coefficients: np.ndarray
    """(k, 2): the slope and intercept from each component to its centered, unit-axis score."""
    threshold: float


def make_projection_function(
    dtype: np.dtype,
    center: np.ndarray,
    scale: np.ndarray,
    transform: IntensityTransform,
    knees: np.ndarray,
    basis: np.ndarray,
    residual: ResidualComponent | None,
) -> ProjectionFunction:
    """Bind the fields of a `PixelEmbedding` to the fastest kernel for pixels of ``dtype``."""
    channel_count = len(center)
    channel_groups = make_channel_groups(channel_count)
    scale_dtype = np.result_type(dtype, np.float32)
    # These three tables have the shape of `channel_groups`. An inverse knee of 0 is no transform.
    scales = scale.astype(scale_dtype)[channel_groups]
    shifts = (-center * scale).astype(scale_dtype)[channel_groups]
    inverse_knees = np.zeros(channel_count, np.float32)
    if transform != "none":
        inverse_knees[: len(knees)] = 1 / knees
    scaling_arguments = scales, shifts, _TRANSFORM_IDS[transform], inverse_knees[channel_groups]

    if len(channel_groups) == 1 and residual is None:
        weights = basis.T if len(basis) else np.eye(channel_count)
        padding_count = CHANNEL_GROUP_SIZE - channel_count
        weights = np.pad(weights, ((0, padding_count), (0, 0))).astype(np.float32, "C")
        return functools.partial(_compile_single_group_kernel(dtype), *scaling_arguments, weights)

    residual_coefficients = _compute_residual_coefficients(basis, residual, channel_count)
    linear_basis = (basis[:-1] if residual else basis).reshape(-1, channel_count)
    padding_count = -len(linear_basis) % _COMPONENTS_PER_PASS
    weights = np.pad(linear_basis, ((0, padding_count), (0, 0))).T.astype(np.float32, "C")
    model_arguments = channel_groups, *scaling_arguments, weights, *residual_coefficients

    def project_pixels(pixels: np.ndarray, points: np.ndarray, start: int, row_pitch: int) -> None:
        # Threads share this function, so each call has its own scratch buffer.
        scratch = allocate_points(channel_count, LANE_COUNT).ravel()
        _compile_general_kernel(dtype)(*model_arguments, pixels, scratch, points, start, row_pitch)

    return project_pixels


def _compute_residual_coefficients(
    basis: np.ndarray, residual: ResidualComponent | None, channel_count: int
) -> _ResidualCoefficients:
    """Expand the residual's squared distances. With no residual, there are no score rows."""
    if residual is None:
        return _ResidualCoefficients(
            np.zeros((channel_count, 2), np.float32), 0, np.empty((0, 2), np.float32), 0
        )
    gains, mean, threshold = residual
    linear_basis = basis[:-1]
    distance_coefficients = np.column_stack([gains**2, -2 * gains**2 * mean])
    # Slightly too small, so that rounding error does not appear as a residual.
    distance_constant = (1 - 1e-6) * gains**2 @ mean**2
    axis_lengths = np.linalg.norm(linear_basis[:, gains > 0] / gains[gains > 0], axis=1)
    score_coefficients = np.column_stack([1 / axis_lengths, -linear_basis @ mean / axis_lengths])
    return _ResidualCoefficients(
        distance_coefficients.astype(np.float32),
        distance_constant,
        score_coefficients.astype(np.float32),
        threshold,
    )


def _make_scaling_signature(dtype: np.dtype) -> tuple[numba.types.Type, ...]:
    """Return the types of the kernel arguments scales, shifts, transform_id and inverse_knees."""
    table_type = numba.from_dtype(np.result_type(dtype, np.float32))[:, ::1]
    return table_type, table_type, numba.intp, numba.float32[:, ::1]


@functools.cache
def _compile_single_group_kernel(dtype: np.dtype) -> Callable[..., None]:
    signature = (
        *_make_scaling_signature(dtype),
        numba.float32[:, ::1],  # weights
        make_strided_array_type(dtype, 3),  # pixels
        numba.float32[:, ::1],  # points
        numba.intp,  # start
        numba.intp,  # row_pitch
    )
    return compile_kernel(_project_single_group, signature)


def _project_single_group(
    scales: np.ndarray,
    shifts: np.ndarray,
    transform_id: int,
    inverse_knees: np.ndarray,
    weights: np.ndarray,
    pixels: np.ndarray,
    points: np.ndarray,
    start: int,
    row_pitch: int,
) -> None:
    """Project up to four channels, in registers, with (4, component_count) ``weights``.

    With so few channels, listing the nonzero ones would cost more than multiplying them all.
    """
    channel_count, height, width = pixels.shape
    group_scales, group_shifts = _get_group(scales, 0), _get_group(shifts, 0)
    group_inverse_knees = _get_group(inverse_knees, 0)
    transformed = simd.allocate_registers()
    for y in range(height):
        for unclamped_x in range(0, width, LANE_COUNT):
            x = min(unclamped_x, width - LANE_COUNT)
            vectors = load_channel_group(
                pixels, (0, y, x), group_scales, group_shifts, _MAX_SCALED_MAGNITUDE
            )
            prefetch_channel_group(pixels, (0, y + 1, x))
            for c in range(CHANNEL_GROUP_SIZE):
                values = vectors[c]
                if c < channel_count and simd.any_lane(values != 0):
                    values = _apply_transform(values, group_inverse_knees[c], transform_id)
                simd.store(transformed, (c, 0), values)
            for j in range(len(points)):
                total = simd.broadcast(0)
                for c in range(CHANNEL_GROUP_SIZE):
                    weight = simd.load_broadcast(weights, (c, j))
                    total = simd.multiply_add(weight, simd.load(transformed, (c, 0)), total)
                simd.store(points, (j, start + y * row_pitch + x), total)


@functools.cache
def _compile_general_kernel(dtype: np.dtype) -> Callable[..., None]:
    signature = (
        numba.intp[:, ::1],  # channel_groups
        *_make_scaling_signature(dtype),
        numba.float32[:, ::1],  # weights
        numba.float32[:, ::1],  # distance_coefficients
        numba.float32,  # distance_constant
        numba.float32[:, ::1],  # score_coefficients
        numba.float32,  # residual_threshold
        make_strided_array_type(dtype, 3),  # pixels
        numba.float32[::1],  # scratch
        numba.float32[:, ::1],  # points
        numba.intp,  # start
        numba.intp,  # row_pitch
    )
    return compile_kernel(_project_channel_groups, signature)


def _project_channel_groups(
    channel_groups: np.ndarray,
    scales: np.ndarray,
    shifts: np.ndarray,
    transform_id: int,
    inverse_knees: np.ndarray,
    weights: np.ndarray,
    distance_coefficients: np.ndarray,
    distance_constant: float,
    score_coefficients: np.ndarray,
    residual_threshold: float,
    pixels: np.ndarray,
    scratch: np.ndarray,
    points: np.ndarray,
    start: int,
    row_pitch: int,
) -> None:
    """Project any number of channels, skipping those that are 0 in all lanes of a vector.

    In sparse counts most channels are skipped. The other, *active* channels are transformed and
    packed into ``scratch``, and then multiplied by ``weights``. That has shape (C, k), with k
    padded to a multiple of `_COMPONENTS_PER_PASS`, and k = 0 stands for the identity.
    """
    channel_count, height, width = pixels.shape
    # Unsigned indices skip numba's check for negative ones.
    active_channels = np.empty(channel_count, np.uintp)
    sums = simd.allocate_registers()
    linear_component_count = len(score_coefficients) or len(points)
    for y in range(height):
        for unclamped_x in range(0, width, LANE_COUNT):
            x = min(unclamped_x, width - LANE_COUNT)
            column = start + y * row_pitch + x
            prefetch_x = x + _PREFETCH_DISTANCE_PIXELS
            prefetch_yx = (y, prefetch_x) if prefetch_x < width else (y + 1, prefetch_x - width)

            active_count = 0
            for group in range(len(channel_groups)):
                first_channel = channel_groups[group, 0]
                group_inverse_knees = _get_group(inverse_knees, group)
                group_scales, group_shifts = _get_group(scales, group), _get_group(shifts, group)
                vectors = load_channel_group(
                    pixels, (first_channel, y, x), group_scales, group_shifts, _MAX_SCALED_MAGNITUDE
                )
                prefetch_channel_group(pixels, (first_channel, *prefetch_yx))
                for k in range(CHANNEL_GROUP_SIZE):
                    # The last group may repeat channels, which must be counted only once.
                    is_new = CHANNEL_GROUP_SIZE * group <= first_channel + k < channel_count
                    if is_new and simd.any_lane(vectors[k] != 0):
                        values = _apply_transform(vectors[k], group_inverse_knees[k], transform_id)
                        simd.store(scratch, (active_count * LANE_COUNT,), values)
                        active_channels[np.uintp(active_count)] = first_channel + k
                        active_count += 1

            if not weights.shape[1]:
                for channel in range(channel_count):
                    simd.store(points, (channel, column), simd.broadcast(0))
                for i in range(active_count):
                    values = simd.load(scratch, (i * LANE_COUNT,))
                    simd.store(points, (active_channels[i], column), values)
                continue

            squared_distance = simd.broadcast(distance_constant)
            for first_component in range(0, linear_component_count, _COMPONENTS_PER_PASS):
                for j in range(_COMPONENTS_PER_PASS):
                    simd.store(sums, (j, 0), simd.broadcast(0))
                for i in range(active_count):
                    c = active_channels[i]
                    values = simd.load(scratch, (i * LANE_COUNT,))
                    for j in range(_COMPONENTS_PER_PASS):
                        weight = simd.load_broadcast(weights, (c, first_component + j))
                        total = simd.multiply_add(weight, values, simd.load(sums, (j, 0)))
                        simd.store(sums, (j, 0), total)
                    if first_component == 0 and len(score_coefficients):
                        slope = simd.multiply_add(
                            values, distance_coefficients[c, 0], distance_coefficients[c, 1]
                        )
                        squared_distance = simd.multiply_add(values, slope, squared_distance)
                for j in range(_COMPONENTS_PER_PASS):
                    if first_component + j < linear_component_count:
                        simd.store(points, (first_component + j, column), simd.load(sums, (j, 0)))
            if len(score_coefficients):
                _store_residual(
                    squared_distance, score_coefficients, residual_threshold, points, column
                )


@inline_kernel
def _store_residual(
    squared_distance: Vector,
    score_coefficients: np.ndarray,
    threshold: float,
    points: np.ndarray,
    column: int,
) -> None:
    """Write the last component, by subtracting the squared scores from the squared distance."""
    # Slightly too small, so that rounding error does not appear as a residual.
    squared_residual = squared_distance * (1 - 1e-5)
    for j in range(len(score_coefficients)):
        score = simd.multiply_add(
            simd.load(points, (j, column)), score_coefficients[j, 0], score_coefficients[j, 1]
        )
        squared_residual = squared_residual - score * score
    excess = simd.sqrt(simd.maximum(squared_residual, 0)) - threshold
    simd.store(points, (len(score_coefficients), column), simd.maximum(excess, 0))


@inline_kernel
def _get_group(table: np.ndarray, group: int) -> ChannelGroup[float]:
    """Return a row of a (group_count, 4) table as a tuple, which stays in registers."""
    return table[group, 0], table[group, 1], table[group, 2], table[group, 3]


@inline_kernel
def _apply_transform(values: Vector, inverse_knee: float, transform_id: int) -> Vector:
    """Apply ``sqrt(1 + x) - 1``, ``log(1 + x)`` or ``arcsinh(x)`` to ``x = |values| / knee``.

    The sign is preserved. Each transform is odd and linear near 0, so it creates no false peak or
    valley in the histogram there.
    """
    if not inverse_knee > 0:
        return values
    if transform_id == _SQRT_ID:
        root = simd.sqrt(simd.multiply_add(simd.absolute(values), inverse_knee, 1))
        return simd.copysign(root - 1, values)
    x = simd.absolute(values) * inverse_knee
    addend = simd.broadcast(1) if transform_id == _LOG_ID else simd.sqrt(x * x + 1)
    return simd.copysign(simd.log(x + addend), values)
