"""Decide whether an 8-bit no-data value in only some channels of a pixel is a gap or a shade."""

import numpy as np

from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.metadata import sample_band_patches

_MIN_GAP_STEP = 8
_MIN_GAP_STEP_RATIO = 2
_MIN_GAP_EDGE_COUNT = 16
_MIN_GAP_CHANNEL_COUNT = 2
"""An object may lack one color or stain, but the gaps of a scan are in each of its bands."""
_MIN_DATA_FRACTION = 0.5
"""A channel with gaps has data in most pixels that have any. A thresholded stain does not."""


def is_nodata_ambiguous(image: Image) -> bool:
    """Check whether the no-data value is also a valid intensity, unless all channels have it.

    In an 8-bit photograph or micrograph, 0 and 255 also represent dark water, bright roofs and
    the absence of a stain. Georeferenced satellite bands reserve them for missing values, whose
    locations differ between bands.
    """
    if image.dtype != np.uint8 or image.nodata not in (0, 255) or image.has_channel_gaps:
        return False
    first_names = tuple(name.lower() for name in image.band_names or ())[:3]
    is_photograph = first_names == ("red", "green", "blue") and image.band_count <= 4
    is_georeferenced = bool(image.geometry.transform or image.geometry.control_points)
    return is_photograph or not is_georeferenced


def detect_channel_gaps(image: Image) -> Image:
    """Set ``has_channel_gaps`` if a sample shows that an ambiguous no-data value marks gaps.

    A clipped shade is reached gradually, or at an edge that other channels have too. At the edge
    of a gap, such as a scan gap of Landsat 7, a channel jumps while the others continue.
    """
    if len(image.channels) < 2 or not is_nodata_ambiguous(image):
        return image
    samples = zip(*(sample_band_patches(image, band) for band in image.channels), strict=True)
    counts = np.zeros((2, len(image.channels)), int)
    data_counts, pixel_count = np.zeros(len(image.channels), int), 0
    for planes in samples:
        distances = np.abs(np.array(planes, np.int16) - int(image.nodata or 0))
        counts += _count_edges(distances) + _count_edges(distances.swapaxes(1, 2))
        data_counts += np.count_nonzero(distances, axis=(1, 2))
        pixel_count += int(distances.any(axis=0).sum())
    edge_counts, gap_edge_counts = counts
    has_gaps = gap_edge_counts >= np.maximum(_MIN_GAP_EDGE_COUNT, edge_counts / 2)
    has_gaps &= data_counts >= _MIN_DATA_FRACTION * pixel_count
    if has_gaps.sum() < _MIN_GAP_CHANNEL_COUNT:
        return image
    return image.replace_fields(has_channel_gaps=True)


def _count_edges(distances: np.ndarray) -> np.ndarray:
    """Count where each channel ends between two rows while another continues, and where it jumps.

    ``distances`` is (C, rows, columns): the absolute difference from the no-data value. The result
    is (2, C).
    """
    has_data = distances > 0
    is_ending = has_data[:, 1:] != has_data[:, :-1]
    is_continuing = has_data[:, 1:] & has_data[:, :-1]
    steps = np.abs(np.diff(distances, axis=1))
    continuing_steps = steps.max(axis=0, where=is_continuing, initial=0)
    is_edge = is_ending & is_continuing.any(axis=0)
    is_jump = steps > _MIN_GAP_STEP_RATIO * continuing_steps + _MIN_GAP_STEP
    return np.asarray(np.sum([is_edge, is_edge & is_jump], axis=(2, 3)))
