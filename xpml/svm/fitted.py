"""What a fitted kernel SVM knows."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np

from xpml import ops
from xpml.backend import (
    CSR,
    Array,
    ArrayLike,
    DType,
    Matrix,
    astype,
    backend_of,
    namespace,
    to_numpy,
)
from xpml.core.data.sparse_input import show_sparse
from xpml.core.fields import Size, class_labels, d, float64, int32, real
from xpml.core.fitted import Fields, Fitted, Rules
from xpml.linalg.linear_functions import LinearFunctions
from xpml.metrics.pairwise.kernels.columns import KernelColumns, PrecomputedColumns, kernel_columns
from xpml.metrics.pairwise.kernels.forms import NAMES, KernelFunction, is_valid_form
from xpml.svm import old_formats
from xpml.svm.expansion import Expansion, KernelMachines, LinearMachines

n = Size("n")  # training rows
s = Size("s", may_be_zero=True)  # support vectors
c = Size("c")  # rows of coefficients
m = Size("m")  # machines
k = Size("k")  # classes
g = Size("g", may_be_zero=True)  # sigmoids

Upgrades = Mapping[int, Callable[[Fields], Fields]]


@dataclass(frozen=True, kw_only=True, eq=False)
class FittedSVM(Fitted):
    """One or more machines that share their support vectors."""

    n_samples: Annotated[int, n]
    support_: Annotated[Array, int32(s, below=n)]
    # CSR after any sparse fit, and empty for a precomputed kernel. Its dtype is the model's.
    support_vectors_: Annotated[Matrix, real(s, d), real(0, 0)]
    works_sparsely: bool  # a sparse matrix that is mostly full is worked on densely
    dual_coef: Annotated[Array, float64(c, s)]
    intercept: Annotated[Array, float64(m)]  # for the linear kernel, the value at `origin`
    kernel: ops.KernelForm
    kernel_function: KernelFunction | None = None
    # The linear kernel's machines are (x - origin) . normal + intercept.
    normals: Annotated[Matrix | None, float64(m, d)] = None
    origin: Annotated[Matrix | None, float64(d)] = None
    objective_: float
    kkt_gap_: float
    fit_status_: int

    def rules(self) -> Rules:
        name = self.kernel.name
        is_known = name in NAMES or (name == "callable" and self.kernel_function is not None)
        is_linear = name == "linear"
        has_normals = self.normals is not None
        has_origin = self.origin is not None
        is_precomputed = name == "precomputed"
        shape = (0, 0) if is_precomputed else (self.support_.shape[0], self.n_features_in_)
        is_square = self.n_samples == self.n_features_in_
        has_sparse_vectors = isinstance(self.support_vectors_, CSR)
        return {
            "the kernel is known, with finite numbers": is_known and is_valid_form(self.kernel),
            "support_vectors_ suit the kernel": self.support_vectors_.shape == shape,
            "a precomputed kernel is square": is_square or not is_precomputed,
            "just the linear kernel has normals and origin": has_normals == has_origin == is_linear,
            "sparse work has sparse vectors": has_sparse_vectors or not self.works_sparsely,
            "a precomputed kernel is dense": not (is_precomputed and has_sparse_vectors),
        }

    @property
    def _dtype(self) -> DType:
        """The model's precision, as the working backend names it."""
        vectors = self.support_vectors_
        is_float32 = vectors.dtype == namespace(vectors).float32
        xp = namespace(self.intercept)
        return xp.float32 if is_float32 else xp.float64

    @property
    def shape_fit_(self) -> tuple[int, int]:
        return self.n_samples, self.n_features_in_

    @property
    def gamma_(self) -> float:
        return self.kernel.gamma

    @property
    def dual_coef_(self) -> Array:
        return astype(self.dual_coef, self._dtype)

    @property
    def intercept_(self) -> Array:
        intercept = self.intercept
        if self.normals is not None and self.origin is not None:
            intercept = intercept - ops.inner_products(self.normals, ops.as_row(self.origin))[:, 0]
        return astype(intercept, self._dtype)

    @property
    def coef_(self) -> Matrix | None:
        return None if self.normals is None else astype(self.normals, self._dtype)

    def public(self, name: str) -> ArrayLike:
        """As in scikit-learn, the support vectors alone are shown as a sparse matrix."""
        if name != "support_vectors_":
            return super().public(name)
        input_device = backend_of(self.support_)
        with input_device.current():
            matrix = show_sparse(input_device.place(ops.as_sparse(self.support_vectors_)))
        if isinstance(matrix.data, np.ndarray):
            matrix.data.flags.writeable = False
        return matrix

    @functools.cached_property
    def machines(self) -> LinearMachines | KernelMachines:
        """What gives the decision values."""
        if self.normals is not None:
            return LinearMachines(LinearFunctions(self.normals, self.origin, self.intercept))
        return self._kernel_machines()

    def _kernel_machines(self) -> KernelMachines:
        raise NotImplementedError

    def _working_vectors(self) -> Matrix:
        vectors: Matrix = ops.current_job().backend.place(self.support_vectors_)
        return vectors if self.works_sparsely else ops.as_dense(vectors)

    def _columns(self, vectors: Matrix) -> KernelColumns | None:
        if self.support_.shape[0] == 0:
            return None
        if self.kernel.name == "precomputed":
            backend = ops.current_job().backend
            return PrecomputedColumns(backend.asarray(self.support_, backend.xp.int64))
        input_device = backend_of(self.support_)
        return kernel_columns(vectors, self.kernel, self.kernel_function, input_device)


@dataclass(frozen=True, kw_only=True, eq=False)
class FittedMachine(FittedSVM):
    """The one machine of a regression or of a one-class SVM."""

    upgrades: ClassVar[Upgrades] = {2: old_formats.machine_from_version_1}

    n_iter_: int

    def rules(self) -> Rules:
        is_one = self.intercept.shape[0] == self.dual_coef.shape[0] == 1
        return super().rules() | {"there is one machine": is_one}

    @property
    def n_support_(self) -> np.ndarray:
        return np.array([self.support_.shape[0]], np.int32)

    @property
    def offset_(self) -> Array:
        return namespace(self.intercept).negative(self.intercept_)

    def _kernel_machines(self) -> KernelMachines:
        expansion = Expansion(self.dual_coef, None)
        vectors = self._working_vectors()
        return KernelMachines(self._columns(vectors), expansion, self.intercept, vectors)


@dataclass(frozen=True, kw_only=True, eq=False)
class FittedClassifier(FittedSVM):
    """The machines of a classifier. The support vectors come by class."""

    upgrades: ClassVar[Upgrades] = {2: old_formats.classifier_from_version_1}

    classes_: Annotated[np.ndarray, class_labels(k)]
    class_weight_: Annotated[Array, float64(k)]
    n_support_: Annotated[Array, int32(k, below=s + 1)]
    n_iter_: Annotated[Array, int32(m)]
    one_vs_one: bool  # a machine for each pair of three or more classes, in LIBSVM's layout
    sigmoids: Annotated[Array, float64(g, 2)]  # Platt's A and B for each machine, if asked for

    def rules(self) -> Rules:
        n_classes = len(self.classes_)
        n_machines = self.intercept.shape[0]
        if self.one_vs_one:
            has_classes = n_classes > 2
            expected = n_classes * (n_classes - 1) // 2, n_classes - 1
        else:
            has_classes = n_classes > 1
            expected = (1, 1) if n_classes == 2 else (n_classes, n_classes)
        found = n_machines, self.dual_coef.shape[0]
        n_counted = int(to_numpy(self.n_support_).sum())
        return super().rules() | {
            "n_support_ sums to the number of vectors": n_counted == self.support_.shape[0],
            "the machines suit the classes": has_classes and found == expected,
            "all machines have a sigmoid, or none": self.sigmoids.shape[0] in (0, n_machines),
        }

    @property
    def has_probabilities(self) -> bool:
        """Whether sigmoids were fitted."""
        return self.sigmoids.shape[0] > 0

    @functools.cached_property
    def working_class_weight(self) -> Array:
        """``class_weight_`` on the backend that does the work."""
        weights: Array = ops.current_job().backend.place(self.class_weight_)
        return weights

    @property
    def probA_(self) -> Array:
        return self.sigmoids[:, 0]

    @property
    def probB_(self) -> Array:
        """With two classes, LIBSVM's positive side is the first, and ours the second."""
        return -self.sigmoids[:, 1] if len(self.classes_) == 2 else self.sigmoids[:, 1]

    def _kernel_machines(self) -> KernelMachines:
        class_counts = to_numpy(self.n_support_) if self.one_vs_one else None
        expansion = Expansion(self.dual_coef, class_counts)
        return KernelMachines(self._columns(self._working_vectors()), expansion, self.intercept)
