"""Resolution of an array's axes to the letters TZYXC, from its metadata and the user's options."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Integral
from typing import Literal

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.raster.alignment import resample_to_grid
from napari_pixelpeaks.raster.array_views import (
    AnyReductionArray,
    ConcatenatedArray,
    TransposedArray,
)
from napari_pixelpeaks.raster.geometry import Geometry
from napari_pixelpeaks.raster.image import ArrayLike, AxesOverride, Image
from napari_pixelpeaks.raster.metadata import build_geometry
from napari_pixelpeaks.raster.notes import ChannelAxisNote
from napari_pixelpeaks.raster.windows import GRID_AXES

ChannelAxis = int | Literal["auto"] | None
"""The index of the channel axis, "auto" to infer it, or None if the image has none."""

UNKNOWN_AXIS = "?"
"""The letter of an axis that the source does not describe. `resolve_axes` eliminates it."""

_AXIS_NAMES = {
    "T": "t time frame",
    "Z": "z depth height lev level plane slice",
    "Y": "y lat latitude row northing downtrack number_of_lines",
    "X": "x lon longitude col column easting crosstrack pixels_per_line",
    "C": "c ch channel channels band bands wavelength wavelengths wavelength_3d wl rgb variable",
}
_LETTER_BY_NAME = {name: letter for letter, names in _AXIS_NAMES.items() for name in names.split()}


def parse_axis_names(names: Iterable[object]) -> str:
    """Return one letter for each axis name, such as "time", "band" or "y"."""
    letters = "".join(_LETTER_BY_NAME.get(str(name).lower(), UNKNOWN_AXIS) for name in names)
    return _mark_unknown_axes(letters)


def select_retained_axes(
    shape: tuple[int, ...], letters: str, fixed_indices: Mapping[int, int]
) -> list[int]:
    """Return the indices of the axes that `build_image` retains."""
    return [
        axis
        for axis, letter in enumerate(letters)
        if axis not in fixed_indices and (shape[axis] > 1 or letter in "YX")
    ]


def build_image(
    data: ArrayLike, letters: str, fixed_indices: Mapping[int, int] | None = None
) -> Image:
    """Build an image from an array whose axes a file describes with `letters`.

    An axis is dropped if `fixed_indices` selects an index on it, or if it has size 1 and is not Y
    or X. Color samples (S) become channels. Any other letter outside TZYXC is an unknown axis.
    """
    fixed_indices = fixed_indices or {}
    order = select_retained_axes(data.shape, letters, fixed_indices)
    if {"C", "S"} <= {letters[axis] for axis in order}:
        # Merge the two into one leading axis, with the samples of each channel adjacent.
        channel_axis, sample_axis = letters.index("C"), letters.index("S")
        order = [sample_axis, *(axis for axis in order if axis not in (channel_axis, sample_axis))]
        channel_arrays = [
            TransposedArray(data, order, {**fixed_indices, channel_axis: channel})
            for channel in range(data.shape[channel_axis])
        ]
        data = ConcatenatedArray(channel_arrays)
    elif len(order) < len(letters):
        data = TransposedArray(data, order, fixed_indices)
    axes = "".join(letters[axis] for axis in order).replace("S", "C")
    return Image(data, _mark_unknown_axes(axes))


def resolve_axes(
    image: Image, channel_axis: ChannelAxis = "auto", axes: str | None = None
) -> Image:
    """Return `image` with every axis known. `channel_axis` and `axes` override its metadata."""
    _validate_array(image)
    channel_axis = _normalize_channel_axis(image, channel_axis)
    if image.notes and (axes is not None or channel_axis != "auto"):
        notes = tuple(note for note in image.notes if not isinstance(note, ChannelAxisNote))
        image = image.replace_fields(notes=notes)
    if axes is not None:
        letters = _parse_axes_option(image, axes, channel_axis)
    elif channel_axis == "auto":
        letters = _infer_axes(image)
    else:
        letters = _assign_axes(image, channel_axis)
    if letters == image.axes:
        return image
    if axes is not None or channel_axis != "auto":
        image = image.replace_fields(axes_override=AxesOverride(image.axes, letters))
    image = image.map_levels(lambda level: _relabel_axes(level, letters))
    return image.with_geometry(image.geometry)  # Derives the geometry of the coarser levels again.


def is_override_applicable(override: AxesOverride, image: Image, band_count: int) -> bool:
    """Return whether the unresolved `image` is stored like the source that `override` was for.

    `band_count` is the number of bands of that source.
    """
    if image.axes_override or len(image.axes) != len(override.axes):
        return False
    if image.axes != override.declared_axes and ("C" in image.axes or _is_complete(image.axes)):
        return False
    if not _is_unlabeled_rgb(image):
        return True
    return "C" in override.axes and image.shape[override.axes.index("C")] == band_count


def resolve_band_axes(image: Image) -> Image:
    """Resolve an image that is to be stacked as channels. Its unknown axes are not channels."""
    has_channels = "C" in image.axes or _is_unlabeled_rgb(image)
    return resolve_axes(image, "auto" if has_channels else None)


def _mark_unknown_axes(letters: str) -> str:
    """Replace each letter that is repeated or is not one of TZYXC with `UNKNOWN_AXIS`."""
    return "".join(
        letter if letter in _AXIS_NAMES and letters.count(letter) == 1 else UNKNOWN_AXIS
        for letter in letters
    )


def _is_unlabeled_rgb(image: Image) -> bool:
    return image.dtype == "uint8" and image.shape[2:] == (3,) and image.axes[2] == UNKNOWN_AXIS


def _validate_array(image: Image) -> None:
    if image.dtype.kind not in "biuf":
        hint = ", for example with abs()" if image.dtype.kind == "c" else ""
        raise InputError(
            f"{image.name} holds {image.dtype} values. Convert them to integers or floats{hint}."
        )
    if any(map(math.isnan, image.shape)):
        raise InputError(f"{image.name} has an unknown size. Call its compute_chunk_sizes().")
    if 0 in image.shape or not 2 <= len(image.shape) <= len(_AXIS_NAMES):
        raise InputError(
            f"{image.name} has shape {image.shape}. An image needs 2 to 5 axes, none of them empty."
        )


def _normalize_channel_axis(image: Image, channel_axis: ChannelAxis) -> ChannelAxis:
    """Validate `channel_axis`, and convert a negative index to a non-negative one."""
    if channel_axis is None or channel_axis == "auto":
        return channel_axis
    ndim = len(image.shape)
    if not isinstance(channel_axis, Integral) or not -ndim <= int(channel_axis) < ndim:
        raise InputError(
            f"channel_axis={channel_axis!r} is not an axis of {image.name}, of shape "
            f'{image.shape}. Pass a number from {-ndim} to {ndim - 1}, None or "auto".'
        )
    return int(channel_axis) % ndim


def _parse_axes_option(image: Image, axes: object, channel_axis: ChannelAxis) -> str:
    """Return the user's `axes` in uppercase, after checking them against the other inputs."""
    letters = "".join(map(str, axes)).upper() if isinstance(axes, Iterable) else UNKNOWN_AXIS
    if not _is_complete(_mark_unknown_axes(letters)) or len(letters) != len(image.shape):
        raise InputError(
            f"axes={axes!r} does not describe {image.name}, of shape {image.shape}. "
            "Give each axis its own letter of TZYXC, with Y and X among them."
        )
    implied_channel_axis = letters.index("C") if "C" in letters else None
    if channel_axis not in ("auto", implied_channel_axis):
        raise InputError(f"axes={axes!r} contradicts channel_axis={channel_axis}. Pass only one.")
    return letters


def _is_complete(axes: str) -> bool:
    return UNKNOWN_AXIS not in axes and "Y" in axes and "X" in axes


def _infer_axes(image: Image) -> str:
    """Return the axes that the metadata and the shape imply. Raise InputError if ambiguous."""
    axes, shape = image.axes, image.shape
    if _is_complete(axes):
        return axes
    if len(shape) == 2:
        return "YX"
    if _is_unlabeled_rgb(image):
        return _assign_axes(image, channel_axis=2)
    if "C" in axes:
        return _assign_axes(image, axes.index("C"))
    shortest_axis = shape.index(min(shape))
    raise InputError(
        f"{image.name} has shape {shape} and does not say which axis holds channels. Pass "
        f"`channel_axis={shortest_axis}` if that one does, `channel_axis=None` if none does, "
        "or name them all with `axes`, from the letters TZYXC."
    )


def _assign_axes(image: Image, channel_axis: int | None) -> str:
    """Return axes with C at `channel_axis`. The others retain their letters if those are usable."""
    letters = [
        UNKNOWN_AXIS if letter == "C" else letter
        for axis, letter in enumerate(image.axes)
        if axis != channel_axis
    ]
    if not 2 <= len(letters) <= len(GRID_AXES):
        raise InputError(
            f"With channel_axis={channel_axis}, {image.name} of shape {image.shape} has "
            f"{len(letters)} axes of space and time, and an image has 2 to 4. "
            "Change `channel_axis`."
        )
    if UNKNOWN_AXIS in letters[-2:] or not {"Y", "X"} <= set(letters):
        letters = list(GRID_AXES[-len(letters) :])
    # From the innermost unknown axis outward, assign Z and then T.
    unused_letters = [letter for letter in "TZ" if letter not in letters]
    for axis in reversed(range(len(letters))):
        if letters[axis] == UNKNOWN_AXIS:
            letters[axis] = unused_letters.pop()
    if channel_axis is not None:
        letters.insert(channel_axis, "C")
    return "".join(letters)


def _relabel_axes(level: Image, axes: str) -> Image:
    """Give one pyramid level new `axes`. If C moves, adapt the masks and drop the band metadata."""
    geometry = _relabel_geometry(level.geometry, level.axes, axes)
    relabeled = replace(level, axes=axes, geometry=geometry)
    if level.axes.find("C") == axes.find("C"):
        return relabeled
    mask_axes = "".join(new for old, new in zip(level.axes, axes, strict=True) if old != "C")
    masks = level.masks
    if "C" in mask_axes:
        masks = tuple(AnyReductionArray(mask, mask_axes.index("C")) for mask in masks)
    masks = tuple(resample_to_grid(mask, mask_axes.replace("C", ""), relabeled) for mask in masks)
    return replace(
        relabeled,
        masks=masks,
        band_names=None,
        bands=None,
        ancillary=(),
        alpha=None,
        layer_transform=None,
    )


def _relabel_geometry(geometry: Geometry, old_axes: str, new_axes: str) -> Geometry:
    """Move each axis's step and origin to its new letter. Georeferencing needs Y and X to stay."""
    old_indices = {
        new: GRID_AXES.index(old)
        for old, new in zip(old_axes, new_axes, strict=True)
        if old in GRID_AXES
    }
    relabeled = build_geometry(
        {axis: geometry.spacing[index] for axis, index in old_indices.items()},
        geometry.unit,
        geometry.time_unit,
        {axis: geometry.origin[index] for axis, index in old_indices.items()},
    )
    z_source = old_indices.get("Z")
    has_z_step = z_source in (2, 3) or (z_source == 1 and not geometry.is_z_step_assumed)
    if (old_indices.get("Y"), old_indices.get("X")) != (2, 3):
        return replace(relabeled, is_z_step_assumed=not has_z_step)
    return replace(
        geometry,
        spacing=relabeled.spacing,
        origin=relabeled.origin,
        time_unit=relabeled.time_unit,
        is_z_step_assumed=not has_z_step,
    )
