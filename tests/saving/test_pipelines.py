"""scikit-learn's pipelines and splitters in model files."""

import inspect
import json
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection
from sklearn.pipeline import Pipeline, make_pipeline

import xpml
from tests.support import labelled, run_python
from xpml.saving.sklearn_objects import SPLITTERS

X, y = labelled(30)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.xpml"


def test_scale_search_save(device, path):
    features = make_pipeline(xpml.StandardScaler(), xpml.PCA(3), memory=str(path.parent))
    steps = Pipeline([("features", features), ("more", "passthrough"), ("svc", xpml.SVC())])
    grid = {"svc__C": [1, 10], "more": ["passthrough", xpml.StandardScaler()]}
    search = xpml.GridSearchCV(steps, grid, cv=model_selection.StratifiedKFold(2)).fit(X, y)
    for model in (search, search.best_estimator_):
        xpml.save(model, path)
        loaded = xpml.load(path, device)
        assert type(loaded) is type(model)
        assert_allclose(loaded.decision_function(X), model.decision_function(X), atol=1e-9)
    assert loaded["features"][1]._backend == device
    assert loaded["features"].memory is None


def test_frames_through_a_saved_pipeline(path):
    frame = pytest.importorskip("pandas").DataFrame(X, columns=[*"abcd"])
    steps = make_pipeline(xpml.StandardScaler(), xpml.PCA(2)).set_output(transform="pandas")
    xpml.save(steps.fit(frame), path)
    assert xpml.load(path).transform(frame).equals(steps.transform(frame))


@pytest.mark.filterwarnings("ignore:The groups parameter")
@pytest.mark.parametrize("name", SPLITTERS)
def test_splitters(name, path):
    first = np.arange(30) % 4 - 1 if name == "PredefinedSplit" else 2
    kind = getattr(model_selection, name)
    drawn = {"random_state": 3} | ({"shuffle": True} if name.endswith("KFold") else {})
    options = {k: v for k, v in drawn.items() if k in inspect.signature(kind).parameters}
    if name.startswith("Repeated"):
        cv = kind(n_splits=2, **options)
    else:
        cv = kind() if name.startswith("LeaveOne") else kind(first, **options)
    xpml.save(xpml.GridSearchCV(xpml.SVC(), {}, cv=cv), path)
    splits = (each.split(X, y, np.arange(30) % 5) for each in (xpml.load(path).cv, cv))
    for found, expected in zip(*splits, strict=True):
        assert_array_equal(found[1], expected[1])


@pytest.mark.parametrize(
    "change",
    [{"steps": [["a", "os.system"]]}, {"steps": 3}, {"memory": "/"}, {"novelty": 1}],
    ids=str,
)
def test_a_pipeline_that_save_would_not_write_is_refused(change, path):
    xpml.save(make_pipeline(xpml.SVC()), path)
    with zipfile.ZipFile(path) as file:
        manifest = json.loads(file.read("manifest.json"))
    manifest["model"]["params"] |= change
    with zipfile.ZipFile(path, "w") as file:
        file.writestr("manifest.json", json.dumps(manifest))
    with pytest.raises(ValueError, match="cannot load"):
        xpml.load(path)


@pytest.mark.processes
def test_loading_without_scikit_learn_says_so(path):
    xpml.save(make_pipeline(xpml.SVC()), path)
    code = f"""
import sys, xpml
sys.modules["sklearn"] = None
try:
    xpml.load({str(path)!r})
except ImportError as error:
    print(error)
"""
    assert run_python(code) == "this model holds a Pipeline, so it needs scikit-learn"
