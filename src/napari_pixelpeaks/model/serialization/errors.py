"""Validation errors that carry the path of the invalid field in a model file."""

import contextlib
from collections.abc import Iterator

import numpy as np
from pydantic import ValidationError

type FieldPath = tuple[str | int, ...]
"""The object keys and list indices that lead to a JSON value."""


class ModelValidationError(Exception):
    """An invalid value at `field_path`, formatted as "mixture.centers.1.0: <cause>"."""

    def __init__(self, field_path: FieldPath, cause: str) -> None:
        self.field_path = field_path
        self.cause = cause.removeprefix("Value error, ").rstrip(".")

    def __str__(self) -> str:
        return f"{'.'.join(map(str, self.field_path))}: {self.cause}"


@contextlib.contextmanager
def track_field_path(*field_path: str | int) -> Iterator[None]:
    """Convert a `ValueError` or a pydantic error to a `ModelValidationError` under `field_path`.

    The paths of nested contexts are concatenated.
    """
    try:
        with np.errstate(all="ignore"):  # Every result that may overflow is validated afterward.
            yield
    except ModelValidationError as error:
        raise ModelValidationError((*field_path, *error.field_path), error.cause) from error
    except ValidationError as error:
        details = error.errors()[0]
        # Pydantic's own message would name a Python class.
        cause = "Input should be an object" if details["type"] == "model_type" else details["msg"]
        raise ModelValidationError((*field_path, *details["loc"]), cause) from error
    except ValueError as error:
        raise ModelValidationError(field_path, str(error)) from error
