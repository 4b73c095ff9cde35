"""Convert any supported image source to an `Image`.

Sources are recognized by their attributes, so that xarray, zarr and napari need not be imported.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.io.napari_layers import (
    apply_layer_transform,
    get_common_image,
    have_same_transform,
    is_layer,
    read_layer,
)
from napari_pixelpeaks.io.open import PathOrUrl, open_raw_image
from napari_pixelpeaks.io.readers.array import read_array
from napari_pixelpeaks.io.readers.xarray import read_xarray
from napari_pixelpeaks.io.source_selection import SceneSelector, select_scene, validate_single_scene
from napari_pixelpeaks.raster.array_views import CalibratedArray
from napari_pixelpeaks.raster.axes import ChannelAxis, resolve_axes, resolve_band_axes
from napari_pixelpeaks.raster.channel_gaps import detect_channel_gaps
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.quality_flags import exclude_quality_bands
from napari_pixelpeaks.raster.stack import stack_channels

if TYPE_CHECKING:
    import xarray as xr

type ImageSource = Any
"""A path, URL, array, xarray object, napari layer or `Image`, or a list of them as channels."""
type DefaultAxesFunction = Callable[[Image], str | None]
"""Returns the axes of an unresolved image, or None to take them from its metadata."""


def resolve_image(
    source: ImageSource,
    channel_axis: ChannelAxis,
    axes: str | None,
    scene: SceneSelector,
    get_default_axes: DefaultAxesFunction | None = None,
) -> Image:
    """Return `source` as an image whose axes are all known.

    For a list of channels, `axes` may describe one element and omit the leading "C".
    `get_default_axes` is called if neither `channel_axis` nor `axes` is given.
    """
    image = resolve_raw_image(source, scene)
    if get_default_axes and channel_axis == "auto" and axes is None:
        axes = get_default_axes(image)
    is_list = _is_source_list(source)
    omits_one_axis = isinstance(axes, str) and len(axes) == len(image.axes) - 1
    if is_list and image.axes.startswith("C") and omits_one_axis:
        axes = f"C{axes}"
    first_source = source[0] if is_list else source
    if not is_layer(first_source):
        return detect_channel_gaps(resolve_axes(image, channel_axis, axes))
    if channel_axis == "auto" and axes is None and "C" not in image.axes:
        channel_axis = None  # napari displays every axis of such a layer as space or time
    image = apply_layer_transform(resolve_axes(image, channel_axis, axes), first_source)
    return detect_channel_gaps(image)


def resolve_raw_image(source: ImageSource, scene: SceneSelector = None) -> Image:
    """Return `source` as its own metadata describes it, which may leave axes unknown."""
    if isinstance(source, PathOrUrl):
        return open_raw_image(source, scene)
    if hasattr(source, "data_vars"):
        return exclude_quality_bands(_read_xarray_dataset(source, scene))
    is_list = _is_source_list(source)
    if is_list and all(isinstance(element, PathOrUrl) for element in source):
        return open_raw_image(source, scene)
    validate_single_scene("An array or layer", scene)
    if isinstance(source, Image):
        return source
    if is_layer(source):
        return read_layer(source)
    if is_list and (is_layer(source[0]) or len(getattr(source[0], "shape", ())) > 1):
        common_image = get_common_image(source)
        if common_image and have_same_transform(source):
            return common_image
        return _stack_sources(source)
    return exclude_quality_bands(read_array(source))


def with_nodata(image: Image, nodata: object) -> Image:
    """Return `image` with the user's `nodata`, a raw value, in place of the declared one."""
    if not isinstance(nodata, Real):
        raise InputError(
            f"nodata={nodata!r} is not a number. Pass the value of the missing pixels."
        )
    raw_nodata = np.asarray(nodata).item()

    def set_nodata(level: Image) -> Image:
        data = level.data
        if not isinstance(data, CalibratedArray):
            return replace(level, nodata=raw_nodata)
        # The comparison must precede the scale and offset.
        calibrated = CalibratedArray(data.raw_array, data.scale, data.offset, raw_nodata)
        return replace(level, data=calibrated)

    image = image.map_levels(set_nodata)
    return detect_channel_gaps(image.replace_fields(user_nodata=raw_nodata, has_channel_gaps=False))


def _is_source_list(source: object) -> bool:
    """Return whether `source` is a non-empty sequence other than a string or an array."""
    if not isinstance(source, Sequence) or isinstance(source, str | bytes):
        return False
    return not hasattr(source, "shape") and len(source) > 0


def _stack_sources(sources: Sequence[ImageSource]) -> Image:
    """Stack `sources` along the channel axis, naming each channel after its source."""
    images = [resolve_band_axes(resolve_raw_image(source)) for source in sources]
    if len(images) == 1:
        return images[0]
    if all(map(is_layer, sources)) and not have_same_transform(sources):
        images = list(map(apply_layer_transform, images, sources, strict=True))
    default_name = Image.name
    band_names = [None if image.name == default_name else image.name for image in images]
    name = f"{band_names[0]} and {len(images) - 1} more" if band_names[0] else default_name
    return stack_channels(images, band_names, name)


def _read_xarray_dataset(dataset: "xr.Dataset", scene: SceneSelector) -> Image:
    """Read the variables as channels if their dimensions match, and otherwise as scenes."""
    # xarray opens the scalar that stores the CRS as a data variable.
    scalar_names = [name for name, variable in dataset.items() if not variable.ndim]
    dataset = dataset.set_coords(scalar_names)
    variables = [variable for variable in dataset.data_vars.values() if variable.ndim > 1]
    if scene is None and len({variable.dims for variable in variables}) == 1:
        return _stack_sources(variables)
    names = [str(variable.name) for variable in variables]
    return read_xarray(variables[select_scene("The dataset", names, scene, "variables")])
