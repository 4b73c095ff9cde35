"""The status line, with a progress bar and a Cancel button while a job runs."""

import textwrap
import time

from napari.utils.theme import get_theme
from qtpy.QtWidgets import QProgressBar, QSizePolicy

from napari_pixelpeaks.gui.controller import SegmentationController
from napari_pixelpeaks.gui.views.layouts import create_column, create_row
from napari_pixelpeaks.gui.views.widgets import create_button, create_label, format_tooltip
from napari_pixelpeaks.progress import Progress

_MAX_MESSAGE_LENGTH = 140
"""In characters. Errors are never truncated."""
_PROGRESS_BAR_HEIGHT_PIXELS = 8
_MESSAGE_PADDING_PIXELS = 6


class StatusView:
    """Shows the controller's messages and progress, and the class under the cursor."""

    def __init__(self, controller: SegmentationController) -> None:
        self._controller = controller
        self._message = ""
        self._job_start_time = 0.0
        self.is_error = False
        self.message_label = create_label()
        self.progress_bar = QProgressBar()
        self.progress_bar.setTextVisible(False)
        self.cancel_button = create_button(
            "Cancel", "Stop, and keep the last result.", controller.cancel_job
        )
        self._reserve_height()
        self.native = create_column(
            create_row(self.message_label, self.cancel_button), self.progress_bar
        )
        controller.message_emitted.connect(self.show_message)
        controller.progress_changed.connect(self._show_progress)

    def show_message(self, message: str, is_error: bool = False) -> None:
        """Show ``message``. If it is truncated, the tooltip has the full text."""
        if is_error:
            self._message = message
        else:
            self._message = textwrap.shorten(message, _MAX_MESSAGE_LENGTH, placeholder="...")
        self.message_label.setText(self._message)
        self.message_label.setToolTip(format_tooltip(message) if message != self._message else "")
        if is_error != self.is_error:
            self.is_error = is_error
            color = get_theme(self._controller.viewer.theme).warning.as_hex()
            self.message_label.setStyleSheet(f"border-left: 3px solid {color}" if is_error else "")

    def show_initial_prompt(self, has_image: bool) -> None:
        if self._controller.is_busy:
            return
        if has_image:
            self.show_message("Press Segment. No setting is needed.")
        else:
            self.show_message("Open an image, or try File > Open Sample > PixelPeaks.")

    def refresh_view(self) -> None:
        if self.progress_bar.isHidden():
            self._job_start_time = time.monotonic()
            self.progress_bar.setValue(0)
        self.progress_bar.setVisible(self._controller.is_busy)
        self.cancel_button.native.setVisible(self._controller.is_busy)

    def show_class_under_cursor(self) -> None:
        """Replace the message with the class name, unless that would change the label's height."""
        label, viewer = self.message_label, self._controller.viewer
        exceeds_reserved_height = label.heightForWidth(label.width()) > label.minimumHeight()
        if exceeds_reserved_height or self._controller.is_busy or self.is_error:
            return
        class_name = None
        if viewer.mouse_over_canvas:
            class_name = self._controller.result_layers.get_class_name_at(viewer.cursor.position)
        label.setText(f"Under the cursor: {class_name}" if class_name else self._message)

    def _reserve_height(self) -> None:
        """Reserve space for the bar and two lines of text, so that the tabs below do not move."""
        self.progress_bar.setFixedHeight(_PROGRESS_BAR_HEIGHT_PIXELS)
        size_policy = self.progress_bar.sizePolicy()
        size_policy.setRetainSizeWhenHidden(True)
        self.progress_bar.setSizePolicy(size_policy)
        line_height = self.message_label.fontMetrics().lineSpacing()
        self.message_label.setMinimumHeight(2 * line_height + _MESSAGE_PADDING_PIXELS)
        self.cancel_button.native.setSizePolicy(QSizePolicy.Policy.Fixed, QSizePolicy.Policy.Fixed)

    def _show_progress(self, progress: Progress) -> None:
        message = f"{progress.stage}..."
        step = self._controller.current_step
        if step is not None and step.is_draft:
            message = f"This is a draft. {message}"
        # Elapsed time shows activity in stages with no step count. An indeterminate progress bar
        # would too, but its animation slows the job.
        elapsed_seconds = int(time.monotonic() - self._job_start_time)
        if elapsed_seconds > 1:
            message = f"{message} {elapsed_seconds} s"
        self.show_message(message)
        self.progress_bar.setValue(100 * progress.done // max(1, progress.total))
