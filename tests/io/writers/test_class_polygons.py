"""Class polygons in GeoJSON and GeoPackage rasterize back to the labels."""

import json
from dataclasses import replace

import numpy as np
import pyogrio
import pytest
import shapely
from rasterio import Affine, features
from rasterio.crs import CRS
from scipy import ndimage
from support.label_maps import CLASSES, MAP_GEOMETRY, make_label_raster, make_random_labels

import napari_pixelpeaks as pp
from napari_pixelpeaks.io.export import save_labels


def read_feature_collection(path):
    """Return the GeoJSON document and its geometries, which must be valid multipolygons."""
    collection = json.loads(path.read_text())
    shapes = [shapely.geometry.shape(feature["geometry"]) for feature in collection["features"]]
    assert all(shape.geom_type == "MultiPolygon" and shape.is_valid for shape in shapes)
    return collection, shapes


def make_smooth_labels(shape):
    """Return labels from 0 to 3 in large regions, by thresholding smoothed noise."""
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=shape), 25)
    return np.digitize(noise, np.quantile(noise, [0.1, 0.4, 0.7])).astype(np.uint8)


def test_small_image_gives_exact_polygons(tmp_path):
    labels = make_random_labels((40, 50))
    collection, shapes = read_feature_collection(
        save_labels(make_label_raster(labels, chunks=16), tmp_path / "a.geojson")
    )
    assert [feature["properties"] for feature in collection["features"]] == [
        {"objectType": "annotation", "classification": {"name": name, "color": color}}
        for name, color in [
            ("water", [0, 0, 255]),
            ("forêt", [0, 160, 16]),
            ("town", [200, 30, 40]),
        ]
    ]
    rasterized = features.rasterize(zip(shapes, (1, 2, 3), strict=True), labels.shape)
    np.testing.assert_array_equal(rasterized, labels)
    assert collection["pixelpeaks"]["outlines"] == {"tolerance": 0, "min_size": 1, "agreement": 1}


@pytest.mark.parametrize(
    ("noise_fraction", "max_cell_count"), [(0, 50_000), (0.2, 50_000), (0.2, 10**6), (1, 10**6)]
)
def test_large_image_is_simplified_without_gaps_or_overlaps(
    tmp_path, set_limits, noise_fraction, max_cell_count
):
    set_limits(max_polygon_grid_cells=max_cell_count, max_polygon_vertices=15_000)
    truth = make_smooth_labels((401, 503)).clip(min=1)
    is_noise = np.random.default_rng(1).random(truth.shape) < noise_fraction
    labels = np.where(is_noise, make_random_labels(truth.shape, max_label=2) + 1, truth)
    paths = [
        save_labels(
            make_label_raster(labels, chunks=chunk_size), tmp_path / f"{chunk_size}.geojson"
        )
        for chunk_size in (170, 600)
    ]
    assert paths[0].read_bytes() == paths[1].read_bytes()
    collection, shapes = read_feature_collection(paths[0])
    assert collection["pixelpeaks"]["outlines"]["tolerance"] >= 1
    assert shapely.get_num_coordinates(shapes).sum() < 15_000
    assert shapely.area(shapes).sum() == shapely.union_all(shapes).area == labels.size
    rasterized = features.rasterize(zip(shapes, (1, 2, 3), strict=True), labels.shape)
    agreement = collection["pixelpeaks"]["outlines"]["agreement"]
    assert agreement == pytest.approx(
        (rasterized == labels).mean(), abs=0.12 if noise_fraction == 1 else 0.04
    )
    if noise_fraction < 1:
        assert (rasterized == truth).mean() > 0.96


def test_each_plane_has_separate_features(tmp_path):
    labels = make_random_labels((2, 3, 8, 9))
    collection, shapes = read_feature_collection(
        save_labels(make_label_raster(labels, axes="TZYX"), tmp_path / "a.geojson")
    )
    rasterized, codes = np.zeros_like(labels), {style.name: style.code for style in CLASSES}
    for feature, shape in zip(collection["features"], shapes, strict=True):
        plane, name = feature["geometry"]["plane"], feature["properties"]["classification"]["name"]
        features.rasterize([(shape, codes[name])], out=rasterized[plane["t"], plane["z"]])
    np.testing.assert_array_equal(rasterized, labels)


def test_geopackage_keeps_crs(tmp_path):
    labels = make_smooth_labels((60, 70))
    metadata, table = pyogrio.read_arrow(
        save_labels(make_label_raster(labels, MAP_GEOMETRY), tmp_path / "a.gpkg")
    )
    assert CRS.from_user_input(metadata["crs"]) == CRS.from_epsg(32633)
    assert table["name"].to_pylist() == [style.name for style in CLASSES]
    shapes = shapely.from_wkb(table[metadata["geometry_name"] or "wkb_geometry"].to_numpy())
    shapes_and_codes = zip(shapes, table["class"].to_pylist(), strict=True)
    rasterized = features.rasterize(
        shapes_and_codes, labels.shape, transform=Affine(*MAP_GEOMETRY.transform)
    )
    np.testing.assert_array_equal(rasterized, labels)


def test_crs_without_authority_code_is_converted_to_wgs84(tmp_path):
    crs = CRS.from_proj4("+proj=laea +lat_0=12.3 +lon_0=45.6 +x_0=500000 +y_0=5300000").to_wkt()
    label_raster = make_label_raster(make_smooth_labels((60, 70)), replace(MAP_GEOMETRY, crs=crs))
    collection, shapes = read_feature_collection(save_labels(label_raster, tmp_path / "a.geojson"))
    assert "crs" not in collection
    assert shapes[0].centroid.coords[0] == pytest.approx((45.6, 12.3), abs=0.01)


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson"])
def test_all_nodata_labels_give_no_features(tmp_path, suffix):
    path = save_labels(
        make_label_raster(np.zeros((5, 5), np.uint8), MAP_GEOMETRY), tmp_path / f"a{suffix}"
    )
    assert pyogrio.read_info(path)["features"] == 0


def test_result_saves_polygons_with_class_areas(tmp_path):
    image = make_smooth_labels((80, 80)) * 50 + np.random.default_rng(0).normal(size=(80, 80))
    result = pp.segment(image)
    _, shapes = read_feature_collection(result.save(tmp_path / "a.geojson"))
    assert shapely.area(shapes).tolist() == result.table()["pixels"].tolist()
