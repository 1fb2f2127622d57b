"""A kernel as a function of one matrix product, whose two factors are made from the rows."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import CSR, Array, DType, Matrix, astype, contiguous, namespace, to_numpy, upload
from xpml.backend.arrays import M
from xpml.core.data.medians import SAMPLE_ROWS, even_sample
from xpml.core.data.shift_scale import central_row

# Constant columns are left out of the products if they are more than this fraction of all.
MIN_CONSTANT_FRACTION = 0.05
# With a row this many squared kernel widths from the centre, a product would cancel too many
# digits even in float64, and the RBF kernel is taken from plain differences.
MAX_SQUARED_WIDTHS = 1e6
# The RBF kernel's centre is the median of one row in so many, since sorting all of a few wide rows
# would take as long as their products.
CENTRE_STRIDE = 8
MIN_CENTRE_ROWS = 7
MAX_TILES_AT_ONCE = 2  # a factor of so few is made in one piece, which spares joining them
# From so many columns on, halving a symmetric product repays adding the norms in separate passes.
MIN_SYMMETRIC_COLUMNS = 96
MAX_TILE_DEPTH = 2**14  # columns; with more, tiles shrink so that Ctrl-C need not wait for one


class FactoredKernel:
    """k(x, y) = function(left(x) . right(y)), for any x and any row y of the X it was made for.

    The linear kernel is taken about a central row. Multipliers sum to zero, so that changes
    only the intercept, and an offset in the data then costs no digits.
    """

    def __init__(self, X: Matrix, form: ops.KernelForm) -> None:
        is_rbf = form.name == "rbf"
        self.form = form
        self.shift = _shift(X, form.name)
        if isinstance(X, CSR):
            extent = _sparse_extent(X, self.shift)
        else:
            extent = _extent(X, ops.as_dense(self.shift))
        self.max_squared_norm = extent.max_squared_norm
        self.max_value = _max_value(form, extent.max_squared_norm)  # a bound on the kernel

        is_too_wide = is_rbf and not form.gamma * extent.max_squared_norm < MAX_SQUARED_WIDTHS
        self.by_differences = is_too_wide or form.name in ops.OF_DISTANCES
        self.is_augmented = is_rbf and not is_too_wide  # the product is then gamma |x - y|^2
        self.allows_float32 = extent.allows_float32 and not self.by_differences

        self.function = form  # what turns the products into kernel values
        if self.is_augmented:
            self.function = form._replace(gamma=1.0)
        elif is_rbf:
            self.function = form._replace(name=ops.RBF_OF_DIFFERENCES)

        self.kept_columns: Array | None = None  # of the factors; None for all
        varying = extent.varying_columns
        d = X.shape[1]
        if not self.by_differences and 0 < len(varying) < (1 - MIN_CONSTANT_FRACTION) * d:
            self.kept_columns = upload(X, np.append(varying, [d, d + 1]) if is_rbf else varying)

    def right(self, X: M, dtype: DType) -> M:
        """Rows for the right side of the product."""
        if self.by_differences:
            return astype(X, dtype)

        def tile(rows: Any) -> Any:
            if self.is_augmented:  # a row far enough to be clamped has kernel values of 0
                scale = math.sqrt(self.form.gamma)
                rows = ops.augment(rows, self.shift, scale, dtype, limit=ops.CLAMP)
            else:
                rows = astype(ops.minus(rows, self.shift), dtype)
            if self.kept_columns is None:
                return rows
            return namespace(rows).take(rows, self.kept_columns, axis=1)

        is_small = X.shape[0] <= MAX_TILES_AT_ONCE * ops.tile_rows(ops.row_size(X))
        factor: M = tile(X) if is_small else ops.map_row_tiles(tile, X)
        return factor

    def left(self, right: M) -> M:
        """The same rows for the left side, from what `right` gave."""
        return ops.left_factor(right) if self.is_augmented else right

    def left_of(self, X: M, dtype: DType) -> M:
        """`left` of `right`, with no second copy of dense rows."""
        factor = self.right(X, dtype)
        if isinstance(factor, CSR) or not self.is_augmented:
            return self.left(factor)
        factor[:, :-2] *= -2
        factor[:, -1] = factor[:, -2]
        factor[:, -2] = 1
        return factor

    def all_products(self, right: Array) -> Array:
        """left . right for all pairs of dense rows, from the tiles on and above the diagonal."""
        n, width = right.shape
        entries = 2 * ops.tile_rows(1 + width // MAX_TILE_DEPTH)
        spans = ops.spans(n, math.isqrt(entries))
        if len(spans) == 1:
            return self._products_within(right)
        products = namespace(right).empty((n, n), dtype=right.dtype, device=right.device)

        def fill(tile: tuple[slice, slice]) -> None:
            rows, columns = tile
            if rows == columns:
                products[rows, rows] = self._products_within(right[rows, :])
                return
            part = self.left(right[rows, :]) @ right[columns, :].T
            products[rows, columns] = part
            products[columns, rows] = part.T

        list(ops.parallel_map(fill, list(itertools.combinations_with_replacement(spans, 2))))
        return products

    def _products_within(self, right: Array) -> Array:
        """BLAS takes half the time over a matrix times its own transpose."""
        if not self.is_augmented or right.shape[1] < MIN_SYMMETRIC_COLUMNS:
            return self.left(right) @ right.T
        coordinates = right[:, :-2]
        norms = ops.norm_column(right)
        products = coordinates @ coordinates.T
        products *= -2
        products += norms[:, None]
        products += contiguous(norms)
        return products

    def rounding_error(self, dtype: DType) -> float:
        """How far rounding in `dtype` typically moves the worst value; inf if it is unusable."""
        limits = namespace(self.shift).finfo(dtype)
        if limits.bits < 64 and not self.allows_float32:
            return math.inf
        if self.by_differences:
            return float(limits.eps)
        largest = math.sqrt(float(limits.max))  # whose square does not overflow
        for size in (self.max_value, self.max_squared_norm):
            if size and not 1 / largest < size < largest:
                return math.inf
        if self.form.name == "linear":
            growth = 1.0
        elif self.form.name == "poly":
            growth = 1.0 + self.form.degree
        else:
            growth = 1 + self.form.gamma * self.max_squared_norm
        return float(limits.eps) * self.max_value * growth


def _shift(X: Matrix, name: str) -> Matrix:
    """The origin of the factors. Only the RBF and the linear kernel allow any but zero."""
    if name == "linear":
        return central_row(X)
    if name != "rbf":
        return ops.zero_row(X)
    n_rows = min(max(X.shape[0] // CENTRE_STRIDE, MIN_CENTRE_ROWS), SAMPLE_ROWS)
    return central_row(even_sample(X, n_rows))


def _max_value(form: ops.KernelForm, max_squared_norm: float) -> float:
    if form.name == "poly":
        base = np.float64(form.gamma * max_squared_norm + abs(form.coef0))  # may overflow to inf
        return float(base**form.degree) or 1.0
    if form.name == "linear":
        return max_squared_norm or 1.0
    return 1.0


class _Extent(NamedTuple):
    """Of the rows, once the shift is subtracted."""

    max_squared_norm: float
    varying_columns: np.ndarray  # empty if none is to be left out
    allows_float32: bool


def _extent(X: Array, shift: Array) -> _Extent:
    xp = namespace(X)
    origin = astype(shift, X.dtype)  # exactly, since it holds entries of X or zeros

    def tile(span: slice) -> tuple[Array, Array]:
        rows = X[span, :]
        moments = ops.row_moments(rows, shift)
        squared_norms = X.shape[1] * (moments[:, 0] ** 2 + moments[:, 1])
        return ops.down_columns(xp.any, rows != origin), xp.max(squared_norms)

    height = MAX_TILES_AT_ONCE * ops.tile_rows(X.shape[1])
    (varies, largest), *others = ops.parallel_map(tile, ops.spans(X.shape[0], height))
    for tile_varies, tile_largest in others:
        varies = varies | tile_varies
        largest = xp.maximum(largest, tile_largest)
    return _Extent(float(largest), to_numpy(varies).nonzero()[0], allows_float32=True)


def _sparse_extent(X: CSR, shift: Matrix) -> _Extent:
    """Sparse products skip empty columns anyway, and are always taken in float64."""
    largest = namespace(X).max(ops.squared_norms(ops.minus(X, shift)))
    return _Extent(float(largest), np.arange(0), allows_float32=False)
