"""Small synthetic images with ground truth, and helpers that segment and score them."""

import math

import numpy as np
from scipy import ndimage
from sklearn.metrics import adjusted_rand_score

import napari_pixelpeaks as pp


def make_region_image(shape=(96, 128), classes=4, channels=3, noise=4.0, seed=0, dtype=np.uint8):
    """Return a channels-last image of smooth regions with distinct colors, and its truth from 1.

    `classes` and `channels` are counts, and `noise` is the standard deviation of Gaussian noise.
    Values are integers from 1 to 254 in every `dtype`.
    """
    rng = np.random.default_rng(seed)
    class_scores = ndimage.gaussian_filter(rng.normal(size=(classes, *shape)), 8, axes=(-2, -1))
    class_indices = class_scores.argmax(axis=0)
    intensities = np.linspace(40, 215, classes)
    colors = np.column_stack([rng.permutation(intensities) for _ in range(channels)])
    image = colors[class_indices] + rng.normal(0, noise, (*shape, channels))
    return image.round().clip(1, 254).astype(dtype), class_indices + 1


def make_stained_image(shape, seed=0):
    """Return an RGB image of hematoxylin and eosin, whose colors form a continuum with no gap."""
    rng = np.random.default_rng(seed)
    fields = ndimage.gaussian_filter(rng.standard_normal((2, *shape), np.float32), 3, axes=(-2, -1))
    concentrations = np.exp(0.6 * fields / fields.std() - 0.9)
    absorbances = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11]], np.float32)
    intensity = 245 * np.exp(-np.tensordot(concentrations, absorbances, (0, 0)))
    noise = 3 * rng.standard_normal(intensity.shape, np.float32)
    return (intensity + noise).clip(0, 255).astype(np.uint8)


def make_texture_image(side=384, seed=0):
    """Return an RGB image of three regions with the same two colors, and its truth.

    The textures are fine speckle (1), coarse speckle (2) and sparse speckle (3).
    """
    rng = np.random.default_rng(seed)
    y, x = np.indices((side, side)) / side
    truth = np.where(np.hypot(y - 0.55, x - 0.5) < 0.27, 3, 1 + (x > 0.5))
    fine, sparse = rng.random((2, side, side))
    coarse = rng.random((side // 3 + 1,) * 2).repeat(3, axis=0).repeat(3, axis=1)[:side, :side]
    is_dark = np.choose(truth - 1, [fine < 0.5, coarse < 0.5, sparse < 0.15])
    image = np.where(is_dark[..., None], [90, 50, 140], [220, 160, 200])
    return rng.normal(image, 5).clip(0, 255).astype(np.uint8), truth


def insert_color_patch(image, window, color=(140, 100, 60)):
    """Return a copy of `image` with a noisy `color` (default: brown) in `window`, and its mask."""
    patch_mask = np.zeros(image.shape[:-1], bool)
    patch_mask[window] = True
    image = image.copy()
    image[patch_mask] = np.random.default_rng(0).normal(color, 3, (patch_mask.sum(), len(color)))
    return image, patch_mask


def compute_labels(image, **options):
    """Segment `image`, which is channels-last by default, and return a NumPy array of labels."""
    return pp.segment(image, **{"channel_axis": -1} | options).labels.compute()


def compute_ari(first, second):
    """Return the adjusted Rand index of two label images, over all their pixels."""
    return adjusted_rand_score(np.ravel(first), np.ravel(second))


class ChunkedArray:
    """An array that reports `chunks` as a file does, and counts the reads of each in `reads`."""

    def __init__(self, array, chunks):
        self.array = array
        self.chunks = chunks
        self.shape = array.shape
        self.dtype = array.dtype
        chunk_counts = [
            math.ceil(size / chunk_size)
            for size, chunk_size in zip(self.shape, chunks, strict=True)
        ]
        self.reads = np.zeros(chunk_counts, int)

    def __getitem__(self, window):
        chunk_spans = tuple(
            slice(span.start // chunk_size, math.ceil(span.stop / chunk_size))
            for span, chunk_size in zip(window, self.chunks, strict=True)
        )
        self.reads[chunk_spans] += 1
        return self.array[window]
