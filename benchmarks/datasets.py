"""The public data sets, read from ``XPML_DATA``, and the generated ones."""

import functools
import os
from pathlib import Path

import numpy as np

from xpml.compare.datasets import read_idx

ROOT = Path(os.environ.get("XPML_DATA") or Path(__file__).parents[2] / "shared" / "data")
EMBEDDINGS = Path(os.environ.get("XPML_EMBEDDINGS") or ROOT / "embeddings" / "wordnet.npz")


@functools.cache
def mnist(part="train"):
    """Pixels / 255 in float32, and the digits; `part` is "train" or "t10k"."""
    images = read_idx(ROOT / "mnist" / f"{part}-images-idx3-ubyte.gz")
    labels = read_idx(ROOT / "mnist" / f"{part}-labels-idx1-ubyte.gz")
    return images.reshape(-1, 784) / np.float32(255), labels.astype(np.int64)


def embeddings():
    """100,000 x 384 in float32 and of length 1, and 17,659 queries; see `make_embeddings`."""
    return np.split(np.load(EMBEDDINGS)["X"], [100_000])


def sparse_libsvm(name, columns=None, folder="libsvm"):
    """A file in LIBSVM's format, in float64 and with the 32-bit indices that LIBLINEAR needs."""
    from sklearn.datasets import load_svmlight_file

    X, y = load_svmlight_file(str(ROOT / folder / name), n_features=columns)
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    return X, y


def libsvm(name, columns=None, folder="libsvm"):
    """The same, dense."""
    X, y = sparse_libsvm(name, columns, folder)
    return X.toarray(), y


def reuters(part="trn"):
    """Sparse TF-IDF rows, and two classes; `part` is "trn" or "tst"."""
    return sparse_libsvm(f"reuters.{part}.bz2", 8315, "reuters")


def documents(n=100_000, words=100, vocabulary=2**20, topics=20, topical=0.2, seed=0):
    """Sparse TF-IDF rows of length 1, and each row's topic.

    Words follow Zipf's law. The share `topical` of them follows it in the topic's own order.
    """
    from scipy.sparse import csr_matrix
    from sklearn.feature_extraction.text import TfidfTransformer

    random = np.random.default_rng(seed)
    labels = random.integers(topics, size=n)
    rows = np.repeat(np.arange(n, dtype=np.int32), random.poisson(words, n))
    ranks = (vocabulary ** random.random(len(rows))).astype(np.int64)
    ranks += (random.random(len(rows)) < topical) * 50 * (1 + labels[rows])
    columns = random.permutation(vocabulary).astype(np.int32)[ranks % vocabulary]
    counts = csr_matrix((np.ones(len(rows)), (rows, columns)), shape=(n, vocabulary))
    return TfidfTransformer().fit_transform(counts), labels


def casp():
    """The nine raw columns that describe a protein's structure."""
    return np.loadtxt(ROOT / "casp" / "CASP.csv.gz", delimiter=",", skiprows=1)[:, 1:].copy()


def california():
    """The eight raw numeric columns of the complete rows, and the median house value."""
    path = ROOT / "california-housing" / "housing.csv.gz"
    table = np.genfromtxt(path, delimiter=",", skip_header=1, usecols=range(9))
    table = table[~np.isnan(table).any(axis=1)]
    return table[:, :8].copy(), table[:, 8].copy()


def photo(name):
    """(height, width, 3) bytes."""
    from PIL import Image

    return np.asarray(Image.open(ROOT / "photos" / f"{name}.png").convert("RGB"))


def patches(name, side, count):
    """Squares from a photo, at random places, as float32 rows of colours in [0, 1]."""
    squares = np.lib.stride_tricks.sliding_window_view(photo(name), (side, side), axis=(0, 1))
    places = np.random.default_rng(0).permutation(squares.shape[0] * squares.shape[1])[:count]
    return squares[np.divmod(places, squares.shape[1])].reshape(count, -1) / np.float32(255)


def to_unit_range(X, like=None):
    """Columns scaled so that those of `like` span [-1, 1], as svm-scale does."""
    like = X if like is None else like
    low, span = like.min(axis=0), np.ptp(like, axis=0)
    return np.where(span > 0, 2 * (X - low) / np.where(span > 0, span, 1) - 1, 0)


def standardised(X):
    """Columns with mean 0 and variance 1."""
    return (X - X.mean(axis=0)) / X.std(axis=0)


def clustering(name):
    """Points and their true clusters, from a name such as "sipu/a3"."""
    stem = ROOT / "clustering" / name
    return np.loadtxt(f"{stem}.data.gz"), np.loadtxt(f"{stem}.labels0.gz", dtype=int)


def blobs(n, d=32, centres=50, dtype=np.float32, seed=0):
    """Standard-normal centres plus unit noise, and each row's centre."""
    random = np.random.default_rng(seed)
    labels = random.integers(centres, size=n)
    X = random.standard_normal((centres, d))[labels] + random.standard_normal((n, d))
    return X.astype(dtype), labels


def moons(n, noise, seed=0):
    """Two interleaved half-circles."""
    random = np.random.default_rng(seed)
    angle, side = random.uniform(0, np.pi, n), np.arange(n) % 2
    X = np.stack([np.cos(angle), np.sin(angle)], axis=1)
    X[side == 1] = [1, 0.5] - X[side == 1]
    return X + random.normal(scale=noise, size=X.shape), side
