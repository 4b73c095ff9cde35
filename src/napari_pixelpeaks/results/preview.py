"""Predictors for the pyramid levels that a viewer displays when zoomed out."""

from napari_pixelpeaks.clustering.classifier import Stage
from napari_pixelpeaks.pipeline.predict import make_cluster_predictor
from napari_pixelpeaks.pipeline.predictor import Predictor
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.results.segmentation_result import Result


def make_preview_predictor(result: Result, stage: Stage, level: Image) -> Predictor:
    """Return a predictor of the clusters after ``stage`` for a pyramid level of the image."""
    predictor = make_cluster_predictor(result.model, stage)
    distiller = result.fit.preview_distiller if result.fit else None
    if distiller and stage is Stage.EXPANDED and level is not result.image:
        return distiller.make_predictor(level, predictor.dtype)
    return predictor.for_pyramid_level(result.image, level)
