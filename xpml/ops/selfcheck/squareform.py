"""Example inputs for `xpml.ops.squareform`."""

from collections.abc import Iterator
from typing import Any

from xpml.backend import NUMPY
from xpml.ops.runtime.registry import Maker
from xpml.ops.squareform import squareform


@squareform.examples()
def _examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    rows = NUMPY.asarray(make.random.permutation(21))
    yield make.data(21, 21), rows, 0.5
    yield make.data(21 * 20 // 2, 1), rows, 2.0
