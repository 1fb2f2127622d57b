"""The decision function of a fitted SVM: sum(coef[i] k(x, vector[i])) + intercept."""

import functools
import itertools
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from xpml import ops
from xpml.backend import Array, DType, Matrix, full, namespace, to_numpy, upload
from xpml.core.data.compaction import ColumnCompaction
from xpml.core.data.medians import even_sample
from xpml.linalg.linear_functions import LinearFunctions
from xpml.metrics.pairwise.kernels.columns import KernelColumns, VectorGroup
from xpml.svm.problems import TARGET_RANGE

# Up to so many (pairs x vectors), one product with zeros is quicker than one for each class.
MAX_PADDED_COEFFICIENTS = 2**12
FLOAT32_ERROR = 1e-4  # the most that float32 may move a decision value, whose margin is 1
SPREAD_SAMPLE = 16  # support vectors, at which the spread of the decision values is measured
# The fewest queries in a tile. With many columns, packing the support vectors for a product is
# dear, so more queries share it.
MIN_QUERY_ROWS = 256
MIN_WIDE_QUERY_ROWS = 1024
WIDE_COLUMNS = 128

# From a tile of rows to their decision values (rows, machines) in float64.
DecisionFunction: TypeAlias = Callable[[Matrix], Array]


class Expansion:
    """How kernel values add up to each machine's value, so that each is taken only once.

    `coef` has a row for each machine. With `class_counts`, the vectors come by class and `coef` is
    in LIBSVM's one-vs-one layout: a pair's value is then the sum of a part from each class.
    """

    def __init__(self, coef: Array, class_counts: np.ndarray | None) -> None:
        self.coef = coef
        self.pair_parts: tuple[Array, Array] | None = None  # their columns among the groups' sums
        edges = [0, coef.shape[1]]
        if class_counts is not None:
            k = len(class_counts)
            i, j = np.triu_indices(k, 1)
            if 0 < len(i) * coef.shape[1] <= MAX_PADDED_COEFFICIENTS:
                self.coef = _row_for_each_pair(coef, class_counts, i, j)
            else:
                edges = [0, *class_counts.cumsum().tolist()]
                self.pair_parts = upload(coef, i * (k - 1) + j - 1), upload(coef, j * (k - 1) + i)
        self.groups = [
            VectorGroup(slice(start, stop), self.coef[:, start:stop].T)
            for start, stop in itertools.pairwise(edges)
        ]

    def combine(self, sums: list[Array]) -> Array:
        """(rows, machines), from the weighted sums over each of the `groups`."""
        if self.pair_parts is None:
            return sums[0]
        xp = namespace(self.coef)
        parts = xp.concat(sums, axis=1)
        first, second = self.pair_parts
        return xp.take(parts, first, axis=1) + xp.take(parts, second, axis=1)

    def normal_vectors(self, vectors: Matrix) -> Matrix:
        """Each machine's w for the linear kernel, as sparse as the support vectors."""
        compaction = ColumnCompaction.of(vectors)
        rows = compaction(vectors)
        sums = [ops.times(ops.transposed(rows[span, :]), weights) for span, weights in self.groups]
        normals: Matrix = compaction.expand(self.combine(sums).T, are_points=False)
        return normals


def _row_for_each_pair(coef: Array, counts: np.ndarray, i: np.ndarray, j: np.ndarray) -> Array:
    """From LIBSVM's layout, with zeros for the vectors of classes other than i and j."""
    xp = namespace(coef)
    class_of_vector = np.repeat(np.arange(len(counts)), counts)

    def of_class(own: np.ndarray, coef_row: np.ndarray) -> Array:
        mask = (own[:, None] == class_of_vector).astype(np.float64)
        return xp.take(coef, upload(coef, coef_row), axis=0) * upload(coef, mask)

    return of_class(i, j - 1) + of_class(j, i)


class LinearMachines:
    """Of the linear kernel, which needs no support vectors."""

    def __init__(self, functions: LinearFunctions) -> None:
        self.functions = functions

    def uses_float32(self, X: Matrix) -> bool:
        """Never, since one product is cheap in float64."""
        return False

    def tile_rows(self, X: Matrix) -> int:
        """How many rows like these to pass at once."""
        return self.functions.tile_rows(X)

    def bind(self, X: Matrix) -> DecisionFunction:
        """The decision function for tiles of X."""
        return self.functions


class KernelMachines:
    """Of any other kernel."""

    def __init__(
        self,
        columns: KernelColumns | None,
        expansion: Expansion,
        intercept: Array,
        vectors: Matrix | None = None,
    ) -> None:
        """`columns` is None without support vectors. A machine with no margin gives `vectors`."""
        self.columns = columns
        self.expansion = expansion
        self.intercept = intercept
        self.vectors = vectors
        self._bound: dict[DType, DecisionFunction] = {}

    @functools.cached_property
    def _allows_float32(self) -> bool:
        if self.columns is None:
            return False
        xp = namespace(self.intercept)
        coef_norms = xp.sqrt(xp.sum(self.expansion.coef * self.expansion.coef, axis=1))
        error = self.columns.rounding_error(xp.float32) * float(xp.max(coef_norms))
        if self.vectors is None or not error < FLOAT32_ERROR:
            return error < FLOAT32_ERROR
        # Values that have no margin may vary by far less than 1. Then so must their error.
        decision_values = self._in_precision(ops.current_job().product_dtype)
        spread = float(np.std(to_numpy(decision_values(even_sample(self.vectors, SPREAD_SAMPLE)))))
        return error < FLOAT32_ERROR * TARGET_RANGE * spread

    def uses_float32(self, X: Matrix) -> bool:
        """Whether these rows are evaluated in float32."""
        return bool(X.dtype == namespace(X).float32) and self._allows_float32

    def tile_rows(self, X: Matrix) -> int:
        """How many rows like these to pass at once."""
        min_rows = MIN_QUERY_ROWS if X.shape[1] < WIDE_COLUMNS else MIN_WIDE_QUERY_ROWS
        vote_entries = 8 * self.intercept.shape[0]  # that a row takes while votes are counted
        entries = max(self.expansion.coef.shape[1], vote_entries)
        return min(8 * ops.tile_rows(vote_entries), ops.tile_rows(entries, at_least=min_rows))

    def bind(self, X: Matrix) -> DecisionFunction:
        """The decision function for tiles of X."""
        dtype = ops.current_job().product_dtype if self.uses_float32(X) else namespace(X).float64
        return self._in_precision(dtype)

    def _in_precision(self, dtype: DType) -> DecisionFunction:
        """The vectors are prepared once for each dtype."""
        if dtype not in self._bound:
            self._bound[dtype] = _decision_function(
                self.columns, self.expansion, self.intercept, dtype
            )
        return self._bound[dtype]


def _decision_function(
    columns: KernelColumns | None, expansion: Expansion, intercept: Array, dtype: DType
) -> DecisionFunction:
    if columns is None:
        return lambda X: full(X, (X.shape[0], 1), 0.0) + intercept
    group_sums = columns.bind(expansion.groups, dtype)
    return lambda X: expansion.combine(group_sums(X)) + intercept
