"""The trips and branches that a prediction takes a run to make."""

from __future__ import annotations

from collections.abc import Sequence
from difflib import get_close_matches
from typing import Final

from ridgefuse.engine.prediction import Control, Grounds
from ridgefuse.errors import InputError
from ridgefuse.ir.flow import OPEN_TRIPS, Branch, Flow, Loop, Straight, controls, executions, parts, spans

_BRANCHES = {"else": 0, "then": 1}


def assumed(
    flow: Flow, entries: Sequence[str], kernels_ms: Sequence[float]
) -> tuple[list[Control], list[int]]:
    """Each branch and loop, and how often each kernel then runs.

    `entries` are the user's. By default a loop makes all its trips, and the slower branch is taken.
    """
    regions = [part for part in parts(flow) if isinstance(part, Branch | Loop)]
    taken = dict(_given(entry, regions) for entry in entries)
    choices: dict[Branch | Loop, int] = {}

    def flow_ms(inner: Flow) -> float:
        reached = executions(inner, choices.__getitem__)
        return sum(times * kernels_ms[n] for p, times in reached if isinstance(p, Straight) for n in p.span)

    for region in reversed(regions):
        if controls(region) and region.node in taken:
            choices[region] = taken[region.node]
        elif isinstance(region, Branch):
            choices[region] = int(flow_ms(region.then) >= flow_ms(region.otherwise))
        elif region.usual is not None:
            choices[region] = min(region.usual, region.trips)
        else:
            choices[region] = OPEN_TRIPS if region.is_open else region.trips
    runs = [1] * len(kernels_ms)
    for part, times in executions(flow, choices.__getitem__):
        if isinstance(part, Straight):
            runs[part.span.start : part.span.stop] = [times] * len(part.span)
    return [_control(region, choices[region], is_given=region.node in taken) for region in regions], runs


def _control(region: Branch | Loop, taken: int, *, is_given: bool) -> Control:
    basis: Grounds = "fixed" if not controls(region) else "given" if is_given else "assumed"
    inside = spans(region.then if isinstance(region, Branch) else region.body)
    kind: Final = "if" if isinstance(region, Branch) else "while" if region.condition else "repeat"
    return Control(region.node, kind, taken, basis, inside[0].start - 1, inside[-1].stop - 1)


def _given(entry: str, regions: Sequence[Branch | Loop]) -> tuple[str, int]:
    name, _, text = map(str.strip, entry.rpartition("="))
    open_ = {region.node: region for region in regions if controls(region)}
    if name not in open_:
        close = get_close_matches(name, open_, n=3) or list(open_)[:3]
        hint = f"Some that it does: {', '.join(map(repr, close))}." if close else "This model has none."
        raise InputError(
            f"--assume takes NODE=TRIPS, NODE=then or NODE=else, for a loop or a branch that a run decides, "
            f"but was given {entry!r}. {hint} A size that a run computes is set with --dim."
        )
    region = open_[name]
    if isinstance(region, Branch):
        if text.lower() not in _BRANCHES:
            raise InputError(f"node {name!r} is a branch: assume then or else, and not {text!r}")
        return name, _BRANCHES[text.lower()]
    if not (text.isascii() and text.isdigit() and len(text) < 10 and int(text) <= region.trips):
        raise InputError(f"node {name!r} is a loop: assume 0 to {region.trips} trips, and not {text!r}")
    return name, int(text)


def trip_bytes(flow: Flow, kernels_bytes: Sequence[int]) -> list[int]:
    """For each kernel, what one trip of its innermost loop touches. Outside loops that is 0."""
    found = [0] * len(kernels_bytes)
    for loop in parts(flow):
        if isinstance(loop, Loop):
            inside = [number for span in spans(loop.body) for number in span]
            total = sum(kernels_bytes[number] for number in inside)
            for number in inside:
                found[number] = total
    return found
