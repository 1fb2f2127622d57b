"""Where a mixture starts: from responsibilities, and from what the user has given."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from xpml.backend import Array, arange, as_float64, to_numpy, upload
from xpml.cluster.kmeans.centres import Centres, Space, variance_and_scatter
from xpml.cluster.kmeans.lloyd import Setting, lloyd
from xpml.cluster.kmeans.seeding import kmeans_plusplus, random_rows
from xpml.core.data.blocks import Block, Rows
from xpml.core.data.compaction import ColumnCompaction
from xpml.core.progress import silent
from xpml.core.validation import as_numbers, check_finite
from xpml.metrics.pairwise.metrics import EUCLIDEAN
from xpml.mixture.gaussians import Mixture, Shares, em_step, precision_roots
from xpml.mixture.regularising import Regulariser

STARTS = ("kmeans", "k-means++", "random", "random_from_data")
KMEANS_ITERATIONS, KMEANS_TOL = 300, 1e-4


def first_mixture(
    rows: Rows,
    origin: Array,
    k: int,
    kind: str,
    regularise: Regulariser,
    start: str | np.ndarray,
    random: np.random.Generator,
) -> Mixture:
    """Each row goes to the nearest of some centres: those given, or those of the named start."""
    d, space = (
        rows.n_features,
        Space.of_rows(rows, EUCLIDEAN, ColumnCompaction(rows.n_features, None)),
    )
    shares: Shares
    if isinstance(start, str) and start == "random":
        means = np.zeros((k, d))
        shares = functools.partial(_at_random, k, int(random.integers(2**63)))
    else:
        centres = (
            _centres(rows, space, k, start, random)
            if isinstance(start, str)
            else upload(origin, start)
        )
        means = to_numpy(centres - origin)
        shares = functools.partial(_to_nearest, Centres(centres, space.shift_scale))
    unit = np.eye(d)[None] if kind in ("full", "tied") else np.full((k, d), math.inf)
    return em_step(rows, origin, Mixture(np.ones(k), means, unit, unit), kind, regularise, shares)[
        0
    ]


def _centres(rows: Rows, space: Space, k: int, start: str, random: np.random.Generator) -> Array:
    seeds = (random_rows if start == "random_from_data" else kmeans_plusplus)(
        rows, space, k, random
    )
    if start != "kmeans":
        return seeds
    variance, scatter = variance_and_scatter(rows, space)
    setting = Setting(rows, space, KMEANS_ITERATIONS, KMEANS_TOL, variance, scatter, silent)
    return lloyd(setting, seeds, seeds.dtype).centres


def _to_nearest(centres: Centres, block: Block) -> Callable[[slice], Array]:
    labels = centres.assign(block.X).labels
    return lambda span: as_float64(arange(labels, centres.values.shape[0])[:, None] == labels[span])


def _at_random(k: int, seed: int, block: Block) -> Callable[[slice], Array]:
    def shares(span: slice) -> Array:
        # Row i gets the same numbers, however the rows are cut into blocks.
        stream = np.random.PCG64(seed)
        stream.advance(k * (block.start + span.start))
        draws = np.random.Generator(stream).random((span.stop - span.start, k))
        return upload(block.X, draws.T / draws.sum(axis=1))

    return shares


def read_given(name: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
    """One of the user's initial parameters, on the host."""
    values: np.ndarray = to_numpy(as_numbers(value, name)).astype(np.float64)
    if values.shape != shape:
        raise ValueError(f"{name} has shape {values.shape}, but the model and X call for {shape}")
    check_finite(values.ravel(), name)
    return values


def given_weights(value: Any, k: int) -> np.ndarray:
    """`weights_init`, checked."""
    weights = read_given("weights_init", value, (k,))
    if weights.min() < 0 or abs(weights.sum() - 1) > 1e-6:
        raise ValueError(f"weights_init is {weights}; use shares of at least 0 that sum to 1")
    return weights


def given_covariances(value: Any, kind: str, k: int, d: int) -> tuple[np.ndarray, np.ndarray]:
    """From `precisions_init`, the covariances and the roots of a `Mixture`."""
    shape = {"full": (k, d, d), "tied": (d, d), "diag": (k, d), "spherical": (k,)}[kind]
    given = read_given("precisions_init", value, shape)
    if kind in ("full", "tied"):
        given = given.reshape(-1, d, d)
        sound = np.allclose(given, given.mT) and np.linalg.eigvalsh(given).min() > 0
    else:
        given, sound = given.reshape(k, -1) * np.ones(d), given.min() > 0
    if not sound:
        raise ValueError("precisions_init must be symmetric and positive definite")
    covariances = np.linalg.inv(given) if given.ndim == 3 else 1 / given
    return covariances, precision_roots(covariances, is_regularised=False)
