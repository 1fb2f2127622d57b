"""Bringing the record of an older release up to date."""

from xpml.core.estimator import Estimator
from xpml.core.layout import State

FORMAT_VERSION = 1


def upgrade(
    kind: type[Estimator], version: int, params: State, state: State | None
) -> tuple[State, State | None]:
    """The parameters and the fitted state of a file of this version, as this release has them.

    A parameter that came later takes its default, which must therefore mean the old behaviour.
    """
    defaults = kind._defaults()
    later = {k: v for k, v in defaults.items() if k != "backend" and v is not kind._REQUIRED}
    for step in range(version + 1, FORMAT_VERSION + 1):
        if state is not None and step in kind._saved.upgrades:
            state = kind._saved.upgrades[step](state)
    return later | {k: v for k, v in params.items() if k not in kind._saved.retired}, state
