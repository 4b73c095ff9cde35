"""Choose valid pixels, and windows around them, that are spread evenly over whole images."""

from collections.abc import Sequence

import numpy as np

from napari_pixelpeaks.features.pixel.filters import PixelFeatures
from napari_pixelpeaks.features.window_sampling import draw_sample
from napari_pixelpeaks.kernels.subsampling import sample_indices_evenly
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.patches import compute_core_mask, select_channels_and_resolve_nodata
from napari_pixelpeaks.raster.windows import Window

type PixelCoordinates = np.ndarray
"""(n, 5) integers: the index of an image, then the TZYX coordinates of a pixel in it."""

_PROBED_PIXEL_COUNT = 1 << 16
_MAX_COORDINATE_COUNT = 1 << 13
_MAX_WINDOW_COUNT = 16
_WINDOW_SHAPE = (1, 1, 256, 256)


def sample_valid_coordinates(
    images: Sequence[Image], features: PixelFeatures, seed: int
) -> PixelCoordinates:
    """Return up to 8,192 valid pixels, from small windows spread evenly over ``images``."""
    patches, _ = draw_sample(images, _PROBED_PIXEL_COUNT, features, seed)
    patch_coordinates = []
    for patch in patches:
        resolved_patch = select_channels_and_resolve_nodata(patch, range(len(patch.values)))
        window_indices, *offsets = compute_core_mask(resolved_patch).nonzero()
        image_indices = np.full(len(window_indices), images.index(patch.image))
        frames = patch.frame_indices[window_indices]
        positions = patch.origins[window_indices] + np.column_stack(offsets)
        patch_coordinates.append(np.column_stack([image_indices, frames, positions]))
    coordinates = np.vstack(patch_coordinates)
    return coordinates[sample_indices_evenly(len(coordinates), _MAX_COORDINATE_COUNT)]


def sample_windows(image: Image, features: PixelFeatures, seed: int) -> list[Window]:
    """Return up to 16 windows of 256 × 256 pixels that contain valid pixels.

    They cover all of a small image.
    """
    coordinates = sample_valid_coordinates([image], features, seed)
    blocks, _ = group_coordinates_by_block(coordinates, [_WINDOW_SHAPE])
    starts = blocks[sample_indices_evenly(len(blocks), _MAX_WINDOW_COUNT), 1:] * _WINDOW_SHAPE
    stops = np.minimum(starts + _WINDOW_SHAPE, image.grid_shape)
    return [
        tuple(map(slice, start, stop, strict=True))
        for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)
    ]


def group_coordinates_by_block(
    coordinates: PixelCoordinates, block_shapes: Sequence[Sequence[int]]
) -> tuple[np.ndarray, np.ndarray]:
    """Find the blocks that contain ``coordinates``, given the TZYX block shape of each image.

    Returns
    -------
    blocks
        (blocks, 5), sorted: the index of the image, then the TZYX index of the block.
    block_rows
        (n,): the row of ``blocks`` that contains each coordinate.
    """
    image_indices = coordinates[:, 0]
    block_indices = coordinates[:, 1:] // np.array(block_shapes)[image_indices]
    blocks = np.column_stack([image_indices, block_indices])
    grid_shape = blocks.max(axis=0) + 1
    keys, block_rows = np.unique(np.ravel_multi_index(blocks.T, grid_shape), return_inverse=True)
    return np.column_stack(np.unravel_index(keys, grid_shape)), block_rows
