"""Tensors on the CPU are worked on by NumPy's compiled code, and come back as tensors."""

import numpy as np
import pytest

import xpml
from tests.support import (
    answers,
    assert_same_answers,
    every_estimator,
    fitted_attributes,
    labelled,
    name_of,
)
from xpml.core.estimator import clone

torch = pytest.importorskip("torch")
X, y = labelled()
ALWAYS_NUMPY = ("classes_", "linkage_matrix_", "graph")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("model", every_estimator(), ids=name_of)
def test_the_answers_are_numpys_to_the_bit(model, dtype):
    rows = X.astype(dtype)
    tensor = torch.tensor(rows, requires_grad=True)
    fitted = clone(model).fit(tensor, torch.tensor(y))
    found = answers(fitted, tensor)
    assert fitted._backend.name == "numpy"
    assert_same_answers(found, answers(clone(model).fit(rows, y), rows))
    for name, value in (found | fitted_attributes(fitted)).items():
        assert name in ALWAYS_NUMPY or not isinstance(value, np.ndarray), name


@pytest.mark.parametrize("model", every_estimator(), ids=name_of)
def test_a_later_edit_of_the_tensor_changes_no_answer(model):
    tensor = torch.tensor(X)
    fitted = clone(model).fit(tensor, y)
    expected = answers(clone(model).fit(X, y), X)
    tensor.zero_()
    assert_same_answers(answers(fitted, X), expected)


def test_functions_return_tensors():
    tensor = torch.tensor(X)
    for call in (
        xpml.pairwise_distances,
        lambda rows: xpml.silhouette_samples(rows, y),
        lambda rows: xpml.kmeans_plusplus(rows, 3, random_state=0)[0],
        lambda rows: xpml.cross_val_predict(xpml.Ridge(), rows, y),
        lambda rows: xpml.LinearRegression().fit(rows, y).inference(rows, y).std_err,
    ):
        assert torch.equal(call(tensor), torch.tensor(call(X)))
    np.testing.assert_array_equal(xpml.linkage(tensor, "ward"), xpml.linkage(X, "ward"))


def test_torch_by_name_runs_its_own_operations():
    assert xpml.KMeans(3, backend="torch").fit(torch.tensor(X))._backend.name == "torch"
