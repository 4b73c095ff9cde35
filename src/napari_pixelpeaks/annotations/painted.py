"""Decode masks and examples that were saved as pictures: in RGB, with transparency, or as JPEG."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple, override

import numpy as np
import numpy.typing as npt

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.execution.map_reduce import map_reduce_pixels
from napari_pixelpeaks.io.atomic import expand_user_path
from napari_pixelpeaks.io.open import PathOrUrl
from napari_pixelpeaks.raster.image import Image, PixelBlock, from_grid_axes
from napari_pixelpeaks.raster.lazy_arrays import LazyArray
from napari_pixelpeaks.raster.metadata import RGBA_BAND_NAMES
from napari_pixelpeaks.raster.windows import GRID_AXES, Window

# A color is the integer 0xRRGGBB.
_TRANSPARENT = -1
_MAX_PALETTE_SIZE = 64
_MAX_HISTOGRAM_SIZE = 4096
_MAX_BLEND_DISTANCE = 2
_MAX_BACKGROUND_DISTANCE = 16
"""A color whose components are all this near to 0, or to 255, counts as black or as white."""
_MAX_THUMBNAIL_PIXEL_COUNT = 1 << 24
_MIN_ANTIALIASED_LEVEL_COUNT = 16
_MAX_ANTIALIASED_FLAT_FRACTION = 0.02
_MIN_JPEG_FOREGROUND_LEVEL = 32
_MAX_JPEG_OTHER_LEVEL_FRACTION = 0.1

type _BlockFunction = Callable[[PixelBlock], np.ndarray]


class _Histogram(NamedTuple):
    """The most frequent pixel values of an image, in ascending order."""

    values: np.ndarray
    counts: np.ndarray
    flat_counts: np.ndarray
    """The number of uniform 2 × 2 blocks. It is 0 for a value that only edges have."""


def is_jpeg_file(source: object) -> bool:
    """Return whether ``source`` is the path of a JPEG file, or of a TIFF with JPEG compression."""
    if not isinstance(source, PathOrUrl):
        return False
    path = expand_user_path(source)
    if path.suffix.lower() in (".tif", ".tiff") and path.is_file():
        import tifffile  # Slow to import.

        with tifffile.TiffFile(path) as tiff:
            return tiff.pages.first.compression == tifffile.COMPRESSION.JPEG
    return path.suffix.lower() in (".jpg", ".jpeg")


def decode_painted_mask(image: Image, has_criterion: bool) -> Image:
    """Return an RGB picture as one channel that is 0 in its background. Other images are unchanged.

    ``has_criterion`` says that the mask has ``values`` or ``bits``, which need gray levels.
    """
    if not _is_rgb(image):
        return image
    image = _select_rgb_bands(image)
    histogram = _compute_histogram(image, _pack_colors)
    if _is_gray(histogram):
        image = image.replace_fields(bands=(0,))
        return image if has_criterion else _threshold_antialiased_mask(image)
    if has_criterion:
        raise InputError(
            f"{image.name} is in color, so it has no `values` or `bits`. Omit them to include "
            "every painted pixel, or save the classes as one band of integers."
        )
    palette = _find_palette(histogram)
    if _TRANSPARENT in histogram.values and (palette is None or len(palette) == 1):
        return map_pixel_blocks(image, _find_opaque_pixels, bool)
    if palette is None:
        raise _make_palette_error(image)
    _, is_white = _classify_background_colors(palette)
    is_foreground = ~_find_background_colors(histogram, palette)
    if is_foreground.all() and _TRANSPARENT not in histogram.values:
        is_foreground = ~is_white
        if is_foreground.all() and len(palette) > 1:
            raise InputError(
                f"{image.name} has {len(palette)} colors, and none is black, white or transparent, "
                "so its background is ambiguous. Save the mask as white on black."
            )
    return map_pixel_blocks(image, partial(_match_nearest_color, palette, is_foreground), bool)


def decode_painted_classes(image: Image) -> tuple[Image, tuple[str, ...]]:
    """Return an RGB picture as the codes 1, 2, … and the "#rrggbb" color of each code.

    The background and anti-aliased edges are 0. An image that is not in color has no colors.
    """
    if not _is_rgb(image):
        return image, ()
    image = _select_rgb_bands(image)
    histogram = _compute_histogram(image, _pack_colors)
    if _is_gray(histogram):
        return image.replace_fields(bands=(0,)), ()
    palette = _find_palette(histogram)
    if palette is None:
        raise _make_palette_error(image)
    if _TRANSPARENT not in histogram.values:
        palette = palette[~_find_background_colors(histogram, palette)]
    codes = map_pixel_blocks(image, partial(_match_exact_color, palette), np.uint8)
    return codes, tuple(f"#{color:06x}" for color in palette)


def map_pixel_blocks(image: Image, function: _BlockFunction, dtype: npt.DTypeLike) -> Image:
    """Return the lazy one-band image of ``function``, which maps a block to a TZYX array."""
    return Image(
        _MappedBlockArray(image, function, dtype),
        image.label_axes,
        image.name,
        masks=image.masks,
        geometry=image.geometry,
        files=image.files,
        layer_transform=image.layer_transform,
    )


class _MappedBlockArray(LazyArray):
    """A function of all channels of ``image``, with its label axes."""

    def __init__(self, image: Image, function: _BlockFunction, dtype: npt.DTypeLike) -> None:
        super().__init__(image.label_shape, dtype)
        self._image = image
        self._function = function

    @override
    def read_window(self, window: Window) -> np.ndarray:
        axes = self._image.label_axes
        slices = dict(zip(axes, window, strict=True))
        pixels = self._image.read_window(tuple(slices.get(axis, slice(0, 1)) for axis in GRID_AXES))
        return from_grid_axes(self._function(pixels).astype(self.dtype, copy=False), axes)


def _is_rgb(image: Image) -> bool:
    has_color_names = image.band_names is None or image.band_names[:3] == RGBA_BAND_NAMES[:3]
    return image.dtype == np.uint8 and image.band_count in (3, 4) and has_color_names


def _select_rgb_bands(image: Image) -> Image:
    """Return ``image`` with three channels, and any fourth band as alpha, whatever its values."""
    alpha = 3 if image.band_count == 4 else None
    return replace(image, bands=(0, 1, 2), alpha=alpha, pyramid=())


def threshold_jpeg_mask(image: Image) -> Image:
    """Restore a mask of two levels, by a threshold at half of its foreground level."""
    values, counts, flat_counts = _compute_histogram(image, _compute_brightness)
    level = values[np.argmax(np.where(values >= values[-1] / 2, counts, 0))]
    is_foreground = np.abs(values - level) <= level / 4
    is_background = values < level / 4
    other_level_count = flat_counts[~is_foreground & ~is_background].sum()
    if (
        level < _MIN_JPEG_FOREGROUND_LEVEL
        or not is_background.any()
        or other_level_count > _MAX_JPEG_OTHER_LEVEL_FRACTION * flat_counts[is_foreground].sum()
    ):
        raise InputError(
            f"{image.name} has JPEG compression, which alters mask values, and is not one bright "
            "level on black. Save the mask as PNG or TIFF."
        )
    return map_pixel_blocks(image, partial(_binarize_brightness, int(level)), np.uint8)


def threshold_thumbnail_mask(image: Image, target: Image) -> Image:
    """Remove the anti-aliasing of a gray picture that is smaller than ``target``, if it has any."""
    height, width = image.grid_shape[2:]
    is_thumbnail = (
        width < target.grid_shape[3]
        and height * width <= _MAX_THUMBNAIL_PIXEL_COUNT
        and image.label_axes == "YX"
        and image.band_count == 1
        and image.dtype == np.uint8
        and not image.geometry.is_georeferenced
    )
    return _threshold_antialiased_mask(image) if is_thumbnail else image


def _threshold_antialiased_mask(image: Image) -> Image:
    """Threshold white on black at half its level, if its other levels occur only at edges."""
    values, _, flat_counts = _compute_histogram(image, _compute_brightness)
    other_level_count = flat_counts[(values > 0) & (values < 255)].sum()
    is_antialiased = (
        not image.nodata
        and len(values) >= _MIN_ANTIALIASED_LEVEL_COUNT
        and other_level_count < _MAX_ANTIALIASED_FLAT_FRACTION * flat_counts[values == 255].sum()
    )
    if not is_antialiased:
        return image
    return map_pixel_blocks(image, partial(_binarize_brightness, 255), np.uint8)


def _compute_brightness(pixels: PixelBlock) -> np.ndarray:
    return np.asarray(pixels.values.max(axis=0) * _find_opaque_pixels(pixels), np.int32)


def _binarize_brightness(level: int, pixels: PixelBlock) -> np.ndarray:
    return np.where(_compute_brightness(pixels) > level / 2, level, 0)


def _pack_colors(pixels: PixelBlock) -> np.ndarray:
    red, green, blue = pixels.values.astype(np.int32)
    return np.where(_find_opaque_pixels(pixels), red << 16 | green << 8 | blue, _TRANSPARENT)


def _unpack_colors(colors: np.ndarray) -> np.ndarray:
    """Return the red, green and blue of ``colors`` along a new last axis."""
    return colors[..., None] >> np.array([16, 8, 0]) & 0xFF


def _find_opaque_pixels(pixels: PixelBlock) -> np.ndarray:
    return np.ones(pixels.values.shape[1:], bool) if pixels.mask is None else pixels.mask


def _match_exact_color(palette: np.ndarray, pixels: PixelBlock) -> np.ndarray:
    """Return the index from 1 of each pixel's color in the sorted ``palette``, or else 0."""
    colors = _pack_colors(pixels)
    return np.where(np.isin(colors, palette), np.searchsorted(palette, colors) + 1, 0)


def _match_nearest_color(
    palette: np.ndarray, is_foreground: np.ndarray, pixels: PixelBlock
) -> np.ndarray:
    """Return whether each pixel is opaque, and nearest to a foreground color of ``palette``."""
    colors, color_indices = np.unique(_pack_colors(pixels), return_inverse=True)
    differences = _unpack_colors(colors)[:, None] - _unpack_colors(palette)
    nearest_indices = np.square(differences).sum(axis=-1).argmin(axis=1)
    return np.asarray((is_foreground[nearest_indices] & (colors != _TRANSPARENT))[color_indices])


def _compute_histogram(image: Image, function: _BlockFunction) -> _Histogram:
    """Count the values of ``function`` over all of ``image``, as a sample would miss strokes."""
    count_tile = partial(_count_tile_values, function)
    return map_reduce_pixels(image, count_tile, _merge_histograms, stage="Reading painted colors")


def _count_tile_values(
    function: _BlockFunction, pixels: PixelBlock, padded_window: Window, tile: Window
) -> _Histogram:
    block = function(pixels)
    corners = block[..., :-1, :-1]
    neighbors = block[..., 1:, :-1], block[..., :-1, 1:], block[..., 1:, 1:]
    is_flat = np.logical_and.reduce([corners == neighbor for neighbor in neighbors])
    values, counts = np.unique(block, return_counts=True)
    flat_counts = np.bincount(np.searchsorted(values, corners[is_flat]), minlength=len(values))
    return _merge_histograms(_Histogram(values, counts, flat_counts))


def _merge_histograms(*histograms: _Histogram) -> _Histogram:
    all_values, all_counts, all_flat_counts = map(np.concatenate, zip(*histograms, strict=True))
    values, indices = np.unique(all_values, return_inverse=True)
    counts, flat_counts = np.bincount(indices, all_counts), np.bincount(indices, all_flat_counts)
    selected_indices = np.sort(np.argsort(-counts, kind="stable")[:_MAX_HISTOGRAM_SIZE])
    return _Histogram(
        values[selected_indices], counts[selected_indices], flat_counts[selected_indices]
    )


def _is_gray(histogram: _Histogram) -> bool:
    """Return whether the gray levels are the values. Black paint on transparency has none."""
    colors = histogram.values[histogram.values != _TRANSPARENT]
    return not np.ptp(_unpack_colors(colors), axis=-1).any() and (
        _TRANSPARENT not in histogram.values or bool(colors.any())
    )


def _find_palette(histogram: _Histogram) -> np.ndarray | None:
    """Return the sorted opaque colors that were painted, or None if there are too many."""
    is_opaque = histogram.values != _TRANSPARENT
    palette, is_flat = histogram.values[is_opaque], histogram.flat_counts[is_opaque] > 0
    # Without anti-aliasing, a color that fills no 2 × 2 block is a thin stroke.
    if is_flat.sum() <= _MAX_PALETTE_SIZE and _has_blends(palette[~is_flat], palette[is_flat]):
        if histogram.counts[is_opaque][is_flat].sum() < histogram.counts[is_opaque].sum() / 2:
            return None
        palette = palette[is_flat]
    return palette if len(palette) <= _MAX_PALETTE_SIZE else None


def _has_blends(colors: np.ndarray, flat_colors: np.ndarray) -> bool:
    """Return whether any of ``colors`` is a mixture of two ``flat_colors``."""
    points = _unpack_colors(colors)
    for start, stop in itertools.combinations(_unpack_colors(flat_colors), 2):
        direction = stop - start
        weights = ((points - start) @ direction / (direction @ direction)).clip(0, 1)
        distances = np.abs(points - start - weights[:, None] * direction).max(axis=1)
        if (distances <= _MAX_BLEND_DISTANCE).any():
            return True
    return False


def _find_background_colors(histogram: _Histogram, palette: np.ndarray) -> np.ndarray:
    """Return a mask of the black in ``palette``, or with no black, of its most frequent white."""
    is_black, is_white = _classify_background_colors(palette)
    is_dominant = palette == histogram.values[histogram.counts.argmax()]
    return is_black if is_black.any() else is_white & is_dominant


def _classify_background_colors(palette: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of the darkest color if it is black, and of the colors that are white."""
    components = _unpack_colors(palette)
    brightness = components.max(axis=1)
    is_black = brightness == brightness.min(initial=_MAX_BACKGROUND_DISTANCE)
    return is_black, components.min(axis=1) >= 255 - _MAX_BACKGROUND_DISTANCE


def _make_palette_error(image: Image) -> InputError:
    return InputError(
        f"{image.name} has {len(image.channels)} channels, and is not painted in up to "
        f"{_MAX_PALETTE_SIZE} flat colors. Save the annotation alone, without the image under it."
    )
