"""The public attributes of an estimator, each of which shows one field of its fitted record."""

import math
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from xpml import ops
from xpml.backend import CSR, NUMPY, Array, Matrix, backend_of, is_array, namespace, to_numpy
from xpml.core.validation import as_numbers, check_finite, float_type

if TYPE_CHECKING:
    from xpml.core.estimator import Estimator

# After a sparse fit, an editable matrix is kept as an array if it has at most MAX_DENSE cells,
# or if at least MIN_FILL of them are non-zero. Then its cost still follows the entries.
MAX_DENSE = 2**21
MIN_FILL = 1 / 8


class Attribute:
    """The record's field or property of the same name. It cannot be assigned."""

    def __init__(self, *, may_be_none: bool = False) -> None:
        """Unless `may_be_none`, a model whose field is None lacks the attribute."""
        self.may_be_none = may_be_none

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, model: "Estimator | None", owner: type) -> Any:
        return self if model is None else protected(self._value(model))

    def __set__(self, model: "Estimator", value: Any) -> None:
        raise AttributeError(
            f"{type(model).__name__}.{self.name} follows from the fit and cannot be edited; copy it"
        )

    def _value(self, model: "Estimator") -> Any:
        model._check_fitted()
        record = model._fitted
        name = self.name
        if name in vars(record) and not isinstance(vars(record)[name], CSR):
            value = vars(record)[name]
        else:
            with model._job():
                value = getattr(record, name)
                value = record.public(name) if isinstance(value, CSR) else value
            if is_array(value) and not isinstance(value, np.generic):
                value = read_only(model._input_device.asarray(value))
        if value is None and not self.may_be_none:
            raise AttributeError(f"this {type(model).__name__} has no attribute {name!r}")
        return value


class Editable(Attribute):
    """The record's own array, so predictions follow an edit in place. Assigning replaces it.

    A field in CSR form is shown as a read-only dense copy, and so can only be assigned.
    """

    def __get__(self, model: "Estimator | None", owner: type) -> Any:
        return self if model is None else self._value(model)

    def __set__(self, model: "Estimator", value: Any) -> None:
        with model._job():
            record = model._edited(self.name, value)
            model._fitted = record.placed(model._backend, model._input_device)


def protected(value: Any) -> Any:
    """The value, such that a write to it cannot reach the model."""
    if type(value) is list and value and is_array(value[0]):  # as `classes_` for several columns
        return [protected(item) for item in value]
    return read_only(value) if isinstance(value, np.ndarray) else copied(value)


def read_only(value: Any) -> Any:
    """A view that refuses writes, which only NumPy offers; anything else as it is."""
    if not isinstance(value, np.ndarray):
        return value
    view = value.view()
    view.flags.writeable = False
    return view


def copied(value: Any) -> Any:
    """An array that shares no memory with this one; anything else as it is."""
    if type(value) is np.ndarray:
        return value.copy()
    if not is_array(value) or isinstance(value, np.generic):
        return value
    with backend_of(value).current():
        return namespace(value).astype(value, value.dtype, copy=True)


def is_affordable_densely(X: CSR) -> bool:
    """Whether an editable matrix from a sparse fit is to be kept as an array."""
    cells = math.prod(X.shape)
    return cells <= MAX_DENSE or X.nnz >= MIN_FILL * cells


def dense_if_affordable(X: Matrix) -> Matrix:
    """The form in which a record keeps an editable matrix."""
    return ops.as_dense(X) if isinstance(X, CSR) and is_affordable_densely(X) else X


def read_edit(name: str, value: Any, like: Matrix, shape: tuple[int, ...] | None = None) -> Array:
    """A value that was assigned to an attribute, checked and in the precision of `like`.

    It must have `shape`, by default that of `like`; one number stands for all the entries.
    An array that needs no conversion is returned itself, so that later edits to it count.
    """
    shape = tuple(like.shape) if shape is None else shape
    values: np.ndarray = to_numpy(as_numbers(value, name)).astype(float_type(like, NUMPY))
    if values.size != 1 and values.squeeze().shape != tuple(n for n in shape if n != 1):
        raise ValueError(f"{name} was given the shape {values.shape}; use {shape}")
    check_finite(values.ravel(), name)
    is_same_kind = type(value) is type(like) and not isinstance(like, CSR)
    if is_same_kind and (value.dtype, tuple(value.shape)) == (like.dtype, shape):
        return cast(Array, value)
    filled = (
        np.full(shape, values.item(), values.dtype) if values.size == 1 else values.reshape(shape)
    )
    return cast(Array, filled if shape else filled[()])
