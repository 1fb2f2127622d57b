"""How a family of estimators offers to share work between the fits of a search.

Each family's ``sharing`` module maps its classes to a `SharedWork`. The estimators know nothing
of it, and a subclass is fitted separately, since it may fit in its own way.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from xpml.backend import Array
from xpml.core.folds import Fold

R = TypeVar("R")


class Examples(NamedTuple):
    """What the user passed for all the rows, unchecked."""

    X: Any
    y: Any
    weights: Any


class Fitted(NamedTuple):
    """One model on one fold, both by their position."""

    candidate: int
    fold: int
    model: Any  # or the exception that its fit raised


class FitFolds(Protocol):
    """Fits copies of the models on the folds, in any order. Any left out are fitted separately."""

    def __call__(
        self, models: Sequence[Any], data: Examples, folds: Sequence[Fold]
    ) -> Iterator[Fitted]: ...


class LeaveEachOut(Protocol):
    """For each model, each row's output of `method` after a fit on all the other rows."""

    def __call__(
        self, models: Sequence[Any], data: Examples, method: str
    ) -> list[Array | Exception]: ...


class SharedWork(NamedTuple):
    """What one class offers, for models that differ in anything but their backend."""

    fit_folds: FitFolds | None = None
    leave_each_out: LeaveEachOut | None = None
    across: tuple[str, ...] = ()  # candidates that differ only in these stay with one worker


SHARED_WORK: dict[type, SharedWork] = {}  # each family's ``sharing`` module enters its classes


def attempt(function: Callable[..., R], *arguments: Any) -> R | Exception:
    """The result or the exception. In a search, a fit that fails is an outcome like any other."""
    try:
        return function(*arguments)
    except Exception as error:
        return error
