"""Progress reporting and cancellation, through a callback in a context variable."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Progress:
    """A progress report: ``done`` of the ``total`` steps of ``stage`` are complete.

    ``preview`` is an intermediate result to display. Its type depends on the stage, and it is None
    in most stages.
    """

    stage: str
    done: int
    total: int
    preview: Any = None


type ProgressCallback = Callable[[Progress], None]

_callback: ContextVar[ProgressCallback | None] = ContextVar("progress_callback", default=None)


@contextmanager
def watch(watcher: ProgressCallback) -> Iterator[None]:
    """Call ``watcher`` with a `Progress` for each step that this thread starts inside the block.

    To cancel the computation, raise an exception in ``watcher``. It propagates unchanged.

    Examples
    --------
    >>> stages = set()
    >>> with pp.watch(lambda progress: stages.add(progress.stage)):
    ...     table = pp.segment(pp.samples.tissue()).table()
    >>> len(stages) > 1
    True
    """
    token = _callback.set(watcher)
    try:
        yield
    finally:
        _callback.reset(token)


def has_progress_callback() -> bool:
    """Return whether this thread is inside `watch`, so that a preview is worth computing."""
    return _callback.get() is not None


def report_progress(stage: str, done: int, total: int, preview: object = None) -> None:
    """Call this thread's callback, if any. It may raise an exception to cancel the computation."""
    if callback := _callback.get():
        callback(Progress(stage, done, total, preview))
