"""Example inputs for `xpml.ops.projection`."""

from collections.abc import Iterator
from typing import Any

from xpml.backend import as_float64, full
from xpml.ops.projection import Iterate, gradient_extremes, kkt_figures, project, projected_steps
from xpml.ops.runtime.registry import Maker


@project.examples()
def _projection_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    yield make.doubles(2, 301) + 1, -(make.doubles(2, 301) ** 2), make.doubles(2, 301) ** 2


@gradient_extremes.examples()
def _extreme_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    x = as_float64(make.indices(3, 2, 1301))
    yield x, make.doubles(2, 1301), 0 * x, 0 * x + 2


@kkt_figures.examples()
def _figure_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for problem in _extreme_examples(make):
        yield *problem, 0.25


@projected_steps.examples(lambda at: at.point, tolerance=1e-3)
def _step_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for q in (30, 300):
        A, gradient = make.data(2, q, 3 * q), make.doubles(2, q)
        zero, length = 0 * gradient, full(A, (2, 1), 0.1)
        start = Iterate(zero, gradient, length)
        yield A @ A.mT / (3 * q), zero - 1, zero + 1, start, length / 1e4, 1e6, 300
