"""Segmenting an image, cutting its hierarchy, refitting it and segmenting within classes."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import dask
import numpy as np
import pandas as pd
import pytest
from dask.system import CPU_COUNT
from support.synthetic import ChunkedArray, compute_ari, make_region_image

import napari_pixelpeaks as pp
from napari_pixelpeaks.execution.scheduler import compute_with_progress
from napari_pixelpeaks.parameters import OPTIONS, Parameters
from napari_pixelpeaks.pipeline.predict import make_class_predictor
from napari_pixelpeaks.samples.terrain import TerrainArray


@pytest.fixture(scope="module")
def image():
    return make_region_image(noise=15)[0]


@pytest.fixture(scope="module")
def result(image):
    return pp.segment(image, spacing=(2, 0.25))


def test_table_measures_labels(result, image):
    for variant in (result, result.with_classes(7), result.cleaned(majority=2, min_size=400)):
        labels, table = variant.labels.compute(), variant.table()
        assert table.label.tolist() == list(range(1, variant.n_classes + 1))
        np.testing.assert_array_equal(table.pixels, np.bincount(labels.ravel())[1:])
        np.testing.assert_allclose(table.area, table.pixels / 2)
        means = [image[labels == label].mean(axis=0) for label in table.label]
        np.testing.assert_allclose(table.filter(like="mean_"), means)


def test_cuts_are_nested_and_ordered_by_area(result):
    np.testing.assert_array_equal(result.with_classes(result.n_classes).labels, result.labels)
    coarser_labels = np.ones(result.labels.shape, int)
    for class_count in range(1, 12):
        labels = result.with_classes(class_count).labels.compute()
        sizes = np.bincount(labels.ravel())[1:]
        assert len(sizes) == class_count == len(np.unique(labels * 100.0 + coarser_labels))
        assert (np.diff(sizes) <= 0).all()
        coarser_labels = labels


def test_n_classes_option_equals_with_classes(result, image):
    np.testing.assert_array_equal(
        pp.segment(image, n_classes=6).labels, result.with_classes(6).labels
    )
    assert pp.segment(image, n_classes=40).n_classes == 40


def test_more_than_255_classes_use_uint16():
    rng = np.random.default_rng(0)
    values = rng.integers(0, 60000, (300, 4))[np.arange(300).reshape(15, 20)]
    labels = pp.segment(values.repeat(12, 0).repeat(12, 1), channel_axis=-1, n_classes=280).labels
    assert labels.dtype == np.uint16
    assert labels.max() == 280


def test_rename_merge_and_split_relabel_pixels(result):
    labels = result.labels.compute()
    edited = result.renamed(2, "sea").renamed(3, "sand").merged("sea", 4)
    codes_by_name = {info.name: label for label, info in enumerate(edited.classes, start=1)}
    np.testing.assert_array_equal(edited.labels == codes_by_name["sea"], np.isin(labels, (2, 4)))
    np.testing.assert_array_equal(edited.labels == codes_by_name["sand"], labels == 3)
    np.testing.assert_array_equal(edited.split("sea").labels, labels)
    assert {info.color for info in edited.classes} < {info.color for info in result.classes}
    for invalid_edit in (
        lambda: result.merged(1, 1),
        lambda: result.split(9),
        lambda: result.renamed("x", "y"),
    ):
        with pytest.raises(pp.InputError):
            invalid_edit()


@pytest.mark.parametrize(
    ("changes", "pass_count"),
    [
        ({"epsilon": 0.2}, 0),
        ({"delta": 0.02}, 0),
        ({"beta": 0.2}, 0),
        ({"bins": 40}, 0),
        ({"seed": 1}, 2),
    ],
)
def test_refit_repeats_only_affected_stages(image, changes, pass_count, small_limits):
    source_array = ChunkedArray(image, (48, 64, 3))
    original = pp.segment(pp.Image(source_array, "YXC"), fit_pixels="all")
    source_array.reads[:] = 0
    refitted = original.refit(**changes)
    assert source_array.reads.max() == pass_count
    np.testing.assert_array_equal(
        refitted.labels, pp.segment(image, fit_pixels="all", **changes).labels
    )


@pytest.mark.parametrize(
    ("changes", "pass_count"), [({"delta": 0.02}, 0), ({"beta": 0.2}, 1), ({"bins": 40}, 2)]
)
def test_paper_preset_refit_repeats_only_affected_stages(image, changes, pass_count, small_limits):
    source_array = ChunkedArray(image, (48, 64, 3))
    original = pp.segment(pp.Image(source_array, "YXC"), preset="paper", fit_pixels="all")
    source_array.reads[:] = 0
    original.refit(**changes)
    assert source_array.reads.max() == pass_count


def test_progress_callback_receives_partial_histograms_and_can_cancel(image, small_limits):
    totals = []

    def on_progress(progress):
        if progress.stage == "Histograms" and progress.preview:
            totals.append(progress.preview.counts[0].sum())
        if progress.stage == "Growing clusters":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), pp.watch(on_progress):
        pp.segment(pp.Image(ChunkedArray(image, (32, 32, 3)), "YXC"), fit_pixels="all")
    assert (np.diff(totals) > 0).all()
    assert totals[0] < totals[-1] == 96 * 128


def test_background_job_uses_at_most_one_thread_per_core():
    def get_task_thread_id():
        time.sleep(0.02)
        return threading.get_ident()

    tasks = dask.delayed([dask.delayed(get_task_thread_id)() for _ in range(CPU_COUNT + 8)])
    with ThreadPoolExecutor(1) as executor:
        assert (
            len(set(executor.submit(compute_with_progress, tasks, "Waiting").result())) <= CPU_COUNT
        )


def test_saved_table_matches_and_escapes_formulas(result, tmp_path):
    saved = pd.read_csv(result.renamed(1, "=1+1").save(tmp_path / "classes.csv"))
    assert saved.pixels.tolist() == result.table().pixels.tolist()
    assert not saved.name[0].startswith("=")


@pytest.mark.parametrize(
    "options",
    [{"beta": 2}, {"n_classes": 0}, {"n_classes": 2.5}, {"fit_pixels": "most"}, {"seed": True},
     {"preset": "best"}, {"sigma": float("nan")}, {"betta": 0.1}, {"denoise": [1]}],
    ids=str,
)  # fmt: skip
def test_error_names_invalid_option(image, options):
    with pytest.raises(pp.InputError, match=next(iter(options))):
        pp.segment(image, **options)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"preset": "paper", "beta": 0},
        {"epsilon": 0.1},
        {"epsilon": 1, "reject_outliers": False},
    ],
)
def test_parameters_round_trip_through_options(options):
    parameters = Parameters.from_options(**options)
    assert Parameters.from_options(**parameters.to_options()) == parameters
    assert parameters.to_options().keys() <= OPTIONS.keys()


def test_within_segments_only_selected_classes():
    image, truth = make_region_image(classes=5)
    mask = np.indices(truth.shape)[1] > 10
    parent = pp.segment(image, n_classes=2, channels=[0, 2], mask=mask, spacing="2 um")
    child, is_selected = parent.within(1), parent.labels.compute() == 1
    labels = child.labels.compute()
    np.testing.assert_array_equal(labels > 0, is_selected)
    assert compute_ari(labels[is_selected], truth[is_selected]) > 0.99
    assert child.image.channels == (0, 2)
    assert child.table().area.sum() == 4 * is_selected.sum()
    assert parent.model.apply(image).within(1, n_classes=2).n_classes == 2


@pytest.mark.parametrize("class_index", [0, -1], ids=["common", "rare"])
def test_within_reads_only_sample_of_huge_image(class_index, monkeypatch):
    parent = pp.segment(pp.samples.huge(), fit_pixels=20_000, denoise="off")
    code = parent.classes[class_index].code
    assert (parent.estimated_fractions[class_index] < 0.1) == (class_index == -1)
    original_draw, pixel_counts = TerrainArray.draw, []

    def draw_and_count(terrain, window):
        pixel_counts.append(np.prod([span.stop - span.start for span in window[:2]]))
        assert sum(pixel_counts) < 5_000_000
        return original_draw(terrain, window)

    monkeypatch.setattr(TerrainArray, "draw", draw_and_count)
    child = parent.within(code, n_classes=2)
    assert pixel_counts
    assert child.n_classes == 2
    window = np.s_[0:1, 0:1, 0:300, 0:300]
    parent_labels = make_class_predictor(parent.model).predict_window(
        parent.image.pyramid[-1], window
    )
    child_mask = child.image.pyramid[-1].read_window(window).mask
    np.testing.assert_array_equal(child_mask, parent_labels == code)
