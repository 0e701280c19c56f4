import numpy as np
import pytest
from onnx.parser import parse_model

from ridgefuse.ir.expr import Const, Op
from ridgefuse.ir.node import walk
from ridgefuse.passes.rewrite.reciprocals import multiply_by_reciprocals
from tests.importer.harness import lower
from tests.interpreter import interpret

FEEDS = {"x": np.float32([[41, 82, -3, 0], [1e-3, 7, 41, 5]])}


def graph_of(divisor, rest):
    text = f"""<ir_version: 8, opset_import: ["": 17]>
    g (float[2, 4] x) => (float[2, 4] y) <float c = {{{divisor}}}, float one = {{1}}>
    {{ q = Div(x, c)  {rest} }}"""
    return lower(parse_model(text), FEEDS)


def divides(graph):
    nodes = walk(stage.body for stage in graph.stages)
    return any(type(node) is Op and node.name == "div" and type(node.args[1]) is Const for node in nodes)


@pytest.mark.parametrize(
    ("divisor", "rest", "kept"),
    [
        (41, "y = Identity(q)", True),
        (41, "y = Floor(q)", True),
        (41, "f = Floor(q)  y = Exp(f)", True),
        (41, "e = Erf(q)  y = Add(e, q)", True),
        (41, "d = Sub(q, one)  y = Tanh(d)", True),
        (41, "b = Greater(q, one)  w = Where(b, q, x)  y = Softmax(w)", True),
        (2.0**127, "y = Erf(q)", True),
        (-8, "y = Floor(q)", False),
        (41, "y = Erf(q)", False),
        (41, "n = Neg(q)  y = Sigmoid(n)", False),
        (41, "m = Add(q, x)  y = Softmax(m)", False),
    ],
)
def test_a_division_is_kept_wherever_its_last_bit_could_show(divisor, rest, kept):
    before = graph_of(divisor, rest)
    after = multiply_by_reciprocals(before, everywhere=False)
    assert divides(before) and divides(after) == kept
    got, want = (interpret(graph, FEEDS)[graph.outputs["y"]] for graph in (after, before))
    np.testing.assert_allclose(got, want, rtol=0 if kept else 1e-5)


def test_fast_math_keeps_none():
    assert not divides(multiply_by_reciprocals(graph_of(41, "y = Floor(q)"), everywhere=True))


@pytest.mark.parametrize(
    ("rest", "kept"),
    [
        ("s = ReduceSumSquare<axes=[1]>(x)  r = Sqrt(s)  y = Div(x, r)", False),
        ("m = ReduceMax<axes=[1]>(x)  d = Sub(x, m)  e = Exp(d)  s = ReduceSum(e)  y = Div(e, s)", False),
        ("s = ReduceSumSquare<axes=[1]>(x)  r = Sqrt(s)  n = Div(x, r)  y = Floor(n)", True),
        ("e = Exp(x)  s = ReduceSum(e)  y = Div(e, s)", True),  # the total may be too large
        ("s = ReduceSum(x)  y = Div(x, s)", True),
    ],
)
def test_only_a_norm_or_a_softmax_multiplies_by_a_computed_reciprocal(rest, kept):
    nodes = walk(stage.body for stage in multiply_by_reciprocals(graph_of(1, rest), everywhere=False).stages)
    dividends = [node.args[0] for node in nodes if type(node) is Op and node.name == "div"]
    assert any(type(dividend) is not Const for dividend in dividends) == kept
