"""The two questions that a search answers, and how partial answers are combined."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

import numpy as np

from xpml import ops
from xpml.backend import NUMPY, Matrix, namespace, require_memory

PAIR_BYTES = 64  # that one pair takes while the pairs are joined and sorted


class Pairs(NamedTuple):
    """Queries and reference rows that are near each other; three vectors on the host."""

    queries: np.ndarray
    rows: np.ndarray
    distances: np.ndarray


class Searcher(Protocol):
    """Rows that can be searched. Queries are floats on the job's backend."""

    def nearest(self, Q: Matrix, k: int) -> ops.Ranked:
        """The k nearest rows to each query, with their float64 distances."""

    def within(self, Q: Matrix, radii: np.ndarray) -> Pairs:
        """All pairs at a distance of at most the query's radius, in no set order.

        A distance also counts as within the radius if it is so once rounded to Q's precision,
        in which it is reported.
        """


def require_pairs(count: int) -> None:
    """How many there are is known only afterwards, so a search stops when they outgrow memory."""
    what = f"listing {count:,} or more neighbours within the radius"
    remedy = "use a smaller radius, or fewer queries at a time"
    require_memory(NUMPY, PAIR_BYTES * count, what, remedy)


def join_pairs(batches: Iterable[Pairs]) -> Pairs:
    """One list of pairs from any number of them."""
    no_pairs = Pairs(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))
    return Pairs._make(np.concatenate(field) for field in zip(no_pairs, *batches, strict=True))


def merge_nearest(k: int, a: ops.Ranked, b: ops.Ranked) -> ops.Ranked:
    """The k nearest of two lists for the same queries."""
    xp = namespace(a.values)
    values = xp.concat([a.values, b.values], axis=1)
    columns = xp.concat([a.columns, b.columns], axis=1)
    return top_k(ops.Ranked(values, columns), k)


def top_k(found: ops.Ranked, k: int) -> ops.Ranked:
    """Up to k of each row, ascending; among equals the lowest column comes first."""
    order = ops.smallest(found.values, found.columns, min(k, found.values.shape[1]))
    return ops.Ranked(ops.take_along(found.values, order), ops.take_along(found.columns, order))
