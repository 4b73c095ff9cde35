"""The Steer tab: the neighborhood radius, and the annotations for a supervised fit."""

from typing import cast

import napari
from magicgui.widgets import CheckBox
from napari.layers import Labels, Points, Shapes

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.gui.annotation.controller import AnnotationController
from napari_pixelpeaks.gui.annotation.loading import read_annotation_set
from napari_pixelpeaks.gui.controller import SegmentationController
from napari_pixelpeaks.gui.state.annotation_export import save_annotation_set
from napari_pixelpeaks.gui.views.brush_panel import BrushPanel
from napari_pixelpeaks.gui.views.export import FileExporter
from napari_pixelpeaks.gui.views.layouts import create_column, create_form, create_row
from napari_pixelpeaks.gui.views.parameters import ParameterControls
from napari_pixelpeaks.gui.views.source_picker import FieldSelector, SourcePicker
from napari_pixelpeaks.gui.views.widgets import create_button, create_heading

_STROKE_FORMATS = {"GeoJSON, as QuPath has it": ".geojson"}
_SUGGESTION_RING_RADIUS_SCREEN_PIXELS = 30


class TrainingView:
    """Holds the brush panel, loads and saves annotations, and suggests where to annotate next."""

    def __init__(
        self,
        controller: SegmentationController,
        annotation_controller: AnnotationController,
        parameter_controls: ParameterControls,
    ) -> None:
        self._controller = controller
        self._annotation_controller = annotation_controller
        self._exporter = FileExporter(controller)
        self.context_edit = parameter_controls.controls["context"]
        self.discover_checkbox = cast(CheckBox, parameter_controls.controls["discover"])
        self.discover_checkbox.text = "Discover what no stroke is like"
        self.brush_panel = BrushPanel(controller, annotation_controller)
        self.suggest_button = create_button(
            "Where next?",
            "Go to the place where another stroke would help most.",
            self._show_suggested_position,
        )
        self.start_from_result_button = create_button(
            "Start from the map",
            "Make the classes on screen your own, each marked by points, and then correct them.",
            annotation_controller.initialize_from_result,
        )
        self.source_picker = SourcePicker(
            controller,
            "Saved strokes, a vector file, a CSV of coordinates, labels, or a layer.",
            (Labels, Shapes, Points),
            [("Choose examples to load", None)],
        )
        self.field_selector = FieldSelector(
            controller,
            self.source_picker,
            "The field that holds the classes.",
            "Field: automatic",
            get_image=lambda: annotation_controller.open_session().request.image,
        )
        self.load_button = create_button(
            "Load", "Add these examples to the strokes.", self._load_annotations
        )
        self.save_button = create_button(
            "Save strokes...", "As GeoJSON, to load or script with.", self._save_annotations
        )
        self.native = create_column(
            create_form({"Context": self.context_edit}),
            create_heading("Your own classes"),
            self.brush_panel,
            self.discover_checkbox,
            create_row(self.suggest_button, self.start_from_result_button),
            create_heading("Load and save"),
            create_row(self.source_picker, self.load_button),
            self.field_selector,
            self.save_button,
            None,
        )
        annotation_controller.annotations_changed.connect(self.refresh_view)
        self.source_picker.changed.connect(self.refresh_view)

    def refresh_view(self) -> None:
        controller, step = self._controller, self._controller.current_step
        has_strokes = bool(self._annotation_controller.annotations.strokes)
        self.brush_panel.refresh_view()
        self.suggest_button.enabled = bool(has_strokes and step and step.result.where_to_mark)
        self.start_from_result_button.enabled = controller.can_edit and not has_strokes
        self.load_button.enabled = self.source_picker.value is not None and not controller.is_busy
        self.save_button.enabled = has_strokes and not controller.is_busy
        if step and not step.result.model.is_pixelwise:
            radius = step.result.model.output_classifier.radius
            placeholder = f"{radius:g}, as the strokes call for"
        else:
            placeholder = "pixels, or such as 50 um"
        self.context_edit.native.setPlaceholderText(placeholder)

    def _show_suggested_position(self) -> None:
        """Center the view on the active learning query, and draw a ring around it."""
        controller, step = self._controller, self._controller.current_step
        pixel_index = step.result.where_to_mark if step else None
        if not pixel_index:
            return
        with controller.report_errors():
            session = self._annotation_controller.open_session()
            layer = session.layer
            layer.show_annotations(session.annotations)
            position = controller.result_layers.index_to_world(pixel_index)
            _center_viewer(controller.viewer, position)
            # Zoom in to full resolution, since a coarser level may label that pixel differently.
            controller.viewer.scene.camera.zoom *= max(
                1, layer.screen_to_image_distance(position, 1)
            )
            radius = layer.screen_to_image_distance(position, _SUGGESTION_RING_RADIUS_SCREEN_PIXELS)
            layer.show_ring(position, radius)
            controller.message_emitted.emit(
                "Paint a stroke in the ring, with the class that is there.", False
            )

    def _load_annotations(self) -> None:
        source, class_field = self.source_picker.value, self.field_selector.value
        assert source is not None
        self._annotation_controller.import_annotations(
            "Reading the examples", lambda image: read_annotation_set(source, image, class_field)
        )

    def _save_annotations(self) -> None:
        with self._controller.report_errors():
            session = self._annotation_controller.open_session()
            image, annotations = session.request.image, session.annotations
            if not annotations.strokes:
                raise InputError(f"{image.name} has no strokes to save. Paint some first.")
            if path := self._exporter.prompt_save_path(
                self.native, image.name, "strokes", _STROKE_FORMATS
            ):
                self._controller.run_job(
                    "Saving",
                    lambda: save_annotation_set(annotations, image, path),
                    lambda saved_path: f"Saved {saved_path}",
                )


def _center_viewer(viewer: napari.Viewer, world_position: tuple[float, ...]) -> None:
    """Switch to the 2-D view of the plane that contains the position, and center on it."""
    viewer.dims.ndisplay = 2
    viewer.dims.point = world_position
    viewer.scene.camera.center = [world_position[axis] for axis in viewer.dims.displayed]
