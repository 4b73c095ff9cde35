"""Restriction of an image to a bounding box of rows and columns, in the same world coordinates."""

from dataclasses import replace
from typing import Any, override

import numpy as np

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.raster.array_views import AxisSampling, ResampledArray
from napari_pixelpeaks.raster.image import (
    ArrayLike,
    Image,
    get_chunk_shape,
    is_dask_array,
    read_window,
)
from napari_pixelpeaks.raster.lazy_arrays import LazyArray
from napari_pixelpeaks.raster.windows import (
    Window,
    get_window_origin,
    get_window_shape,
    intersect_windows,
    is_empty_window,
    make_full_window,
    to_relative_window,
)


class BoundedArray(LazyArray):
    """`source` inside a YX `bounding_box`, and 0 outside it, where nothing is read."""

    def __init__(self, source: ArrayLike, axes: str, bounding_box: Window):
        super().__init__(source.shape, source.dtype, get_chunk_shape(source))
        self._source = source
        self.bounding_box = bounding_box
        spans = dict(zip(axes, make_full_window(self.shape), strict=True))
        spans["Y"], spans["X"] = bounding_box
        self._interior = tuple(spans.values())

    @override
    def read_window(self, window: Window) -> np.ndarray:
        intersection = intersect_windows(window, self._interior)
        if is_empty_window(intersection):
            return np.zeros(get_window_shape(window), self.dtype)
        values = read_window(self._source, intersection)
        if intersection == window:
            return values
        padded_values = np.zeros(get_window_shape(window), values.dtype)
        padded_values[to_relative_window(intersection, window)] = values
        return padded_values


def get_known_bounding_box(image: Image) -> Window:
    """Return the YX window outside which the masks are known, without any read, to be 0."""
    bounding_box = make_full_window(image.grid_shape[2:])
    for mask in image.masks:
        if isinstance(mask, BoundedArray):
            bounding_box = intersect_windows(bounding_box, mask.bounding_box)
    if is_empty_window(bounding_box):
        raise InputError(f"The masks of {image.name} do not overlap. Check their coordinates.")
    return bounding_box


def clip_to_mask_bounds(image: Image) -> Image:
    """Return an image of the same shape that decodes no chunk outside `get_known_bounding_box`."""
    bounding_box = get_known_bounding_box(image)
    is_unbounded = bounding_box == make_full_window(image.grid_shape[2:])
    if is_unbounded or is_dask_array(image.data) or not get_chunk_shape(image.data):
        return image

    def clip_level(level: Image) -> Image:
        scale = np.divide(level.grid_shape[2:], image.grid_shape[2:])
        starts = (scale * get_window_origin(bounding_box)).astype(int)
        stops = np.ceil(scale * [span.stop for span in bounding_box]).astype(int)
        level_box = tuple(map(slice, starts.tolist(), stops.tolist(), strict=True))
        return replace(level, data=BoundedArray(level.data, level.axes, level_box))

    return image.map_levels(clip_level)


def crop_image(image: Image, bounding_box: Window) -> Image:
    """Crop every pyramid level to a YX `bounding_box`, which is in full-resolution pixels."""
    if bounding_box == make_full_window(image.grid_shape[2:]):
        return image
    origin = get_window_origin(bounding_box)

    def crop_level(level: Image) -> Image:
        scale = np.divide(level.grid_shape[2:], image.grid_shape[2:])
        starts, sizes = scale * origin, scale * get_window_shape(bounding_box)
        return replace(
            level,
            data=_crop_array(level.data, level.axes, starts, sizes),
            masks=tuple(_crop_array(mask, level.label_axes, starts, sizes) for mask in level.masks),
            layer_transform=_shift_layer_transform(image, origin),
        )

    cropped = image.map_levels(crop_level).with_geometry(image.geometry.shift_origin(*origin))
    row_offset, column_offset = np.add(image.crop_offset, origin).tolist()
    return replace(
        cropped,
        crop_offset=(row_offset, column_offset),
        uncropped_shape=image.uncropped_shape or image.grid_shape[2:],
    )


def _crop_array(array: ArrayLike, axes: str, starts: np.ndarray, sizes: np.ndarray) -> ArrayLike:
    """Crop Y and X to `starts` and `sizes`.

    On a coarse level these are fractional, so the array is resampled to span the same extent.
    """
    shape = list(array.shape)
    samplings = [AxisSampling()] * len(axes)
    for axis, start, size in zip(map(axes.index, "YX"), starts, sizes, strict=True):
        shape[axis] = max(1, round(size))
        samplings[axis] = AxisSampling(size / shape[axis], start)
    supports_views = is_dask_array(array) or isinstance(array, np.ndarray)
    if not supports_views or any(sampling.step != 1 for sampling in samplings):
        return ResampledArray(array, shape, samplings)
    offsets = [int(sampling.start + 0.5) for sampling in samplings]
    return array[tuple(map(slice, offsets, np.add(offsets, shape).tolist(), strict=True))]


def _shift_layer_transform(image: Image, origin: tuple[int, ...]) -> dict[str, Any] | None:
    """Return the napari layer transform of a crop that starts at (row, column) `origin`."""
    keywords = image.layer_transform
    if keywords is None:
        return None
    starts = dict(zip("YX", origin, strict=True))
    pixel_offset = np.array([starts.get(axis, 0) for axis in image.label_axes])
    identity = np.eye(len(pixel_offset))
    linear_matrix = keywords.get("rotate", identity) @ keywords.get("shear", identity)
    world_offset = linear_matrix @ (pixel_offset * keywords.get("scale", 1))
    return {**keywords, "translate": tuple((world_offset + keywords.get("translate", 0)).tolist())}
