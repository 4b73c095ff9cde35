"""The implementation of `simd`: numba types for LLVM vectors, and the IR that operates on them.

Everything here runs while a kernel is being compiled, and never on pixel values. There are two
kinds of function:

- ``define_*`` is the definition of a `numba.extending.intrinsic`. It receives the numba *types* of
  the arguments, and returns the call's signature and a function that generates its code.
- ``emit_*`` appends instructions to an `llvmlite.ir.IRBuilder`, and returns the resulting value.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Context as TypingContext
from numba.core.typing import Signature
from numba.extending import models, overload, register_model

LANE_COUNT = 32
"""Elements in a vector. LLVM splits a vector into as many hardware registers as it needs."""
CACHE_LINE_BYTES = 64

INT32 = ir.IntType(32)

_FLOAT32_MANTISSA_BITS = 23
_SQRT_HALF_BIT_PATTERN = int(np.float32(0.5**0.5).view(np.int32))

type Values = Sequence[ir.Value]
type Emitter = Callable[..., ir.Value]
"""A function of an `ir.IRBuilder` and of LLVM operands, which returns an LLVM value."""
type CodeGenerator = Callable[[BaseContext, ir.IRBuilder, Signature, Values], ir.Value | None]
type TypedCall = tuple[Signature, CodeGenerator]
type IntrinsicDefinition = Callable[..., TypedCall]


class VectorType(types.Type):
    """The numba type of an LLVM vector of `LANE_COUNT` floats or booleans."""


FLOAT32_VECTOR = VectorType("Float32Vector")
FLOAT64_VECTOR = VectorType("Float64Vector")
MASK_VECTOR = VectorType("MaskVector")

_LLVM_ELEMENT_TYPES = {
    FLOAT32_VECTOR: ir.FloatType(),
    FLOAT64_VECTOR: ir.DoubleType(),
    MASK_VECTOR: ir.IntType(1),
}
_VECTOR_TYPE_BY_DTYPE = {types.float32: FLOAT32_VECTOR, types.float64: FLOAT64_VECTOR}


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    """Tells numba that a `VectorType` is represented by a single LLVM value."""

    def __init__(self, manager: DataModelManager, vector_type: VectorType) -> None:
        super().__init__(manager, vector_type, make_vector_type(_LLVM_ELEMENT_TYPES[vector_type]))


# Emitters


def make_vector_type(element_type: ir.Type) -> ir.VectorType:
    """Return the LLVM type of `LANE_COUNT` elements."""
    return ir.VectorType(element_type, LANE_COUNT)


def emit_shuffle(
    builder: ir.IRBuilder, indices: Iterable[int], first: ir.Value, second: ir.Value | None = None
) -> ir.Value:
    """Select `LANE_COUNT` elements from ``first`` followed by ``second``, by constant index."""
    mask = ir.Constant(make_vector_type(INT32), list(indices))
    return builder.shuffle_vector(first, first if second is None else second, mask)


def emit_broadcast(builder: ir.IRBuilder, scalar: ir.Value) -> ir.Value:
    """Copy ``scalar`` to every lane of a vector."""
    undefined = ir.Constant(make_vector_type(scalar.type), ir.Undefined)
    first_lane = builder.insert_element(undefined, scalar, INT32(0))
    return emit_shuffle(builder, [0] * LANE_COUNT, first_lane)


def emit_llvm_call(name: str, builder: ir.IRBuilder, *vectors: ir.Value) -> ir.Value:
    """Call ``llvm.<name>``, whose operands and result are float vectors of one type."""
    vector_type = vectors[0].type
    function_type = ir.FunctionType(vector_type, [vector_type] * len(vectors))
    mangled_name = f"llvm.{name}.v{LANE_COUNT}{vector_type.element.intrinsic_name}"
    function = cgutils.get_or_insert_function(builder.module, function_type, mangled_name)
    return builder.call(function, vectors)


def emit_comparison(
    comparison: str, builder: ir.IRBuilder, left: ir.Value, right: ir.Value
) -> ir.Value:
    """Compare floats with an operator such as ``"<"``. The result is false where either is NaN."""
    return builder.fcmp_ordered(comparison, left, right)


def emit_extremum(
    comparison: str, builder: ir.IRBuilder, left: ir.Value, right: ir.Value
) -> ir.Value:
    """Take the minimum (``"<"``) or maximum (``">"``), which is ``right`` where either is NaN."""
    return builder.select(emit_comparison(comparison, builder, left, right), left, right)


def emit_any_lane(builder: ir.IRBuilder, mask: ir.Value) -> ir.Value:
    """Reduce a mask to one boolean with logical OR."""
    bits = builder.bitcast(mask, ir.IntType(LANE_COUNT))
    return builder.icmp_unsigned("!=", bits, bits.type(0))


def emit_float64_cast(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
    """Widen a float vector to float64."""
    return builder.fpext(vector, make_vector_type(ir.DoubleType()))


def emit_element_pointer(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values
) -> tuple[cgutils.Structure, ir.Value]:
    """Address ``array[index]`` for an intrinsic whose first arguments are an array and a tuple.

    Return numba's array structure (shape, strides, itemsize) and the pointer to the element. There
    is no bounds check, and negative indices do not wrap around.
    """
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, arguments[0])
    index_values = cgutils.unpack_tuple(builder, arguments[1])
    index = [
        context.cast(builder, value, value_type, types.intp)
        for value, value_type in zip(index_values, index_type, strict=True)
    ]
    return array, cgutils.get_item_pointer(context, builder, array_type, array, index)


def emit_vector_load(
    builder: ir.IRBuilder, pointer: ir.Value, element_type: ir.Type, count: int = LANE_COUNT
) -> ir.Value:
    """Load ``count`` consecutive elements from ``pointer``, which need not be aligned."""
    vector_type = ir.VectorType(element_type, count)
    vector_pointer = builder.bitcast(pointer, vector_type.as_pointer())
    return builder.load(vector_pointer, align=1, typ=vector_type)


# Elementwise operations. numba needs a definition with a fixed number of arguments.


def make_unary_definition(
    emit: Emitter, result_type: types.Type | None = None
) -> IntrinsicDefinition:
    """Return the definition of a one-operand intrinsic. See `_define_elementwise`."""
    return lambda typing_context, x: _define_elementwise(emit, result_type, x)


def make_binary_definition(
    emit: Emitter, result_type: types.Type | None = None
) -> IntrinsicDefinition:
    """Return the definition of a two-operand intrinsic. See `_define_elementwise`."""
    return lambda typing_context, x, y: _define_elementwise(emit, result_type, x, y)


def make_ternary_definition(emit: Emitter) -> IntrinsicDefinition:
    """Return the definition of a three-operand intrinsic. See `_define_elementwise`."""
    return lambda typing_context, x, y, z: _define_elementwise(emit, None, x, y, z)


def _define_elementwise(
    emit: Emitter, result_type: types.Type | None, *operand_types: types.Type
) -> TypedCall:
    """Define a call that broadcasts its scalar operands and passes the vectors to ``emit``.

    Scalars are cast to float64 if any operand is a float64 vector, and to float32 otherwise.
    ``result_type`` defaults to the vector of the same precision.
    """
    dtype = types.float64 if FLOAT64_VECTOR in operand_types else types.float32

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        vectors = []
        for operand, operand_type in zip(arguments, signature.args, strict=True):
            if isinstance(operand_type, VectorType):
                vectors.append(operand)
            else:
                scalar = context.cast(builder, operand, operand_type, dtype)
                vectors.append(emit_broadcast(builder, scalar))
        return emit(builder, *vectors)

    return (result_type or _VECTOR_TYPE_BY_DTYPE[dtype])(*operand_types), generate_code


def register_operator(
    python_operator: Callable[..., object], implementation: Callable[..., object]
) -> None:
    """Make a binary operator call the intrinsic ``implementation`` if an operand is a vector."""

    # numba requires this signature to equal the lambda's, so it cannot have annotations.
    @overload(python_operator)
    def select_implementation(left, right):  # type: ignore[no-untyped-def]
        if isinstance(left, VectorType) or isinstance(right, VectorType):
            return lambda left, right: implementation(left, right)


# Memory access and bit manipulation


def define_load(
    typing_context: TypingContext, array: types.Array, index: types.BaseTuple
) -> TypedCall:
    """Define `simd.load`."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        _, pointer = emit_element_pointer(context, builder, signature, arguments)
        return emit_vector_load(builder, pointer, context.get_data_type(array.dtype))

    return _VECTOR_TYPE_BY_DTYPE[array.dtype](array, index), generate_code


def define_load_broadcast(
    typing_context: TypingContext, array: types.Array, index: types.BaseTuple
) -> TypedCall:
    """Define `simd.load_broadcast`."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        _, pointer = emit_element_pointer(context, builder, signature, arguments)
        return emit_broadcast(builder, builder.load(pointer))

    return _VECTOR_TYPE_BY_DTYPE[array.dtype](array, index), generate_code


def define_store(
    typing_context: TypingContext, array: types.Array, index: types.BaseTuple, vector: VectorType
) -> TypedCall:
    """Define `simd.store`."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> None:
        stored_type = make_vector_type(context.get_data_type(array.dtype))
        # llvmlite omits a cast whose operand already has the target type.
        if isinstance(array.dtype, types.Integer):
            integers = builder.fptosi(arguments[2], make_vector_type(INT32))
            converted = builder.trunc(integers, stored_type)
        elif vector == FLOAT32_VECTOR:
            converted = builder.fpext(arguments[2], stored_type)
        else:
            converted = builder.fptrunc(arguments[2], stored_type)
        _, pointer = emit_element_pointer(context, builder, signature, arguments)
        builder.store(converted, builder.bitcast(pointer, stored_type.as_pointer()), align=1)

    return types.void(array, index, vector), generate_code


def make_stack_allocation_definition(float_count: int) -> IntrinsicDefinition:
    """Return the definition of an intrinsic that reserves aligned float32 stack memory."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        allocation = cgutils.alloca_once(builder, ir.ArrayType(ir.FloatType(), float_count))
        allocation.align = CACHE_LINE_BYTES
        return builder.bitcast(allocation, ir.FloatType().as_pointer())

    return lambda typing_context: (types.CPointer(types.float32)(), generate_code)


def define_lane_indices(typing_context: TypingContext) -> TypedCall:
    """Define `simd.get_lane_indices`."""
    indices = [float(lane) for lane in range(LANE_COUNT)]
    constant = ir.Constant(make_vector_type(ir.FloatType()), indices)
    return FLOAT32_VECTOR(), lambda context, builder, signature, arguments: constant


def define_frexp(typing_context: TypingContext, vector: VectorType) -> TypedCall:
    """Define the split of positive float32 values into ``(mantissa, exponent)``, both as floats.

    This is `math.frexp`, except that the mantissa is in [sqrt(1/2), sqrt(2)), centered on 1.
    """

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        float_type = arguments[0].type
        bits = builder.bitcast(arguments[0], make_vector_type(INT32))
        min_mantissa_bits = emit_broadcast(builder, INT32(_SQRT_HALF_BIT_PATTERN))
        exponent_shift = emit_broadcast(builder, INT32(_FLOAT32_MANTISSA_BITS))
        exponent = builder.ashr(builder.sub(bits, min_mantissa_bits), exponent_shift)
        mantissa_bits = builder.sub(bits, builder.shl(exponent, exponent_shift))
        results = builder.bitcast(mantissa_bits, float_type), builder.sitofp(exponent, float_type)
        return context.make_tuple(builder, signature.return_type, results)

    return types.UniTuple(FLOAT32_VECTOR, 2)(vector), generate_code
