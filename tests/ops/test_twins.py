"""Every twin against its definition, and every definition on the other libraries."""

import numpy as np
import pytest

from xpml import ops
from xpml.backend import NUMPY
from xpml.ops.runtime.registry import PRIMITIVES, Bound, decline, load_twins
from xpml.ops.selfcheck.checking import DECLINES_ALL, PRECISIONS, find_fault

FLOAT32_ONLY = {("cpu", "lowest_products")}  # in float64, BLAS is as quick
WIDENED_BY_TF32 = {"lowest_products"}  # its own test holds the bounds against the true distances


@pytest.mark.parametrize("dtype", PRECISIONS, ids=str)
def test_every_twin_matches_its_definition(device, dtype, subtests):
    with ops.job(device):
        package = ops.current_job().twins
        if package is None:
            pytest.skip("no twins run here")
        assert load_twins(package) == ""
        twins = {each: each.current_twin() for each in PRIMITIVES.values() if each.current_twin()}
        assert len(twins) > 15
        for primitive, twin in twins.items():
            with subtests.test(primitive.name):
                # A checked twin that has failed before would only decline.
                fault = find_fault(primitive, getattr(twin, "function", twin), dtype)
                is_served = dtype == np.float32 or (package, primitive.name) not in FLOAT32_ONLY
                assert fault == ("" if is_served else DECLINES_ALL)


@pytest.mark.every_library
def test_every_definition_gives_numpys_answer(device, subtests):
    if device == NUMPY:
        pytest.skip("NumPy is the reference")
    with ops.job(device):
        for primitive in PRIMITIVES.values():
            is_widened = ops.current_job().uses_tf32 and primitive.name in WIDENED_BY_TF32
            if not primitive.host_only and not is_widened:
                with subtests.test(primitive.name):
                    assert find_fault(primitive, primitive.definition, np.dtype("f4")) == ""


def add_one(totals, places, values):
    return ops.add_at.definition(totals, places, values + 1)


@pytest.mark.parametrize(
    ("twin", "fault"),
    [(lambda *arguments: decline(), DECLINES_ALL), (add_one, "differs from its definition")],
)
def test_the_check_can_fail(twin, fault):
    with ops.job(NUMPY):
        assert find_fault(ops.add_at, twin, np.dtype("f8")) == fault


def test_a_bound_primitive_chooses_once_and_falls_back_call_by_call(monkeypatch):
    def twin(totals, places, values):
        return decline() if values[0] < 0 else "the twin's"

    monkeypatch.delenv("XPML_TUNED", raising=False)
    load_twins("cpu")
    monkeypatch.setitem(ops.add_at.twins, "cpu", twin)
    with ops.job(NUMPY):
        add = ops.add_at.bind(np.zeros(2), np.array([1]))
        monkeypatch.setitem(ops.add_at.twins, "cpu", None)
        assert isinstance(add, Bound)
        assert add(np.array([-3.0])).tolist() == [0, -3]
        assert add(np.array([3.0])) == "the twin's"
