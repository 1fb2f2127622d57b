"""Evaluating a fitted machine: kernel values of its support vectors, each taken once."""

import itertools
import math
from typing import Any

import numpy as np

from xpml import ops
from xpml.backend import Array, Matrix, full, namespace, to_numpy, upload
from xpml.core.data.medians import even_sample
from xpml.metrics.pairwise.kernels.columns import Columns, Times
from xpml.svm.problems import SPAN

FEW_COEFFICIENTS = 2**12  # with zeros, so many take less time than a product for each class
FLOAT32_ERROR = 1e-4  # the most that float32 may move a decision value, whose margin is 1
UNIT_ROWS = 16
# Wide rows want many queries at once, so that packing the support vectors costs a product little.
QUERY_ROWS, WIDE_QUERY_ROWS, WIDE = 256, 1024, 128


class Expansion:
    """Sums of kernel values times coefficients (outputs, vectors), without the intercept.

    With `counts`, the vectors come by class and the coefficients are in LIBSVM's one-vs-one
    layout. There is then one output for each pair of classes.
    """

    def __init__(self, coef: Array, counts: tuple[int, ...] | None) -> None:
        self.coef = coef
        self.edges = [0, coef.shape[1]] if counts is None else [0, *np.cumsum(counts).tolist()]
        self.pairs = None
        if counts is not None:
            k = len(counts)
            i, j = np.triu_indices(k, 1)
            self.pairs = upload(coef, i * (k - 1) + j - 1), upload(coef, j * (k - 1) + i)
            if 0 < len(i) * coef.shape[1] <= FEW_COEFFICIENTS:
                xp = namespace(coef)
                owners = np.repeat(np.arange(k), counts)
                first, second = (
                    xp.take(coef, upload(coef, line), axis=0)
                    * upload(coef, 1.0 * (side[:, None] == owners))
                    for side, line in ((i, j - 1), (j, i))
                )
                self.coef, self.edges, self.pairs = first + second, [0, coef.shape[1]], None

    def __call__(self, times: Times) -> Array:
        """The outputs (rows, machines) in float64, for the rows whose kernel values `times` has."""
        xp = namespace(self.coef)
        runs = [slice(*ends) for ends in itertools.pairwise(self.edges)]
        sums = [times(run, self.coef[:, run].T) for run in runs]
        if self.pairs is None:
            return sums[0]
        every = xp.concat(sums, axis=1)
        return xp.take(every, self.pairs[0], axis=1) + xp.take(every, self.pairs[1], axis=1)


class KernelMachine:
    """Decision values of a machine with any kernel."""

    def __init__(self, columns: Columns | None, expansion: Expansion, intercept: Array) -> None:
        """`columns` is None if there are no support vectors."""
        self.columns, self.expansion, self.intercept = columns, expansion, intercept
        xp, coef = namespace(intercept), expansion.coef
        weight = float(xp.max(xp.sqrt(xp.sum(coef * coef, axis=1))))
        self.error = math.inf if columns is None else columns.error(xp.float32) * weight
        self.narrow = self.error < FLOAT32_ERROR

    def measure_unit(self, vectors: Matrix) -> None:
        """Values without a margin may vary by far less than 1, as the support vectors show."""
        if vectors.shape[0]:
            values = to_numpy(self(even_sample(vectors, UNIT_ROWS)))
            self.narrow = self.error < FLOAT32_ERROR * min(1.0, SPAN * float(np.std(values)))

    def is_narrow(self, X: Array) -> bool:
        """Whether these rows are evaluated in float32."""
        return self.narrow and bool(X.dtype == namespace(X).float32)

    def tile_rows(self, X: Array) -> int:
        """How many rows like these to pass at once."""
        least = QUERY_ROWS if X.shape[1] < WIDE else WIDE_QUERY_ROWS
        per_row = max(self.expansion.coef.shape[1], 8 * self.intercept.shape[0])
        most = 8 * ops.tile_rows(8 * self.intercept.shape[0])
        return min(most, ops.tile_rows(per_row, at_least=least))

    def __call__(self, X: Any) -> Array:
        xp = namespace(X)
        if self.columns is None:
            return full(X, (X.shape[0], 1), 0.0) + self.intercept
        dtype = ops.current_job().product_dtype if self.is_narrow(X) else xp.float64
        return self.expansion(self.columns.times(X, dtype)) + self.intercept
