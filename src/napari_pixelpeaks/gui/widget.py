"""The Segment dock widget, which connects the views to the controllers."""

import time
from dataclasses import replace
from typing import override

import napari
from napari.utils.theme import get_theme
from qtpy.QtCore import QEvent, QSize
from qtpy.QtWidgets import QTabWidget, QVBoxLayout, QWidget

from napari_pixelpeaks.gui.annotation.controller import AnnotationController
from napari_pixelpeaks.gui.controller import SegmentationController
from napari_pixelpeaks.gui.jobs import create_debounce_timer
from napari_pixelpeaks.gui.state.request import SegmentationRequest
from napari_pixelpeaks.gui.views.classes import ClassesView
from napari_pixelpeaks.gui.views.diagnostics import DiagnosticsView
from napari_pixelpeaks.gui.views.layouts import create_column, create_row, create_scroll_area
from napari_pixelpeaks.gui.views.method import MethodView
from napari_pixelpeaks.gui.views.mosaic import MosaicView
from napari_pixelpeaks.gui.views.output import OutputView
from napari_pixelpeaks.gui.views.parameters import ParameterControls
from napari_pixelpeaks.gui.views.plots import PlotCanvas
from napari_pixelpeaks.gui.views.source import SourceView
from napari_pixelpeaks.gui.views.status import StatusView
from napari_pixelpeaks.gui.views.training import TrainingView
from napari_pixelpeaks.gui.views.widgets import create_button, create_checkbox
from napari_pixelpeaks.progress import Progress
from napari_pixelpeaks.results.segmentation_result import Result

_REFIT_DELAY_MILLISECONDS = 250
_SLOW_FIT_SECONDS = 1.0
"""A fit that takes longer switches to the Method tab, where its histograms show progress."""


class SegmentWidget(QWidget):
    """The plugin's widget: select an image, segment it, and inspect and export its classes."""

    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__()
        self.controller = controller = SegmentationController(napari_viewer, self)
        self._fit_start_time: float | None = None
        self.parameter_controls = parameter_controls = ParameterControls()
        self.source_view = SourceView(controller, parameter_controls.controls["n_classes"])
        self.method_view = MethodView(controller, parameter_controls)
        self.classes_view = ClassesView(controller)
        self.diagnostics_view = DiagnosticsView(controller)
        self.output_view = OutputView(controller, self._get_typed_spacing)
        self.status_view = StatusView(controller)
        self.mosaic_view = MosaicView(controller)
        self.annotation_controller = AnnotationController(
            controller, self.source_view.build_request, lambda: parameter_controls.value
        )
        self.training_view = TrainingView(
            controller, self.annotation_controller, parameter_controls
        )
        self.segment_button = create_button(
            "Segment", "Find the classes of the image.", self._segment_image
        )
        self.segment_button.native.setStyleSheet("font-weight: bold; padding: 6px")
        self.apply_model_button = create_button(
            "Apply a saved model...", "Label the image with another's classes.", self._apply_model
        )
        self.as_is_checkbox = create_checkbox(
            "As is", "Give every pixel its nearest class, with no levelling and no check."
        )
        self.update_model_button = create_button(
            "Update the model with this image",
            "The present classes stay as they are, and what is new in the image gets new ones.",
            self._update_model,
        )
        self.tabs = QTabWidget()
        self._refit_timer = create_debounce_timer(
            self.refit_with_parameters, _REFIT_DELAY_MILLISECONDS, self
        )
        self._annotation_sync_timer = create_debounce_timer(self._sync_annotations, 0, self)
        self._build_layout()
        self._connect_signals()
        self._connect_viewer_events()
        self._apply_theme()
        self._refresh_views()
        self._on_settings_changed()

    def load_result(self, result: Result) -> None:
        """Display a result that `segment` returned for the selected image."""
        self.parameter_controls.set_parameters(result.model.parameters, excluded_names=())
        self._fit_start_time = time.monotonic()
        self.controller.load_result(self.source_view.build_request(), result)

    def refit_with_parameters(self) -> None:
        """Refit with the values of the controls, without waiting for the debounce timer."""
        self._refit_timer.stop()
        with self.controller.report_errors():
            self.controller.refit_with_parameters(self.parameter_controls.value)

    @override
    def sizeHint(self) -> QSize:
        return QSize(340, 700)

    @override
    def event(self, event: QEvent) -> bool:
        # napari closes a dock by unparenting its widget.
        if event.type() == QEvent.Type.ParentChange and self.parent() is None:
            self._release_resources()
        return super().event(event)

    def _build_layout(self) -> None:
        image_page = create_column(
            self.source_view,
            self.mosaic_view,
            None,
            self.update_model_button,
            create_row(
                self.apply_model_button, self.as_is_checkbox, stretch=self.apply_model_button
            ),
        )
        pages = {
            "Image": image_page,
            "Method": self.method_view.native,
            "Classes": self.classes_view.native,
            "Checks": self.diagnostics_view.native,
            "Output": self.output_view.native,
            "Steer": self.training_view.native,
        }
        self._tab_titles = list(pages)
        self.tabs.tabBar().setStyleSheet("QTabBar::tab { padding: 4px 4px; min-width: 0 }")
        for title, page in pages.items():
            page.setContentsMargins(4, 6, 4, 4)
            self.tabs.addTab(create_scroll_area(page), title)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(4, 4, 4, 4)
        layout.setSpacing(4)
        layout.addWidget(create_row(self.source_view.source_combo_box, self.segment_button))
        layout.addWidget(self.status_view.native)
        layout.addWidget(self.tabs, stretch=1)

    def _connect_signals(self) -> None:
        self.controller.state_changed.connect(self._refresh_views)
        self.controller.progress_changed.connect(self._on_progress)
        self.controller.step_undone.connect(self._show_result_parameters)
        self.source_view.changed.connect(self._on_settings_changed)
        self.source_view.source_combo_box.changed.connect(self._sync_annotations)
        self.parameter_controls.changed.connect(self._on_settings_changed)
        self.parameter_controls.training_parameter_changed.connect(
            self._on_training_parameter_changed
        )
        self.tabs.currentChanged.connect(
            lambda _: self.training_view.brush_panel.set_active(self._current_tab == "Steer")
        )

    def _connect_viewer_events(self) -> None:
        """Connect to the viewer, which outlives the widget, and record what to disconnect."""
        viewer = self.controller.viewer
        brush = self.training_view.brush_panel.brush
        self._viewer_connections = [
            (viewer.layers.selection.events.active, brush.update_cursor),
            (viewer.layers.events.inserted, self._on_layers_changed),
            (viewer.layers.events.removed, self._on_layers_changed),
            (viewer.layers.events.renamed, self._on_layers_changed),
            (viewer.events.theme, self._apply_theme),
            (viewer.cursor.events.position, self.status_view.show_class_under_cursor),
            (viewer.events.mouse_over_canvas, self.status_view.show_class_under_cursor),
        ]
        for emitter, callback in self._viewer_connections:
            emitter.connect(callback)

    def _release_resources(self) -> None:
        self._refit_timer.stop()
        self._annotation_sync_timer.stop()
        self.training_view.brush_panel.set_active(False)
        while self._viewer_connections:
            emitter, callback = self._viewer_connections.pop()
            emitter.disconnect(callback)
        self.controller.close()
        self.deleteLater()  # Otherwise the garbage collector might delete it on a worker thread.

    def _segment_image(self) -> None:
        with self.controller.report_errors():
            request = self.source_view.build_request()
            parameters = self.parameter_controls.value
            self._fit_start_time = time.monotonic()
            self.controller.segment_image(
                self.annotation_controller.attach_annotations(request), parameters
            )

    def _apply_model(self) -> None:
        with self.controller.report_errors():
            request = self._build_model_request()
            if model_path := self.output_view.prompt_model_path():
                self._fit_start_time = time.monotonic()
                self.controller.apply_model(request, model_path)

    def _update_model(self) -> None:
        with self.controller.report_errors():
            request = self._build_model_request()
            self._fit_start_time = time.monotonic()
            self.controller.update_model(request)

    def _build_model_request(self) -> SegmentationRequest:
        """Return the request for applying or updating a model, which may include ``as_is``."""
        request = self.source_view.build_request()
        if self.as_is_checkbox.value:
            return replace(request, options=request.options | {"as_is": True})
        return request

    def _get_typed_spacing(self) -> str:
        """Return the pixel size that was typed for the result's image since its fit, or ""."""
        step, source = self.controller.current_step, self.source_view.source_combo_box.value
        if step is None or source is None or set(source.layers).isdisjoint(step.request.layers):
            return ""
        spacing = self.source_view.spacing_edit.value.strip()
        return "" if spacing == step.request.options.get("spacing") else spacing

    def _on_settings_changed(self, section: str = "") -> None:
        """Refit if a parameter of the Method ``section`` changed. Otherwise prompt for Segment."""
        step = self.controller.current_step
        if step is None:
            self.status_view.show_initial_prompt(has_image=self._has_image)
        elif section == "Method" and step.result.fit:
            self._refit_timer.start()
        elif not self.controller.is_busy:
            self.status_view.show_message("Press Segment to use the new settings.")

    def _on_training_parameter_changed(self, name: str) -> None:
        if name == "context" or self.annotation_controller.annotations.strokes:
            self.annotation_controller.request_refit()

    def _on_layers_changed(self) -> None:
        self.source_view.refresh_layer_choices()
        self.diagnostics_view.refresh_layer_choices()
        self.training_view.source_picker.refresh_layer_choices()
        # Deferred: it may add or remove a layer, and napari is still modifying its layer list.
        self._annotation_sync_timer.start()
        self.output_view.refresh_layer_choices()
        self._update_enabled_tabs()

    def _on_progress(self, progress: Progress) -> None:
        self.method_view.show_progress(progress)
        start_time = self._fit_start_time
        is_slow = start_time is not None and time.monotonic() - start_time > _SLOW_FIT_SECONDS
        if is_slow and progress.preview and self._current_tab == "Image":
            self._select_tab("Method")

    def _sync_annotations(self) -> None:
        source = self.source_view.source_combo_box.value
        self.annotation_controller.sync_with_layers(source.layers if source else ())

    def _apply_theme(self) -> None:
        text_color = get_theme(self.controller.viewer.theme).text.as_hex()
        for plot in self.findChildren(PlotCanvas):
            plot.set_text_color(text_color)

    def _show_result_parameters(self) -> None:
        if step := self.controller.current_step:
            self.parameter_controls.set_parameters(step.result.model.parameters)

    def _refresh_views(self) -> None:
        controller = self.controller
        self.segment_button.enabled = controller.can_fit
        self.apply_model_button.enabled = controller.can_fit
        self.update_model_button.enabled = controller.can_edit
        self.update_model_button.native.setVisible(controller.current_step is not None)
        self._update_enabled_tabs()
        for view in (
            self.status_view,
            self.mosaic_view,
            self.method_view,
            self.classes_view,
            self.diagnostics_view,
            self.output_view,
            self.training_view,
        ):
            view.refresh_view()
        if controller.current_step is None and not self.status_view.message_label.text():
            self.status_view.show_initial_prompt(has_image=self._has_image)
        if self._fit_start_time is not None and not controller.is_busy:
            self._fit_start_time = None
            has_succeeded = controller.current_step is not None and not self.status_view.is_error
            if has_succeeded and self._current_tab != "Steer":
                self._select_tab("Classes")

    def _update_enabled_tabs(self) -> None:
        has_result = self.controller.current_step is not None
        enabled_by_title = {
            "Classes": has_result,
            "Checks": has_result,
            "Output": has_result or self.output_view.has_comparable_maps,
            "Steer": self._has_image,
        }
        if not enabled_by_title.get(self._current_tab, True):
            self._select_tab("Image")
        for title, is_enabled in enabled_by_title.items():
            self.tabs.setTabEnabled(self._tab_titles.index(title), is_enabled)

    def _select_tab(self, title: str) -> None:
        self.tabs.setCurrentIndex(self._tab_titles.index(title))

    @property
    def _current_tab(self) -> str:
        return self._tab_titles[self.tabs.currentIndex()]

    @property
    def _has_image(self) -> bool:
        return self.source_view.source_combo_box.value is not None
