"""A kernel as a function of one matrix product of suitably embedded rows."""

import math
from typing import Any

import numpy as np

from xpml import ops
from xpml.backend import CSR, Array, DType, Matrix, astype, namespace, to_numpy, upload
from xpml.core.data.shift_scale import central_row

IDLE_SHARE = 0.05  # constant columns are left out of the products once they are this common
# With a row this many squared kernel widths from the centre, a product would cancel too many
# digits even in float64, and the RBF kernel is taken from plain differences.
FAR = 1e6


class Embedding:
    """k(x, y) = function(left(x) . right(y)), for any x and any row y of the X it was made for.

    The linear kernel is taken about a central row. Multipliers sum to zero, so that changes
    only the intercept, and an offset in the data then costs no digits.
    """

    def __init__(self, X: Matrix, form: ops.KernelForm) -> None:
        self.form, self.is_sparse, d = form, isinstance(X, CSR), X.shape[1]
        self.shift = central_row(X) if form.name in ("rbf", "linear") else ops.zero_row(X)
        self.longest, used = _survey(X, self.shift)
        self.columns = None
        too_far = form.name == "rbf" and not form.gamma * self.longest < FAR
        self.by_differences = too_far or form.name in ops.OF_DISTANCES
        if not self.by_differences and 0 < len(used) < (1 - IDLE_SHARE) * d:
            self.columns = upload(X, np.append(used, [d, d + 1]) if form.name == "rbf" else used)

    def right(self, X: Matrix, dtype: DType) -> Any:
        """Rows for the right side of the product."""
        if self.by_differences:
            return astype(X, dtype)

        def tile(rows: Matrix) -> Matrix:
            if self.form.name == "rbf":  # a row far enough to be clamped has kernel values of 0
                scale = math.sqrt(self.form.gamma)
                rows = ops.augment(rows, self.shift, scale, dtype, limit=ops.CLAMP)
            else:
                rows = astype(ops.minus(rows, self.shift), dtype)
            return rows if self.columns is None else namespace(X).take(rows, self.columns, axis=1)

        return ops.map_row_tiles(tile, X)

    def left(self, right: Matrix) -> Any:
        """The same rows for the left side."""
        return (
            ops.left_factor(right) if self.form.name == "rbf" and not self.by_differences else right
        )

    @property
    def function(self) -> ops.KernelForm:
        """What turns the products into kernel values."""
        if self.form.name != "rbf":
            return self.form
        if self.by_differences:
            return self.form._replace(name=ops.DIFFERENCES)
        return self.form._replace(gamma=1.0)

    @property
    def size(self) -> float:
        """A bound on the kernel's values."""
        name, gamma, coef0, degree = self.form
        if name == "poly":
            return float(np.float64(gamma * self.longest + abs(coef0)) ** degree) or 1.0
        return (self.longest or 1.0) if name == "linear" else 1.0

    def error(self, dtype: DType) -> float:
        """How far rounding in `dtype` typically moves the worst kernel value."""
        name, gamma, _, degree = self.form
        limits = namespace(self.shift).finfo(dtype)
        if limits.bits < 64 and (self.by_differences or self.is_sparse):
            return math.inf  # these are taken only in float64
        if self.by_differences:
            return float(limits.eps)
        reach = math.sqrt(float(limits.max))
        if not all(1 / reach < (value or 1) < reach for value in (self.size, self.longest)):
            return math.inf
        growth = {"linear": 1.0, "poly": 1.0 + degree}.get(name, 1 + gamma * self.longest)
        return float(limits.eps) * self.size * growth


def _survey(X: Matrix, shift: Matrix) -> tuple[float, np.ndarray]:
    """The largest squared distance from the shift; and of dense rows, the columns that vary."""
    xp = namespace(X)
    if isinstance(X, CSR):
        return float(xp.max(ops.squared_norms(ops.minus(X, shift)))), np.arange(0)

    def tile(span: slice) -> tuple[Array, Array]:
        z = ops.minus(X[span, :], shift)
        return ops.down_columns(xp.any, z != 0), xp.max(xp.sum(z * z, axis=1))

    parts = ops.spans(X.shape[0], ops.tile_rows(X.shape[1]))
    varied, longest = map(xp.stack, zip(*ops.parallel_map(tile, parts), strict=True))
    return float(xp.max(longest)), np.flatnonzero(to_numpy(xp.any(varied, axis=0)))
