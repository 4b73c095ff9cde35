"""The flags that edit classes: --name, --code, --color, --without and --within."""

from pathlib import Path

import numpy as np
import pytest
import tifffile

import napari_pixelpeaks as pp


def assert_labels_are_recoded(path, original_labels, new_codes):
    """Assert that the labels at ``path`` are ``new_codes[original_labels]``."""
    np.testing.assert_array_equal(tifffile.imread(path), np.take(new_codes, original_labels))


def test_style_flags_set_names_codes_and_colors(run_command, check_command):
    check_command("segment a.tif default.tif --classes 3")
    default_labels = tifffile.imread("default.tif")
    flags = "--name 1=sea '2=a=b' --code sea=2 a=b=80 --color sea=1F78B4 --color 3=red"

    outcome = check_command(f"segment a.tif styled.tif --classes 3 --save-model model.json {flags}")
    assert_labels_are_recoded("styled.tif", default_labels, [0, 2, 80, 3])
    assert outcome.stdout.splitlines()[-1].split()[:2] == ["80", "a=b"]
    classes = pp.load_model("model.json").classes
    assert classes[:2] == (("sea", "#1f78b4", 2), ("Class 3", "#ff0000", 3))

    check_command(f"fit a.tif --classes 3 --save-model fitted.json {flags}")
    assert pp.load_model("fitted.json").classes == classes

    check_command("apply model.json a.tif --out-dir out --code 2=80 80=2")
    assert_labels_are_recoded("out/a_classes.tif", default_labels, [0, 80, 2, 3])
    assert "Skipped" not in run_command("apply model.json a.tif --out-dir out").stderr


@pytest.mark.parametrize(
    ("flags", "expected_error"),
    [
        ("--name sea", "not CLASS=NAME"),
        ("--code 1=0", "from 1 to 65535"),
        ("--color 1=reddish", "not a color"),
        ("--code sea=5", "'sea' does not name one class"),
        ("--code 1=5 2=5", "same code"),
    ],
)
def test_invalid_style_is_rejected(run_command, flags, expected_error):
    outcome = run_command(f"segment a.tif out.tif -q {flags}")
    assert outcome.has_error(expected_error), outcome
    assert not Path("out.tif").exists()


def test_without_uses_original_codes_and_excludes_background_from_shares(check_command):
    check_command("segment a.tif default.tif --classes 3")
    outcome = check_command("segment a.tif edited.tif --classes 3 --without 1 --code 1=9 2=1")
    assert_labels_are_recoded("edited.tif", tifffile.imread("default.tif"), [0, 0, 1, 3])
    percentages = [float(word.rstrip("%")) for word in outcome.stdout.split() if "%" in word]
    assert sum(percentages) == pytest.approx(100)


def test_within_segments_only_the_selected_classes(check_command):
    check_command("segment a.tif default.tif --classes 3")
    check_command("segment a.tif nested.tif --classes 3 --within 1,3 --within-classes 2")
    nested_labels = tifffile.imread("nested.tif")
    np.testing.assert_array_equal(nested_labels > 0, tifffile.imread("default.tif") != 2)
    assert nested_labels.max() == 2
