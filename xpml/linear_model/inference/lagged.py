"""Sums whose terms involve nearby rows, such as products of residuals at a lag, block by block."""

from collections.abc import Callable
from typing import NamedTuple

from xpml.backend import Array, namespace


class PartialSum(NamedTuple):
    """The sum over some consecutive rows, and the rows at both ends that terms may reach."""

    total: Array
    head: Array
    tail: Array

    @classmethod
    def of(cls, total: Array, rows: Array, max_lag: int) -> "PartialSum":
        """`total` is the sum over these rows."""
        return cls(total, _first(rows, max_lag), _last(rows, max_lag))


def join(
    lagged_sum: Callable[[Array], Array], max_lag: int, a: PartialSum, b: PartialSum
) -> PartialSum:
    """The sum over a's rows and then b's, with the terms that cross the border between them.

    `lagged_sum` gives the sum over any rows. None of its terms spans more than `max_lag` rows.
    """
    xp = namespace(a.total)
    total = a.total + b.total
    if a.tail.shape[0] == 0:
        return b._replace(total=total)
    if b.head.shape[0] == 0:
        return a._replace(total=total)
    crossing = lagged_sum(xp.concat([a.tail, b.head])) - lagged_sum(a.tail) - lagged_sum(b.head)
    head = _first(xp.concat([a.head, b.head]), max_lag)
    tail = _last(xp.concat([a.tail, b.tail]), max_lag)
    return PartialSum(total + crossing, head, tail)


def _first(rows: Array, count: int) -> Array:
    return _copy(rows[: min(count, rows.shape[0]), ...])


def _last(rows: Array, count: int) -> Array:
    n = rows.shape[0]
    if min(count, n) == 0:  # the standard allows no slice that starts at the end
        return _copy(rows[:0, ...])
    return _copy(rows[max(n - count, 0) :, ...])


def _copy(rows: Array) -> Array:
    """A view would keep all the block's rows in memory."""
    return namespace(rows).astype(rows, rows.dtype, copy=True)
