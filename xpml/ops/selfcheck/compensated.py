"""Example inputs for `xpml.ops.compensated`."""

from collections.abc import Iterator
from typing import Any

from xpml.ops.compensated import exact_moments
from xpml.ops.runtime.registry import Maker


@exact_moments.examples(lambda found: (found[0], found[1] + found[2]))
def _moment_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    yield make.data(21, 3), make.doubles(3), make.doubles(3), make.doubles(21) ** 2
    # The first and last columns cancel, which costs sums in float64 half their digits.
    Z = make.data(150, 3)
    Z[:, 2] = Z[:, 0]
    shift = make.doubles(3)
    shift[2] = shift[0]
    v = make.doubles(3)
    v[0] += 1e9
    v[2] -= 1e9
    yield Z, shift, v, make.doubles(150) ** 2
