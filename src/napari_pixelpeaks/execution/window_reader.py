"""Read many small windows of an image as one `Patch`, decoding each stored chunk at most once."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from dask.task_spec import TaskRef

from napari_pixelpeaks.execution.deferred import Deferred
from napari_pixelpeaks.execution.graph import TaskGraph, strip_data, to_storage_window
from napari_pixelpeaks.execution.partial_array import BlockGrid
from napari_pixelpeaks.execution.tiling import compute_tile_chunks, get_storage_chunks
from napari_pixelpeaks.execution.window_fragments import (
    clip_windows_to_grid,
    compute_fragment_bounds,
    copy_boxes,
    group_fragments_by_chunk,
)
from napari_pixelpeaks.raster.chunk_cache import fits_in_disk_cache
from napari_pixelpeaks.raster.image import (
    ArrayLike,
    Image,
    is_dask_array,
    read_window,
    to_grid_axes,
)
from napari_pixelpeaks.raster.patches import Patch
from napari_pixelpeaks.raster.windows import (
    GRID_AXES,
    Chunks,
    Window,
    get_window_origin,
    make_full_window,
)

_STACK_AXES = "C" + GRID_AXES
"""The axes of a stack of windows, in which T is the index of the window."""
_MAX_READS_PER_TASK = 64
_MIN_TASK_COUNT = 32
"""So that every thread decodes, even in a file of few chunks."""
_MIN_COVERAGE_TO_CACHE = 1 / 8
"""If the windows overlap a smaller fraction of the chunks, decoding those again costs little."""
_MIN_COVERAGE_TO_READ_TILES = 3 / 4
"""If they overlap this fraction, chunks are read and cached in the tiles that a pass will read."""


class _WindowLayout(NamedTuple):
    """The windows to read, including their halo."""

    starts: np.ndarray
    """(n, 4) TZYX coordinates, which are negative where a halo is outside the image."""
    shape: tuple[int, ...]
    fragments: np.ndarray
    """The part of each window that is inside the image."""


class _FragmentValues(NamedTuple):
    """Fragments of windows, with a CTZYX array that contains their values."""

    fragments: np.ndarray
    values: np.ndarray
    origins: np.ndarray
    """(n, 4): where each fragment starts in ``values``."""


def defer_patch(
    image: Image, corners: np.ndarray, shape: Sequence[int], halo: Sequence[int]
) -> Deferred[Patch]:
    """Defer a `Patch` of the windows of ``shape`` at the (n, 4) ``corners``, all along TZYX.

    Each window is extended by ``halo``. A pixel is invalid if it is masked or outside the image.
    """
    return Deferred(_add_patch_tasks, (image, corners, shape, halo))


def _add_patch_tasks(
    graph: TaskGraph, image: Image, corners: np.ndarray, shape: Sequence[int], halo: Sequence[int]
) -> TaskRef:
    starts = corners - halo
    padded_shape = tuple(np.add(shape, np.multiply(2, halo)).tolist())
    fragments = clip_windows_to_grid(image.grid_shape, starts, padded_shape)
    layout = _WindowLayout(starts, padded_shape, fragments)
    metadata = strip_data(image)
    coverage = _compute_chunk_coverage(image, fragments) if fits_in_disk_cache(image) else 0
    if coverage >= _MIN_COVERAGE_TO_CACHE:
        image = graph.enable_caching(image)

    if coverage >= _MIN_COVERAGE_TO_READ_TILES and not is_dask_array(image.data):
        data_chunks: Chunks | None = compute_tile_chunks(image)
    else:
        data_chunks = get_storage_chunks(image.data, image.axes)
    stacks = [_add_stack_tasks(graph, metadata, image.data, image.axes, data_chunks, layout)]
    for mask in image.masks:
        chunks = get_storage_chunks(mask, image.label_axes)
        stacks.append(_add_stack_tasks(graph, metadata, mask, image.label_axes, chunks, layout))
    _, *spatial_core = (slice(start, start + size) for start, size in zip(halo, shape, strict=True))
    core = (slice(0, len(starts)), *spatial_core)
    return graph.add_task(_build_patch, metadata, starts, core, *stacks)


def _compute_chunk_coverage(image: Image, fragments: np.ndarray) -> float:
    """Return the fraction of the chunks within the bounds of ``fragments`` that they overlap."""
    chunks = get_storage_chunks(image.data, image.axes)
    assert chunks is not None
    block_ranges = BlockGrid(chunks).find_block_ranges(compute_fragment_bounds(fragments))
    return len(group_fragments_by_chunk(fragments, chunks)) / math.prod(map(len, block_ranges))


def _add_stack_tasks(
    graph: TaskGraph,
    metadata: Image,
    array: ArrayLike,
    axes: str,
    chunks: Chunks | None,
    layout: _WindowLayout,
) -> TaskRef:
    """Add the tasks that stack the windows of ``array``, with one read for each of ``chunks``."""
    starts, shape, fragments = layout
    if isinstance(array, np.ndarray) and not np.ma.isMaskedArray(array):
        source = graph.add_constant(array)
        return graph.add_task(_stack_from_memory, metadata, source, axes, fragments, starts, shape)
    groups = group_fragments_by_chunk(fragments, chunks) if chunks else list(fragments[:, None])
    if is_dask_array(array):
        reads_per_task = 1  # A task holds all the dask blocks that it depends on.
    else:
        reads_per_task = min(_MAX_READS_PER_TASK, 1 + len(groups) // _MIN_TASK_COUNT)
    reads = []
    for batch in itertools.batched(groups, reads_per_task, strict=False):
        # The window matters only for a dask array, whose batches have one group.
        window = to_storage_window(metadata, axes, compute_fragment_bounds(batch[0]))
        source = graph.add_array_window(array, window)
        reads.append(graph.add_task(_extract_fragments, metadata, source, axes, batch))
    return graph.add_task(_stack_fragments, starts, shape, *reads)


def _read_fragments(
    metadata: Image, array: ArrayLike, axes: str, fragments: np.ndarray
) -> _FragmentValues:
    """Read the bounding window of ``fragments``."""
    bounds = compute_fragment_bounds(fragments)
    block = read_window(array, to_storage_window(metadata, axes, bounds))
    origins = fragments["start"] - get_window_origin(bounds)
    return _FragmentValues(fragments, to_grid_axes(block, axes, _STACK_AXES), origins)


def _extract_fragments(
    metadata: Image, array: ArrayLike, axes: str, groups: Sequence[np.ndarray]
) -> list[_FragmentValues]:
    return [_compact_values(_read_fragments(metadata, array, axes, group)) for group in groups]


def _compact_values(source: _FragmentValues) -> _FragmentValues:
    """Copy each fragment to its own index along T, so that the rest of the read can be freed."""
    fragments, block, block_origins = source
    shapes = fragments["stop"] - fragments["start"]
    values = np.empty((len(block), len(fragments), *shapes.max(axis=0)[1:]), block.dtype)
    origins = np.zeros_like(shapes)
    origins[:, 0] = np.arange(len(fragments))
    copy_boxes(block, block_origins, values, origins, shapes)
    return _FragmentValues(fragments, values, origins)


def _stack_from_memory(
    metadata: Image,
    array: np.ndarray,
    axes: str,
    fragments: np.ndarray,
    starts: np.ndarray,
    shape: Sequence[int],
) -> np.ndarray:
    return _stack_fragments(starts, shape, [_read_fragments(metadata, array, axes, fragments)])


def _stack_fragments(
    starts: np.ndarray, shape: Sequence[int], *batches: list[_FragmentValues]
) -> np.ndarray:
    """Return the windows as (C, windows, Z, Y, X) in native byte order, zero outside the image."""
    sources = list(itertools.chain.from_iterable(batches))
    # The blocks of a masked array are converted to floats only if they have masked pixels.
    dtypes = {source.values.dtype for source in sources}
    dtype = np.result_type(*dtypes) if len(dtypes) > 1 else dtypes.pop()
    stack = np.zeros((len(sources[0].values), len(starts), *shape[1:]), dtype)
    for fragments, values, origins in sources:
        stack_origins = fragments["start"] - starts[fragments["window"]]
        stack_origins[:, 0] = fragments["window"]
        shapes = fragments["stop"] - fragments["start"]
        copy_boxes(values.astype(dtype, copy=False), origins, stack, stack_origins, shapes)
    return stack.astype(dtype.newbyteorder("="), copy=False)


def _build_patch(
    metadata: Image, starts: np.ndarray, core: Window, data: np.ndarray, *masks: np.ndarray
) -> Patch:
    """Read the stacked windows as an image, so that bands, alpha and masks apply as usual."""
    (band_span,) = to_storage_window(metadata, "C", make_full_window(metadata.grid_shape))
    bounds_mask = _compute_bounds_mask(starts, data.shape[1:], metadata.grid_shape)
    stacked_image = dataclasses.replace(
        metadata,
        data=data,
        axes=_STACK_AXES,
        bands=tuple(band - band_span.start for band in metadata.channels),
        alpha=None if metadata.alpha is None else metadata.alpha - band_span.start,
        masks=(bounds_mask, *(mask[0] for mask in masks)),
    )
    values, valid_mask = stacked_image.read_window(make_full_window(stacked_image.grid_shape))
    return Patch(values, valid_mask, core, starts[:, 1:], metadata, starts[:, 0])


def _compute_bounds_mask(
    starts: np.ndarray, stack_shape: Sequence[int], grid_shape: Sequence[int]
) -> np.ndarray:
    """Return a (windows, Z, Y, X) mask that is true for the pixels inside the image."""
    is_in_bounds = np.ones(stack_shape, bool)
    for axis, offsets in enumerate(np.indices(stack_shape, sparse=True)[1:], start=1):
        coordinates = offsets + starts[:, axis, None, None, None]
        is_in_bounds &= (coordinates >= 0) & (coordinates < grid_shape[axis])
    return is_in_bounds
