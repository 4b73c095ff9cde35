"""Helpers for tests that run the ``pixelpeaks`` command."""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tifffile

PIXELPEAKS_COMMAND = [sys.executable, "-m", "napari_pixelpeaks"]


class CommandOutcome(NamedTuple):
    """The exit code and the captured output of one command."""

    exit_code: int
    stdout: str
    stderr: str

    def has_error(self, fragment):
        """Return whether the command failed with a single line that contains ``fragment``."""
        is_one_line = len(self.stderr.splitlines()) == 1
        return self.exit_code != 0 and is_one_line and fragment in self.stderr


SILENT_SUCCESS = CommandOutcome(0, "", "")


def snapshot_files():
    """Return the contents of every file below the working directory, by path."""
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_saved_labels_equal(path, result):
    np.testing.assert_array_equal(tifffile.imread(path), result.labels)
