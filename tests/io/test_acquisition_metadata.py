"""Stage positions, SEM pixel sizes, and stacks whose first axis is ambiguous."""

import numpy as np
import pytest
import tifffile
from support.raster_files import assert_pixels, make_random_array, read_values

import napari_pixelpeaks as pp
from napari_pixelpeaks.annotations.raster import align_reference_labels, read_annotation


def test_ome_tiff_tiles_are_joined_at_their_stage_positions(tmp_path):
    array = make_random_array(40, 60)
    for row, column in np.ndindex(2, 2):
        plane = {
            "PositionX": [5 + 0.015 * column],
            "PositionXUnit": ["mm"],
            "PositionY": [-300 + 10.0 * row],
        }
        tifffile.imwrite(
            tmp_path / f"{row}{column}.ome.tif",
            array[20 * row :, 30 * column :][:20, :30],
            metadata={"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5, "Plane": plane},
        )
    mosaic = pp.mosaic(tmp_path / "*.ome.tif", levelling=False)
    np.testing.assert_array_equal(read_values(mosaic)[0, 0, 0], array)


@pytest.mark.parametrize(
    ("tag", "text"),
    [
        (34682, "[Scan]\r\nPixelWidth=2.5e-008\r\nPixelHeight=2.5e-008\r\n"),
        (34118, "AP_PIXEL_SIZE\r\nPixel Size = 1 nm\r\nAP_WIDTH\r\nWidth = 750.0 nm\r\n"),
        (34118, "AP_IMAGE_PIXEL_SIZE\r\nImage Pixel Size = 25.0 nm\r\n"),
    ],
)
def test_sem_tiff_has_pixel_size(tmp_path, tag, text):
    tags = [(tag, "s", 0, text, True)]
    tifffile.imwrite(tmp_path / "a.tif", make_random_array(20, 30), extratags=tags)
    geometry = pp.open_image(tmp_path / "a.tif").geometry
    assert (geometry.spacing[2:], geometry.unit) == ((0.025, 0.025), "micrometer")


@pytest.mark.parametrize(("image_axes", "label_axes"), [("TYX", "ZYX"), ("ZYX", "TYX")])
def test_planes_of_labels_match_planes_of_image(tmp_path, image_axes, label_axes):
    labels = make_random_array(5, 20, 30)
    tifffile.imwrite(tmp_path / "a.tif", labels, imagej=True, metadata={"axes": label_axes})
    image = pp.Image(labels, image_axes)
    annotation = read_annotation(tmp_path / "a.tif", "the labels", image)
    assert_pixels(align_reference_labels(annotation, image), labels, image_axes)


@pytest.mark.parametrize(
    ("names", "is_ambiguous"),
    [
        ("scan_rec0001 scan_rec0002", True),
        ("control treated", True),
        ("mouse1_dapi mouse2_dapi", True),
        ("z1_c1 z1_c2 z2_c1 z2_c2", True),
        ("well_ch1 well_ch2", False),
        ("DAPI PanCK", False),
        ("LT05_B3 LT05_B4", False),
        ("Fe Mg", False),
    ],
)
def test_directory_is_ambiguous_unless_names_identify_channels(tmp_path, names, is_ambiguous):
    for name in names.split():
        tifffile.imwrite(tmp_path / f"{name}.tif", make_random_array(20, 30))
    assert bool(pp.open_image(tmp_path).notes) == is_ambiguous
    assert not pp.open_image(tmp_path, channel_axis=0).notes
    assert not pp.open_image(tmp_path, channel_axis=None).notes


def test_result_repeats_note_of_ambiguous_directory(tmp_path):
    for index in range(3):
        tifffile.imwrite(tmp_path / f"{index}.tif", make_random_array(20, 30, seed=index))
    result = pp.segment(tmp_path)
    assert any("channel_axis=None" in note for note in result.notes)
    result.model.save(tmp_path / "model.json")
    assert not any("channel_axis" in note for note in pp.segment(tmp_path, channel_axis=0).notes)
