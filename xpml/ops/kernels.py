"""Kernel values between two sets of rows, and their products with coefficients.

The rows are the two factors of a `FactoredKernel`: arrays (batch, rows, width), or CSR matrices,
which count as a batch of one.
"""

from typing import NamedTuple, cast

from xpml.backend import CSR, Array, Matrix, as_float64, contiguous, full, namespace
from xpml.ops.distances import minkowski_tile
from xpml.ops.runtime.jobs import tuning
from xpml.ops.runtime.registry import primitive
from xpml.ops.runtime.threads import stop_if_cancelled
from xpml.ops.runtime.tiling import map_tiles, spans, tile_rows
from xpml.ops.sparse.products import sparse_products

# exp(-60) is 1e-26: nothing beside 1, yet far enough from the denormals, which slow products.
MIN_EXPONENT = -60.0
FEW_COLUMNS = 128  # on fewer columns, BLAS is up to three times slower if a factor is transposed
RBF_OF_DIFFERENCES = "rbf of plain rows"
# The forms that take no product: exp(-gamma |x - y|_p ** power), with their p and power.
OF_DISTANCES = {RBF_OF_DIFFERENCES: (2.0, 2), "exponential": (2.0, 1), "laplacian": (1.0, 1)}


class KernelForm(NamedTuple):
    """The function of one number that makes a kernel; any other `name` is the identity."""

    name: str  # "rbf" takes squared distances; "poly" and "sigmoid" take inner products
    gamma: float = 1.0
    coef0: float = 0.0
    degree: int = 1


def batch_of_one(X: Matrix) -> Matrix:
    """Rows as `kernel_tile` and `kernel_times` take them."""
    return X if isinstance(X, CSR) else X[None, ...]


@primitive
def kernel_tile(A: Matrix, B: Matrix, form: KernelForm) -> Array:
    """All values form(a . b) for rows A (batch, m, w) and B (batch, c, w): (batch, m, c)."""
    return kernel_values(*_products(cast(Array, A), _transposed(cast(Array, B)), form))


@kernel_tile.for_sparse
def _sparse_tile(A: CSR, B: CSR, form: KernelForm) -> Array:
    def tile(span: slice) -> Array:
        return kernel_values(*_sparse_products(A[span, :], B, form))

    return map_tiles(tile, A.shape[0], _sparse_height(B.shape[0]))[None, ...]


@primitive
def kernel_times(A: Matrix, B: Matrix, weights: Array, form: KernelForm) -> Array:
    """`kernel_tile` times weights (batch, c, t) of the same type: (batch, m, t) in float64."""
    assert not isinstance(A, CSR)
    assert not isinstance(B, CSR)
    batch, m, _ = A.shape
    total = full(A, (batch, m, weights.shape[2]), 0.0)
    for columns in spans(B.shape[1], tuning().kernel_columns):
        right = _transposed(B[:, columns, :])
        for rows in spans(m, tile_rows(batch * right.shape[2], at_least=64)):
            stop_if_cancelled()
            products, function = _products(A[:, rows, :], right, form)
            total[:, rows, :] += kernel_sums(products, weights[:, columns, :], function)
    return total


@kernel_times.for_sparse
def _sparse_times(A: CSR, B: CSR, weights: Array, form: KernelForm) -> Array:
    n_sums = weights.shape[2]
    if B.shape[0] == 0:
        return full(A, (1, A.shape[0], n_sums), 0.0)
    width = min(B.shape[0], tuning().kernel_columns)

    def tile(span: slice) -> Array:
        rows = A[span, :]
        total = full(A, (1, rows.shape[0], n_sums), 0.0)
        for columns in spans(B.shape[0], width):
            stop_if_cancelled()
            products, function = _sparse_products(rows, B[columns, :], form)
            total += kernel_sums(products[None, ...], weights[:, columns, :], function)
        return total[0, ...]

    return map_tiles(tile, A.shape[0], _sparse_height(width))[None, ...]


def _transposed(B: Array) -> Array:
    return contiguous(B.mT) if B.shape[2] < FEW_COLUMNS else B.mT


def _products(A: Array, right: Array, form: KernelForm) -> tuple[Array, KernelForm]:
    """What the kernel is a function of, and that function. `right` is B, transposed."""
    if form.name not in OF_DISTANCES:
        return A @ right, form
    p, power = OF_DISTANCES[form.name]
    distances = [minkowski_tile(A[b, ...], right[b, ...].T, p) for b in range(A.shape[0])]
    return _power(namespace(A).stack(distances), power), form._replace(name="rbf")


def _sparse_height(width: int) -> int:
    """Tiles are tall, since each has to transpose the other side's entries."""
    return tile_rows(width // 2, at_least=256)


def _sparse_products(A: CSR, B: CSR, form: KernelForm) -> tuple[Array, KernelForm]:
    if form.name not in OF_DISTANCES:
        return sparse_products(A, B), form
    p, power = OF_DISTANCES[form.name]
    return _power(minkowski_tile(A, B, p), power), form._replace(name="rbf")


@primitive
def kernel_values(products: Array, form: KernelForm) -> Array:
    """Apply the kernel's function to each entry. `products` may be overwritten."""
    xp = namespace(products)
    if form.name == "rbf":
        return xp.exp(xp.maximum(xp.minimum(products * -form.gamma, 0.0), MIN_EXPONENT))
    if form.name == "sigmoid":
        return xp.tanh(products * form.gamma + form.coef0)
    if form.name == "poly":
        return _power(products * form.gamma + form.coef0, form.degree)
    return products


@primitive
def kernel_sums(products: Array, weights: Array, form: KernelForm) -> Array:
    """`kernel_values` of products (batch, m, c) times weights (batch, c, t), as float64."""
    return as_float64(kernel_values(products, form) @ weights)


def _power(base: Array, degree: int) -> Array:
    """By squaring, which is many times quicker than ``pow``."""
    if degree == 0:
        return namespace(base).ones_like(base)
    if degree == 1:
        return base
    even_part = _power(base * base, degree // 2)
    return even_part * base if degree % 2 else even_part
