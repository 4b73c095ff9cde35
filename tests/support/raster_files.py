"""Helpers that write small raster files, and read and check opened images."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import rasterio
from affine import Affine

from napari_pixelpeaks.raster.image import from_grid_axes, to_grid_axes
from napari_pixelpeaks.raster.windows import make_full_window, subdivide_window

UTM = "EPSG:32633"


def make_random_array(*shape, dtype="uint8", seed=0):
    """Return reproducible integers from 1 to 119, which are nonzero and fit in any dtype."""
    return np.random.default_rng(seed).integers(1, 120, shape).astype(dtype)


def make_north_up_transform(size=10, left=500_000, top=4_000_000):
    """Return the transform of square pixels of `size` map units."""
    return Affine(size, 0, left, 0, -size, top)


def write_raster(path, bands, *, edit=None, **profile):
    """Write a (Y, X) or (C, Y, X) array, by default on a 10 m UTM grid, and return `path`.

    `edit`, if given, is called with the open dataset after the pixels are written.
    """
    bands = bands.reshape(-1, *bands.shape[-2:])
    band_count, height, width = bands.shape
    profile = {"crs": UTM, "transform": make_north_up_transform(), **profile}
    with rasterio.open(
        path, "w", count=band_count, height=height, width=width, dtype=bands.dtype, **profile
    ) as dataset:
        dataset.write(bands)
        if edit:
            edit(dataset)
    return path


def read_values(image):
    """Return the selected channels of the entire image, as (C, T, Z, Y, X)."""
    return image.read_window(make_full_window(image.grid_shape)).values


def read_valid_mask(image):
    """Return the mask of the entire image, along its label axes."""
    mask = image.read_window(make_full_window(image.grid_shape)).mask
    return from_grid_axes(mask, image.label_axes)


def assert_pixels(image, expected, axes):
    """Assert that a pickled copy, read in uneven windows by several threads, equals `expected`."""
    assert image.axes == axes
    assert image.shape == expected.shape
    unpickled_image = pickle.loads(pickle.dumps(image))
    expected = to_grid_axes(np.asarray(expected), axes, "CTZYX")[list(image.channels)]
    window_shape = [size * 2 // 3 + 1 for size in image.grid_shape]
    windows = list(subdivide_window(make_full_window(image.grid_shape), window_shape))
    with ThreadPoolExecutor(3) as pool:
        blocks = pool.map(unpickled_image.read_window, windows)
        for window, block in zip(windows, blocks, strict=True):
            np.testing.assert_array_equal(block.values, expected[(slice(None), *window)])
