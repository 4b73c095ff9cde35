"""Updating the current model with another image."""

import numpy as np
import pytest

import napari_pixelpeaks as pp

WHITE_SQUARE = np.s_[10:30, 10:30]


@pytest.fixture
def stripes_with_square(stripes):
    pixels = stripes.copy()
    pixels[WHITE_SQUARE] = np.random.default_rng(1).normal((240, 240, 240), 3, (20, 20, 3))
    return pixels


def add_and_select_image(driver, pixels):
    driver.select_image_layer(driver.viewer.add_image(pixels, name="later"))


def test_update_adds_class_and_is_scripted_and_undone(driver, stripes, stripes_with_square):
    update_button, output_view = driver.widget.update_model_button, driver.widget.output_view
    driver.viewer.add_image(stripes)
    assert update_button.native.isHidden()
    driver.segment_image()
    driver.rename_class(1, "red")
    driver.click_button(output_view.objects_view.find_button)
    initial_classes, initial_labels = driver.result.classes, driver.read_labels()
    add_and_select_image(driver, stripes_with_square)
    assert not update_button.native.isHidden()

    driver.click_button(update_button)
    expected = initial_labels.copy()
    expected[WHITE_SQUARE] = 5
    assert driver.status_message == "5 classes. New: Class 5."
    assert driver.result.classes[:4] == initial_classes
    np.testing.assert_array_equal(driver.read_labels(), expected)

    driver.rename_class(5, "white")
    driver.click_button(output_view.cleanup_view.apply_button)
    driver.click_button(update_button)
    assert driver.status_message == "5 classes, cleaned up. None is new."
    reproduced = driver.run_copied_script()["result"]
    assert reproduced.classes == driver.result.classes
    np.testing.assert_array_equal(reproduced.labels, driver.result.labels)

    for _ in range(4):
        driver.undo_step()
    assert driver.result.classes == initial_classes
    np.testing.assert_array_equal(driver.read_labels(), initial_labels)


def test_applied_model_reports_outliers_and_update_leaves_its_file(
    driver, stripes, stripes_with_square, tmp_path
):
    model_path = pp.fit(stripes).save(tmp_path / "model.json")
    saved_bytes = model_path.read_bytes()
    add_and_select_image(driver, stripes_with_square)
    driver.click_with_file_dialog(driver.widget.apply_model_button, model_path)
    assert "400 pixels lie far from every class" in driver.status_message
    driver.click_button(driver.widget.update_model_button)
    assert driver.status_message == "5 classes. New: Class 5."
    assert model_path.read_bytes() == saved_bytes
    driver.assert_script_reproduces_result()


def test_unsupported_update_is_reported_and_keeps_result(driver, stripes, tmp_path):
    add_and_select_image(driver, stripes)
    model_path = pp.fit(stripes, preset="paper").save(tmp_path / "model.json")
    driver.click_with_file_dialog(driver.widget.apply_model_button, model_path)
    previous_result = driver.result
    driver.click_button(driver.widget.update_model_button)
    assert "paper preset" in driver.status_message
    assert driver.result is previous_result
