"""If complete pixels are scarce, missing channels are imputed and every pixel is labeled."""

import pickle

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.stats import multivariate_normal
from support.synthetic import compute_ari, compute_labels, make_region_image

import napari_pixelpeaks as pp
from napari_pixelpeaks.raster.imputation import (
    compute_unexplained_variance,
    impute_conditional_means,
)
from napari_pixelpeaks.raster.imputer import Imputer


def make_cloudy_image(channel_count=6, missing_fraction=0.3, noise=8):
    """Return a YXC image, a copy with independent NaN blobs in each channel, and the truth."""
    complete, truth = make_region_image(channels=channel_count, noise=noise, dtype=np.float32)
    white_noise = np.random.default_rng(1).standard_normal(complete.shape)
    field = ndimage.gaussian_filter(white_noise, 5, axes=(0, 1))
    is_missing = field > np.quantile(field, 1 - missing_fraction, axis=(0, 1))
    return complete, np.where(is_missing, np.nan, complete), truth


def make_random_imputer(rng, channel_count, factor_count, component_count):
    covariance_roots = rng.normal(size=(component_count, factor_count, factor_count))
    return Imputer(
        center=rng.normal(size=channel_count),
        scale=rng.uniform(1, 2, channel_count),
        value_range=np.outer([-1e9, 1e9], np.ones(channel_count)),
        is_integer_valued=False,
        loadings=rng.normal(size=(channel_count, factor_count)),
        noise_variances=rng.uniform(0.1, 1, channel_count),
        weights=rng.dirichlet(np.full(component_count, 5)),
        means=rng.normal(size=(component_count, factor_count)),
        covariances=covariance_roots @ covariance_roots.swapaxes(1, 2) + np.eye(factor_count),
    )


@given(st.integers(2, 9), st.integers(1, 4), st.integers(1, 5), st.integers(0, 99))
def test_imputed_values_equal_conditional_mean_of_mixture(
    channel_count, factor_count, component_count, seed
):
    rng = np.random.default_rng(seed)
    imputer = make_random_imputer(rng, channel_count, factor_count, component_count)
    rows = rng.normal(size=(8, channel_count))
    rows[:, 1:][rng.random((8, channel_count - 1)) < 0.5] = np.nan
    loadings = imputer.loadings * imputer.scale[:, None]
    means = imputer.center + imputer.means @ loadings.T
    noise_covariance = np.diag(imputer.noise_variances * imputer.scale**2)
    covariances = loadings @ imputer.covariances @ loadings.T + noise_covariance
    for row, actual in zip(rows, impute_conditional_means(imputer, rows), strict=True):
        is_observed, posteriors, conditional_means = ~np.isnan(row), [], []
        for weight, mean, covariance in zip(imputer.weights, means, covariances, strict=True):
            observed_covariance = covariance[np.ix_(is_observed, is_observed)]
            marginal = multivariate_normal(mean[is_observed], observed_covariance)
            posteriors.append(weight * marginal.pdf(row[is_observed]))
            coefficients = np.linalg.solve(observed_covariance, (row - mean)[is_observed])
            conditional_means.append(mean + covariance[:, is_observed] @ coefficients)
        expected = np.average(conditional_means, axis=0, weights=posteriors)
        np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_unexplained_variance_is_ratio_of_posterior_to_prior_trace():
    rng = np.random.default_rng(0)
    imputer = make_random_imputer(rng, channel_count=7, factor_count=3, component_count=1)
    is_missing = rng.random((40, 7)) < 0.6
    prior = imputer.covariances[0]
    fractions = compute_unexplained_variance(imputer, is_missing)
    for is_observed, actual in zip(~is_missing, fractions, strict=True):
        loadings = imputer.loadings[is_observed]
        covariance = loadings @ prior @ loadings.T + np.diag(imputer.noise_variances[is_observed])
        posterior = prior - prior @ loadings.T @ np.linalg.solve(covariance, loadings @ prior)
        assert actual == pytest.approx(posterior.trace() / prior.trace())


@pytest.mark.parametrize(("channel_count", "missing_fraction"), [(4, 0.3), (12, 0.1), (36, 0.3)])
def test_missing_values_preserve_labels_and_add_no_class(channel_count, missing_fraction):
    complete, incomplete, _ = make_cloudy_image(channel_count, missing_fraction, noise=20)
    result = pp.segment(incomplete, channel_axis=-1)
    labels, expected = result.labels.compute(), compute_labels(complete)
    has_data = np.isfinite(incomplete).any(axis=-1)
    assert np.array_equal(labels > 0, has_data)
    assert compute_ari(labels[has_data], expected[has_data]) > 0.9
    assert result.n_classes == expected.max()
    assert any("labelled from those that it has" in note for note in result.notes)


def test_incomplete_border_is_excluded_with_a_note():
    image, _, _ = make_cloudy_image()
    image[:, :8, 2] = np.nan
    result = pp.segment(image, channel_axis=-1)
    assert np.array_equal(result.labels.compute() > 0, np.isfinite(image).all(axis=-1))
    assert "6% of the pixels of array lack some channels. They are left out." in result.notes


@pytest.mark.parametrize(("dtype", "nodata"), [("u2", 0), ("i2", -9999), ("f8", -1)])
def test_nodata_value_is_imputed_like_nan(dtype, nodata):
    _, incomplete, _ = make_cloudy_image()
    with_nodata = np.nan_to_num(incomplete, nan=nodata).astype(dtype)
    assert np.array_equal(compute_labels(with_nodata, nodata=nodata), compute_labels(incomplete))


@pytest.mark.parametrize("options", [{}, {"sigma": 1, "block": 2}, {"fit_pixels": 5000}], ids=str)
def test_imputation_ignores_chunks_and_does_not_modify_input(options):
    _, incomplete, _ = make_cloudy_image(noise=25)
    original = incomplete.copy()
    result = pp.segment(da.from_array(incomplete, (37, 50, 2)), channel_axis=-1, **options)
    labels = pickle.loads(pickle.dumps(result.labels)).compute()
    assert np.array_equal(labels, compute_labels(incomplete, **options))
    assert np.array_equal(incomplete, original, equal_nan=True)


def test_masked_pixels_do_not_affect_imputation():
    _, incomplete, _ = make_cloudy_image()
    mask, corrupted = np.ones(incomplete.shape[:2], bool), incomplete.copy()
    mask[:30], corrupted[:30] = False, 1e6
    labels = compute_labels(incomplete, mask=mask)
    assert np.array_equal(labels, compute_labels(corrupted, mask=mask))
    assert not labels[:30].any()


def test_imputation_is_independent_of_normalization():
    _, incomplete, _ = make_cloudy_image()
    preprocessing = pp.segment(incomplete, channel_axis=-1).image.preprocessing
    assert preprocessing.imputer is not None
    assert preprocessing.normalization is None


def test_model_of_complete_image_accepts_incomplete_image():
    complete, incomplete, truth = make_cloudy_image()
    model = pp.segment(complete, channel_axis=-1).model
    assert compute_ari(model.apply(incomplete, channel_axis=-1).labels, truth) > 0.95
    assert model.updated(incomplete, channel_axis=-1).n_classes == model.n_classes


def test_saved_model_reproduces_labels(tmp_path):
    _, incomplete, _ = make_cloudy_image(noise=30)
    result = pp.segment(incomplete, channel_axis=-1)
    model = pp.load_model(result.model.save(tmp_path / "model.json"))
    labels = model.apply(incomplete, channel_axis=-1).labels.compute()
    assert np.array_equal(labels, result.labels.compute())


def test_saved_model_reproduces_labels_of_a_crop(tmp_path):
    _, incomplete, _ = make_cloudy_image(noise=30)
    result = pp.segment(incomplete, channel_axis=-1, denoise="off")
    model = pp.load_model(result.model.save(tmp_path / "model.json"))
    expected = result.labels.compute()[:40, :50]
    for as_is in (False, True):
        crop_result = model.apply(incomplete[:40, :50], channel_axis=-1, as_is=as_is)
        assert np.array_equal(crop_result.labels.compute(), expected)


def test_saved_fallback_imputer_handles_entirely_missing_channel(tmp_path):
    image, _, truth = make_cloudy_image()
    model = pp.load_model(pp.segment(image, channel_axis=-1).model.save(tmp_path / "model.json"))
    image[..., 2] = np.nan
    assert compute_ari(model.apply(image, channel_axis=-1).labels, truth) > 0.95


def test_confidence_decreases_with_each_missing_channel():
    _, incomplete, _ = make_cloudy_image()
    confidence = pp.segment(incomplete, channel_axis=-1).confidence.compute()
    missing_counts = np.isnan(incomplete).sum(axis=-1)
    mean_confidences = [confidence[missing_counts == count].mean() for count in range(5)]
    assert (np.diff(mean_confidences) < -0.1).all()


def test_darker_image_is_imputed_and_normalized():
    _, incomplete, _ = make_cloudy_image()
    result = pp.segment(incomplete, channel_axis=-1, levelling=True)
    dark_result = result.model.apply(incomplete * 0.5, channel_axis=-1)
    assert np.mean(np.asarray(dark_result.labels) == np.asarray(result.labels)) > 0.98


def test_table_means_exclude_imputed_values():
    _, incomplete, _ = make_cloudy_image(noise=30)
    result = pp.segment(incomplete, channel_axis=-1)
    labels = result.labels.compute()
    expected = [np.nanmean(incomplete[labels == style.code], axis=0) for style in result.classes]
    np.testing.assert_allclose(result.table().filter(like="channel"), expected, rtol=1e-4)


def test_cloudy_time_series_recovers_land_cover(data):
    directory = data / "studies" / "slovenia"
    labels = pp.segment(directory / "ndvi_2017.tif").labels.compute()
    truth = np.asarray(pp.open_image(directory / "land_cover.tif").data[:, :]).reshape(labels.shape)
    has_truth = truth > 0
    majority_counts = [
        np.bincount(truth[has_truth & (labels == code)]).max()
        for code in np.unique(labels[has_truth])
    ]
    assert labels.all()
    assert sum(majority_counts) / has_truth.sum() > 0.85, "forest alone has a purity of 0.76"
