"""If, Loop and Scan, against ONNX Runtime."""

import numpy as np
import pytest

from ridgefuse.errors import InputError, ModelError, UnsupportedError
from ridgefuse.importer import NeedsValues, import_model, read_model
from ridgefuse.ir.flow import Branch, Loop, parts
from tests.importer.control import ALWAYS, CASES, POSITIVE, ROWS, SIGNS, STEP, Case, W, branches, loop
from tests.importer.harness import check, noise
from tests.interpreter import interpret


def regions(case):
    graph = import_model(read_model(case.model())).graph
    return [part for part in parts(graph.flow) if isinstance(part, Branch | Loop)]


@pytest.mark.parametrize("name", CASES)
def test_regions_compute_what_onnx_runtime_does(name):
    case = CASES[name]
    assert regions(case)
    for feeds in case.feeds:
        check(case.model(), feeds)


UNROLLED = {
    "short": Case(f"y = Loop(n, yes, h) {loop('s', 'o', f'{ALWAYS} {STEP}')}", ROWS, W | {"n": np.int64(3)}),
    "no trips": Case(
        f"y = Loop(n, yes, h) {loop('s', 'o', f'{ALWAYS} {STEP}')}", ROWS, W | {"n": np.int64(0)}
    ),
    "a tensor that grows": Case(
        f"y = Loop(n, yes, h) {loop('s', 'o', f'{ALWAYS} r = Gather(x, i) o = Concat<axis=0>(s, r)')}",
        ROWS,
        W,
    ),
    "a sequence that grows": Case(
        "q = SequenceEmpty() l = Loop(n, yes, q) "
        + loop("s", "o", f"{ALWAYS} r = Gather(x, i) a = Add(r, h) o = SequenceInsert(s, a)")
        + " y = ConcatFromSequence<axis=0, new_axis=1>(l)",
        ROWS,
        W,
    ),
    "a constant that decides a shape": Case(
        f'l = Loop("", yes, one) {loop("s", "o", "o = Add(s, one) more = Less(o, n)")} '
        "shape = Concat<axis=0>(l, rest) y = Reshape(x, shape)",
        [{"x": noise(2, 12)}],
        W | {"one": np.array([1]), "rest": np.array([-1])},
    ),
    "results that nothing needs": Case(
        f"l = Loop(n, yes, h) {loop('s', 'o', f'{ALWAYS} {STEP}')} y = Neg(h)", ROWS, W
    ),
}


@pytest.mark.parametrize("name", UNROLLED)
def test_loops_that_leave_no_region(name):
    case = UNROLLED[name]
    assert not regions(case)
    check(case.model(), case.feeds[0])


def test_a_body_is_imported_once_however_many_the_trips():
    def stages(trips):
        case = CASES["scan outputs"]
        model = case._replace(constants=W | {"n": np.int64(trips)}).model()
        return len(import_model(read_model(model)).graph.stages)

    assert stages(12) == stages(100_000)


def test_nodes_inside_are_operators_of_their_own():
    graph = import_model(read_model(CASES["counted"].model())).to_networkx()
    assert [op for _, op in graph.nodes(data="op")] == ["Identity", "Gather", "MatMul", "Add", "Tanh", "Loop"]
    assert graph.nodes["MatMul_1"]["flops"] == 12 * 2 * 3 * 6 * 6
    assert graph.has_edge("MatMul_1", "Add_1")


def test_a_flag_that_decides_shapes_is_asked_for():
    flagged = [{"x": noise(2, 3), "p": np.array(flag)} for flag in (True, False)]
    shapes = {"long": np.array([6]), "tall": np.array([3, 2])}
    for text in (
        f"y = If(p) {branches('a = Reshape(x, long)', 'a = Reshape(x, tall)')}",
        f"s = If(p) {branches('a = Shape(x)', 'a = Identity(tall)')} y = Reshape(x, s)",
    ):
        model = Case(text, flagged, shapes).model()
        with pytest.raises(NeedsValues, match="--value p="):
            import_model(read_model(model))
        for feeds in flagged:
            check(model, feeds)


def test_branches_of_different_ranks_are_refused():
    text = f"{POSITIVE} y = If(p) {branches('a = Neg(x)', 'a = Identity(total)')}"
    with pytest.raises(UnsupportedError, match=r"\(If\).*one gives \[30, 6\] but the other \[\]"):
        regions(Case(text, [{"x": noise(30, 6)}], W))


@pytest.mark.parametrize("count", ['""', "many"])
def test_a_loop_that_cannot_end_in_time_is_refused(count):
    text = f"y = Loop({count}, yes, x) {loop('s', 'o', f'{ALWAYS} o = Neg(s)')}"
    with pytest.raises(ModelError, match="more than 1,000,000 times"):
        regions(Case(text, SIGNS, W | {"many": np.int64(10**9)}))


def test_a_count_past_the_limit_is_an_error():
    case = CASES["counted by a run"]
    graph = import_model(read_model(case.model())).graph
    with pytest.raises(InputError, match="more than 1,000,000 times"):
        interpret(graph, case.feeds[0] | {"counts": np.array([10**6, 1])})


def test_a_body_that_does_not_fit_its_node_is_refused():
    with pytest.raises(ModelError, match="does not take and give"):
        regions(Case(f"y = Loop(n, yes, x, x) {loop('s', 'o', f'{ALWAYS} o = Neg(s)')}", SIGNS, W))
    with pytest.raises(ModelError, match="float32 before a trip, and int32 after"):
        regions(Case(f"y = Loop(n, yes, x) {loop('s', 'o', f'{ALWAYS} o = Cast<to=6>(s)')}", SIGNS, W))
