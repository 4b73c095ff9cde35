"""The Checks tab: accuracy, distance concentration and the least separable pairs of classes."""

from typing import NamedTuple

from napari_pixelpeaks.diagnostics.separability import (
    Concentration,
    confusable_classes,
    distance_concentration,
)
from napari_pixelpeaks.gui.controller import SegmentationController
from napari_pixelpeaks.gui.jobs import JobRunner
from napari_pixelpeaks.gui.views.accuracy import AccuracyView
from napari_pixelpeaks.gui.views.layouts import create_column
from napari_pixelpeaks.gui.views.plots import PlotCanvas, draw_distance_distribution
from napari_pixelpeaks.gui.views.widgets import (
    TextTable,
    connect_show_event,
    create_heading,
    create_label,
    format_tooltip,
)
from napari_pixelpeaks.results.segmentation_result import Result

_MAX_CONFUSABLE_PAIR_COUNT = 5


class _Diagnostics(NamedTuple):
    """The output of the view's background job."""

    concentration: Concentration
    confusable_pair_rows: list[tuple[str, str]]
    """The class names and the separation of each pair, least separable first."""


class DiagnosticsView:
    """Shows diagnostics of the current result, computed in the background while it is visible."""

    def __init__(self, controller: SegmentationController) -> None:
        self._controller = controller
        self._diagnosed_result: Result | None = None
        self.distance_plot = PlotCanvas(100)
        self.concentration_label = create_label()
        self._job_runner = JobRunner(self.distance_plot, self.concentration_label.setText)
        self.confusable_pairs_table = TextTable(["Classes", "Separation"])
        self.confusable_pairs_table.setToolTip(
            format_tooltip(
                "The distance of two centres over the sum of their radii. Under 1, they overlap."
            )
        )
        self.accuracy_view = AccuracyView(controller)
        self.native = create_column(
            create_heading("Against a reference"),
            self.accuracy_view,
            create_heading("Distances between pixels"),
            self.distance_plot,
            self.concentration_label,
            create_heading("Most easily confused"),
            self.confusable_pairs_table,
            None,
        )
        connect_show_event(self.native, self.refresh_view)

    def refresh_layer_choices(self) -> None:
        self.accuracy_view.refresh_layer_choices()

    def refresh_view(self) -> None:
        self.accuracy_view.refresh_view()
        step = self._controller.current_step
        result = step.result if step else None
        if not self.native.isVisible() or result is self._diagnosed_result:
            return
        self._diagnosed_result = result
        self._job_runner.cancel_job()
        self.distance_plot.reset_plot()
        self.confusable_pairs_table.set_rows_and_resize([])
        self.concentration_label.setText("Sampling the image..." if result else "")
        if result:
            self._job_runner.start_job(
                "", lambda: _compute_diagnostics(result), self._show_diagnostics
            )

    def _show_diagnostics(self, diagnostics: _Diagnostics) -> None:
        relative_variance, histogram = diagnostics.concentration
        draw_distance_distribution(
            self.distance_plot, histogram["distance"].to_numpy(), histogram["share"].to_numpy()
        )
        self.concentration_label.setText(
            f"Relative variance {relative_variance:.2g}. Near 0, all pixels are equally far apart "
            "and classes are hard to find."
        )
        self.confusable_pairs_table.set_rows_and_resize(diagnostics.confusable_pair_rows)


def _compute_diagnostics(result: Result) -> _Diagnostics:
    concentration = distance_concentration(result)
    # Separation is a property of the model, which has no background or manually edited labels.
    pairs = confusable_classes(result.with_model_labels())
    names = {info.code: info.name for info in result.classes}
    rows = [
        (f"{names[pair.label_a]} and {names[pair.label_b]}", f"{pair.separation:.2f}")
        for pair in pairs.itertuples()
        if pair.label_a in names and pair.label_b in names
    ]
    return _Diagnostics(concentration, rows[:_MAX_CONFUSABLE_PAIR_COUNT])
