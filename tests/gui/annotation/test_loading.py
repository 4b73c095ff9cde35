"""Loading annotations from files and layers, and saving them."""

import json

import numpy as np
import pyogrio
from napari.layers import Labels
from rasterio.warp import transform_bounds
from support.painter import YELLOW_STROKE
from support.widget_driver import PLUGIN_NAME


def test_strokes_round_trip_through_geojson_in_degrees(
    driver, painter, scene, scene_file, tmp_path
):
    view, path = painter.training_view, tmp_path / "strokes.geojson"
    driver.viewer.open(scene_file, plugin=PLUGIN_NAME)
    painter.open_tab()
    painter.add_classes("unused; west; 7")
    painter.select_class("west")
    painter.drag_mouse([(30, 20), (60, 25)])
    painter.select_class("7")
    painter.drag_mouse([(100, 150), (130, 170)])
    labels, classes = driver.read_labels(), driver.result.classes
    assert [(style.code, style.name) for style in classes] == [(2, "west"), (3, "7")]
    driver.assert_script_reproduces_result()

    driver.click_with_file_dialog(view.save_button, path)
    saved_bounds = pyogrio.read_info(path, force_total_bounds=True)["total_bounds"]
    saved_bounds = transform_bounds("EPSG:4326", scene.image.geometry.crs, *saved_bounds)
    corners = scene.image.geometry.map_matrix @ [(20, 170), (130, 30), (1, 1)]
    np.testing.assert_allclose(saved_bounds, corners[:2].T.ravel(), rtol=0, atol=100)

    while painter.annotations.classes:
        painter.click_control(painter.brush_panel.undo_button)
    driver.select_file(view.source_picker, path)
    painter.click_control(view.load_button)
    assert driver.result.classes == classes
    np.testing.assert_array_equal(driver.read_labels(), labels)
    assert repr(str(path)) in driver.script


def test_csv_with_ambiguous_class_field_loads_after_selection(
    driver, painter, paintable_stripes, tmp_path
):
    view, path = painter.training_view, tmp_path / "plots.csv"
    path.write_text("x;y;Kind;Site\n5,5;9;Red;a\n9;50;red ;b\n80;9;blue;a\n82;50;Blue;b\n")
    driver.select_file(view.source_picker, path)
    painter.click_control(view.load_button)
    assert driver.has_error

    driver.select_field(view.field_selector, "Kind")
    painter.click_control(view.load_button)
    assert painter.read_stripe_names()[::2] == ["Red", "blue"]
    driver.assert_script_reproduces_result()
    painter.select_class("blue")
    painter.drag_mouse(YELLOW_STROKE)
    assert painter.read_stripe_names()[2:] == ["blue", "blue"]


def test_labels_layer_loads_with_its_pixels_and_codes(viewer, driver, painter, paintable_stripes):
    labels = np.zeros((80, 100), np.uint8)
    labels[10:30, 5:8], labels[50:52, 75:85] = 4, 9
    layer = viewer.add_layer(Labels(labels, features={"index": [4, 9], "name": ["a", "b"]}))
    painter.training_view.source_picker.select_value(layer)
    painter.click_control(painter.training_view.load_button)
    assert painter.read_stripe_names()[::2] == ["a", "b"]
    displayed = np.asarray(viewer.layers["strokes (stripes)"].data)
    without_outlines = np.where(np.isin(displayed, (4, 9)), displayed, 0)
    np.testing.assert_array_equal(without_outlines, labels)
    assert [style.code for style in driver.result.classes] == [4, 9]


def test_points_layer_loads_as_strokes(viewer, painter, paintable_stripes):
    layer = viewer.add_points([(10, 5), (50, 80)], features={"class": ["a", "b"]})
    painter.training_view.source_picker.select_value(layer)
    painter.click_control(painter.training_view.load_button)
    assert painter.read_stripe_names()[::2] == ["a", "b"]


def test_qupath_geojson_loads_as_strokes(driver, painter, paintable_stripes, tmp_path):
    features = [
        {
            "type": "Feature",
            "geometry": {"type": "LineString", "coordinates": [[x, 10], [x, 30]]},
            "properties": {"classification": {"name": name, "color": [x, 0, 0]}},
        }
        for name, x in (("a", 5), ("b", 80))
    ]
    path = tmp_path / "annotations.geojson"
    path.write_text(json.dumps(features))
    driver.select_file(painter.training_view.source_picker, path)
    painter.click_control(painter.training_view.load_button)
    assert painter.read_stripe_names()[::2] == ["a", "b"]
