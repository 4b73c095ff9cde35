"""Synchronization of the annotations with fits and edits of the result."""

import threading

import numpy as np
import pytest
from support.painter import BLUE_STROKE, GREEN_STROKE, RED_STROKE, YELLOW_STROKE

import napari_pixelpeaks as pp
from napari_pixelpeaks.gui.state import fitting


def test_suggestion_and_discover_find_unannotated_classes(driver, painter, annotated_stripes):
    painter.click_control(painter.training_view.suggest_button)
    _, row, column = driver.viewer.scene.camera.center
    assert (row, column) == driver.result.where_to_mark
    assert 40 <= column < 70 or column >= 90

    painter.training_view.discover_checkbox.native.click()
    driver.wait_until_idle()
    names = painter.read_stripe_names()
    assert len(set(names)) == 4
    assert names[::2] == ["warm", "cold"]
    driver.assert_script_reproduces_result()


def test_rename_in_class_table_persists_through_later_strokes(driver, painter, annotated_stripes):
    driver.rename_class(1, "it's hot")
    painter.select_class("it's hot")
    painter.drag_mouse(YELLOW_STROKE)
    assert painter.read_stripe_names()[::3] == ["it's hot"] * 2
    assert driver.status_message == "2 classes."


@pytest.mark.parametrize("running_job", ["fit", "failing fit", "export"])
def test_strokes_during_job_are_queued_and_only_last_fit_is_displayed(
    driver, painter, annotated_stripes, monkeypatch, running_job
):
    controller = driver.widget.controller
    released = threading.Event()
    refit_without_edits = fitting.refit_without_edits
    displayed_stroke_counts = set()

    def refit_after_release(step, request, parameters):
        released.wait(60)
        if running_job == "failing fit" and len(request.annotations.strokes) == 3:
            raise pp.InputError("No valid pixel.")
        return refit_without_edits(step, request, parameters)

    def record_stroke_count():
        displayed_stroke_counts.add(len(controller.current_step.request.annotations.strokes))

    monkeypatch.setattr(fitting, "refit_without_edits", refit_after_release)
    if running_job == "export":
        controller.run_job("Saving", lambda: released.wait(60), str)
    controller.state_changed.connect(record_stroke_count)
    for stroke in (GREEN_STROKE, YELLOW_STROKE, [(5, 60)]):
        painter.drag_mouse(stroke, wait=False)
    released.set()
    driver.wait_until_idle()
    assert displayed_stroke_counts == {2, 5}
    assert painter.read_stripe_names() == ["warm", "cold", "cold", "cold"]


def test_segmentation_within_class_has_separate_annotations(driver, painter, annotated_stripes):
    painter.drag_mouse(GREEN_STROKE)
    painter.drag_mouse(YELLOW_STROKE)
    driver.widget.controller.segment_within_classes([2])
    driver.wait_until_idle()
    assert not painter.annotations.classes

    painter.add_classes("leaf, other")
    for stroke in (GREEN_STROKE, BLUE_STROKE, YELLOW_STROKE):
        painter.drag_mouse(stroke)
    assert np.median(driver.read_labels(), axis=0)[[10, 55, 80, 97]].tolist() == [0, 1, 2, 2]
    driver.assert_script_reproduces_result()

    driver.segment_image()
    assert [info.name for info in painter.annotations.classes] == ["warm", "cold"]
    assert painter.read_stripe_names() == ["warm", "cold", "cold", "cold"]


def test_stroke_on_nodata_is_reported_and_can_be_undone(
    driver, painter, stripes, paintable_stripes
):
    stripes[:, 90:] = 0
    driver.widget.source_view.nodata_edit.value = "0"
    painter.add_classes("warm, nothing")
    painter.drag_mouse(RED_STROKE)
    painter.drag_mouse([(40, 96)])
    assert driver.has_error
    assert "'nothing'" in driver.status_message
    painter.click_control(painter.brush_panel.undo_button)
    painter.drag_mouse(BLUE_STROKE)
    assert [style.name for style in driver.result.classes] == ["warm", "nothing"]
