"""Shape metrics of objects, from sums that add up across tiles.

Axis lengths come from the second moments, and the perimeter or surface from the Crofton formula.
"""

import itertools
import math
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.spatial import SphericalVoronoi

from napari_pixelpeaks.execution.map_reduce import map_tiles
from napari_pixelpeaks.execution.temporary_store import TemporaryStore
from napari_pixelpeaks.kernels.jit import compile_kernel
from napari_pixelpeaks.morphology.components import ConnectedComponents, read_object_ids
from napari_pixelpeaks.raster.geometry import Geometry
from napari_pixelpeaks.raster.ground import compute_pixel_size
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.windows import Window, get_window_origin

_DIRECTIONS = np.array(
    [offset for offset in itertools.product((0, 1, -1), repeat=3) if offset > (0, 0, 0)]
)
"""ZYX offsets of the 13 lines through a voxel and its neighbors. The first 4 lie in its plane."""


class _ComponentSums(NamedTuple):
    """A row for each component of one tile. Positions are in pixels along ZYX."""

    pixel_counts: np.ndarray
    centroids: np.ndarray
    scatter_matrices: np.ndarray
    """(n, 3, 3): the sums of the outer products of the positions about the centroid."""
    intercept_counts: np.ndarray
    """(n, directions): how often the lines of each direction leave the object."""


def compute_shape_metrics(
    components: ConnectedComponents,
    image: Image,
    pixel_counts: np.ndarray,
    sizes: np.ndarray,
    centroids: np.ndarray,
) -> dict[str, np.ndarray]:
    """Return the shape columns of the object table by name, with a value for each object.

    ``sizes`` are areas or volumes in the image's area unit, and lengths are returned in that unit.
    ``centroids`` is (objects, 3), in pixels along ZYX.
    """
    ndim = 3 if image.grid_shape[1] > 1 else 2
    directions = _DIRECTIONS[: 3**ndim // 2]
    spacing = compute_pixel_dimensions(image, image.measurement_geometry)[-ndim:]
    scatter_matrices, intercept_counts = _sum_over_objects(components.store, directions, centroids)
    # The ground size of a map's pixels varies with their position.
    local_scales = (sizes / pixel_counts / spacing.prod()) ** (1 / ndim)
    scatter_matrices = scatter_matrices[:, -ndim:, -ndim:] * np.outer(spacing, spacing)
    covariances = scatter_matrices / pixel_counts[:, None, None]
    variances = np.linalg.eigvalsh(covariances).clip(min=0)
    minor_lengths, *_, major_lengths = 2 * np.sqrt((ndim + 2) * variances.T) * local_scales
    crofton_weights = _compute_crofton_weights(directions[:, -ndim:], spacing)
    boundary_sizes = intercept_counts @ crofton_weights * local_scales ** (ndim - 1)
    axis_columns = {"axis_major_length": major_lengths, "axis_minor_length": minor_lengths}
    if ndim == 3:
        diameters = np.cbrt(6 * sizes / math.pi)
        return {
            "equivalent_diameter": diameters,
            "surface": boundary_sizes,
            **axis_columns,
            "sphericity": (math.pi * diameters**2 / boundary_sizes).clip(max=1),
        }
    aspect_ratios = np.divide(
        minor_lengths, major_lengths, out=np.ones_like(major_lengths), where=major_lengths > 0
    )
    return {
        "equivalent_diameter": np.sqrt(4 * sizes / math.pi),
        "perimeter": boundary_sizes,
        **axis_columns,
        "eccentricity": np.sqrt(1 - aspect_ratios**2),
        "circularity": (4 * math.pi * sizes / boundary_sizes**2).clip(max=1),
    }


def compute_pixel_dimensions(image: Image, geometry: Geometry) -> np.ndarray:
    """Return the ZYX size of the center pixel of ``image``, in the area unit of ``geometry``."""
    area, height, _ = compute_pixel_size(geometry, image.grid_shape[2] / 2, image.grid_shape[3] / 2)
    return np.array([geometry.slice_thickness, height, area / height])


def _compute_crofton_weights(directions: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Return the perimeter or surface that one intercept along each of ``directions`` represents.

    By Cauchy's formula, a perimeter is π times the mean width, and a surface is 4 times the mean
    projected area. Each direction is weighted by its Voronoi cell on the unit circle or sphere.
    """
    step_lengths = np.linalg.norm(directions * spacing, axis=1)
    unit_vectors = directions * spacing / step_lengths[:, None]
    voronoi_areas = SphericalVoronoi(np.vstack([unit_vectors, -unit_vectors])).calculate_areas()
    direction_weights = voronoi_areas.reshape(2, -1).sum(axis=0) / voronoi_areas.sum()
    cauchy_factor = math.pi if len(spacing) == 2 else 4
    return cauchy_factor * direction_weights * spacing.prod() / step_lengths


def _sum_over_objects(
    store: TemporaryStore, directions: np.ndarray, centroids: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the scatter matrices and the intercept counts of the objects, from object 1."""
    tiles = store.tile_windows
    tile_sums = map_tiles(
        [], partial(_measure_tile, store, directions), tiles=tiles, stage="Measuring shapes"
    )
    centroids = np.pad(centroids, [(1, 0), (0, 0)])
    scatter_matrices = np.zeros((len(centroids), 3, 3))
    intercept_counts = np.zeros((len(centroids), len(directions)), np.int64)
    for tile, sums in zip(tiles, tile_sums, strict=True):
        object_ids = store.read_table(tile)
        # The parallel axis theorem moves each component's scatter to its object's centroid.
        offsets = sums.centroids - centroids[object_ids]
        np.add.at(scatter_matrices, object_ids, sums.scatter_matrices)
        np.add.at(scatter_matrices, object_ids, _compute_outer_products(offsets, sums.pixel_counts))
        np.add.at(intercept_counts, object_ids, sums.intercept_counts)
    return scatter_matrices[1:], intercept_counts[1:]


def _compute_outer_products(vectors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.einsum("ni,nj,n->nij", vectors, vectors, weights)


def _measure_tile(store: TemporaryStore, directions: np.ndarray, tile: Window) -> _ComponentSums:
    z_halo = 1 if store.shape[1] > 1 else 0
    object_ids = store.read_zero_padded(partial(read_object_ids, store), tile, (0, z_halo, 1, 1))
    id_count = len(store.read_table(tile))
    moments = np.zeros((id_count, 4, 4), np.int64)
    intercept_counts = np.zeros((id_count, len(directions)), np.int64)
    component_ids = store.read_window(tile)
    _accumulate_pixels(component_ids, object_ids, z_halo, directions, moments, intercept_counts)
    pixel_counts = moments[:, 0, 0]
    centroids = moments[:, 0, 1:] / pixel_counts.clip(min=1)[:, None]
    scatter_matrices = moments[:, 1:, 1:] - _compute_outer_products(centroids, pixel_counts)
    return _ComponentSums(
        pixel_counts, centroids + get_window_origin(tile)[1:], scatter_matrices, intercept_counts
    )


@compile_kernel
def _accumulate_pixels(
    component_ids: np.ndarray,
    object_ids: np.ndarray,
    z_halo: int,
    directions: np.ndarray,
    moments: np.ndarray,
    intercept_counts: np.ndarray,
) -> None:
    """Add each pixel to its component's ``moments``, the outer products of (1, z, y, x).

    Also count an intercept for each direction in which its neighbor is not in the same object.
    ``object_ids`` has a halo of ``z_halo`` along Z, and of 1 along Y and X.
    """
    frame_count, depth, height, width = component_ids.shape
    for t, z, y, x in np.ndindex(frame_count, depth, height, width):
        component_id = component_ids[t, z, y, x]
        if component_id:
            terms = (np.int64(1), z, y, x)
            for row in range(4):
                for column in range(4):
                    moments[component_id, row, column] += terms[row] * terms[column]
            object_id = object_ids[t, z + z_halo, y + 1, x + 1]
            for index in range(len(directions)):
                dz, dy, dx = directions[index, 0], directions[index, 1], directions[index, 2]
                neighbor_id = object_ids[t, z + z_halo + dz, y + 1 + dy, x + 1 + dx]
                intercept_counts[component_id, index] += neighbor_id != object_id
