"""Estimating the per-channel gain that maps one intensity distribution onto another.

A distribution is summarized by 35 interior quantiles per channel, evenly spaced in logit, plus its
minimum and maximum. Comparisons take the median of each *group* of 5 consecutive quantiles, and a
gain is accepted only if it explains all 7 groups, from darkest to brightest. That distinguishes a
change of illumination, stain or units from a change of content.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from napari_pixelpeaks.kernels.quantiles import compute_quantiles
from napari_pixelpeaks.raster.normalization import IntensityNormalization
from napari_pixelpeaks.validation import require_consistent

_GROUP_COUNT = 7
_QUANTILES_PER_GROUP = 5
_QUANTILE_LOGITS = np.linspace(-5, 5, _GROUP_COUNT * _QUANTILES_PER_GROUP)
QUANTILE_LEVELS = np.concatenate([[0], 1 / (1 + np.exp(-_QUANTILE_LOGITS)), [1]])
"""Cumulative probabilities. They are denser in the tails, so that a rare class has as much weight
as the background."""

_MAX_UNEXPLAINED_FRACTION = 0.2
"""The fraction of a group's difference that may remain after the gain is applied."""
_MAX_RELATIVE_RESIDUAL = 0.06
"""The largest residual that is ever accepted, as a fraction of the reference's range."""
_RELATIVE_RESIDUAL_TOLERANCE = 0.005
"""The residual that is always accepted, for rounding and noise, as a fraction of that range."""
_RANK_TOLERANCE_STANDARD_ERRORS = 2.0
"""The sampling error that is allowed in a quantile's level."""
_PROPORTION_CHANGE_TOLERANCE_LOGITS = 3.0
"""The error that is allowed in a level if class proportions differ: an odds ratio of 20."""
_LOG_GAIN_TOLERANCE = 0.05
"""The log gains of the darkest and the brightest group may always differ by this much."""
_MAX_NEGLIGIBLE_DIFFERENCE = 0.05
"""Differences up to this fraction of the reference's range are not corrected."""
_MAX_NEGLIGIBLE_OFFSET = 0.015
"""Offsets up to this fraction of the reference's range are not reported. It is lower than the limit
for gains, because an offset also moves the background, which is the narrowest class."""
_MIN_EXPLAINED_CHANNEL_FRACTION = 0.9
"""Less than 1, because among hundreds of channels a few contain only noise."""
_MIN_OFFSET_CORRELATION = 0.98
"""A camera offset requires the dark and bright levels to correlate this well across planes."""
_MAX_OFFSET_SLOPE = 0.5
"""It also requires the dark level to change by less than this fraction of the bright level's."""


class QuantileMatch(NamedTuple):
    """A normalization that maps one distribution onto another."""

    normalization: IntensityNormalization
    is_significant: bool
    """Whether the correction is not negligible, and a change of class proportions cannot explain
    the difference."""


@dataclass(frozen=True, eq=False)
class IntensityQuantiles:
    """The intensity distribution of each channel of an image, or of some of its planes."""

    quantiles: np.ndarray
    """(channels, levels): the quantiles of local means, which are less noisy than pixels, at
    `QUANTILE_LEVELS`."""
    effective_sample_size: int
    """The number of independent observations behind the quantiles."""

    def __post_init__(self) -> None:
        require_consistent(
            self.quantiles.shape[1:] == QUANTILE_LEVELS.shape and self.effective_sample_size > 0,
            "the quantiles",
        )

    @classmethod
    def from_local_means(cls, means: np.ndarray, effective_sample_size: int) -> Self:
        """Compute the nearest-rank quantiles of the (channels, n) `means`."""
        quantiles = compute_quantiles(means, *QUANTILE_LEVELS).T
        return cls(quantiles.astype(float), effective_sample_size)

    @property
    def interior_quantiles(self) -> np.ndarray:
        """The quantiles without the minimum and the maximum."""
        return self.quantiles[:, 1:-1]

    @property
    def robust_max_magnitude(self) -> float:
        """The largest absolute interior quantile of any channel."""
        return np.abs(self.interior_quantiles).max()

    def apply_normalization(self, normalization: IntensityNormalization) -> IntensityQuantiles:
        """Return the distribution after a uniform `normalization`."""
        first_index = np.zeros(1, int)
        quantiles = normalization.normalize_values(self.quantiles, first_index, first_index)
        return IntensityQuantiles(quantiles, self.effective_sample_size)

    def is_similar_to(self, reference: IntensityQuantiles) -> bool:
        """Check whether the difference from `reference` is negligible in all channels."""
        differences = _compute_relative_differences(self, reference)
        return bool((differences <= _MAX_NEGLIGIBLE_DIFFERENCE).all())

    def match_reference(
        self, reference: IntensityQuantiles, allow_density_gain: bool = True
    ) -> QuantileMatch | None:
        """Return a normalization that maps this distribution onto `reference`, if there is one.

        A significant match is preferred, and then one with equal class proportions. With
        `allow_density_gain`, gains on optical density are tried as well as linear gains.
        """
        gains = _compute_median_ratios(reference.interior_quantiles, self.interior_quantiles)
        candidates = [_make_uniform_normalization(gains)]
        if allow_density_gain:
            candidates += _estimate_density_gains(self, reference)
        equal_match = _match_with_equal_proportions(self, reference, candidates)
        if equal_match and equal_match.is_significant:
            return equal_match
        unequal_match = _match_with_unequal_proportions(self, reference, gains)
        if unequal_match and unequal_match.is_significant:
            return unequal_match
        return equal_match or unequal_match

    def estimate_offsets(self, reference: IntensityQuantiles) -> np.ndarray | None:
        """Return the (channels,) offsets from `reference` that explain this distribution.

        Negligible offsets are returned as zeros. Returns None if no offsets explain it.
        """
        offsets = np.median(self.interior_quantiles - reference.interior_quantiles, axis=1)
        ones = np.ones((len(offsets), 1, 1))
        candidate = IntensityNormalization(ones, ones, -offsets[:, None, None])
        shifted = self.apply_normalization(candidate)
        if not _is_difference_explained(
            self, shifted, reference, _compute_logit_tolerances(self, reference)
        ):
            return None
        if (np.abs(offsets) <= _MAX_NEGLIGIBLE_OFFSET * _compute_ranges(reference)[:, 0]).all():
            return np.zeros_like(offsets)
        return offsets if _is_close_match(self, shifted, reference) else None


def estimate_camera_offsets(planes: Sequence[IntensityQuantiles]) -> np.ndarray | None:
    """Return the value in each channel toward which fading `planes` converge.

    It regresses the dark level on the bright level across planes, and finds where the two would
    be equal. Returns None unless they are strongly correlated, and every offset lies between 0
    and the dark level.
    """
    levels = [_compute_group_medians(plane.interior_quantiles)[:, [1, -2]] for plane in planes]
    dark, bright = np.transpose(levels)  # Each is (channels, planes).
    dark_deviations = dark - dark.mean(axis=1, keepdims=True)
    bright_deviations = bright - bright.mean(axis=1, keepdims=True)
    cross_products = (dark_deviations * bright_deviations).sum(axis=1)
    bright_squares = (bright_deviations**2).sum(axis=1)
    norm_products = np.sqrt(bright_squares * (dark_deviations**2).sum(axis=1))
    if not (cross_products > _MIN_OFFSET_CORRELATION * norm_products).all():
        return None
    slopes = cross_products / bright_squares
    if not (slopes < _MAX_OFFSET_SLOPE).all():
        return None
    offsets = (dark.mean(axis=1) - slopes * bright.mean(axis=1)) / (1 - slopes)
    return offsets if ((offsets > 0) & (offsets < dark.min(axis=1))).all() else None


def _match_with_equal_proportions(
    source: IntensityQuantiles,
    reference: IntensityQuantiles,
    candidates: Sequence[IntensityNormalization],
) -> QuantileMatch | None:
    """Return the best of the `candidates` that match the quantiles within sampling error."""
    logit_tolerances = _compute_logit_tolerances(source, reference)
    residuals: dict[IntensityNormalization, np.ndarray] = {}
    for candidate in candidates:
        normalized = source.apply_normalization(candidate)
        if _is_difference_explained(source, normalized, reference, logit_tolerances):
            residuals[candidate] = _compute_relative_differences(normalized, reference).mean(axis=0)
    if not residuals:
        return None
    best = min(residuals, key=lambda candidate: residuals[candidate].mean())
    normalized = source.apply_normalization(best)
    is_close = _is_close_match(source, normalized, reference)
    return QuantileMatch(best, is_close and not normalized.is_similar_to(source))


def _compute_logit_tolerances(
    source: IntensityQuantiles, reference: IntensityQuantiles
) -> np.ndarray:
    """Return the sampling error that is allowed in the logit of each interior level."""
    return _RANK_TOLERANCE_STANDARD_ERRORS * np.sqrt(
        (1 / source.effective_sample_size + 1 / reference.effective_sample_size)
        / (QUANTILE_LEVELS * (1 - QUANTILE_LEVELS))[1:-1]
    )


def _is_close_match(
    source: IntensityQuantiles, normalized: IntensityQuantiles, reference: IntensityQuantiles
) -> bool:
    """Check whether most groups of `normalized` match with no tolerance for sampling error.

    Within that tolerance, a crop of `reference` could pass for a change of gain or offset.
    """
    residuals = _compute_relative_differences(normalized, reference).mean(axis=0)
    initial_differences = _compute_relative_differences(source, reference).mean(axis=0)
    return bool(np.median(residuals - _MAX_UNEXPLAINED_FRACTION * initial_differences) < 0)


def _match_with_unequal_proportions(
    source: IntensityQuantiles, reference: IntensityQuantiles, initial_gains: np.ndarray
) -> QuantileMatch | None:
    """Match the darkest and brightest groups, which depend least on the class proportions."""
    normalization = _estimate_gain_from_tails(source, reference, initial_gains)
    if normalization is None:
        return None
    normalized = source.apply_normalization(normalization)
    tolerance = _PROPORTION_CHANGE_TOLERANCE_LOGITS
    if not _is_difference_explained(source, normalized, reference, tolerance):
        return None
    # A subset of the reference's content may resemble a change of gain, but never leaves its range.
    groups = _compute_group_medians(source.interior_quantiles)
    minima, maxima = reference.quantiles[:, [0, -1]].T
    exceeds_range = ((groups[:, 0] < minima) | (groups[:, -1] > maxima)).any()
    return QuantileMatch(normalization, exceeds_range and not normalized.is_similar_to(source))


def _estimate_gain_from_tails(
    source: IntensityQuantiles, reference: IntensityQuantiles, initial_gains: np.ndarray
) -> IntensityNormalization | None:
    """Clip `initial_gains` to lie between the gains of the darkest and the brightest group.

    Returns None if those two gains disagree, or if either group is not positive.
    """
    source_tails = _compute_group_medians(source.interior_quantiles)[:, [0, -1]]
    reference_tails = _compute_group_medians(reference.interior_quantiles)[:, [0, -1]]
    if min(reference_tails.min(), source_tails.min()) <= 0:
        return None
    min_log_gains, max_log_gains = np.sort(np.log(reference_tails / source_tails)).T
    tolerances = (
        _MAX_UNEXPLAINED_FRACTION * np.abs(min_log_gains + max_log_gains) / 2 + _LOG_GAIN_TOLERANCE
    )
    if (max_log_gains - min_log_gains <= tolerances).mean() < _MIN_EXPLAINED_CHANNEL_FRACTION:
        return None
    gains = initial_gains.clip(np.exp(min_log_gains), np.exp(max_log_gains))
    return _make_uniform_normalization(gains)


def _estimate_density_gains(
    source: IntensityQuantiles, reference: IntensityQuantiles
) -> list[IntensityNormalization]:
    """Return candidate gains on optical density, if both are RGB images with a bright background.

    There is one candidate for each white point: the brightest quantile, which is the bare glass of
    a slide, and the full scale of the bit depth.
    """
    pooled = np.hstack([source.interior_quantiles, reference.interior_quantiles])
    if len(pooled) != 3 or pooled.min() < 0 or not pooled.max(axis=1).all():
        return []
    background = pooled.max(axis=1, keepdims=True)
    bit_depth = np.ceil(np.log2(background.max()))
    full_scale = np.full_like(background, 2**bit_depth - 1 if bit_depth > 1 else 1)
    dimmer_background = np.minimum(
        source.interior_quantiles[:, -1:], reference.interior_quantiles[:, -1:]
    )
    if (dimmer_background < full_scale / 2).any():
        return []
    candidates = []
    for white_point in (background, full_scale):
        reference_log_transmittance, source_log_transmittance = (
            np.log((distribution.interior_quantiles / white_point).clip(1e-3))
            for distribution in (reference, source)
        )
        powers = _compute_median_ratios(reference_log_transmittance, source_log_transmittance)
        candidates.append(_make_uniform_normalization(white_point[:, 0] ** (1 - powers), powers))
    return candidates


def _is_difference_explained(
    source: IntensityQuantiles,
    normalized: IntensityQuantiles,
    reference: IntensityQuantiles,
    logit_tolerance: np.ndarray | float,
) -> bool:
    """Check whether `normalized` removes enough of the difference of `source` from `reference`.

    A quantile has no residual if it equals a reference quantile whose level is within
    `logit_tolerance` of its own.
    """

    def interpolate_reference(logits: np.ndarray) -> np.ndarray:
        levels = 1 / (1 + np.exp(-logits))
        return np.array([np.interp(levels, QUANTILE_LEVELS, row) for row in reference.quantiles])

    lower_bounds = interpolate_reference(_QUANTILE_LOGITS - logit_tolerance)
    upper_bounds = interpolate_reference(_QUANTILE_LOGITS + logit_tolerance)
    quantiles = normalized.interior_quantiles
    residuals = _compute_group_medians(
        np.abs(quantiles - quantiles.clip(lower_bounds, upper_bounds))
    )
    ranges = _compute_ranges(reference)
    max_residuals = np.minimum(
        _MAX_UNEXPLAINED_FRACTION * _compute_differences(source, reference)
        + _RELATIVE_RESIDUAL_TOLERANCE * ranges,
        _MAX_RELATIVE_RESIDUAL * ranges,
    )
    is_channel_explained = (residuals <= max_residuals).all(axis=1)
    return bool(is_channel_explained.mean() >= _MIN_EXPLAINED_CHANNEL_FRACTION)


def _compute_differences(source: IntensityQuantiles, reference: IntensityQuantiles) -> np.ndarray:
    """Return the (channels, groups) median absolute differences of the quantiles."""
    return _compute_group_medians(np.abs(source.interior_quantiles - reference.interior_quantiles))


def _compute_relative_differences(
    source: IntensityQuantiles, reference: IntensityQuantiles
) -> np.ndarray:
    """Return `_compute_differences` as fractions of the reference's range."""
    return _compute_differences(source, reference) / _compute_ranges(reference)


def _compute_ranges(distribution: IntensityQuantiles) -> np.ndarray:
    """Return the (channels, 1) range of the interior quantiles, which is never 0."""
    ranges = np.ptp(distribution.interior_quantiles, axis=1, keepdims=True)
    return ranges.clip(min=np.finfo(np.float32).tiny)


def _compute_group_medians(values: np.ndarray) -> np.ndarray:
    """Reduce (channels, interior levels) `values` to (channels, groups)."""
    return np.median(values.reshape(len(values), _GROUP_COUNT, _QUANTILES_PER_GROUP), axis=2)


def _compute_median_ratios(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    """Return the weighted median of the positive ratios in each row.

    The weight is the square root of the denominator's magnitude, because values near 0 carry no
    information about a gain.
    """
    is_usable = numerators * denominators > 0
    ratios = np.divide(numerators, denominators, out=np.ones_like(numerators), where=is_usable)
    weights = np.sqrt(np.abs(denominators)) * is_usable
    cumulative_weights = np.take_along_axis(weights, np.argsort(ratios), 1).cumsum(axis=1)
    median_ranks = (cumulative_weights < cumulative_weights[:, -1:] / 2).sum(axis=1, keepdims=True)
    return np.take_along_axis(np.sort(ratios), median_ranks, 1)[:, 0]


def _make_uniform_normalization(
    gains: np.ndarray, powers: np.ndarray | None = None
) -> IntensityNormalization:
    if powers is None:
        powers = np.ones_like(gains)
    return IntensityNormalization(gains[:, None, None], powers[:, None, None])
