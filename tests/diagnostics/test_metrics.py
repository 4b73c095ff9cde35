"""The scores of `compare`, checked against scikit-learn and exact arithmetic."""

from fractions import Fraction

import dask.array as da
import numpy as np
import pandas as pd
import PIL.Image
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

import napari_pixelpeaks as pp
from napari_pixelpeaks.diagnostics import Comparison, compare


@pytest.fixture(scope="module")
def scene():
    return pp.samples.landscape((300, 400))


@pytest.fixture(scope="module")
def result(scene):
    return pp.segment(scene.image, n_classes=5)


@given(seed=st.integers(0, 99), chunk_size=st.integers(7, 40), label_count=st.integers(1, 9))
def test_scores_match_scikit_learn(seed, chunk_size, label_count):
    rng = np.random.default_rng(seed)
    truth = rng.integers(0, 5, (30, 40))
    is_correct = rng.random(truth.shape) < 0.5
    labels = np.where(is_correct, truth, rng.integers(0, label_count, truth.shape))
    comparison = compare(da.from_array(labels * 1000, chunk_size), da.from_array(truth, 13))
    reference, predicted = truth[truth > 0], labels[truth > 0]
    expected_matrix = metrics.cluster.contingency_matrix(predicted, reference)
    np.testing.assert_array_equal(comparison.intersections, expected_matrix)
    assert comparison.ari == pytest.approx(metrics.adjusted_rand_score(reference, predicted))
    *expected_scores, _ = metrics.precision_recall_fscore_support(
        reference, predicted, labels=range(1, 5), average="weighted"
    )
    scores = [comparison.precision, comparison.recall, comparison.f1]
    assert scores == pytest.approx(expected_scores)


def test_numbering_is_ignored_and_label_zero_counts_as_a_miss():
    comparison = compare([7, 7, 5, 0, 0, 0, 9], [1, 1, 1, 2, 2, 2, 0])
    assert comparison.per_class["label"].tolist() == [7, 0]
    assert comparison.per_class["recall"].tolist() == [2 / 3, 0]
    assert comparison.purity == 0.5


def test_negative_and_uint64_values_are_preserved():
    labels = np.array([2**64 - 1, 2**63, 1], np.uint64)
    intersections = compare(labels, np.array([-3, 4, 4])).intersections
    assert intersections.index.tolist() == [1, 2**63, 2**64 - 1]
    assert intersections.columns.tolist() == [-3, 4]
    assert intersections.to_numpy().tolist() == [[0, 1], [0, 1], [1, 0]]


def test_ari_is_exact_for_trillions_of_pixels():
    scale = 10**12
    comparison = Comparison(pd.DataFrame([[3 * scale, scale], [scale, 3 * scale]], [1, 2]))
    joint_pairs, marginal_pairs, total_pairs = (
        Fraction(sum(size * scale * (size * scale - 1) for size in sizes), 2)
        for sizes in ([3, 1, 1, 3], [4, 4], [8])
    )
    chance_pairs = marginal_pairs**2 / total_pairs
    assert comparison.ari == float((joint_pairs - chance_pairs) / (marginal_pairs - chance_pairs))


def test_truth_is_read_from_files_layers_and_float_arrays(scene, result, tmp_path):
    from napari.layers import Labels

    truth = scene.truth.copy()
    truth[:20] = 0
    tifffile.imwrite(tmp_path / "truth.tif", truth)
    palette_image = PIL.Image.fromarray(truth)
    palette_image.putpalette(bytes(range(90)))
    palette_image.save(tmp_path / "truth.png")
    expected = compare(result.labels.compute(), truth).intersections
    assert expected.to_numpy().sum() == np.count_nonzero(truth)
    truth_with_nan = np.where(truth, truth, np.nan)
    for source in (tmp_path / "truth.tif", tmp_path / "truth.png", Labels(truth), truth_with_nan):
        pd.testing.assert_frame_equal(compare(result, source).intersections, expected)
    assert compare(result.save(tmp_path / "classes.tif"), result).ari == 1


@pytest.mark.parametrize(
    ("truth", "message"),
    [
        (np.ones((300, 401), int), r"of shape \(300, 400\)"),
        (np.ones((300, 400, 3), int), "an integer array"),
        (np.zeros((300, 400), int), "0 or no data everywhere"),
        (np.full((300, 400), 0.5), "holds 0.5"),
    ],
)
def test_invalid_truth_is_rejected(result, truth, message):
    with pytest.raises(pp.InputError, match=message):
        compare(result, truth)


def test_maps_of_object_ids_are_rejected():
    with pytest.raises(pp.InputError, match="not of objects"):
        compare(np.arange(9000), np.arange(9000))
