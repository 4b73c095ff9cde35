"""Lazy rasterization of strokes at one pyramid level."""

import itertools
import math
from collections.abc import Sequence
from typing import override

import numpy as np
import shapely

from napari_pixelpeaks.annotations.vector.rasterize import (
    RASTERIZATION_BLOCK_SIZE,
    RasterizedArray,
    ShapeRasterizer,
)
from napari_pixelpeaks.annotations.vector.shapes import PixelShapes
from napari_pixelpeaks.gui.layers.tile_cache import CachedTileArray
from napari_pixelpeaks.gui.state.annotation_set import Stroke
from napari_pixelpeaks.raster.lazy_arrays import LazyArray
from napari_pixelpeaks.raster.windows import (
    Window,
    intersect_windows,
    is_empty_window,
    make_full_window,
    to_relative_window,
)

_TILE_SHAPE = (1, 1, RASTERIZATION_BLOCK_SIZE, RASTERIZATION_BLOCK_SIZE)
_NEIGHBOR_SLICE_PAIRS = [
    *itertools.permutations((np.s_[..., 1:], np.s_[..., :-1])),
    *itertools.permutations((np.s_[..., 1:, :], np.s_[..., :-1, :])),
]
"""(pixels, neighbors) slices for each direction of 4-connectivity in the YX plane."""


class StrokeRaster(LazyArray):
    """A mutable TZYX uint16 array of class codes, downsampled by ``stride`` along Y and X.

    Committed strokes are cached per tile. The pending stroke is drawn over them at every read.
    """

    def __init__(self, grid_shape: tuple[int, ...], stride: int) -> None:
        plane_shape = [math.ceil(size / stride) for size in grid_shape[2:]]
        super().__init__((*grid_shape[:2], *plane_shape), np.uint16)
        self._grid_shape = grid_shape
        self._stride = stride
        self._strokes: Sequence[Stroke] = ()
        self._cached_raster: CachedTileArray | None = None
        self.pending_stroke: Stroke | None = None
        self.outline_code = 0
        """The label drawn around strokes, which keeps them visible on a map of the same color."""

    def set_strokes(self, strokes: Sequence[Stroke]) -> None:
        if strokes is not self._strokes:
            self._strokes = strokes
            self._cached_raster = None

    @override
    def read_window(self, window: Window) -> np.ndarray:
        if self._cached_raster is None:
            raster = self._rasterize_strokes(self._strokes)
            self._cached_raster = CachedTileArray(raster, _TILE_SHAPE)
        labels = self._cached_raster.read_window(window)
        if stroke := self.pending_stroke:
            self._draw_stroke(stroke, labels, window)
        labels[_find_outer_boundary(labels > 0)] = self.outline_code
        return labels

    def _draw_stroke(self, stroke: Stroke, labels: np.ndarray, window: Window) -> None:
        """Draw ``stroke`` in place on ``labels``, which are the pixels of ``window``."""
        overlap = intersect_windows(window, self._compute_bounding_window(stroke))
        if not is_empty_window(overlap):
            # A nonzero code gives a mask for eraser strokes too.
            is_covered = self._rasterize_strokes([stroke._replace(code=1)])[overlap] > 0
            labels[to_relative_window(overlap, window)][is_covered] = stroke.code

    def _compute_bounding_window(self, stroke: Stroke) -> Window:
        """Return the bounding box of ``stroke`` at this level, padded by one pixel."""
        left, top, right, bottom = (int(edge // self._stride) for edge in stroke.geometry.bounds)
        t, z = stroke.plane
        rows, columns = slice(top - 1, bottom + 2), slice(left - 1, right + 2)
        return slice(t, t + 1), slice(z, z + 1), rows, columns

    def _rasterize_strokes(self, strokes: Sequence[Stroke]) -> RasterizedArray:
        geometries = np.array([stroke.geometry for stroke in strokes], object)
        planes = np.array([stroke.plane for stroke in strokes], int).reshape(-1, 2)
        codes = np.array([stroke.code for stroke in strokes], self.dtype)
        if self._stride > 1:
            # Boundary lines keep polygons visible that are narrower than a downsampled pixel.
            is_polygon = shapely.get_dimensions(geometries) == 2
            geometries = np.append(geometries, shapely.boundary(geometries[is_polygon]))
            planes = np.vstack([planes, planes[is_polygon]])
            codes = np.append(codes, codes[is_polygon])
        full_window = make_full_window(self._grid_shape)
        shapes = PixelShapes("strokes", geometries, planes, None, None, (), full_window)
        covered_shape = (*self.shape[:2], *(size * self._stride for size in self.shape[2:]))
        rasterizer = ShapeRasterizer.from_shapes(shapes, codes)
        return RasterizedArray(rasterizer, self.shape, covered_shape)


def _find_outer_boundary(mask: np.ndarray) -> np.ndarray:
    """Return the pixels outside ``mask`` that have a 4-connected neighbor inside it."""
    has_neighbor = np.zeros(mask.shape, bool)
    for pixels, neighbors in _NEIGHBOR_SLICE_PAIRS:
        has_neighbor[pixels] |= mask[neighbors]
    return has_neighbor & ~mask
