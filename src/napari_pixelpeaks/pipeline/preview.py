"""Neighborhood classifiers for the pyramid levels that a viewer shows when zoomed out.

Downsampling changes a neighborhood's cluster histogram and contrast, so the fitted classifier would
mislabel a coarse level. Each level gets its own classifier instead, by knowledge distillation: it
is trained to reproduce the clusters that the fit assigned to a sample of pixels.
"""

from dataclasses import dataclass

import numpy as np

from napari_pixelpeaks.features.neighborhood.pixel_sampling import FeatureSampler
from napari_pixelpeaks.features.neighborhood.scales import compute_scale_sigmas
from napari_pixelpeaks.kernels.blas import limit_blas_threads
from napari_pixelpeaks.kernels.subsampling import sample_indices_evenly
from napari_pixelpeaks.pipeline.context_fit import ContextFit
from napari_pixelpeaks.pipeline.predict_neighborhoods import NeighborhoodPredictor
from napari_pixelpeaks.pipeline.predictor import Predictor
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.supervised.training import distill_classifier

_MAX_TRAINING_PIXEL_COUNT = 8192


@dataclass(frozen=True, eq=False)
class PreviewDistiller:
    """Makes a predictor of cluster ids for any pyramid level of the fitted ``image``."""

    image: Image
    context_fit: ContextFit
    samplers: dict[tuple[tuple[int, ...], tuple[float, ...]], FeatureSampler]
    """By level shape and sigmas. Refits share this cache, which makes another stroke fast."""

    def make_predictor(self, level: Image, dtype: np.dtype) -> Predictor:
        """Read the labeled pixels from ``level``, and train a predictor for it on them."""
        fit = self.context_fit
        classifier, statistics = fit.classifier, fit.classifier.embedding.statistics
        zoom = np.divide(level.grid_shape, self.image.grid_shape)
        downsampling_factor = 1 / zoom[3]
        sigmas = compute_scale_sigmas(classifier.radius, downsampling_factor)
        key = (level.grid_shape, sigmas)
        if key not in self.samplers:
            self.samplers[key] = FeatureSampler([level], statistics, sigmas, downsampling_factor)

        indices = sample_indices_evenly(len(fit.labeled_coordinates), _MAX_TRAINING_PIXEL_COUNT)
        positions = (fit.labeled_coordinates[indices, 1:] * zoom).astype(int)
        samples, is_valid = self.samplers[key].read_samples(np.insert(positions, 0, 0, axis=1))
        cluster_indices = np.arange(classifier.point_classifier.cluster_count)
        if is_valid.any():
            cluster_indices, targets = np.unique(
                fit.cluster_indices[indices][is_valid], return_inverse=True
            )
            with limit_blas_threads():
                classifier = distill_classifier(statistics, sigmas, samples, targets)
        predict_function = classifier.point_classifier.make_predict_function(cluster_indices + 1)
        return NeighborhoodPredictor(
            predict_function, dtype, classifier.embedding, downsampling_factor
        )
