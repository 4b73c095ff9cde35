"""The paper's keys: the combination of peak intervals that a point has along one basis."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_pixelpeaks.clustering.histograms import BinnedProjections, compute_bin_position
from napari_pixelpeaks.clustering.keys import NODATA_KEY
from napari_pixelpeaks.clustering.peaks import PeakInterval
from napari_pixelpeaks.clustering.splits import NO_SPLITS, HyperplaneSplits, apply_splits
from napari_pixelpeaks.kernels import simd
from napari_pixelpeaks.kernels.buffers import INVALID_POINT
from napari_pixelpeaks.kernels.jit import compile_kernel
from napari_pixelpeaks.kernels.simd import LANE_COUNT
from napari_pixelpeaks.validation import has_matrix_shape, require_consistent

UNCLASSIFIED_KEY = 0
"""The key of a point that lies outside every interval of some projection."""

# The columns of `ProjectionBasis.intervals`.
_PROJECTION, _FIRST_BIN, _LAST_BIN, _KEY_INCREMENT = range(4)


@dataclass(frozen=True, eq=False)
class ProjectionBasis:
    """The selected projections of one orthonormal basis, with their peak intervals.

    A point's key is 1 plus a mixed-radix number, whose digits are the indices of its intervals.
    """

    projections: BinnedProjections
    intervals: np.ndarray
    """(intervals, 4) int64: projection index, first bin, last bin, and increment of the key."""
    splits: HyperplaneSplits = NO_SPLITS
    """Further divide the points of some keys. Their cluster ids are keys."""

    def __post_init__(self) -> None:
        interval_count = len(self.intervals)
        require_consistent(
            has_matrix_shape(self.intervals, interval_count, 4) and interval_count > 0,
            "the intervals",
        )
        directions, normals = self.projections.directions, self.splits.directions
        projection_indices = np.unique(self.intervals[:, _PROJECTION])
        require_consistent(
            np.array_equal(projection_indices, range(len(directions))), "the projections"
        )
        require_consistent(
            has_matrix_shape(normals, len(normals), directions.shape[1]), "the directions"
        )

    @classmethod
    def from_intervals(
        cls, projections: BinnedProjections, intervals: list[list[PeakInterval]]
    ) -> Self:
        """Build a basis from the list of peak intervals of each projection."""
        rows, radix = [], 1
        for projection, projection_intervals in enumerate(intervals):
            for digit, interval in enumerate(projection_intervals):
                rows.append((projection, interval.first_bin, interval.last_bin, digit * radix))
            radix *= len(projection_intervals)
        return cls(projections, np.array(rows, np.int64))

    @property
    def unused_key(self) -> int:
        """A key above all those that the intervals can produce."""
        return 2 * int(self.intervals[:, _KEY_INCREMENT].max()) + 2

    def compute_keys(self, points: np.ndarray) -> np.ndarray:
        """Return the int32 key of each point, which may be `UNCLASSIFIED_KEY` or `NODATA_KEY`."""
        keys = np.empty(points.shape[1], np.int32)
        _compute_keys(
            points,
            self.projections.directions,
            self.projections.starts,
            self.projections.bins_per_unit,
            self.projections.bin_count,
            self.intervals,
            self.splits.directions,
            self.splits.thresholds,
            self.splits.cluster_ids,
            keys,
        )
        return keys


@compile_kernel
def _compute_keys(
    points: np.ndarray,
    directions: np.ndarray,
    starts: np.ndarray,
    bins_per_unit: np.ndarray,
    bin_count: int,
    intervals: np.ndarray,
    split_directions: np.ndarray,
    split_thresholds: np.ndarray,
    split_keys: np.ndarray,
    keys: np.ndarray,
) -> None:
    """Write the key of each point to `keys`. `intervals` must be grouped by projection."""
    for offset in range(0, points.shape[1], LANE_COUNT):
        key, match_count, position = simd.broadcast(1), simd.broadcast(0), simd.broadcast(0)
        for row in range(len(intervals)):
            projection = intervals[row, _PROJECTION]
            if row == 0 or projection != intervals[row - 1, _PROJECTION]:
                coordinate = simd.dot(directions, projection, points, offset)
                position = compute_bin_position(
                    coordinate, starts[projection], bins_per_unit[projection], bin_count
                )
            first_bin, last_bin = intervals[row, _FIRST_BIN], intervals[row, _LAST_BIN]
            is_match = (position >= first_bin) & (position < last_bin + 1)
            key = key + simd.where(is_match, intervals[row, _KEY_INCREMENT], 0)
            match_count = match_count + simd.where(is_match, 1, 0)
        key = simd.where(match_count == len(directions), key, UNCLASSIFIED_KEY)
        key = apply_splits(key, split_directions, split_thresholds, split_keys, points, offset)
        is_valid = simd.load(points, (0, offset)) < INVALID_POINT
        simd.store(keys, (offset,), simd.where(is_valid, key, NODATA_KEY))
