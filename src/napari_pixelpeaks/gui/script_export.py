"""Assembly of the script that "Copy as Python" writes, and values that carry their source text."""

import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, override

from napari_pixelpeaks.analysis.objects import Objects
from napari_pixelpeaks.errors import redact_urls
from napari_pixelpeaks.results.segmentation_result import Result

type ScriptSubject = Result | Objects | None
"""What a measurement or export was computed from. None if it is independent of any result."""


class ScriptValue[T = object](NamedTuple):
    """A value, and the Python expression that evaluates to it in a script."""

    value: T
    expression: str

    @override
    def __repr__(self) -> str:
        """Return the expression, so that `format_call` writes it as the argument."""
        return self.expression


def unwrap_value(argument: object) -> object:
    """Return the value of a `ScriptValue`, and any other argument unchanged."""
    return argument.value if isinstance(argument, ScriptValue) else argument


def unwrap_values(options: Mapping[str, object]) -> dict[str, Any]:
    """Return ``options`` unwrapped, as keywords for a public function that validates them."""
    return {name: unwrap_value(argument) for name, argument in options.items()}


class _ScriptEntry(NamedTuple):
    """The source of one measurement, or of the exports of one kind."""

    lines: list[str]
    prelude: Sequence[str] = ()
    """Defines other results that ``lines`` use. It runs first, because it assigns ``result``."""


class ScriptRecorder:
    """Records the source of measurements and exports, as named entries per subject.

    An entry is valid only for its subject, so it is omitted from the scripts of other results.
    Subjects are referenced weakly.
    """

    def __init__(self) -> None:
        self._independent_entries: dict[str, _ScriptEntry] = {}
        self._entries_by_subject: weakref.WeakKeyDictionary[
            Result | Objects, dict[str, _ScriptEntry]
        ] = weakref.WeakKeyDictionary()

    def set_entry(
        self, subject: ScriptSubject, name: str, line: str, prelude: Sequence[str] = ()
    ) -> None:
        """Record ``line`` and its ``prelude``, replacing any entry called ``name``."""
        self._get_entries(subject)[name] = _ScriptEntry([line], prelude)

    def append_line(self, subject: ScriptSubject, name: str, line: str) -> None:
        """Add ``line`` to the entry called ``name``, unless the entry already contains it."""
        entry = self._get_entries(subject).setdefault(name, _ScriptEntry([]))
        if line not in entry.lines:
            entry.lines.append(line)

    def remove_entry(self, subject: ScriptSubject, name: str) -> None:
        self._get_entries(subject).pop(name, None)

    def build_script(self, subject_lines: Sequence[str], *subjects: ScriptSubject) -> str:
        """Return a script of ``subject_lines``, which define ``subjects``, and of their entries.

        Entries that have no subject are always included.
        """
        entries = list(self._independent_entries.values())
        for subject in subjects:
            if subject is not None:
                entries.extend(self._get_entries(subject).values())
        prelude_lines = [line for entry in entries for line in entry.prelude]
        entry_lines = [line for entry in entries for line in entry.lines]
        return _format_script([*prelude_lines, *subject_lines, *entry_lines])

    def _get_entries(self, subject: ScriptSubject) -> dict[str, _ScriptEntry]:
        if subject is None:
            return self._independent_entries
        return self._entries_by_subject.setdefault(subject, {})


def _format_script(lines: Iterable[str]) -> str:
    """Join ``lines`` below the import, with comments on the ``viewer`` and on redacted URLs."""
    body = "\n".join(lines)
    header_lines = ["import napari_pixelpeaks as pp"]
    if "viewer.layers[" in body:
        header_lines += ["", "# This reads layers of the viewer, so run it in napari's console."]
    if (redacted_body := redact_urls(body)) != body:
        header_lines += ["", "# The password or query of a URL is omitted. Add it before running."]
    return "\n".join([*header_lines, "", redacted_body, ""])
