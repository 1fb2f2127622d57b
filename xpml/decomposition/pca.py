"""Principal component analysis."""

import math
from numbers import Integral
from typing import Any, Self

import numpy as np

from xpml import ops
from xpml.backend import (
    CSR,
    NUMPY,
    Array,
    ArrayLike,
    Backend,
    Matrix,
    as_float64,
    astype,
    identity,
    namespace,
    require_memory,
    to_numpy,
    upload,
)
from xpml.core.data.medians import SAMPLE_ROWS, sample_median
from xpml.core.data.sources import open_rows
from xpml.core.edits import read_edit
from xpml.core.layout import INPUT, Layout, Rules, Sizes, State
from xpml.core.parameters import (
    check_choice,
    check_flag,
    check_integer,
    check_number,
    plain_number,
    random_generator,
)
from xpml.core.rowwise import map_rows, rowwise
from xpml.core.transformer import Transformer
from xpml.core.untyped import DenseWhenRead, Untyped
from xpml.core.validation import Table, float_type, read_table, with_known_length
from xpml.decomposition.components import principal_components
from xpml.linalg.deflation import WEAK
from xpml.linalg.linear_functions import LinearFunctions
from xpml.linalg.solve import EPS

SOLVERS = ("auto", "full", "covariance_eigh", "arpack", "randomized")
TOL = 1e-9  # of each eigenvalue: an iteration's residual, unless the user gives another
ROUNDING_ERRORS = 4  # of the data; a spread of fewer along a direction is no variance
ROW = "float64[1, d] | sparse float64[1, d]"


def _rules(state: State, size: Sizes) -> Rules:
    kinds = {type(state[name]) for name in ("_directions", "_origin", "_mean")}
    return {"the private matrices are all sparse or all dense": len(kinds) == 1}


def _deviations(table: Table, directions: Matrix, variances: np.ndarray) -> np.ndarray:
    """Along each direction; 0 where the rounding of its columns alone could give as much."""
    sample, weights = open_rows(table).sample(SAMPLE_ROWS).X, _squared(directions)
    # The data were rounded at their typical size, and the arithmetic at their whole spread.
    typical = ops.stored_like(ops.as_row(sample_median(_squared(as_float64(sample)))), weights)
    spreads = ops.weighted_sum(upload(weights, variances), weights)
    of_data = to_numpy(ops.inner_products(weights, typical))[:, 0] ** 0.5
    of_arithmetic = to_numpy(ops.times(weights, spreads[:, None]))[:, 0] ** 0.5
    rounding = np.finfo(float_type(table.values, NUMPY)).eps * of_data + EPS * of_arithmetic
    deviations = np.sqrt(variances)
    return np.where(deviations > ROUNDING_ERRORS * rounding, deviations, 0.0)


def _squared(X: Matrix) -> Matrix:
    return X.with_data(X.data**2) if isinstance(X, CSR) else X**2


class PCA(Untyped, Transformer):
    """The orthogonal directions in which the rows vary most. The result is exact for any shape.

    Parameters
    ----------
    n_components : int or float, optional
        How many directions; or between 0 and 1, the share of the variance that they must exceed.
        By default min(rows, columns).
    whiten : bool, default False
        Whether `transform` scales each component to variance 1. One without variance gives 0.
    tol : float, default 0.0
        Few directions of large data are found iteratively, until each residual is this share
        of its variance; 0 means 1e-9.
    svd_solver, iterated_power, n_oversamples, power_iteration_normalizer, random_state, copy
        Have no effect: the method follows the shape of X, and X is never changed.
    backend : str, optional
        Where the work runs; by default, where X lives.

    Attributes
    ----------
    components_ : array of shape (k, d)
        The largest entry of each is positive; of several that tie within rounding, the first.
    explained_variance_, explained_variance_ratio_, singular_values_ : arrays
        Along each component: the variance, its share of the total, and the rows' length.
    noise_variance_ : float
        The mean variance of the directions that were left out.
    mean_
        Each column's mean.
    n_components_
        How many directions were kept.
    n_samples_
        The number of training rows.
    n_features_in_, feature_names_in_
        The number of columns, and their names if X was a frame whose names are all text.

    Examples
    --------
    >>> import xpml
    >>> xpml.PCA(1).fit([[0, 0], [3, 4], [6, 8]]).components_.round(9)
    array([[0.6, 0.8]])
    """

    components_, mean_ = DenseWhenRead(), DenseWhenRead(lambda model: True)
    n_components_: int
    noise_variance_: float
    _directions: Matrix
    _origin: Matrix
    _mean: Matrix
    _variances: Array
    _scales: Array
    _engine: LinearFunctions
    _editable = ("components_", "mean_")
    _fixed = ("explained_variance_", "noise_variance_", "n_components_")
    _saved = Layout(
        INPUT
        | dict.fromkeys(("explained_variance_", "explained_variance_ratio_"), "shown[k]")
        | {
            "n_components_": "count = k",
            "n_samples_": "count",
            "components_": "shown[k, d] | sparse shown[k, d]",
            "mean_": "shown[d] | sparse shown[1, d]",
            "singular_values_": "shown[k]",
            "noise_variance_": "nonnegative",
            "_directions": "float64[k, d] | sparse float64[k, d]",
            "_origin": ROW,
            "_mean": ROW,
            "_variances": "float64[k]",
            "_scales": "float64[k]",
        },
        _rules,
    )

    def __init__(
        self,
        n_components: int | float | None = None,
        *,
        copy: bool = True,
        whiten: bool = False,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
        backend: str | Backend | None = None,
    ) -> None:
        self.n_components = n_components
        self.copy = copy
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.tol = tol
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.backend = backend

    def _wanted(self, n: int, d: int) -> tuple[int, float]:
        """How many directions to find, and the share of the variance at which to cut them."""
        wanted = plain_number(self.n_components)
        if wanted is None or (isinstance(wanted, float | np.floating) and 0 < wanted < 1):
            return min(n, d), math.inf if wanted is None else float(wanted)
        if not isinstance(wanted, Integral) or not 1 <= int(wanted) <= min(n, d):
            raise ValueError(
                f"n_components={wanted!r} is not supported; with n_samples={n} and n_features={d}, "
                f"use an integer from 1 to {min(n, d)}, or a share of the variance below 1"
            )
        return int(wanted), math.inf

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Find the mean and the directions."""
        whiten, tol = check_flag("whiten", self.whiten), check_number("tol", self.tol) or TOL
        check_choice("svd_solver", self.svd_solver, SOLVERS)
        check_integer("n_oversamples", self.n_oversamples)
        random_generator(self.random_state)
        with self._job_for(X):
            table = read_table(X)
            table = table._replace(values=with_known_length(table.values))
            (n, d), backend = table.values.shape, ops.current_job().backend
            k, share = self._wanted(n, d)
            directions, _, _, origin, mean = found = principal_components(table, k, tol)
            squares, rest = np.maximum(to_numpy(found.squares), 0), max(float(found.rest), 0.0)
            squares[n - 1 :] = 0  # n centred rows span n - 1 directions
            ratios = squares / (squares.sum() + rest or 1.0)
            k = min(k, int(np.searchsorted(np.cumsum(ratios), share, side="right")) + 1)
            variances, dtype = squares[:k] / max(n - 1, 1), float_type(table.values, NUMPY)
            left = (squares[k:].sum() + rest) * (k < min(n, d))
            centre = ops.minus(origin, ops.scaled(mean, -1.0))
            shown = astype(centre, float_type(table.values, backend))
            return self._commit(
                table,
                components_=astype(directions[:k, :], shown.dtype),
                mean_=shown if isinstance(shown, CSR) else shown[0, :],
                explained_variance_=variances.astype(dtype),
                explained_variance_ratio_=ratios[:k].astype(dtype),
                singular_values_=np.sqrt(squares[:k]).astype(dtype),
                noise_variance_=float(left / max(n - 1, 1) / max(min(n, d) - k, 1)),
                n_components_=k,
                n_samples_=n,
                _directions=directions[:k, :],
                _origin=origin,
                _mean=mean,
                _variances=variances,
                _scales=_deviations(table, directions[:k, :], variances) if whiten else np.ones(k),
            )

    def _derive(self, state: State) -> LinearFunctions:
        directions = state["_directions"]
        at_origin = -ops.inner_products(directions, state["_mean"])[:, 0]
        return LinearFunctions(directions, state["_origin"], at_origin)

    def _state_after_edits(self, edited: list[str]) -> State:
        state = {}
        for name in edited:
            values = read_edit(name, vars(self)[name], tuple(self._watched[name].value.shape))
            state[name] = self._shown(name, values)
            rows = ops.stored_like(self._backend.asarray(np.atleast_2d(values)), self._origin)
            if name == "mean_":
                state["_mean"] = ops.minus(rows, self._origin)
            else:
                state["_directions"] = rows
        return state

    def _n_features_out(self) -> int:
        return self.n_components_

    def _transform(self, X: Array) -> Array:
        scales = namespace(X).where(self._scales > 0, self._scales, math.inf)

        def tile(span: slice) -> Array:
            return astype(self._engine(X[span, :]) / scales, X.dtype)

        return ops.map_tiles(tile, X.shape[0], self._engine.tile_rows(X))

    def inverse_transform(self, X: ArrayLike) -> ArrayLike:
        """The rows in the components' span that have these coordinates."""
        with self._job():
            self._follow_edits()
            table = read_table(X).dense()
            if (width := table.values.shape[1]) != self.n_components_:
                raise ValueError(
                    f"X has {width} columns, but there are {self.n_components_} components"
                )
            return map_rows(self, table, type(self)._inverse)

    def _inverse(self, Z: Array) -> Array:
        directions, origin, mean = map(ops.as_dense, (self._directions, self._origin, self._mean))
        return astype(
            (as_float64(ops.as_dense(Z)) * self._scales) @ directions + mean + origin, Z.dtype
        )

    def _spread(self) -> Array:
        """The variances of probabilistic PCA along the components, which must not be singular."""
        xp, k = self._backend.xp, self.n_components_
        variances = xp.maximum(self._variances, self.noise_variance_)
        if not (self.noise_variance_ if k < self.n_features_in_ else float(variances[-1])):
            raise ValueError("the covariance is singular; use fewer components than X's rank")
        return variances

    @rowwise
    def score_samples(self, X: ArrayLike) -> ArrayLike:
        """Each row's log density under probabilistic PCA (Tipping and Bishop, 1999)."""
        xp, variances, d = namespace(X), self._spread(), self.n_features_in_
        Z = self._engine.values(X, xp.float64)
        terms = xp.sum(Z * Z / variances, axis=1) + xp.sum(xp.log(variances))
        if others := d - self.n_components_:
            noise = self.noise_variance_
            terms += self._squares_outside(X, Z) / noise + others * math.log(noise)
        return astype(-(terms + d * math.log(2 * math.pi)) / 2, X.dtype)

    def _squares_outside(self, X: Matrix, Z: Array) -> Array:
        """Each row's squared distance from the span of the components, in which it lies at Z."""
        xp, rows = namespace(X), ops.minus(X, self._origin)
        if float(self._variances[0]) * WEAK < self.noise_variance_:  # a difference keeps its digits
            squares = ops.squared_norms(rows) - 2 * ops.inner_products(rows, self._mean)[:, 0]
            return squares + ops.squared_norms(self._mean) - xp.sum(Z * Z, axis=1)
        V, mean = ops.as_dense(self._directions), ops.as_dense(self._mean)

        def tile(span: slice) -> Array:
            outside = ops.as_dense(rows[span, :]) - mean - Z[span, :] @ V
            return ops.squared_norms(outside - (outside @ V.T) @ V)  # less the rounding along V

        return ops.map_tiles(tile, X.shape[0], ops.tile_rows(V.shape[1]))

    def score(self, X: ArrayLike, y: None = None) -> float:
        """The mean of `score_samples`."""
        return float(np.mean(to_numpy(self.score_samples(X)), dtype=np.float64))

    def get_covariance(self) -> ArrayLike:
        """That model's covariance, (d, d)."""
        with self._job():
            noise = self.noise_variance_
            return self._matrix(self._backend.xp.maximum(self._variances, noise), noise)

    def get_precision(self) -> ArrayLike:
        """The inverse of that covariance."""
        with self._job():
            return self._matrix(
                1 / self._spread(), self.noise_variance_ and 1 / self.noise_variance_
            )

    def _matrix(self, along: Array, elsewhere: float) -> ArrayLike:
        """With these eigenvalues along the components, and in all other directions."""
        self._follow_edits()
        d = self.n_features_in_
        require_memory(self._backend, 3 * 8 * d * d, f"a {d:,} x {d:,} matrix", "use components_")
        V = ops.as_dense(self._directions)
        matrix = (V.T * (along - elsewhere)) @ V + elsewhere * identity(V, d)
        return self._input_device.asarray(
            astype(matrix, float_type(vars(self)["singular_values_"], self._backend))
        )
