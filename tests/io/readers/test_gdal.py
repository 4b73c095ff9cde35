"""GeoTIFF, ENVI and the other formats that GDAL reads."""

import gc
import gzip

import numpy as np
import psutil
import pyproj
import pytest
import rasterio
import rasterio.shutil
import tifffile
from affine import Affine
from PIL import Image as Pillow
from rasterio.control import GroundControlPoint
from rasterio.enums import ColorInterp
from support.raster_files import (
    UTM,
    assert_pixels,
    make_north_up_transform,
    make_random_array,
    read_valid_mask,
    read_values,
    write_raster,
)

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.io.open import open_image
from napari_pixelpeaks.pipeline.loading import load_image
from napari_pixelpeaks.raster.ground import compute_pixel_areas, compute_pixel_size

TILED_PROFILE = {"tiled": True, "blockxsize": 32, "blockysize": 16}


@pytest.mark.parametrize("interleave", ["pixel", "band"])
@pytest.mark.parametrize(
    ("dtype", "profile"),
    [
        ("uint8", {}),
        ("int16", {**TILED_PROFILE, "endianness": "big"}),
        ("uint16", {**TILED_PROFILE, "compress": "deflate", "predictor": 2}),
        ("float32", {"compress": "zstd", "predictor": 3, "blockysize": 7}),
        ("uint16", {"compress": "lzw", "nbits": 12}),
        ("int32", {**TILED_PROFILE, "compress": "lerc"}),
    ],
)
def test_geotiff_is_read_in_any_layout(tmp_path, dtype, profile, interleave):
    bands = make_random_array(5, 50, 70, dtype=dtype)
    path = write_raster(tmp_path / "a.tif", bands, interleave=interleave, nodata=7, **profile)
    image = open_image(path)
    assert_pixels(image, bands, "CYX")
    assert (image.nodata, image.files) == (7, (str(path),))
    assert (image.geometry.spacing[2:], image.geometry.unit) == ((10, 10), "meter")


def test_sparse_tiles_are_nodata(tmp_path):
    bands = make_random_array(2, 32, 64, dtype="int16")
    bands[:, :16] = -9
    path = write_raster(tmp_path / "a.tif", bands, nodata=-9, sparse_ok=True, **TILED_PROFILE)
    assert_pixels(open_image(path), bands, "CYX")


def test_file_with_only_strip_missing_is_nodata(tmp_path):
    empty = np.full((20, 30), -9, "int16")
    path = write_raster(tmp_path / "a.tif", empty, nodata=-9, sparse_ok=True)
    assert_pixels(open_image(path), empty, "YX")


def test_overviews_form_masked_pyramid(tmp_path):
    mask = np.broadcast_to(np.arange(64) >= 16, (48, 64))

    def edit_dataset(file):
        file.write_mask(mask)
        file.build_overviews([2, 4])

    path = write_raster(
        tmp_path / "a.tif", make_random_array(3, 48, 64), edit=edit_dataset, **TILED_PROFILE
    )
    image = open_image(path)
    np.testing.assert_array_equal(read_valid_mask(image), mask)
    np.testing.assert_array_equal(read_valid_mask(image.pyramid[1]), mask[::4, ::4])
    assert image.pyramid[1].geometry.transform == (40, 0, 500_000, 0, -40, 4_000_000)
    with rasterio.open(path, overview_level=1) as overview:
        assert_pixels(image.pyramid[1], overview.read(), "CYX")


def test_near_infrared_tagged_as_alpha_is_data(tmp_path):
    path = write_raster(
        tmp_path / "a.tif", make_random_array(4, 30, 40), photometric="RGB", alpha="yes"
    )
    with rasterio.open(path) as file:
        assert file.colorinterp[3] == ColorInterp.alpha
    image = open_image(path)
    assert (image.channels, image.alpha, image.masks) == ((0, 1, 2, 3), None, ())


def test_alpha_band_masks_unless_selected_as_channel(tmp_path):
    bands = make_random_array(4, 30, 40)
    bands[3] = np.where(bands[3] > 30, 255, 0)
    path = write_raster(tmp_path / "a.tif", bands, photometric="RGB", alpha="yes")
    assert open_image(path).channel_names == ("red", "green", "blue")
    np.testing.assert_array_equal(read_valid_mask(open_image(path)), bands[3] > 0)
    assert load_image(path, channels=["red", "alpha"]).alpha is None


def test_per_band_masks_are_intersected(tmp_path):
    def set_mask_flags(file):
        file.update_tags(INTERNAL_MASK_FLAGS_1="0", INTERNAL_MASK_FLAGS_2="0")

    path = write_raster(tmp_path / "a.tif", make_random_array(2, 20, 30))
    masks = make_random_array(2, 20, 30) > 30
    write_raster(tmp_path / "a.tif.msk", masks * np.uint8(255), driver="GTiff", edit=set_mask_flags)
    np.testing.assert_array_equal(read_valid_mask(open_image(path)), masks.all(axis=0))


def test_nodata_is_compared_before_scale_and_offset(tmp_path):
    def edit_dataset(file):
        file.scales, file.offsets = (0.5, 2), (1, -1)

    bands = make_random_array(2, 20, 30, dtype="uint16")
    path = write_raster(tmp_path / "a.tif", bands, nodata=5, edit=edit_dataset)
    physical = np.stack([bands[0] * 0.5 + 1, bands[1] * 2.0 - 1])
    assert_pixels(open_image(path), np.where(bands == 5, np.nan, physical), "CYX")
    assert_pixels(load_image(path, nodata=9), np.where(bands == 9, np.nan, physical), "CYX")


def test_palette_is_read_as_colors_in_image_and_indices_in_mask(tmp_path):
    colors = np.array([(0, 0, 0), (255, 0, 9), (3, 200, 7)], np.uint8)
    indices = make_random_array(20, 30) % 3

    def edit_dataset(file):
        file.write_colormap(1, {index: (*color, 255) for index, color in enumerate(colors)})

    path = write_raster(tmp_path / "a.tif", indices, nodata=0, edit=edit_dataset)
    assert_pixels(open_image(path), colors.T[:, indices], "CYX")
    np.testing.assert_array_equal(read_valid_mask(open_image(path)), indices > 0)
    np.testing.assert_array_equal(
        read_valid_mask(load_image(indices, mask=path, mask_values=2)), indices == 2
    )


def test_rotated_transform_and_control_points_give_same_geometry(tmp_path):
    rotated_transform = Affine.translation(100, 900) @ Affine.rotation(30) @ Affine.scale(2, -3)
    corners = [(0, 0), (0, 30), (20, 0), (20, 30)]
    points = [GroundControlPoint(row, col, *rotated_transform @ (col, row)) for row, col in corners]
    for name, profile in [
        ("a", {"transform": rotated_transform}),
        ("b", {"transform": None, "gcps": points}),
    ]:
        path = write_raster(tmp_path / f"{name}.tif", make_random_array(20, 30), **profile)
        geometry = open_image(path).geometry
        assert len(geometry.control_points) == (4 if "gcps" in profile else 0)
        np.testing.assert_allclose(
            compute_pixel_areas(geometry, slice(0, 2), slice(0, 1)), 6, rtol=0.01
        )
        np.testing.assert_allclose(geometry.spacing[2:], (3, 2))
        world = geometry.to_world_coordinates(np.array([[0, 0, 4, 9]]))
        np.testing.assert_allclose(world[0, [3, 2]], rotated_transform @ (9.5, 4.5))


def test_global_pixel_areas_sum_to_earth_surface(tmp_path):
    georeferencing = {"crs": "EPSG:4326", "transform": Affine(10, 0, -180, 0, -10, 90)}
    geometry = open_image(
        write_raster(tmp_path / "a.tif", make_random_array(18, 36), **georeferencing)
    ).geometry
    assert geometry.area_unit == "meter"
    assert compute_pixel_areas(geometry, slice(0, 18), slice(0, 36)).sum() == pytest.approx(
        510_065_621.7e6
    )


@pytest.mark.parametrize("crs", ["EPSG:3857", "ESRI:102100"])
@pytest.mark.parametrize("top", [8_400_000, -3_000_000])
def test_web_mercator_areas_are_geodesic(tmp_path, crs, top):
    path = write_raster(
        tmp_path / "a.tif",
        make_random_array(4, 4),
        crs=crs,
        transform=make_north_up_transform(100, 0, top),
    )
    corners = [0, 0, 100, 100], [top, top - 100, top - 100, top]
    degrees = pyproj.Transformer.from_crs(3857, 4326, always_xy=True).transform(*corners)
    area, _ = pyproj.Geod(ellps="WGS84").polygon_area_perimeter(*degrees)
    assert compute_pixel_size(open_image(path).geometry, 0.5, 0.5)[0] == pytest.approx(
        area, rel=1e-6
    )


def test_areas_of_map_in_feet_are_in_square_meters(tmp_path):
    geometry = open_image(
        write_raster(
            tmp_path / "a.tif",
            make_random_array(4, 4),
            crs="EPSG:2263",
            transform=make_north_up_transform(10, 1_000_000, 200_000),
        )
    ).geometry
    assert (geometry.unit, geometry.area_unit) == ("survey_foot", "meter")
    assert compute_pixel_size(geometry, 0.5, 0.5)[0] == pytest.approx(9.29034, abs=1e-5)


def test_pixel_is_point_tiepoint_is_pixel_center(tmp_path):
    path = write_raster(
        tmp_path / "a.tif",
        make_random_array(4, 4),
        edit=lambda file: file.update_tags(AREA_OR_POINT="Point"),
    )
    with tifffile.TiffFile(path) as tiff:
        *_, x, y, _ = tiff.pages.first.tags["ModelTiepointTag"].value
    assert open_image(path).geometry.to_world_coordinates(np.zeros(4))[2:].tolist() == [y, x]


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_georeferenced_imagej_file_keeps_transform(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", make_random_array(20, 30), imagej=True)
    with rasterio.open(tmp_path / "a.tif", "r+") as file:
        file.crs, file.transform, file.nodata = UTM, make_north_up_transform(), 3
        file.build_overviews([2])
    image = open_image(tmp_path / "a.tif")
    assert (image.geometry.transform, image.nodata) == (make_north_up_transform()[:6], 3)


@pytest.mark.parametrize("world_file", ["a.tfw", "a.TFW", "a.tifw", "a.wld"])
def test_world_file_provides_transform(tmp_path, world_file):
    tifffile.imwrite(tmp_path / "a.tif", make_random_array(20, 30))
    (tmp_path / world_file).write_text("10\n0\n0\n-10\n500005\n3999995\n")
    assert open_image(tmp_path / "a.tif").geometry.transform == make_north_up_transform()[:6]


@pytest.mark.parametrize("interleave", ["bsq", "bil", "bip"])
@pytest.mark.parametrize("byte_order", [0, 1])
def test_envi_opens_by_header_or_data_file(tmp_path, interleave, byte_order):
    bands = make_random_array(3, 10, 20, dtype="<>"[byte_order] + "i2")
    interleaved = bands.transpose(
        {"bsq": (0, 1, 2), "bil": (1, 0, 2), "bip": (1, 2, 0)}[interleave]
    )
    (tmp_path / "a.dat").write_bytes(b"preamble" + interleaved.tobytes())
    (tmp_path / "a.hdr").write_text(
        "ENVI\nsamples = 20\nlines = 10\nbands = 3\nheader offset = 8\ndata type = 2\n"
        f"interleave = {interleave.upper()}\nbyte order = {byte_order}\n"
        "band names = {a, b, c}\ndata ignore value = 4\n"
    )
    for name in ("a.hdr", "a.dat"):
        image = open_image(tmp_path / name)
        assert_pixels(image, bands, "CYX")
        assert (image.channel_names, image.nodata) == (("a", "b", "c"), 4)


@pytest.mark.parametrize("setting", ["major frame offsets = {4, 2}", "File Compression = 1"])
def test_padded_or_compressed_envi_is_read(tmp_path, setting):
    band = make_random_array(10, 20)
    padded = np.pad(band, [(0, 0), (4, 2)]).tobytes()
    (tmp_path / "a.dat").write_bytes(padded if "frame" in setting else gzip.compress(band))
    (tmp_path / "a.hdr").write_text(
        f"ENVI\nsamples = 20\nlines = 10\nbands = 1\ndata type = 1\ninterleave = bil\n{setting}\n"
    )
    assert_pixels(open_image(tmp_path / "a.hdr"), band, "YX")


@pytest.mark.parametrize("gain", [1, 2])
def test_envi_bad_band_list_and_reflectance_scale_are_applied(tmp_path, gain):
    bands = make_random_array(4, 10, 20, dtype="<i2")
    bands.tofile(tmp_path / "a.img")
    (tmp_path / "a.hdr").write_text(
        "ENVI\nsamples = 20\nlines = 10\nbands = 4\ndata type = 2\ninterleave = bsq\n"
        "bbl = {\n 1.0, 0.0,\n 1.0, 1.0}\nReflectance Scale Factor = 128.0\ndata ignore value = 4\n"
        f"data gain values = {{{gain}, {gain}, {gain}, {gain}}}\n"
    )
    image = open_image(tmp_path / "a.hdr")
    assert image.channels == (0, 2, 3)
    assert_pixels(image, np.where(bands == 4, np.nan, bands * gain / 128), "CYX")
    assert load_image(tmp_path / "a.hdr", channels=[1]).channels == (1,)


def test_geotiff_band_tagged_as_bad_is_excluded(tmp_path):
    path = write_raster(
        tmp_path / "a.tif", make_random_array(3, 9, 9), edit=lambda file: file.update_tags(1, bbl=0)
    )
    assert open_image(path).channels == (1, 2)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.vrt", {}),
        ("a.jp2", {"reversible": True, "quality": 100}),
        ("a.nc", {"driver": "netCDF"}),
    ],
)
def test_other_drivers_keep_pixels_and_transform(tmp_path, name, options):
    bands = make_random_array(2, 40, 50, dtype="int16")
    source = write_raster(tmp_path / "source.tif", bands)
    rasterio.shutil.copy(source, tmp_path / name, **options)
    image = open_image(tmp_path / name)
    assert_pixels(image, bands, "CYX")
    assert image.geometry.transform == open_image(source).geometry.transform


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "P"])
def test_png_matches_pillow(tmp_path, mode):
    pillow_image = Pillow.fromarray(make_random_array(30, 40, 3)).convert(mode)
    pillow_image.save(tmp_path / "a.png")
    expected = np.atleast_3d(pillow_image if mode == "L" else pillow_image.convert("RGB"))
    actual = read_values(open_image(tmp_path / "a.png"))[:, 0, 0]
    np.testing.assert_array_equal(actual, expected.transpose(2, 0, 1))


def test_ycbcr_is_read_as_rgb(tmp_path):
    Pillow.fromarray(make_random_array(20, 30, 3)).convert("YCbCr").save(tmp_path / "a.tif")
    colors = read_values(open_image(tmp_path / "a.tif"))[:, 0, 0].transpose(1, 2, 0)
    np.testing.assert_allclose(colors.astype(int), make_random_array(20, 30, 3), atol=3)


def test_geotiff_pages_are_scenes(tmp_path):
    path = write_raster(tmp_path / "a.tif", make_random_array(20, 30))
    write_raster(path, make_random_array(20, 30, seed=1), append_subdataset=True)
    with pytest.raises(InputError, match=r"2 pages.*`scene`"):
        open_image(path)
    assert_pixels(open_image(path, scene=1), tifffile.imread(path, key=1), "YX")


def test_handles_close_when_image_is_collected(tmp_path):
    path = write_raster(tmp_path / "a.tif", make_random_array(20, 30), compress="lerc")

    def is_open():
        return any(path.samefile(file.path) for file in psutil.Process().open_files())

    image = open_image(path)
    read_values(image)
    assert is_open()
    del image
    gc.collect()
    assert not is_open()
