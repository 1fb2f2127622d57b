"""What a linear SVM asks of the solver, and what it gets back."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xpml.backend import Array
from xpml.core.data.blocks import Block
from xpml.ops import Margins
from xpml.svm.linear.loss import Loss


class Settings(NamedTuple):
    """An estimator's parameters, as far as the solver needs them."""

    C: float
    squared: bool  # whether the loss is
    l1_penalty: bool
    free_intercept: bool
    bias: float  # the constant column of a penalised intercept, or 0
    tol: float
    max_iter: int


@dataclass(frozen=True, kw_only=True)
class Machines:
    """The problems of one fit. A subclass says which scores are free for each row."""

    count: int = 1
    target_offset: float = 0.0  # taken off the targets, and given back to the intercept
    typical_violation: float = 1.0  # its size where all scores are 0

    def margins(self, batch: slice, block: Block) -> Margins:
        """Those of a batch of machines on a block of rows, for C = 1 and rows of weight 1."""
        raise NotImplementedError


class Solution(NamedTuple):
    """Of a batch of machines. The statistics are on the host, with an entry for each."""

    coef: Array  # (d, machines)
    intercept: Array
    objective: np.ndarray
    gap: np.ndarray  # the relative duality gap
    steps: np.ndarray
    loss: Loss  # as it stands at the solution
