"""Results and outputs survive forks, pickles, signals, concurrent jobs and rewritten sources."""

import gc
import multiprocessing
import os
import pickle
import signal

import dask
import numpy as np
import pytest
import tifffile
from support.synthetic import make_region_image

import napari_pixelpeaks as pp
from napari_pixelpeaks.cli import checkpoint
from napari_pixelpeaks.cli.runtime import open_runtime

IMAGE = make_region_image()[0]

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and SIGHUP")


@posix_only
@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_forked_child_segments_and_keeps_parent_store():
    results = [pp.segment(IMAGE).cleaned(majority=1)]
    expected = results[0].labels.compute()

    def segment_in_child():
        np.testing.assert_array_equal(results.pop().labels.compute(), expected)
        gc.collect()
        pp.segment(IMAGE).table()

    child = multiprocessing.get_context("fork").Process(target=segment_in_child)
    child.start()
    child.join(timeout=60)
    child.kill()
    assert child.exitcode == 0
    np.testing.assert_array_equal(results[0].labels.compute(), expected)


@pytest.mark.parametrize(
    "transform",
    [
        lambda result: result.cleaned(majority=1),
        lambda result: result.with_labels(result.labels.compute()[::-1]),
        lambda result: result.cleaned(majority=1).within(1, 2),
        lambda result: result.objects(),
    ],
    ids=["cleaned", "painted", "within", "objects"],
)
def test_pickle_outlives_temporary_store(transform, tmp_path):
    with dask.config.set({"temporary-directory": str(tmp_path)}):
        original = transform(pp.segment(IMAGE))
    expected, payload = original.labels.compute(), pickle.dumps(original)
    del original
    gc.collect()
    assert not list(tmp_path.iterdir())
    np.testing.assert_array_equal(pickle.loads(payload).labels.compute(), expected)


@pytest.mark.parametrize("name", ["labels.tif", "table.csv"])
def test_save_refuses_source_rewritten_after_table(name, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", IMAGE, photometric="rgb", compression="zlib")
    result = pp.segment(tmp_path / "a.tif")
    result.table()
    tifffile.imwrite(tmp_path / "a.tif", IMAGE[::-1], photometric="rgb")
    with pytest.raises(pp.InputError, match="has changed"):
        result.save(tmp_path / name)


def test_geopackage_creates_temporary_directory(tmp_path):
    result = pp.segment(IMAGE)
    with dask.config.set(
        {"temporary-directory": str(tmp_path / "a/b"), "pixelpeaks.cache-size": 0}
    ):
        assert result.save(tmp_path / "classes.gpkg").stat().st_size


def test_checkpoint_directory_may_appear_concurrently(tmp_path, monkeypatch):
    validate_output_path = checkpoint.validate_output_path

    def create_then_validate(path, **options):
        path.mkdir()
        return validate_output_path(path, **options)

    monkeypatch.setattr(checkpoint, "validate_output_path", create_then_validate)
    checkpoint.CheckpointStore(tmp_path / "output", [])


@posix_only
def test_hangup_interrupts_unless_ignored():
    previous_handler = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with open_runtime(quiet=True):
            signal.raise_signal(signal.SIGHUP)
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        with open_runtime(quiet=True), pytest.raises(KeyboardInterrupt):
            signal.getsignal(signal.SIGHUP)(signal.SIGHUP, None)
    finally:
        signal.signal(signal.SIGHUP, previous_handler)
