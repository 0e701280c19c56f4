"""A graph's live dimensions, and the sizes at which it is right."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from ridgefuse.ir.index import Index
from ridgefuse.ir.size import Sizes, Symbol, extent_at, value_at

_MOST_NAMED = 4
_REACH = 33  # networks that need a size to be a multiple of something ask for 64 at most
_RETREATS = 16


class Pin(NamedTuple):
    """A dimension that was to be live, and the node that needs it fixed."""

    dimension: str
    size: int
    node: str


@dataclass(frozen=True)
class Live:
    # For each input that has any, the symbol that the host sets from each axis.
    axes: Mapping[str, tuple[Symbol | None, ...]] = field(default_factory=dict)
    # Each of those symbols' least and most. Nodes may have narrowed what was asked for.
    bounds: Mapping[Symbol, tuple[int, int]] = field(default_factory=dict)
    # Those of them that the graph writes as formulas of the others.
    defined: Mapping[Symbol, int] = field(default_factory=dict)
    # Sizes that a run must not make negative, each with the node that needs that.
    conditions: Mapping[Index, str] = field(default_factory=dict)
    pins: tuple[Pin, ...] = ()

    @property
    def free(self) -> list[Symbol]:
        return [symbol for symbol in self.bounds if symbol not in self.defined]

    def sizes_in(self, shapes: Mapping[str, Sequence[int]]) -> dict[Symbol, int]:
        """Those that the host sets from inputs of these shapes."""
        pairs = (zip(self.axes[name], shapes[name], strict=True) for name in self.axes if name in shapes)
        return {symbol: size for symbol, size in chain(*pairs) if symbol}

    def needs(self) -> str:
        """The first few conditions, for a message."""
        texts = [f"{symbol} = {extent}" for symbol, extent in self.defined.items()]
        texts += [f"{size} >= 0 at node {node!r}" for size, node in self.conditions.items() if node]
        return "; ".join(texts[:_MOST_NAMED]) + "; and more" * (len(texts) > _MOST_NAMED)

    def completed(self, sizes: Sizes) -> dict[Symbol, int]:
        """With the defined symbols worked out, and other dimensions at their typical sizes."""
        free = {symbol: symbol.typical for symbol in self.free} | dict(sizes)
        return {symbol: extent_at(extent, free) for symbol, extent in self.defined.items()} | free

    def broken(self, sizes: Sizes) -> str | None:
        """A node that cannot take these sizes, if there is one."""
        return next((node for size, node in self.conditions.items() if value_at(size, sizes) < 0), None)

    def takes(self, sizes: Sizes) -> bool:
        whole = self.completed(sizes)
        inside = all(least <= whole[symbol] <= most for symbol, (least, most) in self.bounds.items())
        return inside and self.broken(whole) is None

    def nearest(self, symbol: Symbol, size: int, others: Sizes) -> int:
        """A size near this one that the graph takes. It must take `others`, whose own is the last resort."""
        known = others.get(symbol, symbol.typical)
        size = min(max(size, self.bounds[symbol][0]), self.bounds[symbol][1])
        starts = [size + (known - size) * step // _RETREATS for step in range(_RETREATS)]
        tried = (start + sign * gap for start in starts for gap in range(_REACH) for sign in (1, -1))
        return next((each for each in tried if each > 0 and self.takes({**others, symbol: each})), known)
