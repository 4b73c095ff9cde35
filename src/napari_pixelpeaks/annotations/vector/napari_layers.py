"""Read a napari Shapes or Points layer in the pixel coordinates of an image."""

from typing import Any

import numpy as np
import numpy.typing as npt
import shapely

from napari_pixelpeaks.annotations.vector.feature_table import (
    CoordinateSystem,
    VectorFeatureTable,
    to_object_array,
)
from napari_pixelpeaks.annotations.vector.shapes import ALL_PLANES
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.raster.alignment import compute_world_matrix
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.windows import GRID_AXES

type VectorLayer = Any
"""A Shapes or Points layer. It is duck-typed, as only the `gui` package may import napari."""

_ELLIPSE_ANGLES = np.linspace(0, 2 * np.pi, 256, endpoint=False)
_LINE_SHAPE_TYPES = ("line", "path")
_XY_COLUMNS = [3, 2]
"""Selects x and y from TZYX coordinates."""


def read_vector_layer(layer: VectorLayer, image: Image) -> VectorFeatureTable:
    """Convert the shapes or points of ``layer``, at the positions where napari displays them."""
    name = f"The layer {layer.name!r}"
    if not len(layer.data):
        raise InputError(f"{name} is empty. Draw on it first.")
    axes = infer_layer_axes(layer.ndim, image)
    matrix = _compute_pixel_transform(layer, image, axes)

    if _is_shapes_layer(layer):
        outlines = [_transform_vertices(vertices, matrix, axes) for vertices in layer.data]
        if any(map(_spans_several_planes, outlines)):
            raise InputError(
                f"{name} has a shape across several planes. Draw each in one YX plane."
            )
        line_widths = np.multiply(layer.edge_width, np.linalg.norm(matrix[-1, :-1]))
        xy_outlines = [outline[:, _XY_COLUMNS] for outline in outlines]
        geometries = to_object_array(
            map(build_geometry, layer.shape_type, xy_outlines, line_widths, strict=True)
        )
        positions = np.array([outline[0] for outline in outlines])
    else:
        positions = _transform_vertices(layer.data, matrix, axes)
        geometries = shapely.points(positions[:, _XY_COLUMNS])

    planes = np.nan_to_num(np.floor(positions[:, :2]), nan=ALL_PLANES).astype(np.int64)
    # A negative plane index could be mistaken for ALL_PLANES, so such shapes move off the image.
    geometries[(positions[:, :2] < 0).any(axis=1)] = shapely.Point(-1, -1)
    return VectorFeatureTable(
        name,
        geometries,
        {str(field): column.to_numpy() for field, column in layer.features.items()},
        coordinate_systems=(CoordinateSystem.PIXELS,),
        planes=planes,
        colors=_get_shape_colors(layer),
    )


def _is_shapes_layer(layer: VectorLayer) -> bool:
    return hasattr(layer, "shape_type")


def infer_layer_axes(axis_count: int, image: Image) -> str:
    """Name the axes of a layer after the trailing axes of ``image``, as napari aligns them."""
    for axes in (image.label_axes, image.axes):
        if axis_count <= len(axes):
            return axes[-axis_count:]
    return "C" * (axis_count - len(image.label_axes)) + image.label_axes


def _compute_pixel_transform(layer: VectorLayer, image: Image, axes: str) -> np.ndarray:
    """Return the affine map from layer data to pixels from the corner of the uncropped image.

    The matrix has a row for each of ``axes`` except C, and ``layer.ndim + 1`` columns.
    """
    # Recover the layer's affine matrix from the images of the origin and of the unit vectors.
    origin, *unit_points = map(layer.data_to_world, np.eye(layer.ndim + 1, layer.ndim, -1))
    layer_to_world = np.eye(layer.ndim + 1)
    layer_to_world[:-1] = np.column_stack([np.subtract(unit_points, origin).T, origin])

    # If the image has no layer transform, an untransformed layer is taken to be in its pixels.
    is_identity = np.array_equal(layer_to_world, np.eye(layer.ndim + 1))
    if image.layer_transform is None and is_identity:
        image = Image(image.data, image.axes)

    grid_axes = axes.replace("C", "")
    grid_rows = [index for index, axis in enumerate(axes) if axis != "C"]
    image_to_world = compute_world_matrix(image, grid_axes)
    matrix = np.linalg.solve(image_to_world, layer_to_world[[*grid_rows, -1]])[:-1]
    matrix[[grid_axes.index("Y"), grid_axes.index("X")], -1] += image.crop_offset
    return matrix


def _transform_vertices(vertices: npt.ArrayLike, matrix: np.ndarray, axes: str) -> np.ndarray:
    """Return (n, 4) TZYX pixel coordinates, with NaN along the axes that the layer lacks."""
    transformed = np.asarray(vertices, float) @ matrix[:, :-1].T + matrix[:, -1]
    columns = dict(zip(axes.replace("C", ""), transformed.T, strict=True))
    missing_column = np.full(len(transformed), np.nan)
    return np.column_stack([columns.get(axis, missing_column) for axis in GRID_AXES])


def _spans_several_planes(vertices: np.ndarray) -> bool:
    plane_indices = np.floor(np.nan_to_num(vertices[:, :2]))
    return bool(np.ptp(plane_indices, axis=0).max() > 0)


def build_geometry(shape_type: str, vertices: np.ndarray, line_width: float) -> shapely.Geometry:
    """Convert one napari shape with (n, 2) x and y. A line wider than a pixel becomes a polygon."""
    if shape_type in _LINE_SHAPE_TYPES or len(vertices) < 3:
        line = shapely.LineString(vertices)
        if line_width > 1 and line.length:
            return line.buffer(line_width / 2, cap_style="flat")
        return line
    if shape_type == "ellipse":  # napari stores the corners of its bounding box.
        semi_axes = (vertices[[1, 3]] - vertices[0]) / 2
        unit_circle = np.column_stack([np.cos(_ELLIPSE_ANGLES), np.sin(_ELLIPSE_ANGLES)])
        vertices = vertices.mean(axis=0) + unit_circle @ semi_axes
    # A freehand polygon often intersects itself.
    return shapely.make_valid(shapely.Polygon(vertices), method="structure")


def _get_shape_colors(layer: VectorLayer) -> np.ndarray:
    """Return "#rrggbb" for each shape: its face color, unless only the edge color identifies it."""
    colors = face_colors = np.asarray(layer.face_color)
    if _is_shapes_layer(layer):
        edge_colors = np.asarray(layer.edge_color)
        is_filled = ~np.isin(layer.shape_type, _LINE_SHAPE_TYPES) & (face_colors[:, 3] > 0)
        faces_differ = len(np.unique(face_colors, axis=0)) > 1
        edges_differ = len(np.unique(edge_colors, axis=0)) > 1
        uses_face_color = is_filled & (faces_differ or not edges_differ)
        colors = np.where(uses_face_color[:, None], face_colors, edge_colors)
    rgb_values = (colors[:, :3] * 255).round().astype(np.uint8)
    return to_object_array(f"#{bytes(rgb).hex()}" for rgb in rgb_values)
