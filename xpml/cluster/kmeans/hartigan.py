"""Hartigan's iteration, for many clusters in many columns.

There Lloyd's iteration stalls, since each row pulls its own centre towards itself. Hartigan's rule
allows for that pull. The first passes overstate it, less and less, which shakes the clusters out
of shallow minima as annealing does. Most passes score a row against a few centres only.
"""

import math

import numpy as np

from xpml import ops
from xpml.backend import Array, fits_in_memory, lies_on_disk
from xpml.cluster.kmeans.errors import error_per_squared_distance
from xpml.cluster.kmeans.lloyd import Clustering, Lloyd
from xpml.cluster.kmeans.problem import KMeansProblem
from xpml.cluster.kmeans.relocation import MIN_GAIN_PER_COST
from xpml.cluster.kmeans.split_merge import relocate
from xpml.cluster.kmeans.transfers import N_CANDIDATES, Clusters
from xpml.core.data.blocks import ArrayRows, Block

# With less of any of these, Lloyd's iteration is as good or takes no time to speak of.
MIN_CLUSTERS = 128
MIN_COLUMNS = 64
MIN_ROWS_PER_CLUSTER = 10
MIN_PRODUCTS = 2**30  # in one assignment
ENTRY_BYTES = 12  # of a float64 copy, and half as much again for preparing it

N_BATCHES = 6  # the centres move after each, which takes time
EAGER_PASSES = 15  # half as many again lower the inertia of text embeddings by under 0.1%
FIRST_EAGERNESS = 0.3
# Distances are right to float32's rounding of the rows' squared norms. That cannot rank centres if
# the inertia is under this fraction of the scatter, or the scaled rows' variance is above this.
MIN_INERTIA_FRACTION = 1e-3
MAX_VARIANCE = 1e6


def suits_hartigan(problem: KMeansProblem, k: int) -> bool:
    """Whether the table has the shape on which it wins, and its rows may be copied."""
    rows = problem.rows
    n = rows.n_present
    d = rows.n_features
    if k < MIN_CLUSTERS or d < MIN_COLUMNS or n < MIN_ROWS_PER_CLUSTER * k:
        return False
    if n * k * d < MIN_PRODUCTS or rows.is_sparse or not isinstance(rows, ArrayRows):
        return False
    size = ENTRY_BYTES * n * (d + N_CANDIDATES)
    return not lies_on_disk(rows.X) and fits_in_memory(rows.backend, size)


def run_hartigan(
    lloyd: Lloyd, centres: Array, max_iter: int, random: np.random.Generator
) -> Clustering | None:
    """Iterate on the problem of `lloyd`. None if float32 is too coarse for its rows.

    It stops when a pass, after the eager ones, lowers the inertia by at most `tol` of itself.
    """
    problem = lloyd.problem
    if not lloyd.variance < MAX_VARIANCE:
        return None
    clusters = Clusters(problem, _random_batches(problem, random), centres)
    n_eager = min(EAGER_PASSES, max_iter // 2)
    first_relocation = math.ceil(n_eager / 3)  # the centres have then gone most of their way
    inertia = lloyd.scatter
    has_missed = False

    for n_iter in range(1, max_iter + 1):
        clusters.transfer(FIRST_EAGERNESS * max(0, n_eager - n_iter) / max(1, n_eager))
        before = inertia
        inertia = lloyd.scatter - clusters.scatter_explained()
        if not inertia > MIN_INERTIA_FRACTION * lloyd.scatter:
            return None
        _report(lloyd, inertia)

        gain = (before - inertia) / inertia
        converged = n_iter > n_eager and gain <= lloyd.tol
        if converged or n_iter == max_iter:
            break
        if n_iter == first_relocation:
            has_missed = relocate(clusters, inertia, MIN_GAIN_PER_COST, random)
        elif has_missed and n_iter < n_eager:
            has_missed = relocate(clusters, inertia, 1.0, random)

    centres = clusters.centres
    del clusters  # it holds a copy of the rows
    found = lloyd.assign(centres, n_iter, 0.0 if converged else gain)
    has_empty = not found.cluster_weights.all()
    return lloyd.run(found.centres, max_iter) if has_empty else found


def _random_batches(problem: KMeansProblem, random: np.random.Generator) -> list[Block]:
    """Prepared copies of the rows that have weight. A sorted table is spread over all."""
    rows = problem.rows

    def fetch(positions: np.ndarray) -> Block:
        block = rows.pick_present(np.sort(positions))
        return block._replace(X=problem.metric.prepare(block.X))

    parts = np.array_split(random.permutation(rows.n_present), N_BATCHES)
    return list(ops.parallel_map(fetch, parts))


def _report(lloyd: Lloyd, scaled_inertia: float) -> None:
    scale = lloyd.problem.shift_scale.scale
    inertia = scaled_inertia / scale / scale * error_per_squared_distance(lloyd.problem.metric)
    lloyd.report(f"inertia {inertia:.5g}", 1)
