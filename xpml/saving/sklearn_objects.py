"""The few of scikit-learn's objects that a model file may hold: pipelines and splitters.

A file only chooses from the names below. It never says what to import.
"""

import inspect
import sys
from typing import Any

from xpml.core.estimator import Estimator

SPLITTERS = (
    "GroupKFold",
    "GroupShuffleSplit",
    "KFold",
    "LeaveOneGroupOut",
    "LeaveOneOut",
    "LeavePGroupsOut",
    "LeavePOut",
    "PredefinedSplit",
    "RepeatedKFold",
    "RepeatedStratifiedKFold",
    "ShuffleSplit",
    "StratifiedGroupKFold",
    "StratifiedKFold",
    "StratifiedShuffleSplit",
    "TimeSeriesSplit",
)
MODULES = {"Pipeline": "sklearn.pipeline"} | dict.fromkeys(SPLITTERS, "sklearn.model_selection")


def is_known(value: Any) -> bool:
    """Whether it is of exactly one of these classes."""
    name = type(value).__name__
    return name in MODULES and getattr(sys.modules.get(MODULES[name]), name, None) is type(value)


def arguments_of(value: Any) -> dict[str, Any]:
    """Those that build it again. A pipeline's cache is no part of the model, and is left out."""
    known = vars(value) | getattr(value, "cvargs", {})  # where a repeated splitter keeps n_splits
    names = inspect.signature(type(value)).parameters
    return {name: known[name] for name in names if name != "memory" and known[name] is not None}


def build(name: str, arguments: dict[str, Any]) -> Any:
    """The object, or ValueError if it is not one that `arguments_of` could have described."""
    try:
        from sklearn import model_selection, pipeline
    except ImportError as error:
        raise ImportError(f"this model holds a {name}, so it needs scikit-learn") from error
    if name != "Pipeline":
        return getattr(model_selection, name)(**arguments)
    steps = arguments.get("steps")
    if "memory" in arguments or not (isinstance(steps, list | tuple) and all(map(_is_step, steps))):
        raise ValueError("a Pipeline must have only named steps that are xpml's estimators")
    return pipeline.Pipeline(**arguments)


def _is_step(step: Any) -> bool:
    match step:
        case [str(), "passthrough" | None | Estimator()]:
            return True
        case [str(), inner]:
            return is_model(inner)
    return False


def is_model(value: Any) -> bool:
    """Whether it is an estimator that a file may hold."""
    return isinstance(value, Estimator) or (is_known(value) and hasattr(value, "steps"))


def is_fitted(value: Any) -> bool:
    """The same, and whether it is fitted."""
    return is_model(value) and bool(value.__sklearn_is_fitted__())
