"""Start napari with an image and the segmentation widget."""

from typing import Any

import napari
from qtpy.QtCore import QTimer

from napari_pixelpeaks.gui.layers.image_layers import (
    LayerData,
    create_image_layer_data,
    create_layer,
)
from napari_pixelpeaks.gui.reader import read_layer_data
from napari_pixelpeaks.gui.widget import SegmentWidget
from napari_pixelpeaks.io.open import PathOrUrl
from napari_pixelpeaks.io.sources import ImageSource
from napari_pixelpeaks.pipeline.loading import load_image
from napari_pixelpeaks.results.segmentation_result import Result

_DOCK_NAME = "Segment (PixelPeaks)"
"""The name by which the Plugins menu finds the dock. With the name that `add_plugin_dock_widget`
assigns, the menu would open a second widget."""


def launch(source: ImageSource = None, result: Result | None = None, **read_options: Any) -> None:
    """Open a viewer as `open_viewer` does, and run the Qt event loop until it is closed."""
    open_viewer(source, result, **read_options)
    napari.run()


def open_viewer(
    source: ImageSource = None, result: Result | None = None, **read_options: Any
) -> napari.Viewer:
    """Return a new viewer with the widget docked, without starting the Qt event loop.

    Parameters
    ----------
    source, **read_options
        The image to display, as for `segment`. The default is the image of ``result``, if any.
    result
        A result of `segment` to load into the widget.

    Raises
    ------
    InputError
        If ``source`` cannot be read. No window has been opened by then.
    """
    all_layer_data = _read_source_layer_data(source, result, read_options)
    viewer = napari.Viewer(title="PixelPeaks")
    for layer_data in all_layer_data:
        viewer.add_layer(create_layer(layer_data))
    widget = SegmentWidget(viewer)
    viewer.window.add_dock_widget(widget, name=_DOCK_NAME)
    QTimer.singleShot(0, viewer.reset_view)  # Deferred until the dock has narrowed the canvas.
    if result:
        widget.load_result(result)
    return viewer


def _read_source_layer_data(
    source: ImageSource, result: Result | None, read_options: dict[str, Any]
) -> list[LayerData]:
    if isinstance(source, PathOrUrl) and not read_options:
        return read_layer_data(source)
    if source is not None:
        return create_image_layer_data(load_image(source, **read_options))
    return create_image_layer_data(result.image) if result else []
