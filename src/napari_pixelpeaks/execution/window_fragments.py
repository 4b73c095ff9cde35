"""Split many small windows at chunk boundaries, and copy the resulting fragments in bulk.

Fragments are rows of a structured array of `FRAGMENT_DTYPE`, since a sample has thousands.
"""

import functools
from collections.abc import Callable, Sequence

import numba
import numpy as np

from napari_pixelpeaks.kernels.jit import compile_kernel
from napari_pixelpeaks.kernels.pixel_loads import make_strided_array_type
from napari_pixelpeaks.raster.windows import Chunks, Window

FRAGMENT_DTYPE = np.dtype([("window", np.intp), ("start", np.intp, 4), ("stop", np.intp, 4)])
"""A box within a window: the index of that window, and the TZYX bounds of the box in the image."""

_DTYPE_BY_ITEM_SIZE = {1: np.uint8, 2: np.uint16, 4: np.uint32, 8: np.uint64, 16: np.complex128}
"""Values are only copied, so one compiled kernel serves all dtypes of a size."""


def clip_windows_to_grid(
    grid_shape: Sequence[int], starts: np.ndarray, window_shape: Sequence[int]
) -> np.ndarray:
    """Return a fragment for each window at the (n, 4) ``starts``: its overlap with the image."""
    fragments = np.empty(len(starts), FRAGMENT_DTYPE)
    fragments["window"] = np.arange(len(starts))
    fragments["start"] = starts.clip(min=0)
    fragments["stop"] = np.minimum(starts + window_shape, grid_shape)
    return fragments


def group_fragments_by_chunk(fragments: np.ndarray, chunks: Chunks) -> list[np.ndarray]:
    """Split ``fragments`` at chunk boundaries, and return those of each chunk that has any."""
    chunk_stops = [np.cumsum(sizes) for sizes in chunks]
    for axis, stops in enumerate(chunk_stops):
        fragments = _split_fragments(fragments, axis, stops)
    indices = [_find_first_chunks(fragments, axis, stops) for axis, stops in enumerate(chunk_stops)]
    flat_indices = np.ravel_multi_index(indices, tuple(map(len, chunks)))
    order = np.argsort(flat_indices, kind="stable")
    return np.split(fragments[order], np.flatnonzero(np.diff(flat_indices[order])) + 1)


def compute_fragment_bounds(fragments: np.ndarray) -> Window:
    """Return the smallest window that contains all ``fragments``."""
    starts, stops = fragments["start"].min(axis=0), fragments["stop"].max(axis=0)
    return tuple(map(slice, starts.tolist(), stops.tolist(), strict=True))


def copy_boxes(
    source: np.ndarray,
    source_origins: np.ndarray,
    target: np.ndarray,
    target_origins: np.ndarray,
    box_shapes: np.ndarray,
) -> None:
    """Copy boxes between two CTZYX arrays of one dtype.

    The origins and shapes have a TZYX row for each box. A box spans all channels and one frame.
    """
    dtype = _DTYPE_BY_ITEM_SIZE[source.itemsize]
    copy_kernel = _compile_copy_kernel(dtype)
    copy_kernel(source.view(dtype), source_origins, target.view(dtype), target_origins, box_shapes)


def _find_first_chunks(fragments: np.ndarray, axis: int, chunk_stops: np.ndarray) -> np.ndarray:
    """Return the index along ``axis`` of the chunk in which each fragment starts."""
    return np.searchsorted(chunk_stops, fragments["start"][:, axis], "right")


def _split_fragments(fragments: np.ndarray, axis: int, chunk_stops: np.ndarray) -> np.ndarray:
    """Split ``fragments`` along ``axis``, so that none crosses any of ``chunk_stops``."""
    split_fragments = []
    remainders = fragments
    while len(remainders):
        boundaries = chunk_stops[_find_first_chunks(remainders, axis, chunk_stops)]
        crosses_boundary = remainders["stop"][:, axis] > boundaries
        heads = remainders.copy()
        heads["stop"][crosses_boundary, axis] = boundaries[crosses_boundary]
        split_fragments.append(heads)
        remainders = remainders[crosses_boundary]
        remainders["start"][:, axis] = boundaries[crosses_boundary]
    return np.concatenate(split_fragments)


@functools.cache
def _compile_copy_kernel(dtype: type) -> Callable[..., None]:
    rows_type = make_strided_array_type(np.intp, 2)
    source_type = make_strided_array_type(dtype, 5)
    target_type = numba.from_dtype(np.dtype(dtype))[:, :, :, :, ::1]
    return compile_kernel(_copy_boxes, (source_type, rows_type, target_type, rows_type, rows_type))


def _copy_boxes(
    source: np.ndarray,
    source_origins: np.ndarray,
    target: np.ndarray,
    target_origins: np.ndarray,
    box_shapes: np.ndarray,
) -> None:
    for box in range(len(box_shapes)):
        from_t, from_z, from_y, from_x = source_origins[box]
        to_t, to_z, to_y, to_x = target_origins[box]
        _, depth, height, width = box_shapes[box]
        for c in range(len(source)):
            for z in range(depth):
                for y in range(height):
                    for x in range(width):
                        # With unsigned indices, numba omits its check for negative ones.
                        value = source[c, from_t, from_z + z, from_y + y, np.uintp(from_x + x)]
                        target[c, to_t, to_z + z, to_y + y, np.uintp(to_x + x)] = value
