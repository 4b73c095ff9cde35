"""Mouse handling on the canvas: painting, erasing, and picking a class to rename."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

import napari
from psygnal import Signal

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.gui.annotation.controller import AnnotationController, AnnotationSession
from napari_pixelpeaks.gui.controller import SegmentationController
from napari_pixelpeaks.gui.state.annotation_set import ERASER_CODE, Stroke, buffer_brush_path

if TYPE_CHECKING:
    from napari._vispy.mouse_event import NapariMouseEvent

type BrushTool = Literal["paint", "erase", "name"]

_LEFT_MOUSE_BUTTON = 1
_MAX_CLICK_DISTANCE_SCREEN_PIXELS = 4
"""A longer drag with the name tool pans the view."""


class Brush:
    """The active annotation tool.

    Its callbacks are registered on the viewer rather than on a layer, so they work whichever layer
    is selected. They are generators, which napari resumes at each mouse move and at the release.
    """

    first_stroke_added = Signal()
    """Emitted when a class receives its first stroke."""
    class_picked = Signal(int)
    """Emitted with the code of the result class that was clicked with the name tool."""

    def __init__(
        self, controller: SegmentationController, annotation_controller: AnnotationController
    ) -> None:
        self._controller = controller
        self._annotation_controller = annotation_controller
        self._viewer = controller.viewer
        self._is_suspended = False
        self.tool: BrushTool | None = None
        self.class_code: int | None = None
        self.width = 12
        """The diameter in screen pixels."""

    def set_tool(self, tool: BrushTool | None) -> None:
        """Activate a tool, or restore napari's own mouse handling if ``tool`` is None."""
        viewer = self._viewer
        was_active = self.tool is not None
        self.tool = tool
        if tool and not was_active:
            viewer.mouse_drag_callbacks.append(self._on_mouse_drag)
            viewer.bind_key("Space", self._suspend_until_key_release, overwrite=True)
        elif was_active and not tool:
            viewer.mouse_drag_callbacks.remove(self._on_mouse_drag)
            viewer.bind_key("Space", None)
            self._is_suspended = False
            viewer.cursor.style = getattr(viewer.layers.selection.active, "cursor", "standard")
        self.update_cursor()

    def update_cursor(self) -> None:
        """Set the tool's cursor, which napari overwrites whenever the active layer changes."""
        if self.tool:
            self._viewer.cursor.style = "pointing" if self.tool == "name" else "cross"

    def _suspend_until_key_release(self, _viewer: napari.Viewer) -> Iterator[None]:
        self._is_suspended = True
        yield
        self._is_suspended = False

    def _on_mouse_drag(self, _viewer: napari.Viewer, event: "NapariMouseEvent") -> Iterator[None]:
        if event.button != _LEFT_MOUSE_BUTTON or event.modifiers or self._is_suspended:
            return
        layer_mode = getattr(self._viewer.layers.selection.active, "mode", "pan_zoom")
        if layer_mode != "pan_zoom" or self._viewer.dims.ndisplay != 2:
            return
        with self._controller.report_errors():
            if self.tool == "name":
                yield from self._pick_class(event)
            else:
                yield from self._draw_stroke(event)

    def _pick_class(self, event: "NapariMouseEvent") -> Iterator[None]:
        press_position = tuple(event.pos)
        yield
        while event.type == "mouse_move":
            yield
        is_click = math.dist(press_position, event.pos) <= _MAX_CLICK_DISTANCE_SCREEN_PIXELS
        if is_click and (code := self._controller.result_layers.get_class_code_at(event.position)):
            self.class_picked.emit(code)

    def _draw_stroke(self, event: "NapariMouseEvent") -> Iterator[None]:
        """Preview the stroke during the drag, and commit it at the release."""
        session = self._prepare_session()
        layer, grid_shape = session.layer, session.request.image.grid_shape
        code = self.class_code if self.tool == "paint" and self.class_code else ERASER_CODE
        start_position, plane = layer.world_to_pixel(event.position)
        if not all(0 <= index < size for index, size in zip(plane, grid_shape[:2], strict=True)):
            raise InputError(
                f"The displayed plane (T={plane[0]}, Z={plane[1]}) is outside the image. "
                "Move the slider to a plane of the image."
            )
        radius = layer.screen_to_image_distance(event.position, self.width / 2)
        path = [start_position]

        def build_stroke() -> Stroke:
            return Stroke(code, buffer_brush_path(path, radius, grid_shape), plane)

        while event.type != "mouse_release":
            event.handled = True  # Prevents napari from panning.
            layer.show_pending_stroke(build_stroke())
            yield
            position, _ = layer.world_to_pixel(event.position)
            path.append(position)
        self._commit_stroke(build_stroke())

    def _prepare_session(self) -> AnnotationSession:
        """Return the current session with its layer visible. Raise if painting is not possible."""
        session = self._annotation_controller.open_session()
        if session.annotations.find_class_by_code(self.class_code) is None:
            raise InputError("There is no class to paint with. Type a name, and press Add.")
        if not session.layer.is_visible:
            session.layer.show_annotations(session.annotations)
        if not session.layer.is_yx_plane_displayed:
            raise InputError("Strokes are painted in the YX plane. Display the Y and X axes first.")
        return session

    def _commit_stroke(self, stroke: Stroke) -> None:
        edit_annotations = self._annotation_controller.edit_annotations
        if stroke.geometry.is_empty or stroke.code == ERASER_CODE:
            edit_annotations(lambda current: current.without_region(stroke.geometry, stroke.plane))
            return
        previous = self._annotation_controller.annotations
        is_first = previous.find_class_by_code(stroke.code) in previous.classes_without_strokes
        edit_annotations(lambda current: current.with_stroke(stroke))
        if is_first:
            self.first_stroke_added.emit()
