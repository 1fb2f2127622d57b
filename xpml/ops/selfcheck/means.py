"""Example inputs for `xpml.ops.means`."""

from collections.abc import Iterator
from typing import Any

from xpml.backend import as_float64
from xpml.ops.means import move_lengths, segment_means
from xpml.ops.runtime.registry import Maker


@segment_means.examples()
def _mean_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    table = make.doubles(31, 21) * as_float64(make.indices(3, 31))[:, None]
    yield table, make.doubles(19), make.doubles(31, 19)


@move_lengths.examples()
def _move_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    yield make.doubles(7, 301), make.doubles(7, 301), 0.5
