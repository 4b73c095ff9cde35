"""Drift detection: the pixels of an image that lie outside a model's fitted distribution."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from napari_pixelpeaks.clustering.classifier import ClusterClassifier
from napari_pixelpeaks.clustering.gaussian_mixture import GaussianMixture, compute_outlier_radius
from napari_pixelpeaks.clustering.microclusters import Microclusters
from napari_pixelpeaks.features.base import PredictFunction
from napari_pixelpeaks.features.pixel.embedding import PixelEmbedding
from napari_pixelpeaks.features.pixel.point_sample import PointSample
from napari_pixelpeaks.kernels.buffers import INVALID_POINT
from napari_pixelpeaks.kernels.subsampling import sample_indices_evenly
from napari_pixelpeaks.preprocessing.quantile_matching import IntensityQuantiles
from napari_pixelpeaks.raster.patches import Patch, iter_patch_batches

if TYPE_CHECKING:
    from scipy.spatial import KDTree

MAX_OUT_OF_RANGE_FRACTION = 0.5
"""In an image with a larger fraction of out-of-range pixels, those pixels are unclassified."""
_MAX_POINT_COUNT = 1024
_INLIER_QUANTILE = 0.99
"""The quantile of the fitted pixels' Mahalanobis distances beyond which a pixel is out of range."""
_MIN_RELATIVE_INLIER_RADIUS = 0.2
"""A point within this fraction of the total standard deviation from a microcluster is in range,
however tight the clusters are."""
_DENOISING_SIGMA_PIXELS = 1.0
"""A blur that brings back into range the pixels that only additional noise moved out of it."""
_MAX_RELATIVE_BACKGROUND_OFFSET = 0.1
"""A background offset up to this fraction of a channel's fitted range is within the fit."""


@dataclass(frozen=True, eq=False)
class FittedRange:
    """The region of the embedding that the fitted pixels occupy."""

    mixture: GaussianMixture
    microclusters: Microclusters | None
    """None for a model with no summary, whose range is that of its Gaussians."""

    @classmethod
    def from_classifier(cls, classifier: ClusterClassifier[PixelEmbedding]) -> FittedRange:
        """Return the range of the pixels that `classifier` was fitted to."""
        summary = classifier.summary
        return cls(classifier.mixture, summary.microclusters if summary else None)

    @functools.cached_property
    def max_squared_distance(self) -> float:
        """The squared Mahalanobis distance from a component within which a point is in range."""
        if self.microclusters is None:
            return compute_outlier_radius(self.mixture.dimension_count) ** 2
        # A broad Gaussian extends far beyond its pixels, so the threshold is an empirical quantile.
        distances = _compute_min_squared_distances(self.mixture, self.microclusters.centers)
        quantile = self.microclusters.compute_quantile(distances, _INLIER_QUANTILE)
        return max(quantile, float(np.finfo(np.float32).eps))

    def detect_outliers(self, points: np.ndarray) -> np.ndarray:
        """Return an (n,) mask of the padded (d, n) `points` that are valid and out of range."""
        is_outlier = (self._predict_bounded_clusters(points) == 0) & (points[0] < INVALID_POINT)
        is_outlier[is_outlier] = ~self.is_near_microcluster(points[:, is_outlier])
        return is_outlier

    def is_near_microcluster(self, points: np.ndarray) -> np.ndarray:
        """Return a mask of the (d, n) `points` that are close to a microcluster, however rare.

        This ensures that no crop of a fitted image is out of range.
        """
        if self._microcluster_index is None:
            return np.zeros(points.shape[1], bool)
        tree, radius = self._microcluster_index
        distances, _ = tree.query(np.pad(points.T, ((0, 0), (0, 1))), distance_upper_bound=radius)
        return np.isfinite(distances)

    @functools.cached_property
    def _predict_bounded_clusters(self) -> PredictFunction:
        mixture = replace(self.mixture, max_squared_distance=self.max_squared_distance)
        return mixture.make_predict_function(np.ones(mixture.cluster_count))

    @functools.cached_property
    def _microcluster_index(self) -> "tuple[KDTree, float] | None":
        """A tree of the microclusters, with an extra coordinate that gives them a common radius."""
        from scipy.spatial import KDTree  # Slow to import, and most images do not need it.

        if self.microclusters is None:
            return None
        squared_radii = np.maximum(
            2 * self.microclusters.variances.sum(axis=0),
            _MIN_RELATIVE_INLIER_RADIUS**2 * self.microclusters.covariance.trace(),
        )
        extra_coordinates = np.sqrt(squared_radii.max() - squared_radii)
        tree = KDTree(np.vstack([self.microclusters.centers, extra_coordinates]).T)
        return tree, float(np.sqrt(squared_radii.max()))


def is_mostly_out_of_range(
    classifier: ClusterClassifier[PixelEmbedding],
    patches: Sequence[Patch],
    background_offsets: np.ndarray | None,
) -> bool:
    """Return whether most valid pixels of `patches` lie outside the fitted clusters.

    They do not if a blur, or subtracting the (channels,) `background_offsets`, brings them back.
    """
    fitted_range = FittedRange.from_classifier(classifier)
    return all(
        _compute_outlier_fraction(fitted_range, embedding, variant) > MAX_OUT_OF_RANGE_FRACTION
        for embedding, variant in _iter_variants(classifier.embedding, patches, background_offsets)
    )


def estimate_background_offsets(
    quantiles: IntensityQuantiles, references: Sequence[IntensityQuantiles]
) -> np.ndarray | None:
    """Return the (channels,) offsets of the darkest values from the first reference near them.

    Returns None if the darkest values are near those of no reference.
    """
    for reference in references:
        offsets = quantiles.interior_quantiles[:, 0] - reference.interior_quantiles[:, 0]
        ranges = np.ptp(reference.interior_quantiles, axis=1)
        if (np.abs(offsets) <= _MAX_RELATIVE_BACKGROUND_OFFSET * ranges).all():
            return offsets
    return None


def count_out_of_range_pixels(
    classifier: ClusterClassifier[PixelEmbedding], patches: Sequence[Patch]
) -> tuple[int, int]:
    """Return the number of out-of-range pixels of `patches`, and the number of valid ones."""
    embedding, fitted_range = classifier.embedding, FittedRange.from_classifier(classifier)
    outlier_count = pixel_count = 0
    for patch in patches:
        for batch in iter_patch_batches(patch, embedding.strip_pixel_count):
            points = embedding.embed_patch(batch).points
            outlier_count += int(fitted_range.detect_outliers(points).sum())
            pixel_count += int((points[0] < INVALID_POINT).sum())
    return outlier_count, pixel_count


def _iter_variants(
    embedding: PixelEmbedding, patches: Sequence[Patch], background_offsets: np.ndarray | None
) -> Iterator[tuple[PixelEmbedding, Sequence[Patch]]]:
    """Yield the sample as it is, then blurred, and then without its `background_offsets`."""
    yield embedding, patches
    if embedding.features.sigma < _DENOISING_SIGMA_PIXELS:
        blurred_features = replace(embedding.features, sigma=_DENOISING_SIGMA_PIXELS)
        yield replace(embedding, features=blurred_features), patches
    if background_offsets is not None:
        offsets = background_offsets.reshape(-1, 1, 1, 1, 1)
        yield embedding, [patch._replace(values=patch.values - offsets) for patch in patches]


def _compute_outlier_fraction(
    fitted_range: FittedRange, embedding: PixelEmbedding, patches: Sequence[Patch]
) -> float:
    """Return the fraction of outliers among a subsample of `patches`, embedded by `embedding`."""
    sample = PointSample.from_patches(embedding, patches, spatial=False)
    if not sample.point_count:
        return 0
    points = sample.valid_points[:, sample_indices_evenly(sample.point_count, _MAX_POINT_COUNT)]
    squared_distances = _compute_min_squared_distances(fitted_range.mixture, points)
    is_outlier = squared_distances > fitted_range.max_squared_distance
    if is_outlier.mean() > MAX_OUT_OF_RANGE_FRACTION:
        is_outlier &= ~fitted_range.is_near_microcluster(points)
    return is_outlier.mean()


def _compute_min_squared_distances(mixture: GaussianMixture, points: np.ndarray) -> np.ndarray:
    """Return the squared Mahalanobis distance of (d, n) `points` from their nearest component.

    For so few points, NumPy is faster than compiling the mixture's kernel.
    """
    distances = np.full(points.shape[1], np.inf)
    for center, covariance in zip(mixture.centers, mixture.covariances, strict=True):
        offsets = points - center[:, None]
        precision = np.linalg.inv(covariance if covariance.ndim == 2 else np.diag(covariance))
        distances = np.minimum(distances, (offsets * (precision @ offsets)).sum(axis=0))
    return distances
