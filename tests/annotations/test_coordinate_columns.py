"""The header of a coordinate table determines its axes and units."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support.vector_files import make_blank_image, make_georeferenced_image

from napari_pixelpeaks.annotations.vector.sources import rasterize_shapes, read_shapes
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.io.readers.gdal import build_map_geometry
from napari_pixelpeaks.raster.geometry import Geometry

GEOMETRY = Geometry((30, 2, 0.5, 0.5), (0, 10, 200, 100), "micrometer", "second")
PLANE = replace(make_blank_image(), geometry=GEOMETRY)
COARSE_PLANE = replace(PLANE, geometry=Geometry((1, 1, 2, 2), unit="micrometer"))
VOLUME = replace(make_blank_image(4, 40, 60), geometry=GEOMETRY)
SERIES = replace(VOLUME, axes="TYX")
HYPERSTACK = replace(make_blank_image(3, 4, 40, 60), geometry=GEOMETRY)
MAP = make_georeferenced_image()
STATE_PLANE_MAP = replace(
    PLANE, geometry=build_map_geometry("EPSG:2227", transform=(1, 0, 6e6, 0, -1, 2e6))
)
MAP_WITHOUT_CRS = replace(
    PLANE, geometry=build_map_geometry(None, transform=(10, 0, 5e5, 0, -10, 5e6))
)


def rasterize_table(table, image):
    return np.asarray(rasterize_shapes(read_shapes(table, image), image).data)


@pytest.mark.parametrize(
    ("row", "image", "expected"),
    [
        ({"axis-0": 1, "axis-1": 2, "axis-2": 20, "axis-3": 30}, HYPERSTACK, [1, 2, 20, 30]),
        ({"axis-0": 1, "axis-1": 20, "axis-2": 29.6}, SERIES, [1, 20, 30]),
        ({"x (mm)": 0.115, "y [nm]": 210_000, "z_um": 14}, VOLUME, [2, 20, 30]),
        ({"x (px)": 30, "y (px)": 20, "t (min)": 1.5}, SERIES, [3, 20, 30]),
        ({"x (px)": 305, "y (px)": 205}, make_georeferenced_image(210, 310), [205, 305]),
        ({"x (km)": 500.305, "y (km)": 4999.795}, MAP, [20, 30]),
        ({"x": 500_305, "y": 4_999_795, "row": 1, "column": 2}, MAP, [20, 30]),
        ({"x": 30, "y": 20, "row": "B", "column": 2}, PLANE, [20, 30]),
        ({"x": 15, "y": 10, "row": 20, "col": 30}, PLANE, [20, 30]),
        ({"x": 115, "y": 210, "row": 20, "col": 30}, PLANE, [20, 30]),
        ({"Easting (ft)": 6_000_030.5, "Northing (ft)": 1_999_979.5}, STATE_PLANE_MAP, [20, 30]),
        ({"x (m)": 500_305, "y (m)": 4_999_795}, MAP_WITHOUT_CRS, [20, 30]),
        ({"geo": "AT", "x": 500_305, "y": 4_999_795}, MAP, [20, 30]),
        ({"x": 30, "y": 20, "timepoint": 2, "frame": 1}, SERIES, [1, 20, 30]),
        (
            {"x": 30, "y": 20, "t (s)": 5, "frame": 1},
            make_blank_image(3, 1, 40, 60),
            [1, 0, 20, 30],
        ),
        ({"Centroid X µm": 15.4, "Centroid Y µm": 10.4}, PLANE, [20, 30]),
        ({"Area": 0, "X (µm)": 15.4, "Y (µm)": 10.4, "Slice": 3}, VOLUME, [2, 20, 30]),
        ({" ": 1, "X": 30.5, "Y": 20.5, "Slice": 1}, make_blank_image(4, 40, 60), [0, 20, 30]),
        ({" ": 1, "X": 50.5, "Y": 20.5}, PLANE, [20, 50]),
        ({" ": 1, "X": 101, "Y": 41}, COARSE_PLANE, [20, 50]),
    ],
)
def test_point_is_located_by_header(row, image, expected):
    assert np.argwhere(rasterize_table(pd.DataFrame([row]), image)).tolist() == [expected]


@pytest.mark.parametrize(
    ("row", "image", "message"),
    [
        ({" ": 1, "Mean": 7, "X": 15, "Y": 10}, PLANE, r"'X \(px\)' or 'X \(µm\)'"),
        ({"x": 30, "y": 20, "row": 1, "column": 2}, PLANE, "two pairs of coordinates"),
        ({"x (mm)": 3, "y (mm)": 2}, make_blank_image(), "spacing="),
        ({"x": 3, "y": 2, "slice": 1}, VOLUME, "from 0 or from 1"),
        ({"POSITION_X": 3, "POSITION_Y": 2}, PLANE, "pixels or in calibrated units"),
        ({"WKT": "POINT (3"}, PLANE, "not valid WKT"),
    ],
)
def test_ambiguous_header_error_names_choice(row, image, message):
    with pytest.raises(InputError, match=message):
        read_shapes(pd.DataFrame([row]), image)


def test_napari_shapes_csv_matches_its_layer(tmp_path):
    from napari.layers import Shapes
    from napari_builtins.io import napari_write_shapes

    corners = np.array([[1, 3.2, 4.2], [1, 3.2, 20.2], [1, 15.2, 20.2], [1, 15.2, 4.2]])
    layer = Shapes([corners, np.add(corners, (1, 18, 25))], shape_type=["polygon", "ellipse"])
    data, metadata, _ = layer.as_layer_data_tuple()
    path = napari_write_shapes(str(tmp_path / "shapes.csv"), data, metadata)
    image = make_blank_image(4, 40, 60)
    np.testing.assert_array_equal(rasterize_table(path, image), rasterize_table(layer, image))


def test_non_numeric_vertex_column_keeps_points():
    table = pd.DataFrame({"x": [2, 12, 12], "y": [3, 3, 8], "vertex": ["yes", "no", "no"]})
    assert rasterize_table(table, make_blank_image()).sum() == 3


@pytest.mark.parametrize("column", [{"vertex": range(5)}, {"polygon_id": "a"}])
def test_vertices_form_polygon(column):
    table = pd.DataFrame({"x": [2, 12, 12, 2, 2], "y": [3, 3, 8, 8, 3], **column})
    assert rasterize_table(table, make_blank_image()).sum() == 50
