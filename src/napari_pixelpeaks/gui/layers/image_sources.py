"""Find the layers of a viewer that can be segmented, and the possible orders of their axes."""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from types import UnionType

import numpy as np
from napari import Viewer
from napari.layers import Image as ImageLayer
from napari.layers import Layer

from napari_pixelpeaks.gui.layers.image_layers import SOURCE_EXPRESSION_KEY
from napari_pixelpeaks.gui.layers.label_layers import is_managed_layer
from napari_pixelpeaks.io.napari_layers import IMAGE_KEY, get_common_image
from napari_pixelpeaks.pipeline.loading import load_image
from napari_pixelpeaks.raster.image import Image

_AXIS_NOUNS = {"T": "time point", "Z": "slice", "C": "channel"}


@dataclass(frozen=True)
class ImageLayerSource:
    """One Image layer, or several that are the channels of one image."""

    layers: tuple[ImageLayer, ...]

    @property
    def title(self) -> str:
        first_name = self.layers[0].name
        if not self._has_multiple_layers:
            return first_name
        if image := get_common_image(self.layers):
            return image.name
        return f"{len(self.layers)} layers as channels: {first_name}, ..."

    @property
    def layers_expression(self) -> str:
        """A Python expression for the layer, or for the list of layers, in terms of `viewer`."""
        expressions = ", ".join(map(format_layer_expression, self.layers))
        return f"[{expressions}]" if self._has_multiple_layers else expressions

    @property
    def is_blended(self) -> bool:
        """Whether every layer above the first has additive blending."""
        return all(layer.blending == "additive" for layer in self.layers[1:])

    @property
    def is_channel_group(self) -> bool:
        """Whether the layers appear to be channels: blended, or three or more with one extent.

        Two unblended layers are as likely to be an image and a filtered copy of it.
        """
        first_layer, *other_layers = self.layers
        is_aligned_stack = len(other_layers) > 1 and all(
            np.allclose(layer.extent.world, first_layer.extent.world) for layer in other_layers
        )
        return is_aligned_stack or self.is_blended

    def to_image(self, axes: str | None = None) -> Image:
        source = list(self.layers) if self._has_multiple_layers else self.layers[0]
        return load_image(source, axes=axes)

    def to_expression(self, axes: str | None = None) -> str:
        """Return a Python expression for the image, for an exported script.

        It opens the original file or sample if the layers have all of its channels, its axes and
        its pixel spacing. Otherwise it refers to the layers.
        """
        source_expression = self.layers[0].metadata.get(SOURCE_EXPRESSION_KEY)
        common_image = get_common_image(self.layers)
        source_image = _get_source_image(self.layers[0])
        if source_expression and common_image and source_image and axes is None:
            has_all_channels = common_image.channels == source_image.channels
            if has_all_channels and np.allclose(
                common_image.geometry.spacing, self.to_image().geometry.spacing, rtol=1e-9, atol=0
            ):
                return source_expression
        return self.layers_expression

    def get_axis_order_choices(self) -> dict[str, str]:
        """Return a description of each plausible axis order, starting with the inferred one."""
        image = self.to_image()
        extra_axis_count = len(image.axes) - 2
        orders = [
            "".join(leading_axes) + "YX"
            for leading_axes in itertools.permutations("TZC", extra_axis_count)
        ]
        if extra_axis_count:
            orders += [
                "".join(leading_axes) + "YXC"
                for leading_axes in itertools.permutations("TZ", extra_axis_count - 1)
            ]
        is_channel_axis_fixed = self._has_multiple_layers or self.layers[0].rgb or image.band_names
        if is_channel_axis_fixed:
            orders = [order for order in orders if order.find("C") == image.axes.find("C")]
        return {order: _describe_axes(order, image.shape) for order in [image.axes, *orders]}

    def get_yx_axis_indices(self, image: Image) -> list[int]:
        """Return the indices of the Y and X axes of ``image`` among the axes of the layers."""
        axes = image.axes if self.layers[0].ndim == len(image.axes) else image.label_axes
        return [axes.index("Y"), axes.index("X")]

    def orient_viewer(self, viewer: Viewer, image: Image) -> None:
        """Reorder the dimensions of ``viewer`` so that it displays Y and X."""
        axis_offset = viewer.dims.ndim - self.layers[0].ndim
        displayed_axes = [axis_offset + axis for axis in self.get_yx_axis_indices(image)]
        slider_axes = [axis for axis in range(viewer.dims.ndim) if axis not in displayed_axes]
        viewer.dims.order = (*slider_axes, *displayed_axes)

    def show_channel(self, viewer: Viewer, image: Image, band: int) -> None:
        """Move the channel slider of ``viewer`` to ``band``, if there is such a slider."""
        layer = self.layers[0]
        if layer.ndim != len(image.axes) or "C" not in image.axes:
            return
        channel_axis = image.axes.index("C")
        data_position = [0] * layer.ndim
        data_position[channel_axis] = band
        world_position = layer.data_to_world(data_position)
        axis_offset = viewer.dims.ndim - layer.ndim
        viewer.dims.set_point(axis_offset + channel_axis, world_position[channel_axis])

    @property
    def _has_multiple_layers(self) -> bool:
        return len(self.layers) > 1


def find_image_sources(layers: Iterable[Layer]) -> list[ImageLayerSource]:
    """Return each image once, then each group of single-channel layers with the same shape.

    The layers of one file are one image. Sources are in the order of their first layers.
    """
    layers_by_image: dict[Image | ImageLayer, list[ImageLayer]] = defaultdict(list)
    for layer in filter_user_layers(layers, ImageLayer):
        layers_by_image[_get_source_image(layer) or layer].append(layer)

    layers_by_shape: dict[tuple[int, ...], list[ImageLayer]] = defaultdict(list)
    for first_layer, *other_layers in layers_by_image.values():
        source_image = _get_source_image(first_layer)
        is_multiband_file = source_image is not None and source_image.band_count != 1
        if not (other_layers or first_layer.rgb or is_multiband_file):
            layers_by_shape[first_layer.data.shape].append(first_layer)

    channel_groups = [group for group in layers_by_shape.values() if len(group) > 1]
    return [
        ImageLayerSource(tuple(group)) for group in [*layers_by_image.values(), *channel_groups]
    ]


def filter_user_layers(
    layers: Iterable[Layer], layer_types: type[Layer] | tuple[type[Layer], ...] | UnionType
) -> list[Layer]:
    """Return the instances of ``layer_types``, except those that the widget manages."""
    return [
        layer for layer in layers if isinstance(layer, layer_types) and not is_managed_layer(layer)
    ]


def format_layer_expression(layer: Layer) -> str:
    """Return a Python expression for ``layer``, in terms of `viewer`."""
    return f"viewer.layers[{layer.name!r}]"


def _get_source_image(layer: ImageLayer) -> Image | None:
    """Return the `Image`, with all its bands, from which this plugin created ``layer``, if any."""
    return layer.metadata[IMAGE_KEY] if get_common_image([layer]) else None


def _describe_axes(axes: str, shape: tuple[int, ...]) -> str:
    """Return a description such as "ZCYX: 5 slices, 1 channel, 640 × 480"."""
    sizes = dict(zip(axes, shape, strict=True))
    descriptions = [
        f"{size} {_AXIS_NOUNS[axis]}{'s' if size > 1 else ''}"
        for axis, size in sizes.items()
        if axis in _AXIS_NOUNS
    ]
    descriptions.append(f"{sizes['X']} × {sizes['Y']}")
    return f"{axes}: {', '.join(descriptions)}"
