"""The proximal point method, for working sets on which projected gradient steps stall.

Its step b+ = project(b - s g(b+)) takes the gradient at the new point. That is stable for any
length s, so s can grow at each step. Each step is found by semismooth Newton iterations.
"""

from xpml import ops
from xpml.backend import Array, arange, as_float64, full, namespace
from xpml.ops import batch_times
from xpml.svm.dual.problem import Dual
from xpml.svm.dual.projected_gradient import MAX_LENGTH
from xpml.svm.dual.sides import by_problem, by_side, largest_of_sides, problem_dot, sum_of_sides

MAX_STEPS = 30
MAX_NEWTON_STEPS = 30  # for one step
MAX_HALVINGS = 24  # of one Newton step
ARMIJO = 1e-4  # the fraction of its predicted decrease that a Newton step must achieve
FIRST_LENGTH = 1000.0  # in units of 1 / |K|
GROWTH = 5.0  # of the length, after a step that lowered the objective
CUT = 4  # by which it is divided after one that did not


def proximal_steps(K: Array, block: Dual, goal: Array, max_value: float) -> Dual:
    """Multipliers that are no worse, and whose gap is at most `goal` if the steps allow."""
    xp = namespace(K)
    n_sides = goal.shape[0] // K.shape[0]
    dot = problem_dot(n_sides)
    project = ops.project.bind()
    length = full(K, goal.shape, FIRST_LENGTH / max_value)
    is_unsolved = largest_of_sides(block.gap(), n_sides) > goal
    for _ in range(MAX_STEPS):
        ops.stop_if_cancelled()
        low = xp.where(is_unsolved, block.low - block.coef, 0.0)
        high = xp.where(is_unsolved, block.high - block.coef, 0.0)
        move, gradient_change = _proximal_move(K, block.gradient, low, high, length, project)

        is_better = dot(move, block.gradient + gradient_change / 2) < 0
        block = block._replace(
            coef=xp.where(is_better, block.moved(move), block.coef),
            gradient=xp.where(is_better, block.gradient + gradient_change, block.gradient),
        )
        longer = xp.minimum(length * GROWTH, MAX_LENGTH / max_value)
        length = xp.where(is_better, longer, length / CUT)

        is_unsolved = largest_of_sides(block.gap(), n_sides) > goal
        if not bool(xp.any(is_unsolved)):
            break
    return block


def _proximal_move(
    K: Array, g: Array, low: Array, high: Array, s: Array, project: ops.Projection
) -> tuple[Array, Array]:
    """The move d = project(-s (g + Kd)), and Kd, by Newton steps on a guess w for d."""
    xp = namespace(K)
    n_sides = g.shape[0] // K.shape[0]
    dot = problem_dot(n_sides)

    def outcome(w: Array, Kw: Array) -> tuple[Array, Array]:
        """The move that a guess leads to, and a convex merit that is least where they agree."""
        gradient = g + Kw
        d = project(-s * gradient, low, high)
        return d, dot(w, Kw) / 2 - dot(d, gradient + d / (2 * s))

    w = xp.zeros_like(g)
    Kw = xp.zeros_like(g)
    d, merit = outcome(w, Kw)
    has_stalled = xp.zeros_like(s, dtype=xp.bool)
    for _ in range(MAX_NEWTON_STEPS):
        residual = d - w
        K_residual = batch_times(K, residual)
        is_far = dot(residual, K_residual) > dot(d, d) / (4 * s)
        is_unsolved = is_far & ~has_stalled
        is_free = (d > low) & (d < high) & is_unsolved
        # One host sync gives the most free entries, or -1 if all problems are solved.
        counts = sum_of_sides(xp.count_nonzero(is_free, axis=1)[:, None], n_sides)
        n_free = int(xp.max(xp.where(is_unsolved, counts, -1)))
        if n_free < 0:
            return d, Kw + K_residual

        z = _solve_on_free(K, is_free, max(n_free, 1), K_residual, s)
        direction = residual - z
        K_direction = K_residual - batch_times(K, z)

        required = ARMIJO * dot(K_residual, direction)
        fraction = as_float64(is_unsolved)
        for _ in range(MAX_HALVINGS):
            d, new_merit = outcome(w + fraction * direction, Kw + fraction * K_direction)
            falls_short = (new_merit > merit - fraction * required) & is_unsolved
            if not bool(xp.any(falls_short)):
                break
            fraction = xp.where(falls_short, fraction / 2, fraction)
        w = w + fraction * direction
        Kw = Kw + fraction * K_direction
        merit = new_merit
        has_stalled = has_stalled | falls_short
    return d, batch_times(K, d)


def _solve_on_free(K: Array, is_free: Array, n_free: int, right: Array, s: Array) -> Array:
    """z with (K + I/s) z + constant = right on the free entries, sum(z) = 0, and 0 elsewhere.

    Each side has a constant and a sum of its own.
    A problem with fewer than `n_free` free entries is padded with some that count as 0 in K.
    """
    xp = namespace(K)
    batch, q, _ = K.shape
    n_sides = is_free.shape[0] // batch
    is_free = by_problem(is_free, n_sides)
    right = by_problem(right, n_sides)
    chosen = xp.argsort(xp.astype(~is_free, xp.int8), axis=1, stable=True)[:, :n_free]
    mask = as_float64(ops.take_along(is_free, chosen))
    cells = xp.reshape(chosen[:, :, None] * q + chosen[:, None, :], (batch, -1))
    system = xp.reshape(ops.take_along(xp.reshape(K, (batch, -1)), cells), (batch, n_free, n_free))
    if batch > 1:
        system = system * (mask[:, :, None] * mask[:, None, :])
    diagonal = arange(K, n_free)[:, None] == arange(K, n_free)
    system = xp.where(diagonal, system + 1 / s[::n_sides, :, None], system)

    # Solve for the right side, and for a constant of 1 on each side. Then eliminate the constants.
    sides = [mask * as_float64(chosen // (q // n_sides) == side) for side in range(n_sides)]
    columns = xp.stack([ops.take_along(right, chosen) * mask, *sides], axis=2)
    solutions = xp.linalg.solve(system, columns)
    for side in reversed(sides):
        sums = side[:, None, :] @ solutions
        constants = xp.where(sums[:, :, -1:] != 0, sums[:, :, :-1] / sums[:, :, -1:], 0.0)
        solutions = solutions[:, :, :-1] - constants * solutions[:, :, -1:]
    z = xp.zeros_like(right)
    ops.put_along(z, chosen, solutions[:, :, 0])
    return by_side(z, n_sides)
