"""The commands that start from saved labels: ``measure``, ``accuracy`` and ``change``."""

from argparse import Namespace

from napari_pixelpeaks.analysis.change import change
from napari_pixelpeaks.annotations.raster import read_annotation
from napari_pixelpeaks.annotations.sampling import read_examples
from napari_pixelpeaks.annotations.vector.sources import is_vector_source
from napari_pixelpeaks.annotations.zero_class import (
    read_class_raster,
)
from napari_pixelpeaks.cli.inputs import broadcast_to_images
from napari_pixelpeaks.cli.legend_options import apply_class_edits, apply_cleanup
from napari_pixelpeaks.cli.output_requests import OutputRequests, save_map_figure
from napari_pixelpeaks.cli.output_validation import validate_outputs
from napari_pixelpeaks.cli.runtime import ProgressReporter, open_runtime
from napari_pixelpeaks.cli.summary import print_change_summary
from napari_pixelpeaks.io.writers.table import TABLE_SUFFIXES
from napari_pixelpeaks.pipeline.loading import load_image
from napari_pixelpeaks.raster.class_info import ZERO_CLASS_NAME
from napari_pixelpeaks.raster.sizes import validate_size_unit
from napari_pixelpeaks.results.label_map import LabelMap, open_label_map


def run_measure_command(arguments: Namespace) -> None:
    """Edit and measure a label file over an image, and write the requested outputs."""
    image = load_image(arguments.input, **arguments.read_options)
    validate_outputs(arguments, [image])
    with open_runtime(arguments.quiet, arguments.scheduler) as reporter:
        requests = OutputRequests(arguments, image)
        label_map = open_label_map(arguments.labels, image)
        _report_zero_class(label_map, reporter)
        label_map = apply_class_edits(label_map, arguments)
        requests.write_outputs(apply_cleanup(label_map, arguments), reporter)


def run_accuracy_command(arguments: Namespace) -> None:
    """Score a label file against a reference, on the grid of that file."""
    image = read_annotation(arguments.labels, "the labels")
    validate_outputs(arguments, [image])
    with open_runtime(arguments.quiet, arguments.scheduler) as reporter:
        requests = OutputRequests(arguments, image)
        label_map = open_label_map(
            arguments.labels, image, by_code=arguments.by_code, restore_background=True
        )
        _report_zero_class(label_map, reporter)
        if label_map.background:
            reporter.print_messages(
                f"{image.name} stores background and no data as 0, so both count as background."
            )
        if examples := broadcast_to_images("examples", arguments.examples, 1)[0]:
            class_field = arguments.class_field if is_vector_source(examples) else None
            coordinates = read_examples(examples, image, class_field).coordinates
            label_map = label_map.with_training_coordinates(coordinates)
        requests.report_accuracy(apply_class_edits(label_map, arguments), reporter)


def run_change_command(arguments: Namespace) -> None:
    """Compare two label files, and write the change map and its table."""
    before, after = arguments.before, arguments.after
    if arguments.by_code:  # An opened image has no legend, so its classes are matched by code.
        before, after = (
            read_class_raster(path, "the labels", is_class_map=True) for path in (before, after)
        )
    change_map = change(before, after)
    validate_outputs(arguments, [change_map.image])
    validate_size_unit(change_map.image, arguments.unit)
    with open_runtime(arguments.quiet, arguments.scheduler) as reporter:
        for path in filter(None, (arguments.output, arguments.table)):
            unit = arguments.unit if path.lower().endswith(TABLE_SUFFIXES) else None
            change_map.save(path, overwrite=arguments.overwrite, unit=unit)
            reporter.report_output(path)
        save_map_figure(change_map, arguments, reporter)
        if not arguments.quiet:
            print_change_summary(change_map, reporter)


def _report_zero_class(label_map: LabelMap, reporter: ProgressReporter) -> None:
    for info in label_map.classes:
        if info.name == ZERO_CLASS_NAME:
            reporter.print_messages(
                f"The value 0 is a class, named {info.name!r}, with the code {info.code}. "
                "If it is background, pass --without 0."
            )
