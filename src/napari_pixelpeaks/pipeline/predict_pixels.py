"""Prediction from the points of individual pixels."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, override

import numpy as np

from napari_pixelpeaks.execution.deferred import Deferred, defer_constant
from napari_pixelpeaks.execution.graph import strip_data
from napari_pixelpeaks.execution.halo import PixelFunction
from napari_pixelpeaks.execution.map_reduce import map_pixels_to_dask
from napari_pixelpeaks.features.pixel.embedding import EmbeddedPoints, PixelEmbedding
from napari_pixelpeaks.features.window_sampling import draw_sample
from napari_pixelpeaks.kernels.buffers import INVALID_POINT
from napari_pixelpeaks.limits import get_limits
from napari_pixelpeaks.pipeline.lookup_table import defer_lookup_table, should_use_lookup_table
from napari_pixelpeaks.pipeline.predictor import LocalKernel, Predictor
from napari_pixelpeaks.raster.image import Image, PixelBlock
from napari_pixelpeaks.raster.patches import (
    Patch,
    find_channel_gaps,
    iter_patch_batches,
    iter_strips,
    select_channels_and_resolve_nodata,
)
from napari_pixelpeaks.raster.windows import (
    Window,
    expand_window,
    get_window_shape,
    make_full_window,
    to_relative_window,
)

if TYPE_CHECKING:
    import dask.array as da

_STRIPS_PER_SAMPLE_BATCH = 4


@dataclass(frozen=True, eq=False)
class PixelPredictor(Predictor):
    """Embeds and classifies one cache-sized strip at a time, or uses a lookup table if faster."""

    embedding: PixelEmbedding

    @override
    def predict_window(self, image: Image, window: Window) -> np.ndarray:
        halo = self.embedding.compute_halo(image)
        padded_window = expand_window(window, halo, make_full_window(image.grid_shape))
        return self._predict_pixels(image, image.read_window(padded_window), padded_window, window)

    @override
    def to_dask(self, image: Image, name: str) -> "da.Array":
        halo, pixel_function, _ = self.make_local_kernel(image)
        return map_pixels_to_dask(image, pixel_function, halo=halo, dtype=self.dtype, name=name)

    @override
    def iter_sample(self, image: Image, seed: int) -> Iterator[tuple[np.ndarray, EmbeddedPoints]]:
        patches, _ = draw_sample([image], get_limits().sample_pixels, self.embedding.features, seed)
        batch_size = _STRIPS_PER_SAMPLE_BATCH * self.embedding.strip_pixel_count
        for patch in patches:
            for batch in _iter_resolved_batches(patch, batch_size):
                yield batch.values[:, *batch.core_window], self._embed_patch(batch)

    @override
    def make_local_kernel(self, image: Image) -> LocalKernel:
        halo = self.embedding.compute_halo(image)
        return LocalKernel(halo, self._defer_pixel_function(image), self._predict_patch)

    def _defer_pixel_function(self, image: Image) -> Deferred[PixelFunction[np.ndarray]]:
        """Defer the function that predicts a tile: a lookup table if one is exact and faster."""
        pixel_function = functools.partial(self._predict_pixels, strip_data(image))
        is_pointwise = self.embedding.features.is_identity and not self.embedding.has_denoising
        has_integer_output = self.dtype.kind != "f"
        if is_pointwise and has_integer_output and should_use_lookup_table(image):
            return defer_lookup_table(pixel_function, image.dtype, len(image.channels))
        return defer_constant(pixel_function)

    def _predict_pixels(
        self, image: Image, pixels: PixelBlock, padded_window: Window, window: Window
    ) -> np.ndarray:
        """Return the values of ``window``, from ``pixels`` that fill ``padded_window``."""
        values = np.empty(get_window_shape(window), self.dtype)
        halo, strip_size = self.embedding.compute_halo(image), self.embedding.strip_pixel_count
        for strip, patch in iter_strips(image, pixels, padded_window, window, halo, strip_size):
            values[strip] = self._predict_strip(patch)
        return values

    def _predict_patch(self, patch: Patch) -> np.ndarray:
        """Return the (B, Z, Y, X) values of a ``patch`` of sampled windows."""
        batches = _iter_resolved_batches(patch, self.embedding.strip_pixel_count)
        return np.concatenate(list(map(self._predict_strip, batches)))

    def _predict_strip(self, patch: Patch) -> np.ndarray:
        # The points are freed on return, so the next strip reuses their memory while it is cached.
        embedded = self._embed_patch(patch)
        return embedded.reshape_to_core(self.predict_function(embedded.points))

    def _embed_patch(self, patch: Patch) -> EmbeddedPoints:
        """Return the points of ``patch``, with those that its image excludes marked as invalid."""
        embedded = self.embedding.embed_patch(patch)
        if detect_outliers := patch.image.preprocessing.outlier_detector:
            embedded.points[0, detect_outliers(embedded.points)] = INVALID_POINT
        return embedded


def make_unclassified_predictor(
    image: Image, embedding: PixelEmbedding
) -> tuple[PixelPredictor, Image]:
    """Predict 1 where the outlier detector of ``image`` excludes a pixel, and 0 elsewhere.

    Returns the predictor, and the image to apply it to, which has no detector.
    """
    detector = image.preprocessing.outlier_detector
    assert detector is not None
    preprocessing = replace(image.preprocessing, outlier_detector=None)
    predictor = PixelPredictor(detector, np.dtype(np.uint8), embedding)
    return predictor, replace(image, preprocessing=preprocessing)


class PixelConfidencePredictor(PixelPredictor):
    """Scales the confidence by the fraction of its channels that a pixel has.

    Imputed values lie near the center of a class, so they would otherwise be trusted most.
    """

    @override
    def _predict_pixels(
        self, image: Image, pixels: PixelBlock, padded_window: Window, window: Window
    ) -> np.ndarray:
        confidence = super()._predict_pixels(image, pixels, padded_window, window)
        if image.preprocessing.imputer:
            values = pixels.values[:, *to_relative_window(window, padded_window)]
            is_missing = find_channel_gaps(values, image)
            if is_missing is not None:
                confidence *= 1 - is_missing.mean(axis=0, dtype=np.float32)
        return confidence


def _iter_resolved_batches(patch: Patch, pixel_count: int) -> Iterator[Patch]:
    """Resolve the no-data of a patch of sampled windows, and split it into batches."""
    resolved_patch = select_channels_and_resolve_nodata(patch, range(len(patch.values)))
    return iter_patch_batches(resolved_patch, pixel_count)
