"""Graph size is linear in the tile count, so that the graph of a terapixel is quick to build."""

import dask
import dask.array as da
import pytest
from dask.callbacks import Callback

import napari_pixelpeaks as pp
from napari_pixelpeaks import samples
from napari_pixelpeaks.execution.map_reduce import defer_pixel_tiles, reduce_results

SOURCES = {
    "procedural": lambda side: samples.huge((side, side)),
    "dask": lambda side: da.zeros((side, side, 3), dtype="uint8", chunks=(8192, 8192, 3)),
}
parametrize_sources = pytest.mark.parametrize("make_source", SOURCES.values(), ids=SOURCES)


class GraphBuiltError(Exception):
    """Aborts a computation before it starts, with its task count as the argument."""


def count_tasks_of_first_graph(function):
    def abort_scheduler(graph, keys, **_):
        raise GraphBuiltError(len(graph if isinstance(graph, dict) else graph.__dask_graph__()))

    with (
        dask.config.set(scheduler=abort_scheduler),
        pytest.raises(GraphBuiltError) as exception_info,
    ):
        function()
    return exception_info.value.args[0]


@parametrize_sources
def test_fit_of_a_terapixel_has_tasks_only_for_its_sample(make_source):
    assert count_tasks_of_first_graph(lambda: pp.fit(make_source(1_000_000))) < 20_000


@parametrize_sources
def test_saving_and_measuring_take_a_few_tasks_per_tile(make_source, tmp_path):
    result = pp.fit(samples.huge((128, 128)), denoise="off").apply(make_source(131_072))
    tile_count = result.labels.npartitions
    assert tile_count <= 131_072**2 / 2048**2
    assert (
        count_tasks_of_first_graph(lambda: result.save(tmp_path / "out.ome.zarr")) < 12 * tile_count
    )
    assert count_tasks_of_first_graph(result.table) < 6 * tile_count


def test_sequential_reduction_retains_about_one_row_of_results(set_limits):
    set_limits(max_tile_pixels=32**2, min_tile_pixels=1)
    image = pp.Image(da.zeros((24 * 32, 24 * 32), chunks=32), "YX")
    tile_counts = defer_pixel_tiles(image, lambda *_: 1, lambda *_: 1, halo=(0, 0, 1, 1))
    retained_counts = []

    def record_retained_count(key, result, graph, state, worker):
        retained_counts.append(len(state["cache"]))

    with dask.config.set(scheduler="synchronous"), Callback(posttask=record_retained_count):
        total = reduce_results(tile_counts, lambda *counts: sum(counts), stage="", sequential=True)
    assert total == 24**2
    assert max(retained_counts) < 5 * 24  # One row of results, and two rows of edges.
