"""Touching objects are split by diameter, and their shapes are measured, in any chunks."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from rasterio.crs import CRS
from scipy import ndimage
from skimage.measure import regionprops
from support import reference_morphology
from support.reference_morphology import make_class_raster, make_speckled_labels

import napari_pixelpeaks as pp
from napari_pixelpeaks.analysis.objects import find_objects
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.raster.geometry import Geometry


def make_geometry(spacing):
    return Geometry(spacing=(1.0, *map(float, spacing)), unit="micrometer")


def make_balls(shape, count, diameter, spacing=(1, 1, 1), seed=0):
    """Return the ZYX object ids of balls whose sizes vary by 20%, and of which many overlap."""
    rng, balls = np.random.default_rng(seed), []
    extent = np.multiply(np.subtract(shape, 1), spacing)
    while len(balls) < count:
        center, radius = rng.uniform(0, extent), diameter / 2 * rng.uniform(0.8, 1.2)
        if all(
            np.linalg.norm(center - other_center) > 0.8 * (radius + other_radius)
            for other_center, other_radius in balls
        ):
            balls.append((center, radius))
    positions = np.moveaxis(np.indices(shape), 0, -1) * spacing
    depths = [
        radius**2 - ((positions - other_center) ** 2).sum(axis=-1) for other_center, radius in balls
    ]
    return np.argmax([np.zeros(shape), *depths], axis=0)


def to_two_classes(is_foreground):
    return (
        (1 + (is_foreground > 0))
        .astype(np.uint8)
        .reshape((1,) * (4 - is_foreground.ndim) + is_foreground.shape)
    )


@pytest.mark.parametrize(
    ("shape", "count", "spacing"), [((1, 150, 160), 60, (1, 1, 1)), ((14, 50, 50), 25, (2.5, 1, 1))]
)
def test_touching_balls_are_separated(shape, count, spacing):
    truth = make_balls(shape, count, 16, spacing)
    assert ndimage.label(truth)[1] < 0.8 * count
    source = make_class_raster(to_two_classes(truth), geometry=make_geometry(spacing))
    object_ids = np.asarray(find_objects(source, classes=2, diameter=16).labels)[0]
    assert object_ids.max() == count
    overlap_counts = pd.crosstab(truth[truth > 0], object_ids[truth > 0]).to_numpy()
    assert overlap_counts.max(axis=1).sum() > 0.96 * overlap_counts.sum()


@pytest.mark.parametrize(
    ("shape", "chunks", "spacing"),
    [
        ((1, 1, 90, 100), (1, 1, 47, 36), (1, 1, 1, 1)),
        ((2, 1, 14, 90), (1, 1, 14, 19), (1, 1, 0.7, 1)),
        ((1, 22, 20, 50), (1, 11, 20, 27), (1, 2, 1, 1)),
    ],
)
@pytest.mark.parametrize("seed", range(2))
def test_split_does_not_depend_on_the_chunks(shape, chunks, spacing, seed):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), (0, 1, 2, 2))
    labels = np.where(field > 0, make_speckled_labels(shape, seed, 2, no_data=0.002) * 2, 1).astype(
        np.uint8
    )
    labels[..., 5:45, 20:60] = 2  # Much larger than the diameter, so its distances have a plateau.
    geometry, options = make_geometry(spacing[1:]), {"classes": [2, 4], "shape": True}
    untiled, tiled = (
        find_objects(
            make_class_raster(labels, label_chunks, geometry=geometry), diameter=6 + seed, **options
        )
        for label_chunks in (None, chunks)
    )
    object_ids = np.asarray(untiled.labels)
    np.testing.assert_array_equal(tiled.labels, object_ids)
    pd.testing.assert_frame_equal(tiled.table(), untiled.table(), atol=1e-6)
    values, first_indices = np.unique(object_ids[object_ids > 0], return_index=True)
    assert values.tolist() == list(range(1, len(untiled) + 1))
    assert (np.diff(first_indices) > 0).all()


def test_region_much_larger_than_the_diameter_is_not_split():
    is_foreground = np.zeros((120, 120), bool)
    is_foreground[5:115, 5:115], is_foreground[:80, 45:75] = True, False
    object_ids = np.asarray(
        find_objects(
            make_class_raster(to_two_classes(is_foreground), 60), classes=2, diameter=8
        ).labels
    )
    assert (
        len(np.unique(object_ids[0, 0][ndimage.binary_erosion(is_foreground, iterations=7)])) == 1
    )
    assert np.bincount(object_ids.ravel())[1:].max() > 0.95 * is_foreground.sum()


def test_specks_small_holes_and_nodata_are_ignored():
    truth = make_balls((1, 90, 90), 12, 20)[0]
    labels = to_two_classes((truth > 0) ^ (np.random.default_rng(0).random(truth.shape) < 0.03))
    labels[..., :3, :3], labels[..., 1, 1] = 0, 2
    objects = find_objects(
        make_class_raster(labels, geometry=make_geometry((1, 0.5, 0.5))),
        classes=2,
        diameter="0.01 mm",
    )
    assert len(objects) == 12
    assert not np.asarray(objects.labels)[..., :3, :3].any()
    assert objects.label_raster.provenance["objects"] == {
        "classes": [2],
        "diameter": pytest.approx(20),
    }


def test_nodata_holes_neither_split_nor_join_objects():
    is_foreground = (make_balls((1, 90, 90), 12, 20) > 0) & (
        np.random.default_rng(0).random((90, 90)) > 0.03
    )
    objects = find_objects(
        make_class_raster(is_foreground[None].astype(np.uint8), 45), classes=1, diameter=20
    )
    assert len(objects) == 12
    assert not np.asarray(objects.labels)[0][~is_foreground].any()
    assert objects.table()["pixels"].sum() > 0.99 * is_foreground.sum()


def test_no_objects_give_an_empty_table(tmp_path):
    source = make_class_raster(np.ones((1, 1, 20, 20), np.uint8), 12)
    objects = find_objects(source, classes=[2, 3], diameter=8, shape=True)
    assert objects.table()[["perimeter", "share_city"]].empty
    assert '"features":[\n]' in objects.save(tmp_path / "none.geojson").read_text()


def test_table_gives_the_fraction_of_stained_nuclei(tmp_path):
    truth, rng = make_balls((1, 150, 150), 40, 16)[0], np.random.default_rng(0)
    is_brown = (truth % 4 == 0) ^ (rng.random(truth.shape) < 0.1)
    colors = np.array([[230, 225, 230], [70, 80, 170], [130, 80, 40]])
    image = colors[(truth > 0) * (1 + is_brown)] + rng.normal(0, 4, (*truth.shape, 3))
    result = pp.segment(image, channel_axis=2)
    blue, brown = (np.asarray(result.labels)[(truth > 0) & (is_brown == b)][0] for b in (0, 1))
    result = result.renamed(int(brown), "DAB")
    objects = result.objects(classes=[blue, "DAB"], diameter=16)
    table = objects.table()
    assert len(table) == 40
    assert (table["name"] == "DAB").mean() == (table["share_DAB"] > 0.5).mean() == 0.25
    assert objects.save(tmp_path / "nuclei.geojson").read_text().count('"detection"') == 40


@pytest.mark.parametrize("diameter", [20, 24, 28])
def test_real_nuclei_are_counted_within_8_percent(diameter):
    path = Path(os.environ.get("PIXELPEAKS_DATA", ""), "truth/mic_dsb2018_nuclei.npz")
    if not path.exists():
        pytest.skip("needs PIXELPEAKS_DATA")
    data = np.load(path)
    result = pp.segment(data["image"], channel_axis=2)
    labels, is_nucleus = np.asarray(result.labels), data["truth"] == 2
    nuclear = [c.code for c in result.classes if is_nucleus[labels == c.code].mean() > 0.5]
    count = len(result.objects(classes=nuclear, diameter=diameter))
    assert count == pytest.approx(125, rel=0.08)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"diameter": 9, "classes": None}, "Give the `classes`.*1 or 'sea'"),
        ({"diameter": "8 um"}, "no known length.*spacing"),
        ({"diameter": 1}, "1 pixels"),
        ({"diameter": 500}, "500 pixels"),
        *(
            ({"diameter": value}, "not a length")
            for value in (0, -4, np.nan, "wide", "3 s", [4, 5])
        ),
    ],
)
def test_invalid_diameter_is_rejected(options, message):
    with pytest.raises(InputError, match=message):
        find_objects(
            make_class_raster(make_speckled_labels((1, 1, 20, 20))), **{"classes": 1} | options
        )


@pytest.mark.parametrize(("depth", "spacing"), [(1, (1, 0.5, 0.5)), (1, (1, 2, 3)), (9, (2, 1, 3))])
def test_shape_metrics_match_scikit_image(depth, spacing):
    labels = make_speckled_labels((1, depth, 20, 24), grain=5, speckle=0.02)
    source = make_class_raster(labels, 13, geometry=make_geometry(spacing))
    table = find_objects(source, shape=True).table()
    object_ids = reference_morphology.label_objects(labels)[0].squeeze()
    regions = regionprops(object_ids, spacing=spacing[-object_ids.ndim :])
    names = {"equivalent_diameter": "equivalent_diameter_area"}
    names |= {name: name for name in ("axis_major_length", "axis_minor_length")}
    names |= {"eccentricity": "eccentricity"} if depth == 1 else {}
    names |= {"perimeter": "perimeter_crofton"} if spacing[1] == spacing[2] else {}
    for region in regions:
        if depth > 1 and region.num_pixels <= 50:
            continue
        for column, property_name in names.items():
            assert table[column][region.label - 1] == pytest.approx(
                region[property_name], abs=1e-5
            ), column


@pytest.mark.parametrize(("depth", "roundness"), [(1, "circularity"), (21, "sphericity")])
def test_boundary_of_a_ball_is_accurate_in_anisotropic_pixels(depth, roundness):
    z, y, x = np.ogrid[-(depth // 2) : depth // 2 + 1, -20:21, -40:41]
    labels = to_two_classes((2 * z) ** 2 + y**2 + (x / 2) ** 2 < 18.3**2)
    source = make_class_raster(labels, 30, geometry=make_geometry((2, 1, 0.5)))
    ball = find_objects(source, classes=2, shape=True).table().iloc[0]
    boundary = ball["surface"] / (4 * 18.3) if depth > 1 else ball["perimeter"] / 2
    assert boundary == pytest.approx(np.pi * 18.3, rel=0.015)
    assert ball[roundness] > 0.97


def test_shape_metrics_on_a_geographic_grid_are_in_meters():
    y, x = np.ogrid[-20:21, -40:41]
    geometry = Geometry(
        unit="degree", crs=CRS.from_epsg(4326).to_wkt(), transform=(1e-4, 0, 9, 0, -1e-4, 60)
    )
    labels = to_two_classes(y**2 + (x / 2) ** 2 < 18.3**2)
    source = make_class_raster(labels, geometry=geometry.with_map_spacing())
    disc = find_objects(source, classes=2, shape=True).table().iloc[0]
    lengths = disc[["equivalent_diameter", "axis_major_length", "axis_minor_length"]].tolist()
    assert lengths == pytest.approx([2 * 18.3 * 11.14] * 3, rel=0.015)


def test_unused_bands_are_measured_where_they_have_data():
    labels = make_speckled_labels((1, 1, 20, 20), grain=6, speckle=0)
    source = make_class_raster(labels, 12, "YX", bands=(1,))
    values = source.image.data.astype(float)
    values[0, ::2] = np.nan
    table = find_objects(
        replace(source, image=replace(source.image, data=values)), unused_bands=[0]
    ).table()
    expected = (
        pd.Series(values[0].ravel())
        .groupby(reference_morphology.label_objects(labels).ravel())
        .mean()
    )
    np.testing.assert_allclose(table["mean_red"], expected[1:])
    assert list(table.filter(like="mean_")) == ["mean_nir", "mean_red"]
