"""The Ward tree of weighted clusters agrees with SciPy's tree of single points."""

import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage
from support.synthetic import compute_ari

from napari_pixelpeaks.clustering.agglomeration import build_ward_hierarchy, cut_ward_hierarchy


def test_ward_hierarchy_matches_scipy():
    points = np.random.default_rng(0).normal(size=(3, 30))
    hierarchy, _ = build_ward_hierarchy(points, np.arange(30), 30)
    expected_tree = linkage(points.T, "ward")
    cuts = hierarchy.compute_cuts()
    for group_count in range(2, 30):
        expected_groups = fcluster(expected_tree, group_count, "maxclust")
        assert compute_ari(cuts[group_count - 1], expected_groups) == 1


@pytest.mark.parametrize(("max_cost", "expected_count"), [(0, 4), (1, 2), (np.inf, 1)])
def test_ward_cut_makes_merges_up_to_max_cost(max_cost, expected_count):
    hierarchy, costs = build_ward_hierarchy(np.array([[0.0, 1, 10, 11]]), np.arange(4), 4)
    assert len(np.unique(cut_ward_hierarchy(hierarchy, costs, max_cost))) == expected_count
