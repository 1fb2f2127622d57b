"""Projected gradient on a block whose kernel matrix is at hand: explicit steps, then implicit."""

from xpml import ops
from xpml.backend import Array, arange, as_float64, full, namespace
from xpml.svm.dual.gram import Gram
from xpml.svm.dual.problem import Dual

MAX_STEPS = 300  # explicit ones; after these, a new working set gains more than further steps
IMPLICIT_STEPS = 30
NEWTON_STEPS = 30
HALVINGS = 24
FIRST_IMPLICIT, GROWTH = 1000.0, 5.0  # an implicit step's length, in units of 1 / |K|
LONGEST = 1e12  # in the same units; the inverse of a longer step would vanish in K's rounding


def solve_block(gram: Gram, block: Dual, goal: Array, implicit: bool) -> Array:
    """Multipliers that are no worse, and whose gap is at most `goal` if steps allow.

    If `implicit`, those steps take over wherever the explicit ones fall short.
    """
    xp, K, move = namespace(goal), gram.block(block.rows), block.displacement()
    start = ops.Iterate(move.coef, move.gradient, full(K, goal.shape, 1 / gram.max_value))
    most = ops.tuning().explicit_steps if implicit else MAX_STEPS
    end = ops.projected_steps(K, move.low, move.high, start, goal, LONGEST / gram.max_value, most)
    move = move._replace(coef=end.point, gradient=end.gradient)
    if implicit and (unsolved := xp.nonzero((move.gap() > goal)[:, 0])[0]).shape[0]:
        rest, goal = move.problems(unsolved), xp.take(goal, unsolved, axis=0)
        K = gram.exact().block(rest.rows)
        move.set_problems(unsolved, implicit_steps(K, rest, goal, gram.max_value))
    return block.moved(move.coef)


def implicit_steps(K: Array, block: Dual, goal: Array, size: float) -> Dual:
    """b+ = P(b - s g(b+)), which is stable for any length s, so that s can grow at each step."""
    xp = namespace(K)
    _, low, high, coef, gradient = block
    length = full(K, goal.shape, FIRST_IMPLICIT / size)
    unsolved = block.gap() > goal
    for _ in range(IMPLICIT_STEPS):
        ops.stop_if_cancelled()
        down, up = xp.where(unsolved, low - coef, 0.0), xp.where(unsolved, high - coef, 0.0)
        move, change = _implicit_move(K, gradient, down, up, length)
        better = ops.batch_dot(move, gradient + change / 2) < 0
        coef = xp.where(better, block.moved(move), coef)
        gradient = xp.where(better, gradient + change, gradient)
        length = xp.where(better, xp.minimum(length * GROWTH, LONGEST / size), length / 4)
        block = block._replace(coef=coef, gradient=gradient)
        unsolved = block.gap() > goal
        if not bool(xp.any(unsolved)):
            break
    return block


def _implicit_move(K: Array, g: Array, low: Array, high: Array, s: Array) -> tuple[Array, Array]:
    """The move d = P(-s (g + Kd)), and Kd, by semismooth Newton steps on a guess w for d."""
    xp = namespace(K)

    def outcome(w: Array, Kw: Array) -> tuple[Array, Array]:
        """The move that a guess leads to, and a convex merit that is least where they agree."""
        gradient = g + Kw
        d = ops.project(-s * gradient, low, high)
        return d, ops.batch_dot(w, Kw) / 2 - ops.batch_dot(d, gradient + d / (2 * s))

    w, Kw = xp.zeros_like(g), xp.zeros_like(g)
    d, merit = outcome(w, Kw)
    stuck = xp.zeros_like(s, dtype=xp.bool)
    for _ in range(NEWTON_STEPS):
        r = d - w
        Kr = ops.batch_times(K, r)
        unsettled = (ops.batch_dot(r, Kr) > ops.batch_dot(d, d) / (4 * s)) & ~stuck
        free = (d > low) & (d < high) & unsettled
        count = int(xp.max(xp.where(unsettled[:, 0], xp.count_nonzero(free, axis=1), -1)))
        if count < 0:
            return d, Kw + Kr
        z = _solve_on_free(K, free, max(count, 1), Kr, s)
        direction, K_direction = r - z, Kr - ops.batch_times(K, z)
        promised, share = 1e-4 * ops.batch_dot(Kr, direction), as_float64(unsettled)
        for _ in range(HALVINGS):
            d, reached = outcome(w + share * direction, Kw + share * K_direction)
            short = (reached > merit - share * promised) & unsettled
            if not bool(xp.any(short)):
                break
            share = xp.where(short, share / 2, share)
        w, Kw, merit, stuck = (
            w + share * direction,
            Kw + share * K_direction,
            reached,
            stuck | short,
        )
    return d, ops.batch_times(K, d)


def _solve_on_free(K: Array, free: Array, count: int, right: Array, s: Array) -> Array:
    """z with (K + I/s) z + constant = right on the free entries, sum(z) = 0, and 0 elsewhere."""
    xp, (batch, q) = namespace(K), free.shape
    chosen = xp.argsort(xp.astype(~free, xp.int8), axis=1, stable=True)[:, :count]
    real = as_float64(ops.take_along(free, chosen))
    places = xp.reshape(chosen[:, :, None] * q + chosen[:, None, :], (batch, -1))
    part = xp.reshape(ops.take_along(xp.reshape(K, (batch, -1)), places), (batch, count, count))
    if batch > 1:
        part = part * (real[:, :, None] * real[:, None, :])
    diagonal = arange(K, count)[:, None] == arange(K, count)
    part = xp.where(diagonal, part + 1 / s[:, :, None], part)
    both = xp.linalg.solve(part, xp.stack([ops.take_along(right, chosen) * real, real], axis=2))
    sums = xp.sum(both, axis=1)
    constant = xp.where(sums[:, 1:] != 0, sums[:, :1] / sums[:, 1:], 0.0)
    z = xp.zeros_like(right)
    ops.put_along(z, chosen, both[:, :, 0] - constant * both[:, :, 1])
    return z
