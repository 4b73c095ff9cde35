"""The scales of the neighborhood pyramid. Each is a Gaussian blur on a grid of its own."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from napari_pixelpeaks.features.feature_map import to_grid_window, to_pixel_window
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.windows import Stride, Window, expand_window

_BASE_STRIDE_PIXELS = 2.0
_MIN_SIGMA_PIXELS = 4.0
"""A finer scale would cost three times as much as all the others, and adds almost nothing."""
_MIN_SIGMA_GRID_CELLS = 0.7
"""Interpolation reads grid cells two steps from a valid pixel, so the blur must reach them."""
_MIN_COARSE_STRIDE_PIXELS = 256
"""From grid cells of this many pixels up, tasks exchange block summaries instead of pixels."""


class NeighborhoodScale(NamedTuple):
    """One level of the pyramid."""

    stride: Stride
    sigmas: tuple[float, ...]
    """The standard deviation of the blur along TZYX, in grid cells."""

    @classmethod
    def from_sigma(cls, sigma: float, base_stride: Stride, image: Image) -> NeighborhoodScale:
        """Choose the grid on which ``sigma`` (in pixels along X) is one to two grid cells.

        The grid is never finer than ``base_stride``.
        """
        radii = _compute_axis_radii(sigma, image)
        stride = tuple(map(max, _round_down_to_stride(radii), base_stride, strict=True))
        sigmas = tuple(
            max(radius / step, _MIN_SIGMA_GRID_CELLS if step > 1 else 0.0)
            for radius, step in zip(radii, stride, strict=True)
        )
        return cls(stride, sigmas)

    @property
    def is_coarse(self) -> bool:
        """Whether its sums come from block summaries, and not from a halo of pixels."""
        return math.prod(self.stride) >= _MIN_COARSE_STRIDE_PIXELS

    @property
    def blur_kernels(self) -> tuple[np.ndarray, ...]:
        """The float32 weights of the separable blur along Z, Y and X."""
        return tuple(map(_build_gaussian_kernel, self.sigmas[1:]))

    def compute_source_window(self, grid_window: Window, bounds: Window) -> Window:
        """Return the pixels that the blur combines for the grid cells of ``grid_window``."""
        radii = [_compute_blur_radius(sigma) for sigma in self.sigmas]
        blurred_window = expand_window(grid_window, radii, to_grid_window(bounds, self.stride))
        return to_pixel_window(blurred_window, self.stride, bounds)


def compute_scale_sigmas(radius: float, downsampling_factor: float = 1) -> tuple[float, ...]:
    """Return the sigma of each scale in fitted pixels, doubling up to ``radius / 2``.

    A pyramid level whose pixels are ``downsampling_factor`` times as wide has fewer scales.
    """
    if not radius:
        return ()
    max_sigma = max(radius / 2, downsampling_factor / 2)
    octave_count = math.floor(math.log2(max_sigma / _MIN_SIGMA_PIXELS / downsampling_factor))
    scale_count = max(2, octave_count + 1)
    return tuple(max_sigma / 2**octave for octave in reversed(range(scale_count)))


def compute_base_stride(zoom: float, image: Image) -> Stride:
    """Return the stride of the base grid, given ``zoom`` image pixels per fitted pixel.

    The mean of each base grid cell is assigned a cluster, and its variance is the fine contrast.
    """
    return _round_down_to_stride(_compute_axis_radii(_BASE_STRIDE_PIXELS * max(1, zoom), image))


def compute_required_grid_windows(
    window: Window, scales: Sequence[NeighborhoodScale], fusion_margin: int, bounds: Window
) -> list[Window]:
    """Return, for each scale, the grid cells whose features the pixels of ``window`` depend on.

    Interpolation reads one more grid cell on each side. Fusing a scale with the wider ones reads
    another ``fusion_margin``.
    """
    grid_windows = []
    for scale in scales:
        margin = 1 if scale is scales[-1] else 1 + fusion_margin
        margins = [margin if step > 1 else 0 for step in scale.stride]
        grid_window = expand_window(
            to_grid_window(window, scale.stride), margins, to_grid_window(bounds, scale.stride)
        )
        grid_windows.append(grid_window)
        window = to_pixel_window(grid_window, scale.stride, bounds)
    return grid_windows


def _compute_blur_radius(sigma: float) -> int:
    return math.floor(2 * sigma + 0.75)


@functools.lru_cache
def _build_gaussian_kernel(sigma: float) -> np.ndarray:
    radius = _compute_blur_radius(sigma)
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / (sigma or 1)) ** 2)
    return (weights / weights.sum()).astype(np.float32)


def _compute_axis_radii(radius: float, image: Image) -> list[float]:
    """Convert a radius along X to pixels along TZYX, limited to the extent of the image."""
    spatial_radii = image.geometry.compute_axis_radii(radius)[1:]
    max_radii = [size - 1 for size in image.grid_shape[1:]]
    return [0, *map(min, spatial_radii, max_radii, strict=True)]


def _round_down_to_stride(radii: Sequence[float]) -> Stride:
    """Round each radius down to a power of two that is at least 1."""
    return tuple(1 << (max(1, int(radius + 1e-6)).bit_length() - 1) for radius in radii)
