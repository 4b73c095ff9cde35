"""Agglomerative clustering of weighted clusters, and the merge tree that it produces.

One greedy loop serves two linkages: Ward's, and a variant that also uses the co-occurrence of
clusters in the image. SciPy's implementation accepts neither weights nor a custom linkage.
"""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from napari_pixelpeaks.hyperparameters import Hyperparameters
from napari_pixelpeaks.validation import has_matrix_shape, require_consistent

COOCCURRENCE_DISTANCE = 2
"""Distance in pixels at which co-occurrence is counted. At 1, denoising would dominate it."""

_MIN_AFFINITY = 0.01
"""Keeps the cost finite for clusters that never co-occur, so the nearest of those merge first."""
_MAX_PADDING_DISTANCE = 0.35
"""A constant region this close to a cluster is a clipped or padded part of it, such as white
padding beside glass."""
_MIN_NOISE_AFFINITY = 0.5
_MAX_NOISE_DISTANCE = 1.0
"""An isolated cluster with such an affinity for a cluster this close is scattered in it at random.
It is a value that quantization separated from the rest, or noise that denoising missed."""
_WARD_PSEUDOCOUNT = 1e-3
"""Added to the size of each cluster, so that an empty one has a finite center and cost."""


@dataclass(frozen=True, eq=False)
class ClusterHierarchy:
    """A merge tree over cluster indices, in which any class count is a cut and needs no refit.

    Each group of clusters is identified by one of its members, the representative.
    """

    merges: np.ndarray
    """(clusters - 1, 2), in order: the representatives of the target group, which is the larger,
    and of the source group that merges into it."""
    fractions: np.ndarray
    """(clusters,): the fraction of the fitted pixels in each cluster."""

    def __post_init__(self) -> None:
        cluster_count = len(self.fractions)
        has_valid_shape = has_matrix_shape(self.merges, cluster_count - 1, 2)
        is_in_range = ((self.merges >= 0) & (self.merges < cluster_count)).all()
        has_unique_sources = len(np.unique(self.merges[:, 1:])) == cluster_count - 1
        require_consistent(has_valid_shape and is_in_range and has_unique_sources, "the merges")
        # The source of one merge cannot be the target of a later one.
        merge_ranks = self.ranks[self.merges]
        require_consistent((merge_ranks[:, :1] < merge_ranks[:, 1:]).all(), "the merges")

    def __len__(self) -> int:
        return len(self.fractions)

    @property
    def ranks(self) -> np.ndarray:
        """For each cluster, the first row of `compute_cuts` in which it is a representative."""
        ranks = np.zeros(len(self), np.int64)
        ranks[self.merges[::-1, 1:].ravel()] = np.arange(1, len(self))
        return ranks

    def compute_cuts(self) -> np.ndarray:
        """Return every cut: row k holds each cluster's representative among k + 1 groups."""
        cuts = [np.arange(len(self))]
        for target, source in self.merges:
            cuts.append(np.where(cuts[-1] == source, target, cuts[-1]))
        return np.array(cuts[::-1])

    def rank_groups(self, groups: np.ndarray) -> np.ndarray:
        """Relabel `groups`, one label per cluster, from 1 by decreasing fraction of the pixels."""
        _, group_indices = np.unique(groups, return_inverse=True)
        order = np.argsort(-np.bincount(group_indices, self.fractions), kind="stable")
        return np.argsort(order)[group_indices] + 1


class ClusterStatistics(NamedTuple):
    """The input of `agglomerate_clusters`. The first axis of each field indexes the clusters."""

    centers: np.ndarray
    """(clusters, dimensions)"""
    fractions: np.ndarray
    cooccurrence: np.ndarray
    """(clusters, clusters): the count of neighboring pixel pairs. All 0 for tabular data."""
    is_isolated: np.ndarray
    """Whether a valley separates the cluster from all others. True for constant regions too."""
    is_constant_region: np.ndarray


def agglomerate_clusters(
    statistics: ClusterStatistics, hyperparameters: Hyperparameters
) -> tuple[np.ndarray, int]:
    """Merge clusters by the co-occurrence linkage.

    Return the `ClusterHierarchy.merges`, and the class count of the automatic cut.
    """
    linkage = _CooccurrenceLinkage(statistics, hyperparameters)
    merges, _ = _merge_clusters(statistics.centers.copy(), statistics.fractions.copy(), linkage)
    return merges, linkage.class_count or 1


def build_hierarchy_with_splits(
    merges: np.ndarray, split_cluster_ids: np.ndarray, fractions: np.ndarray
) -> ClusterHierarchy:
    """Return the tree that undoes hyperplane splits, last first, and then makes `merges`.

    `split_cluster_ids` is `HyperplaneSplits.cluster_ids`, which counts from 1.
    """
    return ClusterHierarchy(np.vstack([split_cluster_ids[::-1] - 1, merges]), fractions)


def build_ward_hierarchy(
    points: np.ndarray, cluster_indices: np.ndarray, cluster_count: int
) -> tuple[ClusterHierarchy, np.ndarray]:
    """Merge the clusters of unpadded (dimensions, n) `points` by Ward linkage.

    Return the tree, and the cost of each merge: the increase in within-cluster variance.
    """
    sizes = np.bincount(cluster_indices, minlength=cluster_count) + _WARD_PSEUDOCOUNT
    sums = np.array([np.bincount(cluster_indices, row, cluster_count) for row in points])
    centers = sums.T / sizes[:, None]
    fractions = sizes / sizes.sum()
    merges, costs = _merge_clusters(centers, fractions.copy(), _WardLinkage())
    return ClusterHierarchy(merges, fractions), costs


def cut_ward_hierarchy(
    hierarchy: ClusterHierarchy, costs: np.ndarray, max_cost: float
) -> np.ndarray:
    """Return each cluster's representative after the merges that cost at most `max_cost`."""
    return hierarchy.compute_cuts()[np.count_nonzero(costs > max_cost)]


class _Linkage(Protocol):
    """The rule by which `_merge_clusters` chooses merges."""

    def compute_costs(
        self, active_indices: np.ndarray, squared_distances: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """Return the cost of merging each pair of the active groups, or infinity to forbid it.

        The arguments and the square result cover only the groups in `active_indices`.
        """

    def record_merge(self, target: int, source: int) -> None:
        """Update the linkage's statistics after group `source` has merged into `target`."""


def _merge_clusters(
    centers: np.ndarray, weights: np.ndarray, linkage: _Linkage
) -> tuple[np.ndarray, np.ndarray]:
    """Merge the cheapest pair until one group remains, and return the merges and their costs.

    (clusters, dimensions) `centers` and `weights` are overwritten.
    """

    def compute_squared_distances(center: np.ndarray) -> np.ndarray:
        return ((centers - center) ** 2).sum(axis=1)

    squared_distances = np.array([compute_squared_distances(center) for center in centers])
    active_indices = np.arange(len(weights))
    merges, merge_costs = [], []
    while len(active_indices) > 1:
        costs = linkage.compute_costs(
            active_indices,
            squared_distances[np.ix_(active_indices, active_indices)],
            weights[active_indices],
        )
        row, column = np.unravel_index(costs.argmin(), costs.shape)
        pair = active_indices[[row, column]]
        target, source = sorted(pair, key=lambda index: -weights[index])
        merges.append((target, source))
        merge_costs.append(costs[row, column])

        centers[target] = np.average(centers[pair], axis=0, weights=weights[pair])
        weights[target] += weights[source]
        squared_distances[target] = compute_squared_distances(centers[target])
        squared_distances[:, target] = squared_distances[target]
        active_indices = active_indices[active_indices != source]
        linkage.record_merge(target, source)
    return np.array(merges, np.int64).reshape(-1, 2), np.array(merge_costs)


def _apply_ward_weights(dissimilarities: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Scale the entry of each pair with weights a and b by ab / (a + b)."""
    return dissimilarities * np.outer(weights, weights) / np.add.outer(weights, weights)


class _WardLinkage:
    """Ward's minimum variance criterion."""

    def compute_costs(
        self, active_indices: np.ndarray, squared_distances: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        costs = _apply_ward_weights(squared_distances, weights)
        np.fill_diagonal(costs, np.inf)
        return costs

    def record_merge(self, target: int, source: int) -> None:
        """Do nothing: the centers and weights determine the cost."""


class _CooccurrenceLinkage:
    """Ward's weight times the distance, divided by the spatial affinity of the two groups.

    Small, close clusters that are interleaved in the image merge first. Merges within a class
    precede all others. An isolated cluster remains a class however small it is, though smaller
    clusters may merge into it.
    """

    def __init__(self, statistics: ClusterStatistics, hyperparameters: Hyperparameters) -> None:
        self.class_count: int | None = None
        """The group count at the automatic cut, or None while merges within a class remain."""
        self._cooccurrence = statistics.cooccurrence.copy()
        self._is_isolated = statistics.is_isolated
        self._is_constant_region = statistics.is_constant_region.copy()
        self._hyperparameters = hyperparameters

    def compute_costs(
        self, active_indices: np.ndarray, squared_distances: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        distances = np.sqrt(squared_distances)
        affinities = self._compute_affinities(active_indices)
        costs = _apply_ward_weights(distances, weights) / affinities
        # The row is the target and the column is the source, which must be the smaller group.
        size_ranks = np.argsort(np.argsort(-weights, kind="stable"))
        costs[size_ranks[:, None] >= size_ranks] = np.inf

        if self.class_count is None:
            is_same_class = self._detect_same_class(active_indices, distances, affinities, costs)
            if is_same_class.any():
                costs[~is_same_class] = np.inf
            else:
                self.class_count = len(active_indices)
        return costs

    def record_merge(self, target: int, source: int) -> None:
        self._is_constant_region[target] &= self._is_constant_region[source]
        self._cooccurrence[target] += self._cooccurrence[source]
        self._cooccurrence[:, target] += self._cooccurrence[:, source]

    def _compute_affinities(self, active_indices: np.ndarray) -> np.ndarray:
        """Return the co-occurrence of each pair, normalized by that of each group with itself."""
        cooccurrence = self._cooccurrence[np.ix_(active_indices, active_indices)]
        if self._hyperparameters.constant_affinity is not None:
            return np.full(cooccurrence.shape, self._hyperparameters.constant_affinity)
        norms = np.sqrt(cooccurrence.diagonal().clip(min=1))
        return cooccurrence / np.outer(norms, norms) + _MIN_AFFINITY

    def _detect_same_class(
        self,
        active_indices: np.ndarray,
        distances: np.ndarray,
        affinities: np.ndarray,
        costs: np.ndarray,
    ) -> np.ndarray:
        """Return a mask of the (target, source) pairs that the automatic cut may merge."""
        is_cheap = costs < self._hyperparameters.max_merge_cost
        is_noise = (affinities > _MIN_NOISE_AFFINITY) & (distances < _MAX_NOISE_DISTANCE)
        is_source_isolated = self._is_isolated[active_indices]
        is_constant = self._is_constant_region[active_indices]
        is_padding = (is_constant | is_constant[:, None]) & (distances < _MAX_PADDING_DISTANCE)
        return (is_cheap & (is_noise | ~is_source_isolated)) | (is_padding & np.isfinite(costs))
