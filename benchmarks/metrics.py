"""Scores of predicted labels against ground truth, in which 0 means unlabeled."""

import numpy as np
from scipy.optimize import linear_sum_assignment


def compute_matched_iou(labels, truth):
    """Return the mean intersection over union (IoU) of the true classes, after Hungarian matching.

    Each true class is matched to at most one predicted class. An unmatched one scores 0.
    """
    intersections = _compute_contingency_table(labels, truth)
    intersections = intersections[intersections.any(axis=1)]
    unions = intersections.sum(axis=0) + intersections.sum(axis=1, keepdims=True) - intersections
    ious = intersections / unions
    return ious[linear_sum_assignment(ious, maximize=True)].sum() / len(ious)


def compute_mean_iou(labels, truth):
    """Return the mean IoU of each value in `truth` with the same value in `labels`."""
    ious = []
    for code in np.unique(truth):
        predicted_mask, true_mask = labels == code, truth == code
        ious.append((predicted_mask & true_mask).sum() / (predicted_mask | true_mask).sum())
    return np.mean(ious)


def compute_best_iou(labels, mask):
    """Return the highest IoU of any class in `labels` with the boolean `mask`."""
    class_sizes = np.bincount(labels.ravel())
    intersections = np.bincount(labels[mask], minlength=len(class_sizes))
    return (intersections / (class_sizes + mask.sum() - intersections)).max()


def compute_ari(labels, truth):
    """Return the adjusted Rand index (ARI) over the pixels that `truth` labels."""
    table = _compute_contingency_table(labels, truth)
    true_pair_count = _count_pairs(table.sum(axis=1))
    predicted_pair_count = _count_pairs(table.sum(axis=0))
    expected_index = true_pair_count * predicted_pair_count / _count_pairs(table.sum())
    max_index = (true_pair_count + predicted_pair_count) / 2
    if max_index > expected_index:
        return (_count_pairs(table) - expected_index) / (max_index - expected_index)
    return 1.0


def _count_pairs(group_sizes):
    """Return the number of ordered pairs whose two pixels are in the same group."""
    return np.sum(group_sizes * (group_sizes - 1))


def _compute_contingency_table(labels, truth):
    """Return float pixel counts by true class from 1 (rows) and label from 0 (columns)."""
    labels = np.ravel(labels).astype(np.int64)
    truth = np.ravel(truth).astype(np.int64)
    row_count, column_count = truth.max() + 1, labels.max() + 1
    counts = np.bincount(truth * column_count + labels, minlength=row_count * column_count)
    return counts.reshape(row_count, column_count)[1:].astype(float)
