"""Leaving Lloyd's local minima: move the least useful centres into the clusters that gain most."""

import functools
import operator
from typing import NamedTuple

import numpy as np

from xpml.backend import Array, DType, arange, astype, namespace, to_numpy, upload
from xpml.cluster.kmeans.centres import Space
from xpml.cluster.kmeans.lloyd import Clustering, Setting, lloyd
from xpml.core.data.blocks import Block
from xpml.neighbors.search.exact import without_self
from xpml.neighbors.search.index import Index
from xpml.ops import Assignment, Points, SegmentSums

SPLIT_PASSES = 3  # of 2-means within each cluster; a cluster that holds two is found at once
# Lloyd's iteration wins back part of what a removal costs, so a move is tried if the split gains
# this share of that cost.
PROMISING = 0.6
FAILURES = 2  # single moves that may fail before the search ends
MIN_GAIN = 1e-4  # relative; a move that gains less has only finished the last iteration


class _Options(NamedTuple):
    """For each cluster, on the host."""

    halves: np.ndarray  # (k, 2, d): the centres after splitting it
    gains: np.ndarray  # what that gains
    partners: np.ndarray  # the cluster that it merges with most cheaply
    costs: np.ndarray  # what that costs


def relocate_centres(
    setting: Setting, best: Clustering, dtype: DType, random: np.random.Generator
) -> Clustering:
    """Keep each set of moves that lowers the inertia, until none is promising or some fail."""
    k = best.centres.shape[0]
    for _ in range(k if k > 2 else 0):
        options = _survey(setting, best, random)
        sure, hopeful = _moves(options, 1.0), _moves(options, PROMISING)
        attempts = [sure] * (len(sure) > 1) + [[move] for move in hopeful[:FAILURES]]
        for moves in attempts:
            result = lloyd(setting, _moved(best, options, moves), dtype)
            if result.inertia < best.inertia * (1 - MIN_GAIN):
                best = result._replace(n_iter=best.n_iter + result.n_iter)
                break
        else:
            break
    return best


def _survey(setting: Setting, best: Clustering, random: np.random.Generator) -> _Options:
    centres, (k, d) = best.centres, best.centres.shape
    xp, directions = namespace(centres), upload(centres, random.standard_normal((k, d)))
    directions = directions / setting.space.shift_scale.scale
    for _ in range(SPLIT_PASSES):
        step = functools.partial(_halve, setting.space, centres, directions)
        sums = setting.rows.sweep(step, operator.add, best.assignments)[0]
        halves = xp.reshape(setting.space.means(sums, xp.repeat(centres, 2, axis=0)), (k, 2, d))
        directions = halves[:, 1, :] - halves[:, 0, :]
    a, b = to_numpy(sums.weights).reshape(k, 2).T
    gains = a * b / np.maximum(a + b, 1e-300) * to_numpy(xp.sum(directions**2, axis=1))
    # Ward's cost, with which a cluster that has no rows merges for next to nothing.
    points = Points(centres, ward_terms=upload(centres, 1 / np.maximum(best.sizes, 1e-9)))
    costs, partners = without_self(Index(points, 2.0).search(points, 2), arange(centres, k))
    return _Options(to_numpy(halves), gains, to_numpy(partners)[:, 0], to_numpy(costs)[:, 0] ** 2)


def _halve(
    space: Space, centres: Array, directions: Array, block: Block, state: Assignment
) -> tuple[SegmentSums, Assignment]:
    """The sums of each cluster's rows on either side of a plane through its centre."""
    X = space.metric.prepare(block.X)
    ahead, behind = (space.errors(X, centres + s * directions, state.labels) for s in (1, -1))
    side = astype(ahead < behind, state.labels.dtype)
    return space.sums(X, 2 * state.labels + side, block.row_weights(), 2 * centres.shape[0]), state


def _moves(options: _Options, share: float) -> list[tuple[int, int]]:
    """Pairs of a cluster to merge away and one to split, best first, with none used twice."""
    moves: list[tuple[int, int]] = []
    used: set[int] = set()
    to_split = np.argsort(-options.gains, kind="stable").tolist()
    for spare in np.argsort(options.costs, kind="stable").tolist():
        pair = {spare, int(options.partners[spare])}
        if pair & used:
            continue
        split = next((c for c in to_split if c not in used and c not in pair), None)
        if split is None or options.gains[split] <= share * options.costs[spare]:
            break
        moves.append((spare, split))
        used |= pair | {split}
    return moves


def _moved(best: Clustering, options: _Options, moves: list[tuple[int, int]]) -> Array:
    centres = to_numpy(best.centres).copy()
    for spare, split in moves:
        pair = [spare, options.partners[spare]]
        centres[pair[1]] = np.average(centres[pair], axis=0, weights=best.sizes[pair] + 1e-300)
        centres[[spare, split]] = options.halves[split]
    return upload(best.centres, centres)
