"""Stratified subsampling of the True elements of several masks."""

import numpy as np

from napari_pixelpeaks.kernels.subsampling import sample_mask_indices


def test_mask_quotas_are_proportional_and_rounded_up():
    indices = np.arange(1000).reshape(20, 50)
    masks = [indices >= 0, indices % 2 == 1, indices == 7, indices < 0]

    samples = sample_mask_indices(masks, sample_size=150)

    assert [len(sample) for sample in samples] == [100, 50, 1, 0]
    for mask, sample in zip(masks, samples, strict=True):
        assert mask.ravel()[sample].all()
        assert (np.diff(sample) > 0).all()


def test_empty_mask_gives_empty_sample():
    [sample] = sample_mask_indices([np.zeros((3, 3), bool)], sample_size=5)
    assert len(sample) == 0
