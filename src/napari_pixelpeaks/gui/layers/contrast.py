"""Estimate contrast limits from a small sample of an image, without reading all of it."""

import itertools

import numpy as np

from napari_pixelpeaks.raster.image import Image

type ContrastLimits = tuple[float, float]

_PATCH_SIDE_PIXELS = 192
_SMALL_PATCH_SIDE_PIXELS = 32
"""Used when only the median over many channels is needed."""
_CLIP_PERCENTILES = (0.2, 99.8)

# The ground range is the distance from the lower contrast limit to `_GROUND_PERCENTILE`.
_GROUND_PERCENTILE = 65
_CLOUD_THRESHOLD_GROUND_RANGES = 10
"""A band whose contrast limits span more ground ranges than this is taken to contain clouds."""
_CLOUDY_SPAN_GROUND_RANGES = 4
"""The number of ground ranges that the contrast limits of such a band are reduced to."""


def estimate_channel_limits(image: Image) -> list[ContrastLimits]:
    """Return the contrast limits of each channel, for display in separate layers."""
    return _estimate_limits(image, _PATCH_SIDE_PIXELS, _is_multispectral_map(image))


def estimate_shared_limits(image: Image) -> ContrastLimits:
    """Return one pair of contrast limits for all channels: the median of their own limits.

    The limits of the brightest channel would leave the other channels black.
    """
    limits = _estimate_limits(image, _SMALL_PATCH_SIDE_PIXELS, _is_multispectral_map(image))
    lower_limit, upper_limit = np.median(limits, axis=0).tolist()
    return lower_limit, upper_limit


def estimate_composite_band_limits(image: Image) -> ContrastLimits:
    """Return the contrast limits of a single-channel ``image`` that is one color of a composite."""
    is_georeferenced = image.geometry.is_georeferenced
    return _estimate_limits(image, _PATCH_SIDE_PIXELS, is_georeferenced)[0]


def _is_multispectral_map(image: Image) -> bool:
    return image.geometry.is_georeferenced and len(image.channels) > 2


def _estimate_limits(image: Image, patch_side: int, may_have_clouds: bool) -> list[ContrastLimits]:
    return [
        _compute_limits(values[np.isfinite(values)], may_have_clouds)
        for values in _sample_patches(image, patch_side)
    ]


def _sample_patches(image: Image, patch_side: int) -> np.ndarray:
    """Read a 3 x 3 grid of patches from the middle plane of the coarsest level.

    Returns a (channels, pixels) array, with NaN where a pixel is masked or has no data.
    """
    level = image.levels[-1]
    middle_plane = [slice(size // 2, size // 2 + 1) for size in level.grid_shape[:2]]
    row_spans, column_spans = (_get_patch_spans(size, patch_side) for size in level.grid_shape[2:])
    patches = []
    for row_span, column_span in itertools.product(row_spans, column_spans):
        values, valid_mask = level.read_window((*middle_plane, row_span, column_span))
        is_invalid = values == image.nodata
        if valid_mask is not None:
            is_invalid = is_invalid | ~valid_mask
        patches.append(np.where(is_invalid, np.nan, values).reshape(len(values), -1))
    return np.hstack(patches)


def _get_patch_spans(axis_size: int, patch_side: int) -> list[slice]:
    """Return the distinct spans that are centered on each third of an axis, within its bounds."""
    starts = {max(0, axis_size * sixths // 6 - patch_side // 2) for sixths in (1, 3, 5)}
    return [slice(start, min(start + patch_side, axis_size)) for start in sorted(starts)]


def _compute_limits(values: np.ndarray, may_have_clouds: bool) -> ContrastLimits:
    """Return percentile contrast limits for the finite ``values`` of one channel."""
    if not values.size:
        return 0, 1
    lower_limit, upper_limit = np.percentile(values, _CLIP_PERCENTILES).tolist()
    if upper_limit == lower_limit:  # Sparse counts, which are almost all zero.
        upper_limit = float(values.max())
    if upper_limit <= lower_limit:
        upper_limit = lower_limit + 1
    if may_have_clouds:
        # Clouds and snow are many times as bright as the ground, and would leave it black.
        ground_range = float(np.percentile(values, _GROUND_PERCENTILE)) - lower_limit
        if 0 < _CLOUD_THRESHOLD_GROUND_RANGES * ground_range < upper_limit - lower_limit:
            upper_limit = lower_limit + _CLOUDY_SPAN_GROUND_RANGES * ground_range
    return lower_limit, upper_limit
