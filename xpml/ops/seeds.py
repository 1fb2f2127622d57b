"""The steps of greedy k-means++: drawing candidates, measuring to them, and choosing among them."""

from collections.abc import Callable
from typing import TypeAlias

from xpml.backend import CSR, Array, Matrix, contiguous, namespace
from xpml.ops.augmented import CLAMP_64, augment_for_bounds, left_factor
from xpml.ops.rows import inner_products, row_size, take_rows
from xpml.ops.runtime.registry import primitive, sparse_step, step
from xpml.ops.runtime.tiling import map_tiles, tile_rows

SeedDistances: TypeAlias = Callable[[Array], Array]


@primitive
def draw_rows(weights: Array, factors: Array | None, marks: Array) -> Array:
    """A row for each mark in [0, 1), with odds of its weight times its factor.

    It is the first at which the odds' running sum passes that fraction of all; or else the last.
    """
    xp = namespace(weights)
    running = xp.cumulative_sum(weights if factors is None else weights * factors)
    return xp.searchsorted(running[: running.shape[0] - 1], marks * running[-1], side="right")


@step
def seed_distances(X: Matrix, shift: Matrix, scale: float) -> SeedDistances:
    """``distances(seeds)``: the squared distances of the rows of these numbers to all rows.

    They are between the points (x - shift) scale, in float64 and of shape (seeds, rows). Each is
    right to float32's rounding of the two points, and that of a row to itself is 0.
    """
    xp = namespace(X)
    augmented = augment_for_bounds(X, shift, scale, xp.float64, CLAMP_64)
    height = tile_rows(row_size(augmented))

    def distances(seeds: Array) -> Array:
        left = left_factor(take_rows(augmented, seeds))
        squares = map_tiles(lambda s: inner_products(augmented[s, :], left), X.shape[0], height)
        return xp.maximum(contiguous(squares.T), 0.0)

    return distances


@seed_distances.for_sparse
@sparse_step
def sparse_seed_distances(X: CSR, shift: Matrix, scale: float) -> SeedDistances:
    """The same for sparse rows."""
    return seed_distances.definition(X, shift, scale)


@primitive
def choose_seeds(
    weights: Array, to_nearest: Array, candidates: Array, squares: Array, n_trials: int
) -> tuple[Array, Array]:
    """From each `n_trials` candidates in turn, the one that leaves the least error, or the first.

    `squares` are their `seed_distances`. The error is the weighted sum of `to_nearest`, each row's
    squared distance to its nearest seed. It returns the chosen, and `to_nearest` after them.
    """
    xp = namespace(weights)
    seeds = []
    for start in range(0, candidates.shape[0], n_trials):
        trials = slice(start, start + n_trials)
        if_chosen = xp.minimum(squares[trials, :], to_nearest)
        best = xp.argmin(if_chosen @ weights, axis=0, keepdims=True)
        seeds.append(take_rows(candidates[trials], best))
        to_nearest = take_rows(if_chosen, best)[0, :]
    return seeds[0] if len(seeds) == 1 else xp.concat(seeds), to_nearest
