"""The optional per-pixel features: blur, brightness normalization, texture, position and blocks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from napari_pixelpeaks.features.pixel.blur import GaussianBlur
from napari_pixelpeaks.kernels.buffers import allocate_aligned_rows
from napari_pixelpeaks.kernels.planes import (
    compute_intensity_moments,
    compute_standard_deviation,
    copy_planes,
)
from napari_pixelpeaks.parameters import Parameters
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.patches import Patch, crop_patch, normalize_patch
from napari_pixelpeaks.raster.windows import expand_window, make_full_window
from napari_pixelpeaks.validation import require_consistent

_VALUES_PER_BATCH = 1 << 20
"""How many values of a sample's windows are filtered at once, to stay within the CPU cache."""
_PIXEL_SIZE_TOLERANCE = 0.01
"""Pixel sizes with a smaller relative difference are the same size, rounded differently."""


@dataclass(frozen=True)
class PixelFeatures:
    """Converts a patch of channels to a patch of features.

    The features are the filtered channels, followed by the *extra* features: texture (the local
    standard deviation of intensity) and the position along each axis. With ``block > 1``, each of
    them becomes ``block**2`` features, one for each pixel of the square block that contains the
    pixel. The first five fields are those of `Parameters`.
    """

    sigma: float
    normalize_brightness: bool
    texture: float
    position_weight: float
    block: int
    extent: tuple[int, int, int]
    """The ZYX shape of the fitted image. Positions in other images and levels are scaled to it."""
    pixel_meters: float | None = None
    """The pixel size of the fitted image. Radii keep their physical size in other images."""

    def __post_init__(self) -> None:
        require_consistent(min(self.sigma, self.texture, self.block - 1) >= 0, "the features")

    @classmethod
    def from_parameters(
        cls, parameters: Parameters, extent: tuple[int, int, int], pixel_meters: float | None = None
    ) -> Self:
        return cls(
            sigma=parameters.sigma,
            normalize_brightness=parameters.normalize_brightness,
            texture=parameters.texture,
            position_weight=parameters.position_weight,
            block=parameters.block,
            extent=extent,
            pixel_meters=pixel_meters,
        )

    @property
    def is_identity(self) -> bool:
        """Whether the features are the unfiltered channels."""
        has_filter = self.sigma or self.normalize_brightness or self.texture or self.position_weight
        return not has_filter and self.block == 1

    @property
    def extra_feature_weights(self) -> list[float]:
        """The weight of each extra feature, relative to all the channels together."""
        texture_weights = [1.0] if self.texture else []
        position_weights = [self.position_weight] * len(self._position_axes)
        weights = texture_weights + position_weights
        return [weight for weight in weights for _ in range(self.block**2)]

    def count_features(self, channel_count: int) -> int:
        """Return the number of features of an image with ``channel_count`` channels."""
        return channel_count * self.block**2 + len(self.extra_feature_weights)

    def compute_zoom(self, image: Image) -> float:
        """Return how many pixels of ``image`` span a fitted pixel; 1 if either size is unknown."""
        image_pixel_meters = image.geometry.pixel_size_meters
        if not (self.pixel_meters and image_pixel_meters):
            return 1
        zoom = self.pixel_meters / image_pixel_meters
        return zoom if abs(zoom - 1) > _PIXEL_SIZE_TOLERANCE else 1

    def compute_halo(self, image: Image) -> tuple[int, ...]:
        """Return the TZYX radius, in pixels, of the input that one pixel's features depend on."""
        channel_blur, texture_blur = self._make_blurs(image)
        z, y, x = map(max, channel_blur.halo, texture_blur.halo, strict=True)
        return 0, z, y + self.block - 1, x + self.block - 1

    def extract_features(
        self,
        patch: Patch,
        margin: int = 0,
        transform_blocks: Callable[[np.ndarray], np.ndarray] = np.asarray,
        precision: DTypeLike = np.float64,
    ) -> Patch:
        """Return a patch of the features of ``patch``'s core.

        Parameters
        ----------
        patch
            Channel values, with the halo from `compute_halo` wherever the image has one.
        margin
            Pixels to include around the core, along Y and X.
        transform_blocks
            With ``block > 1``, maps the (feature_count, block_count) features before they are
            copied to the pixels, so that a projection runs once per block.
        precision
            The dtype in which to filter: float32 or float64.
        """
        patch = self._filter_patch(patch, margin + self.block - 1, precision)
        if self.block == 1:
            return patch
        block_features, block_indices = _stack_blocks(patch, self.block)
        values = transform_blocks(block_features).take(block_indices, axis=1)
        return crop_patch(patch._replace(values=values), (0, 0, margin, margin))

    def extract_features_at(self, patch: Patch, flat_indices: np.ndarray) -> np.ndarray:
        """Return the (feature_count, n) features of n core pixels.

        ``flat_indices`` index the (B, Z, Y, X) shape of the entire patch, halo included.
        """
        if self.is_identity:
            values = normalize_patch(patch).values
            return values.reshape(len(values), -1).take(flat_indices, axis=1)

        coordinates = np.unravel_index(flat_indices, patch.values.shape[1:])
        features = np.empty((self.count_features(len(patch.values)), len(flat_indices)))
        batch_span, *spatial_core = patch.core_window
        batch_size = max(1, _VALUES_PER_BATCH // patch.values[:, 0].size)
        for start in range(batch_span.start, batch_span.stop, batch_size):
            core = slice(start, min(start + batch_size, batch_span.stop)), *spatial_core
            batch = patch._replace(core_window=core)
            filtered = self._filter_patch(batch, self.block - 1, np.float64)
            is_in_batch = (start <= coordinates[0]) & (coordinates[0] < start + batch_size)
            columns = np.flatnonzero(is_in_batch)
            axes = zip(coordinates, core, filtered.core_window, strict=True)
            filtered_coordinates = tuple(
                indices[columns] - source_span.start + filtered_span.start
                for indices, source_span, filtered_span in axes
            )
            if self.block == 1:
                features[:, columns] = [values[filtered_coordinates] for values in filtered.values]
            else:
                block_features, block_indices = _stack_blocks(filtered, self.block)
                features[:, columns] = block_features.take(
                    block_indices[filtered_coordinates], axis=1
                )
        return features

    def _filter_patch(self, patch: Patch, margin: int, precision: DTypeLike) -> Patch:
        """Compute all features except blocks, for the core and a YX ``margin`` around it."""
        output_halo = 0, 0, margin, margin
        if self.is_identity:
            return normalize_patch(crop_patch(patch, output_halo))

        # Crop only the batch axis, as the blurs need the entire spatial halo.
        patch = normalize_patch(crop_patch(patch, (0, *patch.values.shape[2:])))
        channel_count, patch_shape = len(patch.values), patch.values.shape[1:]
        window = expand_window(patch.core_window, output_halo, make_full_window(patch_shape))[1:]
        y_origins = patch.origins[:, 1]
        first_position_index = channel_count + (1 if self.texture else 0)
        feature_count = first_position_index + len(self._position_axes)
        channel_blur, texture_blur = self._make_blurs(patch.image)

        # Without a blur, the input planes double as the output, so they need rows for the extras.
        plane_count = channel_count if self.sigma else feature_count
        planes = allocate_aligned_rows((plane_count, *patch_shape), precision)
        copy_planes(patch.values, patch.valid_mask, planes[:channel_count])
        features = planes[:, :, *window]
        output_shape = features.shape[1:]
        if self.sigma:
            features = allocate_aligned_rows((feature_count, *output_shape), precision)
            channel_blur.blur_planes(
                planes, patch.valid_mask, window, y_origins, features[:channel_count]
            )
        if self.texture:
            # In float64, as the variance is a small difference of large sums.
            local_moments = allocate_aligned_rows((2, *output_shape), np.float64)
            texture_blur.blur_planes(
                compute_intensity_moments(planes[:channel_count]),
                patch.valid_mask,
                window,
                y_origins,
                local_moments,
            )
            features[channel_count] = compute_standard_deviation(local_moments)
        if self.normalize_brightness:
            brightness = _average_channels(np.abs(features[:channel_count]))
            features[:channel_count] /= np.where(brightness > 0, brightness, 1)
        output_patch = crop_patch(patch, output_halo)
        for index, axis in enumerate(self._position_axes, start=first_position_index):
            features[index] = self._compute_positions(output_patch, axis)
        return output_patch._replace(values=features)

    def _make_blurs(self, image: Image) -> tuple[GaussianBlur, GaussianBlur]:
        """Return the blur of the channels and the blur for texture.

        The second is exact, as the square root in texture would amplify interpolation errors.
        """
        return (
            GaussianBlur.with_row_subsampling(self._compute_axis_sigmas(image, self.sigma)),
            GaussianBlur(self._compute_axis_sigmas(image, self.texture)),
        )

    def _compute_axis_sigmas(self, image: Image, sigma: float) -> tuple[float, ...]:
        """Convert ``sigma`` from fitted pixels to pixels of ``image`` along Z, Y and X."""
        sigmas = image.geometry.compute_axis_radii(sigma * self.compute_zoom(image))
        # A filter that is larger than the image covers no additional pixels.
        axes = zip(sigmas[1:], image.grid_shape[1:], strict=True)
        return tuple(min(axis_sigma, size - 1) for axis_sigma, size in axes)

    @property
    def _position_axes(self) -> list[int]:
        """The ZYX axes that have a position feature."""
        return [axis for axis in range(3) if self.position_weight and self.extent[axis] > 1]

    def _compute_positions(self, patch: Patch, axis: int) -> np.ndarray:
        """Return the (B, Z, Y, X) weighted image coordinates along the ZYX ``axis``."""
        shape = patch.values.shape[1:]
        patch_coordinates: np.ndarray = np.indices(shape, sparse=True)[axis + 1]
        image_coordinates = patch_coordinates + patch.origins[:, axis, None, None, None]
        scale = self.position_weight * self.extent[axis] / patch.image.grid_shape[axis + 1]
        return np.broadcast_to(image_coordinates * scale, shape)


def _average_channels(channels: np.ndarray) -> np.ndarray:
    """Average over axis 0 sequentially, as the summation order of `np.mean` depends on shape."""
    return sum(channels[1:], channels[0]) / len(channels)


def _stack_blocks(patch: Patch, side: int) -> tuple[np.ndarray, np.ndarray]:
    """Stack the values of each ``side`` × ``side`` block into one feature vector (space-to-depth).

    The block grid is aligned with the image, not the patch. Pixels that are invalid or outside the
    patch take the values of their block's first valid pixel.

    Return the (C * side**2, block_count) features and the (B, Z, Y, X) block index of each pixel.
    """
    channel_count, batch_size, depth, height, width = patch.values.shape
    valid_mask = patch.valid_mask
    if valid_mask is None:
        valid_mask = np.ones(patch.values.shape[1:], bool)
    y_phases = patch.origins[:, 1, None, None, None] % side
    x_phases = patch.origins[:, 2, None, None, None] % side
    # Enough blocks for any phase.
    row_count, column_count = ((size + 2 * side - 2) // side for size in (height, width))
    plane_indices = np.arange(batch_size * depth).reshape(batch_size, depth, 1, 1)

    # The axes of these arrays are: pixel within the block, B, Z, block row, block column.
    dy, dx = (offsets.reshape(-1, 1, 1, 1, 1) for offsets in np.indices((side, side)))
    y = dy + side * np.arange(row_count)[:, None] - y_phases
    x = dx + side * np.arange(column_count) - x_phases
    is_in_bounds = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    pixel_indices = np.where(is_in_bounds, (plane_indices * height + y) * width + x, 0)
    is_valid = is_in_bounds & valid_mask.ravel()[pixel_indices]
    first_valid_indices = np.take_along_axis(pixel_indices, is_valid.argmax(axis=0)[None], axis=0)
    pixel_indices = np.where(is_valid, pixel_indices, first_valid_indices)
    block_features = patch.values.reshape(channel_count, -1).take(pixel_indices, axis=1)

    block_rows = (np.arange(height)[:, None] + y_phases) // side
    block_columns = (np.arange(width) + x_phases) // side
    block_indices = (plane_indices * row_count + block_rows) * column_count + block_columns
    return block_features.reshape(channel_count * side**2, -1), block_indices
