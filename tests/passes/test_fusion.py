"""What the planner fuses, and why. Only plans are made here; tests/differential runs them."""

import numpy as np
import pytest
from msgspec.structs import replace

import ridgefuse as rf
from benchmarks.planner.exhaustive import GRAPHS, gap, small_model
from ridgefuse.target.device import DeviceInfo, Features, Identity, Limits
from ridgefuse.target.generic import software_target

CPU = software_target(
    DeviceInfo(
        Identity("cpu", "software"),
        Limits(invocations=1024, storage_bindings=32, texel_elements=1 << 27),
        Features(subgroup_size=8, subgroup_shuffle=True, int64=True, unified_memory=True),
    )
)
ROW = "float[96,256] x"
SPELLED = {
    "layer norm": (
        f"{ROW}, float[256] w0, float[256] w1",
        "y = LayerNormalization(x, w0, w1)",
        "m = ReduceMean<axes=[1]>(x) d = Sub(x, m) s = Mul(d, d) v = ReduceMean<axes=[1]>(s) "
        "e = Constant<value_float=1e-5>() p = Add(v, e) r = Sqrt(p) n = Div(d, r) "
        "g = Mul(n, w0) y = Add(g, w1)",
    ),
    "rms norm": (
        f"{ROW}, float[256] w0",
        "y = RMSNormalization(x, w0)",
        "s = Mul(x, x) v = ReduceMean<axes=[1]>(s) e = Constant<value_float=1e-5>() p = Add(v, e) "
        "r = Sqrt(p) n = Div(x, r) y = Mul(n, w0)",
    ),
    "gelu": (
        ROW,
        "y = Gelu(x)",
        "r = Constant<value_float=1.4142135>() o = Constant<value_float=1.0>() "
        "h = Constant<value_float=0.5>() "
        "d = Div(x, r) e = Erf(d) a = Add(e, o) m = Mul(x, a) y = Mul(m, h)",
    ),
    "softmax": (
        ROW,
        "y = Softmax(x)",
        "m = ReduceMax<axes=[1]>(x) d = Sub(x, m) e = Exp(d) a = Constant<value_ints=[1]>() "
        "s = ReduceSum(e, a) y = Div(e, s)",
    ),
}


def named(inputs, body):
    """Each node is named after its output."""
    model = small_model(inputs, body)
    for node in model.graph.node:
        node.name = node.output[0]
    return model


def kernels(inputs, body, target=CPU, **options):
    return [list(kernel.nodes) for kernel in rf.plan(named(inputs, body), target, **options).kernels]


def test_each_mode_fuses_what_it_says():
    graph = "float[64,64] x, float[64,64] w", "a = MatMul(x, w) b = Relu(a) c = Sigmoid(b) y = Mul(b, c)"
    assert kernels(*graph, fusion="none") == [["a"], ["b"], ["c"], ["y"]]
    assert kernels(*graph, fusion="auto") == [["a", "b", "c", "y"]]


def test_rules_leave_a_result_with_two_readers_and_never_fuse_a_prologue():
    graph = "float[64,64] x, float[64,64] w", "a = Relu(x) b = MatMul(a, w) c = Relu(b) y = MatMul(c, c)"
    assert kernels(*graph, fusion="rules") == [["a"], ["b", "c"], ["y"]]


def test_unfused_a_reshape_is_free_and_a_transpose_is_not():
    body = "a = Relu(x) b = Flatten<axis=1>(a) c = Transpose(b) y = Neg(c)"
    assert kernels("float[4,8,8] x", body, fusion="none") == [["a"], ["b", "c"], ["y"]]
    assert len(kernels("float[4,8,8] x", body)) == 1


@pytest.mark.parametrize("target", [CPU, "h100"])
@pytest.mark.parametrize("name", SPELLED)
def test_an_operator_spelled_out_costs_what_the_operator_does(name, target):
    inputs, whole, spelled = SPELLED[name]
    operator = named(inputs, whole)
    operator.opset_import[0].version = 23
    one, many = rf.plan(operator, target), rf.plan(named(inputs, spelled), target)
    assert len(one.kernels) == len(many.kernels) == 1
    assert many.predicted_ms == pytest.approx(one.predicted_ms, rel=0.05)


def test_siblings_share_a_kernel_where_dispatches_are_dear():
    inputs = "float[8,32] x, float[32,32] w0, float[32,32] w1"
    body = "q = MatMul(x, w0) k = MatMul(x, w1) t = Transpose(k) y = MatMul(q, t)"
    plan = rf.plan(named(inputs, body), CPU)
    assert any({"q", "k"} <= set(kernel.nodes) for kernel in plan.kernels)


def test_padding_joins_the_window_that_reads_it():
    body = "p = Constant<value_ints=[0,0,1,1,0,0,1,1]>() a = Pad(x, p) y = Conv<strides=[2,2]>(a, w)"
    assert kernels("float[1,8,40,40] x, float[16,8,3,3] w", body) == [["a", "y"]]


def test_a_concat_is_written_by_its_producers():
    inputs = "float[1,16,24,24] x, float[16,16,1,1] w0, float[24,16,1,1] w1"
    found = kernels(inputs, "a = Conv(x, w0) b = Conv(x, w1) y = Concat<axis=1>(a, b)")
    assert sorted(found) == [["a", "y"], ["b", "y"]]


def test_a_dear_prologue_is_left_apart_and_the_decision_says_why():
    inputs = "float[1,64,48,48] x, float[128,64,5,5] w"
    plan = rf.plan(named(inputs, "a = Erf(x) y = Conv<pads=[2,2,2,2]>(a, w)"), CPU)
    (decision,) = plan.decisions
    assert (decision.fused, decision.kind, decision.nodes) == (False, "prologue", ("a", "y"))
    assert decision.fused_ms > decision.apart_ms
    assert decision.bytes_saved == 2 * 4 * 64 * 48 * 48


def test_an_illegal_fusion_has_a_reason_and_no_time():
    plan = rf.plan(named("float[64,64] x, float[64,64] w", "a = MatMul(x, w) y = MatMul(a, w)"), CPU)
    (decision,) = (each for each in plan.decisions if each.kind != "sequence")
    assert decision.fused_ms is None
    assert "repeated" in decision.reason


def test_two_targets_rightly_get_different_plans():
    graph = "float[1,64,48,48] x, float[128,64,5,5] w", "a = Erf(x) y = Conv<pads=[2,2,2,2]>(a, w)"
    slow_dispatch = replace(CPU, roofs=replace(CPU.roofs, dispatch_us=1e6))
    assert kernels(*graph, CPU) == [["a"], ["y"]]
    assert kernels(*graph, slow_dispatch) == [["a", "y"]]


def test_overrides_force_either_side():
    graph = (
        "float[1,64,48,48] x, float[128,64,5,5] w",
        "a = Erf(x) b = Conv<pads=[2,2,2,2]>(a, w) y = Relu(b)",
    )
    assert kernels(*graph, fuse="y") == [["a"], ["b", "y"]]
    assert kernels(*graph, fuse="a,y") == [["a", "b", "y"]]
    assert kernels(*graph, split="y") == [["a"], ["b"], ["y"]]
    assert kernels(*graph, fuse="a,b", split="b,y") == [["a", "b"], ["y"]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fuse": "y"}, "repeated"),
        ({"split": "yy"}, "Did you mean 'y'"),
        ({"fuse": "y", "split": "y"}, "both"),
    ],
)
def test_an_override_that_cannot_be_met_is_refused(options, message):
    with pytest.raises(rf.RidgefuseError, match=message):
        kernels("float[64,64] x, float[64,64] w", "a = MatMul(x, w) y = MatMul(a, w)", **options)


@pytest.mark.parametrize("name", GRAPHS)
def test_small_graphs_are_planned_as_well_as_by_exhaustive_search(name):
    planned_ms, best_ms, _ = gap(name, CPU)
    assert planned_ms <= 1.02 * best_ms


def test_a_long_chain_meets_no_recursion_limit():
    body = " ".join(f"t{n + 1} = {('Tanh', 'Neg')[n % 2]}(t{n})" for n in range(1500)) + " y = Relu(t1500)"
    plan = rf.plan(named("float[64] t0", body), CPU)
    assert 1 < len(plan.kernels) < 100
    assert sum(node.predicted_ms for node in plan.nodes) == pytest.approx(plan.predicted_ms)


def test_plain_layout_keeps_the_order_of_every_activation():
    model = named(*GRAPHS["residual block"])
    layouts = {
        option: {
            text
            for k in rf.plan(model, CPU, fusion="none", layout=option).kernels
            for text in k.layouts.values()
        }
        for option in ("plain", "auto")
    }
    assert layouts["plain"] == {"n,c,h,w"}
    assert layouts["auto"] > layouts["plain"]


def test_half_precision_halves_what_is_stored():
    model = named(
        "float[128,256] x, float[256,512] w0, float[512,256] w1", "a = MatMul(x, w0) y = MatMul(a, w1)"
    )
    full, half = (rf.plan(model, CPU, precision=precision).memory for precision in ("fp32", "fp16"))
    np.testing.assert_allclose([half.weights, half.arena], [full.weights / 2, full.arena / 2], rtol=0.1)
