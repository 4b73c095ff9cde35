"""Estimate accuracies and areas from a stratified random sample, with confidence intervals.

These are the estimators of Olofsson et al. (2014), Remote Sensing of Environment 148, 42–57. The
strata are the classes of the map. Equation numbers refer to that paper.
"""

from typing import NamedTuple, Self

import numpy as np

_Z_SCORE_95_PERCENT = 1.96


class IntervalEstimate(NamedTuple):
    """An estimate with its uncertainty. Both are scalars, or both have one value for each class."""

    value: np.ndarray
    margin: np.ndarray
    """Half the width of the 95% confidence interval."""

    @classmethod
    def from_variance(cls, value: np.ndarray, variance: np.ndarray) -> Self:
        """Derive the margin from the normal approximation."""
        return cls(value, _Z_SCORE_95_PERCENT * np.sqrt(variance))


class StratifiedEstimates(NamedTuple):
    """The area-weighted accuracies of a map, and its class areas adjusted for its errors."""

    overall_accuracy: IntervalEstimate
    users_accuracy: IntervalEstimate
    producers_accuracy: IntervalEstimate
    areas: IntervalEstimate


def compute_stratified_estimates(
    confusion_matrix: np.ndarray, mapped_areas: np.ndarray
) -> StratifiedEstimates:
    """Estimate accuracies and areas from sample counts.

    ``confusion_matrix`` is square, with a row for each mapped class and a column for each reference
    class. The errors in a class with no sample are unknown, so it keeps its entry of
    ``mapped_areas``, with a margin of NaN. A class with one sample has no variance estimate, so
    every margin that depends on it is NaN.
    """
    sample_counts = confusion_matrix.sum(axis=1, keepdims=True)
    is_sampled = sample_counts[:, 0] > 0
    nan_if_unsampled = np.where(is_sampled, 0, np.nan)

    proportions = confusion_matrix / sample_counts.clip(1)
    degrees_of_freedom = np.where(sample_counts, sample_counts - 1, 1)
    proportion_variances = divide_or_nan(proportions * (1 - proportions), degrees_of_freedom)
    cell_areas = mapped_areas[:, None] * proportions
    cell_variances = mapped_areas[:, None] ** 2 * proportion_variances
    correct_areas, correct_variances = np.diag(cell_areas), np.diag(cell_variances)
    reference_areas = cell_areas.sum(axis=0)  # Eq. 9
    reference_variances = cell_variances.sum(axis=0)  # Eq. 10
    total_area = reference_areas.sum()

    producers_accuracy = divide_or_nan(correct_areas, reference_areas)  # Eq. 3
    omission_variances = reference_variances - correct_variances
    correct_terms = (1 - producers_accuracy) ** 2 * correct_variances
    omission_terms = producers_accuracy**2 * omission_variances
    return StratifiedEstimates(
        overall_accuracy=IntervalEstimate.from_variance(
            correct_areas.sum() / total_area,
            correct_variances.sum() / total_area**2,  # Eq. 5
        ),
        users_accuracy=IntervalEstimate.from_variance(
            np.diag(proportions) + nan_if_unsampled,
            np.diag(proportion_variances) + nan_if_unsampled,  # Eq. 6
        ),
        producers_accuracy=IntervalEstimate.from_variance(
            producers_accuracy,
            divide_or_nan(correct_terms + omission_terms, reference_areas**2),  # Eq. 7
        ),
        areas=IntervalEstimate.from_variance(
            reference_areas + np.where(is_sampled, 0, mapped_areas),
            reference_variances + np.where(mapped_areas, nan_if_unsampled, 0),
        ),
    )


def divide_or_nan(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Return the quotient, with NaN and no warning where ``denominator`` is 0."""
    return numerator / np.where(denominator, denominator, np.nan)
