"""Twin of `xpml.ops.linalg`."""

import functools
import math
import operator
from typing import Any

import numpy as np

from xpml import ops
from xpml.ops.cpu.compiling import Array, compiled, frozen, helper
from xpml.ops.cpu.tiles import HEIGHT, aligned, multiply_tile
from xpml.ops.cpu.vectors import LANES, bits, convert, copies, load, prefetch, store, total
from xpml.ops.runtime.registry import decline

WIDTH = LANES // 2  # of a tile: the float64 in two registers
ALL_LANES = 2**WIDTH - 1
# Rows that are shifted at a time. A strip of one group of columns then fits the L1 cache, and one
# of a thousand columns the L2 cache.
STRIP_ROWS = 96
NARROW_STRIP_ROWS = 64
GROUP = 4 * HEIGHT  # columns of a strip that lie together, so that a tile reads few pages
MIN_BLAS_COLUMNS = 400  # from so many on, shifting costs little, and BLAS blocks the product better
BLAS_ROWS = 2048  # in one of its products, so that adding up the products costs little
MIN_ZERO_RUNS = 0.3  # of all runs of WIDTH entries; skipping so many makes up for that
SAMPLE_ROWS = 16  # in which those are counted
LINE = 8  # float64 in a line of the cache
CALL_WORK = 2**33  # products in one call, between checks for Ctrl-C
TASK_ENTRIES = 2**19  # of X in one task of `shifted_times`, which is about a third of a millisecond
MAX_DOTS = 2  # outputs that are taken one at a time; more are worth a tile
MAX_OUTPUTS = 64  # beyond, shifting costs little beside the product, which BLAS blocks better
JOINED_ROWS = 64  # short rows that `column_dots` sums as one long one


def _rounded_up(count: int, step: int) -> int:
    return count + -count % step


def _padded(vector: Array, before: int = 0) -> Array:
    """With zeros after it, so that a whole vector can be loaded from any entry."""
    result = np.zeros(before + len(vector) + WIDTH)
    result[before:-WIDTH] = vector
    return result


def _edges(X: Array) -> Array:
    """X's last WIDTH entries, as many zeros, and its first WIDTH entries. X is in C order."""
    entries = X.reshape(-1)
    count = min(WIDTH, len(entries))
    edges = np.zeros(3 * WIDTH, X.dtype)
    edges[WIDTH - count : WIDTH] = entries[len(entries) - count :]
    edges[2 * WIDTH : 2 * WIDTH + count] = entries[:count]
    return edges


@helper()
def _entries(X: Array, edges: Array, at: int) -> Any:
    """WIDTH entries of X in float64. They may reach into other rows, and are 0 outside X."""
    if 0 <= at <= X.size - WIDTH:
        return convert(load(X, at, WIDTH), np.float64)
    in_edges = at + 2 * WIDTH if at < 0 else at + WIDTH - X.size
    return convert(load(edges, in_edges, WIDTH), np.float64)


@ops.shifted_gram.twin("cpu")
def shifted_gram(X: Array, y: Array, weights: Array | None, origin: Array) -> Array:
    """Reads X once, takes only the tiles on and above the diagonal, and skips runs of zeros."""
    if X.shape[1] >= MIN_BLAS_COLUMNS and y.shape[1] <= WIDTH and not _has_runs_of_zeros(X, origin):
        return _gram_by_blas(X, y, weights, origin)
    products = _products(X, y, weights, origin, first_column=0)
    _mirror(products, 1 + X.shape[1])
    return products[: 1 + X.shape[1], : 1 + len(origin)]


def _has_runs_of_zeros(X: Array, origin: Array) -> bool:
    """Whether a sample of the shifted rows has so many that skipping them beats BLAS."""
    sample = X[:: 1 + len(X) // SAMPLE_ROWS]
    width = X.shape[1] - X.shape[1] % WIDTH
    is_zero = (sample[:, :width] == origin[:width]).reshape(-1, WIDTH).all(axis=1)
    return bool(np.count_nonzero(is_zero) >= MIN_ZERO_RUNS * len(is_zero))


def _gram_by_blas(X: Array, y: Array, weights: Array | None, origin: Array) -> Array:
    n, d = X.shape
    buffer = np.empty((min(n, BLAS_ROWS), 1 + len(origin)))

    def tile(span: slice) -> Array:
        A = buffer[: span.stop - span.start]
        A[:, 0] = 1
        np.subtract(X[span], origin[:d], out=A[:, 1 : 1 + d])
        np.subtract(y[span], origin[d:], out=A[:, 1 + d :])
        if weights is not None:
            A *= np.sqrt(weights[span, None])
        ops.stop_if_cancelled()
        return ops.column_products(A)

    return functools.reduce(operator.iadd, map(tile, ops.spans(n, BLAS_ROWS)))[: 1 + d]


@ops.shifted_cross.twin("cpu")
def shifted_cross(X: Array, Z: Array, weights: Array | None, origin: Array) -> Array:
    """For more than a few columns of Z, the last ones of `shifted_gram`, by the same loop."""
    p = 1 + X.shape[1]
    if Z.shape[1] <= MAX_DOTS:
        X = frozen(X)
        weighted = frozen(Z if weights is None else Z * weights[:, None])
        sums = aligned((Z.shape[1], _rounded_up(X.shape[1], WIDTH)), np.float64)
        _add_rows(X, _edges(X), _padded(origin), weighted, sums)
        return np.vstack([weighted.sum(axis=0), sums[:, : p - 1].T])

    with_zeros = np.concatenate([origin, np.zeros(Z.shape[1])])
    products = _products(X, Z, weights, with_zeros, first_column=p - p % WIDTH)
    return products[:p, p % WIDTH : p % WIDTH + Z.shape[1]]


@compiled("contract")
def _add_rows(X: Array, edges: Array, origin: Array, factors: Array, sums: Array) -> None:
    """Entries of the next row go to the spare columns of the sums."""
    d = X.shape[1]
    for row in range(len(X)):
        for k in range(len(sums)):
            factor = factors[row, k]
            for j in range(0, d, WIDTH):
                shifted = _entries(X, edges, row * d + j) - load(origin, j, WIDTH)
                at = k * sums.shape[1] + j
                store(sums, at, load(sums, at, WIDTH) + shifted * factor)


def _products(X: Array, y: Array, weights: Array | None, origin: Array, first_column: int) -> Array:
    """[1, X]'[1, X, y] from that column on, above the diagonal, with spare rows and columns."""
    n, d = X.shape
    size = 1 + len(origin)
    n_groups = -(-size // GROUP)
    height = STRIP_ROWS if n_groups > 1 and first_column == 0 else NARROW_STRIP_ROWS
    strip = aligned((n_groups, height, GROUP), np.float64)
    panel = aligned((height, WIDTH), np.float64)
    tile = aligned((HEIGHT, WIDTH), np.float64)
    buffers = np.ones(height), strip, panel, np.empty(height, np.int64), tile
    # An odd number of cache lines in a row spreads a column over all the cache's sets.
    stride = _rounded_up(size - first_column, 2 * LINE) + LINE
    products = aligned((d + HEIGHT, stride), np.float64)

    X = frozen(X)
    weights = np.empty(0) if weights is None else weights
    arrays = X, _edges(X), frozen(y), frozen(weights), _padded(origin, before=1)
    for span in ops.spans(n, max(height, CALL_WORK // products.size)):
        ops.stop_if_cancelled()
        _add_products(*arrays, span.start, span.stop, first_column, *buffers, products)
    return products


@compiled("contract")
def _add_products(
    X: Array, edges: Array, y: Array, weights: Array, origin: Array,
    first_row: int, stop_row: int, first_column: int,
    roots: Array, strip: Array, panel: Array, panel_rows: Array, tile: Array, products: Array,
) -> None:  # fmt: skip
    d = X.shape[1]
    height = len(panel)
    for start in range(first_row, stop_row, height):
        # Write some rows of [1, X, y] into the strip, shifted and weighted. The inner loops run
        # down the rows, since a short row would not repay setting up a loop.
        count = min(height, stop_row - start)
        if len(weights):
            for i in range(count):
                roots[i] = math.sqrt(weights[start + i])
        for j in range(0, 1 + d, WIDTH):
            shift = load(origin, j, WIDTH)
            top = _top(height, j)
            for i in range(count):
                at = (start + i) * d + j - 1
                prefetch(X, at + height * d)
                store(strip, top + i * GROUP, (_entries(X, edges, at) - shift) * roots[i])
        for i in range(count):
            store(strip, i * GROUP, load(roots, i, 1))
        for j in range(y.shape[1]):
            top = _top(height, 1 + d + j)
            for i in range(count):
                target = load(y, (start + i) * y.shape[1] + j, 1) - origin[1 + d + j]
                store(strip, top + i * GROUP, target * roots[i])

        for column in range(first_column, 1 + d + y.shape[1], WIDTH):
            # Pack WIDTH columns into the panel. A row of zeros is overwritten by the next row,
            # which needs no branch. NaN is not a zero.
            n_packed = 0
            top = _top(height, column)
            for i in range(count):
                entries = load(strip, top + i * GROUP, WIDTH)
                store(panel, n_packed * WIDTH, entries)
                panel_rows[n_packed] = i
                n_packed += bits(abs(entries) <= 0) != ALL_LANES
            if n_packed == 0:
                continue

            # Add the panel's products with the columns up to the diagonal.
            stride = products.shape[1]
            for first in range(0, min(column + WIDTH, 1 + d), HEIGHT):
                corner = first * stride + column - first_column
                for i in range(HEIGHT):
                    prefetch(products, corner + i * stride)
                    prefetch(products, corner + i * stride + WIDTH - 1)
                left = strip[first // GROUP, :, first % GROUP :].T
                multiply_tile(left, panel, tile, panel_rows[:n_packed])
                for i in range(HEIGHT):
                    at = corner + i * stride
                    store(products, at, load(products, at, WIDTH) + load(tile, i * WIDTH, WIDTH))


@helper()
def _top(height: int, column: int) -> int:
    """Where a column begins in a strip, counted from the strip's first entry."""
    group = column // GROUP
    return group * height * GROUP + column - group * GROUP


@compiled()
def _mirror(matrix: Array, size: int) -> None:
    """Copy the upper triangle into the lower."""
    for i in range(size):
        for j in range(i):
            matrix[i, j] = matrix[j, i]


@ops.shifted_times.twin("cpu")
def shifted_times(X: Array, origin: Array, W: Array, level: Array, narrow: bool) -> Array:
    """Reads X once, and writes straight into the result."""
    n, d = X.shape
    n_outputs = W.shape[1]
    if n_outputs > MAX_OUTPUTS:
        decline()
    X = frozen(X)
    out = ops.room_for_rows(n, np.empty((0, n_outputs), np.float32 if narrow else np.float64))
    arrays = X, _edges(X), _padded(origin)
    level = frozen(level)
    padded_d = _rounded_up(d, WIDTH)

    if n_outputs <= MAX_DOTS:
        vectors = np.zeros((n_outputs, padded_d))
        vectors[:, :d] = W.T

        def task(span: slice) -> None:
            _dot_rows(*arrays, vectors, level, span.start, span.stop, out)
    else:
        right = aligned((d, _rounded_up(n_outputs, WIDTH)), np.float64)
        right[:, :n_outputs] = W

        def task(span: slice) -> None:
            left = np.zeros(HEIGHT * d + WIDTH)[:-WIDTH].reshape(HEIGHT, d)
            tile = aligned((HEIGHT, right.shape[1]), np.float64)
            _multiply_rows(*arrays, right, level, span.start, span.stop, left, tile, out)

    list(ops.parallel_map(task, ops.spans(n, max(HEIGHT, TASK_ENTRIES // padded_d))))
    return out


@compiled("contract")
def _dot_rows(
    X: Array, edges: Array, origin: Array, vectors: Array, level: Array,
    first_row: int, stop_row: int, out: Array,
) -> None:  # fmt: skip
    """Entries of the next row meet the zeros that follow each of the vectors."""
    d = X.shape[1]
    for k in range(len(vectors)):
        for row in range(first_row, stop_row):
            sums = copies(0.0, WIDTH)
            for j in range(0, d, WIDTH):
                shifted = _entries(X, edges, row * d + j) - load(origin, j, WIDTH)
                sums = sums + shifted * load(vectors, k * vectors.shape[1] + j, WIDTH)
            out[row, k] = total(sums) + level[k]


@compiled("contract")
def _multiply_rows(
    X: Array, edges: Array, origin: Array, right: Array, level: Array,
    first_row: int, stop_row: int, left: Array, tile: Array, out: Array,
) -> None:  # fmt: skip
    """A row's last vector runs on into the next row of `left`, and there is room after its last."""
    d = X.shape[1]
    for start in range(first_row, stop_row, HEIGHT):
        count = min(HEIGHT, stop_row - start)
        for i in range(count):
            for j in range(0, d, WIDTH):
                shifted = _entries(X, edges, (start + i) * d + j) - load(origin, j, WIDTH)
                store(left, i * d + j, shifted)
        multiply_tile(left, right, tile, None)
        for i in range(count):
            for k in range(out.shape[1]):
                out[start + i, k] = tile[i, k] + level[k]


@ops.column_dots.twin("cpu")
def column_dots(A: Array, B: Array) -> Array:
    """With no array of products. NumPy is slow on short rows, so many are laid side by side."""
    n, m = A.shape
    if m >= JOINED_ROWS or n < JOINED_ROWS:
        return np.einsum("ij,ij->j", A, B)
    n_joined = n - n % JOINED_ROWS
    a = A[:n_joined].reshape(-1, JOINED_ROWS * m)
    b = B[:n_joined].reshape(-1, JOINED_ROWS * m)
    partial = np.einsum("ij,ij->j", a, b).reshape(JOINED_ROWS, m)
    return partial.sum(axis=0) + np.einsum("ij,ij->j", A[n_joined:], B[n_joined:])
