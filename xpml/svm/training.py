"""The kernel side of a fit: one set of rows, whose kernel work several fits may share."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from xpml import ops
from xpml.backend import CSR, Array, Backend, full, require_memory
from xpml.core.data.duplicates import first_equal
from xpml.metrics.pairwise.kernels.embedding import Embedding
from xpml.metrics.pairwise.kernels.forms import OVERFLOW, call_kernel
from xpml.svm.dual.gram import ComputedGram, Gram, StoredGram
from xpml.svm.dual.sparse_gram import CachedGram, SparseGram
from xpml.svm.primal import Primal
from xpml.svm.problems import Problem

STORE_COLUMNS = 128  # with fewer, a value is computed anew as quickly as it is fetched
STORE_USES = 3  # one problem alone needs only a part of the matrix
FLOAT32_RANGE = 1e18  # of a kernel that is stored in float32
COARSEST = 1e-2  # as a share of the kernel's size; float32 that is coarser leads nowhere


class TrainingRows:
    """Gives the kernel matrix of X for one kernel after another."""

    def __init__(self, X: Any, input_device: Backend) -> None:
        self.X, self.input_device = X, input_device
        first = first_equal(X)
        self.first = None if np.array_equal(first, np.arange(len(first))) else first
        self._products: tuple[ops.KernelForm, Array] | None = None

    def gram(
        self, form: ops.KernelForm, kernel: Any, problems: Sequence[Problem], cache_size: float
    ) -> Gram:
        """The matrix for all these problems.

        It is stored if that repays and it fits `cache_size` megabytes.
        """
        X, job = self.X, ops.current_job()
        (n, d), xp = X.shape, job.backend.xp
        if form.name == "precomputed":
            return StoredGram.given(X)
        if form.name == "callable":
            remedy = "use a named kernel, which needs no matrix"
            require_memory(job.backend, 8 * n * n, f"a {n:,} x {n:,} kernel matrix", remedy)
            return StoredGram.given(call_kernel(kernel, X, X, self.input_device))
        if form.name == "linear" and not len(problems[0].down):
            form = ops.KernelForm("poly")  # one class needs the true origin, which "linear" moves
        embedding = Embedding(X, form)
        if math.isinf(embedding.error(xp.float64)):
            raise ValueError(OVERFLOW)
        room = cache_size * 2**20 / (4 * n * n)  # for so many matrices of float32
        if isinstance(X, CSR):
            return _of_sparse_rows(SparseGram(X, embedding), len(problems), room)
        if embedding.error(job.product_dtype) > COARSEST * embedding.size:
            return ComputedGram(X, embedding, xp.float64)
        computed = ComputedGram(X, embedding, job.product_dtype)
        uses = sum((len(p.up) + len(p.down)) ** 2 for p in problems) / n**2  # of each value
        if computed.embedded is None or d < STORE_COLUMNS or uses < STORE_USES or room < 1:
            return computed
        return StoredGram(
            self._values(computed, room >= 2), computed.dtype, computed.max_value, computed
        )

    def primal(
        self, form: ops.KernelForm, gram: Gram, problems: Sequence[Problem]
    ) -> Primal | None:
        """The other way to solve these problems, if there is one."""
        return (
            Primal(self.X, gram.max_value)
            if form.name == "linear" and len(problems[0].down)
            else None
        )

    def _values(self, computed: ComputedGram, keep_products: bool) -> Array:
        """All kernel values. Distances and inner products serve every gamma, so they are kept."""
        embedding, rows = computed.embedding, computed.embedded
        assert rows is not None
        form, n = embedding.form, rows.shape[0]
        height = ops.tile_rows(n, at_least=256)
        if self._products is None or self._products[0].name != form.name or form.gamma == 0:
            products = ops.map_tiles(lambda s: embedding.left(rows[s, :]) @ rows.T, n, height)
            self._products = form, products
        first, products = self._products
        if not keep_products or form.gamma == 0:
            self._products = None
        # RBF products carry the gamma with which they were made.
        factor = form.gamma / first.gamma if form.name == "rbf" and form.gamma else 1.0
        values = full(rows, (n, n), 0.0, rows.dtype) if keep_products else products

        def fill(span: slice) -> None:
            values[span, :] = ops.kernel_values(products[span, :] * factor, embedding.function)

        list(ops.parallel_map(fill, ops.spans(n, height)))
        return values


def _of_sparse_rows(gram: SparseGram, problems: int, room: float) -> Gram:
    """Their values are dear, so they are kept in float32 wherever that can hold them."""
    dtype, n = ops.current_job().product_dtype, gram.rows.shape[0]
    if gram.is_linear or not 1 / FLOAT32_RANGE < gram.max_value < FLOAT32_RANGE:
        return gram
    if problems == 1:  # several would share a cache between threads, and its state would vary
        return CachedGram(gram, dtype, int(room * n))
    return StoredGram(gram.whole(dtype), dtype, gram.max_value, gram) if room >= 1 else gram
