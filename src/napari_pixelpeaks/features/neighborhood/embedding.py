"""The interface of the fitted maps from neighborhood features to points."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from napari_pixelpeaks.features.base import PredictFunction
from napari_pixelpeaks.features.feature_map import FeatureMap
from napari_pixelpeaks.features.neighborhood.extractor import NeighborhoodExtractor
from napari_pixelpeaks.features.neighborhood.statistics import (
    AffineProjection,
    NeighborhoodStatistics,
)
from napari_pixelpeaks.features.padded_window import PaddedWindow
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.windows import Stride, Window

type StripIterator = Iterator[tuple[Window, np.ndarray]]
"""Strips in image coordinates, each with its (..., T, Z, Y, X) values."""


@dataclass(frozen=True, eq=False)
class NeighborhoodEmbedding(ABC):
    """Maps the multiscale features around each pixel to one point.

    Each scale is projected on its own coarse grid. The projections are then upsampled and fused,
    from the widest scale to the finest, so only a few channels ever reach a fine grid.
    """

    fusion_margin: ClassVar[int] = 0
    """The extra grid cells that `fuse_scale` reads on each side."""

    statistics: NeighborhoodStatistics
    sigmas: tuple[float, ...]
    """The sigma of each scale in fitted pixels, finest first."""

    @property
    @abstractmethod
    def dimension_count(self) -> int:
        """The number of components of a point."""

    @property
    def context_radius(self) -> float:
        """The radius of the widest neighborhood, in fitted pixels."""
        return 2 * max(self.sigmas, default=0)

    @abstractmethod
    def get_projection(self, scale_index: int) -> AffineProjection:
        """Return the projection of one scale's features."""

    @abstractmethod
    def fuse_scale(self, fused: FeatureMap, projected: FeatureMap, scale_index: int) -> FeatureMap:
        """Combine the ``fused`` wider scales with the next finer one, on the grid of that one.

        It may overwrite ``projected``.
        """

    @abstractmethod
    def iter_predictions(
        self,
        predict_function: PredictFunction,
        projected_maps: Sequence[FeatureMap],
        pixels: PaddedWindow,
        window: Window,
        base_stride: Stride,
    ) -> StripIterator:
        """Yield what ``predict_function`` returns for each pixel of ``window``, strip by strip.

        ``projected_maps`` is the output for ``window`` of the extractor from `make_extractor`, and
        ``base_stride`` is its base grid. ``pixels`` includes the halo of the pixel embedding.
        """

    def make_extractor(self, image: Image, downsampling_factor: float = 1) -> NeighborhoodExtractor:
        """Return an extractor for ``image`` that outputs each scale's projected features."""
        extractor = NeighborhoodExtractor.from_image(
            image,
            self.statistics,
            self.sigmas,
            fusion_margin=self.fusion_margin,
            downsampling_factor=downsampling_factor,
        )
        projections = tuple(map(self.get_projection, range(len(self.sigmas))))
        return replace(extractor, projections=projections)

    def fuse_scales(self, projected_maps: Sequence[FeatureMap]) -> FeatureMap:
        """Fuse the projections of the widest scales, given finest first, on the finest grid."""
        *finer_maps, fused = projected_maps
        for octave, projected in enumerate(reversed(finer_maps), start=1):
            fused = self.fuse_scale(fused, projected, len(self.sigmas) - 1 - octave)
        return fused
