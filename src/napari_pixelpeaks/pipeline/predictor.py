"""The interface through which results, analyses and the viewer compute a value for each pixel."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from napari_pixelpeaks.execution.deferred import Deferred
from napari_pixelpeaks.execution.halo import PixelFunction
from napari_pixelpeaks.features.base import PredictFunction
from napari_pixelpeaks.features.pixel.embedding import EmbeddedPoints
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.patches import Patch
from napari_pixelpeaks.raster.windows import Window

if TYPE_CHECKING:
    import dask.array as da


class LocalKernel(NamedTuple):
    """Prediction from pixels that the caller has read, with a small halo around them."""

    halo: tuple[int, ...]
    """In pixels along TZYX."""
    pixel_function: Deferred[PixelFunction[np.ndarray]]
    """Predicts a tile within another pass, so that both share one read."""
    predict_patch: Callable[[Patch], np.ndarray]
    """Returns the (B, Z, Y, X) values of the sampled windows from `defer_patch`."""


@dataclass(frozen=True, eq=False)
class Predictor(ABC):
    """Embeds the pixels of an image, and applies ``predict_function`` to their points.

    A pixel's value does not depend on the window or the chunks that it is computed in. The image
    must have the channels and normalization that the model expects. The `predict` module has a
    factory function for each kind of output.
    """

    predict_function: PredictFunction
    dtype: np.dtype

    @abstractmethod
    def predict_window(self, image: Image, window: Window) -> np.ndarray:
        """Return the values of a TZYX window, computed in the calling thread."""

    @abstractmethod
    def to_dask(self, image: Image, name: str) -> "da.Array":
        """Return the values of all of ``image`` as a lazy TZYX array, with key prefix ``name``."""

    @abstractmethod
    def iter_sample(self, image: Image, seed: int) -> Iterator[tuple[np.ndarray, EmbeddedPoints]]:
        """Yield a bounded sample in batches: the raw (C, B, Z, Y, X) values, and their points."""

    def make_local_kernel(self, image: Image) -> LocalKernel | None:
        """Return the kernel for ``image``, or None if a value depends on more than a small halo.

        With a kernel, scattered small windows are cheap to predict.
        """
        return None

    def for_pyramid_level(self, image: Image, level: Image) -> Self:
        """Return a predictor for ``level``, a pyramid level of ``image``, with rescaled radii."""
        return self
