"""Fixtures that run the command in this process, in a directory of small generated images."""

import shlex

import numpy as np
import pytest
import tifffile
from support.command_line import CommandOutcome

import napari_pixelpeaks as pp
from napari_pixelpeaks import samples
from napari_pixelpeaks.cli import main
from napari_pixelpeaks.cli.runtime import ProgressReporter


@pytest.fixture
def run_command(capsys):
    """Return a function that runs a shell-quoted command line, followed by literal arguments."""

    def run_command(command_line, *extra_arguments):
        try:
            exit_code = main([*shlex.split(command_line), *map(str, extra_arguments)])
        except SystemExit as system_exit:
            exit_code = system_exit.code
        return CommandOutcome(exit_code, *capsys.readouterr())

    return run_command


@pytest.fixture
def check_command(run_command):
    """Return a `run_command` that also asserts an exit code of 0."""

    def check_command(command_line, *extra_arguments):
        outcome = run_command(command_line, *extra_arguments)
        assert outcome.exit_code == 0, outcome.stderr
        return outcome

    return check_command


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """Change to a directory with the RGB images a.tif and b.tif, and mask.tif of 0 and 4."""
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(("a.tif", "b.tif")):
        tifffile.imwrite(name, np.asarray(samples.huge((96, 128), seed=seed).data))
    tifffile.imwrite("mask.tif", np.tri(96, 128, dtype=np.uint8) * 4)
    return tmp_path


@pytest.fixture
def model(working_directory):
    """A four-class model of a.tif and b.tif, which is also saved as model.json."""
    fitted_model = pp.fit(["a.tif", "b.tif"], n_classes=4)
    fitted_model.save("model.json")
    return fitted_model


@pytest.fixture
def novel_window(working_directory):
    """The window in which novel.tif, otherwise equal to a.tif, has a color that a.tif lacks.

    The mask familiar.tif is 0 in that window and 1 elsewhere.
    """
    window = np.s_[40:60, 40:70]
    pixels = tifffile.imread("a.tif")
    pixels[window] = np.random.default_rng(0).normal((245, 10, 245), 2, (20, 30, 3))
    tifffile.imwrite("novel.tif", pixels)
    mask = np.ones(pixels.shape[:2], np.uint8)
    mask[window] = 0
    tifffile.imwrite("familiar.tif", mask)
    return window


@pytest.fixture
def reported_stages(monkeypatch):
    """The set of stages whose progress commands report, unless they run with --quiet."""
    stages = set()
    monkeypatch.setattr(
        ProgressReporter, "update_progress", lambda _, progress: stages.add(progress.stage)
    )
    return stages
