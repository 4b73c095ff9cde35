"""Shapes in the longitude and latitude that RFC 7946 requires, cut at the antimeridian."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import shapely
from shapely.affinity import translate

from napari_pixelpeaks.io.saved_geometry import GEOJSON_CRS_KEY
from napari_pixelpeaks.raster.geometry import Geometry

if TYPE_CHECKING:
    from pyproj import Transformer

_WGS84_CRS = "EPSG:4326"
_MAX_SEGMENT_PIXELS = 64
_MAX_SEGMENT_METERS = 10_000
"""Longer edges are subdivided before reprojection, which turns a straight line into a curve."""
_MAX_GEOGRAPHIC_SEGMENT_METERS = 5_000_000
"""An edge in degrees stays straight, and must only be shorter than 180° to be unambiguous."""
_POLAR_LATITUDE = 88
_POLAR_SUBDIVISION_COUNT = 8
"""Meridians converge near a pole, so the segments of shapes there are subdivided further."""


def build_crs_members(geometry: Geometry) -> dict[str, str]:
    """Return the GeoJSON member that names the CRS of `make_wgs84_transform`, if there is one."""
    if not (geometry.is_georeferenced and geometry.crs):
        return {}
    return {GEOJSON_CRS_KEY: geometry.crs if _create_transformer(geometry) is None else _WGS84_CRS}


def make_wgs84_transform(geometry: Geometry) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that converts an array of shapes from pixels to WGS 84 degrees.

    If the CRS is missing or cannot be converted to WGS 84, it yields map coordinates instead.
    """
    transformer = _create_transformer(geometry)
    if transformer is None:
        return lambda shapes: shapely.transform(shapes, geometry.to_map_coordinates)

    resolution = geometry.nominal_resolution_meters
    if geometry.unit == "degree" and geometry.transform:
        segment_pixels = _MAX_GEOGRAPHIC_SEGMENT_METERS / resolution
    else:
        segment_pixels = min(_MAX_SEGMENT_PIXELS, _MAX_SEGMENT_METERS / resolution)

    def transform_vertices(vertices: np.ndarray) -> np.ndarray:
        return np.column_stack(transformer.transform(*geometry.to_map_coordinates(vertices).T))

    def transform_shapes(shapes: np.ndarray) -> np.ndarray:
        subdivided = shapely.segmentize(shapes, segment_pixels)
        transformed = shapely.transform(subdivided, transform_vertices)
        is_polar = (abs(shapely.bounds(transformed)[:, 1::2]) > _POLAR_LATITUDE).any(axis=1)
        subdivided = shapely.segmentize(shapes[is_polar], segment_pixels / _POLAR_SUBDIVISION_COUNT)
        transformed[is_polar] = shapely.transform(subdivided, transform_vertices)
        west, _, east, _ = shapely.bounds(transformed).T
        for index in np.flatnonzero((east > west + 180) | (west < -180) | (east > 180)):
            transformed[index] = _cut_at_antimeridian(transformed[index])
        # Subdivision demotes a multipolygon of one part, and a GIS layer has one geometry type.
        is_demoted = shapely.get_type_id(shapes) == shapely.GeometryType.MULTIPOLYGON
        is_demoted &= shapely.get_type_id(transformed) == shapely.GeometryType.POLYGON
        transformed[is_demoted] = shapely.multipolygons(transformed[is_demoted, None])
        return transformed

    return transform_shapes


def _create_transformer(geometry: Geometry) -> "Transformer | None":
    """Return the transformer from the map's CRS to WGS 84, or None if there is none."""
    from pyproj import Transformer  # Slow to import, and not needed for pixel coordinates.
    from pyproj.exceptions import ProjError

    try:
        return Transformer.from_crs(geometry.crs, _WGS84_CRS, always_xy=True)
    except ProjError:
        return None


def _cut_at_antimeridian(shape: shapely.Geometry) -> shapely.Geometry:
    """Return the same shape with all longitudes between −180° and 180°."""
    if isinstance(shape, shapely.GeometryCollection):
        return shapely.GeometryCollection(list(map(_cut_at_antimeridian, shape.geoms)))
    if shapely.get_dimensions(shape) < 2:
        unwrapped = [
            shapely.transform(part, _unwrap_longitudes) for part in shapely.get_parts(shape)
        ]
        return shapely.union_all([piece for part in unwrapped for piece in _wrap_shape(part)])
    regions = []
    for polygon in shapely.get_parts(shape):
        longitudes = shapely.get_coordinates(polygon.exterior)[:, 0]
        if np.abs(longitudes).max() <= 180 and np.abs(np.diff(longitudes)).max() <= 180:
            regions.append(polygon)
        else:
            shell, *holes = map(_fill_ring, shapely.get_rings(polygon))
            regions.append(shapely.difference(shell, shapely.union_all(holes)))
    return shapely.MultiPolygon(_get_polygons(regions))


def _unwrap_longitudes(vertices: np.ndarray) -> np.ndarray:
    """Return a copy of (n, 2) `vertices` in which successive longitudes differ by at most 180°."""
    unwrapped = vertices.copy()
    unwrapped[1:, 0] -= 360 * np.cumsum(np.round(np.diff(vertices[:, 0]) / 360))
    return unwrapped


def _wrap_shape(shape: shapely.Geometry) -> list[shapely.Geometry]:
    """Cut `shape` at each antimeridian, and shift the pieces to between −180° and 180°."""
    if shape.is_empty:
        return []
    first_turn, last_turn = (round(longitude / 360) for longitude in shape.bounds[::2])
    world = shapely.box(-180, -90, 180, 90)
    return [translate(shape, -360 * turn) & world for turn in range(first_turn, last_turn + 1)]


def _fill_ring(ring: shapely.LinearRing) -> shapely.Geometry:
    """Return the region inside `ring`, which may cross the antimeridian or enclose a pole."""
    vertices = shapely.get_coordinates(ring)
    vertices = vertices[np.isfinite(vertices).all(axis=1)]  # The others are not on the Earth.
    if len(vertices) < 4:
        return shapely.Polygon()
    vertices = _unwrap_longitudes(np.vstack([vertices, vertices[0]]))
    first_longitude, last_longitude = vertices[[0, -1], 0]
    if abs(last_longitude - first_longitude) > 180:
        pole = math.copysign(90, vertices[:, 1].mean())
        vertices = np.vstack([vertices, (last_longitude, pole), (first_longitude, pole)])
    region = shapely.make_valid(shapely.Polygon(vertices), method="structure")
    return shapely.union_all(_get_polygons(_wrap_shape(region)))


def _get_polygons(regions: list[shapely.Geometry]) -> list[shapely.Polygon]:
    """Return the parts of `regions` that have an area."""
    parts = shapely.get_parts(np.array(regions, object))
    return list(parts[shapely.area(parts) > 0])
