"""Active learning: estimate where another example would help most."""

import numpy as np

from napari_pixelpeaks.kernels.subsampling import sample_indices_evenly

_MAX_COMPARED_ROWS = 512


def compute_acquisition_scores(
    rows: np.ndarray, probabilities: np.ndarray, training_rows: np.ndarray
) -> np.ndarray:
    """Score each of the (n, features) ``rows`` as a candidate for labeling.

    The score is the uncertainty-weighted facility location gain: how much nearer the other rows
    would be to an example, each weighted by 1 minus the highest of its class ``probabilities``.
    """
    reference_indices = sample_indices_evenly(len(rows), _MAX_COMPARED_ROWS)
    reference_rows = rows[reference_indices]
    training_rows = training_rows[sample_indices_evenly(len(training_rows), _MAX_COMPARED_ROWS)]
    example_distances = _compute_squared_distances(reference_rows, training_rows).min(axis=1)
    gains = (example_distances - _compute_squared_distances(rows, reference_rows)).clip(min=0)
    return gains @ (1 - probabilities[reference_indices].max(axis=1))


def _compute_squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the squared Euclidean distance from each row of ``first`` to each of ``second``."""
    return (first**2).sum(axis=1)[:, None] + (second**2).sum(axis=1) - 2 * first @ second.T
