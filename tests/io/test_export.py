"""A failed or interrupted export loses no data and never looks complete, on any scheduler."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
from support.label_maps import (
    MAP_GEOMETRY,
    WRITERS,
    export_labels,
    make_label_raster,
    make_random_labels,
    snapshot_directory,
)

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.io.export import LABEL_FORMATS, save_labels, validate_label_path
from napari_pixelpeaks.progress import watch
from napari_pixelpeaks.raster.image import Image

LABELS = make_random_labels((1100, 1100))

EXIT_HALFWAY_SCRIPT = """
import os, sys
from support.label_maps import MAP_GEOMETRY, make_label_raster, make_random_labels
from napari_pixelpeaks.io.export import save_labels
from napari_pixelpeaks.progress import watch

label_raster = make_label_raster(make_random_labels((1100, 1100)), MAP_GEOMETRY)
with watch(lambda progress: progress.done > progress.total / 2 and os._exit(9)):
    save_labels(label_raster, sys.argv[1], overwrite=True)
"""

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX links, modes or limits")


class ExportCanceled(Exception):
    """Raised by a progress callback to cancel an export."""


def map_label_blocks(function):
    return da.from_array(LABELS, 300).map_blocks(function, meta=LABELS[:0, :0])


def export_and_snapshot(output_directory, labels=LABELS):
    output_directory.mkdir()
    export_labels("cog", output_directory, labels)
    return snapshot_directory(output_directory)


@pytest.fixture(params=WRITERS)
def save_output(request, tmp_path):
    """Return a function that saves labels to one fixed path, for each raster writer."""
    file_name, geometry = WRITERS[request.param]

    def save_with_writer(labels, overwrite=True):
        label_raster = make_label_raster(labels, geometry)
        return save_labels(label_raster, tmp_path / file_name, overwrite=overwrite)

    return save_with_writer


@pytest.fixture
def unchanged_previous_export(save_output, tmp_path):
    """Write an export before the test, and assert afterwards that no file has changed."""
    save_output(make_random_labels((9, 9)))
    expected = snapshot_directory(tmp_path)
    yield
    assert snapshot_directory(tmp_path) == expected


@pytest.fixture
def cluster():
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with distributed.Client(processes=False, **options) as client:
        yield client


@pytest.mark.parametrize("label_format", LABEL_FORMATS, ids=lambda entry: entry.name)
def test_every_format_names_an_existing_writer(label_format):
    assert callable(label_format.load_writer())


def test_each_block_is_computed_once(save_output):
    computed_blocks = []
    save_output(map_label_blocks(lambda block, block_id: computed_blocks.append(block_id) or block))
    assert sorted(computed_blocks) == list(np.ndindex(4, 4))


def test_progress_increases_to_total(save_output):
    reports = []
    with watch(reports.append):
        save_output(LABELS)
    done_counts = [report.done for report in reports]
    assert done_counts == sorted(done_counts)
    assert done_counts[-1] == reports[-1].total


def test_replacing_requires_overwrite(save_output, unchanged_previous_export):
    with pytest.raises(InputError, match="overwrite"):
        save_output(LABELS, overwrite=False)


def test_overwrite_removes_stale_files(save_output, tmp_path):
    save_output(make_random_labels((9, 9)))
    expected = snapshot_directory(tmp_path)
    path = save_output(LABELS)
    for suffix in (".aux.xml", ".ovr", ".msk"):
        Path(f"{path}{suffix}").write_text("stale")
    save_output(make_random_labels((9, 9)))
    assert snapshot_directory(tmp_path) == expected


def test_cancellation_preserves_previous_export(save_output, unchanged_previous_export):
    def cancel_halfway(progress):
        if progress.done > progress.total / 2:
            raise ExportCanceled

    with watch(cancel_halfway), pytest.raises(ExportCanceled):
        save_output(LABELS)


def test_failing_block_preserves_previous_export(save_output, unchanged_previous_export):
    def fail_on_one_block(block, block_id):
        if block_id == (2, 2):
            raise InputError("scene.tif is truncated")
        return block

    with pytest.raises(InputError, match=r"^scene\.tif is truncated"):
        save_output(map_label_blocks(fail_on_one_block))


@posix_only
def test_full_disk_preserves_previous_export(save_output, unchanged_previous_export):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        with pytest.raises(InputError, match=r"Cannot write .*out\..*disk has room"):
            resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
            save_output(LABELS)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("name", ["out.tif", "out.zarr"])
def test_killed_process_leaves_only_hidden_partial_files(name, tmp_path):
    path = save_labels(make_label_raster(make_random_labels((9, 9)), MAP_GEOMETRY), tmp_path / name)
    before = snapshot_directory(tmp_path)
    command = [sys.executable, "-c", EXIT_HALFWAY_SCRIPT, path]
    assert subprocess.run(command, cwd=Path(__file__).parents[1]).returncode == 9
    after = snapshot_directory(tmp_path)
    assert before.items() <= after.items()
    new_names = {file.parts[0] for file in after.keys() - before.keys()}
    assert new_names
    assert all(new_name.startswith(".") and ".partial" in new_name for new_name in new_names)


@pytest.mark.parametrize("scheduler", ["synchronous", "processes"])
def test_local_schedulers_write_identical_bytes(scheduler, tmp_path):
    expected = export_and_snapshot(tmp_path / "threads")
    with dask.config.set(scheduler=scheduler, num_workers=1):
        assert export_and_snapshot(tmp_path / scheduler) == expected


def test_cluster_writes_identical_bytes(cluster, tmp_path):
    def assert_on_worker(block):
        assert "Dask" in threading.current_thread().name
        return block

    with dask.config.set(scheduler="threads"):
        expected = export_and_snapshot(tmp_path / "threads")
    assert export_and_snapshot(tmp_path / "cluster", map_label_blocks(assert_on_worker)) == expected


def test_cluster_propagates_errors_and_cancellation(cluster, tmp_path):
    def cancel_after_start(progress):
        if progress.done:
            raise ExportCanceled

    with pytest.raises(ZeroDivisionError):
        export_and_snapshot(tmp_path / "failed", map_label_blocks(lambda block: 1 // 0))
    with watch(cancel_after_start), pytest.raises(ExportCanceled):
        export_and_snapshot(tmp_path / "canceled")
    assert not any(tmp_path.glob("*/*"))


@pytest.mark.parametrize(
    ("name", "message"),
    [("out.jpg", "End it in"), ("missing/out.tif", "no directory"), ("x" * 300 + ".tif", None)],
    ids=["format", "directory", "length"],
)
def test_invalid_path_is_rejected_before_computing(name, message, tmp_path):
    with pytest.raises(InputError, match=message):
        validate_label_path(Image(LABELS, "YX"), tmp_path / name, overwrite=True)


def test_too_many_bands_are_rejected_before_computing(tmp_path):
    image = Image(np.zeros((70_000, 1, 1)), "TYX", geometry=MAP_GEOMETRY)
    with pytest.raises(InputError, match="70,000 planes"):
        validate_label_path(image, tmp_path / "out.tif", overwrite=False)


@posix_only
def test_output_has_default_permissions(save_output, tmp_path):
    path = save_output(make_random_labels((9, 9)))
    reference_path = tmp_path / "reference"
    if path.is_dir():
        reference_path.mkdir()
    else:
        reference_path.touch()
    assert path.stat().st_mode == reference_path.stat().st_mode
