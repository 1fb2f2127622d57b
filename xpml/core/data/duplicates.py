"""Finding rows that are equal."""

import numpy as np

from xpml import ops
from xpml.backend import CSR, Array, Matrix, as_float64, namespace, to_numpy, upload
from xpml.core.data.medians import sample_median

SAMPLE_ROWS = 1024  # likely to hold three of any rows that repeat as one in 300
MIN_SAMPLE_STEP = 8  # one row in so many is likely to hold three of any 30 equal rows
GOLDEN_RATIO = (1 + 5**0.5) / 2  # its multiples spread evenly, and follow no period of the rows


def has_many_equal(X: Matrix) -> bool:
    """Whether three rows in a sample seem equal, by their projection. Few count as distinct."""
    n = X.shape[0]
    if n <= SAMPLE_ROWS:
        return False
    size = min(SAMPLE_ROWS, n // MIN_SAMPLE_STEP)
    chosen = (np.arange(size) * GOLDEN_RATIO % 1 * n).astype(np.int64)
    sample = ops.take_rows(X, upload(X, chosen))
    keys = np.sort(to_numpy(_projection(sample, sample[:1, :])))
    return bool((keys[2:] == keys[:-2]).any())


def earlier_copies(X: Matrix) -> np.ndarray:
    """For each row, how many rows before it are equal to it; on the host."""
    first = first_equal(X)
    order = np.argsort(first, kind="stable")
    copies = np.empty(len(first), np.int64)
    copies[order] = np.arange(len(first)) - np.searchsorted(first[order], first[order])
    return copies


def first_equal(X: Matrix) -> np.ndarray:
    """For each row, the lowest row that equals it; on the host.

    Each row is compared with the first that has the same random projection. If unequal rows
    share a projection, some duplicates may go unnoticed, which costs callers only time.
    """
    n = X.shape[0]
    keys = to_numpy(_projection(X))
    _, first_with_key, key_of_row = np.unique(keys, return_index=True, return_inverse=True)
    first: np.ndarray = first_with_key[key_of_row]
    later = np.flatnonzero(first != np.arange(n))

    def differs(span: slice) -> Array:
        rows = later[span]
        mine = upload(X, rows)
        theirs = upload(X, first[rows])
        if isinstance(X, CSR):
            return namespace(X).not_equal(ops.pair_distances(X, X, mine, theirs, 1.0), 0.0)
        return namespace(X).any(ops.take_rows(X, mine) != ops.take_rows(X, theirs), axis=1)

    if len(later):
        is_unequal = ops.map_tiles(differs, len(later), ops.tile_rows(ops.row_size(X)))
        unequal = later[to_numpy(is_unequal)]
        first[unequal] = unequal
    return first


def _projection(X: Matrix, origin: Matrix | None = None) -> Array:
    """Not a matrix product, whose rounding can depend on a row's position.

    Dense rows are taken from the `origin`, by default their median.
    """
    xp = namespace(X)
    n, d = X.shape
    if isinstance(X, CSR):  # a direction that need not be stored
        return ops.segment_totals(as_float64(X.data) * xp.sin(as_float64(X.indices) + 1), X.indptr)
    shift = sample_median(X) if origin is None else as_float64(origin)
    direction = upload(X, np.random.default_rng(0).uniform(1, 2, d) / d)

    def tile(span: slice) -> Array:
        return xp.sum((as_float64(X[span, :]) - shift) * direction, axis=1)

    return ops.map_tiles(tile, n, ops.tile_rows(d))
