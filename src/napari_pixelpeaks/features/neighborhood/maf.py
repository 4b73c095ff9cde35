"""The unsupervised neighborhood embedding: maximum autocorrelation factors (MAF).

MAF finds the directions that vary much between regions and little within one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self, override

import numpy as np

from napari_pixelpeaks.features.base import PredictFunction
from napari_pixelpeaks.features.feature_map import FeatureMap, to_grid_window, upscale_window
from napari_pixelpeaks.features.neighborhood.embedding import NeighborhoodEmbedding, StripIterator
from napari_pixelpeaks.features.neighborhood.statistics import (
    AffineProjection,
    NeighborhoodStatistics,
)
from napari_pixelpeaks.features.padded_window import PaddedWindow, iter_row_strips
from napari_pixelpeaks.features.pixel.embedding import compute_strip_pixel_count
from napari_pixelpeaks.kernels import simd
from napari_pixelpeaks.kernels.buffers import INVALID_POINT, allocate_points
from napari_pixelpeaks.kernels.jit import compile_kernel, inline_kernel
from napari_pixelpeaks.kernels.simd import LANE_COUNT, Vector, get_lane_indices
from napari_pixelpeaks.raster.windows import Stride, Window, get_window_shape, to_relative_window
from napari_pixelpeaks.validation import require_consistent

_WITHIN_REGION_QUANTILE = 0.8
"""Differences up to this quantile of their norms are assumed not to cross a region boundary."""
_NOISE_SHRINKAGE = 0.5
"""This fraction of the mean noise variance is added to that of every direction."""
_MAX_COMPONENT_COUNT = 6
_MIN_RELATIVE_VARIANCE = 1e-4
"""A component with less than this fraction of the leading one's variance is dropped."""
_MIN_SQUARED_DISTANCE = 1e-4
"""Added to the median squared distances, which are divisors."""
_WHITENING_POWER = 0.25
"""At 0 the components keep their variances, and at 1 all have the same."""
_TRANSITION_PENALTY = np.float32(0.5)
"""Above 0.25, so that midway between two regions either side scores better than their blend."""
_MAX_PREDICTION_STRIDE = (1, 2, 2, 2)
"""The pixels that share one point. A point per pixel would double the cost of prediction."""
_NO_HALO = (0, 0, 0, 0)


@dataclass(frozen=True, eq=False)
class MafEmbedding(NeighborhoodEmbedding):
    """A point is the MAF projection of the widest scale, with its edges sharpened by finer scales.

    A wide window across a boundary resembles neither region. So, as in side window filtering, each
    finer scale replaces a point by the neighbor on the side that its smaller window resembles.
    """

    fusion_margin: ClassVar[int] = 3
    """The distance to those neighbors, in grid cells of each scale."""

    basis: np.ndarray
    """(components, features) float32."""
    offsets: np.ndarray
    """(components,) float32."""
    median_squared_distances: np.ndarray
    """For each scale but the widest, between its projection and that of the widest."""

    def __post_init__(self) -> None:
        expected_shape = (len(self.offsets), self.statistics.feature_count)
        require_consistent(self.basis.shape == expected_shape, "the basis")
        require_consistent(len(self.median_squared_distances) == len(self.sigmas) - 1, "the scales")
        require_consistent((self.median_squared_distances > 0).all(), "the scales")

    @classmethod
    def from_samples(
        cls,
        statistics: NeighborhoodStatistics,
        sigmas: tuple[float, ...],
        features: np.ndarray,
        differences: np.ndarray,
        multiscale_features: np.ndarray,
    ) -> Self:
        """Fit the embedding.

        Parameters
        ----------
        features
            (features, n): the widest scale at sampled pixels.
        differences
            (features, n): the difference from those to the features a short distance away.
        multiscale_features
            (scales, features, m): every scale at other sampled pixels.
        """
        center = features.mean(axis=1, dtype=float)
        basis = _compute_maf_basis(features - center[:, None], differences)
        scale_differences = multiscale_features[:-1] - multiscale_features[-1]
        squared_distances = ((basis @ scale_differences) ** 2).sum(axis=1)
        medians = np.median(squared_distances, axis=1) + _MIN_SQUARED_DISTANCE
        return cls(
            statistics,
            sigmas,
            basis=basis.astype(np.float32, "C"),
            offsets=(-basis @ center).astype(np.float32, "C"),
            median_squared_distances=medians.astype(np.float32, "C"),
        )

    @property
    @override
    def dimension_count(self) -> int:
        return len(self.basis)

    @override
    def get_projection(self, scale_index: int) -> AffineProjection:
        return AffineProjection(self.basis, self.offsets)

    def project_features(self, features: FeatureMap) -> FeatureMap:
        """Project a map that was extracted before the embedding was fitted."""
        values = np.einsum("kf,f...->...k", self.basis, features.values) + self.offsets
        return FeatureMap.from_values(np.moveaxis(values, -1, 0), features.stride, features.window)

    @override
    def fuse_scale(self, fused: FeatureMap, projected: FeatureMap, scale_index: int) -> FeatureMap:
        stride, window = projected.stride, projected.window
        points = fused.upsample_to_stride(stride, window)
        precision = 1 / float(self.median_squared_distances[scale_index])
        for axis in (1, 2, 3):
            if stride[axis] == 1:
                continue
            steps = tuple(self.fusion_margin if other == axis else 0 for other in (1, 2, 3))
            filtered = FeatureMap.allocate_empty(self.dimension_count, stride, window)
            _filter_side_windows(points.values, projected.values, steps, precision, filtered.values)
            points = filtered
        return points

    @override
    def iter_predictions(
        self,
        predict_function: PredictFunction,
        projected_maps: Sequence[FeatureMap],
        pixels: PaddedWindow,
        window: Window,
        base_stride: Stride,
    ) -> StripIterator:
        fused = self.fuse_scales(projected_maps)
        stride = tuple(map(min, _MAX_PREDICTION_STRIDE, base_stride, strict=True))
        strip_pixel_count = 2 * compute_strip_pixel_count(self.dimension_count)
        for strip in iter_row_strips(window, stride, _NO_HALO, strip_pixel_count):
            grid_window = to_grid_window(strip, stride)
            grid_points = fused.upsample_to_stride(stride, grid_window).values
            point_count = grid_points[0].size
            # At least one invalid point follows the real ones. Its output is the no-data value.
            points = allocate_points(self.dimension_count, point_count + 1)
            points[:, :point_count].reshape(grid_points.shape)[...] = grid_points
            points[0, point_count:] = INVALID_POINT
            points[1:, point_count:] = 0
            outputs = predict_function(points)

            grid_shape = (*outputs.shape[:-1], *get_window_shape(grid_window))
            values = _upsample_nearest(outputs[..., :point_count].reshape(grid_shape), stride)
            t, z, y, x = to_relative_window(strip, upscale_window(grid_window, stride))
            values = values[..., t, z, y, x]
            valid_mask = pixels.get_patch(strip, _NO_HALO).valid_mask
            if valid_mask is not None:
                nodata_value = outputs[..., point_count, None, None, None, None]
                np.copyto(values, nodata_value, where=~valid_mask)
            yield strip, values


def compute_whitening_matrix(differences: np.ndarray) -> np.ndarray:
    """Return the matrix that whitens the within-region part of (features, n) ``differences``."""
    squared_norms = (differences**2).sum(axis=0)
    is_within_region = squared_norms <= np.quantile(squared_norms, _WITHIN_REGION_QUANTILE)
    noise = differences[:, is_within_region].astype(float)
    variances, axes = np.linalg.eigh(noise @ noise.T)
    return axes.T / np.sqrt(variances + (_NOISE_SHRINKAGE * variances.mean() or 1))[:, None]


def _compute_maf_basis(centered_features: np.ndarray, differences: np.ndarray) -> np.ndarray:
    """Return the leading (components, features) factors, scaled to a total variance of 1."""
    whitening = compute_whitening_matrix(differences)
    whitened = whitening @ centered_features
    variances, eigenvectors = np.linalg.eigh(whitened @ whitened.T / whitened.shape[1])
    variances = variances[::-1][:_MAX_COMPONENT_COUNT]
    axes = eigenvectors.T[::-1][:_MAX_COMPONENT_COUNT] @ whitening
    if variances[0] <= 0:
        return np.zeros_like(axes[:1])
    is_significant = variances > _MIN_RELATIVE_VARIANCE * variances[0]
    variances, axes = variances[is_significant], axes[is_significant]
    weights = variances ** (-_WHITENING_POWER / 2)
    # The sign of an eigenvector is arbitrary, so make its largest entry positive.
    signs = np.sign(axes[np.arange(len(axes)), np.abs(axes).argmax(axis=1)])
    return (signs * weights / np.sqrt(weights**2 @ variances))[:, None] * axes


def _upsample_nearest(values: np.ndarray, stride: Stride) -> np.ndarray:
    """Repeat (..., Z, Y, X) ``values`` by ``stride``."""
    # `repeat` is slow along the last axis.
    values = np.stack([values] * stride[3], axis=-1).reshape(*values.shape[:-1], -1)
    for axis in (-2, -3):
        if stride[axis] > 1:
            values = values.repeat(stride[axis], axis)
    return values


@compile_kernel
def _filter_side_windows(
    points: np.ndarray,
    guide: np.ndarray,
    steps: tuple[int, ...],
    precision: float,
    filtered: np.ndarray,
) -> None:
    """Average each point with its two neighbors at ZYX offsets ``-steps`` and ``+steps``.

    The weights fall with the squared distance from ``guide``, times ``precision``. If the two
    neighbors differ, the center lies on a transition between regions, and is penalized.
    """
    z_step, y_step, x_step = steps
    depth, height, width = points.shape[2:]
    for t, z, y in np.ndindex(points.shape[1:4]):
        # A neighbor that is out of bounds is replaced by the center.
        previous_z = z - z_step if z >= z_step else z
        next_z = z + z_step if z < depth - z_step else z
        previous_y = y - y_step if y >= y_step else y
        next_y = y + y_step if y < height - y_step else y
        for x in range(0, width, LANE_COUNT):
            has_previous = get_lane_indices() >= x_step - x
            has_next = get_lane_indices() < width - x_step - x
            previous_cost = center_cost = next_cost = simd.broadcast(0)
            for channel in range(len(points)):
                center = simd.load(points, (channel, t, z, y, x))
                target = simd.load(guide, (channel, t, z, y, x))
                shifted = simd.load(points, (channel, t, previous_z, previous_y, x - x_step))
                previous_value = simd.where(has_previous, shifted, center)
                shifted = simd.load(points, (channel, t, next_z, next_y, x + x_step))
                next_value = simd.where(has_next, shifted, center)
                previous_cost = previous_cost + _square_lanes(previous_value - target)
                next_cost = next_cost + _square_lanes(next_value - target)
                center_cost = center_cost + _square_lanes(center - target)
                transition = _square_lanes(next_value - previous_value)
                center_cost = center_cost + transition * _TRANSITION_PENALTY
            previous_weight = _compute_similarity(previous_cost * precision)
            next_weight = _compute_similarity(next_cost * precision)
            center_weight = _compute_similarity(center_cost * precision)
            inverse_total = 1 / (previous_weight + next_weight + center_weight)
            for channel in range(len(points)):
                center = simd.load(points, (channel, t, z, y, x))
                shifted = simd.load(points, (channel, t, previous_z, previous_y, x - x_step))
                previous_offset = simd.where(has_previous, shifted, center) - center
                shifted = simd.load(points, (channel, t, next_z, next_y, x + x_step))
                next_offset = simd.where(has_next, shifted, center) - center
                offset = previous_weight * previous_offset + next_weight * next_offset
                simd.store(filtered, (channel, t, z, y, x), center + inverse_total * offset)


@inline_kernel
def _compute_similarity(cost: Vector) -> Vector:
    """Evaluate a Student's t kernel: close to ``exp(-cost)``, but cheaper and never 0."""
    eighth_root = 8 / simd.minimum(8 + cost, 1e5)
    return _square_lanes(_square_lanes(_square_lanes(eighth_root)))


@inline_kernel
def _square_lanes(value: Vector) -> Vector:
    return value * value
