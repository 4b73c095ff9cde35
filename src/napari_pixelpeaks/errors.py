"""The exception for invalid input, and the formatting and redaction of messages."""

import logging
import re
from collections.abc import Iterable

_URL_PATTERN = re.compile(
    r"""
    (?P<scheme> \b [a-z][a-z0-9+]+ : [/\\]{1,2} )  # `Path` reduces "//" to one separator.
    (?: [^\s/?\#]* @ | [^\s/?\#:\[]+ : (?! \d+ [/?\#] ) \S* @ )?  # The user and password.
    (?P<location> [^\s?\#]* )
    (?: [?\#] \S*? (?= ['"`.,:;)\]}>]* (?: \s | $ ) ) )?
    """,
    re.IGNORECASE | re.VERBOSE,
)
_FILE_QUERY_PATTERN = re.compile(
    r"""(?P<name> [./]\w+ /? ) \? [\w.%-]+ = \S*? (?= ['"`.,:;)\]}>]* (?: \s | $ ) )""", re.VERBOSE
)
"""The query after a file name alone, or after a path that contains a space."""


class InputError(ValueError):
    """Invalid input from the user. The message names the input, the cause and the fix.

    Examples
    --------
    >>> try:
    ...     pp.segment(np.zeros((5, 30, 20)))
    ... except pp.InputError as error:
    ...     print("channel_axis" in str(error))
    True
    """

    def __init__(self, message: str) -> None:
        super().__init__(redact_urls(message))


def redact_urls(text: str) -> str:
    """Return `text` without the user, password, query and fragment of any URL in it.

    Examples
    --------
    >>> redact_urls("Cannot read https://me:password@example.org/a.tif?sig=1: not found.")
    'Cannot read https://example.org/a.tif: not found.'
    """
    return _FILE_QUERY_PATTERN.sub(r"\g<name>", _URL_PATTERN.sub(r"\g<scheme>\g<location>", text))


def redact_log_record(record: logging.LogRecord) -> bool:
    """Apply `redact_urls` to `record` in place. This is a filter for the loggers of libraries."""
    message = record.getMessage()
    if (redacted_message := redact_urls(message)) != message:
        record.msg, record.args = redacted_message, ()
    return True


def format_quoted_list(names: Iterable[object]) -> str:
    """Quote `names` and join them with commas."""
    return ", ".join(repr(str(name)) for name in names)
