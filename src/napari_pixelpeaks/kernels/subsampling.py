"""Deterministic stratified subsampling."""

from collections.abc import Sequence

import numpy as np

_INVERSE_GOLDEN_RATIO = 0.6180339887498949


def sample_indices_evenly(count: int, max_count: int) -> np.ndarray:
    """Return ``min(count, max_count)`` increasing indices that cover ``range(count)`` evenly.

    One index is drawn from each of ``max_count`` equal strata. Its offset in the stratum follows
    the golden-ratio sequence, because a constant stride would alias with the image width.
    """
    if count <= max_count:
        return np.arange(count)
    stratum_edges = np.arange(max_count + 1) * count // max_count
    relative_offsets = np.arange(max_count) * _INVERSE_GOLDEN_RATIO % 1
    return stratum_edges[:-1] + (relative_offsets * np.diff(stratum_edges)).astype(np.int64)


def sample_mask_indices(masks: Sequence[np.ndarray], sample_size: int) -> list[np.ndarray]:
    """Return increasing flat indices of True elements for each mask, about ``sample_size`` in all.

    Each mask's quota is proportional to its count of True elements, and is rounded up.
    """
    total_count = max(1, sum(map(np.count_nonzero, masks)))
    samples = []
    for mask in masks:
        candidates = np.flatnonzero(mask)
        quota = -(-len(candidates) * sample_size // total_count)
        samples.append(candidates[sample_indices_evenly(len(candidates), quota)])
    return samples
