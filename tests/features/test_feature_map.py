"""Pooling, upsampling and interpolation of feature maps, compared with NumPy and SciPy."""

import numpy as np
import pytest
from scipy import ndimage

from napari_pixelpeaks.features.feature_map import UNIT_STRIDE, FeatureMap
from napari_pixelpeaks.raster.windows import make_full_window


@pytest.fixture(scope="module")
def feature_map():
    values = np.random.default_rng(0).normal(size=(2, 1, 6, 12, 70)).astype(np.float32)
    return FeatureMap.from_values(values, (1, 2, 2, 2), make_full_window(values.shape[1:]))


@pytest.fixture(scope="module")
def zoomed_values(feature_map):
    zoom = (1, *feature_map.stride)
    return ndimage.zoom(feature_map.values, zoom, order=1, mode="nearest", grid_mode=True)


def test_pooling_sums_blocks(feature_map):
    expected = feature_map.values.reshape(2, 1, 3, 2, 3, 4, 35, 2).sum(axis=(3, 5, 7))
    np.testing.assert_allclose(feature_map.pool_to_stride((1, 4, 8, 4)).values, expected, atol=1e-5)


def test_upsampling_matches_linear_zoom(feature_map, zoomed_values):
    window = make_full_window(zoomed_values.shape[1:])
    upsampled = feature_map.upsample_to_stride(UNIT_STRIDE, window)
    np.testing.assert_allclose(upsampled.values, zoomed_values, atol=1e-5)


def test_interpolation_matches_linear_zoom(feature_map, zoomed_values):
    coordinates = np.argwhere(np.ones(zoomed_values.shape[1:]))
    interpolated = feature_map.interpolate_at(coordinates)
    np.testing.assert_allclose(interpolated, zoomed_values.reshape(2, -1), atol=1e-5)
