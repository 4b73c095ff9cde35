"""The ``fit`` and ``apply`` commands on a batch. test_checkpoint.py covers resuming."""

import shutil
from pathlib import Path

import numpy as np
import tifffile
from support.command_line import assert_saved_labels_equal

import napari_pixelpeaks as pp


def test_fit_and_apply_match_python_api(check_command, model):
    fit_outcome = check_command("fit a.tif b.tif --classes 4 --save-model m.json")
    assert len(fit_outcome.stdout.splitlines()) == 5  # A header and four classes.
    check_command("apply m.json a.tif b.tif --out-dir new/out --min-size 5")
    for stem in "ab":
        expected = model.apply(f"{stem}.tif").cleaned(min_size=5)
        assert_saved_labels_equal(f"new/out/{stem}_classes.tif", expected)


def test_masks_and_examples_can_differ_per_image(check_command, model):
    check_command("apply model.json a.tif b.tif --mask-each 'not mask.tif' none --out-dir out")
    masked_labels = tifffile.imread("out/a_classes.tif")
    unmasked_labels = tifffile.imread("out/b_classes.tif")
    np.testing.assert_array_equal(masked_labels > 0, tifffile.imread("mask.tif") == 0)
    assert unmasked_labels.all()

    expected_labels = np.where(unmasked_labels == 1, 10, 20).astype(np.uint8)
    is_annotated_row = np.arange(96) % 8 == 0
    tifffile.imwrite("strokes.tif", expected_labels * is_annotated_row[:, None])
    check_command("fit a.tif b.tif --examples none strokes.tif --save-model supervised.json")
    predicted_labels = pp.load_model("supervised.json").apply("b.tif").labels
    assert (predicted_labels == expected_labels).mean() > 0.95


def test_wildcards_are_expanded_and_notes_are_printed(check_command):
    for stem in "ab":
        pixels = tifffile.imread(f"{stem}.tif") * np.uint8([1, 1, 0])
        tifffile.imwrite(f"flat_{stem}.tif", pixels)
    assert "as constant: blue" in check_command("fit flat_*.tif --save-model m.json").stderr

    # The name of this file is also a valid pattern.
    tifffile.imwrite("flat_[c].tif", pixels.astype(np.uint16), photometric="rgb")
    outcome = check_command("apply m.json flat_?.tif flat_[c].tif --out-dir out")
    assert outcome.stderr.count("Wrote") == 3
    assert outcome.stderr.count("fitted to uint8") == 1


def test_inputs_with_equal_stems_get_distinct_outputs(run_command, check_command, model):
    for stem in "ab":
        Path(stem).mkdir()
        shutil.copy(f"{stem}.tif", f"{stem}/x.tif")
    check_command("apply model.json a/x.tif b/x.tif --out-dir out")
    for stem in "ab":
        assert_saved_labels_equal(f"out/{stem}_x_tif_classes.tif", model.apply(f"{stem}.tif"))

    outcome = run_command("apply model.json a/x.tif b/x.tif a_x_tif.tif --out-dir out")
    assert outcome.has_error("Two outputs")


def test_apply_never_replaces_an_input(run_command, model):
    input_path = Path("b.tif").copy("a_classes.tif")
    original_bytes = input_path.read_bytes()
    outcome = run_command("apply model.json a.tif a_classes.tif --out-dir . --overwrite")
    assert outcome.exit_code == 1
    assert "change the input" in outcome.stderr
    assert input_path.read_bytes() == original_bytes


def test_unknown_class_is_reported_once_per_batch(run_command, model):
    outcome = run_command("apply model.json a.tif b.tif --out-dir out --without sea")
    assert outcome.has_error("'sea'")


def test_outliers_are_reported_if_the_export_counts_them(run_command, model, novel_window):
    expected_note = f"{model.apply('novel.tif').outliers} pixels lie far from every class"
    command_line = "apply model.json novel.tif --out-dir out"
    assert expected_note in run_command(f"{command_line} --suffix .csv").stderr
    assert run_command(command_line).stderr.count(expected_note) == 1
    assert "far from" not in run_command(f"{command_line} --suffix .png").stderr
