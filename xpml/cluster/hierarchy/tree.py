"""Reading a linkage matrix, and cutting it into clusters, on the host."""

import numpy as np

from xpml.backend import NUMPY, ArrayLike, require_memory, to_numpy
from xpml.cluster.hierarchy.merges import roots
from xpml.core.estimator import Estimator


def is_linkage(Z: np.ndarray) -> bool:
    """Whether each node merges once, after it was formed, at a height of at least 0."""
    n = len(Z) + 1
    children = Z[:, :2]
    parents = n + np.arange(n - 1)
    each_once = np.array_equal(np.sort(children, axis=None), np.arange(2 * n - 2))
    return bool(each_once and (children < parents[:, None]).all() and (Z[:, 2] >= 0).all())


def read_linkage(Z: ArrayLike | Estimator) -> np.ndarray:
    """A user's linkage matrix, or that of a fitted model, checked."""
    if isinstance(Z, Estimator):
        Z._check_fitted()
    if hasattr(Z, "fit") and not hasattr(Z, "linkage_matrix_"):
        raise TypeError(
            f"{type(Z).__name__} has no linkage_matrix_; pass the result of linkage, "
            "or a fitted xpml.AgglomerativeClustering"
        )
    Z = getattr(Z, "linkage_matrix_", Z)
    matrix = to_numpy(Z).astype(np.float64)
    if matrix.ndim != 2 or matrix.shape[1] != 4:
        raise ValueError(f"Z has shape {matrix.shape}; pass the (n - 1, 4) result of linkage")
    if not is_linkage(matrix):
        raise ValueError(
            "Z is no linkage matrix: each node must merge once, after it was formed, "
            "at a height of at least 0"
        )
    return matrix


def apply_merges(Z: np.ndarray, count: int) -> np.ndarray:
    """Each leaf's cluster after the first `count` merges, numbered by first appearance."""
    n = len(Z) + 1
    parents = np.arange(n + count)
    parents[Z[:count, :2].astype(np.int64)] = np.arange(n, n + count)[:, None]
    return by_first_appearance(roots(parents)[:n])


def merges_below(Z: np.ndarray, heights: np.ndarray | float) -> np.ndarray:
    """How many merges come before the first at or above each height."""
    return np.asarray(np.searchsorted(np.maximum.accumulate(Z[:, 2]), heights))


def by_first_appearance(clusters: np.ndarray) -> np.ndarray:
    """The same clusters, numbered in the order of their first rows."""
    _, first, labels = np.unique(clusters, return_index=True, return_inverse=True)
    ranks: np.ndarray = np.argsort(np.argsort(first))
    return ranks[labels]


def cut_tree(
    Z: ArrayLike | Estimator, n_clusters: ArrayLike = None, height: ArrayLike = None
) -> np.ndarray:
    """Cut a dendrogram into flat clusters, as ``scipy.cluster.hierarchy.cut_tree`` does.

    Parameters
    ----------
    Z : array of shape (n - 1, 4)
        What `linkage` returned, or a fitted `AgglomerativeClustering` or `BisectingKMeans`.
    n_clusters : int or sequence of int, optional
        Gives exactly so many clusters, even where merges are tied.
    height : float or sequence of float, optional
        Merges below this height are made; one exactly at it is not, nor any after that.
        With neither argument, the tree is cut at every count from n to 1.

    Returns
    -------
    numpy.ndarray of shape (n, cuts)
        Clusters are numbered in the order of their first rows.

    Examples
    --------
    >>> import xpml
    >>> xpml.cut_tree(xpml.linkage([[0], [1], [5]]), n_clusters=[2, 3]).T
    array([[0, 0, 1],
           [0, 1, 2]])
    """
    matrix = read_linkage(Z)
    n = len(matrix) + 1
    if height is None:
        counts = np.arange(n, 0, -1) if n_clusters is None else to_numpy(n_clusters).ravel()
        if counts.dtype.kind not in "iu" or ((counts < 1) | (counts > n)).any():
            raise ValueError(f"n_clusters={n_clusters}; use integers from 1 to {n}")
        n_merges = n - counts.astype(np.int64)
    else:
        heights = to_numpy(height).astype(np.float64).ravel()
        if n_clusters is not None or np.isnan(heights).any():
            raise ValueError(f"height={height}, n_clusters={n_clusters}; give numbers for one only")
        n_merges = merges_below(matrix, heights)
    what = f"cutting a tree of {n:,} leaves {len(n_merges):,} times"
    remedy = "ask for fewer cuts with n_clusters or height"
    require_memory(NUMPY, 8 * n * len(n_merges), what, remedy)
    labels = np.empty((n, len(n_merges)), np.int64)
    for column, count in enumerate(n_merges.tolist()):
        labels[:, column] = apply_merges(matrix, count)
    return labels
