"""Example inputs for `xpml.ops.selection`."""

import math
from collections.abc import Iterator
from typing import Any

from xpml.backend import full, namespace
from xpml.ops.runtime.registry import Maker
from xpml.ops.selection import Ranked, keep_smallest, lowest, smallest


@keep_smallest.examples(lambda best: tuple(namespace(a).sort(a, axis=1) for a in best))
def _keep_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for scores in (make.data(2, 301), make.data(2, 17_000)):
        start = Ranked(full(scores, (2, 3), math.inf, scores.dtype), make.indices(9, 2, 3))
        yield start, scores, 9


@smallest.examples()
def _smallest_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    yield make.data(3, 40), make.indices(99, 3, 40), 11


@lowest.examples()
def _lowest_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    yield make.doubles(3, 301), 11
