"""The E step of a Gaussian mixture. All is in float64, and each row is taken about each mean.

Arrays with an entry for each component and row have the shape (k, rows).
"""

from xpml.backend import Array, contiguous, namespace
from xpml.ops.runtime.registry import primitive
from xpml.ops.runtime.tiling import map_tiles, spans, tile_rows

MAX_SQUARES = 1e300  # larger squared distances are cut to this, so that no density is NaN
# A responsibility below exp() of this counts as 0, since denormals would slow the products.
MIN_LOG_RESPONSIBILITY = -200.0
MIN_SYMMETRIC_COLUMNS = 32  # from so many on, BLAS gains by computing only one triangle
TILE_COPIES = 4  # arrays of a tile's size that are alive at once
MIN_TILE_ROWS = 256


def deviations(X: Array, means: Array) -> Array:
    """(k, d, rows): each row minus each mean."""
    return contiguous(X.T) - means[:, :, None]


def deviation_rows(k: int, d: int) -> int:
    """How many rows' `deviations` to hold at once."""
    return tile_rows(TILE_COPIES * k * d, at_least=MIN_TILE_ROWS)


def log_joint_of(squares: Array, log_constants: Array) -> Array:
    """log_constants (k, 1), less half these squared Mahalanobis distances."""
    return log_constants - namespace(squares).where(squares < MAX_SQUARES, squares, MAX_SQUARES) / 2


@primitive
def gaussian_log_joint(X: Array, means: Array, whitening: Array, log_constants: Array) -> Array:
    """`log_joint_of` the squared distances |whitening (x - mean)|^2.

    `whitening` is lower triangular: (k, d, d), or (1, d, d) if all components share it.
    """

    def squares(span: slice) -> Array:
        whitened = whitening @ deviations(X[span, :], means)
        whitened *= whitened
        return namespace(X).sum(whitened, axis=1).T

    by_row = map_tiles(squares, X.shape[0], deviation_rows(*means.shape))
    return log_joint_of(contiguous(by_row.T), log_constants)


@primitive
def posterior(log_joint: Array) -> tuple[Array, Array]:
    """Each component's responsibility for each row, and each row's log density.

    `log_joint` may be overwritten.
    """
    xp = namespace(log_joint)
    largest = xp.max(log_joint, axis=0)
    exponents = log_joint - largest
    powers = xp.exp(xp.maximum(exponents, MIN_LOG_RESPONSIBILITY))
    responsibilities = xp.where(exponents > MIN_LOG_RESPONSIBILITY, powers, 0.0)
    total = xp.sum(responsibilities, axis=0)
    responsibilities /= total
    return responsibilities, largest + xp.log(total)


@primitive
def gaussian_moments(X: Array, means: Array, weights: Array) -> tuple[Array, Array]:
    """The weighted sums of x - mean, (k, d), and of its outer products, (k, d, d).

    Each component has its own weights for the rows, and none is negative.
    """

    def of_tile(span: slice) -> tuple[Array, Array]:
        Z = deviations(X[span, :], means)
        tile_weights = weights[:, None, span]
        first = (Z @ tile_weights.mT)[:, :, 0]
        if X.shape[1] < MIN_SYMMETRIC_COLUMNS:
            return first, (Z * tile_weights) @ Z.mT
        Z *= namespace(X).sqrt(tile_weights)
        return first, Z @ Z.mT

    tiles = map(of_tile, spans(X.shape[0], deviation_rows(*means.shape)))
    first, second = next(tiles)
    for tile_first, tile_second in tiles:
        first += tile_first
        second += tile_second
    return first, second
