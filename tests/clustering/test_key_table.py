"""The default preset's key table merges exactly, is bounded, and preserves the points' moments."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from napari_pixelpeaks.clustering.key_table import (
    MAX_MICROCLUSTERS,
    GridKeyTable,
    KeyGrid,
    compress_microclusters,
)
from napari_pixelpeaks.kernels.buffers import to_padded_points
from napari_pixelpeaks.limits import override_limits

SEEDS = st.integers(0, 2**32 - 1)


def build_microclusters(points, sample_points, rng):
    """Summarize `points` on a grid that is fitted to `sample_points`."""
    grid = KeyGrid.from_points(sample_points, rng)
    table = grid.build_key_table(to_padded_points(points))
    return compress_microclusters(grid.to_microclusters(table, np.zeros(len(points))))


@given(dimension_count=st.integers(1, 10), split_count=st.integers(2, 9), seed=SEEDS)
def test_merged_table_is_independent_of_chunking_and_order(dimension_count, split_count, seed):
    rng = np.random.default_rng(seed)
    points = rng.standard_t(2, (dimension_count, 3000)).astype(np.float32)
    with override_limits(max_grid_keys=700):
        grid = KeyGrid.from_points(points[:, :100], rng)
    expected = grid.build_key_table(to_padded_points(points))

    split_indices = np.sort(rng.integers(3000, size=split_count))
    chunks = np.split(rng.permutation(points, axis=1), split_indices, axis=1)
    tables = [grid.build_key_table(to_padded_points(chunk)) for chunk in chunks]
    while len(tables) > 1:
        first = tables.pop(rng.integers(len(tables)))
        second = tables.pop(rng.integers(len(tables)))
        tables.append(GridKeyTable.merge_tables(first, second))

    assert expected.counts.sum() == 3000
    assert len(expected.keys) <= 700
    assert (np.diff(expected.keys) > 0).all()
    np.testing.assert_equal(tuple(tables[0]), tuple(expected))


@given(dimension_count=st.integers(1, 10), seed=SEEDS)
def test_microclusters_preserve_mean_and_variance(dimension_count, seed):
    rng = np.random.default_rng(seed)
    mixing_matrix = rng.normal(0, 0.3, (dimension_count, dimension_count))
    points = mixing_matrix @ rng.normal(size=(dimension_count, 9000)) + 2
    microclusters = build_microclusters(points, points, rng)
    assert len(microclusters) <= MAX_MICROCLUSTERS
    np.testing.assert_allclose(microclusters.mean, points.mean(axis=1), atol=0.01)
    np.testing.assert_allclose(microclusters.covariance.diagonal(), points.var(axis=1), atol=0.02)


def test_points_far_outside_sample_range_get_separate_microclusters():
    rng = np.random.default_rng(0)
    inliers = rng.normal(size=(3, 5000))
    outliers = np.outer((1, 0, 0), (30, 100, 1000, 30_000))
    microclusters = build_microclusters(np.hstack([inliers, outliers]), inliers, rng)
    np.testing.assert_allclose(np.sort(microclusters.centers[0])[-4:], outliers[0], rtol=0.01)
