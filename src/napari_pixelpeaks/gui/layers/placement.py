"""The axes and transform that align a derived layer, such as labels, with its source layer."""

from typing import Any, NamedTuple, Self

import numpy as np
from napari import Viewer
from napari.layers import Image as ImageLayer
from napari.layers import Layer

from napari_pixelpeaks.raster.array_views import transpose_axes
from napari_pixelpeaks.raster.image import ArrayLike, Image

TRANSFORM_ATTRIBUTES = ("scale", "translate", "rotate", "shear", "affine", "units", "axis_labels")
"""The attributes of a layer, and arguments of its constructor, that map it to world coordinates."""

type LayerKwargs = dict[str, Any]
"""Keyword arguments for the constructor of a napari layer."""


class LayerPlacement(NamedTuple):
    """The axes and the transform with which an array overlays the layer of its image."""

    label_axes: str
    """The axes of the image, without C."""
    layer_axes: str
    """The axes of the new layer: `label_axes`, with a C of size 1 if the source layer needs it."""
    transform_kwargs: LayerKwargs

    @classmethod
    def from_viewer(cls, image: Image, viewer: Viewer) -> Self:
        """Return the placement over the layer in ``viewer`` that displays ``image``."""
        # napari aligns the trailing axes of its layers, so only a leading C can be omitted.
        if image.axes.find("C") > 0 and image.layer_transform:
            for layer in viewer.layers:
                if _has_channel_slider(layer, image):
                    transform_kwargs = _span_channel_axis(layer, image)
                    return cls(image.label_axes, image.axes, transform_kwargs)
        return cls.from_image(image)

    @classmethod
    def from_image(cls, image: Image) -> Self:
        """Return the placement with no channel axis, from the transform of ``image`` alone."""
        axes = image.label_axes
        transform_kwargs = image.layer_transform or image.geometry.to_layer_transform(axes)
        return cls(axes, axes, dict(transform_kwargs))

    def to_layer_axes(self, array: ArrayLike) -> ArrayLike:
        """View ``array``, which has `label_axes`, with `layer_axes`. An ndarray stays writable."""
        if isinstance(array, np.ndarray) and "C" in self.layer_axes:
            return np.expand_dims(array, self.layer_axes.index("C"))
        return transpose_axes(array, self.label_axes, self.layer_axes)


def _has_channel_slider(layer: Layer, image: Image) -> bool:
    """Return whether ``layer`` displays ``image`` with its channel axis as a dimension."""
    return (
        isinstance(layer, ImageLayer)
        and layer.name == image.name
        and not layer.rgb
        and layer.ndim == len(image.axes)
    )


def _span_channel_axis(layer: ImageLayer, image: Image) -> LayerKwargs:
    """Return the transform of ``layer``, scaled so that one step along C spans every channel."""
    assert image.layer_transform is not None
    channel_axis = image.axes.index("C")
    # The image may have more bands than the layer: computed channels and masks are appended.
    channel_count = layer.data.shape[channel_axis]
    scale = np.array(layer.scale)
    channel_center = layer.translate[channel_axis] + scale[channel_axis] * (channel_count - 1) / 2
    scale[channel_axis] *= channel_count
    # The image's translation includes the offset of a crop, which the layer's does not.
    translate = np.insert(image.layer_transform["translate"], channel_axis, channel_center)
    return {name: getattr(layer, name) for name in TRANSFORM_ATTRIBUTES} | {
        "scale": scale,
        "translate": translate,
        "affine": layer.affine.affine_matrix,
    }
