"""The single entry point that turns a user's image argument and reading options into an `Image`."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from napari_pixelpeaks.annotations.masks import (
    MaskArgument,
    MaskValues,
    apply_masks,
    find_mask_band,
    is_band_mask,
    to_mask_list,
)
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.execution.map_reduce import map_reduce_pixels
from napari_pixelpeaks.io.source_selection import SceneSelector
from napari_pixelpeaks.io.sources import (
    DefaultAxesFunction,
    ImageSource,
    resolve_image,
    with_nodata,
)
from napari_pixelpeaks.parameters import Parameters
from napari_pixelpeaks.raster.array_views import get_validity_masks
from napari_pixelpeaks.raster.axes import ChannelAxis
from napari_pixelpeaks.raster.band_math import find_band_index, get_band_names, with_expressions
from napari_pixelpeaks.raster.crop import clip_to_mask_bounds, crop_image, get_known_bounding_box
from napari_pixelpeaks.raster.expressions import BandExpression
from napari_pixelpeaks.raster.image import MAX_CHANNELS, Image, PixelBlock, to_boolean_mask
from napari_pixelpeaks.raster.metadata import find_name_index, format_indexed_names
from napari_pixelpeaks.raster.spacing import Spacing, with_spacing
from napari_pixelpeaks.raster.windows import Window, get_window_origin

type ChannelSelection = int | str | Sequence[int | str]
"""One or more channels, each a band index, a band name or a band-math expression."""

_EXPRESSION_PATTERN = re.compile(r"[=+*/]|\w\(| - ")
"""Distinguishes an expression from a mistyped band name, which may contain "-" or parentheses."""


def load_image(
    source: ImageSource,
    *,
    channel_axis: ChannelAxis = "auto",
    axes: str | None = None,
    spacing: Spacing | None = None,
    channels: ChannelSelection | None = None,
    nodata: float | None = None,
    mask: MaskArgument = None,
    mask_values: MaskValues | None = None,
    crop: bool = False,
    scene: SceneSelector = None,
) -> Image:
    """Wrap `source` as a lazy image, without copying or loading its pixels.

    Each option that is passed overrides the source's metadata.

    Parameters
    ----------
    source
        An `Image`; a file path, URL or directory; a NumPy, dask, zarr or xarray array; a napari
        layer; or a list of those, which are stacked as channels.
    channel_axis
        The index of the channel axis, or None if there is none. With "auto" it comes from the
        metadata, and an array without metadata must be 2-D, or 3-D uint8 RGB.
    axes
        One letter of TZYXC for each axis.
    spacing
        The pixel size: one number, one per spatial axis, or those and the time step. A string may
        include a unit, as in "0.25 um".
    channels
        The channels to use, by name or zero-based index, or as expressions such as
        "ndvi = (nir - red) / (nir + red)". An alpha band that is listed here is treated as data.
    nodata
        The raw value of pixels to exclude.
    mask, mask_values
        A band name, array, layer or file that includes the pixels where it is non-zero or equals
        one of `mask_values`; polygons; or a `Mask`. A list includes the intersection of its masks.
    crop
        Whether to crop to the bounding box of the pixels that the masks include.
    scene
        The index or name of a scene or variable, in a source that has several.
    """
    image = open_source(source, channel_axis, axes, spacing, nodata, scene)
    return apply_selection(image, channels, mask, mask_values, crop)


READING_OPTIONS = tuple(load_image.__kwdefaults__ or ())
"""The names of the keyword arguments of `load_image`."""
SELECTION_OPTIONS = ("channels", "mask", "mask_values", "crop")
"""The reading options of `apply_selection`. The others are those of `open_source`."""


def open_source(
    source: ImageSource,
    channel_axis: ChannelAxis = "auto",
    axes: str | None = None,
    spacing: Spacing | None = None,
    nodata: float | None = None,
    scene: SceneSelector = None,
    *,
    get_default_axes: DefaultAxesFunction | None = None,
) -> Image:
    """Open `source` with all its bands and an empty block cache: the first step of `load_image`."""
    image = resolve_image(source, channel_axis, axes, scene, get_default_axes)
    image = image.replace_fields(block_caches={})
    if spacing is not None:
        image = with_spacing(image, spacing)
    return image if nodata is None else with_nodata(image, nodata)


def apply_selection(
    image: Image,
    channels: ChannelSelection | None = None,
    mask: MaskArgument = None,
    mask_values: MaskValues | None = None,
    crop: bool = False,
) -> Image:
    """Select channels, apply masks and crop: the second step of `load_image`."""
    if mask is None and mask_values is not None:
        raise InputError("`mask_values` are values of a mask. Pass `mask` too.")
    if mask is None and crop:
        raise InputError("`crop` cuts the image down to its masks. Pass `mask` too.")
    masks = [] if mask is None else to_mask_list(mask, mask_values)
    requested_channels = None if channels is None else _parse_channels(image, channels)
    mask_bands = {find_mask_band(image, mask_source) for mask_source in masks}
    band_masks = [entry for entry in masks if is_band_mask(image, entry)]
    image = apply_masks(image, masks).replace_fields(band_masks=(*image.band_masks, *band_masks))
    if requested_channels:
        data_channels = [channel for channel in requested_channels if channel not in mask_bands]
        image = _select_channels(image, data_channels)
    if len(image.channels) > MAX_CHANNELS:
        raise InputError(
            f"{image.name} has {len(image.channels)} channels, and the limit is {MAX_CHANNELS}. "
            "Check `channel_axis`, or choose some with `channels`."
        )
    if crop:
        return crop_image(image, _compute_mask_bounding_box(image))
    return clip_to_mask_bounds(image)


def prepare_fit_image(image: Image, fit_mask: MaskArgument) -> Image:
    """Return the full-resolution level of `image`, restricted to `fit_mask` if there is one."""
    full_resolution = replace(image, pyramid=())
    return full_resolution if fit_mask is None else apply_masks(full_resolution, fit_mask)


def crop_for_sampling(image: Image, parameters: Parameters) -> Image:
    """Crop `image` to the bounding box of its polygon masks, unless position is a feature."""
    return image if parameters.position_weight else crop_image(image, get_known_bounding_box(image))


def _parse_channels(image: Image, channels: ChannelSelection) -> list[int | BandExpression]:
    """Convert the `channels` option to a non-empty list of distinct bands and expressions."""
    entries = cast(Sequence[int | str], [channels] if np.isscalar(channels) else channels)
    parsed = [_parse_channel(image, entry) for entry in entries]
    if not parsed or len(set(parsed)) < len(parsed):
        raise InputError(f"channels={channels!r} must name at least one channel, and none twice.")
    return parsed


def _parse_channel(image: Image, channel: int | str) -> int | BandExpression:
    """Interpret `channel` as an index or exact name, then as an expression, then as an alias."""
    names = get_band_names(image)
    if (band := find_name_index(channel, names)) is not None:
        return band
    if isinstance(channel, str):
        if _EXPRESSION_PATTERN.search(channel):
            return BandExpression.parse(channel)
        if (band := find_band_index(image, channel)) is not None:
            return band
    raise InputError(
        f"{image.name} has no channel {channel!r}. "
        f"Choose `channels` from {format_indexed_names(names)}."
    )


def _select_channels(image: Image, channels: Sequence[int | BandExpression]) -> Image:
    """Return ``image`` with ``channels``. An alpha band among them is treated as data."""
    if not channels:
        raise InputError("A band that a mask names is not a channel. Name another in `channels`.")
    if any(isinstance(channel, BandExpression) for channel in channels):
        return with_expressions(image, channels)
    alpha = None if image.alpha in channels else image.alpha
    return image.replace_fields(bands=tuple(channels), alpha=alpha)


def _compute_mask_bounding_box(image: Image) -> Window:
    """Return the YX bounding box of the pixels that the masks include, by reading the masks.

    Masks derived from the image's own bands are used only if there are no others, so that clouds
    do not give each scene of the same area a different box.
    """
    known_box = get_known_bounding_box(image)
    image = crop_image(image, known_box)
    masks = image.masks or get_validity_masks(image)
    if not masks:
        return known_box
    mask_image = Image(masks[-1], image.label_axes, masks=masks[:-1])
    corners = map_reduce_pixels(
        mask_image, _find_tile_corners, _merge_corners, stage="Finding the masks' bounds"
    )
    if not len(corners):
        raise InputError(f"The masks leave no pixel of {image.name} to crop to. Check `mask`.")
    first, last = corners + get_window_origin(known_box)
    return tuple(map(slice, first.tolist(), (last + 1).tolist(), strict=True))


def _find_tile_corners(pixels: PixelBlock, padded_window: Window, tile: Window) -> np.ndarray:
    """Return the first and last YX coordinates that the masks include, as a (2, 2) array.

    The array has no rows if they include no pixel of `tile`.
    """
    is_included = to_boolean_mask(pixels.values[0])
    if pixels.mask is not None:
        is_included = is_included & pixels.mask
    rows = np.flatnonzero(is_included.any(axis=(0, 1, 3)))
    columns = np.flatnonzero(is_included.any(axis=(0, 1, 2)))
    if not len(rows):
        return np.empty((0, 2), int)
    return np.column_stack([rows[[0, -1]], columns[[0, -1]]]) + get_window_origin(tile)[2:]


def _merge_corners(*tile_corners: np.ndarray) -> np.ndarray:
    """Return the bounding box of several results of `_find_tile_corners`, in the same form."""
    corners = np.concatenate(tile_corners)
    return np.array([corners.min(axis=0), corners.max(axis=0)]) if len(corners) else corners
