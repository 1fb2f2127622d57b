"""Metrics that give columns their own units: a p-norm after a linear map."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from xpml import ops
from xpml.backend import CSR, Array, Matrix, as_float64, namespace, to_numpy, upload
from xpml.core.data.moments import column_moments, scatter_matrix
from xpml.core.data.shift_scale import central_row
from xpml.core.data.sources import open_rows
from xpml.core.validation import Table, as_numbers, check_finite
from xpml.metrics.pairwise.metrics import Metric

SINGULAR = 1e-12  # an eigenvalue of a matrix with unit diagonal that rounding alone could give


@dataclass(frozen=True, eq=False)
class Weighted(Metric):
    """(sum of w |x - y|^p)^(1/p). Rows are mapped about a central one, so offsets cost nothing."""

    origin: Any = None
    factors: Any = None
    maps_rows = True

    def _option(self, name: str, *shape: int) -> np.ndarray:
        values: np.ndarray = to_numpy(as_numbers(self.options[name], name)).astype(np.float64)
        if values.shape != shape:
            raise ValueError(f"the metric's {name} has shape {values.shape}; X calls for {shape}")
        check_finite(values, name)
        return values

    def _factors(self, d: int) -> np.ndarray:
        if (weights := self._option("w", d)).min() < 0:
            raise ValueError(f"the metric's w includes {weights.min()}; use weights of at least 0")
        return np.where(weights > 0, weights ** (1 / self.p), 0.0)

    def fitted(self, table: Table) -> Metric:
        self._factors(table.values.shape[1])
        return replace(self, options={k: np.array(to_numpy(v)) for k, v in self.options.items()})

    def on(self, X: Matrix) -> Metric:
        return replace(self, origin=central_row(X), factors=upload(X, self._factors(X.shape[1])))

    def prepare(self, X: Matrix) -> Any:
        rows = ops.minus(X, self.origin)
        if not isinstance(rows, CSR):
            return rows * self.factors
        return rows.with_data(rows.data * namespace(X).take(self.factors, rows.indices))


class Standardised(Weighted):
    """Euclidean, with each column over the root of its variance V."""

    def _factors(self, d: int) -> np.ndarray:
        if (variances := self._option("V", d)).min() <= 0:
            raise ValueError(f"the metric's V includes {variances.min()}; use variances above 0")
        return np.asarray(variances**-0.5)

    def fitted(self, table: Table) -> Metric:
        if self.options:
            return super().fitted(table)
        squares = to_numpy(column_moments(rows := open_rows(table))[1].squares)
        variances = squares / max(rows.n_rows - 1, 1)
        return replace(self, options={"V": np.where(variances > 0, variances, 1.0)})


class Mahalanobis(Weighted):
    """The root of (x - y)' VI (x - y), for an inverse covariance VI, or the inverse of V."""

    def _factors(self, d: int) -> np.ndarray:
        (name, *_) = sorted(self.options, reverse=True)
        matrix = self._option(name, d, d)
        units = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1.0))
        values, vectors = ops.decompose(
            np.linalg.eigh, (matrix + matrix.T) / 2 / units / units[:, None]
        )
        if name == "V" and values[0] < SINGULAR:
            raise ValueError(
                'metric="mahalanobis" needs a covariance V that can be inverted; drop constant and '
                "collinear columns, or give VI"
            )
        if values[0] < -1e-6:
            raise ValueError("the metric's VI is not positive semidefinite")
        roots: np.ndarray = vectors.T * np.maximum(values, 0)[:, None] ** (0.5 - (name == "V"))
        return np.asarray(roots / units if name == "V" else roots * units)

    def fitted(self, table: Table) -> Metric:
        if self.options:
            return super().fitted(table)
        scatter = to_numpy(scatter_matrix(rows := open_rows(table)).matrix)
        return replace(self, options={"V": scatter / max(rows.n_rows - 1, 1)}).fitted(table)

    def prepare(self, X: Matrix) -> Any:
        """Without BLAS, whose rounding of a row depends on the rows around it."""
        xp, (n, d) = namespace(X), X.shape

        def tile(span: slice) -> Array:
            rows = as_float64(ops.as_dense(X[span, :])) - ops.as_dense(self.origin)
            return xp.sum(rows[:, None, :] * self.factors, axis=2)

        return ops.map_tiles(tile, n, ops.tile_rows(d * d))
