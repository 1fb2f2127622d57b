"""All distances between two sets of rows."""

import functools
import math
from collections.abc import Callable
from typing import Any

from xpml import ops
from xpml.backend import (
    CSR,
    Array,
    ArrayLike,
    Backend,
    DType,
    Matrix,
    as_float64,
    astype,
    backend_of,
    namespace,
    require_memory,
)
from xpml.core.data.frames import check_same_columns
from xpml.core.data.shift_scale import ShiftScale, in_unit, safe_unit
from xpml.core.validation import Table, is_narrow, place_of, read_table
from xpml.metrics.pairwise.metrics import Metric
from xpml.metrics.pairwise.names import read_metric
from xpml.metrics.pairwise.precomputed import check_dense, check_distances

# A squared distance below this fraction of the squared norms has lost too many digits in the
# product, and is taken again from differences. The rest are good to about 1e-13.
CANCELLED = 2.0**-9
FEW_COLUMNS = 8  # up to here, plain differences are as quick as a product
OVERFLOW = (
    "some distances overflow, since X's values span too many orders of magnitude; "
    "remove the outliers or rescale X"
)


class DistanceTiles:
    """Tiles of the float64 distance matrix between the rows of A and the rows of B."""

    def __init__(self, A: Matrix, B: Matrix, metric: Metric) -> None:
        are_same = A is B
        if isinstance(A, CSR) != isinstance(B, CSR):
            A = ops.as_sparse(A)
            B = ops.as_sparse(B)
        self.metric = metric.on(B)
        B = self.metric.prepare(B)
        self.unit = safe_unit(B) if metric.is_norm else 1.0
        self.B = in_unit(B, self.unit)
        self.A = self.B if are_same else in_unit(self.metric.prepare(A), self.unit)
        self.by_product = metric.is_norm and metric.p == 2 and B.shape[1] > FEW_COLUMNS
        if self.by_product:
            self.shift = ShiftScale.around(self.B).shift
            self.augmented_B = self._augment(self.B)

    def band(self, rows: slice) -> Callable[[slice], Array]:
        """A function from a span of B to the distances between those `rows` of A and that span."""
        A = self.A[rows, :]
        norms = self._by_product(A) if self.by_product else functools.partial(self._directly, A)

        def distances(columns: slice) -> Array:
            ops.stop_if_cancelled()
            tile: Array = self.metric.finish(in_unit(norms(columns), 1 / self.unit))
            return tile

        return distances

    def _directly(self, A: Matrix, columns: slice) -> Array:
        B = self.B[columns, :]
        if not self.metric.is_norm:
            return self.metric.between(A, B)
        return ops.minkowski_tile(as_float64(A), as_float64(B), self.metric.p)

    def _by_product(self, A: Matrix) -> Callable[[slice], Array]:
        """Euclidean norms from a matrix product, and from differences where that cancels."""
        xp = namespace(A)
        augmented = self._augment(A)
        left = ops.left_factor(augmented)
        # Rows that cancel have nearly the same norm, so the left one's stands for both.
        least_accurate = 2 * CANCELLED * ops.norm_column(augmented)[:, None]

        def norms(columns: slice) -> Array:
            squares = ops.inner_products(left, self.augmented_B[columns, :])
            is_accurate = xp.reshape(squares > least_accurate, (-1,))
            cancelled = xp.nonzero(~is_accurate)[0]
            roots = xp.reshape(xp.sqrt(squares), (-1,))
            if cancelled.shape[0]:
                i = cancelled // squares.shape[1]
                j = cancelled % squares.shape[1]
                ops.put(roots, cancelled, ops.pair_distances(A, self.B[columns, :], i, j, 2.0))
            return xp.reshape(roots, squares.shape)

        return norms

    def _augment(self, X: Matrix) -> Matrix:
        augmented: Matrix = ops.augment(X, self.shift, 1.0, namespace(X).float64)
        return augmented


def tile_side() -> int:
    """The side of a square tile of float64."""
    return int((ops.tuning().tile // 4) ** 0.5)


def pairwise_distances(
    X: ArrayLike,
    Y: ArrayLike = None,
    metric: str | Callable[..., float] = "euclidean",
    *,
    p: float = 2,
    n_jobs: int | None = None,
    backend: str | Backend | None = None,
    **options: Any,
) -> ArrayLike:
    """The distance between each row of X and each row of Y.

    Offsets cost no digits, and a row is at exactly 0 from itself.

    Parameters
    ----------
    X : array of shape (m, d)
        The rows.
    Y : array of shape (n, d), optional
        X itself by default.
    metric : str or callable, default "euclidean"
        As for `NearestNeighbors`.
    p : float, default 2
        The exponent for ``"minkowski"``.
    n_jobs : None
        Has no effect: threads follow the limit set for BLAS.
    backend : str, optional
        Where the work runs; by default, where X lives.
    **options
        Those of the metric, as in ``metric_params``. Missing ones are estimated from Y.

    Returns
    -------
    array of shape (m, n)

    Examples
    --------
    >>> import xpml
    >>> xpml.pairwise_distances([[0, 0], [3, 4]])
    array([[0., 5.],
           [5., 0.]])
    """
    check_dense(X, metric)
    measure = read_metric(metric, p, options)
    place = place_of(X, backend)
    with ops.job(place):
        left = read_table(X)
        right = left if Y is None else read_table(Y, "Y")
        if measure.is_precomputed:
            return _checked_distances(ops.as_dense(left.load(left.input_device)), square=Y is None)
        _check_same_width(left, right)
        if Y is not None:
            measure.check_rows(left)
        A = left.load(place)
        B = A if Y is None else right.load(place)
        are_narrow = is_narrow(left.values) and is_narrow(right.values)
        dtype = place.xp.float32 if are_narrow else place.xp.float64
        return left.input_device.asarray(distance_matrix(A, B, measure.fitted(right), dtype))


def _check_same_width(X: Table, Y: Table) -> None:
    check_same_columns(X.columns, Y.columns)
    if X.values.shape[1] != Y.values.shape[1]:
        raise ValueError(
            f"X has {X.values.shape[1]} columns, but Y has {Y.values.shape[1]}; they must match"
        )


def _checked_distances(D: Array, square: bool) -> Array:
    with backend_of(D).current():
        least = check_distances(D, square)
        return namespace(D).maximum(D, 0.0) if least < 0 else D


def distance_matrix(A: Matrix, B: Matrix, metric: Metric, dtype: DType) -> Array:
    """All distances between the rows of A and of B."""
    xp = namespace(A)
    m = A.shape[0]
    n = B.shape[0]
    size = m * n * xp.finfo(dtype).bits // 8
    what = f"a {m:,} x {n:,} matrix of distances"
    require_memory(backend_of(A), size, what, "pass fewer rows at a time, or use NearestNeighbors")
    tiles = DistanceTiles(A, B, metric)
    out = xp.empty((m, n), dtype=dtype, device=A.device)
    width = min(n, 2 * tile_side())
    is_symmetric = A is B

    def fill(rows: slice) -> Array:
        """Returns the largest distance of each tile."""
        band = tiles.band(rows)
        largest = []
        # Of a symmetric matrix, only the tiles from the diagonal on are computed.
        first = rows.start if is_symmetric else 0
        for part in ops.spans(n - first, width):
            columns = slice(first + part.start, first + part.stop)
            tile = astype(band(columns), dtype)
            out[rows, columns] = tile
            if is_symmetric:
                out[columns, rows] = tile.T
            largest.append(xp.max(tile))
        return xp.stack(largest)

    copied_width = 0 if isinstance(A, CSR) else A.shape[1]  # a band copies its dense rows
    height = max(tile_side(), ops.tile_rows(4 * max(width, copied_width)))
    largest = xp.concat(list(ops.parallel_map(fill, ops.spans(m, height))))
    check_no_overflow(largest)
    return out


def check_no_overflow(distances: Array) -> None:
    """Refuse distances that have left the range of their type."""
    if not float(namespace(distances).max(distances)) < math.inf:
        raise ValueError(OVERFLOW)
