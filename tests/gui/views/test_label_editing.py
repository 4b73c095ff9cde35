"""Correcting a result by hand on an editable copy."""

import numpy as np
import pytest
import rasterio
from support.widget_driver import NAME_COLUMN, PLUGIN_NAME, SHARE_COLUMN


def test_editable_copy_is_independent_and_saves_with_metadata(driver, scene_file, tmp_path):
    driver.viewer.open(scene_file, plugin=PLUGIN_NAME)
    driver.segment_image()
    driver.rename_class(1, "forest")
    result_layer = driver.get_layer()
    assert not result_layer.editable
    driver.click_button(driver.widget.output_view.label_editing_view.copy_button)
    editable_layer = driver.viewer.layers.selection.active
    np.testing.assert_array_equal(editable_layer.data, driver.read_labels())
    editable_layer.paint((20, 20), 9)
    assert driver.read_labels()[20, 20] != 9

    path = tmp_path / "saved.tif"
    for layer, expected in (
        (editable_layer, editable_layer.data),
        (result_layer, driver.read_labels()),
    ):
        layer.save(str(path), plugin=PLUGIN_NAME)
        with rasterio.open(path) as saved, rasterio.open(scene_file) as source:
            np.testing.assert_array_equal(saved.read(1), expected)
            assert (saved.crs, saved.transform) == (source.crs, source.transform)
        assert any(b"forest" in file.read_bytes() for file in tmp_path.glob("saved.tif*"))


@pytest.mark.parametrize("is_cleaned", [False, True])
def test_edited_labels_are_measured_until_refit(driver, stripes, is_cleaned):
    output_view = driver.widget.output_view
    driver.viewer.add_image(stripes, scale=(2, 2))
    driver.segment_image()
    driver.rename_class(2, "grass")
    driver.click_button(output_view.label_editing_view.copy_button)
    editable_layer = driver.viewer.layers.selection.active
    editable_layer.data[:40, :10] = 9
    driver.click_button(output_view.label_editing_view.apply_button)
    driver.rename_class(9, "cloud")
    if is_cleaned:
        driver.click_button(output_view.cleanup_view.apply_button)
    assert driver.read_class_column(SHARE_COLUMN) == ["35.0%", "30.0%", "20.0%", "10.0%", "5.0%"]
    np.testing.assert_array_equal(driver.read_labels(), editable_layer.data)
    driver.assert_script_reproduces_result("cleaned" if is_cleaned else "classes")
    assert not driver.widget.classes_view.class_count_slider.enabled

    driver.refit_with_parameter("max_classes", 12)
    assert driver.read_class_column(NAME_COLUMN) == ["Class 1", "grass", "Class 3", "Class 4"]
    driver.assert_script_reproduces_result()
