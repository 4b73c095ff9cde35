"""The bundled sample images and the generators behind them."""

import pickle
import socket

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import napari_pixelpeaks as pp
from napari_pixelpeaks import samples
from napari_pixelpeaks.raster.image import get_chunk_shape


@pytest.mark.parametrize("name", samples.SAMPLES)
def test_sample_opens_offline_and_has_several_classes(name, monkeypatch):
    with monkeypatch.context() as patcher:
        patcher.setattr(socket, "socket", None)
        image = samples.SAMPLES[name].make()

    assert image.name == name
    assert pp.segment(image).n_classes > 1


@pytest.mark.parametrize("generate_scene", [samples.landscape, samples.mondrian])
def test_seed_determines_scene(generate_scene):
    scene, same_seed, other_seed = (generate_scene((90, 130), seed=seed) for seed in (1, 1, 2))

    assert scene.truth.shape == scene.image.label_shape == (90, 130)
    assert scene.truth.min() >= 1
    np.testing.assert_array_equal(scene.image.data, same_seed.image.data)
    assert (scene.truth != other_seed.truth).mean() > 0.3


def test_landscape_has_requested_noise_six_classes_and_georeferencing():
    noisy, clean = samples.landscape(noise=50), samples.landscape(noise=0)

    assert np.std(noisy.image.data - clean.image.data.astype(float)) == pytest.approx(50, rel=0.02)
    assert set(np.unique(noisy.truth)) == set(range(1, 7))
    assert "32633" in noisy.image.geometry.crs
    assert noisy.image.geometry.spacing[2:] == (10, 10)


def test_mondrian_has_one_color_per_class_and_white_background():
    image, truth = samples.mondrian(rectangles=12)

    assert (image.data[truth == 1] == 255).all()
    labeled_colors = np.column_stack([truth.ravel(), image.data.reshape(-1, 3)])
    assert len(np.unique(labeled_colors, axis=0)) == len(np.unique(truth)) > 10


def test_huge_is_multiscale_and_pickles_without_pixels():
    image = samples.huge()

    assert image.shape == (100_000, 100_000, 3)
    assert max(image.levels[-1].shape) <= 1024
    assert get_chunk_shape(image.data) is None
    pickled = pickle.dumps(image)
    assert len(pickled) < 10_000
    np.testing.assert_array_equal(pickle.loads(pickled).data[-9:, -9:], image.data[-9:, -9:])


@given(
    level=st.integers(0, 7),
    relative_position=st.floats(0, 1),
    y=st.integers(0, 599),
    x=st.integers(0, 599),
)
def test_window_of_huge_matches_enclosing_window(level, relative_position, y, x):
    data = samples.huge().levels[level].data
    outer_size = 616
    start = int(relative_position * (data.shape[0] - outer_size))

    outer_pixels = data[start : start + outer_size, start : start + outer_size]
    inner_pixels = data[start + y : start + y + 16, start + x : start + x + 7, 1:]

    np.testing.assert_array_equal(inner_pixels, outer_pixels[y : y + 16, x : x + 7, 1:])


@pytest.mark.parametrize("level", [1, 3])
def test_coarse_level_of_huge_approximates_block_means_of_finest_level(level):
    image, factor = samples.huge((8192, 8192)), 2**level
    side = 2048 // factor

    block_means = image.data[:2048, :2048].reshape(side, factor, side, factor, 3).mean(axis=(1, 3))
    coarse_pixels = image.levels[level].data[:side, :side]

    assert np.abs(coarse_pixels - block_means).mean() < 0.15 * block_means.std(axis=(0, 1)).mean()
