"""Flag groups that select what to measure and save, and how to run."""

from argparse import ArgumentParser

from napari_pixelpeaks.cli import argument_types
from napari_pixelpeaks.cli.actions import FlagContainer, add_list_argument, make_keyword_adder


def add_table_options(parser: ArgumentParser, *, is_batch: bool = False) -> None:
    """Add the flags of the class table. ``is_batch`` allows one zones file per image."""
    table_help = "Save the class table: .csv or .parquet."
    zones_help = "Labels or polygons. The table then has one row per zone and class."
    if is_batch:
        table_help = "Save one class table for all images: .csv or .parquet."
        zones_help += " One file for all images, or one per image."

    group = parser.add_argument_group("tables")
    group.add_argument("--table", metavar="FILE", help=table_help)
    add_unit_option(group)
    add_list_argument(
        group,
        "--zones",
        argument_types.expand_glob,
        allow_multiple=is_batch,
        metavar="FILE",
        help=zones_help,
    )
    group.add_argument(
        "--zone-field", metavar="FIELD", help="The attribute field that names each polygon."
    )
    group.add_argument(
        "--wide", action="store_true", help="Write one row per zone, with a column per class."
    )


def add_unit_option(container: FlagContainer) -> None:
    container.add_argument(
        "--unit", help="The unit of areas in the table, such as ha, km2 or mm2, or auto."
    )


def add_object_options(parser: ArgumentParser, *, is_batch: bool = False) -> None:
    """Add the flags for connected components. With ``is_batch``, they are saved as one table."""
    if is_batch:
        objects_help = "Save the connected components of all images in one table: .csv or .parquet."
    else:
        objects_help = (
            "Save the connected components as a table (.csv, .parquet), outlines (.geojson, "
            ".gpkg) or labels. May be repeated."
        )

    group = parser.add_argument_group("counting objects")
    group.add_argument("--objects", metavar="FILE", action="append", default=[], help=objects_help)
    add_list_argument(
        group,
        "--object-classes",
        argument_types.parse_class_references,
        metavar="CLASS",
        help="The foreground classes of the objects, by name or final code.",
    )
    add_flag = make_keyword_adder(group, "object_options")
    add_flag(
        "--diameter",
        type=argument_types.parse_number_or_text,
        metavar="LENGTH",
        help="Split touching objects of this typical diameter: pixels, or a length such as 8um.",
    )
    add_flag("--shape", nargs=0, help="Also measure diameters, perimeters, axes and roundness.")
    add_flag(
        "--connectivity",
        type=int,
        choices=(1, 2, 3),
        help="The maximum number of axes along which adjacent pixels are offset. Default: 1.",
    )


def add_accuracy_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("accuracy")
    group.add_argument(
        "--accuracy", metavar="REFERENCE", help="Score against points, polygons or labels."
    )
    group.add_argument(
        "--reference-field",
        metavar="FIELD",
        help="The class field of REFERENCE. Default: --class-field.",
    )
    group.add_argument(
        "--accuracy-table", metavar="FILE", help="Save the scores: .csv or .parquet."
    )


def add_export_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("figures and outlines")
    add_map_option(group)
    group.add_argument(
        "--profiles",
        metavar="FILE",
        help="Draw the channel means of each class as a heat map: .png, .pdf or .svg.",
    )
    group.add_argument(
        "--outlines",
        metavar="FILE",
        help="Save an outline of each class, for QuPath or a GIS: .geojson, .gpkg.",
    )


def add_map_option(container: FlagContainer) -> None:
    container.add_argument(
        "--map",
        metavar="FILE",
        help="Draw the map with a legend and a scale bar: .png, .pdf or .svg.",
    )


def add_runtime_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("running")
    group.add_argument("--overwrite", action="store_true", help="Replace existing outputs.")
    group.add_argument("--scheduler", metavar="ADDRESS", help="Run on this dask cluster.")
    add_quiet_option(group)


def add_quiet_option(container: FlagContainer) -> None:
    container.add_argument("-q", "--quiet", action="store_true", help="Print only errors.")
