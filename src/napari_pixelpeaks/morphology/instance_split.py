"""Label objects of a typical diameter across a full image, splitting those that touch.

Small holes and specks are sieved out of the foreground, and `LocalWatershed` divides the distance
transform of the rest into basins. The parts of a basin in different tiles are then linked.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import dask.array as da
import numpy as np

from napari_pixelpeaks.execution.map_reduce import map_tiles
from napari_pixelpeaks.execution.temporary_store import (
    TemporaryStore,
    create_temporary_store,
    open_intermediate_stores,
    write_to_store,
)
from napari_pixelpeaks.morphology import tile_merge
from napari_pixelpeaks.morphology.components import ConnectedComponents
from napari_pixelpeaks.morphology.sieve import sieve_labels
from napari_pixelpeaks.morphology.tile_components import (
    compute_sizes_and_first_indices,
    to_global_flat_indices,
)
from napari_pixelpeaks.morphology.watershed import BACKGROUND, FOREGROUND, LocalWatershed
from napari_pixelpeaks.raster.labels import build_lookup_table
from napari_pixelpeaks.raster.windows import (
    Window,
    expand_window,
    make_full_window,
    to_relative_window,
)

_MIN_DIAMETER_FRACTION = 1 / 3
"""Objects and holes smaller than a ball of this fraction of the typical diameter are ignored."""


class _TileBasins(NamedTuple):
    """The components of one tile, by id. Pixels are indices into the flattened image."""

    first_pixels: np.ndarray
    class_counts: np.ndarray
    """(components, 1 + classes): the pixels in none of the classes, and then in each."""
    seam_edges: np.ndarray
    """(2, n): a component's first pixel, and a pixel of its object that another tile also lists."""


def split_touching_objects(
    labels: da.Array, classes: Sequence[int], diameters: Sequence[float]
) -> ConnectedComponents:
    """Label the objects that ``classes`` form together. ``diameters`` are in pixels along ZYX.

    The class of an object is the most frequent among its pixels.
    """
    tile_shape = tile_merge.choose_component_tile_shape(labels)
    watershed = LocalWatershed(tuple(map(float, diameters)))
    min_size = _compute_min_size(diameters, is_3d=labels.shape[1] > 1)
    with (
        create_temporary_store(labels.shape, tile_shape, np.uint32) as component_store,
        open_intermediate_stores(labels.shape, tile_shape) as create_store,
    ):
        label_store = create_store(labels.dtype)
        write_to_store(label_store, labels, "Labelling")

        mask_store = create_store(np.uint8)
        mask = label_store.to_dask(partial(_read_foreground_mask, label_store, classes), np.uint8)
        mask = sieve_labels(mask, min_size, create_store(np.int32))
        write_to_store(mask_store, mask, "Filling holes")

        distance_store = create_store(np.float32)
        compute_distances = partial(watershed.compute_distance_transform, mask_store)
        distances = mask_store.to_dask(compute_distances, np.float32)
        write_to_store(distance_store, distances, "Finding centres")

        tiles = map_tiles(
            [],
            partial(_split_tile, component_store, label_store, distance_store, classes, watershed),
            tiles=component_store.tile_windows,
            stage="Splitting objects",
        )
        class_counts = _assign_object_ids(component_store, tiles, min_size)
    object_classes = np.asarray(classes, labels.dtype)[class_counts.argmax(axis=1)]
    counts_by_class = dict(zip(classes, class_counts.T, strict=True))
    return ConnectedComponents(component_store, object_classes, counts_by_class)


def _compute_min_size(diameters: Sequence[float], *, is_3d: bool) -> int:
    """Return the pixel count of the smallest ellipse or ellipsoid that counts as an object."""
    depth, height, width = np.multiply(diameters, _MIN_DIAMETER_FRACTION)
    if is_3d:
        return math.ceil(math.pi / 6 * max(depth, 1) * height * width)
    return math.ceil(math.pi / 4 * height * width)


def _read_foreground_mask(
    label_store: TemporaryStore, classes: Sequence[int], tile: Window
) -> np.ndarray:
    is_foreground = np.isin(label_store.read_window(tile), classes)
    return np.where(is_foreground, FOREGROUND, BACKGROUND).astype(np.uint8)


def _split_tile(
    component_store: TemporaryStore,
    label_store: TemporaryStore,
    distance_store: TemporaryStore,
    classes: Sequence[int],
    watershed: LocalWatershed,
    tile: Window,
) -> _TileBasins:
    """Label the watershed basins within ``tile``, and write their ids to ``component_store``."""
    image_shape = component_store.shape
    padded_window = expand_window(tile, watershed.halo, make_full_window(image_shape))
    relative_tile = to_relative_window(tile, padded_window)
    distances = distance_store.read_window(padded_window)
    is_in_tile = np.zeros(distances.shape, bool)
    is_in_tile[relative_tile] = True
    edges = watershed.compute_ascent_edges(distances, relative_tile)
    starts_in_tile, ends_in_tile = is_in_tile.ravel()[edges]

    basin_count, pixel_basins = tile_merge.label_graph_components(
        edges[:, starts_in_tile & ends_in_tile], distances.size
    )
    is_foreground_basin = np.zeros(basin_count, bool)
    is_foreground_basin[pixel_basins[(is_in_tile & (distances > 0)).ravel()]] = True
    padded_ids = _enumerate_selected(is_foreground_basin)[pixel_basins]
    component_ids = padded_ids.reshape(distances.shape)[relative_tile]
    id_count = is_foreground_basin.sum() + 1
    labels = label_store.read_window(tile)
    # A hole of no data was filled only so that it would not split its object.
    component_store.write_window(tile, np.where(labels > 0, component_ids, 0))

    _, first_indices = compute_sizes_and_first_indices(component_ids.ravel(), id_count)
    first_pixels = to_global_flat_indices(first_indices, tile, image_shape)
    first_pixels[0] = -1
    # Both tiles see an edge that crosses their seam, and identify it by the pixel where it starts.
    crosses_seam = starts_in_tile != ends_in_tile
    inner_endpoints = np.where(starts_in_tile, edges[0], edges[1])[crosses_seam]
    start_pixels = to_global_flat_indices(edges[0, crosses_seam], padded_window, image_shape)
    seam_edges = np.array([first_pixels[padded_ids[inner_endpoints]], start_pixels])
    class_counts = _count_class_pixels(component_ids, id_count, labels, classes)
    return _TileBasins(first_pixels, class_counts, seam_edges)


def _count_class_pixels(
    component_ids: np.ndarray, id_count: int, labels: np.ndarray, classes: Sequence[int]
) -> np.ndarray:
    """Return `_TileBasins.class_counts`."""
    is_foreground = component_ids > 0
    column_count = len(classes) + 1
    # The highest label is listed so that the table covers every label.
    column_by_label = build_lookup_table([labels.max(), *classes], range(column_count))
    rows = component_ids[is_foreground].astype(np.intp)
    flat_indices = rows * column_count + column_by_label[labels[is_foreground]]
    counts = np.bincount(flat_indices, minlength=id_count * column_count)
    return counts.reshape(id_count, column_count)


def _assign_object_ids(
    component_store: TemporaryStore, tiles: Sequence[_TileBasins], min_size: int
) -> np.ndarray:
    """Write the table of each tile, and return the (objects, classes) pixel counts."""
    first_pixels = np.concatenate([tile.first_pixels for tile in tiles])
    seam_edges = np.hstack([tile.seam_edges for tile in tiles])
    node_pixels = np.union1d(first_pixels, seam_edges)
    basin_count, node_basins = tile_merge.label_graph_components(
        np.searchsorted(node_pixels, seam_edges), len(node_pixels)
    )
    component_basins = node_basins[np.searchsorted(node_pixels, first_pixels)]

    class_counts = np.zeros((basin_count, tiles[0].class_counts.shape[1]), np.int64)
    np.add.at(class_counts, component_basins, np.concatenate([tile.class_counts for tile in tiles]))
    is_object = (class_counts.sum(axis=1) >= min_size) & class_counts[:, 1:].any(axis=1)
    component_store.write_tables(
        component_store.tile_windows,
        [len(tile.first_pixels) for tile in tiles],
        _enumerate_selected(is_object)[component_basins],
    )
    return class_counts[is_object, 1:]


def _enumerate_selected(is_selected: np.ndarray) -> np.ndarray:
    """Return consecutive uint32 ids from 1 where ``is_selected`` is true, and 0 elsewhere."""
    return np.where(is_selected, np.cumsum(is_selected, dtype=np.uint32), 0)
