"""A read-only Qt view of a DataFrame of any length."""

from collections.abc import Mapping
from typing import override

import pandas as pd
from qtpy.QtCore import QAbstractTableModel, QModelIndex, QPersistentModelIndex, Qt
from qtpy.QtWidgets import QTableView

from napari_pixelpeaks.gui.views.formatting import CellFormatter
from napari_pixelpeaks.gui.views.widgets import format_tooltip

_MAX_VISIBLE_ROW_COUNT = 8
_MAX_COLUMN_WIDTH_PIXELS = 130

type _ModelIndex = QModelIndex | QPersistentModelIndex


class DataFrameTable(QTableView):
    """A table that is hidden until it has data. A named index is shown as the row header."""

    def __init__(self) -> None:
        super().__init__()
        self._model: _DataFrameModel | None = None  # Qt does not take ownership of a model.
        self.setWordWrap(False)
        self.setHorizontalScrollMode(QTableView.ScrollMode.ScrollPerPixel)
        self.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 8)
        self.verticalHeader().setMaximumWidth(_MAX_COLUMN_WIDTH_PIXELS)
        self.horizontalHeader().setResizeContentsPrecision(_MAX_VISIBLE_ROW_COUNT)
        self.horizontalHeader().setMaximumSectionSize(_MAX_COLUMN_WIDTH_PIXELS)
        self.hide()

    def set_dataframe(
        self,
        table: pd.DataFrame,
        formatters: Mapping[str, CellFormatter] | None = None,
        column_titles: Mapping[str, str] | None = None,
    ) -> None:
        """Show ``table``. ``formatters`` and ``column_titles`` are keyed by column name."""
        self._model = _DataFrameModel(table, formatters or {}, column_titles or {})
        self.setModel(self._model)
        self.verticalHeader().setVisible(table.index.name is not None)
        self.show()
        self.resizeColumnsToContents()
        visible_row_count = min(len(table), _MAX_VISIBLE_ROW_COUNT)
        rows_height = visible_row_count * self.verticalHeader().defaultSectionSize()
        header_height = self.horizontalHeader().sizeHint().height()
        scroll_bar_height = self.horizontalScrollBar().sizeHint().height()
        self.setFixedHeight(rows_height + header_height + scroll_bar_height + 6)


class _DataFrameModel(QAbstractTableModel):
    """Formats each cell on demand, so that the cost does not depend on the row count."""

    def __init__(
        self,
        table: pd.DataFrame,
        formatters: Mapping[str, CellFormatter],
        column_titles: Mapping[str, str],
    ) -> None:
        super().__init__()
        self._table = table
        self._formatters = formatters
        self._column_titles = column_titles

    @override
    def rowCount(self, parent: _ModelIndex | None = None) -> int:
        return len(self._table)

    @override
    def columnCount(self, parent: _ModelIndex | None = None) -> int:
        return len(self._table.columns)

    @override
    def data(self, index: _ModelIndex, role: int = Qt.ItemDataRole.DisplayRole) -> str | None:
        if role not in (Qt.ItemDataRole.DisplayRole, Qt.ItemDataRole.ToolTipRole):
            return None
        value = self._table.iat[index.row(), index.column()]
        format_value = self._formatters.get(self._table.columns[index.column()], _format_default)
        return _format_for_role("–" if pd.isna(value) else format_value(value), role)

    @override
    def headerData(
        self, section: int, orientation: Qt.Orientation, role: int = Qt.ItemDataRole.DisplayRole
    ) -> str | None:
        if orientation == Qt.Orientation.Vertical:
            return _format_for_role(str(self._table.index[section]), role)
        column_name = str(self._table.columns[section])
        return _format_for_role(self._column_titles.get(column_name, column_name), role)


def _format_for_role(text: str, role: int) -> str | None:
    if role == Qt.ItemDataRole.ToolTipRole:
        return format_tooltip(text)
    return text if role == Qt.ItemDataRole.DisplayRole else None


def _format_default(value: float | str) -> str:
    is_fractional = pd.api.types.is_float(value) and value % 1
    return f"{value:.6g}" if is_fractional else str(value)
