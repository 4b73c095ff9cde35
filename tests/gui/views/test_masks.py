"""Restricting a segmentation with regions, masks and no-data values."""

import numpy as np
from support.widget_driver import PLUGIN_NAME, SIZE_COLUMN


def test_quality_masks_combine_with_drawn_region(driver, stripes, write_geotiff):
    source_view = driver.widget.source_view
    scl_band, qa_band = np.full((80, 100), 4, np.uint16), np.full((80, 100), 64, np.uint16)
    scl_band[:10] = 9  # The SCL value for clouds.
    qa_band[20:25] = 8  # The QA_PIXEL bit for clouds.
    bands = np.stack([*np.moveaxis(stripes, 2, 0), scl_band, qa_band])
    path = write_geotiff("s.tif", bands, ["red", "green", "nir", "SCL", "QA_PIXEL"])
    layer, *_ = driver.viewer.open(path, plugin=PLUGIN_NAME)
    corners = [layer.data_to_world(corner) for corner in [(-5, 9.5), (59.5, 79.5)]]
    region = driver.viewer.add_shapes([corners], shape_type="rectangle")
    source_view.region_picker.combo_box.value = region
    scl_row = driver.add_mask(3, "Drop the values", "fog")
    driver.add_mask(4, "Drop the bits", "cloud; shadow")

    def assert_segment_fails(expected_message):
        driver.click_button(driver.widget.segment_button)
        assert expected_message in driver.status_message

    assert_segment_fails("'fog'")
    scl_row.values_edit.value = ""
    assert_segment_fails("b4: SCL")
    scl_row.values_edit.value = "cloud"
    driver.segment_image()
    source_view.band_math_edit.value = "x = swir / red"
    assert_segment_fails("'swir'")

    expected = np.zeros((80, 100), bool)
    expected[10:20, 10:80] = expected[25:60, 10:80] = True
    np.testing.assert_array_equal(driver.read_labels() > 0, expected)
    driver.assert_script_reproduces_result()
    assert "viewer" not in driver.script

    source_view.band_math_edit.value = ""
    scl_row.remove_button.native.click()
    driver.segment_image()
    assert driver.read_labels()[:10, 10:80].all()


def test_cropped_time_series_with_band_math_aligns_with_image(driver, stripes, tmp_path):
    source_view = driver.widget.source_view
    driver.viewer.add_image(np.stack([np.moveaxis(stripes, 2, 0)] * 2))
    source_view.axes_combo_box.value = "TCYX"
    corners = [(1, 0, 9.5, 29.5), (1, 0, 9.5, 80), (1, 0, 60, 80), (1, 0, 60, 29.5)]
    region = driver.viewer.add_shapes([corners], shape_type="polygon")
    source_view.region_picker.combo_box.value = region
    source_view.crop_checkbox.value = True
    source_view.band_math_edit.value = "sum = b1 + b2"
    driver.segment_image()

    def read_label(frame, channel, column):
        driver.viewer.dims.set_point((0, 1), (frame, channel))
        return driver.get_layer().get_value((frame, channel, 30, column), world=True)

    assert read_label(frame=0, channel=0, column=35) > 1
    assert read_label(frame=0, channel=2, column=45) == 1
    assert not read_label(frame=1, channel=2, column=20)
    save_map_button = driver.widget.output_view.export_view.save_map_button
    driver.click_with_file_dialog(save_map_button, tmp_path / "map.png")
    assert "frame=1" in driver.script


def test_region_restricts_labels_or_fit_and_nodata_is_excluded(driver, stripes):
    source_view = driver.widget.source_view
    stripes[:5] = 0
    driver.viewer.add_image(stripes, scale=(2, 2), translate=(100, 0))
    source_view.region_picker.combo_box.value = driver.viewer.add_shapes(
        [[(0, 0), (20, 280)]], shape_type="rectangle", scale=(4, 0.5), translate=(99, -1)
    )
    source_view.nodata_edit.value = "0"
    driver.segment_image()
    expected = np.zeros((80, 100), bool)
    expected[5:40, :70] = True
    np.testing.assert_array_equal(driver.read_labels() > 0, expected)
    driver.assert_script_reproduces_result()

    region = driver.viewer.add_labels(expected.astype(np.uint8))
    source_view.region_picker.combo_box.value = region
    source_view.region_mode_combo_box.value = "fit_mask"
    driver.segment_image()
    assert driver.result.n_classes == 2
    assert driver.read_labels()[5:].all()
    assert region.name in driver.script


def test_region_painted_on_one_channel_applies_to_all(driver, stripes):
    source_view, bands = driver.widget.source_view, np.moveaxis(stripes, 2, 0)
    driver.viewer.add_image(bands)
    source_view.axes_combo_box.value = "CYX"
    region = driver.viewer.add_labels(np.zeros(bands.shape, np.uint8))
    source_view.region_picker.combo_box.value = region
    region.data[1, :30] = 1
    driver.segment_image()
    np.testing.assert_array_equal(driver.read_labels() > 0, region.data[1])
    driver.assert_script_reproduces_result()


def test_labels_layer_is_aligned_by_transform_as_region_and_reference(driver, stripes):
    source_view = driver.widget.source_view
    accuracy_view = driver.widget.diagnostics_view.accuracy_view
    driver.viewer.add_image(stripes, scale=(2, 2))
    patch = np.ones((20, 25), np.uint8)
    patch[:, 15:] = 2
    region = driver.viewer.add_labels(patch, scale=(4, 4), translate=(21, 21))
    source_view.region_picker.combo_box.value = region
    source_view.spacing_edit.value = "0.5 um"
    driver.segment_image()
    expected = np.zeros((80, 100), bool)
    expected[10:50, 10:60] = True
    np.testing.assert_array_equal(driver.read_labels() > 0, expected)
    assert driver.read_class_column(SIZE_COLUMN) == ["300 µm²", "200 µm²"]
    driver.assert_script_reproduces_result()
    driver.click_button(accuracy_view.score_button)
    assert "Rand index 1.00" in accuracy_view.summary_label.text()
