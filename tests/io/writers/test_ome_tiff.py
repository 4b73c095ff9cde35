"""The OME-TIFF writer and its OME-XML."""

import numpy as np
import pytest
from support.label_maps import (
    MICROSCOPE_GEOMETRY,
    export_labels,
    make_label_raster,
    make_random_labels,
    read_ome_metadata,
)

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.io.export import save_labels
from napari_pixelpeaks.raster.geometry import Geometry


def test_labels_above_uint32_are_rejected(tmp_path):
    with pytest.raises(InputError, match=r"\.ome\.zarr"):
        export_labels("ome-tiff", tmp_path, np.full((4, 4), 2**32, np.uint64), classes=())


def test_pixel_size_and_position_are_preserved(tmp_path):
    path = export_labels("ome-tiff", tmp_path, make_random_labels((2, 3, 9, 9)), axes="TZYX")
    pixels = read_ome_metadata(path).images[0].pixels
    sizes = (pixels.physical_size_z, pixels.physical_size_y, pixels.physical_size_x)
    assert (pixels.time_increment, *sizes) == MICROSCOPE_GEOMETRY.spacing
    assert pixels.physical_size_x_unit.value == "µm"
    plane = pixels.planes[1]
    assert (plane.position_z, plane.position_y, plane.position_x) == (6, 100, 200)


def test_uncalibrated_image_has_no_pixel_size(tmp_path):
    path = save_labels(
        make_label_raster(make_random_labels((9, 9)), Geometry()), tmp_path / "a.ome.tiff"
    )
    assert read_ome_metadata(path).images[0].pixels.physical_size_x is None


def test_xml_has_no_character_references_for_bio_formats(tmp_path):
    content = export_labels("ome-tiff", tmp_path, make_random_labels((9, 9))).read_bytes()
    assert b"&#" not in content
    assert all(text.encode() in content for text in ('"µm"', ">forêt<"))
