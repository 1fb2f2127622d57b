"""Example inputs for `xpml.ops.kkt`."""

import math
from collections.abc import Iterator
from typing import Any

from xpml.backend import as_float64, upload
from xpml.ops.kkt import gradient_extremes, kkt_multiplier, kkt_statistics
from xpml.ops.runtime.registry import Maker


@gradient_extremes.examples()
def _extreme_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    x = as_float64(make.indices(3, 2, 1301))
    yield x, make.doubles(2, 1301), 0 * x, 0 * x + 2


@kkt_statistics.examples()
def _statistics_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for problem in _extreme_examples(make):
        yield *problem, 0.25


@kkt_multiplier.examples()
def _multiplier_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    """Only the first problem has free entries."""
    x = as_float64(make.indices(3, 5, 301))
    x[1:, :] = 0
    least = upload(x, [[-1.0], [-1.0], [3.0], [math.inf], [math.inf]])
    largest = upload(x, [[2.0], [2.0], [-math.inf], [2.0], [-math.inf]])
    yield x, make.doubles(5, 301), 0 * x, 0 * x + 2, least, largest
