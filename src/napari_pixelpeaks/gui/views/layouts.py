"""Factories for container widgets: rows, columns, forms and collapsible sections."""

from collections.abc import Iterable, Mapping
from typing import Protocol, override

from qtpy.QtCore import QEvent, QObject, Qt
from qtpy.QtWidgets import (
    QAbstractSpinBox,
    QBoxLayout,
    QComboBox,
    QFormLayout,
    QFrame,
    QHBoxLayout,
    QLabel,
    QLayout,
    QPushButton,
    QScrollArea,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)


class WidgetWrapper(Protocol):
    """An object that owns a Qt widget, such as a view or a magicgui control."""

    @property
    def native(self) -> QWidget: ...


type WidgetLike = QWidget | WidgetWrapper


def create_column(*widgets: WidgetLike | None) -> QWidget:
    """Stack ``widgets`` vertically. None inserts stretchable space."""
    return _create_box(QVBoxLayout(), widgets)


def create_row(*widgets: WidgetLike, stretch: WidgetLike | None = None) -> QWidget:
    """Arrange ``widgets`` horizontally. ``stretch`` is the one that takes any extra width."""
    layout = QHBoxLayout()
    container = _create_box(layout, widgets)
    if stretch is not None:
        layout.setStretchFactor(_get_native_widget(stretch), 1)
    return container


def create_form(fields: Mapping[str, WidgetLike]) -> QWidget:
    """Create a row for each title and control. The title shares the control's tooltip."""
    layout = QFormLayout()
    container = _create_container(layout)
    layout.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
    container.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Maximum)
    wheel_filter = _WheelEventFilter(container)
    for title, field in fields.items():
        label, control = QLabel(title), _get_native_widget(field)
        layout.addRow(label, control)
        label.setToolTip(control.toolTip())
        if isinstance(control, QAbstractSpinBox | QComboBox):
            control.installEventFilter(wheel_filter)
    return container


def create_collapsible_section(title: str, content: WidgetLike) -> QWidget:
    """Put ``content``, initially hidden, below a button that toggles its visibility."""
    content_widget = _get_native_widget(content)
    toggle_button = QPushButton()
    toggle_button.setCheckable(True)
    toggle_button.setStyleSheet("text-align: left; padding-left: 6px")

    def set_expanded(is_expanded: bool) -> None:
        toggle_button.setText(f"{'▾' if is_expanded else '▸'} {title}")
        content_widget.setVisible(is_expanded)

    toggle_button.toggled.connect(set_expanded)
    set_expanded(False)
    return create_column(toggle_button, content_widget)


def create_scroll_area(content: QWidget) -> QScrollArea:
    """Wrap ``content`` in a frameless area that scrolls vertically."""
    area = QScrollArea()
    area.setWidget(content)
    area.setWidgetResizable(True)
    area.setFrameShape(QFrame.Shape.NoFrame)
    area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    return area


class _WheelEventFilter(QObject):
    """Passes wheel events to the parent, so that scrolling a page changes no control's value."""

    @override
    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() != QEvent.Type.Wheel:
            return False
        event.ignore()
        return True


def _get_native_widget(widget: WidgetLike) -> QWidget:
    return widget if isinstance(widget, QWidget) else widget.native


def _create_container(layout: QLayout) -> QWidget:
    container = QWidget()
    container.setLayout(layout)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(4)
    return container


def _create_box(layout: QBoxLayout, widgets: Iterable[WidgetLike | None]) -> QWidget:
    container = _create_container(layout)
    for widget in widgets:
        if widget is None:
            layout.addStretch()
        else:
            layout.addWidget(_get_native_widget(widget))
    return container
