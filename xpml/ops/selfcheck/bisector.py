"""Example inputs for `xpml.ops.bisector`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from xpml.backend import as_float64
from xpml.ops.bisector import Halves, Segments, bisector_step
from xpml.ops.runtime.registry import Maker


@bisector_step.examples()
def _examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    yield _example(make, (5, 301, 40), 11, is_first=True)
    yield _example(make, (30, 7, 270), 3, is_first=False)
    yield _example(make, (9, 2, 12), 261, is_first=False)


def _example(make: Maker, lengths: tuple[int, ...], d: int, is_first: bool) -> tuple[Any, ...]:
    """The first step with no weights; or a later one with weights, which segment 1 sits out."""
    n = sum(lengths)
    weights = None if is_first else as_float64(make.indices(3, n)) / 4
    bounds = 0, *np.cumsum(lengths).tolist()
    of_rows: Any = np.repeat(np.arange(3), lengths)
    scales = (1 + as_float64(make.indices(4, 3))) / 4
    segments = Segments(make.data(n, d), weights, bounds, of_rows, make.doubles(3, d), scales)
    sums: Any = np.zeros((3, 2, d + 2))
    if is_first:
        return (segments,), (Halves(make.doubles(3, 2, d), sums, None), (0, 1, 2))
    sums[::2] = make.doubles(2, 2, d + 2)
    sums[::2, :, d:] += n
    return (segments,), (Halves(make.doubles(3, 2, d), sums, make.indices(2, n)), (0, 2))
