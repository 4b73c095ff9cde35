"""Divisive clustering of microclusters at the valleys of one-dimensional histograms."""

from collections import deque

import numpy as np

from napari_pixelpeaks.clustering.histograms import generate_orthonormal_basis
from napari_pixelpeaks.clustering.microclusters import Microclusters, partition_kd_tree
from napari_pixelpeaks.clustering.peaks import find_best_valley
from napari_pixelpeaks.kernels.jit import compile_kernel
from napari_pixelpeaks.parameters import MAX_CLUSTERS

MAX_CLEAR_VALLEY_RATIO = 0.1
"""A clear valley, one that is nearly empty, is at most this fraction of the lower adjacent peak."""

_MIN_SHALLOW_SPLIT_FRACTION = 0.005
"""Tails have many spurious modes, so a smaller fraction of the points needs a clear valley."""
_DEFAULT_MAX_BIN_COUNT = 128
_MAX_ANCHOR_COUNT = 32
"""Anchors are reference points that define additional projections."""
_ANCHOR_WEIGHT_EXPONENT = 0.25
"""So low that rare groups far from the rest are the first to get an anchor."""
_LINEAR_RANGE = 4.0
"""Bins are about equal up to this many standard deviations, and then widen logarithmically."""
_KERNEL_RADIUS_STANDARD_DEVIATIONS = 2.5
"""A microcluster is spread this far each way, which suffices to overlap the adjacent ones."""


def split_at_valleys(
    microclusters: Microclusters,
    max_valley_ratio: float,
    min_pixel_count: float,
    max_bin_count: int | None,
    rng: np.random.Generator,
) -> np.ndarray:
    """Split recursively at the clearest valley, and return the group index of each microcluster.

    Each side of a split has at least `min_pixel_count` points, and its valley is at most
    `max_valley_ratio` times as high as the lower peak. The search is breadth-first, and stops at
    `MAX_CLUSTERS` groups.
    """
    groups = np.zeros(len(microclusters), int)
    group_count = 1
    pending_groups = deque([0])
    while pending_groups and group_count < MAX_CLUSTERS:
        group = pending_groups.popleft()
        member_indices = np.flatnonzero(groups == group)
        members = microclusters[member_indices]
        if len(members) < 2 or members.total_count < 2 * min_pixel_count:
            continue
        coordinates, radii = _project_microclusters(members, rng)
        is_moved = _split_at_best_valley(
            coordinates,
            radii,
            members.counts,
            max_bin_count or _DEFAULT_MAX_BIN_COUNT,
            max_valley_ratio,
            min_pixel_count,
            _MIN_SHALLOW_SPLIT_FRACTION * microclusters.total_count,
        )
        if is_moved.any() and not is_moved.all():
            groups[member_indices[is_moved]] = group_count
            pending_groups += [group, group_count]
            group_count += 1
    return groups


def _project_microclusters(
    microclusters: Microclusters, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (projections, n) coordinates of the microclusters, and their kernel radii.

    The projections are onto the principal axes, onto random axes, toward each anchor, and the
    distance from each anchor. Random axes miss a rare group in many dimensions, and every linear
    projection misses a group that lies in a concavity of the rest.
    """
    dimension_count = microclusters.dimension_count
    whitening = _fit_whitening(microclusters)
    whitened = whitening @ (microclusters.centers - microclusters.median[:, None])
    anchors = _select_anchors(whitened, microclusters.counts)

    directions = np.vstack(
        [np.eye(dimension_count), generate_orthonormal_basis(dimension_count, rng), anchors]
    )
    directions /= np.linalg.norm(directions, axis=1, keepdims=True) + 1e-300
    linear_variances = (directions @ whitening) ** 2 @ microclusters.variances

    squared_norm_sums = (anchors**2).sum(axis=1)[:, None] + (whitened**2).sum(axis=0)
    anchor_distances = np.sqrt((squared_norm_sums - 2 * anchors @ whitened).clip(min=0))
    radial_variances = np.tile(linear_variances[:dimension_count].mean(axis=0), (len(anchors), 1))

    coordinates = np.vstack([directions @ whitened, anchor_distances])
    variances = np.vstack([linear_variances, radial_variances])
    # The derivative of the arcsinh transform scales the standard deviations.
    standard_deviations = np.sqrt(variances / (_LINEAR_RANGE**2 + coordinates**2))
    radii = _KERNEL_RADIUS_STANDARD_DEVIATIONS * standard_deviations
    return np.arcsinh(coordinates / _LINEAR_RANGE), radii


def _fit_whitening(microclusters: Microclusters) -> np.ndarray:
    """Return the inliers' PCA whitening matrix, under which dull and bright colors count alike."""
    distances = microclusters.compute_distances(microclusters.median)
    inliers = microclusters[distances <= 2 * microclusters.compute_quantile(distances, 0.98)]
    variances, axes = np.linalg.eigh(inliers.covariance)
    return axes.T / np.sqrt(variances + 1e-3 * variances[-1] + 1e-14)[:, None]


def _select_anchors(points: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the (anchors, dimensions) centroids of a k-d tree partition of `points`."""
    anchor_count = min(_MAX_ANCHOR_COUNT, len(counts))
    groups = partition_kd_tree(
        np.arcsinh(points / _LINEAR_RANGE), counts, anchor_count, _ANCHOR_WEIGHT_EXPONENT
    )
    return Microclusters(points, np.zeros_like(points), counts).merge_groups(groups).centers.T


@compile_kernel
def _split_at_best_valley(
    coordinates: np.ndarray,
    radii: np.ndarray,
    counts: np.ndarray,
    max_bin_count: int,
    max_valley_ratio: float,
    min_pixel_count: float,
    min_shallow_pixel_count: float,
) -> np.ndarray:
    """Return a mask of the microclusters above the best valley of any projection, if there is one.

    A side with fewer than `min_shallow_pixel_count` points needs a clear valley.
    """
    bin_count = max(4, min(max_bin_count, int(4 * np.sqrt(counts.sum()))))
    best_score, is_above = 0.0, np.zeros(len(counts), np.bool_)
    for projection in range(len(coordinates)):
        low, high = coordinates[projection].min(), coordinates[projection].max()
        bin_width = max(high - low, 1e-9) / (bin_count - 1)
        positions = (coordinates[projection] - low) / bin_width + 0.5
        histogram = _compute_histogram(positions, radii[projection] / bin_width, counts, bin_count)
        for max_ratio, min_side_count in (
            (max_valley_ratio, max(min_pixel_count, min_shallow_pixel_count)),
            (min(max_valley_ratio, MAX_CLEAR_VALLEY_RATIO), min_pixel_count),
        ):
            valley, score = find_best_valley(histogram, max_ratio, min_side_count)
            if score > best_score:
                best_score, is_above = score, positions > valley + 0.5
    return is_above


@compile_kernel
def _compute_histogram(
    positions: np.ndarray, radii: np.ndarray, counts: np.ndarray, bin_count: int
) -> np.ndarray:
    """Spread each count evenly over the bins within its radius, by a difference array."""
    differences = np.zeros(bin_count + 1)
    for index in range(len(positions)):
        first_bin = np.floor(positions[index] - radii[index])
        last_bin = np.floor(positions[index] + radii[index])
        height = counts[index] / (last_bin - first_bin + 1)
        differences[int(max(first_bin, 0))] += height
        differences[int(min(last_bin + 1, bin_count))] -= height
    return np.maximum(np.cumsum(differences[:-1]), 0)
