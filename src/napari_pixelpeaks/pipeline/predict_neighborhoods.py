"""Prediction from the points of neighborhoods."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self, override

import numpy as np

from napari_pixelpeaks.execution.deferred import Deferred, build_dask_array, defer, defer_constant
from napari_pixelpeaks.execution.partial_array import BlockIndex
from napari_pixelpeaks.features.base import BlockSummary, PredictFunction, compute_input_window
from napari_pixelpeaks.features.extraction import ExtractorInputs
from napari_pixelpeaks.features.neighborhood.embedding import NeighborhoodEmbedding, StripIterator
from napari_pixelpeaks.features.neighborhood.extractor import NeighborhoodExtractor
from napari_pixelpeaks.features.padded_window import PaddedWindow
from napari_pixelpeaks.features.pixel.embedding import EmbeddedPoints
from napari_pixelpeaks.features.pixel.extractor import PixelExtractor
from napari_pixelpeaks.features.sampling import sample_windows
from napari_pixelpeaks.kernels.buffers import to_padded_points
from napari_pixelpeaks.pipeline.predict_pixels import make_unclassified_predictor
from napari_pixelpeaks.pipeline.predictor import Predictor
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.windows import (
    Window,
    compute_chunk_sizes,
    get_window_shape,
    subdivide_window,
    to_relative_window,
)

if TYPE_CHECKING:
    import dask.array as da

_MAX_TILE_COUNT = 1 << 13
"""A huge image has several blocks per task, or its graph would take minutes to build."""
_MAX_CACHED_SUMMARY_COUNT = 1024


@dataclass(frozen=True, eq=False)
class NeighborhoodPredictor(Predictor):
    """Extracts projected features one block at a time, and lets ``embedding`` upsample them."""

    embedding: NeighborhoodEmbedding
    downsampling_factor: float = 1
    """The width of a pixel in fitted pixels. Ignored if the physical pixel sizes differ."""

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        # The cache of block summaries stays in this process.
        fields = self.predict_function, self.dtype, self.embedding, self.downsampling_factor
        return type(self), fields

    @override
    def predict_window(self, image: Image, window: Window) -> np.ndarray:
        strips = self._iter_window_strips(self.predict_function, image, window)
        return self._assemble_strips(image, window, strips)

    @override
    def to_dask(self, image: Image, name: str) -> "da.Array":
        extractor = self._make_extractor(image).optimize_for_full_image(image)
        min_tile_pixel_count = math.prod(image.grid_shape) / _MAX_TILE_COUNT
        min_tile_shape = extractor.compute_block_shape(min_tile_pixel_count, image)
        tile_shape = tuple(map(max, extractor.block_shape, min_tile_shape, strict=True))
        extractor = extractor.with_summary_block_shape(tile_shape)
        extractors = self._make_pixel_extractor(image), extractor
        constants = defer_constant(self), defer_constant(extractor)
        inputs = ExtractorInputs()

        def defer_tile(tile: Window) -> Deferred[np.ndarray]:
            source, (_, summaries) = inputs.defer_inputs(image, extractors, tile)
            return defer(NeighborhoodPredictor._predict_tile, *constants, tile, source, *summaries)

        chunks = tuple(map(compute_chunk_sizes, image.grid_shape, tile_shape, strict=True))
        return build_dask_array(defer_tile, chunks=chunks, dtype=self.dtype, name=name)

    @override
    def iter_sample(self, image: Image, seed: int) -> Iterator[tuple[np.ndarray, EmbeddedPoints]]:
        for window in sample_windows(image, self.embedding.statistics.embedding.features, seed):
            for strip, planes in self._iter_window_strips(np.asarray, image, window):
                points = to_padded_points(planes.reshape(len(planes), -1))
                shape = get_window_shape(strip)
                yield image.read_window(strip).values, EmbeddedPoints(points, shape, shape)

    @override
    def for_pyramid_level(self, image: Image, level: Image) -> Self:
        return replace(self, downsampling_factor=image.grid_shape[3] / level.grid_shape[3])

    def _make_extractor(self, image: Image) -> NeighborhoodExtractor:
        return self.embedding.make_extractor(image, self.downsampling_factor)

    def _make_pixel_extractor(self, image: Image) -> PixelExtractor:
        return PixelExtractor.from_image(image, self.embedding.statistics.embedding)

    @functools.cached_property
    def _get_block_summary(self) -> Callable[[Image, BlockIndex], BlockSummary]:
        """An LRU cache, as the windows that a viewer requests share most of their summaries."""

        @functools.lru_cache(_MAX_CACHED_SUMMARY_COUNT)
        def summarize_block(image: Image, block_index: BlockIndex) -> BlockSummary:
            return self._make_extractor(image).summarizer.summarize_block(image, block_index)

        return summarize_block

    def _predict_tile(
        self, extractor: NeighborhoodExtractor, tile: Window, image: Image, *summaries: BlockSummary
    ) -> np.ndarray:
        """Return the values of ``tile``, in a task that received its block summaries."""
        strips = (
            strip
            for block in subdivide_window(tile, extractor.block_shape)
            for strip in self._iter_block_strips(
                self.predict_function, extractor, image, block, summaries
            )
        )
        return self._assemble_strips(image, tile, strips)

    def _iter_window_strips(
        self, function: PredictFunction, image: Image, window: Window
    ) -> StripIterator:
        """Yield the strips of ``window``, computing their block summaries in this thread."""
        extractor = self._make_extractor(image)
        for block in subdivide_window(window, extractor.block_shape):
            keys = extractor.get_summary_keys(block)
            summaries = [self._get_block_summary(image, key.block_index) for key in keys]
            yield from self._iter_block_strips(function, extractor, image, block, summaries)

    def _iter_block_strips(
        self,
        function: PredictFunction,
        extractor: NeighborhoodExtractor,
        image: Image,
        block: Window,
        summaries: Sequence[BlockSummary],
    ) -> StripIterator:
        """Read the pixels that ``block`` depends on, and return its strips of predicted values."""
        input_window = compute_input_window([self._make_pixel_extractor(image), extractor], block)
        assert input_window is not None  # The pixel extractor always reads pixels.
        pixels = PaddedWindow(image, input_window)
        projected_maps = extractor.extract_features(pixels, block, summaries).feature_maps
        base_stride = extractor.summation.base_stride
        return self.embedding.iter_predictions(function, projected_maps, pixels, block, base_stride)

    def _assemble_strips(self, image: Image, window: Window, strips: StripIterator) -> np.ndarray:
        """Return the TZYX array of ``window``, filled from ``strips``, and 0 if unclassified."""
        values = np.empty(get_window_shape(window), self.dtype)
        for strip, strip_values in strips:
            values[to_relative_window(strip, window)] = strip_values
        if image.preprocessing.outlier_detector:
            embedding = self.embedding.statistics.embedding
            predictor, predictor_input = make_unclassified_predictor(image, embedding)
            values[predictor.predict_window(predictor_input, window) > 0] = 0
        return values
