"""Convert an image to lazy napari layers, with display settings that suit its channels."""

from dataclasses import replace
from typing import Literal

import numpy as np
from napari.layers import Layer

from napari_pixelpeaks.gui.layers.contrast import estimate_channel_limits, estimate_shared_limits
from napari_pixelpeaks.gui.layers.label_layers import disable_editing, get_saved_labels_kwargs
from napari_pixelpeaks.gui.layers.napari_workarounds import Labels
from napari_pixelpeaks.gui.layers.placement import LayerKwargs
from napari_pixelpeaks.gui.layers.progressive_loading import ProgressiveArray, set_tracked_levels
from napari_pixelpeaks.gui.layers.pyramids import LayerArray, create_image_pyramid, to_layer_array
from napari_pixelpeaks.io.napari_layers import BAND_KEY, IMAGE_KEY, PIXELS_KEY
from napari_pixelpeaks.io.readers.labels import SavedLabels
from napari_pixelpeaks.raster.array_views import transpose_axes
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.metadata import RGBA_BAND_NAMES

SOURCE_EXPRESSION_KEY = "pixelpeaks_code"
"""The key in a layer's metadata of a Python expression that evaluates to its `Image`."""

_MAX_CHANNEL_LAYER_COUNT = 8
_RGB_BAND_NAMES = RGBA_BAND_NAMES[:3]
_STAIN_COLORS = ("green", "magenta", "cyan", "yellow", "red", "blue", "bop orange", "bop purple")
_CHANNEL_AXIS_TRANSFORM = {
    "scale": 1.0,
    "translate": 0.0,
    "units": "pixel",
    "axis_labels": "channel",
}

type LayerType = Literal["image", "labels"]
type LayerData = tuple[LayerArray, LayerKwargs, LayerType]
"""napari's layer data tuple."""


def create_image_layer_data(image: Image, source_expression: str | None = None) -> list[LayerData]:
    """Return the layers that display ``image``.

    8-bit RGB is one layer. Otherwise each channel is a layer, unless there are more than
    `_MAX_CHANNEL_LAYER_COUNT`, which share one layer with a channel slider. ``source_expression``
    is the Python expression by which an exported script gets ``image``.
    """
    display_kwargs: LayerKwargs
    if _is_8_bit_rgb(image):
        image = _transpose_image(image, image.label_axes + "C")
        display_kwargs = {"rgb": True, "contrast_limits": (0, 255)}
        return [_build_layer_data(image, None, display_kwargs, source_expression)]
    if len(image.channels) > _MAX_CHANNEL_LAYER_COUNT:
        image = _transpose_image(image, "C" + image.label_axes)
        display_kwargs = {"contrast_limits": estimate_shared_limits(image)}
        return [_build_layer_data(image, None, display_kwargs, source_expression)]
    return [
        _build_layer_data(image, band, {"contrast_limits": limits, **style}, source_expression)
        for band, limits, style in zip(
            image.channels, estimate_channel_limits(image), _get_channel_styles(image), strict=True
        )
    ]


def create_labels_layer_data(saved_labels: SavedLabels) -> LayerData:
    """Return a Labels layer for a label file, with the names and colors of its classes."""
    data, image_kwargs, _ = _build_layer_data(saved_labels.image, None, {}, None)
    del image_kwargs["rgb"]
    labels_kwargs = get_saved_labels_kwargs(saved_labels)
    labels_kwargs["metadata"] |= image_kwargs["metadata"]
    return data, image_kwargs | labels_kwargs, "labels"


def create_layer(layer_data: LayerData) -> Layer:
    """Return a layer that is redrawn as its progressive levels load. Labels are read-only."""
    data, kwargs, layer_type = layer_data
    if layer_type == "labels":
        layer = Labels(data, **kwargs)
        disable_editing(layer)
    else:
        layer = Layer.create(data, kwargs, layer_type)
    set_tracked_levels(layer, data if isinstance(data, list) else ())
    return layer


def requires_layer_instance(layer_data: LayerData) -> bool:
    """Return whether the layer needs `create_layer`, as napari's own construction would not do."""
    data, _, layer_type = layer_data
    has_progressive_levels = isinstance(data, list) and isinstance(data[-1], ProgressiveArray)
    return layer_type == "labels" or has_progressive_levels


def get_blending_mode(channel_index: int) -> str:
    """Return the blending of a channel's layer. The first hides any image below the channels."""
    return "additive" if channel_index else "translucent_no_depth"


def _build_layer_data(
    image: Image, band: int | None, display_kwargs: LayerKwargs, source_expression: str | None
) -> LayerData:
    """Return an Image layer of one ``band``, or of all bands if it is None."""
    axes = image.axes if band is None else image.label_axes
    levels = create_image_pyramid(image, band)
    transform_kwargs = image.geometry.to_layer_transform(axes)
    if axes[0] == "C":
        transform_kwargs = _prepend_channel_axis(transform_kwargs)
    kwargs = {
        "name": image.name,
        "rgb": False,
        "multiscale": len(levels) > 1,
        "metadata": {
            IMAGE_KEY: image,
            BAND_KEY: band,
            PIXELS_KEY: levels[0],
            SOURCE_EXPRESSION_KEY: source_expression,
        },
    }
    return to_layer_array(levels), kwargs | transform_kwargs | display_kwargs, "image"


def _prepend_channel_axis(transform_kwargs: LayerKwargs) -> LayerKwargs:
    """Add a leading axis to the per-axis arguments. napari pads the `affine` matrix itself."""
    return transform_kwargs | {
        name: (channel_value, *transform_kwargs[name])
        for name, channel_value in _CHANNEL_AXIS_TRANSFORM.items()
        if name in transform_kwargs
    }


def _transpose_image(image: Image, axes: str) -> Image:
    return image.map_levels(
        lambda level: replace(level, data=transpose_axes(level.data, level.axes, axes), axes=axes)
    )


def _is_8_bit_rgb(image: Image) -> bool:
    band_names = tuple(name.lower() for name in image.band_names or _RGB_BAND_NAMES)
    has_only_color_bands = image.band_count == 3 or (image.band_count == 4 and image.alpha == 3)
    return (
        image.dtype == np.uint8
        and image.channels == (0, 1, 2)
        and has_only_color_bands
        and band_names[:3] == _RGB_BAND_NAMES
    )


def _get_channel_styles(image: Image) -> list[LayerKwargs]:
    """Return the name, colormap, visibility and blending of each channel's layer."""
    if len(image.channel_names) == 1:
        return [{}]
    return [
        {
            "name": f"{name} ({image.name})",
            "colormap": color or "gray",
            "visible": color is not None,
            "blending": get_blending_mode(channel_index),
        }
        for channel_index, (name, color) in enumerate(
            zip(image.channel_names, _choose_channel_colors(image), strict=True)
        )
    ]


def _choose_channel_colors(image: Image) -> list[str | None]:
    """Return each channel's colormap, or None to hide it. True color is used where possible."""
    names = [name.lower() for name in image.channel_names]
    if set(_RGB_BAND_NAMES) <= set(names):
        return [name if name in _RGB_BAND_NAMES else None for name in names]
    if image.geometry.is_georeferenced and len(names) > 2:
        # Satellite bands are ordered by wavelength, starting from blue.
        return ["blue", "green", "red", *[None] * (len(names) - 3)]
    return list(_STAIN_COLORS[: len(names)])
