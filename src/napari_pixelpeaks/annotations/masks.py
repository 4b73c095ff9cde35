"""Apply a user's masks to an image, from its own bands, rasters or polygons."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from napari_pixelpeaks.annotations.classes import read_label_metadata
from napari_pixelpeaks.annotations.painted import (
    decode_painted_mask,
    is_jpeg_file,
    map_pixel_blocks,
    threshold_jpeg_mask,
    threshold_thumbnail_mask,
)
from napari_pixelpeaks.annotations.raster import (
    align_annotation,
    open_annotation,
    to_single_channel,
)
from napari_pixelpeaks.annotations.vector.sources import (
    is_vector_source,
    rasterize_shapes,
    read_shapes,
)
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.io.atomic import expand_user_path
from napari_pixelpeaks.io.source_selection import has_url_scheme
from napari_pixelpeaks.raster.array_views import (
    CalibratedArray,
    MappedArray,
    invert_mask_intersection,
)
from napari_pixelpeaks.raster.band_math import (
    count_source_bands,
    find_band_index,
    get_band_names,
    get_band_origins,
    with_mask_band,
)
from napari_pixelpeaks.raster.calibration import remove_calibration
from napari_pixelpeaks.raster.crop import BoundedArray
from napari_pixelpeaks.raster.image import (
    ArrayLike,
    Image,
    PixelBlock,
    is_dask_array,
    to_boolean_mask,
)
from napari_pixelpeaks.raster.mask_predicate import MaskPredicate
from napari_pixelpeaks.raster.masks import Mask
from napari_pixelpeaks.raster.metadata import find_name_index, format_indexed_names
from napari_pixelpeaks.raster.nodata import find_missing_values
from napari_pixelpeaks.raster.quality_flags import get_quality_band

if TYPE_CHECKING:
    import dask.array as da

type MaskArgument = Any
"""The public ``mask`` argument: a `Mask`, any valid `Mask.source`, or a nested list of those."""
type MaskValues = float | str | Sequence[float | str]
"""The public ``mask_values`` argument, as in `Mask.values`."""


def apply_masks(image: Image, mask: MaskArgument, values: MaskValues | None = None) -> Image:
    """Return ``image`` with ``mask`` on every pyramid level, and the mask's files in ``files``.

    A pixel is valid if every mask of a list selects it. ``values`` requires a single mask.
    """
    for entry in to_mask_list(mask, values):
        if quality_band := _find_quality_band(image, entry.source):
            image = _apply_raster_mask(image, replace(entry, source=quality_band))
        elif (band_index := find_mask_band(image, entry)) is not None:
            image = _apply_band_mask(image, band_index, entry)
        elif is_vector_source(entry.source):
            image = _apply_vector_mask(image, entry)
        else:
            image = _apply_raster_mask(image, entry)
    return image


def to_mask_list(mask: MaskArgument, values: MaskValues | None = None) -> list[Mask]:
    """Flatten ``mask`` to a list of `Mask`, skipping None in lists, and set their ``values``."""
    if is_mask_list(mask):
        masks = [entry for item in mask if item is not None for entry in to_mask_list(item)]
    else:
        masks = [mask if isinstance(mask, Mask) else Mask(mask)]
    if values is None:
        return masks
    if len(masks) > 1 or any(entry.values is not None for entry in masks):
        raise InputError(
            "`mask_values` does not say which mask it is for. "
            "Set `values` on each Mask, as in mask=[area, pp.Mask(classes, values=[4, 5])]."
        )
    return [replace(entry, values=values) for entry in masks]


def is_mask_list(mask: MaskArgument) -> bool:
    """Return whether ``mask`` is a list of masks, as opposed to the pixel rows of one mask."""
    if not isinstance(mask, list | tuple):
        return False
    return not mask or any(
        is_mask_list(item) if isinstance(item, list) else _is_single_mask(item) for item in mask
    )


def broadcast_masks(
    mask: MaskArgument, mask_each: MaskArgument, image_count: int, argument_name: str = "mask"
) -> Sequence[MaskArgument]:
    """Return the masks of each image: all of ``mask``, and its own entry of ``mask_each``.

    ``argument_name`` is the public name of ``mask``. A list in ``mask`` with one entry per image is
    refused, because earlier releases paired it with the images.
    """
    each_name = f"{argument_name}_each"
    if image_count > 1 and is_mask_list(mask) and len(mask) == image_count:
        raise InputError(
            f"`{argument_name}` is a list of {image_count} masks for {image_count} images, which "
            f"earlier releases paired. Pass {each_name}=[a, b] for one mask per image, or "
            f"{argument_name}=[[a, b]] to apply all masks to every image."
        )
    if mask_each is None:
        return [mask] * image_count
    if not isinstance(mask_each, list | tuple) or len(mask_each) != image_count:
        raise InputError(
            f"`{each_name}` must be a list of {image_count} entries, one per image. "
            "Use None for an image that has no mask."
        )
    return [
        [entry for item in (mask, image_mask) if item is not None for entry in to_mask_list(item)]
        for image_mask in mask_each
    ]


def find_mask_band(image: Image, mask: Mask) -> int | None:
    """Return the index of the band that ``mask`` names, or None if it has another kind of source.

    Raises `InputError` for a name or index that is no band, no quality band and no file.
    """
    source = mask.source
    if not isinstance(source, str | Integral) or isinstance(source, bool):
        return None
    if isinstance(source, str) and (band_index := find_band_index(image, source)) is not None:
        return band_index
    source_band_count = count_source_bands(image)
    # With blank names, only a positional reference such as 3 or "b4" matches.
    if (source_index := find_name_index(source, [""] * source_band_count)) is not None:
        return get_band_origins(image).index(source_index)
    if isinstance(source, str) and (_is_path_or_url(source) or _find_quality_band(image, source)):
        return None
    band_names = format_indexed_names(get_band_names(image)[:source_band_count])
    if quality_band := get_quality_band(image):
        band_names += f", and {quality_band.name!r}"
    raise InputError(
        f"The mask {source!r} is neither a file nor a band of {image.name}. "
        f"Its bands are {band_names}."
    )


def is_band_mask(image: Image, mask: Mask) -> bool:
    """Return whether ``mask`` names a band of ``image`` or the quality band of its product."""
    return bool(_find_quality_band(image, mask.source)) or find_mask_band(image, mask) is not None


def _is_single_mask(item: object) -> bool:
    """Return whether a list item is a mask, as opposed to a pixel value or a row of pixels."""
    if isinstance(item, tuple) or (np.isscalar(item) and not isinstance(item, str)):
        return False
    if not hasattr(item, "shape"):
        return True
    return len(item.shape) > 1 or is_vector_source(item)


def _find_quality_band(image: Image, source: object) -> Image | None:
    """Return the quality band of the image's product if ``source`` is its name."""
    quality_band = get_quality_band(image)
    if quality_band and isinstance(source, str) and source.upper() == quality_band.name.upper():
        return quality_band
    return None


def _is_path_or_url(text: str) -> bool:
    return (
        has_url_scheme(text)
        or any(character in text for character in "./\\")
        or expand_user_path(text).exists()
    )


def _apply_band_mask(image: Image, band_index: int, mask: Mask) -> Image:
    """Return ``image`` masked by the predicate of ``mask`` on its own band ``band_index``."""
    band_name = get_band_names(image)[band_index]
    if image.channels == (band_index,):
        raise InputError(
            f"{band_name} is the only channel of {image.name}, so it cannot be its mask."
        )
    nodata = image.nodata
    if isinstance(image.data, CalibratedArray):
        # Flags are tested on raw values, before the file's scale and offset are applied.
        raw_nodata = np.asarray(image.data.nodata, float)
        nodata = float(raw_nodata[band_index] if raw_nodata.ndim else raw_nodata)
    raw_band = replace(remove_calibration(image), name=band_name, bands=(band_index,))
    # A no-data value of 0 is ignored: a file declares it for all bands, but it may be a class here.
    predicate = MaskPredicate.from_mask(mask, raw_band, nodata or None)
    return with_mask_band(image, band_index, predicate)


def _apply_vector_mask(image: Image, mask: Mask) -> Image:
    """Return ``image`` masked to the shapes of ``mask``, or to their complement if inverted."""
    shapes = read_shapes(mask.source, image)
    if mask.values is not None or mask.bits is not None:
        raise InputError(
            f"{shapes.name} holds shapes, which have no values or bits. "
            "Omit `values` and `bits` for this mask."
        )
    interior = rasterize_shapes(shapes, image)
    if mask.invert:
        return _append_masks(image, interior, lambda level: [invert_mask_intersection(level.data)])
    bounded_data = BoundedArray(interior.data, interior.axes, shapes.bounds[2:])
    return _append_masks(image, replace(interior, data=bounded_data), lambda level: [level.data])


def _apply_raster_mask(image: Image, mask: Mask) -> Image:
    """Return ``image`` masked by the predicate of ``mask`` on its raster, aligned to each level."""
    raster, mask = _decode_raster(open_annotation(mask.source, "the mask", image), mask, image)
    raster = to_single_channel(raster, image)
    classes = read_label_metadata(mask.source).classes
    nodata = 0 if classes else raster.nodata
    predicate = MaskPredicate.from_mask(mask, raster, nodata, classes)
    # An inverted region includes the pixels that the raster does not cover, so it is inverted
    # after alignment. Inverted `values` and `bits` select only pixels that have another value.
    invert_after_alignment = predicate.is_region and predicate.invert
    pixel_predicate = replace(predicate, invert=False) if invert_after_alignment else predicate

    def evaluate_predicate(level: Image) -> Image:
        if predicate.is_region and not level.nodata:
            return level
        # An explicitly requested value is selected even where the file's own mask excludes it.
        has_requested_values = predicate.values is not None and not predicate.invert
        return replace(
            level,
            data=_map_predicate(level.data, pixel_predicate),
            masks=() if has_requested_values else level.masks,
        )

    def get_mask_arrays(level: Image) -> list[ArrayLike]:
        if invert_after_alignment:
            return [invert_mask_intersection(level.data, *level.masks)]
        return [*level.masks, level.data]

    aligned_mask = align_annotation(
        raster.map_levels(evaluate_predicate), image, allow_thumbnail=True
    )
    return _append_masks(image, aligned_mask, get_mask_arrays)


def _decode_raster(raster: Image, mask: Mask, target: Image) -> tuple[Image, Mask]:
    """Reduce a picture or a file of flag bands to one channel. Return it, and the mask for it."""
    if is_jpeg_file(mask.source):
        return threshold_jpeg_mask(raster), mask
    has_criterion = mask.values is not None or mask.bits is not None
    if not has_criterion:
        raster = threshold_thumbnail_mask(raster, target)
    raster = decode_painted_mask(raster, has_criterion)
    if len(raster.channels) == 1:
        return raster, mask
    # Planet's UDM2 has one band for each class, of which "clear" is the usable data.
    names = np.ravel(np.array(mask.values if has_criterion else "clear", object))
    bands = [find_band_index(raster, name) if isinstance(name, str) else None for name in names]
    if not bands or None in bands:
        raise InputError(
            f"{raster.name} has {raster.band_count} bands: "
            f"{format_indexed_names(get_band_names(raster))}. Select some by name in `values`, or "
            "as 'b1' for the first, as in pp.Mask(path, values='b1') or --mask PATH=b1."
        )
    flags = raster.replace_fields(bands=tuple(bands))
    find_flags = partial(_find_flagged_pixels, raster.nodata)
    return map_pixel_blocks(flags, find_flags, np.float32), replace(mask, values=1)


def _find_flagged_pixels(nodata: float | None, pixels: PixelBlock) -> np.ndarray:
    """Return 1 where any channel is non-zero, else 0, and NaN where a channel has no data."""
    is_flagged = to_boolean_mask(pixels.values).any(axis=0)
    # In a band of flags, 0 means that the flag is not set.
    is_missing = find_missing_values(pixels.values, nodata or None)
    return (
        is_flagged if is_missing is None else np.where(is_missing.any(axis=0), np.nan, is_flagged)
    )


def _append_masks(
    image: Image, aligned_mask: Image, get_mask_arrays: Callable[[Image], list[ArrayLike]]
) -> Image:
    """Add to each level of ``image`` the arrays of the corresponding level of ``aligned_mask``."""
    files = tuple(dict.fromkeys([*image.files, *aligned_mask.files]))
    finest_level, *coarser_levels = (
        replace(level, masks=(*level.masks, *get_mask_arrays(mask_level)), files=files)
        for level, mask_level in zip(image.levels, aligned_mask.levels, strict=True)
    )
    notes = tuple(dict.fromkeys([*image.notes, *aligned_mask.notes]))
    return replace(finest_level, pyramid=tuple(coarser_levels), notes=notes)


def _map_predicate(array: ArrayLike, predicate: MaskPredicate) -> ArrayLike:
    """Return the lazy boolean array of ``predicate`` applied to ``array``."""
    if is_dask_array(array):
        return cast("da.Array", array).map_blocks(predicate, dtype=bool)
    return MappedArray(array, predicate, bool)
