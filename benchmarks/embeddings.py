"""The workloads on sentence embeddings, for ``python -m benchmarks.run --embeddings``."""

import importlib
import itertools

import numpy as np
from scipy.cluster.hierarchy import to_tree
from scipy.spatial.distance import cdist

import xpml
from benchmarks import datasets
from benchmarks.workloads import SPARE_MEMORY, Contest, close

K = 10  # neighbours
N_CLUSTERS = 1000
LINKAGE_BYTES = 4 * 10**9
EMBEDDINGS = {}  # name -> (the ratio to reach, a function that makes the Contest)


def workload(name, target):
    def register(make):
        EMBEDDINGS[name] = target, lambda: make(*datasets.embeddings())
        return make

    return register


def flat_index(X):
    index = importlib.import_module("faiss").IndexFlatIP(X.shape[1])
    index.add(X)
    return index


def inertia(X, centres):
    """By the peer's search, so that both sides are judged alike."""
    return importlib.import_module("faiss").knn(X, centres, 1)[0].sum(dtype=np.float64)


def kmeans_beside(X, peers, fraction, **options):
    """xpml's inertia must be at most this fraction of the peer's."""

    def ours():
        return xpml.KMeans(N_CLUSTERS, random_state=0, **options).fit(X).cluster_centers_

    return Contest(ours, peers, lambda a, b: inertia(X, a) <= fraction * inertia(X, b), X.size)


@workload("embeddings-kmeans", 1)
def kmeans(X, Q):
    def super_kmeans():
        kind = importlib.import_module("superkmeans").SuperKMeans
        return kind(N_CLUSTERS, X.shape[1], hierarchical=False, sampling_fraction=1.0).train(X)

    return kmeans_beside(X, {"superkmeans": super_kmeans}, 0.995)


@workload("embeddings-emeans", 2)
def emeans(X, Q):
    def five_passes():
        kind = importlib.import_module("faiss.contrib.e_means").NumpyEmeans
        return kind(X.shape[1], N_CLUSTERS, nepochs=5).train(X)[0]

    return kmeans_beside(X, {"faiss": five_passes}, 1, refine=True)


@workload("embeddings-one-query", 2)
def one_query(X, Q):
    """200 calls. Each index is built beforehand."""
    queries = Q[:200, None, :]
    model = xpml.NearestNeighbors(n_neighbors=K, metric="cosine").fit(X)
    index = flat_index(X)

    def by_product(q):
        similarities = X @ q[0]
        return 1 - np.sort(similarities[np.argpartition(similarities, -K)[-K:]])[::-1]

    peers = {
        "numpy": lambda: np.vstack([by_product(q) for q in queries]),
        "faiss": lambda: np.vstack([1 - index.search(q, K)[0] for q in queries]),
    }

    def ours():
        return np.vstack([model.kneighbors(q)[0] for q in queries])

    return Contest(ours, peers, close(0, 1e-5), X.size)


@workload("embeddings-add", 1)
def add_and_query(X, Q):
    """100 times. Each round adds other rows to the indexes, which are built beforehand."""
    model = xpml.NearestNeighbors(n_neighbors=K, metric="cosine").fit(X)
    index = flat_index(X)

    def rounds(add, distances):
        pairs = iter(Q[: len(Q) // 2 * 2].reshape(-1, 2, 1, Q.shape[1]))

        def one_round():
            found = []
            for row, query in itertools.islice(pairs, 100):
                add(row)
                found.append(distances(query))
            return np.vstack(found)

        return one_round

    ours = rounds(model.partial_fit, lambda q: model.kneighbors(q)[0])
    peers = {"faiss": rounds(index.add, lambda q: 1 - index.search(q, K)[0])}
    return Contest(ours, peers, close(0, 1e-5), X.size)


@workload("embeddings-products", 4)
def inner_products(X, Q):
    Q = Q[:10_000]

    def ours():
        return xpml.NearestNeighbors(n_neighbors=K, metric="inner_product").fit(X).kneighbors(Q)[0]

    peers = {"faiss": lambda: -flat_index(X).search(Q, K)[0]}
    return Contest(ours, peers, close(0, 1e-5), X.size, flops=2 * X.size * len(Q))


def linkage_alone(X, method, metric, reduce):
    """No peer fits in memory. Some merges are checked against their clusters' own distances."""

    def has_true_heights(Z):
        nodes = to_tree(Z, rd=True)[1][len(X) :]
        small = [node for node in nodes if node.count <= 2000]
        for node in small[:: len(small) // 200]:
            left, right = X[node.left.pre_order()], X[node.right.pre_order()]
            if not np.isclose(node.dist, reduce(cdist(left, right, metric)), 1e-9, 1e-12):
                return False
        return bool(np.all(np.diff(Z[:, 2]) >= 0))

    def ours():
        return xpml.linkage(X, method, metric)

    return Contest(ours, {}, None, 0, LINKAGE_BYTES - SPARE_MEMORY, verify=has_true_heights)


@workload("embeddings-average", None)
def average(X, Q):
    return linkage_alone(X, "average", "cosine", np.mean)


@workload("embeddings-complete", None)
def complete(X, Q):
    return linkage_alone(X, "complete", "euclidean", np.max)
