"""Zone tables, compared with a pandas group-by over the pixels."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import shapely
import tifffile
from support.synthetic import ChunkedArray, make_region_image
from support.vector_files import make_georeferenced_image, write_shapes

import napari_pixelpeaks as pp
from napari_pixelpeaks.raster.image import Image

PIXELS, _ = make_region_image((40, 60), classes=3)


@pytest.fixture(scope="module")
def result():
    image = Image(PIXELS, "YXC", geometry=make_georeferenced_image().geometry)
    return pp.segment(image, n_classes=3)


def compute_expected_table(zones, labels, values):
    """Return the size, mean value and share of each frame, zone and label."""
    frames = np.indices(labels.shape)[0] if labels.ndim == 3 else np.zeros_like(labels)
    arrays = {"frame": frames, "zone": zones, "label": labels, "value": values}
    pixels = pd.DataFrame(
        {name: np.broadcast_to(array, labels.shape).ravel() for name, array in arrays.items()}
    )
    groups = pixels[(pixels.zone != 0) & (pixels.label > 0)].groupby(["frame", "zone", "label"])
    table = groups.value.agg(["size", "mean"]).reset_index()
    zone_sizes = table.groupby(["frame", "zone"])["size"].transform("sum")
    return table.assign(share=table["size"] / zone_sizes)


def assert_table_matches(table, expected):
    assert table.zone.tolist() == expected.zone.tolist()
    assert table.label.tolist() == expected.label.tolist()
    assert table.pixels.tolist() == expected["size"].tolist()
    np.testing.assert_allclose(table.share, expected.share)
    np.testing.assert_allclose(table["mean_channel 1"], expected["mean"])


@pytest.mark.parametrize("seed", range(3))
def test_sparse_zone_ids_in_a_time_series_are_measured_in_any_chunks(seed, set_limits):
    set_limits(min_tile_pixels=500)
    rng = np.random.default_rng(seed)
    frames, _ = make_region_image((2, 40, 60), classes=3, seed=seed)
    zone_ids = np.append(rng.integers(-(2**63), 2**63, 40), [0, 2**63 - 1, 2**63 - 2])
    zones = rng.choice(zone_ids, (20, 20)).repeat(2, axis=0).repeat(3, axis=1)
    image = da.from_array(frames, (1 + seed % 2, *rng.integers(9, 30, 2), 3))
    result = pp.segment(image, axes="TYXC", mask=rng.random((40, 60)) > 0.1)
    table = result.table(zones=da.from_array(zones, 17))
    expected = compute_expected_table(zones, result.labels.compute(), frames[..., 1])
    assert_table_matches(table, expected)
    assert table.frame.tolist() == expected.frame.tolist()
    expected_mean_areas = expected.groupby(["zone", "label"])["size"].sum() / 2
    np.testing.assert_allclose(result.table(zones=zones, by_frame=False).area, expected_mean_areas)


@pytest.mark.parametrize("dtype", [np.uint64, np.float32, np.uint8])
def test_zones_from_a_file_keep_their_ids(dtype, result, tmp_path):
    zones = (np.indices((40, 60))[1] // 20).astype(dtype)
    zones[zones == 2] = 2**63 if dtype is np.uint64 else 200
    file_values = np.where(zones == 0, np.nan, zones) if dtype is np.float32 else zones
    tifffile.imwrite(tmp_path / "cells.tif", file_values)
    table = result.table(zones=tmp_path / "cells.tif")
    assert table.zone.dtype.kind in "iu"
    expected = compute_expected_table(zones, result.labels.compute(), PIXELS[..., 1])
    assert_table_matches(table, expected)


def test_objects_are_accepted_as_zones(result):
    objects = result.objects()
    zone_table, object_table = result.table(zones=objects), objects.table()
    assert zone_table.zone.tolist() == object_table.label.tolist()
    np.testing.assert_allclose(zone_table[["label", "area"]], object_table[["class", "area"]])


def test_wide_table_has_a_row_for_every_zone(result):
    result = result.renamed(2, "twin").renamed(3, "twin").without(1)
    zones = np.arange(1, 25).reshape(4, 6).repeat(10, axis=0).repeat(10, axis=1)
    table, labels = result.table(zones=zones, wide=True), result.labels.compute()
    assert table.zone.tolist() == list(range(1, 25))
    assert set(table.label) == {0, 2, 3}
    for row in table.to_dict("records"):
        is_counted = (zones == row["zone"]) & (labels > 0)
        class_counts = np.bincount(labels[is_counted], minlength=4)
        assert (row["label"], row["pixels"]) == (class_counts.argmax(), is_counted.sum())
        assert row["share_twin (3)"] == pytest.approx(class_counts[3] / max(1, is_counted.sum()))
        expected_mean = PIXELS[is_counted, 0].mean() if is_counted.any() else np.nan
        assert row["mean_channel 0"] == pytest.approx(expected_mean, nan_ok=True)


def test_polygons_in_another_crs_keep_their_names_and_may_overlap(result, tmp_path):
    boxes = [(0, 0, 20, 20), (10, 10, 40, 30), (50, 0, 60, 10), (15, 15, 55, 35), (0, 30, 5, 40)]
    names = ["007", "7", "007", "=A1", ""]
    geometries = [shapely.box(*box) for box in boxes]
    path = write_shapes(tmp_path / "parcels.gpkg", geometries, "EPSG:4326", parcel=names)
    table = result.table(zones=path, zone_field="parcel", unit="ha")
    labels = result.labels.compute()
    assert table.zone.unique().tolist() == ["007", "7", "=A1"]
    for name, rows in table.groupby("zone"):
        zone_mask = np.zeros(labels.shape, bool)
        for x_start, y_start, x_stop, y_stop in np.compress(np.equal(names, name), boxes, axis=0):
            zone_mask[y_start:y_stop, x_start:x_stop] = True
        np.testing.assert_allclose(rows.area, np.bincount(labels[zone_mask])[rows.label] / 100)
    assert result.table(zones=path, wide=True).pixels.tolist() == [400, 600, 100, 800, 50]
    table_path = result.save(tmp_path / "parcels.csv", zones=path, zone_field="parcel", wide=True)
    assert pd.read_csv(table_path, dtype=str).zone.tolist() == ["007", "7", "'=A1"]


def test_integer_field_with_a_blank_gives_integer_zone_names(result, tmp_path):
    boxes = [shapely.box(x, 0, x + 5, 5) for x in (0, 5, 10)]
    path = write_shapes(tmp_path / "plots.gpkg", boxes, plot=[30, np.nan, 0])
    zone_names = result.table(zones=path, zone_field="plot", wide=True).zone
    assert (zone_names.tolist(), zone_names.dtype.kind) == ([0, 30], "i")


def test_tables_of_cleaned_labels_without_means_do_not_read_the_image():
    source = ChunkedArray(PIXELS, (16, 16, 3))
    result = pp.segment(Image(source, "YXC")).cleaned(majority=1)
    source.array = None
    for table in (result.table(means=False), result.table(zones=result, means=False)):
        assert table.pixels.sum() == 40 * 60
        assert not table.filter(like="mean_").size


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"zones": np.zeros((40, 60), int)}, "No zone lies"),
        ({"zones": np.full((40, 60), 0.5)}, "not a label"),
        ({"zones": np.ones((7, 9), int)}, "does not fit"),
        ({"zones": np.ones((40, 60), int), "zone_field": "id"}, "are labels"),
        ({"wide": True}, "Pass `zones`"),
        ({"unit": "liters"}, "not a unit"),
    ],
)
def test_invalid_options_are_rejected_with_the_cause(options, message, result):
    with pytest.raises(pp.InputError, match=message):
        result.table(**options)
