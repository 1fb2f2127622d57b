"""Twins of `xpml.ops.kernels` for the RBF kernel, which exponentiate each tile as it is made."""

import math

import numpy as np

from xpml import ops
from xpml.ops.cpu.compiling import Array, compiled, frozen, helper
from xpml.ops.cpu.tiles import HEIGHT, aligned, multiply_tile
from xpml.ops.cpu.vectors import (
    LANES,
    bits,
    load,
    nearest_whole,
    polynomial,
    store,
    times_power_of_two,
    total,
)
from xpml.ops.kernels import LOWEST_EXPONENT, KernelForm
from xpml.ops.runtime.registry import decline

# exp(x) = 2^n exp(r) with |r| <= ln(2)/2, where 8 Taylor terms reach float32's precision, and 14
# float64's. The highest power comes first.
_TERMS_64 = tuple(1 / math.factorial(power) for power in range(13, -1, -1))
_TERMS_32 = _TERMS_64[-8:]
# ln(2) in two parts, the first so short that its product with n is exact.
_LN2_HIGH, _LN2_LOW = 0.693359375, -2.1219444005469058277e-4
_LOG2_E = 1 / math.log(2)
FUSE = ("contract", "nnan", "nsz")  # reordering would undo the two parts of ln(2)
CALL_STRIPS = 16  # in one compiled call, which Ctrl-C cannot interrupt
STRIP_BYTES = 2**17  # of packed columns, which stay in the cache while all the rows pass


@helper(*FUSE)
def _rbf(squares: Array, factor: Array, narrow: bool) -> Array:
    x = max(min(squares * factor, 0.0), LOWEST_EXPONENT)
    n = nearest_whole(x * _LOG2_E)
    r = (x - n * _LN2_HIGH) - n * _LN2_LOW
    series = polynomial(r, _TERMS_32) if narrow else polynomial(r, _TERMS_64)
    return times_power_of_two(series, n)


@ops.kernel_values.twin("cpu")
def kernel_values(products: Array, form: KernelForm) -> Array:
    """In place, in one pass."""
    if form.name != "rbf":
        decline()
    values = np.ascontiguousarray(products)
    _exponentiate(values.reshape(-1), -float(form.gamma), np.zeros(LANES, values.dtype))
    return values


@compiled(*FUSE)
def _exponentiate(values: Array, factor: float, rest: Array) -> None:
    whole, narrow = len(values) - len(values) % LANES, np.finfo(values.dtype).bits == 32
    for i in range(whole, len(values)):
        rest[i - whole] = values[i]
    for at in range(0, whole, LANES):
        store(values, at, _rbf(load(values, at, LANES), factor, narrow))
    store(rest, 0, _rbf(load(rest, 0, LANES), factor, narrow))
    for i in range(whole, len(values)):
        values[i] = rest[i - whole]


@ops.kernel_tile.twin("cpu")
def kernel_tile(A: Array, B: Array, form: KernelForm) -> Array:
    """Each value is stored once, when it is finished."""
    if form.name != "rbf":
        decline()
    out = np.empty((*A.shape[:2], B.shape[1]), A.dtype)
    _run(A, B, np.empty((*B.shape[:2], 0), A.dtype), form, np.empty((0, 0, 0)), out)
    return out


@ops.kernel_times.twin("cpu")
def kernel_times(A: Array, B: Array, weights: Array, form: KernelForm) -> Array:
    """No kernel value ever leaves the nearest cache."""
    if form.name != "rbf":
        decline()
    sums = np.zeros((*A.shape[:2], weights.shape[2]))
    _run(A, B, weights, form, sums, np.empty((0, 0, 0), A.dtype))
    return sums


def _run(A: Array, B: Array, weights: Array, form: KernelForm, sums: Array, out: Array) -> None:
    width, outputs = A.shape[2], weights.shape[2]
    # Sums in the kernel's precision run over no more columns than the definition's do.
    count = max(1, min(STRIP_BYTES // (width * A.itemsize), 1024, B.shape[1] + LANES - 1) // LANES)
    shapes = (count, width, LANES), (outputs, count * LANES), (HEIGHT, count * LANES)
    room = *(aligned(shape, A.dtype) for shape in shapes), np.empty((count, width + 1), np.int64)
    arrays = *map(frozen, (A, B, weights)), sums, out
    for span in ops.spans(B.shape[1], CALL_STRIPS * count * LANES):
        ops.stop_if_cancelled()
        _strips(*arrays, span.start, span.stop, -float(form.gamma), *room)


@compiled(*FUSE)
def _strips(
    A: Array, B: Array, weights: Array, sums: Array, out: Array, begin: int, end: int,
    factor: float, packed: Array, vectors: Array, values: Array, steps: Array,
) -> None:  # fmt: skip
    """Add the values for B's rows from `begin` to `end` into `sums`, or store them in `out`.

    A panel's row of `steps` lists the columns that it holds, and ends with their number.
    """
    strip, narrow = values.shape[1], np.finfo(A.dtype).bits == 32
    for b in range(len(A)):
        for start in range(begin, end, strip):
            count = min(strip, end - start)
            padded = count + -count % LANES
            for panel in range(padded // LANES):
                some = B[b, start + panel * LANES : min(start + (panel + 1) * LANES, end)]
                steps[panel, -1] = _pack(some, packed[panel], steps[panel])
            for t in range(len(vectors)):
                for i in range(padded):
                    vectors[t, i] = weights[b, start + i, t] if i < count else 0
            for first in range(0, A.shape[1], HEIGHT):
                rows = A[b, first : first + HEIGHT]
                for panel in range(padded // LANES):
                    held = steps[panel, : steps[panel, -1]]
                    multiply_tile(rows, packed[panel], values[:, panel * LANES :], held)
                for i in range(len(rows)):
                    row = values[i]
                    for at in range(0, padded, LANES):
                        store(row, at, _rbf(load(row, at, LANES), factor, narrow))
                    if len(out):
                        stored = out[b, first + i, start:]
                        for at in range(count):
                            stored[at] = row[at]
                    for t in range(len(vectors)):
                        terms = load(row, 0, LANES) * load(vectors[t], 0, LANES)
                        for at in range(LANES, padded, LANES):
                            terms = terms + load(row, at, LANES) * load(vectors[t], at, LANES)
                        sums[b, first + i, t] += total(terms)


@helper(*FUSE)
def _pack(rows: Array, panel: Array, steps: Array) -> int:
    """Up to LANES rows along the lanes, without the columns in which all of them are zero.

    In images and one-hot data, that is about half. Returns how many columns are left.
    """
    for i in range(LANES):
        row = rows[min(i, len(rows) - 1)]
        for j in range(len(row)):
            panel[j, i] = row[j]
    held = 0
    for j in range(len(panel)):
        column = load(panel, j * LANES, LANES)
        store(panel, held * LANES, column)
        steps[held] = j
        held += bits(column != 0) != 0
    return held
