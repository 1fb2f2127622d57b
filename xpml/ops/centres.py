"""The assignment step of K-means: each row's nearest centre, with bounds on its distances.

`nearest_centres` scores the centres by a product in low precision, whose rounding it bounds.
`rerank_centres` decides the rows that those bounds leave ambiguous, from float64 differences.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from xpml.backend import CSR, Array, DType, Matrix, arange, as_float64, astype, full, namespace
from xpml.ops.augmented import (
    CLAMP,
    augment,
    augment_for_bounds,
    bounding_factor,
    bounds_dtype,
    margin,
    tf32_margin,
    underflow,
)
from xpml.ops.distances import pair_distances
from xpml.ops.indexing import put
from xpml.ops.rows import as_sparse, minus, row_size, scaled, squared_norms, take_rows
from xpml.ops.runtime.jobs import tuning
from xpml.ops.runtime.registry import primitive, sparse_primitive, step
from xpml.ops.runtime.threads import parallel_map, stop_if_cancelled
from xpml.ops.runtime.tiling import map_tiles, spans, sum_tiles, tile_rows
from xpml.ops.sparse.products import sparse_times

SIMD_WIDTH = 8  # centres that a CPU scores against a sparse row by one instruction


class CentreSearch(NamedTuple):
    """What stays fixed while rows are assigned to centres that move.

    Bounds are on distances between the points (x - shift) scale. The centres come in groups of
    `group_size` consecutive ones, and a row gets one lower bound for each group.
    """

    X: Matrix  # one row of the width and the form, dense or sparse, of those to come
    k: int
    group_size: int
    shift: Array
    scale: float  # a power of two
    unit: float  # a power of two that keeps squared differences within float64's range

    @property
    def n_groups(self) -> int:
        """The last may be short."""
        return -(-self.k // self.group_size)


class PackedCentres(NamedTuple):
    """Centres, and the form in which rows are multiplied by them."""

    values: Array  # (k, d) float64
    factor: Array  # float32: `augment_for_bounds`, or for sparse rows `centre_columns`
    norms: Array | None = None  # for sparse rows: (k,) squared


class Assignment(NamedTuple):
    """Each row's centre. A label is certain where its upper bound is below all its lower bounds."""

    labels: Array  # (rows,)
    upper: Array  # (rows,) float64: at least the distance to that centre
    lower: Array  # (rows, groups): at most the distance to any other centre of each group


Assign: TypeAlias = Callable[[Matrix, PackedCentres], Assignment]
Rerank: TypeAlias = Callable[[Matrix, Array, Assignment], Assignment]


def centre_packer(search: CentreSearch) -> Callable[[Array], PackedCentres]:
    """The function that packs centres, once for all blocks of rows."""
    shift = search.shift
    scale = search.scale
    if isinstance(search.X, CSR):
        transpose = centre_columns.bind()
        return lambda values: PackedCentres(values, *transpose(values, shift, scale))

    dtype = namespace(search.X).float32
    shrink = 1 - margin(search.X, dtype)
    floor = underflow(search.X, dtype)
    augmented = augment.bind()

    def pack(values: Array) -> PackedCentres:
        return PackedCentres(values, augmented(values, shift, scale, dtype, shrink, floor, CLAMP))

    return pack


@step
def nearest_centres(search: CentreSearch) -> Assign:
    """``nearest(X, centres)``: the centre with the lowest score for each row, and the bounds."""
    dtype = bounds_dtype(search.X)
    nearest = _nearest_in(dtype, search)
    if not tf32_margin(search.X, dtype):
        return nearest
    precise = _nearest_in(namespace(search.X).float64, search)
    in_two_passes = _rescoring_ambiguous(nearest, precise)
    # With fewer multiplications than a tile has entries, float64 costs less than a second pass.
    min_rows = tile_rows(search.k * search.X.shape[1])
    return lambda X, centres: (precise if X.shape[0] < min_rows else in_two_passes)(X, centres)


def _nearest_in(dtype: DType, search: CentreSearch) -> Assign:
    """By products in this type."""
    xp = namespace(search.X)
    relative_error = margin(search.X, dtype)
    floor = underflow(search.X, dtype)
    n_groups = search.n_groups
    n_padded = n_groups * search.group_size
    height = 2 * tile_rows(max(n_padded, search.X.shape[1] + 2), at_least=128)
    augmented = augment.bind()
    select = two_lowest.bind()

    def score_tile(X: Array, left: Array) -> tuple[Array, ...]:
        stop_if_cancelled()
        rows = augmented(X, search.shift, search.scale, dtype, 1 - relative_error, floor, CLAMP)
        return *select(left @ rows.T, n_groups), xp.abs(rows[:, -2])

    def nearest(X: Matrix, centres: PackedCentres) -> Assignment:
        assert not isinstance(X, CSR)
        factor = centres.factor
        if factor.dtype != dtype:
            factor = augment_for_bounds(centres.values, search.shift, search.scale, dtype)
        left = _padded(bounding_factor(factor), n_padded)
        tiles = [score_tile(X[span, :], left) for span in spans(X.shape[0], height)]
        labels, best, next_best, row_norms = map(xp.concat, zip(*tiles, strict=True))
        norms = row_norms + xp.take(factor[:, -2], labels)
        lowered_by = relative_error + tf32_margin(factor, dtype)
        return _with_bounds(labels, best, next_best, norms, lowered_by, floor)

    return nearest


def _rescoring_ambiguous(rough: Assign, precise: Assign) -> Assign:
    """TF32 leaves too many rows ambiguous to re-rank them by differences, so they go on to this."""

    def nearest(X: Matrix, centres: PackedCentres) -> Assignment:
        xp = namespace(X)
        found = rough(X, centres)
        ambiguous = ambiguous_rows(found.upper, found.lower)
        float32 = xp.finfo(xp.float32)
        for span in spans(ambiguous.shape[0], tile_rows(X.shape[1], at_least=128)):
            rows = ambiguous[span]
            labels, upper, lower = precise(take_rows(X, rows), centres)
            lowered = lower * (1 - float(float32.eps)) - float(float32.smallest_normal)
            put(found.labels, rows, labels)
            put(found.upper, rows, upper)
            put(found.lower, rows, astype(xp.maximum(lowered, 0.0), xp.float32))
        return found

    return nearest


def _padded(left: Array, count: int) -> Array:
    """The centres' side of the product, filled up with centres that are too far to win."""
    xp = namespace(left)
    k, width = left.shape
    if count == k:
        return left
    far = full(left, (count - k, width), 0.0, left.dtype)
    far[:, -1] = float(xp.finfo(xp.float32).max) / 4
    return xp.concat([left, far])


@primitive
def two_lowest(scores: Array, n_groups: int) -> tuple[Array, Array, Array]:
    """For scores of shape (centres, rows): each row's best centre, its score, and the next best.

    The lowest index wins a tie. The last is (rows, groups): the least score in each of the equal
    groups of centres, leaving out the best. `scores` may be overwritten.
    """
    xp = namespace(scores)
    k, n = scores.shape
    labels = xp.argmin(scores, axis=0)
    others = xp.where(arange(scores, k)[:, None] == labels, math.inf, scores)
    next_best = xp.min(xp.reshape(others, (n_groups, k // n_groups, n)), axis=1)
    return labels, xp.min(scores, axis=0), next_best.T


def _with_bounds(
    labels: Array, best: Array, next_best: Array, norms: Array, relative_error: float, floor: float
) -> Assignment:
    """From squared distances that were lowered by ``relative_error * norms`` and by `floor`.

    The upper bound adds back that and the rounding itself. A clamped point has no upper bound.
    """
    xp = namespace(labels)
    squared_upper = as_float64(best + norms * (2.1 * relative_error) + 8 * floor)
    upper = xp.where(norms < CLAMP**2 / 2, xp.sqrt(squared_upper), math.inf)
    return Assignment(labels, upper, xp.sqrt(xp.maximum(next_best, 0.0)))


@nearest_centres.for_sparse
def _nearest_to_sparse(search: CentreSearch) -> Assign:
    """The rows are not augmented, which would copy them: their norms are added afterwards."""
    xp = namespace(search.X)
    factor_rounding = 2 * float(xp.finfo(xp.float32).eps)
    relative_error = margin(search.X, xp.float64) + factor_rounding
    floor = underflow(search.X, xp.float32)
    shift = as_sparse(search.shift[None, :])
    select = sparse_two_lowest.bind()

    def nearest(X: Matrix, centres: PackedCentres) -> Assignment:
        assert centres.norms is not None
        labels, best, next_best, row_norms = select(
            minus(X, shift),
            centres.factor,
            centres.norms,
            search.scale,
            relative_error,
            floor,
            search.group_size,
        )
        norms = row_norms + xp.take(centres.norms, labels)
        return _with_bounds(labels, best, next_best, norms, relative_error, floor)

    return nearest


@primitive
def centre_columns(centres: Array, shift: Array, scale: float) -> tuple[Array, Array]:
    """The points (centres - shift) scale as float32 columns, and their squared norms.

    Columns of zeros follow, up to a multiple of SIMD_WIDTH.
    """
    xp = namespace(centres)
    k, d = centres.shape
    W = full(centres, (d, k + -k % SIMD_WIDTH), 0.0, xp.float32)

    def fill(span: slice) -> Array:
        z = _clamped((centres[:, span] - shift[span]) * scale)
        W[span, :k] = astype(z, xp.float32).T
        return xp.vecdot(z, z)

    return W, sum_tiles(fill, d, tile_rows(4 * k))


@sparse_primitive
def sparse_two_lowest(
    X: CSR,
    W: Array,
    centre_norms: Array,
    scale: float,
    relative_error: float,
    floor: float,
    group_size: int,
) -> tuple[Array, ...]:
    """`two_lowest` of the lowered squared distances of the rows times `scale`, and their norms."""
    xp = namespace(X)
    k = centre_norms.shape[0]
    n_groups = -(-k // group_size)

    def tile(span: slice) -> tuple[Array, ...]:
        rows = as_float64(X[span, :])
        rows = rows.with_data(_clamped(rows.data * scale))
        row_norms = squared_norms(rows)
        lowered_norms = (row_norms[:, None] + centre_norms) * (1 - relative_error)
        scores = full(X, (n_groups * group_size, rows.shape[0]), math.inf)
        scores[:k, :] = (lowered_norms - 2 * sparse_times(rows, W)[:, :k]).T
        return *two_lowest(scores - floor, n_groups), row_norms

    height = tile_rows(max(k, row_size(X)), at_least=128)
    tiles = parallel_map(tile, spans(X.shape[0], height))
    return tuple(xp.concat(parts) for parts in zip(*tiles, strict=True))


def _clamped(z: Array) -> Array:
    xp = namespace(z)
    return xp.minimum(xp.maximum(z, -CLAMP), CLAMP)


def ambiguous_rows(upper: Array, lower: Array) -> Array:
    """The rows whose bounds, as an `Assignment` has them, do not prove their label."""
    xp = namespace(upper)
    to_others = lower[:, 0] if lower.shape[1] == 1 else xp.min(lower, axis=1)
    return xp.nonzero(~(upper < as_float64(to_others)))[0]


@step
def rerank_centres(search: CentreSearch) -> Rerank:
    """``rerank(X, centres, found)`` makes every label certain, in place.

    An ambiguous row gets an infinite upper bound, and the nearest of the centres that its bounds
    leave, by `pair_distances` of the points times `unit`. Among equals the lowest index wins.
    """
    xp = namespace(search.X)
    k = search.k
    min_filtered = tuning().filtered_rows

    def candidate_pairs(found: Assignment, rows: Array) -> Array:
        """Each as k times its row's position in `rows`, plus its centre."""
        if rows.shape[0] < min_filtered:
            return arange(rows, rows.shape[0] * k)
        labels, upper, lower = (take_rows(field, rows) for field in found)
        every = arange(rows, k)
        group_is_far = as_float64(lower) > upper[:, None]
        is_far = xp.take(group_is_far, every // search.group_size, axis=1)
        is_candidate = ~is_far | (labels[:, None] == every)
        return xp.nonzero(xp.reshape(is_candidate, (-1,)))[0]

    def rerank(X: Matrix, centres: Array, found: Assignment) -> Assignment:
        ambiguous = ambiguous_rows(found.upper, found.lower)
        count = ambiguous.shape[0]
        if not count:
            return found
        if search.unit != 1:
            centres = centres * search.unit

        def tile(span: slice) -> Array:
            rows = scaled(take_rows(X, ambiguous[span]), search.unit)
            pairs = candidate_pairs(found, ambiguous[span])
            distances = full(X, rows.shape[0] * k, math.inf)
            put(distances, pairs, pair_distances(rows, centres, pairs // k, pairs % k, 2.0))
            return xp.argmin(xp.reshape(distances, (-1, k)), axis=1)

        labels = map_tiles(tile, count, tile_rows(max(k, row_size(X)), at_least=64))
        put(found.labels, ambiguous, labels)
        put(found.upper, ambiguous, full(X, count, math.inf))
        return found

    return rerank
