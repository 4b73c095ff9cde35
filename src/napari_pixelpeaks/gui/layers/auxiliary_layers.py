"""Temporary layers that accompany a result: a false-color composite, or a change map."""

from collections.abc import Mapping, Sequence

import numpy as np
from napari import Viewer
from napari.layers import Layer

from napari_pixelpeaks.analysis.change import Change
from napari_pixelpeaks.gui.layers.contrast import estimate_composite_band_limits
from napari_pixelpeaks.gui.layers.image_layers import (
    LayerData,
    LayerType,
    create_layer,
    get_blending_mode,
)
from napari_pixelpeaks.gui.layers.label_layers import get_saved_labels_kwargs, mark_as_managed
from napari_pixelpeaks.gui.layers.placement import LayerKwargs, LayerPlacement
from napari_pixelpeaks.gui.layers.progressive_loading import set_tracked_levels
from napari_pixelpeaks.gui.layers.pyramids import (
    PyramidLevels,
    create_image_pyramid,
    create_label_pyramid,
    to_layer_array,
)
from napari_pixelpeaks.io.readers.labels import SavedLabels
from napari_pixelpeaks.raster.image import Image


class AuxiliaryLayers:
    """A group of managed layers that is replaced or removed as a unit."""

    def __init__(self, viewer: Viewer) -> None:
        self._viewer = viewer
        self._layers: list[Layer] = []

    def replace_layers(
        self, all_layer_data: Sequence[LayerData], above: Sequence[Layer] = ()
    ) -> None:
        """Replace the group. It goes directly over the topmost of ``above``, or else on top."""
        self.remove_layers()
        viewer_layers = self._viewer.layers
        first_index = max(
            (viewer_layers.index(layer) + 1 for layer in above if layer in viewer_layers),
            default=len(viewer_layers),
        )
        self._layers = [mark_as_managed(create_layer(layer_data)) for layer_data in all_layer_data]
        for index, layer in enumerate(self._layers, first_index):
            viewer_layers.insert(index, layer)

    def remove_layers(self) -> None:
        while self._layers:
            layer = self._layers.pop()
            set_tracked_levels(layer, ())
            if layer in self._viewer.layers:
                self._viewer.layers.remove(layer)


def create_composite_layer_data(
    image: Image, bands_by_color: Mapping[str, int], placement: LayerPlacement
) -> list[LayerData]:
    """Return one blended Image layer per color. This reads a sample to set the contrast limits."""
    all_layer_data = []
    for layer_index, (color, band) in enumerate(bands_by_color.items()):
        band_image = image.replace_fields(
            bands=(band,), alpha=None if image.alpha == band else image.alpha
        )
        display_kwargs = {
            "name": f"{color}: {band_image.channel_names[0]}",
            "colormap": color,
            "blending": get_blending_mode(layer_index),
            "contrast_limits": estimate_composite_band_limits(band_image),
            "rgb": False,
        }
        levels = create_image_pyramid(band_image, band)
        all_layer_data.append(_build_layer_data(levels, placement, display_kwargs, "image"))
    return all_layer_data


def create_change_layer_data(change: Change) -> LayerData:
    """Return a Labels layer for a change map. Call this on a worker thread."""
    levels = create_label_pyramid(change.labels, change.image)
    placement = LayerPlacement.from_image(change.image)
    if len(levels) == 1:
        # The GUI thread reads a single level synchronously, so cache its first plane in advance.
        first_plane = tuple(slice(None if axis in "YX" else 1) for axis in placement.label_axes)
        np.asarray(levels[0][first_plane])
    display_kwargs = get_saved_labels_kwargs(SavedLabels(change.image, change.classes))
    return _build_layer_data(levels, placement, {"name": "change", **display_kwargs}, "labels")


def _build_layer_data(
    levels: PyramidLevels,
    placement: LayerPlacement,
    display_kwargs: LayerKwargs,
    layer_type: LayerType,
) -> LayerData:
    data = to_layer_array([placement.to_layer_axes(level) for level in levels])
    kwargs = {"multiscale": len(levels) > 1, **display_kwargs, **placement.transform_kwargs}
    return data, kwargs, layer_type
