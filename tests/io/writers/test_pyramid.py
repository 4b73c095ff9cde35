"""Tile streaming is complete for any chunks, and runs in bounded memory."""

import collections
import pickle

import dask
import dask.array as da
import numpy as np
from dask.callbacks import Callback
from hypothesis import given
from hypothesis import strategies as st
from support.label_maps import make_random_labels
from support.synthetic import make_region_image

from napari_pixelpeaks.io.writers.pyramid import TileLayout, stream_tiles


@given(st.data())
def test_every_tile_is_emitted_once_for_any_chunks(data):
    sizes = st.lists(st.integers(1, 9), min_size=1, max_size=4).map(tuple)
    chunks = ((1,), (2, 1), data.draw(sizes), data.draw(sizes))
    labels = make_random_labels(tuple(map(sum, chunks)), max_label=255)
    levels = [labels[..., ::stride, ::stride] for stride in (1, 2, 4)]
    layout = TileLayout(tuple(level.shape for level in levels), (4, 4), padded=False)
    tiles = []
    stream_tiles(da.from_array(labels, chunks), layout, np.ndarray.tobytes, tiles.append)
    assert sorted(tiles) == [
        (level_index, (t, z, y, x), level[t, z, 4 * y : 4 * y + 4, 4 * x : 4 * x + 4].tobytes())
        for level_index, level in enumerate(levels)
        for t, z, y, x in np.ndindex(layout.count_tiles(level_index))
    ]


def test_export_buffers_less_than_half_a_row_of_blocks():
    block = make_region_image((300, 300))[1].astype(np.uint8)
    labels = da.zeros((1, 1, 1200, 30_000), dtype="uint8", chunks=300).map_blocks(block.__add__)
    cache_sizes, level_sums = [], collections.Counter()

    def record_cache_size(key, result, graph, state, worker_id):
        if len(state["finished"]) % 40 == 0:
            cache_sizes.append(len(pickle.dumps(list(state["cache"].values()))))

    def add_tile_sum(tile):
        level_sums[tile.level] += int(tile.data)

    layout = TileLayout.create_pyramid(labels)
    with dask.config.set(scheduler="synchronous"), Callback(posttask=record_cache_size):
        stream_tiles(labels, layout, np.sum, add_tile_sum, max_uncompressed_row_pixels=1 << 20)
    assert level_sums[0] == 400 * int(block.sum())
    assert level_sums[2] == 400 * int(block[::4, ::4].sum())
    assert max(cache_sizes) < 300 * 30_000 / 2
