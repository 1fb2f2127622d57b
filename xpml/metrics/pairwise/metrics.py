"""Most metrics are a Minkowski distance between rows that have first been mapped."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from xpml import ops
from xpml.backend import CSR, Array, Matrix, as_float64, namespace
from xpml.core.data.blocks import Block
from xpml.core.data.sources import open_rows
from xpml.core.validation import Table

POLE = 1.5708  # pi / 2, with room for its rounding


@dataclass(frozen=True, eq=False)
class Metric:
    """distance(x, y) = finish(|prepare(x) - prepare(y)|_p). By itself, the plain p-norm."""

    name: str
    p: float = 2.0
    options: Mapping[str, Any] = field(default_factory=dict)  # the user's others, on the host
    is_norm: ClassVar[bool] = True  # if not, there is only `between`
    maps_rows: ClassVar[bool] = False  # whether `prepare` makes a copy
    entry_bytes: ClassVar[int] = 24  # that a search takes at most, for each entry of X

    @property
    def is_euclidean(self) -> bool:
        """Whether it is the plain Euclidean distance."""
        return type(self) is Metric and self.p == 2 and self.name != "precomputed"

    def fitted(self, table: Table) -> "Metric":
        """With any missing options estimated from these rows."""
        return self

    def on(self, X: Matrix) -> "Metric":
        """The same distances, with a `prepare` that suits those to the rows of X."""
        return self

    def prepare(self, X: Matrix) -> Any:
        """The rows between which the p-norm is taken."""
        return X

    def finish(self, norms: Any) -> Any:
        """From p-norms to distances; never decreasing."""
        return norms

    def reach(self, distances: Any) -> Any:
        """The inverse of `finish`."""
        return distances

    def between(self, A: Matrix, B: Matrix) -> Array:
        """All distances between prepared rows, in float64, for a metric that is no norm."""
        raise NotImplementedError


EUCLIDEAN = Metric("euclidean")


class Squared(Metric):
    """The square of the Euclidean distance."""

    def finish(self, norms: Any) -> Any:
        return norms * norms

    def reach(self, distances: Any) -> Any:
        return distances**0.5


class Cosine(Metric):
    """1 - cosine, from the distance between unit rows, which does not cancel."""

    maps_rows = True

    def prepare(self, X: Matrix) -> Any:
        return ops.map_row_tiles(_directions, X)

    def finish(self, norms: Any) -> Any:
        return norms * norms / 2

    def reach(self, distances: Any) -> Any:
        return (2 * distances) ** 0.5


class Correlation(Cosine):
    """The same for centred rows."""

    def prepare(self, X: Matrix) -> Any:
        dense = ops.as_dense(X, 'for metric="correlation", which centres each row, the sparse X')
        return ops.map_row_tiles(lambda rows: _directions(_centred(rows)), dense)


class Haversine(Metric):
    """The angle between two points of a sphere, from the chord between them."""

    maps_rows = True

    def fitted(self, table: Table) -> Metric:
        if (d := table.values.shape[1]) != 2:
            raise ValueError(
                f'metric="haversine" takes 2 columns, latitude and longitude in radians, not {d}'
            )
        check_latitudes(table)
        return self

    def prepare(self, X: Matrix) -> Any:
        xp, angles = namespace(X), as_float64(ops.as_dense(X))
        north, east = angles[:, 0], angles[:, 1]
        ring = xp.cos(north)
        return xp.stack([ring * xp.cos(east), ring * xp.sin(east), xp.sin(north)], axis=1)

    def finish(self, norms: Any) -> Any:
        return 2 * namespace(norms).asin(namespace(norms).minimum(norms / 2, 1.0))

    def reach(self, distances: Any) -> Any:
        return 2 * namespace(distances).sin(namespace(distances).minimum(distances, math.pi) / 2)


def check_latitudes(table: Table) -> None:
    """Refuse a first column that cannot be latitudes in radians."""

    def largest(block: Block) -> float:
        xp = namespace(block.X)
        return float(xp.max(xp.abs(block.X[:, 0]))) if block.X.shape[0] else 0.0

    if (found := open_rows(table).densely().reduce(largest, max)) > POLE:
        raise ValueError(
            f'metric="haversine" takes latitude and longitude in radians, but a latitude is '
            f"{found:.6g}, beyond pi / 2; convert degrees with np.radians"
        )


def unit_rows(X: Array) -> Array:
    """Each row over its length; a zero row stays zero."""
    xp = namespace(X)
    largest = xp.max(xp.abs(X), axis=1, keepdims=True)
    X = X / xp.where(largest > 0, largest, 1.0)  # squares then neither overflow nor vanish
    return X / xp.maximum(xp.sqrt(xp.sum(X * X, axis=1, keepdims=True)), 1.0)


def _centred(X: Array) -> Array:
    X = as_float64(X) - as_float64(X[:, :1])  # so that a constant row becomes exactly zero
    return X - namespace(X).mean(X, axis=1, keepdims=True)


def _directions(X: Matrix) -> Matrix:
    """Unit rows. Zero rows point along an axis of their own, at distance 1 from all others."""
    xp = namespace(X)
    if isinstance(X, CSR):
        lengths = ops.row_lengths(X)
        rows = ops.join_columns(ops.divide_rows(X, lengths), as_float64(lengths == 0)[:, None])
        return ops.without_zeros(rows)
    X = as_float64(X)
    return xp.concat([unit_rows(X), as_float64(xp.all(X == 0, axis=1, keepdims=True))], axis=1)
