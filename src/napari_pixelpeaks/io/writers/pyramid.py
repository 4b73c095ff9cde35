"""Stream lazy labels, in any chunks, as the compressed tiles of a multiscale pyramid.

Each level is rechunked so that its blocks consist of complete tiles, and one task encodes the tiles
of one block. Dask's own slicing and rechunking are not used, as they would create several tasks per
block and take minutes to build the graph of a huge image.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import dask.array as da
import numpy as np

from napari_pixelpeaks.execution.compression import BufferedResult
from napari_pixelpeaks.execution.deferred import Deferred, defer, defer_blocks, stream_deferred
from napari_pixelpeaks.execution.partial_array import BlockGrid, BlockIndex, assemble_window
from napari_pixelpeaks.execution.scheduler import ResultBatch
from napari_pixelpeaks.raster.windows import (
    Chunks,
    Window,
    get_window_origin,
    intersect_windows,
    iter_blocks,
    to_relative_window,
)

type TileEncoder = Callable[[np.ndarray], bytes]
"""Compresses one YX tile. It runs inside tasks, so it must be picklable."""
type _Blocks = Mapping[BlockIndex, Deferred[np.ndarray]]

_MAX_TILE_SIDE_PIXELS = 512
_MIN_TILE_SIDE_PIXELS = 64
_MAX_INCOMPLETE_TILE_PIXELS = 2**23
"""The pixels of one block's incomplete tiles, which stay in memory until its neighbors exist."""
_MAX_UNCOMPRESSED_ROW_PIXELS = 2**24
_MIN_TILES_PER_BLOCK_ROW = 4
"""Subsampling halves the blocks of each level, so they are merged again to limit the task count."""


class EncodedTile(NamedTuple):
    """One compressed tile, and its position in the pyramid."""

    level: int
    grid_index: tuple[int, ...]
    """The TZYX index in the tile grid of that level."""
    data: bytes


@dataclass(frozen=True)
class TileLayout:
    """The pyramid levels and tiles of a file. Each level keeps every other row and column."""

    level_shapes: tuple[tuple[int, ...], ...]
    """The TZYX shape of each level, finest first."""
    tile_shape: tuple[int, int]
    padded: bool = True
    """Whether edge tiles are padded with 0 to ``tile_shape``."""

    @classmethod
    def create_pyramid(cls, labels: da.Array) -> Self:
        """Return square tiles, with levels down to the first whose planes fit in one tile."""
        side = _choose_tile_side(labels)
        shapes = [tuple(labels.shape)]
        while max(shapes[-1][2:]) > side:
            frame_count, depth, height, width = shapes[-1]
            shapes.append((frame_count, depth, math.ceil(height / 2), math.ceil(width / 2)))
        return cls(tuple(shapes), (side, side))

    @classmethod
    def create_strips(cls, labels: da.Array, rows_per_strip: int) -> Self:
        """Return full-width strips, at full resolution only."""
        height, width = labels.shape[2:]
        return cls((tuple(labels.shape),), (min(rows_per_strip, height), width), padded=False)

    def count_tiles(self, level: int) -> tuple[int, ...]:
        """Return the TZYX shape of the tile grid of ``level``."""
        sizes = zip(self.level_shapes[level], (1, 1, *self.tile_shape), strict=True)
        return tuple(math.ceil(size / tile_size) for size, tile_size in sizes)


def stream_tiles(
    labels: da.Array,
    layout: TileLayout,
    encode_tile: TileEncoder,
    consume_tile: Callable[[EncodedTile], None],
    *,
    max_uncompressed_row_pixels: int = _MAX_UNCOMPRESSED_ROW_PIXELS,
) -> None:
    """Pass every tile to ``consume_tile``, computing each block of the TZYX ``labels`` once.

    The tiles arrive in any order, in the calling thread. Fragments of one row of blocks stay in
    memory until the next row is computed, and are compressed meanwhile if that row has more than
    ``max_uncompressed_row_pixels``.
    """
    blocks: _Blocks = defer_blocks(labels, fuse=False)
    chunks = labels.chunks
    batches = []
    for level in range(len(layout.level_shapes)):
        if level == 0:
            stride, source_chunks, min_tiles_per_row = 1, chunks, 1
        else:
            stride, min_tiles_per_row = 2, _MIN_TILES_PER_BLOCK_ROW
            source_chunks = _halve_chunks(chunks)
        chunks = _align_chunks_to_tiles(source_chunks, layout.tile_shape, min_tiles_per_row)
        if stride > 1 or chunks != source_chunks:
            row_pixels = math.prod(map(max, source_chunks[:3])) * sum(source_chunks[3])
            compress = row_pixels > max_uncompressed_row_pixels
            blocks = _rechunk_blocks(blocks, stride, source_chunks, chunks, compress)
        encode_block = partial(_encode_block, encode_tile, layout, level)
        for index, window in iter_blocks(chunks):
            batches.append(defer(encode_block, get_window_origin(window), blocks[index]))
    stream_deferred(batches, consume_tile, stage="Saving")


def _choose_tile_side(labels: da.Array) -> int:
    """Return 512, or less for small planes and for blocks whose incomplete tiles would be large."""
    frame_count, depth, _, block_width = labels.chunksize
    plane_count = frame_count * depth
    side = _MAX_TILE_SIDE_PIXELS
    if plane_count * block_width * side > _MAX_INCOMPLETE_TILE_PIXELS:
        side //= 2
    while side > _MIN_TILE_SIDE_PIXELS and (
        max(labels.shape[2:]) <= side // 2 or plane_count * side**2 > _MAX_INCOMPLETE_TILE_PIXELS
    ):
        side //= 2
    return side


def _halve_chunks(chunks: Chunks) -> Chunks:
    """Subsample tile-aligned ``chunks`` by 2 along Y and X. Only the last size can be odd."""
    yx_chunks = (tuple((size + 1) // 2 for size in sizes) for sizes in chunks[2:])
    return (*chunks[:2], *yx_chunks)


def _align_chunks_to_tiles(
    chunks: Chunks, tile_shape: tuple[int, int], min_tiles_per_row: int
) -> Chunks:
    heights = _align_chunk_sizes(chunks[2], tile_shape[0], min_tile_count=1)
    widths = _align_chunk_sizes(chunks[3], tile_shape[1], min_tile_count=min_tiles_per_row)
    return (*chunks[:2], heights, widths)


def _align_chunk_sizes(
    sizes: Sequence[int], tile_size: int, min_tile_count: int
) -> tuple[int, ...]:
    """Round chunk boundaries down to tiles, and drop those under ``min_tile_count`` tiles apart."""
    total_size = sum(sizes)
    boundaries = [0]
    for stop in itertools.accumulate(sizes):
        boundary = stop - stop % tile_size
        if stop < total_size and boundary >= boundaries[-1] + min_tile_count * tile_size:
            boundaries.append(boundary)
    return tuple(stop - start for start, stop in itertools.pairwise([*boundaries, total_size]))


def _rechunk_blocks(
    source_blocks: _Blocks, stride: int, source_chunks: Chunks, chunks: Chunks, compress: bool
) -> _Blocks:
    """Subsample ``source_blocks`` by ``stride``, which gives ``source_chunks``, and rechunk them.

    Each fragment of a source block is cut out by its own task, so that the block can be released
    while the fragment waits for the others, compressed if ``compress`` is set.
    """
    source_grid = BlockGrid(source_chunks)
    blocks = {}
    for index, window in iter_blocks(chunks):
        fragment_windows, crops = [], []
        for source_index in source_grid.find_blocks(window):
            source_window = source_grid.get_block_window(source_index)
            overlap = intersect_windows(source_window, window)
            fragment_windows.append(overlap)
            crops.append((source_blocks[source_index], to_relative_window(overlap, source_window)))
        if len(crops) == 1:
            blocks[index] = defer(_extract_fragment, *crops[0], stride)
        else:
            fragments = [defer(_buffer_fragment, *crop, stride, compress) for crop in crops]
            blocks[index] = defer(partial(_assemble_block, window, fragment_windows), *fragments)
    return blocks


def _extract_fragment(block: np.ndarray, window: Window, stride: int) -> np.ndarray:
    """Copy ``window`` of the subsampled block. A view would keep the entire block in memory."""
    return block[:, :, ::stride, ::stride][window].copy()


def _buffer_fragment(
    block: np.ndarray, window: Window, stride: int, compress: bool
) -> BufferedResult[np.ndarray]:
    return BufferedResult(_extract_fragment(block, window, stride), compress)


def _assemble_block(
    window: Window, fragment_windows: list[Window], *fragments: BufferedResult[np.ndarray]
) -> np.ndarray:
    arrays = [fragment.get_result() for fragment in fragments]
    return assemble_window(window, list(zip(fragment_windows, arrays, strict=True)))


def _encode_block(
    encode_tile: TileEncoder,
    layout: TileLayout,
    level: int,
    origin: tuple[int, ...],
    block: np.ndarray,
) -> ResultBatch[EncodedTile]:
    """Encode the tiles of a tile-aligned block whose first pixel is at the TZYX ``origin``."""
    t0, z0, y0, x0 = origin
    height, width = layout.tile_shape
    tile_offsets = map(range, (0, 0, 0, 0), block.shape, (1, 1, height, width), strict=True)
    batch: ResultBatch[EncodedTile] = ResultBatch()
    for t, z, y, x in itertools.product(*tile_offsets):
        pixels = block[t, z, y : y + height, x : x + width]
        if layout.padded and pixels.shape != layout.tile_shape:
            pixels = np.pad(pixels, [(0, height - pixels.shape[0]), (0, width - pixels.shape[1])])
        grid_index = (t0 + t, z0 + z, (y0 + y) // height, (x0 + x) // width)
        batch.append(EncodedTile(level, grid_index, encode_tile(pixels)))
    return batch
