"""The fractions that a neighborhood fit estimates, compared with a count of every pixel."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

import napari_pixelpeaks as pp


@pytest.fixture(scope="module")
def scene():
    """Return an image of far more patches than a fit trains on, and its true classes."""
    rng = np.random.default_rng(0)
    field = ndimage.gaussian_filter(rng.normal(size=(48, 48)), 1.5)
    truth = np.uint8(np.digitize(field, [-0.1, 0.05]) + 1).repeat(64, axis=0).repeat(64, axis=1)
    return truth * 40 + rng.integers(0, 60, truth.shape, np.uint8), truth


@pytest.mark.parametrize("is_supervised", [False, True])
def test_estimates_are_within_two_points(scene, is_supervised):
    image, truth = scene
    examples = np.zeros_like(truth)
    examples[1500] = truth[1500]
    options = {"examples": examples} if is_supervised else {"n_classes": 3}
    result = pp.segment(image, context=16, **options)
    assert "≈" in repr(result)
    measured_fractions = result.table(means=False)["share"]
    np.testing.assert_allclose(result.estimated_fractions, measured_fractions, atol=0.02)
    assert "≈" not in repr(result)


def test_fractions_of_other_pixels_are_not_shown(scene):
    image = scene[0][:256, :256]
    assert "%" not in repr(pp.segment(image).model.apply(image[:128])).splitlines()[0]
    assert "%" not in repr(pp.segment(image, fit_mask=np.tri(256, dtype=bool))).splitlines()[0]


class CountingCheckerboard:
    """A noisy 40,000 × 40,000 checkerboard that counts the pixels that are read."""

    shape, ndim, dtype, chunks = (40_000, 40_000), 2, np.dtype(np.uint8), (512, 512)

    def __init__(self):
        self.read_sizes = []
        self._noise = np.random.default_rng(0).integers(0, 20, (509, 509), np.uint8)

    def __getitem__(self, window):
        rows, columns = (np.arange(40_000)[span] for span in window)
        self.read_sizes.append(rows.size * columns.size)
        is_bright = (rows // 2500 % 2 == 1)[:, None] ^ (columns // 2500 % 2 == 1)
        return self._noise[rows % 509][:, columns % 509] + is_bright * np.uint8(100)


def test_estimate_reads_a_small_part_of_a_large_image():
    image = CountingCheckerboard()
    examples = pd.DataFrame({"row": 500, "col": [500, 900, 3500, 3900], "class": list("aabb")})
    result = pp.segment(image, examples=examples)
    assert sum(image.read_sizes) < 0.15 * math.prod(image.shape)
    np.testing.assert_allclose(result.estimated_fractions, 0.5, atol=0.02)


def test_fine_scales_estimate_within_two_points(scene):
    image, truth = scene
    examples = np.zeros_like(truth)
    examples[1500] = truth[1500]
    result = pp.segment(image, examples=examples, context=128)
    measured_fractions = result.table(means=False)["share"]
    np.testing.assert_allclose(result.estimated_fractions, measured_fractions, atol=0.02)
