"""Cache the labels of a pass on disk, so that later work need not read or classify the image."""

import math
from collections import defaultdict
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import DTypeLike

from napari_pixelpeaks.execution.compression import compress_labels, decompress_labels
from napari_pixelpeaks.execution.deferred import defer_constant
from napari_pixelpeaks.execution.map_reduce import map_tiles_to_dask
from napari_pixelpeaks.execution.partial_array import BlockGrid, BlockIndex, assemble_window
from napari_pixelpeaks.execution.scheduler import is_scheduler_in_process
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.lazy_arrays import get_file_signatures
from napari_pixelpeaks.raster.spill import BlockCache, get_spill_capacity, get_spilled_bytes
from napari_pixelpeaks.raster.windows import Chunks, Window, get_window_shape

if TYPE_CHECKING:
    import dask.array as da


class WindowPredictor(Protocol):
    """What this package needs of a predictor."""

    @property
    def dtype(self) -> DTypeLike: ...

    def predict_window(self, image: Image, window: Window, /) -> np.ndarray:
        """Return the labels of a TZYX window of ``image``, computed in the calling thread."""
        ...


def can_cache_labels(image: Image) -> bool:
    """Return whether tasks run in this process, and the cache has a byte free for each pixel.

    Workers in other processes cache nothing, since they may share no disk with this one.
    """
    return (
        is_scheduler_in_process()
        and math.prod(image.grid_shape) <= get_spill_capacity() - get_spilled_bytes()
    )


class LabelCache:
    """The compressed labels that ``predictor`` gives ``image``, in tiles of ``chunks``.

    A pickled copy, such as a worker's, has an empty `BlockCache`, and predicts the labels again.
    """

    def __init__(self, predictor: WindowPredictor, image: Image, chunks: Chunks) -> None:
        self._predictor = predictor
        self._image = image
        self._chunks = chunks
        self._grid = BlockGrid(chunks)
        self._blocks = BlockCache[Window]()
        self._windows_by_tile: defaultdict[BlockIndex, list[Window]] = defaultdict(list)
        self._has_failed = False
        self._file_signatures = get_file_signatures(image.files)

    @property
    def is_stale(self) -> bool:
        """Whether a file of the image has changed. Predicting again would then raise an error."""
        return get_file_signatures(self._image.files) != self._file_signatures

    @property
    def is_usable(self) -> bool:
        """After the pass, whether the current scheduler can read every label from the cache."""
        is_complete = not self._blocks.is_empty and not self._has_failed
        return is_complete and is_scheduler_in_process() and not self.is_stale

    def put_window(self, window: Window, labels: np.ndarray) -> None:
        """Store the ``labels`` of a TZYX ``window`` that lies within one tile."""
        data = compress_labels(np.ascontiguousarray(labels, self._predictor.dtype))
        if self._blocks.put_block(window, np.frombuffer(data, np.uint8)):
            self._windows_by_tile[self._get_tile_index(window)].append(window)
        else:
            self._has_failed = True

    def to_dask(self) -> "da.Array":
        """Return the labels as a TZYX dask array."""
        return map_tiles_to_dask(
            [defer_constant(self)],
            _read_cached_tile,
            chunks=self._chunks,
            dtype=self._predictor.dtype,
            name="cached-labels",
        )

    def read_tile(self, tile: Window) -> np.ndarray:
        """Return the labels of one tile, from the cache if they are there."""
        windows = self._windows_by_tile.get(self._get_tile_index(tile))
        if not windows or self._blocks.is_empty:
            return self._predictor.predict_window(self._image, tile)
        return assemble_window(tile, [(window, self._load_window(window)) for window in windows])

    def _load_window(self, window: Window) -> np.ndarray:
        data = self._blocks.get_block(window)
        return decompress_labels(data, get_window_shape(window), self._predictor.dtype)

    def _get_tile_index(self, window: Window) -> BlockIndex:
        return self._grid.find_blocks(window)[0]


def _read_cached_tile(tile: Window, cache: LabelCache) -> np.ndarray:
    return cache.read_tile(tile)
