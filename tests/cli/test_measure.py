"""The commands that read saved labels: ``measure``, ``accuracy`` and ``change``."""

import numpy as np
import pandas as pd
import pytest
import tifffile


def test_measure_accepts_labels_without_class_metadata(check_command):
    labels = tifffile.imread("mask.tif") + 3 * (np.arange(128) > 100).astype(np.uint8)
    tifffile.imwrite("external.tif", labels)
    check_command("measure a.tif external.tif --table t.csv --name 4=low --without 0 3 --map m.svg")
    table = pd.read_csv("t.csv")
    assert table["name"].tolist() == ["low"]
    assert table["mean_red"][0] == pytest.approx(tifffile.imread("a.tif")[labels == 4, 0].mean())


def test_measure_restores_legend_of_saved_labels(check_command):
    check_command(
        "segment a.tif first.ome.zarr --classes 3 --name 1=sea --code 2=80 --table first.csv"
    )
    check_command("measure a.tif first.ome.zarr --table second.csv")
    pd.testing.assert_frame_equal(pd.read_csv("first.csv"), pd.read_csv("second.csv"))


def test_by_code_disables_matching_by_overlap(check_command):
    check_command("segment a.tif default.tif --classes 2")
    check_command("segment a.tif swapped.tif --classes 2 --code 1=2 2=1")

    outcome = check_command("change default.tif swapped.tif")
    assert outcome.stdout.startswith("0.0%")
    assert "--by-code" in outcome.stderr
    assert check_command("change default.tif swapped.tif --by-code").stdout.startswith("100.0%")
    assert "Accuracy: 100.0%" in check_command("accuracy default.tif swapped.tif").stdout
    assert "Accuracy: 0.0%" in check_command("accuracy default.tif swapped.tif --by-code").stdout
