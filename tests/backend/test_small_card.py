"""A card with little memory: a job fits, or is refused before the work."""

import re
from typing import NamedTuple

import numpy as np
import pytest

from tests import hostcuda
from tests.support import answers, every_estimator, labelled, name_of, normal
from xpml import ops
from xpml.backend import arrays
from xpml.core.estimator import clone


@pytest.mark.parametrize(
    "layout", [np.asarray, np.asfortranarray, lambda x: x[::-1, ::2], np.ravel]
)
@pytest.mark.parametrize("dtype", ["f4", ">f8", "?"])
def test_an_upload_goes_in_pieces(mock_gpu, layout, dtype, monkeypatch):
    monkeypatch.setattr(arrays, "UPLOAD_BYTES", 500)
    X = layout(np.maximum(normal(301, 6), 0).astype(dtype))
    sizes = []
    with hostcuda.counted(lambda name, _, size, __: sizes.append(size * (name == "to_device"))):
        uploaded = mock_gpu.asarray(X)
    assert sum(sizes) == X.nbytes
    assert max(sizes) <= 500
    np.testing.assert_array_equal(uploaded.get(), X)


def test_a_sort_that_runs_out_of_memory_gives_a_remedy(mock_gpu, leave_free):
    leave_free(25 * 10**6)
    x = mock_gpu.xp.zeros(10**6)
    with (
        pytest.raises(MemoryError, match=r"^cupy ran out .*: std::bad_alloc\. Free"),
        ops.job(mock_gpu),
    ):
        mock_gpu.xp.argsort(x)


class Scene(NamedTuple):
    rows: int
    columns: int
    is_on_card: bool


# Each is a card with 8 GB and a table of some gigabytes, at a two-hundredth of the size.
FREE_BYTES = 36 * 10**6
SCENES = {
    "tall": Scene(60_000, 100, True),
    "narrow": Scene(1_000_000, 4, True),
    "wide": Scene(1200, 3000, True),
    "square": Scene(2000, 700, True),
    "larger than the card": Scene(50_000, 200, False),
}
QUADRATIC = ("SVC", "SVR", "OneClassSVM", "AgglomerativeClustering", "SpectralClustering")
QUICK = {"max_iter": 2, "tol": 1e-3, "radius": 1.0, "probability": False}
MAX_LAUNCHES_BEFORE_REFUSAL = 400  # for the passes that check the table and find its equal rows


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "scene", ["wide", *(pytest.param(s, marks=pytest.mark.slow) for s in SCENES if s != "wide")]
)
@pytest.mark.parametrize("model", every_estimator(), ids=name_of)
def test_a_fit_has_room_or_is_refused_before_the_work(
    mock_gpu, leave_free, model, scene, monkeypatch
):
    n, d, is_on_card = SCENES[scene]
    if n > 10_000 and name_of(model).endswith(QUADRATIC):
        pytest.skip("too slow under the mock")
    X, y = labelled(n, d)
    X = mock_gpu.asarray(np.float32(X)) if is_on_card else np.float32(X)
    quick = {name: value for name, value in QUICK.items() if name in model.get_params()}
    model = clone(model).set_params(backend=mock_gpu, **quick)
    monkeypatch.setattr("xpml.backend.memory.UNCHECKED", 2**16)
    leave_free(FREE_BYTES)
    try:
        with hostcuda.counted() as spent:
            model.fit(X, y)
    except MemoryError as error:
        assert re.search("needs .* but cupy has", str(error))  # noqa: PT017
        assert spent["launches"] <= MAX_LAUNCHES_BEFORE_REFUSAL
    else:
        assert answers(model, X[:2])
