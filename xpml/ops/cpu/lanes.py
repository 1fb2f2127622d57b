"""Panels of shifted and scaled rows in float32, in which each lane of a vector is one row.

A panel has shape (columns, LANES). Arithmetic on its vectors serves LANES rows at once, however few
the columns are, and no sum runs across lanes.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from xpml import ops
from xpml.backend import DType
from xpml.ops.augmented import CLAMP
from xpml.ops.cpu.compiling import Array, compiled, frozen, helper
from xpml.ops.cpu.vectors import (
    I32,
    LANES,
    Definition,
    Vector,
    copies,
    emit_call,
    emit_copies,
    load,
    prefetch,
    store,
)

STRIP = 8  # columns that are converted and transposed together
WIDE = 128  # of longer rows, the next panel's would leave the nearest cache before their turn
STRIPS_AHEAD = 4  # that are prefetched in such a row
FLOAT32_SCALES = 2.0**-60, 2.0**60  # within these, the scale neither overflows nor underflows
ALL_ROWS = np.empty(0, np.int64)  # in place of None, which would have a loop compiled again
TILES_PER_TASK = 2  # with fewer, threads spend their time being handed work


def _pointer(context: Any, builder: Any, array: Any, value: Any, offset: Any, kind: Any) -> Any:
    data = context.make_array(array)(context, builder, value).data
    return builder.bitcast(builder.gep(data, [offset]), kind.as_pointer())


@intrinsic(prefer_literal=True)
def load_some(typing: Any, array: Any, offset: Any, count: Any, lanes: Any) -> Definition:
    """`load` that reads at most `count` entries, and has zeros in the other lanes."""
    result = Vector(array.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = context.get_value_type(result)
        pointer = _pointer(context, builder, array, values[0], values[1], kind)
        is_whole = builder.icmp_signed(">=", values[2], values[2].type(result.lanes))
        with builder.if_else(is_whole) as (if_whole, otherwise):
            with if_whole:
                whole = builder.load(pointer, align=1), builder.block
            with otherwise:
                numbers = ir.VectorType(I32, result.lanes)([*range(result.lanes)])
                limits = emit_copies(builder, builder.trunc(values[2], I32), result.lanes)
                mask = builder.icmp_signed("<", numbers, limits)
                name = f"llvm.masked.load.v{result.lanes}{kind.element.intrinsic_name}.p0"
                parameters = [pointer.type, I32, mask.type, kind]
                function = builder.module.declare_intrinsic(
                    name, fnty=ir.FunctionType(kind, parameters)
                )
                part = builder.call(function, [pointer, I32(1), mask, kind(None)]), builder.block
        merged = builder.phi(kind)
        merged.add_incoming(*whole)
        merged.add_incoming(*part)
        return merged

    return result(array, types.intp, types.intp, lanes), emit


@intrinsic
def resize(typing: Any, x: Vector, to: Any) -> Definition:
    """Floats as floats of another size, or integers as wider ones."""
    result = Vector(to.dtype, x.lanes)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = context.get_value_type(result)
        if isinstance(x.dtype, types.Integer):
            return builder.sext(values[0], kind)
        cast = builder.fpext if x.dtype.bitwidth < result.dtype.bitwidth else builder.fptrunc
        return cast(values[0], kind)

    return result(x, to), emit


@intrinsic
def square_root(typing: Any, x: Vector) -> Definition:
    """Of each lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit_call(builder, "llvm.sqrt.{}", values[0].type, values[0])

    return x(x), emit


@intrinsic
def _transpose_strip(typing: Any, panel: Any, offset: Any) -> Definition:
    """From (LANES, STRIP) to (STRIP, LANES), in place and in registers.

    Each round parts the even entries from the odd ones, which moves one bit of a column's number.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        lanes = LANES // 2  # in one register
        kind = ir.VectorType(ir.FloatType(), lanes)
        first = _pointer(context, builder, panel, values[0], values[1], kind)
        places = [builder.gep(first, [I32(i)]) for i in range(2 * STRIP)]
        registers = [builder.load(place, align=1) for place in places]
        masks = [ir.VectorType(I32, lanes)([*range(at, 2 * lanes, 2)]) for at in (0, 1)]
        for _ in range(STRIP.bit_length() - 1):
            pairs = list(zip(registers[::2], registers[1::2], strict=True))
            registers = [builder.shuffle_vector(*pair, mask) for mask in masks for pair in pairs]
        for register, place in zip(registers, places, strict=True):
            builder.store(register, place, align=1)

    return types.void(panel, types.intp), emit


def panel_depth(d: int) -> int:
    """The columns of a panel for rows of d, which come in whole strips."""
    return d + -d % STRIP


@helper("contract")
def fill_panel(
    X: Array, rows: Array, start: int, stop: int,
    shift: Array, scale: float, limit: float, offsets: Array, panel: Array,
) -> Any:  # fmt: skip
    """With (x - shift) scale for X[rows[start:stop]], in the shift's type and clamped to the limit.

    It gives their squared norms. The last row fills any lanes that are left. `offsets` is a
    scratch buffer from `new_offsets`.
    """
    d = len(shift)
    for i in range(2 * LANES):  # where the rows of this panel start in X, and those of the next
        place = start + i if start + i < stop else stop - 1
        offsets[i] = (rows[np.uint64(place)] if len(rows) else place) * d
    upcoming, further = (0, STRIPS_AHEAD * STRIP) if d > WIDE else (LANES, 0)

    norms = copies(np.float32(0), LANES)
    for first in range(0, d, STRIP):
        origin = load_some(shift, first, d - first, STRIP)
        for i in range(LANES):
            prefetch(X, offsets[np.uint64(upcoming + i)] + (first + further))
            x = resize(load_some(X, offsets[i] + first, d - first, STRIP), shift.dtype)
            store(panel, first * LANES + i * STRIP, resize((x - origin) * scale, np.float32))
        _transpose_strip(panel, first * LANES)
        for j in range(first, first + STRIP if first + STRIP < d else d):
            column = min(max(load(panel, j * LANES, LANES), -limit), limit)
            store(panel, j * LANES, column)
            norms = norms + column * column
    return norms


def new_offsets() -> Array:
    """The scratch buffer of `fill_panel`."""
    return np.empty(2 * LANES, np.int64)


def shift_for(dtype: DType, shift: Array, scale: float) -> Array:
    """The shift for `fill_panel`: in the rows' type where that rounds their differences alike."""
    if dtype == np.float32 and FLOAT32_SCALES[0] < scale < FLOAT32_SCALES[1]:
        narrow = shift.astype(np.float32)
        if np.array_equal(narrow, shift):
            return frozen(narrow)
    return frozen(shift)


def panels_per_task(d: int) -> int:
    """For a pass that does a few operations with each entry."""
    return max(1, TILES_PER_TASK * ops.tile_rows(panel_depth(d)) // LANES)


def as_panels(X: Array, shift: Array, scale: float) -> tuple[Array, Array]:
    """All `frozen` rows, clamped to CLAMP, and their squared norms."""
    n, d = X.shape
    count = -(-n // LANES)
    size = count * panel_depth(d) * LANES
    buffer = np.empty(size + LANES, np.float32)  # `aligned` would clear it
    skipped = -buffer.__array_interface__["data"][0] // 4 % LANES
    panels = buffer[skipped : skipped + size].reshape(count, -1, LANES)
    norms = np.empty(count * LANES, np.float32)
    shift = shift_for(X.dtype, shift, scale)

    def fill(span: slice) -> None:
        _fill_panels(
            X, ALL_ROWS, shift, float(scale), span.start, span.stop, new_offsets(), panels, norms
        )

    list(ops.parallel_map(fill, ops.spans(count, panels_per_task(d))))
    return panels, norms[:n]


@compiled()
def _fill_panels(
    X: Array, rows: Array, shift: Array, scale: float,
    first: int, stop: int, offsets: Array, panels: Array, norms: Array,
) -> None:  # fmt: skip
    for number in range(first, stop):
        start = number * LANES
        panel = panels[number]
        store(norms, start, fill_panel(X, rows, start, len(X), shift, scale, CLAMP, offsets, panel))
