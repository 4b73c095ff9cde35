"""A sieve filter: remove the small regions of a full image, with little of it in memory.

Each tile resolves the regions that it can (see `region_merging`) and passes on a region adjacency
graph of the rest. Merging two windows resolves the regions along their seam, so a graph only ever
holds the regions near the faces of its window.

The *assignment* of a region is its final class, negated, or else its positive id in the graph that
is passed on. A tile stores the assignment of each pixel, and each merge stores a table that maps
the ids of each half to new assignments.
"""

import math
from functools import partial
from typing import NamedTuple

import dask.array as da
import numpy as np
from scipy import sparse

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.execution.temporary_store import TemporaryStore
from napari_pixelpeaks.limits import get_limits
from napari_pixelpeaks.morphology import tile_merge
from napari_pixelpeaks.morphology.region_merging import merge_small_regions
from napari_pixelpeaks.morphology.tile_components import ComponentTable, label_tile_components
from napari_pixelpeaks.raster.windows import Window


class _RegionGraph(NamedTuple):
    """The region adjacency graph of a window."""

    regions: ComponentTable
    border_lengths: sparse.csr_array
    """From each small region to each of its neighbors, in pixel faces."""
    faces: tile_merge.BoundaryFaces
    """The region ids on the boundary of the window."""


def sieve_labels(labels: da.Array, min_size: int, store: TemporaryStore) -> da.Array:
    """Merge each region of fewer than ``min_size`` pixels into a neighbor.

    The assignments are computed eagerly into the int32 ``store``. The result reads from it.
    """
    tile_merge.reduce_adjacent_tiles(
        labels,
        store.tile_shape,
        partial(_sieve_tile, store, min_size),
        partial(_merge_graphs, store, min_size, get_limits().max_sieve_edges),
        stage="Merging small regions",
    )
    return store.to_dask(partial(_read_final_classes, store, labels.dtype), labels.dtype)


def _sieve_tile(
    store: TemporaryStore, min_size: int, block: np.ndarray, tile: Window
) -> _RegionGraph:
    """Write the assignment of each pixel of ``tile``, and return the unresolved regions."""
    region_ids, regions = label_tile_components(block, tile, store.shape)
    border_lengths = _count_border_lengths(_find_border_pairs(region_ids), regions, min_size)
    faces = tile_merge.extract_boundary_faces(region_ids, tile, store.shape)
    graph = _RegionGraph(regions, border_lengths, faces)
    assignments, unresolved_graph = _resolve_regions(graph, min_size)
    store.write_window(tile, assignments[region_ids])
    return unresolved_graph


def _merge_graphs(
    store: TemporaryStore,
    min_size: int,
    max_edge_count: int,
    low: _RegionGraph,
    high: _RegionGraph,
    split: tile_merge.WindowSplit,
) -> _RegionGraph:
    """Join two adjacent windows, write the table of each, and return the unresolved regions."""
    if low.border_lengths.nnz + high.border_lengths.nnz > max_edge_count:
        raise InputError(
            f"The labels are too speckled to apply min_size={min_size} in bounded memory. "
            "Remove the speckle in the same call with majority=1 or more, or lower min_size."
        )
    high_id_offset = len(low.regions.sizes)
    regions = ComponentTable(*map(np.concatenate, zip(low.regions, high.regions, strict=True)))
    high_faces = {key: face + high_id_offset for key, face in high.faces.items()}
    pairs = tile_merge.find_adjacent_pairs(low.faces, high_faces, split.axis)
    is_same_class = regions.classes[pairs[0]] == regions.classes[pairs[1]]
    nodata_pair = [[0], [high_id_offset]]
    _, merged_ids = tile_merge.label_graph_components(
        np.hstack([pairs[:, is_same_class], nodata_pair]), len(regions.sizes)
    )

    border_lengths = sparse.block_diag([low.border_lengths, high.border_lengths], "csr")
    border_lengths += _count_border_lengths(pairs[:, ~is_same_class], regions, min_size)
    faces = tile_merge.merge_boundary_faces(low.faces, high_faces, split.axis)
    merged_graph = _relabel_graph(
        _RegionGraph(regions, border_lengths, faces),
        merged_ids,
        _aggregate_regions(regions, merged_ids),
        min_size,
    )
    assignments, unresolved_graph = _resolve_regions(merged_graph, min_size)
    store.write_table(split.low, assignments[merged_ids[:high_id_offset]])
    store.write_table(split.high, assignments[merged_ids[high_id_offset:]])
    return unresolved_graph


def _resolve_regions(graph: _RegionGraph, min_size: int) -> tuple[np.ndarray, _RegionGraph]:
    """Return the assignment of each region, and the graph of the regions that remain open."""
    classes, sizes, _ = graph.regions
    is_open = np.zeros(len(sizes), bool)
    for face in graph.faces.values():
        is_open[face] = True
    roots = merge_small_regions(graph.regions, graph.border_lengths, is_open, min_size)
    is_open_root = is_open & (roots == np.arange(len(roots)))
    is_open_root[0] = False
    new_ids = np.where(is_open_root, np.cumsum(is_open_root, dtype=np.int32), 0)
    assignments = np.where(is_open_root & (sizes < min_size), new_ids, -classes.astype(np.int32))
    open_rows = np.r_[0, np.flatnonzero(is_open_root)]
    open_regions = ComponentTable(*(column[open_rows] for column in graph.regions))
    return assignments[roots], _relabel_graph(graph, new_ids[roots], open_regions, min_size)


def _aggregate_regions(regions: ComponentTable, new_ids: np.ndarray) -> ComponentTable:
    """Return the table of the unions of the ``regions`` that have the same ``new_ids``."""
    id_count = new_ids.max() + 1
    classes = np.zeros(id_count, regions.classes.dtype)
    sizes = np.zeros(id_count, np.int64)
    first_pixels = np.full(id_count, np.iinfo(np.int64).max)
    classes[new_ids] = regions.classes
    np.add.at(sizes, new_ids, regions.sizes)
    np.minimum.at(first_pixels, new_ids, regions.first_pixels)
    return ComponentTable(classes, sizes, first_pixels)


def _relabel_graph(
    graph: _RegionGraph, new_ids: np.ndarray, new_regions: ComponentTable, min_size: int
) -> _RegionGraph:
    """Return ``graph`` contracted onto ``new_regions``, by the old-to-new map ``new_ids``."""
    small_ids = np.flatnonzero((new_ids > 0) & (new_regions.sizes < min_size)[new_ids])
    old_edges = graph.border_lengths[small_ids].tocoo()
    sources, targets = new_ids[small_ids[old_edges.row]], new_ids[old_edges.col]
    is_border = sources != targets
    id_count = len(new_regions.sizes)
    border_lengths = sparse.csr_array(
        (old_edges.data[is_border], (sources[is_border], targets[is_border])), (id_count, id_count)
    )
    faces = {key: new_ids[face] for key, face in graph.faces.items()}
    return _RegionGraph(new_regions, border_lengths, faces)


def _find_border_pairs(region_ids: np.ndarray) -> np.ndarray:
    """Return the (2, n) ids on the two sides of each pixel face that separates two regions."""
    flat_ids = region_ids.ravel().view(np.int32)
    pairs = []
    for axis in (1, 2, 3):
        stride = math.prod(region_ids.shape[axis + 1 :])
        differs_from_next = np.zeros(region_ids.shape, bool)
        np.not_equal(flat_ids[:-stride], flat_ids[stride:], out=differs_from_next.ravel()[:-stride])
        differs_from_next.swapaxes(0, axis)[-1] = False  # The last layer has no next pixel.
        indices = np.flatnonzero(differs_from_next)
        pairs.append((flat_ids[indices], flat_ids[indices + stride]))
    return np.concatenate(pairs, axis=1)


def _count_border_lengths(
    pairs: np.ndarray, regions: ComponentTable, min_size: int
) -> sparse.csr_array:
    """Return `_RegionGraph.border_lengths` from (2, n) region ids, one pair for each pixel face."""
    is_valid = regions.classes > 0
    is_small = is_valid & (regions.sizes < min_size)
    low_ids, high_ids = pairs
    is_forward_edge = is_small[low_ids] & is_valid[high_ids]
    is_backward_edge = is_small[high_ids] & is_valid[low_ids]
    sources = np.concatenate([low_ids[is_forward_edge], high_ids[is_backward_edge]])
    targets = np.concatenate([high_ids[is_forward_edge], low_ids[is_backward_edge]])
    shape = (len(is_valid), len(is_valid))
    return sparse.csr_array((np.ones(len(sources), np.int32), (sources, targets)), shape)


def _read_final_classes(store: TemporaryStore, dtype: np.dtype, tile: Window) -> np.ndarray:
    """Follow the assignments of ``tile`` through the tables of its ancestors to their classes."""
    assignments = store.read_window(tile)
    was_unresolved = assignments > 0
    updated = assignments[was_unresolved]
    for ancestor in tile_merge.get_ancestor_windows(tile, store.tile_shape, store.shape):
        is_unresolved = updated > 0
        if is_unresolved.any():
            updated[is_unresolved] = store.read_table(ancestor)[updated[is_unresolved]]
    assignments[was_unresolved] = updated
    return np.negative(assignments, out=assignments).astype(dtype)
