"""Greedy merging of small regions into their neighbors, on the adjacency graph of one window.

Regions are visited in order of size, then class, then first pixel. A visited region takes the class
of the neighbor with which it shares the longest border.

A region is *open* if it may extend beyond what this window shows. In the full image its visit can
only come later, so its class is certain until its visit here, and closed regions may merge into it.
The visit of an open region is postponed, which opens its neighbors, since it may merge into any of
them. A visit is also postponed if two open neighbors have the same class, since they may be one
region by then. So every merge that is made is one that the full image would make, and only the
open regions are left to decide.
"""

import numpy as np
from scipy import sparse

from napari_pixelpeaks.kernels.jit import compile_kernel
from napari_pixelpeaks.morphology.tile_components import ComponentTable


def merge_small_regions(
    regions: ComponentTable, border_lengths: sparse.csr_array, is_open: np.ndarray, min_size: int
) -> np.ndarray:
    """Merge the regions of fewer than ``min_size`` pixels, and return the root of each region.

    ``regions`` and ``is_open`` are updated in place for the roots. If region i is small, row i of
    ``border_lengths`` has the number of pixel faces that it shares with each other region.
    """
    classes, sizes, first_pixels = regions
    parents = np.arange(len(sizes), dtype=np.int32)
    next_members = parents.copy()
    shared_lengths, neighbors = np.zeros((2, len(sizes)), np.int64)
    last_visitor_by_class = np.zeros(int(classes.max()) + 1, np.int64)
    edge_offsets = border_lengths.indptr.astype(np.int64)
    edge_targets = border_lengths.indices.astype(np.int32)
    pending = np.flatnonzero((sizes < min_size) & (classes > 0))
    # A merge only makes larger regions, so all the visits of one size are known in advance.
    while len(pending):
        size = sizes[pending].min()
        visit_order = pending[sizes[pending] == size]
        visit_order = visit_order[np.lexsort((first_pixels[visit_order], classes[visit_order]))]
        last_visitor_by_class[:] = 0
        _visit_regions(
            visit_order,
            size,
            classes,
            sizes,
            first_pixels,
            is_open,
            edge_offsets,
            edge_targets,
            border_lengths.data,
            parents,
            next_members,
            shared_lengths,
            neighbors,
            last_visitor_by_class,
        )
        new_sizes = sizes[pending]
        is_root = parents[pending] == pending
        pending = pending[is_root & (size < new_sizes) & (new_sizes < min_size)]
    while not np.array_equal(grandparents := parents[parents], parents):
        parents = grandparents
    return parents


@compile_kernel
def _visit_regions(
    visit_order: np.ndarray,
    size: int,
    classes: np.ndarray,
    sizes: np.ndarray,
    first_pixels: np.ndarray,
    is_open: np.ndarray,
    edge_offsets: np.ndarray,
    edge_targets: np.ndarray,
    edge_lengths: np.ndarray,
    parents: np.ndarray,
    next_members: np.ndarray,
    shared_lengths: np.ndarray,
    neighbors: np.ndarray,
    last_visitor_by_class: np.ndarray,
) -> None:
    """Merge or postpone each region of ``visit_order`` that is still a root of ``size`` pixels.

    The ``edge_*`` arrays are the graph in CSR format. ``parents`` is a union-find forest, and
    ``next_members`` links the members of each tree in a circular list. The last three are scratch
    buffers: ``last_visitor_by_class`` is the last region that had an open neighbor of each class.
    """
    for region in visit_order:
        if parents[region] != region or sizes[region] != size:
            continue

        # Sum the border lengths of all members by the root of the neighbor.
        neighbor_count, member = 0, region
        while True:
            for edge in range(edge_offsets[member], edge_offsets[member + 1]):
                neighbor = edge_targets[edge]
                while parents[neighbor] != neighbor:
                    parents[neighbor] = parents[parents[neighbor]]
                    neighbor = parents[neighbor]
                if neighbor != region:
                    if shared_lengths[neighbor] == 0:
                        neighbors[neighbor_count] = neighbor
                        neighbor_count += 1
                    shared_lengths[neighbor] += edge_lengths[edge]
            member = next_members[member]
            if member == region:
                break

        # Choose the class, and open the region if two open neighbors have the same class.
        max_length, new_class = 0, classes[region]
        for neighbor in neighbors[:neighbor_count]:
            length, neighbor_class = shared_lengths[neighbor], classes[neighbor]
            if length > max_length or (length == max_length and neighbor_class < new_class):
                max_length, new_class = length, neighbor_class
            shared_lengths[neighbor] = 0
            if is_open[neighbor]:
                is_open[region] |= last_visitor_by_class[neighbor_class] == region
                last_visitor_by_class[neighbor_class] = region

        # With its new class, the region connects all of its neighbors of that class.
        is_postponed, root = is_open[region], region
        for neighbor in neighbors[:neighbor_count]:
            if is_postponed:
                is_open[neighbor] = True
            elif classes[neighbor] == new_class:
                parents[root] = neighbor
                sizes[neighbor] += sizes[root]
                first_pixels[neighbor] = min(first_pixels[neighbor], first_pixels[root])
                is_open[neighbor] |= is_open[root]
                next_of_neighbor = next_members[neighbor]
                next_members[neighbor] = next_members[root]
                next_members[root] = next_of_neighbor
                root = neighbor
