"""Read a window of a large array from the few blocks of it that are in memory."""

import bisect
import itertools
import operator
from collections.abc import Sequence

import numpy as np

from napari_pixelpeaks.raster.image import fill_masked_values
from napari_pixelpeaks.raster.windows import (
    Chunks,
    Window,
    get_window_shape,
    intersect_windows,
    is_empty_window,
    sizes_to_slices,
    to_relative_window,
)

type BlockIndex = tuple[int, ...]
"""The position of a block in a grid of blocks, with one entry per axis."""


class PartialArray:
    """An array of ``shape`` of which only ``blocks``, located at ``windows``, can be read."""

    def __init__(
        self, shape: tuple[int, ...], windows: Sequence[Window], *blocks: np.ndarray
    ) -> None:
        self.shape = shape
        self._blocks = list(zip(windows, map(fill_masked_values, blocks), strict=True))
        self.dtype = np.result_type(*(block for _, block in self._blocks))

    def __getitem__(self, window: Window) -> np.ndarray:
        """Return a view if one block contains ``window``, and an assembled copy otherwise."""
        overlaps = [
            (intersect_windows(window, block_window), block_window, block)
            for block_window, block in self._blocks
        ]
        for overlap, block_window, block in overlaps:
            if overlap == window:
                return block[to_relative_window(overlap, block_window)]
        values = np.empty(get_window_shape(window), self.dtype)
        for overlap, block_window, block in overlaps:
            if not is_empty_window(overlap):
                source = to_relative_window(overlap, block_window)
                values[to_relative_window(overlap, window)] = block[source]
        return values


class BlockGrid:
    """The division of an array into blocks of sizes ``chunks``."""

    def __init__(self, chunks: Chunks) -> None:
        self._spans = [sizes_to_slices(sizes) for sizes in chunks]

    def find_blocks(self, window: Window) -> list[BlockIndex]:
        """Return the indices of the blocks that overlap ``window``, in raster order."""
        return list(itertools.product(*self.find_block_ranges(window)))

    def find_block_ranges(self, window: Window) -> list[range]:
        """Return, for each axis, the range of the blocks that overlap ``window``."""
        return list(map(get_overlapping_blocks, self._spans, window, strict=True))

    def get_block_window(self, index: BlockIndex) -> Window:
        return tuple(map(operator.getitem, self._spans, index, strict=True))


def get_overlapping_blocks(block_spans: Sequence[slice], span: slice) -> range:
    """Return the indices of the consecutive ``block_spans`` of one axis that overlap ``span``."""
    start = bisect.bisect_right(block_spans, span.start, key=operator.attrgetter("stop"))
    stop = bisect.bisect_left(block_spans, span.stop, key=operator.attrgetter("start"))
    return range(start, stop)


def assemble_window(window: Window, blocks: Sequence[tuple[Window, np.ndarray]]) -> np.ndarray:
    """Return the values of ``window`` from (window, values) pairs that together cover it."""
    block_windows, values = zip(*blocks, strict=True)
    return PartialArray((), block_windows, *values)[window]
