"""The majority filter and the sieve match the reference implementations, in any chunks."""

import dask.array as da
import numpy as np
import pytest
from dask.array.utils import assert_eq
from hypothesis import given
from hypothesis import strategies as st
from support import reference_morphology
from support.reference_morphology import draw_chunked_labels, make_speckled_labels, make_spiral

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.morphology.cleanup import clean_labels
from napari_pixelpeaks.morphology.tile_merge import choose_component_tile_shape
from napari_pixelpeaks.raster.geometry import Geometry


def compute_cleaned(labels, chunks=-1, **options):
    return clean_labels(da.from_array(labels, chunks), Geometry(), **options).compute()


def parse_plane(*rows):
    return np.array([[int(digit) for digit in row] for row in rows], np.uint8)[None, None]


@given(
    draw_chunked_labels(),
    st.integers(1, 3),
    st.sampled_from([(1, 1, 1, 1), (1, 4, 2, 2), (1, 0.5, 1.25, 1)]),
)
def test_majority_matches_the_reference(case, radius, spacing):
    labels, lazy_labels = case
    filtered = clean_labels(lazy_labels, Geometry(spacing=spacing), majority=radius)
    assert_eq(filtered, reference_morphology.apply_majority_filter(labels, radius, spacing))


def test_majority_handles_chunks_smaller_than_the_halo():
    labels = make_speckled_labels((1, 1, 9, 10))
    assert_eq(
        compute_cleaned(labels, 2, majority=5),
        reference_morphology.apply_majority_filter(labels, 5),
    )


def test_majority_of_radius_1_removes_a_thin_line():
    assert (compute_cleaned(parse_plane("11211", "11211", "11211"), majority=1) == 1).all()


@given(draw_chunked_labels(), st.sampled_from([2, 3, 6, 20, 50]))
def test_min_size_matches_the_reference(case, min_size):
    labels, lazy_labels = case
    assert_eq(
        clean_labels(lazy_labels, Geometry(), min_size=min_size),
        reference_morphology.merge_small_regions(labels, min_size),
    )


def test_majority_is_applied_before_min_size():
    labels = make_speckled_labels((1, 1, 30, 30))
    expected = reference_morphology.merge_small_regions(
        reference_morphology.apply_majority_filter(labels, 1), 12
    )
    assert_eq(compute_cleaned(labels, 11, majority=1, min_size=12), expected)


@pytest.mark.parametrize("min_size", [4, 15, 50])
@pytest.mark.parametrize("speckle", [0.2, 1])
@pytest.mark.parametrize(("shape", "chunk_size"), [((1, 1, 300, 310), 110), ((1, 40, 50, 45), 25)])
def test_min_size_does_not_depend_on_the_chunks(shape, chunk_size, speckle, min_size):
    labels = make_speckled_labels(shape, seed=min_size, n_classes=5, speckle=speckle)
    assert_eq(
        compute_cleaned(labels, chunk_size, min_size=min_size),
        compute_cleaned(labels, min_size=min_size),
    )


def test_only_regions_enclosed_by_nodata_stay_small():
    labels = make_speckled_labels((1, 1, 150, 150), no_data=0.3)
    cleaned = compute_cleaned(labels, 64, min_size=50)
    region_ids, valid_region_ids = (
        reference_morphology.label_objects(cleaned),
        reference_morphology.label_objects(labels > 0),
    )
    sizes, valid_region_sizes = (
        np.bincount(ids.ravel())[ids] for ids in (region_ids, valid_region_ids)
    )
    is_small = sizes < 50
    assert is_small.any()
    assert_eq(sizes[is_small], valid_region_sizes[is_small])
    assert_eq(cleaned == 0, labels == 0)


def test_region_size_is_summed_across_chunks():
    labels = make_spiral(21)
    min_class_size = np.bincount(labels.ravel())[1:].min()
    assert_eq(compute_cleaned(labels, 4, min_size=min_class_size), labels)
    assert len(np.unique(compute_cleaned(labels, 4, min_size=min_class_size + 1))) == 1


def test_border_length_is_counted_by_region_not_by_class():
    labels = parse_plane("1100011", "1100011", "1133311", "1133311", "0022200", "2222222")
    assert (compute_cleaned(labels, 3, min_size=7)[labels == 3] == 2).all()


def test_thin_chunks_of_a_volume_are_deepened():
    labels = make_speckled_labels((1, 5, 300, 400), speckle=0.01)
    assert choose_component_tile_shape(da.from_array(labels, (1, 1, -1, -1))) == (1, 2, 300, 200)
    assert_eq(
        compute_cleaned(labels, (1, 1, -1, -1), min_size=5), compute_cleaned(labels, min_size=5)
    )


def test_speckle_is_resolved_within_tiles(set_limits):
    labels = make_speckled_labels((1, 1, 400, 800), speckle=1)
    set_limits(max_sieve_edges=labels.size // 8)
    region_ids = reference_morphology.label_objects(compute_cleaned(labels, 400, min_size=10))
    assert region_ids.max() < labels.size / 10


def test_too_many_unresolved_edges_error_names_the_remedy(set_limits):
    set_limits(max_sieve_edges=100)
    with pytest.raises(InputError, match=r"min_size=10.*majority=1"):
        compute_cleaned(make_speckled_labels((1, 1, 40, 40), speckle=1), 20, min_size=10)


@pytest.mark.parametrize("name", ["majority", "min_size"])
@pytest.mark.parametrize("value", [-1, 1.5, "3", None, True])
def test_invalid_pixel_count_is_rejected(name, value):
    with pytest.raises(InputError, match=name):
        compute_cleaned(parse_plane("12"), **{name: value})


@pytest.mark.parametrize("depth", [1, 3])
def test_small_frames_share_a_tile_and_stay_independent(depth):
    labels = make_speckled_labels((12, depth, 6, 7), speckle=0.5)
    assert choose_component_tile_shape(da.from_array(labels, (1, -1, -1, -1))) == labels.shape
    expected = reference_morphology.merge_small_regions(
        reference_morphology.apply_majority_filter(labels, 1), 9
    )
    assert_eq(compute_cleaned(labels, (1, -1, -1, -1), majority=1, min_size=9), expected)
