"""Exporting files, and the handling of their names."""

import json

import numpy as np
import pandas as pd
import pytest
from qtpy.QtGui import QTextDocument
from qtpy.QtWidgets import QFileDialog, QMessageBox

from napari_pixelpeaks.gui.annotation.loading import sample_annotations_from_result


@pytest.fixture
def export_view(driver):
    return driver.widget.output_view.export_view


def test_script_repeats_exports_and_saved_model_applies_as_is(
    driver, export_view, segmented_stripes, tmp_path
):
    driver.rename_class(1, "tumor")
    buttons_by_file_name = {
        "slide.geojson": export_view.save_outlines_button,
        "map.svg": export_view.save_map_button,
        "profiles.svg": export_view.save_profiles_button,
        "model.json": export_view.save_model_button,
    }
    for file_name, button in buttons_by_file_name.items():
        driver.click_with_file_dialog(button, tmp_path / file_name)
        assert "tumor" in (tmp_path / file_name).read_text()
        (tmp_path / file_name).unlink()
    driver.run_copied_script()
    assert {path.name for path in tmp_path.iterdir()} == set(buttons_by_file_name)
    features = json.loads((tmp_path / "slide.geojson").read_text())["features"]
    assert features[0]["properties"]["objectType"] == "annotation"

    driver.viewer.add_image(np.random.default_rng(0).integers(100, 130, (80, 100, 3), np.uint8))
    driver.click_with_file_dialog(driver.widget.apply_model_button, tmp_path / "model.json")
    assert "are unclassified" in " ".join(driver.result.notes)
    assert not driver.has_error
    driver.widget.as_is_checkbox.value = True
    driver.click_with_file_dialog(driver.widget.apply_model_button, tmp_path / "model.json")
    assert driver.read_labels().all()
    driver.assert_script_reproduces_result()


@pytest.mark.parametrize("file_name", ["labels", "labels.tif", "labels.ome.tif"])
def test_selected_format_completes_suffix(
    driver, export_view, segmented_stripes, tmp_path, file_name
):
    driver.click_with_file_dialog(
        export_view.save_labels_button, tmp_path / file_name, "OME-TIFF (*.ome.tif)"
    )
    assert [path.name for path in tmp_path.iterdir()] == ["labels.ome.tif"]


@pytest.mark.parametrize("response", ["Yes", "No"])
def test_completed_path_is_overwritten_only_after_confirmation(
    driver, export_view, segmented_stripes, tmp_path, monkeypatch, response
):
    path = tmp_path / "table.csv"
    path.write_text("original")
    monkeypatch.setattr(QMessageBox, "question", lambda *_: QMessageBox.StandardButton[response])
    driver.click_with_file_dialog(export_view.save_table_button, tmp_path / "table")
    assert (path.read_text() == "original") == (response == "No")
    assert not driver.has_error


def test_suggested_file_name_is_valid_on_windows(driver, export_view, stripes, monkeypatch):
    suggested_paths = []

    def cancel_dialog(_parent, _title, suggested_path, _filters):
        suggested_paths.append(suggested_path)
        return "", ""

    monkeypatch.setattr(QFileDialog, "getSaveFileName", cancel_dialog)
    driver.viewer.add_image(stripes, name="Image:0 | A/1.czi")
    driver.segment_image()
    driver.click_button(export_view.save_labels_button)
    assert suggested_paths == ["Image_0 _ A_1-classes.tif"]


def test_table_uses_pixel_size_typed_after_fit(driver, export_view, segmented_stripes, tmp_path):
    driver.widget.source_view.spacing_edit.value = "0.5 um"
    driver.click_with_file_dialog(export_view.save_table_button, tmp_path / "table.csv")
    table = pd.read_csv(tmp_path / "table.csv")
    np.testing.assert_allclose(table["area"], table["pixels"] * 0.25)
    assert "spacing='0.5 um'" in driver.script


def test_status_bar_shows_markup_in_class_name_as_text(driver, segmented_stripes):
    driver.rename_class(int(driver.read_labels()[0, 0]), "<b>a & b</b>")
    document = QTextDocument()
    document.setHtml(driver.get_layer().get_status((0, 0), world=True)["coordinates"])
    assert "<b>a & b</b>" in document.toPlainText()
    assert driver.widget.controller.result_layers.get_class_name_at((0, 0)) == "<b>a & b</b>"


def test_examples_from_map_follow_painted_labels(driver, segmented_stripes):
    labels = np.ones_like(driver.read_labels())
    labels[:10] = 9
    painted = driver.result.with_labels(labels)
    strokes = sample_annotations_from_result(painted, painted.image).strokes
    assert [(stroke.code, stroke.geometry.bounds[3] < 10) for stroke in strokes] == [
        (1, False),
        (9, True),
    ]
