"""Noticing that a user has changed a fitted attribute, by assignment or in place."""

from typing import Any, NamedTuple

import numpy as np

from xpml.backend import NUMPY, Array, backend_of, is_array, namespace, to_numpy
from xpml.core.validation import as_numbers, check_finite


class Watched(NamedTuple):
    """An attribute as the model set it."""

    value: Any
    entries: Array | None  # a copy, if the value can be changed in place


def watch(value: Any) -> Watched:
    """Remember a value."""
    if not is_array(value) or isinstance(value, np.generic) or _is_read_only(value):
        return Watched(value, None)
    return Watched(value, copied(value))


def copied(value: Any) -> Any:
    """An array that shares no memory with this one; anything else as it is."""
    if not is_array(value) or isinstance(value, np.generic):
        return value
    with backend_of(value).current():
        return namespace(value).astype(value, value.dtype, copy=True)


def read_only(value: Any) -> Any:
    """A view that refuses writes, which only NumPy offers; anything else as it is."""
    if not isinstance(value, np.ndarray):
        return value
    view = value.view()
    view.flags.writeable = False
    return view


def _is_read_only(value: Any) -> bool:
    return isinstance(value, np.ndarray) and not value.flags.writeable


def edited_names(watched: dict[str, Watched], now: dict[str, Any]) -> list[str]:
    """Which attributes differ from what was remembered. On a device this is one wait."""
    edited = [name for name, was in watched.items() if now.get(name) is not was.value]
    arrays = {k: was for k, was in watched.items() if was.entries is not None and k not in edited}
    if not arrays:
        return edited
    backend = backend_of(next(iter(arrays.values())).value)
    with backend.current():
        differ = [backend.xp.any(was.value != was.entries) for was in arrays.values()]
        flags = differ if backend == NUMPY else to_numpy(backend.xp.stack(differ))
    return edited + [name for name, flag in zip(arrays, flags, strict=True) if flag]


def read_edit(name: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
    """An edited attribute as float64 on the host. One number stands for all the entries."""
    values: np.ndarray = to_numpy(as_numbers(value, name)).astype(np.float64)
    if values.size != 1 and values.squeeze().shape != tuple(n for n in shape if n != 1):
        raise ValueError(f"{name} was given the shape {values.shape}; use {shape}")
    check_finite(values.ravel(), name)
    return np.full(shape, values.item()) if values.size == 1 else values.reshape(shape)
