"""Layer subclasses and event handlers that work around napari 0.10.1.

napari derives a layer's type from its class name, so the subclasses are named as their bases are.
"""

import inspect
import weakref
from contextlib import suppress
from typing import Any, override

import napari.layers
from napari import Viewer
from numpy.typing import ArrayLike
from qtpy.QtWidgets import QOpenGLWidget

from napari_pixelpeaks.gui.layers.progressive_loading import SliceTrackingMixin

_guarded_canvases: weakref.WeakSet[QOpenGLWidget] = weakref.WeakSet()


class Image(SliceTrackingMixin, napari.layers.Image):
    """An Image layer whose reads for display can be told from other reads."""


class Labels(SliceTrackingMixin, napari.layers.Labels):
    """A Labels layer with slice tracking, whose status does not raise in the 3-D view."""

    @override
    def get_status(self, position: ArrayLike | None = None, **kwargs: Any) -> dict[str, str]:
        # In 3-D, `view_direction` is None until the pointer moves. If the layer has features,
        # napari converts that None to an array and raises while casting a ray along it.
        if kwargs.get("view_direction") is None:
            kwargs["dims_displayed"] = None
        return super().get_status(position, **kwargs)


def install_layer_removal_guard(viewer: Viewer) -> None:
    """Make the canvas's OpenGL context current before any layer is removed. This is idempotent.

    napari frees a layer's buffers in the current context, which is often the one that Qt composites
    the window in. The canvas then has a binding to freed memory, and a later draw crashes the
    process.
    """
    viewer = inspect.unwrap(viewer)  # The proxy that plugins receive hides private attributes.
    with suppress(AttributeError):  # A headless viewer has no window.
        canvas = viewer.window._qt_viewer.canvas.native
        if canvas not in _guarded_canvases:
            _guarded_canvases.add(canvas)
            viewer.layers.events.removing.connect(lambda _: _make_context_current(canvas))


def _make_context_current(canvas: QOpenGLWidget) -> None:
    with suppress(RuntimeError):  # Qt has deleted the canvas with its window.
        canvas.makeCurrent()
