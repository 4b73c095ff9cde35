"""Masks from bands, bit flags, class names and polygons, and cropping to a mask."""

import json
import os
import pickle
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import rasterio
import rasterio.mask
from rasterio.warp import transform_geom
from support.counting_array import ReadCountingArray
from support.raster_files import (
    UTM,
    make_north_up_transform,
    read_valid_mask,
    read_values,
    write_raster,
)
from support.synthetic import compute_ari, make_region_image

import napari_pixelpeaks as pp
from napari_pixelpeaks.pipeline.loading import load_image

PIXELS, TRUTH = make_region_image((64, 80))
BANDS = np.moveaxis(PIXELS, 2, 0).astype("u2") + 1
QUALITY_CODES = np.random.default_rng(0).integers(0, 32, (64, 80)).astype("u2")
STACK = np.concatenate([BANDS, QUALITY_CODES[None]])


def make_scene(quality_band_name, data=STACK, **fields):
    """Return an image whose fourth band holds quality codes. With no name, no band is named."""
    band_names = ("a", "b", "c", quality_band_name) if quality_band_name else None
    return pp.Image(data, "CYX", band_names=band_names, **fields)


def write_polygon(directory, vertices):
    """Write (column, row) ``vertices`` as WGS 84 GeoJSON. Return the UTM polygon and the path."""
    ring = [make_north_up_transform() @ vertex for vertex in (*vertices, vertices[0])]
    polygon = {"type": "Polygon", "coordinates": [ring]}
    path = directory / "area.geojson"
    path.write_text(json.dumps(transform_geom(UTM, "EPSG:4326", polygon)))
    return polygon, path


@pytest.mark.parametrize("chunks", [None, (1, 20, 30), (4, 20, 30)])
@pytest.mark.parametrize(
    ("name", "mask", "expected"),
    [
        ("Fmask", "Fmask", QUALITY_CODES > 0),
        ("Fmask", pp.Mask("fmask", [0, 1]), QUALITY_CODES < 2),
        (
            "Fmask",
            pp.Mask("Fmask", ["Cloud shadow", 4], invert=True),
            (QUALITY_CODES & 8 == 0) & (QUALITY_CODES != 4),
        ),
        ("SCL", pp.Mask("SCL", ["cloud", "water"]), np.isin(QUALITY_CODES, [6, 8, 9])),
        ("QA_PIXEL", pp.Mask("QA_PIXEL", bits=["cloud", "shadow"], invert=True), QUALITY_CODES < 8),
        (None, pp.Mask(-1, bits=0), QUALITY_CODES % 2 == 1),
        (None, [pp.Mask("b4", bits=[0]), pp.Mask(3, bits=1)], QUALITY_CODES % 4 == 3),
    ],
    ids=range(7),
)
def test_mask_band_is_excluded_from_channels(name, mask, expected, chunks):
    data = da.from_array(STACK, chunks) if chunks else STACK
    source = make_scene(name, data, nodata=0).with_pyramid([make_scene(name, data[:, ::2, ::2])])
    image = pickle.loads(pickle.dumps(load_image(source, mask=mask)))
    np.testing.assert_array_equal(read_valid_mask(image), expected)
    np.testing.assert_array_equal(read_valid_mask(image.pyramid[0]), expected[::2, ::2])
    np.testing.assert_array_equal(read_values(image)[:, 0, 0], BANDS)
    assert image.dtype == STACK.dtype
    derived_image = load_image(source, mask=mask, channels=["x = b1 / b2", 3])
    assert derived_image.channel_names == ("x",)
    np.testing.assert_array_equal(read_valid_mask(derived_image), expected)


@pytest.mark.parametrize("bands_per_chunk", [1, 4])
def test_mask_band_needs_no_extra_decode(bands_per_chunk):
    data = ReadCountingArray(STACK, (bands_per_chunk, 64, 80))
    read_valid_mask(
        load_image(make_scene("SCL", data), mask=pp.Mask("SCL", [4]), channels=["a", "x = a / b"])
    )
    assert set(data.reads.values()) == {1}


def test_flags_are_tested_before_scaling(tmp_path):
    def set_scales(dataset):
        dataset.scales = [1e-4] * 4

    path = write_raster(tmp_path / "a.tif", STACK, edit=set_scales, nodata=0)
    np.testing.assert_array_equal(
        read_valid_mask(load_image(path, mask=pp.Mask(3, [0, 1]))), QUALITY_CODES < 2
    )


@pytest.mark.parametrize("name", ["flags", None])
def test_model_excludes_mask_band(name):
    clear_mask = pp.Mask(3, bits=4, invert=True)
    result = pp.segment(make_scene(name), mask=clear_mask, fit_mask=pp.Mask(3, bits=0))
    labels = np.asarray(result.labels)
    np.testing.assert_array_equal(labels > 0, QUALITY_CODES < 16)
    assert len(result.model.channels.names) == 3
    np.testing.assert_array_equal(
        result.model.apply(make_scene(name), mask=clear_mask).labels, labels
    )
    np.testing.assert_array_equal(result.model.apply(make_scene(name)).labels, labels)
    assert compute_ari(result.model.apply(make_scene(name), mask=[]).labels, TRUTH) > 0.99
    model = pp.fit([make_scene(name), make_scene(name)], mask_each=[clear_mask, None])
    assert len(model.channels.names) == 3


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        ("Fmask", "neither a file nor a band.*'SCL'"),
        (7, "neither a file nor a band"),
        (pp.Mask("SCL", "forest"), "'forest'.*'vegetation'"),
        (pp.Mask("SCL", bits="cloud"), "must be numbers.*QA_PIXEL"),
        (pp.Mask("SCL", bits=[16]), "from 0 to 15"),
        (pp.Mask(QUALITY_CODES, []), "numbers or names"),
    ],
)
def test_invalid_mask_error_names_cause(mask, message):
    with pytest.raises(pp.InputError, match=message):
        load_image(make_scene("SCL"), mask=mask)


def test_inverted_region_includes_nodata_but_inverted_values_do_not(tmp_path):
    image = write_raster(tmp_path / "a.tif", BANDS)
    classes = (QUALITY_CODES[:, :40] % 3).astype("u1")
    classes[:5] = 255
    path = write_raster(tmp_path / "left.tif", classes, nodata=255)
    padded_classes = np.pad(classes, ((0, 0), (0, 40)), constant_values=255)
    outside_region = read_valid_mask(load_image(image, mask=pp.Mask(path, invert=True)))
    np.testing.assert_array_equal(outside_region, np.isin(padded_classes, [0, 255]))
    for criterion in ({"values": 2}, {"bits": 1}):
        has_other_value = read_valid_mask(
            load_image(image, mask=pp.Mask(path, invert=True, **criterion))
        )
        np.testing.assert_array_equal(has_other_value, padded_classes < 2)


def test_result_classes_are_selected_by_name(tmp_path):
    image = write_raster(tmp_path / "a.tif", BANDS)
    result = pp.segment(image, mask=QUALITY_CODES).renamed(2, "Open water")
    labels = np.asarray(result.labels)
    for source in (result, result.save(tmp_path / "labels.tif")):
        water = read_valid_mask(load_image(image, mask=pp.Mask(source, "open water")))
        np.testing.assert_array_equal(water, labels == 2)
        land = read_valid_mask(load_image(image, mask=pp.Mask(source, "Open water", invert=True)))
        np.testing.assert_array_equal(land, (labels != 2) & (labels > 0))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" area.gpkg ", pp.Mask("area.gpkg")),
        ("Fmask = 0, 1,", pp.Mask("Fmask", (0, 1))),
        ("NOT QA_PIXEL bits cloud,4", pp.Mask("QA_PIXEL", bits=("cloud", 4), invert=True)),
        (
            'my labels.tif=open water,"a, b",-1.5',
            pp.Mask("my labels.tif", ("open water", "a, b", -1.5)),
        ),
        ("year=2020/few bits/a.tif", pp.Mask("year=2020/few bits/a.tif")),
        ("not C:\\a.gpkg|layername=lakes", pp.Mask("C:\\a.gpkg|layername=lakes", invert=True)),
        ("https://example.org/a.tif?key=1", pp.Mask("https://example.org/a.tif?key=1")),
        ("'not a=b'=1", pp.Mask("not a=b", (1,))),
    ],
)
def test_mask_is_parsed_from_text(text, expected):
    assert pp.Mask.parse(text) == expected


@pytest.mark.parametrize("text", [" ", "Fmask=", "QA bits"])
def test_incomplete_mask_text_is_rejected(text):
    with pytest.raises(pp.InputError, match="Fmask=0,1"):
        pp.Mask.parse(text)


def test_clipping_and_cropping_match_rasterio(tmp_path):
    path = write_raster(tmp_path / "a.tif", BANDS)
    polygon, area = write_polygon(tmp_path, [(10.2, 7.1), (70.9, 7.1), (70.9, 31.3), (10.2, 55.8)])
    with rasterio.open(path) as dataset:
        outside, _, _ = rasterio.mask.raster_geometry_mask(dataset, [polygon])
        cropped_outside, transform, _ = rasterio.mask.raster_geometry_mask(
            dataset, [polygon], crop=True
        )
    np.testing.assert_array_equal(
        read_valid_mask(load_image(path, mask=pp.Mask(area, invert=True))), outside
    )
    clipped, cropped = (pp.segment(path, mask=area, crop=crop) for crop in (False, True))
    np.testing.assert_array_equal(clipped.labels == 0, outside)
    with rasterio.open(cropped.save(tmp_path / "labels.tif")) as dataset:
        assert dataset.transform == transform
        np.testing.assert_array_equal(dataset.read(1) == 0, cropped_outside)
        np.testing.assert_array_equal(dataset.read(1), clipped.labels[7:56, 10:71])
    with_position = pp.segment(path, mask=area, position_weight=1)
    np.testing.assert_array_equal(clipped.refit(position_weight=1).labels, with_position.labels)


def test_small_polygon_reads_only_overlapping_chunks(tmp_path):
    geometry = pp.open_image(write_raster(tmp_path / "a.tif", BANDS)).geometry
    data = ReadCountingArray(np.tile(BANDS, (1, 16, 16)), (3, 128, 128))
    _, area = write_polygon(tmp_path, [(260, 130), (380, 130), (380, 250), (260, 250)])
    image = pp.Image(data, "CYX", geometry=geometry)
    result = pp.segment(image, mask=area)
    assert result.model.apply(image, mask=area).table()["pixels"].sum() == 120 * 120
    assert set(data.reads) == {(0, 1, 2)}


@pytest.mark.parametrize(
    "wrap_array", [np.asarray, da.from_array, lambda array: ReadCountingArray(array, (3, 16, 16))]
)
def test_crop_preserves_position_on_every_level(wrap_array):
    layer_transform = {"scale": (2, 3), "translate": (5, 7), "rotate": np.array([[0, -1], [1, 0]])}
    image = pp.Image(wrap_array(BANDS), "CYX", layer_transform=layer_transform)
    image = image.with_pyramid([pp.Image(wrap_array(BANDS[:, ::2, ::2]), "CYX")])
    area = np.zeros((64, 80), bool)
    area[10, 20] = area[39, 59] = True
    cropped = load_image(image, mask=area, crop=True, spacing=0.5)
    np.testing.assert_array_equal(read_values(cropped)[:, 0, 0], BANDS[:, 10:40, 20:60])
    np.testing.assert_array_equal(
        read_values(cropped.pyramid[0])[:, 0, 0], BANDS[:, 10:40:2, 20:60:2]
    )
    np.testing.assert_array_equal(read_valid_mask(cropped), area[10:40, 20:60])
    assert cropped.geometry.origin[2:] == (5, 10)
    assert cropped.layer_transform["translate"] == (5 - 60, 7 + 20)


@pytest.mark.parametrize(
    ("mask", "message"), [(None, "Pass `mask`"), (QUALITY_CODES > 99, "no pixel")]
)
def test_crop_requires_nonempty_mask(mask, message):
    with pytest.raises(pp.InputError, match=message):
        load_image(make_scene(None), mask=mask, crop=True)


def test_cloudy_landsat_scene_is_masked_with_derived_index():
    path = Path(
        os.environ.get("PIXELPEAKS_DATA", ""), "studies/chiapas/LE70220492002106EDC00_stack.gtif"
    )
    if not path.exists():
        pytest.skip("PIXELPEAKS_DATA lacks the scene")
    with rasterio.open(path) as dataset:
        red, nir, fmask = dataset.read([3, 4, 8]).astype(float)
    result = pp.segment(
        path, channels=[4, "ndvi = (b4 - b3) / (b4 + b3)"], mask=pp.Mask.parse("b8=0,1")
    )
    labels, table = np.asarray(result.labels), result.table()
    np.testing.assert_array_equal(labels > 0, fmask < 2)
    expected_means = [
        ((nir - red) / (nir + red))[labels == label].mean() for label in table["label"]
    ]
    np.testing.assert_allclose(table["mean_ndvi"], expected_means, 1e-4)
