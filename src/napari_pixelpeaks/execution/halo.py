"""Apply a function that needs a halo to every tile, decoding each stored chunk once.

Reading a tile with its halo would also decode the chunks of its neighbors. So a tile of a chunked
image is processed in two steps (a halo exchange):

1. One task reads the tile, processes its interior (the pixels whose halo lies within the tile),
   and copies its edges.
2. Another processes the remaining border, from the edges of the tile and of its neighbors.
"""

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence

from napari_pixelpeaks.execution.compression import BufferedResult
from napari_pixelpeaks.execution.deferred import Deferred, defer, defer_image_window
from napari_pixelpeaks.execution.partial_array import BlockGrid, assemble_window
from napari_pixelpeaks.raster.image import Image, PixelBlock, get_chunk_shape
from napari_pixelpeaks.raster.windows import (
    Chunks,
    Window,
    expand_window,
    is_empty_window,
    iter_blocks,
    make_full_window,
    to_relative_window,
)

type PixelFunction[T] = Callable[[PixelBlock, Window, Window], T]
"""Called as ``function(pixels, padded_window, window)``, and returns the result for ``window``.

``pixels`` fill ``padded_window``, which contains ``window`` and its halo within the image.
"""

type TileAssembler[T] = Callable[[Window, Sequence[tuple[Window, T]]], T]
"""Returns the result for a tile from the (window, result) pairs that partition it."""

type _Edges = list[tuple[Window, PixelBlock]]
type _Interiors[T] = list[tuple[Window, BufferedResult[T]]]
"""The interior of a tile, or nothing if the tile is all border."""


def defer_tiles_with_halo[T](
    image: Image,
    chunks: Chunks,
    halo: Sequence[int],
    map_pixels: Deferred[PixelFunction[T]],
    assemble: TileAssembler[T],
) -> list[Deferred[T]]:
    """Defer the result of each tile of ``chunks``, in raster order. ``halo`` is along TZYX."""
    bounds = make_full_window(image.grid_shape)
    results = []
    if not any(halo) or get_chunk_shape(image.data) is None:
        for _, tile in iter_blocks(chunks):
            padded_window = expand_window(tile, halo, bounds)
            source = defer_image_window(image, padded_window)
            results.append(defer(_process_padded_tile, map_pixels, source, padded_window, tile))
        return results

    # Separate tasks let dask free a tile's interior result and its edges independently.
    interiors, edges = {}, {}
    for index, tile in iter_blocks(chunks):
        source = defer_image_window(image, tile)
        interior_and_edges = defer(_process_interior, map_pixels, source, tile, halo)
        interiors[index] = defer(operator.itemgetter(0), interior_and_edges)
        edges[index] = defer(operator.itemgetter(1), interior_and_edges)
    grid = BlockGrid(chunks)
    for index, tile in iter_blocks(chunks):
        neighbors = grid.find_blocks(expand_window(tile, halo, bounds))
        dependencies = [interiors[index], *(edges[neighbor] for neighbor in neighbors)]
        results.append(
            defer(_process_border, map_pixels, assemble, bounds, tile, halo, *dependencies)
        )
    return results


def _process_padded_tile[T](
    map_pixels: PixelFunction[T], image: Image, padded_window: Window, tile: Window
) -> T:
    return map_pixels(image.read_window(padded_window), padded_window, tile)


def _process_interior[T](
    map_pixels: PixelFunction[T], image: Image, tile: Window, halo: Sequence[int]
) -> tuple[_Interiors[T], _Edges]:
    """Read ``tile``, and return the result for its interior and copies of its edges.

    The edges are two halos deep: the border, and the halo on its inner side.
    """
    pixels = image.read_window(tile)
    bounds = make_full_window(image.grid_shape)
    edges = []
    for edge in _subtract_window(tile, _inset_tile(tile, [2 * size for size in halo], bounds)):
        relative_edge = to_relative_window(edge, tile)
        mask = None if pixels.mask is None else pixels.mask[relative_edge].copy()
        edges.append((edge, PixelBlock(pixels.values[:, *relative_edge].copy(), mask)))
    interior = _inset_tile(tile, halo, bounds)
    if is_empty_window(interior):
        return [], edges
    return [(interior, BufferedResult(map_pixels(pixels, tile, interior)))], edges


def _process_border[T](
    map_pixels: PixelFunction[T],
    assemble: TileAssembler[T],
    bounds: Window,
    tile: Window,
    halo: Sequence[int],
    interiors: _Interiors[T],
    *neighbor_edges: _Edges,
) -> T:
    """Process each side of the border of ``tile``, and return the result for the full tile."""
    edges = list(itertools.chain.from_iterable(neighbor_edges))
    results = [(interior, buffered.get_result()) for interior, buffered in interiors]
    for side in _subtract_window(tile, _inset_tile(tile, halo, bounds)):
        padded_window = expand_window(side, halo, bounds)
        pixels = _assemble_pixels(edges, padded_window)
        results.append((side, map_pixels(pixels, padded_window, side)))
    return assemble(tile, results)


def _assemble_pixels(edges: _Edges, window: Window) -> PixelBlock:
    """Return the pixels of the TZYX ``window``, which ``edges`` cover."""
    _, first_pixels = edges[0]
    channels = slice(0, len(first_pixels.values))
    values = assemble_window(
        (channels, *window), [((channels, *edge), pixels.values) for edge, pixels in edges]
    )
    masks = [(edge, pixels.mask) for edge, pixels in edges if pixels.mask is not None]
    return PixelBlock(values, assemble_window(window, masks) if masks else None)


def _inset_tile(tile: Window, depths: Sequence[int], bounds: Window) -> Window:
    """Shrink ``tile`` by ``depths`` on each side that is not on the edge of ``bounds``."""
    spans = []
    for span, depth, bound in zip(tile, depths, bounds, strict=True):
        start = span.start + depth if span.start > bound.start else span.start
        stop = span.stop - depth if span.stop < bound.stop else span.stop
        spans.append(slice(start, stop))
    return tuple(spans)


def _subtract_window(outer: Window, inner: Window) -> Iterator[Window]:
    """Yield disjoint windows that cover the pixels of ``outer`` that are not in ``inner``."""
    if is_empty_window(inner):
        yield outer
        return
    for axis, (inner_span, outer_span) in enumerate(zip(inner, outer, strict=True)):
        before = slice(outer_span.start, inner_span.start)
        after = slice(inner_span.stop, outer_span.stop)
        for side in (before, after):
            if side.stop > side.start:
                yield (*inner[:axis], side, *outer[axis + 1 :])
