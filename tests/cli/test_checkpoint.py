"""Resuming ``apply`` from its checkpoints, and the batch tables of a resumed run."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from scipy import ndimage
from support.command_line import snapshot_files

import napari_pixelpeaks as pp


@pytest.mark.parametrize("suffix", [".tif", ".ome.zarr", ".csv"])
def test_apply_continues_after_invalid_input_and_resumes(run_command, check_command, model, suffix):
    Path("bad.tif").write_bytes(b"not an image")
    command_line = f"apply model.json a.tif bad.tif mask.tif b.tif --out-dir out --suffix {suffix}"
    outcome = run_command(command_line)
    assert outcome.exit_code == 1
    assert "bad.tif" in outcome.stderr
    assert "mask.tif has 1 channels" in outcome.stderr
    assert "2 of 4 images failed" in outcome.stderr
    assert outcome.stderr.count("Wrote") == 2

    for name in ("bad.tif", "mask.tif"):
        shutil.copy("a.tif", name)
    outcome = check_command(command_line)
    assert outcome.stderr.count("Skipped") == 2
    assert outcome.stderr.count("Wrote") == 2


@pytest.mark.parametrize("modified", ["model", "options", "input", "output", "mask"])
def test_stale_output_is_neither_skipped_nor_replaced(run_command, check_command, model, modified):
    command_line = "apply model.json a.tif --mask mask.tif --out-dir out"
    check_command(command_line)
    match modified:
        case "model":
            model.with_classes(2).save("model.json", overwrite=True)
        case "options":
            command_line += " --majority 1"
        case "input":
            shutil.copy("b.tif", "a.tif")
        case "output":
            shutil.copy("b.tif", "out/a_classes.tif")
        case "mask":
            tifffile.imwrite("mask.tif", np.ones((48, 64), np.uint8))

    original_files = snapshot_files()
    outcome = run_command(command_line)
    assert outcome.exit_code == 1
    assert "--overwrite" in outcome.stderr
    assert snapshot_files() == original_files
    assert "Wrote" in run_command(command_line, "--overwrite").stderr
    assert "Skipped" in run_command(command_line).stderr


def test_resumed_batch_tables_include_skipped_images(
    run_command, check_command, model, reported_stages
):
    check_command("apply model.json a.tif --out-dir out")
    Path("c.tif").write_bytes(b"not an image")
    command_line = "apply model.json ?.tif --out-dir out --table all.csv --objects objects.csv"
    assert run_command(command_line).exit_code == 1
    assert not Path("all.csv").exists()
    shutil.copy("a.tif", "c.tif")
    assert run_command(command_line).stderr.count("Skipped") == 2
    shutil.copy("b.tif", "d.tif")
    assert run_command(command_line).stderr.count("Skipped") == 3

    class_table, object_table = pd.read_csv("all.csv"), pd.read_csv("objects.csv")
    for stem in "abcd":
        labels = tifffile.imread(f"out/{stem}_classes.tif")
        rows = class_table[class_table["image"] == f"{stem}.tif"]
        assert rows["pixels"].tolist() == np.bincount(labels.ravel(), minlength=5)[1:].tolist()
        component_count = sum(ndimage.label(labels == code)[1] for code in rows["label"])
        assert (object_table["image"] == f"{stem}.tif").sum() == component_count

    reported_stages.clear()
    check_command(command_line)
    assert reported_stages.isdisjoint({"Measuring classes", "Labelling", "Labeling", "Saving"})
    # A table of fewer images must not replace the complete one.
    outcome = run_command("apply model.json a.tif --out-dir out --table all.csv")
    assert outcome.has_error("already exists")


def test_modified_zones_are_measured_again(check_command, model):
    for zones in (tifffile.imread("mask.tif"), np.full((96, 128), 7, np.uint16)):
        tifffile.imwrite("zones.tif", zones)
        check_command(
            "apply model.json a.tif b.tif --out-dir out --spacing 100m --table t.csv --unit km2 "
            "--wide --zones mask.tif zones.tif"
        )
        table = pd.read_csv("t.csv")
        assert table["zone"].tolist() == [4, zones.max()]
        assert table["area"][1] == pytest.approx(np.count_nonzero(zones) / 100)


def format_file_signatures(*paths):
    """Return the text that represents the given files in a checkpoint digest."""
    entries = [
        f"{str(path.resolve())!a}, ({path.stat().st_size}, {path.stat().st_mtime_ns})"
        for path in map(Path, paths)
    ]
    return f"[{', '.join(entries)}]"


def hash_text(text):
    return hashlib.sha256(text.encode()).hexdigest()


def test_checkpoint_format_is_stable(check_command, model):
    """The hashed text is spelled out, so that any change, even to the `repr` of `Mask`, fails."""
    check_command(
        "apply model.json a.tif --out-dir out --mask mask.tif=4 --min-size 5 "
        "--table t.csv --objects o.csv --shape"
    )
    classes = ", ".join(
        f"ClassStyle(name={style.name!a}, color={style.color!a}, code={style.code})"
        for style in model.classes
    )
    model_digest = hash_text(
        f"({pp.__version__!a}, {Path('model.json').read_bytes()!a}, "
        f"([('min_size', 5)], False, None), ({classes}))"
    )
    options = "[('mask', [Mask(source='mask.tif', values=(4,), bits=None, invert=False)])]"
    batch_labels = f"(b'{model_digest}', {options})"
    labels = f"(b'{model_digest}', {options}, {format_file_signatures('a.tif', 'mask.tif')})"
    expected_fingerprints = {
        "out/a_classes.tif": labels,
        "out/.pixelpeaks/a_classes.tif.table.parquet": f"({labels}, None, [], None, False)",
        "out/.pixelpeaks/a_classes.tif.objects.parquet": f"({labels}, None, [('shape', True)])",
        "t.csv": f"({batch_labels}, False, None, False)",
        "o.csv": f"({batch_labels}, None, [('shape', True)])",
    }

    checkpoint_directory = Path("out/.pixelpeaks")
    for path, fingerprint in expected_fingerprints.items():
        digest = (checkpoint_directory / f"{Path(path).name}.done").read_text()
        assert digest == hash_text(f"({fingerprint}, {format_file_signatures(path)})"), path
    assert json.loads((checkpoint_directory / "t.csv.images").read_text()) == ["a.tif"]
