"""The examples of a fit: first as pixel coordinates, and then with their features."""

from typing import NamedTuple

import numpy as np

from napari_pixelpeaks.features.neighborhood.pixel_sampling import FeatureSamples
from napari_pixelpeaks.features.sampling import PixelCoordinates
from napari_pixelpeaks.raster.class_info import ClassInfo


class TrainingPixels(NamedTuple):
    """The pixels that the user labeled, in all the images of a fit."""

    class_infos: tuple[ClassInfo, ...]
    coordinates: PixelCoordinates
    class_indices: np.ndarray
    """For each pixel, an index into ``class_infos``."""
    stroke_ids: np.ndarray
    """For each pixel, the id of its shape or connected stroke."""
    source_paths: tuple[str, ...] = ()
    """The files that the examples were read from."""
    notes: tuple[str, ...] = ()
    """What was assumed, skipped or repaired in reading the examples."""
    sliver_stroke_ids: tuple[int, ...] = ()
    """See `ExamplePixels.sliver_stroke_ids`."""

    @property
    def covered_coordinates(self) -> PixelCoordinates:
        """``coordinates`` without the pixels of slivers, which may belong to a disjoint shape."""
        return self.coordinates[~np.isin(self.stroke_ids, self.sliver_stroke_ids)]

    def select_pixels(self, selection: np.ndarray) -> TrainingPixels:
        """Return the pixels that a boolean mask or an index array selects."""
        return self._replace(
            coordinates=self.coordinates[selection],
            class_indices=self.class_indices[selection],
            stroke_ids=self.stroke_ids[selection],
        )


class TrainingSet(NamedTuple):
    """The features and labels of the valid training pixels."""

    samples: FeatureSamples
    class_indices: np.ndarray
    """For each sample, from 0. Every class occurs."""
    stroke_ids: np.ndarray
    """For each sample, consecutive from 0. All samples of a stroke have the same class."""

    @property
    def sample_weights(self) -> np.ndarray:
        """Class-balanced weights that sum to 1, so that a rare class does not vanish.

        Within a class, the total weight of a stroke is proportional to the square root of its size.
        """
        weights = np.bincount(self.stroke_ids)[self.stroke_ids] ** -0.5
        class_totals = np.bincount(self.class_indices, weights)
        return weights / class_totals[self.class_indices] / (self.class_indices.max() + 1)

    def add_strokes(self, samples: FeatureSamples, class_indices: np.ndarray) -> TrainingSet:
        """Return a copy with ``samples`` appended, as one new stroke for each of their classes."""
        _, stroke_offsets = np.unique(class_indices, return_inverse=True)
        return TrainingSet(
            FeatureSamples.concatenate_samples(self.samples, samples),
            np.append(self.class_indices, class_indices),
            np.append(self.stroke_ids, stroke_offsets + self.stroke_ids.max() + 1),
        )
