"""Fitting an `Imputer` to (pixels, channels) rows in which NaN marks a missing value."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from napari_pixelpeaks.kernels.blas import limit_blas_threads
from napari_pixelpeaks.raster.imputation import sample_missing_values
from napari_pixelpeaks.raster.imputer import Imputer

_MAX_FACTOR_COUNT = 12
_MAX_COMPONENT_COUNT = 16
_SINGLE_GAUSSIAN_ITERATIONS = 8
"""The first EM iterations use one component, to find the factors."""
_MIXTURE_ITERATIONS = 16
_VARIANCE_FLOOR = 1e-4
"""Added to each variance of the standardized model, to keep it positive definite."""
_WINSORIZED_FRACTION = 0.002
"""The fraction of a channel's values that is clipped at each tail, so outliers set no scale."""
_MAX_MAGNITUDE = 1e150
"""The square of a larger value might overflow float64."""


def fit_imputer(rows: np.ndarray, seed: int) -> Imputer:
    """Fit by stochastic EM, which resamples the missing values and so preserves their variance."""
    z_scores, statistics = _standardize_rows(rows)
    completed, component_indices = np.nan_to_num(z_scores), np.zeros(len(rows), int)
    rng = np.random.default_rng([seed, 3])
    with limit_blas_threads():
        for iteration in range(_SINGLE_GAUSSIAN_ITERATIONS + _MIXTURE_ITERATIONS):
            if iteration == _SINGLE_GAUSSIAN_ITERATIONS:
                component_indices = _initialize_components(completed, rng)
            imputer = _estimate_parameters(completed, component_indices, statistics)
            completed, component_indices = sample_missing_values(imputer, z_scores, rng)
    return imputer


def fit_single_gaussian_imputer(rows: np.ndarray) -> Imputer:
    """Fit a one-component fallback imputer to `rows` without missing values, in closed form."""
    z_scores, statistics = _standardize_rows(rows)
    with limit_blas_threads():
        imputer = _estimate_parameters(z_scores, np.zeros(len(rows), int), statistics)
    return replace(imputer, is_fallback=True)


class _ChannelStatistics(NamedTuple):
    """The fields of `Imputer` that EM does not change."""

    center: np.ndarray
    scale: np.ndarray
    value_range: np.ndarray
    is_integer_valued: bool


def _standardize_rows(rows: np.ndarray) -> tuple[np.ndarray, _ChannelStatistics]:
    """Return the z-scores of the winsorized `rows`, and the statistics of each channel."""
    rows = rows.clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE)
    sorted_rows = np.sort(rows, axis=0)  # NaN sorts last.
    last_ranks = np.count_nonzero(~np.isnan(rows), axis=0) - 1

    def get_trimmed_range(tail_counts: np.ndarray) -> np.ndarray:
        ranks = np.array([tail_counts, last_ranks - tail_counts])
        return np.take_along_axis(sorted_rows, ranks, axis=0)

    winsorized = rows.clip(*get_trimmed_range((_WINSORIZED_FRACTION * last_ranks).astype(int)))
    center, scale = np.nanmean(winsorized, axis=0), np.nanstd(winsorized, axis=0)
    scale[scale == 0] = 1
    statistics = _ChannelStatistics(
        center,
        scale,
        value_range=get_trimmed_range(np.zeros_like(last_ranks)),
        is_integer_valued=not (rows > np.floor(rows)).any(),
    )
    return (winsorized - center) / scale, statistics


def _initialize_components(z_scores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Choose centers by k-means++ seeding, and return the index of each row's nearest one."""
    squared_distances = [np.full(len(z_scores), 1e30)]  # Makes the first draw uniform.
    for _ in range(_MAX_COMPONENT_COUNT):
        weights = np.min(squared_distances, axis=0) + _VARIANCE_FLOOR
        center = z_scores[rng.choice(len(z_scores), p=weights / weights.sum())]
        squared_distances.append(((z_scores - center) ** 2).sum(axis=1))
    return np.argmin(squared_distances[1:], axis=0)


def _estimate_parameters(
    z_scores: np.ndarray, component_indices: np.ndarray, statistics: _ChannelStatistics
) -> Imputer:
    """Run the M-step on complete rows: PCA for the loadings, then each component's moments."""
    row_count = len(z_scores)
    eigenvalues, eigenvectors = np.linalg.eigh(z_scores.T @ z_scores / row_count)
    loadings = eigenvectors[:, -_MAX_FACTOR_COUNT:]
    # A channel's noise is the mean of the discarded eigenvalues, weighted by its squared loadings.
    discarded_weights = eigenvectors[:, :-_MAX_FACTOR_COUNT] ** 2
    discarded_variances = discarded_weights @ eigenvalues[:-_MAX_FACTOR_COUNT].clip(min=0)
    noise_variances = discarded_variances / discarded_weights.sum(axis=1).clip(min=1e-9)

    factors = z_scores @ loadings
    groups = [factors[component_indices == index] for index in np.unique(component_indices)]
    counts = np.array([len(group) for group in groups])
    means = np.array([group.mean(axis=0) for group in groups])
    scatter_matrices = np.array(
        [(group - mean).T @ (group - mean) for group, mean in zip(groups, means, strict=True)]
    )
    # Shrink toward the pooled covariance by one pseudo-observation per factor, so none collapses.
    factor_count = loadings.shape[1]
    pooled_covariance = scatter_matrices.sum(axis=0) / row_count
    covariances = scatter_matrices + factor_count * pooled_covariance
    covariances /= (counts + factor_count)[:, None, None]
    covariances += _VARIANCE_FLOOR * np.eye(factor_count)
    return Imputer(
        **statistics._asdict(),
        loadings=loadings,
        noise_variances=noise_variances + _VARIANCE_FLOOR,
        weights=counts / row_count,
        means=means,
        covariances=covariances,
    )
