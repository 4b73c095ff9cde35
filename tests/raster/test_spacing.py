"""The `spacing` option and its units."""

import numpy as np
import PIL.Image
import pytest
from support.raster_files import make_random_array, write_raster

import napari_pixelpeaks as pp
from napari_pixelpeaks.cli import main
from napari_pixelpeaks.pipeline.loading import load_image

CLASSES = (make_random_array(8, 10) % 3 + 1).repeat(12, 0).repeat(12, 1)
PIXELS = CLASSES * np.uint8(60) + make_random_array(96, 120) % 5


@pytest.mark.parametrize(
    ("spacing", "unit", "pixel_size"),
    [
        ("0.25", "unit^2", 0.25),
        ("1", "pixel^2", 1),
        ("0.25um", "micrometer^2", 0.25),
        ("0.25 µm", "micrometer^2", 0.25),
        ("250nm,0.25um", "micrometer^2", 0.25),
    ],
)
def test_outputs_report_only_the_unit_of_spacing(tmp_path, capsys, spacing, unit, pixel_size):
    png_path = tmp_path / "a.png"
    PIL.Image.fromarray(PIXELS).save(png_path)
    table = pp.segment(png_path, spacing=spacing).table()
    assert (table.attrs["unit"], table["area"].sum()) == (unit, PIXELS.size * pixel_size**2)
    assert (
        main(["segment", str(png_path), str(tmp_path / "out.tif"), "--spacing", *spacing.split()])
        == 0
    )
    expected_label = {"unit^2": "unit²", "pixel^2": "pixels", "micrometer^2": "µm²"}[unit]
    assert expected_label in capsys.readouterr().out


def test_spacing_parses_units_per_axis():
    geometry = load_image(
        make_random_array(2, 3, 8, 9), axes="TZYX", spacing="5 s, 2, 0.5, 0.5 um"
    ).geometry
    assert (geometry.spacing, geometry.time_unit) == ((5, 2, 0.5, 0.5), "second")


def test_spacing_is_converted_to_map_unit(tmp_path):
    scene_path = write_raster(tmp_path / "scene.tif", PIXELS)
    geometry = load_image(scene_path, spacing="0.02 km").geometry
    assert (geometry.spacing[2:], geometry.unit) == ((20, 20), "meter")


@pytest.mark.parametrize("spacing", ["0.25 parsecs", "um", "3 s", "-1 um", float("nan")])
def test_invalid_spacing_is_rejected(spacing):
    with pytest.raises(pp.InputError, match="does not fit"):
        load_image(PIXELS, spacing=spacing)
