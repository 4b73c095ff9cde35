"""The paper's primary clusters and their bimodulation, computed from the key table alone.

Bimodulation classifies points that one basis leaves unclassified by their cluster in the other.
It works on the contingency table of the two partitions, whose row and column 0 are unclassified.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_pixelpeaks.clustering.keys import lookup_keys
from napari_pixelpeaks.clustering.paper.bases import UNCLASSIFIED_KEY
from napari_pixelpeaks.clustering.paper.key_table import KeyPairTable
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.parameters import MAX_CLUSTERS
from napari_pixelpeaks.validation import require_consistent

type _MoveProposals = dict[int, int | None]
"""Maps a column to the row that would receive its unclassified points, or to None for a new row."""


@dataclass(frozen=True, eq=False)
class KeyClusterMap:
    """A mapping from keys to cluster ids."""

    keys: np.ndarray
    """Strictly increasing."""
    clusters: np.ndarray
    """The cluster id of each key."""

    def __post_init__(self) -> None:
        has_equal_lengths = len(self.keys) == len(self.clusters)
        is_in_range = ((self.clusters >= 0) & (self.clusters <= 2 * MAX_CLUSTERS)).all()
        is_sorted = (np.diff(self.keys) > 0).all()
        require_consistent(has_equal_lengths and is_in_range and is_sorted, "the keys")

    def lookup_clusters(self, keys: np.ndarray) -> np.ndarray:
        """Return the uint16 cluster id of each key, or 0 if it has none."""
        return lookup_keys(keys, self.keys, self.clusters)

    def relabel_clusters(self, id_mapping: np.ndarray) -> Self:
        """Return a copy in which cluster i has the id `id_mapping[i]`."""
        return type(self)(self.keys, id_mapping[self.clusters])


@dataclass(frozen=True, eq=False)
class BimodulationResult:
    """The clusters after bimodulation, as a function of a point's two keys."""

    primary: KeyClusterMap
    """Maps keys of the first basis to the primary clusters."""
    secondary: KeyClusterMap
    """Maps keys of the second basis, for points with no primary cluster."""
    partition_distances: tuple[int, int]
    """The distance between the partitions of the two bases, before and after bimodulation."""

    @property
    def cluster_count(self) -> int:
        """The highest cluster id."""
        return int(
            max(self.primary.clusters.max(initial=0), self.secondary.clusters.max(initial=0))
        )

    def lookup_clusters(self, first_keys: np.ndarray, second_keys: np.ndarray) -> np.ndarray:
        """Return the uint16 cluster id of each pair of keys, or 0 if it has none."""
        primary_ids = self.primary.lookup_clusters(first_keys)
        return np.where(primary_ids, primary_ids, self.secondary.lookup_clusters(second_keys))

    def relabel_clusters(self, id_mapping: np.ndarray) -> Self:
        """Return a copy in which cluster i has the id `id_mapping[i]`."""
        return type(self)(
            self.primary.relabel_clusters(id_mapping),
            self.secondary.relabel_clusters(id_mapping),
            self.partition_distances,
        )


def compute_bimodulation(table: KeyPairTable, delta: float) -> BimodulationResult:
    """Make a cluster of each key with at least the fraction `delta` of the points; bimodulate."""
    first_keys, second_keys = table.keys
    first_map = _select_frequent_keys(first_keys, table.counts, delta)
    second_map = _select_frequent_keys(second_keys, table.counts, delta)
    first_count, second_count = len(first_map.keys), len(second_map.keys)
    if not first_count and not second_count:
        raise InputError(
            f"No key has the fraction delta={delta:g} of the pixels, so there is no cluster. "
            "Lower delta, beta or n_projections."
        )

    # Each partition may gain a cluster for every cluster of the other.
    size = 1 + first_count + second_count
    contingency = np.zeros((size, size), np.int64)
    rows, columns = first_map.lookup_clusters(first_keys), second_map.lookup_clusters(second_keys)
    np.add.at(contingency, (rows, columns), table.counts)
    initial_distance = compute_partition_distance(contingency)

    first_proposals = _propose_moves(contingency, first_count)
    second_proposals = _propose_moves(contingency.T, second_count)
    target_rows = _apply_moves(contingency, first_proposals, first_count)
    # The moves of the second partition affect only the reported distance.
    _apply_moves(contingency.T, second_proposals, second_count)
    return BimodulationResult(
        primary=first_map,
        secondary=second_map.relabel_clusters(target_rows),
        partition_distances=(initial_distance, compute_partition_distance(contingency)),
    )


def compute_partition_distance(contingency: np.ndarray) -> int:
    """Return the Barthélemy-Monjardet distance of two partitions from their contingency table."""

    def sum_squares(sizes: np.ndarray) -> int:
        # Python integers cannot overflow.
        return sum(size**2 for size in sizes[sizes > 0].tolist())

    row_sums, column_sums = contingency.sum(axis=1), contingency.sum(axis=0)
    return sum_squares(row_sums) + sum_squares(column_sums) - 2 * sum_squares(contingency)


def _select_frequent_keys(keys: np.ndarray, counts: np.ndarray, delta: float) -> KeyClusterMap:
    """Give a cluster to each key with the fraction `delta` of the points, up to `MAX_CLUSTERS`."""
    unique_keys, inverse = np.unique(keys, return_inverse=True)
    sizes = np.where(unique_keys == UNCLASSIFIED_KEY, 0, np.bincount(inverse, counts))
    min_size = max(1, delta * counts.sum())
    largest_indices = np.argsort(-sizes, kind="stable")[:MAX_CLUSTERS]
    selected_indices = np.sort(largest_indices[sizes[largest_indices] >= min_size])
    return KeyClusterMap(unique_keys[selected_indices], np.arange(1, len(selected_indices) + 1))


def _propose_moves(contingency: np.ndarray, cluster_count: int) -> _MoveProposals:
    """Propose a target row for the unclassified points of some columns.

    Each of the `cluster_count` rows is a candidate for the column that it overlaps most, and the
    largest overlap is chosen. A column that is mostly unclassified gets a new row instead.
    """
    proposals: _MoveProposals = {}
    for row in range(1, cluster_count + 1):
        column = 1 + int(contingency[row, 1:].argmax())
        best_row = proposals.get(column)
        best_overlap = contingency[best_row, column] if best_row else 0
        if contingency[row, column] > best_overlap:
            proposals[column] = row
    is_mostly_unclassified = 2 * contingency[0, 1:] > contingency[:, 1:].sum(axis=0)
    for column in (np.flatnonzero(is_mostly_unclassified) + 1).tolist():
        proposals[column] = None
    return proposals


def _apply_moves(
    contingency: np.ndarray, proposals: _MoveProposals, cluster_count: int
) -> np.ndarray:
    """Apply to `contingency`, in place, the moves that do not increase the partition distance.

    Return the row that received the unclassified points of each column, or 0 if none did.
    """
    target_rows = np.zeros(len(contingency), np.int64)
    for column, proposed_row in sorted(proposals.items()):
        row = cluster_count + 1 if proposed_row is None else proposed_row
        moved_count = contingency[0, column]
        # The change in distance, divided by 2 * moved_count.
        size_difference = contingency[row].sum() - contingency[0].sum()
        distance_change = size_difference + moved_count - 2 * contingency[row, column]
        if moved_count and distance_change <= 0:
            contingency[row, column] += moved_count
            contingency[0, column] = 0
            target_rows[column] = row
            cluster_count = max(cluster_count, row)
    return target_rows
