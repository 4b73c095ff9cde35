"""The ImageJ hyperstack writer, and its fallback to OME-TIFF."""

import numpy as np
import pytest
import rasterio
import tifffile
from support.label_maps import (
    export_labels,
    make_label_raster,
    make_random_labels,
    read_ome_metadata,
    read_pyramid_levels,
)

from napari_pixelpeaks.io.export import save_labels
from napari_pixelpeaks.raster.geometry import Geometry

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


def test_output_is_calibrated_hyperstack(tmp_path):
    labels = make_random_labels((2, 3, 70, 40))
    path = export_labels("imagej", tmp_path, labels, axes="TZYX")
    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        assert (page.is_tiled, page.resolution) == (False, (4, 2))
        assert page.colormap[:, 1].tolist() == [0, 0, 65535]
        expected = {"unit": "micron", "spacing": 2, "finterval": 30, "frames": 2, "slices": 3}
        assert expected.items() <= tiff.imagej_metadata.items()
    with rasterio.open(path) as dataset:
        np.testing.assert_array_equal(dataset.read(1), labels[0, 0])


def test_labels_too_wide_for_strips_fall_back_to_ome_tiff(tmp_path):
    labels = make_random_labels((3, 20_000))
    path = export_labels("imagej", tmp_path, labels, chunks=5000)
    assert read_ome_metadata(path).images[0].pixels.physical_size_x == 0.25
    np.testing.assert_array_equal(read_pyramid_levels("ome-tiff", path)[1], labels[::2, ::2])


def test_pixel_size_beyond_resolution_tag_falls_back_to_ome_tiff(tmp_path):
    geometry = Geometry(spacing=(1, 1, 1e-10, 1e-10), unit="meter")
    path = save_labels(make_label_raster(make_random_labels((9, 9)), geometry), tmp_path / "a.tif")
    assert read_ome_metadata(path).images[0].pixels.physical_size_x == 1e-10
