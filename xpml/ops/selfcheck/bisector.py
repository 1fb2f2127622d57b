"""Example inputs for `xpml.ops.bisector`."""

from collections.abc import Iterator
from typing import Any

from xpml.backend import as_float64
from xpml.ops.bisector import bisector_step
from xpml.ops.runtime.registry import Maker


@bisector_step.examples()
def _examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    weights = as_float64(make.indices(3, 101)) / 3
    for each, before in ((None, None), (weights, make.indices(2, 101))):
        yield (make.data(101, 11), each, make.doubles(11), 0.5), (make.doubles(2, 11), before)
