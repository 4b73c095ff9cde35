"""Train the linear classifier on the features of example pixels."""

from typing import NamedTuple

import numpy as np

from napari_pixelpeaks.clustering.agglomeration import ClusterHierarchy, build_ward_hierarchy
from napari_pixelpeaks.features.neighborhood.pixel_sampling import FeatureSamples
from napari_pixelpeaks.features.neighborhood.statistics import NeighborhoodStatistics
from napari_pixelpeaks.supervised.active_learning import compute_acquisition_scores
from napari_pixelpeaks.supervised.design_matrix import DesignMatrixBuilder
from napari_pixelpeaks.supervised.linear_classifier import LinearClassifier
from napari_pixelpeaks.supervised.novelty import UnsupervisedPartition, sample_pseudo_labels
from napari_pixelpeaks.supervised.softmax_regression import (
    LinearModel,
    compute_softmax,
    fit_softmax_regression,
)
from napari_pixelpeaks.supervised.training_set import TrainingSet

_L2_PENALTY = 0.003
_WEAK_L2_PENALTY = _L2_PENALTY / 10
_PRIOR_EXPONENT = 0.5
"""The odds of a class are multiplied by its frequency to this power. At 1, rare classes vanish."""
_PRIOR_ITERATIONS = 10

_MAX_STROKE_ERROR_RATE = 0.8
"""A stroke with a larger fraction of misclassified pixels is reweighted."""
_REWEIGHTING_FACTOR = 4.0
_MAX_REWEIGHTING_ROUNDS = 3
_MAX_REWEIGHTED_STROKES = 2
"""If more strokes are misclassified, they are treated as label noise, and not as corrections."""

_DISCOVERY_SCALE_INDEX = 2
"""The scale at which neighborhood classes are discovered. By default its radius is 32 pixels."""
_MIN_CONFIDENT_PROBABILITY = 0.8
_MAX_PIXEL_ERROR_RATE = 0.005
"""Pixel features suffice if at most this fraction is misclassified, or not confident."""


class TrainingResult(NamedTuple):
    """A trained classifier, and its outputs on the unlabeled samples of the images."""

    classifier: LinearClassifier
    hierarchy: ClusterHierarchy
    """The Ward linkage of its classes."""
    class_indices: np.ndarray
    """The predicted class of each sample, from 0."""
    acquisition_scores: np.ndarray
    """For each sample, how much an example there would help."""
    error_rate: float
    """The class-balanced fraction of the examples that the classifier contradicts."""


def train_classifier(
    statistics: NeighborhoodStatistics,
    sigmas: tuple[float, ...],
    training_set: TrainingSet,
    image_samples: FeatureSamples,
    *,
    cluster_classes: np.ndarray | None = None,
    is_radius_fixed: bool = True,
) -> TrainingResult:
    """Fit softmax regression to ``training_set``, with class priors estimated from the images.

    Parameters
    ----------
    statistics, sigmas
        The definition of the samples' features.
    training_set
        The examples.
    image_samples
        Unlabeled samples that represent the images.
    cluster_classes
        The unsupervised class of each pixel cluster, from 1. If given, the classes that no example
        resembles are added to the trained ones.
    is_radius_fixed
        If False, the neighborhood features are dropped when pixel features suffice.
    """
    examples = training_set
    design = DesignMatrixBuilder(statistics, (), image_samples)
    image_clusters = design.predict_cluster_indices(image_samples)
    discovered_classes = np.zeros(statistics.cluster_count, int)
    if cluster_classes is not None:
        training_clusters = design.predict_cluster_indices(training_set.samples)
        partition = UnsupervisedPartition(cluster_classes, training_clusters, image_clusters)
        uses_neighborhoods = bool(sigmas) and (
            is_radius_fixed or partition.has_mixed_strokes(training_set)
        )
        training_set, discovered_classes = _discover_classes(
            training_set, image_samples, partition, uses_neighborhoods
        )
    is_scored = discovered_classes[image_clusters] == 0
    if is_radius_fixed or not _is_sufficient(
        design, training_set, image_samples.select_samples(is_scored)
    ):
        design = DesignMatrixBuilder(statistics, sigmas, image_samples)

    training_rows = design.build_rows(training_set.samples)
    image_rows = design.build_rows(image_samples)
    model = _fit_with_reweighting(training_rows, training_set)
    log_priors = _estimate_log_priors(model.compute_scores(image_rows))
    model = model._replace(intercepts=model.intercepts + log_priors)
    embedding = design.build_score_embedding(model, discovered_classes)

    probabilities = compute_softmax(model.compute_scores(image_rows))
    discovered_indices = len(model.intercepts) + discovered_classes[image_clusters] - 1
    class_indices = np.where(is_scored, probabilities.argmax(axis=1), discovered_indices)
    hierarchy, _ = build_ward_hierarchy(image_rows.T, class_indices, embedding.dimension_count)
    acquisition_scores = compute_acquisition_scores(image_rows, probabilities, training_rows)
    example_rows = training_rows[: len(examples.class_indices)]  # Pseudo-labels follow them.
    is_error = model.compute_scores(example_rows).argmax(axis=1) != examples.class_indices
    return TrainingResult(
        LinearClassifier(embedding),
        hierarchy,
        class_indices,
        np.where(is_scored, acquisition_scores, 0),
        float(examples.sample_weights @ is_error),
    )


def distill_classifier(
    statistics: NeighborhoodStatistics,
    sigmas: tuple[float, ...],
    samples: FeatureSamples,
    class_indices: np.ndarray,
) -> LinearClassifier:
    """Fit a classifier that reproduces another's ``class_indices`` on equally weighted samples."""
    design = DesignMatrixBuilder(statistics, sigmas, samples)
    weights = np.full(len(class_indices), 1 / len(class_indices))
    rows = design.build_rows(samples)
    model = fit_softmax_regression(rows, class_indices, weights, _WEAK_L2_PENALTY)
    no_discovered_classes = np.zeros(statistics.cluster_count, int)
    return LinearClassifier(design.build_score_embedding(model, no_discovered_classes))


def _discover_classes(
    training_set: TrainingSet,
    image_samples: FeatureSamples,
    pixel_partition: UnsupervisedPartition,
    uses_neighborhoods: bool,
) -> tuple[TrainingSet, np.ndarray]:
    """Return ``training_set`` with pseudo-labels, and each pixel cluster's discovered class.

    A stroke that mixes pixel classes marks a texture, such as a tissue or a land use. Then, with
    ``uses_neighborhoods``, each neighborhood class that no example resembles is trained as well.
    """
    pixel_assignment = pixel_partition.assign_clusters(training_set)
    if uses_neighborhoods:
        scale_index = min(_DISCOVERY_SCALE_INDEX, len(image_samples.features) - 1)
        partition = UnsupervisedPartition.from_neighborhood_features(
            training_set.samples.features[scale_index], image_samples.features[scale_index]
        )
        discovered_classes, example_classes = partition.assign_clusters(training_set)
        class_count = training_set.class_indices.max() + 1
        cluster_classes = np.where(
            discovered_classes > 0, class_count + discovered_classes, example_classes
        )
        sample_classes = cluster_classes[partition.image_clusters]
    else:
        sample_classes = pixel_assignment.example_classes[pixel_partition.image_clusters]
    indices, class_indices = sample_pseudo_labels(sample_classes)
    training_set = training_set.add_strokes(image_samples.select_samples(indices), class_indices)
    return training_set, pixel_assignment.discovered_classes


def _is_sufficient(
    design: DesignMatrixBuilder, training_set: TrainingSet, image_samples: FeatureSamples
) -> bool:
    """Return whether ``design`` fits almost every example, and is confident almost everywhere."""
    rows, weights = design.build_rows(training_set.samples), training_set.sample_weights
    model = fit_softmax_regression(rows, training_set.class_indices, weights, _WEAK_L2_PENALTY)
    error_rate = weights @ (model.compute_scores(rows).argmax(axis=1) != training_set.class_indices)
    probabilities = compute_softmax(model.compute_scores(design.build_rows(image_samples)))
    uncertain_count = np.count_nonzero(probabilities.max(axis=1) < _MIN_CONFIDENT_PROBABILITY)
    max_uncertain_count = _MAX_PIXEL_ERROR_RATE * len(probabilities)
    return bool(error_rate < _MAX_PIXEL_ERROR_RATE and uncertain_count <= max_uncertain_count)


def _fit_with_reweighting(rows: np.ndarray, training_set: TrainingSet) -> LinearModel:
    """Fit, raising the weight of misclassified strokes so that a small one can correct a region."""
    _, class_indices, stroke_ids = training_set
    stroke_sizes, weights = np.bincount(stroke_ids), training_set.sample_weights
    for _ in range(_MAX_REWEIGHTING_ROUNDS):
        model = fit_softmax_regression(rows, class_indices, weights, _L2_PENALTY)
        is_error = model.compute_scores(rows).argmax(axis=1) != class_indices
        is_misclassified = np.bincount(stroke_ids, is_error) > _MAX_STROKE_ERROR_RATE * stroke_sizes
        if not 0 < is_misclassified.sum() <= _MAX_REWEIGHTED_STROKES:
            break
        weights = np.where(is_misclassified[stroke_ids], _REWEIGHTING_FACTOR * weights, weights)
    return model


def _estimate_log_priors(scores: np.ndarray) -> np.ndarray:
    """Estimate tempered class priors from (n, classes) logits by EM (Saerens et al., 2002).

    Strokes say nothing about how common a class is.
    """
    log_priors = np.zeros(scores.shape[1])
    for _ in range(_PRIOR_ITERATIONS):
        frequencies = compute_softmax(scores + log_priors).mean(axis=0)
        log_priors = _PRIOR_EXPONENT * np.log(frequencies + 1e-3)
    return log_priors
