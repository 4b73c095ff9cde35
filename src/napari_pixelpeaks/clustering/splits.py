"""Hyperplanes that split clusters by bisecting 2-means, so that a user can request more classes."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from napari_pixelpeaks.clustering.microclusters import Microclusters
from napari_pixelpeaks.kernels import simd
from napari_pixelpeaks.kernels.jit import inline_kernel
from napari_pixelpeaks.validation import has_matrix_shape, require_consistent

_TWO_MEANS_ITERATION_COUNT = 8
"""Enough for a hyperplane to nearly converge."""


@dataclass(frozen=True, eq=False)
class HyperplaneSplits:
    """A sequence of splits, applied in order.

    Each gives a new id to the points of one cluster with `direction @ point >= threshold`.
    """

    directions: np.ndarray
    """(splits, dimensions) float32, scaled so that `direction @ point - threshold` is twice the
    log-odds of the new cluster."""
    thresholds: np.ndarray
    cluster_ids: np.ndarray
    """(splits, 2): the id of the cluster that is split, and that of the new cluster."""

    def __post_init__(self) -> None:
        split_count = len(self.thresholds)
        has_valid_ids = has_matrix_shape(self.cluster_ids, split_count, 2)
        require_consistent(len(self.directions) == split_count and has_valid_ids, "the splits")

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        return type(self)(self.directions[rows], self.thresholds[rows], self.cluster_ids[rows])

    @classmethod
    def from_microclusters(
        cls,
        microclusters: Microclusters,
        cluster_ids: np.ndarray,
        max_split_count: int,
        first_new_id: int,
    ) -> tuple[Self, np.ndarray]:
        """Repeatedly make the split that explains the most variance, while there is one.

        `cluster_ids` has the cluster of each microcluster. New clusters get consecutive ids from
        `first_new_id`. Return the splits, and the variance per point that each explains.
        """
        clusters: dict[int, Microclusters] = {}
        candidates: dict[int, _Bisection] = {}

        def set_cluster(cluster_id: int, members: Microclusters) -> None:
            clusters[cluster_id] = members
            candidates[cluster_id] = _bisect_cluster(members)

        if max_split_count > 0:
            for cluster_id in np.unique(cluster_ids).tolist():
                set_cluster(cluster_id, microclusters[cluster_ids == cluster_id])

        bisections, id_pairs = [], []
        for new_id in range(first_new_id, first_new_id + max_split_count):
            parent_id, bisection = max(candidates.items(), key=lambda item: item[1].scatter)
            if not bisection.scatter:
                break
            parent = clusters[parent_id]
            is_moved = bisection.direction @ parent.centers >= bisection.threshold
            set_cluster(parent_id, parent[~is_moved])
            set_cluster(new_id, parent[is_moved])
            bisections.append(bisection)
            id_pairs.append((parent_id, new_id))

        directions = np.array([bisection.direction for bisection in bisections], np.float32)
        splits = cls(
            directions.reshape(-1, microclusters.dimension_count),
            np.array([bisection.threshold for bisection in bisections], np.float32),
            np.array(id_pairs, int).reshape(-1, 2),
        )
        scatters = np.array([bisection.scatter for bisection in bisections])
        return splits, scatters / microclusters.total_count


NO_SPLITS = HyperplaneSplits(
    np.empty((0, 0), np.float32), np.empty(0, np.float32), np.empty((0, 2), int)
)


@inline_kernel
def apply_splits(
    point_ids: simd.Vector,
    directions: np.ndarray,
    thresholds: np.ndarray,
    cluster_ids: np.ndarray,
    points: np.ndarray,
    offset: int,
) -> simd.Vector:
    """Return `point_ids`, the cluster ids of the vector of points at `offset`, after the splits."""
    for split in range(len(thresholds)):
        is_member = point_ids == cluster_ids[split, 0]
        if simd.any_lane(is_member):
            is_moved = simd.dot(directions, split, points, offset) >= thresholds[split]
            point_ids = simd.where(is_member & is_moved, cluster_ids[split, 1], point_ids)
    return point_ids


class _Bisection(NamedTuple):
    """A candidate split of one cluster."""

    scatter: float
    """The sum of squares between the two halves, or 0 if the cluster cannot be split."""
    direction: np.ndarray
    threshold: float


def _bisect_cluster(cluster: Microclusters) -> _Bisection:
    """Run 2-means from the principal axis. The smaller half is on the positive side."""
    offsets = cluster.centers - cluster.mean[:, None]
    weighted_offsets = offsets * cluster.counts
    direction = np.linalg.eigh(cluster.covariance).eigenvectors[:, -1]
    midpoint, positive_count = np.zeros(cluster.dimension_count), 0.0
    for _ in range(_TWO_MEANS_ITERATION_COUNT):
        is_positive = (direction @ offsets > direction @ midpoint).astype(float)
        if not 0 < is_positive.sum() < len(is_positive):
            return _Bisection(0, direction, 0)
        # The weighted offsets sum to zero, so the sum of one side determines both means.
        positive_count, positive_sum = is_positive @ cluster.counts, weighted_offsets @ is_positive
        positive_mean = positive_sum / positive_count
        negative_mean = positive_sum / (positive_count - cluster.total_count)
        direction, midpoint = positive_mean - negative_mean, (positive_mean + negative_mean) / 2

    squared_gap = direction @ direction
    positive_fraction = positive_count / cluster.total_count
    if positive_fraction > 0.5:
        direction = -direction
    between_variance = squared_gap * positive_fraction * (1 - positive_fraction)
    total_variance = direction @ cluster.covariance @ direction / squared_gap
    within_variance = max(total_variance - between_variance, 1e-3 * squared_gap)
    direction = 2 * direction / within_variance
    threshold = direction @ (cluster.mean + midpoint)
    return _Bisection(between_variance * cluster.total_count, direction, threshold)
