"""Training examples as a bounded sample of the pixels that the user annotated."""

from dataclasses import dataclass

import numpy as np

from napari_pixelpeaks.raster.class_info import ClassInfo

MAX_PIXELS_PER_CLASS = 20_000
"""The approximate upper bound on the sample size of one class."""
SAMPLE_RUN_LENGTH = 8
"""A class that exceeds the bound is sampled in horizontal runs of this many pixels."""


@dataclass(frozen=True, eq=False)
class ExamplePixels:
    """The sampled pixels of all classes in one image."""

    classes: tuple[ClassInfo, ...]
    coordinates: np.ndarray
    """(n, 4) unique TZYX pixel coordinates, in raster order."""
    class_indices: np.ndarray
    """(n,) indices into ``classes``."""
    stroke_ids: np.ndarray
    """(n,) consecutive ids, from 0, of the shape or connected stroke that contains each pixel."""
    files: tuple[str, ...] = ()
    """The files that the annotations were read from."""
    notes: tuple[str, ...] = ()
    """What was assumed, skipped or repaired in reading the annotations."""
    sliver_stroke_ids: tuple[int, ...] = ()
    """The polygons that contain no pixel center, and are represented by a pixel that they touch."""
