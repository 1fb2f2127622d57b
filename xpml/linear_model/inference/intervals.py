"""Confidence and prediction intervals for new rows."""

from collections.abc import Callable
from dataclasses import dataclass

from xpml import ops
from xpml.backend import Array, ArrayLike, Backend, astype, backend_of
from xpml.core.validation import Table, read_weights
from xpml.linear_model.solution import Solution


@dataclass(frozen=True)
class Intervals:
    """What the intervals need of a fit, on the backend that made it."""

    solution: Solution
    covariance: Array  # of the effects
    quantile: float  # of Student's t: the half-width in standard errors
    read_query: Callable[[ArrayLike], Table]  # checks new rows against those that fit saw

    @property
    def backend(self) -> Backend:
        """Where the fit ran."""
        return backend_of(self.covariance)

    def bounds(self, X: ArrayLike, error_variance: float, sample_weight: ArrayLike) -> ArrayLike:
        """(rows, 2). With an `error_variance` of 0 they bound the mean of y, and else one new y."""
        backend = self.backend
        xp = backend.xp
        with ops.job(backend):
            table = self.read_query(X)
            weights = read_weights(sample_weight, table.values.shape[0])
            rows = ops.as_dense(table.dense().load(backend))
            whitened = self.solution.whiten(rows)
            variance = xp.maximum(xp.sum((whitened @ self.covariance) * whitened, axis=1), 0.0)
            if weights is None:
                variance += error_variance
            else:
                variance += backend.asarray(error_variance / weights)
            middle = self.solution.predict(rows)[:, 0]
            half_width = self.quantile * xp.sqrt(variance)
            bounds = xp.stack([middle - half_width, middle + half_width], axis=1)
            return table.input_device.asarray(astype(bounds, rows.dtype))
