"""Cache the blocks of a lazy dask array on disk, so that later passes need not recompute them."""

import functools
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

import numpy as np
from dask.highlevelgraph import MaterializedLayer
from dask.task_spec import DataNode, Task, TaskRef
from dask.typing import Key

from napari_pixelpeaks.execution.partial_array import BlockGrid, BlockIndex, PartialArray
from napari_pixelpeaks.execution.scheduler import is_scheduler_in_process
from napari_pixelpeaks.raster.image import fill_masked_values
from napari_pixelpeaks.raster.spill import BlockCache
from napari_pixelpeaks.raster.windows import Window

if TYPE_CHECKING:
    import dask.array as da


class BlockCacheLayer(MaterializedLayer):
    """A graph layer that caches the blocks of ``source`` at ``indices``, and passes them on.

    Dask culls a graph each time that it computes it. A block that is cached by then is loaded
    instead of computed, so a lazy array benefits from passes that ran after it was created.
    """

    def __init__(
        self,
        name: str,
        source: "da.Array",
        indices: Iterable[BlockIndex],
        cache: BlockCache[BlockIndex],
    ) -> None:
        self._cache = cache
        self._load_block = CachedDaskArray(source, cache).load_block
        store_block = functools.partial(_store_block, cache)
        tasks = (
            Task((name, *index), store_block, index, TaskRef((source.name, *index)))
            for index in indices
        )
        super().__init__({task.key: task for task in tasks})

    def __reduce__(self) -> tuple[type[MaterializedLayer], tuple[object, ...]]:
        """Unpickle as a plain layer, since another process has no cached block to load."""
        return MaterializedLayer, (self.mapping, self.annotations)

    def cull(
        self, keys: set[Key], all_hlg_keys: Collection[Key]
    ) -> tuple[MaterializedLayer, dict[Key, set[Key]]]:
        tasks = {key: self.mapping[key] for key in keys & self.mapping.keys()}
        if is_scheduler_in_process():
            for key in tasks:
                index = key[1:]
                if index in self._cache:
                    tasks[key] = Task(key, self._load_block, index)
        dependencies = {key: set(task.dependencies) for key, task in tasks.items()}
        return MaterializedLayer(tasks, self.annotations), dependencies


class CachedDaskArray:
    """An array that reads ``source`` from ``cache``, with no dependency on its tasks."""

    def __init__(self, source: "da.Array", cache: BlockCache[BlockIndex]) -> None:
        self._source = source.copy()  # Assigning to a dask array changes it in place.
        self._cache = cache
        self._grid = BlockGrid(source.chunks)
        self.shape = source.shape
        self.dtype = source.dtype

    def __getitem__(self, window: Window) -> np.ndarray:
        indices = self._grid.find_blocks(window)
        block_windows = [self._grid.get_block_window(index) for index in indices]
        return PartialArray(self.shape, block_windows, *map(self.load_block, indices))[window]

    def load_block(self, index: BlockIndex) -> np.ndarray:
        """Return a block from the cache, or else compute it in this thread.

        A block is missing if the disk was full, or if this object was sent to another process.
        """
        if index in self._cache:
            return self._cache.get_block(index)
        return self._source.blocks[index].compute(scheduler="synchronous")


def is_in_memory(array: "da.Array") -> bool:
    """Return whether the blocks are in memory, as after ``from_array`` or ``persist``."""
    layer = array.dask.layers.get(array.name)
    if not isinstance(layer, MaterializedLayer):
        return False
    first_key = (array.name, *(0,) * array.ndim)
    return isinstance(layer.get(first_key), np.ndarray | DataNode)


def _store_block(cache: BlockCache[BlockIndex], index: BlockIndex, block: np.ndarray) -> np.ndarray:
    block = fill_masked_values(block)
    cache.put_block(index, block)
    return block
