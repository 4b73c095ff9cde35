"""Read a napari layer as an image, without importing napari."""

import inspect
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.io.open import open_raw_image
from napari_pixelpeaks.io.readers.array import read_array
from napari_pixelpeaks.raster.array_views import CalibratedArray
from napari_pixelpeaks.raster.axes import UNKNOWN_AXIS, parse_axis_names, resolve_axes
from napari_pixelpeaks.raster.geometry import Geometry
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.metadata import RGBA_BAND_NAMES, build_geometry, detect_alpha_band

if TYPE_CHECKING:
    import pint

type Layer = Any
"""A `napari.layers.Layer`. Only the `gui` package may import napari, even for type checking."""

IMAGE_KEY = "pixelpeaks_image"
"""The key in a layer's metadata of the `Image` that it displays."""
BAND_KEY = "pixelpeaks_band"
"""The key in a layer's metadata of the band index, if it displays one band of that `Image`."""
PIXELS_KEY = "pixelpeaks_pixels"
"""The key in a layer's metadata of its original finest level, to detect replaced data."""


def is_layer(source: object) -> bool:
    # Testing for `data` would load a lazy xarray.
    return hasattr(source, "affine") and hasattr(source, "metadata")


def read_layer(layer: Layer) -> Image:
    """Return the layer's pixels, with the metadata of the layer or of the file it came from."""
    if attached_image := get_common_image([layer]):
        return attached_image
    if not hasattr(layer, "rendering"):
        raise InputError(
            f"The layer {layer.name!r} has no pixels. Choose an Image or Labels layer."
        )
    is_rgb = getattr(layer, "rgb", False)  # a Labels layer lacks the attribute
    axes = parse_axis_names(layer.axis_labels) + ("C" if is_rgb else "")
    image = read_array(layer.data)
    image = image.replace_fields(axes=axes, name=layer.name, geometry=Geometry(), band_names=None)
    if restored_image := _restore_file_metadata(image, layer):
        return restored_image
    image = _inherit_geometry(image, layer)
    if not is_rgb:
        return image
    image = resolve_axes(image).replace_fields(band_names=RGBA_BAND_NAMES[: image.band_count])
    return detect_alpha_band(image, 3) if image.band_count == 4 else image


def get_common_image(layers: Sequence[Layer]) -> Image | None:
    """Return the `Image` that all `layers` display, restricted to their bands, or None."""
    images = [_get_attached_image(layer) if is_layer(layer) else None for layer in layers]
    image = images[0]
    if image is None or any(other_image is not image for other_image in images):
        return None
    bands = tuple(dict.fromkeys(layer.metadata.get(BAND_KEY) for layer in layers))
    if None in bands:
        return image
    return image.replace_fields(bands=bands, alpha=None if image.alpha in bands else image.alpha)


def have_same_transform(layers: Sequence[Layer]) -> bool:
    """Return whether all `layers` have the same mapping from pixels to napari's world."""
    first, *others = (_extract_transform(layer, list(range(layer.ndim))) for layer in layers)
    keys = first.keys() - {"axis_labels"}
    return all(np.array_equal(first[key], other[key]) for other in others for key in keys)


def apply_layer_transform(image: Image, layer: Layer) -> Image:
    """Return `image` with the layer's transform along its label axes, if their shapes match."""
    layer_shape = _get_layer_shape(layer)
    if layer_shape == image.label_shape:
        layer_axes = list(range(layer.ndim))
    elif layer_shape == image.shape:
        layer_axes = [axis for axis, letter in enumerate(image.axes) if letter != "C"]
    else:
        return image
    transform = _extract_transform(layer, layer_axes)
    units = [layer.units[axis] for axis in layer_axes]
    geometry = _compute_geometry(transform, image.label_axes, units)
    if image.geometry.is_georeferenced or geometry == Geometry():
        geometry = image.geometry  # the file's geometry is more informative than the layer's
    elif image.geometry.is_z_step_assumed and image.geometry.unit:
        # The layer has the step that was assumed for its file, unless the user has set another.
        is_unchanged = math.isclose(geometry.spacing[1], image.geometry.spacing[1])
        geometry = replace(geometry, is_z_step_assumed=is_unchanged)
    return image.with_geometry(geometry).replace_fields(layer_transform=transform)


def _get_attached_image(layer: Layer) -> Image | None:
    """Return the `Image` in the layer's metadata, if the layer still displays its pixels."""
    image = layer.metadata.get(IMAGE_KEY)
    if not isinstance(image, Image):
        return None
    # A crop, a projection or a filtered copy inherits the metadata, but has other pixels.
    finest_level = layer.data[0] if layer.multiscale else layer.data
    finest_level = inspect.unwrap(finest_level)  # napari gives plugins a proxy
    if layer.metadata.get(PIXELS_KEY, finest_level) is not finest_level:
        return None
    image_sizes = [_sort_nonsingleton_sizes(shape) for shape in (image.label_shape, image.shape)]
    return image if _sort_nonsingleton_sizes(_get_layer_shape(layer)) in image_sizes else None


def _sort_nonsingleton_sizes(shape: Sequence[int]) -> list[int]:
    return sorted(size for size in shape if size > 1)


def _get_layer_shape(layer: Layer) -> tuple[int, ...]:
    """Return the shape at full resolution, without the color axis of an RGB layer."""
    return tuple(layer.data.shape[: layer.ndim])


def _inherit_geometry(image: Image, layer: Layer) -> Image:
    """Give derived pixels the geometry of the `Image` in the layer's metadata, if YX match."""
    parent = layer.metadata.get(IMAGE_KEY)
    if not isinstance(parent, Image) or _get_layer_shape(layer)[-2:] != parent.grid_shape[2:]:
        return image
    nodata = parent.nodata if image.dtype == parent.dtype else None
    axes = image.axes[: layer.ndim - 2] + "YX" + image.axes[layer.ndim :]
    return image.replace_fields(axes=axes, geometry=parent.geometry, nodata=nodata)


def _restore_file_metadata(image: Image, layer: Layer) -> Image | None:
    """Add the metadata that napari's built-in reader discarded, or return None if that fails."""
    source = getattr(layer, "source", None)
    if source is None or not source.path or source.reader_plugin != "napari" or image.pyramid:
        return None
    try:
        file_image = open_raw_image(source.path)
    except InputError:
        return None
    axes = _match_file_axes(image, file_image)
    if UNKNOWN_AXIS in axes:
        return None
    nodata = file_image.nodata
    if isinstance(file_image.data, CalibratedArray):  # the layer has the raw values
        nodata = float(np.ravel(np.asarray(file_image.data.nodata))[0])
    return replace(
        file_image,
        data=image.data,
        axes=axes,
        name=image.name,
        nodata=nodata,
        is_reflectance=False,
        pyramid=(),
    )


def _match_file_axes(image: Image, file_image: Image) -> str:
    """Return the order of the file's axes that gives the shape of `image`, or `UNKNOWN_AXIS`.

    napari may have moved the channel axis to the end. That order is tried first for an RGB layer.
    """
    channels_last = file_image.label_axes + "C"
    if "C" not in file_image.axes:
        candidates = [file_image.axes]
    elif "C" in image.axes:
        candidates = [channels_last, file_image.axes]
    else:
        candidates = [file_image.axes, channels_last]
    sizes = dict(zip(file_image.axes, file_image.shape, strict=True))
    for axes in candidates:
        if tuple(sizes[axis] for axis in axes) == image.shape:
            return axes
    return UNKNOWN_AXIS


def _extract_transform(layer: Layer, axes: list[int]) -> dict[str, Any]:
    """Return the layer's transform along `axes`, as keyword arguments for a new layer."""
    shear = np.asarray(layer.shear)
    if shear.ndim == 1:  # the upper triangle of the matrix
        shear = np.eye(layer.ndim)
        shear[np.triu_indices(layer.ndim, 1)] = layer.shear
    linear_indices = np.ix_(axes, axes)
    homogeneous_indices = np.ix_([*axes, -1], [*axes, -1])
    return {
        "scale": tuple(float(layer.scale[axis]) for axis in axes),
        "translate": tuple(float(layer.translate[axis]) for axis in axes),
        "rotate": np.asarray(layer.rotate)[linear_indices],
        "shear": shear[linear_indices],
        "affine": np.asarray(layer.affine.affine_matrix)[homogeneous_indices],
        "units": tuple(str(layer.units[axis]) for axis in axes),
        "axis_labels": tuple(str(layer.axis_labels[axis]) for axis in axes),
    }


def _compute_geometry(
    transform: Mapping[str, Any], axes: str, units: Sequence["pint.Unit"]
) -> Geometry:
    """Return the spacing and origin of a layer's `transform`, with lengths in the unit of X."""
    linear, translation = transform["affine"][:-1, :-1], transform["affine"][:-1, -1]
    pixel_to_world = linear @ transform["rotate"] @ transform["shear"] * transform["scale"]
    # napari has one unit per axis, whereas a `Geometry` has one for all spatial axes.
    x_unit = units[axes.index("X")]
    factors = [(1 * unit).m_as(x_unit) if unit.is_compatible_with(x_unit) else 1 for unit in units]
    steps = np.linalg.norm(pixel_to_world, axis=0) * factors
    origin = (linear @ transform["translate"] + translation) * factors
    # 12 significant digits discard the rounding error of the matrix products.
    spacing = {axis: float(f"{step:.12g}") for axis, step in zip(axes, steps, strict=True)}
    unit_names = dict(zip(axes, transform["units"], strict=True))
    origin_by_axis = dict(zip(axes, origin, strict=True))
    return build_geometry(spacing, unit_names["X"], unit_names.get("T"), origin_by_axis)
