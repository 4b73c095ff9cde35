"""Patches, memory layouts and embeddings for the tests of the pixel kernels."""

import numpy as np
from hypothesis import strategies as st

from napari_pixelpeaks.features.pixel.embedding import PixelEmbedding
from napari_pixelpeaks.features.pixel.filters import PixelFeatures
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.patches import Patch
from napari_pixelpeaks.raster.windows import make_full_window

SEEDS = st.integers(0, 2**32 - 1)


def interleave_channels(values):
    """Return equal channel-first values whose channels are adjacent in memory."""
    return np.moveaxis(np.moveaxis(values, 0, -1).copy(), -1, 0)


def interleave_with_unused_channel(values):
    return interleave_channels(np.vstack([values, values[:1]]))[:-1]


def interleave_with_negative_strides(values):
    return interleave_channels(values[::-1, :, ::-1])[::-1, :, ::-1]


MEMORY_LAYOUTS = {
    "planar": np.ascontiguousarray,
    "interleaved": interleave_channels,
    "unused channel": interleave_with_unused_channel,
    "negative strides": interleave_with_negative_strides,
    "column-major": np.asfortranarray,
}
"""Functions that change the strides of an array but not its values."""


def make_patch(values, valid_mask=None):
    """Return a patch that covers an entire image of (C, Z, Y, X) ``values``."""
    image = Image(values, "CZYX")
    core_window = make_full_window(image.grid_shape)
    origins, frame_indices = np.zeros((1, 3), int), np.arange(1)
    return Patch(values[:, None], valid_mask, core_window, origins, image, frame_indices)


def make_features(sigma=0.0, texture=0.0):
    return PixelFeatures(
        sigma=sigma,
        normalize_brightness=False,
        texture=texture,
        position_weight=0.0,
        block=1,
        extent=(1, 1, 1),
    )


def make_identity_embedding(channel_count, **fields):
    """Return an embedding with no filter, scaling or transform, and with any further ``fields``."""
    center, scale, knees = np.zeros(channel_count), np.ones(channel_count), np.empty(0, np.float32)
    return PixelEmbedding(make_features(), center, scale, "none", knees, **fields)


def embed_plane(embedding, values):
    """Return the (component_count, Y, X) points of (C, Y, X) ``values``."""
    embedded = embedding.embed_patch(make_patch(values[:, None]))
    return embedded.reshape_to_core(embedded.points)[:, 0, 0]
