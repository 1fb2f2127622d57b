"""What a fitted linear SVM knows."""

import functools
from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np

from xpml.backend import Array, Matrix
from xpml.core.fields import Size, class_labels, d, float64, real
from xpml.core.fitted import Fitted, Rules
from xpml.linalg.linear_functions import EditableLinearFunctions, is_remainder_of
from xpml.svm.linear.old_formats import from_version_1

k = Size("k")  # classes
m = Size("m")  # machines


@dataclass(frozen=True, kw_only=True, eq=False)
class LinearMachines(Fitted):
    """Each machine's score is x . coef_ + intercept_."""

    upgrades: ClassVar = {2: from_version_1}

    coef_: Annotated[Matrix, real(m, d)]
    intercept_: Annotated[Array, real(m)]
    # What rounding to the model's precision took from the two. In float64, coef_ has none.
    coef_remainder: Annotated[Matrix | None, float64(m, d)] = None
    intercept_remainder: Annotated[Array, float64(m)]
    works_sparsely: bool  # whether the fit did; queries are brought to the same form
    n_iter_: int
    objective_: float
    duality_gap_: float

    @functools.cached_property
    def functions(self) -> EditableLinearFunctions:
        """The machines' scores."""
        return EditableLinearFunctions(
            self.coef_,
            self.intercept_,
            self.intercept_remainder,
            coef_remainder=self.coef_remainder,
        )

    def rules(self) -> Rules:
        has_form = is_remainder_of(self.coef_remainder, self.coef_)
        return {"coef_remainder has the form of coef_": has_form}


@dataclass(frozen=True, kw_only=True, eq=False)
class LinearSVCModel(LinearMachines):
    """One machine for each class against the rest, or one for two classes."""

    classes_: Annotated[np.ndarray, class_labels(k)]

    def rules(self) -> Rules:
        n_classes = len(self.classes_)
        n_machines = 1 if n_classes == 2 else n_classes
        suit = n_classes > 1 and self.intercept_.shape[0] == n_machines
        return super().rules() | {"the machines suit the classes": suit}


@dataclass(frozen=True, kw_only=True, eq=False)
class LinearSVRModel(LinearMachines):
    """One machine, whose coefficients users see as a vector."""

    coef_: Annotated[Matrix, real(d)]

    def rules(self) -> Rules:
        return super().rules() | {"there is one machine": self.intercept_.shape[0] == 1}

    def public(self, name: str) -> Array:
        return super().public(name)[0, :]
