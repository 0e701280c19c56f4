import pytest

import ridgefuse as rf
from tests.api import tiny


def test_load_gives_the_operator_graph():
    graph = rf.load(tiny.dense("batch"), dims={"batch": 3})
    assert (graph.inputs, graph.outputs) == ({"x": (3, 8)}, {"y": (3, 8)})
    product = graph.to_networkx().nodes["product"]
    assert (product["op"], product["flops"]) == ("MatMul", 2 * 3 * 8 * 8)


@pytest.mark.parametrize("function", [rf.load, rf.plan])
def test_open_dimensions_are_refused(function):
    with pytest.raises(rf.InputError, match="--dim batch=1"):
        function(tiny.dense("batch"))


def test_a_plans_parts_sum_to_its_total():
    plan = rf.plan(rf.load(tiny.dense()), target="h100", fusion="none")
    assert len(plan.kernels) == 3
    assert sum(kernel.predicted_ms for kernel in plan.kernels) == pytest.approx(plan.predicted_ms)
    assert sum(node.predicted_ms for node in plan.nodes) == pytest.approx(plan.predicted_ms)
    assert plan.to_json()["predicted_ms"] == pytest.approx(plan.predicted_ms)


@pytest.mark.parametrize("split", ["neg", ["neg"], "relu,neg", [("relu", "neg")]])
def test_overrides_take_a_string_or_a_list(split):
    plan = rf.plan(tiny.dense(), "h100", split=split)
    assert not any({"relu", "neg"} <= set(kernel.nodes) for kernel in plan.kernels)


def test_planning_a_plan_again_keeps_what_is_left_out():
    again = rf.plan(rf.plan(tiny.dense(), "t4", fusion="none"), layout="plain")
    assert (again.target.name, len(again.kernels)) == ("t4", 3)


@pytest.mark.parametrize(
    "options",
    [{"fusion": "all"}, {"dims": 3}, {"shapes": [2, 8]}, {"fuse": 3}, {"split": "absent"}, {"target": 7}],
)
def test_bad_options_are_input_errors(options):
    with pytest.raises(rf.InputError):
        rf.plan(tiny.dense(), **{"target": "h100", **options})


def test_a_bundle_is_not_taken_for_a_model():
    with pytest.raises(rf.InputError, match=r"ridgefuse\.open"):
        rf.compile("model.rfz")


def test_an_unknown_operator_can_be_planned_around_but_not_compiled():
    plan = rf.plan(tiny.with_unknown_operator(), "h100")
    assert [node.name for node in plan.unsupported] == ["odd"]
    with pytest.raises(rf.UnsupportedError, match="'odd'"):
        rf.compile(plan)


def test_dump_writes_each_pass_and_kernel(tmp_path):
    plan = rf.plan(tiny.dense(relu_name="../*/x"), "h100", dump=tmp_path / "a" / "b")
    names = {path.name for path in (tmp_path / "a" / "b").iterdir()}
    assert {"00_imported.txt", *(f"{kernel.name}.glsl" for kernel in plan.kernels)} <= names
    assert any("fusion" in name for name in names)
