"""The area and side lengths of pixels, which for a map are measured on the WGS 84 ellipsoid."""

import math
from functools import lru_cache

import numpy as np

from napari_pixelpeaks.raster.geometry import Geometry
from napari_pixelpeaks.raster.reprojection import get_transformer, interpolate_lattice
from napari_pixelpeaks.raster.units import METERS_PER_UNIT

_WGS84_CRS = "EPSG:4326"
_WGS84_RADIUS_METERS = 6378137.0
_WGS84_ECCENTRICITY_SQUARED = 6.69437999014e-3

_MAX_PLANAR_ERROR = 0.0025
"""The relative error up to which a planar size is kept, as everywhere in a UTM zone."""
_DIFFERENCE_STEP_METERS = 10
_LATTICE_STEP_METERS = 20_000
_MAX_LATTICE_STEP_PIXELS = 256
_MAX_CONTROL_POINT_LATTICE_STEP_PIXELS = 16


def compute_pixel_areas(geometry: Geometry, rows: slice, columns: slice) -> np.ndarray:
    """Return the read-only (rows, columns) areas of a window's pixels, in `area_unit` squared."""
    row_centers = np.arange(rows.start, rows.stop) + 0.5
    column_centers = np.arange(columns.start, columns.stop) + 0.5
    areas: np.ndarray | float
    if not _is_on_earth(geometry):
        areas = _compute_planar_sizes(geometry)[0]
    elif geometry.unit == "degree" and geometry.transform and not geometry.transform[3]:
        areas = _compute_geographic_row_areas(geometry.transform, row_centers)[:, None]
    else:
        areas = _interpolate_ground_areas(geometry, row_centers, column_centers)
    return np.broadcast_to(areas, (len(row_centers), len(column_centers)))


def compute_pixel_size(geometry: Geometry, row: float, column: float) -> tuple[float, float, float]:
    """Return the area, height and width, in `area_unit`, of the pixel centered at a position.

    `row` and `column` are measured from the outer corner of the first pixel.
    """
    planar_sizes = _compute_planar_sizes(geometry)
    if not _is_on_earth(geometry):
        return planar_sizes
    sizes = _compute_ground_sizes(geometry, np.array([row]), np.array([column]))[:, 0]
    area, height, width = np.where(np.isnan(sizes), planar_sizes, sizes).tolist()
    return area, height, width


def _is_on_earth(geometry: Geometry) -> bool:
    """Return whether `geometry` is a map whose coordinates give a longitude and a latitude."""
    if not geometry.is_georeferenced:
        return False
    return geometry.unit == "degree" or (geometry.crs is not None and _is_earth_crs(geometry.crs))


@lru_cache(maxsize=16)
def _is_earth_crs(crs: str) -> bool:
    """Return False for a CRS with no transformation to WGS 84, such as a site grid."""
    import rasterio  # Slow to import.
    from rasterio._err import CPLE_BaseError, CPLE_NotSupportedError
    from rasterio.warp import transform

    try:
        with rasterio.Env():
            transform(crs, _WGS84_CRS, [0], [0])
    except CPLE_BaseError as error:
        return not isinstance(error, CPLE_NotSupportedError)
    return True


def _compute_planar_sizes(geometry: Geometry) -> tuple[float, float, float]:
    """Return the area, height and width of a pixel in the plane of the image or projection."""
    affine = geometry.affine
    if affine is None:
        height, width = geometry.spacing[2:]
        return height * width, height, width
    scale = METERS_PER_UNIT.get(geometry.unit or "", 1.0)
    height, width = math.hypot(affine.b, affine.e), math.hypot(affine.a, affine.d)
    return abs(affine.determinant) * scale**2, height * scale, width * scale


def _compute_geographic_row_areas(transform: tuple[float, ...], rows: np.ndarray) -> np.ndarray:
    """Return the exact area of a pixel centered on each of `rows`, which follow parallels."""
    x_step, _, _, _, y_step, top = transform
    eccentricity = math.sqrt(_WGS84_ECCENTRICITY_SQUARED)
    latitudes = top + y_step * np.array([rows - 0.5, rows + 0.5])
    sines = np.sin(np.radians(latitudes.clip(-90, 90)))
    integrals = sines / (1 - (eccentricity * sines) ** 2)
    integrals += np.arctanh(eccentricity * sines) / eccentricity
    zone_areas = integrals * _WGS84_RADIUS_METERS**2 * (1 - _WGS84_ECCENTRICITY_SQUARED) / 2
    return np.abs((zone_areas[1] - zone_areas[0]) * math.radians(x_step))


def _interpolate_ground_areas(
    geometry: Geometry, rows: np.ndarray, columns: np.ndarray
) -> np.ndarray | float:
    """Return the areas of the pixels centered on `rows` × `columns`, or one value for all.

    They are interpolated from a lattice that is fixed in the image, so tiling has no effect.
    """
    max_step = (
        _MAX_LATTICE_STEP_PIXELS if geometry.transform else _MAX_CONTROL_POINT_LATTICE_STEP_PIXELS
    )
    step = int(np.clip(_LATTICE_STEP_METERS / geometry.nominal_resolution_meters, 1, max_step))
    node_rows, node_columns = (
        np.arange(centers[0] // step, centers[-1] // step + 2) * step for centers in (rows, columns)
    )
    node_areas = _compute_ground_sizes(geometry, node_rows[:, None], node_columns)[0]
    planar_area = _compute_planar_sizes(geometry)[0]
    if (node_areas == planar_area).all():
        return planar_area
    areas = interpolate_lattice(node_areas[None], rows, columns, step)[0]
    # A lattice cell that crosses the edge of the projection's domain cannot be interpolated.
    y, x = np.nonzero(np.isnan(areas))
    if len(y):
        exact_areas = _compute_ground_sizes(geometry, rows[y], columns[x])[0]
        areas[y, x] = np.nan_to_num(exact_areas, nan=planar_area)
    return areas


def _compute_ground_sizes(geometry: Geometry, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return the (3, ...) area, height and width in meters, or NaN outside the CRS's domain."""
    step = _DIFFERENCE_STEP_METERS / geometry.nominal_resolution_meters
    centers = np.stack(np.broadcast_arrays(columns, rows), axis=-1)
    offsets = np.array([(0, -0.5), (0, 0.5), (-0.5, 0), (0.5, 0)]) * step
    points = geometry.to_map_coordinates(centers[..., None, :] + offsets)
    top, bottom, left, right = np.moveaxis(_to_geocentric(geometry, points), -2, 0)
    y_vectors, x_vectors = (bottom - top) / step, (right - left) / step
    sizes = np.linalg.norm([np.cross(y_vectors, x_vectors), y_vectors, x_vectors], axis=-1)
    planar_sizes = np.reshape(_compute_planar_sizes(geometry), (3,) + (1,) * (sizes.ndim - 1))
    return np.where(np.abs(sizes / planar_sizes - 1) <= _MAX_PLANAR_ERROR, planar_sizes, sizes)


def _to_geocentric(geometry: Geometry, points: np.ndarray) -> np.ndarray:
    """Convert (..., 2) map coordinates to (..., 3) Cartesian meters, continuous at the poles."""
    if geometry.unit != "degree":
        points = _to_degrees(str(geometry.crs), *points.reshape(-1, 2).T).reshape(points.shape)
    is_valid = np.abs(points[..., 1]) <= 90
    longitudes, latitudes = np.radians(np.where(is_valid, np.moveaxis(points, -1, 0), np.nan))
    radii = _WGS84_RADIUS_METERS / np.sqrt(1 - _WGS84_ECCENTRICITY_SQUARED * np.sin(latitudes) ** 2)
    axis_distances = radii * np.cos(latitudes)
    z = radii * (1 - _WGS84_ECCENTRICITY_SQUARED) * np.sin(latitudes)
    x, y = axis_distances * np.cos(longitudes), axis_distances * np.sin(longitudes)
    return np.stack([x, y, z], axis=-1)


def _to_degrees(crs: str, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return (n, 2) longitudes and latitudes, which are infinite outside the domain of `crs`."""
    from rasterio._err import CPLE_BaseError
    from rasterio.warp import transform

    # rasterio is already loaded for a map, but fails as a whole if one point is out of domain.
    try:
        return np.column_stack(transform(crs, _WGS84_CRS, x, y))
    except CPLE_BaseError:
        return np.column_stack(get_transformer(crs, _WGS84_CRS).transform(x, y))
