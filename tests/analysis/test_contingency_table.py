"""The contingency table, compared with a pixel-by-pixel count."""

import subprocess
import sys
from collections import Counter

import dask.array as da
import numpy as np
import pytest

import napari_pixelpeaks as pp
from napari_pixelpeaks.analysis.contingency_table import (
    compute_contingency_table,
    count_label_pairs,
    merge_tables,
)
from napari_pixelpeaks.analysis.pair_ids import assign_pair_ids
from napari_pixelpeaks.raster.image import Image

EXTREME_IDS = np.array([0, 1, -1, 2**63 - 1, -(2**63)])


def list_entries(table):
    keys = zip(table.frames.tolist(), table.references.tolist(), table.labels.tolist(), strict=True)
    return list(zip(keys, table.pixel_counts.tolist(), strict=True))


@pytest.mark.parametrize("include_zero_reference", [False, True])
@pytest.mark.parametrize("by_frame", [False, True])
@pytest.mark.parametrize(
    "values",
    [np.array([0, 1, 255], np.uint8), np.array([0, 7, 65535], ">u2"), EXTREME_IDS],
    ids=["uint8", "big-endian", "int64"],
)
def test_tiled_table_is_sorted_and_exact(values, by_frame, include_zero_reference, set_limits):
    set_limits(min_tile_pixels=50)
    labels, references = np.random.default_rng(0).choice(values, (2, 3, 2, 10, 12))
    frames = np.indices(labels.shape)[0] if by_frame else np.zeros(labels.shape, int)
    pixel_keys = zip(*(key.ravel().tolist() for key in (frames, references, labels)), strict=True)
    expected = Counter(key for key in pixel_keys if include_zero_reference or key[1] != 0)
    table = compute_contingency_table(
        labels,
        references,
        image=Image(da.zeros(labels.shape, chunks=(2, 1, 4, 5)), "TZYX"),
        by_frame=by_frame,
        include_zero_reference=include_zero_reference,
        stage="Counting",
    )
    assert list_entries(table) == sorted(expected.items())


def test_dense_view_follows_the_key_order_and_omits_unlisted_keys():
    table = count_label_pairs(np.array([1, 1, 2, 3, 2]), np.array([-5, -5, 9, 9, 4]))
    assert table.to_dense([2, 8, 1], [9, -5]).tolist() == [[1, 0], [0, 0], [0, 2]]
    assert table.to_dense([1], []).shape == (1, 0)


def test_merge_accepts_empty_tables():
    empty_table = count_label_pairs(np.array([1]), np.array([0]))
    table = count_label_pairs(np.array([1]), np.array([2]))
    assert len(merge_tables(empty_table, empty_table)) == 0
    assert list_entries(merge_tables(table, empty_table, table)) == [((0, 2, 1), 2)]


def test_hash_table_grows_to_hold_every_pair():
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 4, 1000)
    references = rng.choice(np.append(rng.integers(-(2**63), 2**63, 40), EXTREME_IDS), 1000)
    pair_ids, pairs = assign_pair_ids(labels, references, initial_capacity=4)
    has_reference = references != 0
    expected_pairs = np.column_stack([references, labels])[has_reference]
    np.testing.assert_array_equal(pair_ids > 0, has_reference)
    np.testing.assert_array_equal(pairs[pair_ids[has_reference] - 1], expected_pairs)
    assert len(pairs) == len(np.unique(expected_pairs, axis=0))


def test_change_rejects_a_map_of_object_ids():
    object_ids = np.arange(1, 2001).reshape(40, 50)
    with pytest.raises(pp.InputError, match="over 1,024 classes in `after`"):
        pp.change(np.ones_like(object_ids), object_ids).table()


def test_cluster_overlap_does_not_import_pandas():
    script = (
        "import sys, napari_pixelpeaks.analysis.cluster_overlap; sys.exit('pandas' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
