"""Probabilities from decision values: Platt's sigmoid for each pair, then pairwise coupling."""

import functools

import numpy as np

from xpml.backend import Array, arange, namespace, upload

MIN_PROBABILITY = 1e-7  # LIBSVM's floor, which keeps logarithms finite and the coupling regular


def sigmoid(f: Array, A: Array, B: Array) -> Array:
    """1 / (1 + exp(A f + B))."""
    return 1 / (1 + namespace(f).exp(A * f + B))


def class_probabilities(values: Array, sigmoids: Array, k: int, one_vs_one: bool) -> Array:
    """(rows, k), from each machine's decision values and the A and B of its sigmoid."""
    xp = namespace(values)
    positive = sigmoid(values, sigmoids[:, 0], sigmoids[:, 1])
    positive = xp.minimum(xp.maximum(positive, MIN_PROBABILITY), 1 - MIN_PROBABILITY)
    if k == 2:
        return xp.concat([1 - positive, positive], axis=1)
    p = _couple(positive, k) if one_vs_one else positive
    return p / xp.sum(p, axis=1, keepdims=True)


def _couple(pairwise: Array, k: int) -> Array:
    """Minimise the sum of (r_ji p_i - r_ij p_j)^2 (Wu, Lin and Weng, 2004), up to a factor."""
    xp = namespace(pairwise)
    r = pair_table(pairwise, 1 - pairwise, k)
    diagonal = arange(r, k)[:, None] == arange(r, k)
    Q = xp.where(diagonal, xp.sum(r * r, axis=1, keepdims=True), -r * r.mT)
    # At the optimum Qp is constant, and so is (Q + 11')p, whose matrix is regular.
    p = xp.linalg.solve(Q + 1, xp.ones_like(Q[:, :, :1]))[:, :, 0]
    return xp.maximum(p, 1e-30)  # rounding may leave a tiny one below 0


def pair_table(above: Array, below: Array, k: int) -> Array:
    """(rows, k, k), from values for the pairs i < j at [i, j] and at [j, i]; 0 on the diagonal."""
    xp = namespace(above)
    entries = xp.concat([above, below, xp.zeros_like(above[:, :1])], axis=1)
    return xp.reshape(xp.take(entries, upload(above, _pair_indices(k)), axis=1), (-1, k, k))


@functools.lru_cache(1)
def _pair_indices(k: int) -> np.ndarray:
    """For each cell of the table, its column among the entries of `pair_table`."""
    i, j = np.triu_indices(k, 1)
    n_pairs = len(i)
    indices = np.full((k, k), 2 * n_pairs)
    indices[i, j] = np.arange(n_pairs)
    indices[j, i] = n_pairs + np.arange(n_pairs)
    return indices.ravel()
