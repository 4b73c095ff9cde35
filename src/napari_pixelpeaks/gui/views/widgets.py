"""Generic controls that the views share."""

import html
from collections.abc import Callable, Iterable, Sequence
from typing import cast, override

from magicgui.widgets import CheckBox, ComboBox, LineEdit, PushButton
from qtpy.QtCore import QEvent, QObject, Qt
from qtpy.QtGui import QColor, QIcon, QPixmap
from qtpy.QtWidgets import (
    QAbstractItemView,
    QColorDialog,
    QComboBox,
    QHeaderView,
    QLabel,
    QListWidget,
    QListWidgetItem,
    QSizePolicy,
    QTableWidget,
    QTableWidgetItem,
    QWidget,
)

from napari_pixelpeaks.raster.class_info import ClassInfo

_MAX_VISIBLE_CHECKLIST_ROW_COUNT = 6

type ComboChoices[T] = Sequence[tuple[str, T]]
"""The (title, value) pairs of a combo box."""


def format_tooltip(text: str) -> str:
    """Return rich text, which Qt word-wraps, with any markup in ``text`` escaped."""
    return f"<p>{html.escape(text)}</p>"


def create_label(text: str = "") -> QLabel:
    """Create a selectable, word-wrapped label that never interprets markup."""
    label = QLabel()
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    label.setWordWrap(True)
    label.setMinimumWidth(1)  # A long path must not widen the dock.
    label.setText(text)
    return label


def create_heading(text: str) -> QLabel:
    label = create_label(text)
    label.setStyleSheet("font-weight: bold; margin-top: 4px")
    return label


def create_button(title: str, tooltip: str, on_click: Callable[[], object]) -> PushButton:
    button = PushButton(text=title, tooltip=format_tooltip(tooltip))
    # The lambda drops the signal's argument, and keeps a strong reference to the callback.
    button.clicked.connect(lambda: on_click())
    return button


def create_checkbox(title: str, tooltip: str, *, is_checked: bool = False) -> CheckBox:
    return CheckBox(value=is_checked, text=title, tooltip=format_tooltip(tooltip))


def create_line_edit(tooltip: str, placeholder: str = "") -> LineEdit:
    line_edit = LineEdit(tooltip=format_tooltip(tooltip))
    line_edit.native.setPlaceholderText(placeholder)
    return line_edit


def create_combo_box(
    tooltip: str, choices: Sequence[str | None] | ComboChoices[object] = ()
) -> ComboBox:
    """Create a combo box whose width does not depend on its choices."""
    combo_box = ComboBox(choices=choices, tooltip=format_tooltip(tooltip))
    # magicgui would restore the initial choices whenever the box is reparented.
    combo_box.native_parent_changed.disconnect(combo_box.reset_choices)
    combo_box.native.setSizeAdjustPolicy(
        QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon
    )
    combo_box.native.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
    return combo_box


def set_combo_choices(combo_box: ComboBox, choices: ComboChoices[object], value: object) -> None:
    """Replace the choices without emitting a signal, and select ``value`` or else the first."""
    with combo_box.changed.blocked():
        combo_box.native.clear()
        combo_box.choices = list(choices)
        if any(value == choice_value for _, choice_value in choices):
            combo_box.value = value


def create_color_icon(color: str) -> QIcon:
    """Create a square swatch that keeps its color in a selected row."""
    pixmap, icon = QPixmap(14, 14), QIcon()
    pixmap.fill(QColor(color))
    for mode in (QIcon.Mode.Normal, QIcon.Mode.Selected):
        icon.addPixmap(pixmap, mode)
    return icon


def prompt_class_color(parent: QWidget, info: ClassInfo) -> str | None:
    """Open a color dialog for a class. Return "#rrggbb", or None if it is canceled."""
    color = QColorDialog.getColor(QColor(info.color), parent, f"Colour of {info.name}")
    return color.name() if color.isValid() else None


def connect_show_event(widget: QWidget, on_show: Callable[[], None]) -> None:
    """Call ``on_show`` whenever ``widget`` becomes visible, for views that update lazily."""
    widget.installEventFilter(_ShowEventFilter(widget, on_show))


class TextTable(QTableWidget):
    """A table of plain text, selected by rows, whose cells are read-only by default.

    ``stretch_column`` takes any extra width, and the columns after it are right-aligned.
    """

    def __init__(self, titles: Sequence[str], stretch_column: int = 0) -> None:
        super().__init__(0, len(titles))
        self._stretch_column = stretch_column
        self.setHorizontalHeaderLabels(titles)
        self.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        self.setShowGrid(False)
        self.setWordWrap(False)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 8)
        header = self.horizontalHeader()
        header.setMinimumSectionSize(24)
        header.setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        header.setSectionResizeMode(stretch_column, QHeaderView.ResizeMode.Stretch)

    def set_rows(self, rows: Sequence[Sequence[str]]) -> None:
        self.setRowCount(0)
        self.setRowCount(len(rows))
        for row, cell_texts in enumerate(rows):
            for column, text in enumerate(cell_texts):
                item = QTableWidgetItem(text)
                item.setFlags(item.flags() & ~Qt.ItemFlag.ItemIsEditable)
                if column > self._stretch_column:
                    item.setTextAlignment(
                        Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
                    )
                self.setItem(row, column, item)

    def set_rows_and_resize(self, rows: Sequence[Sequence[str]]) -> None:
        """Set the rows and fit the height to them. An empty table is hidden."""
        self.set_rows(rows)
        self.setVisible(bool(rows))
        header_height = self.horizontalHeader().sizeHint().height()
        self.setFixedHeight(header_height + self.verticalHeader().length() + 6)

    def get_cell(self, row: int, column: int) -> QTableWidgetItem:
        return cast(QTableWidgetItem, self.item(row, column))

    def make_cell_editable(self, row: int, column: int) -> None:
        item = self.get_cell(row, column)
        item.setFlags(item.flags() | Qt.ItemFlag.ItemIsEditable)


class Checklist(QListWidget):
    """A list of checkable names. Toggling one of several selected rows toggles them all."""

    def __init__(self, tooltip: str) -> None:
        super().__init__()
        self.setToolTip(format_tooltip(tooltip))
        self.setSelectionMode(QAbstractItemView.SelectionMode.ExtendedSelection)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setStyleSheet("QListWidget::item { padding: 1px; min-height: 0; margin: 0 }")
        self.itemChanged.connect(self._copy_check_state_to_selection)

    @property
    def checked_rows(self) -> list[int]:
        rows = range(self.count())
        return [row for row in rows if self.item(row).checkState() == Qt.CheckState.Checked]

    def set_items(self, names: Sequence[str], checked_rows: Iterable[int]) -> None:
        self.clear()
        for name in names:
            self.addItem(QListWidgetItem(name))
        self.set_checked_rows(checked_rows)
        visible_row_count = min(len(names), _MAX_VISIBLE_CHECKLIST_ROW_COUNT)
        self.setFixedHeight(visible_row_count * (self.fontMetrics().height() + 6) + 6)

    def set_checked_rows(self, rows: Iterable[int]) -> None:
        self.clearSelection()
        checked_rows = set(rows)
        for row in range(self.count()):
            state = Qt.CheckState.Checked if row in checked_rows else Qt.CheckState.Unchecked
            self.item(row).setCheckState(state)

    def _copy_check_state_to_selection(self, changed_item: QListWidgetItem) -> None:
        if changed_item.isSelected():
            selected_items = self.selectedItems()
            self.clearSelection()  # Prevents recursion through `itemChanged`.
            for item in selected_items:
                item.setCheckState(changed_item.checkState())


class _ShowEventFilter(QObject):
    """Calls a function at each show event of its parent."""

    def __init__(self, parent: QWidget, on_show: Callable[[], None]) -> None:
        super().__init__(parent)
        self._on_show = on_show

    @override
    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Show:
            self._on_show()
        return False
