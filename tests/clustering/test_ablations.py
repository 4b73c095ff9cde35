"""Each step of the default preset is necessary: some input is clustered wrongly without it.

These are the steps whose effect on the mean accuracy over real images is small.
"""

import itertools

import numpy as np
import pytest
from constants import HYPERPARAMETER_ABLATIONS
from metrics import compute_ari
from predictions import predict_labels
from robustness import measure_border_invariance
from scipy import ndimage
from scipy.spatial.distance import cdist
from support.synthetic import make_region_image

import napari_pixelpeaks as pp
from napari_pixelpeaks.clustering.em import run_multi_start_em
from napari_pixelpeaks.clustering.microclusters import Microclusters
from napari_pixelpeaks.hyperparameters import Hyperparameters, override_hyperparameters


def score_weak_channel_among_noise_channels():
    image, truth = make_region_image((200, 200), classes=2, channels=1)
    noise = np.random.default_rng(0).normal(0, 30, (200, 200, 40))
    return compute_ari(predict_labels(np.dstack([image / 6, noise])), truth)


def score_constant_border():
    return measure_border_invariance(pp.samples.tissue().data[:300, :300], predict_labels)


def score_many_close_classes():
    image, truth = make_region_image(classes=12, channels=1, noise=1.5)
    return compute_ari(predict_labels(image), truth)


def score_broad_unimodal_distribution():
    """Score a smooth random field higher the smaller its largest class is."""
    noise = np.random.default_rng(0).normal(size=(200, 200, 1))
    image = ndimage.gaussian_filter(noise, 4, axes=(0, 1))
    image /= image.std()
    largest_fraction = np.bincount(predict_labels(image).ravel()).max() / image.size
    return 1 - largest_fraction / 1.5


def score_quantized_colors():
    image, truth = make_region_image(classes=3, noise=1, seed=1)
    return compute_ari(predict_labels(image, normalize_brightness=True), truth)


def measure_em_success_rate(hyperparameters):
    """Return how often EM with 8 Gaussians finds all of 8 blobs of unequal size."""
    cube_corners = 1.5 * np.array(list(itertools.product((0, 1), repeat=3)))
    successes = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        true_centers = cube_corners + rng.normal(0, 0.2, (8, 3))
        points = rng.normal(true_centers.repeat(rng.integers(30, 300, 8), axis=0), 0.15).T
        microclusters = Microclusters.from_points(points)
        result = run_multi_start_em(microclusters, 8, None, hyperparameters, rng)
        errors = cdist(true_centers, result.final_components.centers[0]).min(axis=1)
        successes.append(errors.max() < 0.1)
    return np.mean(successes)


@pytest.mark.parametrize(
    ("step", "compute_score", "threshold"),
    [
        ("neighbor covariance", score_weak_channel_among_noise_channels, 0.8),
        ("constant regions", score_constant_border, 0.9),
        ("valley splitting", score_many_close_classes, 0.99),
        ("class splits", score_broad_unimodal_distribution, 0.55),
        ("merging", score_quantized_colors, 0.99),
    ],
)
def test_disabling_step_lowers_score(step, compute_score, threshold):
    with override_hyperparameters(HYPERPARAMETER_ABLATIONS[step]):
        ablated_score = compute_score()
    assert compute_score() > threshold > ablated_score


def test_multiple_starts_avoid_local_optima():
    single_start_rate = measure_em_success_rate(HYPERPARAMETER_ABLATIONS["multiple starts"])
    assert measure_em_success_rate(Hyperparameters()) > 0.85 > single_start_rate


def test_each_phase_changes_labels():
    phases = [labels.compute() for labels in pp.segment(pp.samples.tissue()).phases.values()]
    assert [labels.all() for labels in phases] == [False, False, True, True]
    assert all(
        compute_ari(previous, current + 1) < 0.9 for previous, current in itertools.pairwise(phases)
    )
