"""Which edits persist across refits, and what undo restores."""

import numpy as np
from qtpy.QtCore import Qt
from support.event_loop import wait_until
from support.widget_driver import CHECKS_TAB_INDEX, CODE_COLUMN, NAME_COLUMN, SHARE_COLUMN

from napari_pixelpeaks.gui.layers.tile_cache import shared_tile_cache


def test_unchanged_segmentation_keeps_class_count_and_splits(driver, segmented_stripes):
    driver.set_class_count(2)
    driver.select_classes(1)
    driver.click_button(driver.widget.classes_view.split_button)
    expected = driver.read_labels()
    driver.segment_image()
    np.testing.assert_array_equal(driver.read_labels(), expected)


def test_segmentation_and_refit_keep_styles_and_merges(driver, segmented_stripes):
    driver.rename_class(2, "wood")
    driver.edit_class_cell(2, CODE_COLUMN, "40")
    driver.recolor_class(40, "red")
    driver.merge_classes(3, 4)
    expected = driver.result.classes, driver.read_stripe_labels()

    driver.set_parameter("seed", 1)
    driver.widget.source_view.channel_checklist.item(2).setCheckState(Qt.CheckState.Unchecked)
    driver.segment_image()
    assert len(driver.result.image.channels) == 2
    assert (driver.result.classes, driver.read_stripe_labels()) == expected
    driver.assert_script_reproduces_result()

    driver.refit_with_parameter("delta", 0.02)
    assert (driver.result.classes, driver.read_stripe_labels()) == expected
    driver.assert_script_reproduces_result()


def test_segmentation_keeps_class_count_after_rename(driver, segmented_stripes):
    driver.set_class_count(2)
    driver.rename_class(1, "land")
    driver.segment_image()
    assert driver.read_class_column(NAME_COLUMN) == ["land", "Class 2"]
    driver.assert_script_reproduces_result()


def test_lost_named_class_is_reported(driver, segmented_stripes):
    driver.rename_class(4, "sand")
    driver.set_class_count(1)
    assert "like sand" in driver.status_message
    driver.undo_step()
    driver.set_parameter("n_classes", "1")
    driver.segment_image()
    assert "like sand" in driver.status_message


def test_edits_do_not_transfer_to_another_image(driver, stripes, segmented_stripes):
    driver.rename_class(1, "sea")
    driver.select_image_layer(driver.viewer.add_image(stripes.copy(), name="other"))
    driver.segment_image()
    assert driver.read_class_column(NAME_COLUMN)[0] == "Class 1"


def test_background_is_excluded_from_shares_and_persists_across_refit(driver, segmented_stripes):
    widget, diagnostics_view = driver.widget, driver.widget.diagnostics_view
    driver.select_classes(1)
    driver.click_button(widget.classes_view.background_button)
    assert driver.read_class_column(SHARE_COLUMN) == ["50.0%", "33.3%", "16.7%"]
    assert not driver.read_labels()[:, :40].any()
    widget.tabs.setCurrentIndex(CHECKS_TAB_INDEX)
    wait_until(lambda: "Sampling" not in diagnostics_view.concentration_label.text(), 60)
    assert diagnostics_view.confusable_pairs_table.rowCount() == 3

    driver.refit_with_parameter("max_classes", 12)
    assert driver.read_class_column(SHARE_COLUMN) == ["50.0%", "33.3%", "16.7%"]
    driver.assert_script_reproduces_result()
    for _ in range(2):
        driver.undo_step()
    assert driver.read_labels().all()


def test_segment_within_class_persists_across_refit_and_is_undone(driver, segmented_stripes):
    driver.merge_classes(1, 2)
    driver.rename_class(1, "tissue")
    driver.select_classes(1)
    driver.click_button(driver.widget.classes_view.segment_within_button)
    assert driver.read_class_column(SHARE_COLUMN) == ["57.1%", "42.9%"]

    driver.refit_with_parameter("max_classes", 12)
    np.testing.assert_array_equal(driver.read_labels()[0], np.repeat([1, 2, 0], (40, 30, 30)))
    driver.assert_script_reproduces_result()

    driver.segment_image()
    assert driver.read_class_column(NAME_COLUMN)[0] == "tissue"
    assert driver.read_labels().all()
    for _ in range(3):
        driver.undo_step()
    assert driver.read_class_column(SHARE_COLUMN) == ["70.0%", "20.0%", "10.0%"]


def test_memory_is_bounded_and_undo_recomputes_evicted_fit(driver, stripes, set_limits):
    set_limits(max_undo_fits=1)
    driver.viewer.add_image(stripes)
    memory_usage = []
    for seed in range(9):
        driver.set_parameter("seed", seed)
        driver.segment_image()
        fits = {step.result.fit for step in driver.widget.controller.history.steps} - {None}
        memory_usage.append((len(fits), shared_tile_cache.byte_count))
    assert memory_usage[-1] <= memory_usage[-3]
    driver.undo_step()
    assert driver.result.fit.model.parameters.seed == 7
    assert driver.widget.method_view.displayed_histograms is driver.result.histograms
