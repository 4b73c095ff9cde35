"""The footprint of a georeferenced image: its bounding box on a map or in another pixel grid."""

from collections.abc import Callable

import numpy as np

from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.reprojection import Reprojection

type _PointTransform = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""A function from arrays of rows and columns to (2, ...) coordinates."""

_PROBES_PER_SIDE = 33
_ANTIMERIDIAN_INSET_PIXELS = 1e-6


def get_pixel_to_map_matrix(image: Image) -> np.ndarray:
    """Return the 3 × 3 matrix from (row, column) to (x, y). `image` must be georeferenced."""
    matrix = image.geometry.map_matrix
    if matrix is None:
        raise ValueError(f"{image.name} is not georeferenced")
    return matrix[:, [1, 0, 2]]


def compute_map_footprint(image: Image, crs: str | None = None) -> np.ndarray:
    """Return [[min x, min y], [max x, max y]] of `image` in `crs`, by default its own."""

    def transform_to_map(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        positions = np.stack(np.broadcast_arrays(columns, rows), axis=-1)
        return np.moveaxis(image.geometry.to_map_coordinates(positions), -1, 0)

    footprint = _compute_footprint(image, transform_to_map)
    if not crs or image.geometry.crs in (None, crs):
        return footprint
    from rasterio.warp import transform_bounds  # Slow to import.

    return np.reshape(transform_bounds(image.geometry.crs, crs, *footprint.ravel()), (2, 2))


def compute_pixel_footprint(image: Image, reference: Image) -> np.ndarray:
    """Return [[min row, min column], [max row, max column]] of `image` in the grid of `reference`.

    The result has NaN if part of `image` is outside the domain of the reference's CRS.
    """
    min_longitude = None
    if reference.geometry.unit == "degree":
        height, width = reference.grid_shape[2:]
        min_longitude = get_pixel_to_map_matrix(reference)[0] @ (height / 2, width / 2, 1) - 180
    transform_points = Reprojection(
        image.geometry, reference.geometry, min_longitude
    ).transform_points
    # The two edges of a global map are the same meridian, so the probes stay just inside them.
    return _compute_footprint(image, transform_points, _ANTIMERIDIAN_INSET_PIXELS)


def _compute_footprint(
    image: Image, transform_points: _PointTransform, inset_pixels: float = 0.0
) -> np.ndarray:
    """Return the (2, 2) minima and maxima of a transformed grid of probes that covers `image`.

    The corners do not suffice, as a projection curves the edges.
    """
    rows, columns = (
        np.linspace(inset_pixels, size - inset_pixels, _PROBES_PER_SIDE)
        for size in image.grid_shape[2:]
    )
    coordinates = transform_points(rows[:, None], columns)
    return np.array([coordinates.min(axis=(1, 2)), coordinates.max(axis=(1, 2))])
