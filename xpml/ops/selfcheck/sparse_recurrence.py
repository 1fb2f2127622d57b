"""Example inputs for `xpml.ops.sparse.recurrence`."""

from collections.abc import Iterator
from typing import Any

from xpml.ops.runtime.registry import Maker
from xpml.ops.sparse.recurrence import recurrence_term, sparse_recurrence


@recurrence_term.examples()
def _term_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for previous in (None, make.doubles(91, 3)):
        yield make.doubles(91, 3), make.doubles(91, 3), previous, 0.3, 1.7


@sparse_recurrence.examples()
def _recurrence_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for n, width in ((9, 3), (9, 8), (9, 12), (9, 20), (9, 37), (515, 2)):  # the last has long rows
        yield (make.sparse(n, n),), (make.doubles(n, width), make.doubles(n, width), 0.3, 1.7)
