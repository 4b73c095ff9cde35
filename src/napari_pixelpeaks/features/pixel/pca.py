"""Noise-robust principal component analysis, which gives the default preset its basis.

The axes are the eigenvectors of the covariance between pixels and their neighbors, rather than
between pixels and themselves, so that uncorrelated noise hardly affects them.
"""

from typing import NamedTuple, Self

import numpy as np

from napari_pixelpeaks.features.pixel.pixel_pairs import PixelPairs
from napari_pixelpeaks.features.pixel.projection import ResidualComponent
from napari_pixelpeaks.hyperparameters import get_hyperparameters

_BASE_COMPONENT_COUNT = 6
_MAX_COMPONENT_COUNT = 20
_MIN_BASE_VARIANCE_RATIO = 1e-4
"""The variance that a base component needs, relative to the first component."""
_MIN_EXTRA_VARIANCE_RATIO = 0.01
"""The same for later components. It is stricter, as each costs time on every pixel."""
_RESIDUAL_THRESHOLD_FACTOR = 2.0
"""The residual threshold, in multiples of the 99th percentile, so that noise stays below it."""
_MIN_NEIGHBOR_CORRELATION = 0.03
"""The correlation, in excess of the chance level, that indicates spatial structure."""


class PrincipalComponents(NamedTuple):
    """The leading principal axes of scaled features, partially whitened."""

    basis: np.ndarray
    """(component_count, feature_count), scaled so that the image's total variance is about 1."""
    residual: ResidualComponent | None
    """The distance from the subspace of ``basis``, or None if that spans all features."""
    has_spatial_correlation: bool
    """Whether neighbors are significantly correlated along the first component."""

    @classmethod
    def from_pixel_pairs(cls, pairs: PixelPairs, gains: np.ndarray) -> Self:
        """Fit the components of ``pairs``, with each feature weighted by its entry of ``gains``."""
        gains = gains / gains.max()
        mean = pairs.pixel_values.mean(axis=1, dtype=float)
        centered = pairs.map_values(lambda values: (values - mean[:, None]) * gains[:, None])
        eigenvalues, axes = _find_leading_axes(centered)
        scores = centered.map_values(axes.dot)

        variances = np.maximum(scores.pixel_values.var(axis=1), eigenvalues)
        axis_weights = variances ** (-get_hyperparameters().whitening_exponent / 2)
        axis_weights /= np.sqrt(axis_weights**2 @ eigenvalues)

        residual = None
        if len(axes) < np.count_nonzero(gains):
            reconstruction_errors = axis_weights[-1] * np.linalg.norm(
                centered.pixel_values - axes.T @ scores.pixel_values, axis=0
            )
            threshold = _RESIDUAL_THRESHOLD_FACTOR * np.quantile(reconstruction_errors, 0.99)
            threshold += np.sqrt(_MIN_BASE_VARIANCE_RATIO)
            residual = ResidualComponent(axis_weights[-1] * gains, mean, float(threshold))

        total_variance = centered.pixel_values.var(axis=1).sum()
        has_spatial_correlation = _has_significant_correlation(
            scores.pixel_values[0], scores.neighbor_values[0], total_variance
        )
        return cls(axis_weights[:, None] * axes * gains, residual, has_spatial_correlation)


def _find_leading_axes(centered: PixelPairs) -> tuple[np.ndarray, np.ndarray]:
    """Return the (k,) eigenvalues and the (k, feature_count) unit eigenvectors worth keeping."""
    pixels, neighbors = centered.pixel_values, centered.neighbor_values
    # A small weight on the ordinary covariance ranks the axes even in an image of pure noise.
    noise_weight = get_hyperparameters().noise_variance_weight
    covariance = (
        pixels @ (noise_weight * pixels + (1 - noise_weight) * neighbors).T / pixels.shape[1]
    )
    eigenvalues, eigenvectors = np.linalg.eigh(covariance + covariance.T)
    eigenvalues = np.abs(eigenvalues[::-1][:_MAX_COMPONENT_COUNT]) / 2
    axes = eigenvectors.T[::-1][:_MAX_COMPONENT_COUNT]
    if eigenvalues[0] == 0:  # A constant image keeps one component.
        eigenvalues[0] = 1

    ranks = np.arange(len(axes))
    min_ratios = np.where(
        ranks < _BASE_COMPONENT_COUNT, _MIN_BASE_VARIANCE_RATIO, _MIN_EXTRA_VARIANCE_RATIO
    )
    is_selected = eigenvalues > min_ratios * eigenvalues[0]
    # The sign of an eigenvector is arbitrary, so make its largest entry positive.
    signs = np.sign(axes[ranks, np.abs(axes).argmax(axis=1)])
    return eigenvalues[is_selected], (axes * signs[:, None])[is_selected]


def _has_significant_correlation(
    pixel_scores: np.ndarray, neighbor_scores: np.ndarray, total_variance: float
) -> bool:
    """Test whether neighbors covary along the first component by more than chance.

    The chance level grows with ``total_variance``, because that component is the best of all the
    noisy directions.
    """
    variance = pixel_scores.var()
    sample_size = len(pixel_scores)
    chance_level = (4 * variance + 2 * np.sqrt(variance * total_variance)) / np.sqrt(sample_size)
    covariance = (pixel_scores * neighbor_scores).mean()
    return bool(covariance > _MIN_NEIGHBOR_CORRELATION * variance + chance_level)
