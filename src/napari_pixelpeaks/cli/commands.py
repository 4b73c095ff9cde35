"""The table of subcommands, with the positional arguments and flag groups of each."""

import pkgutil
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import dataclass

from napari_pixelpeaks.cli import input_options, output_options
from napari_pixelpeaks.cli.actions import add_list_argument
from napari_pixelpeaks.cli.argument_types import expand_glob
from napari_pixelpeaks.io.export import LABEL_SUFFIXES, VECTOR_SUFFIXES
from napari_pixelpeaks.io.writers.table import TABLE_SUFFIXES

_IMAGE_HELP = "An image: a file, a URL, or a directory with one file per band."
_MOSAIC_HELP = f"{_IMAGE_HELP} Several images require --mosaic."
_LABELS_HELP = "A label image: saved by pixelpeaks, edited by hand, or from another program."


@dataclass(frozen=True, kw_only=True)
class Command:
    """A subcommand of ``pixelpeaks``."""

    name: str
    usage: str
    """The positional arguments and required flags, as the usage line shows them."""
    summary: str
    add_arguments: Callable[[ArgumentParser], None]
    handler: str
    """The function that runs it, as "module:function" in this package, for a lazy import."""

    def import_handler(self) -> Callable[[Namespace], None]:
        return pkgutil.resolve_name(f"napari_pixelpeaks.cli.{self.handler}")


def _add_demo_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "sample", nargs="?", default="landscape", help="The name of a sample. Default: %(default)s."
    )
    parser.add_argument(
        "--out-dir", metavar="DIR", help="Save labels and a PNG here instead of opening napari."
    )
    output_options.add_quiet_option(parser)


def _add_segment_arguments(parser: ArgumentParser) -> None:
    _add_images_argument(parser, _MOSAIC_HELP)
    parser.add_argument(
        "output", metavar="OUT", help="The output labels: .tif, .ome.tif, .ome.zarr or .png."
    )
    parser.add_argument("--save-model", metavar="MODEL", help="Save the model, as .json.")
    input_options.add_class_selection_options(parser)
    input_options.add_read_options(parser)
    input_options.add_mask_options(parser)
    input_options.add_legend_options(parser, without=True, within=True)
    _add_analysis_options(parser)
    output_options.add_accuracy_options(parser)
    output_options.add_runtime_options(parser)
    input_options.add_method_options(parser)


def _add_fit_arguments(parser: ArgumentParser) -> None:
    _add_images_argument(parser)
    parser.add_argument("--save-model", metavar="MODEL", required=True, help="A .json file.")
    input_options.add_class_selection_options(parser, is_batch=True)
    input_options.add_read_options(parser)
    input_options.add_mask_options(parser)
    input_options.add_legend_options(parser)
    output_options.add_runtime_options(parser)
    input_options.add_method_options(parser)


def _add_update_arguments(parser: ArgumentParser) -> None:
    _add_model_argument(parser)
    _add_images_argument(parser)
    parser.add_argument(
        "--save-model", metavar="NEW", required=True, help="A .json file other than MODEL."
    )
    input_options.add_fit_mask_option(parser)
    input_options.add_read_options(parser)
    input_options.add_mask_options(parser)
    input_options.add_legend_options(parser)
    output_options.add_runtime_options(parser)


def _add_apply_arguments(parser: ArgumentParser) -> None:
    _add_model_argument(parser)
    _add_images_argument(parser)
    parser.add_argument(
        "--out-dir",
        metavar="DIR",
        required=True,
        help="The output directory. Each image is saved as NAME_classes.tif.",
    )
    parser.add_argument(
        "--suffix",
        default=".tif",
        choices=(*LABEL_SUFFIXES, ".ome.zarr", *VECTOR_SUFFIXES, *TABLE_SUFFIXES),
        metavar="SUFFIX",
        help="The output format: %(choices)s. Default: %(default)s.",
    )
    parser.add_argument(
        "--as-is",
        action="store_true",
        help="Give every pixel its nearest class, with no levelling and no check of the values.",
    )
    input_options.add_read_options(parser)
    input_options.add_mask_options(parser)
    input_options.add_legend_options(parser, without=True)
    input_options.add_cleanup_options(parser)
    output_options.add_table_options(parser, is_batch=True)
    output_options.add_object_options(parser, is_batch=True)
    output_options.add_runtime_options(parser)


def _add_measure_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("input", metavar="IN", help=_IMAGE_HELP)
    parser.add_argument("labels", metavar="LABELS", help=_LABELS_HELP)
    parser.add_argument(
        "--save-labels",
        dest="output",
        metavar="FILE",
        help="Save the labels after class edits and cleanup.",
    )
    input_options.add_read_options(parser)
    input_options.add_legend_options(parser, without=True)
    _add_analysis_options(parser)
    output_options.add_runtime_options(parser)


def _add_accuracy_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("labels", metavar="LABELS", help=_LABELS_HELP)
    parser.add_argument(
        "accuracy", metavar="REFERENCE", help="Points or polygons in any CRS, or a label image."
    )
    input_options.add_class_field_option(parser)
    add_list_argument(
        parser,
        "--examples",
        expand_glob,
        allow_multiple=False,
        metavar="FILE",
        help="The training examples of LABELS, to check whether REFERENCE overlaps them.",
    )
    _add_by_code_option(parser)
    parser.add_argument(
        "--table", dest="accuracy_table", metavar="FILE", help="Save the scores: .csv or .parquet."
    )
    input_options.add_legend_options(parser)
    output_options.add_runtime_options(parser)


def _add_change_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("before", metavar="BEFORE", help=_LABELS_HELP)
    parser.add_argument(
        "after", metavar="AFTER", help="Later labels of the same area, on any grid."
    )
    parser.add_argument(
        "output", metavar="OUT", nargs="?", help="Output labels with one class per from-to pair."
    )
    _add_by_code_option(parser)
    parser.add_argument("--table", metavar="FILE", help="Save the from-to table: .csv or .parquet.")
    output_options.add_unit_option(parser)
    output_options.add_map_option(parser)
    output_options.add_runtime_options(parser)


def _add_view_arguments(parser: ArgumentParser) -> None:
    _add_images_argument(parser, _MOSAIC_HELP)
    input_options.add_read_options(parser)
    input_options.add_mask_options(parser)


def _add_images_argument(parser: ArgumentParser, help_text: str = _IMAGE_HELP) -> None:
    add_list_argument(parser, "inputs", expand_glob, metavar="IN", help=help_text)


def _add_model_argument(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="A model file from --save-model.")


def _add_by_code_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--by-code",
        action="store_true",
        help="Match classes by equal codes, even if the codes were assigned automatically.",
    )


def _add_analysis_options(parser: ArgumentParser) -> None:
    """Add the flags for cleanup, tables, objects and figures of a single image."""
    input_options.add_cleanup_options(parser)
    output_options.add_table_options(parser)
    output_options.add_object_options(parser)
    output_options.add_export_options(parser)


COMMANDS = (
    Command(
        name="demo",
        usage="[SAMPLE]",
        summary="Segment a sample image and show it.",
        add_arguments=_add_demo_arguments,
        handler="view:run_demo_command",
    ),
    Command(
        name="segment",
        usage="IN OUT",
        summary="Segment one image, or a mosaic.",
        add_arguments=_add_segment_arguments,
        handler="fit:run_segment_command",
    ),
    Command(
        name="fit",
        usage="IN... --save-model MODEL",
        summary="Fit one model to many images.",
        add_arguments=_add_fit_arguments,
        handler="fit:run_fit_command",
    ),
    Command(
        name="update",
        usage="MODEL IN... --save-model NEW",
        summary="Update a model with additional images.",
        add_arguments=_add_update_arguments,
        handler="fit:run_update_command",
    ),
    Command(
        name="apply",
        usage="MODEL IN... --out-dir DIR",
        summary="Label many images with a model.",
        add_arguments=_add_apply_arguments,
        handler="apply:run_apply_command",
    ),
    Command(
        name="measure",
        usage="IN LABELS",
        summary="Compute tables, objects and figures from saved labels.",
        add_arguments=_add_measure_arguments,
        handler="measure:run_measure_command",
    ),
    Command(
        name="accuracy",
        usage="LABELS REFERENCE",
        summary="Score saved labels against a reference.",
        add_arguments=_add_accuracy_arguments,
        handler="measure:run_accuracy_command",
    ),
    Command(
        name="change",
        usage="BEFORE AFTER [OUT]",
        summary="Compare the labels of two dates.",
        add_arguments=_add_change_arguments,
        handler="measure:run_change_command",
    ),
    Command(
        name="view",
        usage="IN",
        summary="Open an image in napari, with the widget.",
        add_arguments=_add_view_arguments,
        handler="view:run_view_command",
    ),
)
"""The subcommands, in the order that ``pixelpeaks --help`` lists them."""
