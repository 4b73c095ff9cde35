"""Blur and texture features against SciPy's Gaussian filter."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from support.pixel_patches import MEMORY_LAYOUTS, SEEDS, make_features, make_patch

from napari_pixelpeaks.raster.image import PixelBlock
from napari_pixelpeaks.raster.patches import iter_strips


def compute_reference_blur(values, valid_mask, sigma):
    """Return the normalized convolution of (..., Z, Y, X) ``values`` at the valid pixels."""
    sigmas = [min(sigma, size - 1) for size in valid_mask.shape]

    def apply_gaussian(array):
        return ndimage.gaussian_filter(
            array, sigmas, mode="constant", truncate=3, axes=(-3, -2, -1)
        )

    sums = apply_gaussian(values * valid_mask)
    weights = apply_gaussian(valid_mask.astype(float))
    return sums[..., valid_mask] / weights[valid_mask]


@pytest.mark.parametrize(("precision", "tolerance"), [("f8", 1e-9), ("f4", 1e-5)])
@settings(max_examples=60)
@given(
    shape=st.sampled_from([(1, 9, 1500), (4, 2, 7), (6, 40, 50)]),
    sigma=st.floats(0.1, 3),
    texture=st.floats(0.5, 3),
    invalid_fraction=st.sampled_from([0, 0.2]),
    layout=st.sampled_from(["planar", "interleaved"]),
    seed=SEEDS,
)
def test_blur_and_texture_match_scipy(
    precision, tolerance, shape, sigma, texture, invalid_fraction, layout, seed
):
    rng = np.random.default_rng(seed)
    values = rng.random((rng.integers(1, 7), *shape))
    valid_mask = rng.random(shape) >= invalid_fraction
    patch_mask = valid_mask[None] if invalid_fraction else None
    patch = make_patch(MEMORY_LAYOUTS[layout](values), patch_mask)

    filtered = make_features(sigma, texture).extract_features(patch, precision=precision)

    features = filtered.values[:, 0, valid_mask]
    expected_blur = compute_reference_blur(values, valid_mask, sigma)
    np.testing.assert_allclose(features[:-1], expected_blur, atol=tolerance)
    intensity = values.mean(axis=0)
    local_mean = compute_reference_blur(intensity, valid_mask, texture)
    expected_variance = compute_reference_blur(intensity**2, valid_mask, texture) - local_mean**2
    np.testing.assert_allclose(features[-1] ** 2, expected_variance, atol=tolerance)


@settings(max_examples=20)
@given(sigma=st.floats(5, 20), is_masked=st.booleans(), window_size=st.integers(1, 60), seed=SEEDS)
def test_subsampled_blur_is_accurate_and_independent_of_window(sigma, is_masked, window_size, seed):
    rng = np.random.default_rng(seed)
    values = rng.random((2, 1, 20, 10)).round().repeat(13, axis=2).repeat(17, axis=3)
    valid_mask = np.ones(values.shape[1:], bool)
    valid_mask[0, 100:120, 30:60] = not is_masked
    features, patch = make_features(sigma), make_patch(values, valid_mask[None])

    full_blur = features.extract_features(patch, precision="f4").values

    expected = compute_reference_blur(values, valid_mask, sigma)
    np.testing.assert_allclose(full_blur[:, 0, valid_mask], expected, atol=2e-3)

    y, x = rng.integers(110, size=2)
    window = np.s_[0:1, 0:1, y : y + window_size, x : x + window_size]
    pixels = PixelBlock(patch.values, patch.valid_mask if is_masked else None)
    halo = features.compute_halo(patch.image)
    [(_, strip)] = iter_strips(patch.image, pixels, patch.core_window, window, halo, 10**6)
    window_blur = features.extract_features(strip, precision="f4").values
    np.testing.assert_equal(window_blur, full_blur[:, *window])
