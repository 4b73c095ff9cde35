"""Memoization of the stages of a fit, so that a refit repeats only those that a change affects."""

from collections.abc import Callable, Hashable, Mapping
from typing import cast

type StageResults = Mapping[tuple[Hashable, ...], object]
"""The result of each stage of a fit, by cache key."""


class StageCache:
    """Runs a sequence of stages, reusing the results of a previous fit to the same images.

    The key of a stage includes those of all the stages before it, so a change invalidates every
    later stage.
    """

    def __init__(self, previous_results: StageResults | None = None) -> None:
        self._previous_results = previous_results or {}
        self._results: dict[tuple[Hashable, ...], object] = {}
        self._key: tuple[Hashable, ...] = ()

    @property
    def results(self) -> StageResults:
        """The stages of this fit alone, so that a chain of refits does not accumulate memory."""
        return self._results

    def run_stage[T](self, name: str, inputs: tuple[Hashable, ...], compute: Callable[[], T]) -> T:
        """Return ``compute()``, or its previous result.

        ``inputs`` must hold every value that ``compute`` reads and that no earlier stage declared.
        """
        key = self._key = (*self._key, (name, *inputs))
        is_cached = key in self._previous_results
        result = cast(T, self._previous_results[key]) if is_cached else compute()
        self._results[key] = result
        return result
