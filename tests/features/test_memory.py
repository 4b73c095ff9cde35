"""Wide filters, feature blocks and many channels stay within bounded memory."""

import tracemalloc

import numpy as np
import pytest
from support.synthetic import compute_ari, make_region_image

import napari_pixelpeaks as pp
from napari_pixelpeaks.features import window_sampling
from napari_pixelpeaks.features.pixel.filters import PixelFeatures
from napari_pixelpeaks.limits import get_limits
from napari_pixelpeaks.parameters import Parameters
from napari_pixelpeaks.raster.image import Image


def sample_constant_image(shape, **options):
    image = Image(np.broadcast_to(np.uint8(1), shape), "CYX")
    features = PixelFeatures.from_parameters(
        Parameters.from_options(**options), image.grid_shape[1:]
    )
    return window_sampling.draw_sample([image], get_limits().sample_pixels, features, seed=0)


def test_wide_blur_has_bounded_peak_memory():
    image = np.tile(make_region_image((100, 100))[0], (8, 8, 1))
    tracemalloc.start()
    try:
        pp.segment(image, sigma=16)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 250e6


@pytest.mark.parametrize("side", [1500, 4000])
def test_widest_features_are_computed_in_small_patches(side):
    patches, _ = sample_constant_image(
        (3, side, side), sigma=16, texture=16, block=8, position_weight=1
    )
    feature_count = 6 * 8**2
    assert max(patch.values[0].size for patch in patches) * feature_count < 30e6


def test_small_image_is_read_in_full_instead_of_overlapping_halos():
    assert sample_constant_image((1, 1000, 1000), sigma=8)[1] == 1
    assert sample_constant_image((1, 1000, 1000))[1] < 1


@pytest.mark.parametrize(("channel_count", "window_count"), [(2, 4096), (3, 4096), (12, 1100)])
def test_sample_windows_shrink_before_their_count_drops(channel_count, window_count, set_limits):
    set_limits(max_sample_values=2_000_000)
    (patch,), _ = sample_constant_image((channel_count, 4000, 4000))
    assert patch.values.size < 2_020_000
    assert len(patch.origins) > 0.98 * window_count


def test_small_image_with_many_channels_is_subsampled(set_limits):
    set_limits(max_sample_values=500_000)
    patches, sampled_fraction = sample_constant_image((100, 96, 128))
    assert sampled_fraction < 1
    assert sum(patch.values.size for patch in patches) < 520_000
    image, truth = make_region_image(channels=100)
    assert compute_ari(pp.segment(image, channel_axis=-1).labels, truth) > 0.99
