"""Build the argument parser, parse a command line, and validate dependencies between flags."""

import re
import typing
from argparse import Action, ArgumentParser, Namespace
from collections.abc import Sequence
from typing import Any, NoReturn, override

import napari_pixelpeaks
from napari_pixelpeaks.cli.actions import KeywordGroup, apply_options_to_last_mask
from napari_pixelpeaks.cli.commands import COMMANDS
from napari_pixelpeaks.cli.terminal import format_flag, print_error, print_lines
from napari_pixelpeaks.io.writers.table import TABLE_SUFFIXES

_EXIT_USAGE_ERROR = 2

_KEYWORD_GROUPS = typing.get_args(KeywordGroup.__value__)

_FLAG_PREREQUISITES = {
    "mask_bits": ("mask",),
    "mask_invert": ("mask",),
    "zone_field": ("zones",),
    "wide": ("zones",),
    "zones": ("table",),
    "unit": ("table",),
    "object_classes": ("objects",),
    "diameter": ("objects",),
    "shape": ("objects",),
    "connectivity": ("objects",),
    "reference_field": ("accuracy",),
    "accuracy_table": ("accuracy",),
    "class_field": ("examples", "accuracy"),
    "within_classes": ("within",),
}
"""Each of these flags has no effect unless at least one of its prerequisites is also given."""


def parse_arguments(argv: Sequence[str] | None) -> Namespace:
    """Parse ``argv``, or exit with code 2 on a usage error.

    In the returned namespace, ``command`` is the selected `Command`, and each `KeywordGroup` is a
    dictionary of keyword arguments for a library call. The flags of other subcommands are None,
    so shared code can read any flag.
    """
    arguments = _build_parser().parse_args(argv)
    apply_options_to_last_mask(arguments.read_options)
    _validate_flag_prerequisites(arguments)
    return arguments


class _CommandParser(ArgumentParser):
    """A parser with one-line error messages and no abbreviated flags."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)
        # Values such as -3.4e38 and -inf must not be parsed as flags.
        self._negative_number_matcher = re.compile(r"-(\.?\d|inf)", re.IGNORECASE)

    @override
    def error(self, message: str) -> NoReturn:
        print_error(f"{message.rstrip('.')}. See {self.prog} --help.")
        self.exit(_EXIT_USAGE_ERROR)


class _VersionAction(Action):
    """Prints the version. Unlike argparse's own action, it does not ignore a broken pipe."""

    @override
    def __call__(
        self, parser: ArgumentParser, arguments: Namespace, value: object, flag: str | None = None
    ) -> NoReturn:
        print_lines(f"pixelpeaks {napari_pixelpeaks.__version__}")
        parser.exit()


def _build_parser() -> ArgumentParser:
    """Return a parser for a single use, as its actions mutate its default values."""
    parser = _CommandParser(
        prog="pixelpeaks",
        description="Segment images of any size, with no training and no class count.",
        epilog="To start: pixelpeaks segment image.tif classes.tif",
    )
    parser.add_argument(
        "--version", action=_VersionAction, nargs=0, help="show the version and exit"
    )
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    for command in COMMANDS:
        subparser = subparsers.add_parser(
            command.name,
            help=command.summary,
            description=command.summary,
            usage=f"%(prog)s {command.usage} [flags]",
        )
        subparser.set_defaults(command=command, subparser=subparser)
        subparser.set_defaults(**{group: {} for group in _KEYWORD_GROUPS})
        command.add_arguments(subparser)
        parser.set_defaults(**{action.dest: None for action in subparser._actions})
    return parser


def _validate_flag_prerequisites(arguments: Namespace) -> None:
    """Exit with a usage error if a flag would have no effect."""
    active_flags = {name for name, value in vars(arguments).items() if value}
    for group in _KEYWORD_GROUPS:
        active_flags.update(getattr(arguments, group))
    primary_output = arguments.suffix or arguments.output or ""
    if primary_output.lower().endswith(TABLE_SUFFIXES):
        active_flags.add("table")

    for name, prerequisites in _FLAG_PREREQUISITES.items():
        if name in active_flags and active_flags.isdisjoint(prerequisites):
            alternatives = " or ".join(map(format_flag, prerequisites))
            arguments.subparser.error(f"{format_flag(name)} needs {alternatives}")
    has_foreground = not active_flags.isdisjoint({"object_classes", "without", "within"})
    if "diameter" in active_flags and not has_foreground:
        arguments.subparser.error("--diameter needs --object-classes to define the foreground")
