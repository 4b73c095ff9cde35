"""An 8-bit no-data value in only some channels: scan gaps and clipped shades."""

import numpy as np
import pytest
from scipy import ndimage
from support.raster_files import write_raster

import napari_pixelpeaks as pp
from napari_pixelpeaks.pipeline.loading import load_image
from napari_pixelpeaks.raster.patches import compute_valid_mask

ROWS, COLUMNS = np.indices((90, 110))
NOISE = np.random.default_rng(0).normal(size=(3, *ROWS.shape))
TERRAIN = ndimage.gaussian_filter(NOISE, (0, 6, 6)) * 300 + NOISE * 2


def read_valid_pixels(source, **options):
    image = load_image(source, **options)
    pixels = image.read_window(tuple(slice(0, size) for size in image.grid_shape))
    is_valid = compute_valid_mask(pixels, image)
    return np.ones(ROWS.shape, bool) if is_valid is None else is_valid[0, 0]


@pytest.mark.parametrize("nodata", [0, 255])
def test_scan_gaps_are_nodata(tmp_path, nodata):
    is_gap = np.stack([(ROWS + COLUMNS // 8 + band) % 20 < 4 for band in range(3)])
    bands = np.where(is_gap, nodata, TERRAIN + 90).astype("u1")
    expected = ~is_gap.any(axis=0)
    np.testing.assert_array_equal(read_valid_pixels(bands, channel_axis=0, nodata=nodata), expected)
    path = write_raster(tmp_path / "a.tif", bands, nodata=nodata, photometric="RGB")
    assert pp.open_image(path).channel_names == ("red", "green", "blue")
    np.testing.assert_array_equal(read_valid_pixels(path), expected)


def test_clipped_shades_and_pure_colors_are_data():
    clipped_bands = (TERRAIN + np.array([0, 90, 90])[:, None, None]).clip(0).astype("u1")
    bands_with_red = (TERRAIN + 90).astype("u1")
    bands_with_red[:, 20:60, 20:60] = np.array([250, 0, 0])[:, None, None]
    for bands in (clipped_bands, bands_with_red):
        assert read_valid_pixels(bands, channel_axis=0, nodata=0).all()


def test_thresholded_stains_are_data():
    bands = (TERRAIN + 90).astype("u1")
    bands[0, ROWS > 30] = 0
    bands[1, COLUMNS > 30] = 0
    assert read_valid_pixels(bands, channel_axis=0, nodata=0).all()
