"""Accuracy assessment of the result against reference points, polygons or labels."""

import math
from typing import NamedTuple

from napari.layers import Labels, Points, Shapes

from napari_pixelpeaks.analysis.accuracy import Accuracy
from napari_pixelpeaks.annotations.vector.sources import is_vector_source
from napari_pixelpeaks.diagnostics.metrics import Comparison, compare
from napari_pixelpeaks.gui.controller import SegmentationController
from napari_pixelpeaks.gui.script_export import ScriptValue
from napari_pixelpeaks.gui.views.dataframe_table import DataFrameTable
from napari_pixelpeaks.gui.views.export import TABLE_FORMATS, ExportSpec, FileExporter, SaveFunction
from napari_pixelpeaks.gui.views.formatting import format_percent, get_column_formatters
from napari_pixelpeaks.gui.views.layouts import create_column, create_row
from napari_pixelpeaks.gui.views.source_picker import FieldSelector, SourcePicker
from napari_pixelpeaks.gui.views.widgets import create_button, create_label
from napari_pixelpeaks.results.edits import format_call
from napari_pixelpeaks.results.segmentation_result import Result

_PER_CLASS_COLUMN_TITLES = {
    "users_accuracy": "User's",
    "weighted_producers_accuracy": "Producer's",
    "adjusted_area": "Adjusted",
    "adjusted_volume": "Adjusted",
    "adjusted_area_margin": "± (95%)",
    "adjusted_volume_margin": "± (95%)",
    "mapped_area": "Mapped",
    "mapped_volume": "Mapped",
}


class _Assessment(NamedTuple):
    """The scores of one result."""

    result: Result
    accuracy: Accuracy
    agreement: Comparison | None
    """Computed only for a raster reference."""


class AccuracyView:
    """Selects a reference, and shows the confusion matrix and per-class accuracies."""

    def __init__(self, controller: SegmentationController) -> None:
        self._controller = controller
        self._exporter = FileExporter(controller)
        self._assessment: _Assessment | None = None
        self.reference_picker = SourcePicker(
            controller,
            "Points, polygons or labels whose class is known. In labels, 0 is unknown.",
            (Labels, Shapes, Points),
            [("Choose a layer or a file", None)],
        )
        self.field_selector = FieldSelector(
            controller, self.reference_picker, "What holds the class.", "Guess the field"
        )
        self.score_button = create_button(
            "Score", "Compare the map with the reference.", self._score_result
        )
        self.summary_label = create_label()
        self.notes_label = create_label()
        self.confusion_table = DataFrameTable()
        self.per_class_table = DataFrameTable()
        self.save_button = create_button(
            "Save the scores...", "Both tables, in one file.", self._save_scores
        )
        self._scores_panel = create_column(
            self.summary_label,
            create_label("Rows are as mapped, and columns as in the reference:"),
            self.confusion_table,
            self.per_class_table,
            self.save_button,
            self.notes_label,
        )
        self.native = create_column(
            create_row(self.reference_picker, self.score_button),
            self.field_selector,
            self._scores_panel,
        )
        self.reference_picker.changed.connect(self.refresh_view)
        self.refresh_layer_choices()

    def refresh_layer_choices(self) -> None:
        """Update the reference choices, defaulting to the first Labels layer."""
        picker = self.reference_picker
        picker.refresh_layer_choices()
        if picker.value is None:
            labels_layers = (layer for layer in picker.layers if isinstance(layer, Labels))
            picker.select_value(next(labels_layers, None))
        self.refresh_view()

    def refresh_view(self) -> None:
        can_edit, step = self._controller.can_edit, self._controller.current_step
        self.score_button.enabled = can_edit and self.reference_picker.value is not None
        self.save_button.enabled = can_edit
        if self._assessment and (step is None or step.result is not self._assessment.result):
            self._assessment = None
        self._scores_panel.setVisible(self._assessment is not None)

    def _score_result(self) -> None:
        step = self._controller.current_step
        assert step is not None
        result = step.result
        reference, class_field = self.reference_picker.value, self.field_selector.value
        is_raster = not is_vector_source(reference)
        script = _format_script(self.reference_picker.script_value, class_field, is_raster)

        def compute_assessment() -> _Assessment:
            accuracy = result.accuracy(reference, class_field)
            return _Assessment(result, accuracy, compare(result, reference) if is_raster else None)

        def on_done(assessment: _Assessment) -> str:
            self._controller.script_recorder.set_entry(result, "accuracy", script)
            self._show_assessment(assessment)
            return f"Overall accuracy {format_percent(assessment.accuracy.overall)}."

        self._controller.run_job("Scoring", compute_assessment, on_done)

    def _show_assessment(self, assessment: _Assessment) -> None:
        self._assessment = assessment
        accuracy = assessment.accuracy
        self.summary_label.setText(_format_summary(accuracy, assessment.agreement))
        self.notes_label.setText("\n\n".join(accuracy.notes))
        self._scores_panel.show()
        self.confusion_table.set_dataframe(accuracy.confusion)
        self.per_class_table.set_dataframe(
            accuracy.per_class.filter(list(_PER_CLASS_COLUMN_TITLES)),
            get_column_formatters(accuracy.per_class)
            | dict.fromkeys(accuracy.per_class.filter(regex="area|volume"), accuracy.format_size),
            _PER_CLASS_COLUMN_TITLES,
        )

    def _save_scores(self) -> None:
        assert self._assessment is not None
        result, accuracy, _ = self._assessment
        save_function: SaveFunction = ScriptValue(accuracy.save, "scores.save")
        spec = ExportSpec("accuracy", TABLE_FORMATS, save_function, result)
        self._exporter.export_file(self.native, result.image.name, spec)


def _format_script(reference: object, class_field: str | None, is_raster: bool) -> str:
    """Return the Python source that reproduces an assessment."""
    options = {"class_field": class_field} if class_field else {}
    lines = [f"scores = {format_call('result.accuracy', reference, **options)}"]
    if is_raster:
        call = format_call("pp.diagnostics.compare", ScriptValue(None, "result"), reference)
        lines.append(f"agreement = {call}")
    return "\n".join(lines)


def _format_summary(accuracy: Accuracy, agreement: Comparison | None) -> str:
    pixel_count = accuracy.confusion.to_numpy().sum()
    margin = accuracy.weighted_overall_margin
    margin_text = "" if math.isnan(margin) else f" ± {format_percent(margin)}"
    summary = (
        f"Overall accuracy {format_percent(accuracy.overall)} of {pixel_count:,} reference pixels, "
        f"and {format_percent(accuracy.weighted_overall)}{margin_text} by area."
    )
    if agreement is not None:
        summary += (
            f" Adjusted Rand index {agreement.ari:.2f}, precision {agreement.precision:.2f}, "
            f"recall {agreement.recall:.2f}, F1 {agreement.f1:.2f}."
        )
    return summary
