"""Random projections of points, and their histograms, which can be summed across tiles."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from napari_pixelpeaks.clustering.peaks import PeakInterval
from napari_pixelpeaks.kernels import simd
from napari_pixelpeaks.kernels.buffers import INVALID_POINT
from napari_pixelpeaks.kernels.jit import compile_kernel, inline_kernel
from napari_pixelpeaks.kernels.simd import LANE_COUNT
from napari_pixelpeaks.kernels.subsampling import sample_indices_evenly
from napari_pixelpeaks.validation import require_consistent

_RANGE_POINT_COUNT = 2048
"""Points from which the range of each projection is estimated."""
_RANGE_MARGIN = 0.25
"""The bins extend past each end of that range by this fraction of its length."""


@dataclass(frozen=True, eq=False)
class BinnedProjections:
    """Directions with equal-width bins along each. Bins 0 and `bin_count + 1` hold the tails."""

    directions: np.ndarray
    """(projections, dimensions) float32"""
    starts: np.ndarray
    """(projections,): the coordinate at which bin 0 would start if it had the common width."""
    bins_per_unit: np.ndarray
    """(projections,): the reciprocal of the bin width."""
    bin_count: int

    def __post_init__(self) -> None:
        require_consistent(
            len(self.directions) == len(self.starts) == len(self.bins_per_unit), "the bins"
        )

    @classmethod
    def from_points(
        cls,
        points: np.ndarray,
        directions: np.ndarray,
        bin_count: int,
        quantization_steps: np.ndarray,
    ) -> Self:
        """Choose bins that cover the central 99% of the valid, unpadded `points`, with a margin.

        `quantization_steps` is (dimensions, channels): the displacement for one step of each
        integer channel. A bin is an integer number of steps wide, as any other width would alias.
        """
        directions = np.ascontiguousarray(directions, np.float32)
        subsample = points[:, sample_indices_evenly(points.shape[1], _RANGE_POINT_COUNT)]
        coordinates = np.sort(directions @ subsample)
        tail_count = coordinates.shape[1] // 200
        low = coordinates[:, tail_count].astype(np.float64)
        high = coordinates[:, -1 - tail_count].astype(np.float64)
        # If nearly all points are equal the range is empty, but the others must still be resolved.
        extent = np.where(high > low, high - low, np.maximum(1e-3, np.abs(low) * 1e-3))
        bin_width = (1 + 2 * _RANGE_MARGIN) * extent / bin_count
        margin = _RANGE_MARGIN * extent
        if quantization_steps.any():
            step = np.abs(directions @ quantization_steps).max(axis=1).clip(min=1e-3 * bin_width)
            bin_width = np.ceil(bin_width / step) * step
            margin = (np.ceil(margin / step) + 0.5) * step
        starts = (low - margin - bin_width).astype(np.float32)
        return cls(directions, starts, (1 / bin_width).astype(np.float32), bin_count)

    def __getitem__(self, rows: list[int]) -> Self:
        return type(self)(
            self.directions[rows], self.starts[rows], self.bins_per_unit[rows], self.bin_count
        )

    def compute_histograms(self, points: np.ndarray) -> np.ndarray:
        """Return the (projections, bin_count + 2) int64 counts of the valid `points`."""
        counts = np.zeros((len(self.directions), 2, self.bin_count + 3), np.int64)
        _count_bins(points, self.directions, self.starts, self.bins_per_unit, counts)
        return counts.sum(axis=1)[:, :-1]


class Histograms(NamedTuple):
    """The histograms of a fit's projections, with their peaks."""

    counts: np.ndarray
    """(projections, bins). The first and last bins hold the tails."""
    intervals: list[list[PeakInterval]]
    """The peak intervals of each projection."""
    selected_rows: list[int]
    """The projections from which keys are built."""


def generate_orthonormal_basis(dimension_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return a random orthogonal matrix from the uniform (Haar) distribution."""
    orthogonal, triangular = np.linalg.qr(rng.standard_normal((dimension_count, dimension_count)))
    return (orthogonal * np.sign(triangular.diagonal())).T


def choose_bin_count(point_count: int) -> int:
    """Return a bin count by a square-root rule that gives the paper's 50 for 10,000 points."""
    return int(np.clip(np.sqrt(point_count) / 2, 24, 256))


@inline_kernel
def compute_bin_position(
    coordinate: simd.Vector, start: float, bins_per_unit: float, bin_count: int
) -> simd.Vector:
    """Return the fractional bin index of each lane of `coordinate`, clipped to the tail bins."""
    return simd.minimum(simd.maximum((coordinate - start) * bins_per_unit, 0), bin_count + 1)


@compile_kernel
def _count_bins(
    points: np.ndarray,
    directions: np.ndarray,
    starts: np.ndarray,
    bins_per_unit: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Add `points` to the (projections, 2, bin_count + 3) `counts`, whose last bin is nodata.

    Adjacent pixels often share a bin, so even and odd lanes have separate counters. That halves the
    chain of dependent increments.
    """
    bin_count = counts.shape[2] - 3
    bin_indices = np.empty((len(directions), LANE_COUNT), np.uint32)
    for offset in range(0, points.shape[1], LANE_COUNT):
        is_valid = simd.load(points, (0, offset)) < INVALID_POINT
        for projection in range(len(directions)):
            coordinate = simd.dot(directions, projection, points, offset)
            position = compute_bin_position(
                coordinate, starts[projection], bins_per_unit[projection], bin_count
            )
            simd.store(bin_indices, (projection, 0), simd.where(is_valid, position, bin_count + 2))
        for projection in range(len(directions)):
            even_counts, odd_counts = counts[projection, 0], counts[projection, 1]
            for lane_pair in range(LANE_COUNT // 2):
                even_counts[bin_indices[projection, 2 * lane_pair]] += 1
                odd_counts[bin_indices[projection, 2 * lane_pair + 1]] += 1
