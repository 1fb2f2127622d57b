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
    mean_remainder: Annotated[Matrix | None, float64(1, d)] = None  # what rounding took from mean_

    def rules(self) -> Rules:
        is_sparse = isinstance(self.components_, CSR)
        is_sparse_fit = isinstance(self.origin, CSR)
        remainder = self.origin if self.mean_remainder is None else self.mean_remainder
        correction = self.components_correction
        return {
            "noise_variance_ is finite and at least 0": 0 <= self.noise_variance_ < math.inf,
            "mean_ is sparse if components_ is": isinstance(self.mean_, CSR) == is_sparse,
            "sparse components_ have a sparse origin": is_sparse_fit or not is_sparse,
            "mean_remainder is sparse if origin is": isinstance(remainder, CSR) == is_sparse_fit,
            "sparse components_ have no correction": correction is None or not is_sparse,
            "components_correction only undoes rounding": is_only_rounding(correction),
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

    def public(self, name: str) -> Array:
        rows = super().public(name)
        return rows[0, :] if name == "mean_" else rows

    def directions(self) -> Matrix:
        """(k, d) in float64 on the working backend: ``components_`` as they are now."""
        components: Matrix = ops.current_job().backend.place(self.components_)
        if self.components_correction is None:
            return as_float64(components)
        return ops.as_dense(components) * self.components_correction

    def mean_about_origin(self) -> Matrix:
        """(1, d) in float64 on the working backend: ``mean_`` as it is now, less the origin."""
        mean: Matrix = ops.current_job().backend.place(self.mean_)
        remainder = self.mean_remainder
        # The origin goes first, since the remainder is too small to add to the whole mean.
        if isinstance(mean, CSR):  # which cannot have been edited in place
            difference = ops.minus(mean, self.origin)
            return difference if remainder is None else add_rows(difference, remainder)

        xp = namespace(mean)
        if not isinstance(self.origin, CSR):
            about_origin = as_float64(mean) - self.origin
            if remainder is None:
                return about_origin
            return about_origin + valid_remainder(mean, ops.as_dense(remainder))

        result = xp.astype(mean, xp.float64, copy=True)
        _add_to(result, self.origin.indices, -self.origin.data)
        if isinstance(remainder, CSR):
            columns = remainder.indices
            _add_to(result, columns, valid_remainder(xp.take(mean, columns), remainder.data))
        return result[None, :]

    def scores(self, X: Matrix, dtype: DType, divisors: Array | None = None) -> Array:
        """(rows, k): the coordinates of X along the components, over the `divisors`."""
        weights, mean_scores = self._projection()
        if not isinstance(X, CSR) and not isinstance(self.origin, CSR):
            W = weights.whole().T
            level = -mean_scores[0, :]
            if divisors is not None:
                W = W / divisors
                level = level / divisors
            is_narrow = dtype == namespace(X).float32
            return ops.shifted_times(X, self.origin[0, :], W, level, is_narrow)

        times_components = weights.product_for(X)

        def tile(span: slice) -> Array:
            scores = times_components(ops.minus(X[span, :], self.origin)) - mean_scores
            return astype(scores if divisors is None else scores / divisors, dtype)

        height = ops.tile_rows(max(ops.row_size(X), self.n_components_), at_least=16)
        return ops.map_tiles(tile, X.shape[0], height)

    def _projection(self) -> tuple[DenseWeights | SparseWeights, Array]:
        """The components as a factor, and their products (1, k) with the mean about the origin."""
        if isinstance(self.components_, CSR):
            return self._sparse_projection
        directions = ops.as_dense(self.directions())
        return DenseWeights(directions), ops.as_dense(self.mean_about_origin()) @ directions.T

    @functools.cached_property
    def _sparse_projection(self) -> tuple[SparseWeights, Array]:
        """Users cannot edit a CSR matrix in place, so what derives from it may be kept."""
        weights = SparseWeights(ops.as_sparse(self.components_))
        mean = self.mean_about_origin()
        return weights, weights.product_for(mean)(mean)


def _add_to(vector: Array, places: Array, values: Array) -> None:
    ops.put(vector, places, namespace(vector).take(vector, places) + values)
