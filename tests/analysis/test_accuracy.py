"""Accuracy assessment, compared with a published example and with scikit-learn."""

from dataclasses import replace

import dask.array as da
import numpy as np
import pandas as pd
import pyogrio
import pytest
import rasterio
import shapely
from sklearn.metrics import confusion_matrix
from support.vector_files import make_georeferenced_image, write_shapes

import napari_pixelpeaks as pp
from napari_pixelpeaks.analysis.accuracy import compute_accuracy
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.raster.class_info import ClassInfo
from napari_pixelpeaks.raster.labels import LabelRaster

STRIPE_LABELS = np.tile(np.arange(60) // 20 + 1, (40, 1))
PIXEL_AREA_SQUARE_METERS = 100.0


def make_class_map(labels, names=(), has_user_codes=False):
    codes = np.unique(labels[labels > 0]).tolist()
    names = names or [None] * len(codes)
    classes = tuple(
        ClassInfo(name, "#000000", code, has_user_code=has_user_codes)
        for name, code in zip(names, codes, strict=True)
    )
    lazy_labels = da.from_array(labels.astype(np.uint8), 17)[(None,) * (4 - labels.ndim)]
    return LabelRaster(lazy_labels, make_georeferenced_image(*labels.shape), classes, {})


def score_labels(labels, reference, names=(), has_user_codes=False, **options):
    _, pixel_counts = np.unique(labels[labels > 0], return_counts=True)
    areas = pixel_counts * PIXEL_AREA_SQUARE_METERS
    return compute_accuracy(
        make_class_map(labels, names, has_user_codes), reference, class_areas=areas, **options
    )


def test_estimates_match_olofsson_2014():
    """The counts are table 8 of the paper, and the estimates are from its section 5.2."""
    names = ["Deforestation", "Forest gain", "Stable forest", "Stable non-forest"]
    counts = np.array([[66, 0, 5, 4], [0, 55, 8, 12], [1, 0, 153, 11], [2, 1, 9, 313]])
    rows, columns = (indices.ravel().repeat(counts.ravel()) for indices in np.indices((4, 4)))
    points = pd.DataFrame({"row": rows, "col": 0, "truth": np.take(names, columns)})
    hectares = np.array([200_000, 150_000, 3_200_000, 6_450_000]) * 0.09
    class_map = make_class_map(np.arange(1, 5)[:, None], names)
    accuracy = compute_accuracy(class_map, points, class_areas=hectares)
    np.testing.assert_array_equal(accuracy.confusion.loc[names, names], counts)
    table = accuracy.per_class.loc[names]
    assert table["adjusted_area"].round().tolist() == [21_158, 11_686, 285_770, 581_386]
    assert table["adjusted_area_margin"].round().tolist() == [6_158, 3_756, 15_510, 16_282]
    assert table["users_accuracy"].round(2).tolist() == [0.88, 0.73, 0.93, 0.96]
    assert table["users_margin"].round(2).tolist() == [0.07, 0.10, 0.04, 0.02]
    assert table["weighted_producers_accuracy"].round(2).tolist() == [0.75, 0.85, 0.93, 0.96]
    assert table["weighted_producers_margin"].round(2).iloc[[0, 2]].tolist() == [0.21, 0.03]
    assert round(accuracy.weighted_overall, 2) == 0.95
    assert round(accuracy.weighted_overall_margin, 2) == 0.02
    assert accuracy.overall == 587 / 640
    assert accuracy.notes == ()
    assert "74.9%" in repr(accuracy)


@pytest.mark.parametrize("shape", [(40, 60), (3, 20, 30)])
def test_raster_reference_is_counted_in_full_and_matched_by_code(shape):
    labels, truth = np.random.default_rng(0).choice([0, 10, 20, 50], (2, *shape))
    accuracy = score_labels(labels, truth, has_user_codes=True)
    is_counted = (labels > 0) & (truth > 0)
    expected_matrix = confusion_matrix(truth[is_counted], labels[is_counted])
    np.testing.assert_array_equal(accuracy.confusion.T, expected_matrix)
    assert accuracy.confusion.index.tolist() == ["Class 10", "Class 20", "Class 50"]
    assert f"no data: {np.sum((labels == 0) & (truth > 0))}." in accuracy.notes[0]


def test_polygons_in_another_crs_are_matched_by_name(tmp_path):
    boxes = [shapely.box(15, 0, 30, 10), shapely.box(40, 30, 50, 40), shapely.box(90, 0, 99, 9)]
    path = write_shapes(tmp_path / "p.gpkg", boxes, "EPSG:4326", cover=[" WOOD", "=town", "wood"])
    accuracy = score_labels(
        STRIPE_LABELS,
        path,
        ["lake", "wood", "=town"],
        training_coordinates=np.array([[0, 0, 3, 16]]),
    )
    assert accuracy.confusion["wood"].to_dict() == {"wood": 100, "=town": 0, "lake": 50}
    assert accuracy.overall == 0.8
    assert accuracy.per_class["adjusted_area"].sum() == 240_000
    assert "overlaps the examples" in repr(accuracy)
    assert "outside the image" in repr(accuracy)

    saved_table = pd.read_csv(accuracy.save(tmp_path / "scores.csv"))
    assert saved_table["name"].tolist() == ["wood", "'=town", "lake"]
    assert saved_table["reference: wood"].tolist() == [100, 0, 50]
    hectare_table = pd.read_csv(accuracy.save(tmp_path / "hectares.csv", unit="ha"))
    size_columns = ["mapped_area", "adjusted_area", "adjusted_area_margin"]
    np.testing.assert_allclose(hectare_table[size_columns], saved_table[size_columns] / 1e4)
    assert set(hectare_table["unit"]) == {"ha"}


def test_automatic_codes_are_matched_by_majority_with_a_note():
    truth = np.array([0, 2, 1, 1])[STRIPE_LABELS]
    accuracy = score_labels(STRIPE_LABELS, truth)
    assert accuracy.overall == 1
    assert "Class 1 as 2, Class 2 as 1, Class 3 as 1" in accuracy.notes[0]
    assert score_labels(STRIPE_LABELS, truth, has_user_codes=True).overall == 0


def test_only_tiles_that_contain_points_are_computed():
    computed_blocks = []

    def record_block(block):
        computed_blocks.append(block)
        return block

    class_map = make_class_map(STRIPE_LABELS, ["a", "b", "c"])
    labels = class_map.labels.map_blocks(record_block, meta=class_map.labels._meta)
    points = pd.DataFrame({"row": [3, 3], "col": [4, 55], "class": ["a", "b"]})
    accuracy = compute_accuracy(
        replace(class_map, labels=labels), points, class_areas={1: 5, 2: 5, 3: 5}
    )
    assert accuracy.overall == 0.5
    assert len(computed_blocks) == 2
    assert "No reference pixel lies in what is mapped as 'b'" in accuracy.notes[-2]
    assert "Only one reference pixel lies in what is mapped as 'a', 'c'" in accuracy.notes[-1]
    assert accuracy.per_class["users_margin"].isna().all()
    assert np.isnan(accuracy.weighted_overall_margin)
    assert "nan" not in repr(accuracy)


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        (pd.DataFrame({"row": [3], "col": [4], "class": ["x"]}), "'a', 'b', 'c'.*'x'"),
        (np.zeros((40, 60)), "not all 0"),
        (np.ones((20, 30)), "does not fit"),
    ],
)
def test_invalid_reference_is_rejected_with_the_cause(reference, message):
    with pytest.raises(InputError, match=message):
        score_labels(STRIPE_LABELS, reference, ["a", "b", "c"])


def test_field_plots_of_a_real_scene_match_a_cross_tabulation(data):
    raster_path = data / "studies/leipzig/leipzig_raster.tif"
    plots_path = data / "studies/leipzig/leipzig_points.gpkg"
    if not raster_path.exists():
        pytest.skip(f"{raster_path} does not exist")
    result = pp.segment(raster_path)
    accuracy = compute_accuracy(result.label_raster, plots_path, class_areas=result.table()["area"])
    _, _, geometries, (land_covers,) = pyogrio.raw.read(plots_path, columns=["land_cover"])
    xs, ys = shapely.get_coordinates(shapely.from_wkb(geometries)).T
    with rasterio.open(raster_path) as dataset:
        pixel_indices = rasterio.transform.rowcol(dataset.transform, xs, ys)
    counts = pd.crosstab(np.asarray(result.labels)[pixel_indices], land_covers)
    assert accuracy.overall == counts.max(axis=1).sum() / 97


@pytest.mark.parametrize("is_merged", [False, True])
def test_background_is_a_stratum(is_merged):
    """The forest is stripes 1 and 2, and stripe 2 is background."""
    result = pp.segment(STRIPE_LABELS * 50.0, n_classes=3)
    forest_code, background_code, _ = np.asarray(result.labels)[0, ::20].tolist()
    result = result.renamed(forest_code, "forest").without(background_code)
    if is_merged:
        result = result.merged(forest_code, background_code).renamed(
            min(forest_code, background_code), "forest"
        )
    points = pd.DataFrame({"row": 3, "col": range(60), "class": ["forest"] * 40 + ["lake"] * 20})
    scores = result.accuracy(points).per_class.loc["forest"]
    assert scores["weighted_producers_accuracy"] == 0.5
    assert (scores["mapped_area"], scores["adjusted_area"]) == (800, 1600)


def test_report_has_one_unit():
    labels = np.ones((40, 60), int)
    labels[:2, :2] = 2
    report = repr(score_labels(labels, labels, has_user_codes=True))
    assert "0.04 ha" in report
    assert "m²" not in report


def test_reference_of_a_time_series_needs_frames():
    labels = np.stack([np.minimum(STRIPE_LABELS, 2), np.full((40, 60), 2)])
    result = pp.segment(labels * 50.0, axes="TYX").with_labels(labels)
    result = result.renamed(1, "a").renamed(2, "b")
    points = pd.DataFrame({"row": 3, "col": [1, 2, 50, 51], "class": list("aabb")})
    with pytest.raises(InputError, match="which of the 2 frames"):
        result.accuracy(points)
    accuracy = result.accuracy(points.assign(frame=0))
    assert accuracy.confusion.to_numpy().sum() == 4
    assert accuracy.per_class["mapped_area"].tolist() == [800, 1600]
