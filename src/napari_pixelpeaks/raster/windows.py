"""Windows: axis-aligned boxes of pixels. Inside the package, every grid has the axes TZYX."""

import itertools
from collections.abc import Iterator, Sequence

GRID_AXES = "TZYX"

type Window = tuple[slice, ...]
"""One slice for each axis, with an explicit start and stop and no step."""

type Chunks = tuple[tuple[int, ...], ...]
"""The chunk sizes along each axis, in dask's format."""

type Stride = tuple[int, ...]
"""The step of a coarse grid, in pixels along TZYX. Each is a power of two, and that of T is 1."""


def make_full_window(shape: Sequence[int]) -> Window:
    """Return the window that covers an array of `shape`."""
    return tuple(slice(0, size) for size in shape)


def get_window_shape(window: Window) -> tuple[int, ...]:
    return tuple(span.stop - span.start for span in window)


def get_window_origin(window: Window) -> tuple[int, ...]:
    return tuple(span.start for span in window)


def is_empty_window(window: Window) -> bool:
    return any(span.stop <= span.start for span in window)


def intersect_windows(first: Window, second: Window) -> Window:
    """Return the intersection. For disjoint windows, some span stops at or before its start."""
    return tuple(
        slice(max(first_span.start, second_span.start), min(first_span.stop, second_span.stop))
        for first_span, second_span in zip(first, second, strict=True)
    )


def compute_bounding_window(first: Window, second: Window) -> Window:
    """Return the smallest window that contains both."""
    return tuple(
        slice(min(first_span.start, second_span.start), max(first_span.stop, second_span.stop))
        for first_span, second_span in zip(first, second, strict=True)
    )


def to_relative_window(inner: Window, outer: Window) -> Window:
    """Return `inner` relative to the origin of `outer`, to index a block read from `outer`."""
    return tuple(
        slice(inner_span.start - outer_span.start, inner_span.stop - outer_span.start)
        for inner_span, outer_span in zip(inner, outer, strict=True)
    )


def expand_window(window: Window, halo: Sequence[int], bounds: Window) -> Window:
    """Pad `window` by `halo` pixels on both sides of each axis, and clip it to `bounds`."""
    padded_window = tuple(
        slice(span.start - margin, span.stop + margin)
        for span, margin in zip(window, halo, strict=True)
    )
    return intersect_windows(padded_window, bounds)


def subdivide_window(window: Window, shape: Sequence[int]) -> Iterator[Window]:
    """Partition `window` into windows of at most `shape`, in row-major order."""
    axis_spans = [
        [slice(start, min(start + step, span.stop)) for start in range(span.start, span.stop, step)]
        for span, step in zip(window, shape, strict=True)
    ]
    return itertools.product(*axis_spans)


def compute_chunk_sizes(size: int, step: int) -> tuple[int, ...]:
    """Split `size` into chunks of `step`. The last chunk may be shorter."""
    full_chunk_count, remainder = divmod(size, step)
    return (step,) * full_chunk_count + ((remainder,) if remainder else ())


def sizes_to_slices(sizes: Sequence[int]) -> list[slice]:
    """Return consecutive slices of `sizes`, starting at 0."""
    offsets = itertools.accumulate(sizes, initial=0)
    return [slice(start, stop) for start, stop in itertools.pairwise(offsets)]


def iter_blocks(chunks: Chunks) -> Iterator[tuple[tuple[int, ...], Window]]:
    """Yield the index and the window of each block, in row-major order."""
    indices = itertools.product(*(range(len(sizes)) for sizes in chunks))
    return zip(indices, itertools.product(*map(sizes_to_slices, chunks)), strict=True)
