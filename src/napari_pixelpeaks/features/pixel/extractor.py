"""Pixel points behind the `FeatureExtractor` interface."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from napari_pixelpeaks.features.base import BlockSummary, FeaturePyramid, SummaryKey
from napari_pixelpeaks.features.feature_map import UNIT_STRIDE, FeatureMap
from napari_pixelpeaks.features.padded_window import PaddedWindow
from napari_pixelpeaks.features.pixel.embedding import PixelEmbedding
from napari_pixelpeaks.kernels.buffers import INVALID_POINT
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.windows import Window, expand_window, make_full_window


@dataclass(frozen=True, eq=False)
class PixelExtractor:
    """Extracts one scale at full resolution, whose features are the embedding's components."""

    embedding: PixelEmbedding
    halo: tuple[int, ...]
    bounds: Window
    """The full window of the image."""

    @classmethod
    def from_image(cls, image: Image, embedding: PixelEmbedding) -> Self:
        """Return the extractor for the geometry of ``image``."""
        return cls(embedding, embedding.compute_halo(image), make_full_window(image.grid_shape))

    def get_input_window(self, window: Window) -> Window:
        """Return ``window`` with the halo of the embedding's filters."""
        return expand_window(window, self.halo, self.bounds)

    def get_summary_keys(self, window: Window) -> list[SummaryKey]:
        """Return no keys: the halo holds all that a pixel's point depends on."""
        return []

    def extract_features(
        self, pixels: PaddedWindow | None, window: Window, summaries: Sequence[BlockSummary]
    ) -> FeaturePyramid:
        """Embed ``window``. The first feature of an invalid pixel is `INVALID_POINT`."""
        assert pixels is not None
        embedded = self.embedding.embed_patch(pixels.get_patch(window, self.halo))
        points = embedded.reshape_to_core(embedded.points)
        return FeaturePyramid(
            [FeatureMap.from_values(points, UNIT_STRIDE, window)],
            [FeatureMap.from_values(points[:1] < INVALID_POINT, UNIT_STRIDE, window)],
        )
