"""Leaving Lloyd's local minima: move the least useful centres into the clusters that gain most."""

import operator
from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import Array, Matrix, arange, astype, namespace, to_numpy, upload
from xpml.cluster.kmeans.errors import row_errors
from xpml.cluster.kmeans.lloyd import Clustering, Lloyd
from xpml.core.data.blocks import Block
from xpml.core.data.cluster_means import ClusterMeans
from xpml.metrics.pairwise.metrics import Metric
from xpml.neighbors.search.exact import without_self
from xpml.neighbors.search.index import Index
from xpml.ops import Assignment, Points, SegmentSums

SPLIT_PASSES = 3  # of 2-means within each cluster; a cluster that holds two is found at once
# Lloyd's iteration wins back part of what a merge costs, so a move is tried if the split gains
# this fraction of that cost.
MIN_GAIN_PER_COST = 0.6
MAX_FAILURES = 2  # single moves that may fail before the search ends
MIN_GAIN = 1e-4  # relative; a move that gains less has only finished the last iteration
EMPTY_WEIGHT = 1e-9  # in Ward's cost, so that a cluster without rows merges for next to nothing
TINY = 1e-300  # in place of a weight of 0 that would be divided by


class Splits(NamedTuple):
    """For each cluster, on the host."""

    halves: np.ndarray  # (k, 2, d): the centres after splitting it
    gains: np.ndarray  # by how much that lowers the summed squared distances


class Merges(NamedTuple):
    """For each cluster, on the host."""

    partners: np.ndarray  # the cluster that it merges with most cheaply
    costs: np.ndarray  # by how much that raises the summed squared distances


class Move(NamedTuple):
    """One cluster merges into its partner, and its centre takes half of another."""

    merged: int
    split: int


def relocate_centres(
    lloyd: Lloyd, best: Clustering, max_iter: int, random: np.random.Generator
) -> Clustering:
    """Keep each set of moves that lowers the inertia, until none is promising or some fail."""
    k = best.centres.shape[0]
    if k < 3:  # a move involves three clusters
        return best
    for _ in range(k):
        splits = _trial_splits(lloyd, best, random)
        merges = cheapest_merges(best.centres, best.cluster_weights)
        for moves in _attempts(splits, merges):
            result = lloyd.run(_centres_after(moves, best, splits, merges), max_iter)
            if result.inertia < best.inertia * (1 - MIN_GAIN):
                best = result._replace(n_iter=best.n_iter + result.n_iter)
                break
        else:
            return best
    return best


def _trial_splits(lloyd: Lloyd, best: Clustering, random: np.random.Generator) -> Splits:
    """A few passes of 2-means in all clusters at once, each from a random plane."""
    centres = best.centres
    xp = namespace(centres)
    k, d = centres.shape
    # A normal much longer or shorter than its cluster is wide would round away the rows' sides.
    radii = np.sqrt(best.cluster_inertias / np.maximum(best.cluster_weights, TINY))
    radii = np.minimum(radii, ops.CLAMP_64)
    normals = upload(centres, random.standard_normal((k, d)) * radii[:, None])
    side_means = _side_means_without_shift if lloyd.has_lost_digits(best) else _side_means
    for _ in range(SPLIT_PASSES):
        sides = side_means(lloyd, best, normals)
        halves = xp.reshape(sides.means, (k, 2, d))
        normals = halves[:, 1, :] - halves[:, 0, :]
    return Splits(to_numpy(halves), split_gains(sides))


def split_gains(halves: ClusterMeans) -> np.ndarray:
    """By how much each cluster j lowers the squared distances, as the halves 2j and 2j + 1."""
    gaps = halves.means[1::2, :] - halves.means[0::2, :]
    first_weights, second_weights = to_numpy(halves.weights).reshape(-1, 2).T
    total_weights = np.maximum(first_weights + second_weights, TINY)
    squared_gaps = to_numpy(namespace(gaps).sum(gaps**2, axis=1))
    gains: np.ndarray = first_weights * second_weights / total_weights * squared_gaps
    return gains


def _side_means(lloyd: Lloyd, best: Clustering, normals: Array) -> ClusterMeans:
    """Of each cluster's rows on either side of a plane. An empty side keeps the centre."""
    metric = lloyd.problem.metric
    shift = lloyd.problem.shift_scale.shift
    centres = best.centres

    def sum_sides(block: Block, stored: Assignment) -> tuple[SegmentSums, Assignment]:
        X = metric.prepare(block.X)
        sides = _sides(metric, X, centres, normals, stored.labels)
        return ops.segment_sums(X, shift, sides, block.weights, 2 * centres.shape[0]), stored

    sums, _ = lloyd.problem.rows.sweep(sum_sides, operator.add, best.assignments)
    means, _ = lloyd.update(sums.table, namespace(centres).repeat(centres, 2, axis=0))
    return ClusterMeans(means, sums.weights)


def _side_means_without_shift(lloyd: Lloyd, best: Clustering, normals: Array) -> ClusterMeans:
    """The same where a cluster is far from the shift. Such rows need no preparing."""
    metric = lloyd.problem.metric
    centres = best.centres
    xp = namespace(centres)

    def average_sides(block: Block, stored: Assignment) -> tuple[ClusterMeans, Assignment]:
        sides = _sides(metric, block.X, centres, normals, stored.labels)
        return ClusterMeans.of(block, sides, 2 * centres.shape[0]), stored

    found, _ = lloyd.problem.rows.sweep(average_sides, ClusterMeans.merged, best.assignments)
    means = xp.where(found.weights[:, None] > 0, found.means, xp.repeat(centres, 2, axis=0))
    return found._replace(means=means)


def _sides(metric: Metric, X: Matrix, centres: Array, normals: Array, labels: Array) -> Array:
    """Twice each row's label, plus 1 if it lies in front of the plane through its centre."""
    to_front = row_errors(metric, X, centres + normals, labels)
    to_back = row_errors(metric, X, centres - normals, labels)
    sides: Array = 2 * labels + astype(to_front < to_back, labels.dtype)
    return sides


def cheapest_merges(centres: Array, weights: np.ndarray) -> Merges:
    """By Ward's cost."""
    inverse_weights = 1 / np.maximum(weights, EMPTY_WEIGHT)
    points = Points(centres, ward_terms=upload(centres, inverse_weights))
    nearest_two = Index(points, 2.0).search(points, 2)
    distances, partners = without_self(nearest_two, arange(centres, centres.shape[0]))
    return Merges(to_numpy(partners)[:, 0], to_numpy(distances)[:, 0] ** 2)


def _attempts(splits: Splits, merges: Merges) -> list[list[Move]]:
    """First all the moves that gain more than they cost, together; then the best few singly."""
    profitable = plan_moves(splits.gains, merges, 1.0)
    promising = plan_moves(splits.gains, merges, MIN_GAIN_PER_COST)
    singly = [[move] for move in promising[:MAX_FAILURES]]
    return [profitable, *singly] if len(profitable) > 1 else singly


def plan_moves(gains: np.ndarray, merges: Merges, min_gain_per_cost: float) -> list[Move]:
    """The best come first, and no cluster takes part in two."""
    moves: list[Move] = []
    used: set[int] = set()
    by_gain = np.argsort(-gains, kind="stable").tolist()
    for merged in np.argsort(merges.costs, kind="stable").tolist():
        pair = {merged, int(merges.partners[merged])}
        if pair & used:
            continue
        split = next((each for each in by_gain if each not in used and each not in pair), None)
        if split is None or gains[split] <= min_gain_per_cost * merges.costs[merged]:
            break
        moves.append(Move(merged, split))
        used |= pair | {split}
    return moves


def _centres_after(moves: list[Move], best: Clustering, splits: Splits, merges: Merges) -> Array:
    centres = to_numpy(best.centres).copy()
    for merged, split in moves:
        partner = merges.partners[merged]
        weights = best.cluster_weights[[merged, partner]] + TINY
        # By a difference, so that a column in which the two agree stays exact.
        centres[partner] += (centres[merged] - centres[partner]) * (weights[0] / weights.sum())
        centres[[merged, split]] = splits.halves[split]
    return upload(best.centres, centres)
