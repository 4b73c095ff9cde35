"""End-to-end command-line workflows on real data, verified with independent libraries."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import PIL.Image
import pyogrio
import pytest
import rasterio
import shapely
import tifffile
from rasterio.features import rasterize
from rasterio.warp import transform_geom
from rasterio.windows import Window

LANDSAT_PIXEL_HECTARES = 0.09


@pytest.fixture
def copy_study(data):
    """Return a function that copies the files of a case study to the working directory."""

    def copy_study(name):
        shutil.copytree(data / "studies" / name, ".", dirs_exist_ok=True)

    return copy_study


@pytest.fixture
def chiapas_scenes(copy_study, working_directory):
    """Provide the Landsat scenes 1999.tif and 2002.tif, whose band b8 is 0 or 1 if cloud-free."""
    copy_study("chiapas")
    for year in (1999, 2002):
        next(working_directory.glob(f"LE7022049{year}*")).rename(f"{year}.tif")


def read_pixels(path):
    with rasterio.open(path) as dataset:
        return dataset.read().squeeze()


def rasterize_shapes(raster_path, vector_path, field):
    """Return (boolean mask on the raster's grid, value of ``field``) for each shape, using GDAL."""
    metadata, _, geometries, (values,) = pyogrio.raw.read(vector_path, columns=[field])
    shapes = []
    with rasterio.open(raster_path) as dataset:
        for geometry, value in zip(shapely.from_wkb(geometries), values, strict=True):
            reprojected = transform_geom(metadata["crs"], dataset.crs, geometry)
            mask = rasterize([reprojected], dataset.shape, transform=dataset.transform)
            shapes.append((mask.astype(bool), value))
    return shapes


def test_land_cover_table_of_cropped_area_matches_numpy(check_command, chiapas_scenes):
    crop_slices = np.s_[20:200, 30:220]
    with rasterio.open("2002.tif") as scene:
        area = shapely.box(*scene.window_bounds(Window.from_slices(*crop_slices)))
        Path("area.geojson").write_text(json.dumps(transform_geom(scene.crs, "EPSG:4326", area)))
    outcome = check_command(
        "segment 2002.tif cover.tif --mask area.geojson --mask b8=0,1 --crop --table cover.csv "
        "--unit ha --channels '2,3,ndvi = (b4 - b3) / max(b4 + b3, max(1, 2))' --map map.png"
    )

    labels = read_pixels("cover.tif")
    bands = read_pixels("2002.tif")[:, *crop_slices].astype(float)
    np.testing.assert_array_equal(labels > 0, bands[7] <= 1)
    ndvi = (bands[3] - bands[2]) / (bands[3] + bands[2])
    for row in pd.read_csv("cover.csv").itertuples():
        class_mask = labels == row.label
        assert row.area == pytest.approx(class_mask.sum() * LANDSAT_PIXEL_HECTARES)
        assert row.mean_ndvi == pytest.approx(ndvi[class_mask].mean(), rel=1e-4)
    assert " ha " in outcome.stdout
    assert "meter^2" not in outcome.stdout
    assert PIL.Image.open("map.png").width > 1000


def test_accuracy_at_points_matches_crosstab(check_command, copy_study):
    copy_study("leipzig")
    reference = "leipzig_points.gpkg --class-field land_cover"
    segment_outcome = check_command(f"segment leipzig_raster.tif cover.tif --accuracy {reference}")
    accuracy_outcome = check_command(f"accuracy cover.tif {reference} --table scores.csv")

    labels = read_pixels("cover.tif")
    points = rasterize_shapes("cover.tif", "leipzig_points.gpkg", "land_cover")
    predicted_codes = np.array([labels[mask][0] for mask, _ in points])
    reference_names = np.array([class_name for _, class_name in points])
    expected_accuracy = pd.crosstab(predicted_codes, reference_names).max(axis=1).sum() / 97
    assert pd.read_csv("scores.csv")["overall"][0] == pytest.approx(expected_accuracy)
    assert f"{expected_accuracy:.1%} of 97" in accuracy_outcome.stdout
    assert accuracy_outcome.stdout in segment_outcome.stdout


def test_reprojected_examples_are_learned_and_overlapping_reference_is_reported(
    check_command, copy_study, working_directory
):
    copy_study("romania")
    Path("scene").mkdir()
    for band_path in working_directory.glob("B*.tif"):
        band_path.move_into("scene")
    polygons = "train_polys.shp"
    segment_outcome = check_command(
        f"segment scene cover.tif --examples {polygons} --accuracy {polygons} --table cover.csv"
    )
    accuracy_outcome = check_command(f"accuracy cover.tif {polygons} --examples {polygons}")
    assert "overlaps the examples" in segment_outcome.stdout
    assert "overlaps the examples" in accuracy_outcome.stdout

    labels = read_pixels("cover.tif")
    codes_by_name = pd.read_csv("cover.csv", index_col="name")["label"]
    shapes = rasterize_shapes("cover.tif", polygons, "class")
    is_correct = np.hstack([labels[mask] == codes_by_name[name] for mask, name in shapes])
    reported_percentage = float(re.search(r"Accuracy: ([\d.]+)%", segment_outcome.stdout)[1])
    assert is_correct.mean() > 0.9
    assert reported_percentage == pytest.approx(100 * is_correct.mean(), abs=0.3)


def test_zonal_table_of_time_series_with_missing_values(check_command, copy_study):
    copy_study("slovenia")
    check_command(
        "segment ndvi_2017.tif season.tif --classes 4 --table parcels.csv "
        "--zones parcels.gpkg --zone-field index --wide"
    )
    labels = read_pixels("season.tif")
    assert np.isnan(read_pixels("ndvi_2017.tif")).any(axis=0).all()
    assert labels.all()

    table = pd.read_csv("parcels.csv", dtype={"zone": str}).set_index("zone")
    parcels = rasterize_shapes("season.tif", "parcels.gpkg", "index")
    large_parcels = [(mask, name) for mask, name in parcels if mask.sum() > 20]
    assert len(large_parcels) > 20
    for mask, name in large_parcels:
        assert table.loc[name, "share_Class 1"] == pytest.approx((labels[mask] == 1).mean())


def test_mosaic_merges_scenes_and_fills_masked_clouds(run_command, check_command, chiapas_scenes):
    with rasterio.open("2002.tif") as scene:
        for name, column_offset in (("east", 100), ("west", 0)):
            window = Window(column_offset, 0, 150, 250)
            profile = scene.meta | {
                "transform": scene.window_transform(window),
                "width": 150,
                "driver": "GTiff",
            }
            with rasterio.open(f"tile_{name}.tif", "w", **profile) as dataset:
                dataset.write(scene.read(window=window))
    flags = "--mosaic --mask b8=0,1 --channels 0,1,2,3 --classes 4"
    check_command(f"segment tile_*.tif merged.tif {flags} --save-model model.json")
    check_command("apply model.json 2002.tif --mask b8=0,1 --channels 0,1,2,3 --out-dir . --as-is")
    np.testing.assert_array_equal(read_pixels("merged.tif"), read_pixels("2002_classes.tif"))

    outcome = run_command(f"segment tile_east.tif tile_west.tif {flags} --overwrite")
    assert outcome.has_error("may be a scene")

    check_command(
        "segment 2002.tif 1999.tif filled.tif --mosaic --mask-each b8=0,1 none --classes 4"
    )
    assert read_pixels("filled.tif").all()
    assert not read_pixels("merged.tif").all()


def test_change_between_two_dates_matches_numpy(check_command, chiapas_scenes):
    inputs = "1999.tif 2002.tif --channels 0,1,2,3,4,5 --mask b8=0,1"
    check_command(f"fit {inputs} --examples training_data.shp --save-model cover.json")
    check_command(f"apply cover.json {inputs} --out-dir .")
    outcome = check_command(
        "change 1999_classes.tif 2002_classes.tif change.tif --table change.csv --unit ha"
    )

    before, after = read_pixels("1999_classes.tif"), read_pixels("2002_classes.tif")
    change_labels = read_pixels("change.tif")
    table = pd.read_csv("change.csv")
    for row in table.itertuples():
        expected_mask = (before == row.from_label) & (after == row.to_label)
        np.testing.assert_array_equal(change_labels == row.label, expected_mask)
        assert row.area == pytest.approx(expected_mask.sum() * LANDSAT_PIXEL_HECTARES)
    assert "forest" in set(table["from"])
    assert outcome.stdout.startswith(f"{(before != after)[after > 0].mean():.1%} of")


def test_nucleus_count_matches_ground_truth(check_command, data):
    tifffile.imwrite("nuclei.tif", np.load(data / "truth/mic_dsb2018_nuclei.npz")["image"][..., 0])
    outcome = check_command(
        "segment nuclei.tif classes.tif --classes 2 --spacing 0.5um --object-classes 2 "
        "--diameter 11um --shape --objects nuclei.csv"
    )
    table = pd.read_csv("nuclei.csv")
    assert len(table) == pytest.approx(125, rel=0.08)
    assert f"{len(table)} objects" in outcome.stdout
    assert table["circularity"].median() > 0.7


def test_tissue_outlines_reproduce_labels(check_command, data):
    PIL.Image.open(data / "images/he_ovarian_hgsc_nest.jpg").reduce(5).save("slide.png")
    check_command(
        "segment slide.png regions.tif --spacing 2.5um --context '15 um' --classes 3 "
        "--name 1=tumor --outlines regions.geojson --profiles profiles.svg"
    )
    labels = tifffile.imread("regions.tif")
    features = json.loads(Path("regions.geojson").read_bytes())["features"]
    geometries = [feature["geometry"] for feature in features]
    rasterized_labels = rasterize(zip(geometries, (1, 2, 3), strict=True), labels.shape)
    np.testing.assert_array_equal(rasterized_labels, labels)
    assert features[0]["properties"]["classification"]["name"] == "tumor"
    # With --context, the classes form contiguous regions instead of speckle.
    assert (labels[1:] == labels[:-1]).mean() > 0.93
