"""Conversion of a model to the records of its file. `deserialize` is the inverse."""

import dataclasses

import numpy as np

from napari_pixelpeaks.clustering.classifier import (
    Classifier,
    ClusterClassifier,
    MixtureStages,
    PixelSummary,
)
from napari_pixelpeaks.clustering.gaussian_mixture import GaussianMixture
from napari_pixelpeaks.clustering.paper.bases import ProjectionBasis
from napari_pixelpeaks.clustering.paper.bimodulation import KeyClusterMap
from napari_pixelpeaks.clustering.paper.boxes import ClusterBoxes
from napari_pixelpeaks.clustering.paper.classifier import PaperStages
from napari_pixelpeaks.clustering.point_classifier import IntermediateStages
from napari_pixelpeaks.clustering.splits import HyperplaneSplits
from napari_pixelpeaks.features.neighborhood.embedding import NeighborhoodEmbedding
from napari_pixelpeaks.features.neighborhood.maf import MafEmbedding
from napari_pixelpeaks.features.pixel.embedding import PixelEmbedding
from napari_pixelpeaks.features.pixel.filters import PixelFeatures
from napari_pixelpeaks.features.pixel.projection import ResidualComponent
from napari_pixelpeaks.model.channels import ModelChannels
from napari_pixelpeaks.model.fitted_model import FittedModel
from napari_pixelpeaks.model.input_validation import FitConditions
from napari_pixelpeaks.model.legend import Legend
from napari_pixelpeaks.model.serialization import schema
from napari_pixelpeaks.raster.imputer import Imputer
from napari_pixelpeaks.raster.masks import Mask
from napari_pixelpeaks.supervised.linear_classifier import LinearClassifier


def serialize_model(model: FittedModel) -> schema.Model:
    """Return the root record of `model`. Its notes are not stored."""
    classifier = model.classifier
    return schema.Model(
        parameters=dataclasses.asdict(model.parameters),
        channels=_serialize_channels(model.channels),
        classes=_serialize_classes(model.legend),
        tree=_serialize_hierarchy(model.legend),
        features=_serialize_features(classifier.embedding.features),
        space=_serialize_embedding(classifier.embedding),
        mixture=_serialize_mixture(classifier.mixture),
        boxes=_serialize_boxes(classifier.boxes) if classifier.boxes else None,
        early=_serialize_stages(classifier.intermediate_stages),
        summary=_serialize_summary(classifier.summary) if classifier.summary else None,
        conditions=_serialize_conditions(model.conditions) if model.conditions else None,
        context=_serialize_context(model.context) if model.context else None,
    )


def _serialize_channels(channels: ModelChannels) -> schema.Channels:
    return schema.Channels(
        names=list(channels.names),
        named=channels.has_names,
        used=list(map(int, channels.used_indices)),
        bands=list(map(int, channels.bands)),
        n_bands=int(channels.band_count),
        dtype=channels.dtype,
        reflectance=channels.is_reflectance,
        expressions=list(channels.expressions),
        product_directories=channels.reads_product_directories,
    )


def _serialize_classes(legend: Legend) -> list[schema.Class]:
    return [
        schema.Class(
            code=class_info.code,
            name=class_info.custom_name,
            color=class_info.color,
            pinned=class_info.is_pinned,
            clusters=(np.flatnonzero(legend.cluster_classes == class_id) + 1).tolist(),
        )
        for class_id, class_info in enumerate(legend.classes, 1)
    ]


def _serialize_hierarchy(legend: Legend) -> schema.Tree:
    """Convert zero-based cluster indices to the file's one-based ids."""
    return schema.Tree(
        merges=legend.hierarchy.merges + 1,
        shares=legend.hierarchy.fractions,
        ties=[[int(index) + 1 for index in group] for group in legend.must_link_groups],
    )


def _serialize_features(features: PixelFeatures) -> schema.Features:
    return schema.Features(
        sigma=features.sigma,
        normalize_brightness=features.normalize_brightness,
        texture=features.texture,
        position_weight=features.position_weight,
        block=features.block,
        extent=list(map(int, features.extent)),
        pixel_meters=features.pixel_meters,
    )


def _serialize_embedding(embedding: PixelEmbedding) -> schema.Space:
    return schema.Space(
        center=embedding.center,
        scale=embedding.scale,
        transform=embedding.transform,
        knees=embedding.knees,
        basis=embedding.basis,
        residual=_serialize_residual(embedding.residual) if embedding.residual else None,
        noise=embedding.noise_thresholds,
    )


def _serialize_residual(residual: ResidualComponent) -> schema.Residual:
    return schema.Residual(
        gains=residual.gains, mean=residual.mean, fence=float(residual.threshold)
    )


def _serialize_mixture(mixture: GaussianMixture) -> schema.Mixture:
    return schema.Mixture(
        centers=mixture.centers,
        covariances=mixture.covariances,
        weights=mixture.weights,
        clusters=mixture.cluster_ids,
        reach=mixture.max_squared_distance,
        splits=_serialize_splits(mixture.splits),
    )


def _serialize_splits(splits: HyperplaneSplits) -> schema.Splits:
    return schema.Splits(
        directions=splits.directions, thresholds=splits.thresholds, numbers=splits.cluster_ids
    )


def _serialize_boxes(boxes: ClusterBoxes) -> schema.Boxes:
    return schema.Boxes(
        clusters=boxes.cluster_ids, lows=boxes.lower_bounds, highs=boxes.upper_bounds
    )


def _serialize_stages(stages: IntermediateStages) -> schema.Early:
    distances = list(map(int, stages.partition_distances))
    match stages:
        case MixtureStages(primary_mixture, bimodulated_mixture):
            mixtures = list(map(_serialize_mixture, (primary_mixture, bimodulated_mixture)))
            return schema.Early(cores=mixtures, frames=None, distances=distances)
        case PaperStages(bases, bimodulation):
            key_maps = bimodulation.primary, bimodulation.secondary
            frames = list(map(_serialize_basis, bases, key_maps, strict=True))
            return schema.Early(cores=None, frames=frames, distances=distances)
        case _:
            raise TypeError(f"The model format has no record for a {type(stages).__name__}.")


def _serialize_basis(basis: ProjectionBasis, key_map: KeyClusterMap) -> schema.Frame:
    return schema.Frame(
        directions=basis.projections.directions,
        starts=basis.projections.starts,
        bins_per_unit=basis.projections.bins_per_unit,
        n_bins=basis.projections.bin_count,
        intervals=basis.intervals,
        splits=_serialize_splits(basis.splits),
        keys=key_map.keys,
        clusters=key_map.clusters,
    )


def _serialize_summary(summary: PixelSummary) -> schema.Summary:
    return schema.Summary(
        centers=summary.microclusters.centers.T,
        variances=summary.microclusters.variances.T,
        counts=summary.microclusters.counts,
        structure=summary.structure,
        quantisation=summary.quantization_variance,
    )


def _serialize_conditions(conditions: FitConditions) -> schema.Conditions:
    override = conditions.axes_override
    return schema.Conditions(
        nodata=conditions.nodata,
        is_nodata_given=conditions.is_user_nodata,
        looks=[
            schema.Look(quantiles=reference.quantiles, spots=reference.effective_sample_size)
            for reference in conditions.reference_quantiles
        ],
        filling=_serialize_imputer(conditions.imputer) if conditions.imputer else None,
        axes=schema.Axes(declared=override.declared_axes, given=override.axes)
        if override
        else None,
        masks=list(map(_serialize_band_mask, conditions.band_masks)),
    )


def _serialize_band_mask(mask: Mask) -> schema.BandMask:
    values, bits = (
        None if entries is None else np.array(entries, object).tolist()
        for entries in (mask.values, mask.bits)
    )
    return schema.BandMask(band=mask.source, values=values, bits=bits, invert=mask.invert)


def _serialize_imputer(imputer: Imputer) -> schema.Filling:
    return schema.Filling(
        center=imputer.center,
        spread=imputer.scale,
        limits=imputer.value_range,
        is_whole=imputer.is_integer_valued,
        loadings=imputer.loadings,
        noise=imputer.noise_variances,
        weights=imputer.weights,
        means=imputer.means,
        covariances=imputer.covariances,
        was_needed=not imputer.is_fallback,
        most_doubt=imputer.max_unexplained_variance,
    )


def _serialize_context(context: Classifier[NeighborhoodEmbedding]) -> schema.Context:
    regions = scores = None
    match context:
        case LinearClassifier(embedding=score_embedding):
            scores = schema.Scores(
                by_scale=list(score_embedding.scale_weights),
                by_component=score_embedding.component_weights,
                by_cluster=score_embedding.cluster_weights,
            )
        case ClusterClassifier(embedding=MafEmbedding() as maf_embedding):
            regions = schema.Regions(
                basis=maf_embedding.basis,
                offsets=maf_embedding.offsets,
                spreads=maf_embedding.median_squared_distances,
                mixture=_serialize_mixture(context.mixture),
                early=_serialize_stages(context.intermediate_stages),
            )
        case _:
            raise TypeError(f"The model format has no record for a {type(context).__name__}.")
    return schema.Context(
        radius=float(context.radius),
        groups=context.embedding.statistics.cluster_groups,
        regions=regions,
        scores=scores,
    )
