"""The fitted state of the families that have no record yet."""

import threading
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np

from xpml import ops
from xpml.backend import CSR, NUMPY, ArrayLike, Backend, is_array, namespace, to_numpy
from xpml.core.data.frames import Columns
from xpml.core.edits import Watched, copied, edited_names, read_only, watch
from xpml.core.estimator import Estimator
from xpml.core.fitted import to_host as _on_the_host
from xpml.core.layout import Layout, State
from xpml.core.stored import Stored
from xpml.core.validation import Table, float_type


class DenseWhenRead:
    """A public matrix that the fitted state may hold as sparse rows; it is built when read."""

    _building = threading.Lock()

    def __init__(
        self, is_vector: Callable[[Any], bool] = lambda model: False, blank: float = 0
    ) -> None:
        """A model may show its one row as a vector. `blank` stands where nothing is stored."""
        self.is_vector, self.blank = is_vector, blank

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, model: Any, owner: type) -> Any:
        """Python comes here only if the model has no attribute of this name yet."""
        if model is None:
            return self
        name, state = self.name, vars(model)
        if name not in state.get("_sparse", ()):
            raise AttributeError(f"{owner.__name__!r} object has no attribute {name!r}")
        with self._building, ops.job(model._input_device):
            if name not in state:
                value = ops.as_dense(model._input_device.place(model._sparse[name]), name)
                value = (
                    namespace(value).where(value == 0, self.blank, value) if self.blank else value
                )
                value = value[0, :] if self.is_vector(model) else value
                state[name] = read_only(value) if name in model._fixed else value
                if name in (*model._editable, *model._fixed):
                    state["_watched"] = model._watched | {name: watch(state[name])}
        return state[name]


class Untyped(Estimator):
    _fitted: Any
    _engine: object
    _saved: ClassVar[Layout]
    _watched: dict[str, Watched]
    _sparse: dict[str, CSR]
    _always_numpy: ClassVar[tuple[str, ...]] = ("classes_", "feature_names_in_", "_column_names")
    _editable: ClassVar[tuple[str, ...]] = ()
    _fixed: ClassVar[tuple[str, ...]] = ()
    n_features_in_: Any = DenseWhenRead()
    feature_names_in_: Any = DenseWhenRead()

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._fixed and self.__sklearn_is_fitted__():
            raise AttributeError(self._why_fixed(name))
        if name in vars(self).get("_sparse", ()):
            getattr(self, name)  # so that the edit is noticed
        super().__setattr__(name, value)

    def _why_fixed(self, name: str) -> str:
        return f"{type(self).__name__}.{name} follows from the fit and cannot be edited; copy it"

    def _shallow_copy(self) -> Self:
        """Another estimator with this very state, which a later fit of either leaves alone."""
        twin = type(self)(**self.get_params(deep=False))
        vars(twin).update(vars(self))
        return twin

    def _commit(self, table: Table, **state: Any) -> Self:
        """End a fit. Nothing has changed before this, so a failed fit leaves no trace."""
        state["n_features_in_"] = int(table.values.shape[1])
        state |= {name: copied(state[name]) for name in self._editable}
        if table.columns is not None and table.columns.all_text:
            state["feature_names_in_"] = table.columns.names
        elif table.columns is not None:
            state |= {"_column_names": table.columns.names, "_any_text": table.columns.any_text}
        self._install(ops.current_job().backend, table.input_device, state)
        return self

    def _install(self, backend: Backend, input_device: Backend, state: dict[str, Any]) -> None:
        def place(name: str, value: Any) -> Any:
            if isinstance(value, CSR):
                return backend.place(value)
            if not is_array(value):
                return value
            if name in self._always_numpy:
                return to_numpy(value)
            if isinstance(value, np.generic) and not name.startswith("_"):
                return value if input_device == NUMPY else input_device.asarray(value)
            return (backend if name.startswith("_") else input_device).asarray(value)

        fitted = {name: place(name, value) for name, value in state.items()}
        sparse = {name: value for name, value in fitted.items() if isinstance(value, CSR)}
        unread = {name for name in sparse if not name.startswith("_")}
        fitted |= {name: read_only(fitted[name]) for name in self._fixed if name in fitted}
        watched = {k: watch(fitted[k]) for k in (*self._editable, *self._fixed) if k in fitted}
        watched = {name: was for name, was in watched.items() if name not in unread}
        with ops.job(backend):
            fitted |= {
                "_backend": backend,
                "_input_device": input_device,
                "_engine": self._derive(fitted),
            }
        fitted |= {"_watched": watched, "_sparse": sparse}
        old = getattr(self, "_fitted", ())
        kept = {name: value for name, value in vars(self).items() if name not in old}
        present = {name: value for name, value in fitted.items() if name not in unread}
        self.__dict__ = kept | present | {"_fitted": tuple(fitted)}

    def _derive(self, state: State) -> object:
        """Build ``_engine``, which serves predictions and is never saved, from the state."""
        return None

    def _state(self) -> dict[str, Any]:
        derived = ("_backend", "_input_device", "_engine", "_watched", "_sparse")
        fields = self._sparse | vars(self)
        return {name: fields[name] for name in self._fitted if name not in derived}

    def _host_state(self) -> dict[str, Any]:
        self._follow_edits()
        return {name: _on_the_host(value) for name, value in (self._state() | self._sparse).items()}

    def _follow_edits(self) -> None:
        """Bring the private state in line with what the user has done to the public one."""
        edited = edited_names(self._watched, vars(self))
        if refused := [name for name in edited if name in self._fixed]:
            with (
                self._input_device.current()
            ):  # only an array that cannot be made read-only gets here
                for name in refused:
                    self._watched[name].value[...] = self._watched[name].entries
            raise ValueError(f"{self._why_fixed(refused[0])}. The edit has been undone")
        if edited:
            for name in self._editable:
                getattr(self, name)  # which builds it, if it has not been read
            with ops.job(self._backend):
                state = self._state() | self._state_after_edits(edited)
            self._install(self._backend, self._input_device, state)

    def _state_after_edits(self, edited: list[str]) -> dict[str, Any]:
        """The fields that change with these `_editable` attributes, their checked forms too."""
        raise NotImplementedError

    def _shown(self, name: str, values: np.ndarray) -> ArrayLike:
        """An edited attribute in the type that fit gave it; the user's own array if that has it."""
        now, before = vars(self)[name], self._watched[name].value
        if type(now) is type(before) and (now.dtype, now.shape) == (before.dtype, values.shape):
            return now
        shown = values if before is None else values.astype(float_type(before, NUMPY))
        return shown if shown.ndim else shown[()]

    def _fitted_columns(self) -> Columns | None:
        state = vars(self)
        if "feature_names_in_" in state:
            return Columns(np.asarray(state["feature_names_in_"], dtype=object), True, True)
        names = state.get("_column_names")
        return None if names is None else Columns(names, False, state.get("_any_text", False))

    def _works_sparsely(self) -> bool:
        """Whether the model holds sparse rows, and so takes its queries as such."""
        return bool(self._sparse)

    def _read_query(self, X: Any) -> Table:
        self._check_fitted()
        self._follow_edits()
        return super()._read_query(X)

    def _stored(self) -> Stored:
        fitted = getattr(self, "_fitted", ())
        params = {
            k: _on_the_host(v) for k, v in vars(self).items() if k not in (*fitted, "_fitted")
        }
        return Stored(1, params, self._host_state() if fitted else None)

    def _restore(self, stored: Stored, backend: Backend, input_device: Backend) -> None:
        vars(self).update({k: v for k, v in stored.params.items() if k not in self._saved.retired})
        if stored.state is not None:
            self._install(backend, input_device, stored.state)
