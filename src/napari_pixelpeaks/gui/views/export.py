"""File dialogs for exports, which run as background jobs and are recorded in the script."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from qtpy.QtWidgets import QFileDialog, QMessageBox, QWidget

from napari_pixelpeaks.gui.controller import SegmentationController
from napari_pixelpeaks.gui.script_export import (
    ScriptSubject,
    ScriptValue,
    unwrap_value,
    unwrap_values,
)
from napari_pixelpeaks.gui.views.widgets import format_tooltip
from napari_pixelpeaks.results.edits import format_call

type FileFormats = Mapping[str, str]
"""The file suffix for each format title. The first format is the default."""

LABEL_FORMATS = {
    "TIFF or GeoTIFF": ".tif",
    "OME-TIFF": ".ome.tif",
    "OME-Zarr": ".ome.zarr",
    "OME-Zarr 0.4 for QuPath": ".v04.ome.zarr",
    "PNG quick look": ".png",
}
TABLE_FORMATS = {"CSV table": ".csv", "Parquet table": ".parquet"}
OUTLINE_FORMATS = {
    "GeoJSON outlines for QuPath": ".geojson",
    "GeoPackage outlines for a GIS": ".gpkg",
}
FIGURE_FORMATS = {"PNG figure": ".png", "PDF figure": ".pdf", "SVG figure": ".svg"}
MODEL_FORMATS = {"PixelPeaks model": ".json"}


type SaveFunction = ScriptValue[Callable[..., object]]


class ExportSpec(NamedTuple):
    """What to export, and how the script records it."""

    content_name: str
    """Used in the dialog title and the suggested file name, and as the script entry's name."""
    formats: FileFormats
    save_function: SaveFunction
    """Called as ``save_function(*arguments, path, overwrite=True, **options)``."""
    subject: ScriptSubject
    """The `ScriptRecorder` subject under which the call is recorded."""
    arguments: tuple[ScriptValue, ...] = ()


class FileExporter:
    """Prompts for paths, starting in the directory of the last export, and runs exports."""

    def __init__(self, controller: SegmentationController) -> None:
        self._controller = controller
        self._directory = Path()

    def export_file(
        self, parent: QWidget, image_name: str, spec: ExportSpec, **options: object
    ) -> None:
        """Prompt for a path, and save in the background with the keyword ``options``."""
        path = self.prompt_save_path(parent, image_name, spec.content_name, spec.formats)
        if path is None:
            return
        arguments = (*spec.arguments, str(path))
        options = {"overwrite": True, **options}

        def save_file() -> None:
            spec.save_function.value(*map(unwrap_value, arguments), **unwrap_values(options))

        def on_done(_: None) -> str:
            line = format_call(spec.save_function.expression, *arguments, **options)
            self._controller.script_recorder.append_line(spec.subject, spec.content_name, line)
            return f"Saved {path}"

        self._controller.run_job("Saving", save_file, on_done)

    def prompt_save_path(
        self, parent: QWidget, image_name: str, content_name: str, formats: FileFormats
    ) -> Path | None:
        """Return a path with the suffix of the selected format, or None if the user cancels."""
        suffixes_by_filter = _build_file_filters(formats)
        default_suffix = next(iter(formats.values()))
        suggested_name = f"{_make_file_stem(image_name)}-{content_name}{default_suffix}"
        suggested_path = self._directory / suggested_name
        dialog_path, selected_filter = QFileDialog.getSaveFileName(
            parent, f"Save the {content_name}", str(suggested_path), ";;".join(suffixes_by_filter)
        )
        if not dialog_path:
            return None
        suffix = suffixes_by_filter.get(selected_filter, suggested_path.suffix)
        path = _apply_format_suffix(Path(dialog_path), suffix, suggested_name)
        self._directory = path.parent
        # The dialog confirms overwriting only for the path that it returns.
        needs_confirmation = path != Path(dialog_path) and path.exists()
        if needs_confirmation and not _confirm_overwrite(parent, path):
            return None
        return path

    def prompt_open_path(self, parent: QWidget, title: str, formats: FileFormats) -> str:
        """Return the path of an existing file, or an empty string if the user cancels."""
        filters = ";;".join(_build_file_filters(formats))
        path, _ = QFileDialog.getOpenFileName(parent, title, str(self._directory), filters)
        return path


def _build_file_filters(formats: FileFormats) -> dict[str, str]:
    """Return the file suffix for each Qt name filter."""
    return {f"{title} (*{suffix})": suffix for title, suffix in formats.items()}


def _confirm_overwrite(parent: QWidget, path: Path) -> bool:
    question = format_tooltip(f"{path.name} exists. Replace it?")
    return QMessageBox.question(parent, "Save", question) == QMessageBox.StandardButton.Yes


def _make_file_stem(image_name: str) -> str:
    """Drop the suffixes, and replace the characters that Windows forbids in file names."""
    return re.sub(r'[\\/:*?"<>|]', "_", image_name.split(".")[0])


def _apply_format_suffix(path: Path, suffix: str, suggested_name: str) -> Path:
    """Correct a path that lacks the selected format's ``suffix``.

    When the format changes, some dialogs keep the suggested name, and some drop the ".ome".
    """
    has_incomplete_suffix = suffix.endswith(path.suffix) and not path.name.endswith(suffix)
    if has_incomplete_suffix or path.name == suggested_name:
        return path.with_suffix(suffix)
    return path
