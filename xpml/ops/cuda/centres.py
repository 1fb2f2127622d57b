"""Twins of `xpml.ops.centres`."""

import numpy as np

from xpml.backend import CSR, Array, Matrix
from xpml.ops import centres
from xpml.ops.augmented import CLAMP, margin, underflow
from xpml.ops.centres import Assign, Assignment, CentreSearch, PackedCentres, Rerank
from xpml.ops.cuda.launching import (
    DOUBLE,
    NARROW,
    THREADS,
    empty,
    floats,
    row_size_for,
    start,
    twin,
)
from xpml.ops.runtime.registry import decline


@twin(centres.nearest_centres)
def nearest_centres(search: CentreSearch) -> Assign:
    """For narrow rows and one group of centres: one read of the rows, and no score is stored."""
    d = search.X.shape[1]
    if d + 2 > NARROW or search.n_groups > 1:
        decline()
    dtype = np.float32  # also under TF32, since the kernel uses no tensor cores
    row_size = row_size_for(d + 2)
    rounding = margin(search.X, dtype), underflow(search.X, dtype)
    constants = d, int(search.k), float(search.scale), *rounding, CLAMP

    def nearest(X: Matrix, packed: PackedCentres) -> Assignment:
        assert not isinstance(X, CSR)
        n = X.shape[0]
        factor = packed.factor
        found = Assignment(empty(X, n, dtype=np.int64), empty(search.shift, n), empty(factor, n, 1))
        arrays = *floats(X), search.shift, factor, *found
        start("nearest_centres", dtype, n / THREADS, *arrays, n, *constants, row_size=row_size)
        return found

    return nearest


@twin(centres.two_lowest)
def two_lowest(scores: Array, n_groups: int) -> tuple[Array, Array, Array]:
    """One read of the tile."""
    k, n = scores.shape
    labels = empty(scores, n, dtype=np.int64)
    best = empty(scores, n)
    next_best = empty(scores, n_groups, n)
    sizes = n, int(n_groups), int(k // n_groups)
    start("two_lowest", scores.dtype, n / THREADS, scores, labels, best, next_best, *sizes)
    return labels, best, next_best.T


@twin(centres.rerank_centres)
def rerank_centres(search: CentreSearch) -> Rerank:
    """With no host sync for the number of ambiguous rows."""
    constants = search.X.shape[1], int(search.k), int(search.group_size), float(search.unit)

    def rerank(X: Matrix, values: Array, found: Assignment) -> Assignment:
        assert not isinstance(X, CSR)
        n = X.shape[0]
        arrays = *floats(X), values, found.labels, found.upper, *floats(found.lower)
        start("rerank_centres", DOUBLE, n / THREADS, *arrays, n, *constants)
        return found

    return rerank
