"""Fitted classifiers: an embedding from pixels to points, and a rule from points to clusters."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import StrEnum
from typing import ClassVar, NamedTuple, override

import numpy as np

from napari_pixelpeaks.clustering.gaussian_mixture import GaussianMixture
from napari_pixelpeaks.clustering.microclusters import Microclusters
from napari_pixelpeaks.clustering.paper.boxes import ClusterBoxes
from napari_pixelpeaks.clustering.paper.classifier import BoxClassifier
from napari_pixelpeaks.clustering.point_classifier import IntermediateStages, PointClassifier
from napari_pixelpeaks.features.base import Embedding
from napari_pixelpeaks.features.pixel.embedding import PixelEmbedding
from napari_pixelpeaks.features.pixel.fit import SpatialStructure
from napari_pixelpeaks.validation import require_consistent


class Stage(StrEnum):
    """The stages of the algorithm, in order. A cluster has the same id in all of them."""

    PRIMARY = "primary"
    BIMODULATED = "bimodulated"
    EXPANDED = "expanded"


PHASES = (*(stage.value for stage in Stage), "classes")
"""The keys of `Result.phases`: the clusters after each stage, and then the class codes."""


@dataclass(frozen=True, eq=False)
class Classifier[E: Embedding](ABC):
    """Labels pixels: ``embedding`` maps them to points, and ``point_classifier`` to clusters."""

    is_supervised: ClassVar[bool]
    """Whether it was trained on examples."""

    embedding: E

    @property
    @abstractmethod
    def point_classifier(self) -> PointClassifier:
        """The rule for the final stage."""

    @abstractmethod
    def get_intermediate_stages(self) -> IntermediateStages | None:
        """Return the rules for the earlier stages, if its algorithm has any."""

    @property
    def radius(self) -> float:
        """The radius of the neighborhoods that it classifies, in fitted pixels."""
        return self.embedding.context_radius


class PixelSummary(NamedTuple):
    """The default preset's summary of the points seen so far, which suffices to add more."""

    microclusters: Microclusters
    structure: SpatialStructure
    quantization_variance: np.ndarray
    """The variance that rounding hides in each component."""


@dataclass(frozen=True, eq=False)
class ClusterClassifier[E: Embedding = PixelEmbedding](Classifier[E]):
    """The result of clustering points, which may describe pixels or neighborhoods."""

    is_supervised = False

    intermediate_stages: IntermediateStages
    mixture: GaussianMixture
    boxes: ClusterBoxes | None = None
    """With the paper preset, these assign the clusters, and the mixture only describes them."""
    summary: PixelSummary | None = None
    """Present if the classifier can be updated with more pixels."""

    def __post_init__(self) -> None:
        stages, mixture = self.intermediate_stages, self.mixture
        dimension_counts = stages.dimension_counts | {mixture.dimension_count}
        if self.boxes:
            dimension_counts.add(self.boxes.lower_bounds.shape[1])
            max_cluster_id = max(self.boxes.cluster_ids.max(), stages.cluster_count)
            require_consistent(max_cluster_id <= mixture.cluster_count, "the boxes and clusters")
        if self.summary:
            dimension_counts.add(len(self.summary.microclusters.centers))
            dimension_counts.add(len(self.summary.quantization_variance))
            has_full_covariances = mixture.covariances.ndim == 3
            require_consistent(
                has_full_covariances and not self.boxes, "the microclusters and clusters"
            )
        require_consistent(dimension_counts == {self.embedding.dimension_count}, "the dimensions")

    @property
    @override
    def point_classifier(self) -> PointClassifier:
        if self.boxes is None:
            return self.mixture
        return BoxClassifier(self.intermediate_stages, self.boxes, self.mixture)

    @override
    def get_intermediate_stages(self) -> IntermediateStages:
        return self.intermediate_stages


@dataclass(frozen=True, eq=False)
class MixtureStages(IntermediateStages):
    """The default preset's stages: the dense core of each Gaussian, before and after EM."""

    primary_mixture: GaussianMixture
    bimodulated_mixture: GaussianMixture
    distances: tuple[int, int]
    """The partition distance between the best and the worst start of the last halving round,
    before and after EM."""

    @property
    @override
    def cluster_count(self) -> int:
        return max(self.primary_mixture.cluster_count, self.bimodulated_mixture.cluster_count)

    @property
    @override
    def dimension_counts(self) -> set[int]:
        return {self.primary_mixture.dimension_count, self.bimodulated_mixture.dimension_count}

    @property
    @override
    def partition_distances(self) -> tuple[int, int]:
        return self.distances

    @override
    def predict_primary(self, points: np.ndarray) -> np.ndarray:
        return self.primary_mixture.predict_clusters(points)

    @override
    def predict_bimodulated(self, points: np.ndarray) -> np.ndarray:
        return self.bimodulated_mixture.predict_clusters(points)
