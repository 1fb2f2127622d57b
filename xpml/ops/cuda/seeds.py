"""Twins of `xpml.ops.seeds`."""

import math

import numpy as np

from xpml.backend import CSR, Array, Matrix, contiguous
from xpml.ops import seeds
from xpml.ops.augmented import CLAMP_64
from xpml.ops.cuda.launching import DOUBLE, THREADS, empty, floats, start, twin
from xpml.ops.runtime.registry import decline
from xpml.ops.seeds import SeedDistances

MAX_DRAWN_ROWS = 2**17  # each mark's block reads them all; more repay a shared running sum
MAX_DIFFERENCES = 2**25  # in one call; more take longer than the launches of a matrix product
PART_ROWS = 2 * THREADS  # for each block of `choose_seeds`
MAX_PARTS = 256  # enough for a large card, and few enough that every block sums their errors


@twin(seeds.draw_rows)
def draw_rows(weights: Array, factors: Array | None, marks: Array) -> Array:
    """In one launch, with no running sum stored."""
    n = weights.shape[0]
    count = marks.shape[0]
    if n > MAX_DRAWN_ROWS:
        decline()
    rows = empty(marks, count, dtype=np.int64)
    start("draw_rows", DOUBLE, count, weights, factors, marks, rows, n, count)
    return rows


@twin(seeds.seed_distances)
def seed_distances(X: Matrix, shift: Matrix, scale: float) -> SeedDistances:
    """For few seeds: one launch, from plain differences."""
    assert not isinstance(X, CSR)
    n, d = X.shape
    if n * d > MAX_DIFFERENCES:
        decline()
    columns = floats(contiguous(X.T))
    constants = n, d, float(scale), CLAMP_64**2

    def distances(rows: Array) -> Array:
        count = rows.shape[0]
        if count * n * d > MAX_DIFFERENCES:
            decline()
        out = empty(rows, count, n, dtype=DOUBLE)
        arguments = *columns, rows, out, count, *constants
        start("seed_distances", DOUBLE, count * n / THREADS, *arguments)
        return out

    return distances


@twin(seeds.sparse_seed_distances)
def sparse_seed_distances(X: CSR, shift: Matrix, scale: float) -> SeedDistances:
    """For few seeds: one launch and no host sync, from plain differences."""
    n = X.shape[0]
    arrays = *floats(X.data), X.indices, X.indptr
    constants = n, float(scale), CLAMP_64**2

    def distances(rows: Array) -> Array:
        count = rows.shape[0]
        if count * X.nnz > MAX_DIFFERENCES:
            decline()
        out = empty(rows, count, n, dtype=DOUBLE)
        arguments = *arrays, rows, out, count, *constants
        start("sparse_seed_distances", DOUBLE, count * n / THREADS, *arguments)
        return out

    return distances


@twin(seeds.choose_seeds)
def choose_seeds(
    weights: Array, to_nearest: Array, candidates: Array, squares: Array, n_trials: int
) -> tuple[Array, Array]:
    """One launch for each seed, and one more."""
    n = weights.shape[0]
    n_trials = int(n_trials)
    n_seeds = candidates.shape[0] // n_trials
    n_parts = min(math.ceil(n / PART_ROWS), MAX_PARTS)
    squares = contiguous(squares)
    errors = empty(weights, n_seeds, n_trials, n_parts)
    chosen = empty(candidates, n_seeds)
    updated = empty(weights, n)
    arrays = weights, contiguous(to_nearest), candidates, squares, errors, chosen, updated
    for seed in range(n_seeds + 1):
        start("choose_seeds", DOUBLE, n_parts, *arrays, seed, n_seeds, n_trials, n, n_parts)
    return chosen, updated
