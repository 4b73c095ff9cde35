"""Worker processes give the same results as the threaded scheduler."""

import os
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import tifffile
import zarr
from support.synthetic import make_region_image

import napari_pixelpeaks as pp
from napari_pixelpeaks.cli import main
from napari_pixelpeaks.execution import scheduler

distributed = pytest.importorskip("distributed")

OPTIONS = {"fit_pixels": "all", "n_classes": 4}


@pytest.fixture(scope="module")
def pixels():
    """An image larger than a fit's sample and than one tile, so that every pass merges results."""
    return np.tile(make_region_image((160, 256))[0], (7, 4, 1))


@pytest.fixture(scope="module")
def expected(pixels):
    """The labels and the table that the threaded scheduler gives."""
    with dask.config.set(scheduler="threads"):
        result = pp.segment(pixels, **OPTIONS)
        return result.labels.compute(), result.table().to_numpy()


@pytest.fixture(scope="module")
def cluster(expected):
    settings = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster) as client:
        yield client


@pytest.fixture
def tiff_path(pixels, tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", pixels, tile=(256, 256), compression="zstd")
    return tmp_path / "in.tif"


def assert_matches_threaded(result, expected):
    np.testing.assert_array_equal(result.labels.compute(), expected[0])
    np.testing.assert_array_equal(result.table().to_numpy(), expected[1])


@pytest.mark.filterwarnings("ignore:Sending large graph")
@pytest.mark.parametrize("kind", ["numpy", "dask", "persisted"])
def test_arrays_give_the_threaded_result(client, pixels, expected, kind):
    dask_pixels = da.from_array(pixels, (500, 300, 2))
    source = {
        "numpy": lambda: pixels,
        "dask": lambda: dask_pixels,
        "persisted": dask_pixels.persist,
    }[kind]()
    assert_matches_threaded(pp.segment(source, **OPTIONS), expected)


@pytest.mark.parametrize("kind", ["tiff", "zarr"])
def test_only_workers_read_files(client, pixels, expected, tiff_path, tmp_path, monkeypatch, kind):
    zarr.create_array(tmp_path / "in.zarr", data=pixels, chunks=(256, 256, 3))
    image = pp.open_image(tiff_path if kind == "tiff" else tmp_path / "in.zarr")
    with monkeypatch.context() as patch:
        patch.setattr(
            type(image.data), "read_window", lambda *_: pytest.fail("The client read pixels.")
        )
        result = pp.segment(image, **OPTIONS)
        assert_matches_threaded(result, expected)
        output_path = result.save(tmp_path / "out.ome.tif")
    np.testing.assert_array_equal(tifffile.imread(output_path), expected[0])


def test_cleanup_and_objects_give_the_threaded_result(client, pixels):
    def compute_object_table():
        result = pp.segment(da.from_array(pixels[:300, :400], (128, 128, 3)), n_classes=4)
        return result.cleaned(majority=1, min_size=20).objects().table()

    with dask.config.set(scheduler="threads"):
        expected_table = compute_object_table()
    pd.testing.assert_frame_equal(compute_object_table(), expected_table)


def test_command_line_uses_the_scheduler_option(cluster, expected, tiff_path, tmp_path):
    flags = ["--fit-pixels", "all", "--classes", "4", "--scheduler", cluster.scheduler_address]
    assert main(["segment", str(tiff_path), str(tmp_path / "out.tif"), *flags]) == 0
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "out.tif"), expected[0])


def test_progress_counts_finished_tasks(client):
    release_event = distributed.Event()
    quick_tasks = [dask.delayed(abs)(value) for value in range(8)]
    total = dask.delayed(lambda *_: release_event.wait(20))(*quick_tasks)

    def release_after_quick_tasks(progress):
        if progress.done == len(quick_tasks):
            release_event.set()

    with pp.watch(release_after_quick_tasks):
        assert scheduler.compute_with_progress(total, "Waiting")


def test_multiprocessing_scheduler_gives_the_threaded_result(expected, tiff_path, tmp_path):
    model = pp.fit(tiff_path, **OPTIONS)
    with dask.config.set(scheduler="processes", num_workers=1):
        output_path = model.apply(tiff_path).save(tmp_path / "out.tif")
    np.testing.assert_array_equal(tifffile.imread(output_path), expected[0])


def test_export_survives_a_worker_crash(client, pixels, expected, tmp_path):
    model, crash_marker = pp.fit(pixels, **OPTIONS), tmp_path / "crash-marker"
    crash_marker.touch()

    def crash_once(block, block_id=None):
        if block_id == (2, 1, 0) and Path(crash_marker).exists():
            Path(crash_marker).unlink()
            os._exit(1)
        return block

    source = da.from_array(pixels, (256, 512, 3)).map_blocks(crash_once, meta=pixels[:0, :0])
    output_path = model.apply(source).save(tmp_path / "out.ome.tif")
    assert not crash_marker.exists()
    np.testing.assert_array_equal(tifffile.imread(output_path), expected[0])


def test_locally_cached_blocks_are_recomputed_on_a_cluster(client, pixels, expected):
    with dask.config.set(scheduler="threads"):
        result = pp.segment(da.from_array(pixels, (500, 300, 3)).map_blocks(np.copy), **OPTIONS)
        result.labels.compute()
    assert_matches_threaded(result, expected)


@pytest.mark.filterwarnings("ignore:Sending large graph")
@pytest.mark.parametrize("is_supervised", [False, True])
def test_neighborhood_models_give_the_threaded_result(client, pixels, is_supervised, set_limits):
    set_limits(neighborhood_block_bytes=1 << 21)
    strokes = np.zeros(pixels.shape[:2], np.uint8)
    strokes[20, :30], strokes[700, 900:930] = 1, 2
    options = {"context": 40, "examples": strokes if is_supervised else None}
    source = da.from_array(pixels, (500, 300, 3)).map_blocks(np.copy)
    with dask.config.set(scheduler="threads"):
        threaded_result = pp.segment(source, **options)
        expected = threaded_result.labels.compute()
    np.testing.assert_array_equal(pp.segment(source, **options).labels.compute(), expected)
    np.testing.assert_array_equal(threaded_result.labels.compute(), expected)
