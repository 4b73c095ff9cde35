"""Scores that need no ground truth: how the labels respond to a perturbation of the image.

Each function takes a channels-last image and ``predict(image, seed)``, which returns labels. A
volume is scored on its middle slice.
"""

import math

import numpy as np
from metrics import compute_ari, compute_best_iou
from scenes import get_middle_slice

_MIN_PATCH_IOU = 0.7


def measure_stability(image, predict):
    """Return the ARI with the original labels after each of four perturbations, by name."""
    image = get_middle_slice(image)
    noise = np.random.default_rng(0).standard_normal(image.shape, np.float32)
    noisy_image = image + 0.01 * np.nanstd(image, axis=(0, 1)).astype(np.float32) * noise
    reference = predict(image, 0)
    return {
        "reseeded": compute_ari(predict(image, 1), reference),
        "flipped": compute_ari(predict(image[:, ::-1], 0)[:, ::-1], reference),
        "cropped": compute_ari(predict(image[3:, 3:], 0), reference[3:, 3:]),
        "noisier": compute_ari(predict(noisy_image, 0), reference),
    }


def detects_rare_patch(image, predict):
    """Return whether an inserted square with 0.1% of the pixels becomes a class.

    The square has the median color, except that the first third of the channels are one standard
    deviation above their maximum.
    """
    image = get_middle_slice(image).astype(np.float32)
    height, width, channel_count = image.shape
    channel_stds = np.nanstd(image, axis=(0, 1))
    color = np.nanmedian(image, axis=(0, 1))
    raised_channels = slice(0, math.ceil(channel_count / 3))
    color[raised_channels] = (np.nanmax(image, axis=(0, 1)) + channel_stds)[raised_channels]

    rng = np.random.default_rng(0)
    side = math.ceil(math.sqrt(height * width / 1000))
    top, left = rng.integers([height - side, width - side])
    patch_mask = np.zeros((height, width), bool)
    patch_mask[top : top + side, left : left + side] = True
    image[patch_mask] = rng.normal(color, channel_stds / 20, (side**2, channel_count))
    return compute_best_iou(predict(image, 0), patch_mask) > _MIN_PATCH_IOU


def measure_border_invariance(image, predict):
    """Return the ARI between the labels with and without a constant border.

    The border is a tenth of the image's height wide, and its value is far below the minimum.
    """
    image = get_middle_slice(image).astype(np.float32)
    margin = len(image) // 10
    border_value = 2 * np.nanmin(image) - np.nanmax(image)
    padding = ((margin, margin), (margin, margin), (0, 0))
    padded_labels = predict(np.pad(image, padding, constant_values=border_value), 0)
    return compute_ari(padded_labels[margin:-margin, margin:-margin], predict(image, 0))
