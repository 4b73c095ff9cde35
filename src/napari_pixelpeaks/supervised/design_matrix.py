"""The design matrix of the regression, and the conversion of its coefficients to an embedding."""

import numpy as np

from napari_pixelpeaks.features.neighborhood.maf import compute_whitening_matrix
from napari_pixelpeaks.features.neighborhood.pixel_sampling import FeatureSamples
from napari_pixelpeaks.features.neighborhood.statistics import NeighborhoodStatistics
from napari_pixelpeaks.kernels.buffers import to_padded_points
from napari_pixelpeaks.supervised.linear_classifier import ClassScoreEmbedding
from napari_pixelpeaks.supervised.softmax_regression import LinearModel

_POINT_WEIGHT = 2.0
"""The scale of the pixel's point, relative to the features of one neighborhood scale."""
_CLUSTER_WEIGHT = 0.7
"""The scale of the encoding of the pixel's cluster, relative to the same."""
_CLUSTER_KERNEL_WIDTH = 0.3
"""Of the RBF kernel between cluster centers, in units in which the image's variance is 1."""
_DISCOVERED_CLASS_LOGIT = 1e4
"""Large enough to override the score of any trained class."""


class DesignMatrixBuilder:
    """Converts feature samples to the rows on which the regression is fitted.

    A row concatenates the pixel's point, the similarity of its cluster to every cluster, and the
    whitened features of each scale. With no ``sigmas`` it describes the pixel alone. The centering
    and whitening are fitted on ``image_samples``.
    """

    def __init__(
        self,
        statistics: NeighborhoodStatistics,
        sigmas: tuple[float, ...],
        image_samples: FeatureSamples,
    ) -> None:
        self._statistics, self._sigmas = statistics, sigmas
        self._whitening = (
            _fit_whitening(image_samples.features) if sigmas else np.eye(statistics.feature_count)
        )
        self._cluster_similarities = self._compute_cluster_similarities(image_samples)
        self._center = self._build_uncentered_rows(image_samples).mean(axis=0)

    def build_rows(self, samples: FeatureSamples) -> np.ndarray:
        """Return the (n, columns) float32 design matrix of ``samples``."""
        return self._build_uncentered_rows(samples) - self._center

    def predict_cluster_indices(self, samples: FeatureSamples) -> np.ndarray:
        """Return the pixel cluster of each sample, from 0."""
        cluster_ids = self._statistics.predict_clusters(to_padded_points(samples.points))
        return cluster_ids[: samples.points.shape[1]].astype(np.intp) - 1

    def build_score_embedding(
        self, model: LinearModel, discovered_classes: np.ndarray
    ) -> ClassScoreEmbedding:
        """Fold the centering and whitening into ``model``, so that it applies to raw features.

        ``discovered_classes`` holds each pixel cluster's discovered class from 1, or 0 where
        ``model`` decides.
        """
        statistics = self._statistics
        intercepts = model.intercepts - self._center @ model.coefficients
        split_columns = np.cumsum([statistics.embedding.dimension_count, statistics.cluster_count])
        point_coefficients, cluster_coefficients, scale_coefficients = np.split(
            model.coefficients.T, split_columns, axis=1
        )
        scale_shape = (len(intercepts), len(self._sigmas), statistics.feature_count)
        scale_weights = scale_coefficients.reshape(scale_shape).swapaxes(0, 1) @ self._whitening
        trained_weights = (
            _CLUSTER_WEIGHT * cluster_coefficients @ self._cluster_similarities
            + intercepts[:, None]
        )
        is_member = np.arange(1, discovered_classes.max() + 1)[:, None] == discovered_classes
        discovered_weights = np.where(is_member, _DISCOVERED_CLASS_LOGIT, -_DISCOVERED_CLASS_LOGIT)
        cluster_weights = np.vstack([trained_weights, discovered_weights])
        return ClassScoreEmbedding(
            statistics,
            self._sigmas,
            scale_weights=scale_weights.astype(np.float32, "C"),
            component_weights=(_POINT_WEIGHT * point_coefficients).astype(np.float32, "C"),
            cluster_weights=cluster_weights.astype(np.float32, "C"),
        )

    def _compute_cluster_similarities(self, samples: FeatureSamples) -> np.ndarray:
        """Return the RBF kernel between cluster centers, with columns of unit length.

        Unlike a one-hot encoding, it lets a cluster with no example follow its close neighbors.
        """
        one_hot = np.eye(self._statistics.cluster_count)[self.predict_cluster_indices(samples)]
        sizes = one_hot.sum(axis=0)
        centers = samples.points @ one_hot / sizes.clip(min=1)
        distances = np.linalg.norm(centers[:, :, None] - centers[:, None], axis=0)
        are_both_sampled = np.outer(sizes > 0, sizes > 0)
        kernel = np.where(are_both_sampled, np.exp(-((distances / _CLUSTER_KERNEL_WIDTH) ** 2)), 0)
        np.fill_diagonal(kernel, 1)
        return kernel / np.linalg.norm(kernel, axis=0)

    def _build_uncentered_rows(self, samples: FeatureSamples) -> np.ndarray:
        similarities = self._cluster_similarities[:, self.predict_cluster_indices(samples)]
        scale_features = self._whitening @ samples.features[: len(self._sigmas)]
        blocks = [_POINT_WEIGHT * samples.points, _CLUSTER_WEIGHT * similarities, *scale_features]
        return np.vstack(blocks, dtype=np.float32).T


def _fit_whitening(features: np.ndarray) -> np.ndarray:
    """Return a matrix that suppresses within-class variation and preserves the total variance.

    That variation is estimated by the difference between the two finest scales of ``features``.
    """
    whitening = compute_whitening_matrix(features[0] - features[1])
    variance = features.var(axis=-1).sum()
    whitened_variance = (whitening @ features).var(axis=-1).sum()
    if whitened_variance > 0:
        return whitening * np.sqrt(variance / whitened_variance)
    return np.eye(len(whitening))
