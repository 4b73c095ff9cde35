"""Capture the manual's screenshots of the widget by performing the steps of its tutorials.

PIXELPEAKS_DATA=DIRECTORY python docs/screenshots.py

With no display, run it under xvfb-run -s "-screen 0 1600x1000x24".
"""

import contextlib
import os
import tempfile
import time
from pathlib import Path
from unittest import mock

from napari.settings import get_settings
from page_examples import run_tutorial
from panels import concatenate_horizontally, save_picture
from PIL import ImageQt
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QApplication, QFileDialog, QTableWidgetSelectionRange

from napari_pixelpeaks.gui.app import open_viewer

DATA_DIRECTORY = Path(os.environ["PIXELPEAKS_DATA"]).resolve()
_NAME_COLUMN = 2


class ViewerWindow:
    """Operates the window that `pixelpeaks view` opens."""

    def __init__(self, image_path):
        self.viewer = open_viewer(image_path)
        (self.widget,) = self.viewer.window.dock_widgets.values()
        self.qt_window = self.viewer.window._qt_window
        self.qt_window.setGeometry(0, 0, 1366, 760)
        self.wait_until_idle()
        self.qt_window.resizeDocks([self.widget.parent()], [360], Qt.Orientation.Horizontal)

    def wait_until_idle(self, min_seconds=0.6):
        """Process events for at least `min_seconds` and until all jobs end. Fail on an error."""
        end_time = time.monotonic() + min_seconds
        while time.monotonic() < end_time or not self.widget.controller.is_idle:
            QApplication.processEvents()
            time.sleep(0.02)
        status_view = self.widget.status_view
        assert not status_view.is_error, status_view.message_label.text()

    def open_tab(self, title):
        tabs = self.widget.tabs
        titles = [tabs.tabText(index) for index in range(tabs.count())]
        tabs.setCurrentIndex(titles.index(title))
        self.wait_until_idle()

    def click_button(self, button):
        assert button.native.isEnabled()
        button.native.click()
        self.wait_until_idle()

    def select_file(self, picker, path):
        """Select the last item of `picker`, which opens a file dialog, and enter `path`."""
        dialog_result = str(Path(path).resolve()), ""
        with mock.patch.object(QFileDialog, "getOpenFileName", return_value=dialog_result):
            picker.native.setCurrentIndex(picker.native.count() - 1)
        self.wait_until_idle()

    def load_examples(self, path):
        self.open_tab("Steer")
        self.select_file(self.widget.training_view.source_picker, path)
        self.click_button(self.widget.training_view.load_button)

    def edit_classes(self, names_by_code, background_count):
        """Rename classes, and make the first ``background_count`` classes background."""
        self.open_tab("Classes")
        table = self.widget.classes_view.table
        for code, name in names_by_code.items():
            table.item(code - 1, _NAME_COLUMN).setText(name)
            self.wait_until_idle()
        rows = QTableWidgetSelectionRange(0, 0, background_count - 1, table.columnCount() - 1)
        table.setRangeSelected(rows, True)
        self.click_button(self.widget.classes_view.background_button)

    def capture_widget(self, qt_widget):
        """Reset the camera, wait for the canvas, and return `qt_widget` as a PIL image."""
        self.viewer.reset_view()
        self.wait_until_idle(3)
        return ImageQt.fromqpixmap(qt_widget.grab())

    def save_screenshot(self, file_name):
        save_picture(self.capture_widget(self.qt_window), file_name)


def capture_slide(window):
    window.load_examples("strokes.csv")
    window.save_screenshot("slide-widget.jpg")


def capture_cells(window):
    widget = window.widget
    checklist = widget.source_view.channel_checklist
    (body_channel,) = checklist.findItems("body", Qt.MatchFlag.MatchContains)
    body_channel.setCheckState(Qt.CheckState.Unchecked)
    window.click_button(widget.segment_button)
    window.edit_classes({2: "interphase", 3: "mitotic"}, background_count=1)
    window.save_screenshot("cells-widget.jpg")

    window.viewer.theme = "light"
    tab_images = []
    for index in range(widget.tabs.count()):
        widget.tabs.setCurrentIndex(index)
        tab_images.append(window.capture_widget(widget))
    save_picture(concatenate_horizontally(tab_images), "widget-tabs.png")
    window.viewer.theme = "dark"


def capture_land_cover(window):
    window.click_button(window.widget.segment_button)
    window.load_examples("learn.csv")
    window.viewer.layers["strokes (ndvi.tif)"].visible = False
    window.viewer.dims.set_current_step(0, 7)  # A cloud-free date.
    window.open_tab("Checks")
    accuracy_view = window.widget.diagnostics_view.accuracy_view
    window.select_file(accuracy_view.reference_picker, "check.csv")
    window.click_button(accuracy_view.score_button)
    window.save_screenshot("land-cover-widget.png")


def capture_volume(window):
    output_view = window.widget.output_view
    window.click_button(window.widget.segment_button)
    window.edit_classes({3: "chromatin"}, background_count=2)
    window.open_tab("Output")
    output_view.cleanup_view.min_size_spin_box.value = 500
    window.click_button(output_view.cleanup_view.apply_button)
    output_view.objects_view.shape_checkbox.value = True
    window.click_button(output_view.objects_view.find_button)
    window.viewer.dims.ndisplay = 3
    window.save_screenshot("volume-widget.jpg")


TUTORIALS = {
    "slide": ("cmu_small_region.svs", capture_slide),
    "cells": ("ht29", capture_cells),
    "land-cover": ("ndvi.tif", capture_land_cover),
    "volume": ("xyz_8bit__chromosomes.tif", capture_volume),
}
"""For each page, the image to open and the function that performs its steps."""


def main():
    get_settings(path=None)  # Leaves the user's saved settings unchanged.
    for page, (image_path, capture_screenshots) in TUTORIALS.items():
        with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
            run_tutorial(page, DATA_DIRECTORY)
            window = ViewerWindow(image_path)
            capture_screenshots(window)
            window.viewer.close()


if __name__ == "__main__":
    main()
