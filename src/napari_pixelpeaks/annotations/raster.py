"""Raster annotations: masks, reference labels and zones with one value per pixel.

`read_annotation` opens one on its own grid, and `align_annotation` resamples it to the grid of the
image that it describes: by georeferencing, else by napari layer transform, else by shape.
"""

import math
from dataclasses import replace
from typing import Any, override

import numpy as np

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.io.napari_layers import apply_layer_transform, get_common_image, is_layer
from napari_pixelpeaks.io.open import PathOrUrl
from napari_pixelpeaks.io.readers.labels import read_saved_labels, remove_palette
from napari_pixelpeaks.io.sources import resolve_raw_image
from napari_pixelpeaks.raster.alignment import (
    compute_crop_transform,
    compute_map_transform,
    compute_viewer_transform,
    compute_world_matrix,
    require_overlap,
    resample_to_grid,
    select_pyramid_level,
)
from napari_pixelpeaks.raster.array_views import get_validity_masks, select_band, transpose_axes
from napari_pixelpeaks.raster.axes import UNKNOWN_AXIS, resolve_axes
from napari_pixelpeaks.raster.crop import crop_image
from napari_pixelpeaks.raster.grid_transform import GridTransform
from napari_pixelpeaks.raster.image import ArrayLike, Image, from_grid_axes, read_window
from napari_pixelpeaks.raster.labels import LabelRasterProvider
from napari_pixelpeaks.raster.lazy_arrays import LazyArray
from napari_pixelpeaks.raster.nodata import find_missing_values
from napari_pixelpeaks.raster.windows import GRID_AXES, Window

type RasterSource = Any
"""An array, a napari layer, a path or URL, an `Image`, or a `LabelRasterProvider`."""

_MAX_THUMBNAIL_SCALE = 0.75
"""A shape that is nearer to the image's is more likely a crop or a mistake than a thumbnail."""


def read_annotation(source: RasterSource, default_name: str, target: Image | None = None) -> Image:
    """Open ``source`` as an image with no channel axis, on its own grid.

    ``default_name`` identifies a source that has no name, such as an array, in error messages.
    Unnamed axes are matched to the trailing axes of ``target``.
    """
    return to_single_channel(open_annotation(source, default_name, target), target)


def open_annotation(source: RasterSource, default_name: str, target: Image | None) -> Image:
    """Open ``source`` with all its channels: the first step of `read_annotation`."""
    image = _open_source(source)
    if image.name == Image.name:
        image = image.replace_fields(name=default_name)
    is_labels_layer = is_layer(source) and hasattr(source, "selected_label")
    has_unnamed_axes = UNKNOWN_AXIS in image.axes and "C" not in image.axes
    if has_unnamed_axes or (is_labels_layer and target and not get_common_image([source])):
        image = resolve_axes(image, axes=_infer_axes(image, target, is_labels_layer))
    image = resolve_axes(image)
    if is_layer(source):
        image = apply_layer_transform(image, source)
    return image.map_levels(_drop_channel_axis) if is_labels_layer else image


def to_single_channel(image: Image, target: Image | None) -> Image:
    """Drop the channel axis of ``image``: the second step of `read_annotation`."""
    if len(image.channels) > 1:
        raise InputError(
            f"{image.name} has {len(image.channels)} channels, and needs exactly one. "
            "Save it as grayscale, or pass one channel as an array."
        )
    image = image.map_levels(_drop_channel_axis)
    return _match_stack_axis(image, target) if target else image


def align_annotation(annotation: Image, target: Image, allow_thumbnail: bool = False) -> Image:
    """Resample ``annotation`` lazily to each pyramid level of ``target``, with 0 outside it.

    Along T and Z, an annotation of size 1 is broadcast. With ``allow_thumbnail``, an annotation
    that is aligned by its shape may be smaller by a factor that is no integer.
    """
    annotation = _apply_target_crop(annotation, target)
    transform = find_annotation_transform(annotation, target)
    transformed_axes = transform.axes if transform else ""
    plane_counts_match = all(
        axis in transformed_axes or size in (1, target_size)
        for axis, size, target_size in zip(
            "TZ", annotation.grid_shape[:2], target.grid_shape[:2], strict=True
        )
    )
    has_matching_shape = _have_same_extent(annotation, target) or (
        allow_thumbnail and _is_thumbnail(annotation, target)
    )
    if not (plane_counts_match and (transform or has_matching_shape)):
        raise _make_shape_mismatch_error(annotation, target)

    def align_level(target_level: Image) -> Image:
        source_level = select_pyramid_level(annotation, target, target_level, transform)
        level_transform = transform and transform.rescale_to_levels(source_level, target_level)
        data, *masks = (
            resample_to_grid(array, source_level.axes, target_level, level_transform)
            for array in (source_level.data, *source_level.masks)
        )
        return replace(
            source_level,
            data=data,
            axes=target_level.label_axes,
            masks=tuple(masks),
            geometry=target_level.geometry,
            layer_transform=target_level.layer_transform,
        )

    finest_level, *coarser_levels = map(align_level, target.levels)
    return replace(finest_level, pyramid=tuple(coarser_levels))


def align_reference_labels(reference: Image, target: Image) -> Image:
    """Align ``reference`` to the finest level of ``target``, without scaling or broadcasting.

    Unlike a mask, it must have the size of ``target`` along every axis that no transform covers.
    """
    reference = _apply_target_crop(reference, target)
    transform = find_annotation_transform(reference, target)
    transformed_axes = transform.axes if transform else ""
    sizes = zip(GRID_AXES, reference.grid_shape, target.grid_shape, strict=True)
    for axis, size, target_size in sizes:
        if size != target_size and axis not in transformed_axes:
            raise _make_shape_mismatch_error(reference, target)
    return align_annotation(reference, replace(target, pyramid=()))


def read_label_window(labels: Image, window: Window) -> np.ndarray:
    """Read a TZYX window of an annotation as integers, with 0 for masked and no-data pixels."""
    (values,), valid_mask = labels.read_window(window)
    if (is_missing := find_missing_values(values, labels.nodata)) is not None:
        values = np.where(is_missing, 0, values)
    if valid_mask is not None:
        values = np.where(valid_mask, values, 0)
    if values.dtype.kind in "iu":
        return values
    non_integers = values[values % 1 != 0]
    if non_integers.size:
        raise InputError(
            f"{labels.name} holds {non_integers[0]:g}, which is not a label. "
            "Give integers, with 0 for unlabeled pixels."
        )
    return values.astype(np.int64)


def find_annotation_transform(annotation: Image, target: Image) -> GridTransform | None:
    """Return the transform between the grids, from georeferencing, layer transforms or crops.

    Returns None if the annotation can be aligned only by its shape.
    """
    if map_transform := compute_map_transform(annotation, target):
        return map_transform
    if annotation.layer_transform is None:
        return compute_crop_transform(annotation, target)
    viewer_transform = compute_viewer_transform(annotation, target)
    if _is_layer_transform_uninformative(annotation, target, viewer_transform):
        return None
    return require_overlap(viewer_transform, annotation, target)


def _make_shape_mismatch_error(annotation: Image, target: Image) -> InputError:
    return InputError(
        f"The shape of {annotation.name}, {annotation.shape}, does not fit {target.name}. Give an "
        f"integer array of shape {target.label_shape}, a georeferenced file, or a layer that "
        "overlaps the image."
    )


def _apply_target_crop(annotation: Image, target: Image) -> Image:
    """Crop an annotation that has no transform, and the shape of ``target`` before its crop."""
    has_uncropped_shape = annotation.grid_shape[2:] == target.uncropped_shape
    if not has_uncropped_shape or find_annotation_transform(annotation, target):
        return annotation
    crop_window = tuple(
        slice(offset, offset + size)
        for offset, size in zip(target.crop_offset, target.grid_shape[2:], strict=True)
    )
    return crop_image(annotation, crop_window)


def _is_layer_transform_uninformative(
    layer: Image, target: Image, transform: GridTransform
) -> bool:
    """Return whether the layer's transform does not determine its position in ``target``."""
    layer_matrix = compute_world_matrix(layer, transform.axes)
    default_matrix = compute_world_matrix(Image(layer.data, layer.axes), transform.axes)
    if np.array_equal(layer_matrix, default_matrix):
        return _have_same_extent(layer, target)
    if target.layer_transform is not None or transform.source_shape != transform.target_shape:
        return False
    # The image was passed without its layer, whose scale and origin this layer may have inherited.
    linear_map = np.asarray(transform.mapping)[:-1, :-1]
    has_same_spacing = np.allclose(linear_map, np.eye(len(transform.axes)))
    return not (has_same_spacing and any(layer.geometry.origin))


def _have_same_extent(first: Image, second: Image) -> bool:
    """Return whether one YX shape is an integer multiple of the other, or a pyramid level of it."""
    shapes = sorted([first.grid_shape[2:], second.grid_shape[2:]], key=math.prod)
    small_shape, large_shape = np.array(shapes)
    factor = round(large_shape.max() / small_shape.max())
    # Pyramid levels, whose factors are powers of two, round their sizes.
    tolerance = factor - 1 if factor.bit_count() == 1 else 0
    return bool(np.all(np.abs(large_shape - small_shape * factor) <= tolerance))


def _is_thumbnail(annotation: Image, target: Image) -> bool:
    """Return whether ``annotation`` is ``target`` scaled down, with each size rounded."""
    sizes, target_sizes = np.array(annotation.grid_shape[2:]), np.array(target.grid_shape[2:])
    min_scale, max_scale = ((sizes - 1) / target_sizes).max(), ((sizes + 1) / target_sizes).min()
    # A crop has another extent than the image that the thumbnail was made from.
    is_crop = target.uncropped_shape not in (None, target.grid_shape[2:])
    return bool(min_scale < max_scale <= _MAX_THUMBNAIL_SCALE) and not is_crop


def _open_source(source: RasterSource) -> Image:
    """Open ``source`` with its raw label values, leaving unnamed axes unresolved."""
    if isinstance(source, LabelRasterProvider):
        label_raster = source.label_raster
        image = label_raster.image
        return Image(
            from_grid_axes(label_raster.labels, image.label_axes),
            image.label_axes,
            image.name,
            files=image.files,
            geometry=image.geometry,
            layer_transform=image.layer_transform,
        )
    image = resolve_raw_image(source)
    if isinstance(source, PathOrUrl) and (saved_labels := read_saved_labels(image)):
        return saved_labels.image
    image = image.map_levels(remove_palette)
    if len(image.shape) == 1:  # One label for each row of a table.
        return replace(image, data=transpose_axes(image.data, "X", "YX"), axes="YX")
    return image


def _infer_axes(annotation: Image, target: Image | None, is_labels_layer: bool) -> str:
    """Return axis names for ``annotation``: the trailing axes of ``target``, or else of TZYX."""
    ndim = len(annotation.shape)
    if target is None:
        return GRID_AXES[-ndim:]
    if is_labels_layer and "C" in target.axes and ndim == len(target.axes):
        # napari gives a new Labels layer the channel axis of its image, and paints on one channel.
        return target.axes if annotation.shape == target.shape else "C" + target.label_axes
    is_picture = ndim == 3 and annotation.shape[-1] in (3, 4) and annotation.dtype == np.uint8
    if is_picture and len(target.label_axes) == 2:
        return target.label_axes + "C"
    if ndim > len(target.label_axes):
        raise _make_shape_mismatch_error(annotation, target)
    candidate_axes = GRID_AXES if ndim > 2 else "YX"
    return "".join(axis for axis in target.label_axes if axis in candidate_axes)[-ndim:]


def _match_stack_axis(annotation: Image, target: Image) -> Image:
    """Rename Z to T, or T to Z, if each image has only one of them, and their sizes are equal.

    Many programs declare every stack as Z, including the labels of a time series.
    """
    frame_count, slice_count = annotation.grid_shape[:2]
    is_transposed = (slice_count, frame_count) == target.grid_shape[:2]
    if not is_transposed or (frame_count > 1) == (slice_count > 1):
        return annotation
    return resolve_axes(annotation, axes=annotation.axes.translate(str.maketrans("TZ", "ZT")))


def _drop_channel_axis(image: Image) -> Image:
    """Select the only channel, or take the maximum over the channels of a Labels layer."""
    if len(image.channels) == 1:
        data = select_band(image, image.channels[0])
    else:
        data = _MaxProjectionArray(image.data, image.axes.index("C"))
    return replace(
        image,
        data=data,
        axes=image.label_axes,
        masks=get_validity_masks(image),
        ancillary=(),
        band_names=None,
        bands=None,
        alpha=None,
    )


class _MaxProjectionArray(LazyArray):
    """The lazy maximum of ``source`` along ``axis``."""

    def __init__(self, source: ArrayLike, axis: int) -> None:
        super().__init__(np.delete(source.shape, axis), source.dtype)
        self._source = source
        self._axis = axis

    @override
    def read_window(self, window: Window) -> np.ndarray:
        source_window = list(window)
        source_window.insert(self._axis, slice(0, self._source.shape[self._axis]))
        return np.asarray(read_window(self._source, tuple(source_window)).max(self._axis))
