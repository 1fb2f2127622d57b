"""What the linear regressors share: the record of their coefficients, and predicting from it."""

import functools
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar

from xpml import ops
from xpml.backend import CSR, Array, ArrayLike, Matrix, as_float64, namespace
from xpml.core.attributes import Editable, read_edit
from xpml.core.estimator import Regressor
from xpml.core.fields import Size, d, float64, real
from xpml.core.fitted import Fields, Fitted, Record, Rules
from xpml.core.remainders import with_remainder
from xpml.core.rowwise import map_rows, map_rows_linearly
from xpml.linalg.linear_functions import EditableLinearFunctions, is_remainder_of
from xpml.linear_model import old_formats

t = Size("t")  # targets


@dataclass(frozen=True, kw_only=True, eq=False)
class LinearFit(Fitted):
    """y = x . coef_ + intercept_, which is evaluated about `origin`. See `coefficient_fields`."""

    upgrades: ClassVar = {2: old_formats.ridge_from_version_1}

    coef_: Annotated[Matrix, real(d), real(t, d)]  # in CSR form always (t, d)
    intercept_: Annotated[Array, real(), real(t)]
    origin: Annotated[Matrix, float64(1, d)]  # a central row; CSR if queries are to stay sparse
    intercept_remainder: Annotated[Array, float64(t)]  # what rounding took from intercept_
    coef_remainder: Annotated[Matrix | None, float64(t, d)] = None  # the same for a float32 coef_

    def rules(self) -> Rules:
        is_sparse = isinstance(self.coef_, CSR)
        leading_shape = (self.n_targets,) if is_sparse else tuple(self.intercept_.shape)
        remainder_suits_coef = is_remainder_of(self.coef_remainder, self.coef_)
        return {
            "intercept_ suits coef_": self.coef_.shape[:-1] == leading_shape,
            "a flat coef_ has one target": not self.is_flat or self.n_targets == 1,
            "a sparse coef_ has a sparse origin": not is_sparse or isinstance(self.origin, CSR),
            "coef_remainder has the form of coef_": remainder_suits_coef,
        }

    @property
    def n_targets(self) -> int:
        """How many columns y had."""
        return int(self.intercept_remainder.shape[0])

    @property
    def is_flat(self) -> bool:
        """Whether y was a vector."""
        return self.intercept_.ndim == 0

    def public(self, name: str) -> Array:
        coef = super().public(name)
        return coef[0, :] if self.is_flat else coef

    def dense_coef(self) -> Array:
        """(targets, d) in float64 on the working backend, with the remainder."""
        coef = ops.as_dense(ops.as_row(ops.current_job().backend.place(self.coef_)))
        if self.coef_remainder is None:
            return as_float64(coef)
        return with_remainder(coef, ops.as_dense(self.coef_remainder))

    def coefficient_fields(self) -> Fields:
        """The fields that this class declares, for another record that is to predict alike."""
        names = ("coef_", "intercept_", "origin", "intercept_remainder", "coef_remainder")
        return {name: getattr(self, name) for name in names}

    @functools.cached_property
    def functions(self) -> EditableLinearFunctions:
        """They read ``coef_`` and ``intercept_`` at each call, and so follow edits in place."""
        return EditableLinearFunctions(
            self.coef_, self.intercept_, self.intercept_remainder, self.origin, self.coef_remainder
        )


class LinearModel(Regressor):
    """For one target or several."""

    _many_targets = True
    _fitted: LinearFit

    coef_ = Editable()
    intercept_ = Editable()

    def predict(self, X: ArrayLike) -> ArrayLike:
        """The targets of each row."""
        with self._job():
            if self._fitted.n_targets == 1 and not isinstance(self._fitted.origin, CSR):
                return map_rows_linearly(self, X, type(self)._predict)
            return map_rows(self, self._read_query(X), type(self)._predict)

    def _predict(self, X: Matrix) -> Array:
        values = self._fitted.functions.values(X, X.dtype)
        return values[:, 0] if self._fitted.is_flat else values

    def _edited(self, name: str, value: ArrayLike) -> Record:
        fit = self._fitted
        if name == "intercept_":
            intercept = read_edit(name, value, like=fit.intercept_)
            no_remainder = namespace(fit.intercept_remainder).zeros_like(fit.intercept_remainder)
            return replace(fit, intercept_=intercept, intercept_remainder=no_remainder)

        shape = (*fit.intercept_.shape, fit.n_features_in_)
        coef = read_edit(name, value, like=fit.coef_, shape=shape)
        return replace(fit, coef_=coef, coef_remainder=None)
