"""When class codes are comparable between two maps, in memory and after saving."""

import numpy as np
import pandas as pd
import pytest
import tifffile

import napari_pixelpeaks as pp
from napari_pixelpeaks.cli import main

TRUTH = np.tile(np.repeat(np.uint8([1, 2, 3]), [30, 20, 10]), (40, 1))
IMAGE = TRUTH * 50 + np.random.default_rng(0).normal(size=TRUTH.shape)


@pytest.mark.parametrize("suffix", [".tif", ".ome.tif", ".ome.zarr"])
def test_saved_maps_of_one_model_are_matched_by_code(tmp_path, suffix):
    before = pp.segment(IMAGE, n_classes=3)
    model = pp.load_model(before.model.save(tmp_path / "model.json"))
    after = model.apply(IMAGE[:, ::-1], as_is=True)
    change = pp.change(before.save(tmp_path / f"a{suffix}"), after.save(tmp_path / f"b{suffix}"))
    table = change.table()
    assert table.pixels[table.changed].sum() == np.count_nonzero(TRUTH - TRUTH[:, ::-1])
    assert not change.notes


def test_example_codes_remain_user_codes_after_saving(tmp_path, capsys):
    labels = pp.segment(IMAGE, examples=TRUTH).save(tmp_path / "labels.tif")
    tifffile.imwrite(tmp_path / "wrong.tif", TRUTH % 3 + 1)
    main(["accuracy", str(labels), str(tmp_path / "wrong.tif")])
    assert "Accuracy: 0.0%" in capsys.readouterr().out


def test_background_does_not_turn_saved_codes_into_user_codes(tmp_path, capsys):
    labels = pp.segment(IMAGE, n_classes=3).without(1).save(tmp_path / "labels.tif")
    tifffile.imwrite(tmp_path / "truth.tif", TRUTH % 3 + 1)
    main(["accuracy", str(labels), str(tmp_path / "truth.tif")])
    assert "Accuracy: 100.0%" in capsys.readouterr().out


def test_classes_without_user_code_are_matched_by_majority():
    result = pp.segment(IMAGE, n_classes=3).styled(1, code=80)
    assert result.accuracy(np.array([0, 80, 3, 2])[TRUTH]).overall == 1


def test_note_lists_named_classes_matched_by_code():
    points = pd.DataFrame({"row": 5, "col": [55, 40, 5], "cover": ["water", "crop", "town"]})
    notes = pp.segment(IMAGE, examples=points).accuracy(TRUTH).notes
    assert any("water is 3" in note for note in notes)


@pytest.mark.parametrize("name", ["Class 1", "Class 7", "Cluster 3"])
def test_class_with_placeholder_name_is_matched_as_unnamed(name):
    result = pp.segment(IMAGE, n_classes=3)
    renamed = result.renamed(1, name)
    assert renamed.accuracy(TRUTH % 3 + 1).overall == 1
    assert pp.change(renamed, result).table().equals(pp.change(result, result).table())


def test_change_map_is_matched_equally_before_and_after_saving(tmp_path):
    change = pp.change(TRUTH, TRUTH)
    saved_path = change.save(tmp_path / "change.tif")
    labels = change.labels.compute() + 1
    assert pp.change(change, labels).table().equals(pp.change(saved_path, labels).table())
