"""Background jobs: one at a time on a worker thread, with progress reports and cancellation."""

import itertools
import logging
import queue
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from napari.utils import progress as napari_progress
from qtpy.compat import isalive
from qtpy.QtCore import QObject, QSignalBlocker, QTimer

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.kernels.jit import COMPILATION_MESSAGE, watch_compilation
from napari_pixelpeaks.progress import Progress, watch

_POLL_INTERVAL_MILLISECONDS = 40
_ACTIVITY_DOCK_DELAY_SECONDS = 0.5
"""A shorter job is not listed in napari's activity dock."""

_logger = logging.getLogger(__name__)


class _JobCanceled(BaseException):
    """Unwinds a worker thread. File readers would report an `Exception` as a corrupt file."""


class _QueuedCallback(NamedTuple):
    """A call that a worker thread asks the GUI thread to make."""

    job_id: int
    callback: Callable[[], None]
    ends_job: bool = False


class JobRunner:
    """Runs one job at a time. Starting a job cancels the previous one and discards its result.

    Cancellation is cooperative: a worker stops at its next progress report. Workers never call Qt.
    They queue callbacks, which the GUI thread polls for and runs.

    Parameters
    ----------
    owner
        The parent of the polling timer. Its destruction cancels the running job.
    on_failure
        Receives the error message of a job that raised.
    on_progress
        Receives the latest progress at every poll. If it is given, long jobs are also listed in
        napari's activity dock.
    """

    def __init__(
        self,
        owner: QObject,
        on_failure: Callable[[str], None],
        on_progress: Callable[[Progress], None] | None = None,
    ) -> None:
        self._on_failure = on_failure
        self._on_progress = on_progress
        self._job_ids = itertools.count()
        self._current_job_id: int | None = None
        self._callback_queue: queue.SimpleQueue[_QueuedCallback] = queue.SimpleQueue()
        self._worker_state = threading.local()
        self._latest_progress = Progress("", 0, 1)
        self._is_compiling = False
        self._progress_bar: napari_progress | None = None
        self._activity_dock_start_time = 0.0
        self._poll_timer = QTimer(owner)
        self._poll_timer.timeout.connect(self._poll_worker)

    @property
    def is_busy(self) -> bool:
        return self._current_job_id is not None

    def start_job[T](self, title: str, task: Callable[[], T], on_done: Callable[[T], None]) -> None:
        """Run ``task`` on a new thread, and pass its result to ``on_done`` on the GUI thread."""
        job_id = next(self._job_ids)
        self._current_job_id = job_id
        self._latest_progress = Progress(title, 0, 1)
        self._is_compiling = False
        self._activity_dock_start_time = time.monotonic() + _ACTIVITY_DOCK_DELAY_SECONDS
        threading.Thread(
            target=self._run_job, args=(job_id, task, on_done), name="pixelpeaks-job"
        ).start()
        self._poll_timer.start(_POLL_INTERVAL_MILLISECONDS)

    def cancel_job(self) -> None:
        """Cancel the running job, if any, without waiting for its thread to exit."""
        self._current_job_id = None
        self._poll_timer.stop()
        progress_bar, self._progress_bar = self._progress_bar, None
        if progress_bar is not None:
            progress_bar.close()

    def call_on_gui_thread[T](self, callback: Callable[[T], None], value: T) -> None:
        """From a job, run ``callback(value)`` on the GUI thread and block until it has returned.

        Blocking is faster overall than letting the two threads contend for the GIL.
        """
        job_id = self._worker_state.job_id
        callback_returned = threading.Event()
        self._callback_queue.put(_QueuedCallback(job_id, partial(callback, value)))
        self._callback_queue.put(_QueuedCallback(job_id, callback_returned.set))
        while not callback_returned.wait(_POLL_INTERVAL_MILLISECONDS / 1000):
            self._raise_if_canceled(job_id)

    def _run_job[T](self, job_id: int, task: Callable[[], T], on_done: Callable[[T], None]) -> None:
        """Run ``task`` on the calling worker thread, and queue the callback for its outcome."""

        def record_progress(progress: Progress) -> None:
            self._raise_if_canceled(job_id)
            self._latest_progress = progress

        def record_compilation(is_compiling: bool) -> None:
            self._is_compiling = is_compiling

        self._worker_state.job_id = job_id
        try:
            with watch(record_progress), watch_compilation(record_compilation):
                callback = partial(on_done, task())
        except _JobCanceled:
            return
        except Exception as error:
            callback = partial(self._on_failure, format_error_message(error))
        self._callback_queue.put(_QueuedCallback(job_id, callback, ends_job=True))

    def _raise_if_canceled(self, job_id: int) -> None:
        is_gui_alive = threading.main_thread().is_alive() and isalive(self._poll_timer)
        if job_id != self._current_job_id or not is_gui_alive:
            raise _JobCanceled

    def _poll_worker(self) -> None:
        """Run the queued callbacks of the current job, and report its progress."""
        while not self._callback_queue.empty():
            job_id, callback, ends_job = self._callback_queue.get()
            if job_id != self._current_job_id:
                continue
            if ends_job:
                self._current_job_id = None
            callback()
        if not self.is_busy:
            self.cancel_job()
        elif self._on_progress:
            progress = self._latest_progress
            if self._is_compiling:
                progress = Progress(COMPILATION_MESSAGE, 0, 1)
            self._on_progress(progress)
            if time.monotonic() > self._activity_dock_start_time:
                self._update_activity_dock(progress)

    def _update_activity_dock(self, progress: Progress) -> None:
        """Show ``progress`` in napari's activity dock.

        This must be the last step of a poll: napari's progress bar processes Qt events, so a click
        may cancel or replace the job during any call to it.
        """
        progress_bar = self._progress_bar
        if progress_bar is None:
            with QSignalBlocker(self._poll_timer):  # A reentrant poll would create a second bar.
                progress_bar = self._progress_bar = napari_progress(total=100)
            if not self.is_busy:
                self.cancel_job()
                return
        description = f"PixelPeaks: {progress.stage}"
        if not progress_bar.desc.startswith(description):
            progress_bar.set_description(description)
        percentage = 100 * progress.done // max(1, progress.total)
        if percentage != progress_bar.n:
            progress_bar.update(percentage - progress_bar.n)


def format_error_message(error: Exception) -> str:
    """Return a message for the status line, and log the traceback of an unexpected error."""
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, MemoryError):
        return "There is not enough memory. Choose a smaller region or fewer channels."
    _logger.debug("A job failed", exc_info=error)
    return f"The operation failed: {error} ({type(error).__name__})."


def create_debounce_timer(
    callback: Callable[[], None], delay_milliseconds: int, owner: QObject
) -> QTimer:
    """Return a timer that calls ``callback`` once, ``delay_milliseconds`` after its last start."""
    timer = QTimer(owner)
    timer.setSingleShot(True)
    timer.setInterval(delay_milliseconds)
    timer.timeout.connect(callback)
    return timer
