"""All the clusterers side by side, on shapes that tell them apart.

Give files of Gagolewski's clustering-data-v1, such as sipu/spiral.data.gz, each with its
NAME.labels0.gz beside it. Without any, three shapes are generated.

    python examples/clusterers.py [FILE ...] --backend numpy --out results
"""

import argparse
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import xpml

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("files", type=Path, nargs="*")
parser.add_argument("--backend", default="numpy")
parser.add_argument("--out", type=Path, default="results", help="the folder for the picture")
args = parser.parse_args()
warnings.filterwarnings("ignore", ".*connected")  # shapes that lie apart give graphs in pieces


def generated():
    random = np.random.default_rng(0)
    y, angle, noise = (
        np.arange(600) % 3,
        random.uniform(0, 2 * np.pi, 600),
        random.normal(size=(600, 2)),
    )
    yield (
        "rings",
        (1 + y[:, None]) * np.column_stack([np.cos(angle), np.sin(angle)]) + noise / 20,
        y,
    )
    yield "streaks", (noise * [3, 0.3] + np.outer(y, [0, 2])) @ [[1, 0.5], [0, 1]], y
    yield "uneven", noise * np.array([0.3, 1.6, 0.8])[y, None] + np.outer(y, [4, 1]), y


def read(path):
    name = path.name.partition(".")[0]
    return name, np.loadtxt(path), np.loadtxt(path.with_name(f"{name}.labels0.gz"), dtype=int)


def clusterers(k, X):
    graph = xpml.kneighbors_graph(X, 10)
    return {
        "K-means": xpml.KMeans(k, n_init=10),
        "Bisecting": xpml.BisectingKMeans(k, n_init=5),
        "Mixture": xpml.GaussianMixture(k, n_init=10, tol=1e-5, max_iter=1000),
        "Spectral": xpml.SpectralClustering(k, affinity="nearest_neighbors", n_neighbors=7),
        "Ward": xpml.AgglomerativeClustering(k),
        "Ward on a graph": xpml.AgglomerativeClustering(k, connectivity=graph),
        "Average": xpml.AgglomerativeClustering(k, linkage="average"),
        "Single": xpml.AgglomerativeClustering(k, linkage="single"),
    }


shapes = [*map(read, args.files)] or [*generated()]
figure, axes = plt.subplots(
    len(shapes), 8, figsize=(16, 2.1 * len(shapes)), squeeze=False, layout="constrained"
)
for row, (shape, X, y) in zip(axes, shapes, strict=True):
    for ax, (name, model) in zip(row, clusterers(len(np.unique(y)), X).items(), strict=True):
        labels = model.set_params(random_state=0, backend=args.backend).fit_predict(X)
        score = xpml.adjusted_rand_score(y, labels)
        print(f"{shape}, {name}: adjusted Rand index {score:.2f}")
        ax.scatter(X[:, 0], X[:, 1], 5, [f"C{label}" for label in labels], linewidths=0)
        ax.set(title=f"{name}: {score:.2f}", xticks=[], yticks=[])
    row[0].set_ylabel(shape, parse_math=False)
args.out.mkdir(parents=True, exist_ok=True)
figure.savefig(args.out / "clusterers.png")
