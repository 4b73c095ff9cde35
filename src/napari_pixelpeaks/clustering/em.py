"""Multi-start expectation-maximization (EM) of a Gaussian mixture on microclusters.

All starts are iterated together. The E step and the M step are each one matrix product, because
both are linear in the sufficient statistics (1, x, products of x) of a microcluster.

A packed component is a row with the same layout as those statistics: its weight, its center, and
the upper triangle of the covariances that `build_covariance_mask` allows.
"""

from typing import NamedTuple, Self

import numpy as np

from napari_pixelpeaks.clustering.histograms import generate_orthonormal_basis
from napari_pixelpeaks.clustering.microclusters import Microclusters, partition_kd_tree
from napari_pixelpeaks.hyperparameters import Hyperparameters
from napari_pixelpeaks.kernels import simd
from napari_pixelpeaks.kernels.jit import compile_kernel
from napari_pixelpeaks.kernels.simd import LANE_COUNT

_INVERSE_TEMPERATURE = 1.6
"""The exponent of the densities in the E step. Above 1, the boundaries converge sooner, and lie
nearer to those of the hard labels."""
_RELATIVE_ROUNDING_ERROR = 1e-5
"""Of a float32 sum of squares. It is added to the ridge, so that a Gaussian far from the origin
keeps a positive variance."""
_MAX_CORRELATED_DIMENSIONS = 6
"""Only this many leading dimensions may correlate, as each pair costs time on every pixel."""


class GaussianComponents(NamedTuple):
    """The parameters of mixture components. Each may have a further leading axis of starts."""

    weights: np.ndarray
    """(components,)"""
    centers: np.ndarray
    """(components, dimensions)"""
    covariances: np.ndarray
    """(components, dimensions, dimensions)"""

    def select_components(self, index: int | np.ndarray | None) -> Self:
        """Apply a NumPy index to the first axis of each field."""
        return type(self)(*(field[index] for field in self))

    def concatenate_components(self, other: Self) -> Self:
        """Return these components followed by those of `other`."""
        return type(self)(*map(np.concatenate, zip(self, other, strict=True)))

    def scale_weights(self, factor: float) -> Self:
        """Return a copy with the weights multiplied by `factor`."""
        return self._replace(weights=self.weights * factor)


class MultiStartResult(NamedTuple):
    """The starts of the last halving round, in order of decreasing final likelihood."""

    initial_components: GaussianComponents
    final_components: GaussianComponents


def build_covariance_mask(dimension_count: int) -> np.ndarray:
    """Return a square mask of the covariances that may be nonzero."""
    is_leading = np.arange(dimension_count) < _MAX_CORRELATED_DIMENSIONS
    return np.outer(is_leading, is_leading) | np.eye(dimension_count, dtype=bool)


def run_multi_start_em(
    microclusters: Microclusters,
    component_count: int,
    max_projection_count: int | None,
    hyperparameters: Hyperparameters,
    rng: np.random.Generator,
) -> MultiStartResult:
    """Fit `component_count` Gaussians by multi-start EM with successive halving.

    Each start is a k-d tree partition along up to `max_projection_count` axes of a random
    orthonormal basis. A single start would converge to the nearest local optimum, which any small
    change of the image can alter.
    """
    ridge = hyperparameters.covariance_ridge
    first_round = hyperparameters.halving_rounds[0]
    coarse_solver = _EmSolver(microclusters, first_round.max_microcluster_count, ridge)
    initial = coarse_solver.initialize_starts(
        first_round.start_count, component_count, max_projection_count, rng
    )
    current = initial
    for start_count, iteration_count, max_microcluster_count in hyperparameters.halving_rounds:
        if max_microcluster_count == first_round.max_microcluster_count:
            solver = coarse_solver
        else:
            solver = _EmSolver(microclusters, max_microcluster_count, ridge)
        initial, current = initial[:start_count], current[:start_count]
        for _ in range(iteration_count):
            responsibilities, _ = solver.run_e_step(current)
            current = solver.run_m_step(responsibilities)
        _, losses = solver.run_e_step(current)
        order = np.argsort(losses, kind="stable")
        initial, current = initial[order], current[order]
    return MultiStartResult(
        coarse_solver.unpack_components(initial), coarse_solver.unpack_components(current)
    )


class _EmSolver:
    """The EM steps on microclusters that a k-d tree has coarsened to at most `max_count`.

    Packed components have shape (starts, components, statistics), with centers relative to the
    mean of the points. Responsibilities have shape (starts, components, microclusters).
    """

    def __init__(self, microclusters: Microclusters, max_count: int, ridge: float) -> None:
        self._ridge = ridge
        self._origin = microclusters.mean
        dimension_count = microclusters.dimension_count
        # (2, pairs): the row and the column of each packed covariance.
        self._axis_pairs = np.array(np.nonzero(np.triu(build_covariance_mask(dimension_count))))
        rows, columns = self._axis_pairs

        offsets = microclusters.centers - self._origin[:, None]
        products = offsets[rows] * offsets[columns]
        products[rows == columns] += microclusters.variances
        statistics = np.vstack([np.ones(len(microclusters)), offsets, products])
        weighted_statistics = statistics * microclusters.counts / microclusters.total_count
        groups = partition_kd_tree(offsets, microclusters.counts, max_count, weight_exponent=1)
        sums = np.array([np.bincount(groups, row) for row in weighted_statistics])

        self._weights = sums[0]
        self._centers = sums[1 : 1 + dimension_count] / self._weights
        lane_padding = (0, 0), (0, -len(self._weights) % LANE_COUNT)
        self._mean_statistics = np.pad(sums / self._weights, lane_padding).astype(np.float32)
        self._weighted_statistics = sums.T.astype(np.float32, order="C")

    def initialize_starts(
        self,
        start_count: int,
        component_count: int,
        max_projection_count: int | None,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Return the packed components of k-d tree partitions along random bases."""
        partitions = []
        for _ in range(start_count):
            basis = generate_orthonormal_basis(len(self._origin), rng)[:max_projection_count]
            coordinates = basis @ self._centers
            partitions.append(
                partition_kd_tree(coordinates, self._weights, component_count, weight_exponent=1)
            )
        is_member = np.array(partitions)[:, None] == np.arange(component_count)[:, None]
        return self.run_m_step(is_member)

    def run_e_step(self, packed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the responsibilities, and the tempered negative log-likelihood of each start."""
        coefficients = _compute_coefficients(packed.reshape(-1, packed.shape[-1]), self._axis_pairs)
        coefficients = (coefficients * (-_INVERSE_TEMPERATURE / 2)).astype(np.float32)
        scores = (coefficients @ self._mean_statistics).reshape(*packed.shape[:2], -1)
        log_likelihoods = _apply_softmax(scores)
        count = len(self._weights)
        return scores[..., :count], -log_likelihoods[:, :count] @ self._weights

    def run_m_step(self, responsibilities: np.ndarray) -> np.ndarray:
        """Return the packed components that maximize the likelihood, with the ridge added."""
        rows = responsibilities.reshape(-1, len(self._weights))
        packed = (rows @ self._weighted_statistics).astype(float)
        _convert_sums_to_components(packed, self._axis_pairs, self._ridge)
        return packed.reshape(*responsibilities.shape[:2], -1)

    def unpack_components(self, packed: np.ndarray) -> GaussianComponents:
        """Return packed components with absolute centers and full covariance matrices."""
        dimension_count = len(self._origin)
        rows, columns = self._axis_pairs
        centers = packed[..., 1 : 1 + dimension_count] + self._origin
        covariances = np.zeros((*packed.shape[:2], dimension_count, dimension_count))
        covariances[..., rows, columns] = packed[..., 1 + dimension_count :]
        covariances[..., columns, rows] = packed[..., 1 + dimension_count :]
        return GaussianComponents(packed[..., 0], centers, covariances)


@compile_kernel
def _convert_sums_to_components(sums: np.ndarray, axis_pairs: np.ndarray, ridge: float) -> None:
    """Convert each row of summed statistics to a packed component, in place."""
    pair_count = axis_pairs.shape[1]
    pair_offset = sums.shape[1] - pair_count
    for row in sums:
        row[0] += 1e-30  # An empty component must not divide by zero.
        for column in range(1, len(row)):
            row[column] /= row[0]
        mean_squared_norm = 0.0
        for pair in range(pair_count):
            if axis_pairs[0, pair] == axis_pairs[1, pair]:
                mean_squared_norm += row[pair_offset + pair]
        total_ridge = ridge + _RELATIVE_ROUNDING_ERROR * mean_squared_norm
        for pair in range(pair_count):
            i, j = axis_pairs[0, pair], axis_pairs[1, pair]
            regularization = total_ridge if i == j else 0.0
            row[pair_offset + pair] += regularization - row[1 + i] * row[1 + j]


@compile_kernel
def _compute_coefficients(packed: np.ndarray, axis_pairs: np.ndarray) -> np.ndarray:
    """Return the coefficient of each statistic in -2 log(weight * density), for each component."""
    pair_count = axis_pairs.shape[1]
    pair_offset = packed.shape[1] - pair_count
    coefficients = np.zeros(packed.shape)
    matrix = np.empty((pair_offset - 1, pair_offset - 1))  # The covariance, then its inverse.
    for component in range(len(packed)):
        for pair in range(pair_count):
            i, j = axis_pairs[0, pair], axis_pairs[1, pair]
            matrix[i, j] = matrix[j, i] = packed[component, pair_offset + pair]
        log_determinant = _invert_covariance(matrix)
        coefficients[component, 0] = log_determinant - 2 * np.log(packed[component, 0])
        for pair in range(pair_count):
            i, j = axis_pairs[0, pair], axis_pairs[1, pair]
            center_i, center_j = packed[component, 1 + i], packed[component, 1 + j]
            coefficient = matrix[i, j] * (1 if i == j else 2)
            coefficients[component, pair_offset + pair] = coefficient
            coefficients[component, 1 + i] -= coefficient * center_j
            coefficients[component, 1 + j] -= coefficient * center_i
            coefficients[component, 0] += coefficient * center_i * center_j
    return coefficients


@compile_kernel
def _invert_covariance(matrix: np.ndarray) -> float:
    """Invert `matrix` in place by Gauss-Jordan elimination, and return its log-determinant.

    Only the entries in `build_covariance_mask` are read or written.
    """
    log_determinant = 0.0
    correlated_count = min(len(matrix), _MAX_CORRELATED_DIMENSIONS)
    for pivot in range(len(matrix)):
        block = range(0, correlated_count) if pivot < correlated_count else range(pivot, pivot + 1)
        log_determinant += np.log(matrix[pivot, pivot])
        reciprocal = 1 / matrix[pivot, pivot]
        matrix[pivot, pivot] = 1
        for column in block:
            matrix[pivot, column] *= reciprocal
        for row in block:
            if row != pivot:
                factor = matrix[row, pivot]
                matrix[row, pivot] = 0
                for column in block:
                    matrix[row, column] -= factor * matrix[pivot, column]
    return log_determinant


@compile_kernel
def _apply_softmax(scores: np.ndarray) -> np.ndarray:
    """Apply softmax in place along axis 1 of `scores`, and return the log-sum-exp of that axis."""
    start_count, component_count, padded_count = scores.shape
    log_sums = np.empty((start_count, padded_count), np.float32)
    for start in range(start_count):
        for offset in range(0, padded_count, LANE_COUNT):
            max_score = simd.load(scores, (start, 0, offset))
            for component in range(component_count):
                max_score = simd.maximum(simd.load(scores, (start, component, offset)), max_score)
            total = simd.broadcast(0)
            for component in range(component_count):
                odds = simd.exp(simd.load(scores, (start, component, offset)) - max_score)
                simd.store(scores, (start, component, offset), odds)
                total = total + odds
            simd.store(log_sums, (start, offset), max_score + simd.log(total))
            reciprocal = 1 / total
            for component in range(component_count):
                odds = simd.load(scores, (start, component, offset))
                simd.store(scores, (start, component, offset), odds * reciprocal)
    return log_sums
