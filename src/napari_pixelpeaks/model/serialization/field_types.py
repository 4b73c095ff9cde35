"""Pydantic building blocks for the schemas: strict records, and arrays stored as nested lists."""

import functools
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, GetCoreSchemaHandler
from pydantic_core import CoreSchema, SchemaValidator, core_schema

_DEFAULT_INTEGER_BOUNDS: dict[str, Any] = {"ge": 0, "lt": 2**31}


class StrictRecord(BaseModel):
    """A JSON object. Unknown keys are rejected, as ignoring one might give wrong labels."""

    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)


class ArrayField:
    """Annotates a field that is nested lists in JSON and a C-ordered array in memory.

    Parameters
    ----------
    dtype
        ``np.int64``, ``np.float32`` or ``np.float64``.
    ranks
        The allowed numbers of axes. A value of any other depth is validated against the first.
    bounds
        Bounds on each element: ``ge``, ``gt``, ``le`` or ``lt``, as in `pydantic.Field`.
    """

    def __init__(self, dtype: type[np.number], *ranks: int, **bounds: float) -> None:
        self.dtype = dtype
        self.ranks = ranks
        self.bounds: dict[str, Any] = bounds

    def __get_pydantic_core_schema__(
        self, source_type: object, handler: GetCoreSchemaHandler
    ) -> CoreSchema:
        serializer = core_schema.plain_serializer_function_ser_schema(self._serialize_array)
        return core_schema.no_info_plain_validator_function(
            self._parse_array, serialization=serializer
        )

    def _parse_array(self, value: object) -> np.ndarray:
        """Validate nested lists, or an array that is about to be saved, and return an array."""
        nested_lists = value.tolist() if isinstance(value, np.ndarray) else value
        depth = _get_nesting_depth(nested_lists)
        rank = depth if depth in self.ranks else self.ranks[0]
        self._validators_by_rank[rank].validate_python(nested_lists)
        try:
            array = np.array(nested_lists, self.dtype)
        except ValueError:
            raise ValueError("its rows differ in length") from None
        if not np.isfinite(array).all():
            raise ValueError(f"it holds a number too large for {array.dtype}")
        # An empty list does not show its inner axes.
        return array.reshape(array.shape + (0,) * (rank - array.ndim))

    def _serialize_array(self, array: np.ndarray) -> list:
        if self.dtype is not np.float32:
            return array.tolist()
        # Write the shortest decimal, unless parsing it through float64 would round differently.
        shortest = array.astype(str).astype(float)
        return np.where(shortest.astype(np.float32) == array, shortest, array).tolist()

    @functools.cached_property
    def _validators_by_rank(self) -> list[SchemaValidator]:
        schemas: list[CoreSchema]
        if self.dtype is np.int64:
            schemas = [core_schema.int_schema(strict=True, **_DEFAULT_INTEGER_BOUNDS | self.bounds)]
        else:
            schemas = [core_schema.float_schema(strict=True, allow_inf_nan=False, **self.bounds)]
        for _ in range(max(self.ranks)):
            schemas.append(core_schema.list_schema(schemas[-1], strict=True, fail_fast=True))
        return [SchemaValidator(schema) for schema in schemas]


def _get_nesting_depth(value: object) -> int:
    """Return the number of nested lists along the first elements of `value`."""
    depth = 0
    while isinstance(value, list):
        value = value[0] if value else None
        depth += 1
    return depth


type IntVector = Annotated[np.ndarray, ArrayField(np.int64, 1)]
type IntMatrix = Annotated[np.ndarray, ArrayField(np.int64, 2)]
type Float32Vector = Annotated[np.ndarray, ArrayField(np.float32, 1)]
type Float32Matrix = Annotated[np.ndarray, ArrayField(np.float32, 2)]
type Float64Vector = Annotated[np.ndarray, ArrayField(np.float64, 1)]
type Float64Matrix = Annotated[np.ndarray, ArrayField(np.float64, 2)]
type PositiveVector = Annotated[np.ndarray, ArrayField(np.float64, 1, gt=0)]
type FractionVector = Annotated[np.ndarray, ArrayField(np.float64, 1, ge=0, le=1)]
type Pair[T] = Annotated[list[T], Field(min_length=2, max_length=2)]
type NonEmptyList[T] = Annotated[list[T], Field(min_length=1)]
