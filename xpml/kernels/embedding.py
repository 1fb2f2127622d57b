"""A kernel as a function of one matrix product of suitably embedded rows."""

import math

import numpy as np

from xpml import ops
from xpml.backend import Array, DType, as_float64, astype, full, namespace, to_numpy, upload
from xpml.distance.coordinates import sample_median

IDLE_SHARE = 0.05  # constant columns are left out of the products once they are this common
# With a row this many squared kernel widths from the centre, a product would cancel too many
# digits even in float64, and the RBF kernel is taken from plain differences.
FAR = 1e6


class Embedding:
    """k(x, y) = function(left(x) . right(y)), for any x and any row y of the X it was made for.

    The linear kernel is taken about a central row. Multipliers sum to zero, so that changes
    only the intercept, and an offset in the data then costs no digits.
    """

    def __init__(self, X: Array, form: ops.KernelForm) -> None:
        xp, (n, d) = namespace(X), X.shape
        self.form = form
        self.shift = sample_median(X) if form.name in ("rbf", "linear") else full(X, d, 0.0)
        parts = ops.spans(n, ops.tile_rows(d))

        def survey(span: slice) -> tuple[Array, Array]:
            z = as_float64(X[span, :]) - self.shift
            return ops.down_columns(xp.any, z != 0), xp.max(xp.sum(z * z, axis=1))

        varied, longest = map(xp.stack, zip(*ops.parallel_map(survey, parts), strict=True))
        self.longest = float(xp.max(longest))  # squared
        used = np.flatnonzero(to_numpy(xp.any(varied, axis=0)))
        self.columns = None
        self.by_differences = form.name == "rbf" and not form.gamma * self.longest < FAR
        if not self.by_differences and 0 < len(used) < (1 - IDLE_SHARE) * d:
            self.columns = upload(X, np.append(used, [d, d + 1]) if form.name == "rbf" else used)

    def right(self, X: Array, dtype: DType) -> Array:
        """Rows for the right side of the product."""
        if self.by_differences:
            return astype(X, dtype)

        def tile(span: slice) -> Array:
            if self.form.name == "rbf":  # a row far enough to be clamped has kernel values of 0
                rows = ops.augment(
                    X[span, :], self.shift, math.sqrt(self.form.gamma), dtype, limit=ops.CLAMP
                )
            else:
                rows = astype(as_float64(X[span, :]) - self.shift, dtype)
            return rows if self.columns is None else namespace(X).take(rows, self.columns, axis=1)

        return ops.map_tiles(tile, X.shape[0], ops.tile_rows(X.shape[1]))

    def left(self, right: Array) -> Array:
        """The same rows for the left side."""
        return (
            ops.left_factor(right) if self.form.name == "rbf" and not self.by_differences else right
        )

    @property
    def function(self) -> ops.KernelForm:
        """What turns the products into kernel values."""
        if self.by_differences:
            return self.form._replace(name=ops.DIFFERENCES)
        return self.form._replace(gamma=1.0) if self.form.name == "rbf" else self.form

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
        if self.by_differences:
            return float(limits.eps) if limits.bits == 64 else math.inf
        reach = math.sqrt(float(limits.max))
        if not all(1 / reach < (value or 1) < reach for value in (self.size, self.longest)):
            return math.inf
        growth = {"linear": 1.0, "poly": 1.0 + degree}.get(name, 1 + gamma * self.longest)
        return float(limits.eps) * self.size * growth
