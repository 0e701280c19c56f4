"""The memory lines that a kernel's accesses touch: per subgroup, per workgroup and in all."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np

from ridgefuse.ir.evaluate import evaluate_index
from ridgefuse.ir.expr import Lookup
from ridgefuse.ir.index import Atom, Div, Index, Least, Mod, Var, weighted
from ridgefuse.ir.node import walk
from ridgefuse.ir.program import Launch, Program
from ridgefuse.ir.values import Access, Unrolled
from ridgefuse.target.classes import LINE_BYTES
from ridgefuse.target.schema import Counts

COLD = -1.0
# Typical sizes of a CPU's caches. They only sort lines into classes, whose costs are measured.
_WAY_BYTES, _FIRST_LEVEL, _SECOND_LEVEL, _LAST_LEVEL = 1 << 12, 1 << 15, 1 << 20, 1 << 23
_BANKS = 32


def replays(access: Access, index: Index, launch: Launch, lanes: int) -> float:
    """Lines, or for shared memory passes over the banks, that a subgroup needs beyond the fewest possible."""
    varying = (*launch.across_invocations, launch.lane, launch.invocation)
    terms = tuple([term for term in index.terms if not term[0].variables.isdisjoint(varying)])
    active = min(lanes, launch.invocation.extent)
    return _replays(
        terms, launch.across_invocations, launch.lane, active, access.width, access.form == "shared"
    )


@lru_cache(maxsize=1 << 12)
def _replays(
    terms: tuple[tuple[Atom, int], ...],
    across: tuple[Var, ...],
    lane: Var | None,
    active: int,
    width: int,
    shared: bool,
) -> float:
    if not terms:
        return 0
    index = weighted(terms)
    fewest = math.ceil(active * width / (_BANKS if shared else LINE_BYTES // 4))
    if any(type(node) is Lookup for node in walk([index])):
        return active - fewest
    number = np.arange(active)
    values = dict.fromkeys(index.variables, number * 0) | ({lane: number} if lane else {})
    for var in across:
        values[var], number = number % var.extent, number // var.extent
    words = [word * width for word in evaluate_index(index, values).tolist()]
    if shared:
        # Lanes are served in turns of as many as fill the banks. Those that want one word share it.
        turns = [set(words[at : at + _BANKS // width]) for at in range(0, active, _BANKS // width)]
        return sum(int(np.bincount([word % _BANKS for word in turn]).max()) - 1 for turn in turns)
    return max(len({word * 4 // LINE_BYTES for word in words}) - fewest, 0)


def traffic(
    program: Program, accesses: Sequence[tuple[Access, Index]], abreast: int = 1
) -> tuple[tuple[float, float], ...]:
    """Bytes that the accesses move into a unit, each with the bytes touched since their last use.

    `abreast` workgroups advance together, so what one of them fetches the others find in the last cache.
    """
    launch = program.launch
    spans = _spans(launch, launch.invocation.extent)
    moving = [var for var in launch.across_workgroups if spans[var] < var.extent]

    def touched(access: Access, index: Index, spans: Mapping[Var, int]) -> float:
        return min(
            math.prod(_footprint(index, access.width, spans)), 4 * program.regions[access.region].words
        )

    each = [touched(access, index, spans) for access, index in accesses]
    whole = [touched(access, index, {}) for access, index in accesses]
    first: dict[str, float] = {}
    for (access, _), size in zip(accesses, whole, strict=True):
        region = program.regions[access.region]
        first[access.region] = min(first.get(access.region, 0) + size, 4 * region.words)
    fresh = sum(size for name, size in first.items() if not program.regions[name].parts)
    # Weights were last used a whole run ago. An activation was written a moment ago, or is about to be.
    arriving = (sum(first.values()) - fresh, COLD), (fresh, fresh)
    moved: dict[float, float] = {}
    for (access, index), own, size in zip(accesses, each, whole, strict=True):
        again = own * launch.workgroup.extent - size
        if again > 0:
            repeat = next((place for place, var in enumerate(moving) if var not in index.variables), 0)
            between = touched(access, index, spans | {var: var.extent for var in moving[:repeat]})
            distance = sum(each) - own + between
            period = math.prod(-(-var.extent // spans[var]) for var in moving[:repeat])
            together = again * max(1 - period / abreast, 0)
            # Each of the others has moved on by about a line for every invocation.
            step = min(abreast * launch.invocation.extent * LINE_BYTES, distance)
            moved[step] = moved.get(step, 0) + together
            moved[distance] = moved.get(distance, 0) + again - together
    pairs = (*arriving, *zip(moved.values(), moved, strict=True))
    return tuple((float(size), float(distance)) for size, distance in pairs if size)


def waits(
    program: Program, accesses: Sequence[tuple[Access, Index]], executions: Sequence[float], lanes: int
) -> dict[str, float]:
    """The lines that a device waits for if it runs one subgroup at a time, by class."""
    launch, found = program.launch, defaultdict[str, float](float)
    spans = _spans(launch, min(lanes, launch.invocation.extent))
    subgroups = launch.workgroup.extent * -(-launch.invocation.extent // lanes)
    moving = [var for var in launch.across_workgroups if spans[var] < var.extent]
    written = {binding.region for binding in program.bindings if binding.written}
    shapes = [_footprint(index, access.width, spans) for access, index in accesses]
    together = sum(runs * run for runs, run in shapes)
    unread = {name: 4.0 * region.words for name, region in program.regions.items()}
    for (access, index), (runs, run), times in zip(accesses, shapes, executions, strict=True):
        first = min(math.prod(_footprint(index, access.width, {})), unread[access.region])
        unread[access.region] -= first
        again = max(runs * run * subgroups - first, 0)
        kind = (
            "cold"
            if program.regions[access.region].parts
            else "written"
            if access.region in written
            else "fresh"
        )
        found[f"line.{kind}"] += first / LINE_BYTES
        in_order = not moving or not index.terms or moving[-1] in index.terms[0][0].variables
        found["line.crossed"] += first / LINE_BYTES * (kind != "cold" and not in_order)
        # One run goes on where the last subgroup's ended.
        found["line.jump"] += first / run * (runs > 1)
        repeat = next((place for place, var in enumerate(moving) if var not in index.variables), 0)
        between = math.prod(
            _footprint(index, access.width, spans | {var: var.extent for var in moving[:repeat]})
        )
        distance = together * between / (runs * run) if repeat else together
        nearness = (
            "near" if distance <= _FIRST_LEVEL else "middle" if between + together <= _SECOND_LEVEL else "far"
        )
        found[f"line.{nearness}"] += again / LINE_BYTES
        found["line.rejump"] += again / run * (runs > 1 and nearness != "near")
        found["line.alias"] += times * subgroups * lanes * _evicted(index, access.width, spans)
    activations = found["line.fresh"] + found["line.written"]
    found["line.large"] = activations * min(max(activations * LINE_BYTES / _LAST_LEVEL - 1, 0), 1)
    return {name: float(lines) for name, lines in found.items() if lines}


def first_touches(counts: Counts) -> int:
    """How many leading entries of a kernel's traffic are first touches, of weights or activations."""
    weights = sum(distance == COLD for _, distance in counts.traffic[:1])
    return weights + sum(size == distance for size, distance in counts.traffic[weights : weights + 1])


def _spans(launch: Launch, invocations: int) -> dict[Var, int]:
    """How many values each of the launch's variables takes in that many neighbouring invocations."""
    spans = dict.fromkeys((*launch.across_workgroups, *launch.across_invocations), 1)
    for var in launch.across_invocations:
        spans[var] = min(var.extent, invocations)
        invocations = -(-invocations // var.extent)
    return spans


def _evicted(index: Index, width: int, spans: Mapping[Var, int]) -> float:
    """The share of one loop trip's lines that do not fit in the cache sets that they fall in."""
    apart, common = [], _WAY_BYTES
    for atom, factor in reversed(index.terms):
        values = math.prod(
            [var.extent if type(var) is Unrolled else spans.get(var, 1) for var in atom.variables]
        )
        if values > 1 and (step := abs(factor) * 4 * width) > LINE_BYTES:
            apart.append((step, min(values, atom.high - atom.low + 1)))
            common = math.gcd(common, step)
    return max(1 - _FIRST_LEVEL / max(common, LINE_BYTES) / _places(apart), 0)


def _footprint(index: Index, width: int, spans: Mapping[Var, int]) -> tuple[int, int]:
    """The runs of lines that an index reaches, and their bytes. Variables take `spans` values, or all."""
    run, apart = 4 * width, []
    for atom, factor in reversed(index.terms):
        values, step = _values(atom, spans), abs(factor) * 4 * width
        if step <= max(run, LINE_BYTES):
            run += step * (values - 1)
        elif values > 1:
            apart.append((step, values))
    return _places(apart), -(-run // LINE_BYTES) * LINE_BYTES


def _values(atom: Atom, spans: Mapping[Var, int]) -> int:
    """How many values an atom takes. Variables take `spans` neighbouring values, or all."""
    if isinstance(atom, Var):
        return spans.get(atom, atom.extent)
    if type(atom) is Least and len(moving := (*atom.left.terms, *atom.right.terms)) == 1:
        return min(_values(moving[0][0], spans), atom.high - atom.low + 1)
    values = math.prod([spans.get(var, var.extent) for var in atom.variables])
    if isinstance(atom, Div | Mod):
        parts = [(_values(term, spans), abs(factor)) for term, factor in atom.numerator.terms]
        reach = 1 + sum((count - 1) * factor for count, factor in parts)
        values = min(
            math.prod(count for count, _ in parts), -(-reach // atom.divisor) if type(atom) is Div else reach
        )
    return min(values, atom.high - atom.low + 1)


def _places(moves: Sequence[tuple[int, int]]) -> int:
    """How many places these reach, each a step and its number of values, smallest step first.

    A window and the outputs that it slides over move along one axis, so their places add up.
    """
    places, unit, along = 1, 1, 1
    for step, values in moves:
        if step % unit == 0 and step <= unit * along:
            along += step // unit * (values - 1)
        else:
            places, unit, along = places * along, step, values
    return places * along
