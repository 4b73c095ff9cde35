"""The paper preset's key table: a mergeable summary of points by their keys in two bases."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from napari_pixelpeaks.clustering.keys import ALL_KEY_BITS, NODATA_KEY, factorize_keys
from napari_pixelpeaks.clustering.paper.bases import ProjectionBasis
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.kernels.jit import compile_kernel

MAX_KEY_PAIRS = 250_000
"""Rows that a merged table may have, which bounds its memory."""


class KeyPairTable(NamedTuple):
    """The count and the bounding box of the points with each pair of keys that occurs.

    Counts and extremes are exact, so tables can be merged in any order.
    """

    pairs: np.ndarray
    """(pairs,) int64, sorted: the first basis's key in the high 32 bits, the second's below."""
    counts: np.ndarray
    lower_bounds: np.ndarray
    """(pairs, dimensions) float32, as is `upper_bounds`."""
    upper_bounds: np.ndarray

    @classmethod
    def merge_tables(cls, *tables: Self) -> Self:
        """Return the table of all the points of `tables`."""
        pairs, counts, lower_bounds, upper_bounds = map(np.concatenate, zip(*tables, strict=True))
        order = np.argsort(pairs, kind="stable")  # A merge sort, which exploits the sorted runs.
        group_starts = np.flatnonzero(np.diff(pairs[order], prepend=-1))
        if len(group_starts) > MAX_KEY_PAIRS:
            raise InputError(
                f"The projections make more than {MAX_KEY_PAIRS:,} different keys. "
                "Lower n_projections or bins."
            )

        def reduce_groups(operation: np.ufunc, values: np.ndarray) -> np.ndarray:
            if not len(group_starts):
                return values
            return operation.reduceat(values.take(order, axis=0), group_starts)

        return cls(
            pairs[order[group_starts]],
            reduce_groups(np.add, counts),
            reduce_groups(np.minimum, lower_bounds),
            reduce_groups(np.maximum, upper_bounds),
        )

    @property
    def keys(self) -> tuple[np.ndarray, np.ndarray]:
        """The key of each row in the first basis, and in the second."""
        return self.pairs >> 32, self.pairs & 0xFFFFFFFF


def build_key_pair_table(bases: Sequence[ProjectionBasis], points: np.ndarray) -> KeyPairTable:
    """Return the table of the valid `points`, keyed by the two `bases`."""
    first_keys, second_keys = (basis.compute_keys(points).astype(np.int64) for basis in bases)
    point_pairs = np.where(first_keys == NODATA_KEY, NODATA_KEY, (first_keys << 32) | second_keys)
    pairs, rows = factorize_keys(point_pairs, ALL_KEY_BITS)
    lower_bounds = np.full((len(pairs), len(points)), np.inf, np.float32)
    upper_bounds = -lower_bounds
    _extend_bounds(points, rows, lower_bounds, upper_bounds)
    order = np.argsort(pairs)
    order = order[pairs[order] != NODATA_KEY]
    return KeyPairTable(
        pairs[order], np.bincount(rows)[order], lower_bounds[order], upper_bounds[order]
    )


@compile_kernel
def _extend_bounds(
    points: np.ndarray, rows: np.ndarray, lower_bounds: np.ndarray, upper_bounds: np.ndarray
) -> None:
    """Extend, in place, the bounding box of each point's row to contain the point."""
    for index in range(len(rows)):
        row = rows[index]
        for axis in range(len(points)):
            lower_bounds[row, axis] = min(lower_bounds[row, axis], points[axis, index])
            upper_bounds[row, axis] = max(upper_bounds[row, axis], points[axis, index])
