"""A watershed of the distance transform by steepest ascent, which is local to each pixel.

Flooding, as in scikit-image, depends on the order of a priority queue over the full image. Here
each pixel has one edge to a higher pixel, and an object is a connected component of those edges. No
edge depends on pixels more than a few diameters away, so adjacent tiles agree exactly.

All lengths are in units of the typical object diameter.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from napari_pixelpeaks.execution.temporary_store import TemporaryStore
from napari_pixelpeaks.kernels.jit import compile_kernel
from napari_pixelpeaks.raster.windows import (
    Window,
    expand_window,
    make_full_window,
    to_relative_window,
)

BACKGROUND, FOREGROUND = 1, 2
"""The values of a mask. Neither is 0, which the sieve would treat as no data."""

_MAX_DISTANCE = 0.75
"""A pixel this far from the background is in the core of a larger object, which is not split."""
_MIN_PEAK_SEPARATION = 0.25
"""A local maximum that has a higher pixel within this distance is linked to that pixel."""
_SMOOTHING_SIGMA = 0.05
"""The Gaussian blur that suppresses ragged edges."""
_UNSHARP_SIGMA = 0.25
"""The Gaussian blur that gives the local mean distance."""
_UNSHARP_AMOUNT = 0.8
_GAUSSIAN_RADIUS_SIGMAS = 3


@dataclass(frozen=True)
class LocalWatershed:
    """The steps of the watershed, for one size of object."""

    diameters: tuple[float, ...]
    """The diameter of a typical object, in pixels along ZYX."""

    @property
    def halo(self) -> tuple[int, ...]:
        """The TZYX pixels of distances that `compute_ascent_edges` needs around a window."""
        blur_radii = self._to_pixels(_GAUSSIAN_RADIUS_SIGMAS * _UNSHARP_SIGMA)
        search_radii = self._to_pixels(_MIN_PEAK_SEPARATION)
        return tuple(np.add(blur_radii, np.multiply(2, search_radii)).tolist())

    def compute_distance_transform(self, mask_store: TemporaryStore, window: Window) -> np.ndarray:
        """Return each pixel's float32 distance to the background, up to `_MAX_DISTANCE`.

        The background continues beyond the image along Y and X. It does not along Z, since a stack
        may be thinner than its objects.
        """
        bounds = make_full_window(mask_store.shape)
        padded_window = expand_window(window, self._to_pixels(_MAX_DISTANCE), bounds)
        is_foreground = mask_store.read_window(padded_window) == FOREGROUND
        frames = np.pad(is_foreground, [(0, 0), (0, 0), (1, 1), (1, 1)])
        ndim = 3 if frames.shape[1] > 1 else 2
        sampling = np.reciprocal(self.diameters[-ndim:])
        distances = np.empty(frames.shape, np.float32)
        for t, frame in enumerate(frames.reshape(-1, *frames.shape[-ndim:])):
            distances[t] = ndimage.distance_transform_edt(frame, sampling)
        distances = distances[..., 1:-1, 1:-1]
        return distances[to_relative_window(window, padded_window)].clip(max=_MAX_DISTANCE)

    def compute_ascent_edges(self, distances: np.ndarray, window: Window) -> np.ndarray:
        """Return the (2, n) starts and ends of the edges, as flat indices into ``distances``.

        An edge is exact if either end is in ``window``, which is relative to ``distances``.
        """
        search_radii = self._to_pixels(_MIN_PEAK_SEPARATION)
        is_near_window = np.zeros(distances.shape, bool)
        is_near_window[expand_window(window, search_radii, make_full_window(distances.shape))] = (
            True
        )
        starts = np.flatnonzero(is_near_window & (distances > 0))
        heights = self._compute_heights(distances)
        edges = [(starts, _find_ascent_targets(heights, starts, np.reciprocal(self.diameters)))]
        # A core is a plateau, so link each of its pixels to the next along each axis.
        is_core = is_near_window & (distances == _MAX_DISTANCE)
        for axis in (1, 2, 3):
            leading = (slice(None),) * axis
            has_next = np.zeros(is_core.shape, bool)
            has_next[*leading, :-1] = is_core[*leading, :-1] & is_core[*leading, 1:]
            starts = np.flatnonzero(has_next)
            edges.append((starts, starts + math.prod(is_core.shape[axis + 1 :])))
        return np.concatenate(edges, axis=1)

    def _compute_heights(self, distances: np.ndarray) -> np.ndarray:
        """Apply an unsharp mask, which gives a peak to an object that bulges from a larger one."""
        smoothed = self._blur_distances(distances, _SMOOTHING_SIGMA)
        heights = smoothed - _UNSHARP_AMOUNT * self._blur_distances(distances, _UNSHARP_SIGMA)
        heights[distances == 0] = -np.inf
        heights[distances == _MAX_DISTANCE] = _MAX_DISTANCE
        return heights

    def _blur_distances(self, distances: np.ndarray, sigma: float) -> np.ndarray:
        axes = [axis for axis in (1, 2, 3) if distances.shape[axis] > 1]
        sigmas = [sigma * self.diameters[axis - 1] for axis in axes]
        modes = ["reflect" if axis == 1 else "constant" for axis in axes]
        return ndimage.gaussian_filter(
            distances, sigmas, mode=modes, truncate=_GAUSSIAN_RADIUS_SIGMAS, axes=axes
        )

    def _to_pixels(self, length: float) -> tuple[int, ...]:
        """Convert a length in diameters to pixels along TZYX, rounding up."""
        return (0, *(math.ceil(length * diameter) for diameter in self.diameters))


@compile_kernel
def _find_ascent_targets(
    heights: np.ndarray, starts: np.ndarray, spacing: np.ndarray
) -> np.ndarray:
    """Return the flat index of the neighbor of steepest ascent for each of ``starts``.

    From a local maximum, a breadth-first search of the foreground looks for a higher pixel within
    `_MIN_PEAK_SEPARATION`. If there is none, the target is the start itself. Of two equal pixels,
    the one with the lower index counts as higher. ``spacing`` is a pixel's ZYX size in diameters.
    """
    _, depth, height, width = heights.shape
    plane_size = height * width
    flat_heights, targets = heights.ravel(), starts.copy()
    last_search_ids = np.full(len(flat_heights), -1, np.int32)
    queue = np.empty(len(flat_heights), np.int32)
    for search_id, start in enumerate(starts):
        z0, y0, x0 = start // plane_size % depth, start // width % height, start % width
        queue[0], last_search_ids[start] = start, search_id
        queue_head, queue_tail, max_slope = 0, 1, -1.0
        while queue_head < queue_tail and targets[search_id] == start:
            pixel = queue[queue_head]
            z1, y1, x1 = pixel // plane_size % depth, pixel // width % height, pixel % width
            for z in range(max(z1 - 1, 0), min(z1 + 2, depth)):
                for y in range(max(y1 - 1, 0), min(y1 + 2, height)):
                    for x in range(max(x1 - 1, 0), min(x1 + 2, width)):
                        neighbor = pixel + ((z - z1) * height + y - y1) * width + x - x1
                        if last_search_ids[neighbor] == search_id:
                            continue
                        if flat_heights[neighbor] == -np.inf:
                            continue
                        dz = (z - z0) * spacing[0]
                        dy = (y - y0) * spacing[1]
                        dx = (x - x0) * spacing[2]
                        distance = math.sqrt(dz**2 + dy**2 + dx**2)
                        if pixel != start and distance > _MIN_PEAK_SEPARATION:
                            continue
                        last_search_ids[neighbor], queue[queue_tail] = search_id, neighbor
                        queue_tail += 1
                        rise = flat_heights[neighbor] - flat_heights[start]
                        is_higher = rise > 0 or (rise == 0 and neighbor < start)
                        if is_higher and rise / distance > max_slope:
                            targets[search_id], max_slope = neighbor, rise / distance
            queue_head += 1
    return targets
