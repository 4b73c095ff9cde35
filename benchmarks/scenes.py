"""Images with ground truth: a directory of real scenes, and generators of synthetic ones."""

import json
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage

_MIN_CLASS_FRACTION = 0.005
"""A true class with a smaller fraction of the labeled pixels is treated as unlabeled."""
_CELL_COUNT = 110


class Scene(NamedTuple):
    """An image and its ground truth."""

    name: str
    collection: str
    """The images of a collection are similar, so cross-validation holds them out together."""
    image: np.ndarray
    """(Y, X, C) or (Z, Y, X, C), with NaN for no data."""
    truth: np.ndarray
    """The true class of each pixel, or 0 where it is unlabeled."""

    @property
    def class_count(self):
        return np.count_nonzero(np.unique(self.truth))


def get_data_directory():
    """Return the directory that ``PIXELPEAKS_DATA`` names, or exit if it is not set."""
    if "PIXELPEAKS_DATA" not in os.environ:
        raise SystemExit("Set PIXELPEAKS_DATA to the directory that contains truth/ and images/.")
    return Path(os.environ["PIXELPEAKS_DATA"])


def get_middle_slice(image):
    """Return the middle slice of a (Z, Y, X, C) volume, or a (Y, X, C) image unchanged."""
    return image[len(image) // 2] if image.ndim == 4 else image


def read_scene_metadata(directory):
    """Return the entries of the optional ``sources.json`` in `directory`, by scene name."""
    path = directory / "sources.json"
    return json.loads(path.read_text()) if path.exists() else {}


def load_real_scenes(directory):
    """Yield a `Scene` for each NAME.npz, which has the arrays image, truth and optionally nodata.

    The collection comes from ``sources.json``, and defaults to the first two words of NAME.
    """
    metadata = read_scene_metadata(directory)
    for path in sorted(directory.glob("*.npz")):
        arrays = np.load(path)
        image = arrays["image"]
        if "nodata" in arrays:
            is_nodata = (image == arrays["nodata"]).any(axis=-1, keepdims=True)
            image = np.where(is_nodata, np.nan, image)
        truth = arrays["truth"] * np.isfinite(image).all(axis=-1)
        class_sizes = np.bincount(truth.ravel())
        min_class_size = _MIN_CLASS_FRACTION * class_sizes[1:].sum()
        truth = np.where(class_sizes[truth] < min_class_size, 0, truth)
        default_collection = "_".join(path.stem.split("_")[:2])
        collection = metadata.get(path.stem, {}).get("collection", default_collection)
        yield Scene(path.stem, collection, image, truth)


def generate_scenes(scene_count=16, side=256):
    """Yield synthetic scenes: three of land cover for each one of fluorescent cells."""
    for seed in range(scene_count):
        rng = np.random.default_rng(seed)
        if seed % 4 == 3:
            yield Scene(f"cells {seed}", "generated", *_generate_cells(rng, side))
        else:
            yield Scene(f"land {seed}", "generated", *_generate_land_cover(rng, side))


def _generate_random_field(rng, shape, sigma):
    """Return Gaussian noise that is smoothed along the last two axes, with unit variance."""
    field = ndimage.gaussian_filter(rng.standard_normal(shape), sigma, axes=(-2, -1))
    return field / field.std()


def _generate_land_cover(rng, side):
    """Return the image and truth of regions that differ in area, color and texture.

    The image has uneven illumination, optical blur and sensor noise.
    """
    class_count = rng.integers(3, 9)
    band_count = rng.choice([1, 3, 4, 6, 12])
    if band_count == 1:
        class_count = min(class_count, 4)
    class_scores = _generate_random_field(rng, (class_count, side, side), rng.uniform(5, 14))
    class_biases = rng.normal(0, 0.4, (class_count, 1, 1))
    class_indices = (class_scores + class_biases).argmax(axis=0)

    colors = rng.uniform(60, 200, (class_count, band_count))
    if band_count == 1:
        colors = np.linspace(50, 210, class_count)[:, None] + rng.uniform(-8, 8, (class_count, 1))
    texture_loadings = rng.normal(0, rng.uniform(1, 6), (class_count, 2, band_count))
    texture_fields = _generate_random_field(rng, (2, side, side), 2)
    texture = np.einsum("tyx,yxtb->yxb", texture_fields, texture_loadings[class_indices])
    illumination = 1 + rng.uniform(0, 0.06) * _generate_random_field(rng, (side, side), 30)

    radiance = (colors[class_indices] + texture) * illumination[..., None]
    image = ndimage.gaussian_filter(radiance, 0.7, axes=(0, 1))
    image += rng.normal(0, rng.uniform(2, 16), image.shape)
    return image.round().clip(0, 255).astype(np.uint8), class_indices + 1


def _generate_cells(rng, side):
    """Return the image and truth of round cells of a few types, with Poisson noise.

    Each type has a marker profile, and each cell a log-normal brightness. Background is class 1.
    """
    type_count = rng.integers(1, 5)
    marker_count = rng.integers(4, 9)
    profiles = np.eye(type_count, marker_count) + 0.15 * rng.random((type_count, marker_count))
    intensity = np.zeros((side, side, marker_count))
    truth = np.ones((side, side), int)
    y, x = np.indices(truth.shape)
    for center_y, center_x in rng.uniform(0, side, (_CELL_COUNT, 2)):
        cell_mask = np.hypot(y - center_y, x - center_x) < rng.uniform(5, 9)
        type_index = rng.integers(type_count)
        intensity[cell_mask] = profiles[type_index] * rng.lognormal(0, 0.3)
        truth[cell_mask] = type_index + 2
    intensity = ndimage.gaussian_filter(intensity, 0.8, axes=(0, 1)) + 0.03
    exposure = rng.choice([4, 15, 100])
    return rng.poisson(intensity * exposure).astype(np.uint16), truth
