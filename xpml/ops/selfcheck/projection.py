"""Example inputs for `xpml.ops.projection`."""

from collections.abc import Iterator
from typing import Any

from xpml.ops.projection import batch_times, project, snapped_sum
from xpml.ops.runtime.registry import Maker


@project.examples()
def _projection_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    yield make.doubles(2, 301) + 1, -(make.doubles(2, 301) ** 2), make.doubles(2, 301) ** 2


@snapped_sum.examples()
def _sum_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    x = make.doubles(2, 301)
    yield x, make.doubles(2, 301), 0 * x - 1, 0 * x + 1


@batch_times.examples()
def _product_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    A = make.data(2, 37, 37)
    yield A + A.mT, make.doubles(2, 37) * make.indices(2, 2, 37)
