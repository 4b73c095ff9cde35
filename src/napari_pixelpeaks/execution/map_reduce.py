"""Run a pass over the tiles of an image, decoding each stored chunk once.

A pass applies one of two kinds of function:

- A *tile function*, ``map_tile(tile, *inputs)``, reads the TZYX window ``tile`` from any number of
  inputs on one grid: `map_reduce_tiles`, `map_tiles` and `map_tiles_to_dask`.
- A `PixelFunction` receives the pixels of one image together with a halo: `map_reduce_pixels` and
  `map_pixels_to_dask`.

Other work is described with `defer`, and run by `reduce_results` or `collect_results`.

Results are combined in an order that depends only on the tiles, so floating-point sums are the
same on every scheduler. Every function must pickle, since it may run in another process. Progress
is reported as ``stage``, and an exception from the progress callback cancels the pass.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from napari_pixelpeaks.execution.deferred import (
    Deferred,
    build_dask_array,
    compute_deferred,
    defer,
    defer_array_window,
    defer_constant,
    defer_image_window,
)
from napari_pixelpeaks.execution.halo import PixelFunction, defer_tiles_with_halo
from napari_pixelpeaks.execution.partial_array import assemble_window
from napari_pixelpeaks.execution.tiling import compute_tile_chunks, compute_tiles
from napari_pixelpeaks.raster.image import ArrayLike, Image
from napari_pixelpeaks.raster.windows import Chunks, Window

if TYPE_CHECKING:
    import dask.array as da

type TileInput = Image | ArrayLike | Deferred[Any] | None
"""What a tile function reads, and the argument that it receives for it.

- An `Image`: an image that supports ``read_window(tile)``.
- A TZYX array, usually a dask array: an array that supports ``array[tile]``.
- A `Deferred`: its value, which all tiles share.
- None: None.
"""

type Combiner[T] = Callable[..., T]
"""Merges one or more results, given as positional arguments, into one of the same type."""

NO_HALO = (0, 0, 0, 0)

_REDUCTION_FAN_IN = 8


def map_reduce_tiles[T](
    inputs: Sequence[TileInput],
    map_tile: Callable[..., T],
    combine: Combiner[T],
    *,
    tiles: Iterable[Window] | None = None,
    stage: str,
) -> T:
    """Call ``map_tile(tile, *inputs)`` for each tile, and merge the results with ``combine``.

    Parameters
    ----------
    inputs
        See `TileInput`.
    map_tile
        Returns the result for one TZYX window.
    combine
        Applied as a tree, to up to 8 consecutive results at a time.
    tiles
        At least one window. The default is `compute_tiles` of the first input, which must
        then be an image.
    stage
        The name under which progress is reported.
    """
    return reduce_results(_defer_tiles(inputs, map_tile, tiles), combine, stage=stage)


def map_tiles[T](
    inputs: Sequence[TileInput],
    map_tile: Callable[..., T],
    *,
    tiles: Iterable[Window] | None = None,
    stage: str,
) -> list[T]:
    """Return ``map_tile(tile, *inputs)`` for each tile, in order. See `map_reduce_tiles`."""
    return collect_results(_defer_tiles(inputs, map_tile, tiles), stage=stage)


def map_tiles_to_dask(
    inputs: Sequence[TileInput],
    map_tile: Callable[..., np.ndarray],
    *,
    chunks: Chunks | None = None,
    dtype: DTypeLike,
    name: str,
) -> "da.Array":
    """Return a lazy TZYX array whose blocks are ``map_tile(tile, *inputs)``.

    ``chunks`` defaults to the tiles of the first input. ``name`` is the prefix of the dask keys.
    """
    return build_dask_array(
        functools.partial(_defer_tile, inputs, map_tile),
        chunks=chunks or compute_tile_chunks(_get_first_image(inputs)),
        dtype=dtype,
        name=name,
    )


def map_reduce_pixels[T](
    image: Image,
    map_pixels: PixelFunction[T] | Deferred[PixelFunction[T]],
    combine: Combiner[T],
    *,
    halo: Sequence[int] = NO_HALO,
    stage: str,
) -> T:
    """Apply ``map_pixels`` to every pixel of ``image``, and merge the results with ``combine``.

    ``map_pixels`` sees ``halo`` more pixels along TZYX on each side of its window, and may be
    called for several windows of one tile. If it is a `Deferred`, it is built once, in tasks of
    the same graph.
    """
    results = defer_pixel_tiles(image, map_pixels, combine, halo=halo)
    return reduce_results(results, combine, stage=stage)


def map_pixels_to_dask(
    image: Image,
    map_pixels: PixelFunction[np.ndarray] | Deferred[PixelFunction[np.ndarray]],
    *,
    halo: Sequence[int] = NO_HALO,
    dtype: DTypeLike,
    name: str,
) -> "da.Array":
    """Return a lazy TZYX array of what ``map_pixels`` returns. See `map_reduce_pixels`."""
    chunks = compute_tile_chunks(image)
    blocks = iter(
        defer_tiles_with_halo(image, chunks, halo, _as_deferred(map_pixels), assemble_window)
    )
    return build_dask_array(lambda _: next(blocks), chunks=chunks, dtype=dtype, name=name)


def defer_pixel_tiles[T](
    image: Image,
    map_pixels: PixelFunction[T] | Deferred[PixelFunction[T]],
    combine: Combiner[T],
    *,
    halo: Sequence[int] = NO_HALO,
) -> list[Deferred[T]]:
    """Defer the result of each tile of `map_reduce_pixels`, to reduce several images at once."""
    assemble = functools.partial(_combine_window_results, combine)
    chunks = compute_tile_chunks(image)
    return defer_tiles_with_halo(image, chunks, halo, _as_deferred(map_pixels), assemble)


def reduce_results[T](
    results: Sequence[Deferred[T]],
    combine: Combiner[T],
    *,
    stage: str,
    sequential: bool = False,
    preview: Callable[[T], object] | None = None,
) -> T:
    """Compute one or more ``results`` and merge them, with few of them in memory at once.

    Parameters
    ----------
    results, combine, stage
        See `map_reduce_tiles`.
    sequential
        Merge into one running total instead of a tree. Dask then computes the results in order,
        whereas it may start many branches of a tree at once. The total must not grow in size.
    preview
        On a local scheduler, receives each of ``results`` in the calling thread as soon as it is
        ready. What it returns is reported as `Progress.preview`.
    """
    totals = _defer_combined_batches(results, combine)
    if sequential:
        totals = [functools.reduce(functools.partial(defer, combine), totals)]
    while len(totals) > 1:
        totals = _defer_combined_batches(totals, combine)
    return compute_deferred(totals[0], stage=stage, preview=preview, previewed=results)


def collect_results[T](results: Sequence[Deferred[T]], *, stage: str) -> list[T]:
    """Compute ``results`` in one graph, and return their values in order."""
    return compute_deferred(defer(_make_list, *results), stage=stage)


def sum_arrays(*arrays: np.ndarray) -> np.ndarray:
    """Add ``arrays`` from left to right. This is the `Combiner` of counts."""
    return functools.reduce(np.add, arrays)


def _defer_tiles[T](
    inputs: Sequence[TileInput], map_tile: Callable[..., T], tiles: Iterable[Window] | None
) -> list[Deferred[T]]:
    if tiles is None:
        tiles = compute_tiles(_get_first_image(inputs))
    return [_defer_tile(inputs, map_tile, tile) for tile in tiles]


def _defer_tile[T](
    inputs: Sequence[TileInput], map_tile: Callable[..., T], tile: Window
) -> Deferred[T]:
    return defer(map_tile, tile, *(_defer_input(source, tile) for source in inputs))


def _defer_input(source: TileInput, tile: Window) -> Deferred[Any] | None:
    if source is None or isinstance(source, Deferred):
        return source
    if isinstance(source, Image):
        return defer_image_window(source, tile)
    return defer_array_window(source, tile)


def _get_first_image(inputs: Sequence[TileInput]) -> Image:
    if not isinstance(inputs[0], Image):
        raise TypeError(f"inputs[0] must be an Image to define the tiles, not {inputs[0]!r}.")
    return inputs[0]


def _as_deferred[T](
    function: PixelFunction[T] | Deferred[PixelFunction[T]],
) -> Deferred[PixelFunction[T]]:
    return function if isinstance(function, Deferred) else defer_constant(function)


def _defer_combined_batches[T](
    results: Sequence[Deferred[T]], combine: Combiner[T]
) -> list[Deferred[T]]:
    batches = itertools.batched(results, _REDUCTION_FAN_IN, strict=False)
    return [defer(combine, *batch) for batch in batches]


def _combine_window_results[T](
    combine: Combiner[T], tile: Window, results: Sequence[tuple[Window, T]]
) -> T:
    return combine(*(result for _, result in results))


def _make_list[T](*items: T) -> list[T]:
    return list(items)
