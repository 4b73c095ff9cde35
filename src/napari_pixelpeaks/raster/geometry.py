"""The mapping from an image's pixel grid to world coordinates.

odc-geo's `GeoBox` would cover only the two-dimensional, georeferenced case, and not the T and Z
axes or the stage positions of microscopy. It also imports pyproj and shapely, which a plain run
must not load. So `Geometry` is our own class, and `affine.Affine` does its planar arithmetic.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from affine import Affine

from napari_pixelpeaks.raster.map_transform import MapTransform, determines_quadratic
from napari_pixelpeaks.raster.units import METERS_PER_UNIT
from napari_pixelpeaks.raster.windows import GRID_AXES

_METERS_PER_DEGREE_AT_EQUATOR = 111_320


@dataclass(frozen=True)
class Geometry:
    """The pixel size and origin along TZYX and, for a map, the georeferencing."""

    spacing: tuple[float, ...] = (1.0, 1.0, 1.0, 1.0)
    """The step along TZYX, always positive. For a map, the side lengths of a transformed pixel."""
    origin: tuple[float, ...] = (0.0, 0.0, 0.0, 0.0)
    """The TZYX coordinates of the first pixel's center. A map uses `transform` for Y and X."""
    unit: str | None = None
    """The canonical name of the spatial unit, such as "micrometer", "meter" or "degree"."""
    time_unit: str | None = None
    crs: str | None = None
    """The coordinate reference system of `transform` or `control_points`, as WKT."""
    transform: tuple[float, ...] | None = None
    """The coefficients (a, b, c, d, e, f) of `affine`, in rasterio's order."""
    control_points: tuple[tuple[float, ...], ...] = ()
    """Ground control points, each as (row, column, x, y, z)."""
    is_z_step_assumed: bool = field(default=False, compare=False)
    """Whether the source states no Z step. The assumed step serves filters, but not volumes."""

    @property
    def affine(self) -> Affine | None:
        """The transform from (column, row), measured from the image's corner, to map (x, y).

        Without `transform`, it is the least-squares fit to the control points. It is None if the
        image has neither, or if the control points are collinear.
        """
        if self.transform is not None:
            return Affine(*self.transform)
        if len(self.control_points) < 3:
            return None
        rows, columns, x, y, _ = np.array(self.control_points, dtype=float).T
        design_matrix = np.column_stack([columns, rows, np.ones_like(rows)])
        solution, _, rank, _ = np.linalg.lstsq(design_matrix, np.column_stack([x, y]), rcond=None)
        return Affine(*solution.T.ravel()) if rank == 3 else None

    @property
    def map_matrix(self) -> np.ndarray | None:
        """`affine` as a 3 × 3 homogeneous matrix."""
        affine = self.affine
        return None if affine is None else np.array(tuple(affine)).reshape(3, 3)

    @property
    def map_transform(self) -> MapTransform:
        """The exact mapping between pixels and world (x, y), which `affine` may approximate."""
        matrix = self.map_matrix
        if matrix is None:
            spacing, center = np.array([self.spacing[:1:-1], self.origin[:1:-1]])
            matrix = np.diag([*spacing, 1.0])
            matrix[:2, 2] = center - spacing / 2
        elif self.transform is None and determines_quadratic(self.control_points):
            return MapTransform(matrix, self.control_points)
        return MapTransform(matrix)

    @property
    def is_georeferenced(self) -> bool:
        """Whether the image is a map, that is, whether it has an `affine`."""
        return self.transform is not None or self.affine is not None

    @property
    def pixel_size_meters(self) -> float | None:
        """The size of a pixel along X, or None unless `unit` is a unit of length."""
        meters_per_unit = METERS_PER_UNIT.get(self.unit or "")
        return None if meters_per_unit is None else meters_per_unit * self.spacing[-1]

    @property
    def nominal_resolution_meters(self) -> float:
        """An approximate `pixel_size_meters` by which to rank maps. Infinite for any other image.

        A degree counts as at the equator, and an unknown unit as a meter. The value is rounded to
        8 significant digits, so that resolutions that differ only by rounding error tie.
        """
        if not self.is_georeferenced:
            return math.inf
        meters = self.pixel_size_meters
        if meters is None:
            meters_per_unit = _METERS_PER_DEGREE_AT_EQUATOR if self.unit == "degree" else 1
            meters = meters_per_unit * self.spacing[-1]
        return float(f"{meters:.8g}")

    @property
    def area_unit(self) -> str:
        """The unit of length whose square or cube measures areas and volumes.

        Without `unit`, it is "pixel" if every spatial step is 1, and otherwise "unit".
        """
        if self.unit is None:
            return "pixel" if set(self.spacing[1:]) == {1} else "unit"
        converts_to_meters = self.unit == "degree" or self.unit in METERS_PER_UNIT
        return "meter" if converts_to_meters and self.is_georeferenced else self.unit

    @property
    def slice_thickness(self) -> float:
        """The Z step, in `area_unit`."""
        if not self.is_georeferenced:
            return self.spacing[1]
        return self.spacing[1] * METERS_PER_UNIT.get(self.unit or "", 1)

    def with_map_spacing(self) -> Self:
        """Return a copy whose `spacing` follows from the georeferencing. Z takes the step of X."""
        affine = self.affine
        if affine is None:
            return self
        x_step = float(np.hypot(affine.a, affine.d))
        y_step = float(np.hypot(affine.b, affine.e))
        # A depth is never in degrees.
        z_step = self.spacing[1] if self.unit == "degree" else x_step
        spacing = (self.spacing[0], z_step, y_step, x_step)
        return replace(self, spacing=spacing, is_z_step_assumed=True)

    def scale_spacing(self, factors: Sequence[float]) -> Self:
        """Return the geometry of the same extent with pixels `factors` times as large on TZYX."""
        spacing = np.multiply(self.spacing, factors)
        center_shift = (spacing - self.spacing) / 2
        y_factor, x_factor = factors[2:]
        return replace(
            self,
            spacing=tuple(spacing.tolist()),
            origin=tuple((self.origin + center_shift).tolist()),
            transform=self._compose_transform(Affine.scale(x_factor, y_factor)),
            control_points=tuple(
                (row / y_factor, column / x_factor, *map_coordinates)
                for row, column, *map_coordinates in self.control_points
            ),
        )

    def shift_origin(self, first_row: int, first_column: int) -> Self:
        """Return the geometry of the same grid with (`first_row`, `first_column`) as pixel 0."""
        offset = np.multiply((0, 0, first_row, first_column), self.spacing)
        return replace(
            self,
            origin=tuple(np.add(self.origin, offset).tolist()),
            # Separate steps fix the order of the additions, and so the last bit of a rotated map.
            transform=self._compose_transform(
                Affine.translation(first_column, 0), Affine.translation(0, first_row)
            ),
            control_points=tuple(
                (row - first_row, column - first_column, *map_coordinates)
                for row, column, *map_coordinates in self.control_points
            ),
        )

    def compute_axis_radii(self, radius: float) -> tuple[float, ...]:
        """Convert a radius in pixels along X to pixels along each of TZYX. That of T is 0."""
        return (0.0, *(radius * self.spacing[-1] / step for step in self.spacing[1:]))

    def to_map_coordinates(self, positions: np.ndarray) -> np.ndarray:
        """Convert (..., 2) columns and rows, measured from the image's corner, to world (x, y)."""
        return self.map_transform.to_map(positions)

    def to_pixel_coordinates(self, points: np.ndarray) -> np.ndarray:
        """Convert (..., 2) world (x, y) to columns and rows, measured from the image's corner."""
        return self.map_transform.to_pixels(points)

    def to_world_coordinates(self, positions: np.ndarray) -> np.ndarray:
        """Convert (..., 4) pixel indices to the world coordinates of their centers, both TZYX.

        On a map, Y is the northing or latitude and X is the easting or longitude.
        """
        coordinates = np.asarray(self.origin) + positions * np.asarray(self.spacing)
        if self.is_georeferenced:
            xy_axes = [3, 2]
            coordinates[..., xy_axes] = self.to_map_coordinates(positions[..., xy_axes] + 0.5)
        return coordinates

    def to_layer_transform(self, axes: str) -> dict[str, Any]:
        """Return the keyword arguments that position a napari layer with `axes`, north up."""
        axes = axes.replace("C", "")
        matrix = np.diag([*self.spacing, 1.0])
        matrix[:4, 4] = self.origin
        map_matrix = self.map_matrix
        if map_matrix is not None:
            matrix[2:4, 2:4] = map_matrix[1::-1, 1::-1]
            matrix[2:4, 4] = (map_matrix[:2, :2] @ (0.5, 0.5) + map_matrix[:2, 2])[::-1]
            matrix[2] *= -1  # napari's Y axis points down the screen.
        indices = [*map(GRID_AXES.index, axes), 4]
        units = [self.time_unit if axis == "T" else self.unit for axis in axes]
        return {
            **_to_transform_keywords(matrix[np.ix_(indices, indices)]),
            "units": tuple(unit or "pixel" for unit in units),
            "axis_labels": tuple(axes.lower()),
        }

    def _compose_transform(self, *pixel_transforms: Affine) -> tuple[float, ...] | None:
        """Return the coefficients of `transform` right-multiplied by `pixel_transforms`."""
        if self.transform is None:
            return None
        affine = Affine(*self.transform)
        for pixel_transform in pixel_transforms:
            affine = affine @ pixel_transform
        return affine[:6]


def _to_transform_keywords(matrix: np.ndarray) -> dict[str, Any]:
    """Express a homogeneous matrix as napari's `scale` and `translate`, or else as its `affine`."""
    scale = np.diag(matrix)[:-1]
    if np.array_equal(matrix[:-1, :-1], np.diag(scale)):
        return {"scale": tuple(scale.tolist()), "translate": tuple(matrix[:-1, -1].tolist())}
    return {"affine": matrix}
