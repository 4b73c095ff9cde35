"""The mapping between the pixel grids of two maps in different coordinate reference systems.

rasterio's warp is not used. Its default, approximate mode depends on the window, so a tile differs
from the same part of the full image (in 11% of the pixels, on noise). Its exact mode is 10 times
slower. Here the interpolation lattice is fixed in the target grid, so no result depends on tiling.
"""

from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from napari_pixelpeaks.raster.geometry import Geometry

if TYPE_CHECKING:
    from pyproj import Transformer

_LATTICE_STEP_PIXELS = 16
_MAX_INTERPOLATION_ERROR_PIXELS = 0.01


class Reprojection(NamedTuple):
    """A mapping from (row, column) in a target to (row, column) in a source.

    Positions are measured from the outer corner of the first pixel.
    """

    target: Geometry
    source: Geometry
    min_longitude: float | None
    """For a source in degrees, the start of the 360° range into which longitudes are wrapped."""

    def transform_points(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return exact (2, ...) source positions, NaN outside the domain of the source's CRS."""
        positions = np.stack(np.broadcast_arrays(columns, rows), axis=-1)
        x, y = np.moveaxis(self.target.to_map_coordinates(positions), -1, 0)
        if self.target.crs and self.source.crs:
            x, y = get_transformer(self.target.crs, self.source.crs).transform(x, y)
        x = np.where(np.isfinite(x), x, np.nan)
        y = np.where(np.isfinite(y), y, np.nan)
        if self.min_longitude is not None:
            x = (x - self.min_longitude) % 360 + self.min_longitude
        return np.moveaxis(self.source.to_pixel_coordinates(np.stack([x, y], axis=-1)), -1, 0)[::-1]

    def transform_window(self, rows: slice, columns: slice) -> np.ndarray:
        """Return the (2, height, width) source positions of a window's pixel centers.

        Projection is slow, so the lattice nodes are projected and the pixels are interpolated
        bilinearly. A lattice cell is projected pixel by pixel if the interpolation is inaccurate at
        its center.
        """
        pixel_rows = np.arange(rows.start, rows.stop) + 0.5
        pixel_columns = np.arange(columns.start, columns.stop) + 0.5
        node_rows, row_cells = _locate_in_lattice(pixel_rows)
        node_columns, column_cells = _locate_in_lattice(pixel_columns)
        nodes = self.transform_points(node_rows[:, None], node_columns)

        center_rows = node_rows[:-1] + _LATTICE_STEP_PIXELS / 2
        center_columns = node_columns[:-1] + _LATTICE_STEP_PIXELS / 2
        exact_centers = self.transform_points(center_rows[:, None], center_columns)
        centers = interpolate_lattice(nodes, center_rows, center_columns, _LATTICE_STEP_PIXELS)
        errors = np.abs(centers - exact_centers).max(axis=0)
        is_inaccurate = ~(errors <= _MAX_INTERPOLATION_ERROR_PIXELS)  # True for NaN.

        positions = interpolate_lattice(nodes, pixel_rows, pixel_columns, _LATTICE_STEP_PIXELS)
        if is_inaccurate.any():
            y, x = np.nonzero(is_inaccurate[np.ix_(row_cells, column_cells)])
            positions[:, y, x] = self.transform_points(pixel_rows[y], pixel_columns[x])
        return positions


def interpolate_lattice(
    node_values: np.ndarray, rows: np.ndarray, columns: np.ndarray, step: int
) -> np.ndarray:
    """Interpolate (n, ...) values at multiples of `step` bilinearly, to (n, rows, columns)."""
    return _interpolate_axis(_interpolate_axis(node_values, columns, 2, step), rows, 1, step)


def _locate_in_lattice(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the lattice nodes that span ascending `positions`, and each position's cell index."""
    cell_indices = (positions // _LATTICE_STEP_PIXELS).astype(np.intp)
    nodes = np.arange(cell_indices[0], cell_indices[-1] + 2.0) * _LATTICE_STEP_PIXELS
    return nodes, cell_indices - cell_indices[0]


def _interpolate_axis(
    node_values: np.ndarray, positions: np.ndarray, axis: int, step: int
) -> np.ndarray:
    """Interpolate the values at lattice nodes linearly to `positions` along `axis`."""
    cell_indices = (positions // step - positions[0] // step).astype(np.intp)
    fractions = positions % step / step
    fractions = fractions.reshape(-1, *[1] * (node_values.ndim - 1 - axis))
    differences = np.diff(node_values, axis=axis)
    return node_values.take(cell_indices, axis) + differences.take(cell_indices, axis) * fractions


@lru_cache(maxsize=16)
def get_transformer(from_crs: str, to_crs: str) -> "Transformer":
    """Return a cached transformer that takes and returns x before y."""
    from pyproj import Transformer  # Slow to import, and most runs have one CRS.

    return Transformer.from_crs(from_crs, to_crs, always_xy=True)
