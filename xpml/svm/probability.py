"""Probabilities from decision values: Platt's sigmoid for each pair, then pairwise coupling."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import Array, arange, as_float64, namespace, to_numpy, upload
from xpml.core.data.medians import typical_size
from xpml.svm.dual.batches import pad

NEWTON_STEPS, HALVINGS = 100, 30
SETTLED = 1e-12  # a Newton step that promises less than this, per unit of weight, is not taken
FAR = 4  # typical distances from the centre; a value beyond counts as if it lay there
MIN_SLOPE = 1e-3  # for a typical change of the decision value
MIN_CHANCE = 1e-7  # LIBSVM's floor, which keeps logarithms finite and the coupling regular


class Scored(NamedTuple):
    """Decision values of one machine, with the truth."""

    values: np.ndarray
    positive: np.ndarray
    weights: np.ndarray


def fit_sigmoids(samples: Sequence[Scored]) -> np.ndarray:
    """For each sample, the A < 0 and B for which 1 / (1 + exp(A f + B)) has the least log loss."""
    standard, centres, units = zip(*map(_standardised, samples), strict=True)
    longest = max(len(sample.values) for sample in samples)
    parts = ops.spans(len(samples), ops.tile_rows(8 * longest))
    A, B = np.concatenate(list(ops.parallel_map(lambda span: _newton(standard[span]), parts))).T
    # Values that tell nothing get the classes' shares, and still rise with them.
    is_flat = A > -MIN_SLOPE
    A = np.where(is_flat, -MIN_SLOPE, A) / np.array(units)
    odds = [(s.weights @ ~s.positive + 1) / (s.weights @ s.positive + 1) for s in samples]
    return np.column_stack([A, np.where(is_flat, np.log(odds), B - A * np.array(centres))])


def _standardised(sample: Scored) -> tuple[Scored, float, float]:
    """Values about a centre and in a unit, and those two. A far one would flatten the curve."""
    centre = float(
        np.mean([np.median(sample.values[s]) for s in (sample.positive, ~sample.positive)])
    )
    unit = typical_size(np.abs(sample.values - centre)) or 1.0
    values = np.clip((sample.values - centre) / unit, -FAR, FAR)
    return sample._replace(values=values), centre, unit


def _newton(samples: Sequence[Scored]) -> np.ndarray:
    sizes = np.array([len(sample.values) for sample in samples])
    f, positive, weights = (pad(np.concatenate(a), sizes) for a in zip(*samples, strict=True))
    xp = namespace(f)

    def total(terms: Array) -> Array:
        return xp.sum(weights * terms, axis=1, keepdims=True)

    # Platt's targets stop just short of 0 and 1, so that separable scores give a finite slope.
    ones, zeros = total(as_float64(positive)), total(as_float64(~positive))
    targets = xp.where(positive, (ones + 1) / (ones + 2), 1 / (zeros + 2))

    def loss(A: Array, B: Array) -> Array:
        z = A * f + B
        return total(xp.logaddexp(z, xp.zeros_like(z)) - (1 - targets) * z)

    A, B = xp.zeros_like(ones), xp.log((zeros + 1) / (ones + 1))
    for _ in range(NEWTON_STEPS):
        p = sigmoid(f, A, B)
        spread, miss = p * (1 - p), targets - p
        aa, ab, bb = total(spread * f * f) + 1e-12, total(spread * f), total(spread) + 1e-12
        ga, gb = total(miss * f), total(miss)
        da, db = (
            (u * v - w * ab) / (aa * bb - ab * ab) for u, v, w in ((ga, bb, gb), (gb, aa, ga))
        )
        promised = ga * da + gb * db
        unsettled = promised > SETTLED * (ones + zeros)
        if not bool(xp.any(unsettled)):
            break
        da, db, before = xp.where(unsettled, da, 0.0), xp.where(unsettled, db, 0.0), loss(A, B)
        for _ in range(HALVINGS):
            worse = loss(A - da, B - db) > before
            if not bool(xp.any(worse)):
                break
            da, db = xp.where(worse, da / 2, da), xp.where(worse, db / 2, db)
        A, B = A - da, B - db
    return to_numpy(xp.concat([A, B], axis=1))


def sigmoid(f: Array, A: Array, B: Array) -> Array:
    """1 / (1 + exp(A f + B))."""
    return 1 / (1 + namespace(f).exp(A * f + B))


def class_probabilities(chances: Array, k: int, pairwise: bool) -> Array:
    """(rows, k) from each machine's chance for its positive side."""
    xp = namespace(chances)
    chances = xp.minimum(xp.maximum(chances, MIN_CHANCE), 1 - MIN_CHANCE)
    if k == 2:
        return xp.concat([1 - chances, chances], axis=1)
    p = _couple(chances, k) if pairwise else chances
    return p / xp.sum(p, axis=1, keepdims=True)


def _couple(chances: Array, k: int) -> Array:
    """Minimise the sum of (r_ji p_i - r_ij p_j)^2 (Wu, Lin and Weng, 2004), up to a factor."""
    xp = namespace(chances)
    r = pair_table(chances, 1 - chances, k)
    diagonal = arange(r, k)[:, None] == arange(r, k)
    Q = xp.where(diagonal, xp.sum(r * r, axis=1, keepdims=True), -r * r.mT)
    # At the optimum Qp is constant, and so is (Q + 11')p, whose matrix is regular.
    return xp.maximum(xp.linalg.solve(Q + 1, xp.ones_like(Q[:, :, :1]))[:, :, 0], 1e-30)


def pair_table(above: Array, below: Array, k: int) -> Array:
    """(rows, k, k), from values for the pairs i < j at [i, j] and at [j, i]; 0 on the diagonal."""
    xp = namespace(above)
    every = xp.concat([above, below, xp.zeros_like(above[:, :1])], axis=1)
    return xp.reshape(xp.take(every, upload(above, _pair_places(k)), axis=1), (-1, k, k))


@functools.lru_cache(1)
def _pair_places(k: int) -> np.ndarray:
    i, j = np.triu_indices(k, 1)
    places = np.full((k, k), 2 * len(i))
    places[i, j], places[j, i] = np.arange(len(i)), len(i) + np.arange(len(i))
    return places.ravel()
