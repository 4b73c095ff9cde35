"""A pass visits every pixel once, and its result does not depend on how the image is stored."""

import functools
import operator

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import ndimage

from napari_pixelpeaks.execution.deferred import defer, defer_blocks, stream_deferred
from napari_pixelpeaks.execution.map_reduce import (
    collect_results,
    map_pixels_to_dask,
    map_reduce_pixels,
    map_reduce_tiles,
    map_tiles,
    map_tiles_to_dask,
    reduce_results,
    sum_arrays,
)
from napari_pixelpeaks.execution.scheduler import ResultBatch
from napari_pixelpeaks.limits import override_limits
from napari_pixelpeaks.progress import watch
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.windows import to_relative_window

VALUES = np.random.default_rng(0).integers(0, 200, (45, 70), dtype=np.uint8)
GRID_VALUES = VALUES[None, None]
HALO = (0, 0, 2, 2)
FILTER_SIZE = (1, 1, 5, 5)


@pytest.fixture(params=[None, 16, (1, 30)], ids=["numpy", "dask", "chunks_thinner_than_halo"])
def image(request):
    data = VALUES if request.param is None else da.from_array(VALUES, request.param) + 0
    with override_limits(min_tile_pixels=1, max_tile_pixels=16**2):
        yield Image(data, "YX")


def multiply_tile(tile, image, factors):
    return image.read_window(tile).values[0] * factors[tile]


def filter_pixels(pixels, padded_window, window):
    filtered = ndimage.maximum_filter(pixels.values[0], FILTER_SIZE)
    return filtered[to_relative_window(window, padded_window)].copy()


def test_tile_functions_read_inputs_with_different_chunks(image):
    inputs = [image, da.full(GRID_VALUES.shape, 3, chunks=13)]
    expected = GRID_VALUES.astype(int) * 3
    total = map_reduce_tiles(inputs, lambda *args: multiply_tile(*args).sum(), sum_arrays, stage="")
    assert total == expected.sum()
    assert_array_equal(
        map_tiles_to_dask(inputs, multiply_tile, dtype=int, name="product"), expected
    )


def test_pixel_functions_see_their_halo(image):
    expected = ndimage.maximum_filter(GRID_VALUES, FILTER_SIZE)
    filtered = map_pixels_to_dask(image, filter_pixels, halo=HALO, dtype=np.uint8, name="filter")
    assert_array_equal(filtered, expected)
    total = map_reduce_pixels(
        image, lambda *args: filter_pixels(*args).sum(), sum_arrays, halo=HALO, stage=""
    )
    assert total == expected.sum()


def test_deferred_input_is_computed_once_for_all_tiles():
    calls = []
    shared_input = defer(calls.append, "called")
    tiles = [(slice(start, start + 1),) for start in range(5)]
    assert map_tiles([shared_input, None], lambda tile, *_: tile, tiles=tiles, stage="") == tiles
    assert calls == ["called"]


@pytest.mark.parametrize("sequential", [False, True])
def test_reduction_keeps_the_order_and_previews_each_result_once(sequential):
    def concatenate_lists(*lists):
        return functools.reduce(operator.add, lists)

    results = [defer(list, (index,)) for index in range(100)]
    reports = []
    with watch(reports.append):
        total = reduce_results(
            results, concatenate_lists, stage="Joining", sequential=sequential, preview=sum
        )
    assert total == list(range(100))
    assert sorted(report.preview for report in reports if report.preview is not None) == total
    assert {report.stage for report in reports} == {"Joining"}


@pytest.mark.parametrize("fuse", [False, True])
def test_blocks_of_a_dask_array_can_be_collected_or_streamed(fuse):
    blocks = defer_blocks(da.arange(6, chunks=2) + 1, fuse=fuse).values()
    assert np.concatenate(collect_results(list(blocks), stage="")).tolist() == [1, 2, 3, 4, 5, 6]
    items = []
    stream_deferred([defer(ResultBatch, block) for block in blocks], items.append, stage="")
    assert sorted(items) == [1, 2, 3, 4, 5, 6]
