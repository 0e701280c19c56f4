import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from ridgefuse.errors import InputError
from ridgefuse.measure.results import DecisionMeasurement
from ridgefuse.report.analysis.breakdown import by_module, by_operator
from ridgefuse.report.analysis.compare import ComparedPlan, Comparison
from ridgefuse.report.analysis.summary import by_verdict, lead
from ridgefuse.report.model import Report
from ridgefuse.report.terminal import machine
from ridgefuse.report.terminal import reports as terminal
from ridgefuse.report.terminal.comparison import print_comparison
from ridgefuse.report.terminal.explanation import print_explanation
from ridgefuse.report.text import duration, scaled, visible
from tests.report import samples
from tests.report.samples import (
    awkward,
    blocks,
    convolutions,
    kernel,
    measurement,
    planned,
    prediction,
    printed,
)


def test_the_summary_counts_identical_layers_together_on_one_screen():
    output = printed(terminal.print_prediction, Report(blocks(200), measurement(blocks(200), drift=1.25)))
    assert len(output.splitlines()) <= 30
    assert re.search(r"k1_conv ×200 +600 ms +750 ms +-20% +75%", output)
    assert re.search(r"Error +-20% +raw; \+0% corrected", output)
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
    assert "bench (stale)" in printed(
        print_comparison, Comparison([ComparedPlan("new", blocks()), ComparedPlan("old", stale)])
    )


def test_an_explanation_leads_with_the_greatest_saving():
    report = Report(blocks(), measured_decisions={1: DecisionMeasurement(3.0, 5.0, True)}, baseline=blocks(5))
    output = printed(print_explanation, report)
    assert output.index("×6  saves 6.0 ms") < output.index("×6  saves 600 µs  fragile")
    assert "it needs too many bindings" in output
    assert "measured 3.0 ms apart, 5.0 ms fused: the choice was wrong" in output
    assert re.search(r"What-if +\+4.0 ms +\+20% on 20 ms", output)
    assert "converted to n,h,w,c: t1" in output
    assert "illegal as n,c,h,w" in output


def test_an_explanation_filters_by_node():
    output = printed(print_explanation, Report(blocks()), node="block/3/wide")
    assert "2 fusion decisions about block/3/wide: 1 fused, 1 illegal" in output
    assert "block/2" not in output
    with pytest.raises(InputError, match="nowhere"):
        printed(print_explanation, Report(blocks()), node="nowhere")


def every_output(report):
    functions = (terminal.print_prediction, print_explanation)
    comparison = printed(print_comparison, Comparison([ComparedPlan("", report.prediction)]))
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


@pytest.mark.parametrize(
    ("bound", "dominant", "words"),
    [
        ("memory", "memory bandwidth", "DRAM bandwidth"),
        ("memory", "cache 2 bandwidth", "cache 2 bandwidth"),
        ("memory", "load.storage4", "issuing loads"),
        ("memory", "line.cold", "waiting: weights"),
        ("latency", "latency", "waiting: dependent loads"),
        ("latency", "dispatch", "overhead: dispatch"),
        ("compute", "fma16", "arithmetic: multiply-adds"),
    ],
)
def test_a_verdict_says_which_limit_binds(bound, dominant, words):
    report = Report(prediction([kernel(0, ["a"], 1.0, 0, bound=bound, dominant=dominant)]))
    assert f"{bound} bound at 50% of the roof ({words})" in printed(terminal.print_prediction, report)


def test_the_summary_leads_with_many_small_kernels_and_totals_the_verdicts():
    steps = [kernel(n, [f"step{n}"], 0.06, n, bound="latency", dominant="dispatch") for n in range(200)]
    made = prediction([*steps, kernel(200, ["head"], 4.0, 200)])
    lstm = replace(made.nodes[0], name="rnn", op="LSTM", kernels=tuple(k.name for k in steps))
    kernels = (*(replace(k, nodes=("rnn",)) for k in steps), made.kernels[-1])
    report = Report(replace(made, kernels=kernels, nodes=(lstm, made.nodes[-1])))
    assert lead(report) == (
        "75% of the time goes on 200 small kernels of one LSTM (rnn), 60 µs each, latency bound (overhead)."
    )
    assert printed(terminal.print_prediction, report).splitlines()[2].startswith("75% of")
    assert by_verdict(report) == [("latency", pytest.approx(12), "overhead"), ("compute", 4, "arithmetic")]


@pytest.mark.parametrize(("slower", "word"), [(1.9, "held"), (2.1, "missed"), (0.4, "missed")])
def test_a_profile_says_whether_the_prediction_held(slower, word):
    assert re.search(
        f"Prediction +{word}",
        printed(terminal.print_prediction, Report(blocks(), measurement(blocks(), slower))),
    )


def test_figures():
    assert [duration(ms) for ms in (0, 0.0123, 0.5, 0.996, 9.996, 1234.5)] == [
        "0 ms",
        "12 µs",
        "500 µs",
        "1.0 ms",
        "10 ms",
        "1,200 ms",
    ]
    assert [duration(12.34, spread) for spread in (0.01, 0.1)] == ["12.3 ms", "12 ms"]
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


def test_an_explanation_prices_algorithms_in_time_and_memory():
    output = printed(print_explanation, Report(convolutions()))
    assert re.search(r"Winograd F\(2×2, 3×3\) \(convolution\).*saves .*B more", output)
    assert re.search(r"direct convolution: (each )?\S+ .s, 590 kB of weights", output)
