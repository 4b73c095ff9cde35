"""Label files in which 0 is a class, as other programs write them."""

import numpy as np
import pandas as pd
import pytest
import rasterio
import tifffile

import napari_pixelpeaks as pp
from napari_pixelpeaks.cli import main

STRIPES = np.tile(np.repeat(np.uint8([0, 1, 2]), [30, 20, 10]), (40, 1))


def write_raster(path, values, nodata=None, has_palette=False):
    transform = rasterio.Affine(10, 0, 500_000, 0, -10, 5_000_000)
    profile = {"crs": "EPSG:32633", "transform": transform, "dtype": values.dtype, "nodata": nodata}
    with rasterio.open(path, "w", "GTiff", 60, 40, 1, **profile) as dataset:
        if has_palette:
            dataset.write_colormap(1, {index: (index, 9, 9) for index in range(256)})
        dataset.write(values, 1)
    return str(path)


@pytest.fixture
def image_path(tmp_path):
    return write_raster(tmp_path / "image.tif", STRIPES * 50 + 20)


@pytest.mark.parametrize("has_palette", [False, True])
@pytest.mark.parametrize(("nodata", "expected_count"), [(None, 1200), (255, 1200), (0, 0)])
def test_change_from_class_zero(tmp_path, nodata, has_palette, expected_count):
    before = write_raster(tmp_path / "before.tif", STRIPES, nodata, has_palette)
    after = write_raster(tmp_path / "after.tif", STRIPES.clip(1), nodata, has_palette)
    table = pp.change(before, after).table()
    assert table.query("changed and from_label == 0")["pixels"].sum() == expected_count


@pytest.mark.parametrize("has_palette", [False, True])
@pytest.mark.parametrize(("nodata", "expected_count"), [(None, 1200), (2, 2000), (0, 1200)])
def test_reference_has_class_zero_only_with_other_nodata(
    tmp_path, image_path, nodata, has_palette, expected_count
):
    reference = write_raster(tmp_path / "reference.tif", STRIPES, nodata, has_palette)
    accuracy = pp.segment(image_path, n_classes=3).accuracy(reference)
    assert accuracy.confusion.to_numpy().sum() == expected_count


@pytest.mark.parametrize(
    ("values", "flags", "expected_pixels"),
    [
        ([0, 1, 2], "", {1: 800, 2: 400, 3: 1200}),
        ([0, 1, 2], "--without 0", {1: 800, 2: 400}),
        ([0, 5, 6], "--code 0=9", {5: 800, 6: 400, 9: 1200}),
        ([303, 7, 7], "--code 303=1", {1: 1200, 7: 1200}),
    ],
)
def test_measure_foreign_labels(tmp_path, image_path, values, flags, expected_pixels):
    labels = write_raster(tmp_path / "labels.tif", np.uint16(values)[STRIPES])
    main(["measure", image_path, labels, "--table", str(tmp_path / "t.csv"), *flags.split()])
    assert pd.read_csv(tmp_path / "t.csv").set_index("label")["pixels"].to_dict() == expected_pixels


@pytest.mark.parametrize("suffix", [".tif", ".ome.tif", ".png"])
def test_zero_in_saved_labels_is_no_class(tmp_path, image_path, suffix):
    path = pp.segment(image_path, n_classes=3).without(1).save(tmp_path / f"labels{suffix}")
    assert pp.change(path, path).table()["pixels"].sum() == 1200


def test_saved_background_is_a_stratum(tmp_path, image_path):
    result = pp.segment(image_path, n_classes=3).renamed(2, "forest").styled(2, code=7)
    labels = result.without(1).save(tmp_path / "labels.tif")
    tifffile.imwrite(tmp_path / "truth.tif", np.uint8([7, 7, 3])[STRIPES])
    main(["accuracy", str(labels), str(tmp_path / "truth.tif"), "--table", str(tmp_path / "t.csv")])
    scores = pd.read_csv(tmp_path / "t.csv", index_col="name").loc["forest"]
    assert scores["weighted_producers_accuracy"] == pytest.approx(800 / 2000)


def test_examples_with_other_nodata_have_class_zero(tmp_path, image_path):
    examples = np.full_like(STRIPES, 255)
    examples[10] = STRIPES[10]
    result = pp.segment(image_path, examples=write_raster(tmp_path / "e.tif", examples, 255))
    assert result.table().set_index("name")["pixels"]["0"] == 1200
