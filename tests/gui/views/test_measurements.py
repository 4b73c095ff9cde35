"""Zonal tables, accuracy scores and change maps, on images with known results."""

import numpy as np
import pandas as pd
import rasterio
from qtpy.QtCore import Qt
from support.widget_driver import OUTPUT_TAB_INDEX, PLUGIN_NAME, read_table_cells

import napari_pixelpeaks as pp

MARKUP_NAME = "<b>=1+1</b>"


def test_zones_and_accuracy_from_layers_escape_names(driver, stripes, tmp_path):
    zones_view = driver.widget.output_view.zones_view
    accuracy_view = driver.widget.diagnostics_view.accuracy_view
    driver.viewer.add_image(stripes)
    boxes = [[(-0.5, 29.5), (9.5, 49.5)], [(19.5, 89.5), (29.5, 99.5)]]
    zones_layer = driver.viewer.add_shapes(boxes, features={"plot": [MARKUP_NAME, "=b"]})
    reference_layer = driver.viewer.add_points(
        [(5, 5), (9, 9), (5, 50)], features={"is": [MARKUP_NAME, "b", "b"]}
    )
    driver.segment_image()
    driver.rename_class(1, MARKUP_NAME)

    zones_view.zones_picker.combo_box.value = zones_layer
    driver.select_field(zones_view.field_selector, "plot")
    driver.click_button(zones_view.measure_button)
    assert [row[:4] for row in read_table_cells(zones_view.table)] == [
        [MARKUP_NAME, MARKUP_NAME, "100 pixels", "50.0%"],
        [MARKUP_NAME, "Class 2", "100 pixels", "50.0%"],
        ["=b", "Class 4", "100 pixels", "100.0%"],
    ]
    assert "<b>" not in zones_view.table.model().index(0, 0).data(Qt.ItemDataRole.ToolTipRole)
    driver.click_with_file_dialog(zones_view.save_button, tmp_path / "zones.csv")
    assert pd.read_csv(tmp_path / "zones.csv")["zone"].iloc[-1] == "'=b"

    accuracy_view.reference_picker.combo_box.value = reference_layer
    driver.click_button(accuracy_view.score_button)
    confusion = read_table_cells(accuracy_view.confusion_table)
    assert [row[:2] for row in confusion[:2]] == [["1", "1"], ["0", "1"]]
    assert driver.run_copied_script()["scores"].overall == 2 / 3

    # An edit invalidates both measurements.
    driver.rename_class(2, "b")
    assert "scores" not in driver.script
    assert not zones_view.table.isVisibleTo(zones_view.native)

    (tmp_path / "broken.gpkg").write_text("no shapes")
    driver.select_file(accuracy_view.reference_picker, tmp_path / "broken.gpkg")
    driver.click_button(accuracy_view.score_button)
    assert driver.has_error
    assert "broken.gpkg" in driver.status_message


def test_change_between_saved_maps_needs_no_result(driver, stripes, write_geotiff, tmp_path):
    change_view, tabs = driver.widget.output_view.change_view, driver.widget.tabs
    bands = np.moveaxis(stripes, 2, 0).copy()
    before = pp.segment(write_geotiff("a.tif", bands)).renamed(1, "wood").renamed(2, "crop")
    bands[:, :20, :40] = bands[:, :20, 45:46]
    after = before.model.apply(write_geotiff("b.tif", bands), as_is=True)
    assert not tabs.isTabEnabled(OUTPUT_TAB_INDEX)
    for picker, result, file_name in (
        (change_view.before_picker, before, "1.tif"),
        (change_view.after_picker, after, "2.tif"),
    ):
        (layer,) = driver.viewer.open(result.save(tmp_path / file_name), plugin=PLUGIN_NAME)
        picker.combo_box.value = layer
    assert tabs.isTabEnabled(OUTPUT_TAB_INDEX)

    driver.click_button(change_view.compare_button)
    assert read_table_cells(change_view.table)[0] == ["wood", "crop", "8 ha", "10.0%"]
    driver.click_with_file_dialog(change_view.save_map_button, tmp_path / "change.tif")
    with rasterio.open(tmp_path / "change.tif") as saved:
        saved_labels = saved.read(1)
    np.testing.assert_array_equal(driver.viewer.layers["change"].data, saved_labels)
    np.testing.assert_array_equal(driver.run_copied_script()["change"].labels, saved_labels)
