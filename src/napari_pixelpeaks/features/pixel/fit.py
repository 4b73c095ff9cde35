"""Fit a `PixelEmbedding` to a sample of patches."""

import copy
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from napari_pixelpeaks.features.pixel.denoising import estimate_noise_threshold
from napari_pixelpeaks.features.pixel.embedding import PixelEmbedding
from napari_pixelpeaks.features.pixel.filters import PixelFeatures
from napari_pixelpeaks.features.pixel.pca import PrincipalComponents
from napari_pixelpeaks.features.pixel.pixel_pairs import (
    DistinctValueCounts,
    PixelPairs,
    compute_median_neighbor_differences,
    compute_quantization_steps,
)
from napari_pixelpeaks.features.pixel.scaling import (
    compute_feature_gains,
    fit_feature_scaling,
    fit_logarithmic_scaling,
    has_speckle,
)
from napari_pixelpeaks.kernels.quantiles import compute_quantiles
from napari_pixelpeaks.parameters import Parameters
from napari_pixelpeaks.raster.patches import Patch

SpatialStructure = Literal["categories", "pattern", "none"]
"""A class map with few values; an image with correlated neighbors; or noise or a table."""


class EmbeddingFit(NamedTuple):
    """A fitted embedding, with the properties of the data that clustering needs to know."""

    embedding: PixelEmbedding
    structure: SpatialStructure
    quantization_steps: np.ndarray
    """(component_count, feature_count): one quantization step of each feature, embedded."""
    constant_region_points: np.ndarray
    """(component_count, n): the embedded values of borders and saturated areas."""

    @property
    def quantization_variance(self) -> np.ndarray:
        """The variance of uniform rounding error in each component, which fills in its gaps."""
        return (self.quantization_steps**2).sum(axis=1) / 12


def fit_embedding(
    patches: Sequence[Patch], features: PixelFeatures, parameters: Parameters, spatial: bool
) -> EmbeddingFit:
    """Fit the scaling, the projection and the denoising threshold, in that order.

    ``spatial`` is false for the rows of a table, which have no neighbors.
    """
    raw_pairs = PixelPairs.from_patches(patches, features, spatial)
    value_counts = DistinctValueCounts.from_pixel_pairs(raw_pairs)
    is_categorical = spatial and value_counts.is_categorical

    # Exclude constant regions, which would distort every statistic below.
    is_constant = value_counts.is_constant_region & (spatial and not is_categorical)
    constant_values = raw_pairs.pixel_values[:, value_counts.first_pair_indices[is_constant]]
    if is_constant.any():
        is_selected = ~is_constant[value_counts.pixel_value_indices]
        raw_pairs = raw_pairs.map_values(lambda values: values.compress(is_selected, axis=1))

    is_automatic = spatial and not is_categorical and parameters.transform == "auto"
    is_logarithmic = is_automatic and has_speckle(raw_pairs, features)
    if is_logarithmic:
        embedding = fit_logarithmic_scaling(raw_pairs, features)
    else:
        embedding = fit_feature_scaling(raw_pairs, features, parameters, spatial)
    inlier_pairs = raw_pairs if is_categorical else raw_pairs.clipped_pairs
    embedded_pairs = inlier_pairs.map_values(embedding.project_features)
    is_textured = value_counts.is_textured and not parameters.is_paper_preset
    feature_steps = _estimate_scaled_steps(embedding, raw_pairs, is_textured)
    if is_categorical:  # The gaps between categories are meaningful.
        feature_steps = np.zeros_like(feature_steps)
    quantization_steps = np.diag(feature_steps)

    gains = compute_feature_gains(
        embedding, raw_pairs, embedded_pairs, parameters.scaling, is_logarithmic
    )
    components = PrincipalComponents.from_pixel_pairs(embedded_pairs, gains)
    if not parameters.is_paper_preset:
        embedding = embedding.with_basis(components.basis, components.residual)
    elif parameters.scaling != "none":
        embedding = embedding.with_basis(np.diag(gains))
    if len(embedding.basis):
        embedded_pairs = embedded_pairs.map_values(embedding.basis.dot)
        quantization_steps = embedding.basis @ quantization_steps

    structure: SpatialStructure = "none"
    if is_categorical:
        structure = "categories"
    elif spatial and components.has_spatial_correlation:
        structure = "pattern"

    force_denoising = spatial and parameters.denoise == "on"
    if force_denoising or (parameters.denoise == "auto" and structure == "pattern"):
        threshold = estimate_noise_threshold(embedded_pairs, force_denoising)
        if threshold:
            thresholds = np.full(embedding.dimension_count, threshold, np.float32)
            embedding = copy.replace(embedding, noise_thresholds=thresholds)
            # Averaging nine pixels divides the rounding error by three.
            quantization_steps = quantization_steps / 3

    constant_region_points = embedding.project_features(constant_values)
    return EmbeddingFit(embedding, structure, quantization_steps, constant_region_points)


def _estimate_scaled_steps(
    embedding: PixelEmbedding, raw_pairs: PixelPairs, is_textured: bool
) -> np.ndarray:
    """Return the widest gap in each scaled feature that is an artifact, and not a density valley.

    That is the quantization step or, in a textured image, the typical difference between neighbors
    if it is larger. ``embedding`` must not have a basis yet.
    """

    def scale_steps(steps: np.ndarray, midpoints: np.ndarray) -> np.ndarray:
        endpoints = midpoints[:, None] + np.outer(steps, (-0.5, 0.5))
        return np.ptp(embedding.project_features(endpoints), axis=1)

    # The intensity transform is steepest at the center, so it widens a step most there.
    steps = scale_steps(compute_quantization_steps(raw_pairs.sorted_values), embedding.center)
    if not is_textured:
        return steps.astype(float)
    medians = compute_quantiles(raw_pairs.pixel_values[:, ::4], 0.5)[0]
    neighbor_differences = scale_steps(compute_median_neighbor_differences(raw_pairs), medians)
    return np.maximum(steps, neighbor_differences, dtype=float)
