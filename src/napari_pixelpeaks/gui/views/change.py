"""Change detection between two results or saved label maps."""

from typing import NamedTuple

import numpy as np
from napari.layers import Labels

from napari_pixelpeaks.analysis.change import Change, change
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.gui.controller import SegmentationController
from napari_pixelpeaks.gui.layers.auxiliary_layers import AuxiliaryLayers, create_change_layer_data
from napari_pixelpeaks.gui.layers.image_layers import LayerData
from napari_pixelpeaks.gui.script_export import ScriptValue, unwrap_value
from napari_pixelpeaks.gui.state.script_lines import format_result_lines
from napari_pixelpeaks.gui.state.step import HistoryStep
from napari_pixelpeaks.gui.views.dataframe_table import DataFrameTable
from napari_pixelpeaks.gui.views.export import (
    LABEL_FORMATS,
    TABLE_FORMATS,
    ExportSpec,
    FileExporter,
    FileFormats,
)
from napari_pixelpeaks.gui.views.formatting import format_percent, get_column_formatters
from napari_pixelpeaks.gui.views.layouts import create_column, create_form, create_row
from napari_pixelpeaks.gui.views.source_picker import SourcePicker
from napari_pixelpeaks.gui.views.widgets import create_button, create_label
from napari_pixelpeaks.results.edits import format_call
from napari_pixelpeaks.results.segmentation_result import Result

_CURRENT_RESULT = object()
"""The picker value that stands for whichever result is displayed."""
_PLACEHOLDER_CHOICE = ("Choose a result, a layer or a file", None)
_DISPLAYED_COLUMNS = ["frame", "from", "to", "area", "volume", "share"]


class _DisplayedChange(NamedTuple):
    """The change map that the view displays."""

    change: Change
    subject: Result | None
    """The displayed result, if it is one of the two maps. Replacing it invalidates the change."""


class ChangeView:
    """Selects two maps, and shows their change layer and transition table."""

    def __init__(self, controller: SegmentationController, exporter: FileExporter) -> None:
        self._controller = controller
        self._exporter = exporter
        self._layers = AuxiliaryLayers(controller.viewer)
        self._displayed: _DisplayedChange | None = None
        self.before_picker: SourcePicker[object] = SourcePicker(
            controller, "The earlier map, whose grid is kept.", (Labels,), [_PLACEHOLDER_CHOICE]
        )
        self.after_picker: SourcePicker[object] = SourcePicker(
            controller, "The later map, in any CRS.", (Labels,), [_PLACEHOLDER_CHOICE]
        )
        self.compare_button = create_button(
            "Map the change", "Classes of one name are the same.", self._compare_maps
        )
        self.table = DataFrameTable()
        self.notes_label = create_label()
        self.save_map_button = create_button(
            "Save the map...", "A class a pair.", lambda: self._save_change(LABEL_FORMATS)
        )
        self.save_table_button = create_button(
            "Save the table...", "A row a pair.", lambda: self._save_change(TABLE_FORMATS)
        )
        self._table_panel = create_column(
            self.table, create_row(self.save_map_button, self.save_table_button), self.notes_label
        )
        self.native = create_column(
            create_form({"Before": self.before_picker, "After": self.after_picker}),
            self.compare_button,
            self._table_panel,
        )

    def refresh_layer_choices(self) -> None:
        self.before_picker.refresh_layer_choices()
        self.after_picker.refresh_layer_choices()

    def refresh_view(self) -> None:
        self._refresh_result_choices()
        self.native.setEnabled(not self._controller.is_busy)
        step = self._controller.current_step
        current_result = step.result if step else None
        if self._displayed and self._displayed.subject not in (None, current_result):
            self._discard_change()
        self._table_panel.setVisible(self._displayed is not None)

    def _refresh_result_choices(self) -> None:
        """List the results. By default, compare that of the previous image with the current one."""
        other_steps = self._controller.history.other_image_steps
        has_result = self._controller.current_step is not None
        choices: list[tuple[str, object]] = [_PLACEHOLDER_CHOICE]
        if has_result:
            choices.append(("The present result", _CURRENT_RESULT))
        for index, step in enumerate(other_steps, start=1):
            choices.append((f"Result {index}: {_format_step_title(step)}", step))
        for picker, default in (
            (self.before_picker, other_steps[-1] if other_steps else None),
            (self.after_picker, _CURRENT_RESULT if has_result else None),
        ):
            picker.refresh_layer_choices(choices)
            if picker.value is None and default is not None:
                picker.select_value(default)

    def _compare_maps(self) -> None:
        with self._controller.report_errors():
            before_value, after_value = self.before_picker.value, self.after_picker.value
            if before_value is None or after_value is None or before_value == after_value:
                raise InputError("Choose two different maps, as Before and After.")
            before, before_prelude = self._build_argument(self.before_picker, "before")
            after, after_prelude = self._build_argument(self.after_picker, "after")
            step = self._controller.current_step
            uses_current_result = _CURRENT_RESULT in (before_value, after_value)
            subject = step.result if step and uses_current_result else None

            def compute_change() -> tuple[Change, LayerData]:
                change_map = change(unwrap_value(before), unwrap_value(after))
                return change_map, create_change_layer_data(change_map)

            def on_done(outputs: tuple[Change, LayerData]) -> str:
                change_map, layer_data = outputs
                self._discard_change()
                line = f"change = {format_call('pp.change', before, after)}"
                self._controller.script_recorder.set_entry(
                    subject, "change", line, before_prelude + after_prelude
                )
                return self._show_change(_DisplayedChange(change_map, subject), layer_data)

            self._controller.run_job("Measuring change", compute_change, on_done)

    def _build_argument(
        self, picker: SourcePicker[object], variable_name: str
    ) -> tuple[object, list[str]]:
        """Return an argument for `change`, and any script lines that must define it first."""
        step = self._controller.current_step
        if step and picker.value is _CURRENT_RESULT:
            return ScriptValue(step.result, "result"), []
        if isinstance(picker.value, HistoryStep):
            prelude = [*format_result_lines(picker.value), f"{variable_name} = result", ""]
            return ScriptValue(picker.value.result, variable_name), prelude
        return picker.script_value, []

    def _show_change(self, displayed: _DisplayedChange, layer_data: LayerData) -> str:
        """Show the layer and the table, largest changes first, and return a status message."""
        self._controller.result_layers.show_only_layer(None)
        self._layers.replace_layers([layer_data])
        table = displayed.change.table()
        self._displayed = displayed
        sorted_table = table.sort_values(["changed", "pixels"], ascending=False)
        self._table_panel.show()
        self.table.set_dataframe(
            sorted_table.filter(_DISPLAYED_COLUMNS), get_column_formatters(table)
        )
        self.notes_label.setText("\n\n".join(displayed.change.notes))
        changed_fraction = np.average(table["changed"], weights=table["pixels"])
        return (
            f"{format_percent(changed_fraction)} of the pixels with a class in both maps changed. "
            "The rest are grey."
        )

    def _discard_change(self) -> None:
        if displayed := self._displayed:
            self._displayed = None
            self._controller.script_recorder.remove_entry(displayed.subject, "change")
            self._layers.remove_layers()

    def _save_change(self, formats: FileFormats) -> None:
        assert self._displayed is not None
        change_map, subject = self._displayed
        spec = ExportSpec("change", formats, ScriptValue(change_map.save, "change.save"), subject)
        self._exporter.export_file(self.native, change_map.image.name, spec)


def _format_step_title(step: HistoryStep) -> str:
    image_name = step.result.image.name
    return f"{image_name}, within some classes" if step.request.parent_selection else image_name
