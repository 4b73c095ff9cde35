"""Consistency checks for the arrays of a fitted model.

Compiled kernels do not check bounds, so each component of a model validates its own arrays.
"""

import numpy as np


def require_consistent(condition: object, description: str) -> None:
    """Raise ValueError unless `condition` is true. `description` names the arrays, as a plural."""
    if not condition:
        raise ValueError(f"{description} are inconsistent")


def has_matrix_shape(array: np.ndarray, row_count: int, column_count: int) -> bool:
    """Check the first two sizes of `array`. An empty array may have any number of columns."""
    return len(array) == row_count and (row_count == 0 or array.shape[1] == column_count)
