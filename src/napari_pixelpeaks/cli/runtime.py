"""The context in which a command runs: progress bar, messages, signal handler and dask cluster."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

import dask
from tqdm import tqdm

from napari_pixelpeaks.cli.terminal import print_lines, replace_keywords_with_flags
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.kernels.jit import COMPILATION_MESSAGE, watch_compilation
from napari_pixelpeaks.progress import Progress, watch

if TYPE_CHECKING:
    from distributed import Client

_PROGRESS_BAR_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
_TERMINAL_REFRESH_SECONDS = 0.1
_LOG_REFRESH_SECONDS = 5
_CONNECTION_TIMEOUT_SECONDS = 10


class ProgressReporter:
    """Writes messages, and a progress bar for the current stage, to standard error."""

    def __init__(self, quiet: bool) -> None:
        self._quiet = quiet
        self._has_reported_compilation = False
        self._progress_bar: tqdm | None = None
        self._lock = threading.RLock()  # Compilation is reported from dask's worker threads.

    def print_messages(self, *messages: str) -> None:
        """Close the progress bar and print one message per line, unless ``quiet`` is set."""
        if messages and not self._quiet:
            with self._lock:
                self.close_progress_bar()
                print_lines(*map(replace_keywords_with_flags, messages), file=sys.stderr)

    def report_output(self, path: object) -> None:
        """Report that the file at ``path`` was written."""
        self.print_messages(f"Wrote {path}")

    def report_compilation(self, is_compiling: bool) -> None:
        """Report the first JIT compilation, which would otherwise be an unexplained delay."""
        if is_compiling and not self._has_reported_compilation:
            self._has_reported_compilation = True
            self.print_messages(f"{COMPILATION_MESSAGE}.")

    def update_progress(self, progress: Progress) -> None:
        """Advance the progress bar, or replace it if a stage has started or restarted."""
        with self._lock:
            bar = self._progress_bar
            if bar is None or bar.desc != progress.stage or progress.done < bar.n:
                self.close_progress_bar()
                bar = self._progress_bar = _create_progress_bar(progress)
            bar.total = progress.total
            bar.update(progress.done - bar.n)

    def close_progress_bar(self) -> None:
        with self._lock:
            if self._progress_bar is not None:
                self._progress_bar.close()
                self._progress_bar = None


@contextmanager
def open_runtime(quiet: bool, scheduler_address: str | None = None) -> Iterator[ProgressReporter]:
    """Report progress, handle SIGTERM and SIGHUP as Ctrl-C, and use any dask cluster."""
    reporter = ProgressReporter(quiet)
    with ExitStack() as stack:
        stack.enter_context(watch_compilation(reporter.report_compilation))
        stack.callback(reporter.close_progress_bar)
        # Job schedulers send SIGTERM, whose default action would leave temporary files behind.
        previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
        stack.callback(signal.signal, signal.SIGTERM, previous_handler)
        # A closed terminal sends SIGHUP, which `nohup` ignores and Windows lacks.
        if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) is signal.SIG_DFL:
            signal.signal(signal.SIGHUP, _handle_hangup)
            stack.callback(signal.signal, signal.SIGHUP, signal.SIG_DFL)
        if not quiet:
            stack.enter_context(watch(reporter.update_progress))
        if scheduler_address:
            client = stack.enter_context(_connect_to_scheduler(scheduler_address))
            stack.enter_context(dask.config.set(scheduler=client))
        yield reporter


def _handle_hangup(signal_number: int, frame: object) -> None:
    """Interrupt once. The shell and the kernel both send SIGHUP, which would abort the cleanup."""
    signal.signal(signal_number, signal.SIG_IGN)
    raise KeyboardInterrupt


def _create_progress_bar(progress: Progress) -> tqdm:
    """Return a new bar. In a log file it appears only for slow stages, and refreshes rarely."""
    is_terminal = sys.stderr.isatty()
    return tqdm(
        desc=progress.stage,
        initial=progress.done,
        total=progress.total,
        bar_format=_PROGRESS_BAR_FORMAT,
        leave=False,
        delay=0 if is_terminal else _LOG_REFRESH_SECONDS,
        mininterval=_TERMINAL_REFRESH_SECONDS if is_terminal else _LOG_REFRESH_SECONDS,
        miniters=1,
    )


def _connect_to_scheduler(address: str) -> "Client":
    try:
        from distributed import Client  # An optional dependency.
    except ImportError as error:
        raise InputError(
            "--scheduler needs dask.distributed. Install napari-pixelpeaks[distributed]."
        ) from error
    try:
        # A default client would remain the default even if it failed to connect.
        return Client(address, timeout=_CONNECTION_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach a dask scheduler at {address}: {error}. "
            "Give the address that it printed, such as tcp://HOST:8786."
        ) from error
