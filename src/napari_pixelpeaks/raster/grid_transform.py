"""The mapping from one pixel grid to another, and the lazy array that warps along it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import override

import numpy as np

from napari_pixelpeaks.raster.array_views import (
    MAX_SOURCE_PIXELS,
    AxisSampling,
    read_window_in_halves,
)
from napari_pixelpeaks.raster.image import ArrayLike, Image, read_window
from napari_pixelpeaks.raster.lazy_arrays import LazyArray
from napari_pixelpeaks.raster.reprojection import Reprojection
from napari_pixelpeaks.raster.windows import GRID_AXES, Window, get_window_shape

_MAX_SKEW_PIXELS = 0.01
_PROBES_PER_SIDE = 17
_MAX_WARPED_PIXELS_PER_READ = 1 << 18


@dataclass(frozen=True, eq=False)
class GridTransform:
    """A mapping from positions in a target grid to positions in a source grid.

    Positions are in pixels, measured from the outer corner of the first pixel.
    """

    axes: str
    """The axes that it maps, in TZYX order."""
    source_shape: tuple[int, ...]
    target_shape: tuple[int, ...]
    mapping: np.ndarray | Reprojection
    """A homogeneous affine matrix, or a `Reprojection` between maps that no matrix relates."""

    @property
    def axis_samplings(self) -> dict[str, AxisSampling] | None:
        """The scale and offset of each axis, or None if the mapping is not separable."""
        matrix = self.mapping
        if isinstance(matrix, Reprojection):
            return None
        steps, starts = np.diag(matrix)[:-1], matrix[:-1, -1]
        skew_pixels = np.abs(matrix[:-1, :-1] - np.diag(steps)) @ self.target_shape
        if skew_pixels.max() > _MAX_SKEW_PIXELS:
            return None
        samplings = map(AxisSampling, steps.tolist(), starts.tolist(), strict=True)
        return dict(zip(self.axes, samplings, strict=True))

    @property
    def scale_factor(self) -> float:
        """The median width of a target pixel, in source pixels."""
        probe_distances = np.linalg.norm(np.diff(self._transform_probes(), axis=-1), axis=0)
        row_lengths = probe_distances[np.isfinite(probe_distances)] * (_PROBES_PER_SIDE - 1)
        return float(np.median(row_lengths)) / self.target_shape[-1] if row_lengths.size else 1.0

    @property
    def has_overlap(self) -> bool:
        """Whether the bounding box of the target intersects the source."""
        probes = self._transform_probes().reshape(len(self.axes), -1)
        probes = probes[:, np.isfinite(probes).all(axis=0)]
        minima, maxima = probes.min(axis=1, initial=np.inf), probes.max(axis=1, initial=-np.inf)
        return bool(np.all((maxima > 0) & (minima < self.source_shape)))

    @property
    def covers_target(self) -> bool:
        """Whether every target pixel is inside the source. False if it is not separable."""
        samplings = self.axis_samplings
        if samplings is None:
            return False
        for sampling, source_size, target_size in zip(
            samplings.values(), self.source_shape, self.target_shape, strict=True
        ):
            indices = sampling.compute_source_indices(slice(0, target_size))
            if indices.min() < 0 or indices.max() >= source_size:
                return False
        return True

    def transform_window(self, window: Window) -> np.ndarray:
        """Return the (axes, *window shape) source positions of a target window's pixel centers."""
        if isinstance(self.mapping, Reprojection):
            return self.mapping.transform_window(*window)
        return self._transform_mesh([np.arange(span.start, span.stop) + 0.5 for span in window])

    def rescale_to_levels(self, source_level: Image, target_level: Image) -> GridTransform:
        """Return the equivalent transform between other pyramid levels of the two images."""
        source_shape = get_axis_sizes(source_level, self.axes)
        target_shape = get_axis_sizes(target_level, self.axes)
        source_factors = np.divide(self.source_shape, source_shape).tolist()
        target_factors = np.divide(self.target_shape, target_shape).tolist()
        mapping = self.mapping
        if isinstance(mapping, Reprojection):
            mapping = mapping._replace(
                source=mapping.source.scale_spacing([1, 1, *source_factors]),
                target=mapping.target.scale_spacing([1, 1, *target_factors]),
            )
        else:
            source_scaling = np.diag([*source_factors, 1])
            mapping = solve_grid_matrix(source_scaling, mapping @ np.diag([*target_factors, 1]))
        return GridTransform(self.axes, source_shape, target_shape, mapping)

    def _transform_probes(self) -> np.ndarray:
        """Return the source positions of a regular grid of probes that spans the target."""
        return self._transform_mesh(
            [np.linspace(0, size, _PROBES_PER_SIDE) for size in self.target_shape]
        )

    def _transform_mesh(self, axis_positions: Sequence[np.ndarray]) -> np.ndarray:
        """Return the (axes, ...) source positions of the Cartesian product of `axis_positions`."""
        mesh = np.ix_(*axis_positions)
        if isinstance(self.mapping, Reprojection):
            return self.mapping.transform_points(*mesh)
        return np.stack(
            [
                sum(map(np.multiply, row[:-1], mesh, strict=True), start=row[-1])
                for row in self.mapping[:-1]
            ]
        )


class WarpedArray(LazyArray):
    """`source` with its last axes resampled by nearest neighbor to the target of `transform`.

    It serves transforms that are not separable. Pixels outside `source` are 0.
    """

    def __init__(self, source: ArrayLike, transform: GridTransform):
        self._source = source
        self._transform = transform
        self._leading_axis_count = len(source.shape) - len(transform.axes)
        leading_shape = source.shape[: self._leading_axis_count]
        super().__init__(leading_shape + transform.target_shape, source.dtype)

    @override
    def read_window(self, window: Window) -> np.ndarray:
        leading_window = window[: self._leading_axis_count]
        target_window = window[self._leading_axis_count :]
        target_shape = get_window_shape(target_window)
        longest_axis = self._leading_axis_count + int(np.argmax(target_shape))
        if math.prod(target_shape) > _MAX_WARPED_PIXELS_PER_READ:
            return read_window_in_halves(self.read_window, window, longest_axis)

        positions = self._transform.transform_window(target_window)
        is_inside = np.ones(target_shape, bool)
        for axis_positions, size in zip(positions, self._transform.source_shape, strict=True):
            is_inside &= (axis_positions >= 0) & (axis_positions < size)
        if not is_inside.any():
            return np.zeros(get_window_shape(window), self.dtype)

        indices = [axis_positions[is_inside].astype(np.intp) for axis_positions in positions]
        source_window = tuple(slice(int(index.min()), int(index.max()) + 1) for index in indices)
        if math.prod(get_window_shape(source_window)) > MAX_SOURCE_PIXELS:
            return read_window_in_halves(self.read_window, window, longest_axis)

        block = read_window(self._source, (*leading_window, *source_window))
        block_indices = (
            index - span.start for index, span in zip(indices, source_window, strict=True)
        )
        values = np.zeros(get_window_shape(window), block.dtype)
        values[..., is_inside] = block[..., *block_indices]
        return values


def solve_grid_matrix(source_to_world: np.ndarray, target_to_world: np.ndarray) -> np.ndarray:
    """Return the target-to-source matrix, rounded so that coincident grids coincide exactly."""
    return np.linalg.solve(source_to_world, target_to_world).round(9)


def get_axis_sizes(image: Image, axes: str) -> tuple[int, ...]:
    """Return the size of `image` along each of `axes`, with 1 for an axis that it lacks."""
    return tuple(image.grid_shape[GRID_AXES.index(axis)] for axis in axes)
