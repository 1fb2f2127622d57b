"""What the linear regressors share: predicting from a plane, and following edits to it."""

from typing import Any, Self

from xpml import ops
from xpml.backend import CSR, Array, ArrayLike, astype, to_numpy
from xpml.core.edits import read_edit
from xpml.core.estimator import Regressor
from xpml.core.layout import INPUT, Fields, Rules, Sizes, State
from xpml.core.rowwise import rowwise
from xpml.core.untyped import DenseWhenRead, Untyped
from xpml.core.validation import Table, float_type
from xpml.linalg.centred import Plane
from xpml.linalg.linear_functions import LinearFunctions

PLANE_FIELDS: Fields = INPUT | {
    "_level": "float64[t]",
    "_slopes": "float64[t, d] | sparse float64[t, d]",
    "_shift": "float64[1, d] | sparse float64[1, d]",
    "coef_": "shown[d] | shown[t, d] | sparse shown[t, d]",
    "intercept_": "shown[] | shown[t]",
}


def plane_rules(state: State, size: Sizes) -> Rules:
    """What must hold between those fields."""
    targets = state["intercept_"].shape
    shape = (size["t"],) if isinstance(state["coef_"], CSR) else targets
    return {
        "intercept_ suits coef_": state["coef_"].shape[:-1] == shape,
        "a flat coef_ has one target": targets or size["t"] == 1,
        "_slopes and _shift are of one kind": type(state.get("_slopes"))
        is type(state.get("_shift")),
    }


class LinearModel(Untyped, Regressor):
    """For one target or several."""

    _many_targets = True
    _editable = ("coef_", "intercept_")
    _engine: LinearFunctions
    _level: Array
    coef_ = DenseWhenRead(is_vector=lambda model: model._is_flat)
    intercept_: ArrayLike

    def _adopt_plane(self, table: Table, plane: Plane, flat: bool, **state: Any) -> Self:
        """End a fit. It is `flat` if y was a vector."""
        (slopes, origin, level), dtype = plane, float_type(table.values, ops.current_job().backend)
        intercept = astype(level - ops.inner_products(slopes, origin)[:, 0], dtype)
        coef = astype(slopes, dtype)
        return self._commit(
            table,
            coef_=coef[0, :] if flat and not isinstance(coef, CSR) else coef,
            intercept_=intercept[0] if flat else intercept,
            _slopes=slopes,
            _shift=origin,
            _level=level,
            **state,
        )

    def _derive(self, state: State) -> LinearFunctions:
        return LinearFunctions(state["_slopes"], state["_shift"], state["_level"])

    @property
    def _is_flat(self) -> bool:
        """Whether y was a vector."""
        was = self._watched.get("intercept_")  # the user may have put a plain number in its place
        return not (self.intercept_ if was is None else was.value).ndim

    def _state_after_edits(self, edited: list[str]) -> State:
        shapes = {name: tuple(self._watched[name].value.shape) for name in self._editable}
        given = {name: read_edit(name, vars(self)[name], shapes[name]) for name in shapes}
        w, origin = self._engine.w, self._engine.origin
        assert origin is not None
        if "coef_" in edited:
            w = ops.stored_like(self._backend.asarray(given["coef_"].reshape(w.shape)), w)
        at_origin = to_numpy(ops.inner_products(w, ops.as_row(origin)))[:, 0]
        state = {"_level": given["intercept_"].ravel() + at_origin, "_slopes": w}
        return state | {name: self._shown(name, given[name]) for name in edited}

    @rowwise
    def predict(self, X: ArrayLike) -> ArrayLike:
        """The targets of each row."""
        values = self._engine.values(X, X.dtype)
        return values[:, 0] if self._is_flat else values
