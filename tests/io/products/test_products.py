"""Sentinel-2 and Landsat products as they are downloaded, and their quality bands."""

import json
import shutil

import numpy as np
import pytest
import rasterio
import xarray as xr
from PIL import Image as Pillow
from support.raster_files import (
    UTM,
    assert_pixels,
    make_north_up_transform,
    make_random_array,
    read_valid_mask,
    read_values,
    write_raster,
)
from support.synthetic import make_region_image

import napari_pixelpeaks as pp
from napari_pixelpeaks.pipeline.loading import load_image

RAW_BANDS = np.moveaxis(make_region_image((48, 64), channels=4)[0], 2, 0).astype("u2") * 20
RAW_BANDS[:, :4] = 0
REFLECTANCE = np.where(RAW_BANDS, RAW_BANDS / 10_000, np.nan)
CLASS_CODES = make_random_array(48, 64) % 4


def assert_values_close(image, expected):
    np.testing.assert_allclose(read_values(image)[:, 0, 0], expected, atol=1e-6)


def pack_product(directory, kind, base_directory="."):
    """Return `directory` itself, or an archive of it if `kind` is "zip" or "tar"."""
    if kind == "directory":
        return directory
    root = directory if base_directory == "." else directory.parent
    return shutil.make_archive(directory, kind, root, base_directory)


def write_sentinel2_product(directory, level="2A", offsets=(0, 0, 0, 0)):
    safe_directory = directory / f"S2A_MSIL{level}_20220801T140051_N0400_R067_T21MXT.SAFE"
    image_directory = safe_directory / "GRANULE/T21MXT/IMG_DATA" / ("R10m" if level == "2A" else "")
    image_directory.mkdir(parents=True)
    band_ids = {"B02": 1, "B08": 7, "B8A": 8, "B11": 11}
    files = {
        name: np.where(band, band + band_offset, 0)
        for name, band, band_offset in zip(band_ids, RAW_BANDS, offsets, strict=True)
    }
    other_bands = dict.fromkeys(["B10", "TCI"] if level == "1C" else ["SCL", "AOT"], RAW_BANDS[0])
    for name, band in (files | other_bands).items():
        suffix = "_10m.jp2" if level == "2A" else ".jp2"
        write_raster(image_directory / f"T21MXT_{name}{suffix}", band, reversible=True, quality=100)
    offset_prefix, scale_prefix = ("BOA", "BOA_") if level == "2A" else ("RADIO", "")
    offset_elements = "".join(
        f'<{offset_prefix}_ADD_OFFSET band_id="{band}">{-value}</{offset_prefix}_ADD_OFFSET>'
        for band, value in zip(band_ids.values(), offsets, strict=True)
    )
    (safe_directory / f"MTD_MSIL{level}.xml").write_text(
        '<n1:Product xmlns:n1="urn:example"><AOT_QUANTIFICATION_VALUE>1000'
        f"</AOT_QUANTIFICATION_VALUE><{scale_prefix}QUANTIFICATION_VALUE>10000"
        f"</{scale_prefix}QUANTIFICATION_VALUE><List>{offset_elements}</List></n1:Product>"
    )
    return safe_directory


def write_landsat_product(directory, product_id, files):
    directory.mkdir(exist_ok=True)
    for name, band in {
        **files,
        "QA_PIXEL": RAW_BANDS[0] + 1,
        "ST_QA": RAW_BANDS[0].astype("i2"),
    }.items():
        write_raster(
            directory / f"{product_id}_{name}.TIF", band, transform=make_north_up_transform(30)
        )
    Pillow.fromarray(make_random_array(9, 9, 3)).save(directory / f"{product_id}_thumb_small.jpeg")
    return directory


@pytest.mark.parametrize("kind", ["directory", "zip"])
@pytest.mark.parametrize("level", ["1C", "2A"])
def test_sentinel2_is_read_as_reflectance(tmp_path, level, kind):
    safe_directory = write_sentinel2_product(tmp_path, level, (1000, 900, 800, 700))
    image = pp.open_image(pack_product(safe_directory, kind, safe_directory.name))
    assert image.channel_names == ("B02", "B08", "B8A", "B11")
    assert image.geometry.transform == make_north_up_transform()[:6]
    assert_values_close(image, REFLECTANCE)
    assert_pixels(image, np.asarray(image.data), "CYX")


def test_sentinel2_offset_falls_back_on_product_name(tmp_path):
    safe_directory = write_sentinel2_product(tmp_path, offsets=[1000] * 4)
    (safe_directory / "MTD_MSIL2A.xml").unlink()
    assert_values_close(pp.open_image(tmp_path), REFLECTANCE)


def test_model_fitted_to_raw_values_keeps_labels_on_product(tmp_path):
    safe_directory = write_sentinel2_product(tmp_path, offsets=[1000] * 4)
    raw_result = pp.segment(sorted(safe_directory.rglob("*_B*.jp2")), nodata=0)
    model_json = json.loads(raw_result.model.save(tmp_path / "model.json").read_text())
    model_json["model"]["channels"]["reflectance"] = None
    (tmp_path / "model.json").write_text(json.dumps(model_json))
    applied_result = pp.load_model(tmp_path / "model.json").apply(safe_directory)
    np.testing.assert_array_equal(applied_result.labels, raw_result.labels)


@pytest.mark.parametrize("kind", ["directory", "tar"])
@pytest.mark.parametrize(
    ("sensor", "band_ids", "thermal"), [("LC08", "2457", "B10"), ("LE07", "1347", "B6")]
)
def test_landsat_level_2_is_read_as_reflectance_and_kelvin(
    tmp_path, sensor, band_ids, thermal, kind
):
    files = {f"SR_B{band_id}": band for band_id, band in zip(band_ids, RAW_BANDS, strict=True)}
    product_id = f"{sensor}_L2SP_022049_20200101_20200823_02_T1"
    source = pack_product(
        write_landsat_product(tmp_path / "a", product_id, files | {f"ST_{thermal}": RAW_BANDS[0]}),
        kind,
    )
    image = pp.open_image(source)
    assert image.channel_names == ("blue", "red", "nir", "swir2")
    assert_values_close(image, REFLECTANCE * 0.275 - 0.2)
    kelvin = read_values(load_image(source, channels="thermal"))[0, 0, 0, 4:]
    np.testing.assert_allclose(kelvin, RAW_BANDS[0, 4:] * 0.00341802 + 149, rtol=1e-6)


@pytest.mark.parametrize("kind", ["directory", "tar"])
def test_landsat_level_1_uses_mtl_scaling_and_sun_elevation(tmp_path, kind):
    product_id = "LC09_L1TP_022049_20220101_20220102_02_T1"
    directory = write_landsat_product(
        tmp_path / "a", product_id, {"B1": RAW_BANDS[0], "B4": RAW_BANDS[1], "B9": RAW_BANDS[2]}
    )
    write_raster(
        directory / f"{product_id}_B8.TIF",
        make_random_array(96, 128),
        transform=make_north_up_transform(15),
    )
    lines = [
        f"REFLECTANCE_MULT_BAND_{band_id} = {band_id}.0E-04\nREFLECTANCE_ADD_BAND_{band_id} = -0.1"
        for band_id in "14"
    ]
    (directory / f"{product_id}_MTL.txt").write_text("\n".join(["SUN_ELEVATION = 30.0", *lines]))
    image = pp.open_image(pack_product(directory, kind))
    assert image.channel_names == ("coastal", "red")
    assert_values_close(image, (REFLECTANCE[:2] * [[[1]], [[4]]] - 0.1) * 2)


def test_products_in_one_directory_are_scenes(tmp_path):
    product_ids = [f"LT05_L2SP_022049_{year}0101_20200823_02_T1" for year in (1999, 2002)]
    for product_id, band in zip(product_ids, RAW_BANDS, strict=False):
        write_landsat_product(tmp_path, product_id, {"SR_B1": band})
    with pytest.raises(pp.InputError, match="2 scenes"):
        pp.open_image(tmp_path)
    assert_values_close(
        pp.open_image(tmp_path, scene=product_ids[1]), REFLECTANCE[1:2] * 0.275 - 0.2
    )


def test_unrecognized_archive_is_rejected(tmp_path):
    (tmp_path / "a").mkdir()
    write_raster(tmp_path / "a/a.tif", RAW_BANDS)
    with pytest.raises(pp.InputError, match="Unpack"):
        pp.open_image(pack_product(tmp_path / "a", "zip"))


@pytest.mark.parametrize(
    ("name", "band", "is_used"),
    [
        ("Fmask", CLASS_CODES, False),
        ("QA_PIXEL", RAW_BANDS[0], False),
        ("QA60", CLASS_CODES, False),
        (None, np.array([0, 1, 4, 255])[CLASS_CODES], False),
        ("Band 5", np.array([1, 21824, 21952, 22280])[CLASS_CODES], False),
        ("aqua", RAW_BANDS[0], True),
        ("soil type", CLASS_CODES, True),
        (None, 130 + CLASS_CODES, True),  # a thermal band of few levels
    ],
)
def test_quality_band_is_used_only_on_request(tmp_path, name, band, is_used):
    stack = np.concatenate([RAW_BANDS, [band]]).astype("i2")
    path = write_raster(
        tmp_path / "a.tif", stack, edit=lambda file: file.set_band_description(5, name or "")
    )
    assert len(pp.open_image(path).channels) == 4 + is_used
    assert load_image(path, channels=[0, 4]).channels == (0, 4)


def test_quality_band_is_excluded_from_files_and_variables(tmp_path):
    bands = {"B02": RAW_BANDS[0], "B03": RAW_BANDS[1], "SCL": CLASS_CODES}
    for name, band in bands.items():
        write_raster(tmp_path / f"T21MXT_{name}.tif", band)
    assert pp.open_image(tmp_path).channel_names == ("B02", "B03")
    variables = {name: (("y", "x"), band, {"crs": UTM}) for name, band in bands.items()}
    dataset = xr.Dataset(variables, {"y": -np.arange(48), "x": np.arange(64)})
    assert load_image(dataset).channel_names == ("B02", "B03")
    assert len(load_image(dataset.drop_attrs()).channels) == 3  # SCL is also a protein


def test_neighboring_scenes_are_not_bands(tmp_path):
    west = write_raster(tmp_path / "west.tif", RAW_BANDS)
    east = write_raster(
        tmp_path / "east.tif", RAW_BANDS, transform=make_north_up_transform(left=500_500)
    )
    with pytest.raises(pp.InputError, match=r"scenes are joined.*mosaic"):
        pp.segment([west, east])


def test_mask_may_name_quality_band_of_product(tmp_path):
    classes = load_image(
        write_sentinel2_product(tmp_path), mask=pp.Mask("SCL", [RAW_BANDS[0].max()])
    )
    np.testing.assert_array_equal(read_valid_mask(classes), RAW_BANDS[0] == RAW_BANDS[0].max())
    directory = write_landsat_product(
        tmp_path / "a", "LC08_L2SP_022049_20200101_20200823_02_T1", {"SR_B2": RAW_BANDS[0]}
    )
    flags = load_image(directory, mask=pp.Mask("QA_PIXEL", bits="cloud", invert=True))
    np.testing.assert_array_equal(read_valid_mask(flags), RAW_BANDS[0] & 8 == 0)


def test_sentinel2_uses_finest_resolution_and_accepts_scl_mask(tmp_path):
    def write_band(band, meters):
        directory = tmp_path / "S2.SAFE/GRANULE/L2A/IMG_DATA" / f"R{meters}m"
        directory.mkdir(parents=True, exist_ok=True)
        array = make_random_array(
            360 // meters, 480 // meters, dtype="uint16", seed=sum(band.encode())
        )
        path = directory / f"T33UVP_20200101_{band}_{meters}m.jp2"
        write_raster(
            path, array, transform=make_north_up_transform(meters), reversible=True, quality=100
        )
        return path, array.repeat(meters // 10, 0).repeat(meters // 10, 1)

    resolution_by_band = {"B01": 60, "B02": 10, "B08": 10, "B8A": 20, "B11": 20}
    expected = np.stack([write_band(*band)[1] for band in resolution_by_band.items()])
    write_band("B02", 60)
    scl, classes = write_band("SCL", 20)
    image = load_image(tmp_path / "S2.SAFE", mask=scl, mask_values=range(60))
    assert_pixels(image, expected, "CYX")
    assert (image.channel_names, image.nodata) == (tuple(resolution_by_band), 0)
    assert image.geometry.spacing[2:] == (10, 10)
    np.testing.assert_array_equal(read_valid_mask(image), classes < 60)


def test_scale_repeated_in_band_file_is_applied_once(tmp_path):
    product_id = "LC08_L2SP_022049_20200101_20200823_02_T1"
    write_landsat_product(tmp_path, product_id, {"SR_B2": RAW_BANDS[0]})
    with rasterio.open(tmp_path / f"{product_id}_SR_B2.TIF", "r+") as file:
        file.scales, file.offsets = [2.75e-5], [-0.2]
    assert_values_close(pp.open_image(tmp_path), REFLECTANCE[:1] * 0.275 - 0.2)
