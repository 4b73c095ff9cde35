"""How edits preserve class names, colors and codes, on a hierarchy of six clusters."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from napari_pixelpeaks.clustering.agglomeration import ClusterHierarchy
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.model.legend import Legend
from napari_pixelpeaks.raster.class_info import ClassInfo

# Three pairs, which join in the order (4, 5), (2, 3), (0, 1). Then the last two pairs join.
MERGES = np.array([(4, 5), (2, 3), (0, 1), (2, 4), (0, 2)])
HIERARCHY = ClusterHierarchy(MERGES, np.array([0.35, 0.1, 0.25, 0.08, 0.17, 0.05]))
PAIR_LEGEND = Legend.from_groups(HIERARCHY, np.array([0, 0, 2, 2, 4, 4]))


def get_cluster_class(legend, cluster):
    return legend.classes[legend.cluster_classes[cluster] - 1]


def get_partition(legend):
    return {
        tuple(np.flatnonzero(legend.cluster_classes == label).tolist())
        for label in legend.cluster_classes
    }


def test_new_code_does_not_affect_other_classes():
    assert PAIR_LEGEND.style_class(1, 80, None).cluster_codes.tolist() == [80, 80, 2, 2, 3, 3]


def test_unpinned_class_yields_its_code_and_color():
    legend = PAIR_LEGEND.style_class(3, 1, PAIR_LEGEND.classes[1].color)
    assert legend.cluster_codes.tolist() == [3, 3, 2, 2, 1, 1]
    assert get_cluster_class(legend, 4).color == PAIR_LEGEND.classes[1].color
    assert len({info.color for info in legend.classes}) == 3


def test_code_of_pinned_class_is_rejected():
    with pytest.raises(InputError, match="80 belongs to 'water'"):
        PAIR_LEGEND.rename_class(1, "water").style_class("water", 80, None).style_class(2, 80, None)


def test_integer_key_is_code_not_index():
    with pytest.raises(InputError, match="among 2, 3, 80"):
        PAIR_LEGEND.style_class(1, 80, None).split_class(1)


@pytest.mark.parametrize(
    ("text", "color"),
    [("#1F78B4", "#1f78b4"), ("#abc", "#aabbcc"), (" Red ", "#ff0000"), ("1F78B4", "#1f78b4"),
     ("rgb(1, 2, 3)", "#010203"), ("#010203ff", "#010203")],
)  # fmt: skip
def test_color_is_normalized(text, color):
    assert PAIR_LEGEND.style_class(1, None, text).classes[0].color == color


@pytest.mark.parametrize("color", ["", "reddish", "#12", "#01020380", "rgb(300,0,0)", 5, (1, 2, 3)])
def test_invalid_color_is_rejected(color):
    with pytest.raises(InputError, match="color"):
        PAIR_LEGEND.style_class(1, None, color)


@pytest.mark.parametrize("code", [0, -1, 65536, 2.5, "7", True])
def test_invalid_code_is_rejected(code):
    with pytest.raises(InputError, match="from 1 to 65535"):
        PAIR_LEGEND.style_class(1, code, None)


def test_named_class_is_unchanged_by_edits_of_others():
    named = PAIR_LEGEND.rename_class(3, "sand")
    for edited in (named.merge_classes([1, 2]), named.split_class(1), named.cut_hierarchy(5)):
        assert get_cluster_class(edited, 4) == get_cluster_class(named, 4)
    assert named.merge_classes([1, 2]).codes.tolist() == [1, 3]


def test_pinned_class_passes_to_majority_overlap():
    named = PAIR_LEGEND.rename_class(2, "wood").rename_class(3, "sand")
    assert [info.name for info in named.cut_hierarchy(2).classes] == ["Class 1", "wood"]
    assert [info.name for info in named.cut_hierarchy(1).classes] == ["Class 1"]
    for divided in (named.cut_hierarchy(6), named.split_class("wood")):
        assert get_cluster_class(divided, 2) == get_cluster_class(named, 2)
        assert get_cluster_class(divided, 3).name.startswith("Class")


def test_merge_keeps_largest_named_class():
    named = PAIR_LEGEND.style_class(1, 80, None).rename_class(3, "sand").rename_class(2, "wood")
    assert named.merge_classes(["sand", 80, "wood"]).classes == (get_cluster_class(named, 2),)


def test_merge_persists_through_cuts():
    merged = PAIR_LEGEND.merge_classes([1, 3])
    assert get_partition(merged.cut_hierarchy(2)) == get_partition(merged)
    assert get_partition(merged.cut_hierarchy(3)) == {(0, 1, 4, 5), (2,), (3,)}
    assert get_partition(merged.cut_hierarchy(1).cut_hierarchy(2)) == get_partition(merged)
    assert get_partition(merged.cut_hierarchy(4)) == {(0, 1), (4, 5), (2,), (3,)}


def test_split_undoes_merge():
    divided = PAIR_LEGEND.merge_classes([1, 3]).split_class(1)
    assert not divided.is_edited
    assert get_partition(divided.cut_hierarchy(5)) == get_partition(PAIR_LEGEND.cut_hierarchy(5))


@pytest.mark.parametrize(
    "old",
    [
        PAIR_LEGEND,
        PAIR_LEGEND.style_class(1, 80, "#cc79a7")
        .rename_class(2, "wood")
        .merge_classes(["wood", 3]),
    ],
)
def test_add_clusters_preserves_existing_classes(old):
    # The new clusters are the largest, and represent the first classes of the new tree.
    merges = np.vstack([[(4, 8)], MERGES, [(7, 0), (6, 7)]])
    tree = ClusterHierarchy(merges, np.append(HIERARCHY.fractions / 10, [0.3, 0.5, 0.1]))
    groups = np.append(old.cluster_classes, [len(old) + 1, len(old) + 2, old.cluster_classes[4]])
    new = old.add_clusters(tree, groups)
    assert [get_cluster_class(new, cluster) for cluster in (*range(6), 8)] == [
        get_cluster_class(old, cluster) for cluster in (*range(6), 4)
    ]
    unused_codes = sorted(set(range(1, 6)) - set(old.codes))
    assert [get_cluster_class(new, cluster).code for cluster in (7, 6)] == unused_codes[:2]
    assert len({info.color for info in new.classes}) == len(new) == len(old) + 2
    assert new.must_link_groups == (((2, 3, 4, 5, 8),) if old.must_link_groups else ())


@given(st.data())
def test_random_edits_keep_codes_and_colors_distinct(data):
    legend = PAIR_LEGEND
    for _ in range(8):
        code, other_code = (data.draw(st.sampled_from(legend.codes.tolist())) for _ in range(2))
        integer = data.draw(st.integers(1, 6))
        edits = [
            (Legend.cut_hierarchy, integer),
            (Legend.merge_classes, [code, other_code]),
            (Legend.split_class, code),
            (Legend.rename_class, code, "name"),
            (Legend.style_class, code, integer, None),
        ]
        method, *arguments = data.draw(st.sampled_from(edits))
        try:
            legend = method(legend, *arguments)
        except InputError:
            continue
        assert method is not Legend.cut_hierarchy or len(legend) == integer
        assert len({info.color for info in legend.classes}) == len(set(legend.codes))
        assert len(get_partition(legend)) == len(legend)


def test_legend_without_hierarchy_can_be_merged_but_not_cut():
    classes = tuple(ClassInfo(None, f"#00000{code}", code, is_pinned=True) for code in (2, 5, 9))
    legend = Legend(classes, np.array([1, 2, 3]), np.array([0.2, 0.3, 0.5]))
    assert legend.merge_classes([2, 9]).cluster_codes.tolist() == [9, 5, 9]
    with pytest.raises(ValueError, match="no hierarchy"):
        legend.cut_hierarchy(2)
