"""Checks of parameter values. Each error gives the name, the value and what would do."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

from xpml.backend import is_array, to_numpy


def plain_number(value: Any) -> Any:
    """A Python number for an array without axes, such as ``y.max()`` gives on a GPU."""
    if type(value) in (bool, int, float, str):
        return value
    return to_numpy(value).item() if is_array(value) and value.ndim == 0 else value


def check_integer(name: str, value: Any, least: int = 1) -> int:
    """A whole number of at least `least`."""
    value = plain_number(value)
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name}={value!r}; use an integer of at least {least}")
    if int(value) < least:
        raise ValueError(f"{name}={value}; use an integer of at least {least}")
    return int(value)


def check_number(
    name: str, value: Any, least: float = 0, *, strictly: bool = False, infinite: bool = False
) -> float:
    """A number of at least `least`, or `strictly` above it."""
    value = plain_number(value)
    wanted = "a number" if infinite else "a finite number"
    if least > -math.inf:
        wanted += f" above {least}" if strictly else f" of at least {least}"
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name}={value!r}; use {wanted}")
    number = float(value)
    is_large_enough = number > least if strictly else number >= least
    if not is_large_enough or (math.isinf(number) and not infinite):
        raise ValueError(f"{name}={value}; use {wanted}")
    return number


def check_fraction(name: str, value: Any) -> float:
    """A number above 0 and of at most 1."""
    if (fraction := check_number(name, value, strictly=True)) > 1:
        raise ValueError(f"{name}={fraction}; use a number above 0 and of at most 1")
    return fraction


def check_choice(name: str, value: Any, choices: Collection[str], other: str = "") -> str:
    """One of a few names; `other` describes what else the caller has already allowed."""
    if not isinstance(value, str) or value not in choices:
        listed = ", ".join(map(repr, choices)) + (f", or {other}" if other else "")
        raise ValueError(f"{name}={value!r} is not supported; use one of {listed}")
    return value


def check_flag(name: str, value: Any) -> bool:
    """True or False."""
    value = plain_number(value)
    if not isinstance(value, bool):
        raise TypeError(f"{name}={value!r}; use True or False")
    return bool(value)


def refuse_option(name: str, value: Any, default: Any, remedy: str) -> None:
    """Refuse an option of scikit-learn or SciPy that would change the result and is not built."""
    if value is not default and not (np.isscalar(value) and value == default):
        raise ValueError(f"{name} is not supported other than as {default!r}; {remedy}")


def random_generator(random_state: Any) -> np.random.Generator:
    """The host's source of random draws, so that one seed serves every backend."""
    if isinstance(random_state, np.random.Generator):
        return random_state
    if random_state is None or isinstance(random_state, np.random.RandomState):
        # As in scikit-learn, None follows numpy.random.seed.
        return np.random.default_rng((random_state or np.random).randint(2**31, size=4))
    return np.random.default_rng(check_integer("random_state", random_state, least=0))
