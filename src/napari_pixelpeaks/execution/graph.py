"""Build dask graphs whose tasks read windows of images, whatever kind of array holds the pixels.

`TaskGraph` is private to this package. Other code describes its tasks with `execution.deferred`.
"""

import dataclasses
import uuid
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NoReturn, cast

import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, GraphNode, Task, TaskRef
from dask.typing import Key
from dask.utils import ensure_dict
from numpy.typing import DTypeLike

from napari_pixelpeaks.execution.dask_cache import BlockCacheLayer, CachedDaskArray, is_in_memory
from napari_pixelpeaks.execution.partial_array import BlockGrid, BlockIndex, PartialArray
from napari_pixelpeaks.execution.scheduler import is_scheduler_in_process
from napari_pixelpeaks.raster.chunk_cache import CachingArray, fits_in_disk_cache
from napari_pixelpeaks.raster.image import ArrayLike, Image, get_chunk_shape, is_dask_array
from napari_pixelpeaks.raster.spill import BlockCache
from napari_pixelpeaks.raster.windows import GRID_AXES, Chunks, Window

if TYPE_CHECKING:
    import dask.array as da


class TaskGraph:
    """A dask graph under construction. Each ``add_*`` method returns a reference for later tasks.

    The graphs of the dask arrays that it reads are merged into it, so their tasks run once.
    """

    def __init__(self, key_prefix: str) -> None:
        self._name = f"{key_prefix.lower().replace(' ', '-')}-{uuid.uuid4().hex}"
        self._tasks: dict[Key, GraphNode] = {}
        self._constants_by_id: dict[int, TaskRef] = {}
        self._sources_by_name: dict[str, _DaskSource] = {}
        self._pass_images: dict[Image, Image] = {}
        self._cached_images: dict[Image, Image] = {}

    def add_task(
        self, function: Callable[..., object], *arguments: object, block_index: BlockIndex = ()
    ) -> TaskRef:
        """Add ``function(*arguments)``. With ``block_index``, it is that block of `to_dask`."""
        key = (self._name, *block_index) if block_index else self._create_key()
        self._tasks[key] = Task(key, function, *arguments)
        return TaskRef(key)

    def add_constant(self, value: object) -> TaskRef:
        """Add ``value`` as a node, unless the same object has been added already."""
        if id(value) not in self._constants_by_id:
            key = self._create_key()
            self._tasks[key] = DataNode(key, value)
            self._constants_by_id[id(value)] = TaskRef(key)
        return self._constants_by_id[id(value)]

    def add_array_block(self, array: "da.Array", index: BlockIndex) -> TaskRef:
        return self._get_source(array).get_block_reference(index)

    def add_array_window(self, array: ArrayLike, window: Window) -> TaskRef:
        """Add an array that a task can index with ``window``."""
        if not is_dask_array(array):
            return self.add_constant(array)
        return self.add_task(PartialArray, *self._get_source(array).get_window_arguments(window))

    def add_image_window(self, image: Image, window: Window) -> TaskRef:
        """Add an image from which a task can read the TZYX ``window``, as part of a full pass."""
        image = self._prepare_for_pass(image)
        if not any(map(is_dask_array, (image.data, *image.masks))):
            return self.add_constant(image)
        data = self._make_inline_window(image.data, to_storage_window(image, image.axes, window))
        mask_window = to_storage_window(image, image.label_axes, window)
        masks = [self._make_inline_window(mask, mask_window) for mask in image.masks]
        return self.add_task(_attach_data, strip_data(image), data, *masks)

    def add_cached_image_window(self, image: Image, window: Window) -> TaskRef:
        """Like `add_image_window`, but load dask blocks from their cache, with no dependency."""

        def to_cached_array(array: ArrayLike) -> ArrayLike:
            if is_dask_array(array) and is_scheduler_in_process():
                dask_array = cast("da.Array", array)
                if dask_array.name in image.block_caches:
                    return CachedDaskArray(dask_array, image.block_caches[dask_array.name])
            return array

        if image not in self._cached_images:
            self._cached_images[image] = _map_arrays(to_cached_array, image)
        return self.add_image_window(self._cached_images[image], window)

    def enable_caching(self, image: Image) -> Image:
        """Return ``image`` such that this graph's tasks cache the chunks that they decode."""

        def to_caching_array(array: ArrayLike) -> ArrayLike:
            if not is_dask_array(array):
                return CachingArray(array) if get_chunk_shape(array) else array
            if not is_in_memory(array):
                source = self._get_source(array)
                source.cache = image.block_caches.setdefault(source.array.name, BlockCache())
            return array

        return _map_arrays(to_caching_array, image)

    def to_delayed(self, result: TaskRef) -> Delayed:
        return Delayed(result.key, self._build_layers(), layer=self._name)

    def to_dask(self, chunks: Chunks, dtype: DTypeLike) -> "da.Array":
        """Return the array of the tasks that were added with a ``block_index``."""
        import dask.array as da  # Slow to import, and a fit does not need it.

        meta = np.empty((0,) * len(chunks), dtype)
        return da.Array(self._build_layers(), self._name, chunks, meta=meta)

    def to_task_dict(self, keys: Iterable[Key]) -> dict[Key, GraphNode]:
        """Return the tasks that ``keys`` need, in the form that a scheduler takes."""
        return ensure_dict(self._build_layers().cull(set(keys)))

    def _prepare_for_pass(self, image: Image) -> Image:
        """Return ``image`` with caching enabled if it fits, as the same object on every call."""
        if image not in self._pass_images:
            is_cacheable = fits_in_disk_cache(image)
            self._pass_images[image] = self.enable_caching(image) if is_cacheable else image
        return self._pass_images[image]

    def _make_inline_window(self, array: ArrayLike, window: Window) -> Task | TaskRef:
        """Like `add_array_window`, but return a task to nest in another, which saves a node."""
        if not is_dask_array(array):
            return self.add_constant(array)
        return Task(None, PartialArray, *self._get_source(array).get_window_arguments(window))

    def _get_source(self, array: "da.Array") -> _DaskSource:
        if array.name not in self._sources_by_name:
            self._sources_by_name[array.name] = _DaskSource(array)
        return self._sources_by_name[array.name]

    def _build_layers(self) -> HighLevelGraph:
        """Return these tasks as one layer, merged with the sources' graphs and cache layers."""
        sources = self._sources_by_name.values()
        source_graph = HighLevelGraph.merge(*(source.array.dask for source in sources))
        layers = {**source_graph.layers, self._name: self._tasks}
        dependencies = {**source_graph.dependencies, self._name: set()}
        for source in sources:
            source_layers = set(source.array.__dask_layers__())
            dependencies[self._name] |= source_layers
            if source.cache is not None and source.cached_indices:
                layers[source.cache_layer_name] = BlockCacheLayer(
                    source.cache_layer_name, source.array, source.cached_indices, source.cache
                )
                dependencies[source.cache_layer_name] = source_layers
                dependencies[self._name].add(source.cache_layer_name)
        return HighLevelGraph(layers, dependencies)

    def _create_key(self) -> tuple[str, int]:
        return f"for-{self._name}", len(self._tasks)


def strip_data(image: Image) -> Image:
    """Return the metadata of ``image`` without its pixels, which is cheap to send to a worker."""
    placeholder = _ArrayPlaceholder(image.shape, image.dtype)
    return dataclasses.replace(image, data=placeholder, masks=(), pyramid=(), block_caches={})


def to_storage_window(image: Image, axes: str, window: Window) -> Window:
    """Convert a TZYX ``window`` to ``axes``. Along C it spans the bands that ``image`` reads."""
    bands = image.channels if image.alpha is None else (*image.channels, image.alpha)
    span_by_axis = dict(zip(GRID_AXES, window, strict=True), C=slice(min(bands), max(bands) + 1))
    return tuple(span_by_axis[axis] for axis in axes)


class _DaskSource:
    """A dask array that a graph reads, through a `BlockCacheLayer` if it has a cache."""

    def __init__(self, array: "da.Array") -> None:
        self.array = array
        self.cache: BlockCache[BlockIndex] | None = None
        self.cache_layer_name = f"cached-{uuid.uuid4().hex}"
        self.cached_indices: set[BlockIndex] = set()
        self._grid = BlockGrid(array.chunks)

    def get_window_arguments(self, window: Window) -> tuple[object, ...]:
        """Return the task arguments of a `PartialArray` of the blocks that ``window`` overlaps."""
        indices = self._grid.find_blocks(window)
        block_windows = [self._grid.get_block_window(index) for index in indices]
        return self.array.shape, block_windows, *map(self.get_block_reference, indices)

    def get_block_reference(self, index: BlockIndex) -> TaskRef:
        if self.cache is None:
            return TaskRef((self.array.name, *index))
        self.cached_indices.add(index)
        return TaskRef((self.cache_layer_name, *index))


@dataclasses.dataclass(frozen=True)
class _ArrayPlaceholder:
    """The shape and dtype of an array, without its values."""

    shape: tuple[int, ...]
    dtype: np.dtype

    def __getitem__(self, key: object) -> NoReturn:
        raise TypeError("This image has no pixels to read, since strip_data removed them.")


def _attach_data(image: Image, data: ArrayLike, *masks: ArrayLike) -> Image:
    return dataclasses.replace(image, data=data, masks=masks)


def _map_arrays(function: Callable[[ArrayLike], ArrayLike], image: Image) -> Image:
    """Return ``image`` with ``function`` applied to its data and to each of its masks."""
    return _attach_data(image, function(image.data), *map(function, image.masks))
