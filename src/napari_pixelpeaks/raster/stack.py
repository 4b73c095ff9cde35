"""Stacking of several images, such as one file for each band, as the channels of one image."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.raster.alignment import (
    build_footprint_masks,
    compute_map_transform,
    compute_viewer_transform,
    require_overlap,
    resample_to_grid,
    select_pyramid_level,
)
from napari_pixelpeaks.raster.array_views import (
    CalibratedArray,
    ConcatenatedArray,
    get_validity_masks,
    transpose_axes,
)
from napari_pixelpeaks.raster.calibration import remove_calibration
from napari_pixelpeaks.raster.footprint import compute_map_footprint
from napari_pixelpeaks.raster.grid_transform import GridTransform
from napari_pixelpeaks.raster.image import ArrayLike, Image, is_dask_array
from napari_pixelpeaks.raster.metadata import make_unique_band_names

_MIN_OVERLAP_FRACTION = 0.9


def stack_channels(images: Sequence[Image], image_names: Sequence[str | None], name: str) -> Image:
    """Stack `images` lazily along a leading channel axis, on the grid of the finest one.

    Parameters
    ----------
    images
        Georeferenced images are aligned to the finest grid, and napari layers to the first one.
        Others must have the same shape.
    image_names
        For each image, the name of its band, or the prefix of its bands' names.
    name
        The name of the stacked image.
    """
    calibrated_arrays = [
        image.data
        for image in images
        if isinstance(image.data, CalibratedArray) and image.axes == "YX"
    ]
    raw_dtypes = {array.raw_array.dtype for array in calibrated_arrays}
    if len(calibrated_arrays) < len(images) or len(raw_dtypes) != 1:
        return _stack_images(images, image_names, name)

    # Calibrate after stacking, so that `nodata` can name a raw value, as it does for one file.
    scales, offsets, nodata_values = np.array(
        [(array.scale, array.offset, array.nodata) for array in calibrated_arrays], float
    ).T
    raw_images = [image.map_levels(remove_calibration) for image in images]
    return stack_channels(raw_images, image_names, name).map_levels(
        lambda level: replace(
            level, data=CalibratedArray(level.data, scales, offsets, nodata_values)
        )
    )


def _stack_images(images: Sequence[Image], image_names: Sequence[str | None], name: str) -> Image:
    finest = min(images, key=lambda image: image.geometry.nominal_resolution_meters)
    layer_transforms = [_compute_layer_transform(image, finest) for image in images]
    for image, layer_transform in zip(images, layer_transforms, strict=True):
        if layer_transform is None:
            _validate_overlap(image, finest)
            _validate_shape(image, finest)
    if len({repr(image.nodata) for image in images}) > 1:  # By repr, so that NaN equals NaN.
        images = [image.map_levels(_convert_nodata_to_nan) for image in images]

    target_levels = finest.levels if all(image.pyramid for image in images) else (finest,)
    stacked, *coarser_levels = (
        _stack_level(images, layer_transforms, finest, level) for level in target_levels
    )
    band_names: list[str | None] = []
    channels: list[int] = []
    for image, image_name in zip(images, image_names, strict=True):
        channels += [len(band_names) + band for band in image.channels]
        band_names += _build_band_names(image, image_name)
    return replace(
        stacked,
        name=name,
        band_names=make_unique_band_names(band_names, stacked.band_count),
        bands=tuple(channels),
        nodata=images[0].nodata,
        geometry=finest.geometry,
        files=tuple(dict.fromkeys(file for image in images for file in image.files)),
        layer_transform=finest.layer_transform,
    ).with_pyramid(coarser_levels)


def _compute_layer_transform(image: Image, target: Image) -> GridTransform | None:
    """Return the transform between two layers that napari positions differently, or else None.

    Between maps with different grids, the georeferencing takes precedence.
    """
    if image.layer_transform is None or target.layer_transform is None:
        return None
    are_maps = image.geometry.is_georeferenced and target.geometry.is_georeferenced
    if image.label_axes != target.label_axes or (are_maps and image.geometry != target.geometry):
        return None
    transform = compute_viewer_transform(image, target)
    if np.array_equal(np.asarray(transform.mapping), np.eye(len(transform.axes) + 1)):
        return None
    return require_overlap(transform, image, target)


def _validate_overlap(image: Image, finest: Image) -> None:
    """Require the smaller of two maps to be nearly inside the other, or most pixels are lost."""
    if not (image.geometry.is_georeferenced and finest.geometry.is_georeferenced):
        return
    crs = finest.geometry.crs
    footprints = np.array([compute_map_footprint(image, crs), compute_map_footprint(finest, crs)])
    minima, maxima = footprints[:, 0], footprints[:, 1]
    intersection_area = (maxima.min(axis=0) - minima.max(axis=0)).clip(min=0).prod()
    fraction = intersection_area / (maxima - minima).prod(axis=1).min()
    if fraction < _MIN_OVERLAP_FRACTION:
        problem = f"overlap by only {fraction:.0%}" if fraction else "do not overlap"
        raise InputError(
            f"{image.name} and {finest.name} {problem}, so they are not bands of one image. "
            "Neighboring scenes are joined with `mosaic`."
        )


def _validate_shape(image: Image, finest: Image) -> None:
    """Require equal sizes along the axes that no georeferencing aligns."""
    is_aligned = compute_map_transform(image, finest) is not None
    unaligned_axes = slice(2) if is_aligned else slice(None)
    if image.grid_shape[unaligned_axes] != finest.grid_shape[unaligned_axes]:
        raise InputError(
            f"{image.name} has shape {image.label_shape} and {finest.name} has "
            f"{finest.label_shape}. The channels of one image need the same shape, or "
            "georeferencing that aligns them."
        )


def _convert_nodata_to_nan(level: Image) -> Image:
    if level.nodata is None:
        return level
    return replace(level, data=CalibratedArray(level.data, 1, 0, level.nodata), nodata=None)


def _stack_level(
    images: Sequence[Image],
    layer_transforms: Sequence[GridTransform | None],
    finest: Image,
    target: Image,
) -> Image:
    """Resample the data and masks of `images` to `target`, a level of `finest`, and concatenate."""
    arrays: list[ArrayLike] = []
    masks: list[ArrayLike] = []
    for full_image, layer_transform in zip(images, layer_transforms, strict=True):
        image = select_pyramid_level(full_image, finest, target, layer_transform)
        if layer_transform is None:
            transform = compute_map_transform(image, target)
        else:
            transform = layer_transform.rescale_to_levels(image, target)
        axes = "C" + image.label_axes
        channels_first = transpose_axes(image.data, image.axes, axes)
        arrays.append(resample_to_grid(channels_first, axes, target, transform))
        for mask in get_validity_masks(image):
            masks.append(resample_to_grid(mask, image.label_axes, target, transform))
        masks += build_footprint_masks(target, transform)
    return Image(_concatenate_arrays(arrays), "C" + target.label_axes, masks=tuple(masks))


def _concatenate_arrays(arrays: Sequence[ArrayLike]) -> ArrayLike:
    if not all(map(is_dask_array, arrays)):
        return ConcatenatedArray(arrays)
    import dask.array as da  # Opening a file does not need dask.

    return da.concatenate(arrays)


def _build_band_names(image: Image, image_name: str | None) -> list[str | None]:
    if image.band_count == 1 or image_name is None:
        return [image_name] * image.band_count
    return [f"{image_name} {band}" for band in image.band_names or range(image.band_count)]
