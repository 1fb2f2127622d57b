"""A mixture of Gaussians: its densities, and one pass of expectation and maximisation.

Sums are taken about each component's own mean, so neither an offset nor a distant component costs
any digits. The parameters are small, and are updated on the host.
"""

import functools
import math
import operator
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import Array, Backend, as_float64, contiguous, namespace, to_numpy
from xpml.core.data.blocks import Block, Rows
from xpml.mixture.regularising import Regulariser

KINDS = ("full", "tied", "diag", "spherical")
EMPTY = 10 * 2.0**-52  # the weight that every component has at least
SINGULAR = 1e-14  # of a column's variance; if the others leave less of it, that is rounding
# Diagonal components are scored by products, which cancel, if all means lie within this many
# squared deviations of the origin.
NEAR = 1e8
FARTHEST = 1e300  # squared deviations; a row beyond is equally unlikely under all
LOWEST_EXPONENT = -200.0  # a smaller share counts as 0, since denormals would slow the products


class Mixture(NamedTuple):
    """On the host. Tied and spherical covariances are written out like full and diagonal ones."""

    weights: np.ndarray  # (k,)
    means: np.ndarray  # (k, d) about the origin
    covariances: np.ndarray  # (k or 1, d, d), or their diagonals (k, d)
    roots: np.ndarray  # likewise: the upper triangular U for which U U' is the precision


def precision_roots(covariances: np.ndarray, is_regularised: bool) -> np.ndarray:
    """`Mixture.roots`; or a refusal, if a component has collapsed."""
    if not np.isfinite(covariances).all():
        raise ValueError("the variances of X overflow float64; scale it down")
    if covariances.ndim == 2 and covariances.min() > 0:
        return np.asarray(covariances**-0.5)
    if covariances.ndim == 3:
        with suppress(np.linalg.LinAlgError):
            lower = np.linalg.cholesky(covariances)
            if (
                is_regularised
                or (_diagonals(lower) ** 2 > SINGULAR * _diagonals(covariances)).all()
            ):
                return np.triu(np.linalg.inv(lower.mT))
    raise ValueError(
        "a component has collapsed onto too few rows, or onto collinear columns, so its covariance "
        "is singular; raise reg_covar or leave it at None, or use fewer components"
    )


def _diagonals(matrices: np.ndarray) -> np.ndarray:
    return matrices if matrices.ndim == 2 else np.linalg.diagonal(matrices)


class Sums(NamedTuple):
    """Over rows, each times its weight and its responsibility r for each component."""

    log_likelihood: Array  # (), without r
    weights: Array  # (k,)
    first: Array  # (k, d): of x - mean
    second: Array  # (k, d, d) of its outer products, or (k, d) of its squares

    def __add__(self, other: "Sums") -> "Sums":  # type: ignore[override]
        return Sums(*map(operator.add, self, other))


# In place of the E step: from a block's rows, and a span of them, to responsibilities (k, rows).
Shares = Callable[[Block], Callable[[slice], Array]]


class Densities:
    """A mixture on the backend. A tile of rows lies along the last axis."""

    def __init__(self, mixture: Mixture, origin: Array, backend: Backend) -> None:
        weights, means, _, roots = mixture
        self.origin, self.is_full, (self.k, self.d) = origin, roots.ndim == 3, means.shape
        logs = np.log(weights) + np.log(_diagonals(roots)).sum(axis=1)
        self.by_products = not self.is_full and ((means * roots) ** 2).sum(axis=1).max() < NEAR
        factors = np.ascontiguousarray(roots.mT if self.is_full else roots**2)
        constants = logs[:, None] - self.d * math.log(2 * math.pi) / 2
        self.means, self.factors, self.constants = map(backend.asarray, (means, factors, constants))

    def tile_rows(self) -> int:
        """How many rows to take at once."""
        width = max(self.k, self.d) if self.by_products else self.k * self.d
        return ops.tile_rows(4 * width, at_least=256)

    def _deviations(self, X: Array) -> Array:
        """(k, d, rows) from each mean; or for products, (rows, d) from the origin."""
        rows = as_float64(X) - self.origin
        return rows if self.by_products else contiguous(rows.T) - self.means[:, :, None]

    def _log_joint(self, Z: Array) -> Array:
        xp, P = namespace(Z), self.factors
        if self.by_products:
            squares = P @ (Z * Z).T - 2 * (P * self.means) @ Z.T
            squares += xp.sum(P * self.means**2, axis=1, keepdims=True)
        elif self.is_full:
            whitened = P @ Z
            whitened *= whitened
            squares = xp.sum(whitened, axis=1)
        else:
            squares = (P[:, None, :] @ (Z * Z))[:, 0, :]
        return self.constants - xp.where(squares < FARTHEST, squares, FARTHEST) / 2

    def log_joint(self, X: Array) -> Array:
        """(k, rows): the logarithm of each component's weight times its density."""
        return self._log_joint(self._deviations(X))

    def sums(self, block: Block, shares: Shares | None = None) -> Sums:
        """The E step, and all that the M step needs."""
        xp, weights, given = namespace(self.means), block.row_weights(), shares and shares(block)

        def tile(span: slice) -> Sums:
            w = weights[span]
            X = block.X[span, :]
            Z = self._deviations(X if block.weights is None else xp.where(w[:, None] > 0, X, 0))
            r, logs = (given(span), 0 * w) if given else responsibilities(self._log_joint(Z))
            r *= w
            totals = r @ xp.ones_like(w)
            return Sums(w @ logs, totals, *self._moments(Z, r, totals[:, None]))

        total: Sums = functools.reduce(
            operator.add, ops.parallel_map(tile, ops.spans(block.X.shape[0], self.tile_rows()))
        )
        return total

    def _moments(self, Z: Array, r: Array, totals: Array) -> tuple[Array, Array]:
        if self.by_products:
            first = r @ Z - totals * self.means
            return first, r @ (Z * Z) - self.means * (2 * first + totals * self.means)
        first = (Z @ r[:, :, None])[:, :, 0]
        return first, (Z * r[:, None, :]) @ Z.mT if self.is_full else ((Z * Z) @ r[:, :, None])[
            :, :, 0
        ]


def responsibilities(log_joint: Array) -> tuple[Array, Array]:
    """Each component's share of each row, (k, rows), and the row's log density."""
    xp = namespace(log_joint)
    largest = xp.max(log_joint, axis=0)
    shifted = log_joint - largest
    shares = xp.where(shifted > LOWEST_EXPONENT, xp.exp(xp.maximum(shifted, LOWEST_EXPONENT)), 0.0)
    total = xp.sum(shares, axis=0)
    shares /= total
    return shares, largest + xp.log(total)


def em_step(
    rows: Rows,
    origin: Array,
    now: Mixture,
    kind: str,
    regularise: Regulariser,
    shares: Shares | None = None,
) -> tuple[Mixture, float]:
    """The next mixture, and the mean log-likelihood of this one."""
    densities, xp = Densities(now, origin, rows.backend), rows.backend.xp
    sums: Sums = rows.reduce(functools.partial(densities.sums, shares=shares), operator.add)
    flat = to_numpy(xp.concat([xp.reshape(field, (-1,)) for field in sums]))  # one wait
    k, d = now.means.shape
    likelihood, weights, first, second = np.split(flat, np.cumsum([1, k, k * d]))
    weights = weights + EMPTY * rows.total_weight / rows.n_present
    moves = first.reshape(k, d) / weights[:, None]
    totals = weights
    if densities.is_full:
        moments = second.reshape(k, d, d) / weights[:, None, None]
        covariances = (moments + moments.mT) / 2 - moves[:, :, None] * moves[:, None, :]
        if kind == "tied":
            moments, covariances = (np.average(a, 0, weights)[None] for a in (moments, covariances))
            totals = weights.sum(keepdims=True)
    else:
        moments = second.reshape(k, d) / weights[:, None]
        covariances = np.maximum(moments - moves**2, 0)
    covariances = regularise(covariances, _diagonals(moments), totals)
    if kind == "spherical":
        covariances[:] = covariances.mean(axis=1, keepdims=True)
    roots = precision_roots(covariances, bool(np.all(regularise.floors(totals))))
    mixture = Mixture(weights / weights.sum(), now.means + moves, covariances, roots)
    return mixture, float(likelihood[0]) / rows.total_weight
