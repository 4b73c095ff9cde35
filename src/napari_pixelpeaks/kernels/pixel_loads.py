"""Load raw pixels of any dtype into SIMD vectors, a group of four channels at a time.

Kernels read raw pixels without a copy, as a (C, Y, X) view of one of three memory layouts:

Planar
    The pixels of a row are contiguous within each channel.
Packed triples
    Exactly three channels are interleaved with no gap between pixels, as in RGB.
Interleaved
    Four or more channels are contiguous within each pixel, and the pixel stride is arbitrary.

`to_loadable_layout` copies any other layout. The layout is detected from the strides at run time,
so a kernel is compiled once per dtype.

Raw rows have no padding, so they must be at least `LANE_COUNT` wide, and a kernel loads the last
vector of a row at ``width - LANE_COUNT``, overlapping the previous one. Likewise the last channel
group overlaps the previous one; see `make_channel_groups`.
"""

from collections.abc import Callable

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context as TypingContext
from numba.core.typing import Signature
from numba.extending import intrinsic
from numpy.typing import DTypeLike

from napari_pixelpeaks.kernels import codegen
from napari_pixelpeaks.kernels.codegen import (
    CACHE_LINE_BYTES,
    INT32,
    LANE_COUNT,
    TypedCall,
    Values,
    make_vector_type,
)
from napari_pixelpeaks.kernels.simd import Index, Vector

CHANNEL_GROUP_SIZE = 4

type ChannelGroup[T] = tuple[T, T, T, T]
"""One value for each channel of a group."""

# By `dtype.char`: bool, float16 and long double.
_SUBSTITUTE_DTYPES = {"?": np.uint8, "e": np.float32, "g": np.float64}

# The arguments of `llvm.prefetch` after the address: for reading, moderate locality, data cache.
_PREFETCH_OPTIONS = (INT32(0), INT32(2), INT32(1))


def to_native_dtype(values: np.ndarray) -> np.ndarray:
    """Convert ``values`` to a dtype and byte order that kernels support, copying only if needed."""
    dtype = _SUBSTITUTE_DTYPES.get(values.dtype.char, values.dtype.newbyteorder("="))
    return values.astype(dtype, copy=False)


def to_loadable_layout(pixels: np.ndarray) -> np.ndarray:
    """Return (C, Y, X) ``pixels`` as `load_channel_group` needs them, copying only if needed."""
    pixels = to_native_dtype(pixels)
    channel_stride, _, pixel_stride = pixels.strides
    item_bytes = pixels.itemsize
    has_adjacent_channels = channel_stride == item_bytes
    is_planar = pixel_stride == item_bytes
    is_packed = has_adjacent_channels and len(pixels) == 3 and pixel_stride == 3 * item_bytes
    is_interleaved = has_adjacent_channels and len(pixels) >= CHANNEL_GROUP_SIZE
    return pixels if is_planar or is_packed or is_interleaved else np.ascontiguousarray(pixels)


def make_channel_groups(channel_count: int) -> np.ndarray:
    """Return the (group_count, 4) channel indices of groups that cover every channel.

    No index is out of range: 6 channels give ``[[0, 1, 2, 3], [2, 3, 4, 5]]``, and 2 channels give
    ``[[0, 1, 1, 1]]``.
    """
    last_start = max(0, channel_count - CHANNEL_GROUP_SIZE)
    starts = np.minimum(np.arange(0, channel_count, CHANNEL_GROUP_SIZE), last_start)
    return np.minimum(starts[:, None] + np.arange(CHANNEL_GROUP_SIZE), channel_count - 1)


def make_strided_array_type(dtype: DTypeLike, ndim: int) -> types.Array:
    """Return the numba type of a read-only array with arbitrary strides.

    In a kernel's signature, it avoids a separate compilation for each memory order and
    writability of the same data.
    """
    return types.Array(numba.from_dtype(np.dtype(dtype)), ndim, "A", readonly=True)


def _define_group_load(
    typing_context: TypingContext,
    pixels: types.Array,
    index: types.BaseTuple,
    scales: types.UniTuple,
    shifts: types.UniTuple,
    limit: types.Float,
) -> TypedCall:
    """Define `load_channel_group`, as a run-time branch to the code for each memory layout."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        array, pointer = codegen.emit_element_pointer(context, builder, signature, arguments)
        element_type = context.get_data_type(pixels.dtype)
        channel_count = cgutils.unpack_tuple(builder, array.shape)[0]
        channel_stride, _, pixel_stride = cgutils.unpack_tuple(builder, array.strides)
        scale_values = cgutils.unpack_tuple(builder, arguments[2])
        shift_values = cgutils.unpack_tuple(builder, arguments[3])
        limit_value = arguments[4]
        # Every branch writes its results to these stack slots, which LLVM promotes to registers.
        slots = [
            cgutils.alloca_once(builder, make_vector_type(ir.FloatType())) for _ in scale_values
        ]

        def emit_results(raw_vectors: Values) -> None:
            channels = zip(raw_vectors, scale_values, shift_values, slots, strict=True)
            for raw_vector, scale, shift, slot in channels:
                scaled = _emit_scaling(builder, raw_vector, pixels.dtype, scale, shift, limit_value)
                builder.store(scaled, slot)

        is_planar = builder.icmp_signed("==", pixel_stride, array.itemsize)
        with builder.if_else(is_planar) as (planar_branch, other_branch):
            with planar_branch:
                emit_results(
                    _emit_planar_load(builder, pointer, element_type, channel_stride, channel_count)
                )
            with other_branch:
                is_packed = builder.icmp_signed("==", channel_count, channel_count.type(3))
                with builder.if_else(is_packed) as (packed_branch, interleaved_branch):
                    with packed_branch:
                        emit_results(_emit_packed_load(builder, pointer, element_type))
                    with interleaved_branch:
                        bit_count = pixels.dtype.bitwidth
                        emit_results(
                            _emit_interleaved_load(
                                builder, pointer, element_type, pixel_stride, bit_count
                            )
                        )
        results = [builder.load(slot) for slot in slots]
        return context.make_tuple(builder, signature.return_type, results)

    result_type = types.UniTuple(codegen.FLOAT32_VECTOR, CHANNEL_GROUP_SIZE)
    return result_type(pixels, index, scales, shifts, types.float32), generate_code


load_channel_group: Callable[
    [
        np.ndarray,
        Index,
        ChannelGroup[float | np.floating],
        ChannelGroup[float | np.floating],
        float,
    ],
    ChannelGroup[Vector],
] = intrinsic(_define_group_load)
"""``load_channel_group(pixels, (c, y, x), scales, shifts, limit)`` loads four channels in a kernel.

``c`` is the first channel of a row of `make_channel_groups`. Each result is a float32 vector of
``value * scale + shift`` for the pixels from ``x`` on. ``scales`` and ``shifts`` must have the
dtype ``np.result_type(pixels, np.float32)``. For dtypes wider than 16 bits, results are clipped to
``[-limit, limit]`` and NaN becomes ``-limit``.
"""


def _define_group_prefetch(
    typing_context: TypingContext, pixels: types.Array, index: types.BaseTuple
) -> TypedCall:
    """Define `prefetch_channel_group`.

    It fetches four spans of `LANE_COUNT` elements. With planar pixels, these are the group's
    channels. Otherwise all channels of the pixels form one range of memory, which is divided into
    consecutive spans, one per channel, so that the groups together cover it.
    """
    span_bytes = LANE_COUNT * pixels.dtype.bitwidth // 8

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> None:
        array, pointer = codegen.emit_element_pointer(context, builder, signature, arguments)
        channel_stride, _, pixel_stride = cgutils.unpack_tuple(builder, array.strides)
        is_planar = builder.icmp_signed("==", pixel_stride, array.itemsize)
        span_stride = builder.select(is_planar, channel_stride, channel_stride.type(span_bytes))
        first_channel = builder.extract_value(arguments[1], 0)
        span_offset = builder.mul(first_channel, builder.sub(span_stride, channel_stride))
        span_start = cgutils.pointer_add(builder, pointer, span_offset)
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, INT32, INT32, INT32])
        prefetch = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        for _ in range(CHANNEL_GROUP_SIZE):
            for line_offset in range(0, span_bytes, CACHE_LINE_BYTES):
                address = cgutils.pointer_add(builder, span_start, line_offset, cgutils.voidptr_t)
                builder.call(prefetch, [address, *_PREFETCH_OPTIONS])
            span_start = cgutils.pointer_add(builder, span_start, span_stride)

    return types.void(pixels, index), generate_code


prefetch_channel_group: Callable[[np.ndarray, Index], None] = intrinsic(_define_group_prefetch)
"""``prefetch_channel_group(pixels, (c, y, x))`` warms the CPU cache for a later group load.

The index may be out of bounds, as a prefetch never faults.
"""


def _emit_planar_load(
    builder: ir.IRBuilder,
    pointer: ir.Value,
    element_type: ir.Type,
    channel_stride: ir.Value,
    channel_count: ir.Value,
) -> Values:
    """Load one vector from each of four planes, repeating the last if there are fewer."""
    pointers = [pointer]
    for channel in range(1, CHANNEL_GROUP_SIZE):
        has_channel = builder.icmp_signed(">", channel_count, channel_count.type(channel))
        offset = builder.select(has_channel, channel_stride, channel_stride.type(0))
        pointers.append(cgutils.pointer_add(builder, pointers[-1], offset))
    return [codegen.emit_vector_load(builder, start, element_type) for start in pointers]


def _emit_packed_load(builder: ir.IRBuilder, pointer: ir.Value, element_type: ir.Type) -> Values:
    """Load packed triples at once and deinterleave them. The fourth vector repeats the third."""
    element_count = 3 * LANE_COUNT
    triples = codegen.emit_vector_load(builder, pointer, element_type, element_count)
    vectors = [
        codegen.emit_shuffle(builder, range(channel, element_count, 3), triples)
        for channel in range(3)
    ]
    return [*vectors, vectors[-1]]


def _emit_interleaved_load(
    builder: ir.IRBuilder,
    pointer: ir.Value,
    element_type: ir.Type,
    pixel_stride: ir.Value,
    element_bits: int,
) -> Values:
    """Gather four adjacent channels as words of up to 64 bits, and unpack them with vector shifts.

    This takes fewer scalar loads than gathering each channel. It assumes little-endian words.
    """
    group_bits = CHANNEL_GROUP_SIZE * element_bits
    word_bits = min(group_bits, 64)
    bit_field_type = make_vector_type(ir.IntType(element_bits))
    bit_fields = []
    for bit_offset in range(0, group_bits, word_bits):
        start = cgutils.pointer_add(builder, pointer, bit_offset // 8)
        word_vectors = [_emit_gather(builder, start, pixel_stride, ir.IntType(word_bits))]
        if word_bits > max(element_bits, 32):
            # Split 64-bit words into low and high halves, so that the shifts are 32 bits wide.
            halves = builder.bitcast(word_vectors[0], ir.VectorType(INT32, 2 * LANE_COUNT))
            word_vectors = [
                codegen.emit_shuffle(builder, range(half, 2 * LANE_COUNT, 2), halves)
                for half in range(2)
            ]
        for words in word_vectors:
            for shift in range(0, words.type.element.width, element_bits):
                shifted = builder.lshr(words, ir.Constant(words.type, [shift] * LANE_COUNT))
                bit_fields.append(builder.trunc(shifted, bit_field_type))
    return [builder.bitcast(bits, make_vector_type(element_type)) for bits in bit_fields]


def _emit_gather(
    builder: ir.IRBuilder, pointer: ir.Value, stride: ir.Value, element_type: ir.Type
) -> ir.Value:
    """Load a vector whose lanes are ``stride`` bytes apart, with one scalar load per lane."""
    vector = ir.Constant(make_vector_type(element_type), ir.Undefined)
    for lane in range(LANE_COUNT):
        address = cgutils.pointer_add(builder, pointer, builder.mul(stride, stride.type(lane)))
        element_pointer = builder.bitcast(address, element_type.as_pointer())
        element = builder.load(element_pointer, align=1, typ=element_type)
        vector = builder.insert_element(vector, element, INT32(lane))
    return vector


def _emit_scaling(
    builder: ir.IRBuilder,
    vector: ir.Value,
    dtype: types.Number,
    scale: ir.Value,
    shift: ir.Value,
    limit: ir.Value,
) -> ir.Value:
    """Compute ``vector * scale + shift`` in the precision of ``scale``, and round it to float32.

    Clip the result to ``[-limit, limit]`` if ``dtype`` is wider than 16 bits.
    """
    if isinstance(dtype, types.Integer):
        convert_to_float = builder.sitofp if dtype.signed else builder.uitofp
        vector = convert_to_float(vector, make_vector_type(scale.type))
    scales = codegen.emit_broadcast(builder, scale)
    shifts = codegen.emit_broadcast(builder, shift)
    scaled = codegen.emit_llvm_call("fmuladd", builder, vector, scales, shifts)
    scaled = builder.fptrunc(scaled, make_vector_type(ir.FloatType()))
    if dtype.bitwidth > 16:
        for comparison, bound in ((">", builder.fneg(limit)), ("<", limit)):
            bounds = codegen.emit_broadcast(builder, bound)
            scaled = codegen.emit_extremum(comparison, builder, scaled, bounds)
    return scaled
