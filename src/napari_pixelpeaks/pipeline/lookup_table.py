"""Prediction by lookup table, for an image with far more pixels than possible colors."""

import functools
import math
from collections.abc import Callable

import numba
import numpy as np

from napari_pixelpeaks.execution.deferred import Deferred, defer
from napari_pixelpeaks.execution.halo import PixelFunction
from napari_pixelpeaks.kernels.jit import compile_kernel
from napari_pixelpeaks.kernels.pixel_loads import (
    load_channel_group,
    make_strided_array_type,
    prefetch_channel_group,
    to_loadable_layout,
)
from napari_pixelpeaks.kernels.simd import LANE_COUNT, store
from napari_pixelpeaks.limits import get_limits
from napari_pixelpeaks.raster.image import Image, PixelBlock
from napari_pixelpeaks.raster.windows import Window, make_full_window

_MAX_COLOR_BITS = 24
"""float32 represents the index of any such color exactly."""
_THREE_CHANNEL_TASK_COUNT = 16
"""Only a table of three channels is large enough to build in parallel."""


def should_use_lookup_table(image: Image) -> bool:
    """Return whether a color determines its label, and the pixels far outnumber the colors."""
    color_bits = 8 * image.dtype.itemsize * len(image.channels)
    has_few_colors = image.dtype in (np.uint8, np.uint16) and color_bits <= _MAX_COLOR_BITS
    normalization = image.preprocessing.normalization
    is_uniform = normalization is None or normalization.is_uniform
    min_pixel_count = get_limits().lookup_table_pixels_per_entry * 2**color_bits
    return has_few_colors and is_uniform and math.prod(image.grid_shape) > min_pixel_count


def defer_lookup_table(
    pixel_function: PixelFunction[np.ndarray], dtype: np.dtype, channel_count: int
) -> Deferred[PixelFunction[np.ndarray]]:
    """Defer an equivalent of ``pixel_function`` that has evaluated it once on every color."""
    levels = np.arange(2 ** (8 * dtype.itemsize), dtype=dtype)
    task_count = _THREE_CHANNEL_TASK_COUNT if channel_count == 3 else 1
    sections = [
        defer(_label_colors, pixel_function, first_channel_values, channel_count)
        for first_channel_values in np.split(levels, task_count)
    ]
    return defer(_LookupTable, *sections)


class _LookupTable:
    """A `PixelFunction` that indexes a table of labels by color. It needs no halo."""

    def __init__(self, *sections: np.ndarray) -> None:
        self._table = np.concatenate(sections)

    def __call__(self, pixels: PixelBlock, padded_window: Window, window: Window) -> np.ndarray:
        values = pixels.values
        channel_count, width = len(values), values.shape[-1]
        if width < LANE_COUNT:
            values = np.pad(values, ((0, 0),) * 4 + ((0, LANE_COUNT - width),))
        # The channels are the base-256 digits of the index, most significant first.
        multipliers = np.zeros(4, np.float32)
        multipliers[:channel_count] = 256 ** np.arange(channel_count)[::-1]
        labels = np.empty(values.shape[1:], self._table.dtype)
        look_up_labels = _compile_lookup(values.dtype, labels.dtype)
        for t, z in np.ndindex(labels.shape[:2]):
            plane = to_loadable_layout(values[:, t, z])
            look_up_labels(self._table, multipliers, plane, labels[t, z])
        labels = labels[..., :width]
        return labels if pixels.mask is None else labels * pixels.mask


def _label_colors(
    pixel_function: PixelFunction[np.ndarray], first_channel_values: np.ndarray, channel_count: int
) -> np.ndarray:
    """Return the labels of all colors whose first channel is in ``first_channel_values``."""
    other_count = channel_count - 1
    other_channels = np.indices((256,) * other_count, first_channel_values.dtype)
    other_channels = other_channels.reshape(other_count, 1, 1, 1, 256**other_count)
    first_channel = first_channel_values[None, None, :, None]
    colors = np.stack(np.broadcast_arrays(first_channel, *other_channels))
    window = make_full_window(colors.shape[1:])
    return pixel_function(PixelBlock(colors, None), window, window).ravel()


@functools.cache
def _compile_lookup(pixel_dtype: np.dtype, label_dtype: np.dtype) -> Callable[..., None]:
    signature = (
        make_strided_array_type(label_dtype, 1).copy(layout="C"),
        numba.float32[::1],
        make_strided_array_type(pixel_dtype, 3),
        numba.from_dtype(label_dtype)[:, ::1],
    )
    return compile_kernel(_look_up_labels, signature)


def _look_up_labels(
    table: np.ndarray, multipliers: np.ndarray, plane: np.ndarray, labels: np.ndarray
) -> None:
    """Fill the (Y, X) ``labels`` from a (C, Y, X) ``plane`` that is at least one vector wide."""
    height, width = labels.shape
    indices, zero = np.empty(width, np.uint32), np.float32(0)
    scales = (multipliers[0], multipliers[1], multipliers[2], multipliers[3])
    shifts = (zero, zero, zero, zero)
    for y in range(height):
        for start in range(0, width, LANE_COUNT):
            x = min(start, width - LANE_COUNT)
            prefetch_channel_group(plane, (0, y + 1, x))
            first, second, third, _ = load_channel_group(plane, (0, y, x), scales, shifts, np.inf)
            store(indices, (x,), first + second + third)
        for x in range(width):
            labels[y, x] = table[indices[x]]
