"""The OME-Zarr writers, checked by the specification's models and by napari-ome-zarr."""

import numpy as np
import pytest
import zarr
from support.label_maps import (
    CLASSES,
    MAP_GEOMETRY,
    MICROSCOPE_GEOMETRY,
    UTM,
    export_labels,
    make_label_raster,
    make_random_labels,
)

from napari_pixelpeaks.io.export import save_labels
from napari_pixelpeaks.io.open import open_image


@pytest.mark.parametrize("classes", [CLASSES, ()], ids=["classes", "objects"])
def test_v05_store_passes_validation(classes, tmp_path):
    models = pytest.importorskip("ome_zarr_models.v05")
    path = export_labels(
        "ome-zarr", tmp_path, make_random_labels((2, 600, 40)), axes="ZYX", classes=classes
    )
    root = zarr.open_group(path, mode="r")
    assert models.Image.from_zarr(root).labels is not None
    labels = models.ImageLabel.from_zarr(root["labels/pixelpeaks"])
    scale, translation = labels.ome_attributes.multiscales[0].datasets[1].coordinateTransformations
    assert (scale.scale, translation.translation) == ([2, 1, 0.5], [4, 100, 200])


def test_v04_store_is_valid_zarr_v2(tmp_path):
    models = pytest.importorskip("ome_zarr_models.v04")
    labels = make_random_labels((2, 600, 40))
    path = save_labels(make_label_raster(labels, axes="ZYX"), tmp_path / "a.v04.ome.zarr")
    root = zarr.open_group(path, mode="r", zarr_format=2)
    assert not list(path.rglob("zarr.json"))
    assert models.Image.from_zarr(root).labels is not None
    models.ImageLabel.from_zarr(root["labels/pixelpeaks"])
    for level in ("1", "labels/pixelpeaks/1"):
        np.testing.assert_array_equal(root[level][0, 0], labels[:, ::2, ::2])
    assert open_image(path).geometry.spacing[1:] == MICROSCOPE_GEOMETRY.spacing[1:]


def test_napari_ome_zarr_opens_labels(tmp_path):
    plugin = pytest.importorskip("napari_ome_zarr._reader")
    labels = make_random_labels((600, 40))
    path = str(export_labels("ome-zarr", tmp_path, labels))
    _, (levels, layer_options, layer_type) = plugin.napari_get_reader(path)(path)
    assert (layer_type, layer_options["scale"]) == ("labels", [0.5, 0.25])
    assert layer_options["colormap"][1] == [0, 0, 1, 1]
    assert list(layer_options["features"]["name"]) == ["water", "forêt", "town"]
    np.testing.assert_array_equal(levels[0], labels)


def test_georeferenced_labels_stay_north_up(tmp_path):
    path = save_labels(
        make_label_raster(make_random_labels((9, 9)), MAP_GEOMETRY), tmp_path / "a.zarr"
    )
    attributes = zarr.open_group(path, mode="r").attrs
    dataset = attributes["ome"]["multiscales"][0]["datasets"][0]
    assert dataset["coordinateTransformations"][1]["translation"] == [-5_299_995, 500_005]
    assert attributes["georeferencing"]["transform"] == list(MAP_GEOMETRY.transform)
    assert attributes["georeferencing"]["crs"] == UTM
