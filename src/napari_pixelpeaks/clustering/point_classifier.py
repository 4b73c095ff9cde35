"""The interfaces of the fitted rules that assign points to clusters.

Points are padded (dimensions, n) arrays, as `kernels.buffers` describes. Cluster ids start at 1,
and 0 marks a point that is invalid or unclassified.
"""

from abc import ABC, abstractmethod

import numpy as np

from napari_pixelpeaks.features.base import PredictFunction
from napari_pixelpeaks.kernels.buffers import to_padded_points


class PointClassifier(ABC):
    """Assigns each point its final cluster.

    The ``make_*`` methods prepare a function once, to be called on many strips. Those functions
    must pickle, and may run in several threads at once.
    """

    @property
    @abstractmethod
    def cluster_count(self) -> int:
        """The highest cluster id."""

    @abstractmethod
    def make_predict_function(
        self, labels: np.ndarray, outlier_labels: np.ndarray | None = None
    ) -> PredictFunction:
        """Return a function that gives each point its cluster's entry of ``labels``, as uint16.

        Outliers get the entry of ``outlier_labels`` instead, if the classifier detects any.
        """

    @abstractmethod
    def make_confidence_function(self, cluster_classes: np.ndarray) -> PredictFunction:
        """Return a function that gives the confidence in each point's class, from 0 to 1.

        ``cluster_classes`` holds the class of each cluster, from 1. The confidence is 1 minus the
        odds of the most likely other class.
        """

    def predict_clusters(self, points: np.ndarray) -> np.ndarray:
        """Return the uint16 cluster id of each point."""
        return self.make_predict_function(np.arange(1, self.cluster_count + 1))(points)

    def detect_outliers(self, unpadded_points: np.ndarray) -> np.ndarray:
        """Return 1 for each of (dimensions, n) points that is far from every cluster, or else 0."""
        predict_function = self.make_predict_function(
            np.zeros(self.cluster_count), outlier_labels=np.ones(self.cluster_count)
        )
        return predict_function(to_padded_points(unpadded_points))[: unpadded_points.shape[1]]


class IntermediateStages(ABC):
    """The two partial clusterings that precede the final one, and use the same cluster ids."""

    @property
    @abstractmethod
    def cluster_count(self) -> int:
        """The highest cluster id in either stage."""

    @property
    @abstractmethod
    def dimension_counts(self) -> set[int]:
        """The point dimensions that its arrays expect: a single value, unless it is corrupt."""

    @property
    @abstractmethod
    def partition_distances(self) -> tuple[int, int]:
        """The distance between the partitions of two bases, before and after bimodulation."""

    @abstractmethod
    def predict_primary(self, points: np.ndarray) -> np.ndarray:
        """Return the cluster id of each point after the first stage."""

    @abstractmethod
    def predict_bimodulated(self, points: np.ndarray) -> np.ndarray:
        """Return the cluster id of each point after the second stage."""
