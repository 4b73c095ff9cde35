"""SIMD operations against NumPy."""

import numba
import numpy as np

from napari_pixelpeaks.kernels import simd
from napari_pixelpeaks.kernels.simd import LANE_COUNT

POSITIVE_VALUES = np.geomspace(1e-6, 1e20, 100 * LANE_COUNT, dtype=np.float32)


def map_vectors(operation, values):
    """Apply a unary SIMD ``operation`` to ``values``, whose length is a multiple of LANE_COUNT."""

    @numba.njit
    def run_operation(inputs, outputs):
        for start in range(0, len(inputs), LANE_COUNT):
            simd.store(outputs, (start,), operation(simd.load(inputs, (start,))))

    results = np.empty_like(values)
    run_operation(values, results)
    return results


def test_exp_matches_numpy_and_clips_at_minus_30():
    results = map_vectors(simd.exp, -POSITIVE_VALUES)

    clipped_values = POSITIVE_VALUES.clip(max=30)
    np.testing.assert_allclose(results, np.exp(-clipped_values), rtol=2e-3, atol=1e-9)
    np.testing.assert_allclose(results, np.exp(-POSITIVE_VALUES), atol=1e-5)


def test_log_matches_numpy():
    results = map_vectors(simd.log, POSITIVE_VALUES)

    np.testing.assert_allclose(results, np.log(POSITIVE_VALUES), rtol=1e-6, atol=1e-7)


def test_shuffle_selects_lanes_from_both_vectors():
    select_odd_lanes = simd.make_shuffle(range(1, 2 * LANE_COUNT, 2))

    @numba.njit(inline="always")
    def shuffle_with_negation(vector):
        return select_odd_lanes(vector, 0 - vector)

    values = np.arange(LANE_COUNT, dtype=np.float32)
    expected = np.concatenate([values, -values])[1::2]
    np.testing.assert_array_equal(map_vectors(shuffle_with_negation, values), expected)
