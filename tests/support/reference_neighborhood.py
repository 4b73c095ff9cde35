"""A NumPy reference for the ``context`` of a model file, written from docs/model-format.md.

It takes the parsed JSON and a YXC image. Every pixel must be valid, and the image must be larger
than the model's radius.
"""

import numpy as np
from scipy import ndimage
from support.reference_model import embed_features, predict_with_mixture

SIDE_WINDOW_OFFSET = 3


def predict_clusters(model, image):
    """Return the (Y, X) labels of the phase ``expanded``."""
    context, scales = model["context"], _compute_scale_features(model, image)
    if context["regions"]:
        return _predict_regions(context["regions"], scales, image.shape[:2])
    weights, points = context["scores"], embed_features(model["space"], image)
    cluster_indices = predict_with_mixture(model["mixture"], points) - 1
    scores = np.transpose(weights["by_cluster"])[cluster_indices]
    trained_scores = points @ np.transpose(weights["by_component"])
    for scale_weights, (stride, features) in zip(weights["by_scale"], scales, strict=True):
        trained_scores += _upsample_linearly(
            features @ np.transpose(scale_weights), stride, image.shape[:2]
        )
    scores[..., : trained_scores.shape[-1]] += trained_scores
    return scores.argmax(axis=-1) + 1


def _compute_base_sums(model, image):
    """Return the sums over 2 × 2 pixels: count, point, group counts, variance, structure tensor."""
    points = embed_features(model["space"] | {"noise": []}, image)
    counts = _sum_pool(np.ones_like(points[..., :1]), 2)
    means = _sum_pool(points, 2) / counts
    groups = np.array(model["context"]["groups"])
    cluster_indices = predict_with_mixture(model["mixture"], means) - 1
    is_in_group = groups[cluster_indices, None] == np.unique(groups)
    deviations = (_sum_pool(points**2, 2) - counts * means**2).sum(axis=-1)
    dy, dx = means[2:, 1:-1] - means[:-2, 1:-1], means[1:-1, 2:] - means[1:-1, :-2]
    tensor = np.dstack([np.pad(product.sum(axis=-1), 1) for product in (dy**2, dx**2, dy * dx)])
    return np.dstack([counts, counts * means, counts * is_in_group, deviations, counts * tensor])


def _compute_scale_features(model, image):
    """Return the stride and the (Y, X, features) map of each scale, finest first."""
    sums = _compute_base_sums(model, image)
    group_count = len(set(model["context"]["groups"]))
    max_sigma = max(model["context"]["radius"], 1) / 2
    scale_count = max(2, int(np.log2(max_sigma / 4)) + 1)
    scales = []
    for sigma in max_sigma / 2 ** np.arange(scale_count)[::-1]:
        stride = max(2, 2 ** int(np.log2(sigma)))
        grid_sigma = max(sigma / stride, 0.7)
        blurred = ndimage.gaussian_filter(
            _sum_pool(sums, stride // 2),
            grid_sigma,
            mode="constant",
            radius=int(2 * grid_sigma + 0.75),
            axes=(0, 1),
        )
        means = blurred[..., 1:] / blurred[..., :1]
        mean_points, fractions, contrasts = np.split(means, [-4 - group_count, -4], axis=-1)
        variance, yy, xx, xy = np.moveaxis(contrasts, -1, 0)
        coherence = np.hypot(yy - xx, 2 * xy) / (yy + xx + 1e-4)
        contrast_features = variance.clip(0) ** 0.25, (yy + xx) ** 0.25, coherence
        scales.append((stride, np.dstack([mean_points, fractions**0.5, *contrast_features])))
    return scales


def _predict_regions(regions, scales, shape):
    """Fuse the projected scales from the widest down, and classify the points at stride 2."""
    projected_scales = [
        (stride, features @ np.transpose(regions["basis"]) + regions["offsets"])
        for stride, features in scales
    ]
    fused_stride, points = projected_scales.pop()
    for (stride, guide), spread in zip(
        projected_scales[::-1], regions["spreads"][::-1], strict=True
    ):
        points = _upsample_linearly(points, fused_stride // stride, guide.shape[:2])
        fused_stride = stride
        for axis in (0, 1):
            points = _filter_side_windows(points, guide, spread, axis)
    points = (
        _upsample_linearly(points, fused_stride // 2, shape).repeat(2, axis=0).repeat(2, axis=1)
    )
    return predict_with_mixture(regions["mixture"], points[: shape[0], : shape[1]])


def _filter_side_windows(points, guide, spread, axis):
    """Average each point with its two neighbors along ``axis``, by similarity to ``guide``."""
    indices = np.arange(points.shape[axis])
    previous_indices, next_indices = indices - SIDE_WINDOW_OFFSET, indices + SIDE_WINDOW_OFFSET
    previous_points = points.take(np.where(previous_indices >= 0, previous_indices, indices), axis)
    next_points = points.take(np.where(next_indices < len(indices), next_indices, indices), axis)
    squares = [
        (previous_points - guide) ** 2,
        (next_points - guide) ** 2,
        (points - guide) ** 2 + (next_points - previous_points) ** 2 / 2,
    ]
    costs = np.sum(squares, axis=-1, keepdims=True) / spread
    weights = (8 / (8 + costs).clip(max=1e5)) ** 8
    return (weights * [previous_points, next_points, points]).sum(axis=0) / weights.sum(axis=0)


def _sum_pool(values, ratio):
    for axis in (0, 1):
        values = np.add.reduceat(values, range(0, values.shape[axis], ratio), axis)
    return values


def _upsample_linearly(values, ratio, shape):
    """Double the resolution by linear interpolation, up to ``ratio``, and crop to ``shape``."""
    for _ in range(ratio.bit_length() - 1):
        values = ndimage.zoom(values, (2, 2, 1), order=1, mode="nearest", grid_mode=True)
    return values[: shape[0], : shape[1]]
