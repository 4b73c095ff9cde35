"""Lazy arrays for TIFF series, decoded per tile or strip with no lock and no persistent handle."""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple, override

import numpy as np
from tifffile import COMPRESSION, TiffFile, TiffPageSeries

from napari_pixelpeaks.io.readers.raw import RawArray, validate_file_size
from napari_pixelpeaks.io.readers.tiff_files import get_series_level, open_tiff
from napari_pixelpeaks.raster.image import ArrayLike
from napari_pixelpeaks.raster.lazy_arrays import (
    PlaneArray,
    get_file_signature,
    make_file_changed_error,
    validate_chunk_size,
)
from napari_pixelpeaks.raster.windows import (
    Window,
    get_window_shape,
    intersect_windows,
    to_relative_window,
)


def create_tiff_array(
    tiff: TiffFile, series_index: int | None, level: int = 0, fill_value: float | None = None
) -> ArrayLike:
    """Return one pyramid level of a series, or the first page if `series_index` is None.

    Contiguous uncompressed data is memory-mapped. Missing tiles read as `fill_value`, or 0.
    """
    series = get_series_level(tiff, series_index, level)
    if series.dataoffset:  # None if not contiguous, and 0 if the only strip is missing
        dtype = series.dtype.newbyteorder(tiff.byteorder)
        path = series.keyframe.parent.filehandle.path
        return RawArray(path, series.dataoffset, series.shape, dtype)
    return TiffArray(tiff.filehandle.path, series, (series_index, level), fill_value or 0)


class _PageSegments(NamedTuple):
    """The file locations and the decoder of a page's segments, which are tiles or strips."""

    path: str
    offsets: np.ndarray
    byte_counts: np.ndarray
    """0 for a segment that is missing from the file."""
    decode: Callable


class TiffArray(PlaneArray):
    """A series whose leading axes enumerate its pages.

    A page has tifffile's normalized shape: (planar sample, Z, Y, X, contiguous sample).
    `address` is the `series_index` and `level` with which an unpickled copy finds the series.
    """

    path: str

    def __init__(
        self, path: str, series: TiffPageSeries, address: tuple[int | None, int], fill_value: float
    ):
        self._address, self._fill_value = address, fill_value
        self._pages = _list_page_segments(series)
        self._linked_file_signatures = {
            page.path: get_file_signature(page.path) for page in self._pages if page.path != path
        }
        keyframe = series.keyframe
        self._page_shape = keyframe.shaped
        if keyframe.is_tiled:
            segment_zyx = (keyframe.tiledepth, keyframe.tilelength, keyframe.tilewidth)
        else:
            segment_zyx = (1, keyframe.rowsperstrip, keyframe.imagewidth)
        self._segment_shape = (1, *segment_zyx, keyframe.shaped[-1])

        # A "final" page is contiguous and needs no decoding, so it is memory-mapped.
        self._raw_dtype: np.dtype | None = None
        if keyframe.is_final:
            self._raw_dtype = np.dtype(keyframe.dtype).newbyteorder(keyframe.parent.byteorder)
        else:
            decoded_shape = np.minimum(self._segment_shape, self._page_shape).tolist()
            validate_chunk_size(path, decoded_shape, series.dtype)

        self.leading_axis_count, self._page_axes = _match_page_axes(
            series.shape, len(self._pages), self._page_shape
        )
        self._chunk_shape = (1,) * self.leading_axis_count + tuple(
            1 if page_axis is None else self._segment_shape[page_axis]
            for page_axis in self._page_axes
        )
        chunks = None if keyframe.is_final else self._chunk_shape
        is_compressed = keyframe.compression != COMPRESSION.NONE
        super().__init__(series.shape, series.dtype, chunks, path, cache_chunks=is_compressed)

    @cached_property
    def _pages(self) -> list[_PageSegments]:
        """The pages, parsed again after unpickling because their decoders are not picklable."""
        with open_tiff(self.path) as tiff:
            return _list_page_segments(get_series_level(tiff, *self._address))

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_pages"}

    def get_chunk_presence(self) -> tuple[np.ndarray, tuple[int, ...]]:
        """Return a boolean grid of the chunks that the file stores, and the shape of a chunk.

        If none is missing, the grid has a single element that spans the array.
        """
        if all(page.byte_counts.all() for page in self._pages):
            return np.ones([1] * self.ndim, bool), self.shape
        grid_shape = [
            math.ceil(size / chunk_size)
            for size, chunk_size in zip(self.shape, self._chunk_shape, strict=True)
        ]
        segments_per_page = math.prod(grid_shape[self.leading_axis_count :])
        is_stored = [page.byte_counts[:segments_per_page] > 0 for page in self._pages]
        return np.reshape(is_stored, grid_shape), self._chunk_shape

    @override
    def has_changed(self, window: Window) -> bool:
        index_ranges = [range(span.start, span.stop) for span in window[: self.leading_axis_count]]
        pages = map(self._get_page, itertools.product(*index_ranges))
        return any(self._has_linked_file_changed(page) for page in pages)

    @override
    def read_plane(self, index: tuple[int, ...], window: Window) -> np.ndarray:
        page = self._get_page(index)
        if self._has_linked_file_changed(page):
            raise make_file_changed_error(page.path)
        spans = dict(zip(self._page_axes, window, strict=True))
        page_window = tuple(spans.get(axis, slice(0, 1)) for axis in range(len(self._page_shape)))
        if self._raw_dtype is not None and page.offsets[0]:
            raw_array = RawArray(page.path, int(page.offsets[0]), self._page_shape, self._raw_dtype)
            return raw_array.read_window(page_window).astype(self.dtype, copy=False)
        return self._decode_window(page, page_window)

    def _get_page(self, index: tuple[int, ...]) -> _PageSegments:
        return self._pages[np.ravel_multi_index(index, self.shape[: len(index)]) if index else 0]

    def _has_linked_file_changed(self, page: _PageSegments) -> bool:
        signatures = self._linked_file_signatures
        return page.path in signatures and get_file_signature(page.path) != signatures[page.path]

    def _decode_window(self, page: _PageSegments, page_window: Window) -> np.ndarray:
        """Decode the segments that `page_window` intersects, and return its values."""
        values = np.empty(get_window_shape(page_window), self.dtype)
        with Path(page.path).open("rb") as file:
            for segment_index, segment_window in self._iter_segments(page_window):
                overlap = intersect_windows(segment_window, page_window)
                destination = to_relative_window(overlap, page_window)
                if not page.byte_counts[segment_index]:
                    values[destination] = self._fill_value
                    continue
                file.seek(page.offsets[segment_index])
                encoded = file.read(page.byte_counts[segment_index])
                segment = page.decode(encoded, segment_index)[0][np.newaxis]
                values[destination] = segment[to_relative_window(overlap, segment_window)]
        return values

    def _iter_segments(self, page_window: Window) -> Iterator[tuple[int, Window]]:
        """Yield the flat index and the window of each segment that `page_window` intersects."""
        # For each axis: every intersected segment's term of the flat index, and its span.
        terms_by_axis: list[list[tuple[int, slice]]] = []
        stride = 1
        for axis in reversed(range(len(page_window))):
            span, size = page_window[axis], self._segment_shape[axis]
            indices = range(span.start // size, (span.stop - 1) // size + 1)
            terms = [(index * stride, slice(index * size, (index + 1) * size)) for index in indices]
            terms_by_axis.insert(0, terms)
            stride *= math.ceil(self._page_shape[axis] / size)
        for combination in itertools.product(*terms_by_axis):
            index_terms, segment_window = zip(*combination, strict=True)
            yield sum(index_terms), segment_window


def _list_page_segments(series: TiffPageSeries) -> list[_PageSegments]:
    """Return the segments of each page, and check that their files are complete."""
    pages = []
    for page in series:
        if page is None or page.keyframe is None:
            raise OSError("some of its planes, or the files that contain them, are missing")
        path, keyframe = page.parent.filehandle.path, page.keyframe
        offsets, byte_counts = np.array([page.dataoffsets, page.databytecounts], np.int64)
        validate_file_size(path, int((offsets + byte_counts).max()))
        decode = partial(
            keyframe.decode, jpegtables=page.jpegtables, jpegheader=keyframe.jpegheader
        )
        pages.append(_PageSegments(path, offsets, byte_counts, decode))
    return pages


def _match_page_axes(
    shape: tuple[int, ...], page_count: int, page_shape: tuple[int, ...]
) -> tuple[int, list[int | None]]:
    """Return how many axes of `shape` enumerate pages, and the page axis of each remaining one.

    An axis of size 1 has no page axis, and gets None.
    """
    leading_axis_count = next(
        count for count in range(len(shape) + 1) if math.prod(shape[:count]) >= page_count
    )
    trailing_shape = shape[leading_axis_count:]
    page_axes = [axis for axis, size in enumerate(page_shape) if size > 1]
    if [size for size in trailing_shape if size > 1] != [page_shape[axis] for axis in page_axes]:
        raise OSError(f"its {page_count} pages do not match its shape {shape}")
    remaining_axes = iter(page_axes)
    matches = [next(remaining_axes) if size > 1 else None for size in trailing_shape]
    return leading_axis_count, matches
