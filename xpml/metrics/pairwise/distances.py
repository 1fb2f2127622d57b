"""All distances between two sets of rows."""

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
from xpml.core.validation import is_narrow, place_of, read_table
from xpml.metrics.pairwise.metrics import Metric, check_latitudes
from xpml.metrics.pairwise.names import read_metric
from xpml.metrics.pairwise.precomputed import check_dense, check_distances

# A squared distance below this share of the squared norms has lost too many digits in the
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
        same = A is B
        if isinstance(A, CSR) != isinstance(B, CSR):
            A, B = ops.as_sparse(A), ops.as_sparse(B)
        self.metric = metric = metric.on(B)
        B = metric.prepare(B)
        self.unit = safe_unit(B) if metric.is_norm else 1.0
        self.B = in_unit(B, self.unit)
        self.A = self.B if same else in_unit(metric.prepare(A), self.unit)
        self.by_product = metric.is_norm and metric.p == 2 and B.shape[1] > FEW_COLUMNS
        if self.by_product:
            self.shift = ShiftScale.around(self.B).shift
            self.right = self._augment(self.B)

    def _augment(self, X: Matrix) -> Any:
        return ops.augment(X, self.shift, 1.0, namespace(X).float64)

    def band(self, rows: slice) -> Callable[[slice], Array]:
        """A function from a span of B to the distances between those `rows` of A and that span."""
        xp, A = namespace(self.A), self.A[rows, :]
        if self.by_product:
            # Rows that cancel have nearly the same norm, so the left one's stands for both.
            least_sound = 2 * CANCELLED * ops.norm_column(augmented := self._augment(A))[:, None]
            left = ops.left_factor(augmented)

        def norms(columns: slice) -> Array:
            ops.stop_if_cancelled()
            B = self.B[columns, :]
            if not self.metric.is_norm:
                return self.metric.between(A, B)
            if not self.by_product:
                return ops.minkowski_tile(as_float64(A), as_float64(B), self.metric.p)
            squares = ops.inner_products(left, self.right[columns, :])
            sound = xp.reshape(squares > least_sound, (-1,))
            places, flat = xp.nonzero(~sound)[0], xp.reshape(xp.sqrt(squares), (-1,))
            if places.shape[0]:
                i, j = places // B.shape[0], places % B.shape[0]
                ops.put(flat, places, ops.pair_distances(A, B, i, j, 2.0))
            return xp.reshape(flat, squares.shape)

        return lambda columns: self.metric.finish(in_unit(norms(columns), 1 / self.unit))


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
    with ops.job(place := place_of(X, backend)):
        left = read_table(X)
        right = left if Y is None else read_table(Y, "Y")
        if measure.name == "precomputed":
            return _checked_distances(left.load(left.input_device), square=Y is None)
        check_same_columns(left.columns, right.columns)
        if (d := left.values.shape[1]) != right.values.shape[1]:
            raise ValueError(
                f"X has {d} columns, but Y has {right.values.shape[1]}; they must match"
            )
        narrow = is_narrow(left.values) and is_narrow(right.values)
        A, dtype = left.load(place), place.xp.float32 if narrow else place.xp.float64
        B = A if Y is None else right.load(place)
        if Y is not None and measure.name == "haversine":
            check_latitudes(left)
        return left.input_device.asarray(distance_matrix(A, B, measure.fitted(right), dtype))


def _checked_distances(D: Array, square: bool) -> Array:
    with backend_of(D).current():
        return namespace(D).maximum(D, 0.0) if check_distances(D, square) < 0 else D


def distance_matrix(A: Matrix, B: Matrix, metric: Metric, dtype: DType) -> Array:
    """All distances between the rows of A and of B."""
    m, n = A.shape[0], B.shape[0]
    size, what = m * n * namespace(A).finfo(dtype).bits // 8, f"a {m:,} x {n:,} matrix of distances"
    require_memory(backend_of(A), size, what, "pass fewer rows at a time, or use NearestNeighbors")
    tiles = DistanceTiles(A, B, metric)
    out = namespace(A).empty((m, n), dtype=dtype, device=A.device)
    width = min(n, 2 * tile_side())

    def fill(rows: slice) -> Array:
        band, largest = tiles.band(rows), []
        # Of a symmetric matrix, only the tiles from the diagonal on are computed.
        first = rows.start if A is B else 0
        for part in ops.spans(n - first, width):
            columns = slice(first + part.start, first + part.stop)
            out[rows, columns] = tile = astype(band(columns), dtype)
            if A is B:
                out[columns, rows] = tile.T
            largest.append(namespace(A).max(tile))
        return namespace(A).stack(largest)

    copied = 0 if isinstance(A, CSR) else A.shape[1]
    height = max(tile_side(), ops.tile_rows(4 * max(width, copied)))
    check_no_overflow(namespace(A).concat(list(ops.parallel_map(fill, ops.spans(m, height)))))
    return out


def check_no_overflow(distances: Array) -> None:
    """Refuse distances that have left the range of their type."""
    if not float(namespace(distances).max(distances)) < math.inf:
        raise ValueError(OVERFLOW)
