"""The assignment step of K-means: each row's nearest centre, with bounds on its distances."""

import math
from typing import Any, NamedTuple

from xpml.backend import CSR, Array, Matrix, arange, as_float64, astype, full, namespace
from xpml.ops.augmented import CLAMP, augment_for_bounds, left_factor, margin, underflow
from xpml.ops.distances import pair_distances
from xpml.ops.indexing import put
from xpml.ops.runtime.jobs import current_job, tuning
from xpml.ops.runtime.registry import Forms, primitive, sparse_primitive
from xpml.ops.runtime.threads import parallel_map, stop_if_cancelled
from xpml.ops.runtime.tiling import map_tiles, spans, sum_tiles, tile_rows
from xpml.ops.sparse.matrices import minus, row_size, scaled, squared_norms, take_rows
from xpml.ops.sparse.products import sparse_times

ABREAST = 8  # centres that a CPU scores by one instruction


class Assignment(NamedTuple):
    """Each row's centre. The centres come in groups, which are runs of equal length."""

    labels: Array  # (rows,)
    upper: Array  # (rows,) float64: at least the distance to that centre
    lower: Array  # (rows, groups): at most the distance to any other centre of each group


@primitive
def nearest_centres(
    X: Any, centres: Array, forms: Forms, shift: Array, scale: float, run: int
) -> Assignment:
    """Distances are in the coordinates (x - shift) scale, and a group has `run` centres.

    A label is certain only where its upper bound is below all the lower bounds.
    """
    xp, dtype, groups = namespace(X), current_job().product_dtype, -(-centres.shape[0] // run)
    left = forms.get(dtype, lambda: _padded_factor(centres, shift, scale, groups * run))

    def tile(span: slice) -> tuple[Array, ...]:
        stop_if_cancelled()
        rows = augment_for_bounds(X[span, :], shift, scale, dtype)
        return *two_lowest(left @ rows.T, groups), xp.abs(rows[:, -2])

    height = 2 * tile_rows(max(left.shape), at_least=128)
    tiles = map(tile, spans(X.shape[0], height))
    labels, best, others, norms = (xp.concat(parts) for parts in zip(*tiles, strict=True))
    return _with_bounds(
        labels,
        best,
        others,
        norms + xp.take(left[:, -1], labels),
        margin(X, dtype),
        underflow(X, dtype),
    )


@nearest_centres.for_sparse
def _nearest_to_sparse(
    X: CSR, centres: Array, forms: Forms, shift: Array, scale: float, run: int
) -> Assignment:
    """The rows are not augmented, which would copy them: their norms are added afterwards."""
    xp, columns = namespace(X), forms.get("sparse", lambda: centre_columns(centres, shift, scale))
    X, floor = minus(X, shift), underflow(X, xp.float32)
    share = margin(X, xp.float64) + 2 * float(xp.finfo(xp.float32).eps)  # W is rounded to float32
    labels, best, others, norms = sparse_two_lowest(X, columns, scale, share, floor, run)
    return _with_bounds(labels, best, others, norms + xp.take(columns.norms, labels), share, floor)


class CentreColumns(NamedTuple):
    """Centres in the coordinates."""

    W: Array  # (d, k) in float32, filled up with zeros to a multiple of ABREAST
    norms: Array  # (k,) squared


@primitive
def centre_columns(centres: Array, shift: Array, scale: float) -> CentreColumns:
    """The form in which sparse rows are multiplied by them."""
    xp, (k, d) = namespace(centres), centres.shape
    W = full(centres, (d, k + -k % ABREAST), 0.0, xp.float32)

    def fill(span: slice) -> Array:
        z = xp.minimum(xp.maximum((centres[:, span] - shift[span]) * scale, -CLAMP), CLAMP)
        W[span, :k] = astype(z, xp.float32).T
        return xp.vecdot(z, z)

    return CentreColumns(W, sum_tiles(fill, d, tile_rows(4 * k)))


@sparse_primitive
def sparse_two_lowest(
    X: CSR, centres: CentreColumns, scale: float, share: float, floor: float, run: int
) -> tuple[Array, ...]:
    """`two_lowest` of the lowered squared distances of the rows times `scale`, and their norms."""
    xp, k = namespace(X), centres.norms.shape[0]

    def tile(span: slice) -> tuple[Array, ...]:
        rows = as_float64(X[span, :])
        rows = rows.with_data(xp.minimum(xp.maximum(rows.data * scale, -CLAMP), CLAMP))
        norms, scores = squared_norms(rows), full(X, (k + -k % run, rows.shape[0]), math.inf)
        products = sparse_times(rows, centres.W)[:, :k]
        scores[:k, :] = ((norms[:, None] + centres.norms) * (1 - share) - 2 * products).T
        return *two_lowest(scores - floor, -(-k // run)), norms

    tiles = parallel_map(tile, spans(X.shape[0], tile_rows(max(k, row_size(X)), at_least=128)))
    return tuple(xp.concat(parts) for parts in zip(*tiles, strict=True))


def _with_bounds(
    labels: Array, best: Array, others: Array, norms: Array, share: float, floor: float
) -> Assignment:
    """From squares that were lowered by `floor` and by a `share` of `norms`, to cover rounding."""
    xp = namespace(labels)
    most = as_float64(best + norms * (2.1 * share) + 8 * floor)
    upper = xp.where(norms < CLAMP**2 / 2, xp.sqrt(most), math.inf)
    return Assignment(labels, upper, xp.sqrt(xp.maximum(others, 0.0)))


def _padded_factor(centres: Array, shift: Array, scale: float, count: int) -> Array:
    """The centres' side of the product, filled up with centres that are too far to win."""
    xp, dtype, (k, d) = namespace(centres), current_job().product_dtype, centres.shape
    left = left_factor(augment_for_bounds(centres, shift, scale, dtype))
    if count == k:
        return left
    far = full(centres, (count - k, d + 2), 0.0, dtype)
    far[:, -1] = float(xp.finfo(xp.float32).max) / 4
    return xp.concat([left, far])


@primitive
def settle_centres(
    X: Matrix, centres: Array, found: Assignment, unit: float, run: int
) -> Assignment:
    """Make every label certain, in place. One that was in doubt gets an infinite upper bound.

    It is chosen among the centres that the bounds leave, by `pair_distances` of the rows times
    `unit`, a power of two. Among equals the lowest index wins.
    """
    xp, k = namespace(X), centres.shape[0]
    to_others = found.lower[:, 0] if run >= k else xp.min(found.lower, axis=1)
    doubtful = xp.nonzero(~(found.upper < as_float64(to_others)))[0]
    if not doubtful.shape[0]:
        return found
    centres, every = centres if unit == 1 else centres * unit, arange(X, k)

    def tile(span: slice) -> Array:
        rows, labels, upper, lower = (
            take_rows(X, doubtful[span]),
            *(xp.take(a, doubtful[span], axis=0) for a in found),
        )
        pairs = arange(X, rows.shape[0] * k)
        if rows.shape[0] >= tuning().filtered_rows:
            ruled_out = xp.take(as_float64(lower) > upper[:, None], every // run, axis=1)
            pairs = xp.nonzero(xp.reshape(~ruled_out | (labels[:, None] == every), (-1,)))[0]
        distances, rows = full(X, rows.shape[0] * k, math.inf), scaled(rows, unit)
        put(distances, pairs, pair_distances(rows, centres, pairs // k, pairs % k, 2.0))
        return xp.argmin(xp.reshape(distances, (-1, k)), axis=1)

    labels = map_tiles(tile, doubtful.shape[0], tile_rows(max(k, row_size(X)), 64))
    put(found.labels, doubtful, labels)
    put(found.upper, doubtful, full(X, doubtful.shape, math.inf))
    return found


@primitive
def two_lowest(scores: Array, groups: int) -> tuple[Array, Array, Array]:
    """For scores of shape (centres, rows): each row's best centre, its score, and the next best.

    The lowest index wins a tie. The last is (rows, groups): the least score in each of `groups`
    equal runs of centres, leaving out the best. `scores` may be overwritten.
    """
    xp = namespace(scores)
    k, rows = scores.shape
    labels = xp.argmin(scores, axis=0)
    others = xp.where(arange(scores, k)[:, None] == labels, math.inf, scores)
    next_best = xp.min(xp.reshape(others, (groups, k // groups, rows)), axis=1)
    return labels, xp.min(scores, axis=0), next_best.T
