import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from ridgefuse.errors import InputError
from ridgefuse.measure.results import DecisionMeasurement
from ridgefuse.report.analysis.advice import next_step, verdict
from ridgefuse.report.analysis.breakdown import by_module, by_operator
from ridgefuse.report.model import Report
from ridgefuse.report.terminal import machine
from ridgefuse.report.terminal import reports as terminal
from ridgefuse.report.text import duration, scaled, visible
from tests.report import samples
from tests.report.samples import awkward, blocks, kernel, measurement, planned, prediction, printed


def test_the_summary_counts_identical_layers_together_on_one_screen():
    output = printed(terminal.print_prediction, Report(blocks(200), measurement(blocks(200), drift=1.25)))
    assert len(output.splitlines()) <= 30
    assert re.search(r"k1_conv ×200 +600 ms +750 ms +-20% +75%", output)
    assert re.search(r"Error +-20% +raw; \+0.0% corrected", output)
    assert output.index("k1_conv") < output.index("k0_conv")
    assert "block.*.wide" in output


def test_all_kernels_names_every_node():
    output = printed(terminal.print_prediction, Report(planned()), all_kernels=True)
    assert all(node in output for k in planned().kernels for node in (k.name, *k.nodes))
    assert max(map(len, output.splitlines())) <= 80


def test_a_small_model_lists_every_kernel_unasked():
    output = printed(terminal.print_prediction, Report(blocks(2)))
    assert all(f"k{n}_conv" in output for n in range(4))


def test_doubts_are_said_plainly():
    output = printed(terminal.print_prediction, awkward("odd"))
    assert "odd (uncalibrated)" in output
    assert "The total is partial: it leaves out 1 unsupported node" in output
    stale = replace(blocks(), target=replace(blocks().target, stale="the driver changed"))
    assert "bench (stale)" in printed(terminal.print_prediction, Report(stale))
    assert "old (stale)" in printed(terminal.print_comparison, [("new", blocks()), ("old", stale)])


def test_an_explanation_leads_with_the_greatest_saving():
    report = Report(blocks(), measured_decisions={1: DecisionMeasurement(3.0, 5.0, True)}, baseline=blocks(5))
    output = printed(terminal.print_explanation, report)
    assert output.index("×6  saves 6.00 ms") < output.index("×6  saves 600 µs  fragile")
    assert "it needs too many bindings" in output
    assert "measured 3.00 ms apart, 5.00 ms fused: the choice was wrong" in output
    assert re.search(r"What-if +\+4.00 ms +\+20% on 20.0 ms", output)
    assert "converted to n,h,w,c: t1" in output
    assert "illegal as n,c,h,w" in output


def test_an_explanation_filters_by_node():
    output = printed(terminal.print_explanation, Report(blocks()), node="block/3/wide")
    assert "2 fusion decisions about block/3/wide: 1 fused, 1 illegal" in output
    assert "block/2" not in output
    with pytest.raises(InputError, match="nowhere"):
        printed(terminal.print_explanation, Report(blocks()), node="nowhere")


def every_output(report):
    functions = (terminal.print_prediction, terminal.print_explanation)
    comparison = printed(terminal.print_comparison, [(report.prediction.model, report.prediction)])
    return [*(printed(function, report) for function in functions), comparison]


@pytest.mark.parametrize("name", samples.AWKWARD_NAMES)
def test_names_stay_text(name):
    for output in every_output(awkward(name)):
        assert visible(name) in output
        assert "\x1b" not in output
        assert "two\nlines" not in output


@settings(max_examples=15)
@given(st.text(min_size=1, max_size=120))
def test_any_name_prints_within_the_width(name):
    for output in every_output(awkward(name)):
        assert all(line.isprintable() and len(line) <= 80 for line in output.split("\n"))


def test_a_model_with_no_kernels_prints():
    assert all("0 ms" in output for output in every_output(Report(prediction([]))))


def test_shares_sum_to_the_measured_total():
    report = Report(planned(), measurement(planned()))
    for shares in (by_operator(report), by_module(report, 5)):
        assert sum(ms for _, ms in shares) == pytest.approx(report.measurement.measured_ms)


def test_advice_follows_the_roof():
    streaming = kernel(0, ["a"], 1.0, 0, bound="memory", dominant="memory bandwidth", intensity=0.25)
    assert verdict(streaming, 94).startswith("memory bound at 94% of the roof")
    assert next_step(streaming, 94) == "move fewer bytes"
    assert "larger batch" in next_step(replace(streaming, bound="latency", dominant="dispatch"), 1)


def test_figures():
    assert [duration(ms) for ms in (0, 0.0123, 0.5, 9.996, 1234.5)] == [
        "0 ms",
        "12.3 µs",
        "500 µs",
        "10.0 ms",
        "1,234 ms",
    ]
    assert [scaled(size, "B") for size in (12, 999, 999_900)] == ["12 B", "999 B", "1.00 MB"]


def test_targets_and_devices():
    assert re.search(r"Peak fp32 +100 GFLOP/s", printed(machine.print_calibration, samples.CALIBRATED))
    identity = samples.TARGET.device.identity
    output = printed(machine.print_devices, [identity], 0, [samples.CALIBRATED], ["h100"], ["no glslc"])
    for expected in ("0  test device  (default)", "calibrated 2026-01-02", "h100", "no glslc"):
        assert expected in output


def test_modules_open_until_they_say_something():
    assert by_module(Report(blocks()), 5) == [("block.*.wide", 18), ("block.*.narrow", 6)]
    numbered = prediction([kernel(n, [f"net/{n}/conv"], n + 1.0, n) for n in range(2)])
    assert by_module(Report(numbered), 5) == [("net.1", 2), ("net.0", 1)]
