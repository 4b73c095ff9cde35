"""Correction of fading along T or Z, such as photobleaching or attenuation with depth.

The axis is divided into *slabs* of consecutive frames or planes. A gain is estimated for each slab
by quantile matching, and interpolated between the slabs' centers.
"""

import math
from dataclasses import replace

import numpy as np

from napari_pixelpeaks.preprocessing.local_means import LocalMeans
from napari_pixelpeaks.preprocessing.quantile_matching import (
    IntensityQuantiles,
    estimate_camera_offsets,
)
from napari_pixelpeaks.raster.normalization import IntensityNormalization

_MAX_SLAB_COUNT = 32
"""Ensures that each slab contains enough of the sample."""
_MIN_MATCHED_SLAB_FRACTION = 2 / 3
"""Gains must explain this fraction of the slabs. The others may contain new content."""
_POOLED_SLAB_FRACTION = 1 / 4
"""This fraction of the slabs is pooled at each extreme, to tell slight fading from noise."""
_MIN_SLAB_COUNT_FOR_OFFSET = 4
"""Any two slabs are consistent with some camera offset, so they are no evidence for one."""


def fit_fading_correction(
    means: LocalMeans, axis: int, axis_length: int, allow_density_gain: bool
) -> IntensityNormalization | None:
    """Return the normalization of the frames (`axis` 0) or planes (`axis` 1) to the first one.

    Pure gains are tried first, and then gains around a camera offset. Returns None if there is no
    significant fading that either explains.
    """
    if axis_length == 1:
        return None
    slab_indices = _to_slab_indices(means.stack_coordinates[axis], axis_length)
    slab_quantiles = _compute_slab_quantiles(means, slab_indices)
    if slab_gains := _fit_slab_gains(means, slab_indices, slab_quantiles, allow_density_gain):
        return _interpolate_slab_gains(slab_gains, axis, axis_length)

    if len(slab_quantiles) < _MIN_SLAB_COUNT_FOR_OFFSET:
        return None
    offsets = estimate_camera_offsets(list(slab_quantiles.values()))
    if offsets is None:
        return None
    signal = means._replace(values=means.values - offsets[:, None])
    slab_quantiles = _compute_slab_quantiles(signal, slab_indices)
    slab_gains = _fit_slab_gains(signal, slab_indices, slab_quantiles, allow_density_gain=False)
    if not slab_gains:
        return None
    correction = _interpolate_slab_gains(slab_gains, axis, axis_length)
    return replace(correction, shifts=offsets[:, None, None] * (1 - correction.gains))


def estimate_slab_offsets(means: LocalMeans, axis: int, axis_length: int) -> np.ndarray | None:
    """Return the (slabs, channels) offsets from the first slab, for the slabs that they explain.

    Returns None unless they explain most slabs, and the slabs differ significantly.
    """
    if axis_length == 1:
        return None
    slab_indices = _to_slab_indices(means.stack_coordinates[axis], axis_length)
    distributions = list(_compute_slab_quantiles(means, slab_indices).values())
    if len(distributions) < 2 or all(map(distributions[0].is_similar_to, distributions)):
        return None
    estimates = (quantiles.estimate_offsets(distributions[0]) for quantiles in distributions)
    offsets = np.array([estimate for estimate in estimates if estimate is not None])
    is_explained = len(offsets) >= _MIN_MATCHED_SLAB_FRACTION * len(distributions)
    return offsets if is_explained and offsets.any() else None


def _to_slab_indices(coordinates: np.ndarray, axis_length: int) -> np.ndarray:
    return coordinates * min(axis_length, _MAX_SLAB_COUNT) // axis_length


def _compute_slab_quantiles(
    means: LocalMeans, slab_indices: np.ndarray
) -> dict[int, IntensityQuantiles]:
    """Return the distribution of each slab that has one, by increasing slab index."""
    return {
        slab: quantiles
        for slab in np.unique(slab_indices).tolist()
        if (quantiles := means.compute_quantiles(slab_indices == slab))
    }


def _fit_slab_gains(
    means: LocalMeans,
    slab_indices: np.ndarray,
    slab_quantiles: dict[int, IntensityQuantiles],
    allow_density_gain: bool,
) -> dict[int, IntensityNormalization] | None:
    """Match the slabs to the one of median brightness, and return the matches by slab index.

    Returns None unless enough slabs match, and the fading is significant.
    """
    distributions = list(slab_quantiles.values())
    if len(distributions) < 2 or all(map(distributions[0].is_similar_to, distributions)):
        return None
    slabs_by_brightness = sorted(
        slab_quantiles,
        key=lambda slab: np.median(slab_quantiles[slab].interior_quantiles, axis=1).sum(),
    )
    reference = slab_quantiles[slabs_by_brightness[len(slab_quantiles) // 2]]

    def match_slabs(allow_density_gain: bool) -> dict[int, IntensityNormalization]:
        return {
            slab: match.normalization
            for slab, quantiles in slab_quantiles.items()
            if (match := quantiles.match_reference(reference, allow_density_gain))
        }

    slab_gains = match_slabs(allow_density_gain=False)
    if allow_density_gain:
        slab_gains = max(slab_gains, match_slabs(allow_density_gain=True), key=len)
    if len(slab_gains) < max(2, _MIN_MATCHED_SLAB_FRACTION * len(slab_quantiles)):
        return None
    matched_slabs = [slab for slab in slabs_by_brightness if slab in slab_gains]
    return slab_gains if _is_fading_significant(means, slab_indices, matched_slabs) else None


def _is_fading_significant(
    means: LocalMeans, slab_indices: np.ndarray, slabs_by_brightness: list[int]
) -> bool:
    """Check for a significant gain between the darkest and the brightest slabs.

    The two extreme slabs differ most, while pools of several have less sampling error. Either
    comparison suffices.
    """
    for pool_size in {1, math.ceil(len(slabs_by_brightness) * _POOLED_SLAB_FRACTION)}:
        dark = means.compute_quantiles(np.isin(slab_indices, slabs_by_brightness[:pool_size]))
        bright = means.compute_quantiles(np.isin(slab_indices, slabs_by_brightness[-pool_size:]))
        match = dark.match_reference(bright) if dark and bright else None
        if match and match.is_significant:
            return True
    return False


def _interpolate_slab_gains(
    slab_gains: dict[int, IntensityNormalization], axis: int, axis_length: int
) -> IntensityNormalization:
    """Make the gains relative to the first slab, and interpolate them to every frame or plane.

    Gains are interpolated geometrically, and powers linearly.
    """
    reference_to_first = next(iter(slab_gains.values())).compute_inverse()
    corrections = [gain.compose_with(reference_to_first) for gain in slab_gains.values()]
    coordinates = np.arange(axis_length)
    slab_indices = _to_slab_indices(coordinates, axis_length)
    slab_centers = [np.flatnonzero(slab_indices == slab).mean() for slab in slab_gains]

    def interpolate_along_axis(slab_values: list[np.ndarray]) -> np.ndarray:
        """Convert one (channels, 1, 1) array per slab to a (channels, T, Z) array."""
        channel_rows = np.hstack(slab_values)[..., 0]
        interpolated = [np.interp(coordinates, slab_centers, row) for row in channel_rows]
        return np.expand_dims(interpolated, 2 - axis)

    log_gains = interpolate_along_axis([np.log(correction.gains) for correction in corrections])
    powers = interpolate_along_axis([correction.powers for correction in corrections])
    return IntensityNormalization(np.exp(log_gains), powers)
