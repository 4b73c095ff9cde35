"""Terminal output. Tables go to standard output, and messages and errors to standard error."""

import re
import sys
from typing import TextIO

from napari_pixelpeaks.errors import redact_urls

_BACKTICK_KEYWORD_PATTERN = re.compile(r"`(?P<name>[a-z_]+)(?:=(?P<value>[^`]+))?`")
"""Matches `name` and `name=value`, including the backticks."""
_STRING_KEYWORD_PATTERN = re.compile(
    r"\b(?P<name>spacing|context|sigma|texture|diameter|unit|\w+_field)=(?=['\"])"
)
"""Matches the 'name=' of a keyword argument with a string value, as in spacing="2 um"."""
_COMMANDS_BY_FUNCTION = {"fit": "fit", "updated": "update", "apply": "apply"}


def print_lines(*lines: str, file: TextIO | None = None) -> None:
    """Print lines that may contain untrusted text, such as channel names, and flush.

    Control characters, and characters that the stream cannot encode, are replaced, and URLs are
    redacted.
    """
    stream = file or sys.stdout
    encoding = stream.encoding or "utf-8"
    text = "\n".join(sanitize_text(redact_urls(line)) for line in lines)
    print(text.encode(encoding, "replace").decode(encoding), file=stream, flush=True)


def print_error(message: str) -> None:
    """Print ``message`` as one line on standard error, with keywords spelled as flags."""
    print_lines(f"pixelpeaks: {replace_keywords_with_flags(message)}", file=sys.stderr)


def sanitize_text(text: str) -> str:
    """Replace each non-printable character with a space, which disables escape sequences."""
    return "".join(character if character.isprintable() else " " for character in text)


def format_flag(name: str) -> str:
    """Return the flag for a keyword argument, such as "--fit-mask" for "fit_mask"."""
    return "--" + name.replace("_", "-")


def replace_keywords_with_flags(message: str) -> str:
    """Rewrite a library message, with keyword arguments as flags and functions as commands."""
    message = _BACKTICK_KEYWORD_PATTERN.sub(_format_keyword_match, message)
    return _STRING_KEYWORD_PATTERN.sub(lambda match: f"{format_flag(match['name'])} ", message)


def _format_keyword_match(match: re.Match[str]) -> str:
    name, value = match["name"], match["value"]
    if name in _COMMANDS_BY_FUNCTION:
        return f"pixelpeaks {_COMMANDS_BY_FUNCTION[name]}"
    if value in (None, "True"):
        return format_flag(name)
    return f"{format_flag(name)} {value}"
