"""Neighborhood features of any window of an image, at a cost that is independent of the radius.

Fine scales are summed from the window's pixels and a small halo. Coarse scales are assembled from
block summaries, each of which is computed once for all the windows around it.
"""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from napari_pixelpeaks.features.base import BlockSummary, FeaturePyramid, SummaryKey
from napari_pixelpeaks.features.neighborhood.scales import (
    NeighborhoodScale,
    compute_base_stride,
    compute_required_grid_windows,
)
from napari_pixelpeaks.features.neighborhood.statistics import (
    AffineProjection,
    NeighborhoodStatistics,
)
from napari_pixelpeaks.features.neighborhood.summation import (
    CoarseSummarizer,
    PixelSummation,
    compute_aligned_window,
)
from napari_pixelpeaks.features.padded_window import PaddedWindow
from napari_pixelpeaks.limits import get_limits
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.windows import Stride, Window, get_window_shape, make_full_window

_SMALL_BLOCK_DIVISOR = 8
"""Summaries for scattered windows, and batches of small frames, use blocks this much smaller."""


class _Dependencies(NamedTuple):
    """The windows that the features of one window are computed from."""

    grid_windows: list[Window]
    """The extent of the features at each scale, in grid cells."""
    fine_window: Window | None
    """The pixels that are summed for all the fine scales, or None if there is no such scale."""
    coarse_windows: list[Window]
    """The pixels whose sums each coarse scale needs."""


@dataclass(frozen=True, eq=False)
class NeighborhoodExtractor:
    """The `FeatureExtractor` for neighborhoods. Create one with `from_image`."""

    summation: PixelSummation
    summarizer: CoarseSummarizer
    scales: tuple[NeighborhoodScale, ...]
    """The scales to extract, finest first."""
    fine_scale_count: int
    """The number of leading ``scales`` that are summed from pixels."""
    fusion_margin: int
    """The extra grid cells that fusing the scales reads on each side."""
    block_shape: Stride
    """The largest window to extract at once."""
    block_pixel_count: float
    """The pixel budget of such a window, from `Limits.neighborhood_block_bytes`."""
    projections: tuple[AffineProjection, ...] | None = None
    """One per scale, applied on that scale's grid, so that only their outputs are upsampled."""

    @classmethod
    def from_image(
        cls,
        image: Image,
        statistics: NeighborhoodStatistics,
        sigmas: Sequence[float],
        *,
        fusion_margin: int = 0,
        downsampling_factor: float = 1,
    ) -> Self:
        """Plan the scales and blocks for ``image``.

        ``sigmas`` are in fitted pixels. They are converted by the physical pixel sizes if both are
        known and differ, and otherwise divided by ``downsampling_factor``.
        """
        zoom = statistics.embedding.features.compute_zoom(image)
        if zoom == 1:
            zoom = 1 / downsampling_factor
        base_stride = compute_base_stride(zoom, image)
        scales = tuple(
            NeighborhoodScale.from_sigma(sigma * zoom, base_stride, image) for sigma in sigmas
        )
        fine_scale_count = sum(not scale.is_coarse for scale in scales)

        finest_stride = scales[0].stride if scales else base_stride
        raw_bytes_per_pixel = len(image.channels) * image.dtype.itemsize
        sum_bytes_per_pixel = 4 * statistics.feature_count / math.prod(finest_stride)
        bytes_per_pixel = max(raw_bytes_per_pixel / 2, sum_bytes_per_pixel)
        pixel_count = get_limits().neighborhood_block_bytes / bytes_per_pixel
        alignment = _get_block_alignment(scales[fine_scale_count:], base_stride)
        block_shape = _grow_block_shape(alignment, pixel_count, image)
        summary_shape = _grow_block_shape(alignment, pixel_count / _SMALL_BLOCK_DIVISOR, image)

        halo = statistics.embedding.compute_halo(image)
        summation = PixelSummation(
            statistics, base_stride, halo, make_full_window(image.grid_shape)
        )
        summarizer = CoarseSummarizer(summation, scales, fine_scale_count, summary_shape)
        return cls(
            summation, summarizer, scales, fine_scale_count, fusion_margin, block_shape, pixel_count
        )

    def get_input_window(self, window: Window) -> Window | None:
        """Return the pixels that the fine scales of ``window`` depend on, if there are any."""
        fine_window = self._find_dependencies(window).fine_window
        return self.summation.get_input_window(fine_window) if fine_window else None

    def get_summary_keys(self, window: Window) -> list[SummaryKey]:
        """Return the block summaries that the coarse scales of ``window`` depend on."""
        coarse_windows = self._find_dependencies(window).coarse_windows
        if not coarse_windows:
            return []
        block_indices = self.summarizer.get_block_indices(coarse_windows)
        return [SummaryKey(self.summarizer, block_index) for block_index in block_indices]

    def extract_features(
        self, pixels: PaddedWindow | None, window: Window, summaries: Sequence[BlockSummary]
    ) -> FeaturePyramid:
        """Compute the features of ``window``, over the extents that `get_grid_windows` gives.

        ``summaries`` may include blocks that ``window`` does not need.
        """
        grid_windows, fine_window, coarse_windows = self._find_dependencies(window)
        sum_maps = []
        if fine_window:
            assert pixels is not None
            # Sums always start at the finest scale, so that they do not depend on `select_scales`.
            skipped_count = len(self.summarizer.scales) - len(self.scales)
            summed_scales = self.summarizer.scales[: skipped_count + self.fine_scale_count]
            pyramid = self.summation.compute_sum_pyramid(pixels, fine_window, summed_scales)
            sum_maps += pyramid[skipped_count:]
        if coarse_windows:
            sum_maps += self.summarizer.assemble_sums(summaries, coarse_windows)
        projections = self.projections or (None,) * len(self.scales)
        compute_features = self.summation.statistics.compute_features
        feature_maps = list(
            map(compute_features, sum_maps, self.scales, grid_windows, projections, strict=True)
        )
        valid_counts = [sums._replace(values=sums.values[:1]) for sums in sum_maps]
        return FeaturePyramid(feature_maps, valid_counts)

    def get_grid_windows(self, window: Window) -> list[Window]:
        """Return the extent of each scale's features for ``window``, in grid cells."""
        return compute_required_grid_windows(
            window, self.scales, self.fusion_margin, self.summation.bounds
        )

    def estimate_cost(self, window: Window) -> int:
        """Return the number of pixels whose sums `extract_features` processes for ``window``."""
        _, fine_window, coarse_windows = self._find_dependencies(window)
        return math.prod(get_window_shape(fine_window or coarse_windows[0]))

    def compute_block_shape(self, pixel_count: float, image: Image) -> Stride:
        """Return an aligned block shape of at most about ``pixel_count`` pixels."""
        coarse_scales = self.scales[self.fine_scale_count :]
        alignment = _get_block_alignment(coarse_scales, self.summation.base_stride)
        return _grow_block_shape(alignment, pixel_count, image)

    def select_scales(self, scale_count: int) -> Self:
        """Return an extractor of the widest ``scale_count`` scales, with the same summaries."""
        start = max(0, len(self.scales) - scale_count)
        return replace(
            self,
            scales=self.scales[start:],
            fine_scale_count=max(0, self.fine_scale_count - start),
            projections=self.projections and self.projections[start:],
        )

    def with_summary_block_shape(self, block_shape: Stride) -> Self:
        """Return an extractor whose block summaries cover blocks of ``block_shape``."""
        return replace(self, summarizer=replace(self.summarizer, block_shape=block_shape))

    def optimize_for_full_image(self, image: Image) -> Self:
        """Return an extractor for a pass over all of ``image``.

        If a frame fits in one block, every scale is summed from pixels, with no block summaries,
        and small frames are batched.
        """
        frame_shape = image.grid_shape[1:]
        if any(map(operator.lt, self.block_shape[1:], frame_shape, strict=True)):
            return self
        frame_count = int(self.block_pixel_count / _SMALL_BLOCK_DIVISOR / math.prod(frame_shape))
        block_shape = (max(1, frame_count), *self.block_shape[1:])
        return replace(self, fine_scale_count=len(self.scales), block_shape=block_shape)

    def _find_dependencies(self, window: Window) -> _Dependencies:
        """Return the extent of each scale for ``window``, and the pixels that its blur sums."""
        bounds, fine_count = self.summation.bounds, self.fine_scale_count
        grid_windows = self.get_grid_windows(window)
        source_windows = [
            scale.compute_source_window(grid_window, bounds)
            for scale, grid_window in zip(self.scales, grid_windows, strict=True)
        ]
        fine_window = None
        if fine_count:
            stride = self.scales[fine_count - 1].stride
            fine_window = compute_aligned_window(source_windows[:fine_count], stride, bounds)
        return _Dependencies(grid_windows, fine_window, source_windows[fine_count:])


def _get_block_alignment(coarse_scales: Sequence[NeighborhoodScale], base_stride: Stride) -> Stride:
    """Return the grid that blocks are aligned to: that of the first coarse scale, if any."""
    return coarse_scales[0].stride if coarse_scales else base_stride


def _grow_block_shape(alignment: Stride, pixel_count: float, image: Image) -> Stride:
    """Double the physically shortest side of ``alignment`` while it fits in ``pixel_count``."""
    shape, spacing = list(alignment), image.geometry.spacing
    while 2 * math.prod(map(min, shape, image.grid_shape, strict=True)) <= pixel_count:
        growable_axes = [axis for axis in (3, 2, 1) if shape[axis] < image.grid_shape[axis]]
        if not growable_axes:
            break
        shortest_axis = min(growable_axes, key=lambda axis: shape[axis] * spacing[axis])
        shape[shortest_axis] *= 2
    return tuple(shape)
