"""Unsupervised classes of neighborhoods, through the ``context`` option."""

import json

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import ndimage
from support import reference_neighborhood
from support.synthetic import compute_ari, make_texture_image

import napari_pixelpeaks as pp
from napari_pixelpeaks.pipeline.predict import make_confidence_predictor

SMALL_BLOCK_BYTES = 1 << 17


@pytest.fixture(scope="module")
def image():
    """Three textures with the same pixel colors, as 8-bit RGB."""
    return make_texture_image()[0]


@pytest.fixture(scope="module")
def truth():
    return make_texture_image()[1]


@pytest.fixture(scope="module")
def result(image):
    return pp.segment(image, context=16)


def test_context_separates_textures_with_the_same_colors(image, truth, result):
    assert compute_ari(pp.segment(image, n_classes=3).labels, truth) < 0.3
    assert compute_ari(result.with_classes(3).labels, truth) > 0.9
    assert compute_ari(result.labels, truth) > 0.85


@pytest.mark.parametrize("radius", [8, 24, 40])
def test_boundaries_follow_edges_without_a_transition_class(radius):
    y, x = np.indices((512, 512))
    truth = np.where(y > 380, 1, 2 * (np.hypot(y - 190, x - 256) < 150))
    image = np.random.default_rng(0).normal(60 + 60 * truth, 8).astype(np.uint8)
    labels = pp.segment(image, context=radius, n_classes=3).labels.compute()
    is_interior = ndimage.maximum_filter(truth, 7) == ndimage.minimum_filter(truth, 7)
    assert compute_ari(labels[is_interior], truth[is_interior]) > 0.99


@pytest.mark.parametrize("radius", [3, 20, 100])
@pytest.mark.parametrize("shape", [(301, 270), (37, 90, 75)])
def test_prediction_is_independent_of_windows_and_chunks(shape, radius, set_limits):
    rng = np.random.default_rng(radius)
    image = ndimage.gaussian_filter(rng.normal(size=shape), 2).astype(np.float32)
    image[rng.random(shape) < 0.01] = np.nan
    image[..., :40, :30] = np.nan
    result = pp.segment(image, channel_axis=None, context=radius)
    assert_array_equal(result.labels.compute() == 0, np.isnan(image))

    confidence, grid_shape = result.confidence.compute(), result.image.grid_shape
    predictor = make_confidence_predictor(result.model)
    for _ in range(4):
        bounds = np.sort(rng.integers(grid_shape, size=(2, 4)), axis=0).T
        window = tuple(slice(first, last + 1) for first, last in bounds.tolist())
        expected = confidence.reshape(grid_shape)[window]
        assert_array_equal(predictor.predict_window(result.image, window), expected)

    set_limits(neighborhood_block_bytes=SMALL_BLOCK_BYTES)
    chunked_result = pp.segment(da.from_array(image, 50), channel_axis=None, context=radius)
    assert chunked_result.labels.npartitions > 1
    assert_array_equal(chunked_result.confidence.compute(), confidence)


@pytest.mark.parametrize("radius", [5, 70])
@pytest.mark.parametrize("is_supervised", [False, True])
def test_labels_match_reference_implementation(image, truth, radius, is_supervised, tmp_path):
    image, truth = image[:301, :275], truth[:301, :275]
    examples = np.where(np.arange(275) % 90 == 9, truth + 1, 0) if is_supervised else None
    result = pp.segment(image, context=radius, examples=examples)
    record = json.loads(result.model.save(tmp_path / "model.json").read_text())["model"]
    expected = reference_neighborhood.predict_clusters(record, image.astype(float))
    assert (result.phases["expanded"].compute() == expected).mean() > 0.999


def test_each_block_of_a_dask_source_is_computed_once(image, result, set_limits):
    set_limits(neighborhood_block_bytes=SMALL_BLOCK_BYTES)
    computed_block_ids = []

    def record_block(block, block_id=None):
        computed_block_ids.append(block_id)
        return block

    source = da.from_array(image, (100, 100, 3)).map_blocks(record_block, meta=image[:0, :0])
    labels = pp.segment(source, channel_axis=-1, context=64).labels.compute()
    assert sorted(computed_block_ids) == list(np.ndindex(source.numblocks))
    assert_array_equal(labels, result.refit(context=64).labels.compute())


def test_radius_accepts_a_physical_unit(image, result):
    calibrated_result = pp.segment(image, spacing="0.5 um", context="0.008 mm")
    assert calibrated_result.model.parameters.context == 16
    assert_array_equal(calibrated_result.labels, result.labels)


def test_apply_keeps_the_physical_radius_on_smaller_pixels(image, truth):
    model = pp.segment(image, spacing="1 um", context=16, n_classes=3).model
    upsampled_image = image.repeat(2, axis=0).repeat(2, axis=1)
    labels = model.apply(upsampled_image, spacing="0.5 um").labels
    assert compute_ari(labels[::2, ::2], truth) > 0.9


def test_frames_are_labeled_independently(image, result):
    series = np.stack([image, image[::-1]])
    labels = result.model.apply(series, axes="TYXC", as_is=True).labels.compute()
    assert_array_equal(labels[0], result.labels)


def test_intermediate_phases_agree_with_the_classes(result):
    phases = {name: labels.compute() for name, labels in result.phases.items()}
    is_classified = phases["bimodulated"] > 0
    assert 0.2 < is_classified.mean() < 1
    assert phases["expanded"].all()
    code_lookup = np.append(0, result.model.legend.cluster_codes)
    assert (code_lookup[phases["bimodulated"]] == phases["classes"])[is_classified].mean() > 0.99


def test_table_and_diagnostics_support_a_context(result):
    expected_counts = np.bincount(result.labels.compute().ravel())[1:]
    assert result.table().pixels.tolist() == expected_counts.tolist()
    assert len(pp.diagnostics.confusable_classes(result)) > 1


def test_saved_model_reproduces_every_phase(image, result, tmp_path):
    model = pp.load_model(result.model.save(tmp_path / "model.json"))
    for name, labels in model.apply(image).phases.items():
        assert_array_equal(labels, result.phases[name])


def test_refit_to_another_radius_transfers_class_names(result):
    result = result.with_classes(3)
    refitted_result = result.renamed(int(result.labels[10, 10]), "fine").refit(context=12)
    names = {style.code: style.name for style in refitted_result.classes}
    assert names[int(refitted_result.labels[10, 10])] == "fine"


@pytest.mark.parametrize("pixels", [np.zeros((40, 40)), np.arange(6.0).reshape(1, 6), np.eye(2)])
def test_constant_and_tiny_images_are_labeled(pixels):
    assert pp.segment(pixels, context=30).labels.compute().all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"context": "50 um"}, "no known length"),
        ({"context": "5 mm", "spacing": "1 um"}, "5,000 pixels"),
        ({"context": "5 parsecs", "spacing": "1 um"}, "not a length"),
        ({"context": -1}, "not allowed"),
        ({"context": 8, "preset": "paper"}, "paper preset"),
    ],
)
def test_invalid_radius_is_rejected(options, message):
    with pytest.raises(pp.InputError, match=message):
        pp.segment(np.eye(20), **options)


@pytest.mark.parametrize("radius", [8, 40])
def test_uniform_noise_gives_one_class(radius):
    noise = np.random.default_rng(0).integers(256, size=(800, 800, 3), dtype=np.uint8)
    assert pp.segment(noise, context=radius).n_classes == 1
