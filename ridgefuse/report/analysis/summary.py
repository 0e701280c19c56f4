"""What takes the time, in a sentence, and the totals by verdict."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ridgefuse.report.analysis.breakdown import summed
from ridgefuse.report.analysis.rows import KernelRow
from ridgefuse.report.model import Report
from ridgefuse.report.text import duration, percent, plural, share

_MANY = 8  # dispatches
_SMALL = 0.25  # a kernel is small if its dispatch is this much of its time


class Total(NamedTuple):
    bound: str
    ms: float
    limits: str


def lead(report: Report) -> str:
    prediction, sentences = report.prediction, []
    if prediction.transfer_ms > prediction.predicted_ms:
        sentences.append(
            f"Transfers take {percent(share(prediction.transfer_ms, prediction.run_ms))} of a run."
        )
    ops = {node.name: node.op for node in prediction.nodes}
    rows = [row for row in report.rows if row.by_flops and row.ms > 0]
    if not rows:
        return " ".join(sentences)
    op, op_ms = summed((ops[row.by_flops[0]], row.ms) for row in rows)[0]
    rows = [row for row in rows if ops[row.by_flops[0]] == op]
    nodes = summed((row.by_flops[0], row.ms) for row in rows)
    alone = nodes[0][1] > 2 / 3 * op_ms
    rows = [row for row in rows if not alone or row.by_flops[0] == nodes[0][0]]
    ms, count = sum(row.ms for row in rows), sum(row.kernel.runs for row in rows)
    small = count >= _MANY and _dispatching(rows) >= _SMALL
    kernels = plural(count, "small " * small + f"{op} " * (not alone) + "kernel")
    bound = summed((f"{row.kernel.bound} bound ({row.limit.name})", row.ms) for row in rows)[0]
    how = f"{'mostly ' if 2 * bound[1] > ms else 'most often '}" * (bound[1] < 0.9 * ms) + bound[0]
    sentences.append(
        f"{percent(share(ms, report.total_ms))} of the time goes on {kernels}"
        f"{f' of one {op} ({nodes[0][0]})' * alone}{f', {duration(ms / count)} each' * small}, {how}."
    )
    dispatches = sum(row.kernel.runs for row in report.rows)
    if not small and dispatches >= _MANY and (part := _dispatching(report.rows)) >= _SMALL:
        sentences.append(f"Dispatching all {dispatches:,} is {percent(part)} of it.")
    return " ".join(sentences)


def _dispatching(rows: Sequence[KernelRow]) -> float:
    return share(sum(row.kernel.dispatch_ms for row in rows), sum(row.kernel.predicted_ms for row in rows))


def by_verdict(report: Report) -> list[Total]:
    totals = []
    for bound, ms in summed((row.kernel.bound, row.ms) for row in report.rows):
        limits = summed((row.limit.name, row.ms) for row in report.rows if row.kernel.bound == bound)
        parts = (f"{name} {percent(share(part_ms, report.total_ms))}" for name, part_ms in limits)
        totals.append(Total(bound, ms, ", ".join(parts) if limits[1:] else limits[0][0]))
    return totals
