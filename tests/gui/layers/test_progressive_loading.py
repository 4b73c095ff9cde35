"""Background loading of the coarse levels of large images."""

import threading

import numpy as np
import pytest
from support.event_loop import wait_until

import napari_pixelpeaks as pp
from napari_pixelpeaks.gui.layers.image_layers import create_image_layer_data, create_layer
from napari_pixelpeaks.gui.layers.progressive_loading import has_pending_tiles
from napari_pixelpeaks.raster.lazy_arrays import LazyArray


class InstrumentedArray(LazyArray):
    """Counts the values that the GUI thread reads, and can block reads from other threads."""

    def __init__(self, values):
        super().__init__(values.shape, values.dtype)
        self.values = values
        self.gui_thread_value_count = 0
        self.background_reads_allowed = threading.Event()
        self.background_reads_allowed.set()

    def read_window(self, window):
        if threading.current_thread() is threading.main_thread():
            self.gui_thread_value_count += self.values[window].size
        else:
            assert self.background_reads_allowed.wait(timeout=60)
        return self.values[window]


@pytest.fixture(autouse=True)
def small_level_limits(set_limits):
    set_limits(max_coarsest_image_side=512, max_coarsest_label_side=512, max_prefetch_values=0)


def add_image_layer(viewer, image):
    (layer_data,) = create_image_layer_data(image)
    return viewer.add_layer(create_layer(layer_data))


def wait_until_loaded():
    wait_until(lambda: not has_pending_tiles())


def test_large_image_without_pyramid_loads_in_background(viewer, stripes):
    pixels = InstrumentedArray(np.tile(stripes, (30, 25, 1)))
    image, model = pp.Image(pixels, "YXC"), pp.segment(stripes).model
    image_layer = add_image_layer(viewer, image)
    labels_layer = pp.show(model.apply(image), viewer)[-1]
    expected_values = [
        (image_layer, pixels.values),
        (labels_layer, np.asarray(model.apply(pixels.values).labels)),
    ]
    wait_until_loaded()
    assert pixels.gui_thread_value_count < 1000

    # While the whole image is in view, napari makes the thumbnail from the displayed level.
    for layer, expected in expected_values:
        stride = 2**layer.data_level
        assert stride > 1
        np.testing.assert_array_equal(layer._slice.image.raw, expected[::stride, ::stride])
        np.testing.assert_array_equal(layer._slice.thumbnail.raw, expected[::stride, ::stride])

    # Otherwise it uses the coarsest level.
    viewer.scene.camera.zoom = 2
    wait_until(lambda: image_layer.data_level == labels_layer.data_level == 0)
    wait_until_loaded()
    for layer, expected in expected_values:
        np.testing.assert_array_equal(layer._slice.thumbnail.raw, expected[::8, ::8])


@pytest.mark.parametrize(("axes", "shape"), [("YX", (1200, 1500)), ("TYX", (2, 1200, 1500))])
def test_layer_hidden_during_loading_is_complete_when_shown(viewer, axes, shape):
    pixels = InstrumentedArray(np.full(shape, 7, np.uint8))
    pixels.background_reads_allowed.clear()
    layer = add_image_layer(viewer, pp.Image(pixels, axes))
    layer.locked_data_level = len(layer.level_shapes) - 1
    assert not layer._slice.image.raw.any()

    layer.visible = False
    pixels.background_reads_allowed.set()
    wait_until_loaded()
    layer.visible = True
    wait_until_loaded()
    np.testing.assert_array_equal(layer._slice.image.raw, 7)
    np.testing.assert_array_equal(layer._slice.thumbnail.raw, 7)
