"""`Patch`, a batch of pixel windows with their halos, and the no-data rules for its pixels.

A patch goes through three steps. It starts *unresolved*: its valid mask reflects only the image's
masks, because which pixels lack data depends on which channels are selected. `resolve_nodata` then
excludes or imputes the incomplete pixels, and `normalize_patch` corrects the intensities.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from napari_pixelpeaks.raster.channel_gaps import is_nodata_ambiguous
from napari_pixelpeaks.raster.image import Image, PixelBlock
from napari_pixelpeaks.raster.imputation import impute_conditional_means
from napari_pixelpeaks.raster.imputer import Imputer
from napari_pixelpeaks.raster.nodata import find_missing_values
from napari_pixelpeaks.raster.normalization import copy_as_float
from napari_pixelpeaks.raster.windows import (
    Window,
    expand_window,
    get_window_origin,
    get_window_shape,
    make_full_window,
    subdivide_window,
    to_relative_window,
)

_STRIP_TO_HALO_RATIOS = (16, 8, 4, 2)
"""Candidates for a strip's minimum extent in halo widths, best first. A thin strip would consist
mostly of halo."""
_MAX_STRIP_OVERSIZE_FACTOR = 4
"""A ratio is skipped if the strip and its halo would exceed the target size by this factor."""
_VALUES_PER_IMPUTATION_BATCH = 1 << 18
"""Limits memory, as imputation needs several float64 temporaries per value."""
_MIN_CHANNELS_FOR_UFUNC_REDUCE = 16
"""NumPy reduces a shorter innermost axis more slowly than a loop over its elements."""


class Patch(NamedTuple):
    """A batch of B windows of equal shape: consecutive frames, or the windows of a sample."""

    values: np.ndarray
    """(C, B, Z, Y, X)."""
    valid_mask: np.ndarray | None
    """(B, Z, Y, X), or None if every pixel is valid."""
    core_window: Window
    """The requested pixels, as slices along BZYX. The other pixels are the halo."""
    origins: np.ndarray
    """(B, 3): the ZYX image coordinates of the first pixel of each window."""
    image: Image
    """The source image, for its metadata and preprocessing."""
    frame_indices: np.ndarray
    """(B,): the T coordinate of each window."""
    imputed_mask: np.ndarray | None = None
    """(C, B, Z, Y, X): True for imputed values, or None if there are none."""


# Splitting and cropping


def extract_patch(
    image: Image, pixels: PixelBlock, padded_window: Window, window: Window, halo: Sequence[int]
) -> Patch:
    """Return an unresolved view of `window`, with as much of its `halo` as `pixels` contains.

    `pixels` holds `padded_window` of `image`, which must contain `window`. All are TZYX.
    """
    patch_window = expand_window(window, halo, padded_window)
    source_window = to_relative_window(patch_window, padded_window)
    frame_indices = np.arange(patch_window[0].start, patch_window[0].stop)
    return Patch(
        values=pixels.values[:, *source_window],
        valid_mask=None if pixels.mask is None else pixels.mask[source_window],
        core_window=to_relative_window(window, patch_window),
        origins=np.full((len(frame_indices), 3), get_window_origin(patch_window)[1:]),
        image=image,
        frame_indices=frame_indices,
    )


def iter_strips(
    image: Image,
    pixels: PixelBlock,
    padded_window: Window,
    window: Window,
    halo: Sequence[int],
    pixel_count: int,
) -> Iterator[tuple[Window, Patch]]:
    """Split `window` into patches of about `pixel_count` pixels, to fit in the CPU cache.

    The other arguments are those of `extract_patch`. Yields ``(core, patch)`` pairs, in which
    ``core`` is the patch's core relative to `window`, and the patch's no-data is resolved.
    """
    strips = iter_masked_strips(image, pixels, padded_window, window, halo, pixel_count)
    for relative_window, patch in strips:
        yield relative_window, resolve_nodata(patch, image.preprocessing.imputer)


def iter_masked_strips(
    image: Image,
    pixels: PixelBlock,
    padded_window: Window,
    window: Window,
    halo: Sequence[int],
    pixel_count: int,
) -> Iterator[tuple[Window, Patch]]:
    """Yield the same strips as `iter_strips`, but unresolved."""
    strip_shape = _compute_strip_shape(get_window_shape(window), halo, pixel_count)
    for strip in subdivide_window(window, strip_shape):
        patch = extract_patch(image, pixels, padded_window, strip, halo)
        yield to_relative_window(strip, window), patch


def _compute_strip_shape(
    window_shape: Sequence[int], halo: Sequence[int], pixel_count: int
) -> tuple[int, ...]:
    """Return a TZYX strip shape of about `pixel_count` pixels, extended along X first."""
    frame_count, plane_count, row_count, column_count = window_shape
    sizes_and_radii = list(zip(window_shape[1:], halo[1:], strict=True))
    for ratio in _STRIP_TO_HALO_RATIOS:
        min_shape = [min(size, max(1, ratio * radius)) for size, radius in sizes_and_radii]
        padded_shape = [size + 2 * radius for size, radius in zip(min_shape, halo[1:], strict=True)]
        if math.prod(padded_shape) <= _MAX_STRIP_OVERSIZE_FACTOR * pixel_count:
            break
    depth, height, width = min_shape
    width = _compute_even_split_length(column_count, max(width, pixel_count // (height * depth)))
    height = _compute_even_split_length(row_count, max(height, pixel_count // (width * depth)))
    depth = min(plane_count, max(depth, pixel_count // (width * height)))
    duration = min(frame_count, max(1, pixel_count // (width * height * depth)))
    return duration, depth, height, width


def _compute_even_split_length(total_length: int, target_length: int) -> int:
    """Return a length near `target_length` that splits `total_length` into nearly equal spans."""
    span_count = max(1, round(total_length / target_length))
    return math.ceil(total_length / span_count)


def iter_patch_batches(patch: Patch, pixel_count: int) -> Iterator[Patch]:
    """Split `patch` along its batch axis into patches of about `pixel_count` pixels."""
    batch_size = max(1, pixel_count // math.prod(patch.values.shape[2:]))
    for start in range(0, len(patch.origins), batch_size):
        batch = slice(start, start + batch_size)
        origins = patch.origins[batch]
        yield Patch(
            values=patch.values[:, batch],
            valid_mask=None if patch.valid_mask is None else patch.valid_mask[batch],
            core_window=(slice(0, len(origins)), *patch.core_window[1:]),
            origins=origins,
            image=patch.image,
            frame_indices=patch.frame_indices[batch],
            imputed_mask=None if patch.imputed_mask is None else patch.imputed_mask[:, batch],
        )


def crop_patch(patch: Patch, halo: Sequence[int]) -> Patch:
    """Return a view of `patch` with at most `halo` pixels around its core, along BZYX."""
    window = expand_window(patch.core_window, halo, make_full_window(patch.values.shape[1:]))
    return Patch(
        values=patch.values[:, *window],
        valid_mask=None if patch.valid_mask is None else patch.valid_mask[window],
        core_window=to_relative_window(patch.core_window, window),
        origins=patch.origins[window[0]] + get_window_origin(window)[1:],
        image=patch.image,
        frame_indices=patch.frame_indices[window[0]],
        imputed_mask=None if patch.imputed_mask is None else patch.imputed_mask[:, *window],
    )


def select_patch_channels(patch: Patch, channels: Sequence[int]) -> Patch:
    """Return an unresolved `patch` with only `channels`, which must be in increasing order."""
    if len(channels) == len(patch.values):
        return patch
    return patch._replace(values=patch.values[list(channels)])


# Preprocessing


def resolve_nodata(patch: Patch, imputer: Imputer | None) -> Patch:
    """Account for the missing values of an unresolved `patch`.

    With an `imputer`, a pixel is valid if it has any channel, and its other channels are imputed.
    Without one, a valid pixel needs every channel.
    """
    pixels = PixelBlock(patch.values, patch.valid_mask)
    if imputer is None:
        return patch._replace(valid_mask=compute_valid_mask(pixels, patch.image))
    valid_mask = compute_any_channel_mask(pixels, patch.image.nodata)
    return _impute_patch(patch._replace(valid_mask=valid_mask), imputer)


def select_channels_and_resolve_nodata(patch: Patch, channels: Sequence[int]) -> Patch:
    """Select `channels` of an unresolved `patch`, and resolve it with its image's imputer."""
    imputer = patch.image.preprocessing.imputer
    return resolve_nodata(select_patch_channels(patch, channels), imputer)


def _impute_patch(patch: Patch, imputer: Imputer) -> Patch:
    """Impute the missing channels of the valid pixels, in a copy with the same dtype."""
    is_missing = find_channel_gaps(patch.values, patch.image)
    if is_missing is None:
        return patch
    needs_imputation = is_missing.any(axis=0)
    if patch.valid_mask is not None:
        needs_imputation &= patch.valid_mask
    pixel_indices = np.flatnonzero(needs_imputation)

    values = patch.values.copy("C")
    channel_count = len(values)
    flat_values = values.reshape(channel_count, -1)
    flat_is_missing = is_missing.reshape(channel_count, -1)
    batch_count = 1 + len(pixel_indices) * channel_count // _VALUES_PER_IMPUTATION_BATCH
    for batch in np.array_split(pixel_indices, batch_count):
        rows = np.where(flat_is_missing[:, batch], np.nan, flat_values[:, batch].astype(float)).T
        flat_values[:, batch] = impute_conditional_means(imputer, rows).T
    return patch._replace(values=values, imputed_mask=is_missing)


def normalize_patch(patch: Patch) -> Patch:
    """Apply the intensity normalization of the patch's image.

    The values become floats if the image has a normalization or an imputer. Otherwise they keep
    the source's dtype and memory layout.
    """
    if patch.image.preprocessing.is_identity:
        return patch
    normalization = patch.image.preprocessing.normalization
    if normalization is None:
        return patch._replace(values=copy_as_float(patch.values))
    plane_indices = patch.origins[:, :1] + np.arange(patch.values.shape[2])
    # A pyramid level may have fewer planes than the image that the normalization was fitted to.
    plane_indices = plane_indices * normalization.gains.shape[2] // patch.image.grid_shape[1]
    values = normalization.normalize_values(
        patch.values, patch.frame_indices[:, None, None, None], plane_indices[..., None, None]
    )
    return patch._replace(values=values)


# Valid pixels


def compute_core_mask(patch: Patch) -> np.ndarray:
    """Return a (B, Z, Y, X) mask of the valid pixels in the core of `patch`."""
    mask = np.zeros(patch.values.shape[1:], bool)
    mask[patch.core_window] = (
        True if patch.valid_mask is None else patch.valid_mask[patch.core_window]
    )
    return mask


def compute_channel_ranges(patches: Sequence[Patch]) -> np.ndarray:
    """Return the (channels, 2) minimum and maximum of the core pixels, ignoring missing values.

    A channel without data has the range ``(inf, -inf)``.
    """
    ranges = np.tile([np.inf, -np.inf], (len(patches[0].values), 1))
    for patch in patches:
        core_indices = np.flatnonzero(compute_core_mask(patch))
        for channel_values, bounds in zip(patch.values, ranges, strict=True):
            values = channel_values.take(core_indices)
            is_missing = find_missing_values(values, patch.image.nodata)
            if is_missing is not None:
                values = values[~is_missing]
            if values.size:
                bounds[:] = min(bounds[0], values.min()), max(bounds[1], values.max())
    return ranges


def find_channel_gaps(values: np.ndarray, image: Image) -> np.ndarray | None:
    """Return a mask of the individually missing `values` of `image`, or None if there are none."""
    return None if is_nodata_ambiguous(image) else find_missing_values(values, image.nodata)


def compute_valid_mask(pixels: PixelBlock, image: Image) -> np.ndarray | None:
    """Return a mask of the unmasked `pixels` with data in every channel, or None for all pixels."""
    if is_nodata_ambiguous(image):
        return compute_any_channel_mask(pixels, image.nodata)
    return _exclude_missing_pixels(pixels, image.nodata, np.logical_or)


def compute_any_channel_mask(pixels: PixelBlock, nodata: float | None) -> np.ndarray | None:
    """Return a mask of the unmasked `pixels` with data in any channel, or None for all pixels."""
    return _exclude_missing_pixels(pixels, nodata, np.logical_and)


def _exclude_missing_pixels(
    pixels: PixelBlock, nodata: float | None, reduction: np.ufunc
) -> np.ndarray | None:
    """Return ``pixels.mask`` minus the pixels whose missing flags `reduction` reduces to True."""
    is_missing = find_missing_values(pixels.values, nodata)
    if is_missing is None:
        return pixels.mask
    has_data = ~_reduce_channels(reduction, is_missing)
    return has_data if pixels.mask is None else has_data & pixels.mask


def _reduce_channels(reduction: np.ufunc, flags: np.ndarray) -> np.ndarray:
    """Return ``reduction.reduce(flags, axis=0)``, with a fast path for interleaved channels."""
    is_interleaved = flags.strides[0] == 1
    if is_interleaved and 1 < len(flags) < _MIN_CHANNELS_FOR_UFUNC_REDUCE:
        result = flags[0].copy()
        for channel_flags in flags[1:]:
            reduction(result, channel_flags, out=result)
        return result
    return reduction.reduce(flags, axis=0)
