"""Twins of `xpml.ops.kernels` for the RBF kernel, which exponentiate each tile as it is made."""

import math

import numpy as np

from xpml import ops
from xpml.ops.cpu.compiling import Array, compiled, frozen, helper
from xpml.ops.cpu.tiles import HEIGHT, aligned, multiply_tile
from xpml.ops.cpu.vectors import (
    LANES,
    load,
    nearest_whole,
    polynomial,
    store,
    times_power_of_two,
    total,
)
from xpml.ops.kernels import LOWEST_EXPONENT, KernelForm
from xpml.ops.registry import decline

# exp(x) = 2^n exp(r) with |r| <= ln(2)/2, where 8 Taylor terms reach float32's precision, and 14
# float64's. The highest power comes first.
_TERMS_64 = tuple(1 / math.factorial(power) for power in range(13, -1, -1))
_TERMS_32 = _TERMS_64[-8:]
# ln(2) in two parts, the first so short that its product with n is exact.
_LN2_HIGH, _LN2_LOW = 0.693359375, -2.1219444005469058277e-4
_LOG2_E = 1 / math.log(2)
FUSE = ("contract", "nnan", "nsz")  # reordering would undo the two parts of ln(2)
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


@ops.kernel_times.twin("cpu")
def kernel_times(A: Array, B: Array, weights: Array, form: KernelForm) -> Array:
    """No kernel value ever leaves the nearest cache."""
    (batch, m, width), (_, c, outputs) = A.shape, weights.shape
    if form.name != "rbf":
        decline()
    out = np.zeros((batch, m, outputs))
    # Sums in the kernel's precision run over no more columns than the definition's do.
    strip = LANES * max(1, min(STRIP_BYTES // (width * A.itemsize), 1024) // LANES)
    shapes = (width, strip), (outputs, strip), (HEIGHT, strip)
    room = [aligned(shape, A.dtype) for shape in shapes]
    for start in range(0, c, 16 * strip):
        ops.stop_if_cancelled()
        some = (frozen(a[:, start : start + 16 * strip]) for a in (B, weights))
        _times(
            frozen(A), *some, -float(form.gamma), room[0].reshape(-1, width, LANES), *room[1:], out
        )
    return out


@compiled(*FUSE)
def _times(
    A: Array, B: Array, weights: Array, factor: float,
    packed: Array, vectors: Array, values: Array, out: Array,
) -> None:  # fmt: skip
    strip, narrow = values.shape[1], np.finfo(A.dtype).bits == 32
    for b in range(len(A)):
        for start in range(0, B.shape[1], strip):
            count = min(strip, B.shape[1] - start)
            padded = count + -count % LANES
            for i in range(padded):
                column = start + min(i, count - 1)
                for j in range(B.shape[2]):
                    packed[i // LANES, j, i % LANES] = B[b, column, j]
                for t in range(len(vectors)):
                    vectors[t, i] = weights[b, column, t] if i < count else 0
            for first in range(0, A.shape[1], HEIGHT):
                rows = A[b, first : first + HEIGHT]
                for at in range(0, padded, LANES):
                    multiply_tile(rows, packed[at // LANES], values[:, at:])
                for i in range(len(rows)):
                    row, sums = values[i], load(vectors, 0, LANES) * 0.0
                    for at in range(0, padded, LANES):
                        value = _rbf(load(row, at, LANES), factor, narrow)
                        sums = sums + value * load(vectors, at, LANES)
                        store(row, at, value)
                    out[b, first + i, 0] += total(sums)
                    for t in range(1, len(vectors)):
                        sums = load(row, 0, LANES) * load(vectors[t], 0, LANES)
                        for at in range(LANES, padded, LANES):
                            sums = sums + load(row, at, LANES) * load(vectors[t], at, LANES)
                        out[b, first + i, t] += total(sums)
