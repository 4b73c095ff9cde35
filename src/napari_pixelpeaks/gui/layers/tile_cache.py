"""Lazy arrays that are computed by tile, and the LRU cache that all of them share."""

import itertools
import math
import threading
import weakref
from collections.abc import Sequence
from typing import override

import cachetools
import numpy as np

from napari_pixelpeaks.raster.image import ArrayLike, read_window
from napari_pixelpeaks.raster.lazy_arrays import LazyArray
from napari_pixelpeaks.raster.windows import (
    Window,
    get_window_shape,
    intersect_windows,
    make_full_window,
    to_relative_window,
)

_MAX_CACHE_BYTES = 192 << 20

type TileIndex = tuple[int, ...]
"""The position of a tile in the tile grid of its array."""


class TileCache:
    """A thread-safe LRU cache of at most ``max_bytes`` of tiles, from any number of arrays."""

    def __init__(self, max_bytes: int = _MAX_CACHE_BYTES) -> None:
        self.max_bytes = max_bytes
        self._tiles: cachetools.LRUCache[tuple[int, TileIndex], np.ndarray] = cachetools.LRUCache(
            max_bytes, getsizeof=lambda tile: tile.nbytes
        )
        self._lock = threading.Lock()
        self._array_ids = itertools.count()
        self._dead_array_ids: list[int] = []

    @property
    def byte_count(self) -> int:
        """The total size of the cached tiles."""
        with self._lock:
            return int(self._tiles.currsize)

    def register_array(self, array: object) -> int:
        """Return a new id for the tiles of ``array``, which are evicted after it is collected."""
        array_id = next(self._array_ids)
        # The finalizer must not take the lock: the garbage collector may run while it is held.
        weakref.finalize(array, self._dead_array_ids.append, array_id)
        return array_id

    def get_tile(self, array_id: int, index: TileIndex) -> np.ndarray | None:
        with self._lock:
            return self._tiles.get((array_id, index))

    def put_tile(self, array_id: int, index: TileIndex, tile: np.ndarray) -> None:
        """Cache ``tile``, unless it alone exceeds `max_bytes`."""
        with self._lock:
            self._evict_dead_arrays()
            if tile.nbytes <= self.max_bytes:
                self._tiles.setdefault((array_id, index), tile)

    def _evict_dead_arrays(self) -> None:
        dead_array_ids = set()
        while self._dead_array_ids:
            dead_array_ids.add(self._dead_array_ids.pop())
        if dead_array_ids:
            for array_id, index in list(self._tiles):
                if array_id in dead_array_ids:
                    del self._tiles[array_id, index]


shared_tile_cache = TileCache()
"""The cache of every `CachedTileArray`, so that one budget covers all layers."""


class CachedTileArray(LazyArray):
    """A view of ``source``, optionally decimated, that is read in whole tiles and cached.

    Parameters
    ----------
    source
        The array to read from.
    tile_shape
        The shape of a tile, after decimation.
    strides
        The decimation factor along each axis. The default is 1.
    """

    def __init__(
        self, source: ArrayLike, tile_shape: Sequence[int], strides: Sequence[int] = ()
    ) -> None:
        self.source = source
        self._strides = tuple(strides) or (1,) * len(tile_shape)
        shape = [
            math.ceil(size / stride)
            for size, stride in zip(source.shape, self._strides, strict=True)
        ]
        super().__init__(shape, source.dtype, tile_shape)
        self.is_decimated = max(self._strides) > 1
        self._array_id = shared_tile_cache.register_array(self)

    @override
    def read_window(self, window: Window) -> np.ndarray:
        values = np.empty(get_window_shape(window), self.dtype)
        missing_indices = self.copy_cached_tiles(window, values)
        for run in self.group_tile_runs(missing_indices):
            for index, tile in self.compute_tile_run(run).items():
                self._copy_tile(index, tile, window, values)
        return values

    def fits_in_cache(self, window: Window) -> bool:
        """Return whether ``window`` is under a quarter of the cache, which other layers share."""
        window_bytes = math.prod(map(int, get_window_shape(window))) * self.dtype.itemsize
        return window_bytes < shared_tile_cache.max_bytes / 4

    def copy_cached_tiles(self, window: Window, output: np.ndarray) -> list[TileIndex]:
        """Copy the cached tiles of ``window`` into ``output``, which has the window's shape.

        Returns the indices of the tiles that are not cached, in row-major order.
        """
        index_ranges = (
            range(span.start // tile_size, math.ceil(span.stop / tile_size))
            for span, tile_size in zip(window, self.chunks, strict=True)
        )
        missing_indices = []
        for index in itertools.product(*index_ranges):
            tile = shared_tile_cache.get_tile(self._array_id, index)
            if tile is None:
                missing_indices.append(index)
            else:
                self._copy_tile(index, tile, window, output)
        return missing_indices

    def group_tile_runs(self, indices: Sequence[TileIndex]) -> list[list[TileIndex]]:
        """Group row-major ``indices`` into runs, each of which is computed with one read.

        A run is one row of tiles, so that a strip of a file is decoded only once. Decimated tiles
        are not grouped, as each already covers a large window of the source.
        """
        if self.is_decimated:
            return [[index] for index in indices]
        return [list(row) for _, row in itertools.groupby(indices, lambda index: index[:-1])]

    def compute_tile_run(self, run: Sequence[TileIndex]) -> dict[TileIndex, np.ndarray]:
        """Read, cache and return the tiles of one run from `group_tile_runs`."""
        first_window, last_window = self._get_tile_window(run[0]), self._get_tile_window(run[-1])
        run_window = tuple(
            slice(first_span.start, last_span.stop)
            for first_span, last_span in zip(first_window, last_window, strict=True)
        )
        values = self._read_source(run_window)
        tiles = {}
        for index in run:
            # A view would keep all of `values` alive, beyond the size that the cache counts.
            tile = values[to_relative_window(self._get_tile_window(index), run_window)].copy()
            shared_tile_cache.put_tile(self._array_id, index, tile)
            tiles[index] = tile
        return tiles

    def _read_source(self, window: Window) -> np.ndarray:
        """Return the values of ``window``, by reading the source contiguously and decimating."""
        source_window = tuple(
            slice(span.start * stride, (span.stop - 1) * stride + 1)
            for span, stride in zip(window, self._strides, strict=True)
        )
        decimation = tuple(slice(None, None, stride) for stride in self._strides)
        return read_window(self.source, source_window)[decimation]

    def _get_tile_window(self, index: TileIndex) -> Window:
        unclipped_window = tuple(
            slice(position * tile_size, (position + 1) * tile_size)
            for position, tile_size in zip(index, self.chunks, strict=True)
        )
        return intersect_windows(unclipped_window, make_full_window(self.shape))

    def _copy_tile(
        self, index: TileIndex, tile: np.ndarray, window: Window, output: np.ndarray
    ) -> None:
        tile_window = self._get_tile_window(index)
        overlap = intersect_windows(tile_window, window)
        output[to_relative_window(overlap, window)] = tile[to_relative_window(overlap, tile_window)]
