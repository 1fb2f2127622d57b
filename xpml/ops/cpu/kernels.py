"""Twins of `xpml.ops.kernels` for the RBF kernel, which exponentiate each tile as it is made."""

import math
from typing import TypeAlias

import numpy as np

from xpml import ops
from xpml.ops.cpu.compiling import Array, compiled, helper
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
from xpml.ops.kernels import MIN_EXPONENT, KernelForm
from xpml.ops.runtime.registry import decline

# exp(x) = 2^n exp(r) with |r| <= ln(2)/2, where 8 Taylor terms reach float32's precision, and 14
# float64's. The highest power comes first.
_TERMS_64 = tuple(1 / math.factorial(power) for power in range(13, -1, -1))
_TERMS = {4: _TERMS_64[-8:], 8: _TERMS_64}  # by the bytes of a number
Terms: TypeAlias = tuple[float, ...]
# ln(2) in two parts, the first so short that its product with n is exact.
_LN2_HIGH = 0.693359375
_LN2_LOW = -2.1219444005469058277e-4
_LOG2_E = 1 / math.log(2)
FUSE = ("contract", "nnan", "nsz")  # reordering would undo the two parts of ln(2)
MAX_STRIPS_PER_CALL = 16  # in one compiled call, which Ctrl-C cannot interrupt
STRIP_BYTES = 2**17  # of packed columns, which stay in the cache while all the rows pass
# Values. So few stay in the cache anyway, and BLAS packs wide rows more quickly.
MAX_UNFUSED = 2**17
FEW_VALUES = 2**15  # NumPy takes about 0.1 ms over these, which would never repay compiling
MAX_STRIP = 1024  # columns; a sum in the kernel's precision runs over no more


@helper(*FUSE)
def _rbf(squares: Array, factor: Array, terms: Terms) -> Array:
    x = max(min(squares * factor, 0.0), MIN_EXPONENT)
    n = nearest_whole(x * _LOG2_E)
    r = (x - n * _LN2_HIGH) - n * _LN2_LOW
    series = polynomial(r, terms)
    return times_power_of_two(series, n)


@ops.kernel_values.twin("cpu")
def kernel_values(products: Array, form: KernelForm) -> Array:
    """In place, in one pass."""
    if form.name != "rbf" or products.size <= FEW_VALUES:
        decline()
    values = np.ascontiguousarray(products)
    flat = values.reshape(-1)
    factor = -float(form.gamma)
    terms = _TERMS[flat.itemsize]
    n_rest = len(flat) % LANES
    _exponentiate(flat[: len(flat) - n_rest], factor, terms)
    if n_rest:
        rest = np.zeros(LANES, flat.dtype)
        rest[:n_rest] = flat[-n_rest:]
        _exponentiate(rest, factor, terms)
        flat[-n_rest:] = rest[:n_rest]
    return values


@compiled(*FUSE)
def _exponentiate(values: Array, factor: float, terms: Terms) -> None:
    """For a whole number of vectors."""
    for at in range(0, len(values), LANES):
        store(values, at, _rbf(load(values, at, LANES), factor, terms))


def _is_worth_packing(A: Array, B: Array, form: KernelForm) -> bool:
    return form.name == "rbf" and A.shape[0] * A.shape[1] * B.shape[1] > MAX_UNFUSED


@ops.kernel_tile.twin("cpu")
def kernel_tile(A: Array, B: Array, form: KernelForm) -> Array:
    """Each value is stored once, when it is finished."""
    if not _is_worth_packing(A, B, form):
        decline()
    out = np.empty((*A.shape[:2], B.shape[1]), A.dtype)
    _run(A, B, np.empty((*B.shape[:2], 0), A.dtype), form, np.empty((0, 0, 0)), out)
    return out


@ops.kernel_times.twin("cpu")
def kernel_times(A: Array, B: Array, weights: Array, form: KernelForm) -> Array:
    """No kernel value ever leaves the nearest cache."""
    if not _is_worth_packing(A, B, form):
        decline()
    sums = np.zeros((*A.shape[:2], weights.shape[2]))
    _run(A, B, weights, form, sums, np.empty((0, 0, 0), A.dtype))
    return sums


def _run(A: Array, B: Array, weights: Array, form: KernelForm, sums: Array, out: Array) -> None:
    n_columns = B.shape[1]
    width = A.shape[2]
    strip = min(STRIP_BYTES // (width * A.itemsize), MAX_STRIP, n_columns + LANES - 1)
    n_panels = max(1, strip // LANES)
    strip = n_panels * LANES
    packed = aligned((n_panels, width, LANES), A.dtype)
    vectors_and_values = aligned((weights.shape[2] + HEIGHT, strip), A.dtype)
    vectors = vectors_and_values[:-HEIGHT]
    values = vectors_and_values[-HEIGHT:]
    kept = np.empty((n_panels, width + 1), np.int64)
    A, B, weights = map(np.ascontiguousarray, (A, B, weights))
    factor = -float(form.gamma)
    terms = _TERMS[A.itemsize]
    buffers = packed, vectors, values, kept
    for span in ops.spans(n_columns, MAX_STRIPS_PER_CALL * strip):
        ops.stop_if_cancelled()
        _strips(A, B, weights, sums, out, span.start, span.stop, factor, terms, *buffers)


@compiled(*FUSE)
def _strips(
    A: Array, B: Array, weights: Array, sums: Array, out: Array, begin: int, end: int,
    factor: float, terms: Terms, packed: Array, vectors: Array, values: Array, kept: Array,
) -> None:  # fmt: skip
    """Add the values for B's rows from `begin` to `end` into `sums`, or store them in `out`.

    A strip of B's rows is packed into panels of LANES rows each. A panel's row of `kept` lists
    the columns that it holds, and ends with their number.
    """
    strip = values.shape[1]
    for b in range(len(A)):
        for start in range(begin, end, strip):
            count = min(strip, end - start)
            padded = count + -count % LANES
            for panel in range(padded // LANES):
                panel_rows = B[b, start + panel * LANES : min(start + (panel + 1) * LANES, end)]
                kept[panel, -1] = _pack(panel_rows, packed[panel], kept[panel])
            for t in range(len(vectors)):
                for i in range(padded):
                    vectors[t, i] = weights[b, start + i, t] if i < count else 0
            for first in range(0, A.shape[1], HEIGHT):
                rows = A[b, first : first + HEIGHT]
                for panel in range(padded // LANES):
                    columns = kept[panel, : kept[panel, -1]]
                    multiply_tile(rows, packed[panel], values[:, panel * LANES :], columns)
                for i in range(len(rows)):
                    row = values[i]
                    for at in range(0, padded, LANES):
                        store(row, at, _rbf(load(row, at, LANES), factor, terms))
                    if len(out):
                        stored = out[b, first + i, start:]
                        for at in range(count):
                            stored[at] = row[at]
                    for t in range(len(vectors)):
                        partial = load(row, 0, LANES) * load(vectors[t], 0, LANES)
                        for at in range(LANES, padded, LANES):
                            partial = partial + load(row, at, LANES) * load(vectors[t], at, LANES)
                        sums[b, first + i, t] += total(partial)


@helper(*FUSE)
def _pack(rows: Array, panel: Array, kept: Array) -> int:
    """Up to LANES rows along the lanes, without the columns in which all of them are zero.

    In images and one-hot data, that is about half. Returns how many columns are left.
    """
    for i in range(LANES):
        row = rows[min(i, len(rows) - 1)]
        for j in range(len(row)):
            panel[j, i] = row[j]
    n_kept = 0
    for j in range(len(panel)):
        column = load(panel, j * LANES, LANES)
        store(panel, n_kept * LANES, column)
        kept[n_kept] = j
        n_kept += bits(column != 0) != 0
    return n_kept
