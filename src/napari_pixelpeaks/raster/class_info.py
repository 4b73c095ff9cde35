"""The record that describes a class, and the rules for its code and default name."""

import itertools
import re
from collections.abc import Collection
from numbers import Integral
from typing import Any, NamedTuple, Self

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.raster.colors import is_hex_color
from napari_pixelpeaks.validation import require_consistent

MAX_CLASS_CODE = 65535
"""The largest 16-bit value, and so the last entry of a TIFF color table."""
ZERO_CLASS_NAME = "0"
"""The name of a class whose value is 0 in its source. Its code differs, since 0 is no data."""

_PLACEHOLDER_NAME_PATTERN = re.compile(r"((Class|Cluster) \d+)?")


class _ClassTuple(NamedTuple):
    name: str
    color: str
    code: int


class ClassInfo(_ClassTuple):
    """A class as the named tuple ``(name, color, code)``, with flags for what the user set.

    The flags take no part in comparisons. A class that is read from annotations may lack a code
    or a color, which a fit then assigns.

    Parameters
    ----------
    name
        None gives the default name, such as "Class 3", which follows the code.
    color
        As "#rrggbb", or empty if not assigned.
    code
        The value of the class in labels, or 0 if not assigned.
    is_pinned
        Whether the class keeps its name, color and code through edits of other classes.
    has_user_code
        In a label map, whether the user set the code, which makes it comparable across maps.
    """

    has_default_name: bool = False
    is_pinned: bool = False
    has_user_code: bool = False

    def __new__(
        cls,
        name: str | None = None,
        color: str = "",
        code: int = 0,
        *,
        is_pinned: bool = False,
        has_user_code: bool = False,
    ) -> Self:
        info = super().__new__(cls, name or f"Class {code}", color, code)
        info.has_default_name = not name
        info.is_pinned = is_pinned
        info.has_user_code = has_user_code
        return info

    def replace_fields(self, **changes: Any) -> Self:
        """Return a copy with other constructor arguments. A default name follows a new code."""
        arguments: dict[str, Any] = {
            "name": self.custom_name,
            "color": self.color,
            "code": self.code,
            "is_pinned": self.is_pinned,
            "has_user_code": self.has_user_code,
        }
        return type(self)(**arguments | changes)

    @property
    def custom_name(self) -> str | None:
        """The name, or None if it is the default for the code."""
        return None if self.has_default_name else self.name

    @property
    def user_name(self) -> str | None:
        """The stripped name, or None if it is blank or a placeholder such as "Cluster 3".

        Files and layers do not record who set a name. Deciding by the text alone makes a label map
        match the same classes before and after it is saved.
        """
        name = (self.custom_name or "").strip()
        return None if _PLACEHOLDER_NAME_PATTERN.fullmatch(name) else name

    @property
    def annotation_label(self) -> str:
        """The text that identifies the class in annotations: its custom name, code or color."""
        return self.custom_name or str(self.code or self.color or "shapes")

    def require_complete(self) -> Self:
        """Return ``self``, or raise ValueError if it lacks a valid code or color."""
        is_complete = 1 <= self.code <= MAX_CLASS_CODE and is_hex_color(self.color)
        require_consistent(is_complete, "the code and color")
        return self


def validate_class_code(code: object) -> int:
    """Return ``code`` as an int, or raise `InputError` if no class can have it."""
    if (
        isinstance(code, Integral)
        and not isinstance(code, bool)
        and 0 < int(code) <= MAX_CLASS_CODE
    ):
        return int(code)
    raise InputError(
        f"{code!r} is not a class code. Give an integer from 1 to {MAX_CLASS_CODE}: 0 is no data."
    )


def parse_class_code(text: str) -> int:
    """Convert typed text to a class code, or raise `InputError`."""
    return validate_class_code(int(text) if text.strip().isdecimal() else text)


def find_unused_code(used_codes: Collection[int]) -> int:
    """Return the lowest class code that is not in ``used_codes``."""
    return next(code for code in itertools.count(1) if code not in used_codes)
