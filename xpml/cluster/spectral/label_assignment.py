"""From a spectral embedding to clusters. It has only a few numbers for each node."""

import numpy as np

from xpml.backend import Array, to_numpy
from xpml.cluster.kmeans.estimator import Quantiser

METHODS = ("kmeans", "discretize", "cluster_qr")
MAX_ROTATIONS = 100


def by_kmeans(vectors: Array, k: int, n_init: int, random: np.random.Generator) -> np.ndarray:
    """On the device."""
    return to_numpy(Quantiser(k, n_init=n_init, random_state=random).fit(vectors).labels_)


def by_pivoted_qr(vectors: np.ndarray) -> np.ndarray:
    """Turn the axes towards the nodes that a pivoted QR picks (Damle, Minden and Ying, 2019)."""
    from scipy.linalg import qr

    _, pivots = qr(vectors.T, mode="r", pivoting=True)
    chosen = vectors[pivots[: vectors.shape[1]]]
    return np.asarray(np.abs(vectors @ _nearest_rotation(chosen.T)).argmax(axis=1))


def by_discretising(vectors: np.ndarray) -> np.ndarray:
    """Alternate between the nearest partition and the best rotation (Yu and Shi, 2003)."""
    k = vectors.shape[1]
    labels = by_pivoted_qr(vectors)
    directions = vectors / np.linalg.norm(vectors, axis=0)
    directions /= np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), 1e-300)
    for _ in range(MAX_ROTATIONS):
        cluster_sums = np.array([np.bincount(labels, column, k) for column in directions.T])
        previous = labels
        labels = (directions @ _nearest_rotation(cluster_sums)).argmax(axis=1)
        if np.array_equal(labels, previous):
            break
    return labels


def _nearest_rotation(matrix: np.ndarray) -> np.ndarray:
    U, _, Vt = np.linalg.svd(matrix)
    return np.asarray(U @ Vt)


def by_components(components: np.ndarray, k: int) -> np.ndarray:
    """The k - 1 largest connected components are clusters, and all others together are the last."""
    by_size = np.argsort(-np.bincount(components), kind="stable")
    ranks = np.argsort(by_size)
    return np.asarray(np.minimum(ranks[components], k - 1))
