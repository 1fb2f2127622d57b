"""Lines that xpml must stay within: ``python -m benchmarks.limits [CHECK ...]``."""

import functools
import itertools
import os
import subprocess
import sys
import tempfile
import warnings
from unittest import mock

import numpy as np
from scipy.cluster.hierarchy import is_valid_linkage
from sklearn import cluster, metrics, svm
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.feature_extraction.image import grid_to_graph
from sklearn.utils import all_estimators

import xpml
from benchmarks import datasets
from xpml.backend import tuning
from xpml.compare.timing import peak_memory, time_in_turn, timed
from xpml.neighbors.search import index

SHARED = [(n, kind) for n, kind in all_estimators() if hasattr(xpml, n) and n != "GridSearchCV"]
FAMILIES = {
    "knn": lambda X, y: xpml.KNeighborsClassifier().fit(X, y).predict(X[:2000]),
    "svc": lambda X, y: xpml.SVC().fit(X, y),
    "linear-svc": lambda X, y: xpml.LinearSVC().fit(X, y),
    "linear-svr": lambda X, y: xpml.LinearSVR().fit(X, y),
    "ols": lambda X, y: xpml.LinearRegression().fit(X, y),
    "kmeans": lambda X, y: xpml.KMeans(20, random_state=0).fit(X),
    "ward": lambda X, y: xpml.linkage(X, "ward"),
    "single": lambda X, y: xpml.linkage(X),
    "mixture": lambda X, y: xpml.GaussianMixture(5, random_state=0).fit(X),
    "bisecting": lambda X, y: xpml.BisectingKMeans(20, random_state=0).fit(X),
    "spectral": lambda X, y: xpml.SpectralClustering(5, affinity="nearest_neighbors").fit(X[:, :6]),
    "on-a-graph": lambda X, y: xpml.AgglomerativeClustering(
        connectivity=grid_to_graph(len(X) // 250, 250)
    ).fit(X),
}


def beside(label, ours, theirs, repeats=3):
    a, b = (t.warm for t in time_in_turn({"ours": ours, "theirs": theirs}, repeats).values())
    print(f"  {label:34} {a:8.5f} s against {b:8.5f} s: {a / b:.2f} times", flush=True)


def python(code, **variables):
    return subprocess.check_output(
        [sys.executable, "-c", code], env=os.environ | variables, text=True
    )


def small():
    """Within twice scikit-learn's time, or 5 ms for a fit."""
    tables = {"iris": load_iris(return_X_y=True), "500 x 10": datasets.blobs(500, 10, 3, float)}
    for (label, (X, y)), (name, kind) in itertools.product(tables.items(), SHARED):
        models = getattr(xpml, name)(), kind()
        beside(f"{name}, {label}", *(functools.partial(m.fit, X, y) for m in models), 31)
        if hasattr(kind, "predict"):
            beside("  one row", *(functools.partial(m.predict, X[:1]) for m in models), 101)


def first_call():
    """A script that fits iris: within 2.5 times scikit-learn's, and with a warm cache no later."""
    for name, kind in SHARED:
        module = kind.__module__.partition("._")[0]
        with tempfile.TemporaryDirectory() as folder:
            np.savez(path := os.path.join(folder, "iris.npz"), *load_iris(return_X_y=True))
            script = f"import numpy, {{0}}; {{0}}.{name}().fit(*numpy.load({path!r}).values())"
            run = functools.partial(python, PYTHONWARNINGS="ignore", NUMBA_CACHE_DIR=folder)
            calls = {lib: functools.partial(run, script.format(lib)) for lib in ("xpml", module)}
            ours, theirs = time_in_turn(calls, 1).values()
        peer = min(theirs.first, theirs.warm)
        print(
            f"  {name:28} against {peer:.2f} s: {ours.first / peer:.2f} times with an empty cache, "
            f"then {ours.warm / peer:.2f}",
            flush=True,
        )


def growth():
    """Time and memory at ten times the rows."""
    for name, fit in FAMILIES.items():
        figures = []
        for n in (
            (5_000, 50_000) if name in ("svc", "ward", "single", "spectral") else (50_000, 500_000)
        ):
            X, y = datasets.blobs(n, centres=5)

            def call(fit=fit, X=X, y=y):
                return fit(X, y)

            figures.append((time_in_turn({"": call}, 1)[""].warm, peak_memory(call)))
        times, memory = np.divide(figures[1], figures[0])
        print(f"  {name:8} to {n:,} rows: time x{times:.1f}, memory x{memory:.1f}", flush=True)


def ill_conditioned():
    """Within three times LIBSVM's fit, or 0.2 s."""
    random = np.random.default_rng(0)
    cases = {f"moons, C={C}": (*datasets.moons(10_000, 0.3), {"C": C}) for C in (1, 100, 10_000)}
    cases["svmguide1, unscaled"] = (*datasets.libsvm("svmguide1"), {"gamma": "auto"})
    cases["breast cancer, linear"] = (*load_breast_cancer(return_X_y=True), {"kernel": "linear"})
    cases["duplicates"] = (
        np.tile(random.normal(size=(100, 10)), (60, 1)),
        random.random(6000) < 0.4,
        {},
    )
    rare = np.arange(20_020) < 20
    cases["1:1000"] = random.normal(size=(20_020, 10)) + rare[:, None], rare, {}
    for label, (X, y, params) in cases.items():
        fits = (lambda m=m, X=X, y=y, p=params: m.SVC(**p).fit(X, y) for m in (xpml, svm))
        beside(label, *fits, repeats=int(params.get("C") != 10_000))
    X, y = datasets.blobs(10_000, centres=100)
    print(f"  100 classes take {peak_memory(lambda: xpml.SVC().fit(X, y)) / 1e6:.0f} MB")


def choosing():
    """Leave-one-out within 1.5 searches; silhouette in a third; refining below ten restarts."""
    X, y = (a[:20_000] for a in datasets.mnist())
    search = xpml.GridSearchCV(xpml.KNeighborsClassifier(), {"n_neighbors": range(1, 51)}, cv="loo")
    beside(
        "k = 1..50",
        lambda: search.fit(X, y),
        xpml.NearestNeighbors(n_neighbors=50).fit(X).kneighbors,
    )
    X, y = datasets.blobs(20_000)
    beside(
        "silhouette", lambda: xpml.silhouette_score(X, y), lambda: metrics.silhouette_score(X, y), 1
    )
    for name in ("s1", "s2", "s3", "s4", "a1", "a2", "a3", "unbalance", "birch1", "birch2"):
        X, y = datasets.clustering(f"sipu/{name}")
        models = xpml.KMeans(y.max(), refine=True), cluster.KMeans(y.max(), n_init=10)
        beside(name, *(lambda m=m, X=X: m.fit(X) for m in models), 1 if "birch" in name else 9)


def pruning():
    """Rows that cannot be pruned pay at most 15% for the attempt."""
    random = np.random.default_rng(0)
    cases = {}
    for d in (4, 6, 8, 12, 16):
        cases[f"{d} columns"] = 50_000, 2_000, np.ones(d)
    least = int(tuning.CPU.principal_pairs / index.PRINCIPAL_ROWS), index.PRINCIPAL_ROWS
    cases["784 columns"] = *least, np.ones(784)
    cases["784 columns, 120 large"] = *least, np.where(np.arange(784) < 120, 1, 0.17)
    for label, (n, count, scales) in cases.items():
        X, Q = np.split(np.float32(random.normal(0, scales, (n + count, len(scales)))), [n])

        def search(X=X, Q=Q):
            return xpml.NearestNeighbors(n_neighbors=10).fit(X).kneighbors(Q)

        no_pruning = mock.patch.object(
            tuning, "CPU", tuning.CPU._replace(principal_pairs=np.inf, tree_pairs=np.inf)
        )
        beside(label, search, no_pruning(search), 9)


def hard_cases():
    """The cases that the tests run shrunk, at their full size."""
    random = np.random.default_rng(0)
    X = random.integers(1000, 2000, (10_000_000, 2)).astype(np.float32)
    model = xpml.LinearRegression().fit(X, X @ np.float32([2, -3]) + 7)
    assert [*model.coef_, model.intercept_] == [2, -3, 7]
    X = random.random((100_000, 8), np.float32)
    fits = (xpml.KMeans(256, random_state=0).fit(X) for _ in range(5))
    assert len({fit.cluster_centers_.tobytes() for fit in fits}) == 1
    for power in range(3):
        for method in ("single", "average", "ward"):
            seconds, Z = timed(
                lambda p=power, m=method: xpml.linkage(np.arange(20e3)[:, None] ** p, m)
            )
            assert is_valid_linkage(Z)
            print(f"  {method} linkage of i^{power} for 20,000 i: {seconds:.2f} s", flush=True)
    X = np.zeros((2**24 + 8, 128), np.float32)
    X[-8:] = 1
    centres = xpml.KMeans(2, random_state=0).fit(X).cluster_centers_
    assert sorted(centres.tolist()) == [[0] * 128, [1] * 128]


CHECKS = {
    check.__name__: check
    for check in (small, first_call, growth, ill_conditioned, choosing, pruning, hard_cases)
}

if __name__ == "__main__":
    warnings.filterwarnings("ignore", "K-means stopped at max_iter|Graph is not")
    for check in [CHECKS[name] for name in sys.argv[1:] or CHECKS]:
        print(f"{check.__name__}: {check.__doc__}", flush=True)
        check()
