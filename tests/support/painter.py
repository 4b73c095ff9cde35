"""A page object for the Steer tab, which sends mouse and keyboard events through the window."""

import numpy as np
from qtpy.QtCore import QPoint, Qt
from qtpy.QtTest import QTest
from support.widget_driver import STRIPE_COLUMNS

RED_STROKE, GREEN_STROKE, BLUE_STROKE, YELLOW_STROKE = (
    [(20, column), (40, column), (60, column)] for column in STRIPE_COLUMNS
)
"""A vertical path of (row, column) pixels in each stripe of the ``stripes`` fixture."""

_LEFT_BUTTON = Qt.MouseButton.LeftButton
_NO_MODIFIER = Qt.KeyboardModifier.NoModifier


class Painter:
    """Annotates as a user does. Each action is counted, and waits until the widget is idle."""

    def __init__(self, driver):
        self._driver = driver
        self.training_view = driver.widget.training_view
        self.brush_panel = self.training_view.brush_panel
        self.canvas = driver.viewer.window._qt_viewer.canvas.native
        self.action_count = 0

    @property
    def annotations(self):
        return self._driver.widget.annotation_controller.annotations

    def read_stripe_names(self):
        """Return the name of the majority class in each stripe of the ``stripes`` fixture."""
        names = {style.code: style.name for style in self._driver.result.classes}
        labels = self._driver.read_labels()
        return [names[np.bincount(labels[:, column]).argmax()] for column in (10, 55, 80, 97)]

    def open_tab(self):
        tab_bar = self._driver.widget.tabs.tabBar()
        titles = [tab_bar.tabText(index) for index in range(tab_bar.count())]
        QTest.qWait(50)  # Lets Qt lay out the dock, which resizes the canvas.
        self._driver.viewer.reset_view()
        self.click_control(tab_bar, tab_bar.tabRect(titles.index("Steer")).center())

    def click_control(self, control, position=None):
        qt_widget = getattr(control, "native", control)
        assert qt_widget.isEnabled()
        position = position or qt_widget.rect().center()
        QTest.mouseClick(qt_widget, _LEFT_BUTTON, _NO_MODIFIER, position)
        self._finish_action()

    def enter_text(self, line_edit, text):
        line_edit.native.selectAll()
        QTest.keyClicks(line_edit.native, text)
        QTest.keyClick(line_edit.native, Qt.Key.Key_Return)
        self._finish_action()

    def add_classes(self, names_text):
        self.enter_text(self.brush_panel.class_names_edit, names_text)

    def select_class(self, name):
        table = self.brush_panel.table
        (item,) = table.findItems(name, Qt.MatchFlag.MatchExactly)
        self.click_control(table.viewport(), table.visualItemRect(item).center())

    def drag_mouse(self, pixels, *, wait=True):
        """Drag through (row, column) pixels of the first layer, in the displayed plane."""
        window = self.canvas.window()
        points = [self.canvas.mapTo(window, self._map_to_canvas(pixel)) for pixel in pixels]
        QTest.mousePress(window.windowHandle(), _LEFT_BUTTON, _NO_MODIFIER, points[0])
        for point in points[1:]:
            QTest.mouseMove(window.windowHandle(), point, 20)
        QTest.mouseRelease(window.windowHandle(), _LEFT_BUTTON, _NO_MODIFIER, points[-1])
        if wait:
            self._finish_action()

    def _map_to_canvas(self, pixel):
        viewer = self._driver.viewer
        layer, camera = viewer.layers[0], viewer.scene.camera
        leading_indices = [0] * (layer.ndim - 2)
        world_position = layer.data_to_world([*leading_indices, *pixel])[-2:]
        canvas_center = np.array([self.canvas.height(), self.canvas.width()]) / 2
        offset = np.subtract(world_position, camera.center[-2:]) * camera.zoom
        y, x = np.round(canvas_center + offset).astype(int).tolist()
        assert self.canvas.rect().contains(x, y)
        return QPoint(x, y)

    def _finish_action(self):
        self.action_count += 1
        self._driver.wait_until_idle()
