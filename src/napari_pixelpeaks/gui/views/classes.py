"""The Classes tab: the class count, the class table, and edits such as merge and split."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from magicgui.widgets import Slider
from qtpy.QtCore import QSignalBlocker, QTimer
from qtpy.QtWidgets import QAbstractItemView, QTableWidgetItem

from napari_pixelpeaks.gui.controller import SegmentationController
from napari_pixelpeaks.gui.state.step import HistoryStep
from napari_pixelpeaks.gui.views.formatting import format_percent, format_size_cell
from napari_pixelpeaks.gui.views.layouts import create_column, create_form, create_row
from napari_pixelpeaks.gui.views.profiles import ProfilesView
from napari_pixelpeaks.gui.views.widgets import (
    TextTable,
    create_button,
    create_color_icon,
    format_tooltip,
    prompt_class_color,
)
from napari_pixelpeaks.raster.class_info import ClassInfo, parse_class_code
from napari_pixelpeaks.raster.sizes import format_number
from napari_pixelpeaks.results.edits import (
    AddToBackground,
    MergeClasses,
    RenameClass,
    SetClassCount,
    SplitClass,
    StyleClass,
)

_COLOR_COLUMN, _CODE_COLUMN, _NAME_COLUMN, _SIZE_COLUMN = range(4)


class ClassesView:
    """Lists the classes of the current result, and forwards edits to the controller."""

    def __init__(self, controller: SegmentationController) -> None:
        self._controller = controller
        self._displayed_step: HistoryStep | None = None
        self.class_count_slider = Slider(
            min=1, max=1, tooltip=format_tooltip("How many classes. This needs no refit.")
        )
        self.class_count_slider.changed.connect(
            lambda class_count: controller.apply_edit(SetClassCount(class_count))
        )
        self.table = self._create_table()
        self.show_all_button = create_button(
            "Show all", "Show every class again.", self.table.clearSelection
        )
        self.merge_button = create_button(
            "Merge",
            "Join the selected classes.",
            lambda: controller.apply_edit(MergeClasses(tuple(self.selected_codes))),
        )
        self.split_button = create_button(
            "Split",
            "Cut the selected class in two.",
            lambda: controller.apply_edit(SplitClass(*self.selected_codes)),
        )
        self.background_button = create_button(
            "Background",
            "Leave the selected classes out of the map, the shares and every export.",
            lambda: controller.apply_edit(AddToBackground(tuple(self.selected_codes))),
        )
        self.segment_within_button = create_button(
            "Segment within",
            "Find classes anew, inside the selected ones only.",
            lambda: controller.segment_within_classes(self.selected_codes),
        )
        self.undo_button = create_button(
            "Undo", "Go back one edit, clean-up or fit.", controller.undo_step
        )
        self.measure_button = create_button(
            "Measure areas",
            "Count every pixel. Until then, shares are estimates.",
            controller.measure_classes,
        )
        self.profiles_view = ProfilesView(controller)
        self.native = create_column(
            create_form({"Classes": self.class_count_slider}),
            self.table,
            create_row(
                self.show_all_button, self.merge_button, self.split_button, self.undo_button
            ),
            create_row(self.background_button, self.segment_within_button),
            self.measure_button,
            self.profiles_view,
        )

    @property
    def selected_codes(self) -> list[int]:
        """The codes of the selected classes, in ascending order."""
        indices = self.table.selectionModel().selectedRows()
        return sorted(self._displayed_classes[index.row()].code for index in indices)

    def refresh_view(self) -> None:
        controller, step = self._controller, self._controller.current_step
        self.undo_button.enabled = controller.can_undo
        self.measure_button.enabled = controller.can_edit
        self.measure_button.native.setVisible(step is not None and step.table is None)
        self._update_slider(step)
        if step is not self._displayed_step:
            # Each new class count repeats the cleanup, so emit only when the drag ends.
            self.class_count_slider.tracking = not (step and step.result.is_cleaned)
            self.table.clearSelection()
            self._displayed_step = step
            self._populate_table()
        self._update_edit_controls()
        self.profiles_view.refresh_view()

    @property
    def _displayed_classes(self) -> Sequence[ClassInfo]:
        return self._displayed_step.result.classes if self._displayed_step else ()

    def _create_table(self) -> TextTable:
        table = TextTable(["", "Code", "Name", "Area", "Share"], stretch_column=_NAME_COLUMN)
        table.setToolTip(
            format_tooltip(
                "Click a class to see it alone, with Ctrl or ⌘ for more. "
                "Double-click its colour, code or name to change that."
            )
        )
        table.setSelectionMode(QAbstractItemView.SelectionMode.ExtendedSelection)
        table.setMinimumHeight(175)
        table.itemSelectionChanged.connect(self._on_selection_changed)
        table.itemChanged.connect(self._on_cell_edited)
        table.cellDoubleClicked.connect(self._on_cell_double_clicked)
        return table

    def _update_slider(self, step: HistoryStep | None) -> None:
        slider = self.class_count_slider
        slider.enabled = self._controller.can_edit and not (step and step.result.has_edited_labels)
        with slider.changed.blocked():
            slider.max = int(np.count_nonzero(step.result.cluster_codes)) if step else 1
            slider.value = step.result.n_classes if step else 1

    def _populate_table(self) -> None:
        step, table = self._displayed_step, self.table
        with QSignalBlocker(table):
            if step is None:
                table.set_rows([])
                return
            size_title, sizes, fractions = _format_size_columns(step)
            table.setHorizontalHeaderItem(_SIZE_COLUMN, QTableWidgetItem(size_title))
            table.setColumnHidden(_SIZE_COLUMN, not size_title)
            classes = step.result.classes
            table.set_rows(
                [
                    ("", str(info.code), info.name, size, fraction)
                    for info, size, fraction in zip(classes, sizes, fractions, strict=True)
                ]
            )
            for row, info in enumerate(classes):
                table.get_cell(row, _COLOR_COLUMN).setIcon(create_color_icon(info.color))
                table.make_cell_editable(row, _CODE_COLUMN)
                table.make_cell_editable(row, _NAME_COLUMN)

    def _update_edit_controls(self) -> None:
        selected_count, class_count = len(self.selected_codes), len(self._displayed_classes)
        can_edit = self._controller.can_edit
        self.show_all_button.enabled = selected_count > 0
        self.merge_button.enabled = can_edit and selected_count > 1
        self.split_button.enabled = self.class_count_slider.enabled and selected_count == 1
        self.background_button.enabled = can_edit and 0 < selected_count < class_count
        self.segment_within_button.enabled = can_edit and selected_count > 0
        trigger = QAbstractItemView.EditTrigger
        self.table.setEditTriggers(
            trigger.DoubleClicked | trigger.EditKeyPressed if can_edit else trigger.NoEditTriggers
        )

    def _on_selection_changed(self) -> None:
        self._controller.result_layers.isolate_classes(self.selected_codes)
        self._update_edit_controls()

    def _on_cell_edited(self, item: QTableWidgetItem) -> None:
        code, column, text = self._displayed_classes[item.row()].code, item.column(), item.text()
        # Deferred: repopulating deletes the item that is emitting this signal.
        QTimer.singleShot(0, lambda: self._apply_cell_edit(code, column, text))

    def _apply_cell_edit(self, code: int, column: int, text: str) -> None:
        self.table.clearSelection()
        self._populate_table()  # Restores the cell in case the edit is rejected.
        with self._controller.report_errors():
            if column == _NAME_COLUMN:
                self._controller.apply_edit(RenameClass(code, text))
            else:
                self._controller.apply_edit(StyleClass(code, new_code=parse_class_code(text)))

    def _on_cell_double_clicked(self, row: int, column: int) -> None:
        if column != _COLOR_COLUMN or not self._controller.can_edit:
            return
        step, info = self._displayed_step, self._displayed_classes[row]
        color = prompt_class_color(self.native, info)
        # A refit may have started or finished while the dialog was open.
        if color and step is self._displayed_step and self._controller.can_edit:
            self._controller.apply_edit(StyleClass(info.code, color=color))


class _SizeColumns(NamedTuple):
    """The text of the size and share columns. Unknown values are empty strings."""

    size_title: str
    sizes: list[str]
    fractions: list[str]


def _format_size_columns(step: HistoryStep) -> _SizeColumns:
    result, table = step.result, step.table
    if table is None:
        empty_cells = [""] * result.n_classes
        if not result.has_estimated_fractions:
            return _SizeColumns("", empty_cells, empty_cells)
        fractions = result.estimated_fractions
        estimates = [f"≈ {format_percent(fraction)}" for fraction in fractions]
        return _SizeColumns("", empty_cells, estimates)
    unit = table.attrs["unit"]
    column = "area" if "area" in table else "volume"
    if unit.startswith("pixel"):
        title, sizes = "Pixels", [f"{size:,.0f}" for size in table[column]]
    elif unit.startswith("unit"):
        title, sizes = column.title(), [format_number(size) for size in table[column]]
    else:
        title, sizes = column.title(), [format_size_cell(size, unit) for size in table[column]]
    if result.image.grid_shape[0] > 1:
        title += " a frame"
    return _SizeColumns(title, sizes, [format_percent(fraction) for fraction in table["share"]])
