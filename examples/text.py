"""Classify and cluster texts by their words, on a sparse matrix that is never made dense.

Give a folder that has a subfolder of text files for each class, such as the 20 Newsgroups. Without
one, the texts are the docstrings of four packages of Python's own library. It needs scikit-learn,
which counts the words.

    python examples/text.py [FOLDER] --backend numpy --out results
"""

import argparse
import ast
import sysconfig
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import train_test_split

import xpml

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("folder", type=Path, nargs="?")
parser.add_argument("--backend", default="numpy")
parser.add_argument("--out", type=Path, default="results", help="the folder for the picture")
args = parser.parse_args()


def docstrings(package):
    for path in sorted(Path(sysconfig.get_path("stdlib"), package).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                yield ast.get_docstring(node) or ""


if args.folder:
    paths = sorted(path for path in args.folder.glob("*/*") if path.is_file())
    pairs = [(path.read_text("utf-8", errors="replace"), path.parent.name) for path in paths]
else:
    packages = ("asyncio", "email", "logging", "xml")
    pairs = [(text, name) for name in packages for text in docstrings(name) if len(text) > 80]
train, test, y, y_test = train_test_split(*zip(*pairs, strict=True), random_state=0)

counter = TfidfVectorizer(stop_words="english", sublinear_tf=True)
X, X_test, words = (
    counter.fit_transform(train),
    counter.transform(test),
    counter.get_feature_names_out(),
)
print(f"{X.shape[0]:,} texts, {X.shape[1]:,} words, {X.nnz / np.prod(X.shape):.2%} of them filled")

search = xpml.GridSearchCV(xpml.LinearSVC(backend=args.backend), {"C": [0.1, 1, 10]}).fit(X, y)
neighbours = xpml.KNeighborsClassifier(metric="cosine", backend=args.backend).fit(X, y)
for model in (svm := search.best_estimator_, neighbours):
    print(f"{type(model).__name__}: test accuracy {100 * model.score(X_test, y_test):.1f}%")

count = len(svm.classes_)
kmeans = xpml.KMeans(count, metric="cosine", n_init=10, random_state=0, backend=args.backend).fit(X)
print(f"K-means: adjusted Rand index {xpml.adjusted_rand_score(y, kmeans.labels_):.2f}")
for centre in kmeans.cluster_centers_:
    print("  ", *words[np.argsort(-centre)[:8]])

weights = svm.coef_ if count > 2 else np.vstack([-svm.coef_, svm.coef_])
figure, axes = plt.subplots(1, count, figsize=(3 * count, 3.5), layout="constrained")
for ax, name, row in zip(axes, svm.classes_, weights, strict=True):
    top = np.argsort(row)[-10:]
    ax.barh(words[top], row[top])
    ax.set_title(name, parse_math=False)
figure.supxlabel("The words that weigh most for each class")
args.out.mkdir(parents=True, exist_ok=True)
figure.savefig(args.out / "text.png")
