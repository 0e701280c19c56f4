from functools import cache

import onnx

import ridgefuse as rf
from ridgefuse.report.export.files import write_onnx
from ridgefuse.report.html.page import report_page
from ridgefuse.report.model import Report
from ridgefuse.report.terminal.reports import print_prediction
from tests.report.samples import parsed, printed


@cache
def report():
    text = """g (float[8] x, int64 n, bool flag) => (float[8] y) {
        go = Constant<value=bool {1}>()
        loop = Loop(n, go, x) <body = b (int64 i, bool c, float[8] s) => (bool d, float[8] o) {
            d = Identity(c)  o = Tanh(s) }>
        y = If(flag) <then_branch = t () => (float[8] u) { u = Exp(loop) },
                      else_branch = e () => (float[8] v) { v = Relu(loop) }> }"""
    return Report(rf.plan(parsed(text), "t4", assume={"loop": 7})._planned.prediction)


def test_what_a_run_is_taken_to_do_is_stated_everywhere():
    document = report().to_json()
    assert [(each["node"], each["basis"]) for each in document["control"]] == [
        ("loop", "given"),
        ("y", "assumed"),
    ]
    assert {(k["loop"], k["runs"]) for k in document["kernels"]} == {("loop", 7), (None, 1), (None, 0)}
    output = printed(print_prediction, report())
    assert "loop: 7 trips (given)" in output and "7 runs in loop" in output
    assert all(words in report_page(report()) for words in ("7 trips", "7 runs in loop", "not reached"))


def test_the_graph_of_a_loop_passes_the_checker(tmp_path):
    write_onnx(report(), tmp_path / "g.onnx")
    onnx.checker.check_model(tmp_path / "g.onnx", full_check=True)
