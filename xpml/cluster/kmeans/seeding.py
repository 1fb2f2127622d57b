"""Where K-means starts. All random numbers are drawn on the host."""

import math
from collections.abc import Callable

import numpy as np

from xpml import ops
from xpml.backend import (
    CSR,
    Array,
    Matrix,
    as_float64,
    contiguous,
    full,
    namespace,
    to_numpy,
    upload,
)
from xpml.cluster.kmeans.centres import Space
from xpml.core.data.blocks import Block, Rows
from xpml.core.data.medians import SAMPLE_ROWS

SEED_ROWS, SEED_ROWS_PER_CENTRE = 20_000, 64  # more rows than this barely improve the seeds
STALENESS = 4  # one pass places at most this share of the centres placed, or of those to come


def draw(
    rows: Rows, size: int, importance: Callable[[Block], Array], random: np.random.Generator
) -> Block:
    """Up to `size` distinct rows, likelier by importance, and reweighted to stand for all.

    This is priority sampling (Duffield, Lund and Thorup, 2007), which merges across blocks.
    """
    seed = int(random.integers(2**63))

    def best(table: np.ndarray) -> np.ndarray:
        surplus = len(table) - size - 1
        return table if surplus <= 0 else table[np.argpartition(table[:, 0], surplus)[surplus:]]

    def candidates(block: Block) -> np.ndarray:
        # Row i gets the i-th number of the stream, however the rows are cut into blocks.
        stream = np.random.PCG64(seed)
        stream.advance(block.start)
        worth = to_numpy(importance(block))
        priority = worth / (1 - np.random.Generator(stream).random(len(worth)))
        return best(np.stack([priority, worth, block.start + np.arange(len(worth))], axis=1))

    table = rows.reduce(candidates, lambda a, b: best(np.concatenate([a, b])))
    threshold = table[:, 0].min() if len(table) > size else 0.0
    table = table[table[:, 0] > threshold]
    _, worth, numbers = table[np.argsort(table[:, 2])].T
    block = rows.pick(numbers.astype(np.int64))
    factors = upload(block.X, np.maximum(1, threshold / worth))
    return block._replace(weights=block.row_weights() * factors)


def random_rows(rows: Rows, space: Space, k: int, random: np.random.Generator) -> Array:
    """k distinct rows, likelier by weight."""
    return _as_centres(space.metric.prepare(draw(rows, k, Block.row_weights, random).X))


def _as_centres(rows: Matrix) -> Array:
    return ops.as_dense(as_float64(rows))


def uniform_points(rows: Rows, space: Space, k: int, random: np.random.Generator) -> Array:
    """k points from the smallest box around the rows."""
    xp = rows.backend.xp

    box = rows.reduce(_corners, xp.maximum)
    varying = np.flatnonzero(to_numpy(box[0, :] != -box[1, :]))
    draws = np.zeros((k, rows.n_features))
    # A sparse X then takes the same draws as its dense copy.
    draws[:, varying] = random.random((k, len(varying)))
    shares = upload(box, draws)
    centres: Array = space.metric.prepare(shares * box[1, :] - (1 - shares) * box[0, :])
    return centres


def _corners(block: Block) -> Array:
    """The largest -x and the largest x in each column."""
    xp = namespace(block.X)
    if isinstance(block.X, CSR):
        columns = ops.transposed(block.present().X)
        floor = xp.where(columns.lengths < columns.width, full(columns, 1, 0.0), -math.inf)
        each = [ops.segment_totals(sign * columns.data, columns.indptr, True) for sign in (-1, 1)]
        return xp.maximum(xp.stack(each), floor) - (0.0 if columns.width else math.inf)
    present = block.row_weights()[:, None] > 0
    both = (xp.where(present, side, -math.inf) for side in (-block.X, block.X))
    return as_float64(xp.stack([ops.down_columns(xp.max, side) for side in both]))


def kmeans_plusplus(
    rows: Rows, space: Space, k: int, random: np.random.Generator, size: int | None = None
) -> Array:
    """k-means++ on `size` rows, drawn so that small clusters far out are not missed."""
    return _as_centres(space.metric.prepare(plus_plus_rows(rows, space, k, random, size).X))


def plus_plus_rows(
    rows: Rows,
    space: Space,
    k: int,
    random: np.random.Generator,
    size: int | None = None,
    trials: int | None = None,
) -> Block:
    """The rows that it chooses, each the best of so many `trials`."""
    xp, size = rows.backend.xp, size or max(SEED_ROWS, SEED_ROWS_PER_CENTRE * k)

    def remoteness(X: Array) -> Array:
        shift, scale = space.shift_scale
        augmented: Matrix = ops.augment(
            space.metric.prepare(X), shift, scale, xp.float32, limit=ops.CLAMP
        )
        return as_float64(ops.norm_column(augmented))

    if rows.n_present <= size:
        sample = rows.sample(size)
    else:
        typical = xp.mean(remoteness(rows.sample(SAMPLE_ROWS).X))
        sample = draw(rows, size, lambda b: b.row_weights() * (remoteness(b.X) + typical), random)
    X = space.metric.prepare(sample.X)
    chosen = _plus_plus(
        space.shift_scale.augment(X, xp.float64, ops.CLAMP_64),
        sample.row_weights(),
        k,
        random,
        trials or 2 + int(math.log(k)),
    )
    return sample.take(chosen)


def _plus_plus(
    augmented: Matrix, weights: Array, k: int, random: np.random.Generator, trials: int
) -> Array:
    """Greedy k-means++: each centre is the best of a few rows drawn by their squared distance.

    One matrix product serves the candidates of several centres, and nothing waits for the device.
    """
    xp, m = namespace(augmented), augmented.shape[0]

    def candidates(odds: Array, count: int) -> tuple[Array, Array]:
        running = xp.cumulative_sum(odds)
        marks = upload(augmented, random.random(count)) * running[-1]
        found = xp.minimum(xp.searchsorted(running, marks, side="right"), m - 1)
        left = ops.left_factor(ops.take_rows(augmented, found))
        height = ops.tile_rows(ops.row_size(augmented))
        squares = ops.map_tiles(lambda s: ops.inner_products(augmented[s, :], left), m, height)
        return found, xp.maximum(contiguous(squares.T), 0.0)

    first, squares = candidates(weights, 1)
    chosen, nearest = [first], squares[0, :]
    while len(chosen) < k:
        count = max(1, min(len(chosen), k - len(chosen)) // STALENESS)
        count = min(count, 16 * ops.tile_rows(m * trials))
        found, squares = candidates(weights * nearest, count * trials)
        for start in range(0, count * trials, trials):
            after = xp.minimum(squares[start : start + trials, :], nearest)
            best = xp.argmin(after @ weights, axis=0, keepdims=True)
            chosen.append(xp.take(found, best + start))
            nearest = xp.take(after, best, axis=0)[0, :]
    return xp.concat(chosen)


STARTS = {"k-means++": kmeans_plusplus, "random": random_rows, "uniform": uniform_points}
