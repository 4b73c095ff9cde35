"""Terminal output, progress reports, signals and dask clusters."""

import os
import signal
import subprocess
import sys

import numba
import numpy as np
import pytest
import rasterio
import tifffile
from support.command_line import PIXELPEAKS_COMMAND, assert_saved_labels_equal, snapshot_files

import napari_pixelpeaks as pp
from napari_pixelpeaks.cli.runtime import ProgressReporter


def test_control_characters_in_channel_names_are_not_printed(run_command):
    pixels = np.moveaxis(tifffile.imread("a.tif"), 2, 0)
    pixels[2] = 0  # A constant channel is named in a note.
    profile = {"width": 128, "height": 96, "count": 3, "dtype": "uint8"}
    with rasterio.open("named.tif", "w", transform=rasterio.Affine.scale(2), **profile) as dataset:
        dataset.write(pixels)
        dataset.descriptions = ("one\x9b2J", "two\u202e", "flat\x9b")

    outcome = run_command("segment named.tif out.tif")
    assert "mean_one" in outcome.stdout
    assert "constant: flat" in outcome.stderr
    assert (outcome.stdout + outcome.stderr).replace("\n", "").isprintable()


def test_progress_bar_is_written_to_stderr_of_a_terminal(run_command, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    outcome = run_command("segment a.tif out.tif")
    assert "Saving:" in outcome.stderr
    assert "%|" in outcome.stderr
    assert "%|" not in outcome.stdout


def test_compilation_is_reported_once(run_command, monkeypatch):
    def compile_kernels_and_abort(reporter, progress):
        for _ in range(2):
            numba.njit(lambda: 1)()
        raise pp.InputError("Aborted by the test.")

    monkeypatch.setattr(ProgressReporter, "update_progress", compile_kernels_and_abort)
    assert run_command("segment a.tif out.tif").stderr.count("Compiling") == 1


@pytest.mark.parametrize("interruption", ["Ctrl-C", "SIGTERM"])
def test_interrupted_save_preserves_existing_output(run_command, monkeypatch, interruption):
    def interrupt_saving(reporter, progress):
        if progress.stage == "Saving" and progress.done:
            if interruption == "Ctrl-C":
                raise KeyboardInterrupt
            signal.raise_signal(signal.SIGTERM)

    pp.segment("a.tif").labels.compute()  # Compile first, so that stderr has only the error.
    monkeypatch.setattr(ProgressReporter, "update_progress", interrupt_saving)
    original_files = snapshot_files()
    outcome = run_command("segment a.tif b.tif --overwrite")
    assert outcome.exit_code == 130
    assert outcome.has_error("Interrupted")
    assert snapshot_files() == original_files


def test_broken_pipe_gives_one_line_error():
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    process = subprocess.run(
        [*PIXELPEAKS_COMMAND, "--version"],
        stdout=write_descriptor,
        stderr=subprocess.PIPE,
        text=True,
    )
    os.close(write_descriptor)
    assert process.returncode == 141
    assert len(process.stderr.splitlines()) == 1


def test_dask_cluster_gives_same_labels(check_command):
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        protocol="inproc", n_workers=1, processes=False, dashboard_address=None
    ) as cluster:
        check_command("segment a.tif out.tif --scheduler", cluster.scheduler_address)
        assert cluster.workers[0].state.executed_count > 0
    assert_saved_labels_equal("out.tif", pp.segment("a.tif"))
