"""Make the `Predictor` for each kind of output of a model."""

import numpy as np

from napari_pixelpeaks.clustering.classifier import Stage
from napari_pixelpeaks.features.base import PredictFunction
from napari_pixelpeaks.model.fitted_model import FittedModel
from napari_pixelpeaks.pipeline.predict_neighborhoods import NeighborhoodPredictor
from napari_pixelpeaks.pipeline.predict_pixels import PixelConfidencePredictor, PixelPredictor
from napari_pixelpeaks.pipeline.predictor import Predictor


def make_cluster_predictor(model: FittedModel, stage: Stage = Stage.EXPANDED) -> Predictor:
    """Predict the cluster id after ``stage``, with 0 for no data or an unclassified pixel."""
    dtype = np.min_scalar_type(model.n_clusters)
    if stage is Stage.EXPANDED:
        return _make_label_predictor(model, _get_cluster_ids(model), dtype)
    stages = model.intermediate_stages
    function = stages.predict_primary if stage is Stage.PRIMARY else stages.predict_bimodulated
    if stages is model.classifier.intermediate_stages:
        return PixelPredictor(function, dtype, model.classifier.embedding)
    return _make_output_predictor(model, function, dtype)


def make_class_predictor(model: FittedModel) -> Predictor:
    """Predict the class code, with 0 for no data or an unclassified pixel."""
    return make_lookup_predictor(model, model.legend.cluster_codes)


def make_lookup_predictor(model: FittedModel, labels: np.ndarray) -> Predictor:
    """Predict the final cluster's entry of ``labels``, which are positive, in their dtype."""
    return _make_label_predictor(model, labels, labels.dtype)


def make_outlier_predictor(model: FittedModel) -> Predictor:
    """Predict the final cluster id, plus ``model.max_classes`` if the pixel is an outlier."""
    cluster_ids = _get_cluster_ids(model)
    dtype = np.min_scalar_type(2 * model.max_classes)
    return _make_label_predictor(model, cluster_ids, dtype, cluster_ids + model.max_classes)


def make_confidence_predictor(model: FittedModel) -> Predictor:
    """Predict the float32 confidence in the class, from 0 to 1."""
    point_classifier = model.output_classifier.point_classifier
    function = point_classifier.make_confidence_function(model.legend.cluster_classes)
    return _make_output_predictor(model, function, np.dtype(np.float32), PixelConfidencePredictor)


def make_phase_predictor(model: FittedModel, phase: str) -> Predictor:
    """Predict the labels of ``phase``, which is "classes" or the value of a `Stage`."""
    if phase == "classes":
        return make_class_predictor(model)
    return make_cluster_predictor(model, Stage(phase))


def _get_cluster_ids(model: FittedModel) -> np.ndarray:
    return np.arange(1, model.max_classes + 1)


def _make_label_predictor(
    model: FittedModel,
    labels: np.ndarray,
    dtype: np.dtype,
    outlier_labels: np.ndarray | None = None,
) -> Predictor:
    """Predict the entry of ``labels``, or of ``outlier_labels``, for the final cluster."""
    point_classifier = model.output_classifier.point_classifier
    function = point_classifier.make_predict_function(labels, outlier_labels)
    return _make_output_predictor(model, function, dtype)


def _make_output_predictor(
    model: FittedModel,
    function: PredictFunction,
    dtype: np.dtype,
    pixel_predictor_type: type[PixelPredictor] = PixelPredictor,
) -> Predictor:
    """Apply ``function`` to the points of `FittedModel.output_classifier`."""
    if model.context:
        return NeighborhoodPredictor(function, dtype, model.context.embedding)
    return pixel_predictor_type(function, dtype, model.classifier.embedding)
