"""Deciding, from a sample, whether pixels with missing channels are imputed or excluded."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from napari_pixelpeaks.kernels.subsampling import sample_mask_indices
from napari_pixelpeaks.preprocessing.factor_model import fit_imputer, fit_single_gaussian_imputer
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.imputation import compute_unexplained_variance
from napari_pixelpeaks.raster.imputer import Imputer
from napari_pixelpeaks.raster.patches import Patch, compute_core_mask, find_channel_gaps

_MAX_EXCLUDED_FRACTION = 0.2
"""Up to this fraction, incomplete pixels are taken for a border or speckle, and are excluded."""
_MIN_REPORTED_FRACTION = 0.01
"""A smaller fraction of incomplete pixels produces no message."""
_IMPUTER_PIXEL_COUNT = 8192
_FALLBACK_IMPUTER_PIXEL_COUNT = 1024
_MAX_UNEXPLAINED_VARIANCE = 0.2
"""Above this fraction, imputed values are an average of several classes. Many such pixels would
form a spurious cluster, so they are labeled but excluded from the fit."""
_MIN_FITTED_FRACTION = 0.4
"""The limit above is raised, if necessary, until this fraction of the pixels is fitted."""


class ImputationPlan(NamedTuple):
    """How to treat the incomplete pixels of some images."""

    imputer: Imputer | None
    """None if incomplete pixels are excluded."""
    messages: tuple[str, ...]
    """Notes for the user."""

    @classmethod
    def from_sample(
        cls,
        images: Sequence[Image],
        patches: Sequence[Patch],
        seed: int,
        model_imputer: Imputer | None = None,
    ) -> Self:
        """Plan from `patches`, an unresolved sample of `images`.

        `model_imputer` is that of an already fitted model. It is reused if that fit imputed. A
        fallback imputer is used only if a channel is entirely missing, so that none can be fitted.
        """
        incomplete_fractions = [
            _compute_incomplete_fraction(
                [patch for patch in patches if len(images) == 1 or patch.image is image]
            )
            for image in images
        ]
        imputer = model_imputer if model_imputer and not model_imputer.is_fallback else None
        if max(incomplete_fractions) > _MAX_EXCLUDED_FRACTION:
            rows = _sample_rows(patches, _IMPUTER_PIXEL_COUNT)
            if imputer is None:
                has_empty_channel = np.isnan(rows).all(axis=0).any()
                imputer = model_imputer if has_empty_channel else fit_imputer(rows, seed)
            if imputer is not None:
                imputer = _calibrate_variance_limit(imputer, rows)
        outcome = "Each is labelled from those that it has" if imputer else "They are left out"
        messages = tuple(
            f"{fraction:.0%} of the pixels of {image.name} lack some channels. {outcome}."
            for image, fraction in zip(images, incomplete_fractions, strict=True)
            if fraction >= _MIN_REPORTED_FRACTION
        )
        return cls(imputer, messages)


def fit_fallback_imputer(patches: Sequence[Patch]) -> Imputer | None:
    """Fit the imputer that a model stores for later images if its own fit imputed nothing.

    The no-data of `patches` must be resolved. Returns None if they have only one channel.
    """
    if len(patches[0].values) == 1:
        return None
    masks = [compute_core_mask(patch) for patch in patches]
    sampled_indices = sample_mask_indices(masks, _FALLBACK_IMPUTER_PIXEL_COUNT)
    rows = [
        _take_rows(patch.values, flat_indices)
        for patch, flat_indices in zip(patches, sampled_indices, strict=True)
    ]
    return fit_single_gaussian_imputer(np.vstack(rows))


def _calibrate_variance_limit(imputer: Imputer, rows: np.ndarray) -> Imputer:
    """Set `max_unexplained_variance` so that at least `_MIN_FITTED_FRACTION` of `rows` pass."""
    variances = compute_unexplained_variance(imputer, np.isnan(rows))
    quantile = float(np.quantile(variances, _MIN_FITTED_FRACTION, method="higher"))
    return replace(imputer, max_unexplained_variance=max(_MAX_UNEXPLAINED_VARIANCE, quantile))


def _compute_incomplete_fraction(patches: Sequence[Patch]) -> float:
    """Return the fraction that lacks a channel, among the core pixels that have at least one."""
    incomplete_count = total_count = 0
    for patch in patches:
        valid_mask = compute_core_mask(patch)
        is_missing = find_channel_gaps(patch.values, patch.image)
        if is_missing is not None:
            valid_mask &= ~is_missing.all(axis=0)
            incomplete_count += int(np.count_nonzero(valid_mask & is_missing.any(axis=0)))
        total_count += int(np.count_nonzero(valid_mask))
    return incomplete_count / max(1, total_count)


def _sample_rows(patches: Sequence[Patch], row_count: int) -> np.ndarray:
    """Return about `row_count` (pixels, channels) float64 rows, with NaN for missing values.

    They are sorted by their pattern of missing channels, which makes imputation faster.
    """
    observed_masks = [_compute_observed_mask(patch) for patch in patches]
    sampled_indices = sample_mask_indices([mask.any(axis=0) for mask in observed_masks], row_count)
    patch_rows = []
    for patch, mask, flat_indices in zip(patches, observed_masks, sampled_indices, strict=True):
        is_observed = mask.reshape(len(mask), -1)
        # Add one pixel for each channel that is observed so rarely that the sample missed it.
        is_unsampled = is_observed.any(axis=1) & ~is_observed[:, flat_indices].any(axis=1)
        indices = np.append(flat_indices, is_observed[is_unsampled].argmax(axis=1))
        values = _take_rows(patch.values, indices)
        patch_rows.append(np.where(is_observed[:, indices].T, values, np.nan))
    rows = np.vstack(patch_rows)
    return rows[np.lexsort(np.isnan(rows).T)]


def _compute_observed_mask(patch: Patch) -> np.ndarray:
    """Return a (C, B, Z, Y, X) mask of the values in the core that are not masked or missing."""
    is_missing = find_channel_gaps(patch.values, patch.image)
    is_observed = np.ones(patch.values.shape, bool) if is_missing is None else ~is_missing
    return compute_core_mask(patch) & is_observed


def _take_rows(values: np.ndarray, flat_indices: np.ndarray) -> np.ndarray:
    """Return the pixels at `flat_indices` of (C, B, Z, Y, X) `values` as float64 rows."""
    batch, z, y, x = np.unravel_index(flat_indices, values.shape[1:])
    return values[:, batch, z, y, x].T.astype(float)
