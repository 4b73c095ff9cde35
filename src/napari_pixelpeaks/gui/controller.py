"""The controller that runs the commands of the views, records their steps and displays them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Unpack

import napari
from napari.layers import Layer
from napari.utils.events import Event
from psygnal import Signal
from qtpy.QtCore import QObject

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.gui.jobs import JobRunner, create_debounce_timer, format_error_message
from napari_pixelpeaks.gui.layers.progressive_loading import has_pending_tiles, set_tracked_levels
from napari_pixelpeaks.gui.layers.pyramids import Viewport
from napari_pixelpeaks.gui.layers.result_layers import ResultLayers
from napari_pixelpeaks.gui.scheduler import FitScheduler, Job, SchedulerState
from napari_pixelpeaks.gui.script_export import ScriptRecorder, unwrap_value
from napari_pixelpeaks.gui.state import fitting
from napari_pixelpeaks.gui.state.history import UndoHistory
from napari_pixelpeaks.gui.state.request import SegmentationRequest
from napari_pixelpeaks.gui.state.script_lines import format_step_lines
from napari_pixelpeaks.gui.state.status_text import format_step_summary
from napari_pixelpeaks.gui.state.step import HistoryStep, ObjectOptions
from napari_pixelpeaks.parameters import Parameters
from napari_pixelpeaks.progress import Progress
from napari_pixelpeaks.results.edits import (
    AddToBackground,
    CleanLabels,
    Edit,
    ReplaceLabels,
    SetClassCount,
    StyleClass,
)
from napari_pixelpeaks.results.segmentation_result import Result

CONSOLE_VARIABLE_NAME = "pixelpeaks_result"

_LAYER_UPDATE_INTERVAL_MILLISECONDS = 50

type _StepTask = Callable[[], HistoryStep]


class SegmentationController:
    """Owns the undo history and the result layers. Views call its methods and observe its signals.

    Parameters
    ----------
    viewer
        The viewer in which results are displayed.
    owner
        The parent of the controller's timers. Its destruction cancels all work.
    """

    state_changed = Signal()
    """The current step changed, or a job started or ended."""
    message_emitted = Signal(str, bool)
    """A status message, and whether it reports an error."""
    progress_changed = Signal(Progress)
    step_undone = Signal()

    def __init__(self, viewer: napari.Viewer, owner: QObject) -> None:
        self.viewer = viewer
        self.result_layers = ResultLayers(viewer)
        self.script_recorder = ScriptRecorder()
        self.history = UndoHistory()
        self._draft_step: HistoryStep | None = None
        self._is_confidence_visible = False
        self._displayed_source_layers: tuple[Layer, ...] = ()
        self._job_runner = JobRunner(
            owner, partial(self._end_job, is_error=True), self.progress_changed.emit
        )
        self._scheduler = FitScheduler(
            self._job_runner, self._on_job_started, self._create_interactive_job
        )
        self._layer_update_timer = create_debounce_timer(
            self._update_layers, _LAYER_UPDATE_INTERVAL_MILLISECONDS, owner
        )
        viewer.layers.events.removed.connect(self._on_layer_removed)

    @property
    def current_step(self) -> HistoryStep | None:
        """The displayed step: the draft of a running fit, or else the last step in the history."""
        return self._draft_step or self.history.last_step

    @property
    def script(self) -> str:
        """The script that reproduces the current step, with its measurements and exports."""
        step = self.current_step
        if step is None:
            return self.script_recorder.build_script([])
        return self.script_recorder.build_script(format_step_lines(step), step.result, step.objects)

    @property
    def is_busy(self) -> bool:
        return self._scheduler.state is not SchedulerState.IDLE

    @property
    def is_idle(self) -> bool:
        """Whether no job is running, and every layer is up to date with all its tiles loaded."""
        return not (self.is_busy or self._layer_update_timer.isActive() or has_pending_tiles())

    @property
    def can_fit(self) -> bool:
        """Whether a fit may start. It replaces a running fit, but must not interrupt an export."""
        return self._scheduler.can_fit

    @property
    def can_edit(self) -> bool:
        return bool(self.history.steps) and not self.is_busy

    @property
    def can_undo(self) -> bool:
        return len(self.history.steps) > 1 and not self.is_busy

    @contextmanager
    def report_errors(self) -> Iterator[None]:
        """Suppress any exception in the block, and emit it as an error message."""
        try:
            yield
        except Exception as error:
            self.message_emitted.emit(format_error_message(error), True)

    def segment_image(self, request: SegmentationRequest, parameters: Parameters) -> None:
        """Start a fit that inherits the edits and class count of the image's latest step."""
        previous_step = self.history.find_latest_step(request)
        fit_parameters = parameters
        if previous_step:
            fit_parameters = fitting.resolve_parameters(previous_step, request, parameters)
        fit_parameters = request.constrain_parameters(fit_parameters)

        def fit_image() -> HistoryStep:
            is_pixelwise_fit = not (request.annotations.strokes or fit_parameters.context)
            if is_pixelwise_fit and not request.is_small_image:
                self._fit_and_show_draft(request, fit_parameters)
            step = fitting.create_fit_step(request, request.run_segmentation(fit_parameters))
            step = replace(step, requested_class_count=parameters.n_classes)
            return step.with_edits_from(previous_step) if previous_step else step

        restart = partial(self.segment_image, request, parameters)
        self._start_fit("Segmenting", fit_image, request, restart)

    def segment_within_classes(self, codes: list[int]) -> None:
        step = self.history.steps[-1]
        parameters = replace(step.result.model.parameters, n_classes=None)
        self.segment_image(fitting.create_subset_request(step, codes), parameters)

    def refit_with_parameters(self, parameters: Parameters) -> None:
        """Recompute only the stages that ``parameters`` affect, keeping the current class count."""
        restart = partial(self.refit_with_parameters, parameters)
        if not self.can_fit:
            self._scheduler.defer_call(restart)
            return
        step = self.history.last_step
        if step is None or step.result.fit is None:
            return
        running_request = self._scheduler.fit_request
        if running_request is not None and running_request is not step.request:
            self.segment_image(running_request, parameters)
            return
        class_count = step.result.model.parameters.n_classes or parameters.n_classes
        request = step.request
        fit_parameters = request.constrain_parameters(replace(parameters, n_classes=class_count))

        def refit_step() -> HistoryStep:
            return fitting.refit_without_edits(step, request, fit_parameters).with_edits_from(step)

        self._start_fit("Refitting", refit_step, request, restart)

    def request_refit(self, request: SegmentationRequest, parameters: Parameters) -> None:
        """Schedule an interactive fit, after a change of the strokes or of a training parameter."""
        self._scheduler.request_interactive_fit(fitting.InteractiveFit(request, parameters))

    def apply_model(self, request: SegmentationRequest, model_path: str) -> None:
        task = partial(fitting.apply_saved_model, request, model_path)
        restart = partial(self.apply_model, request, model_path)
        self._start_fit("Applying the model", task, request, restart)

    def update_model(self, request: SegmentationRequest) -> None:
        """Update the current model with the image of ``request``, and label that image."""
        if step := self.history.last_step:
            task = partial(fitting.update_step_model, step, request)
            restart = partial(self.update_model, request)
            self._start_fit("Updating the model", task, request, restart)

    def load_result(self, request: SegmentationRequest, result: Result) -> None:
        """Display an unedited ``result`` that was fitted to ``request`` outside the widget."""
        task = partial(fitting.create_fit_step, request, result)
        self._start_fit("Drawing", task, request, partial(self.load_result, request, result))

    def apply_edit(self, edit: Edit) -> None:
        """Edit the result: immediately, or in a job if cleaned labels must be recomputed."""
        if self.is_busy:
            self._defer_edit(edit)
            return
        steps = self.history.steps
        if not steps:
            return
        # Consecutive class count changes form one undo step and are all applied to the step before
        # them, so that dragging the slider back restores the previous names.
        is_slider_drag = isinstance(edit, SetClassCount) and isinstance(
            steps[-1].action, SetClassCount
        )
        base_step = steps[-2] if is_slider_drag and len(steps) > 1 else steps[-1]
        base_step = replace(base_step, table=steps[-1].table)
        if base_step.result.is_cleaned and edit.changes_labels:
            title = "Recoding" if isinstance(edit, StyleClass | AddToBackground) else "Cleaning up"
            task = partial(base_step.apply_edit, edit)
            self._start_step_job(title, task, replace_last=is_slider_drag)
        else:
            with self.report_errors():
                self._commit_step(base_step.apply_edit(edit), replace_last=is_slider_drag)

    def apply_cleanup(self, cleanup: CleanLabels) -> None:
        """Replace any earlier cleanup, so that smaller sizes, or none, restore detail."""
        step = self.history.steps[-1]

        def replace_cleanup() -> HistoryStep:
            raw_step = step.without_cleanup()
            return raw_step if cleanup == CleanLabels() else raw_step.apply_edit(cleanup)

        self._start_step_job("Cleaning up", replace_cleanup)

    def apply_edited_labels(self, labels: object) -> None:
        """Replace the result's labels with ``labels``: a path, or a layer in a `ScriptValue`."""
        edit = ReplaceLabels(unwrap_value(labels), repr(labels))
        task = partial(self.history.steps[-1].with_edited_labels, edit)
        self._start_step_job("Reading the painted labels", task)

    def find_objects(self, **options: Unpack[ObjectOptions]) -> None:
        task = partial(self.history.steps[-1].with_objects, options)
        self._start_step_job("Finding objects", task)

    def measure_classes(self) -> None:
        task = self.history.steps[-1].with_class_table
        self._start_step_job("Counting every pixel", task, replace_last=True)

    def undo_step(self) -> None:
        """Restore the previous step, and recompute its fit if that was evicted."""
        if not self.can_undo:
            return
        self.history.pop_step()
        self._end_job("Undone.")
        self.step_undone.emit()
        step = self.history.steps[-1]
        if step.is_fit_evicted:
            self._start_step_job("Undoing", step.with_recomputed_fit, replace_last=True)

    def set_confidence_visible(self, is_visible: bool) -> None:
        self._is_confidence_visible = is_visible
        step = self.history.last_step
        if is_visible and step:
            self._start_step_job("Drawing", lambda: step, replace_last=True)
        else:
            self._end_job()

    def run_job[T](self, title: str, task: Callable[[], T], on_done: Callable[[T], str]) -> None:
        """Run a ``task`` that adds no step. ``on_done`` returns the status message."""
        self._scheduler.start_job(Job(title, task, lambda output: self._end_job(on_done(output))))

    def run_job_with_callback[T](
        self, title: str, task: Callable[[], T], callback: Callable[[T], None]
    ) -> None:
        """Run a ``task`` that adds no step, and then a ``callback`` that may start another job."""

        def on_done(output: T) -> None:
            self._end_job()
            callback(output)

        self._scheduler.start_job(Job(title, task, on_done))

    def cancel_job(self, message: str = "Canceled.") -> None:
        if self.is_busy:
            self._scheduler.cancel_job()
            self._end_job(message)

    def close(self) -> None:
        """Cancel all work. The layers of the last finished result stay in the viewer."""
        self._scheduler.discard_deferred_calls()
        self.cancel_job()
        self._layer_update_timer.stop()
        self.viewer.layers.events.removed.disconnect(self._on_layer_removed)

    def _defer_edit(self, edit: Edit) -> None:
        """Apply ``edit`` after the running job. A running fit is restarted to inherit it."""
        self._scheduler.defer_call(partial(self.apply_edit, edit))
        if self._scheduler.fit_request:
            self._scheduler.defer_fit_restart()
            self.cancel_job("")

    def _start_fit(
        self, title: str, task: _StepTask, request: SegmentationRequest, restart: Callable[[], None]
    ) -> None:
        self._scheduler.start_fit(self._create_step_job(title, task), request, restart)

    def _start_step_job(self, title: str, task: _StepTask, *, replace_last: bool = False) -> None:
        self._scheduler.start_job(self._create_step_job(title, task, replace_last=replace_last))

    def _create_step_job(
        self, title: str, task: _StepTask, *, replace_last: bool = False
    ) -> Job[HistoryStep]:
        """Return a job that computes a step, prefetches its visible tiles and commits it."""
        viewport = self.result_layers.viewport

        def compute_step() -> HistoryStep:
            step = task()
            self._prefetch_tiles(step, viewport)
            return step

        return Job(title, compute_step, partial(self._commit_step, replace_last=replace_last))

    def _create_interactive_job(
        self, fit: fitting.InteractiveFit, cached_step: HistoryStep | None
    ) -> Job[HistoryStep]:
        """Return a job that refits from ``cached_step``, or from the image's latest step."""
        previous_step = self.history.find_latest_step(fit.request)
        viewport = self.result_layers.viewport

        def compute_step() -> HistoryStep:
            step = fit.run_fit(cached_step or previous_step)
            if self._scheduler.is_superseded(fit):
                return step  # It is not displayed: only its cached stages are used.
            if previous_step:
                step = step.with_edits_from(previous_step)
            self._prefetch_tiles(step, viewport)
            return step

        title = "Learning" if fit.request.annotations.strokes else "Segmenting"
        return Job(title, compute_step, self._commit_step)

    def _fit_and_show_draft(self, request: SegmentationRequest, parameters: Parameters) -> None:
        """On the worker thread, fit a draft and wait until it is displayed."""
        try:
            draft_step = fitting.fit_draft(request, parameters)
        except InputError:
            return  # The small sample can miss a small mask. The full fit raises any real error.
        self._prefetch_tiles(draft_step)
        self._job_runner.call_on_gui_thread(self._show_draft, draft_step)

    def _show_draft(self, draft_step: HistoryStep) -> None:
        self._draft_step = draft_step
        self._update_layers()

    def _prefetch_tiles(self, step: HistoryStep, viewport: Viewport | None = None) -> None:
        """On the worker thread, cache the tiles that napari will read first to display ``step``."""
        phases = list(step.result.phases)
        if step.is_draft:
            phases = phases[-1:]
        if self._is_confidence_visible:
            phases.append("confidence")
        self.result_layers.pyramid_cache.prefetch_tiles(step.result, phases, viewport)

    def _on_job_started(self, title: str) -> None:
        self.message_emitted.emit(f"{title}...", False)
        self.state_changed.emit()

    def _commit_step(self, step: HistoryStep, *, replace_last: bool = False) -> None:
        self.history.push_step(step, replace_last=replace_last)
        self._end_job(format_step_summary(step))

    def _end_job(self, message: str = "", *, is_error: bool = False) -> None:
        """Discard any draft, display the last step and ``message``, and resume deferred calls."""
        self._draft_step = None
        self._scheduler.end_job()
        self.message_emitted.emit(message, is_error)
        self._update_layers()
        self._scheduler.run_deferred_calls()

    def _update_layers(self) -> None:
        """Update one stale layer, and schedule the next. A draft gets only its final phase."""
        with self.report_errors():
            step = self.current_step
            source_layers = step.request.layers if step else ()
            if step is None or source_layers != self._displayed_source_layers:
                # The layers of another image's result may be hidden below this image.
                self.result_layers.update_next_layer(None)
            self._displayed_source_layers = source_layers
            if step is not None:
                self.viewer.update_console({CONSOLE_VARIABLE_NAME: step.result})
                is_up_to_date = self.result_layers.update_next_layer(
                    step.result, step.objects, self._is_confidence_visible
                )
                if not is_up_to_date and not self._draft_step:
                    self._layer_update_timer.start()
        self.state_changed.emit()

    def _on_layer_removed(self, event: Event) -> None:
        """Cancel a fit of the removed layer, and discard steps that have no layer left."""
        layer = event.value
        set_tracked_levels(layer, ())
        self.history.discard_archived_steps(lambda request: not self._has_source_layer(request))
        fit_request, step = self._scheduler.fit_request, self.current_step
        if fit_request and layer in fit_request.layers:
            # napari is still modifying its layer list, so the draft's layers cannot be removed yet.
            self._scheduler.cancel_fit_asynchronously(
                partial(self._end_job, "Canceled, as the image was removed.")
            )
        elif not self.is_busy and step and not self._has_any_layer(step):
            self.history.clear_steps()  # Otherwise a later cancel or undo would add layers again.
            self.message_emitted.emit("", False)
            self._layer_update_timer.start()

    def _has_any_layer(self, step: HistoryStep) -> bool:
        return bool(self.result_layers.layers_by_name) or self._has_source_layer(step.request)

    def _has_source_layer(self, request: SegmentationRequest) -> bool:
        return any(layer in self.viewer.layers for layer in request.layers)
