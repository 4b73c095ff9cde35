"""The fitted rules of the paper preset: key lookups for its early stages, then bounding boxes."""

import functools
from dataclasses import dataclass
from typing import override

import numpy as np

from napari_pixelpeaks.clustering.gaussian_mixture import GaussianMixture
from napari_pixelpeaks.clustering.paper.bases import ProjectionBasis
from napari_pixelpeaks.clustering.paper.bimodulation import BimodulationResult
from napari_pixelpeaks.clustering.paper.boxes import ClusterBoxes
from napari_pixelpeaks.clustering.point_classifier import IntermediateStages, PointClassifier
from napari_pixelpeaks.features.base import PredictFunction


@dataclass(frozen=True, eq=False)
class PaperStages(IntermediateStages):
    """The paper's stages: a cluster for each frequent key in two bases of random projections."""

    bases: tuple[ProjectionBasis, ProjectionBasis]
    bimodulation: BimodulationResult

    @property
    @override
    def cluster_count(self) -> int:
        return self.bimodulation.cluster_count

    @property
    @override
    def dimension_counts(self) -> set[int]:
        return {basis.projections.directions.shape[1] for basis in self.bases}

    @property
    @override
    def partition_distances(self) -> tuple[int, int]:
        return self.bimodulation.partition_distances

    @override
    def predict_primary(self, points: np.ndarray) -> np.ndarray:
        return self.bimodulation.primary.lookup_clusters(self.bases[0].compute_keys(points))

    @override
    def predict_bimodulated(self, points: np.ndarray) -> np.ndarray:
        primary_keys, secondary_keys = (basis.compute_keys(points) for basis in self.bases)
        return self.bimodulation.lookup_clusters(primary_keys, secondary_keys)


@dataclass(frozen=True, eq=False)
class BoxClassifier(PointClassifier):
    """The paper's expansion: a point that bimodulation leaves unclassified takes its box's cluster.

    It detects no outliers, because a point outside every box stays unclassified.
    """

    intermediate_stages: IntermediateStages
    boxes: ClusterBoxes
    mixture: GaussianMixture
    """One Gaussian per cluster, from which the confidence is computed."""

    @property
    @override
    def cluster_count(self) -> int:
        return self.mixture.cluster_count

    @override
    def make_predict_function(
        self, labels: np.ndarray, outlier_labels: np.ndarray | None = None
    ) -> PredictFunction:
        return functools.partial(self._predict_labels, np.append(0, labels).astype(np.uint16))

    @override
    def make_confidence_function(self, cluster_classes: np.ndarray) -> PredictFunction:
        predict_classes = self.make_predict_function(cluster_classes)
        return functools.partial(self.mixture.predict_confidence, cluster_classes, predict_classes)

    def _predict_labels(self, label_table: np.ndarray, points: np.ndarray) -> np.ndarray:
        clusters = self.intermediate_stages.predict_bimodulated(points)
        return label_table.take(self.boxes.expand_clusters(clusters, points))
