"""Combo boxes for selecting a layer or file, and one of its attribute fields."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from napari.layers import Layer
from psygnal import Signal
from qtpy.QtWidgets import QFileDialog

from napari_pixelpeaks.annotations.vector.shapes import LAYER_SEPARATOR
from napari_pixelpeaks.annotations.vector.sources import is_vector_source
from napari_pixelpeaks.gui.controller import SegmentationController
from napari_pixelpeaks.gui.jobs import JobRunner
from napari_pixelpeaks.gui.layers.image_sources import filter_user_layers, format_layer_expression
from napari_pixelpeaks.gui.script_export import ScriptValue
from napari_pixelpeaks.gui.views.widgets import ComboChoices, create_combo_box, set_combo_choices
from napari_pixelpeaks.io.napari_layers import is_layer
from napari_pixelpeaks.raster.image import Image

_BROWSE = object()
"""The value of the choice that opens a file dialog."""


class SourcePicker[T]:
    """A combo box of ``fixed_choices``, the user's layers of ``layer_types``, and a file."""

    changed = Signal()

    def __init__(
        self,
        controller: SegmentationController,
        tooltip: str,
        layer_types: tuple[type[Layer], ...],
        fixed_choices: ComboChoices[T],
    ) -> None:
        self._controller = controller
        self._layer_types = layer_types
        self._fixed_choices = fixed_choices
        self._file_choices: ComboChoices[str] = ()
        self.value: Layer | str | T | None = None
        """A layer, a file path, or the value of a fixed choice."""
        self.combo_box = create_combo_box(tooltip)
        self.native = self.combo_box.native
        self.combo_box.changed.connect(self._on_choice_changed)
        self.refresh_layer_choices()

    @property
    def script_value(self) -> ScriptValue | str | T | None:
        """`value`, with a layer wrapped so that a script refers to it by name."""
        if is_layer(self.value):
            return ScriptValue(self.value, format_layer_expression(self.value))
        return self.value

    @property
    def layers(self) -> list[Layer]:
        """The layers that can be selected."""
        return filter_user_layers(self._controller.viewer.layers, self._layer_types)

    def refresh_layer_choices(self, fixed_choices: ComboChoices[T] | None = None) -> None:
        """List the current layers, and replace the fixed choices if any are passed."""
        if fixed_choices is not None:
            self._fixed_choices = fixed_choices
        self.select_value(self.value)

    def select_value(self, value: object) -> None:
        """Rebuild the choices, and select ``value`` or, if it is not among them, the first."""
        layer_choices = [(layer.name, layer) for layer in self.layers]
        set_combo_choices(
            self.combo_box,
            [*self._fixed_choices, *layer_choices, *self._file_choices, ("A file...", _BROWSE)],
            value,
        )
        previous_value, self.value = self.value, self.combo_box.value
        if previous_value != self.value:
            self.changed.emit()

    def _on_choice_changed(self, value: object) -> None:
        if value is _BROWSE:
            value = self.value
            with self._controller.report_errors():
                path, _ = QFileDialog.getOpenFileName(self.native, "Choose a file")
                if path:
                    self._file_choices = _list_file_choices(path)
                    _, value = self._file_choices[0]
        self.select_value(value)


class FieldSelector:
    """A combo box of the attribute fields of a picker's vector source, hidden if it has none.

    Parameters
    ----------
    default_title
        The title of the first choice, whose value is None.
    get_image
        Returns the image that the shapes refer to. By default it is that of the current result.
    """

    def __init__(
        self,
        controller: SegmentationController,
        picker: SourcePicker[None],
        tooltip: str,
        default_title: str,
        get_image: Callable[[], Image | None] | None = None,
    ) -> None:
        self._controller = controller
        self._picker = picker
        self._default_title = default_title
        self._get_image = get_image or self._get_result_image
        self.combo_box = create_combo_box(tooltip)
        self.native = self.combo_box.native
        self._job_runner = JobRunner(
            self.native, lambda message: controller.message_emitted.emit(message, True)
        )
        picker.changed.connect(self._load_field_names)
        self._show_field_names([])

    @property
    def value(self) -> str | None:
        return self.combo_box.value

    def _get_result_image(self) -> Image | None:
        step = self._controller.current_step
        return step.result.image if step else None

    def _load_field_names(self) -> None:
        """List the fields of a layer immediately, and those of a file in a background job."""
        self._job_runner.cancel_job()
        self._show_field_names([])
        source = self._picker.value
        if isinstance(source, str):
            with self._controller.report_errors():
                if image := self._get_image():
                    self._job_runner.start_job(
                        "", lambda: _read_field_names(source, image), self._show_field_names
                    )
        elif source is not None and is_vector_source(source):
            self._show_field_names([str(column) for column in source.features])

    def _show_field_names(self, names: Sequence[str]) -> None:
        field_choices = [(f"Field: {name}", name) for name in names]
        set_combo_choices(self.combo_box, [(self._default_title, None), *field_choices], None)
        self.native.setHidden(not names)


def _list_file_choices(path: str) -> ComboChoices[str]:
    """Return one choice for the file, or one per layer of a GeoPackage that has several."""
    title = f"File: {Path(path).name}"
    layer_names = _list_geopackage_layers(path) if path.lower().endswith(".gpkg") else []
    if len(layer_names) > 1:
        return [(f"{title}, {name}", f"{path}{LAYER_SEPARATOR}{name}") for name in layer_names]
    return [(title, path)]


def _list_geopackage_layers(path: str) -> list[str]:
    """Return the names of the layers that have geometries."""
    import pyogrio  # Imported lazily: it loads its own GDAL.

    with suppress(pyogrio.errors.DataSourceError):  # Reported when the file is read.
        return [name for name, geometry_type in pyogrio.list_layers(path) if geometry_type]
    return []


def _read_field_names(path: str, image: Image) -> list[str]:
    # Imported lazily: it imports pyogrio.
    from napari_pixelpeaks.annotations.vector.reading import read_vector_features

    return list(read_vector_features(path, image, None).columns) if is_vector_source(path) else []
