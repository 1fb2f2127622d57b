"""Skipping the rows whose centre cannot have changed, by the triangle inequality.

A row keeps an upper bound on the distance to its centre, and a lower bound on those to each group
of other centres. A centre that moves by m changes any distance to it by at most m. With one group
these are Hamerly's bounds (2010), and with several those of Yinyang K-means (Ding et al., 2015).
"""

from typing import NamedTuple

from xpml import ops
from xpml.backend import Array, astype, full, namespace
from xpml.core.data.blocks import Rows
from xpml.ops import Assignment, CentreSearch

SLACK = 1e-6  # covers the float32 rounding of a stored bound
MAX_BOUNDS = 2**26  # for all rows together: 256 MB, unless each row has only one
MIN_COLUMNS = 64  # with fewer, updating several bounds for a row costs as much as scoring it anew


def bounds_repay(rows: Rows, k: int, d: int) -> bool:
    """Whether a block takes enough products that looking for rows to skip saves time."""
    return rows.block_height * k * d >= ops.tuning().bounded_work


def bounds_group_size(rows: Rows, k: int, d: int) -> int:
    """How many centres share a lower bound. A sparse row is scored too quickly to keep several."""
    if rows.is_sparse or d < MIN_COLUMNS:
        return k
    n_groups = min(d // 2, max(1, MAX_BOUNDS // rows.n_rows))
    return -(-k // n_groups)


class CentreDrift(NamedTuple):
    """How far the centres have moved since the start, in the units of the bounds.

    A row's bounds are stored as if they had been taken at the start, so a row that is skipped
    needs no update.
    """

    by_centre: Array  # (k,) the sum of each centre's moves
    by_group: Array  # (groups,) the sum, over the iterations, of the group's longest move
    group_size: int

    @classmethod
    def at_start(cls, search: CentreSearch) -> "CentreDrift":
        """Of centres that have not moved yet."""
        by_centre = full(search.shift, search.k, 0.0)
        by_group = full(search.shift, search.n_groups, 0.0)
        return cls(by_centre, by_group, search.group_size)

    def after(self, moves: Array) -> "CentreDrift":
        """After one more move of each centre, of these lengths."""
        xp = namespace(moves)
        n_missing = -moves.shape[0] % self.group_size
        padded = xp.concat([moves, full(moves, n_missing, 0.0)]) if n_missing else moves
        longest = xp.max(xp.reshape(padded, (-1, self.group_size)), axis=1)
        return CentreDrift(self.by_centre + moves, self.by_group + longest, self.group_size)

    def to_store(self, found: Assignment) -> Assignment:
        """Bounds that were taken just now, as they are stored."""
        labels, upper, lower = found
        upper = upper * (1 + SLACK) - namespace(labels).take(self.by_centre, labels)
        lower = lower + astype(self.by_group * (1 - SLACK), lower.dtype)
        return Assignment(labels, upper, lower)

    def ambiguous_rows(self, stored: Assignment) -> Array:
        """The rows whose stored bounds no longer show that their centre is the nearest."""
        labels, upper, lower = stored
        upper = upper + namespace(labels).take(self.by_centre, labels)
        lower = lower - astype(self.by_group * (1 + SLACK), lower.dtype)
        return ops.ambiguous_rows(upper, lower)
