"""Graphs that users give or that neighbours make. Their edges are kept by SciPy, on the host."""

from typing import Any, TypeAlias

import numpy as np

from xpml import ops
from xpml.backend import CSR, NUMPY, ArrayLike, to_numpy
from xpml.core.data.sparse_input import is_sparse
from xpml.core.validation import read_graph, read_table

ScipyMatrix: TypeAlias = Any  # a scipy.sparse.csr_matrix; SciPy is imported only when needed


def host_graph(given: ArrayLike, name: str) -> ScipyMatrix:
    """A square matrix of any kind, checked, with its stored zeros."""
    rows = read_graph(given, name) if is_sparse(given) else read_table(given, name).load(NUMPY)
    if rows.shape[0] != rows.shape[1]:
        raise ValueError(f"{name} has shape {tuple(rows.shape)}, but a graph's matrix is square")
    with ops.host_job():
        return to_scipy(ops.as_sparse(rows))


def to_scipy(rows: CSR) -> ScipyMatrix:
    """A copy on the host."""
    from scipy.sparse import csr_matrix

    return csr_matrix(tuple(map(to_numpy, rows.arrays)), shape=rows.shape, copy=True)


def connected_components(graph: ScipyMatrix | np.ndarray) -> np.ndarray:
    """Each node's, numbered by first appearance. Edges count in both directions."""
    from scipy.sparse import csgraph

    _, components = csgraph.connected_components(graph, directed=False)
    return np.asarray(components, np.int64)
