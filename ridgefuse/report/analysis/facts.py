"""The labelled figures that head a report, worded once for the terminal and the page."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ridgefuse.engine.prediction import Control, Prediction
from ridgefuse.measure.results import Measurement
from ridgefuse.report.analysis.rows import error, error_spread
from ridgefuse.report.model import Report
from ridgefuse.report.text import change, duration, figure, interval, listed, percent, plural, scaled, share

Fact = tuple[str, str, str]  # a label, the figure, and what qualifies it


def facts(report: Report) -> list[Fact]:
    prediction, measurement = report.prediction, report.measurement
    partial = "PARTIAL; " if prediction.unsupported else ""
    found = [
        (
            "Predicted",
            duration(prediction.predicted_ms),
            f"{partial}likely {interval(prediction.interval_ms)}",
        )
    ]
    if baseline := report.baseline:
        more_ms = prediction.predicted_ms - baseline.predicted_ms
        found.append(
            (
                "What-if",
                "+" * (more_ms >= 0) + duration(more_ms),
                f"{change(share(more_ms, baseline.predicted_ms))} on {duration(baseline.predicted_ms)} "
                f"without the overrides; kernels {len(baseline.kernels)} → {len(prediction.kernels)}",
            )
        )
    if measurement:
        times, drift = (prediction.apart_ms, measurement.measured_ms), measurement.drift
        noise = f"p95 {duration(measurement.p95_ms)}, spread {percent(measurement.spread)}"
        corrected = f"raw; {change(error(*times, drift))} corrected for a drift of {drift:.2f}×"
        measured = duration(measurement.measured_ms, measurement.spread)
        found += [
            ("Measured", measured, f"median of {measurement.runs} runs; {noise}"),
            _outcome(prediction, measurement),
            ("Error", change(error(*times)), corrected),
        ]
        if spread := error_spread(report.rows, drift):
            note = f"median error by time, corrected; 90% within {percent(spread[1])}"
            found.append(("Per kernel", percent(spread[0]), note))
        whole = duration(prediction.run_ms)
        found.append(("Whole run", duration(measurement.wall_ms), f"by the host's clock; predicted {whole}"))
    else:
        found.append(("Whole run", duration(prediction.run_ms), "kernels and transfers together"))
    if prediction.control:
        found.append(_control(prediction.control))
    found += _sizes(prediction)
    memory = prediction.memory
    flops, moved = sum(k.flops for k in prediction.kernels), sum(k.bytes for k in prediction.kernels)
    return [
        *found,
        ("Transfers", duration(prediction.transfer_ms), "predicted on top, for copies and submission"),
        (
            "Peak memory",
            scaled(prediction.peak_bytes, "B"),
            f"weights {scaled(memory.weights, 'B')}, activations {scaled(memory.arena, 'B')}, "
            f"I/O {scaled(memory.ports, 'B')}"
            + ", and its other plans"
            * (prediction.peak_bytes > memory.peak),
        ),
        (
            "Work",
            scaled(flops, "FLOP"),
            f"{scaled(moved, 'B')}, {figure(share(flops, moved))} FLOP/B; "
            f"{plural(len(prediction.nodes), 'node')} in {plural(len(prediction.kernels), 'kernel')}",
        ),
    ]


def _sizes(prediction: Prediction) -> Iterator[Fact]:
    if dims := prediction.dims:
        words = [f"{span.name} {span.size:,} of {span.least}..{span.most}" for span in dims]
        yield "Priced at", plural(len(dims), "size"), listed(words)
    if sizes := prediction.computed:
        ordered = sorted(sizes, key=lambda each: (not each.may_outgrow, -each.size))
        words = [f"{each.name}: {each.size:,} of at most {each.most:,} ({each.basis})" for each in ordered]
        hint = "; --dim sets them" * any(each.basis == "assumed" for each in sizes)
        yield "Computed sizes", f"{len(sizes):,}", listed(words, 3) + hint
    if generation := prediction.generation:
        if first := generation.first:
            yield "First token", duration(first.run_ms), f"predicted, after a prompt of {first.tokens:,}"
        for step in generation.steps[-1:]:
            rate = figure(1e3 * step.tokens / step.run_ms, 2)
            yield "Tokens a second", rate, f"predicted, at a context of {step.context:,}"


def _control(control: Sequence[Control]) -> Fact:
    """Those that the model does not fix come first."""
    words = [
        f"{each.node}: {taken(each)} ({each.basis})"
        for each in sorted(control, key=lambda each: each.basis == "fixed")
    ]
    hint = "; --assume sets them" * any(each.basis == "assumed" for each in control)
    return "Control flow", plural(len(control), "node"), listed(words, 4) + hint


def taken(control: Control) -> str:
    return ("else", "then")[control.taken] if control.kind == "if" else plural(control.taken, "trip")


def held(prediction: Prediction, measurement: Measurement, drift: float = 1.0) -> bool:
    """Whether the measurement lies in the interval of the kernels run one after another, as it timed them."""
    low_ms, high_ms = (
        drift * ms * share(prediction.apart_ms, prediction.predicted_ms) for ms in prediction.interval_ms
    )
    return low_ms <= measurement.measured_ms <= high_ms


def _outcome(prediction: Prediction, measurement: Measurement) -> Fact:
    if held(prediction, measurement):
        return "Prediction", "held", "the measured time lies within its likely range"
    side = "above" if measurement.measured_ms > prediction.apart_ms else "below"
    excuse = "; drift explains that" * held(prediction, measurement, measurement.drift)
    return "Prediction", "missed", f"the measured time lies {side} its likely range{excuse}"
