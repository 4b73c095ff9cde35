"""Nearest-rank quantiles of the rows of a matrix. Each is a value that occurs in its row."""

import numpy as np


def compute_quantiles(values: np.ndarray, *levels: float) -> np.ndarray:
    """Return the (len(levels), row_count) quantiles of ``values``, for ``levels`` from 0 to 1.

    `np.quantile` takes several times as long as the sort that this uses.
    """
    return get_sorted_quantiles(np.sort(values), *levels)


def get_sorted_quantiles(sorted_values: np.ndarray, *levels: float) -> np.ndarray:
    """Return `compute_quantiles` of rows that are already sorted."""
    ranks = np.round(np.multiply(levels, sorted_values.shape[1] - 1)).astype(int)
    return sorted_values.T[ranks]
