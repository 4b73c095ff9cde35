"""Slow in-memory reference implementations of `morphology`, and label images to test it on."""

from collections import Counter

import dask.array as da
import numpy as np
from hypothesis import strategies as st
from scipy import ndimage
from skimage.measure import label

from napari_pixelpeaks.raster.class_info import ClassInfo
from napari_pixelpeaks.raster.image import Image, from_grid_axes
from napari_pixelpeaks.raster.labels import LabelRaster

NAMES = ("sea", "city", "crop", "wood", "rock")
STYLES = tuple(ClassInfo(name, "#ff8000", code) for code, name in enumerate(NAMES, start=1))

PLANES = [(1, 1, 1, 9), (1, 1, 7, 5), (1, 1, 24, 31), (2, 1, 13, 14)]
VOLUMES = [(1, 6, 9, 10), (2, 4, 5, 6), (1, 7, 1, 8)]


def label_objects(labels, connectivity=1):
    """Return the object ids of TZYX ``labels``, which continue from one frame to the next."""
    object_ids = np.zeros(labels.shape, np.uint32)
    id_offset = 0
    for t, frame in enumerate(labels):
        frame_ids, object_count = label(frame, connectivity=connectivity, return_num=True)
        object_ids[t] = np.where(frame_ids, frame_ids + id_offset, 0)
        id_offset += object_count
    return object_ids


def apply_majority_filter(labels, radius, spacing=(1, 1, 1, 1)):
    """Count the votes of each class by correlation. A pixel's current class wins ties."""
    relative_spacing = np.array(spacing[1:]) / spacing[-1]
    offsets = np.moveaxis(np.mgrid[-8:9, -8:9, -8:9], 0, -1)
    footprint = np.linalg.norm(offsets * relative_spacing, axis=-1) < radius + 0.5
    footprint = footprint[ndimage.find_objects(footprint.astype(int))[0]][None]
    scores = [np.zeros(labels.shape)]
    for code in range(1, int(labels.max()) + 1):
        indicator = (labels == code).astype(float)
        scores.append(ndimage.correlate(indicator, footprint, mode="constant") + indicator / 2)
    return np.where(labels, np.argmax(scores, axis=0), 0).astype(labels.dtype)


def merge_small_regions(labels, min_size):
    """Merge one region at a time, labeling the frame again after each merge."""
    labels = labels.copy()
    for frame in labels:
        while merge := _find_next_merge(frame, min_size):
            region_mask, new_class = merge
            frame[region_mask] = new_class
    return labels


def _find_next_merge(frame, min_size):
    """Return the mask and the new class of the next region to merge, or None if there is none."""
    regions = label(frame, connectivity=1)
    region_ids, first_pixels, sizes = np.unique(regions, return_index=True, return_counts=True)
    classes = dict(zip(region_ids, frame.flat[first_pixels], strict=True))
    visit_order = sorted(zip(sizes, classes.values(), first_pixels, region_ids, strict=True))
    for size, _, _, region_id in visit_order:
        if region_id and size < min_size and (lengths := _count_border_lengths(regions, region_id)):
            neighbor = min(lengths, key=lambda other: (-lengths[other], classes[other], other))
            return regions == region_id, classes[neighbor]
    return None


def _count_border_lengths(regions, region_id):
    """Return the number of pixel faces that a region shares with each of its neighbors."""
    padded = np.pad(regions, 1)
    coordinates = np.argwhere(padded == region_id)
    offsets = np.vstack([np.eye(3, dtype=int), -np.eye(3, dtype=int)])
    neighbor_ids = padded[tuple((coordinates[:, None] + offsets).reshape(-1, 3).T)]
    return Counter(neighbor_ids[(neighbor_ids != 0) & (neighbor_ids != region_id)].tolist())


def make_speckled_labels(shape, seed=0, n_classes=3, grain=3, speckle=0.3, no_data=0.05):
    """Return squares of side ``grain`` in random classes.

    A fraction ``speckle`` of the pixels gets a random class, and a fraction ``no_data`` is 0.
    """
    rng = np.random.default_rng(seed)
    random_classes = rng.integers(1, n_classes + 1, shape, dtype=np.uint8)
    labels = random_classes[np.ix_(*(np.arange(size) // grain for size in shape))]
    labels = np.where(rng.random(shape) < speckle, rng.permuted(random_classes), labels)
    return np.where(rng.random(shape) < no_data, 0, labels)


def make_spiral(size):
    """Return TZYX labels of a path of class 2, one pixel wide, that spirals through class 1."""
    plane = np.ones((size, size), np.uint8)
    for low in range(0, size // 2 - 1, 2):
        high = size - 1 - low
        plane[low, max(low - 2, 0) : high] = 2
        plane[low:high, high] = 2
        plane[high, low : high + 1] = 2
        plane[low + 2 : high, low] = 2
    return plane[None, None]


def make_class_raster(labels, chunks=None, axes="TZYX", **image_fields):
    """Return TZYX ``labels`` as a `LabelRaster` of an image with ``axes`` and two random bands."""
    values = np.random.default_rng(0).integers(0, 999, (2, *from_grid_axes(labels, axes).shape))
    image = Image(values, "C" + axes, band_names=("red", "nir"), **image_fields)
    lazy_labels = da.asarray(labels) if chunks is None else da.from_array(labels, chunks)
    return LabelRaster(lazy_labels, image, STYLES, {"seed": 0})


@st.composite
def draw_chunked_labels(draw, shapes=PLANES + VOLUMES):
    """Draw TZYX labels, and return them both in memory and as a dask array in uneven chunks."""
    shape = draw(st.sampled_from(shapes))
    rng = np.random.default_rng(draw(st.integers(0, 10_000)))
    labels = make_speckled_labels(
        shape,
        seed=rng,
        n_classes=rng.integers(2, 6),
        speckle=rng.choice([0.1, 0.4, 1]),
        no_data=rng.choice([0, 0.05, 0.4]),
    ).astype(rng.choice([np.uint8, np.uint16]))
    boundaries_by_axis = [np.unique([0, *rng.integers(0, size, 3), size]) for size in shape]
    chunks = tuple(tuple(np.diff(boundaries).tolist()) for boundaries in boundaries_by_axis)
    return labels, da.from_array(labels, chunks)
