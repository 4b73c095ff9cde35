"""Per-image annotation state, kept in sync with the segmentation result."""

from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from napari.layers import Layer
from psygnal import Signal

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.gui.annotation.layer import AnnotationLayer
from napari_pixelpeaks.gui.annotation.loading import sample_annotations_from_result
from napari_pixelpeaks.gui.controller import SegmentationController
from napari_pixelpeaks.gui.state.annotation_set import AnnotationSet
from napari_pixelpeaks.gui.state.request import SegmentationRequest
from napari_pixelpeaks.gui.state.step import HistoryStep
from napari_pixelpeaks.parameters import Parameters
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.results.edits import MergeClasses, RenameClass, StyleClass
from napari_pixelpeaks.results.segmentation_result import Result


@dataclass(eq=False)
class AnnotationSession:
    """The annotations of one image, with their layer and undo history."""

    request: SegmentationRequest
    layer: AnnotationLayer
    history: list[AnnotationSet] = field(default_factory=lambda: [AnnotationSet()])
    """Oldest first. The length is unbounded because the entries share their strokes."""

    @property
    def annotations(self) -> AnnotationSet:
        return self.history[-1]


class AnnotationController:
    """Keeps one `AnnotationSession` per image, and refits when its training data changes.

    Parameters
    ----------
    controller
        Runs the fits and holds the results.
    build_request, get_parameters
        Read the selected image and the parameters from the widget's controls.
    """

    annotations_changed = Signal()

    def __init__(
        self,
        controller: SegmentationController,
        build_request: Callable[[], SegmentationRequest],
        get_parameters: Callable[[], Parameters],
    ) -> None:
        self._controller = controller
        self._build_request = build_request
        self._get_parameters = get_parameters
        self._sessions: list[AnnotationSession] = []
        self._active_session: AnnotationSession | None = None
        self._last_synced_step: HistoryStep | None = None
        controller.state_changed.connect(self._sync_with_result)
        controller.step_undone.connect(self._on_step_undone)

    @property
    def annotations(self) -> AnnotationSet:
        """The annotations of the active session, or an empty set if there is none."""
        return self._active_session.annotations if self._active_session else AnnotationSet()

    @property
    def can_undo(self) -> bool:
        return self._active_session is not None and len(self._active_session.history) > 1

    def open_session(self) -> AnnotationSession:
        """Activate and return the session of the selected image, creating it if necessary.

        If the current result segments within some classes of that image, the session belongs to
        that selection of classes.
        """
        request = self._build_request()
        if step := self._controller.current_step:
            subset_request = replace(request, parent_selection=step.request.parent_selection)
            if subset_request.is_fit_compatible(step.request):
                request = subset_request
        session = self._find_session(request)
        if session is None:
            layer = AnnotationLayer(self._controller.viewer, request.image)
            session = AnnotationSession(request, layer)
            self._sessions.append(session)
        session.request = request
        self._activate_session(session)
        return session

    def attach_annotations(self, request: SegmentationRequest) -> SegmentationRequest:
        """Return ``request`` with the current annotations of its image."""
        session = self._find_session(request)
        return replace(request, annotations=session.annotations) if session else request

    def edit_annotations(self, edit: Callable[[AnnotationSet], AnnotationSet]) -> None:
        """Apply ``edit`` to the annotations of the selected image as one undo step."""
        with self._controller.report_errors():
            session = self.open_session()
            previous = session.annotations
            edited = edit(previous)
            if edited is not previous:
                session.history.append(edited)
            self._propagate_edit(previous)

    def undo_edit(self) -> None:
        if self._active_session and self.can_undo:
            self._propagate_edit(self._active_session.history.pop())

    def request_refit(self) -> None:
        """Schedule a fit with the current annotations and parameters."""
        with self._controller.report_errors():
            request = self.attach_annotations(self.open_session().request)
            self._controller.request_refit(request, self._get_parameters())

    def initialize_from_result(self) -> None:
        """Import the classes of the current result, each annotated with sampled points."""
        if step := self._controller.current_step:
            self.import_annotations(
                "Sampling the classes",
                lambda image: sample_annotations_from_result(step.result, image),
            )

    def import_annotations(
        self, job_title: str, read_annotations: Callable[[Image], AnnotationSet]
    ) -> None:
        """Call ``read_annotations`` on the selected image in a job, and merge what it returns."""

        def merge_annotations(imported: AnnotationSet) -> None:
            self.edit_annotations(lambda current: current.merge_with(imported))

        with self._controller.report_errors():
            image = self.open_session().request.image
            self._controller.run_job_with_callback(
                job_title, lambda: read_annotations(image), merge_annotations
            )

    def rename_class(self, code: int, name: str) -> None:
        """Rename a class of the current result, and merge it with any class of that name."""
        step = self._controller.current_step
        classes = step.result.classes if step else ()
        self._controller.apply_edit(RenameClass(code, name))
        if same_name_codes := [info.code for info in classes if info.name == name]:
            self._controller.apply_edit(MergeClasses((*same_name_codes, code)))

    def sync_with_layers(self, selected_layers: Sequence[Layer]) -> None:
        """Discard the sessions of removed images, and activate that of ``selected_layers``."""
        viewer_layers = self._controller.viewer.layers
        self._sessions = [
            session for session in self._sessions if _uses_any_layer(session.request, viewer_layers)
        ]
        candidates = [
            session
            for session in self._sessions
            if _uses_any_layer(session.request, selected_layers)
        ]
        if self._active_session in candidates:
            return
        step = self._controller.current_step
        parent_selection = None
        if step and _uses_any_layer(step.request, selected_layers):
            parent_selection = step.request.parent_selection
        matches = (
            session
            for session in candidates
            if session.request.parent_selection is parent_selection
        )
        self._activate_session(next(matches, None))

    def _find_session(self, request: SegmentationRequest) -> AnnotationSession | None:
        matches = (session for session in self._sessions if request.has_same_image(session.request))
        return next(matches, None)

    def _activate_session(self, session: AnnotationSession | None) -> None:
        previous_session = self._active_session
        if session is previous_session:
            return
        self._active_session = session
        if previous_session:
            previous_session.layer.remove_from_viewer()
        self._show_annotations()

    def _show_annotations(self) -> None:
        if self._active_session:
            self._active_session.layer.show_annotations(self.annotations)
        self.annotations_changed.emit()

    def _propagate_edit(self, previous: AnnotationSet) -> None:
        """Redraw the annotations, and refit if the training data differs from ``previous``."""
        self._show_annotations()
        if not self.annotations.has_same_training_data(previous):
            self.request_refit()

    def _sync_with_result(self) -> None:
        """Track the current step's class selection and styles, and keep the strokes on top."""
        previous_step, step = self._last_synced_step, self._controller.current_step
        self._last_synced_step = step
        if step and step is not previous_step:
            session, selection = self._find_session(step.request), step.request.parent_selection
            if previous_step and selection is not previous_step.request.parent_selection:
                self._activate_session(session)
            if session and isinstance(step.action, RenameClass | StyleClass):
                restyled = _copy_class_styles(step.result, session.annotations)
                self._push_without_refit(session, restyled)
        if self._active_session:
            result_layers = self._controller.result_layers.layers_by_name.values()
            self._active_session.layer.move_above_layers(list(result_layers))

    def _on_step_undone(self) -> None:
        """Restore the strokes of the restored step, but keep classes that were added later."""
        step = self._controller.current_step
        if step and (session := self._find_session(step.request)):
            restored = _copy_class_styles(step.result, step.request.annotations)
            newer_classes = tuple(
                info
                for info in session.annotations.classes
                if not restored.find_class_by_code(info.code)
            )
            self._push_without_refit(session, restored.merge_with(AnnotationSet(newer_classes)))

    def _push_without_refit(self, session: AnnotationSession, annotations: AnnotationSet) -> None:
        """Record annotations that the current result already reflects."""
        if not annotations.has_same_training_data(session.annotations):
            session.history.append(annotations)
            self._show_annotations()


def _uses_any_layer(request: SegmentationRequest, layers: Container[Layer]) -> bool:
    return any(layer in layers for layer in request.layers)


def _copy_class_styles(result: Result, annotations: AnnotationSet) -> AnnotationSet:
    """Return ``annotations`` with the names and colors that were set on ``result`` after its fit.

    Classes that have been merged with others keep their annotated style.
    """
    if not (result.fit and result.fit.training_pixels):
        return annotations
    legend = result.model.legend
    # The trained classes are the first clusters. `cluster_classes` holds 1-based class labels.
    trained_classes = result.fit.training_pixels.class_infos
    for trained, class_label in zip(trained_classes, legend.cluster_classes, strict=False):
        displayed = legend.classes[class_label - 1]
        is_merged = (legend.cluster_classes == class_label).sum() > 1
        if displayed != trained and not is_merged:
            with suppress(InputError):  # The name belongs to another annotated class.
                annotations = annotations.with_class_style(
                    trained.code, name=displayed.custom_name, color=displayed.color
                )
    return annotations
