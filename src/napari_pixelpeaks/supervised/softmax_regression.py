"""Weighted multinomial logistic regression with an L2 penalty.

scikit-learn's ``LogisticRegression`` cannot replace it without changing labels, because it
minimizes another objective: it leaves the intercepts unpenalized, and fits two classes with one
weight vector, which doubles the effective penalty. Its L-BFGS is also not preconditioned, so it
needs about twice the iterations, and the solver runs several times after every stroke.
"""

from typing import NamedTuple

import numpy as np

_MAX_ITERATIONS = 50
_INTERCEPT_SCALING = 3.0
"""The value of the constant feature. At this size the intercepts are barely penalized."""


class LinearModel(NamedTuple):
    """Class scores (logits) that are linear in the features."""

    coefficients: np.ndarray
    """(features, classes)."""
    intercepts: np.ndarray
    """(classes,)."""

    def compute_scores(self, rows: np.ndarray) -> np.ndarray:
        """Return the (n, classes) logits of (n, features) ``rows``."""
        return rows @ self.coefficients + self.intercepts


def compute_softmax(scores: np.ndarray) -> np.ndarray:
    """Convert (n, classes) logits to probabilities."""
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def fit_softmax_regression(
    rows: np.ndarray, class_indices: np.ndarray, sample_weights: np.ndarray, l2_penalty: float
) -> LinearModel:
    """Minimize the weighted cross-entropy of (n, features) ``rows`` by preconditioned L-BFGS.

    ``class_indices`` start at 0, and ``sample_weights`` sum to about 1.
    """
    from scipy.optimize import minimize  # Slow to import, and only needed with examples.

    design = np.column_stack([rows, np.full(len(rows), _INTERCEPT_SCALING)])
    # Whitening an upper bound on the Hessian makes a few dozen iterations enough.
    hessian_bound = (design.T * sample_weights) @ design / 4 + l2_penalty * np.eye(design.shape[1])
    preconditioner = np.linalg.inv(np.linalg.cholesky(hessian_bound)).T
    whitened_design = (design @ preconditioner).astype(np.float32)
    penalty_matrix = l2_penalty * preconditioner.T @ preconditioner
    one_hot_targets = np.eye(class_indices.max() + 1)[class_indices]
    weight_shape = (design.shape[1], one_hot_targets.shape[1])

    def compute_loss_and_gradient(flat_weights: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat_weights.reshape(weight_shape)
        probabilities = compute_softmax(whitened_design @ weights.astype(np.float32))
        likelihoods = probabilities[np.arange(len(probabilities)), class_indices]
        cross_entropy = -sample_weights @ np.log(likelihoods + 1e-30)
        residuals = (sample_weights[:, None] * (probabilities - one_hot_targets)).astype(np.float32)
        penalty_gradient = penalty_matrix @ weights
        loss = cross_entropy + (weights * penalty_gradient).sum() / 2
        return loss, (whitened_design.T @ residuals + penalty_gradient).ravel()

    solution = minimize(
        compute_loss_and_gradient,
        np.zeros(weight_shape).ravel(),
        jac=True,
        method="L-BFGS-B",
        options={"maxiter": _MAX_ITERATIONS, "ftol": 1e-6},
    )
    weights = preconditioner @ solution.x.reshape(weight_shape)
    return LinearModel(weights[:-1], _INTERCEPT_SCALING * weights[-1])
