"""Opening scenes as a mosaic, and displaying its bands as a composite."""

import numpy as np
import pytest
from qtpy.QtWidgets import QFileDialog
from support.widget_driver import SIZE_COLUMN


def test_mosaic_is_segmented_and_displayed_as_composite(
    driver, stripes, write_geotiff, monkeypatch
):
    source_view = driver.widget.source_view
    bands = np.moveaxis(stripes, 2, 0).astype(np.uint16)
    paths = [
        str(write_geotiff(f"{left}.tif", bands[..., left : left + 60], x_offset_meters=10 * left))
        for left in (0, 40)
    ]
    monkeypatch.setattr(QFileDialog, "getOpenFileNames", lambda *_: (paths, ""))
    driver.click_button(driver.widget.mosaic_view.open_button)
    driver.segment_image()
    assert driver.read_class_column(SIZE_COLUMN) == ["32 ha", "24 ha", "16 ha", "8 ha"]
    driver.assert_script_reproduces_result()

    source, layer_count = source_view.source_combo_box.value, len(driver.viewer.layers)
    for band in (0, 1):
        source_view.display_view.band_combo_boxes["red"].value = band
        driver.click_button(source_view.display_view.show_button)
    red_layer = driver.viewer.layers[3]
    np.testing.assert_array_equal(red_layer.data, bands[1])
    np.testing.assert_array_equal(red_layer.extent.world, source.layers[0].extent.world)
    assert red_layer.colormap.name == "red"
    assert source_view.source_combo_box.value == source

    driver.click_button(source_view.display_view.reset_button)
    assert len(driver.viewer.layers) == layer_count
    assert all(layer.visible for layer in source.layers)


@pytest.mark.parametrize("levelling", [False, True])
def test_mosaic_is_levelled_only_on_request(driver, stripes, write_geotiff, monkeypatch, levelling):
    bands = np.moveaxis(stripes, 2, 0).astype(np.uint16)
    paths = [
        str(
            write_geotiff(
                f"{left}.tif", gain * bands[..., left : left + 80], x_offset_meters=10 * left
            )
        )
        for left, gain in ((0, 1), (20, 2))
    ]
    monkeypatch.setattr(QFileDialog, "getOpenFileNames", lambda *_: (paths, ""))
    if levelling:
        driver.widget.mosaic_view.normalization_checkbox.value = True
    driver.click_button(driver.widget.mosaic_view.open_button)
    driver.segment_image()
    values = np.asarray(driver.viewer.layers[0].data)[:, 80:]
    np.testing.assert_allclose(values, bands[0, :, 80:] * (1 if levelling else 2), rtol=1e-5)
    driver.assert_script_reproduces_result()
