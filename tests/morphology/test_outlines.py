"""Exported outlines are valid polygons that cover exactly the pixels of their objects."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pyogrio
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from rasterio import CRS, Affine, features, warp
from support import reference_morphology
from support.reference_morphology import (
    PLANES,
    draw_chunked_labels,
    make_class_raster,
    make_speckled_labels,
    make_spiral,
)

from napari_pixelpeaks.analysis.objects import find_objects
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.progress import watch
from napari_pixelpeaks.raster.geometry import Geometry

pytestmark = pytest.mark.filterwarnings("error")


def read_geojson(path):
    geojson_features = json.loads(path.read_text("utf-8"))["features"]
    return sorted(
        geojson_features, key=lambda feature: feature["properties"]["measurements"]["label"]
    )


def read_geopackage(path):
    metadata, rows = pyogrio.read_arrow(path)
    table = rows.to_pandas().sort_values("label", ignore_index=True)
    return shapely.from_wkb(table.pop("geom").to_numpy()), table, metadata["crs"]


@given(draw_chunked_labels(PLANES), st.integers(1, 2))
def test_outlines_are_valid_and_rasterize_to_the_objects(tmp_path, case, connectivity):
    labels, lazy_labels = case
    objects = find_objects(make_class_raster(lazy_labels, axes="TYX"), connectivity=connectivity)
    rasterized = np.zeros(labels.shape, np.uint32)
    geojson_features = read_geojson(objects.save(tmp_path / "a.geojson", overwrite=True))
    for feature in geojson_features:
        shape = shapely.geometry.shape(feature["geometry"])
        assert shape.is_valid
        assert shape.area == feature["properties"]["measurements"]["pixels"]
        assert connectivity == 2 or shape.geom_type == "Polygon"
    for frame, plane in enumerate(rasterized[:, 0]):
        shapes = [
            (feature["geometry"], label) for label, feature in enumerate(geojson_features, start=1)
        ]
        features.rasterize(
            [shape for shape in shapes if shape[0]["plane"]["t"] == frame], out=plane
        )
    np.testing.assert_array_equal(
        rasterized, reference_morphology.label_objects(labels, connectivity)
    )


@pytest.mark.parametrize("connectivity", [1, 2])
@pytest.mark.parametrize(
    "labels", [make_spiral(25), make_speckled_labels((1, 1, 40, 40), n_classes=2, grain=9)]
)
def test_outlines_do_not_depend_on_the_chunks(tmp_path, labels, connectivity):
    def export_outlines(chunks):
        objects = find_objects(make_class_raster(labels, chunks, "YX"), connectivity=connectivity)
        return read_geojson(objects.save(tmp_path / f"{chunks}.geojson"))

    assert export_outlines(9) == export_outlines(-1)


def test_geojson_has_the_properties_that_qupath_reads(tmp_path):
    labels = np.pad([[1]], 1, constant_values=2).astype(np.uint8)[None, None]
    geometry = Geometry(spacing=(1, 1, 0.5, 0.5), unit="micrometer")
    objects = find_objects(make_class_raster(labels, 2, "YX", geometry=geometry), classes="city")
    (ring,) = read_geojson(objects.save(tmp_path / "a.geojson"))
    assert ring["properties"]["objectType"] == "detection"
    assert ring["properties"]["classification"] == {"name": "city", "color": [255, 128, 0]}
    assert ring["properties"]["measurements"]["area"] == 2
    assert shapely.geometry.shape(ring["geometry"]).equals(
        shapely.box(0, 0, 3, 3) - shapely.box(1, 1, 2, 2)
    )


def test_geojson_omits_a_nan_mean(tmp_path):
    source = make_class_raster(np.ones((1, 1, 2, 2), np.uint8), axes="YX")
    image = replace(source.image, data=np.tile([[[3]], [[np.nan]]], (2, 2)))
    (feature,) = read_geojson(
        find_objects(replace(source, image=image)).save(tmp_path / "a.geojson")
    )
    assert feature["properties"]["measurements"]["mean_red"] == 3
    assert "mean_nir" not in feature["properties"]["measurements"]


@pytest.mark.parametrize("angle", [0, 30])
def test_geopackage_is_georeferenced(tmp_path, angle):
    labels, crs = make_speckled_labels((1, 1, 30, 40)), CRS.from_epsg(32633)
    labels[..., :16, :16] = 0
    transform = Affine(10, 0, 500_000, 0, -10, 5_300_000) @ Affine.rotation(angle)
    geometry = Geometry(unit="meter", crs=crs.to_wkt(), transform=transform[:6])
    objects = find_objects(make_class_raster(labels, 16, "YX", geometry=geometry), connectivity=2)
    shapes, table, saved_crs = read_geopackage(objects.save(tmp_path / "a.gpkg"))

    assert CRS.from_user_input(saved_crs) == crs
    assert [path.name for path in tmp_path.iterdir()] == ["a.gpkg"]
    pd.testing.assert_frame_equal(table, objects.table())
    np.testing.assert_allclose(shapely.area(shapes), table["area"])
    centroids = shapely.get_coordinates(shapely.centroid(shapes))
    np.testing.assert_allclose(centroids, table[["centroid_x", "centroid_y"]], rtol=0, atol=1e-3)
    shapes_with_ids = zip(shapes, table["label"], strict=True)
    rasterized = features.rasterize(shapes_with_ids, (30, 40), transform=transform)
    np.testing.assert_array_equal(rasterized, objects.labels)


def test_no_objects_give_empty_files(tmp_path):
    objects = find_objects(make_class_raster(np.zeros((1, 1, 5, 5), np.uint8), 3, "YX"))
    assert len(objects) == 0
    assert read_geojson(objects.save(tmp_path / "a.geojson")) == []
    _, table, _ = read_geopackage(objects.save(tmp_path / "a.gpkg"))
    assert table.shape == objects.table().shape == (0, 14)


def test_outlines_of_a_volume_are_rejected(tmp_path):
    with pytest.raises(InputError, match="outlines are 2-D"):
        find_objects(make_class_raster(make_speckled_labels((1, 3, 4, 4)))).save(
            tmp_path / "a.gpkg"
        )


@pytest.mark.parametrize("name", ["a.geojson", "a.gpkg"])
def test_canceled_export_preserves_the_existing_file(tmp_path, name):
    def cancel_tracing(progress):
        if progress.stage == "Tracing outlines" and progress.done == 2:
            raise KeyboardInterrupt

    (tmp_path / name).write_text("existing")
    objects = find_objects(make_class_raster(make_speckled_labels((1, 1, 8, 8)), 4, "YX"))
    with pytest.raises(InputError, match="already exists"):
        objects.save(tmp_path / name)
    with watch(cancel_tracing), pytest.raises(KeyboardInterrupt):
        objects.save(tmp_path / name, overwrite=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["existing"]


@pytest.mark.parametrize("crs", [CRS.from_epsg(32633), None])
def test_georeferenced_geojson_is_in_longitude_and_latitude(tmp_path, crs):
    labels, transform = (
        make_speckled_labels((1, 1, 30, 40)),
        Affine(10, 0, 500_000, 0, -10, 5_300_000),
    )
    geometry = Geometry(crs=crs and crs.to_wkt(), transform=transform[:6])
    objects = find_objects(make_class_raster(labels, 16, "YX", geometry=geometry))
    geojson_features = read_geojson(objects.save(tmp_path / "a.geojson"))
    shapes = [feature["geometry"] for feature in geojson_features]
    shapes = warp.transform_geom("EPSG:4326", crs, shapes) if crs else shapes
    shapes_with_ids = zip(
        shapes, (feature["properties"]["label"] for feature in geojson_features), strict=True
    )
    rasterized = features.rasterize(shapes_with_ids, (30, 40), transform=transform)
    np.testing.assert_array_equal(rasterized, objects.labels)
