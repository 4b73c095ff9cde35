"""End-to-end tests, from files as users save them to exported labels."""

import inspect
import logging
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
import xarray as xr
import zarr
from PIL import Image as Pillow
from rasterio.control import GroundControlPoint
from skimage import measure
from support.synthetic import compute_ari, make_region_image

import napari_pixelpeaks as pp

PIXELS, TRUTH = make_region_image()
IS_VALID = np.broadcast_to(np.arange(96)[:, None] >= 10, TRUTH.shape)
ALPHA = IS_VALID.astype(np.uint8) * 255
GEOREFERENCING = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 2, 4e5, 2, -10, 5e6)}


@pytest.fixture(autouse=True)
def use_temporary_directories(tmp_path, monkeypatch):
    """Make `tmp_path` both the working directory and the home directory."""
    monkeypatch.chdir(tmp_path)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))


def write_tiff(name, pixels=PIXELS, **options):
    tifffile.imwrite(name, pixels, **options)
    return name


def write_with_pillow(name, pixels, **options):
    Pillow.fromarray(pixels).save(name, **options)
    return name


def write_geotiff(name, pixels, names=None, **options):
    height, width, count = pixels.shape
    with rasterio.open(
        name, "w", "GTiff", width, height, count, dtype=pixels.dtype, **options
    ) as file:
        file.write(np.moveaxis(pixels, 2, 0))
        file.descriptions = names or file.descriptions
    return name


def assert_matches_truth(labels, is_valid=True):
    labels, is_valid = np.asarray(labels), np.broadcast_to(is_valid, TRUTH.shape)
    np.testing.assert_array_equal(labels > 0, is_valid)
    assert compute_ari(labels[is_valid], TRUTH[is_valid]) > 0.99


def write_exif_rotated_jpeg():
    """The orientation tag is ignored, as in napari and scikit-image, so the labels align there."""
    exif = Pillow.Exif()
    exif[274] = 6
    return write_with_pillow("turned.JPG", PIXELS, exif=exif, quality=98, subsampling=0)


UINT16_PIXELS = PIXELS.astype(np.uint16) * 200
COMPLETE_SOURCES = {
    "odd name": lambda: "~/" + write_tiff("Wälder und 森.TIF"),
    "big-endian": lambda: write_tiff("a.tif", UINT16_PIXELS, byteorder=">", photometric="rgb"),
    "planar": lambda: write_geotiff(
        "a.tif", UINT16_PIXELS, interleave="band", endianness="big", **GEOREFERENCING
    ),
    "16-bit PNG": lambda: write_with_pillow("a.png", UINT16_PIXELS[..., 0]),
    "EXIF": write_exif_rotated_jpeg,
    "relative zarr": lambda: zarr.create_array("a.zarr", data=PIXELS),
}


@pytest.mark.parametrize("create_source", COMPLETE_SOURCES.values(), ids=COMPLETE_SOURCES)
def test_result_survives_change_of_working_directory(create_source, monkeypatch):
    result = pp.segment(create_source())
    monkeypatch.chdir("..")
    assert_matches_truth(tifffile.imread(result.save("~/Größe 2.Tiff")))


def write_color_keyed_png():
    pixels = np.where(IS_VALID[..., None], PIXELS, np.uint8([0, 255, 0]))
    pixels[..., 0] = 0  # Matching the transparent color in one channel must not mask a pixel.
    return write_with_pillow("a.png", pixels, transparency=(0, 255, 0))


def write_geotiff_with_nodata(value, dtype):
    pixels = np.where(IS_VALID[..., None], PIXELS.astype(dtype), dtype(value))
    return write_geotiff("a.tif", pixels, nodata=value, **GEOREFERENCING)


SOURCES_WITH_NODATA = {
    "gray and alpha": lambda: write_with_pillow("a.png", np.dstack([PIXELS[..., 0], ALPHA])),
    "RGBA": lambda: write_with_pillow("a.png", np.dstack([PIXELS, ALPHA])),
    "transparent color": write_color_keyed_png,
    "NaN": lambda: write_geotiff_with_nodata(np.nan, np.float32),
    "lowest float": lambda: write_geotiff_with_nodata(-3.4028234663852886e38, np.float32),
    "-9999": lambda: write_geotiff_with_nodata(-9999, np.int16),
}


@pytest.mark.parametrize("create_source", SOURCES_WITH_NODATA.values(), ids=SOURCES_WITH_NODATA)
def test_only_nodata_pixels_get_label_zero(create_source):
    assert_matches_truth(pp.segment(create_source()).labels, IS_VALID)


def test_per_band_gaps_form_no_class():
    pixels = np.dstack([PIXELS, PIXELS])
    for band in range(6):
        pixels[band : band + 5, :, band] = 0
    path = write_geotiff("a.tif", pixels, nodata=0, **GEOREFERENCING)
    assert_matches_truth(pp.segment(path).labels, IS_VALID)
    assert_matches_truth(pp.segment(path, channels=[0, 4, 5]).labels, IS_VALID)


def test_rgb_pixel_with_one_nodata_channel_is_valid():
    pixels = PIXELS * IS_VALID[..., None]
    pixels[50:, :, 0] = 0
    labels = pp.segment(write_geotiff("a.tif", pixels, nodata=0, **GEOREFERENCING)).labels
    np.testing.assert_array_equal(labels > 0, IS_VALID)


def test_transparent_mask_pixels_are_excluded():
    gray_alpha_mask = write_with_pillow("painted.png", np.dstack([np.full_like(ALPHA, 255), ALPHA]))
    indexed = Pillow.fromarray(np.where(IS_VALID, 1, 2).astype(np.uint8))
    indexed.putpalette([0, 0, 0, 255, 0, 0, 0, 0, 255])
    indexed.save("indexed.png", transparency=2)
    for mask in (gray_alpha_mask, "indexed.png"):
        assert_matches_truth(pp.segment(PIXELS, mask=mask).labels, IS_VALID)


@pytest.mark.parametrize("role", ["mask", "fit_mask", "memmap"])
def test_export_never_overwrites_input_file(role):
    original_content = Path(write_tiff("in.tif", ALPHA)).read_bytes()
    if role == "memmap":
        result = pp.segment(tifffile.memmap("in.tif"))
    else:
        result = pp.segment(PIXELS, **{role: "in.tif"})
    for output in (result, result.refit(seed=1), result.objects()):
        with pytest.raises(pp.InputError, match="change the input"):
            output.save("in.tif", overwrite=True)
    assert Path("in.tif").read_bytes() == original_content


@pytest.mark.parametrize("name", ["a.tif", "a.zarr"])
def test_file_changed_after_opening_produces_no_output(name):
    zarr.create_array("a.zarr", data=PIXELS)
    write_tiff("a.tif")
    result = pp.segment(name)
    shutil.rmtree("a.zarr")
    write_tiff("a.tif", PIXELS, description="This moves the pixels. " * 9)
    with pytest.raises(pp.InputError, match=f"{name} has changed"):
        result.save("out.tif")
    assert not list(Path().glob("*out*"))


def test_loaded_xarray_does_not_need_source_file():
    loaded = xr.DataArray(PIXELS, dims=("y", "x", "band"))
    loaded.encoding["source"] = write_tiff("a.tif")
    result = pp.segment(loaded)
    Path("a.tif").unlink()
    assert_matches_truth(result.labels)


def test_corrupt_chunk_produces_no_output():
    with tifffile.TiffFile(write_tiff("a.tif", tile=(32, 32), compression="zlib")) as file:
        offset = file.pages.first.dataoffsets[7]
    with Path("a.tif").open("rb+") as file:
        file.seek(offset)
        file.write(bytes(64))
    with pytest.raises(pp.InputError, match=r"Cannot read .*a\.tif"):
        pp.fit(PIXELS).apply("a.tif").save("out.tif")
    assert not list(Path().glob("*out*"))


def test_open_image_rejects_array_with_short_message():
    with pytest.raises(pp.InputError, match=r"^An array is not a path"):
        pp.open_image(PIXELS)


def test_segment_signature_shows_main_defaults():
    defaults = {
        name: parameter.default
        for name, parameter in inspect.signature(pp.segment).parameters.items()
    }
    expected_defaults = {"n_classes": None, "preset": "default", "fit_pixels": "auto", "seed": 0}
    assert expected_defaults.items() <= defaults.items()


def test_fit_orders_any_collection_deterministically():
    def fit_to_json(images):
        return pp.fit(images).save("model.json", overwrite=True).read_text()

    paths = [Path(write_tiff("a.tif")), Path(write_tiff("b.tif", make_region_image(seed=1)[0]))]
    expected = fit_to_json(paths)
    for images in (tuple(paths), reversed(paths), set(paths), Path().glob("*.tif")):
        assert fit_to_json(images) == expected
    assert fit_to_json(paths[0]) == fit_to_json(paths[:1]) != expected


def test_fit_treats_directory_or_dataset_as_one_image():
    Path("bands").mkdir()
    bands = {name: (("y", "x"), PIXELS[..., channel]) for channel, name in enumerate("abc")}
    for name, (_, band) in bands.items():
        write_tiff(f"bands/{name}.tif", band)
    for source in (Path("bands"), xr.Dataset(bands)):
        assert_matches_truth(pp.fit(source).apply("bands").labels)


def test_apply_accepts_extra_axes_and_reports_other_dtype():
    result = pp.segment(PIXELS)
    for axes in ("ZYXC", "TYXC"):
        stack = result.model.apply(np.stack([PIXELS] * 2), axes=axes)
        np.testing.assert_array_equal(stack.labels, [result.labels] * 2)
        assert not stack.notes
    float_result = result.model.apply(PIXELS.astype(np.longdouble), channel_axis=-1)
    np.testing.assert_array_equal(float_result.labels, result.labels)
    assert "fitted to uint8" in float_result.notes[0]
    assert float_result.objects().table().equals(result.objects().table())
    with pytest.raises(pp.InputError, match="apply has no option 'n_classes'"):
        result.model.apply(PIXELS, n_classes=2)


def test_apply_rejects_other_band_names_unless_channels_are_listed():
    result = pp.segment(write_tiff("rgb.tif"))
    other_path = write_geotiff("other.tif", PIXELS[..., ::-1], ("B2", "B3", "B4"), **GEOREFERENCING)
    with pytest.raises(pp.InputError, match="list its `channels`"):
        result.model.apply(other_path)
    reordered_result = result.model.apply(other_path, channels=["B4", "B3", "B2"])
    np.testing.assert_array_equal(reordered_result.labels, result.labels)


def test_channels_saved_as_slices_are_segmented_with_channel_axis():
    path = write_tiff("a.tif", np.moveaxis(PIXELS, 2, 0), imagej=True, metadata={"axes": "ZYX"})
    assert "ZYX" in repr(pp.open_image(path))
    assert_matches_truth(pp.segment(path, channel_axis=0).labels)


def test_near_infrared_tagged_as_alpha_separates_classes():
    pixels = np.dstack([np.full_like(PIXELS, 90), PIXELS[..., 0]])
    path = write_geotiff("a.tif", pixels, photometric="rgb", alpha="yes", **GEOREFERENCING)
    assert_matches_truth(pp.segment(path).labels)


CORNER_GCPS = [
    GroundControlPoint(row, column, column * 3.0, row * -3.0, 0)
    for row in (0, 96)
    for column in (0, 128)
]


@pytest.mark.parametrize(
    "georeferencing", [GEOREFERENCING, {"crs": "EPSG:32633", "gcps": CORNER_GCPS}]
)
def test_export_keeps_georeferencing_without_warnings(georeferencing, caplog):
    def get_georeferencing(file):
        return file.crs, file.transform, [(gcp.row, gcp.col, gcp.x, gcp.y) for gcp in file.gcps[0]]

    saved = pp.segment(write_geotiff("a.tif", PIXELS, **georeferencing)).save("out.tif")
    with (
        caplog.at_level(logging.WARNING),
        rasterio.open(saved) as output_file,
        rasterio.open("a.tif") as input_file,
    ):
        assert get_georeferencing(output_file) == get_georeferencing(input_file)
        assert output_file.tags()["CLASS_1"] == "Class 1"
        assert_matches_truth(output_file.read(1))
    assert not caplog.records


def test_objects_are_merged_across_file_tiles():
    pixels = np.tile(PIXELS, (7, 6, 1))
    tiled = pp.segment(write_tiff("a.tif", pixels, tile=(64, 64), compression="zlib"))
    assert tiled.labels.npartitions > 1
    cleaned = tiled.cleaned(majority=1, min_size=30)
    np.testing.assert_array_equal(cleaned.labels, pp.segment(pixels).cleaned(1, 30).labels)
    expected, objects = measure.label(cleaned.labels.compute(), connectivity=1), cleaned.objects()
    np.testing.assert_array_equal(objects.labels, expected)
    means = [region.intensity_mean[0] for region in measure.regionprops(expected, pixels)]
    np.testing.assert_allclose(objects.table()["mean_red"], means)


@pytest.mark.parametrize("name", ["a.tif", "a.ome.zarr", "a.gpkg"])
def test_export_into_directory_with_url_characters(name):
    Path("run #3; new!").mkdir()
    saved = (
        pp.segment(write_geotiff("in.tif", PIXELS, **GEOREFERENCING))
        .objects()
        .save(f"run #3; new!/{name}")
    )
    assert {path.name for path in Path().iterdir()} == {"in.tif", "run #3; new!"}
    assert list(saved.parent.iterdir()) == [saved]


@pytest.mark.skipif(os.name == "nt", reason="a directory simulates the drive")
def test_drive_letter_with_two_slashes_is_not_url():
    Path("C:").mkdir()
    assert_matches_truth(tifffile.imread(pp.segment(write_tiff("C://a.tif")).save("C://out.tif")))


def test_overwritten_geopackage_discards_stale_write_ahead_log():
    objects = pp.segment(PIXELS).objects()
    with closing(sqlite3.connect(objects.save("a.gpkg"))) as editor:
        editor.executescript("PRAGMA journal_mode = WAL; DROP TABLE objects")
        log = Path("a.gpkg-wal").read_bytes()
    Path("a.gpkg-wal").write_bytes(log)  # as a GIS leaves it when it crashes
    with closing(sqlite3.connect(objects.save("a.gpkg", overwrite=True))) as database:
        assert database.execute("SELECT count(*) FROM objects").fetchone() == (len(objects),)


def test_leading_tilde_in_file_name_is_not_expanded():
    saved = pp.segment(write_tiff("~scan.tif")).save("~labels.tif")
    assert compute_ari(tifffile.imread(saved), TRUTH) > 0.99


def test_volumes_of_map_in_feet_are_in_cubic_meters():
    coords = {"z": [0, 2, 4], "y": 100 - 2.0 * np.arange(96), "x": 2.0 * np.arange(128)}
    stack = xr.DataArray(np.ones((3, 96, 128)), coords, ("z", "y", "x"), attrs={"crs": "EPSG:2222"})
    table = pp.segment(stack).table()
    assert table.attrs["unit"] == "meter^3"
    assert table["volume"].sum() == pytest.approx(stack.size * (2 * 0.3048) ** 3)
