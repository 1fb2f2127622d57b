"""Example inputs for `xpml.ops.means`."""

from collections.abc import Iterator
from typing import Any

from xpml.backend import as_float64
from xpml.ops.means import move_centres, move_lengths
from xpml.ops.runtime.registry import Maker


@move_centres.examples()
def _mean_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for spherical in (False, True):
        table = make.doubles(31, 21) * as_float64(make.indices(3, 31))[:, None]
        fixed = make.doubles(19), 0.5, spherical
        yield fixed, (table, make.doubles(31, 19))
        yield fixed, (table, make.doubles(31, 19), as_float64(make.indices(3, 31)))


@move_lengths.examples()
def _move_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    yield make.doubles(7, 301), make.doubles(7, 301), 0.5
