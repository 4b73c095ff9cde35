"""Reading napari layers as input images."""

import numpy as np
from napari.utils._proxies import PublicOnlyProxy
from support.widget_driver import PLUGIN_NAME, SHARE_COLUMN

from napari_pixelpeaks.pipeline.loading import load_image


def test_proxied_layer_keeps_file_metadata(viewer, scene_file):
    viewer.open(scene_file, plugin=PLUGIN_NAME)
    assert load_image(PublicOnlyProxy(viewer).layers[3]).channel_names == ("nir",)


def test_derived_multiscale_layer_keeps_georeferencing(viewer, scene_file):
    source = viewer.open(scene_file, plugin=PLUGIN_NAME)[0]
    values = np.asarray(source.data) / 2
    image = load_image(viewer.add_image([values, values[::2, ::2]], metadata=source.metadata))
    np.testing.assert_array_equal(image.data, values)
    assert [level.geometry.transform[0] for level in image.levels] == [10, 20]


def test_z_spacing_is_converted_to_unit_of_plane(viewer):
    layer = viewer.add_image(np.eye(8)[None], scale=(2, 200, 200), units=("um", "nm", "nm"))
    geometry = load_image(layer).geometry
    assert (geometry.spacing[1:], geometry.unit) == ((2000, 200, 200), "nanometer")


def test_replaced_layer_data_is_segmented_instead_of_file(driver, scene, scene_file):
    for layer in driver.viewer.open(scene_file, plugin=PLUGIN_NAME):
        layer.data = np.repeat([[100, 900]], (150, 50), axis=1).repeat(160, axis=0)
    driver.segment_image()
    assert driver.read_class_column(SHARE_COLUMN) == ["75.0%", "25.0%"]
    assert driver.result.image.geometry.transform == scene.image.geometry.transform
    driver.assert_script_reproduces_result()
