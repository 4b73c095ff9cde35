"""The ``update`` command."""

from pathlib import Path

import pytest
from support.command_line import SILENT_SUCCESS, snapshot_files

import napari_pixelpeaks as pp


def test_update_reports_which_image_added_each_class(run_command, model, novel_window):
    original_model_bytes = Path("model.json").read_bytes()
    outcome = run_command("update model.json a.tif novel.tif --save-model new.json --code 5=80")

    assert "a.tif added no new class.\nnovel.tif added 1 new class." in outcome.stderr
    new_class_rows = [row for row in outcome.stdout.splitlines() if "novel" in row]
    assert [row.split()[0] for row in new_class_rows] == ["80"]
    updated_model = pp.load_model("new.json")
    assert updated_model.classes[:4] == model.classes
    assert (updated_model.apply("novel.tif").labels[novel_window] == 80).all()
    assert Path("model.json").read_bytes() == original_model_bytes


def test_update_ignores_pixels_outside_fit_mask(run_command, model, novel_window):
    outcome = run_command(
        "update model.json novel.tif --save-model new.json --fit-mask familiar.tif -q"
    )
    assert outcome == SILENT_SUCCESS
    assert pp.load_model("new.json").classes == model.classes


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        ("model.json a.tif --save-model ./model.json --overwrite", "is never replaced"),
        ("model.json a.tif --save-model paper.json", "--overwrite"),
        ("model.json a.tif mask.tif --save-model new.json", "has 1 channels"),
        ("model.json a.tif", "--save-model"),
        ("paper.json a.tif --save-model new.json -q", "paper preset"),
    ],
)
def test_rejected_update_modifies_no_file(run_command, model, arguments, expected_error):
    pp.fit("a.tif", preset="paper").save("paper.json")
    original_files = snapshot_files()
    outcome = run_command(f"update {arguments}")
    assert outcome.has_error(expected_error), outcome
    assert snapshot_files() == original_files
