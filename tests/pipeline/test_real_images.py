"""Quality and stability on real images. The thresholds are just below the scores in the manual."""

import numpy as np
import pytest
from metrics import compute_ari, compute_best_iou, compute_matched_iou
from predictions import predict_both_cuts, predict_labels
from robustness import measure_stability
from scenes import get_middle_slice, load_real_scenes
from scipy import ndimage
from sklearn.metrics import adjusted_rand_score

import napari_pixelpeaks as pp
from napari_pixelpeaks.raster.windows import make_full_window


@pytest.fixture(scope="module")
def scenes_by_name(data):
    return {scene.name: scene for scene in load_real_scenes(data / "truth")}


@pytest.fixture(scope="module")
def planes(scenes_by_name):
    """Every fourth image, or its middle slice if it is a volume."""
    return [get_middle_slice(scene.image) for scene in scenes_by_name.values()][1::4]


def read_channels(image):
    """Return the channels in use of a 2-D `pp.Image`, as a (C, Y, X) float array."""
    return image.read_window(make_full_window(image.grid_shape)).values[:, 0, 0].astype(float)


def test_matched_iou_equals_a_manual_calculation():
    iou = compute_matched_iou(labels=[5, 5, 5, 7, 7, 9], truth=[1, 1, 2, 2, 3, 0])
    assert iou == pytest.approx((2 / 3 + 1 / 2) / 3)


def test_ari_equals_scikit_learn():
    noise, truth = np.random.default_rng(0).integers(1, 5, (2, 99))
    labels = noise // 2 + truth
    assert compute_ari(labels, truth) == pytest.approx(adjusted_rand_score(labels, truth))


def test_mean_scores_match_the_manual(scenes_by_name):
    ious, aris, known_count_ious = [], [], []
    for scene in scenes_by_name.values():
        automatic_labels, known_count_labels = predict_both_cuts(scene)
        ious.append(compute_matched_iou(automatic_labels, scene.truth))
        aris.append(compute_ari(automatic_labels, scene.truth))
        known_count_ious.append(compute_matched_iou(known_count_labels, scene.truth))
    assert np.mean(ious) > 0.525
    assert np.mean(aris) > 0.445
    assert np.mean(known_count_ious) > 0.522


def test_labels_are_stable_under_perturbations(planes):
    aris = np.array([list(measure_stability(image, predict_labels).values()) for image in planes])
    assert aris.mean() > 0.94
    assert (aris < 0.8).mean() < 0.07


def add_duplicate_channel(image, rng):
    return np.dstack([image, image[..., :1]])


def add_nearly_constant_channel(image, rng):
    return np.dstack([image, rng.normal(9, np.nanstd(image) / 1000, image.shape[:2])])


def add_hot_pixels(image, rng):
    return np.where(rng.random((*image.shape[:2], 1)) < 0.002, 9.0 * np.nanmax(image), image)


def add_constant_border(image, rng):
    value = rng.choice([0, np.nanmean(image), np.nanmax(image), -5.0 * np.nanmax(image)])
    return np.pad(image.astype(float), ((0, 30), (0, 30), (0, 0)), constant_values=value)


@pytest.mark.parametrize(
    "add_artifact",
    [add_duplicate_channel, add_nearly_constant_channel, add_hot_pixels, add_constant_border],
)
def test_labels_are_robust_to_artifacts(planes, add_artifact):
    rng = np.random.default_rng(0)
    aris = []
    for plane in planes:
        image = plane[:300, :300]
        height, width, _ = image.shape
        labels = predict_labels(add_artifact(image, rng))[:height, :width]
        aris.append(compute_ari(labels, predict_labels(image)))
    assert np.mean(aris) > 0.9


@pytest.mark.parametrize(
    ("scene_name", "true_codes", "min_iou"),
    [
        ("mic_he_monuseg_breast", [2], 0.45),
        ("mic_dsb2018_nuclei", [2], 0.6),
        ("mic_mri_ibsr_a", [2, 3], 0.65),
    ],
)
def test_nuclei_and_brain_tissues_are_classes(scenes_by_name, scene_name, true_codes, min_iou):
    scene = scenes_by_name[scene_name]
    is_labeled = scene.truth > 0
    labels = predict_labels(scene.image)[is_labeled]
    for code in true_codes:
        assert compute_best_iou(labels, scene.truth[is_labeled] == code) > min_iou


def test_denoising_preserves_a_narrow_river(data):
    result = pp.segment(data / "formats" / "geotiff" / "enmap_potsdam_tile_192_96.tif")
    infrared = read_channels(result.image)[70:90].mean(axis=0)
    is_water = infrared < 0.4 * np.median(infrared)
    assert compute_best_iou(result.labels.compute(), is_water) > 0.6


@pytest.mark.parametrize("seed", range(5))
def test_upsampled_bands_cause_no_block_artifacts(scenes_by_name, seed):
    """Class boundaries must not concentrate on the 6-pixel grid of Sentinel-2's 60 m bands."""
    labels = predict_labels(scenes_by_name["rs_sentinel2_slovenia"].image, seed)
    for is_boundary in (np.diff(labels, axis=0).T != 0, np.diff(labels, axis=1) != 0):
        counts_by_offset = is_boundary[:, :96].reshape(-1, 6).sum(axis=0)
        assert counts_by_offset.max() < 0.3 * counts_by_offset.sum()


@pytest.mark.parametrize("slide_name", ["CMU-1-Small-Region", "tcga-cr-7395-01a-01-ts1"])
def test_glass_is_one_class(data, slide_name):
    result = pp.segment(data / "formats" / "slide" / f"{slide_name}.svs")
    min_intensity = read_channels(result.image).min(axis=0)[::4, ::4]
    is_glass = ndimage.minimum_filter(min_intensity, 9) > 220
    glass_labels = result.labels.compute()[::4, ::4][is_glass]
    assert np.bincount(glass_labels).max() > 0.999 * len(glass_labels)


def test_twenty_classes_separate_cell_types_in_a_multiplexed_image(data):
    table = pp.segment(data / "images" / "mibi_dcis_Point2203", n_classes=20).table()
    class_means = table[[f"mean_{marker}" for marker in ("CD8", "CD68", "CD31", "Tryptase")]]
    assert class_means.idxmax().is_unique
    image_means = table.share @ class_means
    assert (class_means.max() > 30 * image_means).all()
