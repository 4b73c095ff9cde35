"""Temporary stores are deleted when they are no longer needed, and their failures are explained."""

import gc
import shutil
import time
from contextlib import contextmanager
from dataclasses import replace

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from support import reference_morphology
from support.reference_morphology import make_class_raster, make_speckled_labels

from napari_pixelpeaks.analysis.objects import find_objects
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.morphology.cleanup import clean_labels
from napari_pixelpeaks.progress import watch
from napari_pixelpeaks.raster.geometry import Geometry

LABELS = make_speckled_labels((1, 1, 24, 24))


def run_cleanup(lazy_labels):
    return clean_labels(lazy_labels, Geometry(), majority=1, min_size=9)


def run_object_labeling(lazy_labels):
    return find_objects(make_class_raster(lazy_labels)).labels


EXPECTED = {
    run_cleanup: reference_morphology.merge_small_regions(
        reference_morphology.apply_majority_filter(LABELS, 1), 9
    ),
    run_object_labeling: reference_morphology.label_objects(LABELS),
}
parametrize_operations = pytest.mark.parametrize("operation", EXPECTED)


@pytest.fixture
def temporary_directory(tmp_path):
    with dask.config.set({"temporary-directory": str(tmp_path / "scratch")}):
        yield tmp_path / "scratch"


def wait_until_empty(temporary_directory):
    """Return whether it is empty within 5 seconds. Canceled tasks delete their files late."""
    deadline = time.monotonic() + 5
    while any(temporary_directory.iterdir()) and time.monotonic() < deadline:
        time.sleep(0.01)
    return not any(temporary_directory.iterdir())


@parametrize_operations
def test_store_lives_as_long_as_any_array_that_reads_it(temporary_directory, operation):
    derived_array = operation(da.from_array(LABELS, 12))[..., 5:20] + 1
    gc.collect()
    assert len(list(temporary_directory.iterdir())) == 1
    np.testing.assert_array_equal(derived_array, EXPECTED[operation][..., 5:20] + 1)
    del derived_array
    gc.collect()
    assert wait_until_empty(temporary_directory)


@pytest.mark.parametrize(
    ("operation", "stage"),
    [
        (run_cleanup, "Merging small regions"),
        (run_cleanup, "Cleaning"),
        (run_object_labeling, "Finding objects"),
    ],
)
def test_cancellation_deletes_the_stores(temporary_directory, operation, stage):
    def cancel_halfway(progress):
        if progress.stage == stage and progress.done > progress.total / 2:
            raise KeyboardInterrupt

    with watch(cancel_halfway), pytest.raises(KeyboardInterrupt) as exception_info:
        operation(da.from_array(LABELS, 8))
    assert exception_info.traceback  # Its frames still refer to the stores.
    assert wait_until_empty(temporary_directory)


@parametrize_operations
def test_missing_store_raises_instead_of_reading_zeros(temporary_directory, operation):
    labels = operation(da.from_array(LABELS, 12))
    shutil.rmtree(temporary_directory)
    with pytest.raises(InputError, match="temporary-directory"):
        labels.compute()


@parametrize_operations
def test_each_input_block_is_computed_once(operation):
    computed_blocks = []

    def record_block(block, block_id):
        computed_blocks.append(block_id)
        return block

    uneven_labels = da.from_array(LABELS, (1, 1, (5, 12, 7), 12))
    with dask.config.set(scheduler="synchronous"):
        labels = operation(uneven_labels.map_blocks(record_block, meta=LABELS[:0]))
        np.testing.assert_array_equal(labels, EXPECTED[operation])
    assert sorted(computed_blocks) == list(np.ndindex(uneven_labels.numblocks))


def test_cluster_gives_the_same_results(temporary_directory):
    lazy_labels = da.from_array(LABELS, 12)
    source = make_class_raster(lazy_labels)
    table = find_objects(source).table()
    split_options = {"classes": [1, 2], "diameter": 5, "shape": True}
    split_table = find_objects(source, **split_options).table()
    source = replace(source, image=replace(source.image, data=da.from_array(source.image.data, 16)))
    with Client(n_workers=1, threads_per_worker=2, dashboard_address=None):
        for operation, expected in EXPECTED.items():
            np.testing.assert_array_equal(operation(lazy_labels), expected)
        pd.testing.assert_frame_equal(find_objects(source).table(), table)
        pd.testing.assert_frame_equal(find_objects(source, **split_options).table(), split_table)
    gc.collect()
    assert not list(temporary_directory.glob("pixelpeaks-*"))


@contextmanager
def limit_file_size(size):
    """Simulate a full disk: a write past ``size`` bytes fails with an error that names no path."""
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@parametrize_operations
@pytest.mark.parametrize("max_file_bytes", [10, 2000])
def test_full_disk_error_names_the_temporary_directory(
    temporary_directory, operation, max_file_bytes
):
    operation(
        da.from_array(LABELS, 12)
    )  # Compile first, since the kernel cache is written to disk too.
    speckled = np.random.default_rng(0).integers(1, 4, (1, 1, 120, 120), np.uint8)
    with (
        pytest.raises(InputError, match="has room") as exception_info,
        limit_file_size(max_file_bytes),
    ):
        operation(da.from_array(speckled))
    assert str(temporary_directory) in str(exception_info.value)


@pytest.mark.parametrize("max_file_bytes", [10, 110_000])
@pytest.mark.parametrize("name", ["a.gpkg", "a.geojson", "a.parquet"])
def test_full_disk_error_names_the_export_directory(temporary_directory, name, max_file_bytes):
    speckled = np.random.default_rng(0).integers(1, 4, (1, 1, 150, 150), np.uint8)
    objects = find_objects(make_class_raster(speckled, axes="YX"))
    objects.table()
    with (
        pytest.raises(InputError, match="has room") as exception_info,
        limit_file_size(max_file_bytes),
    ):
        objects.save(temporary_directory / name)
    assert str(temporary_directory) in str(exception_info.value)
