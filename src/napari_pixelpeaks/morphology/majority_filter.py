"""A majority (mode) filter with an ellipsoidal footprint, by a sliding histogram."""

from collections.abc import Sequence
from functools import partial

import dask.array as da
import numpy as np

from napari_pixelpeaks.execution.temporary_store import TemporaryStore
from napari_pixelpeaks.kernels.jit import compile_kernel
from napari_pixelpeaks.raster.geometry import Geometry
from napari_pixelpeaks.raster.windows import Window, get_window_shape

_BOUNDARY_TOLERANCE = 1e-9
"""Excludes pixels that lie exactly on the ellipsoid, whichever way the arithmetic rounds."""


def apply_majority_filter(label_store: TemporaryStore, geometry: Geometry, radius: int) -> da.Array:
    """Lazily give each pixel the most frequent class within ``radius + 1/2`` pixels along X.

    The half pixel makes radius 1 the 3 × 3 square. A cross would not remove thin lines.
    """
    radii = geometry.compute_axis_radii(radius + 0.5)[1:]
    footprint = _build_footprint(radii, label_store.shape[1:])
    return label_store.to_dask(partial(_filter_tile, label_store, footprint), label_store.dtype)


def _build_footprint(radii: Sequence[float], image_shape: Sequence[int]) -> np.ndarray:
    """Return an ellipsoid of ZYX ``radii`` as (n, 3) runs along X: Z and Y offset, half length."""
    max_z, max_y, max_x = (
        min(int(radius), size - 1) for radius, size in zip(radii, image_shape, strict=True)
    )
    z, y, x = np.ogrid[-max_z : max_z + 1, -max_y : max_y + 1, : max_x + 1]
    squared_distances = (z / radii[0]) ** 2 + (y / radii[1]) ** 2 + (x / radii[2]) ** 2
    half_lengths = (squared_distances < 1 - _BOUNDARY_TOLERANCE).sum(axis=2) - 1
    planes, rows = np.nonzero(half_lengths >= 0)
    return np.column_stack([planes - max_z, rows - max_y, half_lengths[planes, rows]])


def _filter_tile(label_store: TemporaryStore, footprint: np.ndarray, tile: Window) -> np.ndarray:
    halo = (0, *footprint.max(axis=0).tolist())
    padded = label_store.read_zero_padded(label_store.read_window, tile, halo)
    _, depth, height, width = padded.shape
    z_offsets, y_offsets, half_lengths = footprint.T
    run_centers = (z_offsets * height + y_offsets) * width
    filtered = np.empty(get_window_shape(tile), label_store.dtype)
    t, z, y = np.indices(filtered.shape[:3]).reshape(3, -1)
    row_starts = ((t * depth + z + halo[1]) * height + y + halo[2]) * width + halo[3]
    _filter_rows(
        padded.ravel(),
        row_starts,
        run_centers - half_lengths,
        run_centers + half_lengths,
        np.zeros(int(padded.max()) + 1, np.int64),
        filtered.reshape(len(row_starts), -1),
    )
    return filtered


@compile_kernel
def _filter_rows(
    labels: np.ndarray,
    row_starts: np.ndarray,
    left_offsets: np.ndarray,
    right_offsets: np.ndarray,
    histogram: np.ndarray,
    filtered: np.ndarray,
) -> None:
    """Fill each row of ``filtered`` by sliding ``histogram`` along the flat, padded ``labels``.

    ``row_starts`` index the first pixel of each row. The offsets, from the center pixel, are the
    inclusive ends of the footprint's runs. ``histogram`` starts as zeros, one for each label.
    """
    run_count = len(left_offsets)
    footprint_size = 0
    for run in range(run_count):
        footprint_size += right_offsets[run] + 1 - left_offsets[run]
    # Codes may be few and far apart, so only those that occur are cleared and searched.
    for label in labels:
        histogram[label] = 1
    codes = np.flatnonzero(histogram)
    for row in range(len(row_starts)):
        for code in codes:
            histogram[code] = 0
        for run in range(run_count):
            for offset in range(left_offsets[run], right_offsets[run] + 1):
                histogram[labels[row_starts[row] + offset]] += 1
        for x in range(filtered.shape[1]):
            center = row_starts[row] + x
            if x > 0:
                for run in range(run_count):
                    # With unsigned indices, numba omits its check for negative ones.
                    leaving_label = labels[np.uintp(center + left_offsets[run] - 1)]
                    entering_label = labels[np.uintp(center + right_offsets[run])]
                    if leaving_label != entering_label:
                        histogram[leaving_label] -= 1
                        histogram[entering_label] += 1
            mode = int(labels[center])
            # A class that has at least half of the valid pixels cannot be outnumbered.
            if mode and 2 * histogram[mode] < footprint_size - histogram[0]:
                for code in codes:
                    if code and histogram[code] > histogram[mode]:
                        mode = int(code)
            filtered[row, x] = mode
