"""What calibration asks of a way of timing, and what it gets back."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from ridgefuse.codegen.glsl.support import compilable
from ridgefuse.ir.types import Array
from ridgefuse.measure.calibration.optional import Wrong
from ridgefuse.measure.harness.bench import Trial
from ridgefuse.measure.harness.micro import Micro
from ridgefuse.target.builtin import generic_target
from ridgefuse.target.device import DeviceInfo
from ridgefuse.target.schema import Counts, Target

# Kernels timed between two runs of the reference.
SUITE = 24
_FEWEST_ROUNDS, _TIMING_SECONDS = 7, 60  # a slow device gets fewer rounds


class CalibrationStep(NamedTuple):
    """After each, the costs are fitted again, and the next one's kernels are planned with them."""

    name: str
    batches: range  # of layers. The probes come with the first.
    roofs: bool  # whether the microbenchmarks are timed, as they must be in the first step and the last


@dataclass(frozen=True)
class StepWork:
    name: str
    target: Target
    rounds: int  # at most
    micros: Sequence[Micro]
    trials: Iterable[Trial] = ()  # planned as they are drawn
    plain: bool = False  # whether the plain runs are timed too


@dataclass(frozen=True)
class StepTimes:
    """In ms, by round and dispatch. They may include the trials of earlier steps."""

    micros: dict[Micro, Array]
    trials: Sequence[tuple[str, Counts]]
    # The reference and the suites of trials in turn, beginning and ending with the reference.
    parts: Sequence[Array]
    walls_ms: dict[str, float]  # of the plain runs
    wrong: Wrong


class TimingWay(Protocol):
    """A way of timing kernels. Each checks their results, and keeps a GPU's clock up."""

    assumed: Target
    sizing_turns: int  # how often it may be asked to time microbenchmarks only to size them

    def steps(self, batches: int) -> Sequence[CalibrationStep]: ...

    def time(self, work: StepWork) -> StepTimes: ...


def assumed_target(info: DeviceInfo) -> Target:
    identity = info.identity
    name = f"{identity.name}, {identity.driver_version}".rstrip(", ")
    return replace(compilable(generic_target(info)), name=name)


def rounds_within(most: int, round_seconds: float) -> int:
    """How many rounds are timed, if each takes that long."""
    return min(max(int(_TIMING_SECONDS / max(round_seconds, 1e-9)), _FEWEST_ROUNDS), most)
