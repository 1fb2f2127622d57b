"""The fields of neighbours models in earlier format versions."""

import numpy as np

from xpml.core.fitted import Fields


def from_version_1(state: Fields) -> Fields:
    """The number of rows was a field of its own."""
    _rename(state, "_X", "rows")
    _rename(state, "effective_metric_params_", "metric_options")
    rows = state["rows"]
    count = state.pop("n_samples_fit_")
    is_whole_number = type(count) is int or isinstance(count, np.integer)
    if not is_whole_number or count != rows.shape[0]:
        raise ValueError(f"n_samples_fit_ is {count!r}, but there are {rows.shape[0]} rows")
    return state


def classifier_from_version_1(state: Fields) -> Fields:
    """``_y`` held the codes of the labels."""
    _rename(state, "_y", "codes")
    return from_version_1(state)


def regressor_from_version_1(state: Fields) -> Fields:
    """``_y`` held the targets."""
    _rename(state, "_y", "targets")
    return from_version_1(state)


def _rename(state: Fields, old: str, new: str) -> None:
    if new in state:
        raise ValueError(f"{new} is unknown in this version")
    state[new] = state.pop(old)
