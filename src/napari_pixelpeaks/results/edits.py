"""The edits of a label map as commands, which can be applied, replayed and written as Python."""

import textwrap
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import override

from napari_pixelpeaks.model.class_edits import ClassEditable
from napari_pixelpeaks.results.label_map import LabelMap

_MAX_CALL_LENGTH = 90


class Edit(ABC):
    """One call of a public method that returns an edited label map."""

    @abstractmethod
    def apply[T: LabelMap](self, subject: T) -> T:
        """Return the edited copy of ``subject``."""

    @abstractmethod
    def to_source(self, variable: str) -> str:
        """Return the Python expression that applies the edit to ``variable``."""

    @property
    def changes_labels(self) -> bool:
        """Whether the label of any pixel may change."""
        return True


class ClassEdit(Edit):
    """An edit of the legend alone, which also applies to a model."""

    @abstractmethod
    @override
    def apply[T: ClassEditable](self, subject: T) -> T: ...


@dataclass(frozen=True)
class SetClassCount(ClassEdit):
    """Cut the hierarchy into another number of classes."""

    class_count: int

    @override
    def apply[T: ClassEditable](self, subject: T) -> T:
        return subject.with_classes(self.class_count)

    @override
    def to_source(self, variable: str) -> str:
        return format_call(f"{variable}.with_classes", self.class_count)


@dataclass(frozen=True)
class MergeClasses(ClassEdit):
    """Merge classes into one."""

    codes: tuple[int, ...]

    @override
    def apply[T: ClassEditable](self, subject: T) -> T:
        return subject.merged(*self.codes)

    @override
    def to_source(self, variable: str) -> str:
        return format_call(f"{variable}.merged", *self.codes)


@dataclass(frozen=True)
class SplitClass(ClassEdit):
    """Split a class in two."""

    code: int

    @override
    def apply[T: ClassEditable](self, subject: T) -> T:
        return subject.split(self.code)

    @override
    def to_source(self, variable: str) -> str:
        return format_call(f"{variable}.split", self.code)


@dataclass(frozen=True)
class RenameClass(ClassEdit):
    """Set the name of a class."""

    code: int
    name: str

    @override
    def apply[T: ClassEditable](self, subject: T) -> T:
        return subject.renamed(self.code, self.name)

    @override
    def to_source(self, variable: str) -> str:
        return format_call(f"{variable}.renamed", self.code, self.name)

    @property
    @override
    def changes_labels(self) -> bool:
        return False


@dataclass(frozen=True)
class StyleClass(ClassEdit):
    """Set the code or the color of a class."""

    code: int
    new_code: int | None = None
    color: str | None = None
    pin: bool = True

    @override
    def apply[T: ClassEditable](self, subject: T) -> T:
        return subject.styled(self.code, code=self.new_code, color=self.color, pin=self.pin)

    @override
    def to_source(self, variable: str) -> str:
        style = {"code": self.new_code, "color": self.color}
        keywords = {name: value for name, value in style.items() if value is not None}
        if not self.pin:
            keywords["pin"] = False
        return format_call(f"{variable}.styled", self.code, **keywords)

    @property
    @override
    def changes_labels(self) -> bool:
        return self.new_code is not None


@dataclass(frozen=True)
class AddToBackground(Edit):
    """Give classes the label 0."""

    codes: tuple[int, ...]

    @override
    def apply[T: LabelMap](self, subject: T) -> T:
        return subject.without(*self.codes)

    @override
    def to_source(self, variable: str) -> str:
        return format_call(f"{variable}.without", *self.codes)


@dataclass(frozen=True)
class CleanLabels(Edit):
    """Apply a majority filter and a sieve, with sizes in pixels."""

    majority: int = 0
    min_size: int = 0

    @override
    def apply[T: LabelMap](self, subject: T) -> T:
        return subject.cleaned(self.majority, self.min_size)

    @override
    def to_source(self, variable: str) -> str:
        return format_call(f"{variable}.cleaned", majority=self.majority, min_size=self.min_size)


@dataclass(frozen=True, eq=False)
class ReplaceLabels(Edit):
    """Replace the labels with manually edited ones."""

    labels: object
    expression: str
    """The Python expression that evaluates to ``labels``."""

    @override
    def apply[T: LabelMap](self, subject: T) -> T:
        return subject.with_labels(self.labels)

    @override
    def to_source(self, variable: str) -> str:
        return _join_arguments(f"{variable}.with_labels", [self.expression])


def format_call(function: str, /, *arguments: object, **keywords: object) -> str:
    """Return the source of a call. Values are written by `repr`, so text cannot become code."""
    keyword_sources = [f"{name}={value!r}" for name, value in keywords.items()]
    return _join_arguments(function, [*map(repr, arguments), *keyword_sources])


def _join_arguments(function: str, argument_sources: list[str]) -> str:
    """Write the arguments on one line if they fit, and otherwise on one line each."""
    line = f"{function}({', '.join(argument_sources)})"
    if len(line) < _MAX_CALL_LENGTH:
        return line
    body = textwrap.indent("".join(f"{source},\n" for source in argument_sources), "    ")
    return f"{function}(\n{body})"
