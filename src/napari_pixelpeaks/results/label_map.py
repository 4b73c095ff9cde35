"""A lazy map of classes over an image, which can be edited, measured and saved without a model."""

import math
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast, override

import numpy as np

from napari_pixelpeaks.analysis import class_statistics
from napari_pixelpeaks.analysis.class_table import build_class_table
from napari_pixelpeaks.analysis.table_columns import compute_fractions
from napari_pixelpeaks.analysis.zonal_statistics import compute_zone_table
from napari_pixelpeaks.analysis.zones import load_zones
from napari_pixelpeaks.annotations.classes import read_label_metadata
from napari_pixelpeaks.annotations.zero_class import (
    read_class_raster,
)
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.execution.pickling import SelfContainedPickle
from napari_pixelpeaks.io.atomic import PathLike, validate_output_path
from napari_pixelpeaks.io.export import save_labels, validate_result_path
from napari_pixelpeaks.io.writers.table import TABLE_SUFFIXES, save_table
from napari_pixelpeaks.model.class_edits import ClassEditable, validate_n_classes
from napari_pixelpeaks.model.legend import ClassKey, Legend, get_automatic_codes
from napari_pixelpeaks.raster.class_info import ClassInfo
from napari_pixelpeaks.raster.image import Image, from_grid_axes
from napari_pixelpeaks.raster.labels import USER_CODES_KEY, LabelRaster
from napari_pixelpeaks.raster.nodata import DEFAULT_NODATA
from napari_pixelpeaks.raster.sizes import convert_size_columns, format_size, validate_size_unit
from napari_pixelpeaks.raster.spacing import (
    Spacing,
    convert_length_to_pixels,
    convert_size_to_pixels,
    with_spacing,
)
from napari_pixelpeaks.results.cluster_mapping import ClusterMapping
from napari_pixelpeaks.results.label_import import import_labels, make_empty_labels_error
from napari_pixelpeaks.results.sources import (
    CleanedLabels,
    CleanupStep,
    ImportedLabels,
    LabelSource,
)

if TYPE_CHECKING:
    import dask.array as da
    import pandas as pd

    from napari_pixelpeaks.analysis.accuracy import Accuracy
    from napari_pixelpeaks.analysis.objects import Objects

_UNCLASSIFIED_NAME = "unclassified"
_MAX_REPR_CLASS_COUNT = 8


@dataclass(frozen=True, eq=False, repr=False)
class LabelMap(ClassEditable, SelfContainedPickle):
    """Class labels over an image. It is immutable: each edit returns a new one."""

    source: LabelSource
    """Gives each pixel a cluster."""
    image: Image
    """The labeled image, with the channels that the labels derive from."""
    legend: Legend
    """Gives each cluster a class."""
    _: KW_ONLY
    background: frozenset[int] = frozenset()
    """The cluster indices of the classes that were passed to `without`."""
    _automatic_codes: frozenset[int] = frozenset()
    """The codes that a fit assigned. All others count as set by the user."""
    _training_coordinates: np.ndarray | None = None

    @property
    def labels(self) -> "da.Array":
        """The class codes, with the image's shape less its channel axis. 0 is no data."""
        return from_grid_axes(self.source.map_clusters(self.cluster_codes), self.image.label_axes)

    @cached_property
    def classes(self) -> tuple[ClassInfo, ...]:
        """The name, color and code of each class, in ascending order of code."""
        return tuple(
            info.replace_fields(has_user_code=info.code not in self._automatic_codes)
            for info in self._mapping.classes
        )

    @property
    def n_classes(self) -> int:
        """The number of classes, without the background."""
        return len(self.classes)

    @property
    def cluster_codes(self) -> np.ndarray:
        """The label of each cluster: its class code, or 0 in the background."""
        return self._mapping.codes

    @property
    def estimated_fractions(self) -> np.ndarray:
        """The fraction of the pixels in each of `classes`, estimated without reading any."""
        return self._mapping.fractions

    @property
    def has_estimated_fractions(self) -> bool:
        """Whether `estimated_fractions` describe this image, and not a `fit_mask` or another."""
        return True

    @property
    def is_counted(self) -> bool:
        """Whether the classes have been measured, so that `table` would read no pixel."""
        return self.source.is_measured

    @property
    def is_cleaned(self) -> bool:
        """Whether `cleaned` was applied."""
        return bool(self.source.cleanup_steps)

    @property
    def has_edited_labels(self) -> bool:
        """Whether the labels come from `with_labels` or a file, rather than from a model."""
        return self.source.is_imported

    @property
    def notes(self) -> tuple[str, ...]:
        """Messages that the user should read with the labels."""
        return ()

    @property
    def label_raster(self) -> LabelRaster:
        """The plain value that writers and analyses take."""
        labels = self.source.map_clusters(self.cluster_codes)
        provenance = self._build_provenance()
        return LabelRaster(labels, self.image, self.classes, provenance, self._get_styled_codes())

    def resolve_codes(self, classes: Iterable[ClassKey]) -> list[int]:
        """Return the codes of classes given by code or name, none of which may be background."""
        return self._mapping.resolve_codes(classes)

    @override
    def with_classes(self, n_classes: int) -> Self:
        """Return a copy at another cut of the hierarchy, with no refit.

        ``n_classes`` does not count the background.
        """
        self._require_predicted_labels("with_classes")
        cut_size = self._mapping.find_cut_size(validate_n_classes(n_classes))
        return self._cut_hierarchy(cut_size)._repeat_cleanup()

    @override
    def split(self, which: ClassKey) -> Self:
        """Return a copy in which this class, given by code or name, is two classes."""
        self._require_predicted_labels("split")
        return super().split(which)

    def without(self, *classes: ClassKey) -> Self:
        """Return a copy in which these classes are background: label 0, and in no table or export.

        The other classes keep their codes. The background persists through edits and cleanups.
        """
        return replace(self, background=self._mapping.extend_background(classes))

    def with_labels(self, labels: object) -> Self:
        """Return a copy with manually edited labels: an array, layer or file, which is copied now.

        A value that is the code of no class becomes a new class. Tables, objects, exports and
        accuracy then use these labels, whose classes can be named, styled, merged and cleaned.
        """
        codes = [info.code for info in self.classes]
        source, image, legend = import_labels(
            labels, self.image, self.source.measurement_image, self.legend.classes, codes
        )
        return replace(self, source=source, image=image, legend=legend, background=frozenset())

    def cleaned(self, majority: int | str = 0, min_size: int | str = 0) -> Self:
        """Return a copy without speckle, which is computed now into a temporary store.

        Parameters
        ----------
        majority
            Each pixel takes the most frequent class within this radius: pixels, or such as "5 um".
        min_size
            Then each smaller region joins the neighbor with which it shares the longest border.
            It is in pixels, or an area or volume such as "0.5 ha".
        """
        if isinstance(majority, str):
            majority = round(convert_length_to_pixels("majority", majority, self.image))
        if isinstance(min_size, str):
            min_size = math.ceil(convert_size_to_pixels("min_size", min_size, self.image))
        step = CleanupStep(majority, min_size)
        return replace(self, source=CleanedLabels(self.source, self._mapping.cleanup_labels, step))

    def without_cleanup(self) -> Self:
        """Return a copy with every call of `cleaned` undone."""
        return replace(self, source=self.source.uncleaned)

    def with_training_coordinates(self, coordinates: np.ndarray) -> Self:
        """Return a copy whose `accuracy` warns if the reference has these (n, 4) TZYX examples."""
        return replace(self, _training_coordinates=coordinates)

    def table(
        self,
        *,
        zones: object = None,
        zone_field: str | None = None,
        wide: bool = False,
        by_frame: bool = True,
        means: bool = True,
        unit: str | None = None,
        spacing: Spacing | None = None,
    ) -> "pd.DataFrame":
        """Measure each class: its label, name, pixels, area or volume, share and band means.

        If `Model.apply` left pixels unclassified, they have a row too, with label 0.

        Parameters
        ----------
        zones
            Gives a row for each ``zone`` and class in it. Integers with 0 for no zone, as an
            array, layer, file, result or objects; or polygons in any CRS.
        zone_field
            The field that names each polygon's zone. By default they are numbered from 1.
        wide
            One row per zone: its most frequent class, the share of each class, and its means.
        by_frame
            Whether a time series has rows for each ``frame``, or for the mean over frames.
        means
            With False, the band means are omitted, so stored labels need no read of the image.
        unit
            The unit of area or volume, such as "ha", "mm2" or "auto". By default, the image's.
        spacing
            A pixel size to measure with in place of the image's, such as "0.5 um".

        Examples
        --------
        >>> import numpy as np, napari_pixelpeaks as pp
        >>> result = pp.segment(pp.samples.landscape((64, 64)).image)
        >>> halves = np.repeat([[1, 2]], 32, axis=1).repeat(64, axis=0)
        >>> result.table(zones=halves, wide=True).pixels.tolist()
        [2048, 2048]
        """
        if spacing is not None:
            return self._with_spacing(spacing).table(
                zones=zones,
                zone_field=zone_field,
                wide=wide,
                by_frame=by_frame,
                means=means,
                unit=unit,
            )
        validate_size_unit(self.image, unit)
        image, unclassified = self.source.measurement_image, self.source.unclassified
        classes = self.classes
        # Measurements skip label 0, so unclassified pixels have an unused code until the end.
        unclassified_code = max((info.code for info in classes), default=0) + 1
        if unclassified:
            classes = (*classes, ClassInfo(_UNCLASSIFIED_NAME, code=unclassified_code))
        if zones is not None:
            raster = self.label_raster
            if unclassified:
                extra_labels = unclassified.to_dask().astype(np.uint32) * unclassified_code
                labels = np.maximum(raster.labels, extra_labels)
                raster = replace(raster, labels=cast("da.Array", labels), classes=classes)
            loaded_zones = load_zones(self.image, zones, zone_field)
            table = compute_zone_table(
                raster, image, loaded_zones, wide=wide, by_frame=by_frame, means=means
            )
        elif zone_field is not None or wide:
            raise InputError("`zone_field` and `wide` are for a table by zones. Pass `zones` too.")
        else:
            sums = self._compute_class_sums(means=means)
            if unclassified:
                sums = np.hstack([sums, unclassified.sums[..., : sums.shape[2]]])
            table = build_class_table(sums, classes, image, by_frame=by_frame, means=means)
        if unclassified:
            table["label"] = table["label"].replace(unclassified_code, 0)
        return convert_size_columns(table, unit)

    def compute_class_means(self) -> "pd.DataFrame":
        """Return the "mean_" columns of `table` over all frames, with a row for each class."""
        return self.table(by_frame=False).query("label > 0").filter(regex="^mean_")

    def objects(
        self,
        *,
        classes: ClassKey | Iterable[ClassKey] | None = None,
        connectivity: int = 1,
        diameter: float | str | None = None,
        shape: bool = False,
    ) -> "Objects":
        """Find the connected components now.

        Parameters
        ----------
        classes
            The classes to search, by code or name. By default, all.
        connectivity
            Along how many axes two pixels may differ and still touch: 1 for faces only.
        diameter
            The size of a typical object, in pixels or as text such as "8 um". With it, ``classes``
            count as one, touching objects are split, and small regions and holes are removed.
        shape
            Whether their table also has diameters, perimeters or surfaces, axes and roundness.
        """
        from napari_pixelpeaks.analysis.objects import find_objects  # Slow to import.

        may_exclude_pixels = self.background or self.image.masks or self.has_edited_labels
        if diameter is not None and classes is None and may_exclude_pixels:
            classes = [info.code for info in self.classes]
        return find_objects(
            self.label_raster,
            classes=classes,
            connectivity=connectivity,
            diameter=diameter,
            shape=shape,
            unused_bands=self.source.measurement_image.channels[len(self.image.channels) :],
        )

    def accuracy(self, reference: object, class_field: str | None = None) -> "Accuracy":
        """Score the labels against a reference, and adjust each class's area for the errors.

        The background is a stratum too, so what it covers of a class counts as omitted.

        Parameters
        ----------
        reference
            Points or polygons in any CRS, or labels as an array, layer or file, with 0 for none.
        class_field
            The field of the points or polygons that holds their class.

        Examples
        --------
        >>> import napari_pixelpeaks as pp
        >>> scene = pp.samples.mondrian((64, 64), rectangles=3)
        >>> pp.segment(scene.image).accuracy(scene.truth).overall
        1.0
        """
        from napari_pixelpeaks.analysis.accuracy import compute_accuracy  # Slow to import.

        strata = self._mapping.build_strata()
        user_codes = set(self.legend.codes.tolist()) - self._automatic_codes
        sums = self._compute_class_sums(means=False, mapping=strata)
        classes = tuple(
            info.replace_fields(has_user_code=info.code in user_codes) for info in strata.classes
        )
        table = build_class_table(sums, classes, self.image, by_frame=True, means=False)
        labels = self.source.map_clusters(strata.codes)
        return compute_accuracy(
            replace(self.label_raster, labels=labels, classes=classes),
            reference,
            class_field,
            class_areas=table.filter(["area", "volume"]).to_numpy().reshape(sums.shape[:2]),
            background_codes=set(strata.codes[self.cluster_codes == 0].tolist()),
            training_coordinates=self._training_coordinates,
        )

    def save(self, path: PathLike, *, overwrite: bool = False, **options: Any) -> Path:
        """Write the labels, or the table with the ``options`` of `table`, and return the path.

        ``.tif``, ``.ome.tif``, ``.ome.zarr`` and ``.png`` hold the labels, ``.geojson`` and
        ``.gpkg`` the outlines of the classes, and ``.csv`` and ``.parquet`` the table. The file
        appears only when it is complete.
        """
        output_path = validate_result_path(self.image, path, overwrite=overwrite)
        self.source.discard_stale_measurements()
        suffix = output_path.suffix.lower()
        if suffix in TABLE_SUFFIXES:
            return self._save_table(output_path, overwrite, options)
        if options:
            name = next(iter(options))
            raise InputError(f"`{name}` is for a table, and {path} is for labels. End it in .csv.")
        # Measuring adds little to the cost of decoding a file, but a PNG needs only one plane.
        if not isinstance(self.image.data, np.ndarray) and suffix != ".png":
            self.source.prefetch_labels()
        return save_labels(self.label_raster, output_path, overwrite=overwrite)

    def __repr__(self) -> str:
        size = " × ".join(map(str, self.image.label_shape))
        title = f"{self.image.name!r}, {size}{', cleaned' if self.is_cleaned else ''}"
        summary = f"{self.n_classes} classes ({self._format_class_sizes()})"
        return "\n".join([f"<{type(self).__name__} of {title}: {summary}>", *self.notes])

    @cached_property
    def _mapping(self) -> ClusterMapping:
        return ClusterMapping(self.legend, self.background)

    @override
    def _with_legend(self, legend: Legend) -> Self:
        return replace(self, legend=legend)

    @override
    def _with_partition(self, legend: Legend) -> Self:
        return self._with_legend(legend)._repeat_cleanup()

    def _with_spacing(self, spacing: Spacing) -> LabelMap:
        """Return the same labels with another pixel size, with which a model might give others."""
        source = ImportedLabels(
            self.source.to_dask(),
            np.arange(1, self.source.cluster_count + 1),
            with_spacing(self.source.measurement_image, spacing),
        )
        image = with_spacing(self.image, spacing)
        return LabelMap(source, image, self.legend, background=self.background)

    def _cut_hierarchy(self, cut_size: int) -> Self:
        return self._with_legend(self.legend.cut_hierarchy(cut_size))

    def _repeat_cleanup(self) -> Self:
        """Recompute any cleanup, which depends on the partition into classes."""
        label_map = self.without_cleanup()
        for step in self.source.cleanup_steps:
            label_map = label_map.cleaned(*step)
        return label_map

    def _require_predicted_labels(self, method_name: str) -> None:
        if self.has_edited_labels:
            raise InputError(
                f"`{method_name}` would undo the edited labels. Call it before `with_labels`."
            )

    def _get_styled_codes(self) -> frozenset[int]:
        """Return `LabelRaster.styled_codes`."""
        return frozenset()

    def _get_base_provenance(self) -> dict[str, Any]:
        """Return the provenance entries that do not depend on the edits of the label map."""
        return {"software": "napari-pixelpeaks", "version": version("napari-pixelpeaks")}

    def _build_provenance(self) -> dict[str, Any]:
        provenance = self._get_base_provenance()
        codes = self.legend.codes.tolist()
        provenance[USER_CODES_KEY] = [code for code in codes if code not in self._automatic_codes]
        if self.has_edited_labels:
            provenance["painted"] = True
        if self.background:
            provenance["background_clusters"] = sorted(index + 1 for index in self.background)
        if self.is_cleaned:
            provenance["cleaned"] = [step._asdict() for step in self.source.cleanup_steps]
        return provenance

    def _compute_class_sums(
        self, *, means: bool, mapping: ClusterMapping | None = None
    ) -> np.ndarray:
        """Return (frames, classes, columns), with the columns of `class_statistics`.

        The classes are those of ``mapping``, or by default `classes`.
        """
        mapping = mapping or self._mapping
        sums, cluster_indices = self.source.compute_sums(means=means)
        return mapping.build_membership_matrix(mapping.codes[cluster_indices]) @ sums

    def _save_table(self, path: Path, overwrite: bool, options: dict[str, Any]) -> Path:
        if options.get("zones") is not None:
            zones = load_zones(self.image, options["zones"], options.get("zone_field"))
            validate_output_path(path, overwrite=overwrite, input_paths=zones.files)
            options = options | {"zones": zones}
        table = self.table(**options)
        return save_table(table, path, overwrite=overwrite, provenance=self._build_provenance())

    def _format_class_sizes(self) -> str:
        """List the first classes with their measured fractions and areas, or else estimates."""
        size_texts = [""] * self.n_classes
        fraction_texts = [
            f" ≈ {fraction:.1%}" if self.has_estimated_fractions else ""
            for fraction in self.estimated_fractions
        ]
        unclassified_count = total_count = 0
        if self.is_counted:
            sums = self._compute_class_sums(means=True).mean(axis=0)
            pixel_counts = sums[:, class_statistics.PIXEL_COUNT_COLUMN]
            if unclassified := self.source.unclassified:
                frame_counts = unclassified.sums[..., class_statistics.PIXEL_COUNT_COLUMN]
                unclassified_count = frame_counts.mean()
            total_count = pixel_counts.sum() + unclassified_count
            fractions = compute_fractions(pixel_counts, total_count)
            fraction_texts = [f" {fraction:.1%}" for fraction in fractions]
            if self.image.geometry.unit:
                areas = sums[:, class_statistics.AREA_COLUMN]
                sizes, unit = self.image.compute_size_columns(areas).values()
                size_texts = [f" or {format_size(size, unit)}" for size in sizes]
        entries = [
            f"{info.name}{fraction_text}{size_text}"
            for info, fraction_text, size_text in zip(
                self.classes, fraction_texts, size_texts, strict=True
            )
        ]
        if len(entries) > _MAX_REPR_CLASS_COUNT:
            entries[_MAX_REPR_CLASS_COUNT:] = ["..."]
        if unclassified_count:
            entries.append(f"{_UNCLASSIFIED_NAME} {unclassified_count / total_count:.1%}")
        return ", ".join(entries)


def open_label_map(
    path: str, image: Image, *, by_code: bool = False, restore_background: bool = False
) -> LabelMap:
    """Read a label file onto the grid of ``image``, with any names and colors that it stores.

    With ``by_code``, the codes of its unnamed classes count as set by the user. With
    ``restore_background``, label 0 of a map that was saved with a background is read as that.
    """
    stored_classes, provenance, *_ = read_label_metadata(path)
    labels = read_class_raster(path, "the labels", image, is_class_map=True)
    has_background = restore_background and "background_clusters" in provenance
    if has_background:
        labels = replace(labels, nodata=DEFAULT_NODATA, masks=(), pyramid=())
    classes = [
        ClassInfo(info.user_name, info.color, info.code, is_pinned=by_code or info.has_user_code)
        for info in stored_classes
    ]
    measurement_image = class_statistics.with_unused_bands(image)
    imported = import_labels(
        labels, image, measurement_image, classes, [info.code for info in classes]
    )
    if not imported.legend.fractions.any():
        raise make_empty_labels_error(path, image)
    automatic_codes = get_automatic_codes(classes, is_supervised=True)
    label_map = LabelMap(*imported, _automatic_codes=automatic_codes)
    new_codes = set(imported.legend.codes.tolist()) - {info.code for info in classes}
    if not (has_background and new_codes):
        return label_map
    code = min(new_codes)
    label_map = replace(label_map, _automatic_codes=automatic_codes | {code})
    return label_map.renamed(code, f"Class {code}").without(code)
