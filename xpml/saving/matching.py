"""Checking a record against its declared fields, before a device that checks no index reads it."""

import typing
from dataclasses import dataclass, field, fields
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union

import numpy as np

from xpml.backend import CSR, DType
from xpml.core.estimator import Estimator
from xpml.core.fields import ArraySpec, Entries, Length, Size, SizeSum
from xpml.core.fitted import Record
from xpml.core.stored import Stored, build_record
from xpml.core.validation import is_compact
from xpml.saving.sklearn_objects import is_fitted, is_model

FLOATS = (np.float32, np.float64)
CHECKED_AT_ONCE = 2**16  # entries, so that the search for NaN takes no memory to speak of


@dataclass
class Known:
    """What the fields so far have fixed."""

    sizes: dict[str, int] = field(default_factory=dict)
    precision: DType = None


def check_model(kind: type[Estimator], stored: Stored) -> None:
    """Raise ValueError unless these are the parameters and the fitted state of a `kind`."""
    name = kind.__name__
    params = stored.params
    if odd := sorted((params.keys() ^ kind._defaults().keys()) - {"backend"}):
        raise ValueError(f"{name} has missing or unknown parameters: {', '.join(odd)}")
    if "estimator" in params and not is_model(params["estimator"]):
        raise ValueError(f"{name}.estimator is {_describe(params['estimator'])}, not an estimator")
    if stored.state is not None:
        _check_record(name, build_record(kind._record_class(), stored.state))


def _check_record(name: str, record: Record) -> None:
    known = Known()
    for each in fields(record):
        value = getattr(record, each.name)
        if not _matches(value, each.type, known):
            sizes = "".join(f", {letter}={size}" for letter, size in known.sizes.items())
            raise ValueError(
                f"{name}.{each.name} is {_describe(value)}, but must be {_spell(each.type)}{sizes}"
            )
    for rule, holds in record.rules().items():
        if not holds:
            raise ValueError(f"the fields of {name} do not fit each other; expected that {rule}")


def _options(declared: Any) -> tuple[Any, ...]:
    """The members of a union."""
    is_union = typing.get_origin(declared) in (Union, UnionType)
    return typing.get_args(declared) if is_union else (declared,)


def _matches(value: Any, declared: Any, known: Known) -> bool:
    """Whether the value has the declared type. If so, the sizes that it fixes become known."""
    origin = typing.get_origin(declared)
    arguments = typing.get_args(declared)
    if origin in (Union, UnionType):
        return any(_matches(value, option, known) for option in arguments)
    if origin is Annotated:
        return _matches_annotated(value, arguments[0], arguments[1:], known)
    if origin is Literal:
        return isinstance(value, str) and value in arguments
    if origin is tuple and arguments[-1] is ...:
        return type(value) is tuple and all(_matches(item, arguments[0], known) for item in value)
    if origin is tuple:
        return _matches_each(value, arguments, known)
    if hasattr(declared, "_fields"):  # a named tuple
        hints = typing.get_type_hints(declared, include_extras=True)
        return _matches_each(value, tuple(hints.values()), known)
    if declared is int:
        return (type(value) is int or isinstance(value, np.integer)) and 0 <= int(value) < 2**63
    if declared is Estimator:
        return is_fitted(value)
    plain = origin or declared
    return plain in (NoneType, bool, dict, float, list, str) and isinstance(value, plain)


def _matches_each(value: Any, declared: tuple[Any, ...], known: Known) -> bool:
    if not isinstance(value, tuple) or len(value) != len(declared):
        return False
    return all(_matches(*pair, known) for pair in zip(value, declared, strict=True))


def _matches_annotated(value: Any, declared: Any, specs: tuple[Any, ...], known: Known) -> bool:
    if isinstance(specs[0], Size):
        return _matches(value, declared, known) and _has_length(int(value), specs[0], known)
    if _matches(value, declared, known):  # as None or a number, where the type allows one
        return True
    if isinstance(value, CSR) and CSR not in _options(declared):
        return False
    for spec in specs:
        trial = Known(dict(known.sizes), known.precision)
        if _matches_array(value, spec, trial):
            known.sizes = trial.sizes
            known.precision = trial.precision
            return True
    return False


def _matches_array(value: Any, spec: ArraySpec, known: Known) -> bool:
    entries = value.data if isinstance(value, CSR) else value
    if not isinstance(entries, np.ndarray | np.generic) or np.ma.isMaskedArray(entries):
        return False
    shape = spec.shape
    if isinstance(value, CSR) and len(shape) == 1:  # a sparse vector is one row
        shape = (1, *shape)
    return (
        value.ndim == len(shape)
        and all(_has_length(*axis, known) for axis in zip(value.shape, shape, strict=True))
        and _has_entries(np.asarray(entries), spec.entries, known)
        and (spec.below is None or not value.size or value.max() < _value(spec.below, known))
    )


def _has_length(n: int, length: Length, known: Known) -> bool:
    if isinstance(length, Size) and length.name not in known.sizes:
        if n == 0 and not length.may_be_zero:
            return False
        known.sizes[length.name] = n
    return n == _value(length, known)


def _value(length: Length, known: Known) -> int:
    if isinstance(length, SizeSum):
        return sum(_value(term, known) for term in length.terms)
    return known.sizes[length.name] if isinstance(length, Size) else length


def _has_entries(array: np.ndarray, entries: Entries, known: Known) -> bool:
    match entries:
        case Entries.TEXT | Entries.LABELS if array.dtype == object:
            return all(isinstance(entry, str) for entry in array.flat)
        case Entries.TEXT | Entries.LABELS:
            return entries is Entries.LABELS
        case Entries.INT32 | Entries.INT64:
            return array.dtype == entries.value and bool(array.min(initial=0) >= 0)
        case Entries.STATISTIC:
            return array.dtype in FLOATS
        case Entries.COMPACT:
            has_type = is_compact(array)
        case Entries.FLOAT64:
            has_type = array.dtype == np.float64
        case Entries.REAL:
            if known.precision is None:
                known.precision = array.dtype
            has_type = array.dtype in FLOATS and array.dtype == known.precision
    return has_type and (array.dtype.kind != "f" or _is_finite(array))


def _is_finite(array: np.ndarray) -> bool:
    pieces = np.nditer(
        array, ["external_loop", "buffered", "zerosize_ok"], buffersize=CHECKED_AT_ONCE
    )
    return all(np.isfinite(piece).all() for piece in pieces)


def _spell(declared: Any) -> str:
    if typing.get_origin(declared) is not Annotated:
        return declared.__name__ if isinstance(declared, type) else str(declared)
    return " or ".join(map(str, typing.get_args(declared)[1:]))


def _describe(value: Any) -> str:
    if isinstance(value, CSR):
        return f"sparse {value.dtype}{list(value.shape)}"
    if not isinstance(value, np.ndarray):
        return f"{value!r:.80}"
    is_numeric = value.size and value.dtype.kind in "if"
    span = f" from {value.min():g} to {value.max():g}" if is_numeric else ""
    return f"{value.dtype}{list(value.shape)}{span}"
