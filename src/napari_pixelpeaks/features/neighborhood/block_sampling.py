"""Dense neighborhood features of sampled blocks, on which the unsupervised fit clusters."""

import functools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from napari_pixelpeaks.features.base import FeaturePyramid
from napari_pixelpeaks.features.extraction import FeatureRequest, sample_features
from napari_pixelpeaks.features.feature_map import FeatureMap, get_block_window, to_grid_window
from napari_pixelpeaks.features.neighborhood.extractor import NeighborhoodExtractor
from napari_pixelpeaks.features.sampling import PixelCoordinates, group_coordinates_by_block
from napari_pixelpeaks.kernels.subsampling import sample_indices_evenly
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.windows import (
    Stride,
    Window,
    compute_bounding_window,
    expand_window,
    get_window_origin,
    make_full_window,
)

_MAX_BLOCK_COUNT = 64
_BLOCK_GRID_CELL_COUNT = 256
"""The size of a block, in grid cells of the widest scale."""
_MIN_BLOCK_PIXEL_COUNT = 128**2
"""A smaller block would not justify reading its halo."""
_BLOCK_SCALE_COUNT = 2
"""Blocks hold only the widest scales, because the finer ones only shift boundaries."""
_MAX_PROBE_COUNT = 16
"""The number of blocks that also contribute a probe: a small window at every scale."""
_PROBE_RADIUS_PIXELS = 16
_ANCHOR_SUMMARY_PIXEL_COUNT = 256**2


class FeatureBlock(NamedTuple):
    """The features of one window of an image."""

    image_index: int
    feature_maps: list[FeatureMap]
    """One per scale, finest first, with the margins that fusing them requires."""
    grid_window: Window
    """The window itself, on the grid of the first map."""
    valid_mask: np.ndarray
    """TZYX: the grid cells of ``grid_window`` to use."""

    @property
    def cell_origins(self) -> np.ndarray:
        """(n, 4): the TZYX coordinates of the first pixel of each valid grid cell."""
        grid_indices = np.argwhere(self.valid_mask) + get_window_origin(self.grid_window)
        return grid_indices * self.feature_maps[0].stride

    @property
    def cell_centers(self) -> np.ndarray:
        """(n, 4): the TZYX coordinates of the central pixel of each valid grid cell."""
        return self.cell_origins + np.array(self.feature_maps[0].stride) // 2


def sample_feature_blocks(
    images: Sequence[Image], extractors: Sequence[NeighborhoodExtractor], anchors: PixelCoordinates
) -> tuple[list[FeatureBlock], np.ndarray]:
    """Extract features from up to 64 blocks that contain ``anchors``.

    Returns
    -------
    blocks
        The widest scales of each block, in raster order.
    probe_features
        (scales, features, n): every scale, at the pixels of a few small windows.
    """
    block_shapes = _compute_block_shapes(images, extractors)
    block_indices, anchor_rows = group_coordinates_by_block(anchors, block_shapes)
    selected_rows = sample_indices_evenly(len(block_indices), _MAX_BLOCK_COUNT)

    def get_window(row: int) -> Window:
        image_index, *block_index = block_indices[row].tolist()
        bounds = make_full_window(images[image_index].grid_shape)
        return get_block_window(block_index, block_shapes[image_index], bounds)

    requests = []
    probed_rows = selected_rows[sample_indices_evenly(len(selected_rows), _MAX_PROBE_COUNT)]
    for row in probed_rows:
        block_anchors = anchors[anchor_rows == row]
        image_index, *position = block_anchors[len(block_anchors) // 2].tolist()
        center = tuple(slice(index, index + 1) for index in position)
        probe = expand_window(center, [_PROBE_RADIUS_PIXELS] * 4, get_window(row))
        requests.append(_make_request(images, image_index, extractors[image_index], [probe]))
    for image_index, extractor in enumerate(extractors):
        wide_extractor = extractor.select_scales(_BLOCK_SCALE_COUNT)
        windows = [get_window(row) for row in selected_rows if block_indices[row, 0] == image_index]
        for group in _group_nearby_windows(wide_extractor, windows):
            requests.append(_make_request(images, image_index, wide_extractor, group))

    results = [block for result in sample_features(requests) for block in result]
    probes, blocks = results[: len(probed_rows)], results[len(probed_rows) :]
    blocks.sort(key=lambda block: (block.image_index, get_window_origin(block.grid_window)))
    return blocks, np.concatenate(list(map(_interpolate_all_scales, probes)), axis=-1)


def sample_anchor_blocks(
    images: Sequence[Image], extractors: Sequence[NeighborhoodExtractor], anchors: PixelCoordinates
) -> list[tuple[FeatureBlock, np.ndarray]]:
    """Extract the widest scales around all ``anchors``, if `sample_feature_blocks` skips some.

    Return each block with the indices of its anchors, or else an empty list.
    """
    block_shapes = _compute_block_shapes(images, extractors)
    block_indices, anchor_rows = group_coordinates_by_block(anchors, block_shapes)
    if len(block_indices) <= _MAX_BLOCK_COUNT:
        return []
    groups = [np.flatnonzero(anchor_rows == row) for row in range(len(block_indices))]
    # Default summary blocks are far larger than a halo, and together would cover most of an image.
    anchor_extractors = [
        extractor.with_summary_block_shape(
            extractor.compute_block_shape(_ANCHOR_SUMMARY_PIXEL_COUNT, image)
        ).select_scales(_BLOCK_SCALE_COUNT)
        for image, extractor in zip(images, extractors, strict=True)
    ]
    requests = []
    for image_index, indices in zip(block_indices[:, 0].tolist(), groups, strict=True):
        starts, stops = anchors[indices, 1:].min(axis=0), anchors[indices, 1:].max(axis=0) + 1
        window = tuple(map(slice, starts.tolist(), stops.tolist(), strict=True))
        extractor = anchor_extractors[image_index]
        requests.append(_make_request(images, image_index, extractor, [window]))
    return list(zip((block for (block,) in sample_features(requests)), groups, strict=True))


def _compute_block_shapes(
    images: Sequence[Image], extractors: Sequence[NeighborhoodExtractor]
) -> list[Stride]:
    block_shapes = []
    for image, extractor in zip(images, extractors, strict=True):
        pixel_count = _BLOCK_GRID_CELL_COUNT * math.prod(extractor.scales[-1].stride)
        pixel_count = max(_MIN_BLOCK_PIXEL_COUNT, pixel_count)
        block_shapes.append(extractor.compute_block_shape(pixel_count, image))
    return block_shapes


def _group_nearby_windows(
    extractor: NeighborhoodExtractor, windows: Sequence[Window]
) -> Iterator[list[Window]]:
    """Group the windows whose separate halos would cost more than the gaps between them."""
    groups = defaultdict(list)
    for window in windows:
        groups[get_window_origin(to_grid_window(window, extractor.block_shape))].append(window)
    for group in groups.values():
        joint_cost = extractor.estimate_cost(functools.reduce(compute_bounding_window, group))
        if joint_cost < sum(map(extractor.estimate_cost, group)):
            yield group
        else:
            yield from ([window] for window in group)


def _make_request(
    images: Sequence[Image],
    image_index: int,
    extractor: NeighborhoodExtractor,
    windows: Sequence[Window],
) -> FeatureRequest[list[FeatureBlock]]:
    """Return one request that extracts ``windows`` together, and gives a block for each."""
    extents = [(window, extractor.get_grid_windows(window)) for window in windows]
    return FeatureRequest(
        images[image_index],
        (extractor,),
        functools.reduce(compute_bounding_window, windows),
        functools.partial(_copy_blocks, image_index, extents),
    )


def _copy_blocks(
    image_index: int,
    extents: Sequence[tuple[Window, list[Window]]],
    pyramids: Sequence[FeaturePyramid],
) -> list[FeatureBlock]:
    """Copy a block for each pair in ``extents``: a pixel window, and its extent at each scale."""
    (pyramid,) = pyramids
    valid_counts = pyramid.valid_counts[0]
    blocks = []
    for window, scale_windows in extents:
        views = map(FeatureMap.crop_to_window, pyramid.feature_maps, scale_windows, strict=True)
        feature_maps = [FeatureMap.from_values(*view) for view in views]
        grid_window = to_grid_window(window, valid_counts.stride)
        valid_mask = valid_counts.crop_to_window(grid_window).values[0] > 0
        blocks.append(FeatureBlock(image_index, feature_maps, grid_window, valid_mask))
    return blocks


def _interpolate_all_scales(block: FeatureBlock) -> np.ndarray:
    """Return (scales, features, n) for the valid grid cells of ``block``."""
    positions = block.cell_origins
    return np.array([feature_map.interpolate_at(positions) for feature_map in block.feature_maps])
