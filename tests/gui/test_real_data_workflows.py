"""Complete analyses of real images through the controls, checked with rasterio and pandas."""

import json

import numpy as np
import pandas as pd
import pyogrio
import pytest
import rasterio
import shapely
from rasterio.features import geometry_mask
from rasterio.warp import transform_geom
from support.widget_driver import PLUGIN_NAME, SIZE_COLUMN

LANDSAT_PIXEL_HECTARES = 0.09


def read_features(path, field_name, target_crs):
    """Return the GeoJSON geometries of a vector file in ``target_crs``, and one field's values."""
    metadata, _, wkb_geometries, (values,) = pyogrio.raw.read(path, columns=[field_name])
    geometries = [geometry.__geo_interface__ for geometry in shapely.from_wkb(wkb_geometries)]
    return transform_geom(metadata["crs"], target_crs, geometries), values


def test_land_cover_areas_and_change_within_region(driver, data, tmp_path):
    source_view, output_view = driver.widget.source_view, driver.widget.output_view
    first_path, second_path = sorted((data / "studies/chiapas").glob("*.gtif"))
    with rasterio.open(second_path) as dataset:
        bands, transform = dataset.read().astype(float), dataset.transform
        pixel_corners = [(20.2, 30.2), (219.8, 30.2), (219.8, 199.8), (90, 199.8)]
        region = shapely.Polygon([transform @ corner for corner in pixel_corners]).__geo_interface__
        wgs84_region = transform_geom(dataset.crs, "EPSG:4326", region)
    (tmp_path / "area.geojson").write_text(json.dumps(wgs84_region))
    crop_window = np.s_[30:200, 20:220]
    region_mask = geometry_mask([region], (250, 250), transform, invert=True)

    driver.viewer.open(first_path, plugin=PLUGIN_NAME)
    driver.select_file(source_view.region_picker, tmp_path / "area.geojson")
    source_view.crop_checkbox.value = True
    source_view.band_math_edit.value = "ndvi = (b4 - b3) / (b4 + b3)"
    driver.add_mask(7, "Keep the values", "0, 1")
    driver.segment_image()
    driver.rename_class(1, "forest")
    first_labels = driver.read_labels()
    driver.viewer.open(second_path, plugin=PLUGIN_NAME)
    driver.segment_image()
    driver.rename_class(1, "forest")
    second_labels = driver.read_labels()
    np.testing.assert_array_equal(second_labels > 0, (region_mask & (bands[7] <= 1))[crop_window])
    forest_hectares = np.sum(second_labels == 1) * LANDSAT_PIXEL_HECTARES
    assert driver.read_class_column(SIZE_COLUMN)[0] == f"{forest_hectares:,.0f} ha"

    output_view.export_view.unit_selector.combo_box.value = "ha"
    driver.click_with_file_dialog(output_view.export_view.save_table_button, tmp_path / "cover.csv")
    forest = pd.read_csv(tmp_path / "cover.csv").set_index("name").loc["forest"]
    ndvi = ((bands[3] - bands[2]) / (bands[3] + bands[2]))[crop_window]
    assert forest["area"] == pytest.approx(forest_hectares)
    assert forest["mean_ndvi"] == pytest.approx(ndvi[second_labels == 1].mean(), abs=1e-4)

    change_path = tmp_path / "change.csv"
    driver.click_button(output_view.change_view.compare_button)
    driver.click_with_file_dialog(output_view.change_view.save_table_button, change_path)
    table = pd.read_csv(change_path)
    label_pairs = pd.DataFrame({"first": first_labels.ravel(), "second": second_labels.ravel()})
    expected_counts = label_pairs.query("first > 0 and second > 0").value_counts()
    actual_counts = table.set_index(["from_label", "to_label"])["pixels"]
    assert actual_counts.to_dict() == expected_counts.to_dict()

    change_path.unlink()
    reproduced = driver.run_copied_script()["change"]
    np.testing.assert_array_equal(reproduced.labels, driver.viewer.layers["change"].data)
    pd.testing.assert_frame_equal(pd.read_csv(change_path), table)
    assert "viewer" not in driver.script


def test_accuracy_against_reference_points(driver, data, tmp_path):
    view = driver.widget.diagnostics_view.accuracy_view
    raster_path = data / "studies/leipzig/leipzig_raster.tif"
    points_path = data / "studies/leipzig/leipzig_points.gpkg"
    driver.viewer.open(raster_path, plugin=PLUGIN_NAME)
    driver.segment_image()
    driver.select_file(view.reference_picker, points_path)
    driver.select_field(view.field_selector, "land_cover")
    driver.click_button(view.score_button)

    labels = driver.read_labels()
    with rasterio.open(raster_path) as dataset:
        points, reference = read_features(points_path, "land_cover", dataset.crs)
        predicted = [labels[dataset.index(*point["coordinates"])] for point in points]
    correct_count = pd.crosstab(np.array(predicted), reference).max(axis=1).sum()
    assert f"{correct_count / 97:.1%} of 97" in view.summary_label.text()
    confusion = view.confusion_table.model()
    diagonal = [int(confusion.index(row, row).data()) for row in range(confusion.rowCount())]
    assert sum(diagonal) == correct_count
    driver.click_with_file_dialog(view.save_button, tmp_path / "scores.csv")
    saved = pd.read_csv(tmp_path / "scores.csv").set_index("name")
    assert saved["reference_pixels"].to_dict() == pd.Series(reference).value_counts().to_dict()
    assert driver.run_copied_script()["scores"].overall == pytest.approx(correct_count / 97)


def test_zonal_table_of_time_series_with_missing_values(driver, data, tmp_path):
    view = driver.widget.output_view.zones_view
    raster_path = data / "studies/slovenia/ndvi_2017.tif"
    parcels_path = data / "studies/slovenia/parcels.gpkg"
    driver.viewer.open(raster_path, plugin=PLUGIN_NAME)
    driver.segment_image()
    labels = driver.read_labels()
    assert labels.all()
    driver.select_file(view.zones_picker, parcels_path)
    driver.select_field(view.field_selector, "LULC_NAME")
    driver.click_button(view.measure_button)
    view.unit_selector.combo_box.value = "ha"
    driver.click_with_file_dialog(view.save_button, tmp_path / "zones.csv")

    table = pd.read_csv(tmp_path / "zones.csv")
    with rasterio.open(raster_path) as dataset:
        parcels, land_uses = read_features(parcels_path, "LULC_NAME", dataset.crs)
        forest_parcels = [parcels[index] for index in np.flatnonzero(land_uses == "forest")]
        forest_mask = geometry_mask(forest_parcels, dataset.shape, dataset.transform, invert=True)
    actual_counts = table[table["zone"] == "forest"].set_index("label")["pixels"]
    assert actual_counts.to_dict() == pd.Series(labels[forest_mask]).value_counts().to_dict()
    assert view.table.model().rowCount() == len(table)
    driver.run_copied_script()
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "zones.csv"), table)


def test_touching_nuclei_are_split_and_counted(driver, data):
    view = driver.widget.output_view.objects_view
    driver.viewer.add_image(np.load(data / "truth/mic_dsb2018_nuclei.npz")["image"][..., 0])
    driver.widget.source_view.spacing_edit.value = "0.5 um"
    driver.segment_image()
    view.diameter_edit.value = "12 um"
    view.shape_checkbox.value = True
    driver.click_button(view.find_button)
    assert "make some Background" in driver.status_message

    driver.select_classes(1)
    driver.click_button(driver.widget.classes_view.background_button)
    driver.click_button(view.find_button)
    features = driver.get_layer("objects").features
    assert len(features) == pytest.approx(125, rel=0.08)
    assert "circularity" in features
    reproduced = driver.run_copied_script()["objects"]
    np.testing.assert_array_equal(reproduced.labels, driver.read_labels("objects"))
