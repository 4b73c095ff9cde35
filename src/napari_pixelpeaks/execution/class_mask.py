"""A mask of some clusters of a model, for an image that is too large to label in advance."""

import math
from dataclasses import dataclass

import numpy as np

from napari_pixelpeaks.execution.label_cache import WindowPredictor
from napari_pixelpeaks.raster.image import Image, from_grid_axes
from napari_pixelpeaks.raster.windows import GRID_AXES, Window

_MAX_EAGER_MASK_PIXELS = 1 << 30
"""In a smaller image a sample's windows overlap most stored chunks, so a pass costs no more."""


def needs_lazy_mask(image: Image) -> bool:
    """Return whether to mask ``image`` with a `ClassMask`, instead of labeling all of it."""
    return math.prod(image.grid_shape) > _MAX_EAGER_MASK_PIXELS


@dataclass(frozen=True, eq=False)
class ClassMask:
    """A boolean array that is true where ``predictor`` assigns ``image`` to one of ``clusters``.

    It has the image's label axes, and predicts only the window that is read.
    """

    predictor: WindowPredictor
    image: Image
    clusters: np.ndarray
    dtype = np.dtype(bool)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.image.label_shape

    def __getitem__(self, window: Window) -> np.ndarray:
        span_by_axis = dict(zip(self.image.label_axes, window, strict=True))
        grid_window = tuple(span_by_axis.get(axis, slice(0, 1)) for axis in GRID_AXES)
        labels = self.predictor.predict_window(self.image, grid_window)
        return from_grid_axes(np.isin(labels, self.clusters), self.image.label_axes)
