"""`Mask`, the user's specification of a mask, and the parser of its text form."""

import csv
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from napari_pixelpeaks.errors import InputError

_MASK_PATTERN = re.compile(
    r"""
    (?P<invert> not \s+ )?
    (?P<source> "[^"]+" | '[^']+' | \w+://\S*\?\S* | .+? )  # A URL's query may contain "=".
    (?:
        \s+ bits (?: \s*= | \s | $ ) (?P<bits> [^/\\]* )
        | (?<! \|layername ) = (?P<values> [^/\\]* )  # "|layername=" selects a vector layer.
    )?
    """,
    re.IGNORECASE | re.DOTALL | re.VERBOSE,
)


@dataclass(frozen=True)
class Mask:
    """A mask, with the condition under which it includes a pixel.

    Parameters
    ----------
    source
        The name or index of one of the image's bands, which is then not a channel; an array, a
        layer or a raster file; polygons, as a file in any CRS or a Shapes layer; or a result.
    values
        Include the pixels where `source` has one of these values. By default, that is any value but
        0 and no-data. A name refers to a class of a result, or of a quality band such as SCL.
    bits
        Include the pixels where any of these bits is set. A bit is an index from 0, or a flag name
        of a quality band such as QA_PIXEL. It cannot be combined with `values`.
    invert
        Whether to include the other pixels instead. With `values` or `bits`, those are the pixels
        where `source` has some other value. Without, they are all the rest of the image.

    Examples
    --------
    >>> Mask.parse("not QA_PIXEL bits cloud,shadow")
    Mask(source='QA_PIXEL', values=None, bits=('cloud', 'shadow'), invert=True)
    """

    source: Any
    values: float | str | Sequence[float | str] | None = None
    bits: int | str | Sequence[int | str] | None = None
    invert: bool = False

    def __post_init__(self) -> None:
        if self.values is not None and self.bits is not None:
            raise InputError("A mask has `values` or `bits`, not both. Pass a list of two masks.")

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse "SOURCE", "SOURCE=VALUE,..." or "SOURCE bits BIT,...". A leading "not " inverts it.

        The source is a band or a file. Quote a source or a name that contains a separator.
        """
        if os.path.exists(text):  # noqa: PTH110 (Path.exists raises if the text is too long)
            return cls(text)
        match = _MASK_PATTERN.fullmatch(text.strip())
        if match is None:
            raise InputError('The mask is blank. Give a file or a band, as in "Fmask=0,1".')
        return cls(
            source=_strip_quotes(match["source"]),
            values=_parse_entries(match["values"], text),
            bits=_parse_entries(match["bits"], text),
            invert=bool(match["invert"]),
        )


def _parse_entries(list_text: str | None, mask_text: str) -> tuple[Any, ...] | None:
    """Parse comma-separated numbers and names. `MaskPredicate` validates their types."""
    if list_text is None:
        return None
    fields = next(csv.reader([" ".join(list_text.split())], skipinitialspace=True))
    entries = [entry for entry in map(_strip_quotes, fields) if entry]
    if not entries:
        raise InputError(f'The mask {mask_text!r} lists nothing. Write it as in "Fmask=0,1".')
    return tuple(map(_parse_number_or_name, entries))


def _parse_number_or_name(entry: str) -> float | str:
    for number_type in (int, float):
        with suppress(ValueError):
            return number_type(entry)
    return entry


def _strip_quotes(text: str) -> str:
    text = text.strip()
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "\"'"
    return text[1:-1] if is_quoted else text
