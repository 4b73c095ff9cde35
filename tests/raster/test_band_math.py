"""Channels that are computed from bands by expressions."""

import json
import pickle

import dask.array as da
import numpy as np
import pytest
from support.counting_array import ReadCountingArray
from support.raster_files import read_valid_mask, read_values
from support.synthetic import compute_ari

import napari_pixelpeaks as pp
from napari_pixelpeaks.pipeline.loading import load_image

BAND_NAMES = ("red", "nir", "swir 1", "8a")
NDVI = "ndvi = (nir - red) / (nir + red)"
BANDS = np.random.default_rng(0).integers(1, 60_000, (4, 20, 30)).astype(np.uint16)
RED, NIR, SWIR, NARROW_NIR = BANDS.astype(float)


def make_scene(data=BANDS, **fields):
    return pp.Image(data, "CYX", **{"band_names": BAND_NAMES} | fields)


def read_plane(image):
    """Return the CYX values of the first plane."""
    return read_values(image)[:, 0, 0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("(nir - red) / (nir + red)", (NIR - RED) / (NIR + RED)),
        ("x = red - nir - 2 * red / 4 / 2", RED - NIR - RED / 4),
        ("x = -red ** 2 ** -1", -np.sqrt(RED)),
        ("x = `swir 1` * 1e-4 + '8a' + \"red\"", SWIR * 1e-4 + NARROW_NIR + RED),
        ("x = max(red, nir, b3) - min(red, .5)", BANDS[:3].max(axis=0) - 0.5),
        ("x = 007 * red", 7 * RED),
        pytest.param("x = b1" + "+1" * 990, RED + 990, id="long sum"),
        ("x = log(sqrt(abs(-NIR))) − 2 × red^2", np.log(NIR) / 2 - 2 * RED**2),
    ],
)
def test_expression_matches_numpy_float_arithmetic(text, expected):
    np.testing.assert_allclose(
        read_plane(load_image(make_scene(), channels=text))[0], expected, 1e-5, 1e-6
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = nir / blue", "no band 'blue'.*'red'.*'swir 1'"),
        ("x = b5", "no band 'b5'"),
        ("x = print(red)", "no function 'print'"),
        ("x = red.real", r"unexpected token '\.'"),
        ("x = red > 3", "unexpected token '>'"),
        ("x = 8a + 1", "unexpected token '8a'.*quotes"),
        ("x = (red", "unexpected end"),
        ("x = red +", "unexpected end"),
        ("x = red nir", "unexpected token 'nir'"),
        ("x = min(red, nir,)", r"unexpected token '\)'"),
        ("x = red, nir", "outside a function call"),
        ("x = abs(*red)", "no left operand"),
        ("x = abs(**red)", "no left operand"),
        ("x = " + "(" * 900 + "red" + ")" * 900, "nested"),
        ("x = " + "-" * 1900 + "red", "nested"),
        ("x = 1 + 2", "names no band"),
        ("x = min(red)", "two or more"),
        ("x = " + "(" * 99 + "red" + ")" * 99, "nested"),
        ("x = red" + "+red" * 999, "characters"),
        (["x = red", "x = nir"], "Two channels are called 'x'"),
    ],
    ids=lambda text: str(text)[:20],
)
def test_invalid_expression_error_states_cause(text, message):
    with pytest.raises(pp.InputError, match=message):
        load_image(make_scene(), channels=text)


@pytest.mark.parametrize("name", ["lambda", "None", "group", "max", "λ", "\N{MICRO SIGN}"])
def test_unquoted_band_name_is_not_interpreted_as_python(name):
    image = load_image(
        make_scene(band_names=(name, "x", "y", "z")), channels=f"double = 2 * {name}"
    )
    np.testing.assert_array_equal(read_plane(image)[0], 2 * RED)


def test_band_position_is_rejected_among_numbered_names():
    with pytest.raises(pp.InputError, match="no band 'b4'"):
        load_image(make_scene(band_names=("B02", "B03", "B04", "B08")), channels="x = b4 * 2")


def test_nodata_and_division_by_zero_give_nan_but_zero_result_is_valid():
    data = np.array([[[0, 5, 5, 3]], [[2, 5, 7, 0]]], np.int16)
    image = pp.Image(data, "CYX", nodata=0)
    values = read_plane(load_image(image, channels=["a = b1 - b2", "b = min(1 / (b1 - b2), 9)", 1]))
    nan = np.nan
    expected = [[nan, 0, -2, nan], [nan, nan, -0.5, nan], [2, 5, 7, nan]]
    np.testing.assert_array_equal(values[:, 0], expected)


@pytest.mark.parametrize("chunks", [None, (1, 7, 9), (4, 8, 30)])
def test_expression_applies_to_every_level_and_retains_other_bands(chunks):
    data = da.from_array(BANDS, chunks) if chunks else BANDS
    source = make_scene(data).with_pyramid([make_scene(data[:, ::2, ::2])])
    image = pickle.loads(pickle.dumps(load_image(source, channels=["8a", NDVI])))
    assert image.channel_names == ("8a", "ndvi")
    ndvi = (NIR - RED) / (NIR + RED)
    np.testing.assert_allclose(read_plane(image), [NARROW_NIR, ndvi], 1e-5)
    np.testing.assert_allclose(read_plane(image.pyramid[0])[1], ndvi[::2, ::2], 1e-5)
    np.testing.assert_array_equal(read_plane(load_image(image, channels="swir 1"))[0], SWIR)


@pytest.mark.parametrize(("bands_per_chunk", "expected_bands"), [(1, [0, 1, 3]), (4, [0])])
def test_only_required_chunks_are_decoded_once(bands_per_chunk, expected_bands):
    data = ReadCountingArray(BANDS, (bands_per_chunk, 20, 30))
    read_plane(load_image(make_scene(data), channels=["red", NDVI, "ratio = '8a' / nir"]))
    assert data.reads == {(band, 0, 0): 1 for band in expected_bands}


def make_land_cover(seed):
    """Return bands and labels of 2 × 2 classes: one factor shows only in NDVI, one only in SWIR."""
    rng = np.random.default_rng(seed)
    is_green, is_dry = np.indices((96, 96)) >= 48
    illumination = rng.uniform(1000, 3000, is_green.shape)
    nir = illumination * np.where(is_green, 3, 1.5) + rng.normal(0, 60, illumination.shape)
    swir = np.where(is_dry, 4000, 2000) + rng.normal(0, 150, illumination.shape)
    return np.array([illumination, nir, swir, illumination], np.uint16), 2 * is_green + is_dry


@pytest.mark.parametrize(
    ("names", "channels"),
    [(BAND_NAMES, ["swir 1", NDVI]), (None, [2, "ndvi = (b2 - b1) / (b2 + b1)"])],
)
def test_expression_affects_fit_and_is_saved_with_model(names, channels, tmp_path):
    (fit_bands, expected_labels), (new_bands, _) = make_land_cover(0), make_land_cover(1)
    result = pp.segment(make_scene(fit_bands, band_names=names), channels=channels, nodata=7)
    assert compute_ari(result.labels, expected_labels) > 0.95
    assert sorted(result.table()["mean_ndvi"].round(1)) == [0.2, 0.2, 0.5, 0.5]
    model = pp.load_model(result.model.save(tmp_path / "model.json"))
    np.testing.assert_array_equal(model.apply(result.image).labels, result.labels)
    new_bands[0, 0, 0] = 7
    new_scene = (
        make_scene(new_bands[::-1], band_names=names[::-1])
        if names
        else make_scene(new_bands, band_names=None)
    )
    labels = np.asarray(model.apply(new_scene).labels)
    assert labels[0, 0] == 0
    assert (labels == result.labels).mean() > 0.98
    assert model.updated(new_scene).channels == model.channels


def test_model_accepts_channel_override_and_rejects_invalid_stored_expression(tmp_path):
    data, _ = make_land_cover(0)
    result = pp.segment(make_scene(data), channels=["swir 1", NDVI])
    renamed_scene = make_scene(data, band_names=("B4", "B5", "B6", "B7"))
    with pytest.raises(pp.InputError, match=r"no band 'swir 1'.*'B4'"):
        result.model.apply(renamed_scene)
    applied_result = result.model.apply(
        renamed_scene, channels=["B6", "ndvi = (B5 - B4) / (B5 + B4)"]
    )
    np.testing.assert_array_equal(applied_result.labels, result.labels)
    path = result.model.save(tmp_path / "model.json")
    document = json.loads(path.read_text())
    document["model"]["channels"]["expressions"][1] = "print(nir)"
    path.write_text(json.dumps(document))
    with pytest.raises(pp.InputError, match="print"):
        pp.load_model(path)


def test_rgb_pixel_is_nodata_only_if_all_channels_are():
    photo = np.array([[(0, 0, 0), (0, 9, 3), (4, 0, 0)]], np.uint8)
    image = load_image(photo, nodata=0, channels=["excess = 2 * b2 - b1 - b3"])
    np.testing.assert_array_equal(read_valid_mask(image), [[False, True, True]])
    np.testing.assert_array_equal(read_plane(image)[0, 0, 1:], [15, -4])


def test_expression_adds_missing_channel_axis():
    image = load_image(BANDS, axes="TYX", channels=[0, "root = sqrt(b1)"])
    np.testing.assert_allclose(read_values(image)[1, :, 0], BANDS**0.5, 1e-6)
