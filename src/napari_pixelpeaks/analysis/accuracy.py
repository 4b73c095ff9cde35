"""Accuracy assessment: score a class map against a reference, and adjust its class areas."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from napari_pixelpeaks.analysis.class_matching import match_reference_classes
from napari_pixelpeaks.analysis.confusion_matrix import ConfusionCounts, compute_confusion_counts
from napari_pixelpeaks.analysis.stratified_estimation import (
    StratifiedEstimates,
    compute_stratified_estimates,
    divide_or_nan,
)
from napari_pixelpeaks.annotations.raster import RasterSource
from napari_pixelpeaks.annotations.vector.shapes import VectorSource
from napari_pixelpeaks.errors import InputError, format_quoted_list
from napari_pixelpeaks.io.atomic import PathLike
from napari_pixelpeaks.io.writers.table import save_table
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.labels import LabelRaster
from napari_pixelpeaks.raster.sizes import (
    compute_conversion_factor,
    convert_size_columns,
    format_number,
    format_size,
    select_display_unit,
)


@dataclass(frozen=True, eq=False, repr=False)
class Accuracy:
    """The accuracy of a class map against a reference.

    Weighted figures and adjusted areas use the stratified estimators of Olofsson et al. (2014). A
    margin is half the width of a 95% confidence interval.
    """

    confusion: pd.DataFrame
    """Pixel or point counts, with a row for each mapped class and a column for each true class."""
    per_class: pd.DataFrame
    """A row for each class, indexed by name: its accuracies, and its mapped and adjusted area."""
    weighted_overall: float
    """The estimated fraction of the map's area that is classified correctly."""
    weighted_overall_margin: float
    """The margin of `weighted_overall`."""
    notes: tuple[str, ...]
    """Caveats to read before quoting the figures."""
    files: tuple[str, ...] = ()
    """The paths of the image and the reference, which `save` never replaces."""

    @property
    def overall(self) -> float:
        """The fraction of the reference's pixels or points that are classified correctly."""
        counts = self.confusion.to_numpy()
        return float(np.trace(counts) / counts.sum())

    def save(self, path: PathLike, *, overwrite: bool = False, unit: str | None = None) -> Path:
        """Write `per_class`, the overall figures and `confusion` as one table, and return its path.

        Parameters
        ----------
        path
            A .csv or .parquet file.
        overwrite
            Whether to replace an existing file.
        unit
            The unit of areas or volumes, such as "ha" or "auto". By default, that of the image.
        """
        scores = convert_size_columns(self.per_class, unit, self._size_columns).assign(
            overall=self.overall,
            weighted_overall=self.weighted_overall,
            weighted_overall_margin=self.weighted_overall_margin,
        )
        counts = self.confusion.add_prefix("reference: ").set_axis(scores.index)
        table = pd.concat([scores, counts], axis=1).assign(notes=" ".join(self.notes))
        return save_table(table, path, overwrite=overwrite, input_paths=self.files)

    def format_size(self, size: float) -> str:
        """Format an area or volume of `per_class`, in the unit that suits the largest of them."""
        unit = self.per_class.attrs["unit"]
        display_unit = select_display_unit(self.per_class[self._size_columns].max().max(), unit)
        if display_unit == unit:
            return format_size(size, unit)
        converted_size = size * compute_conversion_factor(unit, display_unit)
        return f"{format_number(converted_size)} {display_unit}"

    @property
    def _size_columns(self) -> list[str]:
        return list(self.per_class.filter(regex="area|volume"))

    def __repr__(self) -> str:
        accuracies = self.per_class[["users_accuracy", "weighted_producers_accuracy"]]
        summary = accuracies.map("{:.1%}".format, na_action="ignore")
        summary.columns = ["user's", "producer's"]
        for column in self._size_columns:
            header = "±" if column.endswith("margin") else column.replace("_", " ")
            summary[header] = self.per_class[column].map(self.format_size, na_action="ignore")
        margin = self.weighted_overall_margin
        margin_text = "" if np.isnan(margin) else f" ± {margin:.1%}"
        title = (
            f"<Accuracy: {self.overall:.1%} of {self.confusion.to_numpy().sum():,} right; "
            f"{self.weighted_overall:.1%}{margin_text} by area>"
        )
        return "\n".join([title, summary.rename_axis(None).to_string(na_rep="–"), *self.notes])


def compute_accuracy(
    label_raster: LabelRaster,
    reference: RasterSource | VectorSource,
    class_field: str | None = None,
    *,
    class_areas: ArrayLike | Mapping[int, float],
    background_codes: Collection[int] = (),
    training_coordinates: np.ndarray | None = None,
) -> Accuracy:
    """Score a class map against a reference, in one pass over the tiles that the reference covers.

    Parameters
    ----------
    label_raster
        The class map.
    reference
        Points or polygons in any CRS, or a label raster with 0 for none.
    class_field
        The field of the points or polygons that holds their class.
    class_areas
        The mapped area or volume of each class, as in the class table: in class order, or by code.
        With shape (frames, classes), the frames that the reference covers are averaged.
    background_codes
        The classes of ``label_raster`` that are background. They are strata like the others.
    training_coordinates
        (n, 4) TZYX indices of the pixels that the classes were trained on.
    """
    codes = [info.code for info in label_raster.classes]
    if isinstance(class_areas, Mapping):
        class_areas = [class_areas.get(code, 0) for code in codes]
    counts = compute_confusion_counts(label_raster, reference, class_field, training_coordinates)
    areas = np.asarray(class_areas, float)
    if areas.ndim == 2:
        areas = areas[counts.frames].mean(axis=0)
    classified_counts = counts.matrix[1:]
    if not classified_counts.any():
        raise InputError(
            f"No class in {counts.reference.name} lies on a labeled pixel of "
            f"{label_raster.image.name}. Check its position, and that it is not all 0."
        )
    names, class_indices, matching_notes = match_reference_classes(
        label_raster.classes, counts.classes, classified_counts, background_codes
    )
    # Map classes that match the same reference class are summed into one row.
    matrix = np.zeros((len(names), len(names)), np.int64)
    np.add.at(matrix[:, : len(counts.classes)], class_indices, classified_counts)
    mapped_areas = np.bincount(class_indices, areas, len(names))
    estimates = compute_stratified_estimates(matrix, mapped_areas)
    stratum_sizes = {
        name: int(sample_count)
        for name, sample_count, area in zip(names, matrix.sum(axis=1), mapped_areas, strict=True)
        if area > 0
    }
    return Accuracy(
        confusion=pd.DataFrame(
            matrix, index=pd.Index(names, name="map"), columns=pd.Index(names, name="reference")
        ),
        per_class=_build_per_class_table(
            names, matrix, mapped_areas, estimates, label_raster.image
        ),
        weighted_overall=float(estimates.overall_accuracy.value),
        weighted_overall_margin=float(estimates.overall_accuracy.margin),
        notes=(*matching_notes, *_generate_notes(counts, stratum_sizes)),
        files=(*label_raster.image.files, *counts.reference.files),
    )


def _build_per_class_table(
    names: list[str],
    matrix: np.ndarray,
    mapped_areas: np.ndarray,
    estimates: StratifiedEstimates,
    image: Image,
) -> pd.DataFrame:
    """Return `Accuracy.per_class`. ``image`` gives only the unit and the kind of size."""
    size_columns = image.compute_size_columns(mapped_areas)
    size_name = "volume" if "volume" in size_columns else "area"
    reference_counts = matrix.sum(axis=0)
    columns = {
        "reference_pixels": reference_counts,
        "users_accuracy": estimates.users_accuracy.value,
        "users_margin": estimates.users_accuracy.margin,
        "producers_accuracy": divide_or_nan(np.diag(matrix), reference_counts),
        "weighted_producers_accuracy": estimates.producers_accuracy.value,
        "weighted_producers_margin": estimates.producers_accuracy.margin,
        f"mapped_{size_name}": mapped_areas,
        f"adjusted_{size_name}": estimates.areas.value,
        f"adjusted_{size_name}_margin": estimates.areas.margin,
        "unit": size_columns["unit"],
    }
    table = pd.DataFrame(columns, index=pd.Index(names, name="name"))
    table.attrs["unit"] = size_columns["unit"]
    return table


def _generate_notes(counts: ConfusionCounts, stratum_sizes: Mapping[str, int]) -> Iterator[str]:
    """Yield a caveat for each way in which the reference departs from a valid random sample.

    ``stratum_sizes`` has the number of reference pixels in each mapped class, by name.
    """
    yield from counts.reference.notes
    if unlabeled_count := counts.matrix[0].sum():
        yield f"Reference pixels left out, as they lie on no data: {unlabeled_count:,}."
    if counts.training_overlap_count:
        yield (
            f"The reference overlaps the examples, in at least {counts.training_overlap_count:,} "
            f"of its {counts.matrix.sum():,} pixels, so the scores are too high. "
            "Use a reference that excludes them."
        )
    if counts.excluded_shape_count:
        yield (
            "Shapes left out, as outside the image or with no class: "
            f"{counts.excluded_shape_count:,}."
        )
    if names := [name for name, size in stratum_sizes.items() if size == 0]:
        yield (
            f"No reference pixel lies in what is mapped as {format_quoted_list(names)}, so the "
            "errors there are unknown, and the estimates leave them out."
        )
    if names := [name for name, size in stratum_sizes.items() if size == 1]:
        yield (
            f"Only one reference pixel lies in what is mapped as {format_quoted_list(names)}, so "
            "the margins that depend on it are undefined. Add a second one."
        )
    if not counts.is_point_reference:
        yield (
            "The margins assume points drawn at random within each mapped class. Neighboring "
            "pixels are not independent, so for polygons or a raster they are too narrow."
        )
