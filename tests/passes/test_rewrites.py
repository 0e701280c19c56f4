"""Each rewrite does its job, and leaves what the graph computes unchanged."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace as changed

from ridgefuse.errors import InputError
from ridgefuse.ir.expr import Guard
from ridgefuse.ir.node import walk
from ridgefuse.passes.options import Options
from ridgefuse.passes.overrides import Overrides, resolve
from ridgefuse.passes.rewrite import simplify, splitting
from ridgefuse.passes.rewrite.fold_affine import fold_affine
from ridgefuse.passes.rewrite.padding import padded_stages
from ridgefuse.passes.tiling.pricing import Pricer
from ridgefuse.passes.tiling.search import Tiler
from ridgefuse.target.store import resolve_target
from tests.harness import assert_close, plan_of, target_named
from tests.importer.harness import build, lower, noise
from tests.interpreter import interpret


def rewritten(rewrite, body, feeds, weights=None, outputs="y"):
    before = simplify.prune(lower(build(body, feeds, weights, outputs), feeds))
    after = rewrite(before)
    old, new = interpret(before, feeds), interpret(after, feeds)
    got = [new[after.outputs[name]].reshape(tensor.shape) for name, tensor in before.outputs.items()]
    assert_close(got, [old[tensor] for tensor in before.outputs.values()], 1e-5)
    return after


def pricer():
    return Pricer(Tiler(target_named("minimum")), {})


def test_unneeded_work_is_pruned():
    graph = rewritten(simplify.prune, "t = Add(x, w) y = Neg(x)", {"x": noise(3)}, {"w": noise(3)})
    assert (len(graph.stages), graph.constants) == (1, {})


def test_equal_chains_are_computed_once():
    body = "a = Exp(x) b = Exp(x) y = Neg(a) z = Neg(b)"
    graph = rewritten(simplify.deduplicate, body, {"x": noise(3)}, outputs="y z")
    assert len(graph.stages) == 2


@pytest.mark.parametrize(("reshapes_only", "stages"), [(False, 1), (True, 2)])
def test_views_are_folded_into_their_readers(reshapes_only, stages):
    graph = rewritten(
        lambda graph: simplify.fold_views(graph, Overrides(), reshapes_only=reshapes_only),
        "a = Reshape(x, s) b = Transpose(a) c = Exp(b) y = Flatten<axis=0>(c)",
        {"x": noise(4, 6)},
        {"s": [3, 8]},
    )
    assert len(graph.stages) == stages


def test_a_constant_output_gets_a_stage():
    graph = rewritten(simplify.copy_constant_outputs, "y = Neg(w)", {}, {"w": noise(3)})
    assert [stage.output for stage in graph.stages] == list(graph.outputs.values())


@pytest.mark.parametrize(("outputs", "stages"), [("y", 2), ("y b", 4)])
def test_scales_and_shifts_fold_into_weights_unless_a_step_is_needed(outputs, stages):
    graph = rewritten(
        lambda graph: fold_affine(graph, Overrides()),
        "a = MatMul(x, w) b = Add(a, p) c = Mul(b, q) y = Add(c, p)",
        {"x": noise(3, 4)},
        {"w": noise(4, 5), "p": noise(5), "q": noise(5, seed=1)},
        outputs,
    )
    assert len(graph.stages) == stages


def test_a_scale_that_differs_by_row_is_not_folded():
    weights = {"w": noise(4, 5), "q": noise(3, 1)}
    body = "a = MatMul(x, w) y = Mul(a, q)"
    graph = rewritten(lambda graph: fold_affine(graph, Overrides()), body, {"x": noise(3, 4)}, weights)
    assert len(graph.stages) == 2


def test_rounding_by_a_large_shift_is_kept():
    weights = {"w": noise(4, 5), "p": noise(5), "q": np.float32(3 << 22), "r": np.float32(-3 << 22)}
    body = "a = MatMul(x, w) b = Add(a, p) c = Add(b, q) y = Add(c, r)"
    graph = rewritten(lambda graph: fold_affine(graph, Overrides()), body, {"x": noise(3, 4)}, weights)
    assert len(graph.stages) == 4


@given(st.lists(st.integers(0, 3), min_size=4, max_size=4), st.integers(1, 3), st.integers(1, 2))
def test_padding_written_out_leaves_no_guard_in_the_sum(pads, stride, dilation):
    def written_out(graph):
        parts = (part for stage in graph.stages for part in padded_stages(stage) or [stage])
        return replace(graph, stages=tuple(parts))

    body = f"y = Conv<pads={pads}, strides=[{stride},1], dilations=[1,{dilation}], group=2>(x, w)"
    graph = rewritten(written_out, body, {"x": noise(2, 12, 7, 6)}, {"w": noise(4, 6, 3, 3)})
    assert not any(isinstance(node, Guard) for node in walk([graph.stages[-1].body]))


@pytest.mark.parametrize(("select_ns", "kernels"), [(1e-3, 1), (50, 2)])
def test_the_target_decides_whether_padding_is_written_out(select_ns, kernels):
    target = target_named("minimum")
    target = changed(target, costs_ns=target.costs_ns | {"alu": select_ns, "index": 1e-3, "fetch": 0.0})
    feeds = {"x": noise(1, 32, 15, 15)}
    model = build("y = Conv<pads=[2,2,2,2]>(x, w)", feeds, {"w": noise(64, 32, 5, 5)})
    assert len(plan_of(model, feeds, target, layout="plain").kernels) == kernels


def test_a_long_concat_becomes_stores_at_offsets():
    feeds = {f"x{place}": noise(2, place + 1) for place in range(10)}
    body = f"y = Concat<axis=1>({', '.join(feeds)})"
    graph = rewritten(lambda graph: splitting.split_concats(graph, pricer(), fusing=True), body, feeds)
    assert [stage.box.start[1] for stage in graph.stages] == np.cumsum(range(10)).tolist()


def test_a_long_reduction_is_summed_in_parts():
    feeds = {"x": noise(1, 200_003), "z": noise(200_003, 1)}
    many_units = Pricer(Tiler(resolve_target("h100")), {})
    graph = rewritten(lambda graph: splitting.split_reductions(graph, many_units), "y = MatMul(x, z)", feeds)
    assert len(graph.stages) == 2


def named_chain():
    feeds = {"x": noise(3)}
    model = build("a = Exp(x) b = Neg(a) y = Abs(b)", feeds)
    for node in model.graph.node:
        node.name = node.op_type.lower()
    return lower(model, feeds)


def test_fusing_two_nodes_takes_in_those_between():
    assert resolve(Options(fuse=("exp,abs",)), named_chain()).together == ({"exp", "neg", "abs"},)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (Options(fuse=("nag",)), "Did you mean 'neg'"),
        (Options(split=("exp",)), "reads only inputs"),
        (Options(fuse=("exp,abs",), split=("neg",)), "both fused and split"),
    ],
)
def test_an_impossible_override_is_explained(options, message):
    with pytest.raises(InputError, match=message):
        resolve(options, named_chain())
