"""Neighborhood sums on the grids of the scales: from pixels, or assembled from block summaries."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from napari_pixelpeaks.execution.partial_array import BlockIndex
from napari_pixelpeaks.features.base import BlockSummary
from napari_pixelpeaks.features.feature_map import (
    FeatureMap,
    get_block_window,
    to_grid_window,
    to_pixel_window,
)
from napari_pixelpeaks.features.neighborhood.scales import NeighborhoodScale
from napari_pixelpeaks.features.neighborhood.statistics import NeighborhoodStatistics
from napari_pixelpeaks.features.padded_window import PaddedWindow, iter_row_strips
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.windows import (
    Stride,
    Window,
    compute_bounding_window,
    expand_window,
    get_window_origin,
    intersect_windows,
)


@dataclass(frozen=True, eq=False)
class PixelSummation:
    """Computes the sums of `NeighborhoodStatistics` from the pixels of one image."""

    statistics: NeighborhoodStatistics
    base_stride: Stride
    halo: tuple[int, ...]
    """The halo of the pixel embedding."""
    bounds: Window
    """The full window of the image."""

    def get_input_window(self, window: Window) -> Window:
        """Return the pixels that the sums over ``window`` depend on."""
        return expand_window(self._add_gradient_margin(window), self.halo, self.bounds)

    def compute_sum_pyramid(
        self, pixels: PaddedWindow, window: Window, scales: Sequence[NeighborhoodScale]
    ) -> list[FeatureMap]:
        """Return the sums over ``window`` for each scale. It must be aligned to all their grids."""
        stride = scales[0].stride
        embedding = self.statistics.embedding_without_denoising
        halo = embedding.compute_halo(pixels.image)
        sums = FeatureMap.allocate_empty(
            self.statistics.sum_count, stride, to_grid_window(window, stride)
        )
        for strip in iter_row_strips(window, stride, halo, embedding.strip_pixel_count):
            strip_sums = sums.crop_to_window(to_grid_window(strip, stride))
            core_window = self._add_gradient_margin(strip)
            patch = pixels.get_patch(core_window, halo)
            self.statistics.fill_sums(strip_sums, patch, core_window, self.base_stride)
        return _pool_to_scales(sums, scales)

    def _add_gradient_margin(self, window: Window) -> Window:
        return expand_window(window, (0, 0, *self.base_stride[2:]), self.bounds)


@dataclass(frozen=True, eq=False)
class CoarseSummarizer:
    """The `BlockSummarizer` of neighborhoods: a summary holds a block's sums at coarse scales.

    Scales whose grid cells are larger than a block are pooled after the summaries are assembled.
    """

    summation: PixelSummation
    scales: tuple[NeighborhoodScale, ...]
    """All the scales, fine and coarse."""
    first_coarse_scale: int
    block_shape: Stride

    def get_input_window(self, block_index: BlockIndex) -> Window:
        """Return the pixels that `summarize_block` reads."""
        return self.summation.get_input_window(self._get_block_window(block_index))

    def summarize_block(self, image: Image, block_index: BlockIndex) -> BlockSummary:
        """Return a block's sums at each coarse scale whose grid cells fit in a block."""
        # A block that spans an axis of the image holds a grid cell of any size along it.
        max_stride = [
            size if size < bound.stop else math.inf
            for size, bound in zip(self.block_shape, self.summation.bounds, strict=True)
        ]
        scales = [
            scale
            for scale in self.scales
            if all(map(operator.le, scale.stride, max_stride, strict=True))
        ]
        pixels = PaddedWindow(image, self.get_input_window(block_index))
        window = self._get_block_window(block_index)
        return self.summation.compute_sum_pyramid(pixels, window, scales)[self.first_coarse_scale :]

    def get_block_indices(self, source_windows: Sequence[Window]) -> list[BlockIndex]:
        """Return the blocks that `assemble_sums` needs for ``source_windows``."""
        covered_window = compute_aligned_window(
            source_windows, self.scales[-1].stride, self.summation.bounds
        )
        spans = to_grid_window(covered_window, self.block_shape)
        return list(itertools.product(*(range(span.start, span.stop) for span in spans)))

    def assemble_sums(
        self, summaries: Sequence[BlockSummary], source_windows: Sequence[Window]
    ) -> list[FeatureMap]:
        """Return the sums at the widest scales, one scale for each pixel window given."""
        scales = self.scales[self.first_coarse_scale :]
        first_level = len(scales) - len(source_windows)
        last_summary_level = len(summaries[0]) - 1
        finest_sums = [summary[0] for summary in summaries]
        block_starts = np.array([get_window_origin(sums.window) for sums in finest_sums])
        block_stops = block_starts + [sums.values.shape[1:] for sums in finest_sums]

        def assemble_level(level: int, window: Window) -> FeatureMap:
            stride = scales[level].stride
            sums = FeatureMap.allocate_empty(
                self.summation.statistics.sum_count, stride, to_grid_window(window, stride)
            )
            finest_window = to_grid_window(window, scales[0].stride)
            starts, stops = get_window_origin(finest_window), [span.stop for span in finest_window]
            is_overlapping = ((block_starts < stops) & (block_stops > starts)).all(axis=1)
            for summary in itertools.compress(summaries, is_overlapping):
                overlap = intersect_windows(summary[level].window, sums.window)
                block_values = summary[level].crop_to_window(overlap).values
                sums.crop_to_window(overlap).values[...] = block_values
            return sums

        assembled_sums = [
            assemble_level(level, source_windows[level - first_level])
            for level in range(first_level, last_summary_level)
        ]
        pooled_window = compute_aligned_window(
            source_windows[max(0, last_summary_level - first_level) :],
            scales[-1].stride,
            self.summation.bounds,
        )
        pooled_sums = _pool_to_scales(
            assemble_level(last_summary_level, pooled_window), scales[last_summary_level:]
        )
        return [*assembled_sums, *pooled_sums[max(0, first_level - last_summary_level) :]]

    def _get_block_window(self, block_index: BlockIndex) -> Window:
        return get_block_window(block_index, self.block_shape, self.summation.bounds)


def compute_aligned_window(windows: Sequence[Window], stride: Stride, bounds: Window) -> Window:
    """Return the bounding window of ``windows``, expanded to whole grid cells of ``stride``."""
    bounding_window = functools.reduce(compute_bounding_window, windows)
    return to_pixel_window(to_grid_window(bounding_window, stride), stride, bounds)


def _pool_to_scales(sums: FeatureMap, scales: Sequence[NeighborhoodScale]) -> list[FeatureMap]:
    """Pool ``sums`` to the grid of each scale in turn."""
    pyramid = []
    for scale in scales:
        sums = sums.pool_to_stride(scale.stride)
        pyramid.append(sums)
    return pyramid
