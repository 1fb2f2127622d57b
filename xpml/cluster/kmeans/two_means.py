"""Lloyd's iteration for two centres, where a row's cluster is its side of a plane."""

import functools

from xpml import ops
from xpml.backend import Array, astype, full, namespace, to_numpy
from xpml.cluster.kmeans.centres import Space
from xpml.cluster.kmeans.lloyd import Setting

TILES_PER_TASK = 8  # with fewer, threads spend their time being handed work


class _Part:
    """Some rows, and the side of the last plane on which each lay."""

    def __init__(self, space: Space, X: Array, weights: Array) -> None:
        self.space, self.X, self.weights = space, X, weights
        self.sides: Array | None = None
        (n, d), dtype = X.shape, ops.current_job().product_dtype
        # BLAS multiplies a vector by long columns up to twice as fast as by short rows.
        self.columns = namespace(X).empty((d + 2, n), dtype=dtype, device=X.device)
        for span in ops.spans(n, ops.tile_rows(4 * d, at_least=64)):
            rows = ops.augment(X[span, :], *space.shift_scale, dtype, limit=ops.CLAMP)
            self.columns[:, span] = rows.T

    def divide(self, plane: Array) -> ops.SegmentSums:
        """How this plane changes the two sides' sums."""
        xp, before = namespace(plane), self.sides
        self.sides = xp.astype(plane @ self.columns > 0, xp.int64)
        return self.space.sums(self.X, self.sides, self.weights, 2, before)


def approach_halves(setting: Setting, start: Array) -> tuple[Array, int]:
    """Centres near those that `lloyd` ends at, and how many of its iterations that has saved.

    One product with a vector replaces the distances. Its rounding may misplace a row at the plane,
    so the last iteration is left to `lloyd`, as are sparse rows, cosines and empty clusters.
    """
    rows, space = setting.rows, setting.space
    if rows.is_sparse or not space.metric.is_euclidean:
        return start, 0
    xp, block, dtype = rows.backend.xp, rows.whole(), ops.current_job().product_dtype
    (shift, scale), (n, d), weights = space.shift_scale, block.X.shape, block.row_weights()
    spans, pad = ops.spans(n, TILES_PER_TASK * ops.tile_rows(d)), full(shift, 1, 0.0)
    parts = list(ops.parallel_map(lambda s: _Part(space, block.X[s, :], weights[s]), spans))
    centres, sums = (start - shift) * scale, ops.SegmentSums.zeros(shift, 2, d)
    for done in range(setting.max_iter - 1):
        normal = centres[1, :] - centres[0, :]
        offset = -(normal @ (centres[0, :] + centres[1, :]))[None] / 2
        plane = astype(xp.concat([normal, pad, offset]), dtype)  # for the columns that augment adds
        for change in ops.parallel_map(functools.partial(_Part.divide, plane=plane), parts):
            sums += change
        means = sums.totals / sums.weights[:, None] * scale
        fewest, move = to_numpy(xp.stack([xp.min(sums.counts), xp.sum((means - centres) ** 2)]))
        if not (fewest > 0 and move > setting.tol * setting.variance):
            return (shift + centres / scale if done else start), done
        centres = means
    return shift + centres / scale, setting.max_iter - 1
