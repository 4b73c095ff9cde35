"""Fitting an image's intensity normalization: along T and Z, and then to reference images."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from napari_pixelpeaks.preprocessing.fading import estimate_slab_offsets, fit_fading_correction
from napari_pixelpeaks.preprocessing.local_means import LocalMeans
from napari_pixelpeaks.preprocessing.quantile_matching import IntensityQuantiles
from napari_pixelpeaks.raster.normalization import (
    IntensityNormalization,
    format_gain_note,
    format_offset_note,
)
from napari_pixelpeaks.raster.patches import Patch

_MAX_REFERENCE_COUNT = 16
"""The number of dissimilar intensity distributions that a model stores."""


class NormalizationFit(NamedTuple):
    """The normalization of one image, and statistics of its intensities."""

    normalization: IntensityNormalization | None
    """None if the image needs no correction."""
    messages: tuple[str, ...]
    """Notes for the user."""
    reference_quantiles: tuple[IntensityQuantiles, ...]
    """The input references, plus the image's distribution if it remains unlike them."""
    reference_gain: IntensityNormalization | None
    """The gain that maps the image onto one of the input references, whether applied or not."""
    is_matched: bool
    """Whether the image was normalized to one of the input references."""
    has_spatial_correlation: bool
    """Whether the local means vary more than noise explains, in a large enough sample."""
    robust_max_intensity: float | None
    """The largest absolute value except for outliers, or None if the image is constant."""


def fit_normalization(
    patches: Sequence[Patch],
    is_window_sample: bool,
    reference_quantiles: tuple[IntensityQuantiles, ...],
    is_enabled: bool,
) -> NormalizationFit:
    """Fit the normalization of one image.

    Parameters
    ----------
    patches
        A sample of the image, with its no-data resolved.
    is_window_sample
        Whether `patches` are small scattered windows, and not the entire image.
    reference_quantiles
        The distributions of previously fitted images. The image is normalized to the first that
        it matches significantly, unless it is already similar to one.
    is_enabled
        The `levelling` option. If False, gains are reported in the messages, and not applied.
    """
    image = patches[0].image
    stored_means = means = LocalMeans.from_patches(patches, is_window_sample)
    corrections: list[IntensityNormalization] = []
    messages: list[str] = []
    allow_density_gain = True
    for axis, axis_name in enumerate(("frames", "planes")):
        subject = f"the {axis_name} of {image.name}"
        difference_text = f"{subject} differ from the first"
        fading = fit_fading_correction(means, axis, image.grid_shape[axis], allow_density_gain)
        if fading is None:
            offsets = estimate_slab_offsets(means, axis, image.grid_shape[axis])
            if offsets is not None:
                messages.append(format_offset_note(difference_text, offsets))
            continue
        means = means.apply_normalization(fading)
        if fading.shifts is not None:
            allow_density_gain = False  # `compose_with` cannot apply a power after a shift.
        if is_enabled:
            corrections.append(fading)
            messages.append(f"Levelled {subject} to the first, by {fading.gains_text}.")
        else:
            messages.append(format_gain_note(difference_text, fading.gains_text))
    if not is_enabled:
        means = stored_means

    quantiles, gain = means.compute_quantiles(), None
    if quantiles:
        difference_text = f"{image.name} differs from a fitted image"
        is_dissimilar = not any(map(quantiles.is_similar_to, reference_quantiles))
        if is_dissimilar:
            gain = _find_significant_match(quantiles, reference_quantiles, allow_density_gain)
        if gain and is_enabled:
            corrections.append(gain)
            messages.append(f"Levelled {image.name} to a fitted image, by {gain.gains_text}.")
        else:
            offsets = None if gain else _find_smallest_offsets(quantiles, reference_quantiles)
            if gain:
                messages.append(format_gain_note(difference_text, gain.gains_text))
            elif offsets is not None and offsets.any():
                messages.append(format_offset_note(difference_text, offsets))
            if is_dissimilar:
                reference_quantiles = (*reference_quantiles, quantiles)[:_MAX_REFERENCE_COUNT]

    normalization = None
    if corrections:
        normalization = functools.reduce(IntensityNormalization.compose_with, corrections)
    return NormalizationFit(
        normalization=normalization,
        messages=tuple(messages),
        reference_quantiles=reference_quantiles,
        reference_gain=gain,
        is_matched=is_enabled and gain is not None,
        has_spatial_correlation=quantiles is not None,
        robust_max_intensity=means.compute_robust_max_magnitude(),
    )


def _find_significant_match(
    quantiles: IntensityQuantiles,
    references: Sequence[IntensityQuantiles],
    allow_density_gain: bool,
) -> IntensityNormalization | None:
    """Return the normalization to the first reference that `quantiles` match significantly."""
    for reference in references:
        match = quantiles.match_reference(reference, allow_density_gain)
        if match and match.is_significant:
            return match.normalization
    return None


def _find_smallest_offsets(
    quantiles: IntensityQuantiles, references: Sequence[IntensityQuantiles]
) -> np.ndarray | None:
    """Return the (channels,) offsets from the nearest reference that offsets explain, if any."""
    estimates = map(quantiles.estimate_offsets, references)
    matches = [offsets for offsets in estimates if offsets is not None]
    return min(matches, key=lambda offsets: np.abs(offsets).sum()) if matches else None
