"""Columns with mean 0 and variance 1."""

from typing import Any, NamedTuple, Self

import numpy as np

from xpml import ops
from xpml.backend import Array, ArrayLike, Backend, as_float64, astype, full, namespace, to_numpy
from xpml.core.blocks import Block, Rows
from xpml.core.edits import read_edit
from xpml.core.layout import INPUT, Layout, Rules, Sizes, State
from xpml.core.parameters import check_flag, check_number
from xpml.core.rowwise import rowwise
from xpml.core.sources import open_rows
from xpml.core.transformer import Transformer
from xpml.core.validation import Table, float_type, read_table
from xpml.distance.coordinates import SAMPLE_ROWS, sample_median

CONSTANT = 4 * 2.0**-52  # a column that varies by less than this share of its mean is only rounding


class Moments(NamedTuple):
    """Of some rows, about a fixed origin."""

    weight: Array  # ()
    mean: Array  # (d,)
    squares: Array  # (d,) the weighted sum of squares about the mean


def summarise(block: Block, origin: Array) -> Moments:
    """Two passes over each tile, while it is in the cache."""
    xp, weights = namespace(origin), block.row_weights()
    total = Moments(full(origin, (), 0.0), xp.zeros_like(origin), xp.zeros_like(origin))
    for span in ops.spans(block.X.shape[0], ops.tile_rows(4 * origin.shape[0], at_least=16)):
        X, w = as_float64(block.X[span, :]) - origin, weights[span]
        weight = xp.sum(w)
        mean = w @ X / xp.where(weight > 0, weight, 1.0)
        X -= mean
        X *= X
        total = merge(total, Moments(weight, mean, w @ X))
    return total


def merge(a: Moments, b: Moments) -> Moments:
    """The moments of both sets of rows (Chan, Golub and LeVeque, 1979)."""
    weight, apart = a.weight + b.weight, b.mean - a.mean
    share = b.weight / namespace(weight).where(weight > 0, weight, 1.0)
    squares = a.squares + b.squares + apart * apart * a.weight * share
    return Moments(weight, a.mean + apart * share, squares)


def _rules(state: State, size: Sizes) -> Rules:
    return {"_scale and _weight are positive": state["_scale"].min() > 0 and state["_weight"] > 0}


class StandardScaler(Transformer):
    """Subtract each column's mean and divide by its standard deviation, or by 1 if it is constant.

    Parameters
    ----------
    with_mean, with_std : bool, default True
    copy : bool, default True
        Has no effect: X is never changed.
    backend : str, optional
        Where the work runs; by default, where X lives.

    Attributes
    ----------
    mean_, var_, scale_, n_samples_seen_, n_features_in_, feature_names_in_
        As in scikit-learn.

    Examples
    --------
    >>> import xpml
    >>> xpml.StandardScaler().fit_transform([[1, 5], [3, 5]])
    array([[-1.,  0.],
           [ 1.,  0.]])
    """

    _origin: Array
    _weight: Array
    _mean: Array
    _squares: Array
    _shift: Array
    _scale: Array
    _editable = ("mean_", "var_", "scale_", "n_samples_seen_")
    _saved = Layout(
        INPUT
        | {
            "mean_": "shown[d] | none",
            "var_": "shown[d] | none",
            "scale_": "shown[d] | none",
            "n_samples_seen_": "count | nonnegative",
            "_origin": "float64[d]",
            "_weight": "float64[]",
            "_mean": "float64[d]",
            "_squares": "float64[d]",
            "_shift": "float64[d]",
            "_scale": "float64[d]",
        },
        _rules,
    )

    def __init__(
        self,
        *,
        copy: bool = True,
        with_mean: bool = True,
        with_std: bool = True,
        backend: str | Backend | None = None,
    ) -> None:
        self.copy = copy
        self.with_mean = with_mean
        self.with_std = with_std
        self.backend = backend

    def _check_options(self) -> None:
        check_flag("with_mean", self.with_mean)
        check_flag("with_std", self.with_std)

    def fit(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike = None) -> Self:
        """Find the weighted means and variances."""
        self._check_options()
        with self._job_for(X):
            table = read_table(X)
            rows = open_rows(table, None, sample_weight)
            origin = sample_median(rows.sample(SAMPLE_ROWS).X)
            moments = rows.reduce(lambda block: summarise(block, origin), merge)
            return self._adopt(table, rows, origin, moments)

    def partial_fit(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike = None) -> Self:
        """Add rows to those seen so far."""
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, sample_weight)
        self._check_options()
        with self._job():
            table = self._read_query(X)
            rows, origin = open_rows(table, None, sample_weight), self._origin
            before = Moments(self._weight, self._mean, self._squares)
            added = rows.reduce(lambda block: summarise(block, origin), merge)
            return self._adopt(table, rows, origin, merge(before, added))

    def _adopt(self, table: Table, rows: Rows, origin: Array, moments: Moments) -> Self:
        centre, divide, seen = self.with_mean, self.with_std, float(moments.weight)
        xp, dtype = namespace(origin), float_type(table.values, rows.backend)
        mean, variance = origin + moments.mean, moments.squares / moments.weight
        if not bool(xp.all(xp.isfinite(variance))):
            raise ValueError("the variance of a column overflows float64; scale X down")
        deviation = xp.sqrt(variance)
        scale = xp.where(deviation > CONSTANT * xp.abs(mean), deviation, 1.0)
        return self._commit(
            table,
            mean_=astype(mean, dtype) if centre or divide else None,
            var_=astype(variance, dtype) if divide else None,
            scale_=astype(scale, dtype) if divide else None,
            n_samples_seen_=int(seen) if seen.is_integer() else seen,
            _origin=origin,
            _weight=moments.weight,
            _mean=moments.mean,
            _squares=moments.squares,
            _shift=mean * float(centre),
            _scale=scale if divide else xp.ones_like(scale),
        )

    def _state_after_edits(self, edited: list[str]) -> dict[str, Any]:
        """`transform` follows mean_ and scale_, and `partial_fit` goes on from the other three."""
        d, given = self.n_features_in_, vars(self)
        origin, mean, shift = map(to_numpy, (self._origin, self._mean, self._shift))
        weight = check_number("n_samples_seen_", given["n_samples_seen_"], strictly=True)
        state = {"_weight": np.array(weight), "_squares": self._squares / self._weight * weight}
        if "mean_" in edited and given["mean_"] is not None:
            values = read_edit("mean_", given["mean_"], (d,))
            # A mean of exactly 0 leaves no trace of whether the fit was to subtract it.
            centres = shift.any() if (origin + mean).any() else self.with_mean
            state |= {"mean_": self._shown("mean_", values), "_mean": values - origin}
            state["_shift"] = values * centres
        if "var_" in edited and given["var_"] is not None:
            values = read_edit("var_", given["var_"], (d,))
            state |= {"var_": self._shown("var_", values), "_squares": values * weight}
        if "scale_" in edited and given["scale_"] is not None:
            state["_scale"] = values = read_edit("scale_", given["scale_"], (d,))
            if values.min() <= 0:
                raise ValueError(f"scale_ was given {values.min()}; use numbers above 0")
            state["scale_"] = self._shown("scale_", values)
        state |= {"_shift": np.zeros(d)} if given["mean_"] is None else {}
        return state | ({"_scale": np.ones(d)} if given["scale_"] is None else {})

    def _n_features_out(self) -> None:
        return None

    def _transform(self, X: Array) -> Array:
        def tile(span: slice) -> Array:
            return astype((as_float64(X[span, :]) - self._shift) / self._scale, X.dtype)

        return ops.map_tiles(tile, X.shape[0], ops.tile_rows(2 * X.shape[1]))

    @rowwise
    def inverse_transform(self, X: ArrayLike) -> ArrayLike:
        """Back to the original units."""
        return astype(as_float64(X) * self._scale + self._shift, X.dtype)
