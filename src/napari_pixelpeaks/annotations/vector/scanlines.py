"""Scanline conversion of polygons to pixel runs, at a cost proportional to rows and not to area."""

from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import shapely

EDGE_EPSILON = 1e-7
"""Added to all coordinates, to break the tie for a pixel center that lies exactly on an edge."""


class ScanlineRuns(NamedTuple):
    """Non-empty horizontal runs of pixels, sorted by polygon, row and column."""

    polygon_indices: np.ndarray
    rows: np.ndarray
    starts: np.ndarray
    """The first column of each run."""
    stops: np.ndarray
    """The column after the last."""


def compute_scanline_runs(polygons: np.ndarray, row_strides: npt.ArrayLike = 1) -> ScanlineRuns:
    """Return the runs of pixels whose centers are inside ``polygons``, by the even-odd rule.

    ``row_strides``, a scalar or one per polygon, selects every nth row from its central row.
    """
    rings, ring_polygon_indices = shapely.get_rings(polygons, return_index=True)
    vertices, ring_indices = shapely.get_coordinates(rings, return_index=True)
    vertices += EDGE_EPSILON - 0.5  # Pixel centers get integer coordinates.

    # An edge joins consecutive vertices of one ring.
    edge_starts = np.flatnonzero(ring_indices[:-1] == ring_indices[1:])
    x0, y0 = vertices[edge_starts].T
    x1, y1 = vertices[edge_starts + 1].T
    edge_polygon_indices = ring_polygon_indices[ring_indices[edge_starts]]

    # Scanline k of a polygon is the row `center_row + k * stride`.
    _, top, _, bottom = shapely.bounds(polygons).T
    center_rows = np.floor((top + bottom) / 2)[edge_polygon_indices]
    strides = np.broadcast_to(row_strides, len(polygons))[edge_polygon_indices]
    y_ranges = np.sort([y0, y1], axis=0)
    first_scanlines, stop_scanlines = np.ceil((y_ranges - center_rows) / strides).astype(np.int64)

    # There is one crossing for each edge and each scanline that it spans.
    edges, scanline_offsets = expand_counts(stop_scanlines - first_scanlines)
    rows = center_rows[edges] + (first_scanlines[edges] + scanline_offsets) * strides[edges]
    columns = np.ceil(x0[edges] + (rows - y0[edges]) * (x1 - x0)[edges] / (y1 - y0)[edges])
    polygon_indices = edge_polygon_indices[edges]

    order = np.lexsort((columns, rows, polygon_indices))
    entries, exits = order[::2], order[1::2]
    runs = np.array([polygon_indices[entries], rows[entries], columns[entries], columns[exits]])
    is_nonempty = columns[exits] > columns[entries]
    return ScanlineRuns(*runs[:, is_nonempty].astype(np.int64))


def expand_counts(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Repeat each index ``counts[index]`` times, and number the repetitions of each from 0.

    For the counts [2, 0, 1], the result is [0, 0, 2] and [0, 1, 0].
    """
    indices = np.repeat(np.arange(len(counts)), counts)
    group_starts = counts.cumsum() - counts
    return indices, np.arange(len(indices)) - group_starts[indices]
