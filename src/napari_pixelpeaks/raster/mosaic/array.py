"""Compositing of a mosaic: each pixel comes from the first scene with the highest priority."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self, override

import numpy as np

from napari_pixelpeaks.raster.alignment import (
    compute_map_transform,
    resample_to_grid,
    select_pyramid_level,
)
from napari_pixelpeaks.raster.geometry import Geometry
from napari_pixelpeaks.raster.image import ArrayLike, Image, PixelBlock, read_window
from napari_pixelpeaks.raster.lazy_arrays import LazyArray
from napari_pixelpeaks.raster.nodata import find_missing_values
from napari_pixelpeaks.raster.patches import compute_valid_mask
from napari_pixelpeaks.raster.windows import (
    GRID_AXES,
    Window,
    get_window_origin,
    get_window_shape,
    intersect_windows,
    is_empty_window,
    to_relative_window,
)

MOSAIC_AXES = "C" + GRID_AXES

COMPLETE_PIXEL_PRIORITY = 2
"""The priority of a pixel that has data in every channel."""
_PARTIAL_PIXEL_PRIORITY = 1
"""The priority of a pixel that has data in only some channels, or is 0 in all of them."""
_MISSING_PIXEL_PRIORITY = 0
"""The priority of a pixel that has no data, is masked, or is outside its scene."""


class MosaicFormat(NamedTuple):
    """The representation of a mosaic's values."""

    dtype: np.dtype
    fill_value: float
    channels: tuple[int, ...]
    """The bands that determine whether a pixel has data."""


class AlignedScene(NamedTuple):
    """A scene resampled to one pyramid level of a mosaic."""

    window: Window
    """The rows and columns of the mosaic that it covers."""
    bands_with_priority: ArrayLike
    """A CTZYX array over `window`. Its last band is the priority of each pixel."""

    @classmethod
    def from_scene(
        cls,
        scene: Image,
        mosaic_format: MosaicFormat,
        mosaic_geometry: Geometry,
        window: Window,
        *,
        use_pyramid: bool,
    ) -> Self:
        """Align `scene` to `window`. With `use_pyramid`, read its coarsest sufficient level."""
        target = Image(
            LazyArray((*scene.grid_shape[:2], *get_window_shape(window)), bool),  # Never read.
            GRID_AXES,
            "the mosaic",
            geometry=mosaic_geometry.shift_origin(*get_window_origin(window)),
        )
        if use_pyramid:
            # The level is a copy, because the target itself would select full resolution.
            scene = select_pyramid_level(scene, target, replace(target))
        transform = compute_map_transform(scene, target)
        source = _PrioritizedSceneArray(scene, mosaic_format)
        return cls(window, resample_to_grid(source, MOSAIC_AXES, target, transform))

    @property
    def band_count(self) -> int:
        return self.bands_with_priority.shape[0] - 1

    @property
    def leading_shape(self) -> tuple[int, ...]:
        """The sizes along T and Z."""
        return self.bands_with_priority.shape[1:3]

    def read_window(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """Return the CTZYX values and the TZYX priorities in a TZYX `window` of the mosaic."""
        local_window = (
            slice(0, self.band_count + 1),
            *window[:2],
            *to_relative_window(window[2:], self.window),
        )
        block = read_window(self.bands_with_priority, local_window)
        return block[:-1], block[-1]


class MosaicArray(LazyArray):
    """The CTZYX composite of `scenes` on one pyramid level.

    `gains` has shape (scenes, bands), or is None to leave the values unscaled. `plane_shape` and
    `plane_chunks` are along Y and X.
    """

    def __init__(
        self,
        scenes: Sequence[AlignedScene],
        gains: np.ndarray | None,
        mosaic_format: MosaicFormat,
        plane_shape: Sequence[int],
        plane_chunks: Sequence[int],
    ):
        band_count = scenes[0].band_count
        super().__init__(
            (band_count, *scenes[0].leading_shape, *plane_shape),
            mosaic_format.dtype,
            (band_count, 1, 1, *plane_chunks),
        )
        self._scenes = tuple(scenes)
        self._gains = gains
        self._fill_value = mosaic_format.fill_value

    @override
    def read_window(self, window: Window) -> np.ndarray:
        band_span, grid_window = window[0], window[1:]
        composite = np.full(get_window_shape(window), self._fill_value, self.dtype)
        composite_priorities = np.zeros(get_window_shape(grid_window), self.dtype)
        for scene_index, scene in enumerate(self._scenes):
            intersection = (*grid_window[:2], *intersect_windows(grid_window[2:], scene.window))
            if is_empty_window(intersection):
                continue
            destination = to_relative_window(intersection, grid_window)
            best_priorities = composite_priorities[destination]
            if best_priorities.min() == COMPLETE_PIXEL_PRIORITY:
                continue
            values, priorities = scene.read_window(intersection)
            values = values[band_span]
            if self._gains is not None:
                gains = self._gains[scene_index, band_span].astype(self.dtype)
                values = values * gains.reshape(-1, 1, 1, 1, 1)
            np.copyto(composite[:, *destination], values, where=priorities > best_priorities)
            np.maximum(best_priorities, priorities, out=best_priorities)
        return composite


class _PrioritizedSceneArray(LazyArray):
    """A scene on its own grid, with its priorities as a last band that is resampled with it."""

    def __init__(self, scene: Image, mosaic_format: MosaicFormat):
        super().__init__((len(scene.channels) + 1, *scene.grid_shape), mosaic_format.dtype)
        self._scene = replace(scene, pyramid=())
        self._format = mosaic_format

    @override
    def read_window(self, window: Window) -> np.ndarray:
        values, mask = self._scene.read_window(window[1:])
        channels = list(self._format.channels)
        block = np.empty((self.shape[0], *values.shape[1:]), self.dtype)
        block[:-1] = values
        priorities = block[-1]
        priorities[:] = COMPLETE_PIXEL_PRIORITY

        is_missing = find_missing_values(values, self._scene.nodata)
        if is_missing is not None:
            is_valid = compute_valid_mask(PixelBlock(values[channels], None), self._scene)
            if is_valid is not None:
                is_invalid = ~is_valid
                priorities[is_invalid] = _PARTIAL_PIXEL_PRIORITY
                priorities[is_invalid & is_missing[channels].all(axis=0)] = _MISSING_PIXEL_PRIORITY
                for band in channels:
                    block[band][is_missing[band] & is_invalid] = self._format.fill_value
        if self._scene.nodata is None and len(channels) > 1:
            # A black pixel may belong to a no-data border that the file does not declare.
            priorities[~values[channels].any(axis=0)] = _PARTIAL_PIXEL_PRIORITY
        if mask is not None:
            priorities *= mask
        return block[window[0]]
