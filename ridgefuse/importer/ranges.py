"""Dimensions that are given a range, and the symbols that stand for them while a model is imported."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from ridgefuse.errors import InputError
from ridgefuse.ir.expr import rewriter
from ridgefuse.ir.index import Index
from ridgefuse.ir.live import Live, Pin
from ridgefuse.ir.size import (
    Assumptions,
    Equal,
    NeedsStatic,
    Symbol,
    capacity,
    extent_at,
    index_of,
    lowest,
    sized,
    symbols_of,
    value_at,
)
from ridgefuse.ir.types import INT_MAX, Shape

_MOST_TRIED = 1 << 20  # sizes of one dimension at which a condition is worked out now


@dataclass(frozen=True, kw_only=True)
class Dim:
    """A dimension that may have any size from `min` to `max`. Plans suit the `typical` one, or else `max`."""

    max: int
    min: int = 0
    typical: int | None = None

    def __post_init__(self) -> None:
        numbers = [self.min, self.max if self.typical is None else self.typical, self.max]
        if not all(isinstance(number, Integral) and not isinstance(number, bool) for number in numbers):
            raise InputError(f"a range needs whole numbers, but is {self!r}")
        if not 0 <= numbers[0] <= numbers[1] <= numbers[2] <= INT_MAX:
            raise InputError(f"a range needs 0 <= min <= typical <= max < 2**31, but is {self}")

    def __str__(self) -> str:
        return f"{self.min}..{self.max}" + ("" if self.typical is None else f"@{self.typical}")


@dataclass(frozen=True)
class Range:
    """Axes whose ranges are equal have one size."""

    name: str
    least: int
    most: int
    typical: int
    # It comes from a name that is a formula. Exporters get those wrong, so the nodes may correct it.
    loose: bool = False


Ranged = Mapping[str, tuple[int | Range, ...]]


def whole_number(what: str, extent: object) -> int:
    if not isinstance(extent, Integral) or isinstance(extent, bool) or int(extent) < 0:
        raise InputError(f"{what} must be a whole number that is not negative, but is {extent!r}")
    return int(extent)


def range_of(name: str, dim: Dim) -> Range:
    return Range(name, int(dim.min), int(dim.max), int(dim.max if dim.typical is None else dim.typical))


def usual(extent: int | Dim | Range) -> int:
    extent = range_of("", extent) if isinstance(extent, Dim) else extent
    return extent.typical if isinstance(extent, Range) else extent


def ranges_of(shapes: Ranged) -> list[Range]:
    return list(dict.fromkeys(each for shape in shapes.values() for each in shape if isinstance(each, Range)))


class Symbols:
    """Each attempt at an import may pin some dimensions, or find one to be a formula of others."""

    def __init__(self, shapes: Ranged, pins: Mapping[str, str]) -> None:
        """`pins` gives the node that is known to need each of some dimensions fixed."""
        self._shapes = shapes
        self._symbols = {
            each: Symbol(each.name, each.least, each.most, each.typical, 4 * place, False)
            for place, each in enumerate(ranges_of(shapes))
        }
        self._pins = {symbol: pins[symbol.name] for symbol in self._symbols.values() if symbol.name in pins}
        self._defined: dict[Symbol, int] = {}

    def assumptions(self) -> Assumptions:
        return Assumptions(loose=frozenset(symbol for each, symbol in self._symbols.items() if each.loose))

    def shapes(self) -> dict[str, Shape]:
        return {
            name: tuple(self._extent(self._symbols[e]) if isinstance(e, Range) else e for e in shape)
            for name, shape in self._shapes.items()
        }

    def pin(self, need: NeedsStatic) -> None:
        pinned = {symbol: need.node for symbol in need.symbols if not symbol.computed}
        assert pinned.keys() - self._pins.keys(), "another attempt would end the same way"
        self._pins |= pinned
        self._defined = {}

    def define(self, found: Equal) -> None:
        if self._shortened(found):
            return
        rewrite = rewriter(lambda node: index_of(found.extent) if node is found.symbol else node)
        self._defined = {symbol: sized(rewrite(index_of(extent))) for symbol, extent in self._defined.items()}
        self._defined[found.symbol] = found.extent

    def _shortened(self, found: Equal) -> bool:
        """Make the longest part of a sum typically so short that the sum keeps its own bound, if it must."""
        ranges = {symbol: each for each, symbol in self._symbols.items()}
        excess = extent_at(found.extent, {}) - found.symbol.high
        part = max(symbols_of([found.extent]), key=lambda own: (own.typical - own.low, own.offset))
        if excess <= 0 or ranges[found.symbol].loose or part.typical == part.low:
            return False
        size = max(part.typical - excess, part.low)
        self._symbols[ranges[part]] = Symbol(part.name, part.low, part.high, size, part.offset, False)
        self._defined = {}
        return True

    def live(self, conditions: Mapping[Index, str]) -> Live:
        """What a run must check, once an attempt has succeeded."""
        conditions, hosts = dict(conditions), {}
        for each, symbol in self._symbols.items():
            if symbol in self._defined:
                extent = self._defined[symbol]
                least, most = max(lowest(index_of(extent)), 0), capacity(extent)
                least, most = (least, most) if each.loose else (max(least, each.least), min(most, each.most))
                typical = int(value_at(index_of(extent), {}))
                host = hosts[symbol] = Symbol(each.name, least, most, typical, symbol.offset, False)
                sides = (host.index - extent, index_of(extent) - host.index)
                conditions |= dict.fromkeys(sides, "")
            elif symbol not in self._pins and each.least < each.most:
                hosts[symbol] = symbol
        bounds = {host: _narrowed(host, conditions) for host in hosts.values()}
        axes = {
            name: tuple(hosts.get(self._symbols[e]) if isinstance(e, Range) else None for e in shape)
            for name, shape in self._shapes.items()
        }
        return Live(
            {name: own for name, own in axes.items() if any(own)},
            bounds,
            {hosts[symbol]: extent for symbol, extent in self._defined.items()},
            conditions,
            tuple(Pin(symbol.name, symbol.typical, node) for symbol, node in self._pins.items()),
        )

    def _extent(self, symbol: Symbol) -> int:
        return symbol.typical if symbol in self._pins else self._defined.get(symbol, symbol.live)


def _narrowed(symbol: Symbol, conditions: dict[Index, str]) -> tuple[int, int]:
    """Its least and most sizes that meet its own conditions. Those that all between meet are dropped."""
    if symbol.high - symbol.low > _MOST_TRIED:
        return symbol.low, symbol.high
    sizes = np.arange(symbol.low, symbol.high + 1)
    met = {size: value_at(size, {symbol: sizes}) >= 0 for size in conditions if size.symbols == {symbol}}
    fitting = np.flatnonzero(np.all([sizes >= 0, *met.values()], axis=0))
    first, last = fitting[[0, -1]].tolist()
    for size, holds in met.items():
        if holds[first : last + 1].all():
            del conditions[size]
    return symbol.low + first, symbol.low + last
