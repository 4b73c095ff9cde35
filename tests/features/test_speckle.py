"""Radar in linear power, whose noise is proportional to its intensity."""

import numpy as np
import pytest
from support.synthetic import compute_ari

import napari_pixelpeaks as pp

TRUTH = np.indices((128, 128))[0] // 32
POWER = np.array([[0.002, 0.01, 0.06, 0.4], [0.0004, 0.004, 0.01, 0.1]])[:, TRUTH]


@pytest.mark.parametrize(("look_count", "channel_count"), [(5, 2), (12, 2), (30, 1)])
def test_linear_power_is_segmented_as_well_as_decibels(look_count, channel_count):
    speckle = np.random.default_rng(0).gamma(look_count, 1 / look_count, POWER.shape)
    bands = (POWER * speckle)[:channel_count]
    linear_ari, decibel_ari = (
        compute_ari(pp.segment(values, channel_axis=0).labels, TRUTH + 1)
        for values in (bands, 10 * np.log10(bands))
    )
    assert linear_ari > max(decibel_ari - 0.05, 0.8)


def test_photon_counts_keep_square_root():
    counts = np.random.default_rng(0).poisson(POWER * 5000)
    automatic, square_root = (
        pp.segment(counts, channel_axis=0, transform=transform) for transform in ("auto", "sqrt")
    )
    np.testing.assert_array_equal(automatic.confidence, square_root.confidence)
