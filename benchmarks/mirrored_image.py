"""Images of any size, made by tiling a real image with its reflections and adding noise."""

import math

import dask.array as da
import numpy as np
from scenes import get_data_directory

import napari_pixelpeaks as pp

_NOISE_SHAPE = (1531, 61)
"""Both sizes are prime, so that the noise and the image do not repeat with the same period."""
_STRIP_HEIGHT = 256


def load_source_image(name):
    """Return the real image called `name`, as a (Y, X, C) array of unsigned integers."""
    match name:
        case "slide":
            return _read_image_file("formats/slide/tcga-cr-7395-01a-01-ts1.svs")
        case "skin":
            return _read_image_file("images/he_skin.tif")
        case "sentinel":
            bands = _read_scene_image("rs_sentinel2_amazon")
            return (bands * (8000 / bands.max())).astype(np.uint16)
        case "aviris":
            return _read_scene_image("rs_indian_pines")[..., ::5].astype(np.uint16)
        case "aviris200":
            return _read_scene_image("rs_indian_pines").astype(np.uint16)
        case "mibi":
            return _read_image_file("images/mibi_dcis_Point2203")[..., :40].astype(np.uint16)
    raise ValueError(f"Unknown source image {name!r}.")


class MirroredImage:
    """A lazy (side, side, C) array that repeats the source image `name`, with uniform noise.

    The noise is about a fortieth of each channel's standard deviation. The sparse counts of "mibi"
    get none. An index is a tuple of three slices, and the first two need a start and a stop.
    """

    def __init__(self, name, side):
        image = load_source_image(name)
        channel_count = image.shape[-1]
        self.shape = (side, side, channel_count)
        self.dtype = image.dtype

        amplitudes = np.ceil(image.std(axis=(0, 1)) / 20).astype(int)
        if name == "mibi":
            amplitudes[:] = 0
        rng = np.random.default_rng(0)
        noise = rng.integers(0, 2 * amplitudes + 1, (*_NOISE_SHAPE, channel_count))
        self._noise = noise.astype(self.dtype)

        # The noise is unsigned, so its mean is subtracted here. Clipping prevents an overflow.
        image = image.clip(amplitudes, np.iinfo(self.dtype).max - amplitudes) - amplitudes
        padding = ((0, image.shape[0]), (0, image.shape[1]), (0, 0))
        self._tile = np.pad(image.astype(self.dtype), padding, "symmetric")

    def __getitem__(self, window):
        row_span, column_span, channel_span = window
        rows = np.arange(row_span.start, row_span.stop)
        columns = np.arange(column_span.start, column_span.stop)
        pixels = _take_periodic(self._tile, rows, columns)
        pixels += _take_periodic(self._noise, rows, columns)
        return pixels[..., channel_span]

    def to_dask(self, chunk_side=1000):
        """Return a dask array whose blocks are generated when they are computed."""
        chunks = da.core.normalize_chunks((chunk_side, chunk_side, -1), self.shape)
        meta = self._tile[:0, :0]
        return da.map_blocks(self._generate_block, chunks=chunks, meta=meta, name="mirrored")

    def to_numpy(self):
        """Return the full image in memory."""
        array = np.empty(self.shape, self.dtype)
        self.copy_into(array)
        return array

    def copy_into(self, array, strip_height=_STRIP_HEIGHT):
        """Fill `array` in strips, so that temporary arrays stay small."""
        height, width, _ = self.shape
        for top in range(0, height, strip_height):
            rows = slice(top, min(top + strip_height, height))
            array[rows] = self[rows, 0:width, :]

    def _generate_block(self, block_info):
        return self[tuple(slice(*bounds) for bounds in block_info[None]["array-location"])]


def _take_periodic(tile, rows, columns):
    """Return a copy of consecutive `rows` and `columns` of the periodic extension of `tile`."""
    height, width = tile.shape[:2]
    if len(columns) < width:
        return tile[rows[:, None] % height, columns % width]
    period = np.roll(tile.take(rows, axis=0, mode="wrap"), -columns[0], axis=1)
    return np.tile(period, (1, math.ceil(len(columns) / width), 1))[:, : len(columns)]


def _read_image_file(relative_path):
    image = pp.open_image(get_data_directory() / relative_path)
    return np.moveaxis(np.asarray(image.data[...]), image.axes.index("C"), -1)


def _read_scene_image(name):
    return np.load(get_data_directory() / "truth" / f"{name}.npz")["image"]
