"""The inputs and the result that the unsupervised and supervised neighborhood fits share."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from napari_pixelpeaks.clustering.agglomeration import build_ward_hierarchy, cut_ward_hierarchy
from napari_pixelpeaks.clustering.classifier import Classifier
from napari_pixelpeaks.clustering.histograms import Histograms
from napari_pixelpeaks.features.neighborhood.embedding import NeighborhoodEmbedding
from napari_pixelpeaks.features.neighborhood.statistics import NeighborhoodStatistics
from napari_pixelpeaks.features.pixel.point_sample import PointSample
from napari_pixelpeaks.features.sampling import PixelCoordinates, sample_valid_coordinates
from napari_pixelpeaks.kernels.buffers import to_padded_points
from napari_pixelpeaks.kernels.subsampling import sample_indices_evenly
from napari_pixelpeaks.model.legend import Legend
from napari_pixelpeaks.parameters import Parameters
from napari_pixelpeaks.pipeline.fit_pixels import PixelFit
from napari_pixelpeaks.pipeline.stage_cache import StageCache
from napari_pixelpeaks.raster.image import Image

_MAX_GROUP_COUNT = 10
"""The maximum number of bins in a neighborhood's histogram of pixel clusters."""
_MAX_GROUPING_POINT_COUNT = 1 << 15
_MAX_GROUP_MERGE_COST = 0.001
"""Groups with a Ward cost up to this share a bin. Otherwise, two shades of a slide's background
would differ as much as background and tissue."""


@dataclass(frozen=True, eq=False)
class ContextInputs:
    """What a neighborhood fit starts from."""

    pixel_fit: PixelFit
    images: Sequence[Image]
    """The images to label, with the channels and normalization of ``pixel_fit``."""
    anchors: PixelCoordinates
    """Valid pixels within any ``fit_mask``, around which neighborhoods are sampled."""
    statistics: NeighborhoodStatistics

    def stratify_points(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the pixel cluster, from 0, and the weight of each of (components, n) ``points``.

        The weights post-stratify a sample: they sum to 1, and give each cluster the fraction that
        the far larger sample of ``pixel_fit`` found.
        """
        cluster_ids = self.statistics.predict_clusters(to_padded_points(points))
        strata = cluster_ids[: points.shape[1]].astype(np.intp) - 1
        weights = self.pixel_fit.legend.cluster_fractions[strata] / np.bincount(strata)[strata]
        return strata, weights / weights.sum()


@dataclass(frozen=True, eq=False)
class ContextFit:
    """The clusters and classes of neighborhoods."""

    classifier: Classifier[NeighborhoodEmbedding]
    legend: Legend
    """Not yet cut to ``n_classes``."""
    histograms: Histograms
    """From the last clustering, which for a supervised fit is that of the pixels."""
    sample: PointSample
    """The points of that clustering."""
    labeled_coordinates: PixelCoordinates
    """Pixels whose clusters are known, from which previews are distilled."""
    cluster_indices: np.ndarray
    """The cluster of each of those pixels, from 0."""
    query_position: tuple[int, ...] | None = None
    """For a supervised fit, the TZYX pixel at which another example would help most."""
    messages: tuple[str, ...] = ()
    """Notes for the user, on the examples that were left out."""
    example_error_rate: float = 0
    """For a supervised fit, the class-balanced fraction of the examples that it contradicts."""


def prepare_context_inputs(
    source_images: Sequence[Image],
    fit_images: Sequence[Image],
    pixel_fit: PixelFit,
    parameters: Parameters,
    stages: StageCache,
) -> ContextInputs:
    """Sample the anchors, and define the neighborhood features in terms of the pixel clusters."""
    features = pixel_fit.classifier.embedding.features
    anchors = stages.run_stage(
        "anchors",
        (),
        lambda: sample_valid_coordinates(
            _apply_preprocessing(fit_images, pixel_fit), features, parameters.seed
        ),
    )
    statistics = stages.run_stage("statistics", (), lambda: _build_statistics(pixel_fit))
    images = _apply_preprocessing(source_images, pixel_fit)
    return ContextInputs(pixel_fit, images, anchors, statistics)


def _apply_preprocessing(images: Sequence[Image], pixel_fit: PixelFit) -> list[Image]:
    """Give each image the channels and preprocessing that ``pixel_fit`` chose for it."""
    fitted_images = pixel_fit.preprocessing.counted_pixels.images
    return [
        image.replace_fields(bands=fitted.bands, preprocessing=fitted.preprocessing)
        for image, fitted in zip(images, fitted_images, strict=True)
    ]


def _build_statistics(pixel_fit: PixelFit) -> NeighborhoodStatistics:
    """Group the pixel clusters into histogram bins: cut their hierarchy, and merge close bins."""
    classifier, sample = pixel_fit.classifier, pixel_fit.sample
    finest_cut = pixel_fit.legend.hierarchy.compute_cuts()[:_MAX_GROUP_COUNT][-1]
    _, cluster_groups = np.unique(finest_cut, return_inverse=True)

    indices = sample_indices_evenly(sample.point_count, _MAX_GROUPING_POINT_COUNT)
    points = sample.valid_points[:, indices]
    predict_groups = classifier.mixture.make_predict_function(cluster_groups)
    point_groups = predict_groups(to_padded_points(points))[: len(indices)].astype(int)
    hierarchy, costs = build_ward_hierarchy(points, point_groups, int(cluster_groups.max()) + 1)
    merged_groups = cut_ward_hierarchy(hierarchy, costs, _MAX_GROUP_MERGE_COST)
    _, cluster_groups = np.unique(merged_groups[cluster_groups], return_inverse=True)
    return NeighborhoodStatistics(classifier.embedding, classifier.mixture, cluster_groups + 1)
