"""The kernels that derive live sizes: one starts a run, and another follows each size that a run computes.

The host writes the inputs' dimensions. These kernels check the sizes, and derive the outputs' extents, the
loops' trips and each launch's workgroups, so commands are recorded once and a replayer evaluates no formula.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from ridgefuse.codegen.glsl.shader import workgroup_grid
from ridgefuse.codegen.loops.nest import nest_of
from ridgefuse.codegen.skeletons.listed import build_listed
from ridgefuse.costmodel.counts import count
from ridgefuse.costmodel.timing import estimate
from ridgefuse.ir.expr import (
    Expr,
    FaultKind,
    Read,
    const,
    guard,
    lookup,
    op,
    read_replacer,
    require,
    rewriter,
    value_of,
)
from ridgefuse.ir.flow import Flow, Loop, NewSize, Part, Straight, expanded, new_sizes, parts
from ridgefuse.ir.index import ZERO, Index
from ridgefuse.ir.layout import plain
from ridgefuse.ir.live import Live
from ridgefuse.ir.size import Symbol, capacity, index_of, is_live, larger, smaller, steps_in, symbols_of
from ridgefuse.ir.stage import define
from ridgefuse.passes.fusion.groups import group_of
from ridgefuse.passes.memory.arenas import aligned
from ridgefuse.passes.plan import KernelPlan, Sizing
from ridgefuse.passes.tiling.pricing import Priced
from ridgefuse.passes.tiling.search import Choice
from ridgefuse.target.schema import Target


def with_sizes(plan: KernelPlan, live: Live) -> KernelPlan:
    plan, computed = replace(plan, graph=replace(plan.graph, live=live)), new_sizes(plan.flow)
    trips = [part.trips for part in parts(plan.flow) if isinstance(part, Loop)]
    wanted = _live([*(extent for tensor in plan.outputs.values() for extent in tensor.shape), *trips])
    launches = _live(kernel.choice.program.launch.workgroup.live for kernel in plan.kernels)
    symbols = symbols_of(wanted).union(
        live.bounds, (size.symbol for size in computed), *(k.group.kernel.symbols for k in plan.kernels)
    )
    if not symbols:
        return plan
    end, grids = 4 + max(symbol.offset for symbol in symbols), dict[int, int]()
    extents = {symbol.live: symbol.offset for symbol in symbols if is_live(symbol.live)}
    order = {size.symbol: place for place, size in enumerate(computed)}
    # By their offsets, the words that follow each computed size. Those of the first kernel are under -1.
    words = defaultdict[int, dict[int, int]](dict)

    def derive(extent: int, values: Sequence[int]) -> int:
        nonlocal end
        first, end = end, end + 4 * len(values)
        last = max(order.get(symbol, -1) for symbol in symbols_of([extent]))
        words[last].update(zip(range(first, end, 4), values, strict=True))
        return first

    for extent in wanted:
        if extent not in extents:
            extents[extent] = derive(extent, [larger(extent, 0)])
    for workgroups in launches:
        grids[workgroups] = derive(
            workgroups, _grid(workgroups, plan.target.device.limits.workgroups_per_axis)
        )
    kernels: dict[NewSize | None, Priced] = {}
    if words[-1] or live.conditions:
        kernels[None] = _first_kernel(words[-1] or {end: 0}, list(live.conditions), plan.target)
    kernels |= {size: _later_kernel(size, words[order[size.symbol]], plan.target) for size in computed}
    tables = {kernel.group.outputs[0]: size for size, kernel in kernels.items()}
    return replace(_inserted(plan, kernels), sizing=Sizing(aligned(end + 8), tables, extents, grids))


def _inserted(plan: KernelPlan, added: Mapping[NewSize | None, Priced]) -> KernelPlan:
    kernels: list[Priced] = []
    firsts, steps = dict[int, int](), list[int]()
    for step in plan.steps:
        firsts[sum(firsts.values())] = step

    def renumbered(part: Part | None) -> Flow:
        first = len(kernels)
        if isinstance(part, Straight):
            kernels.extend(plan.kernels[number] for number in part.span)
            steps.extend(firsts[number] for number in part.span if number in firsts)
        elif part is None or isinstance(part, NewSize):
            kernels.append(added[part])
            steps.append(1)
        else:
            return (part,)
        straight = Straight(range(first, len(kernels)))
        return (part, straight) if isinstance(part, NewSize) else (straight,)

    start = renumbered(None) if None in added else ()
    flow = expanded(plan.flow or (Straight(range(len(plan.kernels))),), renumbered)
    return replace(plan, kernels=tuple(kernels), steps=tuple(steps), flow=plan.flow and (*start, *flow))


def _first_kernel(words: Mapping[int, int], conditions: Sequence[Index], target: Target) -> Priced:
    values = {offset: value_of(index_of(word)) for offset, word in words.items()}
    return _kernel(":sizes", (), values, {"shapes": (_all_hold(conditions), const(1, "int32"))}, target)


def _later_kernel(size: NewSize, words: Mapping[int, int], target: Target) -> Priced:
    """It keeps the symbol in its bounds, so that a run at fault is safe. Its faults give the size."""
    symbol: Symbol = size.symbol
    found = size.value[()]
    held = lookup(found - symbol.low, symbol.high - symbol.low + 1) + symbol.low
    known = rewriter(lambda node: held if node is symbol else node)
    values = {symbol.offset: value_of(held)}
    values |= {offset: value_of(known(index_of(word))) for offset, word in words.items()}
    suits = op("and", op("le", symbol.low, found), _all_hold(map(known, size.conditions)))
    checks: dict[FaultKind, tuple[Expr, Expr]] = {}
    if size.may_outgrow:
        checks["capacity"] = op("le", found, symbol.high), found
        suits = op("or", suits, op("lt", symbol.high, found))
    else:
        suits = op("and", suits, op("le", found, symbol.high))
    checks["shapes"] = suits, found + 1
    return _kernel(f":sizes {symbol.name}", (size.node,), values, checks, target)


def _all_hold(conditions: Iterable[Index]) -> Expr:
    holds: Expr = const(True, "bool")
    for condition in conditions:
        holds = op("and", holds, op("le", 0, value_of(condition)))
    return holds


def _kernel(
    name: str,
    nodes: Sequence[str],
    words: Mapping[int, Expr],
    checks: Mapping[FaultKind, tuple[Expr, Expr]],
    target: Target,
) -> Priced:
    """It writes these words, by their rising offsets. Each check has what must hold, and what it reports."""
    places, values = [offset // 4 for offset in words], list(words.values())
    for kind, (holds, _) in checks.items():
        values[0] = require(values[0], holds, kind)

    def element(place: Index) -> Expr:
        between = dict(zip(places, values, strict=True))
        return _among(between, place) if len(places) > 1 else guard(place - places[0], 1, values[0], 0)

    group = group_of(define(name, (places[-1] + 2,), element, nodes), ())
    own = dict(zip(group.inputs, group.kernel.inputs, strict=True))
    layouts = tuple(plain(tensor.rank) for tensor in group.activations)
    nest = nest_of(group.kernel, layouts)
    rename = read_replacer(lambda read: Read(own[read.tensor], (ZERO,)))
    reports = {kind: rename(report) for kind, (_, report) in checks.items()}
    schedule, program = build_listed(nest, target.device, places, reports)
    counts = count(program, target.machine)
    return Priced(group, layouts, Choice(schedule, program, counts, estimate(counts, target)))


def _among(values: Mapping[int, Expr], place: Index) -> Expr:
    """The value at one of these places. Halves are tested, so that the depth stays logarithmic."""
    pairs = list(values.items())
    if len(pairs) == 1:
        return pairs[0][1]
    half = len(pairs) // 2
    return guard(place, pairs[half][0], _among(dict(pairs[:half]), place), _among(dict(pairs[half:]), place))


def _live(extents: Iterable[int]) -> list[int]:
    return list(dict.fromkeys(filter(is_live, extents)))


def _grid(workgroups: int, per_axis: int) -> tuple[int, int, int]:
    columns, rows, _ = workgroup_grid(max(capacity(workgroups), 1), per_axis)
    return larger(smaller(workgroups, columns), 0), steps_in(workgroups, columns) if rows > 1 else 1, 1
