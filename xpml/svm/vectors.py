"""``support_vectors_``, which is a CSR matrix if the training rows were sparse."""

from typing import Any

from xpml import ops
from xpml.backend import CSR
from xpml.core.data.sparse_input import show_sparse
from xpml.core.edits import read_only


class SparseIfGiven:
    """The fitted state holds the rows as the model works on them, which may be densely."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, model: Any, owner: type) -> Any:
        if model is None:
            return self
        state = vars(model) | vars(model).get("_sparse", {})
        if (rows := state.get(self.name)) is None:
            raise AttributeError(f"{owner.__name__!r} object has no attribute {self.name!r}")
        if not isinstance(rows, CSR) and "_was_sparse" not in state:
            return rows
        with ops.job(model._input_device):
            matrix = show_sparse(ops.as_sparse(model._input_device.place(rows)))
        matrix.data = read_only(matrix.data)
        return matrix

    def __set__(self, model: Any, value: Any) -> None:
        vars(model)[self.name] = value
