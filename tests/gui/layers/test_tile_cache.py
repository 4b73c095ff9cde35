"""The byte budget, eviction order and thread safety of the tile cache."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from napari_pixelpeaks.gui.layers.tile_cache import CachedTileArray, TileCache

TILE = np.zeros(100, np.uint8)


def test_least_recently_used_tile_is_evicted_first():
    cache = TileCache(max_bytes=250)
    cache.put_tile(0, (0,), TILE)
    cache.put_tile(0, (1,), TILE)
    cache.get_tile(0, (0,))
    cache.put_tile(0, (2,), TILE)
    assert [cache.get_tile(0, (index,)) is not None for index in range(3)] == [True, False, True]
    assert cache.byte_count == 200


def test_tile_larger_than_budget_is_not_cached():
    cache = TileCache(max_bytes=99)
    cache.put_tile(0, (0,), TILE)
    assert cache.get_tile(0, (0,)) is None


def test_tiles_of_collected_array_are_evicted_by_next_put():
    cache = TileCache(max_bytes=1000)
    live_array, dead_array = np.empty(1), np.empty(1)
    cache.put_tile(cache.register_array(dead_array), (0,), TILE)
    del dead_array
    cache.put_tile(cache.register_array(live_array), (0,), TILE)
    assert cache.byte_count == TILE.nbytes


def test_concurrent_access_respects_budget():
    cache = TileCache(max_bytes=1000)

    def put_and_get_tiles(array_id):
        for index in range(2000):
            cache.put_tile(array_id, (index % 20,), TILE)
            cache.get_tile(array_id, (index % 7,))

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(put_and_get_tiles, range(4)))
    assert cache.byte_count == 1000


def test_decimated_array_equals_strided_source():
    source = np.arange(23 * 31).reshape(23, 31)
    array = CachedTileArray(source, tile_shape=(4, 5), strides=(2, 4))
    np.testing.assert_array_equal(array[3:9, 2:7], source[::2, ::4][3:9, 2:7])
    np.testing.assert_array_equal(array, source[::2, ::4])
