"""The default preset's clusterer: from microclusters to a Gaussian mixture and its classes.

Constant regions and isolated clusters get one Gaussian each, and the remaining microclusters are
fitted by multi-start EM. Hyperplanes then split clusters up to the requested count, and
agglomeration groups them into classes.
"""

import copy
from typing import NamedTuple

import numpy as np

from napari_pixelpeaks.clustering.agglomeration import (
    COOCCURRENCE_DISTANCE,
    ClusterHierarchy,
    ClusterStatistics,
    agglomerate_clusters,
    build_hierarchy_with_splits,
)
from napari_pixelpeaks.clustering.classifier import MixtureStages, PixelSummary
from napari_pixelpeaks.clustering.em import GaussianComponents, MultiStartResult, run_multi_start_em
from napari_pixelpeaks.clustering.gaussian_mixture import GaussianMixture, compute_inlier_radius
from napari_pixelpeaks.clustering.initialization import (
    InitialPartition,
    fit_group_gaussians,
    snap_to_constant_regions,
)
from napari_pixelpeaks.clustering.microclusters import Microclusters
from napari_pixelpeaks.clustering.paper.bimodulation import compute_partition_distance
from napari_pixelpeaks.clustering.splits import HyperplaneSplits
from napari_pixelpeaks.features.pixel.point_sample import PointSample
from napari_pixelpeaks.hyperparameters import Hyperparameters, get_hyperparameters
from napari_pixelpeaks.kernels.buffers import to_padded_points
from napari_pixelpeaks.parameters import Parameters

_MAX_DELTA_PIXEL_COUNT = 1 << 19
"""`delta` is a fraction of at most this many pixels, so that the smallest detectable cluster does
not grow with the image."""


class MixtureClustering(NamedTuple):
    """The result of `cluster_microclusters`."""

    mixture: GaussianMixture
    intermediate_stages: MixtureStages
    hierarchy: ClusterHierarchy
    groups: np.ndarray
    """The automatic cut of `hierarchy`: the representative of each cluster's class."""


def cluster_microclusters(
    summary: PixelSummary,
    sample: PointSample,
    constant_region_points: np.ndarray,
    parameters: Parameters,
) -> MixtureClustering:
    """Fit a Gaussian mixture to the microclusters of `summary`, and group its clusters.

    Parameters
    ----------
    summary
        The summary of all fitted points. Every cluster is derived from it.
    sample
        Points with their spatial layout, for co-occurrence and for the outlier threshold.
    constant_region_points
        (dimensions, regions): the value of each constant region, such as a border.
    parameters
        The user's options. The hyperparameters are those of `get_hyperparameters`.
    """
    hyperparameters = get_hyperparameters()
    rng = np.random.default_rng([parameters.seed, 2])
    microclusters, constant_region_indices = snap_to_constant_regions(
        summary.microclusters, constant_region_points
    )
    min_pixel_count = parameters.delta * min(microclusters.total_count, _MAX_DELTA_PIXEL_COUNT)
    partition = InitialPartition.from_microclusters(
        microclusters,
        summary.structure,
        sample,
        constant_region_indices,
        min_pixel_count=min_pixel_count,
        max_bin_count=parameters.bins,
        is_valley_splitting_enabled=hyperparameters.is_valley_splitting_enabled,
        rng=rng,
    )

    isolated_components = fit_group_gaussians(
        microclusters, [*partition.constant_region_masks, *partition.isolated_cluster_masks]
    )
    isolated_count = len(isolated_components.weights)
    em_result = _fit_remaining_components(
        microclusters, partition, parameters, hyperparameters, rng
    )
    components = isolated_components.concatenate_components(
        em_result.final_components.select_components(0)
    )
    mixture, component_indices = _drop_small_components(
        components, isolated_count, microclusters, min_pixel_count
    )
    intermediate_stages = _build_intermediate_stages(
        mixture, isolated_components, em_result, microclusters, parameters.beta
    )

    splits, class_split_count = _fit_splits(
        mixture, microclusters, partition, parameters.requested_cluster_count, hyperparameters
    )
    # The clusters that class splits add are neither isolated nor constant regions.
    component_indices = np.pad(
        component_indices, (0, class_split_count), constant_values=isolated_count
    )
    statistics = _compute_cluster_statistics(
        copy.replace(mixture, splits=splits[:class_split_count]),
        microclusters,
        sample,
        is_isolated=component_indices < isolated_count,
        is_constant_region=component_indices < len(partition.constant_region_masks),
    )
    merges, class_count = agglomerate_clusters(statistics, hyperparameters)

    mixture = copy.replace(mixture, splits=splits)
    hierarchy = build_hierarchy_with_splits(
        merges,
        splits.cluster_ids[class_split_count:],
        _estimate_pixel_fractions(mixture, microclusters, sample),
    )
    if parameters.reject_outliers:
        radius = (1 + parameters.epsilon) * compute_inlier_radius(microclusters.dimension_count)
        mixture = copy.replace(mixture, max_squared_distance=radius**2)
    groups = hierarchy.compute_cuts()[class_count - 1]
    return MixtureClustering(mixture, intermediate_stages, hierarchy, groups)


def assign_microclusters(mixture: GaussianMixture, microclusters: Microclusters) -> np.ndarray:
    """Return the cluster id of the center of each microcluster."""
    return _predict_cluster_ids(mixture, microclusters.centers)


def compute_cluster_fractions(mixture: GaussianMixture, microclusters: Microclusters) -> np.ndarray:
    """Return the fraction of the points of `microclusters` in each cluster of `mixture`."""
    cluster_ids = assign_microclusters(mixture, microclusters)
    sizes = np.bincount(cluster_ids, microclusters.counts, mixture.cluster_count + 1)[1:]
    return sizes / microclusters.total_count


def _predict_cluster_ids(mixture: GaussianMixture, points: np.ndarray) -> np.ndarray:
    """Return the cluster id of each of the unpadded (dimensions, n) `points`."""
    return mixture.predict_clusters(to_padded_points(points))[: points.shape[1]].astype(int)


def _build_mixture(components: GaussianComponents) -> GaussianMixture:
    """Return the mixture in which each component is a cluster."""
    cluster_ids = np.arange(1, len(components.weights) + 1)
    return GaussianMixture(
        components.centers, components.covariances, components.weights, cluster_ids
    )


def _fit_remaining_components(
    microclusters: Microclusters,
    partition: InitialPartition,
    parameters: Parameters,
    hyperparameters: Hyperparameters,
    rng: np.random.Generator,
) -> MultiStartResult:
    """Run EM on `partition.remaining_mask`. The weights are fractions of all the points."""
    if not partition.remaining_mask.any():
        empty_start = fit_group_gaussians(microclusters, []).select_components(np.newaxis)
        return MultiStartResult(empty_start, empty_start)

    component_count = hyperparameters.initial_component_count
    if parameters.requested_cluster_count:
        component_count = min(component_count, parameters.requested_cluster_count)
    component_count += partition.broad_cluster_count - 1
    remaining = microclusters[partition.remaining_mask]
    initial_components, final_components = run_multi_start_em(
        remaining, component_count, parameters.n_projections, hyperparameters, rng
    )
    fraction = remaining.total_count / microclusters.total_count
    return MultiStartResult(
        initial_components.scale_weights(fraction), final_components.scale_weights(fraction)
    )


def _drop_small_components(
    components: GaussianComponents,
    isolated_count: int,
    microclusters: Microclusters,
    min_pixel_count: float,
) -> tuple[GaussianMixture, np.ndarray]:
    """Return the mixture of the large components by decreasing size, and their former indices.

    The first `isolated_count` components are dropped only if they are empty. The threshold is at
    most half the largest size, so that one component always remains.
    """
    component_count = len(components.weights)
    assignments = assign_microclusters(_build_mixture(components), microclusters) - 1
    sizes = np.bincount(assignments, microclusters.counts, component_count)
    is_isolated = np.arange(component_count) < isolated_count
    is_large = sizes > np.where(is_isolated, 0, min(min_pixel_count, sizes.max() / 2))
    order = np.argsort(-sizes, kind="stable")
    selected_indices = order[is_large[order]]
    return _build_mixture(components.select_components(selected_indices)), selected_indices


def _build_intermediate_stages(
    final_mixture: GaussianMixture,
    isolated_components: GaussianComponents,
    em_result: MultiStartResult,
    microclusters: Microclusters,
    beta: float,
) -> MixtureStages:
    """Return the dense cores of the best start before and after EM, with the final cluster ids."""
    # The mean squared Mahalanobis distance of a Gaussian's points equals the dimension count.
    max_squared_distance = max(1 - beta, 1e-6) * microclusters.dimension_count

    def build_stage(starts: GaussianComponents) -> tuple[GaussianMixture, int]:
        """Return the cores of the best start, and its partition distance from the worst."""
        best, worst = (
            _build_mixture(isolated_components.concatenate_components(components))
            for components in (starts.select_components(0), starts.select_components(-1))
        )
        cluster_ids = _predict_cluster_ids(final_mixture, best.centers.T)
        cores = copy.replace(
            best, cluster_ids=cluster_ids, max_squared_distance=max_squared_distance
        )
        contingency = np.zeros((len(cluster_ids) + 1, len(cluster_ids) + 1), np.int64)
        rows = assign_microclusters(best, microclusters)
        columns = assign_microclusters(worst, microclusters)
        np.add.at(contingency, (rows, columns), microclusters.counts.astype(int))
        return cores, compute_partition_distance(contingency)

    initial_cores, initial_distance = build_stage(em_result.initial_components)
    final_cores, final_distance = build_stage(em_result.final_components)
    return MixtureStages(initial_cores, final_cores, (initial_distance, final_distance))


def _fit_splits(
    mixture: GaussianMixture,
    microclusters: Microclusters,
    partition: InitialPartition,
    requested_cluster_count: int,
    hyperparameters: Hyperparameters,
) -> tuple[HyperplaneSplits, int]:
    """Split clusters until there are `requested_cluster_count`.

    Return the splits and the count of class splits: the leading ones that explain so much variance
    that their halves enter agglomeration as separate clusters.
    """
    is_excluded = np.any([partition.outlier_mask, *partition.constant_region_masks], axis=0)
    divisible = microclusters[~is_excluded]
    splits, explained_variances = HyperplaneSplits.from_microclusters(
        divisible,
        assign_microclusters(mixture, divisible),
        max_split_count=requested_cluster_count - mixture.cluster_count,
        first_new_id=mixture.cluster_count + 1,
    )
    if not partition.has_spatial_pattern:
        return splits, 0
    is_class_split = explained_variances > hyperparameters.min_class_split_variance
    return splits, int(np.logical_and.accumulate(is_class_split).sum())


def _compute_cluster_statistics(
    mixture: GaussianMixture,
    microclusters: Microclusters,
    sample: PointSample,
    *,
    is_isolated: np.ndarray,
    is_constant_region: np.ndarray,
) -> ClusterStatistics:
    """Return the centers, fractions and co-occurrence of the clusters of `mixture`."""
    clusters = microclusters.merge_groups(assign_microclusters(mixture, microclusters) - 1)
    # The denominator excludes constant regions, so a border of any width changes no other cost.
    pixel_count = clusters.counts[~is_constant_region].sum() or clusters.total_count
    sample_ids = mixture.predict_clusters(sample.points)[: sample.point_count]
    return ClusterStatistics(
        centers=clusters.centers.T,
        fractions=clusters.counts / pixel_count,
        cooccurrence=sample.compute_cooccurrence(sample_ids, len(clusters), COOCCURRENCE_DISTANCE),
        is_isolated=is_isolated,
        is_constant_region=is_constant_region,
    )


def _estimate_pixel_fractions(
    mixture: GaussianMixture, microclusters: Microclusters, sample: PointSample
) -> np.ndarray:
    """Return the fraction of the pixels in each cluster.

    A microcluster may straddle a decision boundary, so `sample` is counted if it has every pixel.
    """
    if sample.point_count != microclusters.total_count:
        return compute_cluster_fractions(mixture, microclusters)
    sample_ids = mixture.predict_clusters(sample.points)[: sample.point_count]
    sizes = np.bincount(sample_ids, minlength=mixture.cluster_count + 1)[1:]
    return sizes / microclusters.total_count
