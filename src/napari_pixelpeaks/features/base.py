"""The interfaces that pixel features and neighborhood features share."""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import NamedTuple, Protocol

import numpy as np

from napari_pixelpeaks.execution.partial_array import BlockIndex
from napari_pixelpeaks.features.feature_map import FeatureMap
from napari_pixelpeaks.features.padded_window import PaddedWindow
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.windows import Window, compute_bounding_window

type PredictFunction = Callable[[np.ndarray], np.ndarray]
"""Maps padded (dimensions, n) points (see `kernels.buffers`) to (..., n) labels or other values."""

type BlockSummary = list[FeatureMap]
"""Coarse maps that summarize one block of an image."""


class Embedding(Protocol):
    """A fitted map from pixels to points, the vectors that a classifier labels."""

    @property
    def dimension_count(self) -> int:
        """The number of components of a point."""

    @property
    def context_radius(self) -> float:
        """The radius of the neighborhood that a point describes, in fitted pixels; 0 for none."""


class FeaturePyramid(NamedTuple):
    """The features of one window at each scale of an extractor, finest first."""

    feature_maps: list[FeatureMap]
    """Each map covers the window, and may extend beyond it."""
    valid_counts: list[FeatureMap]
    """For each scale, one channel with the number of valid pixels in each grid cell."""


class BlockSummarizer(Protocol):
    """Summarizes fixed blocks of an image, so that wide features need no wide halo of pixels."""

    def get_input_window(self, block_index: BlockIndex) -> Window:
        """Return the pixels that `summarize_block` reads."""

    def summarize_block(self, image: Image, block_index: BlockIndex) -> BlockSummary:
        """Compute the summary of one block."""


class SummaryKey(NamedTuple):
    """Identifies a block summary. Each is computed once for all the windows that require it."""

    summarizer: BlockSummarizer
    block_index: BlockIndex


class FeatureExtractor(Protocol):
    """Computes the features of any TZYX window of one image.

    An extractor holds the image's geometry but none of its pixels, so it is cheap to send to a
    worker. It declares its inputs, and the caller reads them, in a task graph or in the calling
    thread. The features at a position must not depend on the window that they are computed in.
    """

    def get_input_window(self, window: Window) -> Window | None:
        """Return the pixels that ``window`` depends on, or None if block summaries suffice."""

    def get_summary_keys(self, window: Window) -> list[SummaryKey]:
        """Return the block summaries that ``window`` depends on."""

    def extract_features(
        self, pixels: PaddedWindow | None, window: Window, summaries: Sequence[BlockSummary]
    ) -> FeaturePyramid:
        """Compute the features of ``window``.

        ``pixels`` covers `get_input_window`, and ``summaries`` follows `get_summary_keys`.
        """


def compute_input_window(extractors: Iterable[FeatureExtractor], window: Window) -> Window | None:
    """Return the bounding window of the pixels that ``extractors`` read, or None for no pixels."""
    input_windows = [extractor.get_input_window(window) for extractor in extractors]
    required_windows = [input_window for input_window in input_windows if input_window]
    return reduce(compute_bounding_window, required_windows) if required_windows else None
