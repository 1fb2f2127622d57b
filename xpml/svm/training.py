"""The training rows, and the choice of how their kernel matrix is held."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import (
    CSR,
    Array,
    Matrix,
    as_float64,
    fits_in_memory,
    namespace,
    require_memory,
    to_numpy,
)
from xpml.core.data.duplicates import first_equal
from xpml.core.validation import Table
from xpml.metrics.pairwise.kernels.factored import FactoredKernel
from xpml.metrics.pairwise.kernels.forms import OVERFLOW, KernelFunction, call_kernel
from xpml.svm.dual.gram import ComputedGram, Gram, StoredGram
from xpml.svm.dual.sparse_gram import CachedGram, SparseGram
from xpml.svm.primal import Primal
from xpml.svm.problems import Problem

# The matrix of few or of wide rows is stored in float64. Most of it would be computed anyway, in
# float32 for the steps and again in float64 for the check.
SMALL_ROWS = 400
ROWS_PER_COLUMN = 4
# Multipliers. On so few, steps in float32 save no more than their check in float64 costs, and a
# first call would compile both precisions.
MAX_FLOAT64_STEPS = 384
TELLING_COLUMNS = 8
# A larger matrix is stored in float32, under these two conditions.
MIN_STORED_COLUMNS = 128  # with fewer, a value is computed anew as quickly as it is fetched
MIN_STORED_USES = 3  # of each value; one problem alone needs only a part of the matrix
FLOAT32_RANGE = 1e18  # of a kernel that is stored in float32
# As a fraction of the kernel's largest value. With a larger error, float32 steps do not converge.
MAX_FLOAT32_ERROR = 1e-2
BLOCK_BYTES = 32  # for each of the values or row entries of a working set: four copies in float64


class Kernel(NamedTuple):
    """An estimator's kernel, checked, and with gamma as a number."""

    form: ops.KernelForm
    function: KernelFunction | None  # the user's own, if the form is "callable"


class TrainingSet:
    """One set of rows, whose kernel work several fits may share."""

    def __init__(self, table: Table, X: Matrix, was_sparse: bool) -> None:
        """X holds the table's rows on the working backend, densely even if it `was_sparse`."""
        self.table = table
        self.X = X
        self.was_sparse = was_sparse
        self.first_equal = _first_equal(X)
        self.is_shared = False  # by fits with several kernels
        self._products: tuple[ops.KernelForm, Array] | None = None  # and the form that they are of

    def gram(self, kernel: Kernel, problems: Sequence[Problem], cache_size: float) -> Gram:
        """The matrix for all these problems.

        It is stored if that repays, and it fits both `cache_size` megabytes and the free memory.
        """
        X = self.X
        n = X.shape[0]
        backend = ops.current_job().backend
        form = kernel.form
        if kernel.function is not None:
            remedy = "use a named kernel, which needs no matrix"
            require_memory(backend, 8 * n * n, f"a {n:,} x {n:,} kernel matrix", remedy)
            return StoredGram.given(call_kernel(kernel.function, X, X, self.table.input_device))
        if form.name == "precomputed":
            return StoredGram.given(ops.as_dense(X))
        if form.name == "linear" and problems[0].is_one_class:
            form = ops.KernelForm("poly")  # one class needs the true origin, which "linear" moves
        if not isinstance(X, CSR):
            _require_room(X, max([problem.size for problem in problems]))
        factored = FactoredKernel(X, form)
        if math.isinf(factored.rounding_error(backend.xp.float64)):
            raise ValueError(OVERFLOW)
        n_matrices = cache_size * 2**20 / (4 * n * n)  # of float32, that fit the cache
        if not fits_in_memory(backend, int(2 * min(n_matrices, 4) * 4 * n * n)):
            n_matrices = 0  # at most four are stored, and the solver needs room beside them
        if isinstance(X, CSR):
            return _sparse_gram(SparseGram(X, factored), len(problems), n_matrices)
        return self._dense_gram(X, factored, problems, n_matrices)

    def primal(self, kernel: Kernel, gram: Gram, problems: Sequence[Problem]) -> Primal | None:
        """The other way to solve these problems, if there is one."""
        if kernel.form.name != "linear" or problems[0].is_one_class:
            return None
        return Primal(self.X, gram.max_value)

    def _dense_gram(
        self, X: Array, kernel: FactoredKernel, problems: Sequence[Problem], n_matrices: float
    ) -> Gram:
        job = ops.current_job()
        float64 = job.backend.xp.float64
        n, d = X.shape
        dtype = job.product_dtype
        is_too_coarse = kernel.rounding_error(dtype) > MAX_FLOAT32_ERROR * kernel.max_value
        if is_too_coarse or max([problem.size for problem in problems]) <= MAX_FLOAT64_STEPS:
            dtype = float64

        is_small = n <= SMALL_ROWS + ROWS_PER_COLUMN * d
        if is_small and n_matrices >= 2 and not kernel.by_differences:
            values = self._all_values(kernel, kernel.right(X, float64), n_matrices >= 4)
            return StoredGram(values, dtype, kernel.max_value, kernel.rounding_error(float64))

        computed = ComputedGram(X, kernel, dtype)
        if computed.is_float64 or d < MIN_STORED_COLUMNS or n_matrices < 1:
            return computed
        uses = sum(problem.size**2 for problem in problems) / n**2
        # A nu-SVM starts with a fraction of all multipliers at their limits, and moves them often.
        is_nu = problems[0].fraction is not None and not problems[0].is_one_class
        if uses < MIN_STORED_USES and not is_nu:
            return computed
        assert computed.factor is not None
        values = self._all_values(kernel, computed.factor, n_matrices >= 2)
        return StoredGram(values, dtype, computed.max_value, computed.rounding, computed)

    def _all_values(self, kernel: FactoredKernel, right: Array, has_room_for_two: bool) -> Array:
        """The whole matrix. Distances and inner products serve every gamma, so they may be kept."""
        form = kernel.form
        n = right.shape[0]
        kept = self._products
        if kept is None or (kept[0].name, kept[1].dtype) != (form.name, right.dtype):
            kept = form, kernel.all_products(right)
        made_for, products = kept
        keeps_products = self.is_shared and has_room_for_two and form.gamma > 0
        self._products = kept if keeps_products else None
        # RBF products carry the gamma with which they were made.
        scale = form.gamma / made_for.gamma if form.name == "rbf" and made_for != form else 1.0
        values = namespace(right).empty_like(products) if keeps_products else products

        def fill(span: slice) -> None:
            part = products[span, :]
            if keeps_products or scale != 1:
                part = part * scale
            values[span, :] = ops.kernel_values(part, kernel.function)

        list(ops.parallel_map(fill, ops.spans(n, 2 * ops.tile_rows(n))))
        return values


def _require_room(X: Array, n_multipliers: int) -> None:
    """For a copy of X, first as the kernel's factor and then as the support vectors, and a block.

    All other work is done in tiles, which shrink to the memory that is left.
    """
    job = ops.current_job()
    n, d = X.shape
    block_size = min(n_multipliers, job.tuning.working_set)
    copy = n * d * job.backend.xp.finfo(X.dtype).bits // 8
    size = copy + BLOCK_BYTES * block_size * max(block_size, d)
    remedy = "use fewer rows or columns, or LinearSVC or LinearSVR"
    require_memory(job.backend, size, f"a kernel SVM on {n:,} x {d:,} values", remedy)


def _first_equal(X: Matrix) -> np.ndarray | None:
    """Each row's lowest equal, or None if all rows differ. A few columns often show that."""
    if not isinstance(X, CSR):
        few_columns = X[:, :: math.ceil(X.shape[1] / TELLING_COLUMNS)]
        sums = np.sort(to_numpy(namespace(X).sum(as_float64(few_columns), axis=1)))
        if (sums[1:] > sums[:-1]).all():
            return None
    first = first_equal(X)
    return first if (first != np.arange(len(first))).any() else None


def _sparse_gram(gram: SparseGram, n_problems: int, n_matrices: float) -> Gram:
    """The values of sparse rows are dear, so they are kept wherever float32 can hold them."""
    dtype = ops.current_job().product_dtype
    if gram.is_linear or not 1 / FLOAT32_RANGE < gram.max_value < FLOAT32_RANGE:
        return gram
    if n_problems == 1:  # several would share a cache between threads, and its state would vary
        return CachedGram(gram, dtype, int(n_matrices * gram.factor.shape[0]))
    if n_matrices < 1:
        return gram
    return StoredGram(gram.whole(dtype), dtype, gram.max_value, gram.rounding, gram)
