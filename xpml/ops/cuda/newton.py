"""Twins of `xpml.ops.newton`. Kernels see each table transposed, with a row for each machine."""

import itertools
import math
from typing import Any

import numpy as np

from xpml import ops
from xpml.backend import Array, contiguous, full, namespace, to_numpy, upload
from xpml.ops import Grams, LineStep, Margins, Parabola, UnitLoss
from xpml.ops.cuda.launching import DOUBLE, FULL_CARD, THREADS, empty, floats, start, twin
from xpml.ops.newton import line_search as searches
from xpml.ops.runtime.registry import decline

# Rounds of a line search between two host syncs. Most searches need about FIRST_ROUNDS.
FIRST_ROUNDS = 8
MORE_ROUNDS = 4
SEARCH_FIELDS = 10  # of the kernel's `Search`
RULES = (  # in the order of the kernel's `Rules`
    searches.MAX_TRIALS,
    searches.MIN_BRACKET,
    searches.MAX_GROWTH,
    searches.SHRINKAGE,
    searches.SLOPE_TOL,
    searches.OVERSHOT,
    searches.BALANCE_TOL,
    searches.TINY,
)

PATCH = 4  # the side of a thread's square of a Gram matrix
MAX_GRAM_COLUMNS = 128  # wider rows repay gathering the curved ones for cuBLAS


def _by_machine(table: Array | None) -> Array | None:
    """It is no copy if the table is in Fortran order."""
    return None if table is None else contiguous(table.T)


def _loss(margins: Margins, unit_loss: UnitLoss) -> tuple[Any, ...]:
    """The fields of the kernels' `Loss`."""
    return *map(_by_machine, margins), unit_loss.stiffness, int(unit_loss.squared)


def _sizes(scores: Array) -> tuple[int, int, int]:
    """The rows, the machines, and the parts of each machine's rows. A block takes one part."""
    n, machines = scores.shape
    return n, machines, max(1, min(math.ceil(n / THREADS), FULL_CARD // machines))


def _sums(name: str, count: int, scores: Array, *arguments: Any) -> Array:
    """Start a kernel that takes `count` sums over each part, and add those up for each machine."""
    n, machines, n_parts = _sizes(scores)
    out = empty(scores, count, machines, n_parts)
    start(name, DOUBLE, machines * n_parts, *arguments, out, n, machines, n_parts)
    return out[:, :, 0] if n_parts == 1 else namespace(out).sum(out, axis=2)


@twin(ops.loss_terms)
def loss_terms(
    margins: Margins,
    unit_loss: UnitLoss,
    products: Array,
    intercept: Array,
    offsets: Array | None,
    far: float,
) -> tuple[Array, Array, Array, Array]:
    """In one pass."""
    shifted, slopes, curvatures = (empty(products, *products.T.shape) for _ in range(3))
    point = _by_machine(products), intercept, _by_machine(offsets)
    arguments = *_loss(margins, unit_loss), *point, float(far), shifted, slopes, curvatures
    sums = _sums("loss_terms", 5, products, *arguments)
    return shifted.T, slopes.T, curvatures.T, sums


@twin(ops.loss_derivatives)
def loss_derivatives(
    margins: Margins,
    unit_loss: UnitLoss,
    scores: Array,
    change: Array | None,
    drift: Array,
    lengths: Array,
) -> Array:
    """In one pass."""
    line = _by_machine(scores), _by_machine(change), drift, lengths
    return _sums("loss_derivatives", 2, scores, *_loss(margins, unit_loss), *line)


@twin(ops.slope_sums)
def slope_sums(margins: Margins, unit_loss: UnitLoss, scores: Array) -> Array:
    """In one pass."""
    return _sums("slope_sums", 3, scores, *_loss(margins, unit_loss), _by_machine(scores))


@twin(ops.line_search)
def line_search(
    margins: Margins,
    free_intercept: bool,
    unit_loss: UnitLoss,
    scores: Array,
    curvatures: Array,
    change: Array,
    parabola: Parabola,
    slope: np.ndarray,
) -> LineStep:
    """One launch for each trial. The brackets stay on the device, so few trials need a sync."""
    n, machines, n_parts = _sizes(scores)
    tables = map(_by_machine, (scores, curvatures, change))
    numbers = *map(contiguous, parabola), upload(scores, to_numpy(slope)), upload(scores, RULES)
    fixed = *_loss(margins, unit_loss), *tables, int(free_intercept), *numbers, n, machines, n_parts
    buffers = itertools.cycle(
        (empty(scores, machines, SEARCH_FIELDS), empty(scores, 3, machines, n_parts))
        for _ in range(2)
    )
    last: tuple[Any, Any] = None, None
    rounds = FIRST_ROUNDS
    while True:  # each stage has at most MAX_TRIALS rounds
        for written in itertools.islice(buffers, rounds):
            start("line_search", DOUBLE, machines * n_parts, *fixed, *last, *written)
            last = written
        state, _ = last
        stages, lengths, *_ = to_numpy(state).T
        if not stages.any():
            return lengths, state[:, 1], state[:, 2], state[:, 3]
        rounds = MORE_ROUNDS


@twin(ops.weighted_grams)
def weighted_grams(X: Any, origin: Array | None) -> Grams:
    """For narrow rows. One launch serves all machines, and copies no row."""
    n, d = X.shape
    if d > MAX_GRAM_COLUMNS or not X.flags.c_contiguous:
        decline()
    xp = namespace(X)
    n_patches = math.comb(math.ceil((d + 1) / PATCH) + 1, 2)

    def grams(curvatures: Array, machines: list[int]) -> Array:
        count = len(machines)
        entries = count * (d + 1) ** 2
        to_fill_card = FULL_CARD * THREADS // (count * n_patches)
        repaid = n // (d + 1)  # parts, whose matrices are then no larger than their rows
        n_parts = max(1, min(repaid, to_fill_card, ops.tile_rows(entries)))
        out = empty(curvatures, n_parts, entries)
        chosen = upload(X, np.array(machines, np.int64))
        arguments = *floats(X), origin, _by_machine(curvatures), chosen, out, n, d, count, n_parts
        start("weighted_grams", DOUBLE, n_parts * count * n_patches / THREADS, *arguments)
        return xp.reshape(full(out, n_parts, 1.0) @ out, (count, d + 1, d + 1))

    return grams
