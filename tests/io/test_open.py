"""Directories and lists of files that are opened as the bands of one image."""

import inspect
import pkgutil

import numpy as np
import pytest
import rasterio
import tifffile
from support.raster_files import (
    assert_pixels,
    make_north_up_transform,
    make_random_array,
    read_valid_mask,
    read_values,
    write_raster,
)

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.io.open import FILE_FORMATS, open_image
from napari_pixelpeaks.pipeline.loading import load_image


def repeat_pixels(array, factor):
    return array.repeat(factor, 0).repeat(factor, 1)


def test_directory_is_read_in_natural_order_without_sidecars(tmp_path):
    bands = make_random_array(3, 20, 30)
    for band, name in zip(bands, ["ch1", "ch2", "ch10"], strict=True):
        tifffile.imwrite(tmp_path / f"well_7_{name}.tif", band)
    for name in ("._well_7_ch1.tif", "notes.txt", "well_7.xml", "well_7_ch1.hdr"):
        (tmp_path / name).write_text("not an image")
    image = open_image(tmp_path)
    assert_pixels(image, bands, "CYX")
    assert (image.channel_names, len(image.files)) == (("ch1", "ch2", "ch10"), 3)
    assert open_image(tmp_path, channel_axis=None).axes == "ZYX"


def test_only_selected_band_files_are_read(tmp_path):
    bands = make_random_array(3, 20, 30)
    for index, band in enumerate(bands):
        tifffile.imwrite(tmp_path / f"{index}.tif", band, compression="zlib")
    image = load_image(tmp_path, channels=[2, 0])
    (tmp_path / "1.tif").unlink()
    np.testing.assert_array_equal(read_values(image)[:, 0, 0], bands[[2, 0]])


def test_each_band_keeps_its_footprint_and_nodata(tmp_path):
    fine, coarse = make_random_array(20, 30), make_random_array(10, 10, dtype="int16")
    paths = [
        write_raster(
            tmp_path / "coarse.tif",
            coarse,
            transform=make_north_up_transform(20, 500_100),
            nodata=3,
        ),
        write_raster(tmp_path / "fine.tif", fine),
    ]
    image = open_image(paths)
    assert read_valid_mask(image)[:, 10:].all()
    assert not read_valid_mask(image)[:, :10].any()
    expected = repeat_pixels(np.where(coarse == 3, np.nan, coarse), 2)
    np.testing.assert_array_equal(read_values(image)[:, 0, 0, :, 10:], [expected, fine[:, 10:]])


def test_rounded_float32_minimum_is_nodata(tmp_path):
    is_missing = make_random_array(20, 30) < 9
    heights = np.where(is_missing, np.finfo("float32").min, np.float32(5))
    write_raster(tmp_path / "a.tif", heights, nodata=-3.4e38)
    write_raster(tmp_path / "b.tif", make_random_array(20, 30))
    np.testing.assert_array_equal(np.isnan(read_values(open_image(tmp_path))[0, 0, 0]), is_missing)


def test_nodata_of_scaled_bands_is_raw_value(tmp_path):
    bands, scales = make_random_array(2, 20, 30, dtype="uint16"), (0.5, 2)
    for band, scale in zip(bands, scales, strict=True):
        with rasterio.open(write_raster(tmp_path / f"x{scale}.tif", band, nodata=5), "r+") as file:
            file.scales = [scale]
    physical = bands * np.reshape(scales, (2, 1, 1))
    assert_pixels(open_image(tmp_path), np.where(bands == 5, np.nan, physical), "CYX")
    assert_pixels(load_image(tmp_path, nodata=9), np.where(bands == 9, np.nan, physical), "CYX")


def test_bands_with_overviews_form_pyramid(tmp_path):
    def build_overviews(file):
        file.build_overviews([2, 4])

    fine, coarse = (
        repeat_pixels(make_random_array(8, 8), 4),
        repeat_pixels(make_random_array(8, 8, seed=1), 2),
    )
    write_raster(tmp_path / "a.tif", fine, edit=build_overviews)
    write_raster(
        tmp_path / "b.tif", coarse, transform=make_north_up_transform(20), edit=build_overviews
    )
    expected = np.stack([fine[::4, ::4], coarse[::2, ::2]])
    assert_pixels(open_image(tmp_path).pyramid[1], expected, "CYX")


@pytest.mark.parametrize(
    ("bands", "profile", "message"),
    [
        (1, {"crs": "EPSG:32634"}, "do not overlap"),
        (
            1,
            {"transform": make_north_up_transform(left=500_240)},
            "only 20%.*Neighbou?ring.*mosaic",
        ),
        (1, {"transform": make_north_up_transform(left=600_000)}, "do not overlap"),
        (3, {}, "does not have one file per band"),
    ],
)
def test_incompatible_band_files_are_rejected(tmp_path, bands, profile, message):
    write_raster(tmp_path / "a.tif", make_random_array(20, 30))
    write_raster(tmp_path / "b.tif", make_random_array(bands, 20, 30), **profile)
    with pytest.raises(InputError, match=message):
        open_image(tmp_path)


@pytest.mark.parametrize("file_format", FILE_FORMATS, ids=lambda row: row.suffixes[0])
def test_every_format_names_function_with_reader_signature(file_format):
    reader = pkgutil.resolve_name(f"napari_pixelpeaks.io.readers.{file_format.reader_name}")
    assert list(inspect.signature(reader).parameters)[:2] == ["path", "scene"]
