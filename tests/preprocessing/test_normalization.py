"""Gains are reported by default, and `levelling=True` undoes them but not changes of content."""

import re

import dask.array as da
import numpy as np
import pytest
from scipy import ndimage
from support.synthetic import ChunkedArray, compute_ari

import napari_pixelpeaks as pp

PLANE_COUNT = 12
RANDOM_FIELD = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(96, 96)), 3)
FADING_ILLUMINATION = np.geomspace(1, 0.4, PLANE_COUNT)
CONSTANT_ILLUMINATION = np.ones(PLANE_COUNT)
COVERAGES = {"constant": 0.3, "growing": np.linspace(0.1, 0.6, PLANE_COUNT)}


def make_cell_stack(coverage=0.3, illumination=FADING_ILLUMINATION, brightness=900):
    """Return planes of bright cells on a dim background, with shot noise, and the cell mask.

    `coverage` is the area fraction of the cells. It and `brightness` may vary by plane.
    """
    thresholds = np.quantile(RANDOM_FIELD, 1 - np.broadcast_to(coverage, PLANE_COUNT))
    is_cell = thresholds[:, None, None] < RANDOM_FIELD
    rates = np.where(is_cell, np.reshape(brightness, (-1, 1, 1)), 200) * illumination[:, None, None]
    return np.random.default_rng(1).poisson(rates).astype(np.uint16), is_cell


def make_tissue_section(stain_strength, class_quantiles=(0.3, 0.8)):
    """Return an RGB image of glass, stroma and nuclei, and the class of each pixel."""
    truth = np.digitize(RANDOM_FIELD, np.quantile(RANDOM_FIELD, class_quantiles))
    densities = np.array([[0.02, 0.02, 0.02], [0.2, 0.7, 0.4], [0.9, 1.3, 0.6]])[truth]
    densities *= np.random.default_rng(1).normal(1, 0.08, densities.shape)
    return (255 * np.exp(-stain_strength * densities)).round().astype(np.uint8), truth


@pytest.mark.parametrize("axes", ["ZYX", "TYX"])
@pytest.mark.parametrize("coverage", COVERAGES.values(), ids=COVERAGES)
def test_fading_is_normalized_and_growth_is_preserved(axes, coverage):
    stack, truth = make_cell_stack(coverage)
    result = pp.segment(stack, axes=axes, levelling=True)
    assert "Levelled" in result.notes[0]
    assert compute_ari(result.labels, truth) > 0.99
    np.testing.assert_array_equal(result.model.apply(stack, axes=axes).labels, result.labels)
    assert compute_ari(result.refit(n_classes=2).labels, truth) > 0.99


@pytest.mark.parametrize("offset", [100, 2000])
@pytest.mark.parametrize("coverage", COVERAGES.values(), ids=COVERAGES)
def test_fading_above_camera_offset_is_normalized(offset, coverage):
    stack, truth = make_cell_stack(coverage)
    result = pp.segment(stack + offset, axes="TYX", levelling=True)
    assert "Levelled" in result.notes[0]
    assert compute_ari(result.labels, truth) > 0.99


def test_fading_along_both_depth_and_time_is_normalized():
    stack, truth = make_cell_stack()
    series = stack * np.array([1, 0.8, 0.6])[:, None, None, None]
    result = pp.segment(series.astype(np.uint16), axes="TZYX", levelling=True)
    assert len(result.notes) == 2
    assert compute_ari(result.labels, [truth] * 3) > 0.99


def test_table_reports_raw_values_and_normalization_can_be_disabled():
    stack, _ = make_cell_stack()
    result = pp.segment(stack, axes="TYX", levelling=True)
    means = result.table().query("label == 1")["mean_channel 0"]
    np.testing.assert_allclose(means, 200 * FADING_ILLUMINATION, rtol=0.02)
    assert result.refit(levelling=False).image.preprocessing.is_identity


@pytest.mark.parametrize(
    "content",
    [
        {"coverage": np.linspace(0.02, 0.95, PLANE_COUNT)},
        {"coverage": np.repeat([0.0, 1.0], PLANE_COUNT // 2)},
        {"coverage": 0.7, "brightness": np.linspace(500, 1500, PLANE_COUNT)},
        {"coverage": 0.6, "brightness": [900] * 9 + [2500] * 3},
    ],
    ids=["growth", "class replaced", "cells brighten", "new class in few frames"],
)
def test_content_change_is_not_normalized(content):
    stack, _ = make_cell_stack(illumination=CONSTANT_ILLUMINATION, **content)
    assert pp.segment(stack, axes="TYX", levelling=True).image.preprocessing.is_identity


def test_transient_class_in_fading_series_is_preserved():
    stack, is_cell = make_cell_stack()
    truth = is_cell.astype(int)
    stack[5:7, :60], truth[5:7, :60] = stack[5:7, :60] // 20 + 2000, 2
    assert (
        compute_ari(pp.segment(stack, axes="TYX", levelling=True, n_classes=3).labels, truth) > 0.98
    )


@pytest.mark.parametrize("name", ["mic_mri_ibsr_a", "mic3d_em_isbi2012"])
def test_real_volumes_are_not_normalized(data, name):
    volume = np.load(data / f"truth/{name}.npz")["image"]
    assert pp.segment(volume, axes="ZYXC", levelling=True).image.preprocessing.is_identity


def test_normalization_ignores_chunks_and_needs_no_extra_read(set_limits):
    set_limits(sample_pixels=80_000)
    stack, truth = make_cell_stack()
    expected = pp.segment(stack, axes="ZYX", levelling=True).labels.compute()
    assert compute_ari(expected, truth) > 0.99
    chunked_stack = ChunkedArray(stack, (5, 40, 33))
    chunked_result = pp.segment(chunked_stack, axes="ZYX", levelling=True)
    assert chunked_stack.reads.max() == 1
    dask_result = pp.segment(da.from_array(stack, (1, 50, 96)), axes="ZYX", levelling=True)
    for result in (chunked_result, dask_result):
        np.testing.assert_array_equal(result.labels, expected)


@pytest.mark.parametrize("is_joint_fit", [True, False])
def test_stain_strength_is_normalized_as_optical_density(is_joint_fit):
    (strong, truth), (pale, _) = make_tissue_section(1), make_tissue_section(0.55)
    model = pp.fit([strong, pale] if is_joint_fit else [strong], levelling=True)
    assert any("optical density" in note for note in model.notes) == is_joint_fit
    result = model.apply(pale)
    assert "optical density" in result.notes[0]
    assert compute_ari([model.apply(strong).labels, result.labels], [truth] * 2) > 0.99
    assert model.updated(pale).n_classes == model.n_classes


@pytest.mark.parametrize("frame_count", [PLANE_COUNT, 1])
def test_image_large_enough_for_lookup_table_is_normalized(frame_count):
    stack, is_cell = make_cell_stack()
    model = pp.fit(stack[0], denoise="off", levelling=True)
    tiled_stack, truth = np.tile(stack[-frame_count:], (1, 4, 4)), np.tile(is_cell[-1], (4, 4))
    assert compute_ari(model.apply(tiled_stack, axes="TYX").labels[-1], truth) > 0.99


def test_section_with_other_class_proportions_is_not_normalized():
    model = pp.fit(make_tissue_section(1)[0], levelling=True)
    for class_quantiles in ((0.05, 0.3), (0.8, 0.98), (0, 0.5)):
        section, _ = make_tissue_section(1, class_quantiles)
        assert model.apply(section).image.preprocessing.is_identity


@pytest.mark.parametrize("axes", ["ZYX", "TYX"])
def test_default_labels_stored_values_and_reports_gain(axes):
    stack, is_cell = make_cell_stack(illumination=np.repeat([1, 0.25], PLANE_COUNT // 2))
    result = pp.segment(stack, axes=axes)
    labels = np.asarray(result.labels)
    assert not np.isin(labels[-1][is_cell[-1]], np.median(labels[0][is_cell[0]])).any()
    (note,) = result.notes
    assert "`levelling=True`" in note
    assert float(re.search(r"to ([\d.]+) would", note)[1]) == pytest.approx(4, rel=0.03)


def test_default_fit_preserves_dimmer_control_and_reports_gain():
    stack, is_cell = make_cell_stack()
    positive = stack[0].astype(float)
    model = pp.fit([positive, positive / 4])
    assert any("a gain of 4 " in note and "`levelling=True`" in note for note in model.notes)
    positive_codes, control_codes = (
        np.asarray(model.apply(image).labels)[is_cell[0]] for image in (positive, positive / 4)
    )
    assert not np.isin(control_codes, positive_codes).any()


@pytest.mark.parametrize("offset", [-25, 25, 300])
def test_offset_between_images_is_reported(offset):
    image = make_cell_stack()[0][0].astype(float)
    (note,) = pp.fit([image, image + offset]).notes
    assert f"an offset of {offset}." in note
    assert "`levelling=True`" in note


def test_offset_between_frames_is_reported():
    stack = make_cell_stack(illumination=CONSTANT_ILLUMINATION)[0].astype(float)
    stack[PLANE_COUNT // 2 :] += 300
    (note,) = pp.segment(stack, axes="TYX").notes
    assert float(re.search(r"offsets of 0 to (\d+)", note)[1]) == pytest.approx(300, rel=0.02)


def test_replicate_images_have_no_note():
    stack, _ = make_cell_stack(illumination=CONSTANT_ILLUMINATION)
    assert not pp.fit(list(stack[:4])).notes
    assert not pp.segment(stack, axes="TYX").notes


@pytest.mark.parametrize("is_stack", [False, True])
@pytest.mark.parametrize("is_dim_cell_positive", [False, True])
def test_examples_take_precedence_over_levelling(is_stack, is_dim_cell_positive):
    stack, is_cell = make_cell_stack(illumination=np.repeat([1, 0.25], PLANE_COUNT // 2))
    images, is_cell = stack[[0, -1]], is_cell[0]
    examples = np.array([1 + is_cell, 1 + is_cell * is_dim_cell_positive])
    options = {"levelling": True, "context": 0}
    if is_stack:
        model = pp.segment(images, axes="TYX", examples=examples, **options).model
        labels = model.apply(images, axes="TYX").labels
    else:
        model = pp.fit(list(images), examples=list(examples), **options)
        labels = [model.apply(image).labels for image in images]
    assert (np.asarray(labels) == examples).mean() > 0.98
    assert model.parameters.levelling == is_dim_cell_positive
    assert ("was not applied" in model.notes[0]) != is_dim_cell_positive


def test_gains_are_in_provenance():
    result = pp.segment(make_cell_stack()[0], axes="TYX", levelling=True)
    gains = np.ravel(result.label_raster.provenance["levelling"]["gains"])
    np.testing.assert_allclose(gains, 1 / FADING_ILLUMINATION, rtol=0.02)
    assert "levelling" not in result.refit(levelling=False).label_raster.provenance
