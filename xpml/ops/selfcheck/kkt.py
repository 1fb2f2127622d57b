"""Example inputs for `xpml.ops.kkt`."""

from collections.abc import Iterator
from typing import Any

from xpml.backend import as_float64
from xpml.ops.kkt import gradient_extremes, kkt_statistics
from xpml.ops.runtime.registry import Maker


@gradient_extremes.examples()
def _extreme_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    x = as_float64(make.indices(3, 2, 1301))
    yield x, make.doubles(2, 1301), 0 * x, 0 * x + 2


@kkt_statistics.examples()
def _statistics_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for problem in _extreme_examples(make):
        yield *problem, 0.25
