"""The fitted record of least squares, and how each direct method fills it."""

import functools
from dataclasses import dataclass
from typing import Annotated, ClassVar, NamedTuple

from xpml import ops
from xpml.backend import (
    CSR,
    Array,
    astype,
    namespace,
)
from xpml.core.attributes import copied
from xpml.core.data.blocks import Rows
from xpml.core.fields import Size, d, float64, statistic
from xpml.core.fitted import Rules
from xpml.core.validation import (
    Table,
    float_type,
    is_narrow,
)
from xpml.linalg.linear_functions import LinearFunctions
from xpml.linalg.qr import Factor
from xpml.linear_model import old_formats
from xpml.linear_model.base import LinearFit, t
from xpml.linear_model.coefficients import coefficient_fields
from xpml.linear_model.normal_equations import Solved
from xpml.linear_model.rank import RankRule, residual_squares
from xpml.linear_model.solution import Solution

factor_rows = Size("r")
n_singular = Size("q", may_be_zero=True)


@dataclass(frozen=True, kw_only=True, eq=False)
class LeastSquaresFit(LinearFit):
    """After a direct fit it has the factor too, from which `partial_fit` goes on."""

    upgrades: ClassVar = {2: old_formats.least_squares_from_version_1}

    n_samples_seen_: int
    rank_: int | None = None
    # The singular values take far longer than the fit, so they are found from the factor when they
    # are read. Files of earlier releases have them, and do not say whether X was centred.
    is_centred: bool | None = None
    singular_: Annotated[Array | None, statistic(n_singular)] = None
    # R of [1, X, y], with X about `origin` and y about `y_origin`.
    factor: Annotated[Array | None, float64(factor_rows, d + t + 1)] = None
    y_origin: Annotated[Array | None, float64(t)] = None
    residual_squares: Annotated[Array | None, float64(t)] = None  # for float32's F test

    def rules(self) -> Rules:
        is_direct = not isinstance(self.origin, CSR)
        for_singular = self.is_centred if self.singular_ is None else self.singular_
        direct_fields = (self.factor, self.y_origin, self.rank_, for_singular)
        are_present = {field is not None for field in direct_fields}
        n_factor_rows = 0 if self.factor is None else self.factor.shape[0]
        min_columns = max(n_factor_rows - 1, self.rank_ or 0)
        return super().rules() | {
            "there is either a factor, or a sparse origin": are_present == {is_direct},
            "factor and rank_ suit the columns": min_columns <= self.n_features_in_,
        }

    @functools.cached_property
    def singular_values(self) -> Array | None:
        """Those of the centred X, in the model's precision; None after an iterative fit."""
        if self.singular_ is not None or self.factor is None:
            return self.singular_
        A = self.factor_so_far().reduced_problem(centre=bool(self.is_centred)).A
        values = ops.decompose(namespace(A).linalg.svdvals, A)
        backend = ops.current_job().backend
        count = min(self.n_samples_seen_, *A.shape)
        return astype(backend.asarray(values[:count]), float_type(self.coef_, backend))

    def factor_so_far(self) -> Factor:
        """The factor of all the rows that the model has seen."""
        if self.factor is None:
            raise ValueError(
                "partial_fit cannot add rows to this model: fit solved its wide sparse X "
                "iteratively, which leaves no factor to go on from; call fit on all the rows, or "
                "give the first rows to partial_fit too, on a new model"
            )
        x_origin = ops.as_dense(self.origin)[0, :]
        origin = namespace(x_origin).concat([x_origin, self.y_origin])
        return Factor.of(self.factor, origin, self.n_features_in_)


class DirectFit(NamedTuple):
    """What a fit from the factor finds."""

    factor: Factor
    rule: RankRule
    solution: Solution


def record_of(table: Table, rows: Rows, fit: DirectFit) -> LeastSquaresFit:
    """For a solution of any rank."""
    factor, rule, solution = fit
    in_float32 = is_narrow(table.values)
    is_flat = not rows.target_shape
    return LeastSquaresFit(
        **coefficient_fields(solution.functions(), in_float32, is_flat, solution.refined_intercept),
        n_samples_seen_=rule.n_rows,
        rank_=solution.rank,
        is_centred=bool(solution.constant > 0),
        factor=rows.backend.asarray(factor.R),
        y_origin=copied(solution.y_origin),
        residual_squares=rule.residual_squares,
    )


def record_of_full_rank(table: Table, rows: Rows, origin: Array, found: Solved) -> LeastSquaresFit:
    """At the conditions that `fit` accepts from normal equations, the rank rule drops nothing.

    The `origin` lies beside the factor.
    """
    d = rows.n_features

    # The factor gets the targets for which its own solution is the refined one.
    R = found.factor.R
    R[:, 1 + d :] = R[:, : 1 + d] @ found.unknowns
    factor = Factor(R, origin, d)

    shifted_intercept = found.unknowns[0, :]
    coef = found.unknowns[1:, :]
    functions = LinearFunctions(coef.T, origin[None, :d], origin[d:] + shifted_intercept)
    in_float32 = is_narrow(table.values)
    return LeastSquaresFit(
        **coefficient_fields(functions, in_float32, is_flat=not rows.target_shape),
        n_samples_seen_=rows.n_present,
        rank_=d,
        is_centred=True,
        factor=rows.backend.asarray(R),
        y_origin=copied(origin[d:]),
        residual_squares=residual_squares(rows, factor) if in_float32 else None,
    )
