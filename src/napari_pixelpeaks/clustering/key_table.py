"""The default preset's key table: a sparse grid along a random basis, coarsened to a size bound.

A point's coordinate along each axis of the basis is companded into a 21-bit integer, its position.
The leading bits of up to 7 positions are packed into a 63-bit key. A table has a row for each key
that occurs, and drops low bits of the keys, from each axis in turn, whenever it has too many rows.
"""

from collections.abc import Sized
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numba.extending import register_jitable

from napari_pixelpeaks.clustering.histograms import Histograms, generate_orthonormal_basis
from napari_pixelpeaks.clustering.keys import NODATA_KEY, factorize_keys
from napari_pixelpeaks.clustering.microclusters import Microclusters, partition_kd_tree
from napari_pixelpeaks.clustering.peaks import find_peak_intervals
from napari_pixelpeaks.kernels import simd
from napari_pixelpeaks.kernels.buffers import INVALID_POINT, allocate_aligned_rows, to_padded_points
from napari_pixelpeaks.kernels.jit import compile_kernel
from napari_pixelpeaks.kernels.quantiles import compute_quantiles
from napari_pixelpeaks.kernels.simd import LANE_COUNT
from napari_pixelpeaks.kernels.subsampling import sample_indices_evenly
from napari_pixelpeaks.limits import get_limits

MAX_MICROCLUSTERS = 2048
"""The number of microclusters to which a key table is compressed. A model stores them."""

_POSITION_BIT_COUNT = 21
"""float32 represents such a position exactly, and the sum of 10¹² of them fits in 64 bits."""
_KEY_BIT_COUNT = 63
_MAX_KEYED_AXIS_COUNT = 7
"""More axes in one key would leave too few bins for each."""
_LINEAR_RANGE = 3.0
"""Bins are about equal up to this many standard deviations, and widen without bound beyond."""
_SUBSAMPLE_POINT_COUNT = 1 << 14
"""Points that choose the initial resolution: the finest at which they average two per key."""
_COMPRESSION_WEIGHT_EXPONENT = 0.5
"""Microclusters are allocated by the square root of the count, which resolves valleys in tails."""
_DISPLAY_BIN_COUNT = 48
"""Few enough that a display bin is wider than the bins of most keys."""


class GridKeyTable(NamedTuple):
    """The count and the summed positions of the points with each key that occurs.

    All values are integers, and a table is coarsened only as far as necessary. The result therefore
    depends neither on how the points are divided among tables nor on the order of the merges.
    """

    keys: np.ndarray
    """(keys,) int64, sorted."""
    counts: np.ndarray
    sums: np.ndarray
    """(keys, dimensions)"""
    dropped_bit_count: int
    """The number of low bits cleared in each key, over all axes."""
    max_key_count: int
    """The bound on the rows of this table and of any that it is merged into."""

    @classmethod
    def merge_tables(cls, *tables: Self) -> Self:
        """Return the table of all the points of `tables`, which must come from one grid."""
        if len(tables) == 1:
            return tables[0]
        dimension_count, max_key_count = tables[0].sums.shape[1], tables[0].max_key_count
        keys, rows, dropped_bit_count = _coarsen_keys(
            np.concatenate([table.keys for table in tables]),
            dimension_count,
            max(table.dropped_bit_count for table in tables),
            max_key_count,
        )
        totals = np.zeros((len(keys), 1 + dimension_count), np.int64)
        for table in tables:
            _accumulate_rows(table.counts, table.sums, rows, totals)
            rows = rows[len(table.keys) :]
        return cls(keys, totals[:, 0], totals[:, 1:], dropped_bit_count, max_key_count)

    @property
    def mean_positions(self) -> np.ndarray:
        """(dimensions, keys): the mean position of the points of each key."""
        return self.sums.T / self.counts


@dataclass(frozen=True, eq=False)
class KeyGrid:
    """The mapping from points to keys, which all the tables of one fit share."""

    basis: np.ndarray
    """(dimensions, dimensions) float32: the axes of the grid, as orthonormal rows."""
    origin: np.ndarray
    """(dimensions,): the median coordinate along each axis."""
    spans: np.ndarray
    """(dimensions,): the distance from `origin` that covers the bulk of the points."""
    dropped_bit_count: int
    """The initial `GridKeyTable.dropped_bit_count`."""
    max_key_count: int
    """`Limits.max_grid_keys` when the grid was fitted."""

    @classmethod
    def from_points(cls, points: np.ndarray, rng: np.random.Generator) -> Self:
        """Fit a grid with a random basis to a sample of valid, unpadded (dimensions, n) points."""
        dimension_count, point_count = points.shape
        max_key_count = get_limits().max_grid_keys
        basis = generate_orthonormal_basis(dimension_count, rng).astype(np.float32, order="C")
        subsample = points[:, sample_indices_evenly(point_count, _SUBSAMPLE_POINT_COUNT)]
        low, origin, high = compute_quantiles(basis @ subsample, 0.002, 0.5, 0.998)
        spans = np.maximum(high - origin, origin - low) + 1e-3
        grid = cls(basis, origin, spans, dropped_bit_count=0, max_key_count=max_key_count)

        # Points that differ only along unkeyed axes share keys, so such grids stay fine longer.
        has_unkeyed_axes = dimension_count > _MAX_KEYED_AXIS_COUNT
        if point_count <= (max_key_count if has_unkeyed_axes else _SUBSAMPLE_POINT_COUNT):
            return grid
        keys, _ = grid._compute_keys(to_padded_points(subsample))
        _, _, dropped_bit_count = _coarsen_keys(
            keys, dimension_count, 0, _SUBSAMPLE_POINT_COUNT // 2
        )
        return cls(basis, origin, spans, dropped_bit_count, max_key_count)

    def build_key_table(self, points: np.ndarray) -> GridKeyTable:
        """Return the table of the valid `points`."""
        point_keys, positions = self._compute_keys(points)
        keys, rows, dropped_bit_count = _coarsen_keys(
            point_keys, len(points), self.dropped_bit_count, self.max_key_count
        )
        totals = _sum_positions(positions, simd.make_unroll_hint(len(points)), rows, len(keys))
        counts, sums = totals[:-1, 0], totals[:-1, 1:]
        return GridKeyTable(keys, counts, sums, dropped_bit_count, self.max_key_count)

    def to_microclusters(
        self, table: GridKeyTable, quantization_variance: np.ndarray
    ) -> Microclusters:
        """Return one microcluster per key, in the coordinates of the points.

        Its variance is that of a uniform distribution over the key's bin, unless it has one point,
        plus the (dimensions,) `quantization_variance` of the pixel values.
        """
        coordinates, stretch = _expand_positions(table.mean_positions)
        coordinates += self.origin[:, None]
        keyed_axis_count, bits_per_axis = _get_key_layout(len(coordinates))
        companded_width = 2 ** (table.dropped_bit_count / keyed_axis_count - bits_per_axis + 1)
        derivatives = 4 * _LINEAR_RANGE * stretch**1.25  # Of the inverse companding function.
        bin_widths = derivatives * companded_width
        variances = self.basis.T**2 @ bin_widths**2 / 12
        variances[:, table.counts <= 1] = 0
        variances += quantization_variance[:, None]
        return Microclusters(self.basis.T @ coordinates, variances, table.counts.astype(float))

    def compute_marginal_histograms(self, table: GridKeyTable) -> np.ndarray:
        """Return (dimensions, bins) counts for display. Those of several tables can be summed."""
        dimension_count = len(self.basis)
        _, bits_per_axis = _get_key_layout(dimension_count)
        dropped_bits = _count_dropped_bits(dimension_count, table.dropped_bit_count)
        bin_widths = 2.0 ** (_POSITION_BIT_COUNT - bits_per_axis + np.array(dropped_bits))
        return _count_marginals(table.keys, table.counts, table.sums, bin_widths, self.spans)

    def _compute_keys(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the full-resolution key of each point, and the (dimensions, n) int32 positions."""
        positions = allocate_aligned_rows(points.shape, np.int32)
        _compute_positions(points, self.basis, self.origin, positions)
        return _pack_keys(positions, *_get_key_layout(len(points))), positions


def build_display_histograms(counts: np.ndarray) -> Histograms:
    """Annotate the result of `KeyGrid.compute_marginal_histograms` with peaks and keyed axes."""
    intervals = [find_peak_intervals(histogram, beta=0) for histogram in counts]
    keyed_axis_count, _ = _get_key_layout(len(counts))
    return Histograms(counts, intervals, list(range(keyed_axis_count)))


def compress_microclusters(microclusters: Microclusters) -> Microclusters:
    """Merge `microclusters` by a k-d tree until at most `MAX_MICROCLUSTERS` remain."""
    # Contract large offsets, or a few distant points would receive most of the microclusters.
    offsets = microclusters.centers - microclusters.median[:, None]
    offsets /= np.sqrt(1 + (offsets**2).sum(axis=0) / _LINEAR_RANGE**2) ** 0.8
    # In many dimensions no single axis reveals an outlier, so its distance is an extra axis.
    distances = np.linalg.norm(offsets, axis=0)
    excess_distances = (distances - microclusters.compute_quantile(distances, 0.98)).clip(min=0)
    coordinates = np.vstack([offsets, excess_distances * len(offsets)])
    groups = partition_kd_tree(
        coordinates, microclusters.counts, MAX_MICROCLUSTERS, _COMPRESSION_WEIGHT_EXPONENT
    )
    return microclusters.merge_groups(groups)


def _get_key_layout(dimension_count: int) -> tuple[int, int]:
    """Return the number of axes in a key, and the number of bits of each."""
    keyed_axis_count = min(dimension_count, _MAX_KEYED_AXIS_COUNT)
    return keyed_axis_count, min(_POSITION_BIT_COUNT, _KEY_BIT_COUNT // keyed_axis_count)


def _count_dropped_bits(dimension_count: int, dropped_bit_count: int) -> list[int]:
    """Return the number of bits that each axis loses when a key loses `dropped_bit_count`."""
    keyed_axis_count, _ = _get_key_layout(dimension_count)
    return [(dropped_bit_count + axis) // keyed_axis_count for axis in range(dimension_count)]


def _build_key_mask(dimension_count: int, dropped_bit_count: int) -> int:
    """Return the bit mask that clears the dropped bits of a key."""
    keyed_axis_count, bits_per_axis = _get_key_layout(dimension_count)
    dropped_bits = _count_dropped_bits(dimension_count, dropped_bit_count)
    key_mask = 0
    for axis in range(keyed_axis_count):
        axis_mask = (1 << bits_per_axis) - (1 << dropped_bits[axis])
        key_mask += axis_mask << (bits_per_axis * axis)
    return key_mask


def _coarsen_keys(
    keys: np.ndarray, dimension_count: int, dropped_bit_count: int, max_key_count: int
) -> tuple[np.ndarray, np.ndarray, int]:
    """Drop the fewest bits, from `dropped_bit_count` up, that leave `max_key_count` keys or fewer.

    Return the sorted unique keys, the row of each input key among them, and the number of dropped
    bits. Nodata gets the row after the last.
    """
    key_mask = _build_key_mask(dimension_count, dropped_bit_count)
    fine_keys, fine_rows = factorize_keys(keys, key_mask)
    coarse_keys = fine_keys[fine_keys >= 0]
    while len(coarse_keys) > max_key_count:
        # Dropping one bit at best halves the key count, so no skipped resolution could suffice.
        dropped_bit_count += ((len(coarse_keys) - 1) // max_key_count).bit_length()
        key_mask = _build_key_mask(dimension_count, dropped_bit_count)
        # Without inverse indices, sorting deduplicates several times as fast as hashing.
        coarse_keys = np.sort(coarse_keys & key_mask)
        coarse_keys = coarse_keys[np.append(True, coarse_keys[1:] != coarse_keys[:-1])]
    # Keys are numbered by first occurrence, so a sorted prefix makes the rows follow its order.
    prefix = np.append(np.sort(coarse_keys), NODATA_KEY)
    _, coarse_rows = factorize_keys(np.append(prefix, fine_keys), key_mask)
    return prefix[:-1], coarse_rows[len(prefix) :].take(fine_rows), dropped_bit_count


@compile_kernel
def _compute_positions(
    points: np.ndarray, basis: np.ndarray, origin: np.ndarray, positions: np.ndarray
) -> None:
    """Write the companded coordinates of `points` to `positions`, with -1 for nodata."""
    half_range = 1 << (_POSITION_BIT_COUNT - 1)
    for offset in range(0, points.shape[1], LANE_COUNT):
        is_valid = simd.load(points, (0, offset)) < INVALID_POINT
        for axis in range(len(basis)):
            coordinate = simd.dot(basis, axis, points, offset) - origin[axis]
            stretch = simd.multiply_add(simd.absolute(coordinate), 1 / _LINEAR_RANGE, 1)
            companded = simd.copysign(1 - 1 / simd.sqrt(simd.sqrt(stretch)), coordinate)
            position = simd.multiply_add(companded, half_range, half_range)
            simd.store(positions, (axis, offset), simd.where(is_valid, position, -1))


@register_jitable
def _expand_positions(positions: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
    """Invert `_compute_positions`: return the coordinates from the origin, and its `stretch`."""
    companded = (positions + 0.5) / 2 ** (_POSITION_BIT_COUNT - 1) - 1
    stretch = 1 / np.square(np.square(1 - np.abs(companded)))
    return np.copysign(_LINEAR_RANGE * (stretch - 1), companded), stretch


@compile_kernel
def _pack_keys(positions: np.ndarray, keyed_axis_count: int, bits_per_axis: int) -> np.ndarray:
    """Return the int64 key of each column of `positions`. That of nodata is negative."""
    keys = np.zeros(positions.shape[1], np.int64)
    for axis in range(keyed_axis_count):
        for index in range(len(keys)):
            bin_index = np.int64(positions[axis, index] >> (_POSITION_BIT_COUNT - bits_per_axis))
            keys[index] |= bin_index << (bits_per_axis * axis)
    return keys


@compile_kernel
def _sum_positions(
    positions: np.ndarray, axes: Sized, rows: np.ndarray, row_count: int
) -> np.ndarray:
    """Return the point count and the summed positions of each row, and lastly of nodata.

    `axes` is the unroll hint for the dimension count.
    """
    totals = np.zeros((row_count + 1, 1 + len(axes)), np.int64)
    for index in range(len(rows)):
        row = rows[index]
        totals[row, 0] += 1
        for axis in range(len(axes)):
            totals[row, 1 + axis] += positions[axis, index]
    return totals


@compile_kernel
def _accumulate_rows(
    counts: np.ndarray, sums: np.ndarray, rows: np.ndarray, totals: np.ndarray
) -> None:
    """Add entry i of `counts` and of `sums` to `totals[rows[i]]`."""
    for index in range(len(counts)):
        row = rows[index]
        totals[row, 0] += counts[index]
        for axis in range(sums.shape[1]):
            totals[row, 1 + axis] += sums[index, axis]


@compile_kernel
def _count_marginals(
    keys: np.ndarray,
    counts: np.ndarray,
    sums: np.ndarray,
    bin_widths: np.ndarray,
    spans: np.ndarray,
) -> np.ndarray:
    """Return the histogram of each axis over ±span, with a tail bin at each end."""
    histograms = np.zeros((len(spans), _DISPLAY_BIN_COUNT + 2), np.int64)
    for row in range(len(keys)):
        # Dither each key within its bin by a golden-ratio hash, or the two binnings would alias.
        key_hash = keys[row] % 1_000_003 * 0.618034
        dither = key_hash - np.floor(key_hash) - 0.5
        for axis in range(len(spans)):
            position = sums[row, axis] / counts[row] + dither * bin_widths[axis]
            coordinate, _ = _expand_positions(min(max(position, 0), 2**_POSITION_BIT_COUNT - 1))
            bin_position = (coordinate / spans[axis] + 1) * _DISPLAY_BIN_COUNT / 2 + 1
            bin_index = int(min(max(bin_position, 0), _DISPLAY_BIN_COUNT + 1))
            histograms[axis, bin_index] += counts[row]
    return histograms
