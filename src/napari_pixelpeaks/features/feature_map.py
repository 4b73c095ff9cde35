"""Multichannel values on a strided grid, and conversions between pixel and grid windows.

Grid cells are aligned to the image's origin, and each value is computed by the same arithmetic
wherever it lies in a window. Overlapping windows therefore agree exactly if their halos suffice.
"""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from napari_pixelpeaks.features.resampling import sum_pool_grid, upsample_grid_2x
from napari_pixelpeaks.kernels.buffers import (
    allocate_aligned_rows,
    allocate_points,
    round_up_to_lanes,
)
from napari_pixelpeaks.kernels.simd import LANE_COUNT
from napari_pixelpeaks.raster.windows import (
    Stride,
    Window,
    expand_window,
    get_window_origin,
    get_window_shape,
    to_relative_window,
)

UNIT_STRIDE: Stride = (1, 1, 1, 1)


class FeatureMap(NamedTuple):
    """One level of a feature pyramid, over a window of the image.

    Create one with `allocate_empty` or `from_values`, which pad the rows as the kernels require.
    """

    values: np.ndarray
    """(channels, T, Z, Y, X) float32."""
    stride: Stride
    """The size of a grid cell in pixels."""
    window: Window
    """The extent of ``values``, in grid cells."""

    @classmethod
    def allocate_empty(cls, channel_count: int, stride: Stride, window: Window) -> FeatureMap:
        """Return a map with uninitialized values."""
        *leading_shape, width = get_window_shape(window)
        # The extra half vector keeps the rows of one column out of the same CPU cache set.
        shape = (channel_count, *leading_shape, round_up_to_lanes(width) + LANE_COUNT // 2)
        buffer = allocate_aligned_rows((math.prod(shape) + 2 * LANE_COUNT,))
        return cls(buffer[LANE_COUNT:-LANE_COUNT].reshape(shape)[..., :width], stride, window)

    @classmethod
    def from_values(cls, values: np.ndarray, stride: Stride, window: Window) -> FeatureMap:
        """Return a map with a padded copy of ``values``."""
        feature_map = cls.allocate_empty(len(values), stride, window)
        feature_map.values[...] = values
        return feature_map

    def __reduce__(self) -> tuple[Callable[..., FeatureMap], tuple[object, ...]]:
        # Pickling an array drops its padding.
        return FeatureMap.from_values, tuple(self)

    def crop_to_window(self, window: Window) -> FeatureMap:
        """Return a view of ``window``, which is in grid cells."""
        values = self.values[:, *to_relative_window(window, self.window)]
        return FeatureMap(values, self.stride, window)

    def pool_to_stride(self, stride: Stride) -> FeatureMap:
        """Sum the values over larger grid cells. The map must start at the corner of one."""
        if stride == self.stride:
            return self
        channel_count = len(self.values)
        ratios = compute_stride_ratios(stride, self.stride)
        sums = FeatureMap.allocate_empty(channel_count, stride, to_grid_window(self.window, ratios))
        row_buffer = allocate_points(channel_count, self.values.shape[-1])
        sum_pool_grid(self.values, ratios, row_buffer, sums.values)
        return sums

    def upsample_to_stride(self, stride: Stride, window: Window) -> FeatureMap:
        """Return ``window`` of the finer grid ``stride``, by repeated 2× linear upsampling."""
        if stride == self.stride:
            return self.crop_to_window(window)
        source_stride = tuple(
            min(2 * fine, coarse) for fine, coarse in zip(stride, self.stride, strict=True)
        )
        ratios = compute_stride_ratios(source_stride, stride)
        source = self
        if source_stride != self.stride:
            bounds = upscale_window(self.window, compute_stride_ratios(self.stride, source_stride))
            margins = [ratio - 1 for ratio in ratios]
            source_window = expand_window(to_grid_window(window, ratios), margins, bounds)
            source = self.upsample_to_stride(source_stride, source_window)
        aligned_columns = slice(window[3].start // ratios[3] * ratios[3], window[3].stop)
        aligned_window = (*window[:3], aligned_columns)
        upsampled = FeatureMap.allocate_empty(len(self.values), stride, aligned_window)
        relative_window = to_relative_window(aligned_window, upscale_window(source.window, ratios))
        upsample_grid_2x(
            source.values, ratios, get_window_origin(relative_window), upsampled.values
        )
        return upsampled.crop_to_window(window)

    def compute_squared_gradient(self) -> FeatureMap:
        """Return one channel: the squared ZYX gradient magnitude, summed over the channels."""
        squares = 0 * self.values
        for axis in (2, 3, 4):
            if self.values.shape[axis] > 1:
                squares = squares + np.gradient(self.values, axis=axis) ** 2
        magnitudes = np.sum(squares, axis=0, keepdims=True)
        return FeatureMap.from_values(magnitudes, self.stride, self.window)

    def interpolate_at(self, coordinates: np.ndarray) -> np.ndarray:
        """Return (channels, n) values at (n, 4) TZYX pixel coordinates, interpolated linearly."""
        max_index = np.array(self.values.shape[1:]) - 1
        positions = (coordinates + 0.5) / self.stride - 0.5 - get_window_origin(self.window)
        positions = positions.clip(0, max_index)
        lower = positions.astype(np.intp)
        offsets_per_axis = [(0, 1) if step > 1 else (0,) for step in self.stride]
        corner_offsets = np.array(list(itertools.product(*offsets_per_axis)))[:, None]
        weights = np.where(corner_offsets, positions - lower, 1 - positions + lower).prod(axis=2)
        corner_indices = np.minimum(lower + corner_offsets, max_index)
        corner_values = self.values[:, *np.moveaxis(corner_indices, 2, 0)]
        return (weights.astype(np.float32) * corner_values).sum(axis=1)


def compute_stride_ratios(coarse_stride: Stride, fine_stride: Stride) -> Stride:
    """Return the number of fine grid cells in a coarse one, along each axis."""
    return tuple(map(operator.floordiv, coarse_stride, fine_stride, strict=True))


def to_grid_window(window: Window, stride: Sequence[int]) -> Window:
    """Return the grid cells of size ``stride`` that overlap ``window``."""
    return tuple(
        slice(span.start // step, -(-span.stop // step))
        for span, step in zip(window, stride, strict=True)
    )


def to_pixel_window(grid_window: Window, stride: Sequence[int], bounds: Window) -> Window:
    """Return the pixels of ``grid_window``, clipped to the end of ``bounds``."""
    return tuple(
        slice(span.start * step, min(span.stop * step, bound.stop))
        for span, step, bound in zip(grid_window, stride, bounds, strict=True)
    )


def upscale_window(window: Window, ratios: Stride) -> Window:
    """Return ``window`` on a grid that is ``ratios`` times as fine, without clipping."""
    return tuple(
        slice(span.start * ratio, span.stop * ratio)
        for span, ratio in zip(window, ratios, strict=True)
    )


def get_block_window(block_index: Sequence[int], block_shape: Stride, bounds: Window) -> Window:
    """Return the pixels of one block of a regular grid of blocks."""
    grid_window = tuple(slice(index, index + 1) for index in block_index)
    return to_pixel_window(grid_window, block_shape, bounds)
