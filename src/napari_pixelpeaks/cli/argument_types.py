"""Converters for argparse's ``type=``. They reject a bad value before any image is read."""

import glob
import os
from argparse import ArgumentTypeError
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Literal

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.parameters import OptionSpec
from napari_pixelpeaks.raster.class_info import parse_class_code
from napari_pixelpeaks.raster.colors import parse_color
from napari_pixelpeaks.raster.masks import Mask

type ClassReference = int | str
"""The code or the name of a class."""
type StyleAttribute = Literal["name", "code", "color"]


def parse_number(text: str) -> int | float:
    try:
        return int(text) if text.removeprefix("-").isdecimal() else float(text)
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a number") from None


def parse_number_or_text(text: str) -> float | str:
    """Return a number if possible. The library interprets other text as a name or a quantity."""
    try:
        return parse_number(text)
    except ArgumentTypeError:
        return text


def parse_number_or_text_list(text: str) -> list[float | str]:
    return [parse_number_or_text(entry) for entry in split_comma_list(text)]


def parse_pixels_or_size(text: str) -> int | str:
    """Return a pixel count as an integer, and a size with a unit ("5um") unchanged."""
    if text.isdecimal():
        return int(text)
    if not any(character.isalpha() for character in text):
        raise ArgumentTypeError(
            f"{text!r} is neither a non-negative integer pixel count nor a size with a unit"
        )
    return text


def parse_axis(text: str) -> float | str | None:
    """Parse an axis index, "auto" or "none"."""
    match text.lower():
        case "auto":
            return "auto"
        case "none":
            return None
        case _:
            return parse_number(text)


def parse_parameter(name: str, option: OptionSpec, text: str) -> object:
    """Parse and validate the value of the fit parameter ``name``. Choices are case-insensitive."""
    choices_by_text = {str(choice).lower(): choice for choice in option.choices}
    value = choices_by_text.get(text.lower(), parse_number_or_text(text))
    try:
        return option.validate_value(name, value)
    except InputError:
        raise ArgumentTypeError(f"{text!r} is not {option.accepted_values_text}") from None


def split_comma_list(text: str) -> list[str]:
    """Split at the commas that are outside parentheses, so "max(red, green)" is one entry."""
    entries: list[str] = []
    for fragment in text.split(","):
        if entries and entries[-1].count("(") > entries[-1].count(")"):
            entries[-1] += f",{fragment}"
        else:
            entries.append(fragment)
    return [entry.strip() for entry in entries]


def parse_class_reference(text: str) -> ClassReference:
    return int(text) if text.isdecimal() else text


def parse_class_references(text: str) -> list[ClassReference]:
    return [parse_class_reference(entry) for entry in split_comma_list(text)]


def parse_class_assignment(
    attribute: StyleAttribute, text: str
) -> tuple[ClassReference, int | str]:
    """Parse "CLASS=VALUE" into the class and the new value of its ``attribute``."""
    # An additional "=" is part of a name: the new one for --name, and otherwise CLASS.
    class_text, _, value_text = text.partition("=") if attribute == "name" else text.rpartition("=")
    if not (class_text and value_text):
        raise ArgumentTypeError(f"{text!r} is not CLASS={attribute.upper()}")
    class_reference = parse_class_reference(class_text)
    with _translate_input_errors():
        match attribute:
            case "name":
                return class_reference, value_text
            case "code":
                return class_reference, parse_class_code(value_text)
            case "color":
                return class_reference, parse_color(value_text)


def expand_glob(text: str) -> list[str]:
    """Expand a wildcard pattern to sorted paths, which Windows shells leave to the program.

    An existing path, and a pattern with no match, are returned unchanged.
    """
    pattern = os.path.expanduser(text)  # noqa: PTH111 (Path would collapse the "//" of a URL)
    if os.path.lexists(pattern):
        return [text]
    return sorted(glob.glob(pattern)) or [text]  # noqa: PTH207


def expand_optional_glob(text: str) -> list[str] | list[None]:
    """Expand a wildcard pattern as `expand_glob` does, or return ``[None]`` for "none"."""
    return [None] if text.lower() == "none" else expand_glob(text)


def parse_mask(text: str) -> Mask:
    with _translate_input_errors():
        return Mask.parse(text)


def parse_optional_masks(text: str) -> list[Mask | None]:
    """Return a mask with the same condition for each matching file, or ``[None]`` for "none"."""
    template = parse_mask(text)
    sources = expand_optional_glob(template.source)
    return [None if source is None else replace(template, source=source) for source in sources]


@contextmanager
def _translate_input_errors() -> Iterator[None]:
    """Re-raise an `InputError` as the exception whose message argparse prints."""
    try:
        yield
    except InputError as error:
        raise ArgumentTypeError(str(error)) from None
