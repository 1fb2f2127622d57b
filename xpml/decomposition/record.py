"""The fitted state of PCA, and the projection that it defines."""

import functools
import math
from dataclasses import dataclass
from typing import Annotated, ClassVar

from xpml import ops
from xpml.backend import CSR, Array, DType, Matrix, as_float64, astype, namespace
from xpml.core.fields import Size, d, float64, real
from xpml.core.fitted import Fitted, Rules
from xpml.core.remainders import valid_remainder
from xpml.core.validation import float_type
from xpml.decomposition import old_formats
from xpml.decomposition.corrections import is_only_rounding
from xpml.decomposition.public_form import add_rows
from xpml.linalg.linear_functions import DenseWeights, SparseWeights

k = Size("k")  # components


@dataclass(frozen=True, kw_only=True, eq=False)
class PCAFit(Fitted):
    """A row's scores are components_ (x - mean_), which is evaluated about `origin`."""

    upgrades: ClassVar = {2: old_formats.from_version_1}

    components_: Annotated[Matrix, real(k, d)]
    mean_: Annotated[Matrix, real(d)]  # in CSR form it is one row
    explained_variance_ratio_: Annotated[Array, real(k)]
    noise_variance_: float
    n_samples_: int
    variances: Annotated[Array, float64(k)]
    scales: Annotated[Array, float64(k)]  # that divide the scores; 0 for a direction without any
    origin: Annotated[Matrix, float64(1, d)]  # a central row; CSR after a sparse fit
    components_correction: Annotated[Array | None, float64(k, d)] = None  # see `corrections`
    mean_remainder: Annotated[Matrix | None, float64(d)] = None  # what rounding took from mean_

    def rules(self) -> Rules:
        has_sparse_components = isinstance(self.components_, CSR)
        has_sparse_mean = isinstance(self.mean_, CSR)
        return {
            "noise_variance_ is finite and at least 0": 0 <= self.noise_variance_ < math.inf,
            "only a sparse fit has sparse fields": (
                isinstance(self.origin, CSR) or not (has_sparse_components or has_sparse_mean)
            ),
            "mean_remainder is of the kind of mean_": (
                self.mean_remainder is None
                or isinstance(self.mean_remainder, CSR) == has_sparse_mean
            ),
            "sparse components_ have no correction": (
                self.components_correction is None or not has_sparse_components
            ),
            "components_correction only undoes rounding": is_only_rounding(
                self.components_correction
            ),
        }

    @property
    def n_components_(self) -> int:
        """How many directions were kept."""
        return int(self.variances.shape[0])

    @property
    def explained_variance_(self) -> Array:
        """The variances in the model's precision."""
        return astype(self.variances, self.dtype)

    @property
    def singular_values_(self) -> Array:
        """The centred rows' length along each component."""
        squares = self.variances * max(self.n_samples_ - 1, 1)
        return astype(namespace(squares).sqrt(squares), self.dtype)

    @property
    def dtype(self) -> DType:
        """The model's precision on the working backend."""
        return float_type(self.components_, ops.current_job().backend)

    def dense(self, name: str) -> Array:
        rows = super().dense(name)
        return rows[0, :] if name == "mean_" else rows

    def directions(self) -> Matrix:
        """(k, d) in float64 on the working backend: ``components_`` as they are now."""
        components: Matrix = ops.current_job().backend.place(self.components_)
        if self.components_correction is None:
            return as_float64(components)
        return ops.as_dense(components) * self.components_correction

    def mean_about_origin(self) -> Matrix:
        """(1, d) in float64 on the working backend: ``mean_`` as it is now, less the origin."""
        mean = ops.as_row(ops.current_job().backend.place(self.mean_))
        remainder = None if self.mean_remainder is None else ops.as_row(self.mean_remainder)
        return _about_origin(mean, remainder, self.origin)

    def scores(self, X: Matrix, dtype: DType, divisors: Array | None = None) -> Array:
        """(rows, k): the coordinates of X along the components, over the `divisors`."""
        weights, mean_scores = self._projection()
        times_components = weights.product_for(X)

        def tile(span: slice) -> Array:
            scores = times_components(ops.minus(X[span, :], self.origin)) - mean_scores
            return astype(scores if divisors is None else scores / divisors, dtype)

        height = ops.tile_rows(max(ops.row_size(X), self.n_components_), at_least=16)
        return ops.map_tiles(tile, X.shape[0], height)

    def _projection(self) -> tuple[DenseWeights | SparseWeights, Array]:
        """The components as a factor, and their products (1, k) with the mean about the origin."""
        if not isinstance(self.components_, CSR):
            directions = ops.as_dense(self.directions())
            return DenseWeights(directions), ops.as_dense(self.mean_about_origin()) @ directions.T

        # Only the columns that the components use are read, so that the width costs nothing.
        weights = self._sparse_weights
        mean = _in_columns(ops.current_job().backend.place(self.mean_), weights.used)
        origin = _in_columns(self.origin, weights.used)
        remainder = None
        if self.mean_remainder is not None:
            remainder = _in_columns(self.mean_remainder, weights.used)
        return weights, ops.as_dense(_about_origin(mean, remainder, origin)) @ weights.transposed

    @functools.cached_property
    def _sparse_weights(self) -> SparseWeights:
        """Users cannot reach a CSR matrix, so what derives from it may be kept."""
        return SparseWeights(ops.as_sparse(self.components_))


def _about_origin(mean: Matrix, remainder: Matrix | None, origin: Matrix) -> Matrix:
    """mean - origin + remainder, for single rows. In that order the remainder is not lost."""
    difference = ops.minus(mean, origin)
    if remainder is None:
        return difference
    if isinstance(mean, CSR):  # which cannot have been edited in place
        return add_rows(difference, remainder)
    return ops.as_dense(difference) + valid_remainder(mean, ops.as_dense(remainder))


def _in_columns(row: Matrix, columns: Array) -> Array:
    """Some entries of a vector or a sparse row, as one dense row."""
    if isinstance(row, CSR):
        return ops.as_dense(ops.take_columns(row, columns))
    return namespace(row).take(ops.as_row(row), columns, axis=1)
