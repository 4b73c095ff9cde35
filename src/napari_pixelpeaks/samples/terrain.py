"""Procedural terrain of any size, in which every pixel of every level is a function of position.

Elevation and moisture are fractal value noise, computed from coarse to fine: each pyramid level is
the bilinear upsampling of the next coarser one, plus noise that is a hash of position. A window
therefore costs little more than its own pixels, and a coarse level approximates a blur of the finer
ones. Thresholds on the two fields give the land cover class.
"""

from typing import override

import numpy as np

from napari_pixelpeaks.kernels.hashing import FIBONACCI_HASH_MULTIPLIER
from napari_pixelpeaks.kernels.jit import compile_kernel, inline_kernel
from napari_pixelpeaks.raster.lazy_arrays import LazyArray
from napari_pixelpeaks.raster.windows import (
    Window,
    get_window_shape,
    subdivide_window,
    to_relative_window,
)

_WATER, _SAND, _GRASS, _FOREST, _ROCK, _SNOW = range(1, 7)

# Independent streams of random numbers.
_ELEVATION_STREAM, _MOISTURE_STREAM, _SENSOR_NOISE_STREAM = range(3)

# The ratio of each level's noise amplitude to that of the next coarser level.
_ELEVATION_PERSISTENCE = 0.6
_MOISTURE_PERSISTENCE = 0.8

_TILE_SHAPE = (256, 512)
"""Small enough that a tile's fields stay in the CPU cache."""


class TerrainArray(LazyArray):
    """One pyramid level of the terrain, with axes YXC.

    Parameters
    ----------
    shape
        The height and width at level 0. Each further level halves them.
    spectra
        (6, C) integer channel values of the land cover classes 1 to 6: water, sand, grass, forest,
        rock and snow. The array has the same dtype.
    noise
        The standard deviation of the sensor noise at level 0.
    seed
        Determines the terrain and the noise.
    level
        The pyramid level.
    """

    def __init__(
        self, shape: tuple[int, int], spectra: np.ndarray, noise: float, seed: int, level: int = 0
    ) -> None:
        level_shape = [-(-side // 2**level) for side in shape]
        super().__init__((*level_shape, spectra.shape[1]), spectra.dtype)
        self._spectra = spectra.astype(np.float32)
        self._noise_std = noise / 2**level
        self._seed = seed
        self._level = level
        # The fields start from the level at which the longer side has 8 to 16 pixels.
        self._coarsest_level = max(level, max(shape).bit_length() - 4)

    @override
    def read_window(self, window: Window) -> np.ndarray:
        pixels, _ = self.draw(window[:2])
        return pixels[..., window[2]]

    def draw(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """Return the (Y, X, C) pixels and the (Y, X) uint8 land cover classes of a YX window."""
        window_shape = get_window_shape(window)
        pixels = np.empty((*window_shape, self.shape[2]), self.dtype)
        classes = np.empty(window_shape, np.uint8)
        for tile in subdivide_window(window, _TILE_SHAPE):
            height, width = get_window_shape(tile)
            destination = to_relative_window(tile, window)
            pixels[destination], classes[destination] = _render_tile(
                height,
                width,
                tile[0].start,
                tile[1].start,
                self._level,
                self._coarsest_level,
                self._seed,
                self._spectra,
                self._noise_std,
                np.iinfo(self.dtype).max,
            )
        return pixels, classes


@compile_kernel
def _render_tile(
    height: int,
    width: int,
    top: int,
    left: int,
    level: int,
    coarsest_level: int,
    seed: int,
    spectra: np.ndarray,
    noise_std: float,
    max_value: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return a tile's float32 pixels, plus 0.5 so that truncation rounds, and its classes."""
    tile = height, width, top, left, level, coarsest_level, seed
    elevations = _generate_field(*tile, _ELEVATION_STREAM, _ELEVATION_PERSISTENCE)
    moistures = _generate_field(*tile, _MOISTURE_STREAM, _MOISTURE_PERSISTENCE)
    channel_count = spectra.shape[1]
    pixels = np.empty((height, width * channel_count), np.float32)
    classes = np.empty((height, width), np.uint8)
    for y in range(height):
        row_key = _hash_row(seed, _SENSOR_NOISE_STREAM, level, top + y) + left * channel_count
        row = pixels[y]
        for x in range(width):
            elevation, moisture = elevations[y, x], moistures[y, x]
            land_cover = classes[y, x] = _classify_land_cover(elevation, moisture)
            # Deep water and wet ground are darker.
            shading = 0.12 * elevation if land_cover == _WATER else -0.05 * moisture
            brightness = np.float32(1 + shading)
            for c in range(channel_count):
                row[x * channel_count + c] = brightness * spectra[np.uintp(land_cover - 1), c]
        for i in range(len(row)):
            value = row[i] + np.float32(noise_std) * _sample_normal(row_key + i) + np.float32(0.5)
            row[i] = min(max(value, np.float32(0)), np.float32(max_value))
    return pixels.reshape(height, width, channel_count), classes


@inline_kernel
def _classify_land_cover(elevation: float, moisture: float) -> int:
    if elevation < -0.2:
        return _WATER if elevation < -0.3 else _SAND
    if elevation > 0.7 + 0.15 * moisture:
        return _SNOW if elevation > 1.1 else _ROCK
    return _FOREST if moisture > 0.1 else _GRASS


@compile_kernel
def _generate_field(
    height: int,
    width: int,
    top: int,
    left: int,
    level: int,
    coarsest_level: int,
    seed: int,
    stream: int,
    persistence: float,
) -> np.ndarray:
    """Return a (height, width) float32 window of fractal noise at ``level``.

    The noise has amplitude 1 at ``coarsest_level``, times ``persistence`` for each finer level.
    """
    field = np.zeros((0, 0), np.float32)
    field_top, field_left = 0, 0
    for level_offset in range(coarsest_level - level, -1, -1):
        # Upsampling reads one pixel to each side, which adds up to two over all levels.
        margin = 2 if level_offset else 0
        y_start = (top >> level_offset) - margin
        y_stop = ((top + height - 1) >> level_offset) + margin + 1
        x_start = (left >> level_offset) - margin
        x_stop = ((left + width - 1) >> level_offset) + margin + 1
        finer_field = np.zeros((y_stop - y_start, x_stop - x_start), np.float32)
        if field.size:
            _upsample_window(field, y_start - 2 * field_top, x_start - 2 * field_left, finer_field)
        amplitude = np.float32(persistence ** (coarsest_level - level - level_offset))
        for y in range(y_stop - y_start):
            row_key = _hash_row(seed, stream, level + level_offset, y_start + y) + x_start
            for x in range(x_stop - x_start):
                finer_field[y, x] += amplitude * _sample_normal(row_key + x)
        field, field_top, field_left = finer_field, y_start, x_start
    return field


@inline_kernel
def _upsample_window(coarse: np.ndarray, top: int, left: int, output: np.ndarray) -> None:
    """Fill ``output`` with the window at (top, left) of ``coarse`` upsampled bilinearly by 2."""
    near_weight, far_weight = np.float32(0.75), np.float32(0.25)
    row = np.empty(coarse.shape[1], np.float32)
    for y in range(output.shape[0]):
        near_y = (top + y) >> 1
        far_y = near_y + (2 * ((top + y) & 1) - 1)
        for x in range(len(row)):
            row[x] = near_weight * coarse[near_y, x] + far_weight * coarse[far_y, x]
        for x in range(output.shape[1]):
            near_x = (left + x) >> 1
            far_x = near_x + (2 * ((left + x) & 1) - 1)
            # Unsigned indices skip numba's check for negative ones.
            output[y, x] = near_weight * row[np.uintp(near_x)] + far_weight * row[np.uintp(far_x)]


@inline_kernel
def _hash_row(seed: int, stream: int, level: int, y: int) -> np.int64:
    """Return the random key of a row. Adding an index to it gives the key of one value."""
    row_id = np.int64(_hash_integer(seed)) + (y << 16) + (level << 4) + stream
    return np.int64(_hash_integer(row_id))


@inline_kernel
def _sample_normal(key: np.int64) -> np.float32:
    """Hash ``key`` to an approximately standard normal value: a sum of four uniform bytes."""
    bits = np.int64(_hash_integer(key))
    total = (bits & 255) + (bits >> 8 & 255) + (bits >> 16 & 255) + (bits >> 24 & 255)
    # The sum has mean 510 and standard deviation 147.8.
    return np.float32(total - 510) * np.float32(1 / 147.8)


@inline_kernel
def _hash_integer(value: int | np.int64) -> np.uint64:
    """Apply the SplitMix64 finalizer, in which each output bit depends on every input bit."""
    bits = np.uint64(value) * FIBONACCI_HASH_MULTIPLIER
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
