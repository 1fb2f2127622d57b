"""Features whose inner products approximate a kernel (Williams and Seeger, 2001)."""

import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from xpml import ops
from xpml.backend import (
    Array,
    ArrayLike,
    Backend,
    arange,
    astype,
    backend_of,
    identity,
    namespace,
    to_numpy,
    upload,
)
from xpml.cluster.kmeans.estimator import Quantiser
from xpml.core.data.blocks import Rows
from xpml.core.data.frames import check_same_columns
from xpml.core.data.sources import open_rows
from xpml.core.edits import read_edit
from xpml.core.layout import INPUT, Layout
from xpml.core.parameters import (
    check_choice,
    check_flag,
    check_integer,
    check_number,
    random_generator,
    refuse_option,
)
from xpml.core.transformer import Transformer
from xpml.core.untyped import DenseWhenRead, Untyped
from xpml.core.validation import Table, float_type, read_table
from xpml.exceptions import warn
from xpml.metrics.pairwise.kernels.columns import Columns, kernel_columns
from xpml.metrics.pairwise.kernels.forms import (
    KERNEL_NUMBERS,
    OVERFLOW,
    gamma_of_sigma,
    plain_kernel,
)

ROWS_PER_LANDMARK = 50  # K-means on more rows than this barely improves the landmarks
KMEANS_TOL = 1e-2  # nor does converging further
FAR = 1e4  # times the median; a landmark whose own kernel value is larger is scaled down to that
SMALLEST = 1e-12  # eigenvalues below this share of the largest are rounding


def _whitener(K: Array) -> Array:
    """W for which W W' inverts K: its inverse root, unless a far landmark would hide the others."""
    xp = namespace(K)
    sizes = np.abs(to_numpy(xp.linalg.diagonal(K)))
    units = upload(K, np.sqrt(np.maximum(sizes / (FAR * np.median(sizes) or math.inf), 1.0)))
    values, vectors = ops.decompose(xp.linalg.eigh, (K + K.T) / 2 / units / units[:, None])
    roots = xp.where(values > SMALLEST * xp.max(xp.abs(values)), values**-0.5, 0.0)
    whitener: Array = (vectors * roots) @ vectors.T / units[:, None]
    return whitener


class Nystroem(Untyped, Transformer):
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

    components_ = DenseWhenRead()
    _whitener: Array
    _editable = ("components_", "normalization_")
    _engine: Columns
    _saved = Layout(
        INPUT
        | {
            "components_": "real[c, d] | sparse real[c, d]",
            "component_indices_": "int64[c] | none",
            "normalization_": "shown[c, c]",
            "_whitener": "float64[c, c]",
            "_form": ({"poly", "rbf", "sigmoid", "laplacian", "exponential"}, *KERNEL_NUMBERS),
        }
    )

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

    def _kernel_form(self, d: int) -> ops.KernelForm:
        refuse_option("kernel_params", self.kernel_params, None, "use gamma, coef0 and degree")
        if not callable(self.kernel):
            names = ("rbf", "poly", "polynomial", "sigmoid", "linear", "laplacian", "exponential")
            check_choice("kernel", self.kernel, names, "a function")
        gamma = 1 / d if self.gamma is None else check_number("gamma", self.gamma)
        if self.sigma is not None:
            gamma = gamma_of_sigma(self.sigma, self.kernel, self.gamma, None)
        coef0 = 1 if self.coef0 is None else self.coef0
        degree = 3 if self.degree is None else self.degree
        return plain_kernel(self.kernel, gamma, coef0, degree)

    def _given(self, table: Table, rows: Rows) -> Any:
        given = read_table(self.landmarks, "landmarks", keep_sparse=True)
        check_same_columns(table.columns, given.columns)
        if (width := given.values.shape[1]) != rows.n_features:
            raise ValueError(f"landmarks has {width} columns, but X has {rows.n_features}")
        own = astype(given.load(rows.backend), float_type(table.values, rows.backend))
        return ops.take_rows(own, arange(own, own.shape[0]))  # a copy

    def _choose(self, rows: Rows) -> tuple[Any, np.ndarray | None]:
        count = check_integer("n_components", self.n_components)
        random = random_generator(self.random_state)
        by_kmeans = (
            check_choice("landmarks", self.landmarks, ("random", "kmeans"), "rows") == "kmeans"
        )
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
            form, rows = self._kernel_form(table.values.shape[1]), open_rows(table)
            whiten, by_name = check_flag("whiten", self.whiten), isinstance(self.landmarks, str)
            landmarks, chosen = self._choose(rows) if by_name else (self._given(table, rows), None)
            landmarks = ops.as_dense(landmarks) if callable(self.kernel) else landmarks
            K = kernel_columns(landmarks, form, self.kernel, table.input_device).values(landmarks)
            if not bool(rows.backend.xp.all(rows.backend.xp.isfinite(K))):
                raise ValueError(OVERFLOW)
            whitener = _whitener(K) if whiten else identity(K, K.shape[0])
            return self._commit(
                table,
                components_=landmarks,
                component_indices_=chosen,
                normalization_=astype(whitener.T, landmarks.dtype),
                _whitener=whitener,
                _form=tuple(form),
                **({"_kernel": self.kernel} if callable(self.kernel) else {}),
            )

    def _state_after_edits(self, edited: list[str]) -> dict[str, Any]:
        count, state = self._n_features_out(), {}
        for name in edited:
            width = count if name == "normalization_" else self.n_features_in_
            values = read_edit(name, vars(self)[name], (count, width))
            state[name] = self._shown(name, values)
            state |= {"_whitener": values.T} if name == "normalization_" else {}
        return state

    def _derive(self, state: dict[str, Any]) -> Columns:
        given, form = state["components_"], ops.KernelForm(*state["_form"])
        landmarks = ops.current_job().backend.place(given)
        return kernel_columns(landmarks, form, state.get("_kernel"), backend_of(given))

    def _n_features_out(self) -> int:
        return int(self._whitener.shape[0])

    def _transform(self, X: Array) -> Array:
        # In float64, since the whitener magnifies the kernel's rounding up to a millionfold.
        def tile(span: slice) -> Array:
            K = self._engine.values(X[span, :])
            return astype(K @ self._whitener, X.dtype)

        return ops.map_tiles(tile, X.shape[0], ops.tile_rows(self._n_features_out(), at_least=256))
