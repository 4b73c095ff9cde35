"""The napari reader and sample data contributions."""

import numpy as np
import pytest
import tifffile
from npe2 import PluginManifest
from support.raster_files import write_raster
from support.widget_driver import PLUGIN_NAME

import napari_pixelpeaks as pp
from napari_pixelpeaks.gui.reader import get_reader
from napari_pixelpeaks.io.open import READER_SUFFIXES
from napari_pixelpeaks.io.readers.labels import read_saved_labels

SCENE_WORLD_ORIGIN = (-5_199_995, 400_005)


def test_manifest_lists_every_suffix_and_reader_declines_others():
    (contribution,) = PluginManifest.from_distribution(PLUGIN_NAME).contributions.readers
    assert contribution.filename_patterns == [f"*{suffix}" for suffix in READER_SUFFIXES]
    assert get_reader("points.csv") is None


def test_geotiff_opens_lazily_north_up_in_true_color(viewer, scene, scene_file):
    layers = viewer.open(scene_file, plugin=PLUGIN_NAME)
    assert [layer.colormap.name for layer in layers if layer.visible] == ["red", "green", "blue"]
    assert not isinstance(layers[0].data, np.ndarray)
    np.testing.assert_allclose(layers[0].data_to_world((0, 0)), SCENE_WORLD_ORIGIN)
    np.testing.assert_allclose(layers[0].scale, (10, 10))
    low, high = layers[0].contrast_limits
    assert np.mean((low <= scene.image.data[0]) & (scene.image.data[0] <= high)) > 0.98
    assert pp.segment(layers[3:5]).image.channel_names == ("nir", "swir1")


def test_many_bands_open_as_one_layer_with_leading_channel_axis(viewer, tmp_path):
    values = np.random.default_rng(0).integers(0, 999, (2, 12, 20, 30), np.uint16)
    tifffile.imwrite(tmp_path / "cube.ome.tif", values, metadata={"axes": "TCYX"})
    (layer,) = viewer.open(tmp_path / "cube.ome.tif", plugin=PLUGIN_NAME)
    assert layer.axis_labels == ("channel", "t", "y", "x")
    np.testing.assert_array_equal(layer.data, values.swapaxes(0, 1))


@pytest.mark.parametrize("cloud_row_count", [3, 45])
def test_contrast_limits_ignore_clouds(viewer, scene, tmp_path, cloud_row_count):
    bands = scene.image.data[:3].copy()
    bands[:, :cloud_row_count] = 16_000
    for layer in viewer.open(write_raster(tmp_path / "cloudy.tif", bands), plugin=PLUGIN_NAME):
        low, high = layer.contrast_limits
        clear_pixels = layer.data[cloud_row_count:]
        assert np.mean(clear_pixels <= high) > 0.8
        assert (np.percentile(clear_pixels, 75) - low) / (high - low) > 0.1


@pytest.mark.parametrize("file_name", ["classes.tif", "classes.ome.tif", "classes.ome.zarr"])
def test_saved_result_opens_as_labels_with_names_and_colors(
    viewer, scene_file, tmp_path, file_name
):
    result = pp.segment(scene_file).renamed(2, "forêt").styled(2, code=80, color="#00a010")
    (layer,) = viewer.open(result.save(tmp_path / file_name), plugin=PLUGIN_NAME)
    np.testing.assert_array_equal(layer.data, result.labels)
    assert layer.features.set_index("index")["name"][80] == "forêt"
    np.testing.assert_allclose(layer.get_color(80) * 255, (0, 160, 16, 255), atol=0.01)
    assert not layer.editable
    layer.save(str(tmp_path / "resaved.tif"), plugin=PLUGIN_NAME)
    assert read_saved_labels(pp.open_image(tmp_path / "resaved.tif")).classes == result.classes
    if "ome.tif" not in file_name:
        np.testing.assert_allclose(layer.data_to_world((0, 0)), SCENE_WORLD_ORIGIN)
        assert pp.diagnostics.compare(result, layer).ari == 1


@pytest.mark.parametrize("key", pp.samples.SAMPLES)
def test_sample_menu_opens_each_sample(viewer, key):
    layers = viewer.open_sample(PLUGIN_NAME, key)
    assert layers[0].data.shape[:2] == eval(pp.samples.SAMPLES[key].code).grid_shape[2:]
