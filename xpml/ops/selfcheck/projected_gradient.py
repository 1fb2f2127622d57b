"""Example inputs for `projected_steps`, which ``svm/dual/projected_gradient.py`` defines."""

from collections.abc import Iterator
from typing import Any

from xpml.backend import full
from xpml.ops.runtime.registry import PRIMITIVES, Maker


@PRIMITIVES["projected_steps"].examples(lambda result: result[0], tolerance=1e-3)
def _step_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for q, n_sides in ((30, 1), (300, 1), (300, 2)):
        A = make.data(2, q, 3 * q)
        K = A @ A.mT / (3 * q)
        gradient = make.doubles(2 * n_sides, q // n_sides)
        zero = 0 * gradient
        goal = full(K, (2 * n_sides, 1), 1e-5)
        yield (make.dtype, 310, 0.1, 1e6, 0.5), (K, zero - 1, zero + 1, zero, gradient, goal, 300)

    # So many entries move at first that a CUDA twin shares the product among blocks. The second
    # problem starts at its minimum.
    A = make.data(2, 380, 20)
    K = A @ A.mT / 20
    gradient = make.doubles(2, 380)
    gradient[1, :] = 0
    zero = 0 * gradient
    goal = full(K, (2, 1), 0.0)
    yield (make.dtype, 380, 0.1, 1e6, 0.5), (K, zero - 1, zero + 1, zero, gradient, goal, 4)
