"""The record that a fit produces. An estimator wraps one, and a model file stores it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Annotated, Any, ClassVar, Self, TypeAlias

import numpy as np
from array_api_compat import is_dask_array

from xpml import ops
from xpml.backend import CSR, NUMPY, Array, Backend, backend_of, is_array, to_numpy
from xpml.core.data.frames import Columns
from xpml.core.fields import d, text
from xpml.core.validation import Table, as_floats, is_compact

Fields: TypeAlias = dict[str, Any]  # a record's values by name, as they are stored
Rules: TypeAlias = dict[str, bool]  # statements about a record, and whether each holds


@dataclass(frozen=True, kw_only=True, eq=False)
class Record:
    """All that a fitted model knows.

    A field whose name ends in an underscore is public, and its array is of the kind that ``fit``
    was given. Other arrays, and all CSR matrices, live on the backend that does the work.
    What can be derived from fields that no user edits is a ``functools.cached_property``.
    """

    # By format version: the function that makes its fields from those of the version before.
    upgrades: ClassVar[Mapping[int, Callable[[Fields], Fields]]] = {}
    always_numpy: ClassVar[tuple[str, ...]] = ("classes_", "feature_names_in_", "column_names")

    def rules(self) -> Rules:
        """What must hold between the fields, beyond their declared dtypes and shapes."""
        return {}

    def public(self, name: str) -> Array:
        """A public field that is held in CSR form, as the array that users see."""
        return ops.as_dense(getattr(self, name), name)

    def placed(self, backend: Backend, input_device: Backend) -> Self:
        """This record with each array where it belongs."""

        def place(name: str, value: Any) -> Any:
            if isinstance(value, CSR):
                return backend.place(value)
            if not is_array(value):
                return value
            if name in self.always_numpy:
                return to_numpy(value)
            target = input_device if name.endswith("_") else backend
            if target == NUMPY and isinstance(value, np.generic):
                return value
            return target.asarray(value)

        return replace(self, **{name: place(name, value) for name, value in self.items()})

    def items(self) -> list[tuple[str, Any]]:
        """Each field's name and value. An optional field that is None is left out."""
        return [
            (field.name, value)
            for field in fields(self)
            if (value := getattr(self, field.name)) is not None or field.default is not None
        ]

    def stored(self) -> Fields:
        """The fields as they are stored: NumPy arrays, CSR matrices and plain values."""
        return {name: to_host(_plain(value)) for name, value in self.items()}


@dataclass(frozen=True, kw_only=True, eq=False)
class Fitted(Record):
    """The record of a model that was fitted on a table. `Estimator._set_fitted` fills these in."""

    n_features_in_: Annotated[int, d] = 0
    feature_names_in_: Annotated[np.ndarray | None, text(d)] = None  # if all names are text
    column_names: Annotated[np.ndarray | None, text(d)] = None  # if some are not
    any_text: bool | None = None  # among `column_names`

    @property
    def columns(self) -> Columns | None:
        """Those of the frame that fit was given."""
        if self.feature_names_in_ is not None:
            return Columns(self.feature_names_in_, True, True)
        if self.column_names is not None:
            return Columns(self.column_names, False, bool(self.any_text))
        return None


def input_fields(table: Table) -> Fields:
    """The fields of `Fitted` for this table."""
    columns = table.columns
    found: Fields = {"n_features_in_": int(table.values.shape[1])}
    if columns is None:
        return found
    if columns.all_text:
        return found | {"feature_names_in_": columns.names}
    return found | {"column_names": columns.names, "any_text": columns.any_text}


def _plain(value: Any) -> Any:
    """A named tuple is stored as a plain one, so that no file names its class."""
    return tuple(value) if isinstance(value, tuple) and not isinstance(value, Table) else value


def to_host(value: Any) -> Any:
    """A value with its arrays in NumPy."""
    if isinstance(value, CSR):
        return NUMPY.place(value)
    if isinstance(value, Table):
        rows = to_numpy(value.values)
        return rows if is_compact(rows) else as_floats(rows, NUMPY)
    if type(value) in (list, tuple):
        return type(value)(map(to_host, value))
    return to_numpy(value) if backend_of(value) != NUMPY or is_dask_array(value) else value
