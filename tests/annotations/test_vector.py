"""Shapes from every kind of source rasterize to the pixels that an independent method selects."""

import json
import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest
import shapely
from support.vector_files import UTM, make_blank_image, make_georeferenced_image, write_shapes

from napari_pixelpeaks.annotations.sampling import read_examples
from napari_pixelpeaks.annotations.vector.class_fields import factorize_column
from napari_pixelpeaks.annotations.vector.sources import (
    is_vector_source,
    rasterize_shapes,
    read_shapes,
)
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.raster.geometry import Geometry

TRIANGLE = shapely.Polygon([(3.2, 4.1), (50.7, 9.3), (20.4, 33.8)])
SQUARE = shapely.box(40, 20, 55, 38)


def rasterize_source(source, image, field=None):
    """Return an array with the 1-based index of the topmost shape at each pixel."""
    assert is_vector_source(source)
    shapes = read_shapes(source, image, field)
    return np.asarray(rasterize_shapes(shapes, image, np.arange(1, len(shapes) + 1)).data)


def rasterize_reference(geometries, shape=(40, 60)):
    """Rasterize like `rasterize_source`, by a point-in-polygon test at every pixel center."""
    y, x = np.indices(shape) + 0.5
    shape_ids = np.zeros(shape, int)
    for shape_id, geometry in enumerate(geometries, start=1):
        shape_ids[shapely.contains_xy(geometry, x, y)] = shape_id
    return shape_ids


@pytest.mark.parametrize("suffix", [".gpkg", ".shp", ".geojson", ".kml", ".fgb", ".zip"])
@pytest.mark.parametrize("crs", [UTM, "EPSG:4326", "EPSG:3857"])
def test_every_file_format_is_read_in_every_crs(tmp_path, suffix, crs):
    path = tmp_path / "plots" / f"plots{suffix.replace('.zip', '.shp')}"
    path.parent.mkdir()
    write_shapes(path, [TRIANGLE, SQUARE], crs, cover=["wood", "lake"])
    if suffix == ".zip":
        path = shutil.make_archive(tmp_path / "zipped", "zip", tmp_path, "plots")
    names = np.array(["", *read_shapes(path, make_georeferenced_image(), " Cover").values])
    expected = np.array(["", "wood", "lake"])[rasterize_reference([TRIANGLE, SQUARE])]
    np.testing.assert_array_equal(
        names[rasterize_source(path, make_georeferenced_image())], expected
    )


def test_layer_is_selected_by_name_or_field(tmp_path):
    path = write_shapes(tmp_path / "all.gpkg", [TRIANGLE], layer="area")
    write_shapes(path, [SQUARE], layer="plots", cover=["lake"])
    np.testing.assert_array_equal(
        rasterize_source(path, make_georeferenced_image(), "cover"), rasterize_reference([SQUARE])
    )
    selected_by_name = rasterize_source(f"{path}|layername=area", make_georeferenced_image())
    np.testing.assert_array_equal(selected_by_name, rasterize_reference([TRIANGLE]))
    with pytest.raises(InputError, match="layers 'area', 'plots'"):
        read_shapes(path, make_georeferenced_image())


@pytest.mark.parametrize("seed", range(3))
def test_rasterization_is_independent_of_window_and_pickling(seed):
    rng = np.random.default_rng(seed)
    discs = shapely.buffer(shapely.points(rng.uniform(0, 700, (6, 2))), 90, quad_segs=80)
    image = make_blank_image(600, 700)
    lazy_array = rasterize_shapes(read_shapes(list(discs), image), image, np.arange(1, 7)).data
    expected = rasterize_reference(discs, (600, 700))
    np.testing.assert_array_equal(lazy_array[:, :], expected)
    top, left = rng.integers(0, 500, 2)
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(lazy_array))[top:, left:], expected[top:, left:]
    )


def test_points_and_lines_cover_pixels_but_slivers_only_as_examples():
    line = shapely.LineString([(2.3, 20.6), (30.8, 31.1)])
    shape_ids = rasterize_source(
        [shapely.Point(7.9, 3), shapely.box(9.1, 9.1, 9.3, 9.3), line], make_blank_image()
    )
    assert np.argwhere(shape_ids == 1).tolist() == [[3, 7]]
    assert not (shape_ids == 2).any()
    examples = read_examples(
        [shapely.box(9.1, 9.1, 9.3, 9.3), shapely.Point(30, 30)], make_blank_image()
    )
    assert examples.coordinates[:, 2:].tolist() == [[9, 9], [30, 30]]
    y, x = np.indices(shape_ids.shape)
    np.testing.assert_array_equal(shape_ids == 3, line.intersects(shapely.box(x, y, x + 1, y + 1)))


def test_adjacent_polygons_have_no_gap_or_overlap():
    halves = [shapely.box(0.5, 0.5, 10.5, 5.5), shapely.box(0.5, 5.5, 10.5, 10.5)]
    assert np.bincount(rasterize_source(halves, make_blank_image()).ravel())[1:].tolist() == [
        50,
        50,
    ]


def test_every_level_of_huge_image_is_rasterized_lazily():
    image = make_blank_image(100_000, 100_000).with_pyramid([make_blank_image(25_000, 25_000)])
    shapes = read_shapes(shapely.box(80_000, 40_000, 80_040, 40_020), image)
    assert shapes.bounds[2:] == (slice(40_000, 40_020), slice(80_000, 80_040))
    fine, coarse = rasterize_shapes(shapes, image).levels
    assert fine.data[39_900:40_100, 79_900:80_100].sum() == 800
    assert coarse.data[9_900:10_100, 19_900:20_100].sum() == 50


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("x,y,cover\n500075,4999965,Forêt\n", "utf-8"),
        (" Easting ; NORTHING ;Cover \r\n500 075,0;4.999.965,0; Forêt\r\n;;\r\n", "utf-8-sig"),
        ("sep=;\nRow;Col;cover\n3;7;Forêt\n", "cp1252"),
        ("Longitude (°)\tLat\tcover\n15,000954\t45,153162\tForêt\n", "utf-16"),
        ("Plots by x and y\n\nx,y,cover\n500075,4999965,Forêt\n", "utf-8"),
        ("X,Y,cover\n15.000954,45.153162,Forêt", "utf-8"),
        ('WKT,cover\n"POINT (500075 4999965)",Forêt\n', "utf-8"),
    ],
)
def test_coordinate_table_dialects_are_detected(tmp_path, text, encoding):
    (path := tmp_path / "plots.csv").write_bytes(text.encode(encoding))
    assert np.argwhere(rasterize_source(path, make_georeferenced_image())).tolist() == [[3, 7]]
    assert read_shapes(path, make_georeferenced_image(), "cover").values.tolist() == ["Forêt"]


def test_table_without_coordinates_error_lists_columns(tmp_path):
    (path := tmp_path / "plots.csv").write_text("plot,across,down,cover\n1,2,3,wood\n")
    with pytest.raises(InputError, match="'across', 'down', 'cover', and no coordinates"):
        rasterize_source(path, make_blank_image())


def test_raster_sources_are_not_vector_sources(tmp_path):
    np.savetxt(path := tmp_path / "matrix.csv", np.ones((5, 5)), delimiter=",")
    assert not any(map(is_vector_source, [path, "labels.tif", np.ones((3, 3)), [[0, 1]], [], None]))


def test_qupath_annotations_use_pixel_coordinates_and_plane(tmp_path):
    geometry = {**SQUARE.__geo_interface__, "plane": {"c": -1, "z": 2, "t": 0}}
    classification = {"name": "Tumor", "color": [200, 0, 0]}
    feature = {
        "type": "Feature",
        "geometry": geometry,
        "properties": {"classification": classification},
    }
    (path := tmp_path / "slide.geojson").write_text(json.dumps([feature]))
    image = replace(
        make_blank_image(3, 40, 60), geometry=Geometry((1, 2, 0.25, 0.25), unit="micrometer")
    )
    np.testing.assert_array_equal(
        rasterize_source(path, image), rasterize_reference([SQUARE]) * [[[0]], [[0]], [[1]]]
    )
    assert read_shapes(path, image).colors.tolist() == ["#c80000"]


def test_napari_layers_are_read_at_displayed_position():
    from napari.layers import Image, Points, Shapes

    from napari_pixelpeaks.io.sources import resolve_image

    image_layer = Image(np.zeros((40, 60)), scale=(2, 2), translate=(100, 50))
    image = resolve_image(image_layer, "auto", None, None)
    assert np.argwhere(rasterize_source(Points([[106.4, 63.2]]), image)).tolist() == [[3, 7]]
    layer = Shapes(scale=(2, 2), translate=(100, 50))
    layer.add_ellipses(np.array([[20, 30], [8.2, 12.2]]))
    layer.add_paths(np.array([[3, 4.5], [3, 24.5]]), edge_width=3)
    y, x = np.indices((40, 60))
    expected = (np.hypot((y - 20) / 8.2, (x - 30) / 12.2) < 1).astype(int)
    expected[2:5, 5:25] = 2
    np.testing.assert_array_equal(rasterize_source(layer, image), expected)


def test_spellings_of_one_class_are_unified():
    column = factorize_column(
        np.array([" Water", "water ", "1", "1.0", "1,0", None, " ", 2.0], object)
    )
    assert column.values == ["Water", 1, 2]
    assert column.value_indices.tolist() == [0, 0, 1, 1, 1, -1, -1, 2]


@pytest.mark.parametrize(
    ("geometry", "crs", "image", "field", "message"),
    [
        (shapely.Polygon(), UTM, make_georeferenced_image(), None, "empty"),
        (
            shapely.Polygon([(0, 0), (9, 9), (9, 0), (0, 9)]),
            UTM,
            make_georeferenced_image(),
            None,
            "invalid",
        ),
        (SQUARE, None, make_georeferenced_image(), None, "plots.gpkg has no CRS"),
        (SQUARE, UTM, make_blank_image(), None, "array has no CRS"),
        (shapely.box(900, 900, 910, 910), UTM, make_georeferenced_image(), None, "do not overlap"),
        (SQUARE, UTM, make_georeferenced_image(), "kind", "no field 'kind'.*'cover'"),
    ],
)
def test_invalid_shapes_error_names_cause(tmp_path, geometry, crs, image, field, message):
    path = write_shapes(tmp_path / "plots.gpkg", [geometry], crs, cover=["lake"])
    with pytest.raises(InputError, match=message):
        read_shapes(path, image, field)
