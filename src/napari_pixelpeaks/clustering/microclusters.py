"""Microclusters: the bounded, weighted summary of all points on which clusters are fitted."""

import functools
import heapq
from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_pixelpeaks.kernels.jit import compile_kernel
from napari_pixelpeaks.validation import require_consistent

_MIN_SPLIT_VARIANCE = 1e-18
"""A smaller variance is rounding error, and a split at the mean would leave one side empty."""


@dataclass(frozen=True, eq=False)
class Microclusters:
    """Small groups of points, each reduced to its count, mean and per-axis variance.

    Indexing selects microclusters, and `+` concatenates them. The statistics weight each
    microcluster by its count.
    """

    centers: np.ndarray
    """(dimensions, n): the mean of the points of each microcluster."""
    variances: np.ndarray
    """(dimensions, n): their variance along each axis."""
    counts: np.ndarray
    """(n,) floats: the number of points."""

    def __post_init__(self) -> None:
        shape = self.centers.shape
        require_consistent(
            shape == self.variances.shape and shape[1:] == self.counts.shape, "the microclusters"
        )

    @classmethod
    def from_points(cls, points: np.ndarray) -> Self:
        """Make one microcluster of each of the unpadded (dimensions, n) `points`."""
        return cls(points, np.zeros_like(points), np.ones(points.shape[1]))

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, index: slice | np.ndarray) -> Self:
        return type(self)(self.centers[:, index], self.variances[:, index], self.counts[index])

    def __add__(self, other: Self) -> Self:
        return type(self)(
            np.hstack([self.centers, other.centers]),
            np.hstack([self.variances, other.variances]),
            np.hstack([self.counts, other.counts]),
        )

    @property
    def dimension_count(self) -> int:
        """The number of coordinates of a point."""
        return len(self.centers)

    @functools.cached_property
    def total_count(self) -> float:
        """The number of points in all microclusters."""
        return float(self.counts.sum())

    @functools.cached_property
    def mean(self) -> np.ndarray:
        """(dimensions,): the mean of all points."""
        return self.centers @ self.counts / self.total_count

    @functools.cached_property
    def median(self) -> np.ndarray:
        """(dimensions,): the median of the centers along each axis."""
        return np.array([self.compute_quantile(row, 0.5) for row in self.centers])

    @functools.cached_property
    def covariance(self) -> np.ndarray:
        """(dimensions, dimensions): the covariance between plus that within the microclusters."""
        offsets = self.centers - self.mean[:, None]
        between_scatter = (offsets * self.counts) @ offsets.T
        within_scatter = np.diag(self.variances @ self.counts)
        return (between_scatter + within_scatter) / self.total_count

    def compute_distances(self, point: np.ndarray) -> np.ndarray:
        """Return the Euclidean distance of each center from `point`."""
        return np.linalg.norm(self.centers - point[:, None], axis=0)

    def compute_quantile(self, values: np.ndarray, quantile: float) -> float:
        """Return a weighted quantile of `values`, which has one entry per microcluster."""
        order = np.argsort(values)
        rank = np.searchsorted(np.cumsum(self.counts[order]), quantile * self.total_count)
        return values[order[rank]]

    def merge_groups(self, groups: np.ndarray) -> Self:
        """Return one microcluster per group. `groups` must use every index from 0 to its max."""
        counts = np.bincount(groups, self.counts)

        def compute_group_means(values: np.ndarray) -> np.ndarray:
            return np.array([np.bincount(groups, row * self.counts) for row in values]) / counts

        centers = compute_group_means(self.centers)
        variances = compute_group_means(self.variances + (self.centers - centers[:, groups]) ** 2)
        return type(self)(centers, variances, counts)


def partition_kd_tree(
    points: np.ndarray, weights: np.ndarray, max_group_count: int, weight_exponent: float
) -> np.ndarray:
    """Partition unpadded (dimensions, n) `points` by a k-d tree, and return their group indices.

    Each split is at the mean of the group and axis with the largest
    `variance * weight**weight_exponent`. An exponent of 1 explains the most variance, and a smaller
    one favors rare groups. There are fewer than `max_group_count` groups if none can be split.
    """
    rows = np.array(points.T, float, order="C")
    return _partition_rows(rows, weights.astype(float), max_group_count, float(weight_exponent))


@compile_kernel
def _partition_rows(
    rows: np.ndarray, weights: np.ndarray, max_group_count: int, weight_exponent: float
) -> np.ndarray:
    """Return the group index of each row. A heap holds the best split of every group."""
    order = np.arange(len(rows))  # Each group is a contiguous range of this permutation.
    groups = np.zeros(len(rows), np.int64)
    heap = [_find_best_split(rows, weights, order, 0, len(rows), weight_exponent)]
    while len(heap) < max_group_count and heap[0][0] < 0:
        _, start, stop, axis, threshold = heapq.heappop(heap)
        boundary = start
        for index in range(start, stop):
            if rows[order[index], axis] < threshold:
                order[index], order[boundary] = order[boundary], order[index]
                boundary += 1
        for index in range(boundary, stop):
            groups[order[index]] = len(heap) + 1
        lower_split = _find_best_split(rows, weights, order, start, boundary, weight_exponent)
        upper_split = _find_best_split(rows, weights, order, boundary, stop, weight_exponent)
        heapq.heappush(heap, lower_split)
        heapq.heappush(heap, upper_split)
    return groups


@compile_kernel
def _find_best_split(
    rows: np.ndarray,
    weights: np.ndarray,
    order: np.ndarray,
    start: int,
    stop: int,
    weight_exponent: float,
) -> tuple[float, int, int, int, float]:
    """Return the heap entry (-priority, start, stop, axis, threshold) of `order[start:stop]`."""
    origin = rows[order[start]]  # Offsets from a member avoid catastrophic cancellation.
    total_weight = 0.0
    sums, squared_sums = np.zeros(len(origin)), np.zeros(len(origin))
    for row in order[start:stop]:
        total_weight += weights[row]
        for axis in range(len(origin)):
            offset = rows[row, axis] - origin[axis]
            sums[axis] += weights[row] * offset
            squared_sums[axis] += weights[row] * offset**2
    max_variance, best_axis = 0.0, 0
    for axis in range(len(origin)):
        variance = squared_sums[axis] / total_weight - (sums[axis] / total_weight) ** 2
        if variance > max_variance and variance > _MIN_SPLIT_VARIANCE:
            max_variance, best_axis = variance, axis
    priority = max_variance * total_weight**weight_exponent
    return -priority, start, stop, best_axis, origin[best_axis] + sums[best_axis] / total_weight
