"""Accuracy of the default fit and of each option, on synthetic images that require it."""

import functools

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from sklearn.datasets import make_blobs
from support.synthetic import compute_ari, compute_labels, make_region_image

import napari_pixelpeaks as pp


def test_denoising_improves_a_noisy_image():
    image, truth = make_region_image((200, 200), classes=3, channels=1, noise=30)
    assert compute_ari(compute_labels(image), truth) > 0.85
    assert compute_ari(compute_labels(image, denoise="off"), truth) < 0.75


@pytest.mark.parametrize("channel_count", [1, 3])
def test_denoising_preserves_thin_lines_and_sharp_edges(channel_count):
    truth = np.eye(200, dtype=int)
    truth[:, 120:] = 1
    truth[::20] = 1
    noise = np.random.default_rng(0).normal(0, 12, (200, 200, channel_count))
    result = pp.segment(80 + 90 * truth[..., None] + noise, channel_axis=-1)
    assert result.model.classifier.embedding.has_denoising
    assert compute_ari(result.labels, truth) > 0.995


def test_sparse_poisson_counts_are_segmented():
    _, truth = make_region_image((200, 200), classes=3)
    rates = np.array([[0.02, 0.02, 0.02, 0.02], [1.0, 0.02, 0.6, 0.02], [0.02, 1.2, 0.02, 0.5]])
    counts = np.random.default_rng(0).poisson(rates[truth - 1])
    assert compute_ari(compute_labels(counts), truth) > 0.75


def test_channels_in_different_units_both_contribute():
    _, height = make_region_image(classes=2, seed=1)
    _, cover = make_region_image(classes=2, seed=2)
    noise = np.random.default_rng(0).normal(0, (80, 0.008), (96, 128, 2))
    image = np.dstack([height * 1000.0, cover * 0.1]) + noise
    assert compute_ari(compute_labels(image), 2 * height + cover) > 0.99


def test_brightness_normalization_merges_lit_and_shaded_regions():
    image, truth = make_region_image(classes=3, noise=1, seed=1)
    shaded_image = image * np.where(np.indices(truth.shape)[1] < 64, 1, 0.4)[..., None]
    assert compute_ari(compute_labels(shaded_image, normalize_brightness=True), truth) > 0.99
    assert compute_ari(compute_labels(shaded_image), truth) < 0.99


def test_texture_separates_rough_from_smooth_regions():
    truth = np.indices((160, 160))[1] // 80
    image = np.random.default_rng(0).normal(100, np.where(truth, 20, 3))
    assert compute_ari(pp.segment(image, texture=3, n_classes=2).labels, truth) > 0.8


def test_position_weight_separates_distant_objects():
    image = np.random.default_rng(0).normal(0, 1, (100, 300))
    image[30:70, 20:60] += 30
    image[30:70, 240:280] += 30
    unweighted_labels = pp.segment(image, position_weight=0).labels.compute()
    weighted_labels = pp.segment(image, position_weight=1).labels.compute()
    assert unweighted_labels[50, 40] == unweighted_labels[50, 260]
    assert weighted_labels[50, 40] != weighted_labels[50, 260]


def test_sigma_is_a_gaussian_blur_that_is_isotropic_in_physical_units():
    volume = np.random.default_rng(0).normal(size=(2, 30, 30, 30))
    result = pp.segment(volume, axes="TZYX", spacing=(2, 1, 1), sigma=2, denoise="off")
    apply_blur = functools.partial(
        ndimage.gaussian_filter, sigma=(0, 1, 2, 2), mode="constant", truncate=3
    )
    blurred_volume = apply_blur(volume) / apply_blur(np.ones_like(volume))
    # With one channel, each cluster is an interval of the blurred values.
    clusters = result.phases["expanded"].compute().ravel()[np.argsort(blurred_volume, axis=None)]
    assert np.count_nonzero(np.diff(clusters)) < 2 * result.model.max_classes


def test_reject_outliers_leaves_them_unclassified():
    image, _ = make_region_image(dtype=np.float32)
    image[5, 5] = 255, 0, 900
    assert compute_labels(image).all()
    labels = compute_labels(image, reject_outliers=True)
    assert labels[5, 5] == 0
    assert (labels > 0).mean() > 0.99
    assert np.count_nonzero(compute_labels(image, epsilon=0)) <= np.count_nonzero(labels)


def test_confidence_is_lower_for_misclassified_pixels():
    image, truth = make_region_image((200, 200), classes=2, channels=1, noise=50)
    image[0] = 0
    result = pp.segment(image[..., 0], nodata=0, n_classes=2, denoise="off")
    confidence = result.confidence.compute()
    assert not confidence[0].any()
    assert 0 <= confidence.min() < confidence.max() <= 1

    is_wrong = result.labels.compute()[1:] != truth[1:]
    if is_wrong.mean() >= 0.5:  # The two class codes are swapped.
        is_wrong = ~is_wrong
    assert confidence[1:][is_wrong].mean() < confidence[1:][~is_wrong].mean() - 0.1


def test_five_reference_minerals_are_in_distinct_classes(data):
    directory = data / "images" / "epma_element_maps"
    element_paths = [path for path in sorted(directory.glob("*.txt")) if len(path.stem) < 3]
    image = np.array([np.loadtxt(path) for path in element_paths])
    columns, rows = np.loadtxt(
        directory / "Classification.txt", int, skiprows=1, max_rows=5, usecols=(1, 2)
    ).T
    labels = compute_labels(image, channel_axis=0, n_classes=10)
    assert len(set(labels[rows - 1, columns - 1])) == 5


@pytest.mark.parametrize("color_count", [32, 256])
def test_palette_quantization_does_not_create_classes(color_count):
    image, truth = make_region_image()
    quantized_image = np.array(Image.fromarray(image).quantize(color_count).convert("RGB"))
    assert compute_ari(compute_labels(quantized_image), truth) > 0.99


def test_classes_with_shallow_histogram_valleys_are_separated():
    image, truth = make_region_image((200, 200), classes=6, channels=1, noise=8, seed=6)
    assert compute_ari(compute_labels(image, denoise="off"), truth) > 0.9


@pytest.mark.parametrize("rectangle_count", [10, 40])
def test_each_mondrian_color_is_a_class(rectangle_count):
    image, truth = pp.samples.mondrian(rectangles=rectangle_count)
    assert compute_ari(pp.segment(image).labels, truth) > 0.999


@pytest.mark.parametrize("shape", [(500, 50), (5000, 2), (10_000, 30)], ids=str)
def test_estimator_finds_one_cluster_in_noise(shape):
    points = np.random.default_rng(0).normal(size=shape)
    assert not pp.ProjectionClustering().fit_predict(points).any()


def test_estimator_finds_100_clusters_in_50_dimensions():
    points, truth = make_blobs(6000, 50, centers=100, random_state=0)
    assert compute_ari(pp.ProjectionClustering().fit_predict(points), truth) > 0.99


def test_estimator_finds_a_rare_cluster_in_33_dimensions():
    points = np.random.default_rng(0).normal(size=(36_000, 33))
    is_rare = np.arange(len(points)) < 120
    points[is_rare] += 8 / np.sqrt(33)
    assert compute_ari(pp.ProjectionClustering().fit_predict(points), is_rare) > 0.95


@pytest.mark.parametrize("noise_std", [0.7, 1, 1.5])
def test_noise_with_few_gray_levels_is_one_class(noise_std):
    noise = np.random.default_rng(0).normal(100, noise_std, (300, 300))
    assert pp.segment(noise.round().astype(np.uint8)).n_classes == 1


def test_antialiased_edges_of_a_mask_are_not_a_class():
    field = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(200, 200)), 4)
    coverage = (ndimage.zoom(field, 8, order=1) > 0).reshape(200, 8, 200, 8).mean(axis=(1, 3))
    assert pp.segment((255 * coverage).round().astype(np.uint8)).n_classes == 2
