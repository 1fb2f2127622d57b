"""Features whose inner products approximate a kernel (Williams and Seeger, 2001)."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Self

import numpy as np

from xpml import ops
from xpml.backend import (
    CSR,
    Array,
    ArrayLike,
    Backend,
    Matrix,
    arange,
    as_float64,
    astype,
    identity,
    namespace,
    to_numpy,
    upload,
)
from xpml.cluster.kmeans.estimator import Quantiser
from xpml.core.attributes import Attribute, Editable, dense_if_affordable, read_edit
from xpml.core.data.blocks import Rows
from xpml.core.data.frames import check_same_columns
from xpml.core.data.sources import open_rows
from xpml.core.fields import Size, d, float64, int64, real, statistic
from xpml.core.fitted import Fields, Fitted, Rules
from xpml.core.parameters import (
    check_choice,
    check_flag,
    check_integer,
    check_number,
    random_generator,
    refuse_option,
)
from xpml.core.remainders import rounded, with_remainder
from xpml.core.transformer import Transformer
from xpml.core.validation import Table, float_type, read_table
from xpml.exceptions import warn
from xpml.metrics.pairwise.kernels.columns import kernel_columns
from xpml.metrics.pairwise.kernels.forms import (
    OVERFLOW,
    gamma_of_sigma,
    plain_kernel,
)

ROWS_PER_LANDMARK = 50  # K-means on more rows than this barely improves the landmarks
KMEANS_TOL = 1e-2  # nor does converging further
# A landmark's own kernel value is scaled down to at most so many times the median one.
MAX_DIAGONAL = 1e4
MIN_EIGENVALUE = 1e-12  # of the largest; smaller ones are rounding
KERNELS = ("rbf", "poly", "polynomial", "sigmoid", "linear", "laplacian", "exponential")

c = Size("c")  # landmarks


def _whitener(K: Array) -> Array:
    """W for which W W' inverts K: its inverse root, unless a far landmark would hide the others."""
    xp = namespace(K)
    diagonal = np.abs(to_numpy(xp.linalg.diagonal(K)))
    limit = MAX_DIAGONAL * np.median(diagonal) or math.inf
    scales = upload(K, np.sqrt(np.maximum(diagonal / limit, 1.0)))
    values, vectors = ops.decompose(xp.linalg.eigh, (K + K.T) / 2 / scales / scales[:, None])
    roots = xp.where(values > MIN_EIGENVALUE * xp.max(xp.abs(values)), values**-0.5, 0.0)
    whitener: Array = (vectors * roots) @ vectors.T / scales[:, None]
    return whitener


def _from_version_1(state: Fields) -> Fields:
    exact = state.pop("_whitener").T
    normalization = rounded(exact, state.pop("normalization_").dtype)
    state["kernel"] = state.pop("_form")
    state["kernel_function"] = state.pop("_kernel", None)
    return state | {
        "components_": dense_if_affordable(state["components_"]),
        "normalization_": normalization,
        "normalization_remainder": exact - normalization,
        "works_sparsely": isinstance(state["components_"], CSR),
    }


@dataclass(frozen=True, kw_only=True, eq=False)
class Landmarks(Fitted):
    """features(x) = normalization_ @ kernel(components_, x)."""

    components_: Annotated[Matrix, real(c, d)]
    component_indices_: Annotated[Array | None, int64(c)]
    normalization_: Annotated[Array, statistic(c, c)]
    normalization_remainder: Annotated[Array, float64(c, c)]
    kernel: ops.KernelForm
    kernel_function: Callable[..., Any] | None = None  # the user's own
    works_sparsely: bool  # whether the training rows were

    upgrades: ClassVar[Mapping[int, Callable[[Fields], Fields]]] = {2: _from_version_1}

    def rules(self) -> Rules:
        numbers = np.append(to_numpy(self.normalization_), self.kernel[1:])
        return {
            "the kernel is known": self.kernel.name in KERNELS,
            "normalization_ and the kernel's numbers are finite": bool(np.isfinite(numbers).all()),
            "gamma is not negative": self.kernel.gamma >= 0,
        }


class Nystroem(Transformer):
    """Kernel values against some landmarks, whitened so that a linear model can stand in.

    Parameters
    ----------
    kernel : str or callable, default "rbf"
        As for `SVC`, but not ``"precomputed"``.
    gamma : float, optional
        By default 1 / columns.
    sigma : float, optional
        The RBF kernel's width, in place of `gamma`.
    coef0, degree : optional
        By default 1 and 3.
    n_components : int, default 100
        How many landmarks, and so how many columns come out.
    landmarks : {"random", "kmeans"} or array of shape (c, d), default "random"
        Random rows; K-means centres, which approximate better for their number; or your own,
        whose number then replaces `n_components`.
    whiten : bool, default True
        If not, the features are the plain similarities to the landmarks.
    random_state : int, optional
        Seeds the random draws.
    kernel_params : None
        Not supported otherwise.
    n_jobs
        Has no effect.
    backend : str, optional
        Where the work runs; by default, where X lives.

    Attributes
    ----------
    components_
        The landmarks.
    normalization_
        The matrix that turns similarities into features.
    n_features_in_, feature_names_in_
        The number of columns, and their names if X was a frame whose names are all text.
    component_indices_
        The landmarks' rows; None unless they were drawn at random.

    Examples
    --------
    >>> import xpml
    >>> features = xpml.Nystroem(gamma=1, n_components=2).fit_transform([[0], [1]])
    >>> (features @ features.T).round(3)
    array([[1.   , 0.368],
           [0.368, 1.   ]])
    """

    _fitted: Landmarks

    components_ = Editable()
    normalization_ = Editable()
    component_indices_ = Attribute(may_be_none=True)

    def __init__(
        self,
        kernel: str | Callable[[ArrayLike, ArrayLike], ArrayLike] = "rbf",
        *,
        gamma: float | None = None,
        sigma: float | None = None,
        coef0: float | None = None,
        degree: int | None = None,
        kernel_params: None = None,
        n_components: int = 100,
        landmarks: str | ArrayLike = "random",
        whiten: bool = True,
        random_state: Any = None,
        n_jobs: int | None = None,
        backend: str | Backend | None = None,
    ) -> None:
        self.kernel = kernel
        self.gamma = gamma
        self.sigma = sigma
        self.coef0 = coef0
        self.degree = degree
        self.kernel_params = kernel_params
        self.n_components = n_components
        self.landmarks = landmarks
        self.whiten = whiten
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.backend = backend

    def _kernel_form(self, n_features: int) -> ops.KernelForm:
        refuse_option("kernel_params", self.kernel_params, None, "use gamma, coef0 and degree")
        if not callable(self.kernel):
            check_choice("kernel", self.kernel, KERNELS, "a function")
        gamma = 1 / n_features if self.gamma is None else check_number("gamma", self.gamma)
        if self.sigma is not None:
            gamma = gamma_of_sigma(self.sigma, self.kernel, self.gamma, None)
        coef0 = 1 if self.coef0 is None else self.coef0
        degree = 3 if self.degree is None else self.degree
        return plain_kernel(self.kernel, gamma, coef0, degree)

    def _given_landmarks(self, table: Table, rows: Rows) -> Matrix:
        given = read_table(self.landmarks, "landmarks", keep_sparse=True)
        check_same_columns(table.columns, given.columns)
        if (width := given.values.shape[1]) != rows.n_features:
            raise ValueError(f"landmarks has {width} columns, but X has {rows.n_features}")
        own: Matrix = astype(given.load(rows.backend), float_type(table.values, rows.backend))
        return ops.take_rows(own, arange(own, own.shape[0]))  # a copy

    def _choose_landmarks(self, rows: Rows) -> tuple[Matrix, np.ndarray | None]:
        """The landmarks, and their row numbers if they are rows."""
        count = check_integer("n_components", self.n_components)
        random = random_generator(self.random_state)
        check_choice("landmarks", self.landmarks, ("random", "kmeans"), "rows")
        by_kmeans = self.landmarks == "kmeans"
        if count > rows.n_rows:
            warn(f"n_components={count}, but X has {rows.n_rows} rows, so all are landmarks")
            count = rows.n_rows
        size = min(rows.n_rows, count * (ROWS_PER_LANDMARK if by_kmeans else 1))
        chosen = np.sort(random.choice(rows.n_rows, size, replace=False))
        X = rows.pick(chosen).X
        if not by_kmeans:
            return X, chosen
        return Quantiser(count, tol=KMEANS_TOL, random_state=random).fit(X).centres, None

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Choose the landmarks, and find the inverse root of their kernel matrix."""
        with self._job_for(X):
            table = read_table(X)
            form = self._kernel_form(table.values.shape[1])
            whiten = check_flag("whiten", self.whiten)
            rows = open_rows(table)
            if isinstance(self.landmarks, str):
                landmarks, indices = self._choose_landmarks(rows)
            else:
                landmarks = self._given_landmarks(table, rows)
                indices = None
            function = self.kernel if callable(self.kernel) else None
            if function is not None:
                landmarks = ops.as_dense(landmarks)

            K = kernel_columns(landmarks, form, function, table.input_device).values(landmarks)
            if not bool(rows.backend.xp.all(rows.backend.xp.isfinite(K))):
                raise ValueError(OVERFLOW)
            exact = _whitener(K).T if whiten else identity(K, K.shape[0])
            normalization = rounded(exact, landmarks.dtype)
            record = Landmarks(
                components_=dense_if_affordable(landmarks),
                component_indices_=indices,
                normalization_=normalization,
                normalization_remainder=exact - as_float64(normalization),
                kernel=form,
                kernel_function=function,
                works_sparsely=isinstance(landmarks, CSR),
            )
            return self._set_fitted(table, record)

    def _edited(self, name: str, value: Any) -> Landmarks:
        record = self._fitted
        value = read_edit(name, value, like=getattr(record, name))
        if name == "components_":
            return replace(record, components_=value)
        no_remainder = ops.scaled(record.normalization_remainder, 0.0)
        return replace(record, normalization_=value, normalization_remainder=no_remainder)

    def _n_features_out(self) -> int:
        return int(self._fitted.normalization_.shape[0])

    def _works_sparsely(self) -> bool:
        return self._fitted.works_sparsely

    def _transform(self, X: Array) -> Array:
        record = self._fitted
        landmarks = ops.stored_like(self._backend.place(record.components_), X)
        kernel = kernel_columns(
            landmarks, record.kernel, record.kernel_function, self._input_device
        )
        # In float64, since the whitener magnifies the kernel's rounding up to a millionfold.
        normalization = self._backend.asarray(record.normalization_)
        whitener = with_remainder(normalization, record.normalization_remainder).T

        def tile(span: slice) -> Array:
            return astype(kernel.values(X[span, :]) @ whitener, X.dtype)

        return ops.map_tiles(tile, X.shape[0], ops.tile_rows(self._n_features_out(), at_least=256))
