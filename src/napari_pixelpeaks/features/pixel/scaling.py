"""Choose each feature's center, scale, intensity transform and weight.

Only the features that derive from channels are transformed; see `PixelFeatures` for the extras.
"""

from typing import cast

import numpy as np

from napari_pixelpeaks.features.pixel.embedding import PixelEmbedding
from napari_pixelpeaks.features.pixel.filters import PixelFeatures
from napari_pixelpeaks.features.pixel.pixel_pairs import PixelPairs
from napari_pixelpeaks.features.pixel.projection import IntensityTransform
from napari_pixelpeaks.hyperparameters import get_hyperparameters
from napari_pixelpeaks.kernels.quantiles import compute_quantiles, get_sorted_quantiles
from napari_pixelpeaks.parameters import Parameters

_MIN_KNEE_FRACTION = 0.01
"""The lowest knee, as a fraction of the range. A lower one would amplify background noise."""
_MIN_SKEW_RATIO = 6.0
"""The ratio of upper to lower tail length from which a table's column counts as skewed."""
_MIN_UNIT_RATIO = 6.0
"""A larger ratio between consecutive sorted channel ranges indicates different units."""
_MIN_SIGNAL_FRACTION = 0.5
"""A channel with less signal may be nearly constant, so its range does not indicate its unit."""
_ABUNDANCE_EXPONENT = 0.6
"""Sparse channels are divided by this power of their mean, as rare markers are informative too."""
_ABUNDANCE_OFFSET_FRACTION = 0.02
"""This fraction of the median abundance is added to each, which bounds the rarest one's gain."""
_MIN_DUPLICATE_CORRELATION = 1 - 1e-7
"""The correlation above which two features are duplicates. Distinct bands stay well below it."""
_MIN_SPECKLE_LEVEL_RATIO = 3.0
"""Over a narrower range of intensities, the kind of noise cannot be told and matters little."""
_MIN_SPECKLE_EXPONENT = 0.85
"""Noise grows as this power of the intensity or more: 0.5 for photon counts, and 1 for speckle."""
_MIN_SPECKLE_CONTRAST = 0.1
"""The lowest typical difference between neighbors relative to their mean: about 100 looks."""
_MIN_SPECKLE_PAIR_COUNT = 256
_MAX_NONPOSITIVE_FRACTION = 0.02
"""Subtracting the thermal noise of a radar leaves a few values at or below 0."""


def has_speckle(pairs: PixelPairs, features: PixelFeatures) -> bool:
    """Return whether the noise of every channel is proportional to its intensity, as in radar."""
    channels = slice(0, len(pairs.pixel_values) - len(features.extra_feature_weights))
    return all(
        map(
            _has_multiplicative_noise,
            pairs.pixel_values[channels],
            pairs.neighbor_values[channels],
            strict=True,
        )
    )


def _has_multiplicative_noise(pixels: np.ndarray, neighbors: np.ndarray) -> bool:
    """Compare the differences between neighbors in five quantile groups of their mean."""
    is_positive = (pixels > 0) & (neighbors > 0)
    is_informative = is_positive & (pixels != neighbors)
    if (
        pixels <= 0
    ).mean() > _MAX_NONPOSITIVE_FRACTION or is_informative.sum() < _MIN_SPECKLE_PAIR_COUNT:
        return False
    pixels, neighbors = pixels[is_informative], neighbors[is_informative]
    means, differences = (pixels + neighbors) / 2, np.abs(pixels - neighbors)
    groups = np.array_split(np.argsort(means, kind="stable"), 5)
    levels = np.array([np.median(means[group]) for group in groups])
    contrasts = np.array([np.median(differences[group] / means[group]) for group in groups])
    level_ratio = levels[-1] / levels[0]
    return bool(
        level_ratio >= _MIN_SPECKLE_LEVEL_RATIO
        and contrasts.min() >= _MIN_SPECKLE_CONTRAST
        and contrasts.min() / contrasts.max() >= level_ratio ** (_MIN_SPECKLE_EXPONENT - 1)
    )


def fit_logarithmic_scaling(pairs: PixelPairs, features: PixelFeatures) -> PixelEmbedding:
    """Return an embedding that is proportional to decibels for all but the darkest values."""
    feature_count = len(pairs.pixel_values)
    channel_feature_count = feature_count - len(features.extra_feature_weights)
    ranges = np.ptp(get_sorted_quantiles(pairs.sorted_values, 0.01, 0.99), axis=0)
    scale = np.exp2(-np.round(np.log2(np.where(ranges > 0, ranges, 1))))
    channel_values = pairs.sorted_values[:channel_feature_count]
    knees = np.array([np.quantile(row[row > 0], 0.01) for row in channel_values])
    knees *= scale[:channel_feature_count]
    return PixelEmbedding(
        features, np.zeros(feature_count), scale, "arcsinh", knees.astype(np.float32)
    )


def fit_feature_scaling(
    pairs: PixelPairs, features: PixelFeatures, parameters: Parameters, spatial: bool
) -> PixelEmbedding:
    """Return an embedding that centers, scales and transforms each feature, and has no basis.

    A transformed feature is centered on its robust minimum and any other on its median. The knee,
    up to which the transform is about linear, lies between that minimum and the median.
    """
    feature_count = len(pairs.pixel_values)
    channel_feature_count = feature_count - len(features.extra_feature_weights)
    minimum = pairs.robust_ranges[0, :, 0]
    lower, median, upper = get_sorted_quantiles(pairs.sorted_values, 0.01, 0.5, 0.99)

    transform: IntensityTransform
    if parameters.transform == "auto":
        # The variance of light grows with its intensity, which a square root stabilizes.
        is_skewed = upper - median >= _MIN_SKEW_RATIO * (median - minimum)
        is_mostly_skewed = is_skewed[:channel_feature_count].mean() > 0.5
        transform = "sqrt" if spatial or is_mostly_skewed else "none"
    else:
        transform = cast(IntensityTransform, parameters.transform)

    full_ranges = pairs.sorted_values[:, -1] - pairs.sorted_values[:, 0]
    ranges = np.where(upper > lower, upper - lower, full_ranges)
    ranges[ranges == 0] = ranges.max() or 1
    transformed_count = 0 if transform == "none" else channel_feature_count
    is_transformed = np.arange(feature_count) < transformed_count
    center = np.where(is_transformed, minimum, median)
    scale = np.exp2(-np.round(np.log2(ranges)))
    if parameters.is_paper_preset and transform == "none":
        center = np.zeros_like(center)
        scale = np.full_like(scale, scale.min())

    knee_fraction = get_hyperparameters().knee_fraction
    knees = np.maximum(knee_fraction * (median - minimum), _MIN_KNEE_FRACTION * ranges) * scale
    return PixelEmbedding(
        features, center, scale, transform, knees[is_transformed].astype(np.float32)
    )


def compute_feature_gains(
    embedding: PixelEmbedding,
    raw_pairs: PixelPairs,
    scaled_pairs: PixelPairs,
    scaling: str,
    is_logarithmic: bool = False,
) -> np.ndarray:
    """Return the weight of each scaled feature.

    Parameters
    ----------
    embedding
        The result of `fit_feature_scaling`.
    raw_pairs, scaled_pairs
        The same pairs before and after ``embedding``.
    scaling
        `Parameters.scaling`. ``"equal"`` gives all features the same range. ``"auto"`` does so only
        if the channels seem to have different units, and boosts the rare channels of sparse counts.
        Otherwise channels keep their original relative scales.
    is_logarithmic
        Whether ``embedding`` is from `fit_logarithmic_scaling`, whose channels have a common unit.
    """
    features = embedding.features
    scaled_values = scaled_pairs.pixel_values
    channels = slice(0, len(scaled_values) - len(features.extra_feature_weights))
    extras = slice(channels.stop, None)
    ranges = _compute_percentile_ranges(scaled_values)
    # A feature that is constant except for outliers gets a low weight.
    fallback_ranges = 10 * np.maximum(np.ptp(scaled_values, axis=1), 1)
    equalizing_gains = 1 / np.where(ranges > 0, ranges, fallback_ranges)

    gains = _compute_unit_preserving_gains(embedding, raw_pairs, scaled_pairs)
    if scaling == "equal":
        gains = equalizing_gains.copy()
    elif is_logarithmic:
        gains = np.ones_like(gains)
    elif scaling == "auto" and _is_sparse(scaled_values[channels]):
        abundances = np.abs(scaled_values).mean(axis=1) * gains
        offset = _ABUNDANCE_OFFSET_FRACTION * (np.median(abundances) or 1)
        gains /= (abundances + offset) ** _ABUNDANCE_EXPONENT
    elif scaling == "auto":
        signal_fractions = scaled_pairs.compute_signal_fractions()
        if _has_mixed_units(raw_pairs.pixel_values[channels], signal_fractions[channels]):
            gains = equalizing_gains * np.clip(2 * signal_fractions, 0.01, 1)

    # A set of duplicate features has the total weight of one.
    gains /= np.sqrt(_count_duplicates(embedding.project_features(raw_pairs.pixel_values)))
    total_channel_range = np.linalg.norm((gains * ranges)[channels]) or 1
    extra_weights = np.divide(features.extra_feature_weights, features.block)
    gains[extras] = equalizing_gains[extras] * total_channel_range * extra_weights
    return gains


def _compute_unit_preserving_gains(
    embedding: PixelEmbedding, raw_pairs: PixelPairs, scaled_pairs: PixelPairs
) -> np.ndarray:
    """Return the gains that restore the ratios between the raw features' standard deviations.

    With them, the transform changes the shape of a channel's histogram but not its weight.
    """
    gains = embedding.scale.min() / embedding.scale
    transformed = slice(0, len(embedding.knees))
    raw_values = raw_pairs.clipped_pairs.pixel_values[transformed]
    center, scale = embedding.center[transformed, None], embedding.scale[transformed, None]
    linear_stds = ((raw_values - center) * scale).std(axis=1)
    transformed_stds = scaled_pairs.pixel_values[transformed].std(axis=1)
    ratios = np.sqrt(embedding.knees, dtype=float)  # The default, for constant channels.
    np.divide(linear_stds, transformed_stds, out=ratios, where=linear_stds * transformed_stds > 0)
    gains[transformed] *= ratios
    return gains


def _is_sparse(scaled_values: np.ndarray) -> bool:
    """Return whether most channels are 0 in most pixels."""
    zero_fractions = (scaled_values == 0).mean(axis=1)
    return bool((zero_fractions > 0.5).mean() > 0.5)


def _has_mixed_units(raw_values: np.ndarray, signal_fractions: np.ndarray) -> bool:
    """Return whether the ranges of the informative channels fall into widely separated groups."""
    ranges = _compute_percentile_ranges(raw_values)
    ranges = np.sort(ranges[(ranges > 0) & (signal_fractions > _MIN_SIGNAL_FRACTION)])
    return bool((ranges[1:] > _MIN_UNIT_RATIO * ranges[:-1]).any())


def _compute_percentile_ranges(values: np.ndarray) -> np.ndarray:
    """Return the distance from the 1st to the 99th percentile of each row, from a subsample."""
    return np.ptp(compute_quantiles(values[:, ::4], 0.01, 0.99), axis=0)


def _count_duplicates(values: np.ndarray) -> np.ndarray:
    """Return how many rows are perfectly correlated with each row, itself included."""
    centered = values - values.mean(axis=1, keepdims=True, dtype=float)
    scatter = centered @ centered.T
    norms = np.sqrt(scatter.diagonal())
    is_duplicate = scatter > _MIN_DUPLICATE_CORRELATION * np.outer(norms, norms)
    return np.count_nonzero(is_duplicate, axis=1).clip(min=1)
