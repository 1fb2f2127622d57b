"""Models and their values as JSON, with the arrays set aside.

JSON's own values stand for themselves. Any other is an object with one key, which names its type.
"""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from xpml.backend import CSR, NUMPY, Backend, get_backend, is_array, to_numpy
from xpml.core.attributes import Editable
from xpml.core.data.sparse_input import MAX_INDEX, is_in_order, is_sparse
from xpml.core.estimator import Estimator, public_classes
from xpml.core.stored import FORMAT_VERSION, Stored
from xpml.core.transformer import NamedOutput
from xpml.core.validation import read_table
from xpml.saving import sklearn_objects
from xpml.saving.archive import PLAIN_KINDS, Arrays
from xpml.saving.mapping import MappedFile
from xpml.saving.matching import check_model

REMEDIES = {
    "kernel": 'fit with a named kernel or kernel="precomputed"',
    "weights": 'use weights="uniform" or "distance"',
    "metric": "use a named metric",
    "affinity": "use a named affinity",
    "connectivity": "give the graph itself",
    "init": "give numbers or a name",
    "scoring": "give a scorer's name, or set scoring=None after the fit",
    "refit": "set refit=True after the fit",
    "cv": "give a number or one of scikit-learn's splitters, or set cv=None after the fit",
    "random_state": "give an integer, or set random_state=None after the fit",
}


class Encoder:
    """From a model to its record. `where` is the way to a value, for errors."""

    def __init__(self) -> None:
        self.arrays: Arrays = {}

    def model(self, model: Any, where: str) -> dict[str, Any]:
        """The class's name, the parameters, the fitted state and the choice of output."""
        name = type(model).__name__
        if sklearn_objects.is_known(model):
            arguments = sklearn_objects.arguments_of(model)
            params = self._fields(arguments, where)
            sklearn_objects.build(name, arguments)  # so that it also loads
            return {"class": name, "params": params, "state": None, "output": None}
        if type(model) not in public_classes().values():
            namesake = f"import {name} from xpml, or " if name in public_classes() else ""
            raise TypeError(
                f"cannot save {where}: {type(model).__module__}.{name} is not one "
                f"of xpml's own estimators; {namesake}use joblib"
            )
        params = {k: v for k, v in model.get_params(deep=False).items() if k != "backend"}
        state = model._stored().state
        record = {
            "class": name,
            "params": self._fields(params, where),
            "state": None if state is None else self._fields(state, where),
            "output": vars(model).get("_sklearn_output_config", {}).get("transform"),
        }
        check_model(
            type(model), Stored(FORMAT_VERSION, params, state)
        )  # so that whatever is saved also loads
        return record

    def _fields(self, fields: dict[str, Any], where: str) -> dict[str, Any]:
        return {name: self._value(fields[name], f"{where}.{name}") for name in sorted(fields)}

    def _items(self, items: Any, where: str) -> list[Any]:
        return [self._value(item, f"{where}[{i}]") for i, item in enumerate(items)]

    def _value(self, value: Any, where: str) -> Any:
        match value:
            case np.generic() if value.dtype.kind in PLAIN_KINDS:
                return {"scalar": self._member(np.asarray(value))}
            case float() if not math.isfinite(value):
                return {"float": str(value)}
            case None | bool() | int() | float() | str():
                return value
            case Backend():
                return value.name
            case list():
                return self._items(value, where)
            case tuple():
                return {"tuple": self._items(value, where)}
            case set():
                return {"set": self._items(sorted(value, key=repr), where)}
            case range():
                return {"range": [value.start, value.stop, value.step]}
            case Mapping():
                pairs = ((key, item, f"{where}[{key!r}]") for key, item in value.items())
                return {"dict": [[self._value(k, at), self._value(v, at)] for k, v, at in pairs]}
            case CSR():
                return {"sparse": [value.width, *(self._member(to_numpy(a)) for a in value.arrays)]}
            case _ if is_sparse(value):  # a parameter, such as K-means' first centres
                return self._value(NUMPY.place(read_table(value, where, True).values), where)
            case np.ma.MaskedArray():
                return {"masked": self._items([value.data, np.ma.getmaskarray(value)], where)}
            case _ if hasattr(value, "fit") or sklearn_objects.is_known(value):
                return {"model": self.model(value, where)}
            case _ if is_array(value) or hasattr(value, "__array__"):
                return self._array(to_numpy(value), where)
        raise _not_data(type(value).__name__, where)

    def _array(self, array: np.ndarray, where: str) -> dict[str, Any]:
        if array.dtype.kind in PLAIN_KINDS:
            return {"array": self._member(array)}
        if array.dtype.kind not in "OT":
            raise _not_data(f"array of {array.dtype}", where)
        tag = "objects" if array.dtype == object else "strings"
        return {tag: [list(array.shape), self._items(array.flat, where)]}

    def _member(self, array: np.ndarray) -> str:
        name = f"{len(self.arrays)}.npy"
        self.arrays[name] = array
        return name


def _not_data(what: str, where: str) -> TypeError:
    remedies = [REMEDIES[word] for word in re.findall(r"[a-z]\w*", where) if word in REMEDIES]
    remedy = remedies[-1] if remedies else "give numbers, text, arrays, or lists or dicts of them"
    return TypeError(
        f"cannot save {where} (of type {what}), since a model file holds only data; "
        f"{remedy}, or use pickle or joblib"
    )


class Decoder:
    """From a record to a model that works on `backend`."""

    def __init__(
        self, version: int, arrays: Arrays, backend: str | Backend | None, mapped: MappedFile | None
    ) -> None:
        self.version = version
        self.unused = arrays
        self.backend = backend
        self.mapped = mapped

    def whole(self, record: Any) -> Any:
        """The file's model, which must use each array exactly once."""
        model = self._model(record)
        if self.unused:
            raise ValueError(f"{min(self.unused)} belongs to no part of the model")
        return model

    def _model(self, record: Any) -> Any:
        match record:
            case {
                "class": str(name),
                "params": dict(params),
                "state": dict() | None as state,
                "output": str() | None as output,
                **extra,
            } if not extra:
                if name in sklearn_objects.MODULES and state is None and output is None:
                    return sklearn_objects.build(name, self._fields(params))
                if name not in public_classes():
                    raise ValueError(f"it holds a {name!r}, which this release of xpml lacks")
                state = None if state is None else self._fields(state)
                return self._build(public_classes()[name], self._fields(params), state, output)
        raise ValueError("a model's record must have exactly class, params, state and output")

    def _build(
        self,
        kind: type[Estimator],
        params: dict[str, Any],
        state: dict[str, Any] | None,
        output: str | None,
    ) -> Estimator:
        if "backend" in params:
            raise ValueError(f"{kind.__name__} has missing or unknown parameters: backend")
        stored = kind._upgraded(Stored(self.version, params, state))
        check_model(kind, stored)
        if self.mapped is not None and stored.state is not None:
            for name in stored.state.keys() & kind._attribute_names(Editable):
                stored.state[name] = self.mapped.editable(stored.state[name])
        backend = self.backend if "backend" in kind._defaults() else None
        model = kind(**stored.params | ({} if backend is None else {"backend": backend}))
        if isinstance(model, NamedOutput):
            model.set_output(transform=output)
        elif output is not None:
            raise ValueError(f"output is {output!r}, but {kind.__name__} is not a transformer")
        model._restore(stored._replace(params={}), get_backend(backend or NUMPY), NUMPY)
        return model

    def _fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {name: self._value(entry) for name, entry in fields.items()}

    def _value(self, entry: Any) -> Any:
        if isinstance(entry, list):
            return [self._value(item) for item in entry]
        if not isinstance(entry, dict):
            return entry
        match list(entry.items()):
            case [("float", "inf" | "-inf" | "nan" as text)]:
                return float(text)
            case [("tuple", list(items))]:
                return tuple(self._value(items))
            case [("set", list(items))]:
                return set(self._value(items))
            case [("range", [int(start), int(stop), int(step)])]:
                return range(start, stop, step)
            case [("dict", list(pairs))]:
                return dict(self._value(pairs))
            case [("array", str(name))]:
                return self._member(name)
            case [("sparse", [int(width), str(values), str(columns), str(starts)])]:
                return _sound_rows(*map(self._member, (values, columns, starts)), width=width)
            case [("scalar", str(name))]:
                return self._member(name).reshape(())[()]
            case [("masked", [dict(data), {"array": str(name)}])]:
                values = self._value(data)
                mask = self._member(name)
                if isinstance(values, np.ndarray) and values.shape == mask.shape:
                    return np.ma.array(values, mask=mask)
            case [("objects" | "strings" as tag, [list(shape), list(items)])]:
                objects = np.fromiter(self._value(items), object, len(items)).reshape(shape)
                return objects if tag == "objects" else objects.astype(np.dtypes.StringDType())
            case [("model", record)]:
                return self._model(record)
        raise ValueError(f"{entry!r:.80} is not a value that a model file holds")

    def _member(self, name: str) -> np.ndarray:
        if name not in self.unused:
            raise ValueError(f"the array {name} is missing, or used twice")
        return self.unused.pop(name)


def _sound_rows(*arrays: np.ndarray, width: int) -> CSR:
    """Sparse rows from a file, checked before any kernel reads them."""
    values, columns, starts = arrays
    rows = CSR(values, columns, starts, width)
    if not (
        (values.ndim, starts.ndim, columns.shape) == (1, 1, values.shape)
        and (values.dtype.kind, columns.dtype.name, starts.dtype.name) == ("f", "int32", "int64")
        and starts[[0, -1] if len(starts) else []].tolist() == [0, len(values)]
        and (starts[1:] >= starts[:-1]).all()
        and 0 <= columns.min(initial=0) <= columns.max(initial=0) < width <= MAX_INDEX
        and is_in_order(rows)
    ):
        raise ValueError("a sparse matrix has indices that are out of range or out of order")
    return rows
