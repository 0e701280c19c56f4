"""What other options or sizes are predicted to gain. Each is priced on the plan that its command gives."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from ridgefuse.engine.prediction import Prediction
from ridgefuse.errors import RidgefuseError
from ridgefuse.report.text import share

_WORTHWHILE = 0.02  # of a whole run


@dataclass(frozen=True)
class Change:
    name: str
    how: str  # and at what cost besides time
    command: str
    predict: Callable[[], Prediction]
    batches: int = 1  # how many of the present runs one of its runs stands for


@dataclass(frozen=True)
class Gain:
    name: str
    how: str
    command: str
    predicted_ms: float  # these times are for the work of one present run
    run_ms: float
    change: float  # in a whole run's time, as a fraction
    kernel_ms: tuple[float, ...]  # what the work of each present kernel would take

    @property
    def pays(self) -> bool:
        return self.change <= -_WORTHWHILE


def price_gains(prediction: Prediction, changes: Iterable[Change]) -> tuple[Gain, ...]:
    """The best first."""
    return tuple(sorted(_priced(prediction, changes if prediction.kernels else ()), key=lambda g: g.change))


def _priced(present: Prediction, changes: Iterable[Change]) -> Iterator[Gain]:
    for change in changes:
        try:
            other = change.predict()
        except RidgefuseError:
            continue
        # A total that leaves out other nodes cannot be set beside this one. The same plan again means that
        # the option did nothing.
        if _left_out(other) != _left_out(present) or (other.kernels, other.run_ms) == (
            present.kernels,
            present.run_ms,
        ):
            continue
        predicted_ms, run_ms = other.predicted_ms / change.batches, other.run_ms / change.batches
        kernel_ms = tuple(ms / change.batches for ms in _by_present_kernel(present, other))
        fraction = share(run_ms - present.run_ms, present.run_ms)
        yield Gain(change.name, change.how, change.command, predicted_ms, run_ms, fraction, kernel_ms)


def _left_out(prediction: Prediction) -> set[str]:
    return {node.name for node in prediction.unsupported}


def _by_present_kernel(present: Prediction, other: Prediction) -> list[float]:
    """The other plan may group nodes differently, so each kernel scales as its nodes' shares do."""
    before = {node.name: node.predicted_ms for node in present.nodes}
    after = {node.name: node.predicted_ms for node in other.nodes}
    times = []
    for kernel in present.kernels:
        was = sum(before[node] for node in kernel.nodes)
        now = sum(after.get(node, 0) for node in kernel.nodes)
        times.append(kernel.predicted_ms * (now / was if was else 1))
    return times
