"""The smoothest functions on a graph: the leading eigenvectors of D^-1/2 A D^-1/2."""

import math
from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import Array, as_float64, backend_of, identity, namespace, to_numpy, upload
from xpml.cluster.spectral.graph import Graph
from xpml.core.folds import take_rows
from xpml.core.progress import Report
from xpml.exceptions import ConvergenceWarning, warn
from xpml.linalg.chebyshev import Operator, Subspace, iterate_subspace
from xpml.linalg.eigen import largest_at_once

MAX_FACTORISED = 200  # nodes; so few are factorised sooner than iterated on
SPARE_VECTORS = 6  # beyond those wanted; the wider the gap to the last, the fewer products
WIDTH_MULTIPLE = 4  # the vectors are padded to a multiple of the products' SIMD width
MIN_RELATIVE_DEGREE = 1e-8  # of the mean degree; a node with less has only noise in an eigenvector


class Embedding(NamedTuple):
    """Of a graph's nodes."""

    vectors: Array  # (n, k): the eigenvectors over the root of the degrees
    last_value: float  # the least eigenvalue that was kept
    next_value: float  # at most the largest eigenvalue that was left out


def embed(
    graph: Graph, k: int, tol: float, random: np.random.Generator, report: Report
) -> Embedding:
    """In k dimensions. An isolated node gets a loop, and so is a component like any other."""
    degrees = graph.degrees
    xp = namespace(degrees)
    is_isolated = degrees == 0
    scales = xp.where(is_isolated, 1.0, degrees) ** -0.5
    subspace = _iterate(graph, scales, is_isolated, k, tol, random, report)
    if subspace is None:
        values, V = _factorise(graph, scales, is_isolated, k)
    else:
        values = subspace.values
        V = subspace.vectors
    vectors = scales * V[:, :k]
    min_degree = MIN_RELATIVE_DEGREE * float(graph.host_degrees.mean())
    if graph.host_degrees.min() < min_degree:
        is_noise = ~is_isolated & (degrees < min_degree)
        neighbours_mean = ops.times(graph.weights, vectors) / degrees
        vectors = xp.where(is_noise, neighbours_mean, vectors)
    next_value = float(values[k]) if k < graph.n_nodes else -1.0
    return Embedding(vectors, float(values[k - 1]), next_value)


def _iterate(
    graph: Graph,
    scales: Array,
    is_isolated: Array,
    k: int,
    tol: float,
    random: np.random.Generator,
    report: Report,
) -> Subspace | None:
    """None where factorising is cheaper."""
    n = graph.n_nodes
    width = WIDTH_MULTIPLE * math.ceil((k + SPARE_VECTORS) / WIDTH_MULTIPLE)
    if n <= max(MAX_FACTORISED, 4 * width):
        return None
    operator, nodes = graph.scaled(scales)
    if not graph.host_degrees.all():
        operator = _with_loops(operator, take_rows(is_isolated, nodes))
    start = upload(scales, random.standard_normal((n, width)))
    found = iterate_subspace(operator, start, k, tol, report, graph.product_budget(width))
    if found is None:
        return None
    if not found.residual <= found.goal:
        warn(
            f"the eigenvectors were left with a residual of {found.residual:.2g} after "
            f"{found.n_products:,} products, above {found.goal:.2g}; "
            "raise n_neighbors or eigen_tol",
            ConvergenceWarning,
        )
    return found._replace(vectors=take_rows(found.vectors, np.argsort(nodes)))


def _with_loops(operator: Operator, is_isolated: Array) -> Operator:
    xp = namespace(is_isolated)
    return Operator.of(lambda V: xp.where(is_isolated, V, operator.times(V)))


def _factorise(graph: Graph, scales: Array, is_isolated: Array, k: int) -> tuple[np.ndarray, Array]:
    """The k + 1 leading eigenpairs, if there are so many."""
    n = graph.n_nodes
    matrix = ops.as_dense(graph.weights) * scales * scales.T
    matrix += identity(scales, n) * as_float64(is_isolated)
    pairs = largest_at_once(ops.for_algebra(matrix), min(n, k + 1))
    return to_numpy(pairs.values), backend_of(scales).asarray(pairs.vectors)
