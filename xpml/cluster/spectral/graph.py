"""A weighted, undirected graph without loops, held as a dense or a sparse matrix."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import (
    CSR,
    Array,
    Matrix,
    arange,
    astype,
    backend_of,
    free_memory,
    full,
    namespace,
    to_numpy,
    upload,
)
from xpml.cluster.graphs import connected_components, to_scipy
from xpml.core.folds import take_rows, take_square
from xpml.core.validation import read_graph
from xpml.linalg.chebyshev import Operator
from xpml.metrics.pairwise.kernels.forms import OVERFLOW

FACTORISATION_COPIES = 5  # of a dense matrix, that finding all its eigenvectors takes
MAX_CACHED_NODES = 2**13  # a dozen vectors on so many stay in a core's cache
# A sparse graph of up to MAX_SMALL_NODES is factorised in about the time of so many products.
SMALL_GRAPH_PRODUCTS = 300
MAX_SMALL_NODES = 500


class ScaledGraph(NamedTuple):
    """A graph's matrix with its rows and columns scaled, and perhaps in another order."""

    operator: Operator
    nodes: np.ndarray  # the node of each row


class Graph(ABC):
    """Its matrix is symmetric, with zeros on the diagonal. Negative weights are refused."""

    weights: Matrix

    def __init__(self, floor: float) -> None:
        """If no weight is above the `floor`, each node is a connected component of its own."""
        self.floor = floor
        self.n_nodes = self.weights.shape[0]
        if self._largest_weight() > floor:
            self.components = self._connected_components()
        else:
            self.components = np.arange(self.n_nodes)
        self.n_components = int(self.components.max()) + 1

    def _largest_weight(self) -> float:
        weights = ops.entries(self.weights)
        if ops.n_stored(self.weights) == 0:
            return 0.0
        xp = namespace(weights)
        largest = float(xp.max(weights))
        if not largest < math.inf:
            raise ValueError(OVERFLOW)
        least = float(xp.min(weights))
        if least < 0:
            raise ValueError(
                f"Negative values in data: the affinity includes {least:.3g}; clip it at 0"
            )
        return largest

    @functools.cached_property
    def degrees(self) -> Array:
        """(n, 1): each node's sum of weights, on the device."""
        return ops.times(self.weights, full(self.weights, (self.n_nodes, 1), 1.0))

    @functools.cached_property
    def host_degrees(self) -> np.ndarray:
        """(n,)"""
        return to_numpy(self.degrees)[:, 0]

    @abstractmethod
    def _connected_components(self) -> np.ndarray:
        """Each node's."""

    @abstractmethod
    def subgraph(self, nodes: np.ndarray) -> "Graph":
        """Among these ascending nodes."""

    @abstractmethod
    def scaled(self, scales: Array) -> ScaledGraph:
        """S A S, for this matrix A and the diagonal S of `scales` (n, 1)."""

    @abstractmethod
    def product_budget(self, width: int) -> float:
        """The products with `width` vectors after which the matrix is better factorised."""


class DenseGraph(Graph):
    """Of an n x n array."""

    weights: Array

    def __init__(self, weights: Array, floor: float) -> None:
        self.weights = weights
        super().__init__(floor)

    def _connected_components(self) -> np.ndarray:
        first_degree = int(namespace(self.weights).count_nonzero(self.weights[0, :]))
        if first_degree == self.n_nodes - 1:  # the first node is joined to all others
            return np.zeros(self.n_nodes, np.int64)
        return connected_components(to_numpy(self.weights > 0))

    def subgraph(self, nodes: np.ndarray) -> Graph:
        return DenseGraph(take_square(self.weights, nodes, nodes), self.floor)

    def scaled(self, scales: Array) -> ScaledGraph:
        """The vectors are scaled, so that no second n x n matrix is made."""
        operator = Operator.of(lambda V: scales * ops.times(self.weights, scales * V))
        return ScaledGraph(operator, np.arange(self.n_nodes))

    def product_budget(self, width: int) -> float:
        """A factorisation costs about as much as products with 2 n vectors."""
        size = FACTORISATION_COPIES * 8 * self.n_nodes**2
        fits = free_memory(backend_of(self.weights)) > size
        return 2 * self.n_nodes // width if fits else math.inf


class SparseGraph(Graph):
    """Of a CSR matrix."""

    weights: CSR

    def __init__(self, weights: CSR, floor: float) -> None:
        self.weights = weights
        super().__init__(floor)

    def _connected_components(self) -> np.ndarray:
        return connected_components(to_scipy(self.weights))

    def subgraph(self, nodes: np.ndarray) -> Graph:
        columns = upload(self.weights, nodes.astype(np.int32))
        return SparseGraph(ops.take_columns(take_rows(self.weights, nodes), columns), self.floor)

    def scaled(self, scales: Array) -> ScaledGraph:
        """A large graph is renumbered, so that a product finds each node's neighbours in cache."""
        A = self.weights
        xp = namespace(A)
        by_column = xp.take(scales[:, 0], A.indices)
        by_row = ops.spread(scales[:, 0], A.indptr)
        A = A.with_data(A.data * (by_column * by_row))
        nodes = np.arange(self.n_nodes)
        if self.n_nodes > MAX_CACHED_NODES:
            nodes = self._breadth_first()
            A = _renumbered(A, nodes)
        return ScaledGraph(Operator(ops.sparse_times.bind(A), ops.sparse_recurrence.bind(A)), nodes)

    def _breadth_first(self) -> np.ndarray:
        """All nodes, in a search from an added root that is joined to each connected component."""
        from scipy.sparse import csgraph, csr_matrix

        root = self.n_nodes
        _, firsts = np.unique(self.components, return_index=True)
        indices = np.concatenate([to_numpy(self.weights.indices), firsts])
        indptr = np.append(to_numpy(self.weights.indptr), len(indices))
        edges = csr_matrix((np.ones(len(indices)), indices, indptr), shape=(root + 1, root + 1))
        order = csgraph.breadth_first_order(edges, root, return_predecessors=False)
        return np.asarray(order[1:], np.int64)

    def product_budget(self, width: int) -> float:
        """Equal rows make tied eigenvalues, which can take ten thousand products."""
        return SMALL_GRAPH_PRODUCTS if self.n_nodes <= MAX_SMALL_NODES else math.inf


def _renumbered(A: CSR, nodes: np.ndarray) -> CSR:
    """The rows and columns of these nodes, in this order."""
    matrix = to_scipy(A)[nodes][:, nodes]
    matrix.sort_indices()
    renumbered: CSR = backend_of(A).place(read_graph(matrix))
    return renumbered


@contextmanager
def without_loops(A: Matrix, floor: float) -> Iterator[Graph]:
    """The graph of A without its diagonal. A dense A is not copied, but changed and restored."""
    if isinstance(A, CSR):
        is_off_diagonal = astype(A.indices, A.indptr.dtype) != ops.owners(A.indptr)
        yield SparseGraph(ops.only_entries(A, is_off_diagonal), floor)
        return
    positions = arange(A, A.shape[0])[:, None]
    diagonal = ops.take_along(A, positions)
    ops.put_along(A, positions, 0 * diagonal)
    yield DenseGraph(A, floor)
    ops.put_along(A, positions, diagonal)
