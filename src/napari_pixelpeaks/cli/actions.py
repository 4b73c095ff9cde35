"""Custom argparse actions, most of which collect flags into keyword arguments for the library.

A flag that is not given adds no keyword, so the library's default applies.
"""

import functools
import itertools
from argparse import Action, ArgumentParser, Namespace, _ActionsContainer
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, Literal, override

type FlagContainer = _ActionsContainer
"""A parser or an argument group. argparse has no public name for their common base class."""
type FlagAdder = Callable[..., Action]
"""`add_argument`, with some of its keyword arguments bound."""
type KeywordGroup = Literal["read_options", "method_options", "cleanup_options", "object_options"]
"""The namespace attributes that each hold the keyword arguments of one library call."""

_MASK_CONDITION_FIELDS = ("values", "bits", "invert")


class KeywordAction(Action):
    """Base class of the actions that write to the dictionary named by ``keyword_group``."""

    def __init__(
        self, option_strings: Sequence[str], dest: str, keyword_group: KeywordGroup, **settings: Any
    ) -> None:
        super().__init__(option_strings, dest, **settings)
        self._keyword_group = keyword_group

    def get_keywords(self, arguments: Namespace) -> dict[str, Any]:
        return getattr(arguments, self._keyword_group)


class StoreKeywordAction(KeywordAction):
    """Sets a keyword. If the flag is repeated, its last value is used.

    With ``nargs=0`` the keyword is True for the flag's first spelling, and False for any other
    (``--no-...``). With ``nargs="+"`` the flag's type must return lists, which are concatenated.
    """

    @override
    def __call__(
        self, parser: ArgumentParser, arguments: Namespace, value: Any, flag: str | None = None
    ) -> None:
        if self.nargs == "+":
            value = _unwrap_singleton(_flatten_lists(value))
        elif self.nargs == 0:
            value = flag == self.option_strings[0]
        self.get_keywords(arguments)[self.dest] = value


class AppendKeywordAction(KeywordAction):
    """Accumulates the values of a repeatable flag. The keyword is a list if there are several."""

    @override
    def __call__(
        self, parser: ArgumentParser, arguments: Namespace, value: Any, flag: str | None = None
    ) -> None:
        keywords = self.get_keywords(arguments)
        previous_values = ensure_list(keywords.get(self.dest, []))
        new_values = _flatten_lists(value) if self.nargs else [value]
        keywords[self.dest] = _unwrap_singleton(previous_values + new_values)


class AppendMaskAction(KeywordAction):
    """Appends to the keyword "mask": a `Mask` for all images, or a tuple with one per image."""

    @override
    def __call__(
        self, parser: ArgumentParser, arguments: Namespace, value: Any, flag: str | None = None
    ) -> None:
        read_options = self.get_keywords(arguments)
        apply_options_to_last_mask(read_options)
        entry = tuple(_flatten_lists(value)) if self.nargs else value
        read_options.setdefault("mask", []).append(entry)


class AppendStyleAction(Action):
    """Appends (class, value) pairs to the list in ``arguments.styles`` that has the flag's name."""

    @override
    def __call__(
        self, parser: ArgumentParser, arguments: Namespace, value: Any, flag: str | None = None
    ) -> None:
        arguments.styles[self.dest].extend(value)


class ExtendListAction(Action):
    """Concatenates the lists that the flag's type returns, across repetitions of the flag."""

    @override
    def __call__(
        self, parser: ArgumentParser, arguments: Namespace, value: Any, flag: str | None = None
    ) -> None:
        previous_values = getattr(arguments, self.dest) or []
        setattr(arguments, self.dest, previous_values + _flatten_lists(value))


def make_keyword_adder(container: FlagContainer, keyword_group: KeywordGroup) -> FlagAdder:
    """Return an `add_argument` whose flags write to the dictionary named ``keyword_group``."""
    return functools.partial(
        container.add_argument, action=StoreKeywordAction, keyword_group=keyword_group
    )


def add_list_argument(
    container: FlagContainer,
    name: str,
    parse_token: Callable[[str], Sequence[object]],
    *,
    metavar: str,
    help: str,
    allow_multiple: bool = True,
) -> None:
    """Add a repeatable argument whose tokens ``parse_token`` expands into one flat list.

    Without ``allow_multiple``, each occurrence of the flag consumes a single token.
    """
    container.add_argument(
        name,
        action=ExtendListAction,
        nargs="+" if allow_multiple else 1,
        type=parse_token,
        metavar=metavar,
        help=help,
    )


def apply_options_to_last_mask(read_options: dict[str, Any]) -> None:
    """Move any pending --mask-values, --mask-bits and --mask-invert into the latest mask."""
    if "mask" not in read_options:
        return
    condition = {
        field: read_options.pop(f"mask_{field}")
        for field in _MASK_CONDITION_FIELDS
        if f"mask_{field}" in read_options
    }
    masks = read_options["mask"]
    if isinstance(masks[-1], tuple):
        masks[-1] = tuple(replace(mask, **condition) if mask else None for mask in masks[-1])
    else:
        masks[-1] = replace(masks[-1], **condition)


def ensure_list[T](value: T | list[T]) -> list[T]:
    return value if isinstance(value, list) else [value]


def _unwrap_singleton[T](values: list[T]) -> T | list[T]:
    return values[0] if len(values) == 1 else values


def _flatten_lists[T](lists: Iterable[Iterable[T]]) -> list[T]:
    return list(itertools.chain.from_iterable(lists))
