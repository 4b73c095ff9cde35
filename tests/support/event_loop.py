"""Waiting for a condition while Qt processes events."""

import time

from qtpy.QtWidgets import QApplication


def wait_until(condition, timeout_seconds=240):
    """Process events until ``condition()`` is true. The default allows for compiling kernels."""
    deadline = time.monotonic() + timeout_seconds
    QApplication.processEvents()
    while not condition():
        assert time.monotonic() < deadline, f"timed out after {timeout_seconds} s"
        time.sleep(0.01)
        QApplication.processEvents()
