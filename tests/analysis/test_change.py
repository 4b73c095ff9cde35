"""Transition maps and tables, compared with a pandas cross-tabulation."""

from dataclasses import replace
from types import SimpleNamespace

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from support.vector_files import make_georeferenced_image

import napari_pixelpeaks as pp
from napari_pixelpeaks.analysis.change import change
from napari_pixelpeaks.annotations.classes import read_label_metadata
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.io.export import save_labels
from napari_pixelpeaks.raster.class_info import ClassInfo
from napari_pixelpeaks.raster.labels import LabelRaster


def make_result_stub(labels, names, east_offset_meters=0):
    """Return a `LabelRasterProvider` with 10 m pixels, whose classes have codes from 1."""
    image = make_georeferenced_image(*labels.shape)
    transform = (10, 0, 500_000 + east_offset_meters, 0, -10, 5_000_000)
    image = replace(image, geometry=replace(image.geometry, transform=transform))
    classes = tuple(ClassInfo(name, "#102030", code) for code, name in enumerate(names, start=1))
    lazy_labels = da.from_array(labels.astype(np.uint8), 17)[None, None]
    return SimpleNamespace(label_raster=LabelRaster(lazy_labels, image, classes, {}))


def count_transitions(change_map):
    return change_map.table().set_index(["from", "to"])["pixels"].to_dict()


@pytest.mark.parametrize("suffix", [".tif", ".ome.zarr"])
def test_maps_on_shifted_grids_are_aligned_and_matched_by_name(tmp_path, suffix):
    before_labels, after_labels = np.random.default_rng(0).integers(0, 4, (2, 40, 60))
    before_classes, after_classes = ["wood", "lake", "field"], ["town", "wood", "lake"]
    after_result = make_result_stub(after_labels, after_classes, east_offset_meters=50)
    after_path = save_labels(after_result.label_raster, tmp_path / "after.tif")
    change_map = change(make_result_stub(before_labels, before_classes), after_path)

    aligned_after_labels = np.pad(after_labels, [(0, 0), (5, 0)])[:, :60]
    is_valid = (before_labels > 0) & (aligned_after_labels > 0)
    before_names = np.take(["", *before_classes], before_labels[is_valid])
    after_names = np.take(["", *after_classes], aligned_after_labels[is_valid])
    assert count_transitions(change_map) == pd.crosstab(before_names, after_names).stack().to_dict()
    table = change_map.table(unit="ha").set_index("label")
    np.testing.assert_allclose(table["area"], table["pixels"] / 100)
    assert table["changed"].tolist() == (table["from"] != table["to"]).tolist()

    labels = change_map.labels.compute()
    np.testing.assert_array_equal(labels > 0, is_valid)
    pixel_transitions = table.loc[labels[is_valid], ["from", "to"]]
    np.testing.assert_array_equal(pixel_transitions.T, [before_names, after_names])

    saved_classes = read_label_metadata(change_map.save(tmp_path / f"change{suffix}")).classes
    assert {"wood to town", "lake unchanged"} < {style.name for style in saved_classes}
    saved_table = pd.read_csv(change_map.save(tmp_path / "change.csv", unit="ha"))
    assert saved_table["area"].sum() == pytest.approx(is_valid.sum() / 100)
    with pytest.raises(InputError):
        change_map.save(after_path, overwrite=True)


def test_classes_of_separate_fits_are_matched_by_overlap():
    before_labels = np.tile(np.arange(60) // 30 + 1, (40, 1))
    after_labels = 3 - before_labels
    after_labels[:5, :4] = 3
    change_map = change(
        make_result_stub(before_labels, [None] * 2),
        make_result_stub(after_labels, [None] * 3),
    )
    assert count_transitions(change_map) == {
        ("Class 1", "Class 1"): 1180,
        ("Class 1", "Class 3"): 20,
        ("Class 2", "Class 2"): 1200,
    }
    assert "Class 2 is Class 1" in change_map.notes[0]


def test_classes_of_one_model_are_matched_by_code():
    rng = np.random.default_rng(0)
    image = (np.where(np.arange(96) < 60, 50, 200) + rng.normal(0, 3, (96, 96))).astype(np.float32)
    before = pp.segment(image, n_classes=2)
    change_map = change(before, before.model.apply(250 - image))
    table = change_map.table()
    assert table.loc[table["changed"], "share"].sum() > 0.95
    assert change_map.notes == ()


def test_labels_are_lazy():
    result = make_result_stub(np.ones((40, 60)), ["wood"])
    failing_labels = result.label_raster.labels.map_blocks(
        lambda block: 1 / 0, meta=np.empty((0,) * 4, np.uint8)
    )
    failing_result = SimpleNamespace(
        label_raster=replace(result.label_raster, labels=failing_labels)
    )
    assert change(result, failing_result).labels.shape == (40, 60)


def test_maps_with_no_common_pixel_are_rejected():
    labels = np.ones((40, 60))
    distant_result = make_result_stub(labels, ["a"], east_offset_meters=9000)
    with pytest.raises(InputError, match="do not overlap"):
        change(make_result_stub(labels, ["a"]), distant_result)
    with pytest.raises(InputError, match="No pixel has a class in both"):
        change([[1, 0]], [[0, 1]]).table()


@pytest.mark.parametrize(
    ("gain", "offset", "last_class", "expected_count"),
    [(1, 0, 2, 1200), (1, 0, 3, 1200), (1, 0, 1, 0), (1.8, 0, 1, 0), (1, 150, 1, 0)],
)
def test_replaced_class_is_change_and_lighting_is_not(gain, offset, last_class, expected_count):
    spectra = np.array([[30, 60, 40], [120, 200, 90], [220, 70, 180], [240, 400, 180]])
    noise = np.random.default_rng(0).normal(size=(40, 60, 3))
    stripes = np.tile(np.arange(60) // 30, (40, 1))
    before, after = (
        pp.segment(values + noise, channel_axis=-1, n_classes=2)
        for values in (spectra[stripes], spectra[stripes * last_class] * gain + offset)
    )
    table = change(before, after).table()
    assert table.loc[table["changed"], "pixels"].sum() == expected_count


def test_only_unchanged_classes_are_gray():
    before_labels, after_labels = np.indices((6, 6)) + 1
    for info in change(before_labels, after_labels).classes:
        is_gray = len(set(bytes.fromhex(info.color[1:]))) == 1
        assert is_gray == info.name.endswith("unchanged")


@pytest.mark.parametrize(
    ("after_means", "has_change"), [([120, 140, 160], False), ([50, 100, 250], True)]
)
def test_lower_contrast_is_not_change(after_means, has_change):
    noise = np.random.default_rng(0).normal(size=(40, 60))
    before, after = (
        pp.segment(np.repeat(means, 20) + noise, n_classes=3)
        for means in ([50, 100, 150], after_means)
    )
    assert change(before, after).table()["changed"].any() == has_change
