"""Selecting the image, its axes and its channels."""

import numpy as np
from support.event_loop import wait_until
from support.widget_driver import SHARE_COLUMN


def test_changing_channels_updates_layers_table_and_plots(driver, stripes):
    widget, channel_names = driver.widget, ("<i>a</i>", "b", "c")
    for channel, name in enumerate(channel_names):
        driver.viewer.add_image(stripes[..., channel], name=name, blending="additive")
    driver.segment_image()
    assert driver.result.image.channel_names == channel_names
    previous_histograms = widget.method_view.displayed_histograms

    widget.source_view.channel_checklist.set_checked_rows([2])
    assert "Press Segment" in driver.status_message
    driver.segment_image()
    assert len(driver.viewer.layers) == 3 + 4
    assert driver.read_class_column(SHARE_COLUMN) == ["80.0%", "20.0%"]
    assert widget.method_view.displayed_histograms is driver.result.histograms
    assert driver.result.histograms is not previous_histograms
    wait_until(lambda: widget.classes_view.profiles_view.channel_names == ("c",), 5)
    for phase, labels in driver.run_copied_script()["result"].phases.items():
        np.testing.assert_array_equal(driver.read_labels(phase), labels)


def test_leading_axis_can_be_read_as_channels(driver, stripes):
    driver.viewer.add_image(np.moveaxis(stripes, 2, 0))
    axes_combo_box = driver.widget.source_view.axes_combo_box
    assert axes_combo_box.current_choice == "ZYX: 3 slices, 100 × 80"
    axes_combo_box.value = "CYX"
    driver.segment_image()
    assert driver.read_labels().shape == (80, 100)
    assert driver.run_copied_script()["result"].n_classes == 4


def test_axis_of_length_one_is_described_in_singular(driver, stripes):
    driver.viewer.add_image(stripes[None, ..., 0])
    assert driver.widget.source_view.axes_combo_box.current_choice == "ZYX: 1 slice, 100 × 80"


def test_settings_are_restored_when_image_is_reselected(driver, stripes):
    source_view = driver.widget.source_view
    driver.viewer.add_image(stripes)
    source_view.nodata_edit.value = "7"
    source_view.spacing_edit.value = "2 um"
    source_view.channel_checklist.set_checked_rows([1])
    driver.viewer.layers.remove(driver.viewer.add_image(stripes[:50]))
    assert source_view.build_request().options.keys() == {"channels", "nodata", "spacing"}


def test_equal_shape_layers_are_grouped_until_one_is_segmented_alone(driver, stripes):
    combo_box = driver.widget.source_view.source_combo_box
    for index in range(9):
        driver.viewer.add_image(stripes[..., index % 3])
    assert len(combo_box.value.layers) == 9
    combo_box.value = combo_box.choices[0]
    driver.segment_image()
    new_layer = driver.viewer.add_image(stripes[..., 0])
    assert combo_box.value.layers == (new_layer,)
