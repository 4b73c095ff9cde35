"""The ``view`` and ``demo`` commands. No test opens a window."""

import sys
import types
from pathlib import Path
from unittest.mock import Mock, call

import pytest
from support.command_line import assert_saved_labels_equal, snapshot_files

import napari_pixelpeaks as pp
from napari_pixelpeaks import samples


@pytest.fixture
def mock_launch(monkeypatch, tmp_path_factory):
    """A mock of `gui.app.launch`, in an environment that declares a Qt binding and a display."""
    stub_directory = tmp_path_factory.mktemp("stubs")
    (stub_directory / "PyQt5.py").touch()  # It is located but never imported.
    monkeypatch.syspath_prepend(stub_directory)
    monkeypatch.setenv("WAYLAND_DISPLAY", "unused")
    monkeypatch.delenv("QT_QPA_PLATFORM", raising=False)
    app_module = types.SimpleNamespace(launch=Mock())
    monkeypatch.setitem(sys.modules, "napari_pixelpeaks.gui.app", app_module)
    return app_module.launch


@pytest.fixture
def headless_environment(monkeypatch):
    monkeypatch.setenv("QT_QPA_PLATFORM", "offscreen")


def test_view_launches_napari(check_command, mock_launch):
    original_files = snapshot_files()
    check_command("view a.tif --nodata 0")
    assert mock_launch.call_args_list == [call("a.tif", nodata=0)]
    assert snapshot_files() == original_files


def test_demo_launches_napari(check_command, mock_launch):
    original_files = snapshot_files()
    check_command("demo mondrian")
    assert mock_launch.call_args.kwargs["result"].image.name == "mondrian"
    assert snapshot_files() == original_files


def test_view_fails_without_display(run_command, headless_environment):
    assert run_command("view a.tif").has_error("Cannot open napari")


def test_demo_saves_to_unused_paths_without_display(check_command, headless_environment):
    Path("pixelpeaks-demo.png").write_text("existing file")
    assert "Class 1" in check_command("demo").stdout
    assert Path("pixelpeaks-demo.png").read_text() == "existing file"
    assert Path("pixelpeaks-demo-2.png").read_bytes().startswith(b"\x89PNG")
    assert_saved_labels_equal("pixelpeaks-demo-2.tif", pp.segment(samples.landscape().image))
