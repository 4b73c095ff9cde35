"""The paper preset against a direct implementation of Urruty, Djeraba and Simovici (2007).

As in the paper, `kappa` and `mu` are the partitions of the two bases: a cluster id for each point,
with 0 for unclassified.
"""

import itertools
from collections import Counter

import numpy as np
import pytest
from support.synthetic import compute_ari, make_region_image

import napari_pixelpeaks as pp
from napari_pixelpeaks.clustering.paper.bimodulation import (
    compute_bimodulation,
    compute_partition_distance,
)
from napari_pixelpeaks.clustering.paper.key_table import KeyPairTable


def find_mode_lengths(histogram):
    """Split recursively at the clearest significant valley. Return the bin count of each mode."""
    min_z_score = np.clip(0.45 * np.sqrt(histogram.sum()), 2.5, 4)
    best_score, valley = 0, None
    for width in (1, 3, 9):
        sums = np.convolve(histogram, np.ones(width))[width // 2 :][: len(histogram)]
        for index in range(1, len(histogram) - 1):
            peak = min(sums[:index].max(), sums[index + 1 :].max())
            depth, noise = peak - sums[index], np.sqrt(peak + sums[index])
            if depth <= min_z_score * noise:
                continue
            score = depth / noise * (depth / peak) ** 8
            if score > best_score:
                plateau_length = len(list(itertools.takewhile(sums[index].__eq__, sums[index:])))
                best_score, valley = score, index + (plateau_length - 1) // 2
    if valley is None:
        return [len(histogram)]
    return find_mode_lengths(histogram[:valley]) + find_mode_lengths(histogram[valley:])


def assign_intervals(bin_indices, bin_count, beta):
    """Return the paper's B(x, i), each point's interval id, and the quality of the projection."""
    histogram = np.bincount(bin_indices, minlength=bin_count + 2)
    histogram[0], histogram[-1] = histogram[1], histogram[-2]
    interval_ids, peak_heights = np.zeros(len(histogram), int), []
    for start, stop in itertools.pairwise(np.cumsum([0, *find_mode_lengths(histogram)])):
        peak = start + histogram[start:stop].argmax()
        peak_heights.append(histogram[peak])
        for slope, valley_height in (
            (range(peak, start - 1, -1), histogram[start : peak + 1].min()),
            (range(peak, stop), histogram[peak : stop + 1].min()),
        ):
            for index in slope:
                if histogram[index] < beta * histogram[peak] + (1 - beta) * valley_height:
                    break
                interval_ids[index] = len(peak_heights)
    return interval_ids[bin_indices], np.mean(peak_heights) * np.log(len(peak_heights))


def compute_primary_partition(bin_indices, bin_count, beta, projection_count, delta):
    """Return the primary clusters of one basis, from (projections, points) `bin_indices`."""
    interval_ids, qualities = zip(
        *(assign_intervals(row, bin_count, beta) for row in bin_indices), strict=True
    )
    best_rows = np.argsort(-np.array(qualities), kind="stable")[:projection_count]
    # The last field of a record is the most significant when the paper's file is sorted.
    records = list(zip(*np.array(interval_ids)[best_rows[::-1]].tolist(), strict=True))
    sizes = Counter(record for record in records if 0 not in record)
    frequent = sorted(record for record, size in sizes.items() if size >= delta * len(records))
    return np.array([frequent.index(record) + 1 if record in frequent else 0 for record in records])


def compute_reference_distance(kappa, mu):
    def sum_squared_sizes(labels):
        return sum(size**2 for size in Counter(labels).values())

    intersections = zip(kappa, mu, strict=True)
    return sum_squared_sizes(kappa) + sum_squared_sizes(mu) - 2 * sum_squared_sizes(intersections)


def bimodulate_partition(kappa, mu):
    """Return `kappa` with unclassified points assigned according to their cluster in `mu`."""
    contingency = np.zeros((kappa.max() + 1, mu.max() + 1), int)
    np.add.at(contingency, (kappa, mu), 1)
    result = kappa.copy()
    for column in range(1, mu.max() + 1):
        overlaps = {
            row: contingency[row, column]
            for row in range(1, len(contingency))
            if contingency[row, 1:].argmax() + 1 == column and contingency[row, column]
        }
        if 2 * contingency[0, column] > contingency[:, column].sum():
            target = result.max() + 1
        elif overlaps:
            target = max(overlaps, key=overlaps.get)
        else:
            continue
        candidate = np.where((result == 0) & (mu == column), target, result)
        if compute_reference_distance(candidate, mu) <= compute_reference_distance(result, mu):
            result = candidate
    return result


def expand_partition(points, kappa, epsilon):
    """Return `kappa` with each unclassified point assigned to the densest box that contains it."""
    result, best_densities = kappa.copy(), np.zeros(len(kappa))
    for cluster in range(1, kappa.max() + 1):
        members = points[kappa == cluster]
        low, high = members.min(axis=0), members.max(axis=0)
        density = len(members) / np.prod(high - low)
        is_in_range = (points >= low - abs(low) * epsilon) & (points <= high + abs(high) * epsilon)
        is_assigned = (kappa == 0) & is_in_range.all(axis=1) & (density > best_densities)
        result[is_assigned], best_densities[is_assigned] = cluster, density
    return result


def build_table(kappa, mu):
    """Return the table whose keys are the cluster ids, with zero-dimensional bounding boxes."""
    pairs, counts = np.unique((np.array(kappa) << 32) + mu, return_counts=True)
    empty_bounds = np.empty((len(pairs), 0))
    return KeyPairTable(pairs, counts, empty_bounds, empty_bounds)


def assert_same_partition(actual, expected):
    np.testing.assert_array_equal(actual.ravel() == 0, expected == 0)
    assert compute_ari(actual, expected) == 1


@pytest.mark.parametrize(("channel_count", "seed"), [(1, 0), (3, 1), (3, 2), (6, 3), (12, 4)])
def test_each_phase_matches_reference(channel_count, seed, small_limits):
    epsilon = 0.0625
    image, _ = make_region_image((64, 96), classes=5, channels=channel_count, noise=9, seed=seed)
    result = pp.segment(
        pp.Image(image, "YXC"), preset="paper", fit_pixels="all", seed=seed, epsilon=epsilon
    )
    points = image.reshape(-1, channel_count).astype(float)
    projections = result.fit.pixel_fit.projections
    coordinates = projections.directions @ (points * result.model.classifier.embedding.scale).T
    positions = (coordinates - projections.starts[:, None]) * projections.bins_per_unit[:, None]
    bin_indices = positions.clip(0, projections.bin_count + 1).astype(int)
    kappa, mu = (
        compute_primary_partition(
            basis_indices, projections.bin_count, beta=0.1, projection_count=5, delta=0.01
        )
        for basis_indices in np.split(bin_indices, 2)
    )
    bimodulated = bimodulate_partition(kappa, mu)
    expanded = expand_partition(points, bimodulated, epsilon)

    assert_same_partition(result.phases["primary"].compute(), kappa)
    initial_distance, final_distance = result.partition_distances
    assert initial_distance == compute_reference_distance(kappa, mu) >= final_distance
    assert_same_partition(result.phases["bimodulated"].compute(), bimodulated)
    assert_same_partition(result.phases["expanded"].compute(), expanded)
    np.testing.assert_array_equal(result.labels, result.phases["expanded"])
    for basis in np.split(projections.directions, 2):
        np.testing.assert_allclose(basis @ basis.T, np.eye(channel_count), atol=1e-6)


def test_each_phase_classifies_more_pixels_of_landsat_scene(data):
    path = data / "images" / "landsat7_olinda_L7_ETMs.tif"
    phases = pp.segment(path, preset="paper", fit_pixels="all").phases
    primary_count, bimodulated_count, expanded_count = (
        np.count_nonzero(phases[name]) for name in ("primary", "bimodulated", "expanded")
    )
    assert primary_count < bimodulated_count < expanded_count


def test_bimodulation_skips_move_that_increases_distance():
    table = build_table([2, 1, 0, 0, 2, 1, 2], [0, 2, 2, 2, 0, 1, 2])
    initial_distance, final_distance = compute_bimodulation(table, delta=0).partition_distances
    assert initial_distance == 16 >= final_distance


@pytest.mark.parametrize("seed", range(20))
def test_bimodulation_never_increases_distance(seed):
    kappa, mu = np.random.default_rng(seed).integers(0, 4, (2, 30))
    table = build_table(kappa, mu)
    initial_distance, final_distance = compute_bimodulation(table, delta=0).partition_distances
    assert compute_reference_distance(kappa, mu) == initial_distance >= final_distance


def test_partition_distance_does_not_overflow():
    assert compute_partition_distance(np.array([[2**40, 2**40]])) == 2**81


def test_blocks_with_color_and_position_have_80_dimensions():
    image, _ = make_region_image((64, 80), noise=1)
    result = pp.segment(image, preset="paper", block=4, position_weight=1)
    assert result.model.classifier.embedding.dimension_count == 80
    assert result.histograms.counts[0].sum() == 16 * 20
    blocks = result.labels.compute().reshape(16, 4, 20, 4)
    assert (blocks == blocks[:, :1, :, :1]).all()
