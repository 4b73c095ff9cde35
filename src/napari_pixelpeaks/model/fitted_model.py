"""The state of a fitted model, as immutable plain data."""

import dataclasses
import hashlib
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Any, Self, override

import numpy as np

from napari_pixelpeaks.clustering.classifier import Classifier, ClusterClassifier
from napari_pixelpeaks.clustering.point_classifier import IntermediateStages
from napari_pixelpeaks.features.base import Embedding
from napari_pixelpeaks.features.neighborhood.embedding import NeighborhoodEmbedding
from napari_pixelpeaks.features.pixel.embedding import PixelEmbedding
from napari_pixelpeaks.model.channels import ModelChannels
from napari_pixelpeaks.model.class_edits import ClassEditable, validate_n_classes
from napari_pixelpeaks.model.input_validation import FitConditions
from napari_pixelpeaks.model.legend import Legend
from napari_pixelpeaks.parameters import Parameters
from napari_pixelpeaks.raster.class_info import ClassInfo
from napari_pixelpeaks.validation import require_consistent


@dataclass(frozen=True, eq=False, repr=False)
class FittedModel(ClassEditable):
    """All that a fit learns and a model file stores, with the edits that need no image.

    The pipeline, the serializer and results work on this class. The public `Model` extends it with
    the operations that read images and write files.
    """

    parameters: Parameters
    channels: ModelChannels
    classifier: ClusterClassifier[PixelEmbedding]
    """Clusters individual pixels."""
    legend: Legend
    conditions: FitConditions | None = None
    """None in a model of a table, or from a file of format version 1."""
    notes: tuple[str, ...] = ()
    """Messages on the channels that the fit left out and the gains that it applied. Not saved."""
    context: Classifier[NeighborhoodEmbedding] | None = None
    """With a context or examples, assigns the final clusters, using ``classifier`` as a feature."""

    def __post_init__(self) -> None:
        embedding, channel_count = self.classifier.embedding, len(self.channels.used_indices)
        feature_count = embedding.features.count_features(channel_count)
        require_consistent(feature_count == len(embedding.center), "the channels and features")
        cluster_count = self.output_classifier.point_classifier.cluster_count
        require_consistent(len(self.legend.cluster_classes) == cluster_count, "the classes")
        references = self.conditions.reference_quantiles if self.conditions else ()
        require_consistent(
            all(len(reference.quantiles) == channel_count for reference in references),
            "the channels and reference quantiles",
        )

    @property
    def n_classes(self) -> int:
        """The number of classes."""
        return len(self.legend)

    @property
    def classes(self) -> tuple[ClassInfo, ...]:
        """The name, color and code of each class, in ascending order of code."""
        return self.legend.classes

    @property
    def max_classes(self) -> int:
        """The number of final clusters, and so the most classes that `with_classes` can give."""
        return len(self.legend.cluster_classes)

    @property
    def n_clusters(self) -> int:
        """The highest cluster id in any phase."""
        return max(self.max_classes, self.intermediate_stages.cluster_count)

    @property
    def left_out(self) -> tuple[str, ...]:
        """The channels that were constant or no data in the fitted pixels. Labels ignore them."""
        names, used_indices = self.channels.names, self.channels.used_indices
        return tuple(name for index, name in enumerate(names) if index not in used_indices)

    @property
    def is_taught(self) -> bool:
        """Whether its classes were trained on examples."""
        return self.output_classifier.is_supervised

    @property
    def is_pixelwise(self) -> bool:
        """Whether it was fitted with no context and no examples, which makes prediction fastest."""
        return self.context is None

    @property
    def output_classifier(self) -> Classifier[Embedding]:
        """The classifier of the final clusters. All cuts and edits of one fit share this object."""
        return self.context or self.classifier

    @property
    def intermediate_stages(self) -> IntermediateStages:
        """The stages of `output_classifier`, or those of ``classifier`` if it has none."""
        stages = self.output_classifier.get_intermediate_stages()
        return stages or self.classifier.intermediate_stages

    @property
    def provenance(self) -> dict[str, Any]:
        """The software, parameters and channels of the fit, as exports record them."""
        return {
            "software": "napari-pixelpeaks",
            "version": version("napari-pixelpeaks"),
            "parameters": dataclasses.asdict(self.parameters),
            "channels": [self.channels.names[index] for index in self.channels.used_indices],
            "numbering": self._compute_numbering_digest(),
        }

    @override
    def with_classes(self, n_classes: int) -> Self:
        """Return the model at another cut of its hierarchy, with at most `max_classes` classes."""
        class_count = validate_n_classes(n_classes)
        parameters = replace(self.parameters, n_classes=class_count)
        return replace(self, parameters=parameters, legend=self.legend.cut_hierarchy(class_count))

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__}: {self.n_classes} classes from {self.max_classes} clusters, "
            f"{len(self.channels.used_indices)} channels>"
        )

    def _compute_numbering_digest(self) -> str:
        """Return a hash that two models share if they give the same classes the same codes."""
        arrays = (
            self.classifier.embedding.center,
            self.legend.hierarchy.fractions,
            self.legend.cluster_codes,
        )
        return hashlib.sha256(np.concatenate(arrays).astype("<f4").tobytes()).hexdigest()[:16]

    @override
    def _with_legend(self, legend: Legend) -> Self:
        return replace(self, legend=legend)


def get_model_state(model: FittedModel) -> dict[str, Any]:
    """Return the fields of ``model`` by name, without copying them."""
    return {field.name: getattr(model, field.name) for field in dataclasses.fields(FittedModel)}
