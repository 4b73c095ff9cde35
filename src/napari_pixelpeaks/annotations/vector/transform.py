"""Transform vector features from the coordinates of their source to the pixels of an image."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import shapely

from napari_pixelpeaks.annotations.vector.feature_table import (
    WGS84_CRS,
    CoordinateSystem,
    VectorFeatureTable,
)
from napari_pixelpeaks.annotations.vector.geojson import GEOJSON_COORDINATE_SYSTEMS
from napari_pixelpeaks.annotations.vector.projection import (
    PointTransform,
    project_to_pixels,
    unwrap_small_shapes,
)
from napari_pixelpeaks.annotations.vector.shapes import ALL_PLANES, PixelShapes
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.windows import Window

type _Candidate = tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]
"""Geometries in the coordinates of their source, and the function that converts them to pixels."""

_PIXEL_DECIMALS = 6
"""Pixel coordinates are rounded, so that a vertex on a pixel edge lies exactly on it."""
_MIN_EXTENT_PIXELS = 2
"""GeoJSON with a smaller total extent, in the range of degrees, is assumed not to be in pixels."""
_MAX_REPAIR_AREA_CHANGE = 0.1
"""The relative change in area up to which an invalid polygon is repaired and not rejected.

A loop counts twice, as its area changes sign.
"""


def transform_to_pixels(
    features: VectorFeatureTable, image: Image, values: np.ndarray | None
) -> PixelShapes:
    """Transform ``features`` by the first coordinate system in which a shape intersects ``image``.

    ``values`` is the column that becomes `PixelShapes.values`.
    """
    _validate_geometries_present(features)
    planes = _resolve_planes(features, image)
    is_plane_in_range = (planes < image.grid_shape[:2]).all(axis=1)
    image_box = shapely.box(0, 0, image.grid_shape[3], image.grid_shape[2])
    for source_geometries, transform in _iter_candidates(features, image):
        repaired, is_repaired = _repair_polygons(source_geometries)
        geometries, _ = _repair_polygons(transform(repaired))  # Rounding can invalidate a polygon.
        is_near = _bounds_intersect_image(geometries, image) & is_plane_in_range
        repaired_indices = np.flatnonzero(is_repaired & is_near)
        _validate_repairs(source_geometries, repaired, repaired_indices, features.name)
        if not shapely.intersects(image_box, geometries[is_near]).any():
            continue
        geometries[~is_near] = None
        return PixelShapes(
            name=features.name,
            geometries=geometries,
            planes=planes,
            values=values,
            colors=features.colors,
            files=features.files,
            bounds=_compute_bounding_window(geometries[is_near], planes[is_near], image),
            codes=features.codes if values is features.classes else None,
            notes=(*features.notes, *_generate_notes(features, len(repaired_indices))),
        )
    min_x, min_y, max_x, max_y = shapely.total_bounds(features.geometries)
    raise InputError(
        f"{features.name} and {image.name} do not overlap: every shape is outside the image, with "
        f"x from {min_x:.8g} to {max_x:.8g} and y from {min_y:.8g} to {max_y:.8g}. "
        "Check the CRS, and the order of the coordinates."
    )


def _validate_geometries_present(features: VectorFeatureTable) -> None:
    if _is_null(features.geometries).all():
        raise InputError(f"{features.name} is empty: it holds no shapes. Add some.")


def _is_null(geometries: np.ndarray) -> np.ndarray:
    return shapely.is_missing(geometries) | shapely.is_empty(geometries)


def _generate_notes(features: VectorFeatureTable, repaired_count: int) -> Iterator[str]:
    shape_count = len(features.geometries)
    if null_count := _is_null(features.geometries).sum():
        yield (
            f"{features.name}: skipped {null_count:,} of {shape_count:,} shapes, whose geometry is "
            "null or empty."
        )
    if repaired_count:
        yield (
            f"{features.name}: repaired {repaired_count:,} of {shape_count:,} shapes, whose "
            "outline intersects itself."
        )


def _resolve_planes(features: VectorFeatureTable, image: Image) -> np.ndarray:
    """Return (n, 2) T and Z indices, ignoring values such as elevations along an axis of size 1."""
    if features.planes is None:
        return np.full((len(features.geometries), 2), ALL_PLANES)
    return np.where(np.greater(image.grid_shape[:2], 1), features.planes, ALL_PLANES)


def _iter_candidates(features: VectorFeatureTable, image: Image) -> Iterator[_Candidate]:
    """Yield the geometries, and their transform to pixels, for each candidate coordinate system."""
    geometries = features.geometries
    if image.geometry.crs is None or not image.geometry.is_georeferenced:
        yield geometries, partial(_transform_geometries, _select_point_transform(features, image))
    elif features.crs:
        yield _make_map_candidate(geometries, features.crs, image)
    elif not features.coordinate_systems:
        raise InputError(
            f"{features.name} has no CRS, and {image.name} has one. Assign its CRS in a GIS. "
            "A shapefile keeps it in the .prj file beside it."
        )
    else:
        for coordinate_system in features.coordinate_systems:
            match coordinate_system:
                case CoordinateSystem.PIXELS:
                    subtract_offset = partial(_subtract_crop_offset, image)
                    yield geometries, partial(_transform_geometries, subtract_offset)
                case CoordinateSystem.MAP | CoordinateSystem.WORLD:
                    yield _make_map_candidate(geometries, image.geometry.crs, image)
                case CoordinateSystem.DEGREES if _is_in_degree_range(geometries):
                    yield _make_map_candidate(geometries, WGS84_CRS, image)


def _make_map_candidate(geometries: np.ndarray, crs: str, image: Image) -> _Candidate:
    return unwrap_small_shapes(geometries, crs), partial(
        project_to_pixels,
        crs=crs,
        image_crs=str(image.geometry.crs),
        size=image.grid_shape[:1:-1],
        pixels_to_map=image.geometry.to_map_coordinates,
        map_to_pixels=lambda points: image.geometry.to_pixel_coordinates(points).round(
            _PIXEL_DECIMALS
        ),
    )


def _select_point_transform(features: VectorFeatureTable, image: Image) -> PointTransform:
    """Return the transform to the pixel coordinates of an image that lacks a CRS or transform."""
    coordinate_systems = features.coordinate_systems
    is_map_only = coordinate_systems == (CoordinateSystem.MAP,)
    if features.crs or is_map_only or _is_geojson_in_degrees(features):
        raise InputError(
            f"{features.name} is in map coordinates, and {image.name} has no CRS. "
            "Use a georeferenced image, or give the shapes in pixels with no CRS."
        )
    if image.geometry.is_georeferenced:
        is_in_world_units = CoordinateSystem.PIXELS not in coordinate_systems
    else:
        is_in_world_units = CoordinateSystem.WORLD in coordinate_systems
    if is_in_world_units:
        return image.geometry.to_pixel_coordinates
    return partial(_subtract_crop_offset, image)


def _is_in_degree_range(geometries: np.ndarray) -> bool:
    return bool((np.abs(shapely.total_bounds(geometries)) <= (360, 90, 360, 90)).all())


def _is_geojson_in_degrees(features: VectorFeatureTable) -> bool:
    """Guess whether GeoJSON is in degrees, as specified, or in pixels, as some tools write it."""
    if features.coordinate_systems != GEOJSON_COORDINATE_SYSTEMS:
        return False
    corners = shapely.total_bounds(features.geometries).reshape(2, 2)
    is_small = np.ptp(corners, axis=0).max() < _MIN_EXTENT_PIXELS
    is_on_half_pixel_grid = not (corners * 2 % 1).any()
    return bool(is_small) and not is_on_half_pixel_grid and _is_in_degree_range(features.geometries)


def _transform_geometries(transform_points: PointTransform, geometries: np.ndarray) -> np.ndarray:
    return shapely.transform(
        geometries, lambda points: transform_points(points).round(_PIXEL_DECIMALS)
    )


def _subtract_crop_offset(image: Image, points: np.ndarray) -> np.ndarray:
    """Convert (n, 2) x and y from the pixels of the uncropped image to those of ``image``."""
    return points - image.crop_offset[::-1]


def _bounds_intersect_image(geometries: np.ndarray, image: Image) -> np.ndarray:
    left, top, right, bottom = shapely.bounds(geometries).T
    height, width = image.grid_shape[2:]
    return (right >= 0) & (bottom >= 0) & (left < width) & (top < height)


def _repair_polygons(geometries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a copy of ``geometries`` with valid polygons, and which of them were invalid."""
    is_invalid = (shapely.get_dimensions(geometries) == 2) & ~shapely.is_valid(geometries)
    repaired = geometries.copy()
    repaired[is_invalid] = shapely.make_valid(geometries[is_invalid], method="structure")
    return repaired, is_invalid


def _validate_repairs(
    originals: np.ndarray, repaired: np.ndarray, indices: np.ndarray, source_name: str
) -> None:
    """Raise `InputError` if the interior of a polygon at ``indices`` is ambiguous."""
    for index in indices:
        area = repaired[index].area
        if not area or abs(area - originals[index].area) > _MAX_REPAIR_AREA_CHANGE * area:
            raise InputError(
                f"{source_name} has an invalid polygon, shape {index + 1} of {len(originals)}: "
                f"{shapely.is_valid_reason(originals[index])}. Draw it again, or repair it, as "
                'with "Fix geometries" in QGIS.'
            )


def _compute_bounding_window(geometries: np.ndarray, planes: np.ndarray, image: Image) -> Window:
    """Return the TZYX window that contains every pixel of the shapes, clipped to the image."""
    left, top, right, bottom = shapely.bounds(geometries).T
    # A point or a line on a pixel edge covers the next pixel, and a polygon does not.
    is_polygon = shapely.get_dimensions(geometries) == 2
    yx_stops = np.where(is_polygon, np.ceil([bottom, right]), np.floor([bottom, right]) + 1)
    tz_stops = np.where(planes == ALL_PLANES, image.grid_shape[:2], planes + 1)
    starts = [*planes.min(axis=0), top.min(), left.min()]
    stops = [*tz_stops.max(axis=0), *yx_stops.max(axis=1)]
    limits = np.clip([starts, stops], 0, image.grid_shape).astype(int).T.tolist()
    return tuple(slice(start, stop) for start, stop in limits)
