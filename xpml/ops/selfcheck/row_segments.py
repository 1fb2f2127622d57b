"""Example inputs for `xpml.ops.row_segments`."""

from collections.abc import Iterator
from typing import Any

from xpml.backend import upload
from xpml.ops.row_segments import reduce_rows
from xpml.ops.runtime.registry import Maker


@reduce_rows.examples()
def _segment_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    X = make.doubles(12, 37)
    starts = upload(X, [0, 1, 4, 5, 10, 12])
    yield X, starts, None
    yield X, starts, make.doubles(12)
