"""The table of annotation classes and the buttons of the brush tools."""

from collections import Counter
from functools import partial

from magicgui.widgets import PushButton, Slider
from qtpy.QtCore import QSignalBlocker, Qt, QTimer
from qtpy.QtWidgets import QAbstractButton, QAbstractItemView, QInputDialog, QTableWidgetItem

from napari_pixelpeaks.gui.annotation.brush import Brush, BrushTool
from napari_pixelpeaks.gui.annotation.controller import AnnotationController
from napari_pixelpeaks.gui.controller import SegmentationController
from napari_pixelpeaks.gui.state.annotation_set import AnnotationSet
from napari_pixelpeaks.gui.views.layouts import create_column, create_form, create_row
from napari_pixelpeaks.gui.views.widgets import (
    TextTable,
    create_button,
    create_color_icon,
    create_line_edit,
    format_tooltip,
    prompt_class_color,
)

_COLOR_COLUMN, _NAME_COLUMN = range(2)
_TOOL_TITLES_AND_TOOLTIPS: dict[BrushTool, tuple[str, str]] = {
    "paint": ("Paint", "Drag or click on the image. Hold Space to move the view."),
    "erase": ("Erase", "Rub strokes out. Hold Space to move the view."),
    "name": ("Name", "Click a class on the map to name it."),
}


class BrushPanel:
    """Edits the annotation classes, and selects the class, tool and width of the `Brush`."""

    def __init__(
        self, controller: SegmentationController, annotation_controller: AnnotationController
    ) -> None:
        self._controller = controller
        self._annotation_controller = annotation_controller
        self._annotations = AnnotationSet()
        self._selected_tool: BrushTool | None = None
        self._is_active = False
        self.brush = Brush(controller, annotation_controller)
        self.class_names_edit = create_line_edit(
            "One name, or several with commas between them.", "tumour, stroma, ..."
        )
        self.class_names_edit.native.returnPressed.connect(self._add_classes)
        self.add_button = create_button(
            "Add", "Add these classes, and paint the first.", self._add_classes
        )
        self.table = self._create_table()
        self.tool_buttons: dict[BrushTool, PushButton] = {
            tool: create_button(title, tooltip, partial(self._toggle_tool, tool))
            for tool, (title, tooltip) in _TOOL_TITLES_AND_TOOLTIPS.items()
        }
        for button in self.tool_buttons.values():
            button.native.setCheckable(True)
        self.undo_button = create_button(
            "Undo", "Take back the last change to the strokes.", annotation_controller.undo_edit
        )
        self.remove_button = create_button("Remove class", "With its strokes.", self._remove_class)
        self.width_slider = Slider(
            value=self.brush.width,
            min=1,
            max=80,
            tooltip=format_tooltip("In pixels of the screen."),
        )
        self.width_slider.changed.connect(self._set_brush_width)
        self.native = create_column(
            create_row(self.class_names_edit, self.add_button),
            self.table,
            create_row(*self.tool_buttons.values(), self.undo_button),
            create_row(create_form({"Width": self.width_slider}), self.remove_button),
        )
        for control in (self.table, *self.native.findChildren(QAbstractButton)):
            control.setFocusPolicy(Qt.FocusPolicy.NoFocus)  # The canvas must receive Space.
        self.brush.first_stroke_added.connect(self._select_next_unannotated_class)
        self.brush.class_picked.connect(self._on_class_picked)
        self._populate_table()

    def set_active(self, is_active: bool) -> None:
        """Enable or disable the selected tool. While it is disabled, napari handles the mouse."""
        self._is_active = is_active
        self._select_tool(self._selected_tool)

    def refresh_view(self) -> None:
        if self._annotation_controller.annotations is not self._annotations:
            self._annotations = self._annotation_controller.annotations
            self._populate_table()
        has_classes = bool(self._annotations.classes)
        has_result = self._controller.current_step is not None
        self.undo_button.enabled = self._annotation_controller.can_undo
        self.remove_button.enabled = has_classes
        for tool, button in self.tool_buttons.items():
            button.enabled = has_result if tool == "name" else has_classes
        is_tool_enabled = self._selected_tool and self.tool_buttons[self._selected_tool].enabled
        self._select_tool(self._selected_tool if is_tool_enabled else None)

    def select_class(self, code: int) -> None:
        """Select the class with this code, and the paint tool."""
        codes = [info.code for info in self._annotations.classes]
        self.table.selectRow(codes.index(code))
        self._select_tool("paint")

    def _create_table(self) -> TextTable:
        table = TextTable(["", "Class", "Strokes"], stretch_column=_NAME_COLUMN)
        table.setToolTip(
            format_tooltip(
                "Click a class to paint it. Double-click its colour or name to change that."
            )
        )
        table.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
        table.setEditTriggers(QAbstractItemView.EditTrigger.DoubleClicked)
        table.itemSelectionChanged.connect(self._on_selection_changed)
        table.cellClicked.connect(lambda *_: self._select_tool("paint"))
        table.cellDoubleClicked.connect(self._on_cell_double_clicked)
        table.itemChanged.connect(self._on_name_edited)
        return table

    def _populate_table(self) -> None:
        classes = self._annotations.classes
        stroke_counts = Counter(stroke.code for stroke in self._annotations.strokes)
        with QSignalBlocker(self.table):
            self.table.set_rows_and_resize(
                [("", info.name, str(stroke_counts[info.code])) for info in classes]
            )
            for row, info in enumerate(classes):
                self.table.get_cell(row, _COLOR_COLUMN).setIcon(create_color_icon(info.color))
                self.table.make_cell_editable(row, _NAME_COLUMN)
        if classes:
            brush_class = self._annotations.find_class_by_code(self.brush.class_code)
            self.table.selectRow(classes.index(brush_class) if brush_class else 0)

    def _select_tool(self, tool: BrushTool | None) -> None:
        self._selected_tool = tool
        self.brush.set_tool(tool if self._is_active else None)
        for button_tool, button in self.tool_buttons.items():
            button.native.setChecked(button_tool == tool)

    def _toggle_tool(self, tool: BrushTool) -> None:
        self._select_tool(None if tool == self._selected_tool else tool)

    def _set_brush_width(self, width: int) -> None:
        self.brush.width = width

    def _add_classes(self) -> None:
        entries = self.class_names_edit.value.replace(";", ",").split(",")
        names = [entry.strip() for entry in entries if entry.strip()]
        if not names:
            names = [f"class {len(self._annotations.classes) + 1}"]
        self._annotation_controller.edit_annotations(lambda current: current.with_classes(names))
        if first_class := self._annotations.find_class_by_name(names[0]):
            self.class_names_edit.value = ""
            self.class_names_edit.native.clearFocus()
            self.select_class(first_class.code)
            message = f"Paint a stroke on {first_class.name}."
            self._controller.message_emitted.emit(message, False)

    def _remove_class(self) -> None:
        if code := self.brush.class_code:
            self._annotation_controller.edit_annotations(
                lambda current: current.without_class(code)
            )

    def _select_next_unannotated_class(self) -> None:
        if unannotated_classes := self._annotations.classes_without_strokes:
            self.select_class(unannotated_classes[0].code)

    def _on_selection_changed(self) -> None:
        if items := self.table.selectedItems():
            self.brush.class_code = self._annotations.classes[items[0].row()].code

    def _on_name_edited(self, item: QTableWidgetItem) -> None:
        code = self._annotations.classes[item.row()].code
        name = item.text().strip() or None

        def rename_class() -> None:
            self._populate_table()  # Restores the cell in case the name is rejected.
            self._annotation_controller.edit_annotations(
                lambda current: current.with_class_style(code, name=name)
            )

        # Deferred: repopulating deletes the item that is emitting this signal.
        QTimer.singleShot(0, rename_class)

    def _on_cell_double_clicked(self, row: int, column: int) -> None:
        if column != _COLOR_COLUMN:
            return
        info = self._annotations.classes[row]
        if color := prompt_class_color(self.native, info):
            self._annotation_controller.edit_annotations(
                lambda current: current.with_class_style(info.code, color=color)
            )

    def _on_class_picked(self, code: int) -> None:
        # Deferred: a modal dialog must not open inside the canvas's mouse event.
        QTimer.singleShot(0, lambda: self._prompt_class_name(code))

    def _prompt_class_name(self, code: int) -> None:
        step = self._controller.current_step
        if step is None:
            return
        old_name = next(info.name for info in step.result.classes if info.code == code)
        text, is_accepted = QInputDialog.getText(
            self.native, "Name", "This class is", text=old_name
        )
        new_name = text.strip()
        # A fit may have finished while the dialog was open.
        if is_accepted and new_name not in ("", old_name) and step is self._controller.current_step:
            self._annotation_controller.rename_class(code, new_name)
