"""Update a fitted model with the pixels of another image, keeping its existing classes."""

from dataclasses import replace

import numpy as np

from napari_pixelpeaks.clustering.classifier import PixelSummary
from napari_pixelpeaks.clustering.incremental_update import update_clustering
from napari_pixelpeaks.clustering.key_table import compress_microclusters
from napari_pixelpeaks.clustering.microclusters import Microclusters
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.features.pixel.point_sample import PointSample
from napari_pixelpeaks.features.window_sampling import sample_fit_patches
from napari_pixelpeaks.kernels.blas import limit_blas_threads
from napari_pixelpeaks.model.fitted_model import FittedModel
from napari_pixelpeaks.pipeline.accumulation import CountedPixels
from napari_pixelpeaks.pipeline.apply import ReadingOptions, load_model_input
from napari_pixelpeaks.pipeline.fit_pixels import CLUSTERING_STAGE
from napari_pixelpeaks.pipeline.fit_preprocessing import format_no_valid_pixel_message
from napari_pixelpeaks.pipeline.loading import crop_for_sampling, prepare_fit_image
from napari_pixelpeaks.progress import report_progress
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.patches import select_channels_and_resolve_nodata


def update_model[M: FittedModel](
    model: M, source: object, options: ReadingOptions, *, fit_mask: object, as_is: bool
) -> M:
    """Return ``model`` with a cluster for whatever is new in ``source``. See `Model.updated`."""
    if not model.is_pixelwise:
        raise InputError(
            "A model with a context or examples cannot be updated with another image. "
            "Give `fit` all the images at once."
        )
    loaded = load_model_input(model, source, options, as_is=as_is, allow_out_of_range=True)
    image = crop_for_sampling(prepare_fit_image(loaded.image, fit_mask), model.parameters)
    classifier, legend, summary = model.classifier, model.legend, model.classifier.summary
    if summary is None:
        raise InputError(
            "A model of the paper preset keeps no key table, so it cannot be updated with another "
            "image. Fit one to all the images, or use the default preset."
        )
    pixels = _sample_image(model, image)
    grid, table = pixels.build_key_table()
    report_progress(CLUSTERING_STAGE, 0, 1)
    with limit_blas_threads():
        microclusters = grid.to_microclusters(table, summary.quantization_variance)
        update = update_clustering(
            classifier.mixture,
            _round_to_stored_precision(summary),
            legend.hierarchy,
            legend.cluster_classes,
            compress_microclusters(microclusters),
            pixels.sample,
            model.parameters,
        )
    return replace(
        model,
        parameters=replace(model.parameters, n_classes=None),
        classifier=replace(classifier, mixture=update.mixture, summary=update.summary),
        legend=legend.add_clusters(update.hierarchy, update.groups),
        conditions=loaded.conditions,
        notes=loaded.messages,
    )


def _sample_image(model: FittedModel, image: Image) -> CountedPixels:
    """Sample ``image`` as the fit sampled its own, and embed the sample."""
    embedding = model.classifier.embedding
    patches, fractions = sample_fit_patches([image], embedding.features, model.parameters)
    channel_indices = range(len(image.channels))
    patches = [select_channels_and_resolve_nodata(patch, channel_indices) for patch in patches]
    sample = PointSample.from_patches(embedding, patches, spatial=True)
    if not sample.point_count:
        raise InputError(format_no_valid_pixel_message(image))
    return CountedPixels([image], embedding, sample, fractions, model.parameters.seed)


def _round_to_stored_precision(summary: PixelSummary) -> PixelSummary:
    """Round the microclusters to float32, so that a reloaded model updates identically."""
    microclusters = summary.microclusters
    centers, variances = (
        values.astype(np.float32).astype(float, order="C")
        for values in (microclusters.centers, microclusters.variances)
    )
    return summary._replace(microclusters=Microclusters(centers, variances, microclusters.counts))
