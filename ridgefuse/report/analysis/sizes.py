"""Time against size, and tokens a second, as tables that the terminal and the page both show."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ridgefuse.engine.prediction import Curve, Generation, Turn
from ridgefuse.measure.results import PointMeasurement, TurnMeasurement
from ridgefuse.report.analysis.rows import error
from ridgefuse.report.model import Report
from ridgefuse.report.text import change, duration, figure, interval, percent, share


class Table(NamedTuple):
    title: str
    note: str
    headers: list[str]
    rows: list[list[str]]


def size_tables(report: Report) -> Iterator[Table]:
    if generation := report.prediction.generation:
        yield _generation_table(report, generation)
    for curve in report.prediction.curves:
        yield _curve_table(report, curve)


def measured_points(report: Report, curve: Curve) -> dict[int, PointMeasurement]:
    points = report.measurement.points if report.measurement else ()
    return {point.size: point for point in points if point.dimension == curve.dimension}


def measured_turn(report: Report, turn: Turn) -> TurnMeasurement | None:
    turns = report.measurement.turns if report.measurement else ()
    return next((each for each in turns if (each.context, each.tokens) == (turn.context, turn.tokens)), None)


def _curve_table(report: Report, curve: Curve) -> Table:
    measured, prediction = measured_points(report, curve), report.prediction
    rows = []
    for point in curve.points:
        rows.append([f"{point.size:,}", duration(point.predicted_ms), interval(point.interval_ms)])
        rows[-1] += [duration(point.transfer_ms), *[str(point.plan + 1)] * bool(prediction.splits)]
        if own := measured.get(point.size):
            rows[-1] += [
                duration(own.measured_ms),
                change(error(point.predicted_ms, own.measured_ms, own.drift)),
            ]
        elif measured:
            rows[-1] += ["", ""]
    headers = ["size", "predicted", "likely", "transfers", *["plan"] * bool(prediction.splits)]
    headers += ["measured", "error after drift"] * bool(measured)
    note = "the other dimensions are typical" * (len(prediction.curves) > 1)
    return Table(f"Time against {curve.dimension}", note, headers, rows)


def _generation_table(report: Report, generation: Generation) -> Table:
    rows, measured = [], bool(report.measurement and report.measurement.turns)
    for turn in generation.turns:
        name = f"prompt of {turn.tokens:,}" if turn is generation.first else f"step after {turn.context:,}"
        rate, roof = figure(1e3 * turn.tokens / turn.run_ms, 2), percent(share(turn.roof_ms, turn.run_ms))
        rows.append([name, duration(turn.run_ms), rate, roof, f"{turn.dispatches:,}"])
        if own := measured_turn(report, turn):
            rows[-1] += [
                figure(1e3 * turn.tokens / own.wall_ms, 2),
                change(error(turn.run_ms, own.wall_ms, own.drift)),
            ]
        elif measured:
            rows[-1] += ["", ""]
    headers = ["run", "time", "tokens/s", "of roof", "kernels"]
    note = "whole runs, with the cache kept on the device"
    note += "; errors are after drift" * measured
    if not report.prediction.dims:
        note += "; give the cache's length a range to see others, as in --dim NAME=0..2048"
    return Table("Generation", note, headers + ["measured", "error"] * measured, rows)
