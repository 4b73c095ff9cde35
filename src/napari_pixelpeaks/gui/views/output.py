"""The Output tab, which groups the views that post-process, measure and export a result."""

from collections.abc import Callable

from qtpy.QtWidgets import QApplication

from napari_pixelpeaks.gui.controller import SegmentationController
from napari_pixelpeaks.gui.views.change import ChangeView
from napari_pixelpeaks.gui.views.cleanup import CleanupView
from napari_pixelpeaks.gui.views.export import MODEL_FORMATS, FileExporter
from napari_pixelpeaks.gui.views.label_editing import LabelEditingView
from napari_pixelpeaks.gui.views.layouts import create_collapsible_section, create_column
from napari_pixelpeaks.gui.views.objects import ObjectsView
from napari_pixelpeaks.gui.views.result_export import ResultExportView
from napari_pixelpeaks.gui.views.widgets import create_button, create_heading
from napari_pixelpeaks.gui.views.zones import ZonesView


class OutputView:
    """Lays out the output views, which share one `FileExporter`, and copies the script."""

    def __init__(
        self, controller: SegmentationController, get_typed_spacing: Callable[[], str]
    ) -> None:
        self._controller = controller
        self._exporter = FileExporter(controller)
        self.cleanup_view = CleanupView(controller)
        self.objects_view = ObjectsView(controller, self._exporter)
        self.export_view = ResultExportView(controller, self._exporter, get_typed_spacing)
        self.label_editing_view = LabelEditingView(controller)
        self.zones_view = ZonesView(controller, self._exporter)
        self.change_view = ChangeView(controller, self._exporter)
        self.copy_script_button = create_button(
            "Copy as Python", "A script that gives this result.", self._copy_script
        )
        self._result_panel = create_column(
            create_heading("Clean up"),
            self.cleanup_view,
            create_heading("Objects"),
            self.objects_view,
            create_heading("Keep"),
            self.export_view,
            create_collapsible_section("Correct by hand", self.label_editing_view),
            create_collapsible_section("Table by zones", self.zones_view),
        )
        self.native = create_column(
            self._result_panel,
            create_collapsible_section("Change between two maps", self.change_view),
            self.copy_script_button,
            None,
        )

    @property
    def has_comparable_maps(self) -> bool:
        """Whether the viewer has two Labels layers, whose change can be mapped with no result."""
        return len(self.change_view.before_picker.layers) > 1

    def refresh_view(self) -> None:
        self._result_panel.setEnabled(self._controller.can_edit)
        self.copy_script_button.enabled = not self._controller.is_busy
        for view in (self.export_view, self.objects_view, self.zones_view, self.change_view):
            view.refresh_view()

    def refresh_layer_choices(self) -> None:
        self.label_editing_view.labels_picker.refresh_layer_choices()
        self.zones_view.zones_picker.refresh_layer_choices()
        self.change_view.refresh_layer_choices()

    def prompt_model_path(self) -> str:
        """Return the path of a saved model, or an empty string if the user cancels."""
        return self._exporter.prompt_open_path(self.native, "Apply", MODEL_FORMATS)

    def _copy_script(self) -> None:
        QApplication.clipboard().setText(self._controller.script)
        self._controller.message_emitted.emit("The script is on the clipboard.", False)
