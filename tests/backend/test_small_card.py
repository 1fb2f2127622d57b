"""A card with little memory: a job fits, or is refused before the work."""

import numpy as np
import pytest

from tests import hostcuda
from tests.support import normal
from xpml import ops
from xpml.backend import arrays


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


def test_a_sort_that_runs_out_of_memory_gives_a_remedy(small_card):
    card = small_card(25)
    x = card.xp.zeros(10**6)
    with (
        pytest.raises(MemoryError, match=r"^cupy ran out .*: std::bad_alloc\. Free"),
        ops.job(card),
    ):
        card.xp.argsort(x)
