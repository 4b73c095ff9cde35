"""The code, name and color of a class appear in every output."""

import json
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import PIL.Image
import pytest
import rasterio
import tifffile
import zarr
from support.label_maps import MAP_GEOMETRY
from support.synthetic import make_region_image

import napari_pixelpeaks as pp

WATER_RGB = (31, 120, 180)


@pytest.fixture(scope="module")
def image():
    return make_region_image(noise=15)[0]


@pytest.fixture(scope="module")
def unedited(image):
    return pp.segment(image, n_classes=4)


@pytest.fixture(scope="module", params=[80, 65535])
def code(request):
    return request.param


@pytest.fixture(scope="module")
def styled(unedited, code):
    return unedited.renamed(1, "water").styled("water", code=code, color="#1F78B4")


@pytest.fixture(scope="module")
def expected(unedited, code):
    return recode_first_class(unedited.labels, code)


def recode_first_class(labels, code):
    labels = np.asarray(labels).astype(np.uint8 if code < 256 else np.uint16)
    labels[labels == 1] = code
    return labels


def assert_identical(actual, expected):
    np.testing.assert_array_equal(np.asarray(actual), np.asarray(expected), strict=True)


def test_code_is_label_value(unedited, styled, expected, code):
    assert_identical(styled.labels, expected)
    assert_identical(styled.phases["expanded"], unedited.phases["expanded"])
    assert_identical(styled.confidence, unedited.confidence)
    assert styled.classes[-1] == ("water", "#1f78b4", code)
    assert styled.styled(code, code=1).labels.dtype == np.uint8


def test_paper_preset_supports_codes(image):
    result = pp.segment(image, preset="paper")
    assert_identical(result.styled(1, code=300).labels, recode_first_class(result.labels, 300))


def test_codes_apply_before_or_after_cleanup(unedited, styled, image, code):
    cleaned = unedited.cleaned(majority=2, min_size=30)
    before, after = cleaned.styled(1, code=code), styled.cleaned(majority=2, min_size=30)
    assert_identical(before.labels, recode_first_class(cleaned.labels, code))
    assert (after.labels == before.labels).mean() > 0.99  # Ties go to the lowest code.
    for result in (styled, before, after):
        labels, table = result.labels.compute(), result.table()
        assert_identical([table.label, table.pixels], np.unique(labels, return_counts=True))
        means = [image[labels == label].mean(axis=0) for label in table.label]
        np.testing.assert_allclose(table.filter(like="mean_"), means)


def test_diagnostics_use_codes_and_names(unedited, styled, code):
    profiles = pp.diagnostics.class_profiles(styled)
    assert_identical(profiles.loc[[code, 2, 3, 4]], pp.diagnostics.class_profiles(unedited))
    pairs = pp.diagnostics.confusable_classes(styled)
    assert pairs.name_b[pairs.label_b == code].tolist() == ["water"] * 3
    scores = pp.diagnostics.compare(styled, unedited.labels.compute())
    assert scores.per_class.label.tolist() == [code, 2, 3, 4]


def test_objects_and_outlines_use_class_style(styled, expected, code, tmp_path):
    objects = styled.objects(classes=code)
    assert_identical(objects.labels > 0, expected == code)
    table = pd.read_csv(objects.save(tmp_path / "objects.csv"))
    assert set(zip(table["class"], table.name, strict=True)) == {(code, "water")}
    outlines = json.loads(objects.save(tmp_path / "objects.geojson").read_text())
    properties = outlines["features"][0]["properties"]
    assert properties["classification"] == {"name": "water", "color": list(WATER_RGB)}
    assert properties["measurements"]["class"] == code
    with pytest.raises(pp.InputError, match="no class 1"):
        styled.objects(classes=1)


def test_geotiff_stores_class_style(styled, image, expected, code, tmp_path):
    path = styled.model.apply(pp.Image(image, "YXC", geometry=MAP_GEOMETRY)).save(
        tmp_path / "map.tif"
    )
    with rasterio.open(path) as dataset:
        assert_identical(dataset.read(1), expected)
        assert dataset.colormap(1)[code] == (*WATER_RGB, 255)
        assert dataset.tags()[f"CLASS_{code}"] == "water"
    names = [category.text for category in ElementTree.parse(f"{path}.aux.xml").iter("Category")]
    assert (names[:3], names[code:]) == (["no data", None, "Class 2"], ["water"])


@pytest.mark.parametrize("name", ["imagej.tif", "labels.ome.tif"])
def test_tiff_stores_class_style(name, styled, expected, code, tmp_path):
    with tifffile.TiffFile(styled.save(tmp_path / name)) as tiff:
        assert_identical(tiff.asarray(), expected)
        if tiff.is_ome:
            entries = ElementTree.fromstring(tiff.ome_metadata).iterfind(".//{*}M")
            metadata = {entry.get("K"): entry.text for entry in entries}
        else:
            metadata = dict(
                line.split(" = ", 1) for line in tiff.imagej_metadata["Info"].split("\n")
            )
        assert (metadata[f"class {code}"], metadata[f"color {code}"]) == ("water", "#1f78b4")
        if code < 256:
            assert tuple(tiff.pages.first.colormap[:, code] >> 8) == WATER_RGB


def test_ome_zarr_stores_class_style(styled, expected, code, tmp_path):
    group = zarr.open_group(styled.save(tmp_path / "labels.ome.zarr") / "labels/pixelpeaks")
    assert_identical(group["0"][:], expected)
    legend = group.attrs["ome"]["image-label"]
    assert legend["colors"][3:] == [{"label-value": code, "rgba": [*WATER_RGB, 255]}]
    assert legend["properties"][3:] == [{"label-value": code, "name": "water"}]


def test_png_and_csv_store_class_style(styled, expected, code, tmp_path):
    with PIL.Image.open(styled.save(tmp_path / "preview.png")) as png:
        assert_identical(
            (np.asarray(png.convert("RGBA"))[..., :3] == WATER_RGB).all(2), expected == code
        )
        assert png.text[f"class {code}"] == "water"
    table = pd.read_csv(styled.save(tmp_path / "classes.csv"), index_col="label")
    assert table.name[code] == "water"


def test_saved_model_preserves_edits(styled, image, tmp_path):
    edited = styled.merged(2, 4)
    loaded = pp.load_model(edited.model.save(tmp_path / "model.json"))
    for class_count in (3, 6):
        assert loaded.with_classes(class_count).classes == edited.with_classes(class_count).classes
        assert_identical(
            loaded.with_classes(class_count).apply(image).labels,
            edited.with_classes(class_count).labels,
        )


@pytest.mark.parametrize(
    ("valid_text", "invalid_text"),
    [('"code":2', '"code":3'), ('"code":2', '"code":0'), ('"#1f78b4"', '"blue"'),
     ('"ties":[]', '"ties":[[0, 999]]'), ('"ties":[]', '"ties":[[]]')],
)  # fmt: skip
def test_load_model_rejects_invalid_legend(valid_text, invalid_text, styled, tmp_path):
    path = styled.model.save(tmp_path / "model.json")
    path.write_text(path.read_text().replace(valid_text, invalid_text))
    with pytest.raises(pp.InputError, match="damaged at model"):
        pp.load_model(path)


def test_geopackage_outlines_as_examples_preserve_names_and_codes(tmp_path):
    image = np.tile(np.repeat([10.0, 90.0], [25, 15]), (30, 1))
    original = pp.segment(image, n_classes=2).renamed(1, "water").styled(2, code=80)
    supervised = pp.segment(image, examples=original.save(tmp_path / "outlines.gpkg"))
    assert [(info.name, info.code) for info in supervised.classes] == [
        ("water", 1),
        ("Class 80", 80),
    ]
