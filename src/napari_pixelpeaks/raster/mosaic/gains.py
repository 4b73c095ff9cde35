"""Gain compensation: a factor for each scene and band that makes overlapping scenes agree.

Each overlap gives a robust estimate of the log ratio of two scenes. The log gains are the
least-squares solution over the graph of overlaps. A vignette that all scenes share gives every
overlap in one direction the same ratio, which would compound into a trend across the mosaic. So
such a trend is kept only as far as the scenes' own intensities show it.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from napari_pixelpeaks.progress import report_progress
from napari_pixelpeaks.raster.mosaic.array import COMPLETE_PIXEL_PRIORITY, AlignedScene
from napari_pixelpeaks.raster.mosaic.grid import MosaicGrid
from napari_pixelpeaks.raster.windows import get_window_shape, intersect_windows

_NEIGHBOR_COUNT = 4
"""Each scene is compared with this many of the scenes that it overlaps most."""
_PATCH_SIDE_PIXELS = 48
_PATCHES_PER_SIDE = 3
_MIN_SAMPLE_PIXEL_COUNT = 32
_MIN_RANK_CORRELATION = 0.25
"""Below this in every channel, two scenes have different content, such as a cloud in one."""
_MIN_LOG_RATIO = 0.01
_MIN_OFFSET_FRACTION = 0.05
"""Offsets below this fraction of an overlap's standard deviation are not reported."""
_MAX_OFFSET_RESIDUAL_RATIO = 0.5
"""An offset is reported if it leaves less than this fraction of the residual of a gain."""
_MAX_TREND_TO_OVERLAP_RATIO = 1.25
"""A trend compounds if its range exceeds this multiple of a large log ratio of one overlap."""
_LARGE_LOG_RATIO_QUANTILE = 0.9
_MIN_CHAIN_STEP_COUNT = 1.5
"""Gains can compound only along an axis that spans more than one step between neighbors."""
_INTENSITY_QUANTILES = (0.1, 0.5, 0.9)
"""A true trend of the gains shows in each of these quantiles of the scenes."""


class OverlapDifferences(NamedTuple):
    """How scenes differ where they overlap."""

    gains: np.ndarray | None
    """(scenes, bands): the gains that make them agree, or None if they already do. The gain is 1
    for bands that are not compared, and for the first scene of each connected component."""
    offsets: np.ndarray
    """The absolute offset of each overlap and channel that one explains better than a gain."""


def compare_overlaps(
    grid: MosaicGrid, scenes_by_level: Sequence[Sequence[AlignedScene]], channels: Sequence[int]
) -> OverlapDifferences:
    """Read a sample of each overlap, and compare the scenes in the bands `channels`."""
    candidate_pairs = _select_overlapping_pairs(grid)
    pairs, log_ratios = [], []
    offsets: list[float] = []
    for pair_index, (first, second) in enumerate(candidate_pairs):
        report_progress("Comparing overlaps", pair_index, len(candidate_pairs))
        samples = _sample_overlap([(scenes[first], scenes[second]) for scenes in scenes_by_level])
        first_values, second_values = samples[:, list(channels)]
        if _are_correlated(first_values, second_values):
            pairs.append((first, second))
            ratios = list(map(_estimate_log_ratio, first_values, second_values, strict=True))
            log_ratios.append(ratios)
            offsets += map(_estimate_offset, first_values, second_values, ratios, strict=True)

    gains = None
    if np.any(log_ratios):
        log_gains = _fit_log_gains(
            grid, scenes_by_level, channels, np.array(pairs), np.array(log_ratios)
        )
        if np.abs(log_gains).max() > _MIN_LOG_RATIO:
            gains = np.ones((len(log_gains), scenes_by_level[0][0].band_count))
            gains[:, list(channels)] = np.exp(log_gains)
    return OverlapDifferences(gains, np.abs([offset for offset in offsets if offset]))


def _select_overlapping_pairs(grid: MosaicGrid) -> list[tuple[int, int]]:
    """Return the sorted (lower index, higher index) pairs of scenes to compare."""
    starts, stops = grid.scene_bounds[:, 0], grid.scene_bounds[:, 1]
    pairs = set()
    for scene_index, (start, stop) in enumerate(grid.scene_bounds):
        areas = (np.minimum(stops, stop) - np.maximum(starts, start)).clip(min=0).prod(axis=1)
        areas[scene_index] = 0
        neighbors = np.argsort(-areas, kind="stable")[:_NEIGHBOR_COUNT].tolist()
        if scene_index:
            # Include a preceding scene, or the dates of one tile would link only to each other.
            neighbors.append(int(areas[:scene_index].argmax()))
        for neighbor in neighbors:
            if areas[neighbor]:
                pairs.add((min(scene_index, neighbor), max(scene_index, neighbor)))
    return sorted(pairs)


def _sample_overlap(pair_by_level: Sequence[tuple[AlignedScene, AlignedScene]]) -> np.ndarray:
    """Return (2, bands, pixels) float64 values of pixels that are complete in both scenes.

    The sample is of the center plane, on the coarsest level whose overlap contains a full patch.
    """
    # If no level contains one, the loop ends on the finest.
    for first, second in reversed(pair_by_level):
        overlap = intersect_windows(first.window, second.window)
        if min(get_window_shape(overlap)) >= _PATCH_SIDE_PIXELS:
            break
    center_plane = tuple(slice(size // 2, size // 2 + 1) for size in first.leading_shape)
    samples = []
    for patch in itertools.product(*map(_select_patch_spans, overlap)):
        first_values, first_priorities = first.read_window((*center_plane, *patch))
        second_values, second_priorities = second.read_window((*center_plane, *patch))
        is_complete = np.minimum(first_priorities, second_priorities) == COMPLETE_PIXEL_PRIORITY
        samples.append(np.array([first_values, second_values], float)[..., is_complete])
    return np.concatenate(samples, axis=-1)


def _select_patch_spans(span: slice) -> list[slice]:
    """Return evenly spaced spans inside `span`, or `span` itself if it is short."""
    length = span.stop - span.start
    if length <= _PATCH_SIDE_PIXELS * _PATCHES_PER_SIDE:
        return [span]
    starts = [
        span.start + int((index + 0.5) * length / _PATCHES_PER_SIDE) - _PATCH_SIDE_PIXELS // 2
        for index in range(_PATCHES_PER_SIDE)
    ]
    return [slice(start, start + _PATCH_SIDE_PIXELS) for start in starts]


def _are_correlated(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether two (channels, pixels) samples are significantly correlated in any channel.

    They are not if the overlap is too small, constant, or covered by a cloud.
    """
    pixel_count = first.shape[1]
    if pixel_count < _MIN_SAMPLE_PIXEL_COUNT:
        return False
    threshold = max(_MIN_RANK_CORRELATION, 4 / np.sqrt(pixel_count))  # Four standard errors.
    return max(map(_compute_rank_correlation, first, second, strict=True)) >= threshold


def _compute_rank_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Return Spearman's correlation, or 0 if either sample is constant."""
    from scipy.stats import spearmanr  # Slow to import.

    return spearmanr(first, second).statistic if np.ptp(first) and np.ptp(second) else 0


def _estimate_log_ratio(first: np.ndarray, second: np.ndarray) -> float:
    """Estimate log(first / second) for one channel, or return 0 if it is not significant.

    The shortest-half (shorth) estimator ignores clouds and changes in up to half of the pixels.
    """
    is_positive = (first > 0) & (second > 0)
    negative_count = (np.minimum(first, second) < 0).sum()
    # A gain does not model signed values, such as decibels or a spectral index.
    if is_positive.sum() < max(_MIN_SAMPLE_PIXEL_COUNT, 4 * negative_count):
        return 0
    log_ratios = np.sort(np.log(first[is_positive] / second[is_positive]))
    half_count = len(log_ratios) // 2
    half_widths = log_ratios[half_count:] - log_ratios[:-half_count]
    shorth_width = half_widths.min()
    shorth_center = log_ratios[half_widths.argmin() + half_count // 2]
    # The position of the shortest half is noisy, so take the median of all values near it.
    inliers = log_ratios[np.abs(log_ratios - shorth_center) <= 2 * shorth_width]
    estimate = np.median(inliers)
    margin_of_error = 3 * shorth_width / np.sqrt(len(inliers))  # Three standard errors.
    return float(estimate) if abs(estimate) > max(_MIN_LOG_RATIO, margin_of_error) else 0


def _estimate_offset(first: np.ndarray, second: np.ndarray, log_ratio: float) -> float:
    """Estimate ``first - second`` for one channel, or return 0 if `log_ratio` fits as well."""
    offset = np.median(first - second)
    offset_residual = np.median(np.abs(first - second - offset))
    gain_residual = np.median(np.abs(first - second * np.exp(log_ratio)))
    is_better = offset_residual < _MAX_OFFSET_RESIDUAL_RATIO * gain_residual
    return float(offset) if is_better and abs(offset) > _MIN_OFFSET_FRACTION * first.std() else 0


def _fit_log_gains(
    grid: MosaicGrid,
    scenes_by_level: Sequence[Sequence[AlignedScene]],
    channels: Sequence[int],
    pairs: np.ndarray,
    log_ratios: np.ndarray,
) -> np.ndarray:
    """Return the (scenes, channels) log gains for the (pairs, channels) `log_ratios`.

    For each connected component, it solves the normal equations, which are the graph Laplacian,
    with the first scene fixed at 0. Then it removes any trend that compounds.
    """
    from scipy.sparse.csgraph import connected_components  # Slow to import.

    centers = grid.scene_bounds.mean(axis=1)
    incidence = np.zeros((len(pairs), len(centers)))
    np.put_along_axis(incidence, pairs, np.array([-1, 1]), axis=1)
    laplacian, right_sides = incidence.T @ incidence, incidence.T @ log_ratios
    _, component_labels = connected_components(laplacian != 0)
    large_ratios = np.quantile(np.abs(log_ratios), _LARGE_LOG_RATIO_QUANTILE, axis=0)
    steps = np.abs(incidence @ centers).max(axis=0)
    log_gains = np.zeros_like(right_sides)
    for component_label in np.unique(component_labels[pairs]):
        members = np.flatnonzero(component_labels == component_label)
        free = members[1:]
        log_gains[free] = np.linalg.solve(laplacian[np.ix_(free, free)], right_sides[free])

        positions = centers[members] - centers[members[0]]
        is_chain = np.ptp(positions, axis=0) > _MIN_CHAIN_STEP_COUNT * steps
        slopes = _fit_slopes(positions, log_gains[members]) * is_chain[:, None]
        is_compounding = (
            np.ptp(positions @ slopes, axis=0) > _MAX_TREND_TO_OVERLAP_RATIO * large_ratios
        )
        if not is_compounding.any():
            continue
        log_intensities = [
            _sample_log_intensities([scenes[index] for scenes in scenes_by_level], channels)
            for index in members.tolist()
        ]
        confirmed_slopes = slopes
        for log_quantiles in np.swapaxes(log_intensities, 0, 1):
            limits = _fit_slopes(positions, -log_quantiles)
            confirmed_slopes = confirmed_slopes.clip(limits.clip(max=0), limits.clip(min=0))
        log_gains[members] -= positions @ (slopes - confirmed_slopes) * is_compounding
    return log_gains.round(9)


def _fit_slopes(positions: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the (2, channels) slopes of (scenes, channels) `values` along Y and X.

    They are 0 for a channel that has a value which is not finite.
    """
    values = np.where(np.isfinite(values).all(axis=0), values, 0)
    deviations = positions - positions.mean(axis=0)
    # The cutoff ignores the jitter of the stage across a single row of scenes.
    return np.linalg.lstsq(deviations, values - values.mean(axis=0), rcond=0.01)[0]


def _sample_log_intensities(levels: Sequence[AlignedScene], channels: Sequence[int]) -> np.ndarray:
    """Return the (quantiles, channels) logs of one scene's positive values, or NaN if none are."""
    samples = _sample_overlap([(scene, scene) for scene in levels])[0, list(channels)]
    log_intensities = np.full((len(_INTENSITY_QUANTILES), len(channels)), np.nan)
    for channel_index, values in enumerate(samples):
        if (positive_values := values[values > 0]).size:
            quantiles = np.quantile(positive_values, _INTENSITY_QUANTILES)
            log_intensities[:, channel_index] = np.log(quantiles)
    return log_intensities
