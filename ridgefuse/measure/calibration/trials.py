"""Layers as trials: in a layout, with a schedule, and at a size that suits the device."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count, islice
from random import Random

from ridgefuse.codegen.loops.nest import Nest, nest_of
from ridgefuse.codegen.refusal import Refused
from ridgefuse.codegen.skeletons.block_candidates import block_schedules
from ridgefuse.codegen.skeletons.schedule import BlockSchedule
from ridgefuse.ir.expr import Tensor
from ridgefuse.ir.layout import Layout, blocked, innermost, plain
from ridgefuse.measure.calibration.layers import MIX, Layer
from ridgefuse.measure.harness.bench import Trial, weights_of
from ridgefuse.passes.fusion.groups import group_of
from ridgefuse.passes.tiling.pricing import Priced
from ridgefuse.passes.tiling.search import THOROUGH, Choice, Tiler

# A kernel is given enough work to take this many times as long as a bare dispatch, where memory allows.
DISPATCHES, _LONGER_PROBES = 12, 4
MOST_ELEMENTS = 1 << 23
# Forms of access that cost this many times the cheapest are left to the probes: no plan will have them.
_DEAREST_FORMS = 4
Chooser = Callable[[Nest], Choice]


def layers(
    tiler: Tiler, seed: int, *, explore: float, mix: Sequence[Callable[[Random], Layer]] = MIX
) -> Iterator[Trial]:
    """Random layers without end. A share `explore` gets a schedule that the planner would pass over."""
    random = Random(seed)
    for number in count():
        kind = mix[number % len(mix)]
        layer, scheme = kind(random), random.choice((8, 8, 8, 8, 4, 0, 0, -1))
        chooser = _exploring(tiler, random) if random.random() < explore else _planned(tiler)
        yield from sized_trial(
            f"{kind.__name__} {seed}.{number}", layer, tiler, chooser, scheme, random.choice((0, 1, 1))
        )


def _planned(tiler: Tiler) -> Chooser:
    return lambda nest: tiler.choose(nest.kernel, tuple(nest.layouts.values()), THOROUGH)


def _exploring(tiler: Tiler, random: Random) -> Chooser:
    dearest_ns = _DEAREST_FORMS * tiler.forms_ns(tiler.forms[0])
    forms = random.choice([forms for forms in tiler.forms if tiler.forms_ns(forms) <= dearest_ns])
    place, staged = random.random(), random.random() < 0.3

    def choose(nest: Nest) -> Choice:
        offered = tiler.ranked(nest, forms)
        if staged and block_schedules(nest, tiler.target.device):
            offered = (pair for pair in offered if isinstance(pair[1], BlockSchedule))
        best = list(islice(offered, 100))
        options = [schedule for ms, schedule in best if ms < 1.8 * best[0][0]]
        return tiler.price(nest, options[int(place * len(options))])

    return choose


def _layout(tensor: Tensor, scheme: int) -> Layout:
    """Images are in blocks of `scheme` channels, channels-last if it is -1, and plain if it is 0."""
    if (
        tensor.rank == 4
        and tensor.name.split()[0] in ("x", "y", "residual")
        and scheme
        and tensor.shape[1] % 8 == 0
    ):
        return blocked(4, 1, scheme) if scheme > 0 else innermost(4, 1)
    ragged = tensor.rank > 1 and tensor.shape[-1] % 4 and tensor.shape[-1] > 64 and scheme
    return blocked(tensor.rank, tensor.rank - 1, 4) if ragged else plain(tensor.rank)


def _packed(layout: Layout, tensor: Tensor) -> Layout:
    return replace(layout, packed=tensor.dtype == "float16")


def sized_trial(
    name: str, layer: Layer, tiler: Tiler, choose: Chooser, scheme: int = 0, length: float | None = None
) -> Iterator[Trial]:
    """The layer at a batch size that suits the device, unless no kernel can be built for it.

    A probe has no `length`. A GPU's last some microseconds, so there they can afford to be longer.
    """
    length = (_LONGER_PROBES if tiler.target.has_latency else 1) if length is None else length

    def at(batch: int) -> Trial:
        stage = layer(batch)
        stage = replace(stage, output=Tensor(f"y {name}", stage.shape, stage.output.dtype))
        group = group_of(stage, weights_of(stage))
        layouts = tuple(_packed(_layout(tensor, scheme), tensor) for tensor in group.activations)
        return Trial(name, stage, Priced(group, layouts, choose(nest_of(group.kernel, layouts))))

    with suppress(Refused):
        trial = at(1)
        fixed = set(layer(2).inputs)
        largest = max(t.size for t in (*trial.stage.inputs, trial.stage.output) if t not in fixed)
        own = trial.kernel.choice.estimate
        # Work that does not fill the device gets longer only once it does.
        work_ms = max(own.issue_ms * own.filled, own.memory_ms)
        batch = min(round(length * DISPATCHES * own.dispatch_ms / work_ms), MOST_ELEMENTS // largest)
        yield at(batch) if batch > 1 else trial
