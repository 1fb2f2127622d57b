"""The projected gradient method, on problems whose kernel matrix K is at hand:

    minimise  x'Kx / 2 + c'x   over   low <= x <= high,  sum(x) = 0.

Each step moves against the gradient, and projects back onto that set. There is no momentum: the
speed comes from the step lengths, which alternate between the two of Barzilai and Borwein (Zhou,
Gao and Dai, 2006).

The loop is a primitive. Its twins, in ``ops/cpu/projected_gradient.py`` and
``ops/cuda/projected_steps.cu``, take the same steps, and enter themselves under its name.
"""

from xpml import ops
from xpml.backend import Array, DType, as_float64, full, namespace
from xpml.ops import batch_dot
from xpml.ops.projection import Minimiser
from xpml.ops.runtime.registry import step
from xpml.svm.dual.sides import largest_of_sides, problem_dot

SHORT_FRACTION = 0.5  # the short length is taken once it is below this fraction of the long one
# In units of 1 / |K|. The inverse of a longer step would vanish in K's rounding.
MAX_LENGTH = 1e12


def bind_projected_steps(dtype: DType, max_size: int, max_value: float) -> Minimiser:
    """The method for matrices of this dtype, with at most so many rows and no larger value."""
    return projected_steps.bind(
        dtype, max_size, 1 / max_value, MAX_LENGTH / max_value, SHORT_FRACTION
    )


@step
def projected_steps(
    dtype: DType, max_size: int, first_length: float, max_length: float, short_fraction: float
) -> Minimiser:
    """The function that takes the steps. A twin sizes its buffers from `dtype` and `max_size`.

    So one thread at a time may call it.
    """
    project = ops.project.bind()
    batch_times = ops.batch_times.bind()
    gradient_extremes = ops.gradient_extremes.bind()
    steps_between_checks = ops.tuning().steps_between_checks

    def minimise(
        K: Array, low: Array, high: Array, x: Array, gradient: Array, goal: Array, max_steps: int
    ) -> tuple[Array, Array]:
        xp = namespace(K)
        n_sides = x.shape[0] // K.shape[0]
        dot = problem_dot(n_sides)
        length = full(K, goal.shape, first_length)
        for n_steps in steps_between_checks:
            for _ in range(min(n_steps, max_steps)):
                # Step against the gradient, and project.
                target = project(x - length * gradient, low, high)
                move = target - x
                gradient_change = batch_times(K, move)

                # Where the objective would rise, stop at its minimum along the move.
                # So K need not be positive semidefinite.
                squared_move = dot(move, move)
                curvature = dot(move, gradient_change)
                # The slope is at least squared_move / length, which rounding can hide.
                slope = xp.maximum(-dot(move, gradient), squared_move / length)
                overshoot = xp.where(curvature > 2 * slope, 1 - slope / curvature, 0.0)
                x = target - overshoot * move
                gradient = gradient + (1 - overshoot) * gradient_change

                # Choose the next length.
                long = squared_move / curvature
                centred = _centred_where_moved(gradient_change, move)
                short = curvature / dot(centred, centred)
                chosen = xp.where(short < short_fraction * long, short, long)
                length = xp.minimum(xp.where(curvature > 0, chosen, 2 * length), max_length)

            max_steps -= n_steps
            least, largest = gradient_extremes(x, gradient, low, high)
            is_unsolved = largest_of_sides(largest - least - goal, n_sides) > 0
            if max_steps <= 0 or not bool(xp.any(is_unsolved)):
                break
            # The gap does not fall steadily, so a problem that has met its goal is held there.
            low = xp.where(is_unsolved, low, x)
            high = xp.where(is_unsolved, high, x)
        return x, gradient

    return minimise


def _centred_where_moved(gradient_change: Array, move: Array) -> Array:
    """The change about its mean over the entries that moved, and 0 at the others.

    Leaving those out (Crisci et al., 2020) saves most of the steps.
    """
    moved = as_float64(move != 0)
    mean = batch_dot(gradient_change, moved) / namespace(move).maximum(batch_dot(moved, moved), 1.0)
    centred: Array = (gradient_change - mean) * moved
    return centred
