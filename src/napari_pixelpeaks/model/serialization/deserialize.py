"""Conversion of validated records to a model. `serialize` is the inverse.

Each in-memory class validates the consistency of its own arrays, and `track_field_path` attributes
its error to the record from which it was built.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from napari_pixelpeaks.clustering.agglomeration import ClusterHierarchy
from napari_pixelpeaks.clustering.classifier import (
    Classifier,
    ClusterClassifier,
    MixtureStages,
    PixelSummary,
)
from napari_pixelpeaks.clustering.gaussian_mixture import GaussianMixture
from napari_pixelpeaks.clustering.histograms import BinnedProjections
from napari_pixelpeaks.clustering.microclusters import Microclusters
from napari_pixelpeaks.clustering.paper.bases import ProjectionBasis
from napari_pixelpeaks.clustering.paper.bimodulation import BimodulationResult, KeyClusterMap
from napari_pixelpeaks.clustering.paper.boxes import ClusterBoxes
from napari_pixelpeaks.clustering.paper.classifier import PaperStages
from napari_pixelpeaks.clustering.point_classifier import IntermediateStages
from napari_pixelpeaks.clustering.splits import HyperplaneSplits
from napari_pixelpeaks.features.neighborhood.embedding import NeighborhoodEmbedding
from napari_pixelpeaks.features.neighborhood.maf import MafEmbedding
from napari_pixelpeaks.features.neighborhood.scales import compute_scale_sigmas
from napari_pixelpeaks.features.neighborhood.statistics import NeighborhoodStatistics
from napari_pixelpeaks.features.pixel.embedding import PixelEmbedding
from napari_pixelpeaks.features.pixel.filters import PixelFeatures
from napari_pixelpeaks.features.pixel.projection import ResidualComponent
from napari_pixelpeaks.model.channels import ModelChannels
from napari_pixelpeaks.model.fitted_model import FittedModel
from napari_pixelpeaks.model.input_validation import FitConditions
from napari_pixelpeaks.model.legend import Legend
from napari_pixelpeaks.model.serialization import schema
from napari_pixelpeaks.model.serialization.errors import track_field_path
from napari_pixelpeaks.parameters import Parameters
from napari_pixelpeaks.preprocessing.quantile_matching import IntensityQuantiles
from napari_pixelpeaks.raster.class_info import ClassInfo
from napari_pixelpeaks.raster.expressions import BandExpression
from napari_pixelpeaks.raster.image import AxesOverride
from napari_pixelpeaks.raster.imputer import Imputer
from napari_pixelpeaks.raster.masks import Mask
from napari_pixelpeaks.supervised.linear_classifier import ClassScoreEmbedding, LinearClassifier
from napari_pixelpeaks.validation import require_consistent

_LEGACY_PARAMETER_NAMES = {"n_clusters": "max_classes"}


def deserialize_model(record: schema.Model) -> FittedModel:
    """Build the model of a root record. Raises `ValueError` or `ModelValidationError`."""
    with track_field_path("features"):
        features = _deserialize_features(record.features)
    with track_field_path("space"):
        embedding = _deserialize_embedding(record.space, features)
    with track_field_path("early"):
        stages = _deserialize_stages(record.early)
    with track_field_path("mixture"):
        mixture = _deserialize_mixture(record.mixture)
    with track_field_path("boxes"):
        boxes = _deserialize_boxes(record.boxes) if record.boxes else None
    with track_field_path("summary"):
        summary = _deserialize_summary(record.summary) if record.summary else None
    classifier = ClusterClassifier(embedding, stages, mixture, boxes, summary)

    with track_field_path("tree"):
        hierarchy = ClusterHierarchy(record.tree.merges - 1, record.tree.shares)
    with track_field_path("classes"):
        legend = _deserialize_legend(record.classes, hierarchy, record.tree.ties)
    with track_field_path("parameters"):
        parameters = _deserialize_parameters(record.parameters)
    conditions = context = None
    if record.conditions:
        with track_field_path("conditions"):
            conditions = _deserialize_conditions(record.conditions, len(record.channels.used))
    if record.context:
        with track_field_path("context"):
            context = _deserialize_context(record.context, classifier)
    with track_field_path("channels"):
        channels = _deserialize_channels(record.channels)
    return FittedModel(parameters, channels, classifier, legend, conditions, context=context)


def _deserialize_list[RecordT, T](
    records: Iterable[RecordT], deserialize: Callable[[RecordT], T]
) -> tuple[T, ...]:
    """Deserialize each record, with its index in the path of any error."""
    values = []
    for index, record in enumerate(records):
        with track_field_path(index):
            values.append(deserialize(record))
    return tuple(values)


def _deserialize_parameters(options: dict[str, Any]) -> Parameters:
    return Parameters.from_options(
        **{_LEGACY_PARAMETER_NAMES.get(name, name): value for name, value in options.items()}
    )


def _deserialize_channels(record: schema.Channels) -> ModelChannels:
    require_consistent(len(set(record.used)) == len(record.used), "the channels")
    return ModelChannels(
        names=tuple(record.names),
        has_names=record.named,
        used_indices=tuple(record.used),
        bands=tuple(record.bands),
        band_count=record.n_bands,
        dtype=record.dtype,
        is_reflectance=record.reflectance,
        expressions=tuple(BandExpression.parse(text).text for text in record.expressions),
        reads_product_directories=record.product_directories,
    )


def _deserialize_legend(
    classes: list[schema.Class], hierarchy: ClusterHierarchy, must_link_groups: list[list[int]]
) -> Legend:
    """Build the legend from records with one-based cluster ids. Each must be in one class."""
    assignments = sorted(
        (cluster_id, class_id)
        for class_id, record in enumerate(classes, 1)
        for cluster_id in record.clusters
    )
    cluster_ids, class_ids = zip(*assignments, strict=True)
    require_consistent(
        cluster_ids == tuple(range(1, len(hierarchy) + 1)), "the classes and clusters"
    )
    return Legend(
        _deserialize_list(classes, _deserialize_class_info),
        np.array(class_ids),
        hierarchy.fractions,
        hierarchy,
        tuple(tuple(cluster_id - 1 for cluster_id in group) for group in must_link_groups),
    )


def _deserialize_class_info(record: schema.Class) -> ClassInfo:
    info = ClassInfo(record.name, record.color, record.code, is_pinned=record.pinned)
    return info.require_complete()


def _deserialize_features(record: schema.Features) -> PixelFeatures:
    depth, height, width = record.extent
    return PixelFeatures(
        sigma=record.sigma,
        normalize_brightness=record.normalize_brightness,
        texture=record.texture,
        position_weight=record.position_weight,
        block=record.block,
        extent=(depth, height, width),
        pixel_meters=record.pixel_meters,
    )


def _deserialize_embedding(record: schema.Space, features: PixelFeatures) -> PixelEmbedding:
    return PixelEmbedding(
        features=features,
        center=record.center,
        scale=record.scale,
        transform=record.transform,
        knees=record.knees,
        basis=record.basis,
        noise_thresholds=record.noise,
        residual=_deserialize_residual(record.residual) if record.residual else None,
    )


def _deserialize_residual(record: schema.Residual) -> ResidualComponent:
    return ResidualComponent(gains=record.gains, mean=record.mean, threshold=record.fence)


def _deserialize_mixture(record: schema.Mixture) -> GaussianMixture:
    with track_field_path("splits"):
        splits = _deserialize_splits(record.splits)
    return GaussianMixture(
        centers=record.centers,
        covariances=record.covariances,
        weights=record.weights,
        cluster_ids=record.clusters,
        splits=splits,
        max_squared_distance=record.reach,
    )


def _deserialize_splits(record: schema.Splits) -> HyperplaneSplits:
    return HyperplaneSplits(record.directions, record.thresholds, cluster_ids=record.numbers)


def _deserialize_boxes(record: schema.Boxes) -> ClusterBoxes:
    require_consistent(len(record.clusters) > 0, "the boxes")
    return ClusterBoxes(
        cluster_ids=record.clusters, lower_bounds=record.lows, upper_bounds=record.highs
    )


def _deserialize_stages(record: schema.Early) -> IntermediateStages:
    require_consistent((record.cores is None) != (record.frames is None), "the cores and frames")
    distance_before, distance_after = record.distances
    distances = distance_before, distance_after
    if record.cores:
        with track_field_path("cores"):
            primary, bimodulated = _deserialize_list(record.cores, _deserialize_mixture)
        return MixtureStages(primary, bimodulated, distances)
    with track_field_path("frames"):
        frames = _deserialize_list(record.frames or (), _deserialize_basis)
    (primary_basis, primary_map), (secondary_basis, secondary_map) = frames
    bimodulation = BimodulationResult(primary_map, secondary_map, distances)
    return PaperStages((primary_basis, secondary_basis), bimodulation)


def _deserialize_basis(record: schema.Frame) -> tuple[ProjectionBasis, KeyClusterMap]:
    projections = BinnedProjections(
        record.directions, record.starts, record.bins_per_unit, bin_count=record.n_bins
    )
    with track_field_path("splits"):
        splits = _deserialize_splits(record.splits)
    basis = ProjectionBasis(projections, record.intervals, splits)
    return basis, KeyClusterMap(record.keys, record.clusters)


def _deserialize_summary(record: schema.Summary) -> PixelSummary:
    centers, variances = record.centers.T.astype(float), record.variances.T.astype(float)
    microclusters = Microclusters(centers, variances, record.counts)
    return PixelSummary(microclusters, record.structure, record.quantisation)


def _deserialize_conditions(record: schema.Conditions, channel_count: int) -> FitConditions:
    with track_field_path("looks"):
        reference_quantiles = _deserialize_list(record.looks, _deserialize_quantiles)
    with track_field_path("filling"):
        imputer = _deserialize_imputer(record.filling) if record.filling else None
    with track_field_path("masks"):
        band_masks = _deserialize_list(record.masks, _deserialize_band_mask)
    require_consistent(imputer is None or len(imputer.center) == channel_count, "the channels")
    return FitConditions(
        nodata=record.nodata,
        is_user_nodata=record.is_nodata_given,
        reference_quantiles=reference_quantiles,
        imputer=imputer,
        axes_override=AxesOverride(record.axes.declared, record.axes.given)
        if record.axes
        else None,
        band_masks=band_masks,
    )


def _deserialize_band_mask(record: schema.BandMask) -> Mask:
    require_consistent(record.values is None or record.bits is None, "the values and bits")
    values = None if record.values is None else tuple(record.values)
    bits = None if record.bits is None else tuple(record.bits)
    return Mask(record.band, values, bits, record.invert)


def _deserialize_quantiles(record: schema.Look) -> IntensityQuantiles:
    return IntensityQuantiles(record.quantiles, effective_sample_size=record.spots)


def _deserialize_imputer(record: schema.Filling) -> Imputer:
    return Imputer(
        center=record.center,
        scale=record.spread,
        value_range=record.limits,
        is_integer_valued=record.is_whole,
        loadings=record.loadings,
        noise_variances=record.noise,
        weights=record.weights,
        means=record.means,
        covariances=record.covariances,
        is_fallback=not record.was_needed,
        max_unexplained_variance=record.most_doubt,
    )


def _deserialize_context(
    record: schema.Context, pixel_classifier: ClusterClassifier[PixelEmbedding]
) -> Classifier[NeighborhoodEmbedding]:
    # The neighborhood statistics need a pixel mixture that gives every point a cluster.
    require_consistent(
        (record.regions is None) != (record.scores is None)
        and pixel_classifier.mixture.max_squared_distance is None
        and not pixel_classifier.boxes,
        "the regions and scores",
    )
    statistics = NeighborhoodStatistics(
        pixel_classifier.embedding, pixel_classifier.mixture, record.groups
    )
    sigmas = compute_scale_sigmas(record.radius)
    if record.scores:
        with track_field_path("scores"):
            return _deserialize_linear_classifier(record.scores, statistics, sigmas)
    assert record.regions
    with track_field_path("regions"):
        return _deserialize_maf_classifier(record.regions, statistics, sigmas)


def _deserialize_linear_classifier(
    record: schema.Scores, statistics: NeighborhoodStatistics, sigmas: tuple[float, ...]
) -> LinearClassifier:
    shape = len(record.by_component), statistics.feature_count
    require_consistent(all(weights.shape == shape for weights in record.by_scale), "the scores")
    # The reshape gives an empty list of scales its inner axes.
    scale_weights = np.array(record.by_scale, np.float32).reshape(len(record.by_scale), *shape)
    embedding = ClassScoreEmbedding(
        statistics,
        sigmas,
        scale_weights=scale_weights,
        component_weights=record.by_component,
        cluster_weights=record.by_cluster,
    )
    return LinearClassifier(embedding)


def _deserialize_maf_classifier(
    record: schema.Regions, statistics: NeighborhoodStatistics, sigmas: tuple[float, ...]
) -> ClusterClassifier[MafEmbedding]:
    embedding = MafEmbedding(
        statistics, sigmas, record.basis, record.offsets, median_squared_distances=record.spreads
    )
    with track_field_path("early"):
        stages = _deserialize_stages(record.early)
    require_consistent(record.early.cores is not None, "the cores")
    with track_field_path("mixture"):
        mixture = _deserialize_mixture(record.mixture)
    return ClusterClassifier(embedding, stages, mixture)
