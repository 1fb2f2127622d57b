"""A hard partition of dense rows by Euclidean K-means, from which other methods start."""

import functools
from collections.abc import Callable

import numpy as np

from xpml.backend import Array
from xpml.cluster.kmeans.centres import Centres, Space, variance_and_scatter
from xpml.cluster.kmeans.lloyd import Setting, lloyd
from xpml.cluster.kmeans.seeding import kmeans_plusplus, random_rows
from xpml.core.data.blocks import Block, Rows
from xpml.core.data.compaction import ColumnCompaction
from xpml.core.progress import silent
from xpml.metrics.pairwise.metrics import EUCLIDEAN

MAX_ITER = 300  # as `KMeans` has by default
TOL = 1e-4


def initial_partition(
    rows: Rows, k: int, start: str | Array, random: np.random.Generator
) -> tuple[Array, Callable[[Block], Array]]:
    """k float64 centres, and a function that gives the nearest one to each row of a block.

    `start` is "kmeans", "k-means++", "random_from_data", or the centres on the rows' backend.
    """
    space = Space.of_rows(rows, EUCLIDEAN, ColumnCompaction(rows.n_features, None))
    if not isinstance(start, str):
        centres = start
    elif start == "random_from_data":
        centres = random_rows(rows, space, k, random)
    else:
        centres = kmeans_plusplus(rows, space, k, random)
        if start == "kmeans":
            setting = Setting(
                rows, space, MAX_ITER, TOL, *variance_and_scatter(rows, space), silent
            )
            centres = lloyd(setting, centres, centres.dtype).centres
    return centres, functools.partial(_labels, Centres(centres, space.shift_scale))


def _labels(centres: Centres, block: Block) -> Array:
    return centres.assign(block.X).labels
