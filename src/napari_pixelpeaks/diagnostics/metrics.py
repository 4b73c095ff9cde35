"""External clustering metrics: score labels against a reference whose numbering is unrelated."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from napari_pixelpeaks.analysis.contingency_table import (
    ContingencyTable,
    compute_contingency_table,
    merge_tables,
)
from napari_pixelpeaks.annotations.raster import (
    RasterSource,
    align_reference_labels,
    read_annotation,
)
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.raster.image import Image

_MAX_MATRIX_CELL_COUNT = 1 << 24


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Scores over the pixels that have a true class. Pixels with label 0 count as misses."""

    intersections: pd.DataFrame
    """Pixel counts, with a row for each label and a column for each true class."""

    @cached_property
    def per_class(self) -> pd.DataFrame:
        """For each true class: its pixel count, the label with the best F1, and its scores."""
        counts, labels = self.intersections.to_numpy(), self.intersections.index.to_numpy()
        label_sizes, class_sizes = counts.sum(axis=1), counts.sum(axis=0)
        classified_counts = np.where(labels[:, None] != 0, counts, 0)
        best_rows = (classified_counts / (label_sizes[:, None] + class_sizes)).argmax(axis=0)
        true_positives = classified_counts[best_rows, np.arange(len(class_sizes))]
        scores = {
            "pixels": class_sizes,
            "label": np.where(true_positives, labels[best_rows], 0),
            "precision": true_positives / label_sizes[best_rows],
            "recall": true_positives / class_sizes,
            "f1": 2 * true_positives / (label_sizes[best_rows] + class_sizes),
        }
        return pd.DataFrame(scores, index=self.intersections.columns)

    @property
    def precision(self) -> float:
        """The mean precision in `per_class`, weighted by pixel count."""
        return self._compute_weighted_mean("precision")

    @property
    def recall(self) -> float:
        """The mean recall in `per_class`, weighted by pixel count."""
        return self._compute_weighted_mean("recall")

    @property
    def f1(self) -> float:
        """The mean F1 score in `per_class`, weighted by pixel count."""
        return self._compute_weighted_mean("f1")

    @property
    def purity(self) -> float:
        """The fraction of pixels whose true class is the most frequent one within their label."""
        classified_counts = self.intersections.drop(index=0, errors="ignore")
        return float(classified_counts.max(axis=1).sum() / self.per_class["pixels"].sum())

    @cached_property
    def ari(self) -> float:
        """The adjusted Rand index: 1 for identical partitions, and near 0 for chance agreement."""
        counts = self.intersections.to_numpy()
        joint_pairs = _count_pixel_pairs(counts[counts > 0])
        label_pairs = _count_pixel_pairs(counts.sum(axis=1))
        class_pairs = _count_pixel_pairs(counts.sum(axis=0))
        total_pairs = _count_pixel_pairs(counts.sum())
        numerator = 2 * (joint_pairs * total_pairs - label_pairs * class_pairs)
        denominator = (label_pairs + class_pairs) * total_pairs - 2 * label_pairs * class_pairs
        return numerator / denominator if denominator else 1.0

    def _compute_weighted_mean(self, column: str) -> float:
        return float(np.average(self.per_class[column], weights=self.per_class["pixels"]))

    def __repr__(self) -> str:
        return (
            f"<Comparison: ARI {self.ari:.3f}, precision {self.precision:.3f}, "
            f"recall {self.recall:.3f}, F1 {self.f1:.3f}>"
        )


def compare(labels: RasterSource, truth: RasterSource) -> Comparison:
    """Score labels against a reference, in one pass and bounded memory.

    Parameters
    ----------
    labels
        A result, or an array, dask array, layer or file of labels. 0 is unclassified.
    truth
        Any of the same types. A map is aligned by its georeferencing and a layer by its transform.
        Anything else needs the same shape. Its values need not match those of ``labels``. Pixels
        that are 0 or no data in it, or that it does not cover, are excluded.

    Examples
    --------
    >>> scene = pp.samples.mondrian(rectangles=5)
    >>> round(pp.diagnostics.compare(pp.segment(scene.image), scene.truth).ari, 2)
    1.0
    """
    predicted = replace(read_annotation(labels, "`labels`"), pyramid=())
    reference = align_reference_labels(read_annotation(truth, "`truth`", predicted), predicted)
    table = compute_contingency_table(
        predicted,
        reference,
        image=predicted,
        by_frame=False,
        validate=_validate_matrix_size,
        combine=_merge_within_limit,
        stage="Comparing",
    )
    if not len(table):
        raise InputError(f"{reference.name} is 0 or no data everywhere. Number its classes from 1.")
    label_values = _find_distinct_values(table.labels, predicted)
    class_values = _find_distinct_values(table.references, reference)
    intersections = pd.DataFrame(
        table.to_dense(label_values, class_values),
        index=pd.Index(label_values.tolist(), name="label"),
        columns=pd.Index(class_values.tolist(), name="truth"),
    )
    return Comparison(intersections)


def _count_pixel_pairs(group_sizes: np.ndarray) -> int:
    """Count the pairs within groups, in Python integers: 5 billion pixels overflow int64."""
    return sum(size * (size - 1) // 2 for size in np.ravel(group_sizes).tolist())


def _find_distinct_values(keys: np.ndarray, source: Image) -> np.ndarray:
    """Return the sorted values of ``source`` that the int64 ``keys`` of a table represent."""
    return np.unique(keys.view(np.uint64) if source.dtype.kind == "u" else keys)


def _merge_within_limit(*tables: ContingencyTable) -> ContingencyTable:
    table = merge_tables(*tables)
    _validate_matrix_size(table)
    return table


def _validate_matrix_size(table: ContingencyTable) -> None:
    label_count, class_count = len(np.unique(table.labels)), len(np.unique(table.references))
    if label_count * class_count > _MAX_MATRIX_CELL_COUNT:
        raise InputError(
            f"At least {label_count:,} labels against {class_count:,} true classes is over the "
            f"limit of {_MAX_MATRIX_CELL_COUNT:,} pairs. Compare maps of classes, not of objects."
        )
