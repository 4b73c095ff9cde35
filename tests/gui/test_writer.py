"""The napari writer, on Labels layers that the plugin did not create."""

import numpy as np
import pytest
import rasterio
import tifffile
from affine import Affine
from pyproj import CRS
from support.raster_files import make_random_array, write_raster
from support.widget_driver import PLUGIN_NAME

import napari_pixelpeaks as pp


def test_plain_labels_layer_is_saved(viewer, tmp_path):
    labels = np.arange(600, dtype=np.int32).reshape(2, 15, 20)
    viewer.add_labels(labels).save(str(tmp_path / "labels.tif"), plugin=PLUGIN_NAME)
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "labels.tif"), labels)


def test_pixel_size_of_layer_affine_is_saved(viewer, tmp_path):
    layer = viewer.add_labels(np.eye(8, dtype=np.uint8), affine=np.diag([3, 3, 1]), units="um")
    layer.save(str(tmp_path / "labels.ome.tif"), plugin=PLUGIN_NAME)
    assert pp.open_image(tmp_path / "labels.ome.tif").geometry.spacing[2:] == (3, 3)


@pytest.mark.parametrize("reader_plugin", [PLUGIN_NAME, "napari"])
def test_labels_inherit_georeferencing_of_underlying_image(
    viewer, scene, scene_file, tmp_path, reader_plugin
):
    expected = scene.image.geometry
    if reader_plugin == "napari":
        scene_file = write_raster(tmp_path / "band.tif", scene.image.data[0])
        expected = pp.open_image(scene_file).geometry
    image_layer = viewer.open(scene_file, plugin=reader_plugin)[-1]
    viewer._new_labels()  # The callback of napari's New Labels button.
    viewer.layers[-1].save(str(tmp_path / "new.tif"), plugin=PLUGIN_NAME)
    saved = pp.open_image(tmp_path / "new.tif").geometry
    assert (saved.transform, CRS(saved.crs)) == (expected.transform, CRS(expected.crs))

    origin = image_layer.data_to_world((10.5, 20.5))
    patch = viewer.add_labels(np.eye(8, dtype=int), scale=image_layer.scale * 2, translate=origin)
    patch.save(str(tmp_path / "patch.tif"), plugin=PLUGIN_NAME)
    expected_transform = Affine(*expected.transform) @ Affine(2, 0, 20, 0, 2, 10)
    saved = pp.open_image(tmp_path / "patch.tif").geometry
    assert saved.transform == pytest.approx(expected_transform[:6])


@pytest.mark.parametrize("reader_plugin", [PLUGIN_NAME, "napari"])
def test_labels_painted_on_one_channel_are_saved_as_one_band(viewer, tmp_path, reader_plugin):
    path = write_raster(tmp_path / "cube.tif", make_random_array(12, 20, 30))
    viewer.open(path, plugin=reader_plugin)
    viewer._new_labels()
    layer = viewer.layers[-1]
    np.moveaxis(layer.data, layer.data.shape.index(12), 0)[5, :10] = 3
    layer.save(str(tmp_path / "new.tif"), plugin=PLUGIN_NAME)
    with rasterio.open(tmp_path / "new.tif") as saved, rasterio.open(path) as source:
        assert (saved.crs, saved.transform) == (source.crs, source.transform)
        assert saved.read()[:, :, 0].tolist() == [[3] * 10 + [0] * 10]
