"""Invalid commands fail early, with a one-line message, and modify no file."""

import pytest
from support.command_line import snapshot_files

INPUT_STAGES = {"Opening scenes"}
"""The progress stages that precede validation. Any other stage means that a fit has started."""


@pytest.mark.parametrize(
    ("command_line", "expected_error"),
    [
        ("", "COMMAND"),
        ("segment a.tif", "OUT"),
        ("segment none.tif o.tif", "does not exist"),
        ("segment a.tif o.tif --classes 0", "from 1 to"),
        ("segment a.tif o.tif --preset best", "'paper'"),
        ("segment a.tif o.tif --min-size -1", "integer pixel count"),
        ("segment a.tif o.tif --channels purple", "Choose --channels from"),
        ("segment a.tif o.bmp", "format"),
        ("segment a.tif missing/o.tif", "Create it first"),
        ("segment a.tif b.tif", "--overwrite"),
        ("segment a.tif a.tif --overwrite", "change the input"),
        ("segment a.tif mask.tif --mask mask.tif --overwrite", "change the input"),
        ("segment a.tif mask.tif --fit-mask mask.tif --overwrite", "change the input"),
        ("segment a.tif o.tif --objects ./O.tif", "Two outputs"),
        ("segment a.tif o.tif --objects o.txt", "format for objects"),
        ("segment a.tif o.tif --table t.tif", ".csv"),
        ("segment a.tif o.tif --save-model m.pkl", ".json"),
        ("segment a.tif o.tif --scheduler nonsense://", "scheduler"),
        ("fit a.tif b.tif --save-model missing/m.json", "Create it first"),
        ("apply a.tif b.tif --out-dir out", "not a model"),
        ("demo nothing", "landscape"),
        ("segment a.tif b.tif o.tif", "--mosaic"),
        ("segment a.tif b.tif --mosaic --overwrite", "CRS"),
        ("segment a.tif o.tif --mask-invert", "needs --mask"),
        ("segment a.tif o.tif --mask mask.tif=", "lists nothing"),
        ("segment a.tif o.tif --mask mask.tif=4 --mask-bits 2", "not both"),
        ("segment a.tif o.tif --channels 'x = red / purple'", "purple"),
        ("segment a.tif o.tif --context wide", "50 um"),
        ("segment a.tif o.tif --zones mask.tif", "needs --table"),
        ("segment a.tif o.tif --table t.csv --wide", "needs --zones"),
        ("segment a.tif o.tif --table t.csv --unit ha", "--spacing"),
        ("segment a.tif o.tif --table t.csv --zones none.gpkg", "none.gpkg"),
        ("segment a.tif o.tif --accuracy b.tif", "3 channels"),
        ("segment a.tif o.tif --objects o.csv --diameter 9", "--object-classes"),
        ("segment a.tif o.tif --objects o.csv --without 1 --diameter 9um", "as in --spacing"),
        ("segment a.tif o.tif --map m.jpg", ".png"),
        ("segment a.tif o.png --map o.png", "Two outputs"),
        ("segment a.tif o.tif --profiles missing/p.pdf", "Create it first"),
        ("segment a.tif o.tif --outlines o.shp", ".gpkg"),
        ("segment a.tif mask.tif --examples mask.tif --overwrite", "change the input"),
        ("segment a.tif mask.tif --accuracy mask.tif --overwrite", "change the input"),
        ("segment a.tif mask.tif --zones mask.tif --table t.csv --overwrite", "change the input"),
        ("measure a.tif mask.tif --save-labels mask.tif --overwrite", "change the input"),
        ("change mask.tif mask.tif mask.tif --overwrite", "change the input"),
        ("fit a.tif b.tif a.tif --save-model m.json --examples mask.tif none", "2 entries for 3"),
    ],
)
def test_invalid_command_fails_before_fitting(
    run_command, reported_stages, command_line, expected_error
):
    original_files = snapshot_files()
    outcome = run_command(command_line)
    assert outcome.has_error(expected_error), outcome
    assert reported_stages <= INPUT_STAGES
    assert snapshot_files() == original_files


def test_fitting_reports_progress(check_command, reported_stages):
    """This is the positive control for `reported_stages` in the test above."""
    check_command("fit a.tif --save-model model.json")
    assert reported_stages - INPUT_STAGES
