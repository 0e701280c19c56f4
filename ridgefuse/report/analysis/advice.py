"""What to do about a slow layer or a slow run. A saving is promised only where a plan has been priced."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from typing import NamedTuple

from ridgefuse.engine.prediction import Prediction, Transfer
from ridgefuse.report.analysis.breakdown import Layer, by_operator
from ridgefuse.report.analysis.rows import KernelRow
from ridgefuse.report.analysis.verdicts import IDLE, level_name
from ridgefuse.report.model import Report
from ridgefuse.report.text import duration, percent, plural, scaled, share

# Above this share of the roof, a better kernel has little left to win.
_NEAR_ROOF_PERCENT = 60
_MATTERS = 0.1  # of a layer's time, or of a run's
_PRODUCTS = ("Conv", "Gemm", "MatMul")


class NextStep(NamedTuple):
    finding: str
    command: str = ""


def next_step(report: Report, layer: Layer) -> str:
    best = min((gain for gain in report.gains if gain.pays), key=layer.gained, default=None)
    if best and layer.gained(best) <= -_MATTERS:
        own, whole = percent(-layer.gained(best)), percent(-best.change)
        return f"With {best.name} it takes {own} less, and a run {whole} less."
    row, kernel, limit = layer.first, layer.first.kernel, layer.first.limit
    if not layer.dispatches:
        return "It is not reached in this run."
    node = " --node " + shlex.quote(row.by_flops[0]) if row.by_flops else ""
    unfused = f"`explain{node}` says what stops fusion."
    tune = "Try `ridgefuse tune`"
    weights = sum(size for size, distance in kernel.counts.traffic if distance < 0)
    is_product = bool(weights) and any(mark in op for op in row.ops for mark in _PRODUCTS)
    smaller = (
        "Seek a cheaper layer: `ridgefuse optimize`"
        if is_product
        else "Only a smaller input is much quicker."
    )
    if limit.detail == "dispatch" and row.loop:
        return (
            f"Its dispatch on each trip is {percent(limit.share)} of its time; only fewer trips avoid that."
        )
    if limit.detail == "dispatch":
        dispatches = f"Its {layer.dispatches:,} dispatches are" if layer.dispatches > 1 else "Its dispatch is"
        return f"{dispatches} {percent(limit.share)} of its time. {unfused}"
    if limit.detail == IDLE:
        return f"It cannot fill the device with {plural(kernel.counts.workgroups, 'workgroup')}. {tune}"
    if limit.name in ("DRAM", "cache") or limit.detail in ("weights", "cache misses"):
        if 2 * weights > sum(size for size, _ in kernel.counts.traffic):
            return f"It reads {scaled(weights, 'B')} of weights. {smaller}"
        return f"It moves {scaled(kernel.bytes / max(kernel.runs, 1), 'B')}, mostly activations. {unfused}"
    floor = duration(sum(row.kernel.roofline_ms for row in layer.rows))
    if (layer.roof_percent or 0) >= _NEAR_ROOF_PERCENT:
        return f"Its {kernel.precision} roof allows {floor} at best. {smaller}"
    return f"{percent(limit.share)} of it is {limit.detail or 'loads'}; its roof allows {floor}. {tune}"


def beyond_roof(report: Report, row: KernelRow) -> str:
    """Why a kernel is quicker than its roof allows, if it is."""
    if round(row.roof_percent or 0) <= 100:
        return ""
    kernel, drift = row.kernel, report.measurement.drift if report.measurement else 1
    if kernel.intensity < kernel.ridge:
        level = level_name(kernel.level, report.prediction.target.roofs)
        why = f"the roof takes every byte to come from {level}, but some are still in a quicker cache"
    else:
        why = (
            "the roof is the rate of one test loop, and the FLOPs counted include some that are never "
            "issued, such as products with padding"
        )
    faster = f"; and the device now runs {percent(1 / drift - 1)} faster than when it was calibrated"
    return f"It is over 100% because {why}{faster * (drift < 0.98)}."


def steps(report: Report) -> Iterator[NextStep]:
    """For the whole model, the priced ones first."""
    prediction = report.prediction
    for gain in report.gains:
        if gain.pays:
            saving = f"{duration(gain.run_ms)} a run, {percent(-gain.change)} less"
            yield NextStep(f"With {gain.name}: {saving} ({gain.how}).", gain.command)
    if finding := transfers(prediction):
        yield NextStep(finding)
    products_ms = sum(ms for op, ms in by_operator(report) if any(mark in op for mark in _PRODUCTS))
    if (part := share(products_ms, report.total_ms + prediction.transfer_ms)) > 3 * _MATTERS:
        yield NextStep(
            f"Products take {percent(part)} of a run. Seek cheaper ones, within an error of 3%:",
            f"ridgefuse optimize {report.arguments or 'MODEL'} --inputs DIR --max-error 0.03 -o OUT.onnx",
        )


def no_gain(report: Report) -> str:
    """Those that were priced and do not pay."""
    found = [
        f"{gain.name} ({percent(gain.change)} slower)" if gain.change >= 0.005 else gain.name
        for gain in report.gains
        if not gain.pays
    ]
    return f"Priced, and not worth it: {', '.join(found)}." if found else ""


def largest_transfer(prediction: Prediction) -> tuple[Transfer, float] | None:
    """With its time, where that matters."""
    roofs = prediction.target.roofs
    rates = {True: roofs.upload_bytes_per_second, False: roofs.download_bytes_per_second}
    times = [(port, 1e3 * port.bytes / rates[port.is_input]) for port in prediction.ports]
    largest = max(times, key=lambda pair: pair[1], default=None)
    copying_ms = sum(ms for _, ms in times)
    matters = prediction.transfer_ms >= _MATTERS * prediction.run_ms
    return largest if matters and 3 * copying_ms >= prediction.transfer_ms else None


def transfers(prediction: Prediction) -> str:
    part = share(prediction.transfer_ms, prediction.run_ms)
    if part < _MATTERS or not prediction.kernels:
        return ""
    start = f"Transfers take {percent(part)} of a run"
    if not (largest := largest_transfer(prediction)):
        submit_ms = prediction.target.roofs.submit_us / 1e3
        if prediction.transfer_ms > 2 * submit_ms and any(
            each.basis != "fixed" for each in prediction.control
        ):
            return (
                f"{start}: each condition that the host reads costs a submission, {duration(submit_ms)}. "
                "Fix the inputs that decide them with --value."
            )
        return (
            f"{start}. Submitting costs {duration(submit_ms)} whatever a run holds, "
            "so models that always run together are quicker as one."
        )
    port, ms = largest
    verb = "uploading" if port.is_input else "reading back"
    found = f"{start}; {verb} {port.name} ({scaled(port.bytes, 'B')}) takes {duration(ms)}."
    if not port.is_input:
        return (
            f"{found} If another run reads it, leave it there with run(on_device=[...]). If you need only "
            "a part, end the model with a Slice or an ArgMax."
        )
    pixels = " If it holds pixels, take uint8 and scale in the model: a quarter of the bytes."
    return f"{found} If another run writes it, pass that DeviceTensor.{pixels * (port.dtype == 'float32')}"
