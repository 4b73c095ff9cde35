"""Posterior inference of a pixel's missing channels from its observed ones, under an `Imputer`.

For each mixture component, the posterior of the latent factors is Gaussian. Its precision depends
only on which channels are observed, so its Cholesky factor ``L`` is reused while consecutive rows
have the same missing channels, as neighboring pixels usually do. In the kernels, components lie
along the last axis so that the inner loops vectorize.
"""

import functools
from typing import NamedTuple

import numpy as np

from napari_pixelpeaks.kernels.jit import compile_kernel, inline_kernel
from napari_pixelpeaks.raster.imputer import Imputer

_MAX_Z_SCORE = 1e3
"""Standardized values are clipped to this. Larger ones add no information, and their squares could
overflow."""
_MAX_LOG_ODDS_DEFICIT = 12.0
"""A component whose log posterior is this far below the highest gets a responsibility of 0."""


def impute_conditional_means(imputer: Imputer, rows: np.ndarray) -> np.ndarray:
    """Return (pixels, channels) `rows` with each NaN replaced by its conditional mean."""
    z_scores = (rows - imputer.center) / imputer.scale
    z_scores = z_scores.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE).copy("C")
    no_variates, no_components = np.empty((0, 0)), np.empty(0, np.int64)
    _impute_rows(z_scores, *_compute_canonical_form(imputer), no_variates, no_components)
    estimates = (z_scores * imputer.scale + imputer.center).clip(*imputer.value_range)
    if imputer.is_integer_valued:
        estimates = estimates.round()
    return np.where(np.isnan(rows), estimates, rows)


def sample_missing_values(
    imputer: Imputer, z_scores: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw each NaN of the standardized (pixels, channels) `z_scores` from its posterior.

    Returns the completed rows, and the index of the mixture component drawn for each row.
    """
    row_count, factor_count = len(z_scores), imputer.means.shape[1]
    variates = np.hstack(
        [rng.random((row_count, 1)), rng.standard_normal((row_count, factor_count))]
    )
    completed, component_indices = z_scores.copy(), np.zeros(row_count, np.int64)
    _impute_rows(completed, *_compute_canonical_form(imputer), variates, component_indices)
    noise = rng.standard_normal(z_scores.shape, np.float32) * np.sqrt(imputer.noise_variances)
    return completed + noise * np.isnan(z_scores), component_indices


def compute_unexplained_variance(imputer: Imputer, is_missing: np.ndarray) -> np.ndarray:
    """Return the fraction of the factors' variance that each row's observed channels leave.

    `is_missing` is a boolean (pixels, channels) array. The mixture is collapsed to one Gaussian by
    moment matching, so the result does not depend on pixel values, and favors no class.
    """
    offsets = imputer.means - np.einsum("k,ki->i", imputer.weights, imputer.means)
    second_moments = imputer.covariances + offsets[:, :, None] * offsets[:, None]
    total_covariance = np.einsum("k,kij->ij", imputer.weights, second_moments)
    precision = np.linalg.inv(total_covariance)[..., None].copy()
    canonical_form = _compute_canonical_form(imputer)
    posterior_variances = _compute_posterior_variances(
        np.ascontiguousarray(~is_missing),
        canonical_form.loadings,
        canonical_form.weighted_loadings,
        precision,
    )
    return (posterior_variances / total_covariance.trace()).clip(max=1)


class _CanonicalForm(NamedTuple):
    """An `Imputer` in information form, as contiguous arrays in the order of `_impute_rows`."""

    loadings: np.ndarray
    """(channels, factors)."""
    weighted_loadings: np.ndarray
    """(channels, factors): the loadings divided by the noise variance of their channel."""
    precisions: np.ndarray
    """(factors, factors, components): the inverse covariances."""
    information_vectors: np.ndarray
    """(factors, components): the product of each precision and mean."""
    log_priors: np.ndarray
    """(components,): the log weights plus the Gaussians' log normalizing constants."""


@functools.lru_cache(maxsize=4)
def _compute_canonical_form(imputer: Imputer) -> _CanonicalForm:
    precisions = np.linalg.inv(imputer.covariances)
    information_vectors = np.einsum("kij,kj->ki", precisions, imputer.means)
    log_determinants = np.linalg.slogdet(imputer.covariances).logabsdet
    squared_norms = (information_vectors * imputer.means).sum(axis=1)
    log_priors = np.log(imputer.weights) - (log_determinants + squared_norms) / 2
    weighted_loadings = imputer.loadings / imputer.noise_variances[:, None]
    arrays = imputer.loadings, weighted_loadings, precisions.T, information_vectors.T, log_priors
    return _CanonicalForm._make(map(np.ascontiguousarray, arrays))


@compile_kernel
def _impute_rows(
    z_scores: np.ndarray,
    loadings: np.ndarray,
    weighted_loadings: np.ndarray,
    precisions: np.ndarray,
    information_vectors: np.ndarray,
    log_priors: np.ndarray,
    variates: np.ndarray,
    component_indices: np.ndarray,
) -> None:
    """Replace each NaN of `z_scores` in place by its posterior mean, or by a posterior sample.

    It samples unless `variates` is empty. Each row of `variates` then holds one uniform variate
    and one normal variate per factor, and the drawn component is written to `component_indices`.
    """
    channel_count = len(loadings)
    factor_count, component_count = information_vectors.shape
    is_observed = np.zeros(channel_count, np.bool_)
    evidence, factors = np.empty(factor_count), np.empty(factor_count)
    cholesky, whitened_means = np.empty_like(precisions), np.empty_like(information_vectors)
    log_offsets, responsibilities = np.empty(component_count), np.empty(component_count)
    for row in range(len(z_scores)):
        has_pattern_changed = row == 0
        evidence[:] = 0
        for channel in range(channel_count):
            value = z_scores[row, channel]
            has_pattern_changed |= is_observed[channel] == np.isnan(value)
            is_observed[channel] = not np.isnan(value)
            if is_observed[channel]:
                for i in range(factor_count):
                    evidence[i] += weighted_loadings[channel, i] * value
        if has_pattern_changed:
            _factorize_posterior_precisions(
                is_observed,
                loadings,
                weighted_loadings,
                precisions,
                log_priors,
                cholesky,
                log_offsets,
            )
        _compute_responsibilities(
            evidence, information_vectors, cholesky, log_offsets, whitened_means, responsibilities
        )
        if len(variates):
            component_indices[row] = _sample_posterior(
                variates[row], whitened_means, responsibilities
            )
        _compute_mean_factors(cholesky, whitened_means, responsibilities, factors)
        for channel in range(channel_count):
            if not is_observed[channel]:
                estimate = 0.0
                for i in range(factor_count):
                    estimate += loadings[channel, i] * factors[i]
                z_scores[row, channel] = estimate


@compile_kernel
def _compute_posterior_variances(
    is_observed: np.ndarray,
    loadings: np.ndarray,
    weighted_loadings: np.ndarray,
    precision: np.ndarray,
) -> np.ndarray:
    """Return the trace of each row's posterior covariance, under a single Gaussian prior.

    The trace equals the squared Frobenius norm of the inverse of ``L``, whose columns are found
    one at a time by forward substitution.
    """
    factor_count = len(precision)
    variances, cholesky = np.zeros(len(is_observed)), np.empty_like(precision)
    inverse_column, unused = np.empty(factor_count), np.zeros(1)
    for row, pattern in enumerate(is_observed):
        if row and np.array_equal(pattern, is_observed[row - 1]):
            variances[row] = variances[row - 1]
            continue
        _factorize_posterior_precisions(
            pattern, loadings, weighted_loadings, precision, unused, cholesky, unused
        )
        for column in range(factor_count):
            for i in range(column, factor_count):
                residual = 1.0 if i == column else 0.0
                for j in range(column, i):
                    residual -= cholesky[i, j, 0] * inverse_column[j]
                inverse_column[i] = residual * cholesky[i, i, 0]
                variances[row] += inverse_column[i] ** 2
    return variances


@inline_kernel
def _factorize_posterior_precisions(
    is_observed: np.ndarray,
    loadings: np.ndarray,
    weighted_loadings: np.ndarray,
    precisions: np.ndarray,
    log_priors: np.ndarray,
    cholesky: np.ndarray,
    log_offsets: np.ndarray,
) -> None:
    """Write each component's ``L`` to `cholesky`, with its diagonal stored as reciprocals.

    `log_offsets` receives the term of each log posterior that is independent of pixel values.
    """
    factor_count, _, component_count = cholesky.shape
    data_precision = np.zeros((factor_count, factor_count))
    for channel in range(len(is_observed)):
        if is_observed[channel]:
            for i in range(factor_count):
                weight = weighted_loadings[channel, i]
                for j in range(factor_count):
                    data_precision[i, j] += weight * loadings[channel, j]
    inverse_determinants, residuals = np.ones(component_count), np.empty(component_count)
    for i in range(factor_count):
        for j in range(i + 1):
            for k in range(component_count):
                residuals[k] = precisions[i, j, k] + data_precision[i, j]
            for m in range(j):
                for k in range(component_count):
                    residuals[k] -= cholesky[i, m, k] * cholesky[j, m, k]
            if j < i:
                for k in range(component_count):
                    cholesky[i, j, k] = residuals[k] * cholesky[j, j, k]
        for k in range(component_count):
            cholesky[i, i, k] = 1 / np.sqrt(residuals[k])
            inverse_determinants[k] *= cholesky[i, i, k]
    for k in range(component_count):
        log_offsets[k] = log_priors[k] + np.log(inverse_determinants[k])


@inline_kernel
def _compute_responsibilities(
    evidence: np.ndarray,
    information_vectors: np.ndarray,
    cholesky: np.ndarray,
    log_offsets: np.ndarray,
    whitened_means: np.ndarray,
    responsibilities: np.ndarray,
) -> None:
    """Write the posterior probability of each component to `responsibilities`.

    It is the softmax of log posteriors that follow from `whitened_means`, which receives the
    solution of ``L @ x = evidence + information_vector`` by forward substitution.
    """
    factor_count, component_count = information_vectors.shape
    for k in range(component_count):
        responsibilities[k] = log_offsets[k]
    for i in range(factor_count):
        for k in range(component_count):
            whitened_means[i, k] = evidence[i] + information_vectors[i, k]
        for j in range(i):
            for k in range(component_count):
                whitened_means[i, k] -= cholesky[i, j, k] * whitened_means[j, k]
        for k in range(component_count):
            whitened_means[i, k] *= cholesky[i, i, k]
            responsibilities[k] += whitened_means[i, k] ** 2 / 2
    max_log_posterior = responsibilities.max()
    for k in range(component_count):
        if responsibilities[k] > max_log_posterior - _MAX_LOG_ODDS_DEFICIT:
            responsibilities[k] = np.exp(responsibilities[k] - max_log_posterior)
        else:
            responsibilities[k] = 0
    total = responsibilities.sum()
    for k in range(component_count):
        responsibilities[k] /= total


@inline_kernel
def _sample_posterior(
    variates: np.ndarray, whitened_means: np.ndarray, responsibilities: np.ndarray
) -> int:
    """Draw a component by inverse transform sampling with ``variates[0]``, and return its index.

    `responsibilities` becomes one-hot, and the normal ``variates[1:]`` are added to the component's
    whitened mean, so that `_compute_mean_factors` yields a sample.
    """
    component, cumulative_probability = 0, responsibilities[0]
    while cumulative_probability <= variates[0] and component < len(responsibilities) - 1:
        component += 1
        cumulative_probability += responsibilities[component]
    responsibilities[:] = 0
    responsibilities[component] = 1
    for i in range(len(whitened_means)):
        whitened_means[i, component] += variates[1 + i]
    return component


@inline_kernel
def _compute_mean_factors(
    cholesky: np.ndarray,
    whitened_means: np.ndarray,
    responsibilities: np.ndarray,
    mean_factors: np.ndarray,
) -> None:
    """Write the responsibility-weighted mean of the components' factors to `mean_factors`.

    Each component's factors are found by back substitution, which overwrites `whitened_means`.
    """
    mean_factors[:] = 0
    for k in range(len(responsibilities)):
        if responsibilities[k]:
            for i in range(len(whitened_means) - 1, -1, -1):
                factor = whitened_means[i, k] * cholesky[i, i, k]
                mean_factors[i] += responsibilities[k] * factor
                for j in range(i):
                    whitened_means[j, k] -= cholesky[i, j, k] * factor
