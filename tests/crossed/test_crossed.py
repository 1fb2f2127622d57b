"""Every estimator, on every shape of table with every kind of trouble, by both sizes of route.

Any warning is a failure, unless the judge has shown that the data call for it.
"""

import pkgutil
import warnings

import pytest

from tests.crossed.judges import JUDGES
from tests.crossed.tables import LABELS_ONLY, SHAPES, TARGET_ONLY, TROUBLES, make_table
from tests.support import every_estimator
from xpml.core.estimator import clone

# With these, a small table takes the routes that are meant for large ones.
LOWERED = {
    "linear_model.iterative.MAX_FACTOR": 0,
    "linalg.gram.MIN_WORK": 0,
    "decomposition.components.MAX_DENSE": 0,
    "decomposition.components.MAX_SPARSE": 0,
    "decomposition.solvers.FEW_DIRECTIONS": 0.2,
    "linalg.lanczos.SPARE_BLOCKS": 2,
    "svm.linear.directions.MAX_FORMED": 20,
    "svm.training.SMALL_ROWS": 0,
    "svm.training.ROWS_PER_COLUMN": 0,
    "svm.training.MAX_FLOAT64_STEPS": 0,
    "svm.linear.directions.MIN_WIDTH": 0,
    "cluster.spectral.embedding.MAX_FACTORISED": 0,
    "neighbors.search.index.STORE_QUERIES": 0,
}
ROUTES = {  # what some table must then lead each judge through
    "ols": ["linear_model.iterative.cgls", "linear_model.iterative.WithoutDominant"],
    "ridge": ["linear_model.iterative.cgls", "linear_model.training.CompressedPath"],
    "ridge-cv": ["linear_model.training.DualPath", "linalg.gram._with_second_pass"],
    "pca": ["linalg.lanczos._combine", "linalg.deflation.Complement"],
    "pca-all": [
        "decomposition.components._from_factor",
        "decomposition.solvers._right_singular_vectors",
    ],
    "linear-svc": [
        "svm.linear.conjugate_gradients.conjugate_gradients",
        "svm.linear.solver.SpanOfRows",
        "svm.linear.solver.active_set_start",
    ],
    "linear-svr": [
        "svm.linear.conjugate_gradients.conjugate_gradients",
        "svm.linear.rounding._gradient_range",
    ],
    "svc-linear": ["svm.primal._kkt_gap"],
    "svc": ["svm.dual.solver.shrink", "svm.training.CachedGram"],
    "nu-svc": ["svm.dual.nu._with_any_margin"],
    "k-means": ["cluster.kmeans.lloyd.BlockSteps._reassign_rows"],
    "spectral": [
        "cluster.spectral.embedding.iterate_subspace",
        "cluster.spectral.graph.DenseGraph.subgraph",
    ],
}
ON_TARGETS = ("ols", "ridge", "ridge-cv", "linear-svr", "svr-linear", "svr", "nu-svr")
ON_LABELS = ("linear-svc", "linear-hinge", "svc-linear", "svc", "svc-chances", "nu-svc")


def troubles_for(name):
    unused = TARGET_ONLY * (name not in ON_TARGETS) + LABELS_ONLY[:1] * (name not in ON_LABELS)
    return [trouble for trouble in TROUBLES if trouble not in unused]


CASES = [(name, trouble) for name in JUDGES for trouble in troubles_for(name)]


@pytest.fixture
def lower(monkeypatch, tune):
    def thresholds():
        for name, value in LOWERED.items():
            monkeypatch.setattr(f"xpml.{name}", value)
        tune(tile=2**13, bounded_work=0, chain_leaves=0, working_set=64)

    return thresholds


def judge(name, table, **params):
    model, verdict = JUDGES[name]
    with warnings.catch_warnings():  # a judge's filters end with its table
        verdict(clone(model).set_params(**params), table)


def test_every_estimator_has_a_judge():
    assert {type(model) for model, _ in JUDGES.values()} == set(map(type, every_estimator()))


@pytest.mark.parametrize("name", JUDGES)
@pytest.mark.parametrize("shape", SHAPES)
def test_by_the_routes_for_large_data(name, shape, lower, always_sparse, subtests):
    """A judge meets each trouble on one of the shapes. The large form has all on all."""
    lower()
    first = (list(JUDGES).index(name) + list(SHAPES).index(shape)) % len(SHAPES)
    for trouble in troubles_for(name)[first :: len(SHAPES)]:
        with subtests.test(trouble):
            judge(name, make_table(shape, trouble, seed=0))


@pytest.mark.parametrize("name", JUDGES)
def test_on_each_device(name, quick_device):
    """By the routes for small data. Each judge gets another few of the tables."""
    troubles, first = troubles_for(name), list(JUDGES).index(name)
    for i, shape in enumerate(SHAPES):
        table = make_table(shape, troubles[(first + 3 * i) % len(troubles)], seed=1)
        judge(name, table, backend=quick_device)


@pytest.mark.parametrize("name", ROUTES)
def test_the_routes_are_entered(name, lower, always_sparse, monkeypatch):
    missing = set(ROUTES[name])

    def watch(route):
        original = pkgutil.resolve_name(f"xpml.{route}")

        def entered(*arguments, **options):
            missing.discard(route)
            return original(*arguments, **options)

        monkeypatch.setattr(f"xpml.{route}", entered)

    lower()
    for route in ROUTES[name]:
        watch(route)
    for trouble in troubles_for(name)[::-1]:
        for shape in SHAPES if missing else ():
            judge(name, make_table(shape, trouble, seed=0))
    assert not missing


@pytest.mark.slow
@pytest.mark.parametrize(("name", "trouble"), CASES)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("routes", ["as they are", "lowered"])
def test_the_large_form(name, trouble, shape, routes, lower, request):
    if routes == "lowered":
        lower()
        request.getfixturevalue("always_sparse")
    for seed, growth in enumerate([1, 2, 5], start=2):
        judge(name, make_table(shape, trouble, seed, growth))
