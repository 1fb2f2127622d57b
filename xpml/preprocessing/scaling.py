"""Columns with mean 0 and variance 1."""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from xpml import ops
from xpml.backend import (
    CSR,
    Array,
    ArrayLike,
    Backend,
    Matrix,
    as_float64,
    astype,
    full,
    namespace,
    to_numpy,
)
from xpml.core.data.compaction import ColumnCompaction
from xpml.core.data.moments import Moments, column_moments, merge, summarise
from xpml.core.data.sparse_input import is_sparse, write_sparse
from xpml.core.edits import read_edit
from xpml.core.layout import INPUT, Layout, Rules, Sizes, State
from xpml.core.parameters import check_flag, check_number
from xpml.core.rowwise import map_rows
from xpml.core.transformer import Transformer
from xpml.core.untyped import DenseWhenRead, Untyped
from xpml.core.validation import Table, float_type, read_table

CONSTANT = 4 * 2.0**-52  # a column that varies by less than this share of its mean is only rounding
# After a fit on sparse rows each vector is one sparse row. In the scales, a blank stands for 1.
SHOWN, VECTOR = "shown[d] | sparse shown[1, d] | none", "float64[d] | sparse float64[1, d]"


def _rules(state: State, size: Sizes) -> Rules:
    scale = state["_scale"].data if isinstance(state["_scale"], CSR) else state["_scale"]
    kinds = {type(state[name]) for name in ("_origin", "_mean", "_squares", "_shift", "_scale")}
    return {
        "_scale and _weight are positive": np.all(to_numpy(scale) > 0) and state["_weight"] > 0,
        "the private vectors are all sparse or all dense": len(kinds) == 1,
    }


def _vector(stored: Matrix, blank: float = 0.0) -> Array:
    if not isinstance(stored, CSR):
        return stored
    values = ops.as_dense(stored)[0, :]
    return namespace(values).where(values == 0, blank, values)


@dataclass(frozen=True)
class Scaling:
    """z = (x - shift) / scale."""

    shift: Matrix
    scale: Matrix

    @functools.cached_property
    def vectors(self) -> tuple[Array, Array]:
        """Both, dense."""
        return _vector(self.shift), _vector(self.scale, 1.0)

    def scales_of(self, X: CSR) -> Array:
        """The scale of each entry."""
        xp = namespace(X)
        if not isinstance(self.scale, CSR):
            return xp.take(self.scale, X.indices)
        with_blank = xp.concat([full(X, 1, 1.0), self.scale.data])
        return xp.take(with_blank, ops.places_among(X, self.scale.indices) + 1)


class StandardScaler(Untyped, Transformer):
    """Subtract each column's mean and divide by its standard deviation, or by 1 if it is constant.

    A column is constant if it varies by less than 1e-15 of its mean. NaN counts as missing: it is
    left out of the fit, and stays NaN.

    Parameters
    ----------
    with_mean, with_std : bool, default True
        Whether to subtract the means, and to divide by the deviations. Without the means, a
        sparse X gives a sparse result, in CSR format.
    copy : bool, default True
        Has no effect: X is never changed.
    backend : str, optional
        Where the work runs; by default, where X lives.

    Attributes
    ----------
    mean_
        Each column's mean.
    var_
        Each column's variance.
    scale_
        What each column is divided by.
    n_samples_seen_
        The rows' total weight; one for each column, if some entries were NaN.
    n_features_in_, feature_names_in_
        The number of columns, and their names if X was a frame whose names are all text.

    Examples
    --------
    >>> import xpml
    >>> xpml.StandardScaler().fit_transform([[1, 5], [3, 5]])
    array([[-1.,  0.],
           [ 1.,  0.]])
    """

    mean_, var_ = DenseWhenRead(lambda model: True), DenseWhenRead(lambda model: True)
    scale_ = DenseWhenRead(lambda model: True, blank=1.0)
    _origin: Matrix
    _weight: Array
    _mean: Matrix
    _squares: Matrix
    _allows_nan = True
    _engine: Scaling
    _retired_parameters = ("sparse_output",)
    _editable = ("mean_", "var_", "scale_", "n_samples_seen_")
    _saved = Layout(
        INPUT
        | dict.fromkeys(("mean_", "var_", "scale_"), SHOWN)
        | dict.fromkeys(("_origin", "_mean", "_squares", "_shift", "_scale"), VECTOR)
        | {
            "n_samples_seen_": "count | nonnegative | float64[d] | int64[d]",
            "_missing": VECTOR + " | absent",
            "_weight": "float64[]",
            "_sparse_output": "bool | absent",
        },
        _rules,
        retired=("sparse_output",),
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
        with self._job_for(X, sample_weight=sample_weight):
            table = read_table(X, allow_nan=True)
            rows = (compaction := ColumnCompaction.of(table.values)).open(
                table, None, sample_weight
            )
            return self._adopt(table, compaction, *column_moments(rows))

    def partial_fit(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike = None) -> Self:
        """Add rows to those seen so far."""
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, sample_weight)
        self._check_options()
        with self._job():
            table = self._read_query(X)
            missing = vars(self).get("_missing", ops.scaled(self._mean, 0.0))
            earlier = [*map(ops.as_row, (self._origin, missing, self._mean, self._squares))]
            more = [table.load(self._backend)] if isinstance(self._mean, CSR) else []
            compaction = ColumnCompaction.of(*earlier, *more)
            origin, *vectors = (ops.as_dense(compaction(row))[0, :] for row in earlier)
            rows = compaction.open(table, None, sample_weight)
            added = rows.reduce(lambda block: summarise(block, origin), merge)
            moments = merge(Moments(self._weight, *vectors), added)
            return self._adopt(table, compaction, origin, moments)

    def _adopt(
        self, table: Table, compaction: ColumnCompaction, origin: Array, moments: Moments
    ) -> Self:
        centre, divide, seen = self.with_mean, self.with_std, float(moments.weight)
        xp, dtype = namespace(origin), float_type(table.values, ops.current_job().backend)
        mean = origin + moments.mean
        variance = xp.where(moments.present > 0, moments.squares / moments.present, 0.0)
        if not bool(xp.all(xp.isfinite(variance))):
            raise ValueError("the variance of a column overflows float64; scale X down")
        deviation = xp.sqrt(variance)
        scale = xp.where(deviation > CONSTANT * xp.abs(mean), deviation, 1.0)

        def stored(vector: Array, blank: float = 0.0) -> Matrix:
            if compaction.shift is None:
                return vector
            row: CSR = compaction.widen(xp.where(vector == blank, 0.0, vector)[None, :], False)
            return row

        state: State = {"n_samples_seen_": int(seen) if seen.is_integer() else seen}
        state |= {} if centre else {"_sparse_output": True}
        if bool(xp.any(moments.missing > 0)):
            counts = seen - _vector(missing := stored(moments.missing))
            whole = bool(xp.all(counts == xp.round(counts)))
            state["n_samples_seen_"] = (
                astype(counts, xp.int64) if whole else xp.maximum(counts, 0.0)
            )
            state["_missing"] = missing
        return self._commit(
            table,
            mean_=astype(stored(mean), dtype) if centre or divide else None,
            var_=astype(stored(variance), dtype) if divide else None,
            scale_=astype(stored(scale, 1.0), dtype) if divide else None,
            _origin=stored(origin),
            _weight=moments.weight,
            _mean=stored(moments.mean),
            _squares=stored(moments.squares),
            _shift=stored(mean * float(centre)),
            _scale=stored(scale if divide else xp.ones_like(scale), 1.0),
            **state,
        )

    def _derive(self, state: State) -> Scaling:
        return Scaling(state["_shift"], state["_scale"])

    def _state_after_edits(self, edited: list[str]) -> dict[str, Any]:
        """`transform` follows mean_ and scale_, and `partial_fit` goes on from the other three."""
        d, given = self.n_features_in_, vars(self)
        origin, mean, squares = (
            to_numpy(_vector(v)) for v in (self._origin, self._mean, self._squares)
        )
        shift, scale = map(to_numpy, self._engine.vectors)
        weight = read_edit("n_samples_seen_", given["n_samples_seen_"], (d,))
        most = check_number("n_samples_seen_", weight.max(), strictly=True)
        before = float(self._weight) - to_numpy(_vector(given.get("_missing", np.zeros(d))))
        state = {"_origin": origin, "_mean": mean, "_shift": shift, "_scale": scale}
        state |= {
            "_weight": np.array(most),
            "_squares": np.where(before > 0, squares / before, 0) * weight,
        }
        state |= {"_missing": most - weight} if "_missing" in given or weight.min() < most else {}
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

    def _works_sparsely(self) -> bool:
        return False

    def _transform(self, X: Array) -> Array:
        shift, scale = self._engine.vectors

        def tile(span: slice) -> Array:
            return astype((as_float64(X[span, :]) - shift) / scale, X.dtype)

        return ops.map_tiles(tile, X.shape[0], ops.tile_rows(2 * X.shape[1]))

    def _inverse(self, X: Array) -> Array:
        shift, scale = self._engine.vectors
        return astype(as_float64(X) * scale + shift, X.dtype)

    def transform(self, X: ArrayLike) -> ArrayLike:
        """The standardised columns."""
        if self._keeps_sparse(X) and self._output_library() == "default":
            return self._on_entries(X, operator.truediv)
        return super().transform(X)

    def inverse_transform(self, X: ArrayLike) -> ArrayLike:
        """Back to the original units."""
        if self._keeps_sparse(X):
            return self._on_entries(X, operator.mul)
        with self._job():
            return map_rows(self, self._read_query(X), type(self)._inverse)

    def _keeps_sparse(self, X: ArrayLike) -> bool:
        return "_sparse_output" in vars(self) and is_sparse(X)

    def _on_entries(self, X: ArrayLike, combine: Callable[[Array, Array], Array]) -> ArrayLike:
        with self._job():
            table = self._read_query(X)
            rows = table.load(self._backend)
            values = astype(
                combine(as_float64(rows.data), self._engine.scales_of(rows)), rows.dtype
            )
            with table.input_device.current():
                return write_sparse(table.values.with_data(table.input_device.asarray(values)), X)
