"""The record of a fitted `StandardScaler`, and the way between it and the columns' moments."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import numpy as np

from xpml import ops
from xpml.backend import (
    CSR,
    NUMPY,
    Array,
    DType,
    Matrix,
    as_float64,
    astype,
    full,
    namespace,
    to_numpy,
)
from xpml.core.attributes import is_affordable_densely, read_edit
from xpml.core.data.compaction import ColumnCompaction
from xpml.core.fields import d, float64, int64, statistic
from xpml.core.fitted import Fields, Fitted, Rules
from xpml.core.parameters import check_number
from xpml.core.remainders import rounded, valid_remainder, with_remainder
from xpml.core.validation import as_numbers, check_finite
from xpml.ops import Moments

CONSTANT = 4 * 2.0**-52  # a column that varies by less than this fraction of its mean is constant
REMAINDERS = {"mean_": "mean_remainder", "var_": "var_remainder"}


class Options(NamedTuple):
    """What a fit was asked for."""

    with_mean: bool
    with_std: bool
    dtype: DType


def from_version_1(old: Fields) -> Fields:
    """Version 1 kept the moments, the shift and the scale beside the public vectors."""
    missing = old.pop("_missing", ops.scaled(old["_mean"], 0.0))
    stored = [missing, *(old.pop(name) for name in ("_origin", "_mean", "_squares", "_scale"))]
    compaction = ColumnCompaction.of(*map(ops.as_row, stored))
    missing, origin, mean, squares, scale = _compacted(compaction, stored)
    moments = Moments(old.pop("_weight"), missing, mean, squares)
    shown_mean = old.pop("mean_")
    shown_scale = old.pop("scale_")
    del old["var_"], old["n_samples_seen_"]
    dtype = np.float64 if shown_mean is None else shown_mean.dtype
    options = Options(shown_mean is not None, shown_scale is not None, dtype)
    new = dict(ColumnStatistics.of(compaction, origin, moments, options).items())
    if shown_scale is not None:  # the user may have edited it
        scale = (
            scale if compaction.shift is None else namespace(scale).where(scale == 0, 1.0, scale)
        )
        new["scale_"] = _expanded(compaction, rounded(scale, dtype), fill=1.0)
    is_shifted = to_numpy(ops.entries(old.pop("_shift"))).any()
    new["sparse_output"] = old.pop("_sparse_output", False)
    new["subtracts_mean"] = bool(
        is_shifted or not (to_numpy(origin + mean).any() or new["sparse_output"])
    )
    return new | old


@dataclass(frozen=True, kw_only=True, eq=False)
class ColumnStatistics(Fitted):
    """z = (x - mean) / scale, and what `partial_fit` needs to go on.

    After a fit on wide sparse rows, a vector may be one CSR row. In ``scale_`` a missing entry
    then stands for 1. Where ``mean_`` or ``var_`` is None, its remainder is the whole value.
    """

    mean_: Annotated[Matrix | None, statistic(d)]
    var_: Annotated[Matrix | None, statistic(d)]
    scale_: Annotated[Matrix | None, statistic(d)]
    n_samples_seen_: Annotated[Array | int | float, float64(d), int64(d)]
    mean_remainder: Annotated[Matrix, float64(d)]
    var_remainder: Annotated[Matrix, float64(d)]
    subtracts_mean: bool
    sparse_output: bool  # whether sparse rows give a sparse result

    upgrades: ClassVar[Mapping[int, Callable[[Fields], Fields]]] = {2: from_version_1}

    @classmethod
    def of(
        cls, compaction: ColumnCompaction, origin: Array, moments: Moments, options: Options
    ) -> Self:
        """From the moments about `origin`, in the compacted columns."""
        xp = namespace(origin)
        mean = origin + moments.mean
        variance = xp.where(moments.present > 0, moments.squares / moments.present, 0.0)
        if not bool(xp.all(xp.isfinite(variance))):
            raise ValueError("the variance of a column overflows float64; scale X down")
        deviation = xp.sqrt(variance)
        scale = xp.where(deviation > CONSTANT * xp.abs(mean), deviation, 1.0)

        mean_ = var_ = scale_ = None
        mean_remainder = mean
        var_remainder = variance
        if options.with_mean or options.with_std:
            mean = rounded(mean, options.dtype)
            mean_ = _expanded(compaction, mean)
            mean_remainder = (origin - as_float64(mean)) + moments.mean
        if options.with_std:
            variance = rounded(variance, options.dtype)
            var_ = _expanded(compaction, variance)
            var_remainder = var_remainder - as_float64(variance)
            scale_ = _expanded(compaction, rounded(scale, options.dtype), fill=1.0)
        return cls(
            mean_=mean_,
            var_=var_,
            scale_=scale_,
            n_samples_seen_=_counts(compaction, moments),
            mean_remainder=_expanded(compaction, mean_remainder),
            var_remainder=_expanded(compaction, var_remainder),
            subtracts_mean=options.with_mean,
            sparse_output=not options.with_mean,
        )

    def rules(self) -> Rules:
        used = [ops.entries(vector) for vector in (self.mean_, self.scale_) if vector is not None]
        scales = 1.0 if self.scale_ is None else ops.entries(self.scale_)
        counts = to_numpy(self.n_samples_seen_)
        return {
            "mean_ and scale_ are finite": all(np.isfinite(to_numpy(x)).all() for x in used),
            "scale_ is positive": bool(np.all(to_numpy(scales) > 0)),
            "n_samples_seen_ is positive": bool(0 < counts.max() < np.inf),
        }

    def public(self, name: str) -> Array:
        return _as_vector(getattr(self, name), fill=1.0 if name == "scale_" else 0.0)

    def shift(self) -> Array:
        """What is subtracted from each column, in float64."""
        if self.mean_ is None or not self.subtracts_mean:
            return full(self.mean_remainder, self.n_features_in_, 0.0)
        mean = ops.current_job().backend.asarray(_as_vector(self.mean_))
        check_finite(mean, "mean_")
        return with_remainder(mean, _as_vector(self.mean_remainder))

    def scale(self) -> Array:
        """What each column is divided by, in float64."""
        if self.scale_ is None:
            return full(self.mean_remainder, self.n_features_in_, 1.0)
        return _checked_scales(ops.current_job().backend.asarray(self.public("scale_")))

    def scale_of_entries(self, X: CSR) -> Array | float:
        """`scale` for each entry of X, at a cost that follows those entries."""
        if self.scale_ is None:
            return 1.0
        xp = namespace(X)
        scale = ops.current_job().backend.place(self.scale_)
        if not isinstance(scale, CSR):
            return _checked_scales(xp.take(scale, X.indices))
        with_one = xp.concat([full(X, 1, 1.0), as_float64(scale.data)])
        return xp.take(with_one, ops.places_among(X, scale.indices) + 1)

    def compaction_with(self, X: Any) -> ColumnCompaction:
        """The columns that the rows so far use, or these new ones."""
        return ColumnCompaction.of(X, *map(ops.as_row, self._vectors()))

    def moments(self, compaction: ColumnCompaction, origin: Array) -> Moments:
        """Those of the rows so far, about `origin` and in the compacted columns."""
        xp = namespace(origin)
        missing, mean, mean_rest, variance, var_rest = _compacted(compaction, self._vectors())
        if self.mean_ is not None:
            mean_rest = valid_remainder(mean, mean_rest)
        if self.var_ is not None:
            var_rest = valid_remainder(variance, var_rest)
        weight = full(origin, (), float(to_numpy(self.n_samples_seen_).max()))
        squares = (as_float64(variance) + var_rest) * xp.maximum(weight - missing, 0.0)
        return Moments(weight, missing, (as_float64(mean) - origin) + mean_rest, squares)

    def _vectors(self) -> list[Matrix]:
        """The weight of each column's missing entries, then the mean and variance in two parts."""
        zeros = ops.scaled(self.mean_remainder, 0.0)
        counts = to_numpy(self.n_samples_seen_).astype(np.float64)
        missing = counts.max() - counts if counts.ndim else zeros
        mean = zeros if self.mean_ is None else self.mean_
        variance = zeros if self.var_ is None else self.var_
        vectors = (missing, mean, self.mean_remainder, variance, self.var_remainder)
        return [ops.current_job().backend.place(vector) for vector in vectors]

    def edited(self, name: str, value: Any) -> Self:
        """The record after `value` has been assigned to this attribute."""
        shape = (self.n_features_in_,)
        if name == "n_samples_seen_":
            return replace(self, n_samples_seen_=_read_counts(value, shape))
        before = getattr(self, name)
        if value is not None:
            value = read_edit(name, value, self.mean_remainder if before is None else before, shape)
        if name == "scale_" and value is not None:
            _checked_scales(to_numpy(value))
        changed: Fields = {name: value}
        if name in REMAINDERS and value is not None:
            changed[REMAINDERS[name]] = ops.scaled(self.mean_remainder, 0.0)
        elif name in REMAINDERS and before is not None:
            changed[REMAINDERS[name]] = as_float64(before)
        return replace(self, **changed)


def _checked_scales(scales: Array) -> Array:
    """In float64. They are checked at each use, since an edit in place may have spoilt them."""
    if not bool(namespace(scales).all(scales > 0)):
        raise ValueError(f"scale_ was given {to_numpy(scales).min()}; use numbers above 0")
    return as_float64(scales)


def _read_counts(value: Any, shape: tuple[int]) -> Any:
    name = "n_samples_seen_"
    if as_numbers(value, name).ndim == 0:
        return _plain_count(check_number(name, value, strictly=True))
    counts = to_numpy(read_edit(name, value, NUMPY.xp.zeros(shape)))
    check_number(name, counts.max(), strictly=True)
    check_number(name, counts.min())
    return counts


def _plain_count(weight: float) -> int | float:
    return int(weight) if weight.is_integer() else weight


def _counts(compaction: ColumnCompaction, moments: Moments) -> Array | int | float:
    """The rows' total weight, or each column's if some entries were missing."""
    xp = namespace(moments.missing)
    weight = float(moments.weight)
    if not bool(xp.any(moments.missing > 0)):
        return _plain_count(weight)
    counts = weight - _as_vector(_expanded(compaction, moments.missing))
    if bool(xp.all(counts == xp.round(counts))):
        return astype(counts, xp.int64)
    return xp.maximum(counts, 0.0)


def _compacted(compaction: ColumnCompaction, vectors: Sequence[Matrix]) -> list[Array]:
    return [ops.as_dense(compaction(ops.as_row(vector)))[0, :] for vector in vectors]


def _expanded(compaction: ColumnCompaction, vector: Array, fill: float = 0.0) -> Matrix:
    """A vector in the user's columns. Those that the compaction left out have the value `fill`."""
    if compaction.shift is None:
        return vector
    stored = namespace(vector).where(vector == fill, 0.0, vector)
    row = ops.as_sparse(compaction.expand(stored[None, :], are_points=False))
    return _as_vector(row, fill) if is_affordable_densely(row) else row


def _as_vector(stored: Matrix, fill: float = 0.0) -> Array:
    if not isinstance(stored, CSR):
        return stored
    values = ops.as_dense(stored)[0, :]
    return namespace(values).where(values == 0, fill, values) if fill else values
