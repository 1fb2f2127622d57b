"""A small matrix product that stays in registers, on which all the fused twins are built.

Numba's vectoriser would keep the running sums in memory, so the loop is written as LLVM code.
"""

import ctypes
import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from xpml.ops.cpu.compiling import Array
from xpml.ops.cpu.vectors import (
    FEATURES,
    I32,
    LANES,
    REGISTER_BYTES,
    Definition,
    Vector,
    emit_call,
    emit_copies,
)

# A tile's row takes two registers, and four are left for the factors. AVX-512 has 32, AVX2 16.
HEIGHT = 12 if REGISTER_BYTES == 64 else 6
TILE = range(HEIGHT)
I64 = ir.IntType(64)
# With VNNI, one instruction multiplies and adds int16, which is as quick as two for bytes.
BYTE_PRODUCTS_PAY = REGISTER_BYTES >= 32 and not FEATURES & {"+avx512vnni", "+avxvnni"}


def aligned(shape: tuple[int, ...], dtype: Any) -> Array:
    """Zeros that start on a cache line, since a load across two lines costs double."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = bytearray(size + 64)
    return np.ndarray(
        shape, dtype, buffer, -ctypes.addressof(ctypes.c_char.from_buffer(buffer)) % 64
    )


def panels(rows: Array) -> Array:
    """Rows (n, depth) as right factors (n / LANES, depth, LANES), filled up with zeros."""
    n, depth = rows.shape
    whole = len(rows) // LANES
    packed = aligned((-(-n // LANES), depth, LANES), rows.dtype)
    packed[:whole] = rows[: whole * LANES].reshape(whole, LANES, depth).transpose(0, 2, 1)
    packed[whole:, :, : n % LANES] = rows[whole * LANES :].T
    return packed


@intrinsic
def multiply_tile(typing: Any, left: Any, right: Any, out: Any, steps: Any) -> Definition:
    """out = left[:, steps] @ right, for HEIGHT rows of `left`; `steps` may be None for all.

    A `left` in C order may have fewer, and its last then fills the rest of `out`. Any other must
    be the transpose of HEIGHT adjacent columns, which one pointer then serves.

    The rows of `right` and `out` are contiguous, and fill an even number of registers. An int32 is
    taken as two int16, whose products are added. An int64 is taken as eight uint8, and gives not a
    product but the sum of their absolute differences. Both have int32 results. A uint32, where
    BYTE_PRODUCTS_PAY, is four bytes: unsigned on the left, signed on the right. The products of the
    first two and of the last two go to two int16, which wrap around.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        a, b, c = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args[:3], values[:3], strict=True)
        )
        lanes = 8 * REGISTER_BYTES // left.dtype.bitwidth
        word, result = (ir.VectorType(context.get_data_type(x.dtype), lanes) for x in (left, out))
        height, depth = cgutils.unpack_tuple(builder, a.shape)
        listed = None
        if steps != types.none:
            listed = context.make_array(steps)(context, builder, values[3])
            depth = listed.nitems
        accumulate = _accumulate_bytes if left.dtype == types.uint32 else _accumulate
        last = builder.sub(height, I64(1))
        rows = [I64(i) for i in TILE]
        if left.layout == "C":
            rows = [builder.select(builder.icmp_signed("<", i, last), i, last) for i in rows]

        def entry(array: Any, row: Any, column: Any, kind: Any) -> Any:
            down, along = cgutils.unpack_tuple(builder, array.strides)
            item = I64((out if array is c else left).dtype.bitwidth // 8)
            down, along = (item, along) if array is a and left.layout != "C" else (down, item)
            offset = builder.add(builder.mul(row, down), builder.mul(column, along))
            start = builder.bitcast(array.data, ir.IntType(8).as_pointer())
            return builder.bitcast(builder.gep(start, [offset]), kind.as_pointer())

        width = builder.extract_value(b.shape, 1)
        with cgutils.for_range_slice(builder, I64(0), width, I64(2 * lanes)) as (first, _):
            halves = first, builder.add(first, I64(lanes))
            sums = [[cgutils.alloca_once_value(builder, word(None)) for _ in halves] for _ in TILE]
            with cgutils.for_range(builder, depth) as step:
                ys = [builder.load(entry(b, step.index, at, word), align=1) for at in halves]
                column = step.index
                if listed is not None:
                    column = builder.load(builder.gep(listed.data, [column]))
                for row, pair in zip(rows, sums, strict=True):
                    x = builder.load(entry(a, row, column, word.element))
                    x = emit_copies(builder, x, lanes)
                    for y, total in zip(ys, pair, strict=True):
                        new = accumulate(builder, builder.load(total), x, y)
                        builder.store(_in_order(builder, new), total)
                body = builder.block
            _forbid_unrolling(body.terminator)
            for i, pair in enumerate(sums):
                for at, total in zip(halves, pair, strict=True):
                    value = builder.trunc(builder.load(total), result)
                    builder.store(value, entry(c, I64(i), at, result), align=1)

    return types.void(left, right, out, steps), emit


@intrinsic
def add_products(typing: Any, sums: Vector, x: Vector, y: Vector) -> Definition:
    """To each int32 of a register, add two products: of bytes or int16 in x, and int16 in y."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        widen = builder.sext if x.dtype.signed else builder.zext
        wide = values[1] if x.dtype == y.dtype else widen(values[1], values[2].type)
        return _accumulate(builder, values[0], wide, values[2])

    return sums(sums, x, y), emit


@intrinsic
def add_halves(typing: Any, x: Vector, y: Vector) -> Definition:
    """Add words of two int16, which wrap around. Then add each word's two halves, in int32."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word = values[0].type
        halves = ir.VectorType(ir.IntType(16), 2 * word.count)
        sums = builder.add(*(builder.bitcast(value, halves) for value in values))
        sums = builder.bitcast(sums, word)
        width = word([16] * word.count)
        return builder.add(builder.ashr(builder.shl(sums, width), width), builder.ashr(sums, width))

    return Vector(types.int32, x.lanes)(x, y), emit


def _in_order(builder: Any, value: Any) -> Any:
    """The value, finished before the next load. LLVM might load all factors first, and spill."""
    if REGISTER_BYTES < 32:
        return value
    return builder.asm(
        ir.FunctionType(value.type, [value.type]), "", "=v,0,~{memory}", [value], True
    )


def _forbid_unrolling(branch: Any) -> None:
    """Unrolled, the loop would need more registers than there are, and take longer to compile."""
    module = branch.module
    hint = module.add_metadata(["llvm.loop.unroll.disable"])
    loop = ir.MDValue(module, [], name=str(len(module.metadata)))
    loop.operands = loop, hint
    branch.set_metadata("llvm.loop", loop)


# The CPU's own instructions for the integer steps, by the size of a register.
_PAIRS = {32: "llvm.x86.avx2.pmadd.wd", 64: "llvm.x86.avx512.pmaddw.d.512"}.get(REGISTER_BYTES)
_BYTES = {32: "llvm.x86.avx2.psad.bw", 64: "llvm.x86.avx512.psad.bw.512"}.get(REGISTER_BYTES)
_BYTE_PAIRS = {32: "llvm.x86.avx2.pmadd.ub.sw", 64: "llvm.x86.avx512.pmaddubs.w.512"}


def _accumulate_bytes(builder: Any, total: Any, x: Any, y: Any) -> Any:
    word = total.type
    halves = ir.VectorType(ir.IntType(16), 2 * word.count)
    factors = (builder.bitcast(z, ir.VectorType(ir.IntType(8), 4 * word.count)) for z in (x, y))
    products = emit_call(builder, _BYTE_PAIRS[REGISTER_BYTES], halves, *factors)
    return builder.bitcast(builder.add(builder.bitcast(total, halves), products), word)


def _accumulate(builder: Any, total: Any, x: Any, y: Any) -> Any:
    word = total.type
    if not isinstance(word.element, ir.IntType):
        return emit_call(builder, "llvm.fmuladd.{}", word, x, y, total)
    instruction, count = (_PAIRS, 2) if word.element == I32 else (_BYTES, 8)
    narrow = ir.VectorType(ir.IntType(word.element.width // count), count * word.count)
    x = builder.bitcast(x, narrow)
    y = builder.bitcast(y, narrow)
    if instruction:
        # With AVX-512's VNNI, LLVM makes one instruction of the two.
        return builder.add(total, emit_call(builder, instruction, word, x, y))
    wide = ir.VectorType(word.element, narrow.count)
    if count == 2:
        terms = builder.mul(builder.sext(x, wide), builder.sext(y, wide))
    else:
        less = builder.icmp_unsigned("<", x, y)
        terms = builder.zext(builder.select(less, builder.sub(y, x), builder.sub(x, y)), wide)
    for part in range(count):
        mask = ir.VectorType(I32, word.count)([*range(part, narrow.count, count)])
        total = builder.add(total, builder.shuffle_vector(terms, terms, mask))
    return total
