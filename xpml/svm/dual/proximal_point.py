"""The proximal point method, for working sets on which projected gradient steps stall.

Its step b+ = project(b - s g(b+)) takes the gradient at the new point. That is stable for any
length s, so s can grow at each step. Each step is found by semismooth Newton iterations.
"""

from xpml import ops
from xpml.backend import Array, arange, as_float64, full, namespace
from xpml.ops import batch_dot, batch_times
from xpml.svm.dual.problem import Dual
from xpml.svm.dual.projected_gradient import MAX_LENGTH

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
    project = ops.project.bind()
    length = full(K, goal.shape, FIRST_LENGTH / max_value)
    is_unsolved = block.gap() > goal
    for _ in range(MAX_STEPS):
        ops.stop_if_cancelled()
        low = xp.where(is_unsolved, block.low - block.coef, 0.0)
        high = xp.where(is_unsolved, block.high - block.coef, 0.0)
        move, gradient_change = _proximal_move(K, block.gradient, low, high, length, project)

        is_better = batch_dot(move, block.gradient + gradient_change / 2) < 0
        block = block._replace(
            coef=xp.where(is_better, block.moved(move), block.coef),
            gradient=xp.where(is_better, block.gradient + gradient_change, block.gradient),
        )
        longer = xp.minimum(length * GROWTH, MAX_LENGTH / max_value)
        length = xp.where(is_better, longer, length / CUT)

        is_unsolved = block.gap() > goal
        if not bool(xp.any(is_unsolved)):
            break
    return block


def _proximal_move(
    K: Array, g: Array, low: Array, high: Array, s: Array, project: ops.Projection
) -> tuple[Array, Array]:
    """The move d = project(-s (g + Kd)), and Kd, by Newton steps on a guess w for d."""
    xp = namespace(K)

    def outcome(w: Array, Kw: Array) -> tuple[Array, Array]:
        """The move that a guess leads to, and a convex merit that is least where they agree."""
        gradient = g + Kw
        d = project(-s * gradient, low, high)
        return d, batch_dot(w, Kw) / 2 - batch_dot(d, gradient + d / (2 * s))

    w = xp.zeros_like(g)
    Kw = xp.zeros_like(g)
    d, merit = outcome(w, Kw)
    has_stalled = xp.zeros_like(s, dtype=xp.bool)
    for _ in range(MAX_NEWTON_STEPS):
        residual = d - w
        K_residual = batch_times(K, residual)
        is_far = batch_dot(residual, K_residual) > batch_dot(d, d) / (4 * s)
        is_unsolved = is_far & ~has_stalled
        is_free = (d > low) & (d < high) & is_unsolved
        # One host sync gives the most free entries, or -1 if all problems are solved.
        n_free = int(xp.max(xp.where(is_unsolved[:, 0], xp.count_nonzero(is_free, axis=1), -1)))
        if n_free < 0:
            return d, Kw + K_residual

        z = _solve_on_free(K, is_free, max(n_free, 1), K_residual, s)
        direction = residual - z
        K_direction = K_residual - batch_times(K, z)

        required = ARMIJO * batch_dot(K_residual, direction)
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

    A problem with fewer than `n_free` of them is padded with entries whose rows of K count as 0.
    """
    xp = namespace(K)
    batch, q = is_free.shape
    chosen = xp.argsort(xp.astype(~is_free, xp.int8), axis=1, stable=True)[:, :n_free]
    mask = as_float64(ops.take_along(is_free, chosen))
    cells = xp.reshape(chosen[:, :, None] * q + chosen[:, None, :], (batch, -1))
    system = xp.reshape(ops.take_along(xp.reshape(K, (batch, -1)), cells), (batch, n_free, n_free))
    if batch > 1:
        system = system * (mask[:, :, None] * mask[:, None, :])
    diagonal = arange(K, n_free)[:, None] == arange(K, n_free)
    system = xp.where(diagonal, system + 1 / s[:, :, None], system)

    # For the right side, and for a constant of 1.
    solutions = xp.linalg.solve(
        system, xp.stack([ops.take_along(right, chosen) * mask, mask], axis=2)
    )
    sums = xp.sum(solutions, axis=1)
    constant = xp.where(sums[:, 1:] != 0, sums[:, :1] / sums[:, 1:], 0.0)
    z = xp.zeros_like(right)
    ops.put_along(z, chosen, solutions[:, :, 0] - constant * solutions[:, :, 1])
    return z
