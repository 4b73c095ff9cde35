"""Rasterize shapes lazily on the grid of an image, one window at a time."""

import itertools
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, override
from uuid import uuid4

import numpy as np
import numpy.typing as npt
import rasterio.features
import shapely
from rasterio import Affine

from napari_pixelpeaks.annotations.vector.scanlines import EDGE_EPSILON, compute_scanline_runs
from napari_pixelpeaks.annotations.vector.shapes import ALL_PLANES, PixelShapes
from napari_pixelpeaks.raster.array_views import transpose_axes
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.lazy_arrays import LazyArray
from napari_pixelpeaks.raster.windows import (
    GRID_AXES,
    Window,
    get_window_shape,
    intersect_windows,
    to_relative_window,
)

RASTERIZATION_BLOCK_SIZE = 512
"""In pixels. Blocks lie on a fixed grid, so a pixel's value does not depend on the window read."""
_MAX_UNCLIPPED_VERTICES = 256
"""A geometry with more vertices is clipped to the block before it is passed to GDAL."""
_RASTERIO_LOCK = threading.Lock()
"""`rasterio.features.rasterize` suppresses a warning in a way that is not thread-safe."""
_EPSILON_TRANSFORM = Affine.translation(-EDGE_EPSILON, -EDGE_EPSILON)


@dataclass(frozen=True, eq=False)
class ShapeRasterizer:
    """Single-part geometries in drawing order: polygons, then lines, then points."""

    geometries: np.ndarray
    planes: np.ndarray
    """(n, 2) T and Z indices, or `ALL_PLANES`."""
    values: np.ndarray
    """(n,) nonzero values to draw."""
    token: str
    """A unique id, which spares dask from hashing the geometries."""

    @classmethod
    def from_shapes(
        cls, shapes: PixelShapes, values: npt.ArrayLike, keep_slivers: bool = False
    ) -> Self:
        """Prepare to draw ``values``, a scalar or one per shape. Shapes with 0 are skipped.

        A polygon covers the pixels whose centers it contains. With ``keep_slivers``, a shape that
        contains no center still covers one pixel.
        """
        values = np.broadcast_to(values, len(shapes))
        shape_indices = np.flatnonzero(values)
        geometries = shapes.geometries[shape_indices]
        # Two passes: the members of a geometry collection may themselves be multi-part.
        for _ in range(2):
            geometries, parent_indices = shapely.get_parts(geometries, return_index=True)
            shape_indices = shape_indices[parent_indices]
        if keep_slivers:
            geometries, shape_indices = _add_points_for_slivers(geometries, shape_indices)
        order = np.argsort(-shapely.get_dimensions(geometries), kind="stable")
        shape_indices = shape_indices[order]
        return cls(
            geometries[order], shapes.planes[shape_indices], values[shape_indices], uuid4().hex
        )

    @cached_property
    def spatial_index(self) -> shapely.STRtree:
        return shapely.STRtree(self.geometries)

    def __reduce__(self) -> tuple[Callable[..., ShapeRasterizer], tuple[object, ...]]:
        """Pickle the geometries as one WKB array, without the cached spatial index."""
        wkb = shapely.to_wkb(self.geometries)
        return _unpickle_rasterizer, (wkb, self.planes, self.values, self.token)

    def rasterize_block(
        self, plane: tuple[int, ...], window: Window, scale: np.ndarray
    ) -> np.ndarray:
        """Return the values in a YX ``window`` of the (T, Z) ``plane``, with 0 outside the shapes.

        ``window`` is on a pyramid level whose pixels are ``scale`` (x, y) times as large as those
        of the geometries.
        """
        rows, columns = window
        origin = np.array([columns.start, rows.start])
        padded_corners = np.array([origin - 1, (columns.stop + 1, rows.stop + 1)])
        query_bounds = np.ravel(padded_corners * scale)
        indices = np.sort(self.spatial_index.query(shapely.box(*query_bounds)))
        indices = indices[is_on_plane(self.planes[indices], plane)]

        geometries = self.geometries[indices]
        dimensions = shapely.get_dimensions(geometries)
        needs_clipping = shapely.get_num_coordinates(geometries) > _MAX_UNCLIPPED_VERTICES
        geometries[needs_clipping] = shapely.clip_by_rect(geometries[needs_clipping], *query_bounds)
        geometries = shapely.transform(geometries, lambda points: points / scale - origin)
        geometry_ids = _rasterize_geometry_ids(geometries, dimensions, get_window_shape(window))
        return np.insert(self.values[indices], 0, 0)[geometry_ids]


class RasterizedArray(LazyArray):
    """One TZYX pyramid level of shapes whose coordinates refer to ``finest_shape``."""

    def __init__(
        self, rasterizer: ShapeRasterizer, shape: tuple[int, ...], finest_shape: tuple[int, ...]
    ) -> None:
        super().__init__(shape, rasterizer.values.dtype)
        self._rasterizer = rasterizer
        self._scale_factors = np.divide(finest_shape, shape)
        self._are_planes_identical = bool((rasterizer.planes == ALL_PLANES).all())

    def __dask_tokenize__(self) -> tuple[str, tuple[int, ...]]:
        return self._rasterizer.token, self.shape

    @override
    def read_window(self, window: Window) -> np.ndarray:
        values = np.zeros(get_window_shape(window), self.dtype)
        yx_window, xy_scale = window[2:], self._scale_factors[:1:-1]
        for plane_offset in np.ndindex(values.shape[:2]):
            plane_values = values[plane_offset]
            if self._are_planes_identical and any(plane_offset):
                plane_values[:] = values[0, 0]
                continue
            level_plane = np.add(plane_offset, (window[0].start, window[1].start))
            finest_plane = tuple(((level_plane + 0.5) * self._scale_factors[:2]).astype(int))
            for block in _list_overlapping_blocks(yx_window):
                block_values = self._rasterizer.rasterize_block(finest_plane, block, xy_scale)
                overlap = intersect_windows(block, yx_window)
                overlap_values = block_values[to_relative_window(overlap, block)]
                plane_values[to_relative_window(overlap, yx_window)] = overlap_values
        return values


def rasterize_pyramid(rasterizer: ShapeRasterizer, image: Image) -> Image:
    """Return a lazy raster of the shapes, with the levels and the label axes of ``image``."""

    def rasterize_level(level: Image) -> Image:
        array = RasterizedArray(rasterizer, level.grid_shape, image.grid_shape)
        return Image(
            transpose_axes(array, GRID_AXES, level.label_axes),
            level.label_axes,
            geometry=level.geometry,
            layer_transform=level.layer_transform,
        )

    finest_level, *coarser_levels = map(rasterize_level, image.levels)
    return replace(finest_level, pyramid=tuple(coarser_levels))


def is_on_plane(shape_planes: np.ndarray, planes: npt.ArrayLike) -> np.ndarray:
    """Return where ``shape_planes`` match ``planes``. Both hold (T, Z) pairs, and are broadcast."""
    return ((shape_planes == planes) | (shape_planes == ALL_PLANES)).all(axis=-1)


def _rasterize_geometry_ids(
    geometries: np.ndarray, dimensions: np.ndarray, shape: tuple[int, ...]
) -> np.ndarray:
    """Return a YX int32 array with the 1-based index of the topmost geometry, or 0."""
    geometry_ids = np.zeros(shape, np.int32)
    for dimension in (2, 1):
        indices = np.flatnonzero((dimensions == dimension) & ~shapely.is_empty(geometries))
        if not indices.size:
            continue
        with _RASTERIO_LOCK:
            rasterio.features.rasterize(
                zip(geometries[indices], (indices + 1).tolist(), strict=True),
                out=geometry_ids,
                transform=_EPSILON_TRANSFORM,
                all_touched=dimension == 1,
            )
    point_indices = np.flatnonzero(dimensions == 0)
    x, y = np.floor(shapely.get_coordinates(geometries[point_indices])).astype(np.intp).T
    is_inside = (x >= 0) & (y >= 0) & (y < shape[0]) & (x < shape[1])
    geometry_ids[y[is_inside], x[is_inside]] = point_indices[is_inside] + 1
    return geometry_ids


def _list_overlapping_blocks(window: Window) -> list[Window]:
    size = RASTERIZATION_BLOCK_SIZE
    spans_per_axis = [
        [slice(start, start + size) for start in range(span.start // size * size, span.stop, size)]
        for span in window
    ]
    return list(itertools.product(*spans_per_axis))


def _unpickle_rasterizer(
    wkb: np.ndarray, planes: np.ndarray, values: np.ndarray, token: str
) -> ShapeRasterizer:
    return ShapeRasterizer(shapely.from_wkb(wkb), planes, values, token)


def _add_points_for_slivers(
    geometries: np.ndarray, shape_indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Append an interior point, with its shape index, for each shape that covers no pixel."""
    is_polygon = shapely.get_dimensions(geometries) == 2
    covers_pixel = ~is_polygon
    covers_pixel[is_polygon] = _contains_pixel_center(geometries[is_polygon])
    unique_shape_indices, first_geometry_indices = np.unique(shape_indices, return_index=True)
    is_sliver = ~np.isin(unique_shape_indices, shape_indices[covers_pixel])
    points = shapely.point_on_surface(geometries[first_geometry_indices[is_sliver]])
    return (
        np.concatenate([geometries, points]),
        np.concatenate([shape_indices, unique_shape_indices[is_sliver]]),
    )


def _contains_pixel_center(polygons: np.ndarray) -> np.ndarray:
    """Return whether each polygon contains any pixel center, trying the cheapest tests first."""
    left, top, right, bottom = shapely.bounds(polygons).T
    center_x, center_y = np.floor([(left + right) / 2, (top + bottom) / 2]) + 0.5
    has_center = shapely.contains_xy(polygons, center_x, center_y)
    # A polygon whose area exceeds its perimeter always contains a point of the unit lattice.
    remaining_polygons = polygons[~has_center]
    has_center[~has_center] = shapely.area(remaining_polygons) > shapely.length(remaining_polygons)
    remaining_indices = np.flatnonzero(~has_center)
    runs = compute_scanline_runs(polygons[remaining_indices])
    has_center[remaining_indices[runs.polygon_indices]] = True
    return has_center
