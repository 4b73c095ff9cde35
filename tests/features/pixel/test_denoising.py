"""The denoising kernel against the same filter in NumPy."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.pixel_patches import SEEDS, embed_plane, make_identity_embedding


def denoise_with_numpy(values, thresholds):
    """Filter (C, Y, X) ``values``, with NaN for the neighbors that are outside the image."""
    padded = np.pad(values, ((0, 0), (3, 3), (3, 3)), constant_values=np.nan)
    for dilation, axis in itertools.product((1, 2), (2, 1)):
        neighbors = np.array([np.roll(padded, shift, axis) for shift in (dilation, -dilation)])
        deltas = neighbors - padded
        squared_distances = ((deltas / thresholds[:, None, None]) ** 2).sum(axis=1, keepdims=True)
        weights = (1 - dilation * squared_distances).clip(min=0) / 3
        padded += np.nansum(deltas * weights, axis=0)
    return padded[:, 3:-3, 3:-3]


@pytest.mark.parametrize("channel_count", [1, 3, 11])
@settings(max_examples=10)
@given(height=st.integers(1, 40), width=st.sampled_from([5, 33, 700]), seed=SEEDS)
def test_denoising_matches_numpy(channel_count, height, width, seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(channel_count, height, width))
    thresholds = rng.uniform(3, 8, channel_count)
    embedding = make_identity_embedding(channel_count, noise_thresholds=thresholds.astype("f4"))

    points = embed_plane(embedding, values)

    np.testing.assert_allclose(points, denoise_with_numpy(values, thresholds), atol=1e-4)
