"""Cache the decoded chunks of a file on disk, so that later passes need not decode them again.

Every `LazyArray` with costly chunks has a `DecodedChunkCache`, and every read uses what it holds.
Only a read through a `CachingArray` adds to it. A pass over the full image reads that way, whereas
a preview or a sparse sample, which would fill the disk for no gain, does not.
"""

import contextvars
import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from napari_pixelpeaks.raster.image import ArrayLike, Image, get_chunk_shape
from napari_pixelpeaks.raster.spill import BlockCache, get_spill_capacity
from napari_pixelpeaks.raster.windows import (
    Window,
    get_window_shape,
    intersect_windows,
    make_full_window,
    to_relative_window,
)

_NOT_CACHED = 0

_is_caching_read = contextvars.ContextVar("is_caching_read", default=False)
"""True in a thread for the duration of `CachingArray.__getitem__`.

This is an implicit argument of ``array[window]``. Any number of views (crops, band math, mosaics)
may lie between a `CachingArray` and the files, and indexing has no parameter to pass through them.
"""


def fits_in_disk_cache(image: Image) -> bool:
    """Return whether ``image`` is chunked, and all that a pass decodes would fit in the cache.

    Caching only a part of a larger image is not worth the writes.
    """
    chunk_shape = get_chunk_shape(image.data)
    if chunk_shape is None:
        return False
    bands_per_chunk = chunk_shape[image.axes.index("C")] if "C" in image.axes else 1
    first_chunk = min(image.channels) // bands_per_chunk
    last_chunk = max(image.channels) // bands_per_chunk
    band_count = min(image.band_count, bands_per_chunk * (last_chunk - first_chunk + 1))
    return math.prod(image.grid_shape) * band_count * image.dtype.itemsize <= get_spill_capacity()


class CachingArray:
    """A view of ``array`` whose reads make the files beneath it cache the chunks they decode."""

    def __init__(self, array: ArrayLike) -> None:
        self._array = array
        self.shape = array.shape
        self.dtype = array.dtype
        self.chunks = get_chunk_shape(array)

    def __getitem__(self, window: Window) -> np.ndarray:
        with _is_caching_read.set(True):
            return self._array[window]


class DecodedChunkCache:
    """The decoded chunks of one array of ``shape``.

    Chunks that were decoded in one read are stored as one block, so a tile that is read again is a
    view of that block.
    """

    def __init__(self, shape: Sequence[int], chunk_shape: Sequence[int]) -> None:
        self._bounds = make_full_window(shape)
        self._chunk_shape = tuple(chunk_shape)
        self._blocks = BlockCache[int]()
        self._block_windows: dict[int, Window] = {}
        self._id_counter = itertools.count(_NOT_CACHED + 1)
        chunk_counts = get_window_shape(self._to_chunk_window(self._bounds))
        self._block_id_by_chunk = np.zeros(chunk_counts, np.int64)

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        """Unpickle as None, since a copy of the `BlockCache` would leave nothing to index."""
        return type(None), ()

    def has_cached_chunks(self, window: Window) -> bool:
        if self._blocks.is_empty:
            return False
        return bool(self._block_id_by_chunk[self._to_chunk_window(window)].any())

    def read_window(self, window: Window, decode: Callable[[Window], np.ndarray]) -> np.ndarray:
        """Return the values of ``window``, calling ``decode`` only for uncached chunks."""
        subwindows = list(self._split_by_block(window))
        if len(subwindows) == 1:
            return self._read_subwindow(*subwindows[0], decode, transient=False)
        values = None
        for subwindow, block_id in subwindows:
            block = self._read_subwindow(subwindow, block_id, decode, transient=True)
            if values is None:
                values = np.empty(get_window_shape(window), block.dtype)
            values[to_relative_window(subwindow, window)] = block
        assert values is not None
        return values

    def _split_by_block(self, window: Window) -> Iterator[tuple[Window, int]]:
        """Partition ``window`` into windows that each have one block id, and yield both."""
        chunk_window = self._to_chunk_window(window)
        block_ids = self._block_id_by_chunk[chunk_window].copy()  # Other threads may add blocks.
        if block_ids.min() == block_ids.max():
            yield window, int(block_ids.flat[0])
            return
        axes = range(block_ids.ndim)
        split_axis = next(axis for axis in axes if np.diff(block_ids, axis=axis).any())
        other_axes = tuple(axis for axis in axes if axis != split_axis)
        id_changes = np.diff(block_ids, axis=split_axis).any(axis=other_axes)
        first_chunks = np.flatnonzero(id_changes) + 1 + chunk_window[split_axis].start
        boundaries = (first_chunks * self._chunk_shape[split_axis]).tolist()
        span = window[split_axis]
        for start, stop in itertools.pairwise([span.start, *boundaries, span.stop]):
            yield from self._split_by_block(
                (*window[:split_axis], slice(start, stop), *window[split_axis + 1 :])
            )

    def _read_subwindow(
        self,
        window: Window,
        block_id: int,
        decode: Callable[[Window], np.ndarray],
        *,
        transient: bool,
    ) -> np.ndarray:
        if block_id != _NOT_CACHED:
            relative_window = to_relative_window(window, self._block_windows[block_id])
            return self._blocks.get_block(block_id, relative_window, transient=transient)
        if not _is_caching_read.get():
            return decode(window)
        chunk_window = self._to_chunk_window(window)
        aligned_window = tuple(
            slice(span.start * size, span.stop * size)
            for span, size in zip(chunk_window, self._chunk_shape, strict=True)
        )
        block_window = intersect_windows(aligned_window, self._bounds)
        block = decode(block_window)
        block_id = next(self._id_counter)
        if self._blocks.put_block(block_id, block):
            # In this order, so that another thread never sees an id without its window.
            self._block_windows[block_id] = block_window
            self._block_id_by_chunk[chunk_window] = block_id
        return block[to_relative_window(window, block_window)]

    def _to_chunk_window(self, window: Window) -> Window:
        """Return the indices of the chunks that ``window`` overlaps, as a window."""
        return tuple(
            slice(span.start // size, math.ceil(span.stop / size))
            for span, size in zip(window, self._chunk_shape, strict=True)
        )
