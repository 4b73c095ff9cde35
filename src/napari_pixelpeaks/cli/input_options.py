"""Flag groups that control how images are read, and how classes are fitted and edited."""

import functools
from argparse import ArgumentParser

from napari_pixelpeaks.cli import argument_types
from napari_pixelpeaks.cli.actions import (
    AppendKeywordAction,
    AppendMaskAction,
    AppendStyleAction,
    FlagContainer,
    add_list_argument,
    make_keyword_adder,
)
from napari_pixelpeaks.cli.terminal import format_flag
from napari_pixelpeaks.parameters import OPTIONS, Parameters

_CLASS_SELECTION_PARAMETERS = ("n_classes", "context", "discover")
"""The fit parameters that the help lists first, separately from the tuning parameters."""

_STYLE_HELP: dict[argument_types.StyleAttribute, str] = {
    "name": "Rename a class, such as 1=water.",
    "code": "Set the label value of a class, such as water=80.",
    "color": "Set the color of a class, such as water=1f78b4 or 2=red.",
}


def add_read_options(parser: ArgumentParser) -> None:
    add_flag = make_keyword_adder(parser.add_argument_group("reading"), "read_options")
    add_flag(
        "--channels",
        action=AppendKeywordAction,
        type=argument_types.split_comma_list,
        nargs="+",
        metavar="NAME",
        help='Names, 0-based indices, or expressions: "ndvi = (nir - red) / (nir + red)".',
    )
    add_flag(
        "--spacing",
        type=argument_types.parse_number_or_text_list,
        nargs="+",
        metavar="SIZE",
        help="The pixel size, for all axes or per axis, with an optional unit: 0.25um.",
    )
    add_flag(
        "--nodata",
        type=argument_types.parse_number,
        metavar="VALUE",
        help="The value of the pixels to exclude.",
    )
    add_flag(
        "--channel-axis",
        type=argument_types.parse_axis,
        metavar="N",
        help="The index of the channel axis, or 'none'.",
    )
    add_flag("--axes", help="The axis order, as one letter of TZYXC per axis.")
    add_flag("--scene", metavar="NAME", help="The name or index of a scene or variable.")


def add_mask_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group(
        "masks and mosaics",
        "MASK is a band, a raster or polygons, with an optional condition: area.gpkg, Fmask=0,1 "
        'or "not QA_PIXEL bits cloud,shadow". A pixel is included if every mask includes it.',
    )
    add_flag = make_keyword_adder(group, "read_options")
    add_flag(
        "--mask",
        action=AppendMaskAction,
        type=argument_types.parse_mask,
        help="A mask for every image. May be repeated.",
    )
    add_flag(
        "--mask-each",
        action=AppendMaskAction,
        type=argument_types.parse_optional_masks,
        nargs="+",
        metavar="MASK",
        help="One mask, or 'none', per image or scene, in input order.",
    )
    add_condition_flag = functools.partial(
        add_flag,
        action=AppendKeywordAction,
        type=argument_types.parse_number_or_text_list,
        nargs="+",
    )
    add_condition_flag(
        "--mask-values",
        metavar="VALUE",
        help="Include the pixels where the preceding mask has one of these values.",
    )
    add_condition_flag(
        "--mask-bits",
        metavar="BIT",
        help="Include the pixels where the preceding mask has one of these bits set.",
    )
    add_flag("--mask-invert", nargs=0, help="Invert the preceding mask.")
    add_flag("--crop", nargs=0, help="Label only the bounding box of the included pixels.")
    group.add_argument("--mosaic", action="store_true", help="Merge the inputs into one image.")


def add_class_selection_options(parser: ArgumentParser, *, is_batch: bool = False) -> None:
    """Add the flags that determine the classes. ``is_batch`` allows examples per image."""
    group = parser.add_argument_group("class selection")
    for name in _CLASS_SELECTION_PARAMETERS:
        _add_parameter_option(group, name)
    examples_help = "Training examples of your own classes: labels, shapes, points or a CSV."
    if is_batch:
        examples_help += " One file for all images, or one file or 'none' per image."
    add_list_argument(
        group,
        "--examples",
        argument_types.expand_optional_glob,
        allow_multiple=is_batch,
        metavar="FILE",
        help=examples_help,
    )
    add_class_field_option(group)


def add_class_field_option(container: FlagContainer) -> None:
    container.add_argument(
        "--class-field",
        metavar="FIELD",
        help="The attribute field that contains the class of each shape or point.",
    )


def add_legend_options(
    parser: ArgumentParser, *, without: bool = False, within: bool = False
) -> None:
    """Add --name, --code and --color, and optionally --without and --within."""
    group = parser.add_argument_group(
        "editing classes", "CLASS is a name, or the code that the class has without these flags."
    )
    parser.set_defaults(styles={attribute: [] for attribute in _STYLE_HELP})
    for attribute, help_text in _STYLE_HELP.items():
        group.add_argument(
            format_flag(attribute),
            action=AppendStyleAction,
            type=functools.partial(argument_types.parse_class_assignment, attribute),
            nargs="+",
            metavar=f"CLASS={attribute.upper()}",
            help=help_text,
        )
    if without:
        add_list_argument(
            group,
            "--without",
            argument_types.parse_class_references,
            metavar="CLASS",
            help="Make these classes background: label 0, and excluded from the class shares.",
        )
    if within:
        add_list_argument(
            group,
            "--within",
            argument_types.parse_class_references,
            metavar="CLASS",
            help="Segment again inside these classes. Other flags then refer to the new classes.",
        )
        group.add_argument(
            "--within-classes",
            type=functools.partial(
                argument_types.parse_parameter, "n_classes", OPTIONS["n_classes"]
            ),
            metavar="N",
            help="The number of classes for --within.",
        )


def add_cleanup_options(parser: ArgumentParser) -> None:
    add_flag = make_keyword_adder(parser.add_argument_group("cleanup"), "cleanup_options")
    add_flag(
        "--majority",
        type=argument_types.parse_pixels_or_size,
        metavar="RADIUS",
        help="Apply a majority filter of this radius: pixels, or a length such as 5um.",
    )
    add_flag(
        "--min-size",
        type=argument_types.parse_pixels_or_size,
        metavar="SIZE",
        help="Merge smaller regions into a neighbor: pixels, or a size such as 0.5ha.",
    )


def add_fit_mask_option(container: FlagContainer) -> None:
    add_flag = make_keyword_adder(container, "method_options")
    add_flag(
        "--fit-mask",
        action=AppendKeywordAction,
        type=argument_types.parse_mask,
        metavar="MASK",
        help="Fit only the pixels that this mask includes. May be repeated.",
    )


def add_method_options(parser: ArgumentParser) -> None:
    """Add a flag for each tuning parameter in `OPTIONS`, with one group per section."""
    sections = dict.fromkeys(option.section for option in OPTIONS.values())
    groups = {
        section: parser.add_argument_group(f"tuning: {section.lower()}") for section in sections
    }
    add_fit_mask_option(groups["Fit"])
    for name, option in OPTIONS.items():
        if name not in _CLASS_SELECTION_PARAMETERS:
            _add_parameter_option(groups[option.section], name)


def _add_parameter_option(container: FlagContainer, name: str) -> None:
    """Add the flag of the fit parameter ``name``, generated from its `OptionSpec`."""
    add_flag = make_keyword_adder(container, "method_options")
    option = OPTIONS[name]
    unit_help = " It may have a unit, as in 50um." if option.is_length else ""
    help_text = f"{option.help}{unit_help} Default: {getattr(Parameters, name)}."
    help_text = help_text.replace("%", "%%")  # argparse applies %-formatting.
    if option.value_type is bool:
        add_flag(format_flag(name), format_flag(f"no_{name}"), nargs=0, help=help_text)
        return

    flags = [format_flag(name)]
    if name == "n_classes":
        flags.append("--classes")
    accepted_values = [str(choice).lower() for choice in option.choices]
    if option.value_type:
        accepted_values.append("LENGTH" if option.is_length else "N")
    add_flag(
        *flags,
        type=functools.partial(argument_types.parse_parameter, name, option),
        metavar="|".join(accepted_values),
        help=help_text,
    )
