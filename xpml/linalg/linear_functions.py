"""Linear functions of rows, which is all that a fitted linear model has to evaluate.

A solver finds ``(x - origin) . w + level``, which is accurate however far the rows lie from 0.
Users see and edit ``x . coef_ + intercept_``. `public_coefficients` goes from the first form to
the second, and `EditableLinearFunctions` goes back at each prediction.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from xpml import ops
from xpml.backend import (
    CSR,
    Array,
    DType,
    Matrix,
    arange,
    as_float64,
    astype,
    contiguous,
    full,
    namespace,
)


class Weights:
    """A (functions, d) matrix to multiply rows by. Its transpose is made on first need."""

    def __init__(self, w: Array) -> None:
        self.w = w

    def product_for(self, X: Matrix) -> Callable[[Matrix], Array]:
        """The function that gives ``rows @ w.T`` in float64, for tiles of X."""
        if not isinstance(X, CSR):
            return functools.partial(ops.times, W=self._transposed)
        if X.nnz < X.width:
            return self._times_gathered
        return functools.partial(ops.times, W=self._transposed_by_rows)

    @functools.cached_property
    def _transposed(self) -> Array:
        return as_float64(self.w).T

    @functools.cached_property
    def _transposed_by_rows(self) -> Array:
        return contiguous(self._transposed)

    def _times_gathered(self, X: Matrix) -> Array:
        """Reads one column of w for each entry of X, so that the width costs nothing."""
        assert isinstance(X, CSR)
        xp = namespace(X)
        if not X.nnz:
            return full(X, (X.shape[0], self.w.shape[0]), 0.0)
        gathered = as_float64(xp.take(self.w, X.indices, axis=1))
        one_column_each = CSR(X.data, astype(arange(X, X.nnz), xp.int32), X.indptr, X.nnz)
        return ops.times(one_column_each, gathered.T)


class SparseWeights:
    """The same for a CSR matrix, whose used columns are held densely."""

    def __init__(self, w: CSR) -> None:
        self.used = ops.used_columns(w)
        self.transposed = ops.as_dense(ops.transposed(as_float64(ops.take_columns(w, self.used))))

    def product_for(self, X: Matrix) -> Callable[[Matrix], Array]:
        """The function that gives ``rows @ w.T`` in float64, for tiles of X."""
        return self._times

    def _times(self, X: Matrix) -> Array:
        return ops.times(ops.take_columns(ops.as_sparse(X), self.used), self.transposed)


def _weights_of(w: Matrix) -> Weights | SparseWeights:
    return SparseWeights(w) if isinstance(w, CSR) else Weights(w)


@dataclass(frozen=True)
class LinearFunctions:
    """(x - origin) . w + intercept, for each row of w."""

    w: Matrix
    origin: Matrix | None  # a vector or one row; if it is dense, each tile of rows is made dense
    intercept: Array

    @functools.cached_property
    def _weights(self) -> Weights | SparseWeights:
        return _weights_of(self.w)

    def tile_rows(self, X: Matrix) -> int:
        """How many rows like these to pass at once."""
        return _tile_rows(X, self.origin, self.w.shape[0])

    def __call__(self, X: Matrix) -> Array:
        """(rows, functions) in float64."""
        X = _shifted(X, self.origin)
        return self._weights.product_for(X)(X) + self.intercept

    def values(self, X: Matrix, dtype: DType) -> Array:
        """The same for any number of rows, in `dtype`."""
        return _evaluate(X, self.origin, self._weights, self.intercept, dtype)

    def is_narrow(self, X: Matrix) -> bool:
        """Whether rows are evaluated in float32: never, since one product is cheap in float64."""
        return False


def _is_dense(origin: Matrix | None) -> bool:
    return origin is not None and not isinstance(origin, CSR)


def _shifted(X: Matrix, origin: Matrix | None) -> Matrix:
    if origin is None:
        return X
    return ops.minus(ops.as_dense(X) if _is_dense(origin) else X, origin)


def _tile_rows(X: Matrix, origin: Matrix | None, n_functions: int) -> int:
    row_size = X.shape[1] if _is_dense(origin) else ops.row_size(X)
    return ops.tile_rows(max(row_size, n_functions), at_least=16)


def _evaluate(
    X: Matrix, origin: Matrix | None, weights: Weights | SparseWeights, level: Array, dtype: DType
) -> Array:
    """(X - origin) w' + level, tile by tile."""
    times_w = weights.product_for(origin if origin is not None and _is_dense(origin) else X)

    def tile(span: slice) -> Array:
        return astype(times_w(_shifted(X[span, :], origin)) + level, dtype)

    return ops.map_tiles(tile, X.shape[0], _tile_rows(X, origin, level.shape[0]))


class Coefficients(NamedTuple):
    """x . coef + intercept + remainder."""

    coef: Matrix  # (functions, d)
    intercept: Array  # (functions,) in the precision of `coef`
    remainder: Array  # (functions,) in float64: what rounding took from the intercept


def public_coefficients(
    w: Matrix, origin: Matrix | None, level: Array, dtype: DType
) -> Coefficients:
    """The public form of ``(x - origin) . w + level``, whose arrays are float64.

    The functions keep their values at the origin when w is rounded to `dtype`. If that would
    overflow or underflow, the result stays in float64.
    """
    xp = namespace(level)
    if dtype != xp.float64:
        limits = xp.finfo(dtype)
        largest = float(limits.max)
        coef = ops.map_entries(lambda entries: _rounded(entries, dtype, largest), w)
        intercept, error = _intercept(coef, origin, level)
        sizes = xp.abs(xp.concat([xp.reshape(ops.entries(w), (-1,)), intercept]))
        underflows = (sizes > 0) & (sizes < float(limits.smallest_normal))
        if not bool(xp.any(underflows | (sizes > largest))):
            rounded = astype(intercept, dtype)
            return Coefficients(coef, rounded, (intercept - as_float64(rounded)) + error)
    return Coefficients(w, *_intercept(w, origin, level))


def _rounded(values: Array, dtype: DType, largest: float) -> Array:
    """Without the warning that an overflow gives."""
    xp = namespace(values)
    return astype(xp.where(xp.abs(values) > largest, 0.0, values), dtype)


def _intercept(coef: Matrix, origin: Matrix | None, level: Array) -> tuple[Array, Array]:
    """level - origin . coef in float64, and the error of that number."""
    if origin is None:
        return level, namespace(level).zeros_like(level)
    high, low = _value_at(origin, coef)
    total, error = _two_sum(level, -high)
    return _two_sum(total, error - low)


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """a + b and its rounding error, by Knuth's method."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def _value_at(origin: Matrix, coef: Matrix) -> tuple[Array, Array]:
    """origin . coef as two float64 terms, whose sum does not depend on the order of adding.

    Adding a large number to each product and taking it off again rounds them all to one grid, on
    which sums are exact. So a model whose intercept cancels this value is as accurate on another
    backend, which adds in another order, as on the one that fitted it.
    """
    xp = namespace(coef)
    if isinstance(origin, CSR):
        if not origin.nnz:
            zeros = full(coef, coef.shape[0], 0.0)
            return zeros, zeros
        columns = _dense_columns(coef, origin.indices)
        products = as_float64(columns) * as_float64(origin.data)
    else:
        products = as_float64(ops.as_dense(coef)) * as_float64(origin)
    large = 4 * xp.sum(xp.abs(products), axis=1, keepdims=True)
    on_grid = (products + large) - large
    return xp.sum(on_grid, axis=1), xp.sum(products - on_grid, axis=1)


def _dense_columns(coef: Matrix, chosen: Array) -> Array:
    if isinstance(coef, CSR):
        return ops.as_dense(ops.take_columns(coef, chosen))
    return namespace(coef).take(coef, chosen, axis=1)


class EditableLinearFunctions:
    """x . coef + intercept, from the very arrays that users see and may edit in place.

    A fitted record keeps one as a cached property. Nothing that derives from an array is kept
    between calls, except from a CSR matrix, which users cannot reach.
    """

    def __init__(
        self, coef: Matrix, intercept: Array, remainder: Array, origin: Matrix | None = None
    ) -> None:
        """As `public_coefficients` gave them, on any device; for one function, they may be flat."""
        self.coef = coef
        self.intercept = intercept
        self.remainder = remainder
        is_zero = isinstance(origin, CSR) and not origin.nnz
        self.origin = None if is_zero else origin
        self._sparse_weights = SparseWeights(coef) if isinstance(coef, CSR) else None

    def values(self, X: Matrix, dtype: DType) -> Array:
        """(rows, functions) in `dtype`, for dense or sparse rows."""
        coef = ops.as_row(ops.current_job().backend.place(self.coef))
        weights = self._sparse_weights or _weights_of(coef)
        return _evaluate(X, self.origin, weights, self._level(coef), dtype)

    def _level(self, coef: Matrix) -> Array:
        """The values at the origin, in float64."""
        backend = ops.current_job().backend
        xp = backend.xp
        intercept = backend.asarray(self.intercept)
        eps = float(xp.finfo(intercept.dtype).eps)
        intercept = as_float64(intercept)
        # A remainder that is more than the intercept's rounding belongs to an earlier intercept.
        is_rounding = xp.abs(intercept) >= self._remainder_size / eps
        remainder = xp.where(is_rounding, self.remainder, 0.0)
        if self.origin is None:
            return intercept + remainder
        high, low = _value_at(self.origin, coef)
        return (intercept + high) + (low + remainder)

    @functools.cached_property
    def _remainder_size(self) -> Array:
        return namespace(self.remainder).abs(self.remainder)
