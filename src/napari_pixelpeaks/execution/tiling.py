"""Divide an image into the tiles of a pass, so that each stored chunk lies in one tile."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from napari_pixelpeaks.limits import get_limits
from napari_pixelpeaks.raster.image import ArrayLike, Image, get_chunk_shape, is_dask_array
from napari_pixelpeaks.raster.windows import (
    GRID_AXES,
    Chunks,
    Window,
    compute_chunk_sizes,
    iter_blocks,
)

if TYPE_CHECKING:
    import dask.array as da

_MAX_TILE_BYTES = 48 << 20
_MIN_TILE_COUNT = 16
"""A small image is divided this often, if `Limits` allows, so that it still uses every thread."""
_MAX_TILE_COUNT = 1 << 12
"""A huge image has tiles larger than `Limits` asks, or its graph would take minutes to build."""
_DEFAULT_CHUNK_SHAPE = (1, 1, 256, 256)
"""Assumed for an array in which any window is cheap to read."""
_GROWTH_STEPS = (("X", 2048), ("Y", math.inf), ("X", math.inf), ("Z", math.inf), ("T", math.inf))
"""The order in which a tile grows along the axes, and the maximum size at each step."""


def compute_tile_chunks(image: Image) -> Chunks:
    """Return the sizes of the tiles along TZYX: just large enough to amortize dask's overhead."""
    max_pixel_count = _compute_max_tile_pixels(image)
    storage_chunks = get_storage_chunks(image.data, image.axes) or tuple(
        map(compute_chunk_sizes, image.grid_shape, _DEFAULT_CHUNK_SHAPE, strict=True)
    )
    chunk_shape = [max(sizes) for sizes in storage_chunks]
    tile_shape = list(chunk_shape)
    for axis_name, max_size in _GROWTH_STEPS:
        axis = GRID_AXES.index(axis_name)
        size_limit = int(min(max_size, tile_shape[axis] * max_pixel_count // math.prod(tile_shape)))
        # A power of two chunks keeps the tiles aligned with those of the files that are written.
        doubling_count = max(1, size_limit // chunk_shape[axis]).bit_length() - 1
        size = min(image.grid_shape[axis], chunk_shape[axis] << doubling_count)
        tile_shape[axis] = max(tile_shape[axis], size)
    return tuple(map(_merge_chunk_sizes, storage_chunks, tile_shape, strict=True))


def compute_tiles(image: Image) -> list[Window]:
    """Return the windows of the tiles of `compute_tile_chunks`, in raster order."""
    return [tile for _, tile in iter_blocks(compute_tile_chunks(image))]


def get_storage_chunks(array: ArrayLike, axes: str) -> Chunks | None:
    """Return the TZYX sizes of the chunks that are decoded as a unit, or None if there are none."""
    chunk_shape = get_chunk_shape(array)
    if chunk_shape is None:
        return None
    if is_dask_array(array):
        chunks = cast("da.Array", array).chunks
    else:
        chunks = map(compute_chunk_sizes, array.shape, chunk_shape, strict=True)
    sizes_by_axis = dict(zip(axes, chunks, strict=True))
    return tuple(sizes_by_axis.get(axis, (1,)) for axis in GRID_AXES)


def _compute_max_tile_pixels(image: Image) -> int:
    limits = get_limits()
    pixel_count = math.prod(image.grid_shape)
    bytes_per_pixel = len(image.channels) * image.dtype.itemsize
    return min(
        max(limits.min_tile_pixels, pixel_count // _MIN_TILE_COUNT),
        max(limits.max_tile_pixels, pixel_count // _MAX_TILE_COUNT),
        _MAX_TILE_BYTES // bytes_per_pixel,
    )


def _merge_chunk_sizes(sizes: Sequence[int], max_size: int) -> tuple[int, ...]:
    """Greedily merge consecutive ``sizes`` into sums of at most ``max_size``."""
    merged_sizes = [0]
    for size in sizes:
        if merged_sizes[-1] and merged_sizes[-1] + size > max_size:
            merged_sizes.append(0)
        merged_sizes[-1] += size
    return tuple(merged_sizes)
