"""Lloyd's iteration for two centres, where a row's cluster is its side of a plane."""

from xpml import ops
from xpml.backend import Array, astype, namespace, to_numpy
from xpml.cluster.lloyd import Setting


def approach_halves(setting: Setting, start: Array) -> tuple[Array, int]:
    """Centres near those that `lloyd` ends at, and how many of its iterations that has saved.

    One product with a vector replaces the distances. Its rounding may misplace a row at the plane,
    so the last iteration is left to `lloyd`, as are sparse rows, cosines and empty clusters.
    """
    rows, (metric, (shift, scale), _) = setting.rows, setting.space
    if rows.is_sparse or not metric.is_euclidean:
        return start, 0
    xp, block = rows.backend.xp, rows.whole()
    X, weights, zero = block.X, block.row_weights(), namespace(shift).zeros_like(shift)
    dtype = ops.current_job().product_dtype
    Z = ops.map_tiles(
        lambda span: ops.augment(X[span, :], shift, scale, dtype, limit=ops.CLAMP),
        X.shape[0],
        ops.tile_rows(X.shape[1]),
    )
    zero, pad = xp.concat([zero, zero[:1], zero[:1]]), zero[:1]
    centres, sides, sums = (start - shift) * scale, None, ops.SegmentSums.zeros(zero, 2, Z.shape[1])
    for done in range(setting.max_iter - 1):
        normal = centres[1, :] - centres[0, :]
        offset = -(normal @ (centres[0, :] + centres[1, :]))[None] / 2
        plane = astype(xp.concat([normal, pad, offset]), dtype)  # for the columns that augment adds
        sides, before = xp.astype(Z @ plane > 0, xp.int64), sides
        sums += ops.segment_sums(Z, zero, sides, weights, 2, before)
        means = sums.totals[:, :-2] / sums.weights[:, None]
        fewest, move = to_numpy(xp.stack([xp.min(sums.counts), xp.sum((means - centres) ** 2)]))
        if not (fewest > 0 and move > setting.tol * setting.variance):
            return (shift + centres / scale if done else start), done
        centres = means
    return shift + centres / scale, setting.max_iter - 1
