"""Editing codes and colors in the class table."""

import pytest
import tifffile
from support.widget_driver import CODE_COLUMN, PLUGIN_NAME

pytestmark = pytest.mark.usefixtures("segmented_stripes")

RED_RGBA = [1, 0, 0, 1]


@pytest.mark.parametrize("code", [80, 65535])
def test_code_and_color_update_layer_and_are_undone(driver, code):
    initial_classes, initial_layer = driver.result.classes, driver.get_layer()
    driver.edit_class_cell(1, CODE_COLUMN, str(code))
    driver.recolor_class(code, "red")
    layer = driver.get_layer()
    assert driver.read_class_column(CODE_COLUMN) == ["2", "3", "4", str(code)]
    # napari misrenders a layer whose dtype changes, so a 16-bit code needs a new layer.
    assert (layer is initial_layer) == (code < 256)
    assert driver.read_stripe_labels() == [code, 2, 3, 4]
    assert layer.get_color(code).tolist() == RED_RGBA
    assert driver.widget.controller.result_layers.get_class_name_at((40, 20)) == f"Class {code}"
    driver.select_classes(code)
    assert [layer.get_color(label)[3] for label in (2, code)] == [0, 1]
    driver.assert_script_reproduces_result()
    for _ in range(2):
        driver.undo_step()
    assert driver.result.classes == initial_classes
    assert driver.read_stripe_labels() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("code_text", "expected_message"), [("x", "1 to 65535"), ("0", "no data"), ("1", "sea")]
)
def test_invalid_code_is_reported_and_cell_is_restored(driver, code_text, expected_message):
    driver.rename_class(1, "sea")
    driver.edit_class_cell(2, CODE_COLUMN, code_text)
    assert driver.has_error
    assert expected_message in driver.status_message
    assert driver.read_class_column(CODE_COLUMN) == ["1", "2", "3", "4"]


def test_canceled_color_dialog_adds_no_undo_step(driver):
    driver.recolor_class(1, "")
    assert not driver.widget.controller.can_undo


def test_code_applies_to_cleaned_labels_objects_and_editable_copy(driver, tmp_path):
    output_view = driver.widget.output_view
    driver.click_button(output_view.cleanup_view.apply_button)
    driver.edit_class_cell(2, CODE_COLUMN, "300")
    assert driver.read_stripe_labels("cleaned") == [1, 300, 3, 4]
    driver.assert_script_reproduces_result("cleaned")

    output_view.objects_view.class_combo_box.value = 300
    driver.click_button(output_view.objects_view.find_button)
    assert driver.get_layer("objects").features["class"].tolist() == [300]

    driver.click_button(output_view.label_editing_view.copy_button)
    editable_layer = driver.viewer.layers[-1]
    editable_layer.data[0, 0] = 7
    editable_layer.save(str(tmp_path / "edited.tif"), plugin=PLUGIN_NAME)
    with tifffile.TiffFile(tmp_path / "edited.tif") as tiff:
        assert tiff.asarray()[0, [0, 55]].tolist() == [7, 300]
        info_lines = set(tiff.imagej_metadata["Info"].split("\n"))
    assert {"class 7 = Class 7", "class 300 = Class 300"} < info_lines
