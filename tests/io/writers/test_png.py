"""The PNG preview writer."""

import json

import numpy as np
import PIL.Image
import pytest
from support.label_maps import CLASSES, PROVENANCE, export_labels, make_random_labels


@pytest.mark.parametrize("classes", [CLASSES, CLASSES * 100], ids=["palette", "rgba"])
def test_output_is_subsampled_central_slice(classes, tmp_path):
    labels = make_random_labels((3, 30, 5000), np.uint16)
    path = export_labels("png", tmp_path, labels, axes="ZYX", chunks=2000, classes=classes)
    colors = np.array([(0, 0, 0, 0), (0, 0, 255, 255), (0, 160, 16, 255), (200, 30, 40, 255)])
    with PIL.Image.open(path) as png:
        np.testing.assert_array_equal(png.convert("RGBA"), colors[labels[1, ::3, ::3]])
        assert json.loads(png.text["pixelpeaks"]) == PROVENANCE


def test_every_object_id_is_opaque(tmp_path):
    labels = np.array([[0, 1, 255, 256, 2**40]], np.uint64)
    with PIL.Image.open(export_labels("png", tmp_path, labels, classes=())) as png:
        assert np.asarray(png.convert("RGBA"))[0, :, 3].tolist() == [0, 255, 255, 255, 255]
