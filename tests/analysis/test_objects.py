"""Objects and their table, compared with scikit-image."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import tifffile
from dask.array.utils import assert_eq
from hypothesis import given
from hypothesis import strategies as st
from skimage.measure import regionprops_table
from support import reference_morphology
from support.reference_morphology import (
    STYLES,
    draw_chunked_labels,
    make_class_raster,
    make_speckled_labels,
    make_spiral,
)

import napari_pixelpeaks as pp
from napari_pixelpeaks.analysis.objects import find_objects
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.raster.geometry import Geometry


@given(draw_chunked_labels(), st.integers(1, 3))
def test_objects_and_their_table_match_scikit_image(case, connectivity):
    labels, lazy_labels = case
    geometry = Geometry(spacing=(60, 2, 0.5, 0.25), origin=(0, 7, -3, 100), unit="micrometer")
    class_raster = make_class_raster(lazy_labels, geometry=geometry)
    objects = find_objects(class_raster, connectivity=connectivity)
    expected = reference_morphology.label_objects(labels, connectivity)
    assert_eq(objects.labels, expected)
    assert len(objects) == objects.n_objects == expected.max()

    size_column, pixel_size = ("volume", 0.25) if labels.shape[1] > 1 else ("area", 0.125)
    for frame, table in objects.table().groupby("frame"):
        values = np.stack([*class_raster.image.data[:, frame], labels[frame]], axis=-1)
        properties = ("label", "area", "centroid", "bbox", "intensity_mean")
        regions = pd.DataFrame(regionprops_table(expected[frame], values, properties))
        expected_columns = {
            "label": regions["label"],
            "pixels": regions["area"],
            size_column: regions["area"] * pixel_size,
            "centroid_t": frame * 60,
            "centroid_z": regions["centroid-0"] * 2 + 7,
            "centroid_y": regions["centroid-1"] * 0.5 - 3,
            "centroid_x": regions["centroid-2"] * 0.25 + 100,
            "mean_red": regions["intensity_mean-0"],
            "mean_nir": regions["intensity_mean-1"],
            "class": regions["intensity_mean-2"],
        }
        for column, expected_values in expected_columns.items():
            np.testing.assert_allclose(table[column], expected_values, atol=1e-9, err_msg=column)
        np.testing.assert_array_equal(table.filter(like="bbox"), regions.filter(like="bbox"))
        assert list(table["name"]) == [STYLES[code - 1].name for code in table["class"]]


def test_objects_are_connected_across_chunks():
    labels = make_spiral(33)
    objects = find_objects(make_class_raster(labels, 5, "YX"))
    assert_eq(objects.labels, reference_morphology.label_objects(labels)[0, 0])
    assert objects.table()["pixels"].tolist() == [(labels == 2).sum(), (labels == 1).sum()]
    assert repr(objects) == "<Objects: 2 in 'array'>"


def test_diagonal_is_connected_through_chunk_corners():
    labels = np.zeros((1, 6, 6, 6), np.uint8)
    labels[0, range(6), range(5, -1, -1), range(6)] = 1
    class_raster = make_class_raster(labels, 3)
    object_counts = [
        len(find_objects(class_raster, connectivity=connectivity)) for connectivity in (1, 2, 3)
    ]
    assert object_counts == [6, 6, 1]


@pytest.mark.parametrize(
    ("classes", "codes"), [(2, [2]), ("city", [2]), (["crop", 1], [1, 3]), (np.array([3]), [3])]
)
def test_classes_are_selected_by_code_or_name(classes, codes):
    labels = make_speckled_labels((1, 1, 20, 20))
    objects = find_objects(make_class_raster(labels, 12), classes=classes)
    assert_eq(objects.labels, reference_morphology.label_objects(labels * np.isin(labels, codes)))
    assert objects.label_raster.provenance["objects"] == {"classes": codes, "connectivity": 1}


def test_labels_have_the_axes_of_the_image():
    labels = make_speckled_labels((2, 1, 6, 9))
    objects = find_objects(make_class_raster(labels, 4, "XYT"))
    assert_eq(objects.labels, reference_morphology.label_objects(labels)[:, 0].T)


def test_means_exclude_no_data_values():
    labels = make_speckled_labels((1, 1, 20, 20), no_data=0.3)
    class_raster = make_class_raster(labels, 8, "YX")
    values = np.where(labels[0], np.float32(5), np.resize([np.inf, -np.inf], (2, 20, 20)))
    table = find_objects(
        replace(class_raster, image=replace(class_raster.image, data=values))
    ).table()
    assert (table["mean_nir"] == 5).all()


def test_image_is_read_for_the_first_table_only():
    class_raster = make_class_raster(make_speckled_labels((1, 1, 9, 9)), 5, "YX")
    objects = find_objects(class_raster)
    first_table = objects.table()
    expected = first_table.copy()
    class_raster.image.data[:] = 0
    first_table.loc[0, "pixels"] = -1
    pd.testing.assert_frame_equal(objects.table(), expected)


def test_save_selects_the_format_by_suffix(tmp_path):
    objects = find_objects(make_class_raster(make_speckled_labels((1, 1, 20, 20)), 12, "YX"))
    table = objects.table()
    pd.testing.assert_frame_equal(pd.read_csv(objects.save(tmp_path / "a.csv")), table)
    pd.testing.assert_frame_equal(pd.read_parquet(objects.save(tmp_path / "a.parquet")), table)
    assert_eq(tifffile.imread(objects.save(tmp_path / "a.ome.tif")), objects.labels.compute())
    with pytest.raises(InputError, match=r"a\.shp.*\.gpkg"):
        objects.save(tmp_path / "a.shp")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": "lake"}, "no class 'lake'.*1 or 'sea'"),
        ({"classes": [1, 9]}, "no class 9"),
        ({"classes": 0}, "no class 0"),
        ({"classes": []}, "classes"),
        ({"connectivity": 8}, "connectivity=8.*2 for edges"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        find_objects(make_class_raster(make_speckled_labels((1, 1, 4, 4))), **options)


def test_too_many_objects_are_rejected_with_a_remedy(set_limits):
    set_limits(max_tile_components=100)
    with pytest.raises(InputError, match=r"cleaned\(majority"):
        find_objects(make_class_raster(make_speckled_labels((1, 1, 40, 40), speckle=1), 20))


@pytest.mark.parametrize("depth", [1, 3])
def test_objects_in_small_frames_do_not_extend_across_frames(depth):
    labels = make_speckled_labels((12, depth, 6, 7))
    objects = find_objects(make_class_raster(labels, (1, -1, -1, -1)), connectivity=3)
    expected = reference_morphology.label_objects(labels, 3)
    assert_eq(objects.labels, expected)
    max_ids = objects.table().groupby("frame")["label"].max()
    assert max_ids.tolist() == [frame_ids.max() for frame_ids in expected]


def test_classes_of_one_name_each_have_a_share_of_an_object():
    labels = np.zeros((40, 40), int)
    labels[10:30, 10:15], labels[10:30, 15:30] = 1, 2
    result = pp.segment(labels * 50.0).with_labels(labels).renamed(1, "cell").renamed(2, "cell")
    table = result.objects(classes=[1, 2], diameter=20).table()
    assert table[["share_cell (1)", "share_cell (2)"]].to_numpy().tolist() == [[0.25, 0.75]]
