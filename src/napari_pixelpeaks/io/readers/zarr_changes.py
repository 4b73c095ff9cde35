"""Detect changes to a local zarr array. zarr itself reads a deleted chunk as the fill value."""

import itertools
import time
from pathlib import Path

import zarr

from napari_pixelpeaks.raster.lazy_arrays import get_file_signature
from napari_pixelpeaks.raster.windows import Window


class ZarrChangeDetector:
    """Compares modification times with the time at which the array was opened.

    Chunk files are checked as they are read, because a store may have too many to list up front.
    """

    def __init__(self, array: zarr.Array, store_root: Path):
        self._directory = store_root / array.path
        self._metadata = array.metadata
        self._shape_per_file = array.shards or array.chunks
        metadata_filename = "zarr.json" if array.metadata.zarr_format == 3 else ".zarray"
        self._metadata_path = str(self._directory / metadata_filename)
        self._metadata_signature = get_file_signature(self._metadata_path)
        self._open_time_ns = time.time_ns()

    def has_changed(self, window: Window) -> bool:
        """Return whether the metadata, or a chunk file that `window` intersects, has changed."""
        if get_file_signature(self._metadata_path) != self._metadata_signature:
            return True
        index_ranges = (
            range(span.start // size, (span.stop - 1) // size + 1)
            for span, size in zip(window, self._shape_per_file, strict=True)
        )
        chunk_keys = map(self._metadata.encode_chunk_key, itertools.product(*index_ranges))
        # A modification time in the future comes from another machine's clock, and is ignored.
        return any(
            self._open_time_ns < _get_mtime_ns(self._directory / key) <= time.time_ns()
            for key in chunk_keys
        )


def _get_mtime_ns(path: Path) -> int:
    """Return the modification time of `path`, or if it is missing, of its nearest ancestor."""
    try:
        return path.stat().st_mtime_ns
    except FileNotFoundError:
        return _get_mtime_ns(path.parent)
