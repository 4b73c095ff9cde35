"""Results with a background, a later pixel size, or a single valid pixel."""

import numpy as np
import pytest

import napari_pixelpeaks as pp


@pytest.fixture(scope="module")
def squares():
    image = np.zeros((60, 60), np.uint8)
    image[5:15, 5:15], image[30:40, 30:40] = 120, 250
    return pp.segment(image, n_classes=3)


def test_diameter_uses_all_classes_besides_background(squares):
    foreground = squares.without(int(squares.labels[0, 0].compute()))
    assert foreground.objects(diameter=10).table()["pixels"].tolist() == [100, 100]


def test_table_takes_spacing(squares):
    table = squares.table(spacing="0.5 mm", unit="mm2")
    assert sorted(table["area"]) == pytest.approx([25, 25, 850])


def test_context_labels_single_valid_pixel():
    image = np.full((40, 40, 3), np.nan, np.float32)
    image[5, 7] = 1, 2, 3
    labels = pp.segment(image, context=4, channel_axis=-1).labels.compute()
    assert np.argwhere(labels).tolist() == [[5, 7]]
