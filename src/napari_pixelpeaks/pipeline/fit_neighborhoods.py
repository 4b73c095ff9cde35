"""Unsupervised clustering of neighborhoods: embed them by MAF, and cluster them like pixels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from napari_pixelpeaks.clustering.agglomeration import (
    ClusterHierarchy,
    build_ward_hierarchy,
    cut_ward_hierarchy,
)
from napari_pixelpeaks.clustering.classifier import ClusterClassifier, PixelSummary
from napari_pixelpeaks.clustering.gaussian_mixture import GaussianMixture
from napari_pixelpeaks.clustering.key_table import (
    KeyGrid,
    build_display_histograms,
    compress_microclusters,
)
from napari_pixelpeaks.clustering.mixture_clusterer import cluster_microclusters
from napari_pixelpeaks.features.neighborhood.block_sampling import (
    FeatureBlock,
    sample_anchor_blocks,
    sample_feature_blocks,
)
from napari_pixelpeaks.features.neighborhood.extractor import NeighborhoodExtractor
from napari_pixelpeaks.features.neighborhood.maf import MafEmbedding
from napari_pixelpeaks.features.neighborhood.pixel_sampling import FeatureSampler
from napari_pixelpeaks.features.neighborhood.scales import compute_scale_sigmas
from napari_pixelpeaks.features.pixel.point_sample import PointSample
from napari_pixelpeaks.features.sampling import PixelCoordinates
from napari_pixelpeaks.kernels.blas import limit_blas_threads
from napari_pixelpeaks.kernels.buffers import to_padded_points
from napari_pixelpeaks.kernels.subsampling import sample_indices_evenly
from napari_pixelpeaks.model.legend import Legend
from napari_pixelpeaks.parameters import Parameters
from napari_pixelpeaks.pipeline.context_fit import ContextFit, ContextInputs
from napari_pixelpeaks.pipeline.stage_cache import StageCache

_PAIR_DISTANCE_GRID_CELLS = 2
"""Two pixels this far apart on the widest scale's grid are assumed to lie in one region."""
_MAX_PAIRS_PER_BLOCK = 256
_SMOOTHING_VARIANCE = 0.003
"""Smooths the density, which has gaps because the sample is small and its points overlap."""
_BOUNDARY_FRACTION = 0.2
"""This fraction of the grid cells, those with the steepest gradients, count as boundaries."""
_MAX_REGION_SCALE_DISTANCE = 1.0
"""If halving the radius moves a point by this squared distance, the image is a single texture whose
neighborhoods differ only by chance. Noise gives 1.4 or more, and distinct regions under 0.8."""
_MAX_MERGE_COST = 0.05
"""A Ward merge that loses more of the image's variance would merge two classes."""


class _NeighborhoodSample(NamedTuple):
    """The embedded neighborhoods of the sampled blocks."""

    embedding: MafEmbedding
    interior: PointSample
    """The points that do not lie on a boundary."""
    interior_coordinates: PixelCoordinates
    all_points: np.ndarray
    """(components, n), unpadded, from all over the images and including those on boundaries."""
    weights: np.ndarray | None
    """(n,) for ``all_points``, or None if they are equal."""


def fit_neighborhood_clusters(
    inputs: ContextInputs, parameters: Parameters, stages: StageCache
) -> ContextFit:
    """Cluster the neighborhoods of radius ``parameters.context`` with a Gaussian mixture."""
    radius = parameters.context
    neighborhoods = stages.run_stage(
        "neighborhoods", (radius,), lambda: _sample_neighborhoods(inputs, radius)
    )
    embedding, sample = neighborhoods.embedding, neighborhoods.interior
    variance = np.full(embedding.dimension_count, _SMOOTHING_VARIANCE)
    no_constant_regions = np.empty((embedding.dimension_count, 0))
    with limit_blas_threads():
        grid = KeyGrid.from_points(sample.valid_points, np.random.default_rng([parameters.seed, 1]))
        table = grid.build_key_table(sample.points)
        microclusters = compress_microclusters(grid.to_microclusters(table, variance))
        summary = PixelSummary(microclusters, "pattern", variance)
        clustering = cluster_microclusters(summary, sample, no_constant_regions, parameters)
    mixture = clustering.mixture
    cluster_indices = mixture.predict_clusters(sample.points)[: sample.point_count].astype(int) - 1
    return ContextFit(
        ClusterClassifier(embedding, clustering.intermediate_stages, mixture),
        _build_legend(neighborhoods, mixture, cluster_indices),
        build_display_histograms(grid.compute_marginal_histograms(table)),
        sample,
        neighborhoods.interior_coordinates,
        cluster_indices,
    )


def _sample_neighborhoods(inputs: ContextInputs, radius: float) -> _NeighborhoodSample:
    """Extract features from blocks around the anchors, fit the embedding, and embed them."""
    statistics, sigmas = inputs.statistics, compute_scale_sigmas(radius)
    extractors = [
        NeighborhoodExtractor.from_image(
            image, statistics, sigmas, fusion_margin=MafEmbedding.fusion_margin
        )
        for image in inputs.images
    ]
    blocks, probe_features = sample_feature_blocks(inputs.images, extractors, inputs.anchors)
    features, differences = zip(*map(_sample_feature_differences, blocks), strict=True)
    with limit_blas_threads():
        embedding = MafEmbedding.from_samples(
            statistics, sigmas, np.hstack(features), np.hstack(differences), probe_features
        )
    blocks = [_embed_block(embedding, block) for block in blocks]

    interior_blocks = _mask_boundaries(blocks)
    points = _gather_points(interior_blocks)
    masks = [block.valid_mask for block in interior_blocks]
    coordinates = [
        np.insert(block.cell_centers, 0, block.image_index, axis=1) for block in interior_blocks
    ]
    # A few large blocks suffice to find the clusters, but not to estimate their fractions.
    anchor_blocks = sample_anchor_blocks(inputs.images, extractors, inputs.anchors)
    all_points, weights = (
        _embed_anchors(inputs, embedding, anchor_blocks)
        if anchor_blocks
        else (_gather_points(blocks), None)
    )
    return _NeighborhoodSample(
        embedding,
        PointSample(to_padded_points(points), points.shape[1], masks, block_size=1),
        np.vstack(coordinates),
        all_points,
        weights,
    )


def _embed_anchors(
    inputs: ContextInputs,
    embedding: MafEmbedding,
    anchor_blocks: Sequence[tuple[FeatureBlock, np.ndarray]],
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (components, n) points of the anchors, and their post-stratification weights."""
    points = np.empty((embedding.dimension_count, len(inputs.anchors)), np.float32)
    for block, indices in anchor_blocks:
        point_map = _embed_block(embedding, block).feature_maps[0]
        points[:, indices] = point_map.interpolate_at(inputs.anchors[indices, 1:])
    pixel_sampler = FeatureSampler(inputs.images, inputs.statistics, sigmas=())
    pixel_samples, is_valid = pixel_sampler.read_samples(inputs.anchors)
    _, weights = inputs.stratify_points(pixel_samples.points)
    return points[:, is_valid], weights


def _build_legend(
    neighborhoods: _NeighborhoodSample, mixture: GaussianMixture, cluster_indices: np.ndarray
) -> Legend:
    """Group the clusters by Ward linkage. Neighborhoods overlap, so adjacency would say little."""
    hierarchy, costs = build_ward_hierarchy(
        neighborhoods.interior.valid_points, cluster_indices, mixture.cluster_count
    )
    points = neighborhoods.all_points
    cluster_ids = mixture.predict_clusters(to_padded_points(points))[: points.shape[1]]
    counts = np.bincount(cluster_ids, neighborhoods.weights, len(hierarchy) + 1)[1:]
    hierarchy = ClusterHierarchy(hierarchy.merges, counts / counts.sum())
    has_regions = neighborhoods.embedding.median_squared_distances[-1] < _MAX_REGION_SCALE_DISTANCE
    groups = cut_ward_hierarchy(hierarchy, costs, _MAX_MERGE_COST if has_regions else np.inf)
    return Legend.from_groups(hierarchy, groups)


def _sample_feature_differences(block: FeatureBlock) -> tuple[np.ndarray, np.ndarray]:
    """Return the widest scale's (features, n), and their change over a short step along Y or X."""
    feature_map, positions = block.feature_maps[-1], block.cell_centers
    positions = positions[sample_indices_evenly(len(positions), _MAX_PAIRS_PER_BLOCK)]
    alternating_axes = 2 + np.arange(len(positions)) % 2
    steps = np.eye(4, dtype=int)[alternating_axes] * feature_map.stride * _PAIR_DISTANCE_GRID_CELLS
    features = feature_map.interpolate_at(positions)
    return features, features - feature_map.interpolate_at(positions + steps)


def _embed_block(embedding: MafEmbedding, block: FeatureBlock) -> FeatureBlock:
    """Return ``block`` with a single map, which holds its points."""
    projected_maps = list(map(embedding.project_features, block.feature_maps))
    return block._replace(feature_maps=[embedding.fuse_scales(projected_maps)])


def _mask_boundaries(blocks: Sequence[FeatureBlock]) -> list[FeatureBlock]:
    """Invalidate the grid cells with steep gradients, or the boundaries would become a class."""
    gradients, valid_gradients = [], []
    for block in blocks:
        gradient_map = block.feature_maps[0].compute_squared_gradient()
        gradient = gradient_map.crop_to_window(block.grid_window).values[0]
        gradients.append(gradient)
        valid_gradients.append(gradient[block.valid_mask])
    quantile = np.quantile(np.hstack(valid_gradients), 1 - _BOUNDARY_FRACTION)
    max_gradient = max(quantile, _SMOOTHING_VARIANCE)
    return [
        block._replace(valid_mask=block.valid_mask & (gradient <= max_gradient))
        for block, gradient in zip(blocks, gradients, strict=True)
    ]


def _gather_points(blocks: Sequence[FeatureBlock]) -> np.ndarray:
    """Return the (components, n) points of the valid grid cells of embedded ``blocks``."""
    return np.hstack(
        [
            block.feature_maps[0].crop_to_window(block.grid_window).values[:, block.valid_mask]
            for block in blocks
        ]
    )
