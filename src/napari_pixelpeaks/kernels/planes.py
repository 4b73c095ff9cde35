"""Convert raw pixels to the input of the convolution kernels, and compute texture from it.

*Planes* are (C, B, Z, Y, X) float32 or float64 arrays in the aligned-rows layout of `buffers`,
where B is the batch axis of a patch.
"""

import functools
from collections.abc import Callable

import numba
import numpy as np

from napari_pixelpeaks.kernels import simd
from napari_pixelpeaks.kernels.buffers import allocate_aligned_rows
from napari_pixelpeaks.kernels.jit import compile_kernel
from napari_pixelpeaks.kernels.pixel_loads import (
    CHANNEL_GROUP_SIZE,
    load_channel_group,
    make_channel_groups,
    make_strided_array_type,
    prefetch_channel_group,
    to_loadable_layout,
)
from napari_pixelpeaks.kernels.simd import LANE_COUNT

_MAX_MAGNITUDE = 1e37
"""The clipping bound that keeps sums and differences of pixel values finite in float32."""


def copy_planes(values: np.ndarray, valid_mask: np.ndarray | None, planes: np.ndarray) -> None:
    """Copy (C, B, Z, Y, X) ``values`` of any dtype to ``planes``, with 0 for invalid pixels."""
    float32_suffices = planes.dtype == np.float32 or np.can_cast(values.dtype, np.float32)
    width = values.shape[-1]
    if float32_suffices and width >= LANE_COUNT:
        pixels = to_loadable_layout(values.reshape(len(values), -1, width))
        unit_scale = np.result_type(pixels, np.float32).type(1)
        copy_pixels = _compile_copy_kernel(pixels.dtype, planes.dtype)
        copy_pixels(
            pixels, make_channel_groups(len(pixels)), unit_scale, planes.reshape(pixels.shape)
        )
    elif float32_suffices and values.dtype.kind == "f" and values.dtype.itemsize > 2:
        planes[...] = values.clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE)
    else:
        planes[...] = values
    if valid_mask is not None:
        np.copyto(planes, 0, where=~valid_mask)


def compute_intensity_moments(planes: np.ndarray) -> np.ndarray:
    """Return two float64 planes: the intensity (the mean of the channels) and its square."""
    moments = allocate_aligned_rows((2, *planes.shape[1:]), np.float64)
    _write_intensity_moments(planes, moments)
    return moments


def compute_standard_deviation(moments: np.ndarray) -> np.ndarray:
    """Return the (B, Z, Y, X) standard deviation, given local means of the intensity moments.

    The result overwrites ``moments[0]``, and is a view of it.
    """
    _write_standard_deviation(moments)
    return moments[0]


@functools.cache
def _compile_copy_kernel(pixel_dtype: np.dtype, plane_dtype: np.dtype) -> Callable[..., None]:
    signature = (
        make_strided_array_type(pixel_dtype, 3),  # pixels
        numba.intp[:, ::1],  # channel_groups
        numba.from_dtype(np.result_type(pixel_dtype, np.float32)),  # unit_scale
        numba.from_dtype(plane_dtype)[:, :, :],  # output
    )
    return compile_kernel(_copy_pixels, signature)


def _copy_pixels(
    pixels: np.ndarray, channel_groups: np.ndarray, unit_scale: float, output: np.ndarray
) -> None:
    """Copy (C, Y, X) raw pixels. ``unit_scale`` is 1, in the dtype that the group load requires."""
    _, height, width = pixels.shape
    zero = unit_scale - unit_scale
    scales = (unit_scale, unit_scale, unit_scale, unit_scale)
    shifts = (zero, zero, zero, zero)
    for y in range(height):
        for unclamped_x in range(0, width, LANE_COUNT):
            x = min(unclamped_x, width - LANE_COUNT)
            for group in range(len(channel_groups)):
                prefetch_channel_group(pixels, (channel_groups[group, 0], y + 1, x))
                vectors = load_channel_group(
                    pixels, (channel_groups[group, 0], y, x), scales, shifts, _MAX_MAGNITUDE
                )
                for k in range(CHANNEL_GROUP_SIZE):
                    simd.store(output, (channel_groups[group, k], y, x), vectors[k])


@compile_kernel
def _write_intensity_moments(planes: np.ndarray, moments: np.ndarray) -> None:
    for b, z, y in np.ndindex(planes.shape[1:4]):
        for x in range(0, planes.shape[4], LANE_COUNT):
            total = simd.to_float64(simd.load(planes, (0, b, z, y, x)))
            for c in range(1, len(planes)):
                total = total + simd.to_float64(simd.load(planes, (c, b, z, y, x)))
            intensity = total * (1 / len(planes))
            simd.store(moments, (0, b, z, y, x), intensity)
            simd.store(moments, (1, b, z, y, x), intensity * intensity)


@compile_kernel
def _write_standard_deviation(moments: np.ndarray) -> None:
    for b, z, y in np.ndindex(moments.shape[1:4]):
        for x in range(0, moments.shape[4], LANE_COUNT):
            mean = simd.load(moments, (0, b, z, y, x))
            variance = simd.load(moments, (1, b, z, y, x)) - mean * mean
            simd.store(moments, (0, b, z, y, x), simd.sqrt(simd.maximum(variance, 0)))
