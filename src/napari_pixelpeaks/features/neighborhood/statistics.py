"""The statistics that describe a neighborhood: its mean point, cluster histogram and contrast."""

import functools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from napari_pixelpeaks.features.base import PredictFunction
from napari_pixelpeaks.features.feature_map import FeatureMap, compute_stride_ratios, to_grid_window
from napari_pixelpeaks.features.neighborhood.kernels import (
    CONTRAST_SUM_COUNT,
    compute_base_grid,
    compute_projected_features,
    sum_base_grid,
)
from napari_pixelpeaks.features.neighborhood.scales import NeighborhoodScale
from napari_pixelpeaks.features.pixel.embedding import PixelEmbedding
from napari_pixelpeaks.kernels.buffers import allocate_points
from napari_pixelpeaks.kernels.simd import LANE_COUNT
from napari_pixelpeaks.raster.patches import Patch
from napari_pixelpeaks.raster.windows import (
    Stride,
    Window,
    get_window_origin,
    get_window_shape,
    to_relative_window,
)
from napari_pixelpeaks.validation import require_consistent


class Quantizer(Protocol):
    """Assigns pixel points to clusters, which serve as the codebook of a bag-of-words histogram."""

    @property
    def cluster_count(self) -> int:
        """The highest cluster id. Ids start at 1."""

    def make_predict_function(self, labels: np.ndarray) -> PredictFunction:
        """Return a function that gives each point the entry of ``labels`` for its cluster."""


class AffineProjection(NamedTuple):
    """The map ``weights @ features + offsets``, in float32."""

    weights: np.ndarray
    offsets: np.ndarray


@dataclass(frozen=True, eq=False)
class NeighborhoodStatistics:
    """Defines sums that are additive over any area, and the features that are derived from them."""

    embedding: PixelEmbedding
    quantizer: Quantizer
    cluster_groups: np.ndarray
    """The group of each pixel cluster, from 1. The histogram has one bin per group."""

    def __post_init__(self) -> None:
        group_ids = np.unique(self.cluster_groups)
        is_consecutive = np.array_equal(group_ids, np.arange(1, len(group_ids) + 1))
        has_all_clusters = len(self.cluster_groups) == self.cluster_count
        require_consistent(has_all_clusters and is_consecutive, "the groups")

    @property
    def cluster_count(self) -> int:
        """The number of pixel clusters."""
        return self.quantizer.cluster_count

    @property
    def sum_count(self) -> int:
        """The number of channels in a map of sums."""
        group_count = int(self.cluster_groups.max())
        return 1 + self.embedding.dimension_count + group_count + CONTRAST_SUM_COUNT

    @property
    def feature_count(self) -> int:
        """The number of features per scale. The pixel count and one contrast sum give none."""
        return self.sum_count - 2

    @functools.cached_property
    def embedding_without_denoising(self) -> PixelEmbedding:
        """The embedding for the sums. Denoising is slow, and means are smooth anyway."""
        return replace(self.embedding, noise_thresholds=np.empty(0, np.float32))

    def predict_clusters(self, points: np.ndarray) -> np.ndarray:
        """Return the uint16 cluster id of each padded pixel point, or 0 if it is invalid."""
        return self._cluster_function(points)

    def fill_sums(
        self, sums: FeatureMap, patch: Patch, core_window: Window, base_stride: Stride
    ) -> None:
        """Fill ``sums``, a strip of complete rows, from ``patch``.

        ``core_window`` is the core of ``patch`` in image coordinates. It extends one base grid
        cell beyond ``sums`` along Y and X, where the image allows.
        """
        embedded = self.embedding_without_denoising.embed_patch(patch)
        points = embedded.reshape_to_core(embedded.points)

        ratios = compute_stride_ratios(sums.stride, base_stride)
        base_window = to_grid_window(core_window, base_stride)
        frame_count, plane_count, *_ = get_window_shape(base_window)
        height, width = np.multiply(sums.values.shape[3:], ratios[2:]).tolist()
        grid_shape = (frame_count, plane_count, height + 2, width + 2)
        first_row, first_column = (
            1 + base_window[axis].start - sums.window[axis].start * ratios[axis] for axis in (2, 3)
        )
        plane_offset = first_row * grid_shape[3] + first_column

        channel_count = self.embedding.dimension_count + 2
        base_grid = allocate_points(channel_count, math.prod(grid_shape) + 2 * LANE_COUNT)
        base_grid[...] = 0
        row_buffer = allocate_points(channel_count, points.shape[-1])
        compute_base_grid(points, base_stride, grid_shape, plane_offset, row_buffer, base_grid)

        groups = self._group_function(base_grid[:-2]).astype(np.float32)
        row_buffer = allocate_points(len(sums.values), width)
        sum_base_grid(base_grid, groups, grid_shape, ratios, row_buffer, sums.values)

    def compute_features(
        self,
        sums: FeatureMap,
        scale: NeighborhoodScale,
        grid_window: Window,
        projection: AffineProjection | None = None,
    ) -> FeatureMap:
        """Return the features of ``grid_window``, or their projection, from sums on that grid."""
        weights, offsets = projection or self._identity_projection
        blur_kernels = scale.blur_kernels
        features = FeatureMap.allocate_empty(len(weights), sums.stride, grid_window)
        row_length = features.values.shape[-1] + len(blur_kernels[2]) + LANE_COUNT
        compute_projected_features(
            sums.values,
            get_window_origin(to_relative_window(grid_window, sums.window)),
            blur_kernels,
            self.embedding.dimension_count,
            weights,
            offsets,
            allocate_points(len(sums.values), row_length),
            features.values,
        )
        return features

    @functools.cached_property
    def _cluster_function(self) -> PredictFunction:
        return self.quantizer.make_predict_function(np.arange(1, self.cluster_count + 1))

    @functools.cached_property
    def _group_function(self) -> PredictFunction:
        return self.quantizer.make_predict_function(self.cluster_groups)

    @functools.cached_property
    def _identity_projection(self) -> AffineProjection:
        size = self.feature_count
        return AffineProjection(np.eye(size, dtype=np.float32), np.zeros(size, np.float32))
