"""Connected component labeling of a full image, tile by tile.

Each tile is labeled on its own. Components of one class that touch across a seam are then linked,
and a lookup table for each tile maps its component ids to object ids.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import dask.array as da
import numpy as np

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.execution.temporary_store import TemporaryStore, create_temporary_store
from napari_pixelpeaks.limits import get_limits
from napari_pixelpeaks.morphology import tile_merge
from napari_pixelpeaks.morphology.tile_components import label_tile_components
from napari_pixelpeaks.raster.windows import (
    Window,
    get_window_shape,
    intersect_windows,
    to_relative_window,
)


@dataclass(frozen=True, eq=False)
class ConnectedComponents:
    """The objects of an image, with ids from 1."""

    store: TemporaryStore
    """The component ids of each tile, and for each tile a table from those to object ids."""
    classes: np.ndarray
    """The class code of each object. Element 0 belongs to object 1."""
    class_pixel_counts: Mapping[int, np.ndarray] = field(default_factory=dict)
    """Where several classes form the objects together, each one's pixels in each object."""

    @property
    def labels(self) -> da.Array:
        """The uint32 object id of each pixel, along TZYX."""
        return self.store.to_dask(partial(_read_tile_object_ids, self.store), np.uint32)


class _LabeledTile(NamedTuple):
    """A tile, and the class and first pixel of each of its components."""

    window: Window
    classes: np.ndarray
    first_pixels: np.ndarray


class _LabeledWindow(NamedTuple):
    """Adjacent tiles. A component is identified by its first pixel, which is globally unique."""

    tiles: list[_LabeledTile]
    edges: list[np.ndarray]
    """For each seam, the (2, n) pairs of components that touch across it."""
    faces: tile_merge.BoundaryFaces


def find_connected_components(
    labels: da.Array, classes: Sequence[int] | None, connectivity: int
) -> ConnectedComponents:
    """Label the regions of ``classes``, or of all classes, in raster order of their first pixels.

    ``connectivity`` is the number of axes, from 1 to 3, along which neighbors may differ.
    """
    tile_shape = tile_merge.choose_component_tile_shape(labels)
    with create_temporary_store(labels.shape, tile_shape, np.uint32) as store:
        frames = tile_merge.reduce_adjacent_tiles(
            labels,
            tile_shape,
            partial(_label_tile, store, classes, connectivity),
            partial(_link_windows, connectivity, get_limits().max_tile_components),
            stage="Finding objects",
        )
        object_classes, object_count = [], 0
        for frame in frames:
            object_classes.append(_assign_object_ids(store, frame, object_count))
            object_count += len(object_classes[-1])
    return ConnectedComponents(store, np.concatenate(object_classes))


def read_object_ids(store: TemporaryStore, window: Window) -> np.ndarray:
    """Return the uint32 object ids in any ``window`` of a `ConnectedComponents.store`."""
    object_ids = np.empty(get_window_shape(window), np.uint32)
    for tile in store.find_tiles(window):
        overlap = intersect_windows(tile, window)
        table = store.read_table(tile)
        object_ids[to_relative_window(overlap, window)] = table[store.read_window(overlap)]
    return object_ids


def _read_tile_object_ids(store: TemporaryStore, tile: Window) -> np.ndarray:
    return store.read_table(tile)[store.read_window(tile)]


def _label_tile(
    store: TemporaryStore,
    classes: Sequence[int] | None,
    connectivity: int,
    block: np.ndarray,
    tile: Window,
) -> _LabeledWindow:
    """Label the components of one tile, and write their ids to ``store``."""
    if classes is not None:
        codes = np.arange(int(block.max()) + 1, dtype=block.dtype)
        block = np.where(np.isin(codes, classes), codes, 0)[block]
    component_ids, components = label_tile_components(block, tile, store.shape, connectivity)
    store.write_window(tile, component_ids)
    id_faces = tile_merge.extract_boundary_faces(component_ids, tile, store.shape)
    faces = {key: components.first_pixels[face] for key, face in id_faces.items()}
    labeled_tile = _LabeledTile(tile, components.classes, components.first_pixels)
    return _LabeledWindow([labeled_tile], [], faces)


def _link_windows(
    connectivity: int,
    max_component_count: int,
    low: _LabeledWindow,
    high: _LabeledWindow,
    split: tile_merge.WindowSplit,
) -> _LabeledWindow:
    """Merge two adjacent windows, recording the components that touch across their seam."""
    tiles = low.tiles + high.tiles
    if sum(len(tile.first_pixels) for tile in tiles) > max_component_count:
        raise InputError(
            f"The labels break into more than {max_component_count:,} regions, too many to number. "
            "Remove speckle first with cleaned(majority=1, min_size=50), or choose fewer classes."
        )
    pairs = tile_merge.find_adjacent_pairs(low.faces, high.faces, split.axis, connectivity)
    is_new_pair = np.diff(pairs, prepend=-1).any(axis=0)  # Most pairs repeat the previous one.
    edges = [*low.edges, *high.edges, pairs[:, is_new_pair]]
    faces = tile_merge.merge_boundary_faces(low.faces, high.faces, split.axis)
    return _LabeledWindow(tiles, edges, faces)


def _assign_object_ids(store: TemporaryStore, frame: _LabeledWindow, id_offset: int) -> np.ndarray:
    """Write the table of each tile of ``frame``, with object ids from ``id_offset + 1``.

    Returns the class of each of these objects.
    """
    # The nodes of the graph are the components in order of first pixel. Node 0 is all no data.
    first_pixels, component_nodes = np.unique(
        np.concatenate([tile.first_pixels for tile in frame.tiles]), return_inverse=True
    )
    node_classes = np.empty(len(first_pixels), frame.tiles[0].classes.dtype)
    node_classes[component_nodes] = np.concatenate([tile.classes for tile in frame.tiles])
    edges = np.searchsorted(first_pixels, np.hstack([np.empty((2, 0), np.int64), *frame.edges]))
    is_same_class = node_classes[edges[0]] == node_classes[edges[1]]
    group_count, node_groups = tile_merge.label_graph_components(
        edges[:, is_same_class], len(first_pixels)
    )

    node_object_ids = np.where(node_groups > 0, node_groups.astype(np.uint32) + id_offset, 0)
    store.write_tables(
        [tile.window for tile in frame.tiles],
        [len(tile.first_pixels) for tile in frame.tiles],
        node_object_ids[component_nodes],
    )
    group_classes = np.empty(group_count, node_classes.dtype)
    group_classes[node_groups] = node_classes
    return group_classes[1:]
