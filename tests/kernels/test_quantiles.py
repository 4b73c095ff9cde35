"""Nearest-rank quantiles against NumPy."""

import numpy as np
import pytest

from napari_pixelpeaks.kernels.quantiles import compute_quantiles


@pytest.mark.parametrize("column_count", [1, 2, 101, 1000])
def test_quantiles_match_numpy(column_count):
    values = np.random.default_rng(0).normal(size=(3, column_count))
    levels = 0, 0.01, 0.5, 0.99, 1
    expected = np.quantile(values, levels, axis=1, method="nearest")
    np.testing.assert_array_equal(compute_quantiles(values, *levels), expected)
