"""How an estimator declares what its model file holds. Files in the wild depend on every field.

    float64[k, d+1]   an array; a letter is a size, the same in all of a model's fields
    int32[n] < k      an array of indices, from 0 to k - 1
    real[n, d]        finite, and in the model's precision: float32 or float64
    shown[d]          in that precision too, but only for display, so it may have overflowed
    compact[n, d]     finite, and booleans, small integers or float16
    sparse real[n, d] sparse rows of that shape, with entries of that kind
    labels[k]         class labels of any type; text[d] is an array of str
    count = d         a whole number that gives a size
    a | b             either; a field that may be left out says "absent"
    (a, b), {a, b}    a tuple of these fields; one of these words

The other scalars are bool, str, dict, list, tuple, none, float, finite, nonnegative and fitted
(an estimator). A size is at least 1, unless the layout lists it in `may_be_zero`.
"""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias

Field: TypeAlias = str | set[str] | tuple["Field", ...]
Fields = dict[str, Field]
State = dict[str, Any]  # fitted attributes by name, private ones too
Sizes = dict[str, int]  # by their letter
Rules = dict[str, Any]  # what must hold between fields, and whether it does

# What every estimator that is fitted on a table has.
INPUT: Fields = {
    "n_features_in_": "count = d",
    "feature_names_in_": "text[d] | absent",
    "_column_names": "text[d] | absent",
    "_any_text": "bool | absent",
}


class Layout(NamedTuple):
    """One class's part of the file format."""

    fields: Fields
    rules: Callable[[State, Sizes], Rules] = lambda state, size: {}
    may_be_zero: tuple[str, ...] = ()
    nested: tuple[str, ...] = ()  # parameters that must be estimators
    retired: tuple[str, ...] = ()  # parameters that old files hold, and that are dropped
    # By format version: from a state of the version before it to one of that version.
    upgrades: Mapping[int, Callable[[State], State]] = MappingProxyType({})
