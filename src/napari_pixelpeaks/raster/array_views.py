"""Lazy views of other arrays. Each reads its source only when a window is requested."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, cast, override

import numpy as np
import numpy.typing as npt

from napari_pixelpeaks.raster.image import (
    ArrayLike,
    Image,
    get_chunk_shape,
    is_dask_array,
    read_window,
    to_boolean_mask,
)
from napari_pixelpeaks.raster.lazy_arrays import LazyArray
from napari_pixelpeaks.raster.nodata import find_missing_values
from napari_pixelpeaks.raster.windows import Window, get_window_shape

if TYPE_CHECKING:
    import dask.array as da

MAX_SOURCE_PIXELS = 1 << 24
"""The largest source window that a resampling view reads at once, which bounds its memory."""


def transpose_axes(source: ArrayLike, source_axes: str, axes: str) -> ArrayLike:
    """View `source` with `axes`, which may reorder its axes, and add or drop axes of size 1."""
    if source_axes == axes:
        return source
    order = [source_axes.index(axis) if axis in source_axes else None for axis in axes]
    if not is_dask_array(source):
        return TransposedArray(source, order)
    common_axes = [axis for axis in source_axes if axis in axes]
    squeezed = source[tuple(slice(None) if axis in axes else 0 for axis in source_axes)]
    ordered = squeezed.transpose([common_axes.index(axis) for axis in axes if axis in common_axes])
    return ordered[tuple(np.newaxis if axis is None else slice(None) for axis in order)]


def select_band(image: Image, band: int) -> ArrayLike:
    """View one stored band of `image`, without the channel axis."""
    if image.band_count == 1:
        return transpose_axes(image.data, image.axes, image.label_axes)
    order = [image.axes.index(axis) for axis in image.label_axes]
    return TransposedArray(image.data, order, {image.axes.index("C"): band})


def get_validity_masks(image: Image) -> tuple[ArrayLike, ...]:
    """Return every array whose zeros exclude pixels: the masks and the alpha band."""
    return image.masks if image.alpha is None else (*image.masks, select_band(image, image.alpha))


def invert_mask_intersection(*masks: ArrayLike) -> ArrayLike:
    """Return a lazy boolean array that is true where any of the equally shaped `masks` is 0."""
    if len(masks) == 1 and is_dask_array(masks[0]):
        return ~cast("da.Array", masks[0]).map_blocks(to_boolean_mask, dtype=bool)
    return _InvertedIntersectionArray(masks)


def read_window_in_halves(
    read_half: Callable[[Window], np.ndarray], window: Window, axis: int
) -> np.ndarray:
    """Bisect `window` along `axis`, read each half with `read_half`, and concatenate them."""
    span = window[axis]
    midpoint = (span.start + span.stop) // 2
    halves = [
        read_half((*window[:axis], half_span, *window[axis + 1 :]))
        for half_span in (slice(span.start, midpoint), slice(midpoint, span.stop))
    ]
    return np.concatenate(halves, axis)


class TransposedArray(LazyArray):
    """`source` with its axes in a new `order`, in which None inserts an axis of size 1.

    An axis that `order` omits is fixed at its index in `fixed_indices`, by default 0.
    """

    def __init__(
        self,
        source: ArrayLike,
        order: Sequence[int | None],
        fixed_indices: Mapping[int, int] | None = None,
    ):
        def reorder_sizes(sizes: Sequence[int]) -> list[int]:
            return [1 if axis is None else sizes[axis] for axis in order]

        chunks = get_chunk_shape(source)
        super().__init__(
            reorder_sizes(source.shape), source.dtype, reorder_sizes(chunks) if chunks else None
        )
        self.source = source
        self._order = tuple(order)
        dropped_axes = [axis for axis in range(len(source.shape)) if axis not in order]
        self._fixed_indices = {axis: (fixed_indices or {}).get(axis, 0) for axis in dropped_axes}

    @override
    def read_window(self, window: Window) -> np.ndarray:
        # The keys are source axes, in the order of the output.
        spans = {
            axis: span for axis, span in zip(self._order, window, strict=True) if axis is not None
        }
        spans |= {axis: slice(index, index + 1) for axis, index in self._fixed_indices.items()}
        block = read_window(self.source, tuple(spans[axis] for axis in sorted(spans)))
        return block.transpose(list(spans)).reshape(get_window_shape(window))


class ConcatenatedArray(LazyArray):
    """The concatenation of `arrays` along their first axis."""

    def __init__(self, arrays: Sequence[ArrayLike]):
        self._arrays = tuple(arrays)
        self._offsets = np.cumsum([0, *(array.shape[0] for array in arrays)]).tolist()
        chunk_shapes = list(filter(None, map(get_chunk_shape, arrays)))
        super().__init__(
            (self._offsets[-1], *arrays[0].shape[1:]),
            np.result_type(*{array.dtype for array in arrays}),
            np.max(chunk_shapes, axis=0).tolist() if chunk_shapes else None,
        )

    @override
    def read_window(self, window: Window) -> np.ndarray:
        span, *trailing_spans = window
        blocks = []
        for array, offset in zip(self._arrays, self._offsets, strict=False):
            if offset < span.stop and offset + array.shape[0] > span.start:
                local_span = slice(max(span.start - offset, 0), span.stop - offset)
                blocks.append(read_window(array, (local_span, *trailing_spans)))
        # A block of a masked array is promoted to float, to hold NaN.
        dtype = np.result_type(self.dtype, *{block.dtype for block in blocks})
        return np.concatenate(blocks, dtype=dtype)


class MappedArray(LazyArray):
    """An elementwise `function` of `source`, whose values have `dtype`."""

    def __init__(
        self, source: ArrayLike, function: Callable[[np.ndarray], np.ndarray], dtype: npt.DTypeLike
    ):
        super().__init__(source.shape, dtype, get_chunk_shape(source))
        self._source = source
        self._function = function

    @override
    def read_window(self, window: Window) -> np.ndarray:
        return self._function(read_window(self._source, window))


class AnyReductionArray(LazyArray):
    """The logical OR of the mask `source` along `axis`."""

    def __init__(self, source: ArrayLike, axis: int):
        super().__init__(source.shape[:axis] + source.shape[axis + 1 :], bool)
        self._source = source
        self._axis = axis

    @override
    def read_window(self, window: Window) -> np.ndarray:
        full_span = slice(0, self._source.shape[self._axis])
        block = read_window(self._source, (*window[: self._axis], full_span, *window[self._axis :]))
        return np.asarray(to_boolean_mask(block).any(self._axis))


class PaletteArray(LazyArray):
    """The colors of `indices` in a (channels, entries) `palette`, with the channels first."""

    def __init__(self, indices: ArrayLike, palette: np.ndarray):
        index_chunks = get_chunk_shape(indices)
        channel_count = len(palette)
        chunks = (channel_count, *index_chunks) if index_chunks else None
        super().__init__((channel_count, *indices.shape), palette.dtype, chunks)
        self.indices = indices
        self._palette = palette

    @override
    def read_window(self, window: Window) -> np.ndarray:
        indices = read_window(self.indices, window[1:])
        return self._palette[window[0]].take(indices, axis=1, mode="clip")


class CalibratedArray(LazyArray):
    """``raw_array * scale + offset`` as floats, with NaN where `raw_array` is `nodata`.

    Each of `scale`, `offset` and `nodata` is a scalar, or an array over the leading axes.
    """

    def __init__(
        self,
        raw_array: ArrayLike,
        scale: npt.ArrayLike,
        offset: npt.ArrayLike,
        nodata: npt.ArrayLike | None,
    ):
        dtype = np.result_type(raw_array.dtype, np.float32)
        super().__init__(raw_array.shape, dtype, get_chunk_shape(raw_array))
        self.raw_array = raw_array
        self.scale = scale
        self.offset = offset
        self.nodata = nodata

    @override
    def read_window(self, window: Window) -> np.ndarray:
        return self.apply_calibration(read_window(self.raw_array, window), window)

    def apply_calibration(self, raw_values: np.ndarray, window: Window) -> np.ndarray:
        """Calibrate `raw_values`, which were read from `window` of `raw_array`."""

        def slice_parameter(parameter: npt.ArrayLike | None, dtype: npt.DTypeLike) -> np.ndarray:
            array = np.asarray(parameter, dtype)
            return np.asarray(array[window[: array.ndim]])

        def broadcast_parameter(parameter: npt.ArrayLike) -> np.ndarray:
            array = slice_parameter(parameter, self.dtype)
            return array.reshape(array.shape + (1,) * (self.ndim - array.ndim))

        values = raw_values.astype(self.dtype)
        for leading_index, nodata in np.ndenumerate(slice_parameter(self.nodata, float)):
            is_missing = find_missing_values(raw_values[leading_index], nodata)
            if is_missing is not None:
                values[leading_index][is_missing] = np.nan
        values *= broadcast_parameter(self.scale)
        values += broadcast_parameter(self.offset)
        return values


class AxisSampling(NamedTuple):
    """The mapping of one axis: target position ``p`` is source position ``p * step + start``.

    Positions are in pixels, measured from the outer edge of the first pixel.
    """

    step: float = 1.0
    start: float = 0.0

    def compute_source_indices(self, span: slice) -> np.ndarray:
        """Return the index of the source pixel under the center of each target pixel in `span`."""
        centers = (np.arange(span.start, span.stop) + 0.5) * self.step + self.start
        return np.floor(centers).astype(np.intp)


class ResampledArray(LazyArray):
    """`source` resampled to `shape` by nearest neighbor, axis by axis. Pixels outside it are 0.

    A read is bisected while it needs more than `max_source_pixels`, and more than it returns.
    """

    def __init__(
        self,
        source: ArrayLike,
        shape: Sequence[int],
        samplings: Sequence[AxisSampling],
        *,
        max_source_pixels: int = MAX_SOURCE_PIXELS,
    ):
        self._source = source
        self._samplings = tuple(samplings)
        self._max_source_pixels = max_source_pixels
        chunks = get_chunk_shape(source)
        if chunks:
            chunks = tuple(
                math.ceil(chunk_size / abs(sampling.step)) if size > 1 else 1
                for chunk_size, size, sampling in zip(chunks, source.shape, samplings, strict=True)
            )
        super().__init__(shape, source.dtype, chunks)

    @override
    def read_window(self, window: Window) -> np.ndarray:
        indices = [
            sampling.compute_source_indices(span)
            for sampling, span in zip(self._samplings, window, strict=True)
        ]
        clipped_indices = [
            index.clip(0, size - 1) for index, size in zip(indices, self._source.shape, strict=True)
        ]
        source_window = tuple(
            slice(int(index.min()), int(index.max()) + 1) for index in clipped_indices
        )
        source_shape = get_window_shape(source_window)
        max_pixel_count = max(self._max_source_pixels, math.prod(get_window_shape(window)))
        if math.prod(source_shape) > max_pixel_count:
            return read_window_in_halves(self.read_window, window, int(np.argmax(source_shape)))

        values = read_window(self._source, source_window)
        for axis, span in enumerate(source_window):
            if np.array_equal(indices[axis], np.arange(span.start, span.stop)):
                continue
            values = values.take(clipped_indices[axis] - span.start, axis)
            is_outside = clipped_indices[axis] != indices[axis]
            values[(slice(None),) * axis + (is_outside,)] = 0
        return values


class _InvertedIntersectionArray(LazyArray):
    """The logical NAND of `masks`."""

    def __init__(self, masks: Sequence[ArrayLike]):
        super().__init__(masks[0].shape, bool, get_chunk_shape(masks[0]))
        self._masks = masks

    @override
    def read_window(self, window: Window) -> np.ndarray:
        return ~np.all([to_boolean_mask(read_window(mask, window)) for mask in self._masks], axis=0)
