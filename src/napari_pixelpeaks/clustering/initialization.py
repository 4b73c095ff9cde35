"""The partition of microclusters before EM, and the Gaussians of the clusters that bypass EM."""

from typing import NamedTuple, Self

import numpy as np

from napari_pixelpeaks.clustering.em import GaussianComponents, build_covariance_mask
from napari_pixelpeaks.clustering.microclusters import Microclusters
from napari_pixelpeaks.clustering.valley_splitting import MAX_CLEAR_VALLEY_RATIO, split_at_valleys
from napari_pixelpeaks.features.pixel.fit import SpatialStructure
from napari_pixelpeaks.features.pixel.pixel_pairs import OUTLIER_FRACTION
from napari_pixelpeaks.features.pixel.point_sample import PointSample
from napari_pixelpeaks.hyperparameters import Hyperparameters

_MAX_NONSPATIAL_VALLEY_RATIO = 0.5
"""Without a spatial pattern only valleys can separate classes, so shallower ones are accepted."""
_MIN_BROAD_VARIANCE = 0.03
"""A group with less of the image's variance is too narrow or too rare to contain two clusters."""
_OUTLIER_DISTANCE_FACTOR = 1.5
"""A microcluster this many times as far out as nearly all points is an outlier: hot pixels, say."""
_MAX_RIDGE = Hyperparameters.covariance_ridge
"""The ridge of an isolated cluster that is far from all others: the default of EM."""
_MIN_GAP_STANDARD_DEVIATIONS = 6.0
"""The ridge of an isolated cluster leaves this many to the nearest microcluster outside it."""
_MIN_ISOLATED_WEIGHT = 0.05
"""With a smaller weight, broad Gaussians would win the cluster's points across the valley."""
_MIN_RELATIVE_STANDARD_DEVIATION = 1e-4
"""Relative to a Gaussian's distance from the origin, as float32 cannot resolve a narrower one."""


class InitialPartition(NamedTuple):
    """The role of each microcluster in the fit. Each mask has one entry per microcluster."""

    constant_region_masks: list[np.ndarray]
    isolated_cluster_masks: list[np.ndarray]
    """The groups that valleys isolate and that are one cluster each."""
    remaining_mask: np.ndarray
    """The input of EM: the union of the broad groups, without outliers."""
    broad_cluster_count: int
    """The number of groups in `remaining_mask`."""
    outlier_mask: np.ndarray
    """Outliers are assigned to a cluster in the end, but affect neither EM nor the splits."""
    has_spatial_pattern: bool

    @classmethod
    def from_microclusters(
        cls,
        microclusters: Microclusters,
        structure: SpatialStructure,
        sample: PointSample,
        constant_region_indices: list[int],
        *,
        min_pixel_count: float,
        max_bin_count: int | None,
        is_valley_splitting_enabled: bool,
        rng: np.random.Generator,
    ) -> Self:
        """Split `microclusters` at valleys, and sort the groups into isolated and broad ones.

        In a categorical image every microcluster is isolated. Without a spatial pattern every group
        is. `min_pixel_count` and `max_bin_count` are those of `split_at_valleys`.
        """
        indices = np.arange(len(microclusters))
        empty_mask = np.zeros(len(microclusters), bool)
        if structure == "categories":
            return cls(
                constant_region_masks=[],
                isolated_cluster_masks=[indices == index for index in indices],
                remaining_mask=empty_mask,
                broad_cluster_count=0,
                outlier_mask=empty_mask,
                has_spatial_pattern=False,
            )

        has_pattern = structure == "pattern"
        is_variable = ~np.isin(indices, constant_region_indices)
        variable_microclusters = microclusters[is_variable]
        groups = np.where(is_variable, 0, -1)
        if is_valley_splitting_enabled:
            max_ratio = MAX_CLEAR_VALLEY_RATIO if has_pattern else _MAX_NONSPATIAL_VALLEY_RATIO
            groups[is_variable] = split_at_valleys(
                variable_microclusters, max_ratio, min_pixel_count, max_bin_count, rng
            )
        group_masks = [groups == group for group in np.unique(groups[is_variable])[::-1]]

        outlier_mask, isolated_masks = empty_mask, group_masks
        if has_pattern:
            outlier_mask = _detect_outliers(microclusters, sample)
            min_broad_scatter = _MIN_BROAD_VARIANCE * variable_microclusters.total_count
            isolated_masks = [
                mask
                for mask in group_masks
                if _compute_scatter(microclusters[mask & ~outlier_mask]) <= min_broad_scatter
            ]
        return cls(
            constant_region_masks=[indices == index for index in constant_region_indices],
            isolated_cluster_masks=isolated_masks,
            remaining_mask=is_variable & ~np.any([outlier_mask, *isolated_masks], axis=0),
            broad_cluster_count=len(group_masks) - len(isolated_masks),
            outlier_mask=outlier_mask,
            has_spatial_pattern=has_pattern,
        )


def snap_to_constant_regions(
    microclusters: Microclusters, constant_region_points: np.ndarray
) -> tuple[Microclusters, list[int]]:
    """Collapse the nearest microcluster onto each of the (dimensions, n) `constant_region_points`.

    With no variance, its Gaussian attracts no other value. Return all the microclusters, and the
    indices of the collapsed ones.
    """
    points_by_index = {
        int(microclusters.compute_distances(point).argmin()): point
        for point in constant_region_points.T
    }
    centers, variances = microclusters.centers.copy(), microclusters.variances.copy()
    for index, point in points_by_index.items():
        centers[:, index] = point
        variances[:, index] = 0
    return Microclusters(centers, variances, microclusters.counts), list(points_by_index)


def fit_group_gaussians(
    microclusters: Microclusters, group_masks: list[np.ndarray]
) -> GaussianComponents:
    """Fit one regularized Gaussian to the microclusters of each mask, without their outliers."""
    dimension_count = microclusters.dimension_count
    covariance_mask = build_covariance_mask(dimension_count)
    weights = np.empty(len(group_masks))
    centers = np.empty((len(group_masks), dimension_count))
    covariances = np.empty((len(group_masks), dimension_count, dimension_count))
    for index, mask in enumerate(group_masks):
        group = microclusters[mask]
        distances = group.compute_distances(group.median)
        max_distance = _OUTLIER_DISTANCE_FACTOR * group.compute_quantile(distances, 0.99)
        inliers = group[distances <= max_distance]
        gap = microclusters.compute_distances(inliers.mean)[~mask].min(initial=np.inf)
        ridge = _compute_ridge(inliers, gap)
        weights[index] = max(inliers.total_count / microclusters.total_count, _MIN_ISOLATED_WEIGHT)
        centers[index] = inliers.mean
        covariances[index] = inliers.covariance * covariance_mask + ridge * np.eye(dimension_count)
    return GaussianComponents(weights, centers, covariances)


def _compute_ridge(group: Microclusters, gap: float) -> float:
    """Return the ridge of `group`, whose mean is `gap` from the nearest microcluster outside it."""
    ridge = min(_MAX_RIDGE, (gap / _MIN_GAP_STANDARD_DEVIATIONS) ** 2)
    # With few points per dimension, the smallest sample variances are underestimates.
    ridge += group.covariance.trace() / (group.dimension_count + group.total_count)
    resolution = _MIN_RELATIVE_STANDARD_DEVIATION * np.linalg.norm(group.mean)
    ridge += float(resolution**2 + _MIN_RELATIVE_STANDARD_DEVIATION**3)
    return ridge


def _compute_scatter(microclusters: Microclusters) -> float:
    """Return the sum of the squared distances of the points from their mean."""
    if not len(microclusters):
        return 0
    return microclusters.covariance.trace() * microclusters.total_count


def _detect_outliers(microclusters: Microclusters, sample: PointSample) -> np.ndarray:
    """Return a mask of the microclusters far beyond the radius of the sample.

    The radius uses the nearer of each two consecutive points, so single hot pixels do not raise it.
    """
    if sample.valid_points.shape[1] < 2:
        return np.zeros(len(microclusters), bool)
    offsets = sample.valid_points - microclusters.median[:, None].astype(np.float32)
    squared_distances = np.einsum("dn,dn->n", offsets, offsets)
    pair_minima = np.minimum(squared_distances[1:], squared_distances[:-1])
    radius = np.sqrt(np.quantile(pair_minima, 1 - OUTLIER_FRACTION))
    return microclusters.compute_distances(microclusters.median) > _OUTLIER_DISTANCE_FACTOR * radius
