"""A sample of pixels, each paired with an adjacent pixel, and the statistics derived from it.

Neighbors share signal but not noise, so pairs separate the two. They also reveal constant regions
and categorical images. The embedding is fitted from these statistics alone.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from napari_pixelpeaks.features.pixel.filters import PixelFeatures
from napari_pixelpeaks.hyperparameters import get_hyperparameters
from napari_pixelpeaks.kernels.subsampling import sample_mask_indices
from napari_pixelpeaks.raster.patches import Patch, compute_core_mask

MAX_CATEGORY_COUNT = 64
"""The number of distinct values that separates class maps from mostly constant measurements."""
OUTLIER_FRACTION = 0.0005
"""The fraction of pixels that may lie beyond each end of a feature's robust range."""

_TARGET_VALUE_COUNT = 1 << 18
"""Pairs times features. The cost follows this product, so fewer features allow more pairs."""
_MIN_PAIR_COUNT = 1 << 15
_MAX_VALUE_COUNT = 1 << 23
"""Overrides `_MIN_PAIR_COUNT` for hundreds of features, as the fit keeps several copies."""
_DIFFERENCE_SAMPLE_SIZE = 4096

_MAX_FLAG_VALUE_COUNT = 4
"""Data with at most this many distinct values is a flag or a category, not a quantized signal."""
_MAX_BOUNDARY_FRACTION = 0.2
"""If more of the other pixels than this touch constant regions, they are only soft edges."""
_MIN_CONSTANT_REGION_FRACTION = 0.005
"""A constant region with fewer pixels neither distorts the scaling nor takes up a cluster."""


@dataclass(frozen=True, eq=False)
class PixelPairs:
    """The (feature_count, pair_count) values of sampled pixels and of one neighbor of each.

    A row of a table has no neighbor, and is paired with itself.
    """

    pixel_values: np.ndarray
    neighbor_values: np.ndarray

    @classmethod
    def from_patches(cls, patches: Sequence[Patch], features: PixelFeatures, spatial: bool) -> Self:
        """Sample float64 pairs evenly from valid core pixels. ``spatial`` is false for tables."""
        core_masks = [compute_core_mask(patch) for patch in patches]
        feature_count = features.count_features(len(patches[0].values))
        pair_count = max(_MIN_PAIR_COUNT, _TARGET_VALUE_COUNT // feature_count)
        pair_count = min(pair_count, _MAX_VALUE_COUNT // feature_count)
        sampled_indices = sample_mask_indices(core_masks, pair_count)
        pixel_values, neighbor_values = [], []
        for patch, core_mask, indices in zip(patches, core_masks, sampled_indices, strict=True):
            neighbors = _find_neighbors(indices, core_mask, features.block) if spatial else indices
            values = features.extract_features_at(patch, np.append(indices, neighbors))
            pixel_values.append(values[:, : len(indices)])
            neighbor_values.append(values[:, len(indices) :])
        return cls(np.hstack(pixel_values, dtype=float), np.hstack(neighbor_values, dtype=float))

    def map_values(self, function: Callable[[np.ndarray], np.ndarray]) -> PixelPairs:
        """Apply ``function`` to the array of pixels and to the array of neighbors."""
        return PixelPairs(function(self.pixel_values), function(self.neighbor_values))

    @functools.cached_property
    def robust_ranges(self) -> np.ndarray:
        """The (2, feature_count, 1) lower and upper bounds that both pixels of some pairs reach.

        An isolated hot or dead pixel therefore cannot extend a range.
        """
        outlier_count = int(OUTLIER_FRACTION * self.pixel_values.shape[1])
        bounds = []
        for pixels, neighbors in zip(self.pixel_values, self.neighbor_values, strict=True):
            # np.sort is faster than np.partition when many values are equal.
            lower = np.sort(np.maximum(pixels, neighbors))[outlier_count]
            upper = np.sort(np.minimum(pixels, neighbors))[-1 - outlier_count]
            bounds.append((lower, upper))
        return np.sort(bounds).T[..., None]

    @functools.cached_property
    def sorted_values(self) -> np.ndarray:
        """``pixel_values`` with each feature sorted in ascending order."""
        return np.sort(self.pixel_values)

    @functools.cached_property
    def clipped_pairs(self) -> PixelPairs:
        """These pairs, clipped to ``robust_ranges``."""
        return self.map_values(lambda values: values.clip(*self.robust_ranges))

    def compute_signal_fractions(self) -> np.ndarray:
        """Return each feature's neighbor correlation: near 1 for signal, and near 0 for noise.

        It is corrected for upsampled bands, in which many neighbors are mere copies.
        """
        squared_differences = (self.pixel_values - self.neighbor_values) ** 2
        unequal_counts = np.count_nonzero(squared_differences, axis=1).clip(min=1)
        noise = squared_differences.mean(axis=1) * unequal_counts.max() / unequal_counts / 2
        variances = self.pixel_values.var(axis=1, dtype=float)
        return (variances - noise) / np.where(variances > 0, variances, np.inf)


class DistinctValueCounts(NamedTuple):
    """How often each distinct feature vector occurs in `PixelPairs`, and equals its neighbor."""

    first_pair_indices: np.ndarray
    """For each distinct value, the first pair whose pixel has it."""
    pixel_value_indices: np.ndarray
    """For each pair, the index of its pixel's value."""
    counts: np.ndarray
    """For each distinct value, the number of pairs whose pixel has it."""
    equal_neighbor_counts: np.ndarray
    """For each distinct value, the number of pairs whose pixel and neighbor both have it."""
    neighbor_value_indices: np.ndarray
    """For each pair, the index of its neighbor's value, or the next index if no pixel has that."""

    @classmethod
    def from_pixel_pairs(cls, pairs: PixelPairs) -> Self:
        """Identify distinct values by a random projection, whose collisions are negligible."""
        hash_weights = np.random.default_rng(0).uniform(1, 2, len(pairs.pixel_values))
        pixel_hashes = np.einsum("f,fn->n", hash_weights, pairs.pixel_values)
        neighbor_hashes = np.einsum("f,fn->n", hash_weights, pairs.neighbor_values)
        distinct_hashes, first_pair_indices, value_indices = np.unique(
            pixel_hashes, return_index=True, return_inverse=True
        )
        equals_neighbor = (pairs.pixel_values == pairs.neighbor_values).all(axis=0)
        return cls(
            first_pair_indices=first_pair_indices,
            pixel_value_indices=value_indices,
            counts=np.bincount(value_indices),
            equal_neighbor_counts=np.bincount(value_indices, equals_neighbor),
            neighbor_value_indices=np.searchsorted(distinct_hashes[:-1], neighbor_hashes),
        )

    @property
    def equal_neighbor_fraction(self) -> float:
        """The fraction of pixels that equal their neighbor.

        It excludes the most frequent value, which in sparse counts is the background.
        """
        is_foreground = np.arange(len(self.counts)) != self.counts.argmax()
        if not is_foreground.any():
            return 1.0
        return self.equal_neighbor_counts[is_foreground].sum() / self.counts[is_foreground].sum()

    @property
    def is_textured(self) -> bool:
        """Whether neighbors differ too often for the image to be piecewise constant."""
        return self.equal_neighbor_fraction < get_hyperparameters().constant_region_threshold

    @property
    def is_categorical(self) -> bool:
        """Whether the image is a mask or a class map, in which every value is a class."""
        distinct_count = len(self.counts)
        return distinct_count <= _MAX_FLAG_VALUE_COUNT or (
            distinct_count <= MAX_CATEGORY_COUNT and self.equal_neighbor_fraction > 0.5
        )

    @property
    def is_constant_region(self) -> np.ndarray:
        """For each distinct value, whether it fills a region such as a border or a saturated area.

        No value qualifies unless the rest of the image has textured content of its own.
        """
        equal_counts = self.equal_neighbor_counts
        is_uniform = equal_counts > get_hyperparameters().constant_region_threshold * self.counts
        is_large = equal_counts > _MIN_CONSTANT_REGION_FRACTION * self.counts.sum()
        is_constant = is_uniform & is_large
        remaining_count = self.counts[~is_constant].sum()
        boundary_count = np.count_nonzero(
            is_constant[self.neighbor_value_indices] & ~is_constant[self.pixel_value_indices]
        )
        has_texture = equal_counts[~is_constant].sum() < 0.5 * remaining_count
        has_interior = boundary_count < _MAX_BOUNDARY_FRACTION * remaining_count
        return is_constant & has_texture & has_interior


def compute_quantization_steps(sorted_values: np.ndarray) -> np.ndarray:
    """Return the smallest gap between distinct values in each sorted row, or 0 for a flag."""
    gaps = np.diff(sorted_values, axis=1)
    smallest_gaps = np.min(gaps, axis=1, where=gaps > 0, initial=np.inf)
    distinct_counts = np.count_nonzero(gaps, axis=1) + 1
    return np.where(distinct_counts > _MAX_FLAG_VALUE_COUNT, smallest_gaps, 0)


def compute_median_neighbor_differences(pairs: PixelPairs) -> np.ndarray:
    """Return each feature's median absolute difference between unequal neighbors.

    In an image that was quantized to a palette, this bounds the gaps between the palette's colors.
    """
    stride = 1 + pairs.pixel_values.shape[1] // _DIFFERENCE_SAMPLE_SIZE
    differences = np.abs(pairs.pixel_values[:, ::stride] - pairs.neighbor_values[:, ::stride])
    return np.array([np.median(row[row > 0]) if row.any() else 0 for row in differences])


def _find_neighbors(indices: np.ndarray, valid_mask: np.ndarray, distance: int) -> np.ndarray:
    """Return a valid neighbor for each of the flat ``indices`` into a (B, Z, Y, X) mask.

    Pixels alternately prefer the neighbor ``distance`` pixels below and to the right. They fall
    back to the opposite side, then to the other axis, and finally to themselves.
    """
    height, width = valid_mask.shape[2:]
    y, x = indices // width % height, indices % width
    preferred_dy = np.arange(len(indices)) % 2
    preferred_dx = 1 - preferred_dy
    neighbors = indices
    # In increasing order of preference, as each direction overwrites the previous ones.
    for dy, dx in (
        (-preferred_dx, -preferred_dy),
        (preferred_dx, preferred_dy),
        (-preferred_dy, -preferred_dx),
        (preferred_dy, preferred_dx),
    ):
        row, column = y + distance * dy, x + distance * dx
        is_in_bounds = (row >= 0) & (row < height) & (column >= 0) & (column < width)
        candidates = np.where(is_in_bounds, indices + distance * (dy * width + dx), indices)
        neighbors = np.where(is_in_bounds & valid_mask.ravel()[candidates], candidates, neighbors)
    return neighbors
