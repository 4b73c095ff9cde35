"""The Gaussian mixture's prediction kernels against SciPy."""

import copy

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from napari_pixelpeaks.clustering.gaussian_mixture import GaussianMixture
from napari_pixelpeaks.clustering.splits import NO_SPLITS, HyperplaneSplits
from napari_pixelpeaks.kernels.buffers import to_padded_points

POINT_COUNT = 100


def make_random_covariances(rng, gaussian_count, dimension_count, correlated_count):
    """Return covariances that are diagonal outside their first ``correlated_count`` dimensions."""
    factors = np.zeros((gaussian_count, dimension_count, dimension_count))
    block_shape = (gaussian_count, correlated_count, correlated_count)
    factors[:, :correlated_count, :correlated_count] = rng.normal(0, 0.4, block_shape)
    variances = rng.uniform(0.5, 2, (gaussian_count, dimension_count, 1))
    return factors @ factors.mT + np.eye(dimension_count) * variances


@pytest.mark.parametrize(
    ("dimension_count", "correlated_count"), [(3, 3), (11, 6), (11, 11), (5, 0)]
)
@settings(max_examples=60)
@given(gaussian_count=st.integers(1, 12), seed=st.integers(0, 2**32 - 1))
def test_labels_and_confidence_match_scipy(dimension_count, correlated_count, gaussian_count, seed):
    rng = np.random.default_rng(seed)
    means = rng.standard_normal((gaussian_count, dimension_count))
    weights = rng.uniform(0.1, 1, gaussian_count)
    covariances = make_random_covariances(rng, gaussian_count, dimension_count, correlated_count)
    stored_covariances = covariances if correlated_count else covariances.diagonal(0, 1, 2)
    # The first hyperplane splits cluster 1, and the second splits the cluster that this creates.
    normals = rng.standard_normal((2, dimension_count), np.float32)
    split_ids = np.array([[1, gaussian_count + 1], [gaussian_count + 1, gaussian_count + 2]])
    splits = HyperplaneSplits(normals, np.zeros(2, np.float32), split_ids)
    cluster_ids = np.arange(1, gaussian_count + 1)
    mixture = GaussianMixture(means, stored_covariances, weights, cluster_ids, splits)
    cluster_labels = rng.integers(1, 4, gaussian_count + 2)
    values = rng.standard_normal((dimension_count, POINT_COUNT), np.float32)
    points = to_padded_points(values)

    predict_labels = mixture.make_predict_function(cluster_labels)
    labels = predict_labels(points)
    confidence = mixture.predict_confidence(cluster_labels, predict_labels, points)
    unsplit_ids = copy.replace(mixture, splits=NO_SPLITS).predict_clusters(points)

    log_densities = np.array(
        [
            stats.multivariate_normal(mean, covariance).logpdf(values.T) + np.log(weight)
            for mean, covariance, weight in zip(means, covariances, weights, strict=True)
        ]
    )
    padding_count = points.shape[1] - POINT_COUNT
    expected_ids = np.pad(log_densities.argmax(axis=0) + 1, (0, padding_count))
    np.testing.assert_equal(unsplit_ids, expected_ids)

    # A split cluster has its parent's score, less a penalty on the wrong side of the hyperplane.
    scores = np.vstack([log_densities, log_densities[[0, 0]]])
    first_margin, second_margin = normals @ values / 2
    scores[[0, -2, -1]] -= np.array([first_margin, -first_margin, -first_margin]).clip(min=0)
    scores[[-2, -1]] -= np.array([second_margin, -second_margin]).clip(min=0)
    is_predicted = cluster_labels[:, None] == labels[:POINT_COUNT]
    predicted_score = np.max(scores, axis=0, where=is_predicted, initial=-np.inf)
    runner_up_score = np.max(scores, axis=0, where=~is_predicted, initial=-np.inf)
    assert (predicted_score > runner_up_score - 1e-3).all()
    assert not labels[POINT_COUNT:].any()
    expected_confidence = 1 - np.exp(runner_up_score - predicted_score)
    median_error = np.median(confidence[:POINT_COUNT] - expected_confidence)
    np.testing.assert_allclose(median_error, 0, atol=1e-3)
