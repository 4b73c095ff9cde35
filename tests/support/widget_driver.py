"""A page object that operates the Segment widget through its controls."""

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtGui import QColor
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication, QColorDialog, QFileDialog, QTableWidgetSelectionRange
from support.event_loop import wait_until

PLUGIN_NAME = "napari-pixelpeaks"
PHASES = ["primary", "bimodulated", "expanded", "classes"]
COLOR_COLUMN, CODE_COLUMN, NAME_COLUMN, SIZE_COLUMN, SHARE_COLUMN = range(5)
CHECKS_TAB_INDEX, OUTPUT_TAB_INDEX = 3, 4
STRIPE_COLUMNS = [20, 55, 80, 95]
"""The center column of each stripe in the ``stripes`` fixture."""


class WidgetDriver:
    """Performs user actions on ``widget``, with modal dialogs replaced through ``monkeypatch``."""

    def __init__(self, viewer, widget, monkeypatch):
        self.viewer = viewer
        self.widget = widget
        self._monkeypatch = monkeypatch

    @property
    def result(self):
        return self.widget.controller.current_step.result

    @property
    def script(self):
        return self.widget.controller.script

    @property
    def status_message(self):
        return self.widget.status_view.message_label.text()

    @property
    def has_error(self):
        return self.widget.status_view.is_error

    def get_layer(self, name="classes"):
        return self.widget.controller.result_layers.layers_by_name[name]

    def read_labels(self, name="classes"):
        """Return the full-resolution data of a result layer."""
        layer = self.get_layer(name)
        return np.asarray(layer.data[0] if layer.multiscale else layer.data)

    def read_stripe_labels(self, name="classes"):
        return self.read_labels(name)[40, STRIPE_COLUMNS].tolist()

    def read_class_column(self, column):
        table = self.widget.classes_view.table
        return [table.item(row, column).text() for row in range(table.rowCount())]

    def find_class_row(self, code):
        return self.read_class_column(CODE_COLUMN).index(str(code))

    def wait_until_idle(self):
        wait_until(lambda: self.widget.controller.is_idle)

    def click_button(self, button):
        """Click an enabled button, and wait for any job that it starts."""
        assert button.native.isEnabled()
        button.native.click()
        self.wait_until_idle()

    def click_with_file_dialog(self, button, path, name_filter=""):
        """Click a button that opens a file dialog, and select ``path`` in it."""
        for function_name in ("getSaveFileName", "getOpenFileName"):
            self._monkeypatch.setattr(
                QFileDialog, function_name, lambda *_: (str(path), name_filter)
            )
        self.click_button(button)

    def segment_image(self):
        self.click_button(self.widget.segment_button)
        assert not self.has_error, self.status_message

    def undo_step(self):
        self.click_button(self.widget.classes_view.undo_button)

    def set_parameter(self, name, value):
        self.widget.parameter_controls.controls[name].value = value

    def refit_with_parameter(self, name, value):
        """Change a parameter of the Method section, and wait for the automatic refit."""
        previous_result = self.result
        self.set_parameter(name, value)
        wait_until(lambda: self.result is not previous_result or self.has_error, 60)
        self.wait_until_idle()
        assert not self.has_error, self.status_message

    def set_class_count(self, class_count):
        self.widget.classes_view.class_count_slider.value = class_count

    def select_image_layer(self, layer):
        combo_box = self.widget.source_view.source_combo_box
        combo_box.value = next(source for source in combo_box.choices if source.layers == (layer,))

    def select_classes(self, *codes):
        table = self.widget.classes_view.table
        table.clearSelection()
        for row in map(self.find_class_row, codes):
            table.setRangeSelected(QTableWidgetSelectionRange(row, 0, row, SHARE_COLUMN), True)

    def merge_classes(self, *codes):
        self.select_classes(*codes)
        self.click_button(self.widget.classes_view.merge_button)

    def edit_class_cell(self, code, column, text):
        self.widget.classes_view.table.item(self.find_class_row(code), column).setText(text)
        self.wait_until_idle()

    def rename_class(self, code, name):
        self.edit_class_cell(code, NAME_COLUMN, name)
        assert self.result.classes[self.find_class_row(code)].name == name

    def recolor_class(self, code, color):
        """Double-click a swatch and select ``color``. An invalid color cancels the dialog."""
        self._monkeypatch.setattr(QColorDialog, "getColor", lambda *_: QColor(color))
        table = self.widget.classes_view.table
        swatch = table.item(self.find_class_row(code), COLOR_COLUMN)
        position = table.visualItemRect(swatch).center()
        for send_click in (QTest.mouseClick, QTest.mouseDClick):
            send_click(table.viewport(), Qt.MouseButton.LeftButton, pos=position)
        self.wait_until_idle()

    def select_file(self, picker, path):
        """Choose "A file..." in a `SourcePicker`, and select ``path`` in its dialog."""
        self._monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(path), ""))
        picker.native.setCurrentIndex(picker.native.count() - 1)

    def select_field(self, field_selector, field_name):
        wait_until(lambda: field_name in field_selector.combo_box.choices)
        field_selector.combo_box.value = field_name

    def add_mask(self, source, rule, values_text=""):
        """Add a mask row, fill it in and return it."""
        masks_view = self.widget.source_view.masks_view
        masks_view.add_button.native.click()
        row = masks_view.rows[-1]
        row.source_picker.combo_box.value = source
        row.rule_combo_box.value = rule
        row.values_edit.value = values_text
        return row

    def run_copied_script(self):
        """Execute the output of "Copy as Python", and return its global variables."""
        self.click_button(self.widget.output_view.copy_script_button)
        namespace = {"viewer": self.viewer}
        exec(QApplication.clipboard().text(), namespace)
        return namespace

    def assert_script_reproduces_result(self, layer_name="classes"):
        """Assert that the copied script gives the displayed classes, labels and dtype."""
        reproduced = self.run_copied_script()["result"]
        assert reproduced.classes == self.result.classes
        np.testing.assert_array_equal(reproduced.labels, self.read_labels(layer_name), strict=True)


def read_table_cells(table):
    """Return the displayed text of a `QTableView` as a list of rows."""
    model = table.model()
    return [
        [model.index(row, column).data() for column in range(model.columnCount())]
        for row in range(model.rowCount())
    ]
