"""The commands that open napari: ``view`` and ``demo``."""

import os
import sys
from argparse import Namespace
from importlib.util import find_spec
from pathlib import Path

from napari_pixelpeaks.api import segment
from napari_pixelpeaks.cli.inputs import resolve_single_input
from napari_pixelpeaks.cli.runtime import open_runtime
from napari_pixelpeaks.cli.summary import print_class_summary
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.io.atomic import expand_user_path
from napari_pixelpeaks.samples import SAMPLES

_QT_BINDINGS = ("PySide6", "PyQt6", "PyQt5")
_DISPLAY_VARIABLES = ("DISPLAY", "WAYLAND_DISPLAY")
_DEMO_FILE_STEM = "pixelpeaks-demo"


def run_view_command(arguments: Namespace) -> None:
    """Open an image or a mosaic in napari, with the widget."""
    if gui_error := _find_gui_error():
        raise InputError(f"Cannot open napari. {gui_error}")
    from napari_pixelpeaks.gui.app import launch  # Requires Qt, which is optional.

    input_spec = resolve_single_input(arguments)
    launch(input_spec.source, **input_spec.read_options)


def run_demo_command(arguments: Namespace) -> None:
    """Segment a sample and show it in napari, or save it with --out-dir or without a GUI."""
    if arguments.sample not in SAMPLES:
        raise InputError(f"There is no sample {arguments.sample!r}. Try {', '.join(SAMPLES)}.")
    gui_error = None if arguments.out_dir else _find_gui_error()
    output_paths = []
    if arguments.out_dir or gui_error:
        output_directory = expand_user_path(arguments.out_dir or "")
        output_directory.mkdir(parents=True, exist_ok=True)
        output_paths = _find_unused_demo_paths(output_directory)

    with open_runtime(arguments.quiet) as reporter:
        if gui_error:
            reporter.print_messages(f"Saving files instead of opening napari. {gui_error}")
        result = segment(SAMPLES[arguments.sample].make())
        for path in output_paths:
            reporter.report_output(result.save(path))
        if output_paths and not arguments.quiet:
            print_class_summary(result, reporter)
    if not output_paths:
        from napari_pixelpeaks.gui.app import launch  # Requires Qt, which is optional.

        launch(result=result)


def _find_gui_error() -> str | None:
    """Return the reason why no window can open, or None if one can.

    This is checked in advance, because Qt aborts the process if there is no display.
    """
    if not any(find_spec(binding) for binding in _QT_BINDINGS):
        return "There is no Qt: install napari-pixelpeaks[qt]."
    has_display = sys.platform in ("win32", "darwin") or any(
        os.environ.get(variable) for variable in _DISPLAY_VARIABLES
    )
    if not has_display or os.environ.get("QT_QPA_PLATFORM") == "offscreen":
        return "There is no display."
    return None


def _find_unused_demo_paths(directory: Path) -> list[Path]:
    """Return a TIFF and a PNG path whose stem no file in ``directory`` has."""
    stem = _DEMO_FILE_STEM
    counter = 1
    while any(directory.glob(f"{stem}.*")):
        counter += 1
        stem = f"{_DEMO_FILE_STEM}-{counter}"
    return [directory / f"{stem}.tif", directory / f"{stem}.png"]
