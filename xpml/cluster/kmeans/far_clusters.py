"""The means of clusters so far from the shift that sums about it lose their digits.

That happens where a code for "missing", such as 1e30, fills much of a column.
"""

import operator
from functools import partial

import numpy as np

from xpml import ops
from xpml.backend import Array, as_float64, full, namespace, to_numpy
from xpml.cluster.kmeans.problem import KMeansProblem
from xpml.core.data.blocks import Block, BlockStates
from xpml.ops import Assignment, SegmentSums

# Of a cluster's scatter about the shift. An inertia below it may be the rounding of the centre.
MIN_INERTIA_FRACTION = 1e-20
NEGLIGIBLE = 1e-9  # of the whole inertia
MAX_CANCELLATION = 1e3  # a correction so many times its result has left that too few digits
MAX_ROUNDS = 25  # each gains some thirteen digits, and float64 spans three hundred


def has_far_cluster(
    problem: KMeansProblem,
    scatter: float,
    centres: Array,
    weights: np.ndarray,
    inertias: np.ndarray,
) -> bool:
    """Whether rounding may have put a centre far from its rows. `scatter` is `Spread`'s."""
    if problem.rows.is_sparse or not problem.metric.is_euclidean:
        return False
    shift, scale = problem.shift_scale
    inertias = inertias * scale * scale  # scale**2 could overflow
    is_suspect = (inertias > NEGLIGIBLE * inertias.sum()) & (
        inertias < MIN_INERTIA_FRACTION * scatter
    )
    if not is_suspect.any():
        return False
    about_shift = weights * to_numpy(ops.shifted_norms(centres, shift, scale))
    return bool(np.any(is_suspect & (inertias < MIN_INERTIA_FRACTION * about_shift)))


def refined_means(
    problem: KMeansProblem, means: Array, assignments: BlockStates[Assignment]
) -> Array:
    """Iterative refinement: each gains the mean of its rows' differences from it."""
    xp = namespace(means)
    for _ in range(MAX_ROUNDS):
        sums, _ = problem.rows.sweep(partial(_sum_differences, means), operator.add, assignments)
        weights = sums.weights[:, None]
        corrections = xp.where(weights > 0, sums.totals / weights, 0.0)
        means = means + corrections
        if not bool(xp.any(xp.abs(corrections) > MAX_CANCELLATION * xp.abs(means))):
            break
    return means


def _sum_differences(
    means: Array, block: Block, stored: Assignment
) -> tuple[SegmentSums, Assignment]:
    k, d = means.shape
    differences = as_float64(block.dense_X) - ops.take_rows(means, stored.labels)
    no_shift = full(means, d, 0.0)
    return ops.segment_sums(differences, no_shift, stored.labels, block.weights, k), stored
