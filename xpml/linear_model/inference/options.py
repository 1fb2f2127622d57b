"""Checking the arguments of `LinearRegression.inference`."""

from collections.abc import Sequence
from typing import NamedTuple

from xpml.backend import ArrayLike
from xpml.core.parameters import check_choice, check_integer, check_number
from xpml.core.validation import Table

COV_TYPES = ("classical", "HC0", "HC1", "HC2", "HC3", "HAC", "cluster")


class Options(NamedTuple):
    """What the user asked for."""

    cov_type: str
    groups: ArrayLike  # still unchecked
    maxlags: int
    weight_type: str | None  # None without weights
    alpha: float

    @property
    def is_frequency(self) -> bool:
        """Whether a weight is how often its row occurred."""
        return self.weight_type == "frequency"


def read_options(
    cov_type: str | None,
    groups: ArrayLike,
    maxlags: int | None,
    weight_type: str,
    alpha: float,
    has_weights: bool,
) -> Options:
    """Refuse bad values, and those that do not go together."""
    if not cov_type:
        cov_type = "classical" if groups is None else "cluster"
    check_choice("cov_type", cov_type, COV_TYPES)
    if (cov_type == "cluster") != (groups is not None):
        raise ValueError('groups and cov_type="cluster" go together; with groups, give no other')
    alpha = check_number("alpha", alpha, strictly=True)
    if alpha >= 1:
        raise ValueError(f"alpha={alpha}; use a number between 0 and 1, such as 0.05")
    check_choice("weight_type", weight_type, ("precision", "frequency"))
    if (cov_type == "HAC") != (maxlags is not None):
        raise ValueError('maxlags and cov_type="HAC" go together; pass both or neither')
    if cov_type == "HAC" and weight_type == "frequency":
        raise ValueError('cov_type="HAC" needs the rows in their order, not frequency weights')
    lags = 0 if maxlags is None else check_integer("maxlags", maxlags, 0)
    return Options(cov_type, groups, lags, weight_type if has_weights else None, alpha)


def column_names(table: Table, given: Sequence[str] | None) -> list[str]:
    """The user's names; else those of a frame; else x0, x1, ..."""
    d = table.values.shape[1]
    if given is not None:
        if isinstance(given, str) or len(given) != d:
            raise ValueError(f"names={given!r:.80}; give one name for each of the {d} columns")
        return [str(name) for name in given]
    if table.columns is not None and table.columns.are_named:
        return list(table.columns.names)
    return [f"x{j}" for j in range(d)]
