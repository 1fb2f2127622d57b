"""The one form in which an estimator is stored, in a model file or in a pickle."""

import typing
from dataclasses import MISSING, fields
from typing import Any, NamedTuple

from xpml import ops
from xpml.backend import CSR
from xpml.core.fitted import Fields, Record

FORMAT_VERSION = 2
# The fields that every record of version 1 had under another name.
RENAMED_IN_2 = {"_column_names": "column_names", "_any_text": "any_text"}


class Stored(NamedTuple):
    """An estimator as plain values and NumPy arrays."""

    version: int
    params: dict[str, Any]
    state: Fields | None  # None if it is not fitted


def upgrade_state(kind: type[Record], version: int, state: Fields) -> Fields:
    """The fields of a record that was stored in this version, as this release has them."""
    if version == 1:
        state = {RENAMED_IN_2.get(name, name): value for name, value in state.items()}
    steps = [step for later, step in sorted(kind.upgrades.items()) if later > version]
    # The fields are still unchecked, so no compiled code may index with them.
    with ops.host_job(), ops.definitions_on_host():
        for step in steps:
            try:
                state = step(dict(state))
            except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
                raise ValueError(
                    f"its fields are not those of format version {version} ({error!r})"
                ) from error
    return state


def build_record(kind: type[Record], state: Fields) -> Record:
    """The record with these fields. Tuples get back the names that they are declared with."""
    declared = {field.name: field for field in fields(kind)}
    if unknown := sorted(state.keys() - declared.keys()):
        raise ValueError(f"the model has unknown fields: {', '.join(unknown)}")
    for name, field in declared.items():
        if name not in state and field.default is MISSING:
            raise ValueError(f"the model's field {name} is missing")
    return kind(**{name: _named(declared[name].type, value) for name, value in state.items()})


def _named(declared: Any, value: Any) -> Any:
    for option in (declared, *typing.get_args(declared)):
        if isinstance(value, tuple) and hasattr(option, "_make"):
            return option._make(value)
    return value


def to_pickle(stored: Stored) -> dict[str, Any]:
    """The same without any class of xpml's, so that the pickle outlives moves and renames."""
    if stored.state is None:
        return stored._asdict()
    state = {}
    sparse = {}
    for name, value in stored.state.items():
        if isinstance(value, CSR):
            sparse[name] = (*value.arrays, value.width)
        else:
            state[name] = value
    return stored._asdict() | {"state": state, "sparse": sparse}


def from_pickle(pickled: dict[str, Any]) -> Stored:
    """The inverse of `to_pickle`."""
    state = pickled["state"]
    if state is not None:
        state = state | {name: CSR(*parts) for name, parts in pickled["sparse"].items()}
    return Stored(pickled["version"], pickled["params"], state)


class SparseRowsOfVersion1:
    """What pickles of version 1 hold in place of a CSR matrix; see `saving.old_pickles`."""


def with_version(pickled: dict[str, Any]) -> dict[str, Any]:
    """A pickle of version 1 is the estimator's ``__dict__``. This gives it the present keys."""
    if pickled.keys() >= set(Stored._fields):
        return pickled
    params = dict(pickled)
    backend, input_device, state = params.pop("_fitted", (None, None, None))
    sparse = {
        name: [vars(rows)[part] for part in ("values", "columns", "starts", "width")]
        for name, rows in (state or {}).items()
        if isinstance(rows, SparseRowsOfVersion1)
    }
    devices = {"backend": backend, "input_device": input_device}
    return Stored(1, params, state)._asdict() | devices | {"sparse": sparse}
