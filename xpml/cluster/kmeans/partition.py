"""A hard partition of dense rows by Euclidean K-means, from which other methods start."""

from collections.abc import Callable

import numpy as np

from xpml.backend import Array
from xpml.cluster.kmeans.codebook import NearestCentre
from xpml.cluster.kmeans.lloyd import Lloyd
from xpml.cluster.kmeans.problem import KMeansProblem
from xpml.cluster.kmeans.seeding import plus_plus_centres, random_rows
from xpml.core.data.blocks import Block, Rows
from xpml.core.data.compaction import ColumnCompaction
from xpml.metrics.pairwise.metrics import EUCLIDEAN

MAX_ITER = 300  # as `KMeans` has by default
TOL = 1e-4


def initial_partition(
    rows: Rows, k: int, start: str | Array, random: np.random.Generator
) -> tuple[Array, Callable[[Block], Array]]:
    """k float64 centres, and a function that gives the nearest one to each row of a block.

    `start` is "kmeans", "k-means++", "random_from_data", or the centres on the rows' backend.
    """
    all_columns = ColumnCompaction(rows.n_features, None)
    problem = KMeansProblem.of(rows, EUCLIDEAN, all_columns, rows.backend.xp.float64)
    if not isinstance(start, str):
        centres = start
    elif start == "random_from_data":
        centres = random_rows(problem, k, random)
    else:
        centres = plus_plus_centres(problem, k, random)
        if start == "kmeans":
            centres = Lloyd(problem, k, TOL).run(centres, MAX_ITER).centres
    nearest = NearestCentre(problem.search(k), centres)
    return centres, lambda block: nearest(block.X)
