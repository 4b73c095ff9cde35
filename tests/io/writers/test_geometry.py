"""Every writer puts labels where the image has them."""

import json

import numpy as np
import pyproj
import pytest
import shapely
import zarr
from rasterio import Affine
from support.label_maps import make_label_raster

import napari_pixelpeaks as pp
from napari_pixelpeaks.annotations.classes import read_labeled_shapes
from napari_pixelpeaks.annotations.vector.sources import read_shapes
from napari_pixelpeaks.gui.state.annotation_export import save_annotation_set
from napari_pixelpeaks.gui.state.annotation_set import AnnotationSet, Stroke
from napari_pixelpeaks.io.export import save_labels
from napari_pixelpeaks.io.open import open_raw_image
from napari_pixelpeaks.io.readers.gdal import build_map_geometry
from napari_pixelpeaks.io.readers.labels import read_saved_labels
from napari_pixelpeaks.io.saved_geometry import GEOMETRY_KEY
from napari_pixelpeaks.raster.class_info import ClassInfo
from napari_pixelpeaks.raster.geometry import Geometry
from napari_pixelpeaks.raster.image import Image, read_window
from napari_pixelpeaks.raster.windows import make_full_window

SITE_GRID = 'LOCAL_CS["site",UNIT["metre",1]]'


def make_random_geometry(kind, rng):
    if kind == "microscope":
        spacing, origin = tuple(rng.uniform(0.1, 5, 4)), tuple(rng.uniform(-500, 500, 4))
        return Geometry(spacing, origin, "nanometer", "minute")
    transform = (
        Affine.translation(*rng.uniform(10, 60, 2))
        @ Affine.rotation(rng.choice([0, 30]))
        @ Affine.scale(*rng.uniform(0.01, 0.1, 2) * (1, -1))
    )
    if kind == "control points":
        points = tuple((y, x, *transform @ (x, y), 0) for y in (0, 9, 20) for x in (0, 9, 20))
        return build_map_geometry("EPSG:4326", control_points=points)
    return build_map_geometry(kind, transform=transform[:6])


@pytest.mark.parametrize("suffix", [".tif", ".ome.tif", ".ome.zarr", ".v04.ome.zarr"])
@pytest.mark.parametrize("kind", ["microscope", "EPSG:32633", "EPSG:4326", "control points"])
@pytest.mark.parametrize("seed", range(3))
def test_saved_labels_reopen_with_same_codes_names_and_geometry(suffix, kind, seed, tmp_path):
    rng = np.random.default_rng(seed)
    axes = ["YX", "ZYX", "TZYX"][seed]
    codes = np.sort(rng.choice(np.arange(1, 256, dtype="uint8"), 4, replace=False))
    classes = tuple(ClassInfo(f"forêt <{code}>", "#102030", int(code)) for code in codes)
    labels = rng.choice(codes, (2, 3, *rng.integers(20, 40, 2))[-len(axes) :])
    geometry = make_random_geometry(kind, rng)
    label_raster = make_label_raster(labels, geometry, axes=axes, classes=classes)
    saved = read_saved_labels(open_raw_image(save_labels(label_raster, tmp_path / f"a{suffix}")))
    assert saved.image.axes == axes
    np.testing.assert_array_equal(
        read_window(saved.image.data, make_full_window(labels.shape)), labels
    )
    assert [(c.code, c.name) for c in saved.classes] == [(c.code, c.name) for c in classes]
    assert saved.image.geometry == geometry


@pytest.mark.parametrize("kind", ["EPSG:32633", "EPSG:4326", "control points"])
def test_ome_zarr_of_earlier_release_reopens_georeferenced(kind, tmp_path):
    geometry = make_random_geometry(kind, np.random.default_rng(0))
    label_raster = make_label_raster(np.ones((20, 30), "uint8"), geometry)
    path = save_labels(label_raster, tmp_path / "a.ome.zarr")
    del zarr.open_group(path).attrs[GEOMETRY_KEY]
    reopened = read_saved_labels(open_raw_image(path)).image.geometry
    corners = np.array([(0, 0), (30, 20)])
    assert reopened.crs == geometry.crs
    assert reopened.to_map_coordinates(corners) == pytest.approx(
        geometry.to_map_coordinates(corners)
    )


@pytest.mark.parametrize("suffix", [".geojson", ".gpkg"])
@pytest.mark.parametrize("kind", ["EPSG:32633", "EPSG:4326", "control points", SITE_GRID, None])
@pytest.mark.parametrize("seed", range(2))
def test_saved_polygons_reopen_with_same_names_on_same_pixels(suffix, kind, seed, tmp_path):
    rng = np.random.default_rng(seed)
    classes = tuple(ClassInfo(f"forêt <{code}>", "#102030", code) for code in (3, 7, 200))
    labels = rng.choice(np.array([3, 7, 200], "uint8"), rng.integers(5, 10, 2))
    labels = labels.repeat(3, axis=0).repeat(2, axis=1)
    geometry = make_random_geometry(kind, rng) if kind else Geometry()
    label_raster = make_label_raster(labels, geometry, classes=classes)
    path = save_labels(label_raster, tmp_path / f"a{suffix}")
    shapes, _, _ = read_labeled_shapes(path, label_raster.image, None)
    rows, columns = np.indices(labels.shape) + 0.5
    for info in classes:
        region = shapely.union_all(shapes.geometries[shapes.values == info.name])
        is_inside = shapely.intersects_xy(region, columns, rows)
        np.testing.assert_array_equal(is_inside, labels == info.code)


@pytest.mark.parametrize("crs", ["EPSG:32634", None])
def test_geojson_of_map_is_not_read_as_pixels_of_another_image(crs, tmp_path):
    labels, transform = np.ones((60, 60), "uint8"), (10, 0, 5e5, 0, -10, 5e6)
    path = tmp_path / "a.geojson"
    save_geojson(path, labels, build_map_geometry("EPSG:32633", transform=transform))
    geometry = build_map_geometry(crs, transform=transform) if crs else Geometry()
    with pytest.raises(pp.InputError, match=r"do not overlap|has no CRS"):
        read_shapes(path, Image(labels, "YX", geometry=geometry))


@pytest.mark.parametrize(
    ("crs", "left", "top", "step"),
    [
        ("EPSG:32633", 5e5, 5e6, 10),
        ("EPSG:32760", 810_000, 8_120_000, 100),
        ("EPSG:4326", 170, 40, 0.1),
        ("EPSG:3413", -100_000, 100_000, 1000),
        (SITE_GRID, 10, 50, 0.1),
    ],
)
def test_saved_strokes_follow_rfc_7946_and_reopen_in_position(crs, left, top, step, tmp_path):
    geometry = build_map_geometry(crs, transform=(step, 0, left, 0, -step, top))
    image = Image(np.zeros((200, 200)), "YX", geometry=geometry)
    shapes = [
        shapely.box(20, 30, 180, 150),
        shapely.MultiLineString([[(10.5, 10.5), (190.5, 20.5)]]),
        shapely.multipoints([(5.5, 5.5), (195.5, 190.5)]),
    ]
    strokes = tuple(Stroke(1, shape, (0, 0)) for shape in shapes)
    annotations = AnnotationSet((ClassInfo("water", "#102030", 1),), strokes)
    path = save_annotation_set(annotations, image, tmp_path / "strokes.geojson")
    assert "crs" not in json.loads(path.read_text())
    assert shapely.box(-180, -90, 180, 90).covers(shapely.from_geojson(path.read_text()))
    reopened = read_shapes(path, image).geometries
    np.testing.assert_allclose(shapely.area(reopened), shapely.area(shapes), rtol=1e-3)
    assert shapely.covers(shapely.buffer(shapes, 0.2), reopened).all()
    assert shapely.covers(shapely.buffer(reopened, 0.2), shapes).all()


@pytest.mark.parametrize("suffix", [".tif", ".ome.tif", ".ome.zarr"])
def test_saved_crops_of_one_image_show_no_change(suffix, tmp_path):
    image = (np.arange(60) // 10 % 2 * 100 + np.random.default_rng(0).random((40, 60))).astype("f4")
    model, paths = pp.fit(image, n_classes=2), []
    for start in (0, 10):
        mask = np.zeros(image.shape, bool)
        mask[:, start : start + 40] = True
        paths.append(model.apply(image, mask=mask, crop=True).save(tmp_path / f"{start}{suffix}"))
    table = pp.change(*paths).table()
    assert table.loc[table["changed"], "pixels"].sum() == 0
    assert table["pixels"].sum() == 40 * 30


def save_geojson(path, labels, geometry, **image_fields):
    save_labels(make_label_raster(labels, geometry, **image_fields), path)
    collection = json.loads(path.read_text())
    assert "crs" not in collection
    return [shapely.geometry.shape(feature["geometry"]) for feature in collection["features"]]


def test_geojson_of_crop_is_in_pixels_of_full_image(tmp_path):
    labels = np.ones((4, 6), "uint8")
    (shape,) = save_geojson(tmp_path / "a.geojson", labels, Geometry(), crop_offset=(10, 20))
    assert shape.bounds == (20, 10, 26, 14)


@pytest.mark.parametrize(
    ("crs", "longitude", "latitude", "step"),
    [
        ("EPSG:32633", 15, 45, 10),
        ("EPSG:32760", 180, -17, 100),
        ("EPSG:4326", 180, 10, 0.5),
        ("EPSG:4326", 270, 10, 0.5),
        ("EPSG:3413", 0, 90, 5000),
        ("EPSG:3031", 0, -90, 5000),
    ],
)
def test_geojson_of_map_follows_rfc_7946(crs, longitude, latitude, step, tmp_path):
    labels = np.ones((40, 40), "uint8")
    labels[10:30, 12:27] = 2
    transformer = pyproj.Transformer.from_crs(crs, 4326, always_xy=True)
    x, y = transformer.transform(longitude, latitude, direction="INVERSE")
    transform = Affine(step, 0, x - 20 * step, 0, -step, y + 20 * step)
    geometry = build_map_geometry(crs, transform=transform[:6])
    shapes = save_geojson(tmp_path / "a.geojson", labels, geometry)
    rows, columns = np.indices(labels.shape) + 0.5
    longitudes, latitudes = transformer.transform(*transform @ (columns, rows))
    for code, shape in enumerate(shapes, 1):
        assert shape.is_valid
        assert shapely.box(-180, -90, 180, 90).covers(shape)
        assert all(part.exterior.is_ccw for part in shapely.get_parts(shape))
        is_inside = shapely.intersects_xy(shape, (longitudes + 180) % 360 - 180, latitudes)
        np.testing.assert_array_equal(is_inside, labels == code)
