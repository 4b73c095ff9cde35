"""Removing small regions, and finding objects in the cleaned labels."""

import numpy as np
import pandas as pd
from support.widget_driver import PHASES


def test_cleanup_applies_to_objects_and_later_edits(driver, stripes, tmp_path):
    stripes[10:12, 10:12] = stripes[10:12, 50:52]
    stripes[40:50, 10:20] = stripes[40:50, 50:60]
    cleanup_view = driver.widget.output_view.cleanup_view
    objects_view = driver.widget.output_view.objects_view
    driver.viewer.add_image(stripes)
    driver.segment_image()
    cleanup_view.majority_spin_box.value = 0
    cleanup_view.min_size_spin_box.value = 20
    driver.click_button(cleanup_view.apply_button)
    assert driver.get_layer("cleaned").visible
    assert (driver.read_labels()[10, 10], driver.read_labels("cleaned")[10, 10]) == (2, 1)

    objects_view.class_combo_box.value = 2
    driver.click_button(objects_view.find_button)
    assert driver.get_layer("objects").visible
    assert driver.get_layer("objects").features["pixels"].tolist() == [2400, 100]
    driver.click_with_file_dialog(objects_view.save_button, tmp_path / "objects.csv")
    assert len(pd.read_csv(tmp_path / "objects.csv")) == 2
    reproduced = driver.run_copied_script()["objects"]
    np.testing.assert_array_equal(reproduced.labels, driver.read_labels("objects"))

    driver.set_class_count(2)
    driver.wait_until_idle()
    assert list(driver.widget.controller.result_layers.layers_by_name) == [*PHASES, "cleaned"]
    assert driver.read_labels("cleaned").max() == 2
    assert driver.get_layer("cleaned").visible


def test_smaller_min_size_restores_removed_region(driver, stripes):
    stripes[40:50, 10:20] = stripes[40:50, 50:60]
    cleanup_view = driver.widget.output_view.cleanup_view
    driver.viewer.add_image(stripes)
    driver.segment_image()
    for min_size, expected_label in ((200, 1), (20, 2)):
        cleanup_view.min_size_spin_box.value = min_size
        driver.click_button(cleanup_view.apply_button)
        assert driver.read_labels("cleaned")[45, 15] == expected_label
    driver.assert_script_reproduces_result("cleaned")
