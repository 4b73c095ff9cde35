"""Prediction by class scores that are linear in the pixel and neighborhood features."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import override

import numpy as np

from napari_pixelpeaks.clustering.classifier import Classifier
from napari_pixelpeaks.clustering.point_classifier import PointClassifier
from napari_pixelpeaks.features.base import PredictFunction
from napari_pixelpeaks.features.feature_map import UNIT_STRIDE, FeatureMap
from napari_pixelpeaks.features.neighborhood.embedding import NeighborhoodEmbedding, StripIterator
from napari_pixelpeaks.features.neighborhood.pixel_sampling import FeatureSamples
from napari_pixelpeaks.features.neighborhood.statistics import AffineProjection
from napari_pixelpeaks.features.padded_window import PaddedWindow, iter_row_strips
from napari_pixelpeaks.features.pixel.embedding import EmbeddedPoints, compute_strip_pixel_count
from napari_pixelpeaks.kernels import simd
from napari_pixelpeaks.kernels.buffers import INVALID_POINT, allocate_points
from napari_pixelpeaks.kernels.jit import compile_kernel
from napari_pixelpeaks.kernels.simd import LANE_COUNT
from napari_pixelpeaks.raster.windows import Stride, Window
from napari_pixelpeaks.validation import require_consistent


@dataclass(frozen=True, eq=False)
class ClassScoreEmbedding(NeighborhoodEmbedding):
    """A point holds the logit of each class: a sum of terms for each scale and for the pixel.

    The trained classes come first. Any that follow were discovered, and depend on the pixel's
    cluster alone.
    """

    scale_weights: np.ndarray
    """(scales, trained classes, features), for the neighborhood features."""
    component_weights: np.ndarray
    """(trained classes, components), for the pixel's point."""
    cluster_weights: np.ndarray
    """(classes, clusters), for the pixel's cluster. They include the intercepts."""

    def __post_init__(self) -> None:
        statistics, trained_count = self.statistics, len(self.component_weights)
        require_consistent(
            self.scale_weights.shape == (len(self.sigmas), trained_count, statistics.feature_count)
            and self.component_weights.shape[1] == statistics.embedding.dimension_count
            and self.cluster_weights.shape[1] == statistics.cluster_count
            and 0 < trained_count <= len(self.cluster_weights),
            "the scores",
        )

    @property
    @override
    def dimension_count(self) -> int:
        return len(self.cluster_weights)

    @override
    def get_projection(self, scale_index: int) -> AffineProjection:
        weights = self.scale_weights[scale_index]
        return AffineProjection(weights, np.zeros(len(weights), np.float32))

    @override
    def fuse_scale(self, fused: FeatureMap, projected: FeatureMap, scale_index: int) -> FeatureMap:
        projected.values[...] += fused.upsample_to_stride(projected.stride, projected.window).values
        return projected

    @override
    def iter_predictions(
        self,
        predict_function: PredictFunction,
        projected_maps: Sequence[FeatureMap],
        pixels: PaddedWindow,
        window: Window,
        base_stride: Stride,
    ) -> StripIterator:
        fused = self.fuse_scales(projected_maps) if projected_maps else None
        pixel_embedding = self.statistics.embedding
        halo = pixel_embedding.compute_halo(pixels.image)
        max_pixel_count = min(
            pixel_embedding.strip_pixel_count, compute_strip_pixel_count(self.dimension_count)
        )
        # The points and the scores of a strip share the CPU cache.
        for strip in iter_row_strips(window, UNIT_STRIDE, halo, max_pixel_count // 2):
            scores = self._score_pixels(pixel_embedding.embed_patch(pixels.get_patch(strip, halo)))
            if fused is not None:
                trained_scores = scores.reshape_to_core(scores.points[: len(fused.values)])
                trained_scores += fused.upsample_to_stride(UNIT_STRIDE, strip).values
            yield strip, scores.reshape_to_core(predict_function(scores.points))

    def score_samples(self, samples: FeatureSamples, cluster_indices: np.ndarray) -> np.ndarray:
        """Return the (classes, n) logits of ``samples``, given their pixel clusters from 0."""
        scores = self.cluster_weights[:, cluster_indices]
        scale_terms = self.scale_weights @ samples.features[: len(self.sigmas)]
        trained_terms = self.component_weights @ samples.points + scale_terms.sum(axis=0)
        scores[: len(trained_terms)] += trained_terms
        return scores

    def _score_pixels(self, embedded: EmbeddedPoints) -> EmbeddedPoints:
        """Return the terms of the scores that depend on the pixel's point and cluster."""
        points = embedded.points
        scores = allocate_points(self.dimension_count, points.shape[1])
        clusters = self.statistics.predict_clusters(points)
        _compute_pixel_scores(points, clusters, self.component_weights, self._cluster_table, scores)
        return embedded._replace(points=scores)

    @functools.cached_property
    def _cluster_table(self) -> np.ndarray:
        """``cluster_weights`` indexed by cluster id, with a column for the invalid id 0."""
        return np.pad(self.cluster_weights, ((0, 0), (1, 0)))


@dataclass(frozen=True)
class ArgmaxClassifier(PointClassifier):
    """Gives a point of logits the cluster of the highest one. It detects no outliers."""

    score_count: int

    @property
    @override
    def cluster_count(self) -> int:
        return self.score_count

    @override
    def make_predict_function(
        self, labels: np.ndarray, outlier_labels: np.ndarray | None = None
    ) -> PredictFunction:
        return functools.partial(_label_by_argmax, np.asarray(labels, np.float32))

    @override
    def make_confidence_function(self, cluster_classes: np.ndarray) -> PredictFunction:
        predict_classes = self.make_predict_function(cluster_classes)
        return functools.partial(_predict_confidence, cluster_classes, predict_classes)


@dataclass(frozen=True, eq=False)
class LinearClassifier(Classifier[ClassScoreEmbedding]):
    """The classifier that examples train. Each of its classes is one cluster."""

    is_supervised = True

    @property
    @override
    def point_classifier(self) -> PointClassifier:
        return ArgmaxClassifier(self.embedding.dimension_count)

    @override
    def get_intermediate_stages(self) -> None:
        return None


def _predict_confidence(
    cluster_classes: np.ndarray, predict_classes: PredictFunction, scores: np.ndarray
) -> np.ndarray:
    """Return (n,) values: 1 minus the odds of the best other class, or 0 for an invalid point."""
    classes = predict_classes(scores)
    best_other_scores = np.where(cluster_classes[:, None] == classes, -np.inf, scores).max(axis=0)
    is_valid = classes > 0
    return is_valid * (1 - np.exp(best_other_scores - scores.max(axis=0)))


@compile_kernel
def _compute_pixel_scores(
    points: np.ndarray,
    clusters: np.ndarray,
    component_weights: np.ndarray,
    cluster_table: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Fill the (classes, n) ``scores``. An invalid point gives an invalid point of scores."""
    for class_index in range(len(scores)):
        class_scores, cluster_scores = scores[class_index], cluster_table[class_index]
        for index in range(len(class_scores)):
            class_scores[index] = cluster_scores[clusters[index]]
    for offset in range(0, len(clusters), LANE_COUNT):
        is_valid = simd.load(points, (0, offset)) < INVALID_POINT
        for class_index in range(len(component_weights)):
            cluster_score = simd.load(scores, (class_index, offset))
            score = cluster_score + simd.dot(component_weights, class_index, points, offset)
            invalid_score = 0 if class_index else INVALID_POINT
            simd.store(scores, (class_index, offset), simd.where(is_valid, score, invalid_score))


@compile_kernel
def _label_by_argmax(label_table: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the entry of ``label_table`` for the first highest score, or 0 if invalid."""
    labels = np.empty(scores.shape[1], np.uint16)
    for offset in range(0, len(labels), LANE_COUNT):
        first_score = max_score = simd.load(scores, (0, offset))
        label = simd.load_broadcast(label_table, (0,))
        for index in range(1, len(scores)):
            score = simd.load(scores, (index, offset))
            label = simd.where(max_score < score, simd.load_broadcast(label_table, (index,)), label)
            max_score = simd.maximum(score, max_score)
        simd.store(labels, (offset,), simd.where(first_score < INVALID_POINT, label, 0))
    return labels
