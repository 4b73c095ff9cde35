"""Run feature extractors on windows of images, in one task graph."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from napari_pixelpeaks.execution.deferred import Deferred, defer, defer_constant, defer_image_window
from napari_pixelpeaks.execution.map_reduce import collect_results
from napari_pixelpeaks.features.base import (
    BlockSummary,
    FeatureExtractor,
    FeaturePyramid,
    SummaryKey,
    compute_input_window,
)
from napari_pixelpeaks.features.padded_window import PaddedWindow
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.windows import Window


class FeatureRequest[T](NamedTuple):
    """A window to extract features from, and what to keep of them."""

    image: Image
    extractors: tuple[FeatureExtractor, ...]
    """They share one read of the pixels."""
    window: Window
    select_samples: Callable[[Sequence[FeaturePyramid]], T]
    """Reduces the output of each extractor to the result. It runs in the task, so must pickle."""


def sample_features[T](requests: Sequence[FeatureRequest[T]]) -> list[T]:
    """Run all ``requests`` in one graph, and return their results in order.

    Supervised and unsupervised neighborhood fits both read their features through this function.
    A block summary that several requests depend on is computed once.
    """
    inputs, results = ExtractorInputs(), []
    # Requests with equal extractors share one constant, so a worker receives it only once.
    constants = {request.extractors: defer_constant(request.extractors) for request in requests}
    for image, extractors, window, select_samples in requests:
        source, summaries = inputs.defer_inputs(image, extractors, window)
        summary_counts = tuple(map(len, summaries))
        arguments = constants[extractors], window, select_samples, summary_counts, source
        results.append(defer(_run_request, *arguments, *itertools.chain(*summaries)))
    return collect_results(results, stage="Describing neighbourhoods")


class ExtractorInputs:
    """Defers the inputs of extractors for the tasks of one graph, which share block summaries."""

    def __init__(self) -> None:
        self._summaries: dict[SummaryKey, Deferred[BlockSummary]] = {}

    def defer_inputs(
        self, image: Image, extractors: Sequence[FeatureExtractor], window: Window
    ) -> tuple[Deferred[Image] | None, list[list[Deferred[BlockSummary]]]]:
        """Return the image to read for ``window``, if any, and each extractor's block summaries."""
        summaries = [
            [self._defer_summary(image, key) for key in extractor.get_summary_keys(window)]
            for extractor in extractors
        ]
        input_window = compute_input_window(extractors, window)
        if input_window is None:
            return None, summaries
        # A task that waits for summaries runs long after those have read the same pixels.
        return defer_image_window(image, input_window, from_cache=any(summaries)), summaries

    def _defer_summary(self, image: Image, key: SummaryKey) -> Deferred[BlockSummary]:
        """Return the task that computes the summary of ``key``, creating it on first use."""
        if key not in self._summaries:
            summarizer, block_index = key
            source = defer_image_window(image, summarizer.get_input_window(block_index))
            self._summaries[key] = defer(
                type(summarizer).summarize_block, defer_constant(summarizer), source, block_index
            )
        return self._summaries[key]


def _run_request[T](
    extractors: Sequence[FeatureExtractor],
    window: Window,
    select_samples: Callable[[Sequence[FeaturePyramid]], T],
    summary_counts: Sequence[int],
    image: Image | None,
    *summaries: BlockSummary,
) -> T:
    """Run one `FeatureRequest`. ``summary_counts`` splits ``summaries`` among the extractors."""
    input_window = compute_input_window(extractors, window)
    pixels = PaddedWindow(image, input_window) if image and input_window else None
    remaining_summaries = iter(summaries)
    pyramids = [
        extractor.extract_features(
            pixels, window, list(itertools.islice(remaining_summaries, summary_count))
        )
        for extractor, summary_count in zip(extractors, summary_counts, strict=True)
    ]
    return select_samples(pyramids)
