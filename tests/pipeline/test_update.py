"""Incremental fits with `Model.updated`."""

import numpy as np
import pytest
from support.synthetic import compute_ari, make_region_image

import napari_pixelpeaks as pp


def mask_classes(image, truth, codes):
    """Return `image` with NaN in the pixels whose true class is in `codes`."""
    return np.where(np.isin(truth, codes)[..., None], np.nan, image)


@pytest.mark.parametrize("channel_count", [1, 3, 12])
@pytest.mark.parametrize("is_reloaded", [False, True])
def test_update_preserves_existing_classes_and_adds_new_ones(channel_count, is_reloaded, tmp_path):
    image, truth = make_region_image(
        (160, 160), classes=5, channels=channel_count, dtype=np.float32
    )
    new_codes = [2, 5]
    result = pp.segment(mask_classes(image, truth, new_codes), channel_axis=-1)
    initial_model = result.renamed(2, "water").styled("water", code=80, color="teal").model
    if is_reloaded:
        initial_model = pp.load_model(initial_model.save(tmp_path / "model.json"))

    model = initial_model.updated(mask_classes(image, truth, [1]), channel_axis=-1)

    assert model.n_classes == 5
    assert set(initial_model.classes) < set(model.classes)
    initial_labels = initial_model.apply(image, channel_axis=-1).labels.compute()
    labels = model.apply(image, channel_axis=-1).labels.compute()
    assert (labels == initial_labels)[~np.isin(truth, new_codes)].mean() > 0.999
    assert compute_ari(labels, truth) > 0.99
    cut_legend = model.with_classes(5).legend
    assert compute_ari(cut_legend.cluster_classes, model.legend.cluster_classes) == 1
    for class_count in range(1, 9):
        assert model.with_classes(class_count).n_classes == class_count


def test_update_with_known_colors_adds_no_class_or_microcluster():
    tissue = pp.samples.tissue().data
    model = initial_model = pp.fit(tissue)
    for image in (tissue[::-1], tissue[:200], tissue[100:400, 200:]):
        model = model.updated(image)
    assert model.classes == initial_model.classes
    microclusters = model.classifier.summary.microclusters
    assert microclusters.total_count == 2 * 512**2 + 200 * 512 + 300 * 312
    assert len(microclusters) == len(initial_model.classifier.summary.microclusters)


def test_update_adds_a_class_for_a_small_new_patch():
    tissue = pp.samples.tissue().data
    patch = np.s_[100:120, 300:320]
    patched_image = tissue.copy()
    patched_image[patch] = np.random.default_rng(0).normal((40, 130, 70), 4, (20, 20, 3))
    initial_model = pp.fit(tissue)
    labels = initial_model.updated(patched_image).apply(patched_image).labels.compute()
    assert (labels[patch] == initial_model.n_classes + 1).all()
    assert np.count_nonzero(labels > initial_model.n_classes) < 420


def test_update_of_a_categorical_image_adds_only_its_new_values():
    image = pp.samples.mondrian().image.data
    initial_model = pp.fit(image)
    patched_image = image[:150].copy()
    patched_image[:10, :10] = (1, 2, 3)
    model = initial_model.updated(image[:, 100:]).updated(patched_image)
    assert model.n_classes == initial_model.n_classes + 1
    np.testing.assert_array_equal(model.apply(image).labels, initial_model.apply(image).labels)


@pytest.mark.parametrize("gray_levels", [(240, 240), (240, 30)])
def test_model_of_constant_colors_is_updated_with_a_real_image(gray_levels):
    flat_image = np.repeat(np.uint8(gray_levels), 50 * 25 * 3).reshape(50, 50, 3)
    initial_model = pp.fit(flat_image)
    model = initial_model.updated(pp.samples.tissue().data)
    assert initial_model.n_classes < model.n_classes < 20
    assert (model.apply(flat_image).labels == initial_model.apply(flat_image).labels).all()


def test_update_rejects_the_paper_preset():
    image, _ = make_region_image()
    with pytest.raises(pp.InputError, match="paper preset"):
        pp.fit(image, preset="paper").updated(image)


def test_update_rejects_a_fully_masked_image():
    image, _ = make_region_image()
    with pytest.raises(pp.InputError, match="no valid pixel"):
        pp.fit(image).updated(image, mask=np.zeros(image.shape[:2], bool))
