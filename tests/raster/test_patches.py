"""Extraction of a patch with its halo from a block of pixels."""

import numpy as np

from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.patches import extract_patch


def test_halo_is_clipped_to_padded_window():
    values = np.arange(3 * 20 * 30).reshape(3, 20, 30)
    image = Image(values, "TYX")
    padded_window, window = np.s_[1:3, 0:1, 4:16, 5:25], np.s_[1:3, 0:1, 5:10, 10:24]
    pixels = image.read_window(padded_window)

    patch = extract_patch(image, pixels, padded_window, window, halo=(0, 0, 2, 2))

    np.testing.assert_array_equal(patch.values[0, :, 0], values[1:3, 4:12, 8:25])
    np.testing.assert_array_equal(patch.values[0][patch.core_window], values[:, None][window])
    assert patch.origins.tolist() == [[0, 4, 8], [0, 4, 8]]
    assert patch.frame_indices.tolist() == [1, 2]
