"""What the tests share."""

import subprocess
import sys
from pathlib import Path

import numpy as np

import xpml
from xpml.backend import backend_of

ROOT = Path(__file__).parents[1]


def host(x, device):
    """x as a NumPy array, after checking that it was left on the device."""
    assert backend_of(x) == device
    return xpml.to_numpy(x)


def column(*values):
    return np.array(values, np.float64)[:, None]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def labelled(n=60, d=4, classes=3, seed=0):
    """Overlapping normal classes."""
    y = np.arange(n) % classes
    return normal(n, d, seed=seed) + 1.2 * normal(classes, d, seed=seed + 1)[y], y


def sparse_rows(n, d, seed=0):
    """A fifth of the entries are normal numbers. One row and two columns are empty."""
    import scipy.sparse

    random = np.random.default_rng(seed)
    X = random.standard_normal((n, d)) * (random.random((n, d)) < 0.2)
    X[np.arange(n), np.arange(n) % d] += 1 + random.random(n)
    X[1], X[:, [seed % d, (seed - 1) % d]] = 0, 0
    return scipy.sparse.csr_array(X)


def plain_distances(A, B, p=2):
    sizes = np.abs(A[:, None].astype(np.float64) - B)
    return sizes.max(axis=2) if p == np.inf else (sizes**p).sum(axis=2) ** (1 / p)


def every_estimator():
    """One of each class, with parameters that suit `labelled`."""
    return [
        xpml.NearestNeighbors(n_neighbors=3),
        xpml.KNeighborsClassifier(3),
        xpml.KNeighborsRegressor(3, weights="distance"),
        xpml.RadiusNeighborsClassifier(3.1, outlier_label="most_frequent"),
        xpml.RadiusNeighborsRegressor(1e30, weights="distance"),
        xpml.KNeighborsTransformer(n_neighbors=3),
        xpml.RadiusNeighborsTransformer(radius=3.1),
        xpml.SVC(tol=1e-10, probability=True, random_state=0),
        xpml.SVR(tol=1e-10),
        xpml.NuSVC(nu=0.4, tol=1e-10),
        xpml.NuSVR(tol=1e-10),
        xpml.OneClassSVM(nu=0.3, tol=1e-10),
        xpml.LinearSVC(tol=1e-12),
        xpml.LinearSVR(tol=1e-12),
        xpml.LinearRegression(),
        xpml.Ridge(tol=1e-10),
        xpml.RidgeCV(),
        xpml.PCA(2),
        xpml.KMeans(3, random_state=0),
        xpml.MiniBatchKMeans(3, random_state=0),
        xpml.AgglomerativeClustering(3),
        xpml.BisectingKMeans(3, random_state=0),
        xpml.GaussianMixture(2, random_state=0),
        xpml.SpectralClustering(3, gamma=0.1, random_state=0),
        xpml.StandardScaler(),
        xpml.Nystroem(n_components=8, random_state=0),
    ]


def name_of(estimator):
    return type(estimator).__name__


def fitted_attributes(model):
    """The public ones that this model has, by name."""
    names = (name for name in dir(model) if name.endswith("_") and not name.startswith("_"))
    return {name: getattr(model, name) for name in names if hasattr(model, name)}


def answers(model, X):
    """All that a fitted model says about X, by name."""
    methods = ("predict", "predict_proba", "decision_function", "transform")
    found = {name: getattr(model, name)(X) for name in methods if hasattr(model, name)}
    if "transform" in found and hasattr(model, "mode"):  # a graph, which is on the host
        found = {"graph": found["transform"].toarray()}
    if hasattr(model, "kneighbors"):
        found["distances"], found["indices"] = model.kneighbors(X)
    return found or {"labels": model.labels_}


def assert_same_answers(a, b, tolerance=0):
    assert a.keys() == b.keys()
    for name in a:
        ours, theirs = xpml.to_numpy(a[name]), xpml.to_numpy(b[name])
        assert ours.dtype == theirs.dtype, name
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, err_msg=name)


def run_python(code, **options):
    """The output of a new interpreter, which must succeed."""
    command = [sys.executable, "-c", code]
    options = {"cwd": ROOT, "timeout": 200} | options
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
