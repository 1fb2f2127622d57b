"""The estimator contract, as scikit-learn defines it, without importing scikit-learn."""

import copy
import functools
import inspect
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, ClassVar, Self

import numpy as np
from array_api_compat import is_dask_array

from xpml import ops
from xpml.backend import (
    CSR,
    NUMPY,
    ArrayLike,
    Backend,
    Matrix,
    backend_of,
    get_backend,
    is_array,
    namespace,
    to_numpy,
)
from xpml.core.data.frames import Columns, check_same_columns, frame_columns, warn_if_misaligned
from xpml.core.display import as_html
from xpml.core.edits import Watched, copied, edited_names, read_only, watch
from xpml.core.layout import Layout, State
from xpml.core.routing import RequestSetter, metadata_request
from xpml.core.scores import accuracy, r_squared
from xpml.core.validation import Table, as_floats, float_type, is_compact, place_of, read_table
from xpml.exceptions import NotFittedError, shared_with_sklearn, warn

SAVABLE: dict[str, type["Estimator"]] = {}  # xpml's own classes that declare `_saved`, by name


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


class Estimator:
    """Stores its parameters untouched, and gets all its fitted attributes in one step.

    The fitted state is flat. Public arrays (``coef_``) are of the kind that ``fit`` was given,
    private ones (``_coef``) live on the working backend, and anything else is derived from them.
    A matrix of either kind may be sparse rows; a public one is then declared `DenseWhenRead`.
    """

    backend: str | Backend | None
    n_features_in_: int
    _backend: Backend  # where the work runs
    _input_device: Backend  # where fit's X lived
    _fitted: tuple[str, ...]  # the names of all that fit has set
    _engine: object  # what `_derive` built; a subclass gives its type
    _saved: ClassVar[Layout]  # the fitted state, as a model file holds it
    _REQUIRED: ClassVar[object] = inspect.Parameter.empty  # the default of a parameter without one
    _watched: dict[str, Watched]
    _sparse: dict[str, CSR]  # the fields that are
    _estimator_type: ClassVar[str | None] = None  # scikit-learn's name for it before 1.6
    _many_targets: ClassVar[bool] = False
    _allows_nan: ClassVar[bool] = False
    _always_numpy: ClassVar[tuple[str, ...]] = ("classes_", "feature_names_in_", "_column_names")
    # Public attributes on which predictions rest. Edits to the first are honoured, through
    # `_state_after_edits`, and edits to the second are refused.
    _editable: ClassVar[tuple[str, ...]] = ()
    _fixed: ClassVar[tuple[str, ...]] = ()

    set_fit_request = RequestSetter("fit")
    set_partial_fit_request = RequestSetter("partial_fit")
    set_score_request = RequestSetter("score")

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "_saved" in vars(cls) and cls.__module__.startswith("xpml."):
            SAVABLE[cls.__name__] = cls

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._fixed and self.__sklearn_is_fitted__():
            raise AttributeError(self._why_fixed(name))
        if name in vars(self).get("_sparse", ()):
            getattr(self, name)  # so that the edit is noticed
        super().__setattr__(name, value)

    def _why_fixed(self, name: str) -> str:
        return f"{type(self).__name__}.{name} follows from the fit and cannot be edited; copy it"

    @classmethod
    @functools.cache
    def _defaults(cls) -> dict[str, Any]:
        parameters = inspect.signature(cls.__init__).parameters
        return {name: p.default for name, p in parameters.items() if name != "self"}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments; if `deep`, those of nested estimators too."""
        params = {name: getattr(self, name) for name in sorted(self._defaults())}
        for name, value in list(params.items()) if deep else ():
            if _is_estimator(value):
                params |= {f"{name}__{key}": inner for key, inner in value.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Change constructor arguments; ``a__b`` reaches into the nested estimator ``a``."""
        known = self._defaults()
        for key in sorted(params, key=lambda key: "__" in key):
            name, _, rest = key.partition("__")
            if name not in known:
                raise ValueError(
                    f"Invalid parameter {name!r} for {type(self).__name__}; "
                    f"use one of {', '.join(known)}"
                )
            if rest:
                getattr(self, name).set_params(**{rest: params[key]})
            else:
                setattr(self, name, params[key])
        return self

    def __repr__(self) -> str:
        shown = {name: repr(getattr(self, name)) for name in self._defaults()}
        changed = [f"{k}={shown[k]}" for k, v in self._defaults().items() if shown[k] != repr(v)]
        return f"{type(self).__name__}({', '.join(changed)})"

    def _repr_html_(self) -> str:
        state = self._state() if self.__sklearn_is_fitted__() else None
        public = state and {name: value for name, value in state.items() if name[0] != "_"}
        return as_html(repr(self), self.get_params(deep=False), public)

    def to(self, backend: str | Backend) -> Self:
        """A copy of this estimator that works on `backend`.

        Its public attributes are arrays of that backend, unless they were NumPy arrays.
        """
        target = get_backend(backend)
        moved: Self = clone(self)
        moved.backend = backend
        if self.__sklearn_is_fitted__():
            input_device = NUMPY if self._input_device == NUMPY else target
            moved._install(target, input_device, copy.deepcopy(self._host_state()))
        return moved

    def __getstate__(self) -> dict[str, Any]:
        """Only NumPy arrays and names, so that a pickle made on a GPU opens anywhere."""
        fitted = getattr(self, "_fitted", ())
        kept = {k: _on_the_host(v) for k, v in vars(self).items() if k not in fitted}
        if not fitted:
            return kept
        return kept | {"_fitted": (self._backend, self._input_device, self._host_state())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        retired = getattr(getattr(self, "_saved", None), "retired", ())
        vars(self).update({name: value for name, value in state.items() if name not in retired})
        if "_fitted" not in state:
            return
        backend, input_device, fitted = vars(self).pop("_fitted")
        try:
            backend, input_device = get_backend(backend), get_backend(input_device)
        except (RuntimeError, ValueError) as error:
            warn(f"this {type(self).__name__} was fitted on {backend} and now uses NumPy: {error}")
            backend, input_device, self.backend = NUMPY, NUMPY, None
        self._install(backend, input_device, fitted)

    def _shallow_copy(self) -> Self:
        """Another estimator with this very state, which a later fit of either leaves alone."""
        twin = type(self)(**self.get_params(deep=False))
        vars(twin).update(vars(self))
        return twin

    def _job_for(
        self, X: Any, y: Any = None, sample_weight: Any = None
    ) -> AbstractContextManager[None]:
        """The job of a fit on these."""
        warn_if_misaligned(X, y=y, sample_weight=sample_weight)
        return ops.job(place_of(X, self.backend))

    def _job(self) -> AbstractContextManager[None]:
        """The job of any call on the fitted model."""
        self._check_fitted()
        return ops.job(self._backend)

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

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise shared_with_sklearn(NotFittedError)(
                f"This {type(self).__name__} instance is not fitted yet; call fit first"
            )

    def _read_query(self, X: Any) -> Table:
        """Check new rows against those that fit saw."""
        self._check_fitted()
        self._follow_edits()
        check_same_columns(columns := self._fitted_columns(), frame_columns(X))
        table = read_table(X, keep_sparse=True, allow_nan=self._allows_nan)
        if table.values.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {table.values.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input; pass the columns that fit saw"
            )
        return table._replace(columns=columns)

    def _fitted_columns(self) -> Columns | None:
        state = vars(self)
        if "feature_names_in_" in state:
            return Columns(np.asarray(state["feature_names_in_"], dtype=object), True, True)
        names = state.get("_column_names")
        return None if names is None else Columns(names, False, state.get("_any_text", False))

    def _holds_dask_array(self) -> bool:
        """Whether the model itself holds a Dask array that predictions need."""
        return False

    def _works_sparsely(self) -> bool:
        """Whether the model holds sparse rows, and so takes its queries as such."""
        return bool(self._sparse)

    def _as_queries(self, rows: Matrix) -> Matrix:
        """Rows in the form in which the model takes them."""
        return ops.as_sparse(rows) if self._works_sparsely() else ops.as_dense(rows)

    def _takes_pairs(self) -> bool:
        """Whether X's columns are training rows, so that folds must cut both axes."""
        return False

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

    def __sklearn_tags__(self) -> Any:
        from sklearn import utils

        supervised = self._estimator_type in ("classifier", "regressor")
        transforms = hasattr(self, "transform")
        return utils.Tags(
            estimator_type=self._estimator_type,
            target_tags=utils.TargetTags(supervised, multi_output=self._many_targets),
            classifier_tags=utils.ClassifierTags(multi_label=self._many_targets)
            if self._estimator_type == "classifier"
            else None,
            regressor_tags=utils.RegressorTags() if self._estimator_type == "regressor" else None,
            transformer_tags=utils.TransformerTags(["float64", "float32"]) if transforms else None,
            input_tags=utils.InputTags(
                allow_nan=self._allows_nan, sparse=True, pairwise=self._takes_pairs()
            ),
        )

    def _more_tags(self) -> dict[str, bool]:
        """The tags, as scikit-learn reads them before 1.6."""
        supervised = self._estimator_type in ("classifier", "regressor")
        pairs, many = self._takes_pairs(), self._many_targets
        return {
            "pairwise": pairs,
            "requires_y": supervised,
            "multioutput": many,
            "allow_nan": self._allows_nan,
        }

    def get_metadata_routing(self) -> Any:
        """For scikit-learn's metadata routing: ``sample_weight`` is taken unless you decline it."""
        return metadata_request(self)


class Classifier(Estimator):
    """Predicts labels."""

    _estimator_type = "classifier"
    classes_: np.ndarray
    predict: Any

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike = None) -> float:
        """The accuracy of ``predict(X)``."""
        warn_if_misaligned(X, y=y, sample_weight=sample_weight)
        return accuracy(y, self.predict(X), sample_weight)


class Regressor(Estimator):
    """Predicts numbers."""

    _estimator_type = "regressor"
    predict: Any

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike = None) -> float:
        """R² of ``predict(X)``, averaged over targets."""
        warn_if_misaligned(X, y=y, sample_weight=sample_weight)
        return r_squared(y, self.predict(X), sample_weight)


class Clusterer(Estimator):
    """Labels the rows that it is fitted on."""

    _estimator_type = "clusterer"
    labels_: ArrayLike
    fit: Any

    def fit_predict(self, X: ArrayLike, y: None = None, **fit_params: Any) -> ArrayLike:
        """Fit, and return ``labels_``."""
        return self.fit(X, **fit_params).labels_


def _on_the_host(value: Any) -> Any:
    if isinstance(value, CSR):
        return NUMPY.place(value)
    if isinstance(value, Table):
        rows = to_numpy(value.values)
        return rows if is_compact(rows) else as_floats(rows, NUMPY)
    if type(value) in (list, tuple):
        return type(value)(map(_on_the_host, value))
    return to_numpy(value) if backend_of(value) != NUMPY or is_dask_array(value) else value


def _is_estimator(value: Any) -> bool:
    return hasattr(value, "get_params") and not isinstance(value, type)


def clone(estimator: Any) -> Any:
    """An unfitted estimator with the same parameters; it may be scikit-learn's."""
    if hasattr(estimator, "__sklearn_clone__"):
        return estimator.__sklearn_clone__()
    if not _is_estimator(estimator):
        return copy.deepcopy(estimator)
    params = {name: clone(value) for name, value in estimator.get_params(deep=False).items()}
    twin = type(estimator)(**params)
    for name in ("_sklearn_output_config", "_metadata_request"):  # from set_output and its like
        if hasattr(estimator, name):
            setattr(twin, name, copy.deepcopy(getattr(estimator, name)))
    return twin
