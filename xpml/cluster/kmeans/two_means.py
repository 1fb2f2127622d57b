"""Lloyd's iteration for two centres, where a row's cluster is its side of a plane."""

from functools import partial

from xpml import ops
from xpml.backend import Array, astype, full, namespace, to_numpy
from xpml.cluster.kmeans.lloyd import Clustering, Lloyd
from xpml.cluster.kmeans.problem import KMeansProblem
from xpml.core.data.shift_scale import ShiftScale
from xpml.ops import SegmentSums

TILES_PER_TASK = 8  # with fewer, threads spend their time being handed work


def two_means(lloyd: Lloyd, start: Array, max_iter: int) -> Clustering:
    """`Lloyd.run` for k = 2, with one product by a vector in place of the distances.

    That product's rounding may misplace a row at the plane, so the last iteration is left to
    `lloyd`. So are all iterations on sparse rows or with the cosine, and empty clusters.
    """
    n_done = 0
    if lloyd.problem.metric.is_euclidean and not lloyd.problem.rows.is_sparse:
        start, n_done = _iterate_planes(lloyd, start, max_iter - 1)
    found = lloyd.run(start, max_iter - n_done)
    return found._replace(n_iter=n_done + found.n_iter)


def _iterate_planes(lloyd: Lloyd, start: Array, max_iter: int) -> tuple[Array, int]:
    """The centres before the iteration that converged, and the iterations up to them."""
    xp = namespace(start)
    dtype = ops.current_job().product_dtype
    shift, scale = lloyd.problem.shift_scale
    parts = _bind_parts(lloyd.problem)
    no_norm_term = full(shift, 1, 0.0)
    centres = (start - shift) * scale
    sums = SegmentSums.zeros(shift, 2, shift.shape[0])

    n_done = 0
    while n_done < max_iter:
        normal = centres[1, :] - centres[0, :]
        offset = -(normal @ (centres[0, :] + centres[1, :]))[None] / 2
        plane = astype(xp.concat([normal, no_norm_term, offset]), dtype)
        for change in ops.parallel_map(partial(_Part.divide, plane=plane), parts):
            sums += change
        means = sums.totals / sums.weights[:, None] * scale
        statistics = xp.stack([xp.min(sums.counts), xp.sum((means - centres) ** 2)])
        smallest_count, squared_move = to_numpy(statistics)
        if not (smallest_count > 0 and squared_move > lloyd.max_squared_move):
            break
        centres = means
        n_done += 1
    return (shift + centres / scale if n_done else start), n_done


def _bind_parts(problem: KMeansProblem) -> list["_Part"]:
    X, _, weights, _ = problem.rows.whole()
    n, d = X.shape

    def bind(span: slice) -> _Part:
        return _Part(
            ops.as_dense(X[span, :]),
            None if weights is None else weights[span],
            problem.shift_scale,
        )

    return list(ops.parallel_map(bind, ops.spans(n, TILES_PER_TASK * ops.tile_rows(d))))


class _Part:
    """Some rows, and the side of the last plane on which each lay."""

    def __init__(self, X: Array, weights: Array | None, shift_scale: ShiftScale) -> None:
        self.xp = namespace(X)
        self.weights = weights
        self.sides: Array | None = None
        self.sum_by_side = ops.segment_sums.bind(X, shift_scale.shift)
        # BLAS multiplies a vector by long columns up to twice as fast as by short rows.
        n, d = X.shape
        dtype = ops.current_job().product_dtype
        self.columns = self.xp.empty((d + 2, n), dtype=dtype, device=X.device)
        for span in ops.spans(n, ops.tile_rows(4 * d, at_least=64)):
            rows = ops.augment(X[span, :], *shift_scale, dtype, limit=ops.CLAMP)
            self.columns[:, span] = rows.T

    def divide(self, plane: Array) -> SegmentSums:
        """How this plane, a vector to multiply augmented rows by, changes the two sides' sums."""
        before = self.sides
        self.sides = astype(plane @ self.columns > 0, self.xp.int64)
        return self.sum_by_side(self.sides, self.weights, 2, before)
