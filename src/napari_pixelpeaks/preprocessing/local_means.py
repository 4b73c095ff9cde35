"""A sample of 3×3 local means, from which intensity distributions are estimated."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from napari_pixelpeaks.kernels.subsampling import sample_mask_indices
from napari_pixelpeaks.preprocessing.quantile_matching import IntensityQuantiles
from napari_pixelpeaks.raster.normalization import IntensityNormalization
from napari_pixelpeaks.raster.patches import Patch, compute_core_mask

_PLANE_VALUE_COUNT = 1 << 15
"""The target for locations times channels in the sample of a single plane."""
_MIN_PLANE_LOCATION_COUNT = 1 << 11
"""The minimum number of locations, however many channels there are."""
_STACK_SAMPLE_FACTOR = 4
"""Multiplies both numbers for an image with several planes or frames."""
_NEIGHBOR_OFFSETS = tuple(itertools.product((-1, 0, 1), repeat=2))
_EFFECTIVE_SAMPLES_PER_WINDOW = 2
"""The pixels of one sampled window are strongly correlated."""
_MIN_EFFECTIVE_SAMPLE_SIZE = 64
_MIN_SIGNAL_TO_NOISE_VARIANCE = 2.0
"""Local means show spatial structure if their variance exceeds this multiple of their noise."""


class LocalMeans(NamedTuple):
    """The means of the 3×3 neighborhoods of n evenly sampled pixels of one image."""

    values: np.ndarray
    """(channels, n)."""
    noise_variances: np.ndarray
    """(channels, n): the variance of each mean if its pixels differed only by noise."""
    stack_coordinates: np.ndarray
    """(2, n): the frame index and the plane index of each mean."""
    window_indices: np.ndarray
    """(n,): the index of the sampled window that contains each mean."""
    is_window_sample: bool
    """Whether the patches were small scattered windows, and not the entire image."""

    @classmethod
    def from_patches(cls, patches: Sequence[Patch], is_window_sample: bool) -> Self:
        """Sample the valid core pixels of `patches`, whose no-data must be resolved."""
        masks = [compute_core_mask(patch) for patch in patches]
        factor = 1 if patches[0].image.grid_shape[:2] == (1, 1) else _STACK_SAMPLE_FACTOR
        sample_size = max(
            factor * _MIN_PLANE_LOCATION_COUNT,
            factor * _PLANE_VALUE_COUNT // len(patches[0].values),
        )
        sampled_indices = sample_mask_indices(masks, sample_size)
        patch_samples, window_offset = [], 0
        for patch, mask, indices in zip(patches, masks, sampled_indices, strict=True):
            batch, z, y, x = np.unravel_index(indices, mask.shape)
            means, variances = _compute_local_moments(patch, batch, z, y, x)
            coordinates = np.array([patch.frame_indices[batch], patch.origins[batch, 0] + z])
            patch_samples.append((means, variances, coordinates, window_offset + batch))
            window_offset += len(mask)
        means, variances, coordinates, windows = map(np.hstack, zip(*patch_samples, strict=True))
        return cls(means, variances, coordinates, windows, is_window_sample)

    def apply_normalization(self, normalization: IntensityNormalization) -> LocalMeans:
        """Return the normalized means, with their noise propagated by a finite difference."""
        values = normalization.normalize_values(self.values, *self.stack_coordinates)
        perturbed = normalization.normalize_values(
            self.values + np.sqrt(self.noise_variances), *self.stack_coordinates
        )
        return self._replace(values=values, noise_variances=(perturbed - values) ** 2)

    def compute_robust_max_magnitude(self) -> float | None:
        """Return the largest absolute value except for outliers, or None for a constant image."""
        if (self.values == self.values[:, :1]).all():
            return None
        return IntensityQuantiles.from_local_means(self.values, 1).robust_max_magnitude

    def compute_quantiles(
        self, selection: np.ndarray | slice = slice(None)
    ) -> IntensityQuantiles | None:
        """Return the distribution of the means that `selection` indexes.

        Returns None if there are too few, or if they have no spatial structure: some gain maps any
        uniform region onto any other, so a match would mean nothing.
        """
        values, window_indices = self.values[:, selection], self.window_indices[selection]
        effective_sample_size = len(window_indices)
        if self.is_window_sample:
            window_count = len(np.unique(window_indices))
            effective_sample_size = min(
                _EFFECTIVE_SAMPLES_PER_WINDOW * window_count, effective_sample_size
            )
        if effective_sample_size < _MIN_EFFECTIVE_SAMPLE_SIZE:
            return None
        noise_variances = self.noise_variances[:, selection].mean(axis=1)
        if not (values.var(axis=1) > _MIN_SIGNAL_TO_NOISE_VARIANCE * noise_variances).any():
            return None
        return IntensityQuantiles.from_local_means(values, effective_sample_size)


@np.errstate(over="ignore", invalid="ignore")  # Values above 1e154 overflow, and stay unnormalized.
def _compute_local_moments(
    patch: Patch, batch: np.ndarray, z: np.ndarray, y: np.ndarray, x: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (channels, n) 3×3 means at the coordinates, and their squared standard errors.

    Coordinates are clamped to the patch, and an invalid neighbor is replaced by the center pixel.
    """
    height, width = patch.values.shape[3:]
    centers = patch.values[:, batch, z, y, x].astype(float)
    sums, squared_sums = np.zeros_like(centers), np.zeros_like(centers)
    for y_offset, x_offset in _NEIGHBOR_OFFSETS:
        index = batch, z, (y + y_offset).clip(0, height - 1), (x + x_offset).clip(0, width - 1)
        neighbors = patch.values[:, *index]
        if patch.valid_mask is not None:
            neighbors = np.where(patch.valid_mask[index], neighbors, centers)
        differences = neighbors - centers
        sums += differences
        squared_sums += differences**2
    count = len(_NEIGHBOR_OFFSETS)
    squared_errors = (squared_sums - sums**2 / count).clip(min=0) / (count * (count - 1))
    return centers + sums / count, squared_errors
