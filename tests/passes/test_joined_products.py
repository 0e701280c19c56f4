"""Products of one operand with several weights, and weights in panels."""

import numpy as np
import pytest

from ridgefuse.ir.expr import Arranged
from ridgefuse.passes.memory.weights import packed_weights
from ridgefuse.passes.options import Options
from ridgefuse.passes.pipeline import Shared, make_plan
from ridgefuse.target.store import resolve_target
from tests.harness import assert_close, run_plan, target_named
from tests.importer.harness import build, lower, noise, reference

WEIGHTS = {"a": noise(256, 100), "b": noise(256, 68), "c": noise(68, 256), "bias": noise(68)}
BODY = "y = MatMul(x, a) t = MatMul(x, b) z = Add(t, bias) u = Transpose(c) v = MatMul(x, u)"


def planned(rows, target, *, in_panels, **options):
    feeds = {"x": noise(rows, 256)}
    model = build(BODY, feeds, WEIGHTS, "y z v")
    plan = make_plan(lower(model, feeds), target, Options(**options), shared=Shared(in_panels=in_panels))
    return plan, model, feeds


def test_a_few_rows_make_one_product_unless_the_user_splits_them():
    plan, *_ = planned(1, resolve_target("t4"), in_panels=False)
    assert [choice.chosen.name for choice in plan.algorithms] == ["one product of joined weights"]
    apart, *_ = planned(1, resolve_target("t4"), in_panels=False, split=("MatMul_1,MatMul_2",))
    assert not apart.algorithms


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_plans_for_one_row_and_for_many_read_one_copy(precision):
    def large(rows):
        plan, *_ = planned(rows, resolve_target("t4"), in_panels=True, precision=precision)
        assert any(isinstance(tensor, Arranged) for tensor in plan.graph.constants)
        packed = packed_weights(plan.kernels, plan.graph.constants).values()
        return [each.value().tobytes() for each in packed if each.words > 4096]

    assert large(2) == large(300) and len(large(2)) == 1


@pytest.mark.device
@pytest.mark.parametrize("rows", [1, 3, 70])
@pytest.mark.parametrize("name", ["software", "gpu"])
def test_they_compute_what_the_separate_products_do(device, name, rows):
    plan, model, feeds = planned(rows, target_named(name, device.info), in_panels=True)
    got = run_plan(device, plan, feeds)
    assert_close(got, reference(model, feeds))
    assert np.std(got[1]) > 1
