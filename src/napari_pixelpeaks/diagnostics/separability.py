"""Class profiles, class separation and distance concentration, estimated from a bounded sample."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.spatial.distance import pdist
from scipy.special import betainc

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.features.pixel.filters import PixelFeatures
from napari_pixelpeaks.features.window_sampling import draw_sample
from napari_pixelpeaks.kernels.subsampling import sample_indices_evenly
from napari_pixelpeaks.limits import get_limits
from napari_pixelpeaks.parameters import Parameters
from napari_pixelpeaks.pipeline.predict import make_cluster_predictor
from napari_pixelpeaks.pipeline.tabular import convert_table_to_image
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.patches import compute_core_mask, select_channels_and_resolve_nodata
from napari_pixelpeaks.results.segmentation_result import Result

_CLASS_RADIUS_STANDARD_DEVIATIONS = 2
"""A projection of a Gaussian class has 95% of its pixels within this distance of its mean."""
_MAX_DISTANCE_POINT_COUNT = 2000
_DISTANCE_BIN_COUNT = 100


class Concentration(NamedTuple):
    """The distribution of the pairwise distances in a data set."""

    relative_variance: float
    """The variance of the distances over their squared mean. Near 0, they are all nearly equal."""
    diagram: pd.DataFrame
    """A histogram: each bin's central ``distance``, its ``share`` of pairs, and ``cumulative``."""


class _SampleBatch(NamedTuple):
    """Sampled pixels that have a class, with one row for each."""

    codes: np.ndarray
    raw_values: np.ndarray
    """(pixels, channels)."""
    points: np.ndarray
    """(pixels, components), in the model's embedding."""


def occultation_probability(
    radius_a: ArrayLike, radius_b: ArrayLike, distance: ArrayLike, dimensions: ArrayLike
) -> np.ndarray | float:
    """Return the probability that two balls overlap when projected on a random direction.

    The arguments may be arrays, which broadcast.

    Parameters
    ----------
    radius_a, radius_b
        The radii of the balls.
    distance
        The distance between their centers.
    dimensions
        The number of dimensions of the space.

    Examples
    --------
    >>> print(round(pp.diagnostics.occultation_probability(1, 2, distance=10, dimensions=30), 2))
    0.9
    """
    lengths = np.array(np.broadcast_arrays(radius_a, radius_b, distance), float)
    if not (lengths >= 0).all() or not np.all(np.greater_equal(dimensions, 1)):
        raise InputError("Radii and `distance` must be at least 0, and `dimensions` at least 1.")
    radius_sum, center_distance = lengths[0] + lengths[1], lengths[2]
    is_disjoint = radius_sum < center_distance
    max_cosine = np.ones_like(center_distance)
    np.divide(radius_sum, center_distance, out=max_cosine, where=is_disjoint)
    # The squared cosine of a random direction has a beta distribution. On a line it is always 1.
    probability = betainc(0.5, np.subtract(dimensions, 1) / 2, max_cosine**2)
    return np.where(is_disjoint, probability, 1.0)[()]


def confusable_classes(result: Result) -> pd.DataFrame:
    """Return a row for each pair of classes, with the most easily confused pair first.

    In the model's embedding, each class is treated as a ball whose radius is two standard
    deviations along the line to the other class. ``separation`` is the distance between the centers
    over the sum of the radii, so below 1 the balls intersect. ``probability`` is their
    `occultation_probability`.

    Examples
    --------
    >>> len(pp.diagnostics.confusable_classes(pp.segment(pp.samples.tissue(), n_classes=3)))
    3
    """
    result = _discard_edited_labels(result)
    batches = [(batch.codes, batch.points) for batch in _iter_classified_sample(result)]
    pixel_codes, points = map(np.concatenate, zip(*batches, strict=True))
    dimension_count = points.shape[1]
    codes = np.unique(pixel_codes).astype(np.int64)
    class_points = [points[pixel_codes == code].astype(float) for code in codes]
    centers = np.reshape([members.mean(axis=0) for members in class_points], (-1, dimension_count))
    radii = _compute_directional_radii(class_points, centers)
    indices_a, indices_b = np.triu_indices(len(centers), 1)
    radii_a, radii_b = radii[indices_a, indices_b], radii[indices_b, indices_a]
    distances = pdist(centers)
    names = np.array([info.name for info in result.classes])[_find_class_indices(result, codes)]
    columns = {
        "label_a": codes[indices_a],
        "label_b": codes[indices_b],
        "name_a": names[indices_a],
        "name_b": names[indices_b],
        "probability": occultation_probability(radii_a, radii_b, distances, dimension_count),
        # A Series divides by zero without a warning.
        "separation": pd.Series(distances) / (radii_a + radii_b),
    }
    return pd.DataFrame(columns).sort_values("separation", kind="stable", ignore_index=True)


def class_profiles(result: Result) -> pd.DataFrame:
    """Return the mean raw values of each class, with a row per label and a column per channel.

    Only a sample is read, and clean-up and painting are ignored. A class that is absent from the
    sample is NaN. `Result.table` has the exact means.

    Examples
    --------
    >>> len(pp.diagnostics.class_profiles(pp.segment(pp.samples.tissue(), n_classes=3)))
    3
    """
    result = _discard_edited_labels(result)
    class_count = result.n_classes
    channel_sums = np.zeros((len(result.image.channels), class_count))
    pixel_counts = np.zeros(class_count)
    for batch in _iter_classified_sample(result):
        class_indices = _find_class_indices(result, batch.codes)
        pixel_counts += np.bincount(class_indices, minlength=class_count)
        for channel, values in enumerate(batch.raw_values.T.astype(float)):
            channel_sums[channel] += np.bincount(class_indices, values, class_count)
    means = channel_sums / np.where(pixel_counts, pixel_counts, np.nan)
    index = pd.Index([info.code for info in result.classes], name="label")
    return pd.DataFrame(means.T, index=index, columns=list(result.image.channel_names))


def distance_concentration(data: Result | ArrayLike) -> Concentration:
    """Return the distribution of Euclidean distances among up to 2,000 evenly sampled points.

    Parameters
    ----------
    data
        A result, of which the pixels' raw values are used, or a (points, features) table.

    Examples
    --------
    >>> noise = np.random.default_rng(0).normal(size=(1000, 50))
    >>> round(pp.diagnostics.distance_concentration(noise).relative_variance, 2)
    0.01
    """
    image = data.image if isinstance(data, Result) else convert_table_to_image(data)
    points = _sample_raw_values(image)
    points = points[sample_indices_evenly(len(points), _MAX_DISTANCE_POINT_COUNT)]
    distances = pdist(points.astype(float))
    if not distances.any():
        raise InputError(f"{image.name} has no two valid points that differ, so no distances.")
    pair_counts, bin_edges = np.histogram(distances, _DISTANCE_BIN_COUNT, (0, distances.max()))
    bin_centers = bin_edges[1:] - bin_edges[1] / 2
    fractions = pair_counts / len(distances)
    histogram = {"distance": bin_centers, "share": fractions, "cumulative": fractions.cumsum()}
    return Concentration(float(distances.var() / distances.mean() ** 2), pd.DataFrame(histogram))


def _compute_directional_radii(class_points: list[np.ndarray], centers: np.ndarray) -> np.ndarray:
    """Return a matrix of which element (i, j) is the radius of class i toward the center of j."""
    radii = np.zeros((len(centers), len(centers)))
    for index, points in enumerate(class_points):
        offsets = centers - centers[index]
        covariance = np.atleast_2d(np.cov(points, rowvar=False, ddof=0))
        scaled_variances = np.einsum("ij,jk,ik->i", offsets, covariance, offsets).clip(min=0)
        scaled_radii = _CLASS_RADIUS_STANDARD_DEVIATIONS * np.sqrt(scaled_variances)
        distances = np.linalg.norm(offsets, axis=1)
        np.divide(scaled_radii, distances, out=radii[index], where=distances > 0)
    return radii


def _discard_edited_labels(result: Result) -> Result:
    """Return a result with the model's own classes, since the model labels the sample."""
    return result.with_model_labels() if result.has_edited_labels else result


def _find_class_indices(result: Result, codes: np.ndarray) -> np.ndarray:
    """Return the index in `Result.classes` of each of ``codes``."""
    return np.searchsorted([info.code for info in result.classes], codes)


def _sample_raw_values(image: Image) -> np.ndarray:
    """Return the (pixels, channels) values of a sample of the valid pixels."""
    _, depth, height, width = image.grid_shape
    default_features = PixelFeatures.from_parameters(Parameters(), (depth, height, width))
    patches, _ = draw_sample([image], get_limits().sample_pixels, default_features, seed=0)
    rows = []
    for patch in patches:
        resolved_patch = select_channels_and_resolve_nodata(patch, range(len(patch.values)))
        rows.append(resolved_patch.values[:, compute_core_mask(resolved_patch)].T)
    return np.vstack(rows)


def _iter_classified_sample(result: Result) -> Iterator[_SampleBatch]:
    """Predict the classes of a sample of the image, and yield the pixels that have one."""
    predictor = make_cluster_predictor(result.model)
    code_by_cluster_id = np.append(0, result.cluster_codes)
    # With the seed of the fit, this is the sample in which the fit found every class.
    for values, embedded in predictor.iter_sample(result.image, result.model.parameters.seed):
        cluster_ids = embedded.reshape_to_core(predictor.predict_function(embedded.points))
        codes = code_by_cluster_id[cluster_ids]
        points = embedded.reshape_to_core(embedded.points)
        has_class = codes > 0
        yield _SampleBatch(codes[has_class], values[:, has_class].T, points[:, has_class].T)
