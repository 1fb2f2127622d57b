"""From a spectral embedding to clusters. It has only a few numbers for each node."""

import numpy as np

from xpml.backend import Array, to_numpy
from xpml.cluster.kmeans.estimator import Quantiser

MAX_ROTATIONS = 100


def by_kmeans(vectors: Array, k: int, runs: int, random: np.random.Generator) -> np.ndarray:
    """On the device."""
    return to_numpy(Quantiser(k, n_init=runs, random_state=random).fit(vectors).labels_)


def by_pivots(vectors: np.ndarray) -> np.ndarray:
    """Turn the axes towards the nodes that a pivoted QR picks (Damle, Minden and Ying, 2019)."""
    from scipy.linalg import qr

    pivots = qr(vectors.T, mode="r", pivoting=True)[1][: vectors.shape[1]]
    U, _, Vt = np.linalg.svd(vectors[pivots].T)
    return np.asarray(np.abs(vectors @ (U @ Vt)).argmax(axis=1))


def by_rotation(vectors: np.ndarray) -> np.ndarray:
    """Alternate between the nearest partition and the best rotation (Yu and Shi, 2003)."""
    labels, k = by_pivots(vectors), vectors.shape[1]
    units = vectors / np.linalg.norm(vectors, axis=0)
    units /= np.maximum(np.linalg.norm(units, axis=1, keepdims=True), 1e-300)
    for _ in range(MAX_ROTATIONS):
        U, _, Vt = np.linalg.svd([np.bincount(labels, column, k) for column in units.T])
        labels, before = (units @ (U @ Vt)).argmax(axis=1), labels
        if np.array_equal(labels, before):
            break
    return labels


def by_pieces(pieces: np.ndarray, k: int) -> np.ndarray:
    """The k - 1 largest pieces are clusters, and all others together are the last."""
    ranks = np.argsort(np.argsort(-np.bincount(pieces), kind="stable"))
    return np.asarray(np.minimum(ranks[pieces], k - 1))
