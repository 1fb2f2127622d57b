"""What stands for the classes that a pickled `Inference` of an earlier release names."""

from typing import Any

from xpml.linear_model.inference.intervals import Intervals
from xpml.linear_model.inference.report import Inference
from xpml.linear_model.solution import Solution


class SolutionWithSingularValues:
    """A named tuple, whose ninth field `Solution` lacks."""

    def __new__(cls, *fields: Any) -> Any:
        return Solution._make([*fields[:8], *fields[9:]])


class FitOfVersion1:
    """A named tuple, whose fifth field later became the last."""

    def __new__(cls, *fields: Any) -> Any:
        return SolutionWithSingularValues(*fields[:4], *fields[5:], fields[4])


class BandOfVersion1:
    """Only holds its attributes, until they go into `Intervals`."""


class InferenceOfVersion1:
    """Becomes an `Inference` as it is loaded."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        band = vars(state.pop("_band"))
        intervals = Intervals(solution=band.pop("fit"), **band)
        vars(self).update({"weight_type": None} | state, _intervals=intervals)
        self.__class__ = Inference  # type: ignore[assignment]
