"""Skipping the rows whose centre cannot have changed, by the triangle inequality.

A row keeps an upper bound on the distance to its centre, and a lower bound on those to each group
of other centres. A centre that moves by m changes any distance to it by at most m. With one group
these are Hamerly's bounds (2010), and with several those of Yinyang K-means (Ding et al., 2015).
"""

from xpml import ops
from xpml.backend import Array, full, namespace
from xpml.core.data.blocks import Rows
from xpml.ops import CentreDrift, CentreSearch

MAX_BOUNDS = 2**26  # for all rows together: 256 MB, unless each row has only one
RANKING_COLUMNS = 16  # ranking a centre's score takes as long as the products of so many columns
MIN_COLUMNS = 64  # with fewer, updating several bounds for a row costs as much as scoring it anew


def bounds_repay(rows: Rows, k: int, d: int) -> bool:
    """Whether a block takes enough products that looking for rows to skip saves time."""
    return rows.block_height * k * (d + RANKING_COLUMNS) >= ops.tuning().bounded_work


def bounds_group_size(rows: Rows, k: int, d: int) -> int:
    """How many centres share a lower bound. A sparse row is scored too quickly to keep several."""
    if rows.is_sparse or d < MIN_COLUMNS:
        return k
    n_groups = min(d // 2, max(1, MAX_BOUNDS // rows.n_rows))
    return -(-k // n_groups)


def no_drift(search: CentreSearch) -> CentreDrift:
    """Of centres that have not moved yet."""
    return CentreDrift(full(search.shift, search.k, 0.0), full(search.shift, search.n_groups, 0.0))


def drift_after(drift: CentreDrift, moves: Array, group_size: int) -> CentreDrift:
    """After one more move of each centre, of these lengths."""
    return CentreDrift(drift.by_centre + moves, drift.by_group + _longest(moves, group_size))


def _longest(moves: Array, group_size: int) -> Array:
    """The longest move in each group."""
    xp = namespace(moves)
    k = moves.shape[0]
    if group_size == 1:
        return moves
    if group_size == k:
        return xp.max(moves)
    n_missing = -k % group_size
    padded = xp.concat([moves, full(moves, n_missing, 0.0)]) if n_missing else moves
    return xp.max(xp.reshape(padded, (-1, group_size)), axis=1)
