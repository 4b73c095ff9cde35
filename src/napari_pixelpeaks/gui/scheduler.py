"""The policy that decides whether new work replaces, preempts or waits for the running job.

One job runs at a time. The response to new work depends on the `SchedulerState`:

===============  ========  =====================  ==========================
State            New fit   New interactive fit    Edit
===============  ========  =====================  ==========================
IDLE             starts    starts                 is applied
TASK             blocked   waits                  waits
FIT              replaces  replaces               preempts
INTERACTIVE_FIT  replaces  coalesces or replaces  preempts
===============  ========  =====================  ==========================

Blocked
    `FitScheduler.can_fit` is false, so the caller disables its control or defers the call.
Coalesces
    If only the annotations differ, the running fit continues, because the next one reuses its
    cached stages. Its result is not displayed, and only the latest of the waiting fits runs.
Preempts
    The fit is canceled and restarted after the edit, which it would otherwise not inherit.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

from napari_pixelpeaks.gui.jobs import JobRunner
from napari_pixelpeaks.gui.state.fitting import InteractiveFit
from napari_pixelpeaks.gui.state.request import SegmentationRequest
from napari_pixelpeaks.gui.state.step import HistoryStep


class SchedulerState(Enum):
    """The kind of job that is running."""

    IDLE = auto()
    TASK = auto()
    """A job that no fit may interrupt, such as an export, a measurement or a cleanup."""
    FIT = auto()
    """A job that produces a new model or result, at the user's explicit request."""
    INTERACTIVE_FIT = auto()
    """A fit that follows a change of the strokes or of a training parameter."""


class Job[T](NamedTuple):
    """The arguments of `JobRunner.start_job`."""

    title: str
    task: Callable[[], T]
    on_done: Callable[[T], None]


@dataclass(frozen=True)
class _RunningFit:
    """The data of the states FIT and INTERACTIVE_FIT."""

    request: SegmentationRequest
    restart: Callable[[], None]
    """Requests the fit again after an edit has preempted it."""
    is_interactive: bool = False


class FitScheduler:
    """Starts jobs and queues calls by the policy of this module.

    Whenever a job succeeds, fails or is canceled, the owner must call `end_job`, display the
    outcome, and then call `run_deferred_calls`.

    Parameters
    ----------
    job_runner
        Runs the jobs.
    on_job_started
        Receives the title of each job that starts.
    create_interactive_job
        Returns the job for an interactive fit. Its second argument is the step of the superseded
        fit whose cached stages the job can reuse, if there is one.
    """

    def __init__(
        self,
        job_runner: JobRunner,
        on_job_started: Callable[[str], None],
        create_interactive_job: Callable[[InteractiveFit, HistoryStep | None], Job[HistoryStep]],
    ) -> None:
        self._job_runner = job_runner
        self._on_job_started = on_job_started
        self._create_interactive_job = create_interactive_job
        self._running_fit: _RunningFit | None = None
        self._latest_interactive_fit: InteractiveFit | None = None
        self._pending_interactive_fit: InteractiveFit | None = None
        """The latest interactive fit, until it is started or discarded."""
        self._deferred_calls: deque[Callable[[], None]] = deque()

    @property
    def state(self) -> SchedulerState:
        if not self._job_runner.is_busy:
            return SchedulerState.IDLE
        if self._running_fit is None:
            return SchedulerState.TASK
        if self._running_fit.is_interactive:
            return SchedulerState.INTERACTIVE_FIT
        return SchedulerState.FIT

    @property
    def can_fit(self) -> bool:
        return self.state is not SchedulerState.TASK

    @property
    def fit_request(self) -> SegmentationRequest | None:
        """The request of the running fit, or of the latest fit that was coalesced with it."""
        return self._running_fit.request if self._running_fit else None

    def start_job[T](self, job: Job[T]) -> None:
        """Start ``job`` in place of any running one. IDLE becomes TASK; other states persist."""
        self._job_runner.start_job(job.title, job.task, job.on_done)
        self._on_job_started(job.title)

    def start_fit(
        self, job: Job[HistoryStep], request: SegmentationRequest, restart: Callable[[], None]
    ) -> None:
        """Enter FIT. ``restart`` is called if an edit preempts ``job``."""
        self._abandon_interactive_fit()
        self._running_fit = _RunningFit(request, restart)
        self.start_job(job)

    def request_interactive_fit(self, fit: InteractiveFit) -> None:
        """Start ``fit``, or make it the pending fit if it must wait or can be coalesced."""
        previous_fit = self._latest_interactive_fit
        self._latest_interactive_fit = self._pending_interactive_fit = fit
        state = self.state
        is_compatible = previous_fit is not None and fit.is_fit_compatible(previous_fit)
        if state is SchedulerState.TASK:
            self.defer_call(self._start_pending_fit)
        elif state is SchedulerState.INTERACTIVE_FIT and is_compatible:
            assert self._running_fit is not None
            self._running_fit = replace(self._running_fit, request=fit.request)
            # The running fit starts the pending one on success. This call covers its failure.
            self.defer_call(self._start_pending_fit)
        else:
            self._start_pending_fit()

    def is_superseded(self, fit: InteractiveFit) -> bool:
        """Return whether a later interactive fit was requested. Worker threads may call this."""
        return fit is not self._latest_interactive_fit

    def defer_call(self, callback: Callable[[], None]) -> None:
        """Queue ``callback`` until the scheduler is idle."""
        self._deferred_calls.append(callback)

    def defer_fit_restart(self) -> None:
        """Queue a restart of the running fit, which the caller is about to cancel."""
        assert self._running_fit is not None
        self.defer_call(self._running_fit.restart)

    def run_deferred_calls(self) -> None:
        """Run the queued calls in order, until one of them starts a job."""
        while self._deferred_calls and self.state is SchedulerState.IDLE:
            self._deferred_calls.popleft()()

    def discard_deferred_calls(self) -> None:
        self._deferred_calls.clear()

    def cancel_job(self) -> None:
        self._job_runner.cancel_job()
        self._abandon_interactive_fit()

    def cancel_fit_asynchronously(self, on_canceled: Callable[[], None]) -> None:
        """Replace the running fit with an empty job, and call ``on_canceled`` when it ends."""
        self._abandon_interactive_fit()
        self._job_runner.start_job("Canceling", lambda: None, lambda _: on_canceled())

    def end_job(self) -> None:
        """Leave FIT or INTERACTIVE_FIT."""
        self._running_fit = None

    def _start_pending_fit(self, cached_step: HistoryStep | None = None) -> None:
        """Enter INTERACTIVE_FIT, unless the pending fit was already started or discarded."""
        fit = self._pending_interactive_fit
        if fit is None:
            return
        job = self._create_interactive_job(fit, cached_step)

        def on_done(step: HistoryStep) -> None:
            if self.is_superseded(fit):
                self._start_pending_fit(step)
            else:
                job.on_done(step)

        def restart_latest_fit() -> None:
            self.request_interactive_fit(self._latest_interactive_fit or fit)

        self._pending_interactive_fit = None
        self._running_fit = _RunningFit(fit.request, restart_latest_fit, is_interactive=True)
        self.start_job(job._replace(on_done=on_done))

    def _abandon_interactive_fit(self) -> None:
        """Discard a fit that was coalesced with the running one, but not one waiting for a task."""
        if self._running_fit and self._running_fit.is_interactive:
            self._running_fit = replace(self._running_fit, is_interactive=False)
            self._pending_interactive_fit = None
