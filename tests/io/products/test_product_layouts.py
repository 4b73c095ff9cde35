"""HLS granules, directories inside a SAFE product, and saturated values."""

import json

import numpy as np
import pytest
from PIL import Image as Pillow
from support.raster_files import read_valid_mask, read_values, write_raster

import napari_pixelpeaks as pp
from napari_pixelpeaks.pipeline.loading import load_image

RAW_BAND = np.random.default_rng(0).integers(1500, 4000, (24, 32)).astype("u2")
IS_CLOUD = np.indices(RAW_BAND.shape)[1] < 5


def write_hls_granule(directory, sensor, layers):
    stem = f"HLS.{sensor}.T10SEG.2023100T184919.v2.0"
    band = RAW_BAND.astype("i2")
    band[0, :2] = -9999, 0
    for layer in layers:
        write_raster(directory / f"{stem}.{layer}.tif", band, nodata=-9999)
    write_raster(directory / f"{stem}.Fmask.tif", IS_CLOUD.astype("u1") * 2, nodata=255)
    write_raster(directory / f"{stem}.SZA.tif", RAW_BAND, nodata=40000)
    Pillow.new("RGB", (8, 8)).save(directory / f"{stem}.jpg")
    return band


@pytest.mark.parametrize(
    ("sensor", "layers"), [("L30", "B04 B05 B06 B09 B10"), ("S30", "B04 B8A B11 B09 B10")]
)
def test_hls_granule_is_read_as_reflectance(tmp_path, sensor, layers):
    band = write_hls_granule(tmp_path, sensor, layers.split())
    image = load_image(tmp_path, mask=pp.Mask("Fmask", "cloud", invert=True))
    assert image.channel_names == ("red", "nir", "swir1")
    expected = np.where(band == -9999, np.nan, band / 10_000)
    np.testing.assert_allclose(read_values(image)[0, 0, 0], expected, atol=1e-6)
    np.testing.assert_array_equal(read_valid_mask(image), ~IS_CLOUD)


def test_hls_file_list_has_band_names_without_date(tmp_path):
    write_hls_granule(tmp_path, "L30", ["B02", "B03"])
    assert pp.open_image(sorted(tmp_path.glob("*.tif"))).channel_names == ("B02", "B03")


def test_directory_inside_safe_has_offset_fill_saturation_and_scl(tmp_path):
    root = tmp_path / "S2B_MSIL2A_20230801T140051_N0509_R067_T21MXT.SAFE"
    image_directory = root / "GRANULE/L2A_T21MXT/IMG_DATA"
    band = RAW_BAND.copy()
    band[0, -2:] = 0, 65535
    scene_classes = np.where(IS_CLOUD, 9, 4).astype("u1")
    files = {"B02_10m": band, "B03_10m": band, "B11_20m": band, "SCL_20m": scene_classes}
    for name, values in files.items():
        path = image_directory / f"R{name[-3:]}" / f"T21MXT_{name}.jp2"
        path.parent.mkdir(parents=True, exist_ok=True)
        write_raster(path, values, reversible=True, quality=100)
    expected = (band - 1000.0) / 10_000
    expected[0, -2:] = np.nan
    for directory, band_count in [(root, 3), (image_directory, 3), (image_directory / "R10m", 2)]:
        image = load_image(directory, mask=pp.Mask("SCL", "vegetation"))
        assert image.channel_names == ("B02", "B03", "B11")[:band_count]
        np.testing.assert_allclose(read_values(image)[0, 0, 0], expected, atol=1e-6)
        np.testing.assert_array_equal(read_valid_mask(image)[1:], ~IS_CLOUD[1:])


def write_class_bands(paths, dtype, **options):
    """Write one band of three noisy classes to each of `paths`."""
    rng = np.random.default_rng(0)
    class_indices = np.indices((24, 33))[1] // 11
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        band = rng.normal(rng.permutation([1500, 2500, 3500])[class_indices], 100)
        write_raster(path, band.astype(dtype), **options)


def load_as_legacy_model(model, path, **channel_fields):
    """Return `model` as saved by a release that has no `product_directories` field."""
    record = json.loads(model.save(path).read_text())
    del record["model"]["channels"]["product_directories"]
    record["model"]["channels"].update(channel_fields)
    path.write_text(json.dumps(record))
    return pp.load_model(pp.load_model(path).save(path, overwrite=True))


@pytest.mark.parametrize("channels", [None, ["B02", "ratio = B02 / B03"]])
def test_legacy_model_keeps_labels_on_safe_subdirectory(tmp_path, channels):
    root = tmp_path / "S2B_MSIL2A_20230801T140051_N0509_R067_T21MXT.SAFE"
    directory = root / "GRANULE/L2A_T21MXT/IMG_DATA/R10m"
    paths = [directory / f"T21MXT_{name}_10m.jp2" for name in ("B02", "B03")]
    write_class_bands(paths, "u2", reversible=True, quality=100)
    expected = pp.segment(paths, channels=channels)
    model = load_as_legacy_model(expected.model, tmp_path / "model.json")
    np.testing.assert_array_equal(model.apply(directory).labels, expected.labels)
    if channels is None:
        np.testing.assert_array_equal(model.apply(pp.open_image(directory)).labels, expected.labels)


def test_legacy_model_keeps_labels_on_hls_granule(tmp_path):
    directory = tmp_path / "granule"
    stems = [f"HLS.L30.T10SEG.2023100T184919.v2.0.{layer}" for layer in ("B02", "B05", "SZA")]
    paths = [directory / f"{stem}.tif" for stem in stems]
    write_class_bands(paths, "i2", nodata=-9999)
    expected = pp.segment(paths, channels=["B02", "B05", "SZA"])
    model = load_as_legacy_model(expected.model, tmp_path / "model.json", names=stems)
    for source in (directory, paths):
        np.testing.assert_array_equal(model.apply(source).labels, expected.labels)


@pytest.mark.parametrize(("names", "note_count"), [("B02 B03 B04", 0), ("A01 B01 C01", 1)])
def test_well_names_are_not_band_names(tmp_path, names, note_count):
    write_class_bands([tmp_path / f"{name}.tif" for name in names.split()], "u2")
    assert len(pp.open_image(tmp_path).notes) == note_count
