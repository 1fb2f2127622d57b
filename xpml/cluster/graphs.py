"""Graphs that users give or that neighbours make. Their edges are kept by SciPy, on the host."""

from typing import Any

import numpy as np

from xpml import ops
from xpml.backend import CSR, NUMPY, to_numpy
from xpml.core.data.sparse_input import is_sparse
from xpml.core.validation import read_graph, read_table


def host_graph(given: Any, name: str) -> Any:
    """A square matrix of any kind as a checked CSR matrix, with its stored zeros."""
    rows = read_graph(given, name) if is_sparse(given) else read_table(given, name).load(NUMPY)
    if rows.shape[0] != rows.shape[1]:
        raise ValueError(f"{name} has shape {tuple(rows.shape)}, but a graph's matrix is square")
    with ops.host_job():
        return as_csr(ops.as_sparse(rows))


def as_csr(rows: CSR) -> Any:
    """A copy."""
    from scipy.sparse import csr_matrix

    return csr_matrix(tuple(map(to_numpy, rows.arrays)), shape=rows.shape, copy=True)


def pieces_of(graph: Any) -> np.ndarray:
    """Each node's connected component, numbered by first appearance."""
    from scipy.sparse.csgraph import connected_components

    return np.asarray(connected_components(graph, directed=False)[1], np.int64)
