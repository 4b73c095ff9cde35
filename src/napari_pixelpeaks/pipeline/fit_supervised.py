"""The supervised fit: read the features of the examples and of an image sample, and train."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.features.neighborhood.pixel_sampling import FeatureSampler, FeatureSamples
from napari_pixelpeaks.features.neighborhood.scales import compute_scale_sigmas
from napari_pixelpeaks.features.sampling import PixelCoordinates
from napari_pixelpeaks.kernels.blas import limit_blas_threads
from napari_pixelpeaks.kernels.subsampling import sample_indices_evenly
from napari_pixelpeaks.model.legend import Legend
from napari_pixelpeaks.parameters import Parameters
from napari_pixelpeaks.pipeline.context_fit import ContextFit, ContextInputs
from napari_pixelpeaks.pipeline.stage_cache import StageCache
from napari_pixelpeaks.supervised.training import TrainingResult, train_classifier
from napari_pixelpeaks.supervised.training_set import TrainingPixels, TrainingSet

_DEFAULT_RADIUS_PIXELS = 128
"""The context radius if none is given, unless pixel features alone suffice."""
_IMAGE_SAMPLE_PATCH_COUNT = 32
_IMAGE_SAMPLE_PIXEL_COUNT = 3000
_MAX_CLASS_PIXEL_COUNT = 1024
_MAX_CLASS_PATCH_COUNT = 16
"""The budgets of one class, which are divided among its strokes."""
_MAX_TOTAL_PIXEL_COUNT = 16 * _MAX_CLASS_PIXEL_COUNT
_MIN_STROKE_PATCH_BUDGET = 4
"""A stroke may span this many patches, however many strokes share the budget."""


class _ImageSample(NamedTuple):
    """The state that does not depend on the examples. Caching it makes another stroke fast."""

    sampler: FeatureSampler
    coordinates: PixelCoordinates
    samples: FeatureSamples
    """The unlabeled features at ``coordinates``."""
    anchor_samples: FeatureSamples | None
    """The features at every anchor, or None if ``coordinates`` already cover all their patches.

    They have only the fine scales, as wide halos would cover most of the image.
    """


def fit_examples(
    inputs: ContextInputs,
    training_pixels: TrainingPixels,
    parameters: Parameters,
    stages: StageCache,
) -> ContextFit:
    """Train a classifier on ``training_pixels``. With one class, others are always discovered."""
    radius = _DEFAULT_RADIUS_PIXELS if parameters.context is None else parameters.context
    sigmas = compute_scale_sigmas(radius)
    image_sample = stages.run_stage(
        "image sample", (radius,), lambda: _sample_images(inputs, sigmas, parameters.seed)
    )
    training_pixels = _subsample_training_pixels(training_pixels, image_sample.sampler)
    training_set, is_valid = _read_training_set(training_pixels, image_sample.sampler)

    pixel_fit = inputs.pixel_fit
    discovers_classes = parameters.discover or len(training_pixels.class_infos) == 1
    with limit_blas_threads():
        training = train_classifier(
            inputs.statistics,
            sigmas,
            training_set,
            image_sample.samples,
            cluster_classes=pixel_fit.legend.cluster_classes if discovers_classes else None,
            is_radius_fixed=parameters.context is not None,
        )
        hierarchy = training.hierarchy
        if image_sample.anchor_samples is not None:
            # A few patches suffice for training, but not to estimate the fractions of the classes.
            fractions = _estimate_fractions(
                inputs, training, image_sample.samples, image_sample.anchor_samples
            )
            hierarchy = replace(hierarchy, fractions=fractions)
    _, *query_position = image_sample.coordinates[training.acquisition_scores.argmax()].tolist()
    return ContextFit(
        training.classifier,
        Legend.from_class_infos(hierarchy, training_pixels.class_infos),
        pixel_fit.histograms,
        pixel_fit.sample,
        labeled_coordinates=np.vstack([image_sample.coordinates, training_pixels.coordinates]),
        cluster_indices=np.append(training.class_indices, training_pixels.class_indices),
        query_position=tuple(query_position),
        messages=_format_excluded_stroke_messages(training_pixels, is_valid),
        example_error_rate=training.error_rate,
    )


def _sample_images(inputs: ContextInputs, sigmas: tuple[float, ...], seed: int) -> _ImageSample:
    """Return a new sampler, with the features of valid pixels around ``inputs.anchors``."""
    sampler = FeatureSampler(inputs.images, inputs.statistics, sigmas)
    coordinates = sampler.sample_coordinates(
        inputs.anchors, _IMAGE_SAMPLE_PATCH_COUNT, _IMAGE_SAMPLE_PIXEL_COUNT, seed
    )
    samples, is_valid = sampler.read_samples(coordinates)
    anchor_samples = None
    if len(np.unique(sampler.find_patch_ids(inputs.anchors))) > _IMAGE_SAMPLE_PATCH_COUNT:
        scale_count = max(1, sampler.fine_scale_count)
        anchor_sampler = FeatureSampler(inputs.images, inputs.statistics, sigmas[:scale_count])
        anchor_samples, _ = anchor_sampler.read_samples(inputs.anchors)
    return _ImageSample(sampler, coordinates[is_valid], samples, anchor_samples)


def _estimate_fractions(
    inputs: ContextInputs,
    training: TrainingResult,
    patch_samples: FeatureSamples,
    anchor_samples: FeatureSamples,
) -> np.ndarray:
    """Return the fraction of the images in each class, by the difference estimator.

    The anchors are classified from the scales that they have. The patches have every scale, and
    give the bias of that approximation.
    """

    def compute_fractions(samples: FeatureSamples, scale_count: int) -> np.ndarray:
        samples = samples.extrapolate_scales(scale_count, len(patch_samples.features))
        strata, weights = inputs.stratify_points(samples.points)
        scores = training.classifier.embedding.score_samples(samples, strata)
        return np.bincount(scores.argmax(axis=0), weights, len(scores))

    anchor_scale_count = len(anchor_samples.features)
    exact_fractions = compute_fractions(patch_samples, len(patch_samples.features))
    bias = compute_fractions(patch_samples, anchor_scale_count) - exact_fractions
    fractions = (compute_fractions(anchor_samples, anchor_scale_count) - bias).clip(min=0)
    return fractions / fractions.sum()


def _subsample_training_pixels(pixels: TrainingPixels, sampler: FeatureSampler) -> TrainingPixels:
    """Limit the pixels and patches of each class, and divide them evenly among its strokes.

    The budget of a stroke changes only when the stroke count passes a power of two. So after
    another stroke, most of the selected pixels are already in the cache of ``sampler``.
    """
    patch_ids = sampler.find_patch_ids(pixels.coordinates)
    class_budget = min(_MAX_CLASS_PIXEL_COUNT, _MAX_TOTAL_PIXEL_COUNT // len(pixels.class_infos))
    selections = []
    for class_pixels in _group_indices(pixels.class_indices):
        strokes = _group_indices(pixels.stroke_ids[class_pixels])
        stroke_indices = sample_indices_evenly(len(strokes), class_budget)
        divisor = 1 << (len(stroke_indices) - 1).bit_length()
        patch_budget = max(_MIN_STROKE_PATCH_BUDGET, _MAX_CLASS_PATCH_COUNT // divisor)
        pixel_budget = max(1, class_budget // divisor)
        for stroke_index in stroke_indices:
            indices = class_pixels[strokes[stroke_index]]
            patches = np.unique(patch_ids[indices])
            patches = patches[sample_indices_evenly(len(patches), patch_budget)]
            indices = indices[np.isin(patch_ids[indices], patches)]
            selections.append(indices[sample_indices_evenly(len(indices), pixel_budget)])
    return pixels.select_pixels(np.concatenate(selections))


def _read_training_set(
    pixels: TrainingPixels, sampler: FeatureSampler
) -> tuple[TrainingSet, np.ndarray]:
    """Return the features and the mask of the valid ``pixels``.

    Raise `InputError` if a class has none.
    """
    samples, is_valid = sampler.read_samples(pixels.coordinates)
    pixels = pixels.select_pixels(is_valid)
    missing_indices = np.setdiff1d(range(len(pixels.class_infos)), pixels.class_indices)
    if len(missing_indices):
        missing_classes = (pixels.class_infos[index] for index in missing_indices)
        names = ", ".join(repr(info.custom_name or info.code) for info in missing_classes)
        raise InputError(
            f"The examples of the class {names} have no valid pixel: they lie on no data, or "
            "are masked. Mark it somewhere else, or remove the class."
        )
    _, stroke_ids = np.unique(pixels.stroke_ids, return_inverse=True)
    return TrainingSet(samples, pixels.class_indices, stroke_ids), is_valid


def _format_excluded_stroke_messages(
    pixels: TrainingPixels, is_valid: np.ndarray
) -> tuple[str, ...]:
    """Return a message with the number of strokes that have no valid pixel, if there are any."""
    stroke_ids, first_indices = np.unique(pixels.stroke_ids, return_index=True)
    is_excluded = ~np.isin(stroke_ids, pixels.stroke_ids[is_valid])
    if not is_excluded.any():
        return ()
    counts = np.bincount(pixels.class_indices[first_indices[is_excluded]])
    class_counts = ", ".join(
        f"{counts[index]:,} of {pixels.class_infos[index].name!r}" for index in counts.nonzero()[0]
    )
    return (
        f"{counts.sum():,} of {len(stroke_ids):,} examples are left out, as they are masked or lie "
        f"on no data: {class_counts}.",
    )


def _group_indices(labels: np.ndarray) -> list[np.ndarray]:
    """Return the indices at which each distinct label occurs, in ascending order of label."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
