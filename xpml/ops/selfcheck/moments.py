"""Example inputs for `xpml.ops.moments`."""

from collections.abc import Iterator
from typing import Any

from xpml.ops.moments import dense_moments, standardise
from xpml.ops.runtime.registry import Maker


@dense_moments.examples()
def _moment_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    weights = make.doubles(101) ** 2
    weights[:40] = 0
    for each in (None, weights):
        yield make.data(101, 19), each, make.doubles(19)


@standardise.examples()
def _standardise_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for n, d in ((101, 3), (5, 300)):
        yield make.data(n, d), make.doubles(d), 1 + make.doubles(d) ** 2
