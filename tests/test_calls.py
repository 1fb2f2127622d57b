"""Small fits are not spent in Python. Calls are counted, since times vary between machines."""

import sys

import numpy as np
import pytest
from sklearn import cluster, datasets, svm

import xpml
from tests.support import labelled, normal

TABLES = {
    "iris": datasets.load_iris(return_X_y=True),
    "wine": datasets.load_wine(return_X_y=True),
    "tumours": datasets.load_breast_cancer(return_X_y=True),
    "two classes": labelled(500, 8, classes=2),
    "five classes": labelled(300, 20, classes=5),
}
PEERS = {"KMeans": cluster.KMeans, "SVC": svm.SVC, "LinearSVC": svm.LinearSVC}


@pytest.fixture(autouse=True)
def _with_twins(monkeypatch):
    monkeypatch.delenv("XPML_TUNED", raising=False)


def python_calls(function, *arguments):
    """Those of a second call, when all is imported and compiled."""
    function(*arguments)
    events = []
    sys.setprofile(lambda frame, event, argument: events.append(event))
    try:
        function(*arguments)
    finally:
        sys.setprofile(None)
    return events.count("call")


@pytest.mark.filterwarnings("ignore::xpml.ConvergenceWarning")
@pytest.mark.parametrize("weights", [None, 1.0 + np.arange(500) % 3], ids=["plain", "weighted"])
def test_an_iteration_of_k_means(weights):
    X = normal(500, 8)
    short, long = (xpml.KMeans(8, init=X[:8], tol=0, max_iter=count) for count in (2, 7))
    added = python_calls(long.fit, X, None, weights) - python_calls(short.fit, X, None, weights)
    assert (short.n_iter_, long.n_iter_) == (2, 7)
    assert 0 < added / 5 <= 40


@pytest.mark.filterwarnings("ignore:Liblinear failed to converge")
@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("name", PEERS)
def test_a_small_fit_beside_scikit_learns(name, table):
    kinds = getattr(xpml, name), PEERS[name]
    ours, theirs = (python_calls(kind(random_state=0).fit, *TABLES[table]) for kind in kinds)
    assert ours <= 1.3 * theirs
