"""Controls for labeling and exporting the connected components of classes."""

from napari_pixelpeaks.gui.controller import SegmentationController
from napari_pixelpeaks.gui.script_export import ScriptValue
from napari_pixelpeaks.gui.state.step import ObjectOptions
from napari_pixelpeaks.gui.views.export import (
    LABEL_FORMATS,
    OUTLINE_FORMATS,
    TABLE_FORMATS,
    ExportSpec,
    FileExporter,
    SaveFunction,
)
from napari_pixelpeaks.gui.views.layouts import create_column, create_form, create_row
from napari_pixelpeaks.gui.views.widgets import (
    create_button,
    create_checkbox,
    create_combo_box,
    create_line_edit,
    set_combo_choices,
)

_FULL_CONNECTIVITY = 3
_OBJECT_FORMATS = TABLE_FORMATS | OUTLINE_FORMATS | LABEL_FORMATS


class ObjectsView:
    """Collects the arguments of `Result.objects`, and exports the objects."""

    def __init__(self, controller: SegmentationController, exporter: FileExporter) -> None:
        self._controller = controller
        self._exporter = exporter
        self.class_combo_box = create_combo_box("The class in which to find objects.")
        self.diameter_edit = create_line_edit(
            "Of a typical object, in pixels or as in 8 um. Objects that touch are then split, and "
            "the classes count as one.",
            "splits those that touch",
        )
        self.diagonal_checkbox = create_checkbox("Join at corners", "Diagonal neighbours touch.")
        self.shape_checkbox = create_checkbox("Measure shape", "Perimeter, axes and roundness.")
        self.find_button = create_button(
            "Find objects", "Label and measure connected regions.", self._find_objects
        )
        self.save_button = create_button(
            "Export objects...", "Their table, outlines or labels.", self._save_objects
        )
        self.native = create_column(
            create_form({"Class": self.class_combo_box, "Diameter": self.diameter_edit}),
            create_row(self.diagonal_checkbox, self.shape_checkbox),
            create_row(self.find_button, self.save_button),
        )

    def refresh_view(self) -> None:
        step = self._controller.current_step
        self.save_button.enabled = step is not None and step.objects is not None
        classes = step.result.classes if step else ()
        all_title = "All but the background" if step and step.result.background else "All classes"
        class_choices = [(f"{info.code}: {info.name}", info.code) for info in classes]
        set_combo_choices(
            self.class_combo_box, [(all_title, None), *class_choices], self.class_combo_box.value
        )

    def _find_objects(self) -> None:
        step = self._controller.current_step
        assert step is not None
        result = step.result
        class_code, diameter = self.class_combo_box.value, self.diameter_edit.value.strip()
        may_exclude_pixels = (
            class_code or result.background or step.request.is_masked or result.has_edited_labels
        )
        if diameter and not may_exclude_pixels:
            self._controller.message_emitted.emit(
                "With a diameter, all classes form one foreground, which here covers the whole "
                "image. Choose a class, or make some Background on the Classes tab.",
                True,
            )
            return
        options: ObjectOptions = {}
        if class_code:
            options["classes"] = class_code
        elif diameter:  # The foreground is all the classes.
            options["classes"] = [info.code for info in result.classes]
        if self.diagonal_checkbox.value:
            options["connectivity"] = _FULL_CONNECTIVITY
        if diameter:
            options["diameter"] = diameter
        if self.shape_checkbox.value:
            options["shape"] = True
        self._controller.find_objects(**options)

    def _save_objects(self) -> None:
        step = self._controller.current_step
        assert step is not None
        assert step.objects is not None
        save_function: SaveFunction = ScriptValue(step.objects.save, "objects.save")
        spec = ExportSpec("objects", _OBJECT_FORMATS, save_function, step.objects)
        self._exporter.export_file(self.native, step.result.image.name, spec)
