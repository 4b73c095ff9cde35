"""Rare or low-contrast regions get a class, and outliers get no confidence."""

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from metrics import compute_best_iou
from PIL import Image
from support.synthetic import (
    compute_ari,
    compute_labels,
    insert_color_patch,
    make_region_image,
    make_stained_image,
)

import napari_pixelpeaks as pp
from napari_pixelpeaks.features.window_sampling import SampleLayout
from napari_pixelpeaks.limits import Limits

GRID_SHAPES = [
    (1, 1, 9000, 9000),
    (1, 1, 2000, 60_000),
    (1, 1000, 1000, 1000),
    (1000, 1, 2000, 2000),
    (1000, 5, 1000, 1000),
]


@pytest.fixture(scope="module")
def tissue_image():
    return make_stained_image((2000, 2000))


@pytest.mark.parametrize("patch_shape", [(64, 64), (2, 2000), (2000, 2)], ids=str)
@pytest.mark.parametrize("seed", range(3))
def test_low_contrast_patch_of_one_thousandth_gets_class(tissue_image, patch_shape, seed):
    top, left = np.random.default_rng(seed).integers(0, np.subtract(2001, patch_shape))
    image, patch_mask = insert_color_patch(
        tissue_image, np.s_[top : top + patch_shape[0], left : left + patch_shape[1]]
    )
    assert compute_best_iou(compute_labels(image, seed=seed), patch_mask) > 0.9


@pytest.mark.parametrize("seed", range(3))
def test_brown_patch_on_real_tissue_gets_class(data, seed):
    tissue_image = np.array(Image.open(data / "images" / "he_ovarian_hgsc_nest.jpg"))
    top, left = np.random.default_rng(seed).integers(0, 1450, 2)
    image, patch_mask = insert_color_patch(tissue_image, np.s_[top : top + 48, left : left + 48])
    assert compute_best_iou(compute_labels(image, seed=seed), patch_mask) > 0.9


@pytest.mark.parametrize("axis", "TZ")
def test_two_of_two_thousand_planes_get_class(tissue_image, axis):
    planes = tissue_image.reshape(50, 40, 40, 50, 3).swapaxes(1, 2).reshape(2000, 40, 50, 3)
    image, patch_mask = insert_color_patch(planes, np.s_[777:779])
    assert compute_best_iou(pp.segment(image, axes=f"{axis}YXC").labels.compute(), patch_mask) > 0.9


@settings(max_examples=100)
@given(grid_shape=st.sampled_from(GRID_SHAPES), seed=st.integers(0, 2**32))
def test_sample_intersects_every_region_of_one_thousandth(grid_shape, seed):
    image = pp.Image(np.broadcast_to(np.uint8(0), grid_shape), "TZYX")
    layout = SampleLayout.sample_evenly(image, Limits.sample_pixels, 12, (0, 0, 0, 0), seed)
    shape, rng = np.array(grid_shape), np.random.default_rng(seed)
    is_long = shape >= 1000
    slab_shapes = [
        np.where(np.arange(4) == axis, shape // 1000, shape) for axis in np.flatnonzero(is_long)
    ]
    box_shape = np.where(is_long, np.ceil(shape * 0.001 ** (1 / is_long.sum())), shape).astype(int)
    for region_shape in (*slab_shapes, box_shape):
        region_start = rng.integers(0, shape - region_shape, endpoint=True)
        overlap_starts = np.maximum(layout.corners, region_start)
        overlap_stops = np.minimum(layout.corners + layout.shape, region_start + region_shape)
        assert (overlap_stops - overlap_starts).clip(min=0).prod(axis=1).sum() > 140


def test_small_patch_in_hundred_megapixels_gets_class(tissue_image):
    tiles = [[da.from_array(tissue_image)[..., None, :]] * 5 for _ in range(5)]
    patched_image, patch_mask = insert_color_patch(tissue_image, np.s_[901:925, 1402:1426])
    tiles[3][1] = da.from_array(patched_image)[..., None, :]
    image = da.concatenate([da.concatenate(row, axis=1) for row in tiles])[..., 0, :]
    result = pp.segment(image, fit_pixels="all")
    assert result.model.classifier.summary.microclusters.total_count == 10**8
    assert compute_best_iou(result.model.apply(patched_image).labels.compute(), patch_mask) > 0.95


def test_residual_separates_patch_that_principal_components_miss(small_limits):
    image, _ = make_region_image((600, 600), classes=9, channels=30, dtype=np.float32)
    patch_mask = np.zeros((600, 600), bool)
    patch_mask[100:118, 300:318] = True
    image[patch_mask] = image[0, 0] + image[patch_mask] % 4 + 150 * (np.arange(30) == 17)
    result = pp.segment(image, channel_axis=-1, fit_pixels="all")
    assert result.model.classifier.embedding.residual
    labels = result.labels.compute()
    assert not np.isin(labels[~patch_mask], labels[patch_mask]).any()


def test_outliers_have_no_confidence_and_are_counted():
    image = make_stained_image((300, 300))
    patched_image, patch_mask = insert_color_patch(image, np.s_[10:20, 30:50], (20, 220, 30))
    result = pp.segment(image).model.apply(patched_image)
    confidence = result.confidence.compute()
    assert confidence[patch_mask].max() < 0.01 < 0.9 < np.median(confidence)
    assert not result.notes
    assert 200 <= result.outliers < 205
    assert f"{result.outliers} pixels lie far" in result.notes[0]
    assert result.table().pixels.sum() == 300 * 300


def test_full_fit_reports_outliers_too_few_for_class():
    image, _ = insert_color_patch(make_stained_image((300, 300)), np.s_[5, 10:15], (20, 220, 30))
    assert "About 5 pixels lie far" in pp.segment(image, fit_pixels="all").notes[0]


@pytest.mark.parametrize(
    "values", [(0, 1), (0, 1, 2, 3, 200), (11, 12, 21, 22, 60_000), range(40)], ids=str
)
def test_categorical_image_keeps_its_classes(values):
    classes = make_region_image((150, 200), classes=len(values))[1] - 1
    classes[classes == len(values) - 1] = 0
    classes[7, 8:11] = len(values) - 1
    assert compute_ari(pp.segment(np.array(values, np.uint16)[classes]).labels, classes) == 1


def test_model_of_gray_rgb_image_detects_and_learns_color():
    gray_image = make_stained_image((300, 300))[..., :1].repeat(3, axis=2)
    patched_image, patch_mask = insert_color_patch(gray_image, np.s_[:20], (150, 30, 30))
    model = pp.fit(gray_image)
    assert model.apply(patched_image).outliers == patch_mask.sum()
    assert (
        compute_best_iou(
            model.updated(patched_image).apply(patched_image).labels.compute(), patch_mask
        )
        > 0.99
    )
