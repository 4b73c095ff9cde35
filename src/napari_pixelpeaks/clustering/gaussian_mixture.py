"""Classification by a fitted Gaussian mixture, optionally refined by hyperplane splits.

The cost of a point under a Gaussian is -2 log(weight × density), up to a constant: the squared
Mahalanobis distance plus a fixed penalty. The point belongs to the Gaussian of lowest cost.
"""

import functools
from collections.abc import Sized
from dataclasses import dataclass
from typing import NamedTuple, override

import numpy as np

from napari_pixelpeaks.clustering.point_classifier import PointClassifier
from napari_pixelpeaks.clustering.splits import NO_SPLITS, HyperplaneSplits, apply_splits
from napari_pixelpeaks.features.base import PredictFunction
from napari_pixelpeaks.kernels import simd
from napari_pixelpeaks.kernels.buffers import INVALID_POINT
from napari_pixelpeaks.kernels.jit import compile_kernel, inline_kernel
from napari_pixelpeaks.kernels.simd import LANE_COUNT, Vector
from napari_pixelpeaks.parameters import MAX_CLUSTERS
from napari_pixelpeaks.validation import has_matrix_shape, require_consistent

_MAX_FLOAT32 = float(np.finfo(np.float32).max)
_INLIER_MARGIN = 2.3
"""One point in 1,000 has a Mahalanobis distance over sqrt(dimensions) plus this."""
_OUTLIER_MARGIN = 4.0
"""Almost no point of a Gaussian has a Mahalanobis distance over sqrt(dimensions) plus this."""


class _KernelParameters(NamedTuple):
    """The Gaussians in the form that the kernels read."""

    correlated_components: Sized
    """An unroll hint, whose length is the number of leading components that are correlated."""
    whitening: np.ndarray
    """(Gaussians, d, 2 + correlated) float32. Row i gives whitened component i: a constant, the
    weight of component i, and then the weights of the correlated components before i."""
    penalties: np.ndarray
    """(Gaussians,) float32: the log-determinant of each covariance, minus 2 log(weight)."""


@dataclass(frozen=True, eq=False)
class GaussianMixture(PointClassifier):
    """Gives a point the cluster of its most likely Gaussian, and then applies ``splits``."""

    centers: np.ndarray
    """(Gaussians, d)."""
    covariances: np.ndarray
    """(Gaussians, d, d), or the (Gaussians, d) variances of uncorrelated components."""
    weights: np.ndarray
    cluster_ids: np.ndarray
    """The cluster of each Gaussian, from 1."""
    splits: HyperplaneSplits = NO_SPLITS
    max_squared_distance: float | None = None
    """The squared Mahalanobis distance beyond which a Gaussian takes no point, if limited."""

    def __post_init__(self) -> None:
        count, dimensions = self.centers.shape
        covariance_shapes = (count, dimensions, dimensions), (count, dimensions)
        has_equal_lengths = 0 < count == len(self.weights) == len(self.cluster_ids)
        require_consistent(
            has_equal_lengths and self.covariances.shape in covariance_shapes, "Gaussians"
        )
        all_ids = np.append(self.cluster_ids, self.splits.cluster_ids)
        require_consistent(
            all_ids.min() > 0 and all_ids.max() <= 4 * MAX_CLUSTERS, "the clusters' numbers"
        )
        directions = self.splits.directions
        has_valid_splits = has_matrix_shape(directions, len(directions), dimensions)
        require_consistent(has_valid_splits and (self.weights > 0).all(), "the clusters")
        require_consistent(np.isfinite(self._kernel_parameters.whitening).all(), "the covariances")

    @property
    @override
    def cluster_count(self) -> int:
        return int(max(self.cluster_ids.max(), self.splits.cluster_ids.max(initial=0)))

    @property
    def dimension_count(self) -> int:
        """The number of components of a point."""
        return self.centers.shape[1]

    @override
    def make_predict_function(
        self, labels: np.ndarray, outlier_labels: np.ndarray | None = None
    ) -> PredictFunction:
        label_rows = [labels] if outlier_labels is None else [labels, outlier_labels]
        label_table = np.array([np.append(0, row) for row in label_rows])
        splits = self._select_effective_splits(label_table)
        return functools.partial(self._predict_labels, splits, label_table.astype(np.uint16))

    @override
    def make_confidence_function(self, cluster_classes: np.ndarray) -> PredictFunction:
        predict_classes = self.make_predict_function(cluster_classes)
        return functools.partial(self.predict_confidence, cluster_classes, predict_classes)

    def predict_confidence(
        self, cluster_classes: np.ndarray, predict_classes: PredictFunction, points: np.ndarray
    ) -> np.ndarray:
        """Return the float32 confidence in the classes that ``predict_classes`` gives ``points``.

        It is 1 minus the odds of the most likely other class, and decays to 0 for an outlier.
        """
        correlated_components, whitening, penalties = self._kernel_parameters
        margins = predict_classes(points).astype(np.float32)
        squared_distances = np.empty_like(points[0])
        _replace_classes_with_margins(
            points,
            correlated_components,
            whitening,
            penalties,
            self.cluster_ids,
            self.splits.directions,
            self.splits.thresholds,
            self.splits.cluster_ids,
            np.append(0, cluster_classes).astype(np.float32),
            margins,
            squared_distances,
        )
        inlier_radius = np.float32(compute_inlier_radius(len(points)))
        # The limits keep the exponentials from underflowing.
        excess_distances = (np.sqrt(squared_distances) - inlier_radius).clip(0, 8)
        return (1 - np.exp(margins.clip(max=60) / -2)) * np.exp(-(excess_distances**2))

    def _select_effective_splits(self, label_table: np.ndarray) -> HyperplaneSplits:
        """Return the splits that change some label. Each one costs time on every pixel."""
        is_effective = np.zeros(len(self.splits.cluster_ids), bool)
        has_mixed_labels = np.zeros(label_table.shape[1], bool)
        for index, (parent, child) in reversed(list(enumerate(self.splits.cluster_ids))):
            labels_differ = (label_table[:, parent] != label_table[:, child]).any()
            has_mixed_labels[parent] |= has_mixed_labels[child] or labels_differ
            is_effective[index] = has_mixed_labels[parent]
        return self.splits[is_effective]

    def _predict_labels(
        self, splits: HyperplaneSplits, label_table: np.ndarray, points: np.ndarray
    ) -> np.ndarray:
        """Look up each point's cluster in row 0 of ``label_table``, or row 1 for an outlier."""
        correlated_components, whitening, penalties = self._kernel_parameters
        labels = np.empty(points.shape[1], np.uint16)
        labels_outliers = len(label_table) > 1
        if self.max_squared_distance is None and not labels_outliers and not len(splits.thresholds):
            gaussian_labels = label_table[0, self.cluster_ids].astype(np.float32)
            _assign_labels(
                points, correlated_components, whitening, penalties, gaussian_labels, labels
            )
            return labels
        outlier_radius = compute_outlier_radius(len(points)) if labels_outliers else np.inf
        _assign_labels_with_limits(
            points,
            correlated_components,
            whitening,
            penalties,
            self.cluster_ids,
            splits.directions,
            splits.thresholds,
            splits.cluster_ids,
            np.float32(self.max_squared_distance or np.inf),
            np.float32(outlier_radius**2),
            label_table,
            labels,
        )
        return labels

    @functools.cached_property
    def _kernel_parameters(self) -> _KernelParameters:
        if self.covariances.ndim == 2:
            diagonal = self.covariances.clip(min=0) ** -0.5
            whitened_centers = diagonal * self.centers
            off_diagonal = np.empty((*diagonal.shape, 0))
        else:
            inverse_cholesky = np.tril(np.linalg.inv(np.linalg.cholesky(self.covariances)))
            diagonal = inverse_cholesky.diagonal(0, 1, 2)
            whitened_centers = (inverse_cholesky @ self.centers[..., None])[..., 0]
            correlated_indices = np.flatnonzero(np.tril(self.covariances, -1).any(axis=(0, 2)))
            off_diagonal = inverse_cholesky[..., : correlated_indices.max(initial=0) + 1]
        penalties = -2 * (np.log(diagonal).sum(axis=1) + np.log(self.weights))
        return _KernelParameters(
            simd.make_unroll_hint(max(1, off_diagonal.shape[2])),
            np.dstack([-whitened_centers, diagonal, off_diagonal]).astype(np.float32, "C"),
            penalties.astype(np.float32),
        )


def compute_outlier_radius(dimension_count: int) -> float:
    """Return the Mahalanobis distance that almost no point of a Gaussian exceeds."""
    return float(np.sqrt(dimension_count)) + _OUTLIER_MARGIN


def compute_inlier_radius(dimension_count: int) -> float:
    """Return the Mahalanobis distance that contains 99.9% of a Gaussian's points."""
    return np.sqrt(dimension_count) + _INLIER_MARGIN


@inline_kernel
def _compute_squared_distance(
    points: np.ndarray,
    offset: int,
    correlated_components: Sized,
    whitening: np.ndarray,
    gaussian: int,
) -> Vector:
    """Return the squared Mahalanobis distances of one vector of points from ``gaussian``."""
    total = simd.broadcast(0)
    for component in range(len(correlated_components)):
        whitened = _compute_diagonal_term(points, offset, whitening, gaussian, component)
        for other in range(component):
            weight = simd.load_broadcast(whitening, (gaussian, component, other + 2))
            whitened = simd.multiply_add(weight, simd.load(points, (other, offset)), whitened)
        total = simd.multiply_add(whitened, whitened, total)
    for component in range(len(correlated_components), len(points)):
        whitened = _compute_diagonal_term(points, offset, whitening, gaussian, component)
        total = simd.multiply_add(whitened, whitened, total)
    return total


@inline_kernel
def _compute_diagonal_term(
    points: np.ndarray, offset: int, whitening: np.ndarray, gaussian: int, component: int
) -> Vector:
    """Return the terms of a whitened component that do not depend on the other components."""
    weight = simd.load_broadcast(whitening, (gaussian, component, 1))
    constant = simd.load_broadcast(whitening, (gaussian, component, 0))
    return simd.multiply_add(weight, simd.load(points, (component, offset)), constant)


@compile_kernel
def _assign_labels(
    points: np.ndarray,
    correlated_components: Sized,
    whitening: np.ndarray,
    penalties: np.ndarray,
    gaussian_labels: np.ndarray,
    labels: np.ndarray,
) -> None:
    """Fill ``labels`` with the label of the Gaussian of lowest cost. This is the fast path."""
    for offset in range(0, points.shape[1], LANE_COUNT):
        min_cost, label = simd.broadcast(_MAX_FLOAT32), simd.load_broadcast(gaussian_labels, (0,))
        is_valid = simd.load(points, (0, offset)) < INVALID_POINT
        for gaussian in range(len(whitening) if simd.any_lane(is_valid) else 0):
            distance = _compute_squared_distance(
                points, offset, correlated_components, whitening, gaussian
            )
            cost = distance + simd.load_broadcast(penalties, (gaussian,))
            gaussian_label = simd.load_broadcast(gaussian_labels, (gaussian,))
            label = simd.where(cost < min_cost, gaussian_label, label)
            min_cost = simd.minimum(cost, min_cost)
        simd.store(labels, (offset,), simd.where(is_valid, label, 0))


@compile_kernel
def _assign_labels_with_limits(
    points: np.ndarray,
    correlated_components: Sized,
    whitening: np.ndarray,
    penalties: np.ndarray,
    cluster_ids: np.ndarray,
    split_directions: np.ndarray,
    split_thresholds: np.ndarray,
    split_ids: np.ndarray,
    max_squared_distance: np.float32,
    outlier_squared_distance: np.float32,
    label_table: np.ndarray,
    labels: np.ndarray,
) -> None:
    """Fill ``labels`` as `_assign_labels` does, with splits, a distance limit and outliers."""
    table_indices, flat_table = np.empty(LANE_COUNT, np.uint32), label_table.ravel()
    for offset in range(0, points.shape[1], LANE_COUNT):
        min_cost = min_distance = simd.broadcast(_MAX_FLOAT32)
        cluster = simd.broadcast(0 if max_squared_distance < _MAX_FLOAT32 else cluster_ids[0])
        is_valid = simd.load(points, (0, offset)) < INVALID_POINT
        for gaussian in range(len(whitening) if simd.any_lane(is_valid) else 0):
            distance = _compute_squared_distance(
                points, offset, correlated_components, whitening, gaussian
            )
            cost = distance + simd.load_broadcast(penalties, (gaussian,))
            is_best = (cost < min_cost) & (distance < max_squared_distance)
            min_cost = simd.where(is_best, cost, min_cost)
            cluster = simd.where(is_best, cluster_ids[gaussian], cluster)
            min_distance = simd.minimum(distance, min_distance)
        cluster = apply_splits(
            cluster, split_directions, split_thresholds, split_ids, points, offset
        )
        is_inlier = min_distance < outlier_squared_distance
        table_index = simd.where(is_inlier, cluster, cluster + label_table.shape[1])
        simd.store(table_indices, (0,), simd.where(is_valid, table_index, 0))
        for lane in range(LANE_COUNT):
            labels[offset + lane] = flat_table[table_indices[lane]]


@compile_kernel
def _replace_classes_with_margins(
    points: np.ndarray,
    correlated_components: Sized,
    whitening: np.ndarray,
    penalties: np.ndarray,
    cluster_ids: np.ndarray,
    split_directions: np.ndarray,
    split_thresholds: np.ndarray,
    split_ids: np.ndarray,
    class_table: np.ndarray,
    classes: np.ndarray,
    squared_distances: np.ndarray,
) -> None:
    """Overwrite each entry of ``classes`` with the extra cost of the best other class.

    ``squared_distances`` receives the squared Mahalanobis distance from the nearest Gaussian.
    """
    costs = np.full((len(class_table), LANE_COUNT), _MAX_FLOAT32, np.float32)
    for offset in range(0, len(classes), LANE_COUNT):
        min_distance = class_cost = other_cost = simd.broadcast(_MAX_FLOAT32)
        for gaussian in range(len(whitening)):
            distance = _compute_squared_distance(
                points, offset, correlated_components, whitening, gaussian
            )
            min_distance = simd.minimum(distance, min_distance)
            simd.store(costs, (cluster_ids[gaussian], 0), distance + penalties[gaussian])
        for split in range(len(split_thresholds)):
            parent, child = split_ids[split, 0], split_ids[split, 1]
            projection = simd.dot(split_directions, split, points, offset)
            signed_distance = projection - split_thresholds[split]
            cost = simd.load(costs, (parent, 0))
            simd.store(costs, (parent, 0), cost + simd.maximum(signed_distance, 0))
            simd.store(costs, (child, 0), cost - simd.minimum(signed_distance, 0))
        predicted_class = simd.load(classes, (offset,))
        for cluster in range(1, len(class_table)):
            cost = simd.load(costs, (cluster, 0))
            is_in_class = predicted_class == class_table[cluster]
            class_cost = simd.minimum(simd.where(is_in_class, cost, _MAX_FLOAT32), class_cost)
            other_cost = simd.minimum(simd.where(is_in_class, _MAX_FLOAT32, cost), other_cost)
        simd.store(classes, (offset,), simd.maximum(other_cost - class_cost, 0))
        simd.store(squared_distances, (offset,), min_distance)
