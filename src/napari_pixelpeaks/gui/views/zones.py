"""Zonal statistics: a table of the classes within each cell, region or parcel."""

from typing import NamedTuple

import pandas as pd
from napari.layers import Labels, Shapes

from napari_pixelpeaks.gui.controller import SegmentationController
from napari_pixelpeaks.gui.script_export import ScriptValue, unwrap_values
from napari_pixelpeaks.gui.views.dataframe_table import DataFrameTable
from napari_pixelpeaks.gui.views.export import TABLE_FORMATS, ExportSpec, FileExporter, SaveFunction
from napari_pixelpeaks.gui.views.formatting import get_column_formatters
from napari_pixelpeaks.gui.views.layouts import create_column, create_row
from napari_pixelpeaks.gui.views.source_picker import FieldSelector, SourcePicker
from napari_pixelpeaks.gui.views.unit_selector import UnitSelector
from napari_pixelpeaks.gui.views.widgets import create_button, create_checkbox
from napari_pixelpeaks.io.writers.table import save_table
from napari_pixelpeaks.raster.sizes import convert_size_columns
from napari_pixelpeaks.results.edits import format_call
from napari_pixelpeaks.results.segmentation_result import Result


class _ZonalMeasurement(NamedTuple):
    """The table that ``result.table(**options)`` returned."""

    result: Result
    options: dict[str, object]
    table: pd.DataFrame

    def save(self, path: str, overwrite: bool, unit: str | None = None, **_options: object) -> None:
        """Write the file that `Result.save` would, without measuring again."""
        label_raster = self.result.label_raster
        zones = self.options["zones"]
        zone_paths = [zones] if isinstance(zones, str) else []
        save_table(
            convert_size_columns(self.table, unit),
            path,
            overwrite=overwrite,
            input_paths=[*label_raster.image.files, *zone_paths],
            provenance=label_raster.provenance,
        )


class ZonesView:
    """Selects the zones, and shows and exports their table."""

    def __init__(self, controller: SegmentationController, exporter: FileExporter) -> None:
        self._controller = controller
        self._exporter = exporter
        self._measurement: _ZonalMeasurement | None = None
        self.zones_picker = SourcePicker(
            controller,
            "Polygons, or labels such as a mask of cells.",
            (Labels, Shapes),
            [("Choose a layer or a file", None)],
        )
        self.field_selector = FieldSelector(
            controller, self.zones_picker, "What names each zone.", "A zone a shape"
        )
        self.wide_checkbox = create_checkbox(
            "One row a zone", "With its commonest class, and a column for the share of each class."
        )
        self.measure_button = create_button(
            "Measure", "The classes and means in each zone.", self._measure_zones
        )
        self.table = DataFrameTable()
        self.unit_selector = UnitSelector()
        self.save_button = create_button(
            "Save the table...", "Every row and column.", self._save_table
        )
        self._table_panel = create_column(
            self.table, create_row(self.save_button, self.unit_selector)
        )
        self.native = create_column(
            self.zones_picker,
            self.field_selector,
            create_row(self.wide_checkbox, self.measure_button),
            self._table_panel,
        )
        self.zones_picker.changed.connect(self.refresh_view)

    def refresh_view(self) -> None:
        step = self._controller.current_step
        self.measure_button.enabled = self.zones_picker.value is not None
        if self._measurement and (step is None or step.result is not self._measurement.result):
            self._measurement = None
        self._table_panel.setVisible(self._measurement is not None)

    def _measure_zones(self) -> None:
        assert self._controller.current_step is not None
        result = self._controller.current_step.result
        options: dict[str, object] = {"zones": self.zones_picker.script_value}
        if zone_field := self.field_selector.value:
            options["zone_field"] = zone_field
        if self.wide_checkbox.value:
            options["wide"] = True

        def compute_measurement() -> _ZonalMeasurement:
            return _ZonalMeasurement(result, options, result.table(**unwrap_values(options)))

        self._controller.run_job("Measuring", compute_measurement, self._show_measurement)

    def _show_measurement(self, measurement: _ZonalMeasurement) -> str:
        """Show the table, record it in the script, and return a status message."""
        self._measurement = measurement
        result, options, table = measurement
        line = f"table = {format_call('result.table', **options)}"
        self._controller.script_recorder.set_entry(result, "zones", line)
        self.unit_selector.set_unit_choices(result.image)
        self._table_panel.show()
        self.table.set_dataframe(
            table.drop(columns=["label", "pixels", "unit"]), get_column_formatters(table)
        )
        return f"A table of {len(table):,} {'row' if len(table) == 1 else 'rows'}."

    def _save_table(self) -> None:
        assert self._measurement is not None
        result, options, _ = self._measurement
        save_function: SaveFunction = ScriptValue(self._measurement.save, "result.save")
        spec = ExportSpec("zones", TABLE_FORMATS, save_function, result)
        self._exporter.export_file(
            self.native, result.image.name, spec, **options, **self.unit_selector.options
        )
