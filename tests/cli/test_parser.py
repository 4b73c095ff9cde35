"""Parsing of command lines into keyword arguments for the library."""

import inspect
import shlex

import pytest

import napari_pixelpeaks as pp
from napari_pixelpeaks.cli.commands import COMMANDS
from napari_pixelpeaks.cli.parser import parse_arguments
from napari_pixelpeaks.cli.terminal import format_flag
from napari_pixelpeaks.parameters import OPTIONS


def parse_command_line(command_line):
    return parse_arguments(shlex.split(command_line))


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.name)
def test_command_has_help_and_handler(check_command, command):
    assert command.summary in check_command(f"{command.name} --help").stdout
    assert callable(command.import_handler())


def test_version_flag_prints_version(run_command):
    assert run_command("--version") == (0, f"pixelpeaks {pp.__version__}\n", "")


def test_every_option_of_segment_has_a_flag(run_command):
    keywords = inspect.signature(pp.segment).parameters.keys() - {"image", "parameters"}
    help_words = run_command("segment --help").stdout.replace(",", " ").split()
    assert {format_flag(name) for name in [*keywords, *OPTIONS]} <= set(help_words)


def test_flags_become_keyword_arguments():
    arguments = parse_command_line(
        "segment in out --nodata -3.4e38 --mask-values -1,2 -3e2 --channel-axis none --bins None "
        "--transform none --fit-pixels 1e6 --no-reject-outliers --normalize-brightness"
    )
    assert arguments.read_options == {
        "nodata": -3.4e38,
        "mask_values": [-1, 2, -300],
        "channel_axis": None,
    }
    assert arguments.method_options == {
        "bins": None,
        "transform": "none",
        "fit_pixels": 10**6,
        "reject_outliers": False,
        "normalize_brightness": True,
    }


def test_omitted_flags_add_no_keyword_arguments():
    assert parse_command_line("segment in out").method_options == {}


def test_mask_condition_applies_to_preceding_mask():
    arguments = parse_command_line(
        "fit x y --save-model m --mask QA --mask-bits 3,cloud --mask-invert "
        "--mask-each a.tif none --mask-values 4 --mask SCL=water"
    )
    assert arguments.read_options["mask"] == [
        pp.Mask("QA", bits=[3, "cloud"], invert=True),
        (pp.Mask("a.tif", 4), None),
        pp.Mask("SCL", ("water",)),
    ]


def test_lengths_and_channel_expressions_are_not_split():
    arguments = parse_command_line(
        "segment in out --context '50 um' --sigma 1um --texture 2 "
        "--channels 'a,x = max(a, min(b,c)), b'"
    )
    assert arguments.method_options == {"context": "50 um", "sigma": "1um", "texture": 2}
    assert arguments.read_options == {"channels": ["a", "x = max(a, min(b,c))", "b"]}
