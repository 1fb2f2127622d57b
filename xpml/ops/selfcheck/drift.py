"""Example inputs for `xpml.ops.drift`."""

from collections.abc import Iterator
from typing import Any

from xpml.backend import arange
from xpml.ops.centres import Assignment
from xpml.ops.drift import CentreDrift, stale_rows, store_bounds
from xpml.ops.runtime.registry import Maker


def _assignment(make: Maker, n: int) -> Assignment:
    return Assignment(make.indices(7, n), make.doubles(n), make.data(n, 3) + 2)


def _drift(make: Maker) -> CentreDrift:
    return CentreDrift(make.doubles(7) ** 2, make.doubles(3) ** 2)


@store_bounds.examples()
def _store_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    yield _assignment(make, 301), _drift(make), None, None
    stored = _assignment(make, 301)
    yield _assignment(make, 40), _drift(make), stored, 7 * arange(stored.labels, 40)


@stale_rows.examples()
def _stale_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    yield _assignment(make, 301), _drift(make)
