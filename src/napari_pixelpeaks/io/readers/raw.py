"""Memory-map uncompressed pixels: .npy files, and contiguous TIFF and ENVI files."""

import math
import mmap
from collections.abc import Sequence
from pathlib import Path
from typing import override

import numpy as np
from numpy.typing import DTypeLike

from napari_pixelpeaks.io.source_selection import SceneSelector, validate_single_scene
from napari_pixelpeaks.raster.array_views import TransposedArray
from napari_pixelpeaks.raster.axes import UNKNOWN_AXIS
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.lazy_arrays import LazyArray
from napari_pixelpeaks.raster.windows import (
    Window,
    get_window_origin,
    get_window_shape,
    subdivide_window,
    to_relative_window,
)

_MAX_MAPPED_BYTES = 1 << 25
_MIN_VIEW_BYTES = 1 << 20


def read_npy(path: str, scene: SceneSelector) -> Image:
    """Read a NumPy file in C or Fortran order. All of its axes are unknown."""
    validate_single_scene(path, scene)
    memmap = np.lib.format.open_memmap(path, mode="r")
    axes = UNKNOWN_AXIS * memmap.ndim
    if memmap.flags.c_contiguous:
        return Image(RawArray(path, memmap.offset, memmap.shape, memmap.dtype), axes)
    transposed = RawArray(path, memmap.offset, memmap.shape[::-1], memmap.dtype)
    return Image(TransposedArray(transposed, range(memmap.ndim)[::-1]), axes)


def validate_file_size(path: str, required_bytes: int) -> None:
    """Raise `EOFError` if the file is shorter than `required_bytes`."""
    file_bytes = Path(path).stat().st_size
    if file_bytes < required_bytes:
        raise EOFError(f"it is truncated, with {file_bytes:,} of {required_bytes:,} bytes")


class RawArray(LazyArray):
    """A C-ordered array that starts at byte `offset` of a file.

    Each read maps only the range that it needs, because the resident size of one persistent
    mapping would grow to the size of the file.

    Parameters
    ----------
    min_view_bytes
        A window of at least this size that fills half of its byte range is returned as a view of
        the mapping. Others are copied, because a view keeps the file open.
    max_mapped_bytes
        The approximate size of each mapping from which a window is copied.
    """

    path: str

    def __init__(
        self,
        path: str,
        offset: int,
        shape: Sequence[int],
        dtype: DTypeLike,
        *,
        min_view_bytes: int = _MIN_VIEW_BYTES,
        max_mapped_bytes: int = _MAX_MAPPED_BYTES,
    ):
        super().__init__(shape, dtype, path=path)
        self._offset = offset
        self._min_view_bytes, self._max_mapped_bytes = min_view_bytes, max_mapped_bytes
        itemsize = self.dtype.itemsize
        self._strides = [itemsize * math.prod(self.shape[axis + 1 :]) for axis in range(self.ndim)]
        validate_file_size(path, offset + self.size * itemsize)

    @override
    def read_window(self, window: Window) -> np.ndarray:
        shape = get_window_shape(window)
        byte_count = math.prod(shape) * self.dtype.itemsize
        if byte_count >= self._min_view_bytes and self._compute_byte_span(shape) <= 2 * byte_count:
            return self._map_window(window)
        values = np.empty(shape, self.dtype)
        slab_shape = [max(self._max_mapped_bytes // stride, 1) for stride in self._strides]
        for slab in subdivide_window(window, slab_shape):
            values[to_relative_window(slab, window)] = self._map_window(slab)
        return values

    def _compute_byte_offset(self, index: Sequence[int]) -> int:
        return sum(steps * stride for steps, stride in zip(index, self._strides, strict=True))

    def _compute_byte_span(self, shape: Sequence[int]) -> int:
        """Return the distance from the first byte of a window of `shape` to just past its last."""
        return self._compute_byte_offset([size - 1 for size in shape]) + self.dtype.itemsize

    def _map_window(self, window: Window) -> np.ndarray:
        """Return a read-only view of `window`, backed by a new mapping."""
        shape = get_window_shape(window)
        start = self._offset + self._compute_byte_offset(get_window_origin(window))
        padding = start % mmap.ALLOCATIONGRANULARITY  # a mapping must start at a multiple of it
        length = padding + self._compute_byte_span(shape)
        with Path(self.path).open("rb", buffering=0) as file:
            buffer = mmap.mmap(
                file.fileno(), length, access=mmap.ACCESS_READ, offset=start - padding
            )
        return np.ndarray(shape, self.dtype, buffer, padding, self._strides)
