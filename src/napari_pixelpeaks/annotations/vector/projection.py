"""Project shapes onto the pixel grid of a map, keeping only what lies near that map.

A projection is valid only in its own region, turns straight edges into curves, and is discontinuous
at one meridian. So vertices cannot be projected on their own. Shapes are clipped to the image's
footprint in their own CRS, densified, cut at that meridian, and only then projected.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import shapely
from pyproj import CRS

from napari_pixelpeaks.annotations.vector.feature_table import WGS84_CRS
from napari_pixelpeaks.raster.reprojection import get_transformer

type PointTransform = Callable[[np.ndarray], np.ndarray]
"""Maps (n, 2) x and y to (n, 2) x and y."""

_FOOTPRINT_FRACTIONS = np.linspace(-1 / 32, 1 + 1 / 32, 69)
"""The positions at which the footprint is sampled, as fractions of the image's width and height."""
_PADDING_FRACTION = 1 / 16
"""Of the footprint's extent. It covers the ground between the samples."""
_MAX_CHORD_ERROR_PIXELS = 2e-4
"""The distance between a densified edge and its curve, where that has the curvature of Earth."""
_MAX_SEGMENT_COUNT = 100_000
"""The number of segments that densification may add to one geometry."""
_MAX_WRAPPED_EXTENT = 1 / 72
"""In turns. A shape this small with vertices on both sides of the antimeridian crosses it."""
_EDGE_MARGIN = 1e-9
"""In angular units. It keeps a vertex off the poles, and on its side of the discontinuity."""
_HORIZON_BISECTION_COUNT = 14
_TURN_OFFSETS = range(-2, 3)


def project_to_pixels(
    geometries: np.ndarray,
    crs: str,
    image_crs: str,
    size: tuple[int, ...],
    pixels_to_map: PointTransform,
    map_to_pixels: PointTransform,
) -> np.ndarray:
    """Return (n,) valid ``geometries`` in pixel coordinates, or None for those far from the image.

    ``size`` is the image's width and height. ``pixels_to_map`` and ``map_to_pixels`` convert
    between its pixel coordinates and ``image_crs``.
    """
    source, target = CRS(crs).to_2d(), CRS(image_crs).to_2d()
    if not source.is_geographic and source.equals(target, ignore_axis_order=True):
        return shapely.transform(geometries, map_to_pixels)

    pixel_grid = np.stack(np.meshgrid(_FOOTPRINT_FRACTIONS, _FOOTPRINT_FRACTIONS), axis=-1) * size
    map_points = pixels_to_map(pixel_grid.reshape(-1, 2))
    footprint = _Footprint(_get_geographic_crs(source), target, map_points, math.hypot(*size))
    projected = np.full(len(geometries), None)
    if not len(footprint.points):
        return projected

    parts = _Parts.from_geometries(geometries)
    if not source.is_geographic:
        parts = _unproject_parts(parts, source, footprint)
    parts = footprint.clip_parts(parts)
    if not source.equals(target, ignore_axis_order=True):
        parts = parts.densify_parts(footprint.segment_length)
    parts = parts.transform(footprint.project_points).transform(map_to_pixels).repair_parts()

    indices, starts, counts = np.unique(parts.indices, return_index=True, return_counts=True)
    projected[indices] = parts.geometries[starts]
    for index, start, count in np.column_stack([indices, starts, counts])[counts > 1]:
        projected[index] = shapely.union_all(parts.geometries[start : start + count])
    return projected


def unwrap_small_shapes(geometries: np.ndarray, crs: str) -> np.ndarray:
    """Return a copy in which a plot from 179.9° to −179.9° ends at 180.1°, as its author meant."""
    geometries = geometries.copy()
    if not CRS(crs).is_geographic:
        return geometries
    period = _get_period(CRS(crs))
    west, south, east, north = shapely.bounds(geometries).T
    max_extent = _MAX_WRAPPED_EXTENT * period
    for index in np.flatnonzero((east - west > period - max_extent) & (north - south < max_extent)):
        part_bounds = shapely.bounds(shapely.get_parts(geometries[index]))
        if (part_bounds[:, 2] - part_bounds[:, 0] < period / 2).all():
            continue  # It is already cut at the antimeridian.
        points = shapely.get_coordinates(geometries[index])
        points[:, 0] = _wrap_angles(points[:, 0], east[index], period)
        if 0 < np.ptp(points[:, 0]) < max_extent:
            geometries[index] = shapely.set_coordinates(shapely.force_2d(geometries[index]), points)
    return geometries


@dataclass(frozen=True)
class _Parts:
    """Non-empty single-part geometries, with the ascending index of the shape of each."""

    geometries: np.ndarray
    indices: np.ndarray

    @classmethod
    def from_geometries(cls, geometries: np.ndarray) -> _Parts:
        indices = np.arange(len(geometries))
        for _ in range(2):  # The members of a geometry collection may themselves be multi-part.
            geometries, parent_indices = shapely.get_parts(geometries, return_index=True)
            indices = indices[parent_indices]
        return cls(geometries, indices).select_parts(~shapely.is_empty(geometries))

    def select_parts(self, selection: np.ndarray) -> _Parts:
        return _Parts(self.geometries[selection], self.indices[selection])

    def replace_geometries(self, geometries: np.ndarray) -> _Parts:
        """Return the parts of ``geometries``, except those that collapsed to a lower dimension."""
        parts = _Parts.from_geometries(geometries)
        dimensions = shapely.get_dimensions(self.geometries)[parts.indices]
        is_proper = shapely.get_dimensions(parts.geometries) == dimensions
        return _Parts(parts.geometries, self.indices[parts.indices]).select_parts(is_proper)

    def clip_parts(self, region: shapely.Geometry) -> _Parts:
        shapely.prepare(region)
        parts = self.select_parts(shapely.intersects(region, self.geometries))
        clipped = parts.geometries.copy()
        is_crossing = ~shapely.covers(region, clipped)
        clipped[is_crossing] = shapely.intersection(clipped[is_crossing], region)
        return parts.replace_geometries(clipped)

    def densify_parts(self, segment_length: float) -> _Parts:
        lengths = np.maximum(segment_length, shapely.length(self.geometries) / _MAX_SEGMENT_COUNT)
        return _Parts(shapely.segmentize(self.geometries, lengths), self.indices)

    def transform(self, transform_points: PointTransform) -> _Parts:
        """Transform the vertices, dropping each part that has one outside the domain."""
        points, part_indices = shapely.get_coordinates(self.geometries, return_index=True)
        points = transform_points(points)
        is_defined = np.ones(len(self.geometries), bool)
        is_defined[part_indices[~np.isfinite(points).all(axis=1)]] = False
        geometries = shapely.set_coordinates(
            self.geometries[is_defined], points[is_defined[part_indices]]
        )
        return _Parts(geometries, self.indices[is_defined])

    def repair_parts(self) -> _Parts:
        geometries = self.geometries.copy()
        is_invalid = ~shapely.is_valid(geometries) & (shapely.get_dimensions(geometries) == 2)
        geometries[is_invalid] = shapely.make_valid(geometries[is_invalid], method="structure")
        return self.replace_geometries(geometries)


@dataclass(frozen=True)
class _Footprint:
    """The ground that an image covers, in the longitudes and latitudes of ``crs``."""

    crs: CRS
    image_crs: CRS
    map_points: np.ndarray
    """(n, 2) samples of a regular grid over the image, in ``image_crs``."""
    diagonal_pixels: float

    @cached_property
    def period(self) -> float:
        return _get_period(self.crs)

    @cached_property
    def points(self) -> np.ndarray:
        """(n, 2) longitudes and latitudes of the `map_points` that lie on the ground."""
        if not self.image_crs.is_geographic:
            points, is_valid = _transform_reversibly(self.map_points, self.image_crs, self.crs)
            return points[is_valid]
        points = self._unproject_geographic(self.map_points)
        return points[np.isfinite(points).all(axis=1)]

    @cached_property
    def central_longitude(self) -> float:
        """The longitude opposite to the one at which the image's coordinates are discontinuous."""
        if self.image_crs.is_geographic:
            return float(self._unproject_geographic(self.map_points.mean(axis=0)[None])[0, 0])
        crs = self.image_crs.source_crs if self.image_crs.is_bound else self.image_crs
        operation = crs.coordinate_operation if crs else None
        radians = (
            float(parameter.value) * parameter.unit_conversion_factor
            for parameter in (operation.params if operation else ())
            if parameter.name.lower().startswith(("longitude", "lon_0"))
        )
        return float(next(radians, 0) / math.tau * self.period)

    @cached_property
    def segment_length(self) -> float:
        """The longest edge that may be projected as a straight line, in the unit of ``crs``."""
        pixel_radians = np.ptp(self.points[:, 1]) / self.diagonal_pixels * math.tau / self.period
        return math.sqrt(8 * _MAX_CHORD_ERROR_PIXELS * pixel_radians) / math.tau * self.period

    def clip_parts(self, parts: _Parts) -> _Parts:
        """Clip ``parts`` to the footprint, shifting each piece by whole turns to lie on it."""
        region = self._build_region()
        pieces = []
        for turn_count in _TURN_OFFSETS:
            offset = np.array([turn_count * self.period, 0])
            clipped = parts.clip_parts(shapely.transform(region, partial(np.add, offset)))
            pieces.append(clipped.transform(partial(np.add, -offset)))
        indices = np.concatenate([piece.indices for piece in pieces])
        geometries = np.concatenate([piece.geometries for piece in pieces])
        return _Parts(geometries, indices).select_parts(np.argsort(indices, kind="stable"))

    def project_points(self, points: np.ndarray) -> np.ndarray:
        """Transform (n, 2) longitudes and latitudes from `clip_parts` to ``image_crs``."""
        center = np.array([self.central_longitude, 0])
        if not self.image_crs.is_geographic:
            limits = np.array([self.period / 2, self.period / 4]) - _EDGE_MARGIN
            points = points.clip(center - limits, center + limits)
            return _transform_points(self.crs, self.image_crs, points)
        projected = _transform_points(self.crs, self.image_crs, points)
        image_period = _get_period(self.image_crs)
        turns = (points[:, 0] - center[0]) / self.period
        expected_x = self.map_points[:, 0].mean() + turns * image_period
        projected[:, 0] = _wrap_angles(projected[:, 0], expected_x, image_period)
        return projected

    def _unproject_geographic(self, map_points: np.ndarray) -> np.ndarray:
        max_latitude = _get_period(self.image_crs) / 4
        map_points = map_points.clip((-np.inf, -max_latitude), (np.inf, max_latitude))
        return _transform_points(self.image_crs, self.crs, map_points)

    def _build_region(self) -> shapely.Geometry:
        """Return the padded bounding box of the footprint, cut at the discontinuity."""
        period, center = self.period, self.central_longitude
        longitudes, latitudes = _wrap_angles(self.points[:, 0], center, period), self.points[:, 1]
        # The footprint spans the complement of the largest gap between its longitudes.
        ordered = np.sort(longitudes)
        gaps = np.diff(ordered, prepend=ordered[-1] - period)
        start = ordered[gaps.argmax()]
        corners = [(start, latitudes.min()), (start + period - gaps.max(), latitudes.max())]
        west, south, east, north = _compute_padded_bounds(np.array(corners))
        offsets = np.multiply(_TURN_OFFSETS, period)
        boxes = shapely.union_all(shapely.box(west + offsets, south, east + offsets, north))

        # A geographic grid may repeat a meridian at both of its ends.
        half_width = period * (0.5 + _PADDING_FRACTION * self.image_crs.is_geographic)
        domain = shapely.box(center - half_width, -period / 4, center + half_width, period / 4)
        region = shapely.intersection(boxes, domain)
        outline = shapely.get_coordinates(shapely.segmentize(region, period / 360))
        if np.isfinite(self.project_points(outline)).all():
            return region
        # The box reaches past the horizon, as for a geostationary satellite's full disk.
        points = np.vstack([self.points, self._find_horizon_points()])
        points[:, 0] = _wrap_angles(points[:, 0], center, period)
        return shapely.multipoints(points).convex_hull

    def _find_horizon_points(self) -> np.ndarray:
        """Return (n, 2) longitudes and latitudes just inside the horizon, by bisection."""
        _, is_valid = _transform_reversibly(self.map_points, self.image_crs, self.crs)
        outer = self.map_points[~is_valid]
        inner = np.broadcast_to(self.map_points[is_valid].mean(axis=0), outer.shape)
        for _ in range(_HORIZON_BISECTION_COUNT):
            middle = (inner + outer) / 2
            is_inside = np.isfinite(_transform_points(self.image_crs, self.crs, middle))
            inner, outer = np.where(is_inside, middle, inner), np.where(is_inside, outer, middle)
        points = _transform_points(self.image_crs, self.crs, inner)
        return points[np.isfinite(points).all(axis=1)]


def _unproject_parts(parts: _Parts, crs: CRS, footprint: _Footprint) -> _Parts:
    """Transform ``parts`` from the projected ``crs`` to continuous longitudes and latitudes."""
    points, is_valid = _transform_reversibly(footprint.map_points, footprint.image_crs, crs)
    if is_valid.all():  # Otherwise the footprint has no bounds in `crs`.
        parts = parts.clip_parts(shapely.box(*_compute_padded_bounds(points)))
    radius = footprint.crs.ellipsoid.semi_major_metre if footprint.crs.ellipsoid else 1
    segment_meters = footprint.segment_length / footprint.period * math.tau * radius
    parts = parts.densify_parts(segment_meters / crs.axis_info[0].unit_conversion_factor)
    parts = parts.transform(partial(_transform_points, crs, footprint.crs))

    geometries = parts.geometries.copy()
    west, _, east, _ = shapely.bounds(geometries).T
    for index in np.flatnonzero(east - west > footprint.period / 2):
        geometries[index] = _unwrap_geometry(geometries[index], footprint.period)
    return parts.replace_geometries(geometries).repair_parts()


def _unwrap_geometry(geometry: shapely.Geometry, period: float) -> shapely.Geometry:
    """Remove the jumps in longitude from a densified line or polygon."""
    if isinstance(geometry, shapely.LineString):
        return shapely.LineString(_unwrap_vertices(geometry, period))
    shell, *holes = (_fill_ring(ring, period) for ring in shapely.get_rings(geometry))
    for hole in holes:
        for turn_count in _TURN_OFFSETS:
            shell -= shapely.transform(hole, partial(np.add, (turn_count * period, 0)))
    return shell


def _fill_ring(ring: shapely.LinearRing, period: float) -> shapely.Geometry:
    """Return the interior of ``ring``, which extends to the pole if the ring encircles one."""
    points = _unwrap_vertices(ring, period)
    first_longitude, last_longitude = points[[0, -1], 0]
    if abs(last_longitude - first_longitude) > period / 2:
        # Starting at the vertex nearest to the pole, the edges to the pole cross no other edge.
        pole = math.copysign(period / 4, points[:, 1].mean())
        start = np.abs(points[:, 1] - pole).argmin()
        next_turn = points[1 : start + 1] + np.array([last_longitude - first_longitude, 0])
        points = np.concatenate([points[start:], next_turn])
        points = np.concatenate([points, [(points[-1, 0], pole), (points[0, 0], pole)]])
        points[:, 0] -= period * np.round(points[:, 0].mean() / period)
    return shapely.make_valid(shapely.Polygon(points), method="structure")


def _unwrap_vertices(line: shapely.Geometry, period: float) -> np.ndarray:
    longitudes, latitudes = shapely.get_coordinates(line).T
    return np.column_stack([np.unwrap(longitudes, period=period), latitudes])


def _get_geographic_crs(crs: CRS) -> CRS:
    """Return the CRS of the longitudes and latitudes that ``crs`` is based on."""
    if crs.is_geographic:
        return crs
    # The base of a bound CRS lacks its datum shift, which leads to WGS 84.
    return CRS(WGS84_CRS) if crs.is_bound else crs.geodetic_crs or CRS(WGS84_CRS)


def _get_period(crs: CRS) -> float:
    """Return one turn in the unit of a geographic ``crs``: 360 degrees, or 400 grads."""
    return float(round(math.tau / crs.axis_info[0].unit_conversion_factor, 6))


def _wrap_angles(angles: np.ndarray, centers: np.ndarray | float, period: float) -> np.ndarray:
    """Add whole turns to ``angles``, to bring them within half a turn of ``centers``."""
    return angles + period * np.round(np.nan_to_num((centers - angles) / period))


def _compute_padded_bounds(points: np.ndarray) -> tuple[float, ...]:
    padding = np.ptp(points, axis=0) * _PADDING_FRACTION
    return (*points.min(axis=0) - padding, *points.max(axis=0) + padding)


def _transform_points(source: CRS, target: CRS, points: np.ndarray) -> np.ndarray:
    """Transform (n, 2) x and y, with NaN outside the domain of either CRS."""
    transformed = np.column_stack(get_transformer(source.srs, target.srs).transform(*points.T))
    return np.where(np.isfinite(transformed), transformed, np.nan)


def _transform_reversibly(
    points: np.ndarray, source: CRS, target: CRS
) -> tuple[np.ndarray, np.ndarray]:
    """Return the transformed ``points``, and whether each of them transforms back to itself."""
    transformed = _transform_points(source, target, points)
    errors = _transform_points(target, source, transformed) - points
    if source.is_geographic:
        errors[:, 0] = _wrap_angles(errors[:, 0], 0, _get_period(source))
    tolerance = np.ptp(points, axis=0).max() / len(_FOOTPRINT_FRACTIONS)
    return transformed, (np.abs(errors) < tolerance).all(axis=1)
