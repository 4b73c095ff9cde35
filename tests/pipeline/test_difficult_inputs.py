"""Edge cases that break segmentation tools: no-data, outliers, rare classes, tiny images."""

from functools import partial

import numpy as np
import pytest
from support.synthetic import ChunkedArray, compute_ari, compute_labels, make_region_image

import napari_pixelpeaks as pp


def test_non_finite_value_in_one_band_masks_the_pixel():
    image, truth = make_region_image(dtype=np.float32)
    is_invalid = np.random.default_rng(0).random(truth.shape) < 0.05
    corrupted_image = image.copy()
    corrupted_image[is_invalid, 1] = np.nan
    corrupted_image[0, 0, 2] = np.inf
    is_invalid[0, 0] = True
    labels = compute_labels(corrupted_image)
    np.testing.assert_array_equal(labels == 0, is_invalid)
    np.testing.assert_array_equal(labels, compute_labels(image, mask=~is_invalid))
    np.testing.assert_array_equal(labels, compute_labels(np.ma.masked_invalid(corrupted_image)))
    assert compute_ari(labels[~is_invalid], truth[~is_invalid]) > 0.999


@pytest.mark.parametrize(
    ("fill_value", "nodata"), [(-9999, -9999), (-3.4e38, -3.4e38), (-3.4028235e38, -3.40282e38)]
)
def test_extreme_nodata_value_is_equivalent_to_a_mask(fill_value, nodata):
    image, _ = make_region_image(dtype=np.float32, noise=20)
    is_valid = np.indices(image.shape[:2])[0] > 30
    filled_image = np.where(is_valid[..., None], image, np.float32(fill_value))
    np.testing.assert_array_equal(
        compute_labels(filled_image, nodata=nodata), compute_labels(image, mask=is_valid)
    )


@pytest.mark.parametrize(
    ("fill_value", "dtype"), [(-9999, "i2"), (-9999, "f4"), (-3.4028235e38, "f4"), (-3.4e38, "f8")]
)
def test_undeclared_conventional_fill_value_is_nodata(fill_value, dtype):
    image, truth = make_region_image(dtype=np.dtype(dtype).type)
    image[:20] = fill_value
    image[20:30, :, 1] = fill_value
    labels = compute_labels(image)
    assert not labels[:30].any()
    assert labels[30:].all()
    assert compute_ari(labels[30:], truth[30:]) > 0.99


@pytest.mark.parametrize(("fill_value", "nodata"), [(-32768, None), (-9999, -1)])
def test_other_fill_value_is_a_class_and_preserves_the_others(fill_value, nodata):
    image, truth = make_region_image(dtype=np.float32)
    image[:30] = fill_value
    truth[:30] = 9
    labels = compute_labels(image, nodata=nodata)
    assert labels.all()
    assert compute_ari(labels, truth) > 0.99


def test_nodata_must_match_every_band_only_in_uint8():
    """Dark water is often 0 in one band of an 8-bit image."""
    image, _ = make_region_image()
    image[:10] = 0
    image[10:20, :, 0] = 0
    assert (compute_labels(image, nodata=0) == 0).sum() == 10 * 128
    assert (compute_labels(image.astype(np.uint16), nodata=0) == 0).sum() == 20 * 128


def test_chunk_padding_is_excluded_from_the_fit(small_limits):
    image, truth = make_region_image((101, 67))
    result = pp.segment(pp.Image(ChunkedArray(image, (32, 32, 3)), "YXC"), fit_pixels="all")
    assert (result.histograms.counts.sum(axis=1) == 101 * 67).all()
    assert result.n_classes == 4
    assert compute_ari(result.labels, truth) > 0.999


@pytest.mark.parametrize("seed", range(3))
def test_tissue_is_resolved_on_a_slide_of_mostly_glass(seed):
    truth = np.zeros((900, 900), int)
    truth[300:500, 300:500] = make_region_image((200, 200), classes=3, seed=seed)[1]
    colors = np.array([[238, 235, 240], [225, 150, 190], [170, 100, 170], [90, 50, 130]])
    shading = np.linspace(-4, 4, 900)[:, None, None]
    noise_stds = np.where(truth, 9, 2)[..., None]
    noise = np.random.default_rng(seed).normal(size=(900, 900, 3)) * noise_stds
    labels = compute_labels((colors[truth] + shading + noise).clip(0, 255).astype(np.uint8))
    assert (labels[truth == 0] == 1).mean() > 0.999
    assert compute_ari(labels[truth > 0], truth[truth > 0]) > 0.95


@pytest.mark.parametrize(("channel_count", "seed"), [(3, 0), (3, 1), (1, 2), (12, 3), (40, 4)])
def test_small_patch_in_a_large_image_is_a_class(channel_count, seed):
    tile, _ = make_region_image((250, 250), channels=channel_count, seed=seed, dtype=np.uint16)
    image = np.tile(tile, (8, 8, 1))
    top, left = np.random.default_rng(seed).integers(0, 1900, 2)
    patch = np.s_[top : top + 64, left : left + 64]
    image[*patch, -1] += 300
    image[patch] = tile[:64, :64] % 5 + image[top, left]
    labels = compute_labels(image, seed=seed)
    assert len(np.unique(labels[patch])) == 1
    assert (labels == labels[top, left]).sum() == 64 * 64


@pytest.mark.parametrize("chunks", [(128, 128, 6), (1, 900, 6), (250, 333, 1)])
def test_each_chunk_is_read_once_per_pass(chunks):
    tile, _ = make_region_image((300, 300), channels=6, noise=25)
    array = ChunkedArray(np.tile(tile, (3, 3, 1)), chunks)
    result = pp.segment(pp.Image(array, "YXC"))
    assert any(result.model.classifier.embedding.compute_halo(result.image))
    assert array.reads.max() == 1
    for run_pass in (result.labels.compute, result.table):
        array.reads[:] = 0
        run_pass()
        assert (array.reads == 1).all()
    array.reads[:] = 0
    pp.segment(pp.Image(array, "YXC"), fit_pixels="all")
    assert array.reads.max() == 2


@pytest.mark.parametrize("hot_fraction", [0.0002, 0.002, 0.02])
@pytest.mark.parametrize("in_every_channel", [True, False])
def test_hot_pixels_do_not_affect_other_labels(hot_fraction, in_every_channel):
    image, truth = make_region_image((200, 200), dtype=np.uint16, noise=8)
    rng = np.random.default_rng(0)
    is_hot = rng.random(truth.shape) < hot_fraction
    channel_indices = slice(None) if in_every_channel else rng.integers(3, size=is_hot.sum())
    image[is_hot, channel_indices] = 65535
    assert compute_ari(compute_labels(image)[~is_hot], truth[~is_hot]) > 0.995


def test_sparse_constant_and_empty_channels_do_not_affect_labels():
    image, truth = make_region_image(dtype=np.float32)
    sparse_channel = np.zeros_like(truth, np.float32)
    sparse_channel[::40, ::50] = 3
    constant_channel = np.full_like(sparse_channel, 7)
    empty_channel = np.full_like(sparse_channel, np.nan)
    image = np.dstack([image, sparse_channel, constant_channel, empty_channel])
    result = pp.segment(image, channel_axis=-1)
    assert compute_ari(result.labels, truth) > 0.995
    assert "constant: channel 4" in repr(result)
    assert "no data: channel 5" in repr(result)


def test_constant_image_is_one_class():
    image = np.full((20, 30), 5.0)
    image[3] = np.nan
    result = pp.segment(image, n_classes=3)
    np.testing.assert_array_equal(result.labels, image == 5)


def test_fully_masked_image_is_rejected_by_segment_but_not_by_apply():
    image, _ = make_region_image()
    empty_mask = np.zeros(image.shape[:2], bool)
    with pytest.raises(pp.InputError, match="no valid pixel"):
        pp.segment(image, mask=empty_mask)
    result = pp.segment(image).model.apply(image, mask=empty_mask)
    assert not result.labels.any()
    assert not result.table().pixels.any()


@pytest.mark.parametrize("option", ["mask", "fit_mask", "nodata"])
def test_tiny_valid_region_in_a_large_image_is_segmented(option):
    image = np.zeros((3000, 3000, 3), np.uint8)
    valid_window = np.s_[1003:1043, 2011:2051]
    image[valid_window], truth = make_region_image((40, 40))
    value = 0 if option == "nodata" else image[..., 0] > 0
    labels = compute_labels(image, **{option: value})
    assert compute_ari(labels[valid_window], truth) > 0.99
    assert np.count_nonzero(labels) == (labels.size if option == "fit_mask" else truth.size)


@pytest.mark.parametrize("channel_count", [1, 2, 3, 8, 600])
@pytest.mark.parametrize("class_count", [2, 3, 7])
def test_well_separated_classes_are_recovered(class_count, channel_count):
    image, truth = make_region_image(
        classes=class_count, channels=channel_count, noise=3, seed=class_count
    )
    result = pp.segment(image, channel_axis=-1)
    assert result.n_classes == class_count
    assert compute_ari(result.labels, truth) > 0.999


@pytest.mark.parametrize("channel_count", [1, 3, 20])
@pytest.mark.parametrize("side", [40, 200, 700])
@pytest.mark.parametrize("distribution", ["normal", "uniform", "poisson", "rounded", "exponential"])
def test_pure_noise_is_one_class(distribution, side, channel_count):
    rng = np.random.default_rng(side)
    samplers = {
        "normal": rng.normal,
        "uniform": rng.uniform,
        "poisson": partial(rng.poisson, 3),
        "rounded": lambda size: rng.normal(9, 1.5, size).round(),
        "exponential": rng.exponential,
    }
    noise = samplers[distribution](size=(side, side, channel_count))
    assert pp.segment(noise, channel_axis=-1).n_classes == 1


def test_class_count_is_limited_to_the_distinct_values():
    _, truth = make_region_image(classes=3)
    result = pp.segment(truth * 50, n_classes=8)
    assert result.n_classes == 3
    assert "8 classes were asked for" in repr(result)
    assert result.table().pixels.tolist() == sorted(np.bincount(truth.ravel())[1:], reverse=True)


@pytest.mark.parametrize("shape", [(1, 1), (1, 2), (2, 3), (1, 500), (500, 1), (5, 40)])
@pytest.mark.parametrize(
    "options", [{}, {"preset": "paper"}, {"n_classes": 2, "sigma": 2}], ids=str
)
def test_tiny_image_is_segmented(shape, options):
    result = pp.segment(np.random.default_rng(0).random(shape), **options)
    assert result.labels.compute().shape == shape
    assert 1 <= result.n_classes == result.labels.max()
