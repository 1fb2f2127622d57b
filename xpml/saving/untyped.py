"""Holding a model against its layout, before any of it reaches a device that checks no index."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from xpml.backend import CSR
from xpml.core.layout import Field, State
from xpml.core.validation import is_compact
from xpml.saving.sklearn_objects import is_fitted, is_model

ABSENT = object()
# type, [shape], = size, < bound
NOTATION = re.compile(r"(\w+)(?:\[(.*)\])?(?: = (\S+))?(?: < (\S+))?")
SCALARS: dict[str, Callable[[Any], bool]] = {
    "absent": lambda x: x is ABSENT,
    "none": lambda x: x is None,
    "bool": lambda x: isinstance(x, bool),
    "str": lambda x: isinstance(x, str),
    "dict": lambda x: isinstance(x, dict),
    "list": lambda x: isinstance(x, list),
    "tuple": lambda x: isinstance(x, tuple),
    "count": lambda x: (type(x) is int or isinstance(x, np.integer)) and 0 <= int(x) < 2**63,
    "float": lambda x: isinstance(x, float),
    "finite": lambda x: isinstance(x, float) and math.isfinite(x),
    "nonnegative": lambda x: isinstance(x, float) and 0 <= x < math.inf,
    "fitted": is_fitted,
}


class Bound(dict[str, Any]):
    """The sizes, and the precision, that the fields so far have fixed."""

    def __init__(
        self, may_be_zero: tuple[str, ...], known: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(known or {})
        self.may_be_zero = may_be_zero


def check_model(kind: Any, params: State, state: State | None) -> None:
    """Raise ValueError unless these are the parameters and the fitted state of a `kind`."""
    layout = kind._saved
    name = kind.__name__
    if odd := sorted((params.keys() - {"backend"}) ^ (kind._defaults().keys() - {"backend"})):
        raise ValueError(f"{name} has missing or unknown parameters: {', '.join(odd)}")
    for nested in layout.nested:
        if not is_model(params[nested]):
            raise ValueError(f"{name}.{nested} is {_describe(params[nested])}, not an estimator")
    if state is None:
        return
    if extra := sorted(state.keys() - layout.fields):
        raise ValueError(f"{name} has unknown fields: {', '.join(extra)}")
    bound = Bound(layout.may_be_zero)
    for key, field in layout.fields.items():
        if not _matches(value := state.get(key, ABSENT), field, bound):
            known = "".join(f", {letter}={size}" for letter, size in bound.items())
            raise ValueError(f"{name}.{key} is {_describe(value)}, but must be {field}{known}")
    for rule, holds in layout.rules(state, bound).items():
        if not holds:
            raise ValueError(f"the fields of {name} do not fit each other; expected that {rule}")


def _matches(value: Any, field: Field, bound: Bound) -> bool:
    """Whether the value suits the field; if so, the sizes that it fixes join `bound`."""
    if isinstance(field, set):
        return isinstance(value, str) and value in field
    if isinstance(field, tuple):
        sized = isinstance(value, tuple) and len(value) == len(field)
        return sized and all(_matches(v, f, bound) for v, f in zip(value, field, strict=True))
    for option in field.split(" | "):
        if _matches_option(value, option, trial := Bound(bound.may_be_zero, bound)):
            bound |= trial
            return True
    return False


def _matches_option(value: Any, option: str, bound: Bound) -> bool:
    if isinstance(value, CSR) != option.startswith("sparse "):
        return False
    entries = value.data if isinstance(value, CSR) else value
    option = option.removeprefix("sparse ")
    parsed = NOTATION.fullmatch(option)
    assert parsed is not None, option
    kind, shape, size, limit = parsed.groups()
    if shape is None:
        return SCALARS[kind](value) and (size is None or _has_size(int(value), size, bound))
    axes = shape.split(", ") if shape else []
    return (
        isinstance(entries, np.ndarray | np.generic)
        and not np.ma.isMaskedArray(value)
        and value.ndim == len(axes)
        and all(_has_size(n, axis, bound) for n, axis in zip(value.shape, axes, strict=True))
        and _has_entries(np.asarray(entries), kind, bound)
        and (limit is None or not value.size or int(value.max()) < _total(limit, bound))
    )


def _has_size(n: int, size: str, bound: Bound) -> bool:
    if size.isalpha() and (n > 0 or size in bound.may_be_zero):
        bound.setdefault(size, n)
    return (size in bound or not size.isalpha()) and n == _total(size, bound)


def _total(size: str, bound: Bound) -> int:
    """The value of a sum such as ``l+l-1``."""
    terms = re.findall(r"(-?)(\w+)", size)
    return sum((-1 if minus else 1) * int(bound.get(term, term)) for minus, term in terms)


def _has_entries(array: np.ndarray, kind: str, bound: Bound) -> bool:
    if kind in ("text", "labels"):
        if array.dtype == object:
            return all(isinstance(entry, str) for entry in array)
        return kind == "labels"
    if kind in ("real", "shown"):
        floats = array.dtype in (np.float32, np.float64)
        typed = floats and array.dtype == bound.setdefault("precision", array.dtype)
    elif kind == "compact":
        return is_compact(array) and math.isfinite(array.min()) and math.isfinite(array.max())
    else:
        typed = array.dtype == kind
    if not typed or kind == "shown" or not array.size:
        return typed
    if array.dtype.kind == "i":
        return bool(array.min() >= 0)
    return math.isfinite(array.min()) and math.isfinite(array.max())


def _describe(value: Any) -> str:
    if isinstance(value, CSR):
        return f"sparse {value.dtype}{list(value.shape)}"
    if not isinstance(value, np.ndarray):
        return "missing" if value is ABSENT else f"{value!r:.80}"
    numeric = value.size and value.dtype.kind in "if"
    span = f" from {value.min():g} to {value.max():g}" if numeric else ""
    return f"{value.dtype}{list(value.shape)}{span}"
