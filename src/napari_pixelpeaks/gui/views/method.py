"""The Method tab: projection histograms, the phases of the result, and the parameters."""

from qtpy.QtCore import QSignalBlocker
from qtpy.QtWidgets import QAbstractItemView

from napari_pixelpeaks.clustering.histograms import Histograms
from napari_pixelpeaks.gui.controller import SegmentationController
from napari_pixelpeaks.gui.views.layouts import create_column
from napari_pixelpeaks.gui.views.parameters import ParameterControls
from napari_pixelpeaks.gui.views.plots import PlotCanvas, draw_histograms
from napari_pixelpeaks.gui.views.widgets import (
    TextTable,
    create_checkbox,
    create_heading,
    format_tooltip,
)
from napari_pixelpeaks.progress import Progress

_PHASE_TOOLTIPS = {
    "primary": "The dense cores of the parts that one set of projections cuts out.",
    "bimodulated": "The same, once other sets of projections have had their say.",
    "expanded": "Each cluster grown over the pixels that are left.",
    "classes": "Clusters merged into classes.",
    "cleaned": "After the clean-up.",
}
_PARAMETER_SECTIONS = ("Method", "Features", "Fit")


class MethodView:
    """Shows the intermediate stages of the fit, and selects which phase's layer is visible."""

    def __init__(
        self, controller: SegmentationController, parameter_controls: ParameterControls
    ) -> None:
        self._controller = controller
        self.displayed_histograms: Histograms | None = None
        self.histogram_plot = PlotCanvas(130)
        self.histogram_plot.setToolTip(
            format_tooltip(
                "The pixels along random directions. Triangles mark peaks, colours kept intervals."
            )
        )
        self.phase_table = TextTable(["Phase", "Classified"])
        self.phase_table.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
        self.phase_table.itemSelectionChanged.connect(self._on_phase_selected)
        self.confidence_checkbox = create_checkbox(
            "Show confidence", "Dark where another class is about as likely."
        )
        self.confidence_checkbox.changed.connect(controller.set_confidence_visible)
        self.native = create_column(
            create_heading("Projection histograms"),
            self.histogram_plot,
            self.phase_table,
            self.confidence_checkbox,
            *map(parameter_controls.create_section, _PARAMETER_SECTIONS),
            None,
        )

    def refresh_view(self) -> None:
        step = self._controller.current_step
        self.confidence_checkbox.enabled = not self._controller.is_busy
        if not self._controller.is_busy:
            self._show_histograms(step.result.histograms if step else None)
        phases = list(step.result.phases) if step else []
        coverage = step.coverage if step else {}
        with QSignalBlocker(self.phase_table):
            self.phase_table.set_rows_and_resize(
                [(phase, f"{coverage[phase]:.1%}" if phase in coverage else "") for phase in phases]
            )
            for row, phase in enumerate(phases):
                self.phase_table.get_cell(row, 0).setToolTip(format_tooltip(_PHASE_TOOLTIPS[phase]))
                if phase == self._controller.result_layers.top_layer_name:
                    self.phase_table.selectRow(row)

    def show_progress(self, progress: Progress) -> None:
        """Draw the partial histograms of a running fit, scaled by the fraction counted so far."""
        if isinstance(progress.preview, Histograms):
            is_counting = progress.stage == "Histograms"
            count_scale = progress.done / progress.total if is_counting else 1
            self._show_histograms(progress.preview, count_scale)

    def _show_histograms(self, histograms: Histograms | None, count_scale: float = 1) -> None:
        if histograms is self.displayed_histograms:
            return
        self.displayed_histograms = histograms
        if histograms is None:
            self.histogram_plot.reset_plot()
        else:
            draw_histograms(self.histogram_plot, histograms, count_scale)

    def _on_phase_selected(self) -> None:
        if items := self.phase_table.selectedItems():
            phase = self.phase_table.get_cell(items[0].row(), 0).text()
            self._controller.result_layers.show_only_layer(phase)
