"""SIMD arithmetic on `LANE_COUNT` pixels at once, for use inside kernels.

A `Vector` compiles to whatever SIMD instructions the processor has. Kernels written with it are
vectorized for any number of channels and have no scalar remainder loop: every pixel gets the same
arithmetic, so labels cannot depend on where a chunk ends. In exchange, arrays must be padded to a
whole number of vectors, as `buffers` describes. For example::

    @compile_kernel
    def clip_negative_values(rows: np.ndarray) -> None:
        for y in range(rows.shape[0]):
            for x in range(0, rows.shape[1], LANE_COUNT):
                store(rows, (y, x), maximum(load(rows, (y, x)), 0))

Only `make_unroll_hint` and `make_shuffle` can be called from ordinary Python. `codegen` holds the
LLVM implementation.
"""

import math
import operator
from collections.abc import Callable, Iterable, Sized
from functools import partial
from typing import Protocol

import numpy as np
from llvmlite.ir import IRBuilder
from numba import carray
from numba.core.types import boolean
from numba.extending import intrinsic

from napari_pixelpeaks.kernels import codegen
from napari_pixelpeaks.kernels.codegen import (
    LANE_COUNT,
    emit_comparison,
    emit_extremum,
    emit_llvm_call,
    make_binary_definition,
    make_ternary_definition,
    make_unary_definition,
)
from napari_pixelpeaks.kernels.jit import inline_kernel

MAX_UNROLL_COUNT = 8
"""The longest loop that `make_unroll_hint` unrolls, and the rows of `allocate_registers`."""

type Operand = Vector | float | np.floating
"""A vector, or a scalar that is broadcast to every lane."""
type Index = tuple[int | np.integer, ...]
"""One index for each axis of an array. It is not bounds-checked and does not wrap around."""


class Mask(Protocol):
    """`LANE_COUNT` booleans, from comparing vectors. Pass it to `where` or `any_lane`."""

    def __and__(self, other: Mask, /) -> Mask: ...


class Vector(Protocol):
    """`LANE_COUNT` floats, one per pixel. Vectors exist only in compiled code.

    They are float32, unless they come from a float64 array or from `to_float64`, and two
    precisions cannot be mixed. Only the operators listed here are defined: there is no ``>``,
    ``<=``, unary minus or augmented assignment. Every comparison with NaN is false, even ``!=``.
    """

    def __add__(self, other: Operand, /) -> Vector: ...
    def __radd__(self, other: float, /) -> Vector: ...
    def __sub__(self, other: Operand, /) -> Vector: ...
    def __rsub__(self, other: float, /) -> Vector: ...
    def __mul__(self, other: Operand, /) -> Vector: ...
    def __rmul__(self, other: float, /) -> Vector: ...
    def __truediv__(self, other: Operand, /) -> Vector: ...
    def __rtruediv__(self, other: float, /) -> Vector: ...
    def __lt__(self, other: Operand, /) -> Mask: ...
    def __ge__(self, other: Operand, /) -> Mask: ...
    def __eq__(self, other: Operand, /) -> Mask: ...  # type: ignore[override]
    def __ne__(self, other: Operand, /) -> Mask: ...  # type: ignore[override]


def _register_operators() -> None:
    """Implement the operators of `Vector` and `Mask` in numba."""
    for python_operator, emit, result_type in (
        (operator.add, IRBuilder.fadd, None),
        (operator.sub, IRBuilder.fsub, None),
        (operator.mul, IRBuilder.fmul, None),
        (operator.truediv, IRBuilder.fdiv, None),
        (operator.lt, partial(emit_comparison, "<"), codegen.MASK_VECTOR),
        (operator.ge, partial(emit_comparison, ">="), codegen.MASK_VECTOR),
        (operator.eq, partial(emit_comparison, "=="), codegen.MASK_VECTOR),
        (operator.ne, partial(emit_comparison, "!="), codegen.MASK_VECTOR),
        (operator.and_, IRBuilder.and_, codegen.MASK_VECTOR),
    ):
        implementation = intrinsic(make_binary_definition(emit, result_type))
        codegen.register_operator(python_operator, implementation)


_register_operators()

# Memory access. The last axis of the array must be contiguous.

load: Callable[[np.ndarray, Index], Vector] = intrinsic(codegen.define_load)
"""``load(array, index)`` reads `LANE_COUNT` floats along the last axis from ``array[index]``."""

load_broadcast: Callable[[np.ndarray, Index], Vector] = intrinsic(codegen.define_load_broadcast)
"""``broadcast(array[index])``, without the cost of numba's support for negative indices."""

store: Callable[[np.ndarray, Index, Vector], None] = intrinsic(codegen.define_store)
"""``store(array, index, vector)`` is the inverse of `load`. Integer arrays round toward zero."""

# Construction and conversion

broadcast: Callable[[Operand], Vector] = intrinsic(
    make_unary_definition(lambda builder, vector: vector)
)
"""Copy a scalar to every lane, as float32."""

get_lane_indices: Callable[[], Vector] = intrinsic(codegen.define_lane_indices)
"""Return the vector 0, 1, ..., ``LANE_COUNT - 1``."""

to_float64: Callable[[Vector], Vector] = intrinsic(
    make_unary_definition(codegen.emit_float64_cast, codegen.FLOAT64_VECTOR)
)


def make_shuffle(indices: Iterable[int]) -> Callable[[Vector, Vector], Vector]:
    """Return an operation that concatenates two float32 vectors and selects lanes from them.

    ``indices`` holds `LANE_COUNT` values below ``2 * LANE_COUNT``. Call this at module level.
    """
    index_list = list(indices)
    return intrinsic(
        make_binary_definition(
            lambda builder, first, second: codegen.emit_shuffle(builder, index_list, first, second)
        )
    )


# Elementwise operations, named as in NumPy

absolute: Callable[[Vector], Vector] = intrinsic(
    make_unary_definition(partial(emit_llvm_call, "fabs"))
)

sqrt: Callable[[Vector], Vector] = intrinsic(make_unary_definition(partial(emit_llvm_call, "sqrt")))

copysign: Callable[[Operand, Operand], Vector] = intrinsic(
    make_binary_definition(partial(emit_llvm_call, "copysign"))
)

minimum: Callable[[Operand, Operand], Vector] = intrinsic(
    make_binary_definition(partial(emit_extremum, "<"))
)
"""Unlike NumPy's, it returns the second operand where the first is NaN."""

maximum: Callable[[Operand, Operand], Vector] = intrinsic(
    make_binary_definition(partial(emit_extremum, ">"))
)
"""Unlike NumPy's, it returns the second operand where the first is NaN."""

multiply_add: Callable[[Operand, Operand, Operand], Vector] = intrinsic(
    make_ternary_definition(partial(emit_llvm_call, "fmuladd"))
)
"""``multiply_add(a, b, c)`` is ``a * b + c``, fused if the processor supports it."""

where: Callable[[Mask, Operand, Operand], Vector] = intrinsic(
    make_ternary_definition(IRBuilder.select)
)

any_lane: Callable[[Mask], bool] = intrinsic(make_unary_definition(codegen.emit_any_lane, boolean))
"""Return whether a mask is true in at least one lane."""

# LLVM's logarithm and exponential call the C library once per lane, so these are polynomials.

_frexp: Callable[[Vector], tuple[Vector, Vector]] = intrinsic(codegen.define_frexp)


@inline_kernel
def log(values: Vector) -> Vector:
    """Approximate the natural logarithm of positive, finite float32 values.

    The mantissa's logarithm is ``2 * atanh((m - 1) / (m + 1))``, from four terms of its series.
    """
    mantissa, exponent = _frexp(values)
    ratio = (mantissa - 1) / (mantissa + 1)
    squared_ratio = ratio * ratio
    series = multiply_add(multiply_add(squared_ratio, 2 / 7, 2 / 5), squared_ratio, 2 / 3)
    return multiply_add(exponent, math.log(2), ratio * multiply_add(series, squared_ratio, 2))


@inline_kernel
def exp(values: Vector) -> Vector:
    """Approximate the exponential of float32 values up to 0, by scaling and squaring.

    ``exp(x / 32)`` is a Taylor polynomial of degree 7, which is then squared 5 times. Values below
    -30 are clipped, so that no product underflows.
    """
    reduced = maximum(values, -30) * (1 / 32)
    result = broadcast(1)
    for degree in range(7, 0, -1):
        result = multiply_add(reduced * (1 / degree), result, 1)
    for _ in range(5):
        result = result * result
    return result


@inline_kernel
def dot(weights: np.ndarray, row: int, columns: np.ndarray, start: int) -> Vector:
    """Return ``weights[row] @ columns[:, start : start + LANE_COUNT]``."""
    total = load_broadcast(weights, (row, 0)) * load(columns, (0, start))
    for j in range(1, weights.shape[1]):
        total = multiply_add(load_broadcast(weights, (row, j)), load(columns, (j, start)), total)
    return total


# Loop unrolling


def make_unroll_hint(count: int) -> Sized:
    """Return a kernel argument of length ``count``, which is a compile-time constant if small.

    Up to `MAX_UNROLL_COUNT` it is a tuple, whose length is part of its numba type. The kernel is
    then compiled for that length, so its loops over ``len(hint)`` unroll and keep their values in
    registers, at twice the speed. Above that it is an array, and all lengths share one compilation.
    """
    return (0,) * count if count <= MAX_UNROLL_COUNT else np.empty(count)


_allocate_on_stack = intrinsic(
    codegen.make_stack_allocation_definition(MAX_UNROLL_COUNT * LANE_COUNT)
)


@inline_kernel
def allocate_registers() -> np.ndarray:
    """Return an uninitialized (MAX_UNROLL_COUNT, LANE_COUNT) float32 array on the kernel's stack.

    If the loops over its rows unroll, LLVM keeps each row in registers and never writes to memory.
    """
    return carray(_allocate_on_stack(), (MAX_UNROLL_COUNT, LANE_COUNT))
