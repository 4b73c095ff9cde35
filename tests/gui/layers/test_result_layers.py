"""The transform and stacking order of a result's layers."""

import numpy as np
import tifffile
from support.widget_driver import PHASES, PLUGIN_NAME

import napari_pixelpeaks as pp


def test_labels_align_with_transformed_multiscale_layer(viewer, stripes, tmp_path):
    levels = [stripes, stripes[::2, ::2], stripes[::4, ::4]]
    affine = [[1, 0.2, 5], [0, 1, -3], [0, 0, 1]]
    source = viewer.add_image(levels, scale=(2, 3), translate=(10, -4), rotate=30, affine=affine)
    result = pp.segment(source)
    layers = pp.show(result, viewer)
    assert list(viewer.layers)[1:] == layers
    for layer, labels in zip(layers, result.phases.values(), strict=True):
        np.testing.assert_array_equal(layer.data[0], labels)
        np.testing.assert_array_equal(layer.level_shapes, source.level_shapes)
        np.testing.assert_allclose(layer.data_to_world((79, 33)), source.data_to_world((79, 33)))
    layers[-1].save(str(tmp_path / "labels.tif"), plugin=PLUGIN_NAME)
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "labels.tif"), result.labels)


def test_labels_span_all_channels_of_inner_channel_axis(driver, stripes):
    frames = [np.moveaxis(frame, 2, 0) for frame in (stripes, stripes[:, ::-1])]
    driver.viewer.add_image(np.stack(frames))
    driver.widget.source_view.axes_combo_box.value = "TCYX"
    driver.segment_image()
    for frame, channel, expected in ((0, 0, 1), (0, 2, 1), (1, 0, 4), (1, 2, 4)):
        driver.viewer.dims.current_step = (frame, channel, 0, 0)
        assert driver.get_layer().get_value((frame, channel, 5, 5), world=True) == expected


def test_labels_of_second_image_are_stacked_above_it(driver, stripes, segmented_stripes):
    second_layer = driver.viewer.add_image(stripes[:, ::-1])
    driver.segment_image()
    assert list(driver.viewer.layers)[1:] == [second_layer, *map(driver.get_layer, PHASES)]
