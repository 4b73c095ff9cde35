"""The mapping between the pixels of a map and the coordinates of its CRS."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from rasterio.transform import GCPTransformer

_REFINEMENT_STEP_COUNT = 3


class MapTransform(NamedTuple):
    """An affine transform, or the polynomial that GDAL fits to control points.

    Pixel positions are (column, row), measured from the outer corner of the first pixel. Both
    methods take and return arrays of shape (..., 2).
    """

    matrix: np.ndarray
    """The 3 × 3 matrix from (column, row) to (x, y). With control points, their affine fit."""
    control_points: tuple[tuple[float, ...], ...] = ()
    """Each as (row, column, x, y, z). Empty if `matrix` is exact."""

    def to_map(self, positions: np.ndarray) -> np.ndarray:
        """Convert pixel positions to (x, y). This is the inverse of `to_pixels`."""
        points = positions @ self.matrix[:2, :2].T + self.matrix[:2, 2]
        is_near = self._is_near_control_points(positions)
        if is_near.any():
            with self._create_transformer() as transformer:
                # GDAL fits each direction separately, and warps with the one from map to pixels.
                # The other is refined to invert it, so that a round trip does not move a shape.
                estimates = initial_estimates = _apply_forward(transformer, positions[is_near])
                for _ in range(_REFINEMENT_STEP_COUNT):
                    round_trip = _apply_forward(transformer, _apply_inverse(transformer, estimates))
                    estimates = estimates + initial_estimates - round_trip
            points[is_near] = estimates
        return points

    def to_pixels(self, points: np.ndarray) -> np.ndarray:
        """Convert (x, y) to pixel positions."""
        positions = (points - self.matrix[:2, 2]) @ np.linalg.inv(self.matrix[:2, :2]).T
        is_near = self._is_near_control_points(positions)
        if is_near.any():
            with self._create_transformer() as transformer:
                positions[is_near] = _apply_inverse(transformer, points[is_near])
        return positions

    def _is_near_control_points(self, positions: np.ndarray) -> np.ndarray:
        """Return where `positions` are in the control points' bounding box, padded by its size.

        Further out, `matrix` applies, as a polynomial can fold distant points back into the image.
        """
        if not self.control_points:
            return np.zeros(positions.shape[:-1], bool)
        control_positions = np.array(self.control_points)[:, 1::-1]
        padding = np.ptp(control_positions, axis=0)
        minima, maxima = control_positions.min(0) - padding, control_positions.max(0) + padding
        return np.asarray(((positions >= minima) & (positions <= maxima)).all(axis=-1))

    def _create_transformer(self) -> "GCPTransformer":
        from rasterio.control import GroundControlPoint  # rasterio is slow to import.
        from rasterio.transform import GCPTransformer

        return GCPTransformer([GroundControlPoint(*point) for point in self.control_points])


def determines_quadratic(control_points: tuple[tuple[float, ...], ...]) -> bool:
    """Return whether the pixel positions of `control_points` determine a polynomial of degree 2."""
    positions = np.array(control_points, float)[:, :2]
    rows, columns = ((positions - positions.mean(axis=0)) / np.ptp(positions, axis=0)).T
    terms = np.array([np.ones_like(rows), rows, columns, rows**2, rows * columns, columns**2])
    return bool(np.linalg.matrix_rank(terms) == len(terms))


def _apply_forward(transformer: "GCPTransformer", positions: np.ndarray) -> np.ndarray:
    return np.column_stack(transformer.xy(positions[:, 1], positions[:, 0], offset="ul"))


def _apply_inverse(transformer: "GCPTransformer", points: np.ndarray) -> np.ndarray:
    # `op` replaces the default rounding to integers.
    return np.column_stack(transformer.rowcol(*points.T, op=np.positive)[::-1])
