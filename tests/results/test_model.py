"""Fitting a model, and applying it to other images."""

import dataclasses

import numpy as np
import pytest
from support.synthetic import compute_ari, make_region_image

import napari_pixelpeaks as pp

BAND_NAMES = ("blue", "green", "red", "nir")
SCALE_FACTOR_BY_DTYPE = {"float32": 1 / 255, "uint16": 257}


def make_named_image(image, names=BAND_NAMES):
    return pp.Image(image, "YXC", band_names=tuple(names))


@pytest.fixture(scope="module")
def image():
    return make_region_image(channels=4, noise=15)[0]


def test_class_codes_are_stable_across_images(image):
    result = pp.segment(make_named_image(image), denoise="off")
    np.testing.assert_array_equal(
        result.model.apply(make_named_image(image[:20, :30])).labels, result.labels[:20, :30]
    )


def test_bands_are_matched_by_name(image):
    result = pp.segment(make_named_image(image))
    shuffled = make_named_image(
        np.dstack([image[..., ::-1], image[..., 0]]), (*BAND_NAMES[::-1], "swir")
    )
    np.testing.assert_array_equal(result.model.apply(shuffled).labels, result.labels)
    with pytest.raises(pp.InputError, match="lacks the channels 'nir'"):
        result.model.apply(make_named_image(image, (*BAND_NAMES[:3], "swir")))
    with pytest.raises(pp.InputError, match="has 3 channels, and the model was fitted to 4"):
        result.model.apply(image[..., :3])


@pytest.mark.parametrize("options", [{}, {"block": 2, "texture": 1}], ids=str)
@pytest.mark.parametrize(("dtype", "factor"), SCALE_FACTOR_BY_DTYPE.items())
def test_apply_normalizes_or_rejects_rescaled_values(dtype, factor, options):
    tissue = pp.samples.tissue().data
    result = pp.segment(tissue, levelling=True, **options)
    converted, rescaled = tissue.astype(dtype), tissue.astype(dtype) * factor
    assert (result.model.apply(rescaled, channel_axis=-1).labels == result.labels).mean() > 0.999
    without_quantiles = dataclasses.replace(result.model, conditions=None)
    with pytest.raises(pp.InputError, match="fitted to uint8 values in other units"):
        without_quantiles.apply(rescaled, channel_axis=-1)
    assert (result.model.apply(converted, channel_axis=-1).labels == result.labels).all()
    assert without_quantiles.apply(converted // 100, channel_axis=-1).labels.all()
    for nodata, unclassified_count in ((None, tissue[..., 0].size), (0, 0)):
        blank = result.model.apply(converted * 0, channel_axis=-1, nodata=nodata)
        assert not blank.labels.any()
        assert blank.outliers == unclassified_count


@pytest.mark.parametrize("size", [100, 500])
def test_fit_combines_several_images(size):
    image, truth = make_region_image((size, size), classes=4, channels=4)
    first = make_named_image(np.where(truth[..., None] < 4, image, 0))
    second = make_named_image(
        np.where(truth[..., None] > 1, image, 0).astype(np.float32)[..., ::-1], BAND_NAMES[::-1]
    )
    model = pp.fit([first, second], nodata=0)
    assert model.n_classes == 4
    assert compute_ari(model.apply(make_named_image(image)).labels, truth) > 0.999
