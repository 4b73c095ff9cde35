"""The sources of the pixels of a label map: a model, imported labels, or a cleanup of either.

A source labels each pixel with a cluster, and knows nothing of classes. All the edits of a label
map therefore share its source, and with it whatever the source has measured or cached.
"""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, override

import numpy as np

from napari_pixelpeaks.analysis import class_statistics
from napari_pixelpeaks.execution.class_mask import ClassMask
from napari_pixelpeaks.execution.label_cache import LabelCache, can_cache_labels
from napari_pixelpeaks.execution.tiling import compute_tile_chunks
from napari_pixelpeaks.model.fitted_model import FittedModel
from napari_pixelpeaks.pipeline.predict import (
    make_cluster_predictor,
    make_lookup_predictor,
    make_outlier_predictor,
)
from napari_pixelpeaks.pipeline.predict_pixels import make_unclassified_predictor
from napari_pixelpeaks.raster.image import Image, is_dask_array
from napari_pixelpeaks.raster.labels import build_lookup_table, remap_labels

if TYPE_CHECKING:
    import dask.array as da

_MAX_PREFETCH_BAND_RATIO = 2
"""Labels are cached in advance only if that reads at most this many bands per model channel."""


class CleanupStep(NamedTuple):
    """The options of one call of `LabelMap.cleaned`, in pixels."""

    majority: int
    min_size: int


class ClusterSums(NamedTuple):
    """Pixel counts, areas and band sums, in rows that each lie within one class."""

    sums: np.ndarray
    """(frames, rows, columns), with the columns of `class_statistics`."""
    cluster_indices: np.ndarray
    """(rows,): a cluster that has the class of each row."""


class UnclassifiedPixels:
    """The pixels that get label 0 because they, like most of their image, lie outside a fit."""

    def __init__(self, model: FittedModel, image: Image, measurement_image: Image) -> None:
        embedding = model.classifier.embedding
        self._predictor, self._image = make_unclassified_predictor(image, embedding)
        self._measurement_image = measurement_image

    @cached_property
    def sums(self) -> np.ndarray:
        """(frames, 1, columns), with the columns of `class_statistics`."""
        return class_statistics.predict_class_statistics(
            self._image, self._measurement_image, self._predictor, max_label=1
        )[:, 1:]

    def to_dask(self) -> "da.Array":
        """Return a lazy TZYX array that is 1 at these pixels, and 0 elsewhere."""
        return self._predictor.to_dask(self._image, "unclassified")


class LabelSource(ABC):
    """Lazily assigns each pixel a cluster, or none for no data, and measures the clusters."""

    measurement_image: Image
    """The channels that were labeled, followed by the other bands that tables measure."""
    cluster_count: int
    is_stored: bool = False
    """Whether the labels are in a temporary store, so that reading them predicts nothing."""
    is_imported: bool = False
    """Whether the labels originate from the user rather than from a model."""
    cleanup_steps: tuple[CleanupStep, ...] = ()
    unclassified: UnclassifiedPixels | None = None
    """None unless most of the image lies outside the fit of the model that labeled it."""

    @property
    def uncleaned(self) -> LabelSource:
        """The source before any cleanup."""
        return self

    @property
    @abstractmethod
    def is_measured(self) -> bool:
        """Whether `compute_sums` would read no pixel."""

    @abstractmethod
    def map_clusters(self, values: np.ndarray) -> "da.Array":
        """Return lazy TZYX labels in which each pixel has its cluster's entry of ``values``."""

    @abstractmethod
    def compute_sums(self, *, means: bool) -> ClusterSums:
        """Measure the clusters. Without ``means``, the band sums may be omitted."""

    def to_dask(self) -> "da.Array":
        """Return lazy TZYX cluster ids from 1, in the smallest unsigned dtype. 0 is no data."""
        dtype = np.min_scalar_type(self.cluster_count)
        return self.map_clusters(np.arange(1, self.cluster_count + 1, dtype=dtype))

    def prefetch_labels(self) -> None:  # noqa: B027 (stored labels have nothing to fetch)
        """Cache the labels before work that needs all of them, where that is cheap."""

    def discard_stale_measurements(self) -> None:  # noqa: B027 (stored labels are a copy)
        """Discard the labels and sums that were cached from a file that has since changed."""

    def apply_lazy_mask(self, image: Image, cluster_ids: np.ndarray) -> Image | None:
        """Return ``image`` masked to these clusters, at every pyramid level and with no pass.

        Return None if the labels themselves are the better mask.
        """
        return None


class PredictedLabels(LabelSource):
    """The clusters that a model assigns to an image.

    The first measurement caches the labels, so that later work need not predict them again.
    """

    def __init__(self, model: FittedModel, image: Image, measurement_image: Image) -> None:
        self.measurement_image = measurement_image
        self.cluster_count = model.max_classes
        self._model = model
        self._image = image
        if image.preprocessing.outlier_detector:
            self.unclassified = UnclassifiedPixels(model, image, measurement_image)
        # Both use the labels of `make_outlier_predictor`: the clusters, then their outliers.
        self._sums: np.ndarray | None = None
        self._label_cache: LabelCache | None = None

    @property
    @override
    def is_measured(self) -> bool:
        return self._sums is not None

    @override
    def map_clusters(self, values: np.ndarray) -> "da.Array":
        if self._label_cache and self._label_cache.is_usable:
            cached_ids = np.arange(1, 2 * self.cluster_count + 1)
            return remap_labels(self._label_cache.to_dask(), cached_ids, np.tile(values, 2))
        if values.all():  # A predictor can apply the lookup itself, but reserves 0 for no data.
            return make_lookup_predictor(self._model, values).to_dask(self._image, "classes")
        clusters = make_cluster_predictor(self._model).to_dask(self._image, "expanded")
        return remap_labels(clusters, np.arange(1, self.cluster_count + 1), values)

    @override
    def compute_sums(self, *, means: bool) -> ClusterSums:
        sums = self._measure_clusters(class_statistics.MEASUREMENT_STAGE)
        return ClusterSums(sums, np.tile(np.arange(self.cluster_count), 2))

    def count_outliers(self) -> int:
        """Return the number of pixels that are far from every cluster."""
        outlier_sums = self.compute_sums(means=False).sums[:, self.cluster_count :]
        if self.unclassified:
            outlier_sums = self.unclassified.sums
        return int(outlier_sums[..., class_statistics.PIXEL_COUNT_COLUMN].sum())

    @override
    def prefetch_labels(self) -> None:
        max_band_count = _MAX_PREFETCH_BAND_RATIO * len(self._image.channels)
        if len(self.measurement_image.channels) <= max_band_count and can_cache_labels(self._image):
            self._measure_clusters("Labelling")

    @override
    def discard_stale_measurements(self) -> None:
        if self._label_cache and self._label_cache.is_stale:
            self._sums = self._label_cache = None

    @override
    def apply_lazy_mask(self, image: Image, cluster_ids: np.ndarray) -> Image | None:
        if self.is_measured or is_dask_array(image.data) or not self._model.is_pixelwise:
            return None
        predictor = make_cluster_predictor(self._model)
        finest, *coarser = (
            replace(level, masks=(*level.masks, ClassMask(predictor, model_level, cluster_ids)))
            for level, model_level in zip(image.levels, self._image.levels, strict=False)
        )
        return replace(finest, pyramid=tuple(coarser))

    def _measure_clusters(self, stage: str) -> np.ndarray:
        """Return the sums without the no-data row. The first call also caches the labels."""
        if self._sums is None:
            predictor = make_outlier_predictor(self._model)
            cache = LabelCache(predictor, self._image, compute_tile_chunks(self.measurement_image))
            on_labels = cache.put_window if can_cache_labels(self._image) else None
            label_count = 2 * self.cluster_count
            if self.unclassified:
                _ = self.unclassified.sums  # `is_measured` implies that these are cached too.
            self._sums = class_statistics.predict_class_statistics(
                self._image, self.measurement_image, predictor, label_count, on_labels, stage
            )
            self._label_cache = cache
        return self._sums[:, 1:]


class _StoredLabels(LabelSource):
    """Labels in a temporary store, in which cluster ``i`` has the value ``stored_values[i]``.

    The values are consecutive from 1. Clusters that share one must have the same class.
    """

    is_stored = True

    def __init__(
        self, array: "da.Array", stored_values: np.ndarray, measurement_image: Image
    ) -> None:
        self.measurement_image = measurement_image
        self.cluster_count = len(stored_values)
        self._array = array
        self._stored_values = stored_values
        self._sums: np.ndarray | None = None

    @property
    @override
    def is_measured(self) -> bool:
        return self._sums is not None

    @override
    def map_clusters(self, values: np.ndarray) -> "da.Array":
        return remap_labels(self._array, self._stored_values, values)

    @override
    def compute_sums(self, *, means: bool) -> ClusterSums:
        cluster_indices = build_lookup_table(self._stored_values, np.arange(self.cluster_count))[1:]
        sums = self._sums
        if sums is None:
            sums = class_statistics.compute_class_statistics(
                self.measurement_image, self._array, len(cluster_indices), means=means
            )
            if means:
                self._sums = sums
        return ClusterSums(sums[:, 1:], cluster_indices)


class ImportedLabels(_StoredLabels):
    """A copy of labels from a file, a layer or an array, with one cluster for each value."""

    is_imported = True


class CleanedLabels(_StoredLabels):
    """Another source after a majority filter and a sieve, which the constructor computes.

    ``cleanup_labels`` is `ClusterMapping.cleanup_labels`. Clusters that share one of those labels
    are no longer distinguished, so the result is valid only for that partition into classes.
    """

    def __init__(self, source: LabelSource, cleanup_labels: np.ndarray, step: CleanupStep) -> None:
        from napari_pixelpeaks.morphology.cleanup import clean_labels  # Slow to import.

        image = source.measurement_image
        array = clean_labels(source.map_clusters(cleanup_labels), image.geometry, **step._asdict())
        super().__init__(array, cleanup_labels, image)
        self.is_imported = source.is_imported
        self.unclassified = source.unclassified
        self.cleanup_steps = (*source.cleanup_steps, CleanupStep(*map(int, step)))
        self._uncleaned = source.uncleaned

    @property
    @override
    def uncleaned(self) -> LabelSource:
        return self._uncleaned
