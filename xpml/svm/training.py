"""The training rows, and the choice of how their kernel matrix is held."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import CSR, Array, Matrix, full, require_memory
from xpml.core.data.duplicates import first_equal
from xpml.core.validation import Table
from xpml.metrics.pairwise.kernels.factored import FactoredKernel
from xpml.metrics.pairwise.kernels.forms import OVERFLOW, KernelFunction, call_kernel
from xpml.svm.dual.gram import ComputedGram, Gram, StoredGram
from xpml.svm.dual.sparse_gram import CachedGram, SparseGram
from xpml.svm.primal import Primal
from xpml.svm.problems import Problem

MIN_STORED_COLUMNS = 128  # with fewer, a value is computed anew as quickly as it is fetched
MIN_STORED_USES = 3  # of each value; one problem alone needs only a part of the matrix
FLOAT32_RANGE = 1e18  # of a kernel that is stored in float32
# As a fraction of the kernel's largest value. With a larger error, float32 steps do not converge.
MAX_FLOAT32_ERROR = 1e-2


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
        first = first_equal(X)
        has_duplicates = (first != np.arange(len(first))).any()
        self.first_equal = first if has_duplicates else None  # each row's lowest equal
        self._products: tuple[ops.KernelForm, Array] | None = None  # and the form that they are of

    def gram(self, kernel: Kernel, problems: Sequence[Problem], cache_size: float) -> Gram:
        """The matrix for all these problems.

        It is stored if that repays and it fits `cache_size` megabytes.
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
        factored = FactoredKernel(X, form)
        if math.isinf(factored.rounding_error(backend.xp.float64)):
            raise ValueError(OVERFLOW)
        n_matrices = cache_size * 2**20 / (4 * n * n)  # of float32, that fit the cache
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
        n, d = X.shape
        if kernel.rounding_error(job.product_dtype) > MAX_FLOAT32_ERROR * kernel.max_value:
            return ComputedGram(X, kernel, job.backend.xp.float64)
        computed = ComputedGram(X, kernel, job.product_dtype)
        if computed.is_float64 or d < MIN_STORED_COLUMNS or n_matrices < 1:
            return computed
        uses = sum(problem.size**2 for problem in problems) / n**2
        if uses < MIN_STORED_USES:
            return computed
        assert computed.factor is not None
        values = self._all_values(kernel, computed.factor, keep_products=n_matrices >= 2)
        return StoredGram(values, computed.dtype, computed.max_value, computed)

    def _all_values(self, kernel: FactoredKernel, right: Array, keep_products: bool) -> Array:
        """The whole matrix. Distances and inner products serve every gamma, so they are kept."""
        form = kernel.form
        n = right.shape[0]
        height = ops.tile_rows(n, at_least=256)
        if self._products is None or self._products[0].name != form.name or form.gamma == 0:
            products = ops.map_tiles(lambda span: kernel.left(right[span, :]) @ right.T, n, height)
            self._products = form, products
        made_for, products = self._products
        if not keep_products or form.gamma == 0:
            self._products = None
        # RBF products carry the gamma with which they were made.
        scale = form.gamma / made_for.gamma if form.name == "rbf" and form.gamma else 1.0
        values = full(right, (n, n), 0.0, right.dtype) if keep_products else products

        def fill(span: slice) -> None:
            values[span, :] = ops.kernel_values(products[span, :] * scale, kernel.function)

        list(ops.parallel_map(fill, ops.spans(n, height)))
        return values


def _sparse_gram(gram: SparseGram, n_problems: int, n_matrices: float) -> Gram:
    """The values of sparse rows are dear, so they are kept wherever float32 can hold them."""
    dtype = ops.current_job().product_dtype
    if gram.is_linear or not 1 / FLOAT32_RANGE < gram.max_value < FLOAT32_RANGE:
        return gram
    if n_problems == 1:  # several would share a cache between threads, and its state would vary
        return CachedGram(gram, dtype, int(n_matrices * gram.factor.shape[0]))
    if n_matrices < 1:
        return gram
    return StoredGram(gram.whole(dtype), dtype, gram.max_value, gram)
