from concurrent.futures import CancelledError
from functools import partial

import pytest

import xpml
from tests.support import labelled, name_of
from xpml.core.estimator import clone
from xpml.ops.runtime import threads
from xpml.ops.runtime.registry import PRIMITIVES


@pytest.mark.parametrize(
    ("model", "figure"),
    [
        (xpml.SVC(), "KKT gap"),
        (xpml.KMeans(3), "inertia"),
        (xpml.MiniBatchKMeans(3), "mean error"),
        (xpml.AgglomerativeClustering(), "0 merges left"),
        (xpml.GridSearchCV(xpml.SVC(), {"C": [1, 2]}), "10/10"),
    ],
    ids=name_of,
)
def test_a_bar_only_on_request(model, figure, capsys):
    clone(model).fit(*labelled())
    assert capsys.readouterr() == ("", "")
    clone(model).set_params(verbose=True).fit(*labelled())
    assert figure in capsys.readouterr().err


@pytest.mark.parametrize("primitive", ["minkowski_tile", "kernel_times"])
def test_a_cancelled_band_of_tiles_ends_at_its_next_tile(primitive, monkeypatch, tune):
    tune(tile=2**10, kernel_columns=16)
    X, y = labelled(300)
    monkeypatch.setenv("XPML_TUNED", "0")
    model, calls = xpml.SVC().fit(X, y), []
    step = PRIMITIVES["kernel_sums" if primitive == "kernel_times" else primitive]
    original = step.definition

    def cancel(*arguments):
        threads._workers.get().is_cancelled = True
        calls.append(arguments)
        return original(*arguments)

    monkeypatch.setattr(step, "definition", cancel)
    call = model.predict if primitive == "kernel_times" else partial(xpml.pairwise_distances, Y=X)
    with pytest.raises(CancelledError):
        call(X[:1])
    assert len(calls) == 1


def test_an_interrupt_stops_the_workers_and_leaves_the_model_as_it_was(monkeypatch, small_tiles):
    model, (X, y) = xpml.KMeans(3, random_state=0).fit(*labelled()), labelled(20_000)
    teams = []

    def interrupt(*arguments):
        teams.append(threads._workers.get())
        raise KeyboardInterrupt

    monkeypatch.setattr("xpml.cluster.kmeans.lloyd.BlockSteps.reassign", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert teams[0].is_cancelled
    assert model.labels_.shape == (60,)
