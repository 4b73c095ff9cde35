"""Base classes of arrays that are read on demand, and helpers for file-backed arrays."""

import math
import os
import stat
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import EllipsisType
from typing import Protocol, Self, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike

from napari_pixelpeaks.errors import InputError, redact_urls
from napari_pixelpeaks.limits import get_limits
from napari_pixelpeaks.raster.chunk_cache import DecodedChunkCache
from napari_pixelpeaks.raster.windows import Window, get_window_shape, is_empty_window

type AxisIndex = SupportsIndex | slice | EllipsisType
"""What NumPy calls basic indexing, except ``np.newaxis``."""

_MAX_IDLE_HANDLES = 96
"""For all pools together: well under the 256 files that macOS lets a process open."""
_idle_handle_ids: set[int] = set()
"""It has no lock, since the garbage collector may also update it at any moment."""


class LazyArray:
    """A read-only array that is read one window at a time. A subclass implements `read_window`.

    Parameters
    ----------
    shape, dtype
        As for a NumPy array.
    chunks
        The shape of the chunks that are decoded as a unit, or None if any window is cheap to read.
    path
        The file or URL that errors name. A read fails if a local file has changed since this call.
    cache_chunks
        Whether chunks take longer to decode than to copy, so that a pass should cache them on disk.
    """

    chunks: tuple[int, ...]
    """This attribute is absent if any window is cheap to read."""

    _chunk_cache: DecodedChunkCache | None = None

    def __init__(
        self,
        shape: Iterable[int],
        dtype: DTypeLike,
        chunks: Sequence[int] | np.ndarray | None = None,
        path: str | None = None,
        cache_chunks: bool = False,
    ) -> None:
        self.shape = tuple(map(int, shape))
        self.dtype: np.dtype = np.dtype(dtype)
        self.ndim = len(self.shape)
        self.size = math.prod(self.shape)
        self.path = path
        self._file_signature = get_file_signature(path)
        if chunks is not None:
            self.chunks = tuple(map(int, np.minimum(chunks, self.shape)))
            if cache_chunks and self.size:
                self._chunk_cache = DecodedChunkCache(self.shape, self.chunks)

    def read_window(self, window: Window) -> np.ndarray:
        """Return the values of a window that is within the array's bounds and is not empty."""
        raise NotImplementedError

    def has_changed(self, window: Window) -> bool:
        """Return whether a file other than ``path`` that holds a part of ``window`` has changed."""
        return False

    def __getitem__(self, key: AxisIndex | tuple[AxisIndex, ...]) -> np.ndarray:
        window, selection = _split_key(key if isinstance(key, tuple) else (key,), self.shape)
        if is_empty_window(window):
            return np.empty(get_window_shape(window), self.dtype)[selection]
        if get_file_signature(self.path) != self._file_signature:
            raise make_file_changed_error(self.path)
        with translate_read_errors(self.path) if self.path else nullcontext():
            if self._chunk_cache is None:
                return self.read_window(window)[selection]
            if self._chunk_cache.has_cached_chunks(window) and self.has_changed(window):
                raise make_file_changed_error(self.path)
            return self._chunk_cache.read_window(window, self.read_window)[selection]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[()], dtype)


class PlaneArray(LazyArray):
    """An array that is stored as one plane for each index along its leading axes.

    A subclass sets ``leading_axis_count`` and implements `read_plane`.
    """

    leading_axis_count: int

    def read_plane(self, index: tuple[int, ...], window: Window) -> np.ndarray:
        """Return ``window``, along the remaining axes, of the plane at ``index``."""
        raise NotImplementedError

    def read_window(self, window: Window) -> np.ndarray:
        leading_window = window[: self.leading_axis_count]
        plane_window = window[self.leading_axis_count :]

        def read_at_offset(offsets: tuple[int, ...]) -> np.ndarray:
            index = tuple(
                span.start + offset for span, offset in zip(leading_window, offsets, strict=True)
            )
            return self.read_plane(index, plane_window).reshape(get_window_shape(plane_window))

        plane_offsets = list(np.ndindex(get_window_shape(leading_window)))
        if len(plane_offsets) == 1:
            return read_at_offset(plane_offsets[0]).reshape(get_window_shape(window))
        values = np.empty(get_window_shape(window), self.dtype)
        for offsets in plane_offsets:
            values[offsets] = read_at_offset(offsets)
        return values


class Closable(Protocol):
    """An open file of any library."""

    def close(self) -> object: ...


class FileHandlePool[H: Closable]:
    """Open handles of one file, each used by one thread at a time and closed with this object.

    A pickled copy starts with no open handle. So does the pool of a forked child, since an
    inherited handle shares its file position with the parent's.
    """

    def __init__(self, open_file: Callable[[], H]) -> None:
        self._open_file = open_file
        self._idle_handles_by_process: dict[int, list[H]] = {}
        weakref.finalize(self, _close_idle_handles, self._idle_handles_by_process)

    def __reduce__(self) -> tuple[type[Self], tuple[Callable[[], H]]]:
        return type(self), (self._open_file,)

    @contextmanager
    def acquire_handle(self) -> Iterator[H]:
        """Yield an idle handle or a new one, for exclusive use within the block."""
        idle_handles = self._idle_handles_by_process.setdefault(os.getpid(), [])
        try:
            handle = idle_handles.pop()
        except IndexError:
            handle = self._open_file()
        _idle_handle_ids.discard(id(handle))
        try:
            yield handle
        except BaseException:
            handle.close()  # It may hold a partly decoded block.
            raise
        if len(_idle_handle_ids) < _MAX_IDLE_HANDLES:
            _idle_handle_ids.add(id(handle))
            idle_handles.append(handle)
        else:
            handle.close()


@contextmanager
def translate_read_errors(path: str) -> Iterator[None]:
    """Convert any exception that a decoder raises into an `InputError` that names ``path``."""
    try:
        yield
    except InputError, MemoryError:
        raise
    except Exception as error:
        cause = " ".join(str(error.__cause__ or error).split()).rstrip(".") or type(error).__name__
        # A traceback would print the decoder's own message, which may contain the credentials.
        raise InputError(
            f"Cannot read {path}: {cause}. Check that it is a complete, readable image."
        ) from (error if redact_urls(path) == path else None)


def validate_chunk_size(path: str, chunk_shape: Sequence[int], dtype: DTypeLike) -> None:
    """Reject a file whose tiles or strips, which are decoded as a unit, would exhaust memory."""
    chunk_bytes = math.prod(chunk_shape) * np.dtype(dtype).itemsize
    max_chunk_bytes = get_limits().max_chunk_bytes
    if chunk_bytes > max_chunk_bytes:
        raise InputError(
            f"{path} is compressed in chunks of {chunk_bytes >> 20:,} MB, and the limit is "
            f"{max_chunk_bytes >> 20} MB. Save it in tiles or uncompressed, for example with "
            "`tiffcp -t` or `gdal_translate -co TILED=YES`."
        )


def make_file_changed_error(path: str | None) -> InputError:
    return InputError(
        f"{path} has changed or gone since it was opened, or a worker does not see the same "
        "file. Open it again."
    )


def get_file_signature(path: str | None) -> tuple[int, ...] | None:
    """Return a file's size and modification time, () for a directory, or None if there is neither.

    Reads compare it with the one at opening. Otherwise a replaced file would be read at the old
    file's offsets, and a deleted zarr store as zeros.
    """
    try:
        status = os.stat(path or "")  # noqa: PTH116 (creating a Path costs more than the call)
    except OSError, ValueError:
        return None
    return (status.st_size, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else ()


def get_file_signatures(paths: Iterable[Path | str]) -> list[object]:
    """Return values that change when any of ``paths`` is modified, without reading the contents.

    Each path contributes its real path, and then (size, modification time in nanoseconds) for the
    file, or for every file in the directory tree. A URL contributes only the former.
    """
    signatures: list[object] = []
    for path in paths:
        signatures.append(os.path.realpath(path))
        descendants = sorted(
            Path(directory, name) for directory, _, names in os.walk(path) for name in names
        )
        for file_path in filter(os.path.isfile, [path, *descendants]):
            status = Path(file_path).stat()
            signatures.append((status.st_size, status.st_mtime_ns))
    return signatures


def _split_key(
    key: tuple[AxisIndex, ...], shape: tuple[int, ...]
) -> tuple[Window, tuple[int | slice, ...]]:
    """Return the window that ``key`` spans, and the index that selects ``key`` from that window."""
    if Ellipsis in key:
        position = key.index(Ellipsis)
        key = key[:position] + (slice(None),) * (len(shape) - len(key) + 1) + key[position + 1 :]
    key += (slice(None),) * (len(shape) - len(key))
    window: list[slice] = []
    selection: list[int | slice] = []
    for axis_index, size in zip(key, shape, strict=True):
        positions = range(size)[axis_index]  # type: ignore[index]  # No ellipsis is left.
        if isinstance(positions, int):
            window.append(slice(positions, positions + 1))
            selection.append(0)
        else:
            first, last = sorted((positions[0], positions[-1])) if positions else (0, -1)
            window.append(slice(first, last + 1))
            selection.append(slice(None, None, positions.step))
    return tuple(window), tuple(selection)


def _close_idle_handles(handles_by_process: Mapping[int, Iterable[Closable]]) -> None:
    for handle in handles_by_process.get(os.getpid(), ()):
        _idle_handle_ids.discard(id(handle))
        handle.close()
