"""The disk cache: arrays spilled to anonymous temporary files, within one budget per process.

`BlockCache` is the interface. It holds the decoded chunks of files (`raster.chunk_cache`), the
blocks of dask arrays (`execution.dask_cache`) and labels (`execution.label_cache`). Any write may
be declined, so each of those must be able to recompute a block.
"""

import functools
import math
import mmap
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Hashable
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

import numpy as np

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.raster.windows import Window

CACHE_SIZE_CONFIG_KEY = "pixelpeaks.cache-size"

_DIRECTORY_CONFIG_KEY = "temporary-directory"
_FALLBACK_DIRECTORY = Path("/var/tmp")
_DEFAULT_CACHE_SIZE = "8 GB"
_MAX_FREE_DISK_FRACTION = 0.25
_MAX_OPEN_FILES = os.sysconf("SC_OPEN_MAX") // 4 if hasattr(os, "sysconf") else 1024
_MIN_MAPPED_VIEW_BYTES = 8 << 20
"""A view of a memory map holds a file descriptor, so smaller results are copied."""
_ALIGNMENT_BYTES = 64

_open_spill_files: weakref.WeakSet[SpillFile] = weakref.WeakSet()
"""The files that count against the budget of this process."""
_budget_lock = threading.Lock()


class BlockCache[K: Hashable]:
    """A thread-safe mapping from keys to arrays on disk, which are freed with this object.

    A pickled copy, such as a worker's, is empty and stores nothing.
    """

    def __init__(self, is_enabled: bool = True) -> None:
        self._is_enabled = is_enabled
        self._file = SpillFile()
        self._regions: dict[K, FileRegion] = {}

    def __reduce__(self) -> tuple[type[Self], tuple[bool]]:
        return type(self), (False,)

    def __contains__(self, key: K) -> bool:
        return key in self._regions

    @property
    def is_empty(self) -> bool:
        return not self._regions

    def put_block(self, key: K, block: np.ndarray) -> bool:
        """Store ``block`` unless ``key`` is present, and return whether ``key`` is now cached."""
        if self._is_enabled and key not in self and (region := self._file.write_array(block)):
            self._regions[key] = region
        return key in self

    def get_block(self, key: K, window: Window = (), *, transient: bool = False) -> np.ndarray:
        """Return a cached block or its ``window``. Writing to the result leaves the cache intact.

        Set ``transient`` if the result is discarded at once, so that it need never be copied.
        Raises `KeyError` if ``key`` is not cached. A block is never evicted.
        """
        view = self._file.map_array(self._regions[key])[window]
        return view if transient or view.nbytes >= _MIN_MAPPED_VIEW_BYTES else view.copy()


class FileRegion(NamedTuple):
    """The location of a C-ordered array in a `SpillFile`."""

    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype


class SpillFile:
    """An append-only file of arrays, writable from any thread of the process that created it.

    It has no name, so no other user can open it, and it is deleted with this object or when the
    process ends for any reason. It is not opened until the first write.
    """

    def __init__(self) -> None:
        self.byte_count = 0
        self._process_id = os.getpid()
        self._has_failed = False
        self._file: IO[bytes] | None = None
        self._write_lock = threading.Lock()

    def write_array(self, array: np.ndarray) -> FileRegion | None:
        """Append ``array`` and return its location, or None if it was not written."""
        # A forked child would overwrite what its parent appends.
        if self._has_failed or os.getpid() != self._process_id or not array.size:
            return None
        try:
            offset = self._reserve_bytes(array.nbytes)
            if offset is None:
                return None
            assert self._file
            data = np.ascontiguousarray(array).data
            with self._write_lock:
                self._file.seek(offset)
                if self._file.write(data) == array.nbytes:
                    return FileRegion(offset, array.shape, array.dtype)
        except OSError:
            pass
        self._has_failed = True  # An error or a short write means that the disk is full.
        return None

    def map_array(self, region: FileRegion) -> np.ndarray:
        """Return a copy-on-write memory map of the array at ``region``."""
        assert self._file
        padding = region.offset % mmap.ALLOCATIONGRANULARITY
        length = padding + math.prod(region.shape) * region.dtype.itemsize
        memory_map = mmap.mmap(
            self._file.fileno(), length, access=mmap.ACCESS_COPY, offset=region.offset - padding
        )
        return np.ndarray(region.shape, region.dtype, memory_map, padding)

    def _reserve_bytes(self, byte_count: int) -> int | None:
        """Return the offset of a new aligned range, or None if a limit would be exceeded."""
        with _budget_lock:
            used_bytes = _sum_file_sizes()
            if byte_count > _compute_capacity(used_bytes) - used_bytes:
                return None
            if self._file is None:
                if len(_open_spill_files) >= _MAX_OPEN_FILES:
                    return None
                directory = _find_spill_directory()
                self._file = tempfile.TemporaryFile(buffering=0, dir=directory)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
                _open_spill_files.add(self)
            offset = self.byte_count + -self.byte_count % _ALIGNMENT_BYTES
            self.byte_count = offset + byte_count
            return offset


def get_spilled_bytes() -> int:
    """Return the bytes that this process has in the disk cache."""
    with _budget_lock:
        return _sum_file_sizes()


def get_spill_capacity() -> int:
    """Return the bytes that this process may have in the disk cache, including those in use."""
    return _compute_capacity(get_spilled_bytes())


def get_temporary_directory() -> Path:
    """Return dask's ``temporary-directory``, which may not exist yet, or else the system's."""
    return Path(_get_dask_setting(_DIRECTORY_CONFIG_KEY) or tempfile.gettempdir())


def _sum_file_sizes() -> int:
    return sum(file.byte_count for file in _open_spill_files)


def _compute_capacity(used_bytes: int) -> int:
    """Return the configured cache size, limited to a fraction of the disk's available space."""
    configured_bytes = _get_configured_cache_bytes()
    if not configured_bytes:
        return 0
    try:
        directory = _find_spill_directory()
        free_bytes = shutil.disk_usage(directory).free if directory else 0
    except OSError:
        return 0
    if not free_bytes:
        return 0
    return min(configured_bytes, int(_MAX_FREE_DISK_FRACTION * (free_bytes + used_bytes)))


def _get_dask_setting(key: str, default: object = None) -> Any:
    import dask  # Slow to import, and not needed to open a file.

    return dask.config.get(key, default)


def _get_configured_cache_bytes() -> int:
    from dask.utils import parse_bytes  # As in `_get_dask_setting`.

    setting = _get_dask_setting(CACHE_SIZE_CONFIG_KEY, _DEFAULT_CACHE_SIZE)
    try:
        return max(0, parse_bytes(setting or 0))
    except ValueError, AttributeError, OverflowError:
        raise InputError(
            f"The setting {CACHE_SIZE_CONFIG_KEY} (DASK_PIXELPEAKS__CACHE_SIZE) is {setting!r}. "
            'Give a size such as "20 GB", or 0 to disable the cache.'
        ) from None


def _find_spill_directory() -> Path | None:
    """Return the temporary directory if it is on a disk, or else a fallback or None.

    /tmp is often a tmpfs, where an optional cache would take gigabytes of memory. A directory that
    the user has configured has no fallback.
    """
    candidates = [get_temporary_directory()]
    if _get_dask_setting(_DIRECTORY_CONFIG_KEY):
        candidates[0].mkdir(parents=True, exist_ok=True)
    else:
        candidates.append(_FALLBACK_DIRECTORY)
    return next((path for path in candidates if not is_memory_backed(path.stat().st_dev)), None)


@functools.cache
def is_memory_backed(device_id: int) -> bool:
    """Return whether Linux has mounted the device ``device_id`` as a tmpfs or ramfs."""
    mount_table = Path("/proc/self/mountinfo")
    if not mount_table.exists():
        return False
    device_field = f"{os.major(device_id)}:{os.minor(device_id)}".encode()
    for line in mount_table.read_bytes().splitlines():
        _, _, file_system = line.partition(b" - ")
        if line.split()[2] == device_field and file_system.startswith((b"tmpfs", b"ramfs")):
            return True
    return False
