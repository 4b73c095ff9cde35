"""Compute and save the outputs that the flags request for one image."""

from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import napari_pixelpeaks as pp
from napari_pixelpeaks.analysis.zones import load_zones
from napari_pixelpeaks.annotations.classes import read_labeled_shapes
from napari_pixelpeaks.annotations.raster import align_reference_labels, read_annotation
from napari_pixelpeaks.annotations.vector.sources import is_vector_source
from napari_pixelpeaks.cli import summary
from napari_pixelpeaks.cli.inputs import broadcast_to_images
from napari_pixelpeaks.cli.runtime import ProgressReporter
from napari_pixelpeaks.io.writers.table import TABLE_SUFFIXES
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.sizes import validate_size_unit
from napari_pixelpeaks.raster.spacing import convert_length_to_pixels
from napari_pixelpeaks.results.label_map import LabelMap

if TYPE_CHECKING:
    import pandas as pd

    from napari_pixelpeaks.analysis.change import Change
    from napari_pixelpeaks.analysis.objects import Objects

_SECONDARY_OUTPUT_FLAGS = ("table", "objects", "accuracy", "map", "profiles", "outlines")
"""The flags that each need another pass over the labels."""


class OutputRequests:
    """The labels, tables, figures, objects and accuracy scores to produce for one image.

    The constructor validates --unit, --zones, --diameter and --accuracy against ``image``, so
    create it before the fit. In a batch, ``zones_path`` is this image's entry of --zones.
    """

    def __init__(self, arguments: Namespace, image: Image, zones_path: str | None = None) -> None:
        self._arguments = arguments
        validate_size_unit(image, arguments.unit)
        zones_path = zones_path or broadcast_to_images("zones", arguments.zones, 1)[0]
        self.zones = load_zones(image, zones_path, arguments.zone_field) if zones_path else None
        if "diameter" in arguments.object_options:
            convert_length_to_pixels("diameter", arguments.object_options["diameter"], image)

        self._reference_field = arguments.reference_field or arguments.class_field
        reference = arguments.accuracy
        if reference and is_vector_source(reference):
            read_labeled_shapes(reference, image, self._reference_field)
        elif reference:
            align_reference_labels(read_annotation(reference, "the reference", image), image)
            if arguments.examples:
                # A raster reference has no fields, so --class-field refers to the examples.
                self._reference_field = arguments.reference_field

    def write_outputs(self, result: LabelMap, reporter: ProgressReporter) -> None:
        """Save every requested output of ``result``, and print the summaries."""
        arguments = self._arguments
        reported_notes = result.notes
        if self.zones is not None:
            reporter.print_messages(*self.zones.notes)
        if arguments.object_classes:
            # Reject an unknown or background class before any pixel is labeled.
            result.resolve_codes(arguments.object_classes)
        summary_reads_image = not arguments.quiet and summary.is_within_measurement_limit(result)
        if summary_reads_image or any(getattr(arguments, name) for name in _SECONDARY_OUTPUT_FLAGS):
            cache_labels(result)

        for path in (arguments.output, arguments.table, arguments.outlines):
            if path:
                reporter.report_output(self.save_result(result, path))
        save_map_figure(result, arguments, reporter)
        if arguments.profiles:
            pp.figures.profiles(result, arguments.profiles, overwrite=arguments.overwrite)
            reporter.report_output(arguments.profiles)
        if not arguments.quiet:
            summary.print_class_summary(result, reporter)
            # Measuring the classes also counts the outliers, which may add a note.
            reporter.print_messages(*(note for note in result.notes if note not in reported_notes))
        if arguments.objects:
            self._report_objects(result, reporter)
        if arguments.accuracy:
            self.report_accuracy(result, reporter)

    def save_result(self, result: LabelMap, path: str | Path) -> Path:
        """Save labels, outlines or the class table, depending on the suffix of ``path``."""
        table_options = {}
        if str(path).lower().endswith(TABLE_SUFFIXES):
            table_options = self._get_zone_options() | {"unit": self._arguments.unit}
        return result.save(path, overwrite=self._arguments.overwrite, **table_options)

    def compute_table(self, result: LabelMap) -> "pd.DataFrame":
        """Return the class table, per zone if there are zones, in the image's own unit."""
        return result.table(**self._get_zone_options())

    def find_objects(self, result: LabelMap) -> "Objects":
        """Return the objects of --object-classes, or by default of all foreground classes."""
        classes = self._arguments.object_classes or [info.code for info in result.classes]
        codes = result.resolve_codes(classes)
        return result.objects(classes=codes, **self._arguments.object_options)

    def report_accuracy(self, result: LabelMap, reporter: ProgressReporter) -> None:
        """Score ``result`` against the reference, and save and print the scores."""
        arguments = self._arguments
        accuracy = result.accuracy(arguments.accuracy, self._reference_field)
        if path := arguments.accuracy_table:
            reporter.report_output(accuracy.save(path, overwrite=arguments.overwrite))
        if not arguments.quiet:
            summary.print_accuracy_summary(accuracy, reporter)

    def _report_objects(self, result: LabelMap, reporter: ProgressReporter) -> None:
        objects = self.find_objects(result)
        for path in self._arguments.objects:
            reporter.report_output(objects.save(path, overwrite=self._arguments.overwrite))
        if not self._arguments.quiet:
            summary.print_object_summary(objects, reporter)

    def _get_zone_options(self) -> dict[str, Any]:
        """Return the keyword arguments of `Result.table` for --zones and --wide."""
        return {} if self.zones is None else {"zones": self.zones, "wide": self._arguments.wide}


def save_map_figure(
    source: "LabelMap | Change", arguments: Namespace, reporter: ProgressReporter
) -> None:
    """Save the figure of --map, if requested. `pp.figures` is imported only on first access."""
    if arguments.map:
        pp.figures.class_map(source, arguments.map, overwrite=arguments.overwrite)
        reporter.report_output(arguments.map)


def cache_labels(result: LabelMap) -> None:
    """Compute the class table, whose pass caches the labels for all later outputs."""
    if not result.source.is_stored:
        result.table()
