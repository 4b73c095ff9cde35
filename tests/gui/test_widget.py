"""The widget as a whole: the main workflow, error reporting and layout."""

import numpy as np
import pandas as pd
import rasterio
from napari._app_model import get_app_model
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QApplication
from support.event_loop import wait_until
from support.widget_driver import CHECKS_TAB_INDEX, NAME_COLUMN, PHASES, PLUGIN_NAME, SHARE_COLUMN

import napari_pixelpeaks as pp

NAME_WITH_SPECIAL_CHARACTERS = "<b>it's</b> \"wet\"\\'); raise SystemExit #"


def test_widget_is_listed_in_layers_menu(viewer):
    menu = get_app_model().menus.get_menu("napari/layers/segment")
    assert any("pixelpeaks" in item.command.id for item in menu)


def test_edited_result_is_exported_and_reproduced_by_script(driver, scene_file, tmp_path):
    viewer, widget = driver.viewer, driver.widget
    export_view = widget.output_view.export_view
    viewer.open(scene_file, plugin=PLUGIN_NAME)
    driver.segment_image()
    layers = list(viewer.layers)[-4:]
    assert [layer.name.split()[0] for layer in layers] == PHASES
    assert [layer.visible for layer in layers] == [False, False, False, True]

    fit = driver.result.fit
    driver.set_class_count(7)
    driver.set_class_count(5)
    assert driver.result.fit is fit
    assert driver.read_labels().max() == 5
    driver.merge_classes(2, 4)
    driver.rename_class(1, NAME_WITH_SPECIAL_CHARACTERS)
    expected_names = [NAME_WITH_SPECIAL_CHARACTERS, "Class 2", "Class 3", "Class 4"]
    assert driver.read_class_column(NAME_COLUMN) == expected_names
    assert list(viewer.layers)[-4:] == layers

    driver.click_with_file_dialog(export_view.save_labels_button, tmp_path / "out.tif")
    with rasterio.open(tmp_path / "out.tif") as saved, rasterio.open(scene_file) as source:
        np.testing.assert_array_equal(saved.read(1), driver.read_labels())
        assert (saved.crs, saved.transform) == (source.crs, source.transform)
    driver.click_with_file_dialog(export_view.save_table_button, tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv")["name"].tolist() == expected_names
    driver.click_with_file_dialog(export_view.save_model_button, tmp_path / "model.json")
    assert pp.load_model(tmp_path / "model.json").classes == driver.result.classes

    driver.assert_script_reproduces_result()
    assert "viewer" not in driver.script
    console_variables = viewer.window._qt_viewer.console_backlog[-1]
    assert console_variables["pixelpeaks_result"]() is driver.result

    edited_labels = driver.read_labels()
    driver.click_with_file_dialog(widget.apply_model_button, tmp_path / "model.json")
    assert driver.result.fit is None
    np.testing.assert_array_equal(driver.run_copied_script()["result"].labels, edited_labels)

    driver.click_with_file_dialog(export_view.save_labels_button, scene_file)
    assert driver.has_error
    with rasterio.open(scene_file) as source:
        assert source.count == 6


def test_class_selection_hover_edits_and_phases_update_layers(driver, segmented_stripes):
    widget = driver.widget
    initial_labels, layer = driver.read_labels(), driver.get_layer()
    assert driver.read_class_column(SHARE_COLUMN) == ["40.0%", "30.0%", "20.0%", "10.0%"]

    driver.select_classes(3)
    assert [layer.get_color(code)[3] for code in (1, 2, 3, 4)] == [0, 0, 1, 0]
    driver.click_button(widget.classes_view.show_all_button)
    assert layer.get_color(1)[3] == 1

    driver.rename_class(2, NAME_WITH_SPECIAL_CHARACTERS)
    driver.viewer.mouse_over_canvas = True
    driver.viewer.cursor.position = (5, 50)
    assert driver.status_message.endswith(NAME_WITH_SPECIAL_CHARACTERS)
    driver.viewer.mouse_over_canvas = False
    assert driver.status_message == "4 classes."
    assert widget.status_view.message_label.textFormat() == Qt.TextFormat.PlainText

    driver.merge_classes(1, 3)
    driver.select_classes(1)
    driver.click_button(widget.classes_view.split_button)
    np.testing.assert_array_equal(driver.read_labels(), initial_labels)
    driver.undo_step()
    assert driver.read_labels().max() == 3
    driver.undo_step()
    assert driver.read_class_column(NAME_COLUMN)[:2] == ["Class 1", NAME_WITH_SPECIAL_CHARACTERS]

    widget.method_view.phase_table.selectRow(0)
    assert [driver.get_layer(phase).visible for phase in PHASES] == [True, False, False, False]
    np.testing.assert_array_equal(
        driver.get_layer("primary").get_color(1), driver.get_layer("expanded").get_color(1)
    )
    widget.method_view.confidence_checkbox.value = True
    driver.wait_until_idle()
    np.testing.assert_array_equal(driver.read_labels("confidence"), driver.result.confidence)
    assert len(widget.source_view.source_combo_box.choices) == 1


def test_invalid_input_is_reported_in_status_line(driver, stripes, tmp_path):
    widget, source_view = driver.widget, driver.widget.source_view

    def assert_segment_fails(expected_message):
        driver.click_button(widget.segment_button)
        assert driver.has_error
        assert expected_message in driver.status_message
        assert widget.controller.current_step is None

    assert_segment_fails("no image")
    driver.viewer.add_image(np.full((30, 30), np.nan, np.float32), contrast_limits=(0, 1))
    assert_segment_fails("no valid pixel")
    driver.viewer.add_image(stripes)
    source_view.nodata_edit.value = "black"
    assert_segment_fails("must be a number")
    source_view.nodata_edit.value = ""
    source_view.channel_checklist.set_checked_rows([])
    assert_segment_fails("No channel")
    source_view.channel_checklist.set_checked_rows([0])
    driver.set_parameter("fit_pixels", "most")
    assert_segment_fails("fit_pixels='most'")
    driver.set_parameter("fit_pixels", "1e4")
    (tmp_path / "model.json").write_text("{")
    driver.click_with_file_dialog(widget.apply_model_button, tmp_path / "model.json")
    assert "not valid JSON" in driver.status_message
    source_view.region_picker.combo_box.value = driver.viewer.add_shapes()
    assert_segment_fails("no closed shape")


def test_plots_and_diagnostics_are_drawn_within_dock_width(driver, stripes):
    widget, diagnostics_view = driver.widget, driver.widget.diagnostics_view
    driver.viewer.add_image(stripes)
    driver.viewer.add_labels(np.tile(np.repeat([7, 5, 3, 1], (40, 30, 20, 10)), (80, 1)))
    driver.segment_image()
    profiles_view = widget.classes_view.profiles_view
    for plot_type, min_item_count in (("Heat map", 2), ("Merge tree", 3), ("Spectra", 4)):
        profiles_view.plot_type_combo_box.value = plot_type
        assert len(profiles_view.plot.getPlotItem().items) >= min_item_count

    widget.tabs.setCurrentIndex(CHECKS_TAB_INDEX)
    wait_until(lambda: diagnostics_view.confusable_pairs_table.rowCount() == 5, 60)
    assert "Relative variance" in diagnostics_view.concentration_label.text()
    driver.click_button(diagnostics_view.accuracy_view.score_button)
    assert "Rand index 1.00" in diagnostics_view.accuracy_view.summary_label.text()

    assert widget.minimumSizeHint().width() <= 350
    pages = (widget.tabs.widget(index).widget() for index in range(widget.tabs.count()))
    assert max(page.minimumSizeHint().width() for page in pages) <= 330


def test_tabs_do_not_move_when_status_changes(driver, stripes):
    widget, tab_positions = driver.widget, set()
    driver.viewer.add_image(stripes)
    for perform_action in (
        widget.segment_button.native.click,
        driver.wait_until_idle,
        widget.output_view.objects_view.find_button.native.click,
    ):
        perform_action()
        QApplication.sendPostedEvents()
        tab_positions.add(widget.tabs.y())
    driver.wait_until_idle()
    assert "objects" in driver.status_message
    assert tab_positions == {widget.tabs.y()}
