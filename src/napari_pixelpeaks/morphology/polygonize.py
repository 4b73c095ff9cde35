"""Convert a label image to a polygon coverage (no gaps or overlaps) of bounded vertex count."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import dask.array as da
import numpy as np
import shapely

from napari_pixelpeaks.execution.scheduler import compute_with_progress
from napari_pixelpeaks.limits import get_limits
from napari_pixelpeaks.morphology.cleanup import clean_labels
from napari_pixelpeaks.morphology.outlines import TRACING_STAGE, polygonize_planes
from napari_pixelpeaks.progress import report_progress
from napari_pixelpeaks.raster.geometry import Geometry
from napari_pixelpeaks.raster.windows import make_full_window

_MIN_CLEANED_REGION_CELLS = 16
_CLEANUP_CHUNK_SHAPE = (1, 1, 1024, 1024)


@dataclass(frozen=True, eq=False)
class PolygonCoverage:
    """Labels subsampled to a grid of square cells, from which the polygons are traced.

    The last cell of each row and column ends at the edge of the image.
    """

    grid_labels: np.ndarray
    """The TZYX label of each cell."""
    shape: tuple[int, ...]
    """The TZYX shape of the image."""
    grid_stride: int
    """The side of a cell, in pixels."""
    min_region_cells: int
    """Regions of fewer cells were merged into a neighbor. It is 0 if none was."""
    agreement: float
    """The fraction of the valid cells that have the class of the pixel that was sampled."""

    @classmethod
    def from_labels(cls, labels: da.Array) -> Self:
        """Return the finest coverage that `Limits` allows. That of a small image is exact.

        If there are too many vertices, the grid is cleaned, and then halved and cleaned repeatedly.
        """
        limits = get_limits()
        stride = math.ceil(math.sqrt(math.prod(labels.shape) / limits.max_polygon_grid_cells))
        centers = [slice(min(stride // 2, size - 1), None, stride) for size in labels.shape[2:]]
        sampled_labels = compute_with_progress(labels[:, :, *centers], "Labelling")
        grid_labels, min_region_cells = sampled_labels, 0
        while (
            _count_vertices(grid_labels) > limits.max_polygon_vertices
            and max(grid_labels.shape[2:]) > 1
        ):
            if min_region_cells:
                sampled_labels = sampled_labels[..., ::2, ::2]
                grid_labels = grid_labels[..., ::2, ::2]
                stride *= 2
            grid_labels, min_region_cells = _clean_planes(grid_labels), _MIN_CLEANED_REGION_CELLS
        changed_count = np.count_nonzero(grid_labels != sampled_labels)
        changed_fraction = changed_count / (np.count_nonzero(sampled_labels) or 1)
        agreement = round(float(1 - changed_fraction), 3)
        return cls(grid_labels, labels.shape, stride, min_region_cells, agreement)

    @property
    def tolerance(self) -> int:
        """The approximate distance, in pixels, by which an outline may differ from the labels."""
        return self.grid_stride if self.grid_stride > 1 or self.min_region_cells else 0

    @property
    def min_size(self) -> int:
        """The size in pixels below which a region may have no polygon."""
        return max(self.min_region_cells, 1) * self.grid_stride**2

    def iter_outlines(self) -> Iterator[tuple[int, int, int, shapely.MultiPolygon]]:
        """Yield (t, z, class code, outline), in (column, row) from the image's top left corner."""
        plane_indices = list(np.ndindex(self.shape[:2]))
        for traced_count, (t, z) in enumerate(plane_indices):
            report_progress(TRACING_STAGE, traced_count, len(plane_indices))
            codes, polygons = self._trace_plane(self.grid_labels[t, z])
            for code in np.unique(codes[codes > 0]).tolist():
                yield t, z, code, shapely.MultiPolygon(polygons[codes == code])

    def _trace_plane(self, plane: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the class code and the simplified polygon of each region, in image pixels.

        No data is traced too, so that only the edge of the image is left unsimplified.
        """
        planes = plane[None].astype(np.int32)
        codes, polygons = polygonize_planes(
            planes, np.ones(planes.shape, bool), make_full_window(self.grid_labels.shape)
        )
        grid_height, grid_width = plane.shape
        height, width = self.shape[2:]

        def scale_to_pixels(vertices: np.ndarray) -> np.ndarray:
            is_on_far_edge = vertices == (grid_width, grid_height)
            return np.where(is_on_far_edge, (width, height), vertices * self.grid_stride)

        polygons = shapely.transform(polygons, scale_to_pixels)
        if self.tolerance:
            polygons = shapely.coverage_simplify(polygons, self.tolerance, simplify_boundary=False)
        return codes, polygons


def _count_vertices(labels: np.ndarray) -> int:
    """Count one vertex for each border that meets a cell corner, unless it runs straight on."""
    top_left, top_right = labels[..., :-1, :-1], labels[..., :-1, 1:]
    bottom_left, bottom_right = labels[..., 1:, :-1], labels[..., 1:, 1:]
    vertical_borders = (top_left != top_right, bottom_left != bottom_right)
    horizontal_borders = (top_left != bottom_left, top_right != bottom_right)
    is_vertex = np.logical_or(*vertical_borders) & np.logical_or(*horizontal_borders)
    borders = (*vertical_borders, *horizontal_borders)
    return sum(int(np.count_nonzero(border & is_vertex)) for border in borders)


def _clean_planes(labels: np.ndarray) -> np.ndarray:
    """Remove the speckle from each YX plane of ``labels`` independently."""
    frames = labels.reshape(-1, 1, *labels.shape[2:])
    lazy_frames = da.from_array(frames, _CLEANUP_CHUNK_SHAPE, name=False)
    cleaned = clean_labels(lazy_frames, Geometry(), majority=1, min_size=_MIN_CLEANED_REGION_CELLS)
    return compute_with_progress(cleaned, "Cleaning").reshape(labels.shape)
