"""Example inputs for `xpml.ops.settling`."""

import math
from collections.abc import Iterator
from typing import Any

from xpml.ops.runtime.registry import Maker
from xpml.ops.screening import Points
from xpml.ops.settling import rank_candidates


@rank_candidates.examples()
def _candidate_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    X, terms = make.data(99, 9), make.doubles(99) ** 2 + 0.5
    for p, every in (
        (1.0, Points(X)),
        (math.inf, Points(X, make.indices(3, 99))),
        (2.0, Points(X, None, terms)),
    ):
        yield every.take(slice(37)), every.take(slice(70, 99)), make.indices(30, 37, 11) - 1, 9, p
