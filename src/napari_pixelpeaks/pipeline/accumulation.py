"""Summarize the pixels that a fit counts: its sample, or more if ``fit_pixels`` asks for them."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from napari_pixelpeaks.clustering.histograms import Histograms
from napari_pixelpeaks.clustering.key_table import GridKeyTable, KeyGrid, build_display_histograms
from napari_pixelpeaks.execution.deferred import Deferred, defer
from napari_pixelpeaks.execution.graph import strip_data
from napari_pixelpeaks.execution.map_reduce import Combiner, defer_pixel_tiles, reduce_results
from napari_pixelpeaks.execution.window_reader import defer_patch
from napari_pixelpeaks.features.pixel.embedding import PixelEmbedding
from napari_pixelpeaks.features.pixel.point_sample import PointSample, embed_for_fit
from napari_pixelpeaks.features.window_sampling import (
    SampleLayout,
    SamplingFractions,
    compute_window_side,
)
from napari_pixelpeaks.kernels.blas import limit_blas_threads
from napari_pixelpeaks.progress import has_progress_callback
from napari_pixelpeaks.raster.image import Image, PixelBlock
from napari_pixelpeaks.raster.patches import (
    Patch,
    iter_patch_batches,
    iter_strips,
    select_channels_and_resolve_nodata,
)
from napari_pixelpeaks.raster.windows import Window

_MAX_WINDOW_COUNT = 1 << 14
"""Beyond this many sampled windows per image, the windows grow instead."""


class Accumulator[T](NamedTuple):
    """A map-reduce over points. Its arithmetic must be exact, so that merge order is irrelevant."""

    summarize_points: Callable[[np.ndarray], T]
    merge_summaries: Combiner[T]


class HistogramPreview[T](NamedTuple):
    """How to display a pass in progress. Adding counts is far faster than merging summaries."""

    get_counts: Callable[[T], np.ndarray]
    build_histograms: Callable[[np.ndarray], Histograms]


class CountedPixels(NamedTuple):
    """The pixels that a fit counts, of which only ``sample`` is held in memory."""

    images: Sequence[Image]
    """With only the channels that ``embedding`` reads."""
    embedding: PixelEmbedding
    sample: PointSample
    fractions: SamplingFractions
    seed: int

    @property
    def estimated_pixel_count(self) -> int:
        """The number of valid counted pixels, extrapolated from the sample."""
        return int(self.sample.point_count * self.fractions.counted / self.fractions.sampled)

    def accumulate_summary[T](
        self, accumulator: Accumulator[T], stage: str, preview: HistogramPreview[T] | None = None
    ) -> T:
        """Summarize the counted pixels. This reads the images, unless the sample holds them all."""
        if not self.fractions.needs_extra_pass:
            return accumulator.summarize_points(self.sample.points)
        summaries = [
            summary
            for image in self.images
            for summary in self._defer_summaries(accumulator, image)
        ]
        return reduce_results(
            summaries,
            accumulator.merge_summaries,
            stage=stage,
            sequential=True,
            preview=_make_preview_callback(preview) if preview else None,
        )

    def build_key_table(self) -> tuple[KeyGrid, GridKeyTable]:
        """Run the default preset's only pass, previewing the table's marginal histograms."""
        with limit_blas_threads():
            rng = np.random.default_rng([self.seed, 1])
            grid = KeyGrid.from_points(self.sample.valid_points, rng)
        accumulator = Accumulator(grid.build_key_table, GridKeyTable.merge_tables)
        preview = HistogramPreview(grid.compute_marginal_histograms, build_display_histograms)
        return grid, self.accumulate_summary(accumulator, "Histograms", preview)

    def _defer_summaries[T](self, accumulator: Accumulator[T], image: Image) -> list[Deferred[T]]:
        """Defer the summary of each tile of ``image``, or of each batch of sampled windows."""
        embedding, halo = self.embedding, self.embedding.compute_halo(image)
        if self.fractions.counted >= 1:
            summarize = functools.partial(
                _summarize_tile, accumulator, embedding, strip_data(image)
            )
            return defer_pixel_tiles(image, summarize, accumulator.merge_summaries, halo=halo)
        pixel_count = self.fractions.counted * math.prod(image.grid_shape)
        min_side = math.isqrt(int(pixel_count) // _MAX_WINDOW_COUNT)
        side = max(compute_window_side(embedding.features), min_side)
        layout = SampleLayout.sample_evenly(image, pixel_count, side, halo, self.seed)
        return [
            defer(_summarize_windows, accumulator, embedding, defer_patch(*batch))
            for batch in layout.iter_batches()
        ]


def _make_preview_callback[T](preview: HistogramPreview[T]) -> Callable[[T], Histograms | None]:
    """Return a callback that adds each summary to running counts, and returns their histograms."""
    total_counts: np.ndarray | int = 0

    def update_histograms(summary: T) -> Histograms | None:
        nonlocal total_counts
        if not has_progress_callback():
            return None
        total_counts = total_counts + preview.get_counts(summary)
        return preview.build_histograms(total_counts)

    return update_histograms


def _summarize_tile[T](
    accumulator: Accumulator[T],
    embedding: PixelEmbedding,
    image: Image,
    pixels: PixelBlock,
    padded_window: Window,
    window: Window,
) -> T:
    """Return the summary of ``window``, from ``pixels`` that fill ``padded_window``."""
    halo, strip_size = embedding.compute_halo(image), embedding.strip_pixel_count
    strips = iter_strips(image, pixels, padded_window, window, halo, strip_size)
    return _summarize_patches(accumulator, embedding, (patch for _, patch in strips))


def _summarize_windows[T](
    accumulator: Accumulator[T], embedding: PixelEmbedding, patch: Patch
) -> T:
    """Return the summary of a ``patch`` of sampled windows whose no-data is unresolved."""
    patch = select_channels_and_resolve_nodata(patch, range(len(patch.values)))
    batches = iter_patch_batches(patch, embedding.strip_pixel_count)
    return _summarize_patches(accumulator, embedding, batches)


def _summarize_patches[T](
    accumulator: Accumulator[T], embedding: PixelEmbedding, patches: Iterable[Patch]
) -> T:
    """Embed each patch, and return the merged summary of their points."""
    summaries = [
        accumulator.summarize_points(embed_for_fit(embedding, patch).points) for patch in patches
    ]
    return accumulator.merge_summaries(*summaries)
