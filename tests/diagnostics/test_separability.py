"""Occultation probability, confusable classes, class profiles and distance concentration."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist

import napari_pixelpeaks as pp
from napari_pixelpeaks.diagnostics import (
    class_profiles,
    confusable_classes,
    distance_concentration,
    occultation_probability,
)


@pytest.fixture(scope="module")
def scene():
    return pp.samples.landscape((300, 400))


@pytest.fixture(scope="module")
def result(scene):
    return pp.segment(scene.image, n_classes=5)


def make_stripe_image(*means):
    """Return a noisy CYX image of two channels, with a stripe of decreasing width for each mean."""
    row_means = np.repeat(means, 60 - 10 * np.arange(len(means)))
    return np.random.default_rng(0).normal(row_means, 1, (2, 200, len(row_means)))


@pytest.mark.parametrize("dimensions", [1, 2, 3, 30])
def test_occultation_probability_matches_a_monte_carlo_estimate(dimensions):
    directions = np.random.default_rng(0).normal(size=(200_000, dimensions))
    projected_distances = 10 * np.abs(directions[:, 0]) / np.linalg.norm(directions, axis=1)
    expected = np.mean(projected_distances <= 1 + 2)
    assert occultation_probability(1, 2, 10, dimensions) == pytest.approx(expected, abs=0.004)


def test_intersecting_balls_have_occultation_probability_one():
    assert occultation_probability([1, 2, 0], [1, 2, 0], [2, 1, 0], 5).tolist() == [1, 1, 1]


@pytest.mark.parametrize("arguments", [(-1, 1, 3, 2), (1, 1, np.nan, 2), (1, 1, 3, 0)])
def test_occultation_probability_rejects_out_of_range_arguments(arguments):
    with pytest.raises(pp.InputError, match="at least"):
        occultation_probability(*arguments)


def test_confusable_classes_are_sorted_by_separation():
    result = pp.segment(make_stripe_image(0, 40, 50), channel_axis=0, n_classes=3, transform="none")
    pairs = confusable_classes(result)
    assert pairs[["label_a", "label_b"]].to_numpy().tolist() == [[2, 3], [1, 2], [1, 3]]
    assert 1 > pairs["probability"][0] >= pairs["probability"][1] >= pairs["probability"][2] >= 0
    assert pairs["separation"][1] == pytest.approx(4 * pairs["separation"][0], rel=0.1)
    assert pairs["separation"][0] == pytest.approx(np.hypot(10, 10) / (2 + 2), rel=0.1)


def test_single_class_has_no_confusable_pairs(result):
    assert confusable_classes(result.with_classes(1)).empty


@pytest.mark.parametrize("options", [{}, {"sigma": 2, "position_weight": 0.2}, {"preset": "paper"}])
def test_profiles_of_a_small_image_are_exact(scene, options):
    result = pp.segment(scene.image, **options)
    profiles = class_profiles(result)
    assert tuple(profiles.columns) == scene.image.channel_names
    assert profiles.index.tolist() == result.table()["label"].tolist()
    np.testing.assert_allclose(profiles, result.table().filter(like="mean_"))


def test_profiles_describe_the_image_that_a_model_is_applied_to():
    model = pp.segment(make_stripe_image(0, 40, 80), channel_axis=0, n_classes=3).model
    other_image = make_stripe_image(2, 41)
    other_image[0, :50] = np.nan
    profiles = class_profiles(model.apply(other_image, channel_axis=0))
    np.testing.assert_allclose(profiles, [[2, 2], [41, 41], [np.nan] * 2], atol=0.05)


def test_profiles_of_a_large_image_are_estimated_from_a_sample():
    result = pp.segment(pp.samples.huge((2000, 2000)), n_classes=4)
    exact_means = result.table().filter(like="mean_")
    np.testing.assert_allclose(class_profiles(result), exact_means, rtol=0.03)
    assert class_profiles(result.model.apply(pp.samples.huge())).notna().all(axis=None)


def test_profiles_and_pairs_exclude_the_background(result):
    foreground = result.without(2)
    expected_profiles = class_profiles(result).drop(index=2)
    pd.testing.assert_frame_equal(
        class_profiles(foreground), expected_profiles, check_index_type=False
    )
    expected_pairs = confusable_classes(result).query("label_a != 2 and label_b != 2")
    pd.testing.assert_frame_equal(
        confusable_classes(foreground), expected_pairs.reset_index(drop=True)
    )


def test_concentration_of_a_small_table_is_exact():
    points = np.random.default_rng(0).normal(size=(300, 4))
    distances = pdist(points)
    concentration = distance_concentration(pd.DataFrame(np.vstack([points, [np.nan] * 4])))
    expected_variance = distances.var() / distances.mean() ** 2
    assert concentration.relative_variance == pytest.approx(expected_variance)
    histogram = concentration.diagram
    assert histogram["cumulative"].iloc[-1] == pytest.approx(1)
    assert histogram["distance"] @ histogram["share"] == pytest.approx(distances.mean(), rel=0.01)


@pytest.mark.parametrize("dimensions", [10, 40])
def test_concentration_of_gaussian_points_matches_the_asymptotic_value(dimensions):
    points = da.random.default_rng(0).normal(size=(300_000, dimensions), chunks=(50_000, -1))
    concentration = distance_concentration(points)
    assert concentration.relative_variance == pytest.approx(1 / (2 * dimensions), rel=0.1)


def test_concentration_of_a_result_equals_that_of_its_pixels(scene, result):
    expected = distance_concentration(scene.image.data.reshape(6, -1).T)
    assert distance_concentration(result).relative_variance == expected.relative_variance


def test_concentration_rejects_identical_points():
    with pytest.raises(pp.InputError, match="no two valid points"):
        distance_concentration(np.ones((5, 2)))
