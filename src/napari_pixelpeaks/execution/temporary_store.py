"""Zarr arrays in a temporary directory, for results that depend on the full image.

Unlike a `BlockCache`, a store is not optional, and is shared with the workers of a cluster. So it
has a path, has no size limit, and is created even where the directory is held in memory.
"""

import io
import itertools
import os
import pickle
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle
import dask.array as da
import numpy as np
import zarr
from numpy.typing import DTypeLike
from zarr.codecs import BloscCodec

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.execution.deferred import defer, defer_blocks
from napari_pixelpeaks.execution.map_reduce import collect_results
from napari_pixelpeaks.execution.partial_array import BlockIndex
from napari_pixelpeaks.raster.spill import get_temporary_directory
from napari_pixelpeaks.raster.windows import (
    Window,
    get_window_shape,
    intersect_windows,
    make_full_window,
    subdivide_window,
    to_relative_window,
)

type WindowReader = Callable[[Window], np.ndarray]

_METADATA_FILE_NAME = "zarr.json"


class TemporaryStore:
    """A TZYX array on disk with one writer for each tile, and lookup tables keyed by window.

    The directory is deleted with this object. A forked child does not own it, nor does a pickled
    copy, such as a worker's. `pickle_with_stores` copies the files too.
    """

    def __init__(self, shape: Sequence[int], tile_shape: Sequence[int], dtype: DTypeLike) -> None:
        self.shape = tuple(shape)
        self.tile_shape = tuple(tile_shape)
        self.dtype = np.dtype(dtype)
        parent = create_temporary_root()
        with _translate_write_errors(parent):
            self.directory = Path(tempfile.mkdtemp(prefix="pixelpeaks-", dir=parent)).resolve()
            weakref.finalize(self, _remove_directory, self.directory, os.getpid())
            self._array = zarr.create_array(
                self.directory,
                shape=self.shape,
                chunks=self.tile_shape,
                dtype=self.dtype,
                compressors=BloscCodec(cname="lz4", clevel=3, shuffle="noshuffle"),
                config={"write_empty_chunks": True},  # Detecting them costs more than writing.
            )

    @property
    def tile_windows(self) -> list[Window]:
        """The windows of all tiles, in raster order."""
        return self.find_tiles(make_full_window(self.shape))

    def find_tiles(self, window: Window) -> list[Window]:
        """Return the windows of the tiles that overlap ``window``, in raster order."""
        aligned_window = tuple(
            slice(span.start - span.start % size, span.stop + -span.stop % size)
            for span, size in zip(window, self.tile_shape, strict=True)
        )
        return list(subdivide_window(self._clip_window(aligned_window), self.tile_shape))

    def read_window(self, window: Window) -> np.ndarray:
        with self._guard_access():
            return np.asarray(self._array[window])

    def read_zero_padded(
        self, read: WindowReader, window: Window, halo: Sequence[int]
    ) -> np.ndarray:
        """Apply ``read`` to ``window`` and its ``halo``, with zeros beyond the array's bounds."""
        padded_window = tuple(
            slice(span.start - size, span.stop + size)
            for span, size in zip(window, halo, strict=True)
        )
        clipped_window = self._clip_window(padded_window)
        values = read(clipped_window)
        padded_values = np.zeros(get_window_shape(padded_window), values.dtype)
        padded_values[to_relative_window(clipped_window, padded_window)] = values
        return padded_values

    def write_window(self, window: Window, block: np.ndarray) -> None:
        with self._guard_access():
            self._array[window] = block

    def read_table(self, window: Window) -> np.ndarray:
        with self._guard_access():
            return np.load(self._get_table_path(window))

    def write_table(self, window: Window, table: np.ndarray) -> None:
        with self._guard_access():
            np.save(self._get_table_path(window), table)

    def write_tables(
        self, windows: Sequence[Window], row_counts: Sequence[int], rows: np.ndarray
    ) -> None:
        """Split ``rows`` into consecutive tables of ``row_counts``, one for each of ``windows``."""
        row_ranges = itertools.pairwise(itertools.accumulate(row_counts, initial=0))
        for window, (start, stop) in zip(windows, row_ranges, strict=True):
            self.write_table(window, rows[start:stop])

    def to_dask(self, read: WindowReader, dtype: DTypeLike) -> da.Array:
        """Return a dask array whose blocks are ``read(tile)``. It keeps this store alive."""
        return da.map_blocks(
            partial(self._read_block, read),
            chunks=da.core.normalize_chunks(self.tile_shape, self.shape),
            meta=np.empty((0,) * len(self.shape), dtype),
            token="temporary-store",
        )

    def read_files(self) -> dict[Path, bytes]:
        """Return the contents of the store's files, by relative path."""
        with self._guard_access():
            paths = filter(Path.is_file, self.directory.rglob("*"))
            return {path.relative_to(self.directory): path.read_bytes() for path in paths}

    def delete_files(self) -> None:
        # The metadata goes first, since running tasks check for it.
        (self.directory / _METADATA_FILE_NAME).unlink(missing_ok=True)
        shutil.rmtree(self.directory, ignore_errors=True)

    def _read_block(self, read: WindowReader, block_id: BlockIndex) -> np.ndarray:
        tile = tuple(
            slice(index * size, (index + 1) * size)
            for index, size in zip(block_id, self.tile_shape, strict=True)
        )
        return read(self._clip_window(tile))

    def _clip_window(self, window: Window) -> Window:
        return intersect_windows(window, make_full_window(self.shape))

    def _get_table_path(self, window: Window) -> Path:
        stem = "_".join(f"{span.start}-{span.stop}" for span in window)
        return self.directory / f"{stem}.npy"

    @contextmanager
    def _guard_access(self) -> Iterator[None]:
        """Raise `InputError` after the block if the store has been deleted.

        Zarr would read a missing directory as zeros, or create it again after a cancellation.
        """
        try:
            with _translate_write_errors(self.directory):
                yield
        finally:
            if not (self.directory / _METADATA_FILE_NAME).exists():
                self.delete_files()
                raise InputError(
                    f"The temporary directory {self.directory} was deleted, or a worker cannot "
                    "access it. Set dask's 'temporary-directory' to a directory that all workers "
                    "share, and run again."
                )


@contextmanager
def create_temporary_store(
    shape: Sequence[int], tile_shape: Sequence[int], dtype: DTypeLike
) -> Iterator[TemporaryStore]:
    """Yield a new store. It outlives the block, unless the block fails or is canceled."""
    store = TemporaryStore(shape, tile_shape, dtype)
    try:
        yield store
    except BaseException:
        store.delete_files()
        raise


@contextmanager
def open_intermediate_stores(
    shape: Sequence[int], tile_shape: Sequence[int]
) -> Iterator[Callable[[DTypeLike], TemporaryStore]]:
    """Yield a function that creates a store of a given dtype. All are deleted after the block."""
    with ExitStack() as exit_stack:

        def create_store(dtype: DTypeLike) -> TemporaryStore:
            store = TemporaryStore(shape, tile_shape, dtype)
            exit_stack.callback(store.delete_files)
            return store

        yield create_store


def write_to_store(store: TemporaryStore, array: da.Array, stage: str) -> None:
    """Compute each block of ``array`` once, and write it to ``store``."""
    blocks = defer_blocks(array.rechunk(store.tile_shape)).values()
    writes = [
        defer(store.write_window, tile, block)
        for tile, block in zip(store.tile_windows, blocks, strict=True)
    ]
    collect_results(writes, stage=stage)


def create_temporary_root() -> Path:
    """Return the directory for temporary files, after creating it if it does not exist."""
    directory = get_temporary_directory()
    with _translate_write_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
    return directory


def pickle_with_stores(value: object) -> bytes:
    """Return a pickle of ``value`` from which each store in it is restored to a new directory."""
    buffer = io.BytesIO()
    _StorePickler(buffer, pickle.HIGHEST_PROTOCOL).dump(value)
    return buffer.getvalue()


def make_temporary_directory_error(directory: str | Path, error: Exception) -> InputError:
    """Return the error to raise when writing to ``directory`` has failed with ``error``."""
    cause = getattr(error, "strerror", None) or str(error).rstrip(".")
    return InputError(
        f"Cannot write to the temporary directory {directory}: {cause}. Check that its disk has "
        "room, or choose another with the environment variable DASK_TEMPORARY_DIRECTORY."
    )


@contextmanager
def _translate_write_errors(directory: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise make_temporary_directory_error(directory, error) from error


class _StorePickler(cloudpickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        if not isinstance(value, TemporaryStore):
            return super().reducer_override(value)
        return _restore_store, (value.shape, value.tile_shape, value.dtype, value.read_files())


def _restore_store(
    shape: Sequence[int], tile_shape: Sequence[int], dtype: np.dtype, files: dict[Path, bytes]
) -> TemporaryStore:
    store = TemporaryStore(shape, tile_shape, dtype)
    with _translate_write_errors(store.directory):
        for relative_path, content in files.items():
            path = store.directory / relative_path
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    return store


def _remove_directory(directory: Path, owner_process_id: int) -> None:
    if os.getpid() == owner_process_id:
        shutil.rmtree(directory, ignore_errors=True)
