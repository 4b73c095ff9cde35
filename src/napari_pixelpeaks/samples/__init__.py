"""Sample images that need no download: two real ones and three synthetic ones."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from napari_pixelpeaks.raster.geometry import Geometry
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.windows import make_full_window
from napari_pixelpeaks.samples.terrain import TerrainArray

_RGB_BAND_NAMES = ("red", "green", "blue")
_SATELLITE_BAND_NAMES = (*_RGB_BAND_NAMES, "nir", "swir1", "swir2")
_MAX_COARSEST_LEVEL_SIDE = 1024
"""Pyramid levels are added until both sides have at most this many pixels."""

# Both tables have a row for each land cover class of `TerrainArray`.
_LAND_COVER_COLORS = (
    (38, 84, 130),  # water
    (214, 196, 148),  # sand
    (128, 158, 78),  # grass
    (46, 96, 54),  # forest
    (134, 120, 108),  # rock
    (232, 236, 240),  # snow
)
_LAND_COVER_REFLECTANCES = (
    (500, 850, 1200, 400, 300, 280),
    (2700, 2350, 1750, 3200, 4000, 3500),
    (1150, 1500, 750, 3900, 2600, 1500),
    (480, 850, 450, 2900, 1400, 700),
    (1750, 1550, 1350, 2050, 2600, 2300),
    (4300, 4400, 4500, 3700, 800, 650),
)
"""Reflectance times 10,000, in the order of `_SATELLITE_BAND_NAMES`."""


class Sample(NamedTuple):
    """An entry of `SAMPLES`, which the napari plugin and the command line offer by name."""

    code: str
    """A Python expression that evaluates to the image, for exported scripts."""
    make: Callable[[], Image]


class Scene(NamedTuple):
    """A synthetic image and its ground truth: the class of each pixel, numbered from 1."""

    image: Image
    truth: np.ndarray


def tissue() -> Image:
    """Return scikit-image's RGB image of colonic glands, stained with DAB and hematoxylin."""
    from skimage.data import immunohistochemistry

    return Image(immunohistochemistry(), "YXC", "tissue", _RGB_BAND_NAMES)


def cells() -> Image:
    """Return scikit-image's quantitative phase image of a cell in saline."""
    from skimage.data import cell

    geometry = Geometry(spacing=(1.0, 1.0, 0.107, 0.107), unit="micrometer")
    return Image(cell(), "YX", "cells", geometry=geometry)


def landscape(shape: tuple[int, int] = (1024, 1024), *, noise: float = 90, seed: int = 0) -> Scene:
    """Generate a satellite scene of six uint16 bands, with 10 m pixels in UTM zone 33 north.

    Its classes are water, sand, grass, forest, rock and snow.

    Parameters
    ----------
    shape
        The height and width, in pixels.
    noise
        The standard deviation of the noise, on a scale where 10,000 is full reflectance.
    seed
        Determines the terrain and the noise.
    """
    from rasterio.crs import CRS

    terrain = TerrainArray(shape, np.array(_LAND_COVER_REFLECTANCES, np.uint16), noise, seed)
    pixels, truth = terrain.draw(make_full_window(shape))
    bands = np.ascontiguousarray(np.moveaxis(pixels, 2, 0))
    geometry = Geometry(
        unit="meter",
        crs=CRS.from_epsg(32633).to_wkt(),
        transform=(10.0, 0.0, 400_000.0, 0.0, -10.0, 5_200_000.0),
    ).with_map_spacing()
    return Scene(Image(bands, "CYX", "landscape", _SATELLITE_BAND_NAMES, geometry=geometry), truth)


def mondrian(shape: tuple[int, int] = (240, 320), *, rectangles: int = 20, seed: int = 0) -> Scene:
    """Generate the paper's test image: random colored rectangles on white, which is class 1.

    Parameters
    ----------
    shape
        The height and width, in pixels.
    rectangles
        The number of rectangles. Later ones may cover earlier ones.
    seed
        Determines their positions, sizes and colors.
    """
    rng = np.random.default_rng(seed)
    colors = np.vstack([(255, 255, 255), rng.integers(0, 256, (rectangles, 3))]).astype(np.uint8)
    truth = np.ones(shape, np.min_scalar_type(rectangles + 1))
    for label in range(2, rectangles + 2):
        height, width = size = np.ceil(rng.uniform(0.1, 0.4, 2) * shape).astype(int)
        top, left = rng.integers(0, shape - size, endpoint=True)
        truth[top : top + height, left : left + width] = label
    return Scene(Image(colors[truth - 1], "YXC", "mondrian", _RGB_BAND_NAMES), truth)


def huge(shape: tuple[int, int] = (100_000, 100_000), *, noise: float = 5, seed: int = 0) -> Image:
    """Return a multiscale RGB landscape that takes no memory or disk, as it is generated on read.

    ``image.data.draw((rows, columns))`` returns the pixels and the ground truth for two slices.

    Parameters
    ----------
    shape
        The height and width of the finest level, in pixels.
    noise
        The standard deviation of the noise at the finest level, in 8-bit values.
    seed
        Determines the terrain and the noise.
    """
    colors = np.array(_LAND_COVER_COLORS, np.uint8)
    coarsest_level = ((max(shape) - 1) // _MAX_COARSEST_LEVEL_SIDE).bit_length()
    finest_image, *coarser_images = (
        Image(TerrainArray(shape, colors, noise, seed, level), "YXC", "huge", _RGB_BAND_NAMES)
        for level in range(coarsest_level + 1)
    )
    return finest_image.with_pyramid(coarser_images)


SAMPLES: dict[str, Sample] = {
    "tissue": Sample("pp.samples.tissue()", tissue),
    "cells": Sample("pp.samples.cells()", cells),
    "landscape": Sample("pp.samples.landscape().image", lambda: landscape().image),
    "mondrian": Sample("pp.samples.mondrian().image", lambda: mondrian().image),
    "huge": Sample("pp.samples.huge()", huge),
}
