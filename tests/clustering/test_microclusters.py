"""The k-d tree partition by which microclusters are merged."""

import numpy as np

from napari_pixelpeaks.clustering.microclusters import partition_kd_tree

POINTS = np.array([[0, 1, 2, 3, 100, 110], [0, 9, 0, 9, 0, 0]])


def test_kd_tree_splits_highest_variance_group_at_mean():
    groups = partition_kd_tree(POINTS, np.ones(6), max_group_count=4, weight_exponent=1)
    members = {tuple(np.flatnonzero(groups == group)) for group in range(4)}
    assert members == {(0, 2), (1, 3), (4,), (5,)}


def test_kd_tree_does_not_split_identical_points():
    groups = partition_kd_tree(POINTS[1:], np.ones(6), max_group_count=9, weight_exponent=1)
    assert len(set(groups)) == 2
