"""Connected component labeling within one tile."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import cc3d
import numpy as np

from napari_pixelpeaks.kernels.jit import compile_kernel
from napari_pixelpeaks.raster.windows import Window, get_window_origin, get_window_shape

# By connectivity as scikit-image defines it: the number of axes along which a neighbor may differ.
_NEIGHBOR_COUNTS_2D: dict[int, Literal[4, 8]] = {1: 4, 2: 8, 3: 8}
_NEIGHBOR_COUNTS_3D: dict[int, Literal[6, 18, 26]] = {1: 6, 2: 18, 3: 26}


class ComponentTable(NamedTuple):
    """Columns that describe components, indexed by id. Component 0 is no data."""

    classes: np.ndarray
    sizes: np.ndarray
    """In pixels."""
    first_pixels: np.ndarray
    """Indices into the flattened image, and -1 for component 0."""


def label_tile_components(
    block: np.ndarray, window: Window, image_shape: Sequence[int], connectivity: int = 1
) -> tuple[np.ndarray, ComponentTable]:
    """Label the connected components of the TZYX ``block`` that fills ``window`` of an image.

    Returns the uint32 component id of each pixel, and the table that the ids index.
    """
    block = np.ascontiguousarray(block)
    component_ids, component_count = _label_frames(block, connectivity)
    sizes, first_indices = compute_sizes_and_first_indices(
        component_ids.ravel(), component_count + 1
    )
    classes = block.ravel()[first_indices]
    first_pixels = to_global_flat_indices(first_indices, window, image_shape)
    classes[0], first_pixels[0] = 0, -1
    return component_ids, ComponentTable(classes, sizes, first_pixels)


def to_global_flat_indices(
    indices: np.ndarray, window: Window, image_shape: Sequence[int]
) -> np.ndarray:
    """Convert indices into the flattened ``window`` to int64 indices into the flattened image."""
    origin = np.array(get_window_origin(window))[:, None]
    coordinates = np.add(np.unravel_index(indices, get_window_shape(window)), origin)
    return np.asarray(np.ravel_multi_index(tuple(coordinates), image_shape), np.int64)


@compile_kernel
def compute_sizes_and_first_indices(
    component_ids: np.ndarray, id_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return how often each id occurs in the 1-D ``component_ids``, and where it first occurs."""
    sizes = np.zeros(id_count, np.int64)
    first_indices = np.zeros(id_count, np.int64)
    run_start = 0
    for run_stop in range(1, len(component_ids) + 1):
        component_id = component_ids[run_start]
        if run_stop == len(component_ids) or component_ids[run_stop] != component_id:
            if sizes[component_id] == 0:
                first_indices[component_id] = run_start
            sizes[component_id] += run_stop - run_start
            run_start = run_stop
    return sizes, first_indices


def _label_frames(block: np.ndarray, connectivity: int) -> tuple[np.ndarray, int]:
    """Return the component ids of a TZYX block, and the number of components.

    The frames are concatenated and labeled in one call, with a layer of no data after each.
    """
    is_2d = block.shape[1] == 1
    neighbor_count = (
        _NEIGHBOR_COUNTS_2D[connectivity] if is_2d else _NEIGHBOR_COUNTS_3D[connectivity]
    )
    frames = block[:, 0] if is_2d else block
    layer_count = frames.shape[1]
    if len(frames) > 1:
        frames = np.insert(frames, layer_count, 0, axis=1)
    component_ids, component_count = cc3d.connected_components(
        frames.reshape(-1, *frames.shape[2:]),
        connectivity=neighbor_count,
        return_N=True,
        out_dtype=np.uint32,
    )
    component_ids = component_ids.reshape(frames.shape)[:, :layer_count]
    return np.ascontiguousarray(component_ids).reshape(block.shape), component_count
