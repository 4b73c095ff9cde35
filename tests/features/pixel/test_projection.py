"""The projection kernels against the same arithmetic in NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from support.pixel_patches import (
    MEMORY_LAYOUTS,
    SEEDS,
    embed_plane,
    make_features,
    make_identity_embedding,
)

from napari_pixelpeaks.features.pixel.embedding import PixelEmbedding
from napari_pixelpeaks.features.pixel.projection import ResidualComponent

REFERENCE_TRANSFORMS = {
    "none": lambda x: x,
    "sqrt": lambda x: np.sign(x) * (np.sqrt(np.abs(x) + 1) - 1),
    "log": lambda x: np.sign(x) * np.log1p(np.abs(x)),
    "arcsinh": np.arcsinh,
}


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4", "f8"])
@settings(max_examples=60)
@given(
    channel_count=st.integers(1, 13),
    component_count=st.integers(0, 6),
    width=st.sampled_from([5, 32, 33, 300]),
    transform=st.sampled_from(list(REFERENCE_TRANSFORMS)),
    layout=st.sampled_from(list(MEMORY_LAYOUTS)),
    seed=SEEDS,
)
def test_projection_matches_numpy(
    dtype, channel_count, component_count, width, transform, layout, seed
):
    rng = np.random.default_rng(seed)
    values = rng.integers(0, 250, (channel_count, 3, width)).astype(dtype)
    center = rng.integers(0, 250, channel_count).astype(float)
    scale = 0.5 ** rng.integers(5, 8, channel_count)
    # A channel that equals its center in all lanes of a vector is skipped by the kernels.
    is_sparse_channel = rng.random((channel_count, 1, 1)) < 0.3
    is_background = is_sparse_channel & (rng.random(values.shape) < 0.98)
    values[:] = np.where(is_background, center[:, None, None], values)
    transformed_count = 0 if transform == "none" else rng.integers(channel_count) + 1
    knees = rng.uniform(0.1, 1, transformed_count).astype(np.float32)
    basis = rng.standard_normal((component_count, channel_count), np.float32)
    embedding = PixelEmbedding(make_features(), center, scale, transform, knees, basis)

    points = embed_plane(embedding, MEMORY_LAYOUTS[layout](values))

    expected = (values - center[:, None, None]) * scale[:, None, None]
    expected[:transformed_count] = REFERENCE_TRANSFORMS[transform](
        expected[:transformed_count] / knees[:, None, None]
    )
    if component_count:
        expected = np.tensordot(basis, expected, 1)
    np.testing.assert_allclose(points, expected, atol=1e-4)


@pytest.mark.parametrize("channel_count", [1, 3, 5])
def test_non_finite_values_give_finite_points_and_do_not_affect_others(channel_count):
    values = np.random.default_rng(0).normal(size=(channel_count, 64))
    values[:, 7], values[:, 8] = np.nan, np.inf
    embedding = make_identity_embedding(channel_count).with_basis(np.ones((1, channel_count)))

    points = embedding.project_features(values)

    assert np.isfinite(points).all()
    np.testing.assert_allclose(points[0, 9:], values[:, 9:].sum(axis=0), atol=1e-5)


@settings(max_examples=60)
@given(channel_count=st.integers(2, 13), width=st.sampled_from([5, 300]), seed=SEEDS)
def test_residual_is_distance_from_subspace_beyond_threshold(channel_count, width, seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(channel_count, width))
    gains, mean = rng.uniform(0.5, 2, (2, channel_count))
    axes = stats.ortho_group.rvs(channel_count, random_state=rng)[: rng.integers(1, channel_count)]
    basis = rng.uniform(0.5, 2, (len(axes), 1)) * axes * gains
    residual = ResidualComponent(gains, mean, threshold=0.5)
    embedding = make_identity_embedding(channel_count).with_basis(basis, residual)

    points = embedding.project_features(values)

    centered = (values - mean[:, None]) * gains[:, None]
    distances = np.linalg.norm(centered - axes.T @ axes @ centered, axis=0)
    np.testing.assert_allclose(points[:-1], basis @ values, atol=1e-4)
    np.testing.assert_allclose(points[-1], np.maximum(distances - residual.threshold, 0), atol=5e-3)
