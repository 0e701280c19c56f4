"""Tuning: each distinct kernel's best few schedules are measured, and clear winners go into the Target."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np
from msgspec import Struct

from ridgefuse.codegen.glsl.shader import to_glsl
from ridgefuse.codegen.loops.nest import nest_of
from ridgefuse.codegen.refusal import Refused
from ridgefuse.engine.arrays import check_ports
from ridgefuse.engine.planned import Planned
from ridgefuse.ir.expr import Tensor
from ridgefuse.ir.flow import spans
from ridgefuse.ir.types import Array
from ridgefuse.measure.decisions import compared
from ridgefuse.measure.inputs import valid_inputs
from ridgefuse.measure.results import Progress, silent
from ridgefuse.measure.tuning.contest import Contest
from ridgefuse.passes.tiling.pricing import Priced
from ridgefuse.passes.tiling.search import THOROUGH, Choice, Tiler
from ridgefuse.passes.tiling.tuned import kernel_key, offered, winner_of
from ridgefuse.runtime import Device, Executable
from ridgefuse.target.merging import is_current, with_results
from ridgefuse.target.schema import Target, Winner

CANDIDATES = 6
# For each schedule that is measured, this many of the sketch's best are built and counted.
_BUILT_PER_CANDIDATE = 2
# The quickest of many is partly the luckiest, so it must win again in rounds that did not choose it.
_CHOOSING_ROUNDS, _CONFIRMING_ROUNDS = 7, 11


class KernelTuning(Struct, frozen=True):
    """One distinct kernel's contest. Times are of one dispatch."""

    name: str  # of its first use in the plan
    nodes: tuple[str, ...]
    uses: int
    candidates: int
    first_ms: float  # the cost model's choice
    tuned_ms: float  # the schedule that plans have from now on
    schedule: str
    winner: bool  # that schedule is not the cost model's choice
    wrong: tuple[str, ...]  # schedules whose outputs differed from the first choice's


@dataclass(frozen=True)
class Tuning:
    target: Target
    kernels: tuple[KernelTuning, ...]
    unmeasured: int  # distinct kernels that the budget did not reach


def tune(
    device: Device,
    planned: Planned,
    given: Mapping[str, Array],
    *,
    budget_s: float,
    most: int = CANDIDATES,
    keep: Callable[[Mapping[str, Winner | None]], object] = lambda results: None,
    progress: Progress = silent,
) -> Tuning:
    """`keep` is given each change to the winners. Inputs that are not `given` are made up."""
    target, kernels = planned.plan.target, planned.plan.kernels
    shown = planned.prediction.kernels
    uses: dict[str, list[int]] = {}
    for number, kernel in enumerate(kernels):
        uses.setdefault(kernel_key(kernel), []).append(number)
    # Those that have a winner come last, so that another run gets further than this one.
    order = sorted(
        uses, key=lambda key: (is_current(target, key), -sum(shown[n].predicted_ms for n in uses[key]))
    )
    tiler, results = Tiler(target, half_sums=planned.plan.options.precision == "fp16"), list[KernelTuning]()
    # The model stays loaded, so that contests share its pipelines and weights.
    with planned.compile().load(device, lambda done, total: progress("compiling", done, total)) as model:
        stored, runs = _stored_inputs(planned, model, given, uses)
        order = list(filter(stored.__contains__, order))  # a run may leave out a branch
        deadline = time.monotonic() + budget_s
        for key in order:
            if time.monotonic() >= deadline:
                break
            progress("tuning", len(results), len(order))
            number, inputs = stored.pop(key)
            choices, held = candidates(kernels[number], tiler, most)
            with closing(Contest(device, planned, kernels[number], choices, inputs)) as contest:
                times_ms = contest.times_ms(_CHOOSING_ROUNDS + _CONFIRMING_ROUNDS)
                right = contest.agreeing()
            best = quickest(times_ms, right, held)
            result = {key: winner_of(choices[best].schedule) if best else None}
            if (changed := with_results(target, result, target)) != target:
                target = changed
                keep(result)
            medians_ms = np.median(times_ms[_CHOOSING_ROUNDS:], axis=0)
            results.append(
                KernelTuning(
                    name=shown[number].name,
                    nodes=shown[number].nodes,
                    uses=sum(runs[n] for n in uses[key]),
                    candidates=len(choices),
                    first_ms=float(medians_ms[0]),
                    tuned_ms=float(medians_ms[best]),
                    schedule=str(choices[best].schedule),
                    winner=best > 0,
                    wrong=tuple(str(c.schedule) for c, ok in zip(choices, right, strict=True) if not ok),
                )
            )
    return Tuning(target, tuple(results), len(order) - len(results))


def candidates(kernel: Priced, tiler: Tiler, most: int) -> tuple[list[Choice], int]:
    """Different programs, the cost model's choice first, and the place among them of the kernel's own."""
    nest = nest_of(kernel.group.kernel, kernel.layouts)
    likeliest = list(offered(nest, tiler, tiler.forms[0]))
    # The sketch is least sure between skeletons, so the best of each is counted too.
    leaders = {(type(schedule), schedule.skeleton): schedule for schedule in reversed(likeliest)}
    schedules = [*likeliest[: _BUILT_PER_CANDIDATE * most], *leaders.values()]
    # The planner uses the same forms of access for all kernels, and one kernel may prefer the next best.
    schedules += [s for forms in tiler.forms[1:3] for s in islice(offered(nest, tiler, forms), 1)]
    rivals = []
    for schedule in dict.fromkeys(schedules):
        with suppress(Refused):
            rivals.append(tiler.price(nest, schedule))
    rivals.sort(key=lambda choice: choice.estimate.ms)

    def code(choice: Choice) -> str:
        text = to_glsl(choice.program, tiler.target.device.limits.workgroups_per_axis, [])
        return "\n".join(line for line in text.split("\n") if not line.startswith("//"))

    distinct: dict[str, Choice] = {}
    for choice in (tiler.choose(kernel.group.kernel, kernel.layouts, THOROUGH), kernel.choice):
        distinct.setdefault(code(choice), choice)
    held = len(distinct) - 1
    for choice in rivals:
        if len(distinct) < most:
            distinct.setdefault(code(choice), choice)
    return list(distinct.values()), held


def quickest(times_ms: Array, right: Sequence[bool], held: int) -> int:
    """The rival to use. The one that is `held` stays, unless it is wrong or slower beyond the noise."""
    held = held if right[held] else 0
    choosing, confirming = times_ms[:_CHOOSING_ROUNDS], times_ms[_CHOOSING_ROUNDS:]
    best = int(np.argmin(np.where(right, np.median(choosing, axis=0), np.inf)))
    sides = compared(confirming[:, held], confirming[:, best])
    return best if sides.distinct and sides.fused_ms < sides.apart_ms else held


def _stored_inputs(
    planned: Planned, model: Executable, given: Mapping[str, Array], uses: Mapping[str, Sequence[int]]
) -> tuple[dict[str, tuple[int, dict[Tensor, bytes]]], Counter[int]]:
    """For each distinct kernel that a run of the model reaches, its first use and what that reads.

    And how often each kernel runs.
    """
    kernels, places = planned.plan.kernels, planned.assembly.assembler.places
    check_ports(model.manifest.inputs, given)
    inputs = valid_inputs(model.manifest.inputs, planned.source.whole.graph, given, model.run)
    keys = {number: key for key, numbers in uses.items() for number in numbers}
    firsts = {0, *(span.start for span in spans(planned.plan.flow))}
    stored: dict[str, tuple[int, dict[Tensor, bytes]]] = {}
    runs = Counter[int]()
    for done in model.step(inputs):
        runs[done] += 1
        # A kernel may overwrite its input, so that is read first. Any may precede a part's first.
        for number in [done] * (done in firsts) + [done + 1] * (done + 1 not in firsts):
            if number in keys and keys[number] not in stored:
                group = kernels[number].group
                stored[keys[number]] = (
                    number,
                    {
                        tensor: model.read(*places[tensor], layout.bytes(tensor))
                        for tensor, layout in zip(group.activations, kernels[number].layouts, strict=True)
                        if tensor not in group.outputs
                    },
                )
    return stored, runs
