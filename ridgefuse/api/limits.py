"""Limits on a model's time, for a user's CI."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from ridgefuse.errors import InputError
from ridgefuse.files.json_file import read_object
from ridgefuse.report.analysis.changes import layer_changes
from ridgefuse.report.text import listed

# A prediction repeats exactly until the Target is calibrated again; a measurement never does.
TOLERANCE_PERCENT = {"predicted_ms": 5.0, "measured_ms": 10.0}
_GROWN_SHOWN = 5
Ms = Annotated[float, Meta(ge=0, le=1e300)]


class _Target(Struct):
    name: str
    calibrated: bool
    flops_per_second: dict[str, float] = {}
    bytes_per_second: dict[str, float] = {}

    @property
    def figures(self) -> tuple[float, float]:
        return self.flops_per_second.get("fp32", 0), min(self.bytes_per_second.values(), default=0)


class _Node(Struct, frozen=True):
    name: str
    op: str
    flops: float = 0


class _Kernel(Struct):
    nodes: list[str] = []
    predicted_ms: Ms = 0
    measured_ms: Ms = 0


class _Result(Struct):
    """What a limit reads of the object that `--json` prints."""

    model: str
    target: _Target
    predicted_ms: Ms
    transfer_ms: Ms
    run_ms: Ms | None = None
    nodes: list[_Node] = []
    kernels: list[_Kernel] = []
    values: dict[str, str] = {}
    keep: frozenset[str] = frozenset()
    device: str | None = None
    measured_ms: Ms | None = None
    wall_ms: Ms | None = None

    @property
    def cut(self) -> str:
        options = [f"--value {name}={text}" for name, text in self.values.items()]
        return " ".join(options + [f"--keep {name}" for name in sorted(self.keep)]) or "no --value or --keep"

    def layers_ms(self, key: str) -> dict[str, float]:
        """Each kernel's time, shared among its nodes by their FLOPs."""
        flops, times = {node.name: max(node.flops, 0) for node in self.nodes}, defaultdict[str, float](float)
        for kernel in self.kernels:
            weights = {node: flops.get(node, 0) + 1 for node in kernel.nodes}
            total = sum(weights.values())
            for node, weight in weights.items():
                times[node] += getattr(kernel, key) * weight / total
        return dict(times)

    def times_ms(self, key: str) -> tuple[float, float]:
        """A whole run's and the kernels', both measured or both predicted."""
        if key == "predicted_ms":
            whole_ms = self.run_ms if self.measured_ms is None else None
            return self.predicted_ms + self.transfer_ms if whole_ms is None else whole_ms, self.predicted_ms
        if self.measured_ms is None or self.wall_ms is None:
            raise ValueError("it holds no measured_ms and wall_ms")
        return self.wall_ms if self.run_ms is None else self.run_ms, self.measured_ms


@dataclass(frozen=True)
class TimeLimits:
    key: str  # of the kernels' total: predicted or measured
    max_ms: float | None
    baseline: _Result | None
    tolerance_percent: float

    @staticmethod
    def read(
        key: str, max_ms: float | None, baseline: Path | None, tolerance_percent: float | None
    ) -> TimeLimits:
        for option, value in (("--max-ms", max_ms), ("--tolerance", tolerance_percent)):
            if value is not None and not 0 <= value < math.inf:
                raise InputError(f"{option} must be a number that is not negative, but is {value}")
        if tolerance_percent is not None and baseline is None:
            raise InputError("--tolerance is the allowance over a baseline. Give one: --baseline FILE.json")
        tolerance = TOLERANCE_PERCENT[key] if tolerance_percent is None else tolerance_percent
        return TimeLimits(key, max_ms, _read_baseline(baseline, key) if baseline else None, tolerance)

    def failures(self, document: dict[str, Any], *, chosen_target: bool = True) -> list[str]:
        """`document` is what `--json` prints. A baseline of something else is refused."""
        if self.max_ms is None and self.baseline is None:
            return []
        now, found = msgspec.convert(document, _Result), []
        run_ms = now.times_ms(self.key)[0]
        said = f"a whole run's {self.key.removesuffix('_ms')} time of {run_ms:.4g} ms"
        if self.max_ms is not None and run_ms > self.max_ms:
            found.append(f"{said} is over the limit of {self.max_ms:g} ms")
        if self.max_ms is not None and not (chosen_target or now.target.calibrated):
            found.append(
                f"{said} is of the stand-in target {now.target.name!r}, and of no real device, so it cannot "
                "show that the limit is met. Say which is meant (--target NAME), or measure this machine's: "
                "ridgefuse calibrate"
            )
        if self.baseline:
            self._refuse_other(now, self.baseline)
            if slower := list(self._regressions(now, self.baseline)):
                found += [*slower[:-1], slower[-1] + self._grown(now, self.baseline)]
            found = found or list(self._doubts(now, self.baseline))
        if document["unsupported"] and not found:
            found.append(f"{said} leaves out unsupported nodes, so it cannot show that the limit is met")
        return found

    def _regressions(self, now: _Result, then: _Result) -> Iterator[str]:
        """The kernels are judged alone too, since large transfers would hide them."""
        times = zip(
            ("a whole run's", "the kernels'"), now.times_ms(self.key), then.times_ms(self.key), strict=True
        )
        for whose, ms, earlier_ms in times:
            if ms > earlier_ms * (1 + self.tolerance_percent / 100):
                yield (
                    f"{whose} {self.key.removesuffix('_ms')} time of {ms:.4g} ms is more than "
                    f"{self.tolerance_percent:g}% over the baseline's {earlier_ms:.4g} ms"
                )

    def _grown(self, now: _Result, then: _Result) -> str:
        changes = layer_changes(then.layers_ms(self.key), now.layers_ms(self.key)) if then.kernels else []
        grown = [f"{each.node} ({each.times})" for each in changes if each.more_ms > 0]
        return f". The layers that grew: {listed(grown, _GROWN_SHOWN)}" * bool(grown)

    def _refuse_other(self, now: _Result, then: _Result) -> None:
        names = {"model": (then.model, now.model), "target": (then.target.name, now.target.name)}
        if self.key == "measured_ms":
            names["device"] = str(then.device), str(now.device)
            # A calibration is named after its driver's version, and a new driver is worth checking.
            if then.target.calibrated and now.target.calibrated:
                del names["target"]
        for what, (was, used) in names.items():
            if was != used:
                raise InputError(
                    f"the baseline is of the {what} {was!r}, and this is {used!r}. {_anew(self.key)}"
                )

        if (then.values, then.keep) != (now.values, now.keep):
            raise InputError(
                f"the baseline was made with {then.cut}, and this with {now.cut}. {_anew(self.key)}"
            )

    def _doubts(self, now: _Result, then: _Result) -> Iterator[str]:
        """Two models or targets may have one name, as every model.onnx has."""
        end = f"so it cannot show that the limit is met. {_anew(self.key)}"
        if then.nodes and {(n.name, n.op) for n in then.nodes}.isdisjoint((n.name, n.op) for n in now.nodes):
            yield f"the baseline's model has no node in common with this one, {end}"
        assumed = self.key == "predicted_ms" and not (then.target.calibrated and now.target.calibrated)
        if assumed and not all(map(math.isclose, then.target.figures, now.target.figures)):
            yield f"the baseline's target {then.target.name!r} had other figures, {end}"


def _anew(key: str) -> str:
    return (
        f"Make a baseline: ridgefuse {'profile' if key == 'measured_ms' else 'predict'} MODEL --json > FILE"
    )


def _read_baseline(path: Path, key: str) -> _Result:
    what = f"the baseline {str(path)!r}"
    try:
        result = msgspec.convert(read_object(path, what), _Result)
        result.times_ms(key)
    except InputError as error:
        raise InputError(f"{error}. {_anew(key)}") from None
    except (msgspec.ValidationError, ValueError) as error:
        raise InputError(f"{what} is not what --json prints: {error}. {_anew(key)}") from None
    return result
