"""Control flow, as a tree whose leaves are ranges of a graph's stages, or of a plan's kernels.

A variable is a tensor that is written more than once: by both branches, before a loop and in it, or a row
on each trip. Every stage that writes one has a box. Conditions and counts are int32 scalars.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from ridgefuse.ir.expr import Tensor
from ridgefuse.ir.index import Index
from ridgefuse.ir.size import Sizes, Symbol, extent_at

NEGATIVE = -2  # what any negative size becomes. A fault reports one more, which must not be 0
OPEN_TRIPS = 10  # what is assumed of a loop whose model gives no hint
MOST_TRIPS = 1_000_000
MOST_OPEN_TRIPS = 100_000  # of a loop that only its condition ends: the host waits for each of its trips


@dataclass(frozen=True)
class Straight:
    span: range


@dataclass(frozen=True)
class Branch:
    node: str
    condition: Tensor
    then: Flow
    otherwise: Flow


@dataclass(frozen=True)
class Loop:
    node: str
    body: Flow
    trips: int  # with a count or a condition, the most that there may be; without, it may be a live size
    counter: Tensor  # a variable that is 0 when the loop begins, and goes up after each trip
    carried: tuple[tuple[Tensor, Tensor], ...] = ()  # after each trip, each first takes its second's value
    count: Tensor | None = None  # the number of trips, where a run computes it before the loop
    condition: Tensor | None = None  # a variable that is read before each trip
    is_open: bool = False  # `trips` is only a limit, and says nothing about the model
    usual: int | None = None  # the trips to assume of a run, if the model gives a better hint than `trips`

    @property
    def past_limit(self) -> str:
        return f"node {self.node!r} loops more than {self.trips:,} times, which is the limit"


@dataclass(frozen=True)
class NewSize:
    """From here on a symbol has the value of a scalar, until its region ends.

    Where its bounds are equal, the graph holds that number instead, and a run only checks it.
    """

    node: str
    symbol: Symbol
    value: Tensor  # an int32 variable
    may_outgrow: bool  # its capacity is a choice, and not a bound that the model sets
    is_given: bool = False  # the user chose its typical value
    # Sizes that a run must not make negative, of which this symbol is the last to be known.
    conditions: tuple[Index, ...] = ()
    needy: str = ""  # the first node that needs one of those, or needs the number


Part = Straight | Branch | Loop | NewSize
Flow = tuple[Part, ...]


def parts(flow: Flow) -> Iterator[Part]:
    """All of them, each before those inside it."""
    for part in flow:
        yield part
        if isinstance(part, Branch):
            yield from parts((*part.then, *part.otherwise))
        elif isinstance(part, Loop):
            yield from parts(part.body)


def spans(flow: Flow) -> list[range]:
    return [part.span for part in parts(flow) if isinstance(part, Straight)]


def new_sizes(flow: Flow) -> list[NewSize]:
    return [part for part in parts(flow) if isinstance(part, NewSize)]


def controls(part: Part) -> tuple[Tensor, ...]:
    """What the host reads to follow it."""
    if isinstance(part, Loop):
        return tuple(filter(None, (part.count, part.condition)))
    return (part.condition,) if isinstance(part, Branch) else ()


def within(part: Branch | Loop, change: Callable[[Flow], Flow]) -> Branch | Loop:
    """The same part, with what lies inside it changed."""
    if isinstance(part, Branch):
        return replace(part, then=change(part.then), otherwise=change(part.otherwise))
    return replace(part, body=change(part.body))


def expanded(flow: Flow, change: Callable[[Part], Flow]) -> Flow:
    """With each part replaced, in their order, and after those inside it."""
    found: list[Part] = []
    for part in flow:
        if isinstance(part, Branch | Loop):
            part = within(part, lambda inner: expanded(inner, change))
        found += change(part)
    return tuple(found)


def flow_at(flow: Flow, sizes: Sizes) -> Flow:
    """With no live number of trips. Symbols that `sizes` leaves out are typical."""

    def fixed(part: Part) -> Flow:
        if not isinstance(part, Loop):
            return (part,)
        usual = None if part.usual is None else extent_at(part.usual, sizes)
        return (replace(part, trips=extent_at(part.trips, sizes), usual=usual),)

    return expanded(flow, fixed)


def executions(
    flow: Flow, taken: Callable[[Branch | Loop], int], times: int = 1
) -> Iterator[tuple[Part, int]]:
    """How often each part is reached. `taken` gives a loop's trips, and 1 or 0 for a branch's condition."""
    for part in flow:
        yield part, times
        if isinstance(part, Branch):
            yield from executions(part.then, taken, times * taken(part))
            yield from executions(part.otherwise, taken, times * (1 - taken(part)))
        elif isinstance(part, Loop):
            yield from executions(part.body, taken, times * taken(part))


def flow_lines(flow: Flow, line: Callable[[int], str], indent: str = "") -> Iterator[str]:
    """`line` gives the text of a stage or a kernel."""
    inner = indent + "  "
    for part in flow:
        if isinstance(part, Straight):
            yield from (indent + line(number) for number in part.span)
        elif isinstance(part, NewSize):
            symbol = part.symbol
            yield f"{indent}size {symbol} = {part.value.name}, from {symbol.low} to {symbol.high}"
        elif isinstance(part, Branch):
            yield f"{indent}if {part.condition.name}:  # {part.node}"
            yield from flow_lines(part.then, line, inner)
            yield f"{indent}else:"
            yield from flow_lines(part.otherwise, line, inner)
        else:
            count = f" and {part.count.name}" if part.count else ""
            condition = f" while {part.condition.name}" if part.condition else ""
            yield f"{indent}for {part.counter.name} below {part.trips}{count}{condition}:  # {part.node}"
            yield from flow_lines(part.body, line, inner)
            yield from (f"{inner}then {now.name} = {following.name}" for now, following in part.carried)
