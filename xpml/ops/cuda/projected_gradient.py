"""Twin of `projected_steps`, which ``svm/dual/projected_gradient.py`` defines."""

from xpml.backend import Array, DType, namespace
from xpml.ops.cuda.launching import LARGEST_PROBLEM, start, twin
from xpml.ops.projection import CHECK_INTERVAL, FIRST_CHECK, Minimiser
from xpml.ops.runtime.registry import PRIMITIVES, decline


@twin(PRIMITIVES["projected_steps"])
def projected_steps(
    dtype: DType, max_size: int, first_length: float, max_length: float, short_fraction: float
) -> Minimiser:
    """One launch takes every problem to its goal."""
    if max_size > LARGEST_PROBLEM:
        decline()
    lengths = float(first_length), float(max_length), float(short_fraction)

    def minimise(
        K: Array, low: Array, high: Array, x: Array, gradient: Array, goal: Array, max_steps: int
    ) -> tuple[Array, Array]:
        xp = namespace(K)
        batch, q, _ = K.shape
        assert q <= max_size  # the kernel checks no index
        x = xp.array(x, order="C")
        gradient = xp.array(gradient, order="C")
        counts = batch, q, x.shape[0] // batch, int(max_steps), FIRST_CHECK, CHECK_INTERVAL
        start("projected_steps", K.dtype, batch, K, low, high, goal, x, gradient, *counts, *lengths)
        return x, gradient

    return minimise
