"""The ``segment`` command and its printed summary."""

import numpy as np
import pandas as pd
import pytest
import tifffile
from skimage.draw import disk
from support.command_line import SILENT_SUCCESS, assert_saved_labels_equal

import napari_pixelpeaks as pp
from napari_pixelpeaks.pipeline.predict_pixels import PixelPredictor


@pytest.fixture
def prediction_counts(monkeypatch):
    """A list that receives the number of points in each call to a model's predict function."""
    counts = []
    initialize_predictor = PixelPredictor.__init__

    def initialize_counting_predictor(predictor, predict_function, *other_fields):
        def predict_and_count(points, *arguments):
            labels = predict_function(points, *arguments)
            counts.append(len(labels))
            return labels

        initialize_predictor(predictor, predict_and_count, *other_fields)

    monkeypatch.setattr(PixelPredictor, "__init__", initialize_counting_predictor)
    return counts


def test_segment_matches_python_api(check_command):
    outcome = check_command(
        "segment a.tif out.tif --classes 3 --seed 2 --channels red,2 --mask mask.tif "
        "--mask-values 4 5 --spacing 2 --majority 1 --min-size 9 --save-model m.json "
        "--table t.csv --objects o.csv --objects o.geojson"
    )
    read_options = {"channels": [0, 2], "mask": "mask.tif", "spacing": [2, 2]}
    expected = pp.segment("a.tif", n_classes=3, seed=2, **read_options)
    expected_cleaned = expected.cleaned(majority=1, min_size=9)
    expected_object_count = len(expected_cleaned.objects())

    assert_saved_labels_equal("out.tif", expected_cleaned)
    reapplied = pp.load_model("m.json").apply("a.tif", **read_options)
    np.testing.assert_array_equal(reapplied.labels, expected.labels)
    assert pd.read_csv("t.csv")["area"].tolist() == expected_cleaned.table()["area"].tolist()
    assert len(pd.read_csv("o.csv")) == expected_object_count
    assert "Wrote o.geojson" in outcome.stderr
    class_summary, object_summary = outcome.stdout.split("\n\n")
    assert [line.split()[0] for line in class_summary.splitlines()] == ["label", "1", "2", "3"]
    assert object_summary.startswith(f"{expected_object_count} objects")


def test_quiet_prints_nothing(run_command):
    assert run_command("segment a.tif b.tif --quiet --overwrite") == SILENT_SUCCESS
    assert_saved_labels_equal("b.tif", pp.segment("a.tif"))


def test_cleanup_accepts_physical_units(check_command):
    check_command("segment a.tif units.tif --spacing 2um --majority 2um --min-size 36um2")
    check_command("segment a.tif pixels.tif --spacing 2um --majority 1 --min-size 9")
    np.testing.assert_array_equal(tifffile.imread("units.tif"), tifffile.imread("pixels.tif"))


def test_summary_does_not_read_large_image_again(run_command, reported_stages, set_limits):
    set_limits(max_summary_values=100)
    outcome = run_command("segment a.tif out.png")
    assert "estimates" in outcome.stderr
    assert "Measuring classes" not in reported_stages

    # Unlike a PNG, a TIFF export computes the class statistics as it labels the pixels.
    assert "mean_red" in run_command("segment a.tif out.tif").stdout
    pixel_counts = np.bincount(tifffile.imread("out.tif").ravel())[1:]
    percentages = [float(row.split()[-1].rstrip("%")) for row in outcome.stdout.splitlines()[1:]]
    np.testing.assert_allclose(percentages, 100 * pixel_counts / pixel_counts.sum(), atol=1)
    assert "mean_red" in run_command("segment a.tif other.png --table t.csv").stdout


def test_object_summary_gives_positive_fraction_of_touching_nuclei(run_command):
    hematoxylin_color, dab_color = (70, 80, 170), (130, 80, 40)
    slide = np.full((110, 150, 3), 230.0)
    for index, center in enumerate(np.mgrid[20:100:30, 20:140:15].reshape(2, -1).T):
        slide[disk(center, 8.5)] = hematoxylin_color if index % 4 else dab_color
    noise = np.random.default_rng(0).normal(0, 4, slide.shape)
    tifffile.imwrite("slide.tif", (slide + noise).astype(np.uint8))

    outcome = run_command(
        "segment slide.tif out.tif --without 1 --name 3=DAB --diameter 16 --objects nuclei.csv"
    )
    total_line, _header, _negative_row, positive_row = outcome.stdout.splitlines()[-4:]
    assert total_line == "24 objects"
    assert positive_row.split() == ["3", "DAB", "6", "25.00%"]


def test_outlier_note_is_printed_once(run_command, novel_window):
    outcome = run_command("segment novel.tif out.tif --fit-mask familiar.tif")
    assert outcome.stderr.count("far from every class") == 1


@pytest.mark.parametrize("flags", ["", "--majority 1", "--channels red"])
def test_all_outputs_share_one_prediction_pass(check_command, prediction_counts, set_limits, flags):
    set_limits(max_summary_values=100)
    check_command(f"segment a.tif labels_only.tif -q {flags}")
    single_pass_count = sum(prediction_counts)
    assert single_pass_count > 0

    prediction_counts.clear()
    check_command(
        "segment a.tif out.tif --table t.csv --zones mask.tif --map m.svg --outlines o.geojson "
        f"--accuracy mask.tif --objects o.csv {flags}"
    )
    assert sum(prediction_counts) == single_pass_count
