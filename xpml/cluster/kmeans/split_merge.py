"""Relocating centres within Hartigan's iteration, by the moves that `refine` also makes."""

import numpy as np

from xpml import ops
from xpml.backend import Array, arange, as_float64, astype, namespace, to_numpy, upload
from xpml.cluster.kmeans.errors import sum_errors_by_label
from xpml.cluster.kmeans.relocation import cheapest_merges, plan_moves, split_gains
from xpml.cluster.kmeans.transfers import Clusters
from xpml.core.data.cluster_means import ClusterMeans

REMOTE = 3  # times its cluster's mean error, beyond which a row may belong to a missed cluster
SPLIT_PASSES = 2  # of 2-means within each cluster
# The start has missed clusters if relocating saves this fraction of the inertia in all, or if one
# centre saves that fraction of an average cluster's.
MIN_SAVING = 0.01
MIN_SINGLE_SAVING = 0.4


def relocate(
    clusters: Clusters, inertia: float, min_gain_per_cost: float, random: np.random.Generator
) -> bool:
    """Merge the clusters that are cheapest to lose, and split those that gain most by it.

    It says whether that saved so much of the inertia, in `Spread`'s units, that more may be found.
    """
    centres = clusters.centres
    k = centres.shape[0]
    halves = _halves(clusters, random)
    gains = split_gains(ClusterMeans(halves.centres, halves.sums.weights))
    merges = cheapest_merges(centres, to_numpy(clusters.sums.weights))

    of_halves = np.arange(k, dtype=np.int64).repeat(2).reshape(-1, 2)
    savings = np.zeros(k)
    for merged, split in plan_moves(gains, merges, min_gain_per_cost):
        savings[split] = max(0.0, gains[split] - merges.costs[merged])
        of_halves[merged] = merges.partners[merged]
        of_halves[split, 0] = merged
    table = upload(centres, of_halves.ravel())
    clusters.clear()
    clusters.place({number: ops.take_rows(table, own) for number, own in halves.labels.items()})

    scale = clusters.problem.shift_scale.scale
    fractions = savings * scale * scale / inertia
    return bool(fractions.sum() > MIN_SAVING or k * fractions.max() > MIN_SINGLE_SAVING)


def _halves(clusters: Clusters, random: np.random.Generator) -> Clusters:
    """Cluster j as the clusters 2j and 2j + 1, after a few passes."""
    doubled = namespace(clusters.centres).repeat(clusters.centres, 2, axis=0)
    halves = Clusters(clusters.problem, clusters.batches, doubled)
    halves.place(_first_halves(clusters, random))
    for number, labels in clusters.labels.items():
        halves.candidates[number] = 2 * labels[:, None] + arange(labels, 2)
    for _ in range(SPLIT_PASSES):
        halves.transfer()
    return halves


def _first_halves(clusters: Clusters, random: np.random.Generator) -> dict[int, Array]:
    """A cluster's remote rows are one half. One that has none is divided at random."""
    centres = clusters.centres
    xp = namespace(centres)
    batches = clusters.batches
    labels = [clusters.labels[number] for number in range(len(batches))]
    errors = [
        ops.squared_residuals(batch.X, centres, own)
        for batch, own in zip(batches, labels, strict=True)
    ]
    all_labels = xp.concat(labels)

    def cluster_mean(values: Array) -> Array:
        """For each row, the mean of the values over the rows of its cluster."""
        table = sum_errors_by_label(values, all_labels, None, centres.shape[0])
        return xp.take(table[:, 0] / table[:, 1], all_labels)

    all_errors = xp.concat(errors)
    is_remote = all_errors > REMOTE * cluster_mean(all_errors)
    has_remote = cluster_mean(as_float64(is_remote)) > 0
    coins = upload(centres, random.integers(2, size=all_labels.shape[0]))
    halves = 2 * all_labels + xp.where(has_remote, astype(is_remote, xp.int64), coins)

    bounds = np.cumsum([0, *(own.shape[0] for own in labels)]).tolist()
    return {number: halves[bounds[number] : bounds[number + 1]] for number in range(len(batches))}
