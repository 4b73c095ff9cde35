"""Detection of significant valleys and peaks in a histogram, and the ranking of projections."""

import itertools
from typing import NamedTuple

import numpy as np

from napari_pixelpeaks.kernels.jit import compile_kernel

_MAX_INTERVAL_COMBINATIONS = 1 << 22
"""Keys are computed in float32, which is exact up to 2**24. Splits need part of that range."""
_SMOOTHING_RADII = (0, 1, 4)
"""Radii in bins of the moving sums that are searched. The wider ones find sparse peaks."""


class PeakInterval(NamedTuple):
    """The bins around a peak that belong to its cluster. Both ends are inclusive."""

    first_bin: int
    peak_bin: int
    last_bin: int


@compile_kernel
def find_best_valley(
    counts: np.ndarray, max_valley_ratio: float, min_side_count: float
) -> tuple[int, float]:
    """Return the bin and the score of the clearest valley. The score is 0 if there is none.

    A valley is at most `max_valley_ratio` times as high as the lower of the peaks on its two sides,
    lies significantly below it under Poisson noise, and has `min_side_count` points on each side.
    """
    bin_count = len(counts)
    cumulative = np.zeros(bin_count + 1)
    for index in range(bin_count):
        cumulative[index + 1] = cumulative[index] + counts[index]
    total_count = cumulative[bin_count]
    # A few dozen points can never reach 4 standard deviations.
    min_z_score = min(4.0, max(2.5, 0.45 * np.sqrt(total_count)))

    smoothed, suffix_maxima = np.empty(bin_count), np.zeros(bin_count + 1)
    best_bin, best_score = 0, 0.0
    for radius in _SMOOTHING_RADII:
        for index in range(bin_count - 1, -1, -1):
            start, stop = max(0, index - radius), min(bin_count, index + radius + 1)
            smoothed[index] = cumulative[stop] - cumulative[start]
            suffix_maxima[index] = max(smoothed[index], suffix_maxima[index + 1])
        prefix_maximum = 0.0
        for index in range(bin_count):
            peak, valley = min(prefix_maximum, suffix_maxima[index + 1]), smoothed[index]
            prefix_maximum = max(prefix_maximum, valley)
            if min(cumulative[index], total_count - cumulative[index]) < min_side_count:
                continue
            depth = peak - valley
            if valley <= max_valley_ratio * peak and depth > min_z_score * np.sqrt(peak + valley):
                # Relative depth dominates, as a split at a shallow valley cuts through a cluster.
                score = depth / np.sqrt(peak + valley) * (depth / peak) ** 8
                if score > best_score:
                    plateau_end = index
                    while plateau_end + 1 < bin_count and smoothed[plateau_end + 1] == valley:
                        plateau_end += 1
                    best_bin, best_score = (index + plateau_end) // 2, score
    return best_bin, best_score


def find_valleys(counts: np.ndarray) -> list[int]:
    """Return the bins of all significant valleys, in order, by recursive bisection."""
    valley, score = find_best_valley(counts.astype(float), 1.0, 0.0)
    if not score:
        return []
    upper_valleys = [valley + offset for offset in find_valleys(counts[valley:])]
    return [*find_valleys(counts[:valley]), valley, *upper_valleys]


def find_peak_intervals(counts: np.ndarray, beta: float) -> list[PeakInterval]:
    """Return the interval around each peak. A valley's bin belongs to the peak after it.

    On each side, the interval has the consecutive bins whose height above that side's valley is at
    least the fraction `beta` of the peak's.
    """
    # A long tail accumulates in the first or last bin, which must not count as a peak.
    counts = np.concatenate([counts[1:2], counts[1:-1], counts[-2:-1]])
    intervals = []
    for start, stop in itertools.pairwise([0, *find_valleys(counts), len(counts)]):
        peak = start + int(counts[start:stop].argmax())
        lower_count = _count_bins_above_threshold(counts[start : peak + 1][::-1], beta)
        upper_count = _count_bins_above_threshold(counts[peak : stop + 1], beta)
        first_bin, last_bin = peak - lower_count + 1, min(peak + upper_count, stop) - 1
        intervals.append(PeakInterval(first_bin, peak, last_bin))
    return intervals


def select_best_projections(
    counts: np.ndarray, intervals: list[list[PeakInterval]], max_count: int
) -> list[int]:
    """Return the rows of up to `max_count` histograms, best first, as far as they fit in a key."""
    scores = np.array(list(map(_score_projection, counts, intervals, strict=True)))
    best_rows = np.argsort(-scores, kind="stable")[:max_count]
    combination_counts = np.cumprod([float(len(intervals[row])) for row in best_rows])
    return best_rows[combination_counts <= _MAX_INTERVAL_COMBINATIONS].tolist()


def _count_bins_above_threshold(slope: np.ndarray, beta: float) -> int:
    """Count the leading bins of `slope`, which starts at a peak, that stay above the threshold."""
    valley = slope.min()
    is_below = slope < valley + beta * (slope[0] - valley)
    return int(is_below.argmax()) if is_below.any() else len(slope)


def _score_projection(counts: np.ndarray, intervals: list[PeakInterval]) -> float:
    """Return the paper's score: the mean peak height times the logarithm of the peak count."""
    peak_heights = [counts[interval.peak_bin] for interval in intervals]
    return float(np.mean(peak_heights) * np.log(len(intervals)))
