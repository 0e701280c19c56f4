"""Live sizes: extents that are known only in a run, as formulas of a few symbols.

Strides and memory use a size's capacity, guards and trips its live value, and prices its typical one.
A Size stands wherever an int does. What needs the number itself raises NeedsStatic, and so does a comparison
that the bounds do not decide, unless it can become a condition on the run. `==` compares formulas.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property, lru_cache, partial, reduce
from typing import TYPE_CHECKING, Any, NoReturn

from ridgefuse.ir.index import ZERO, Atom, Div, Formula, Index, Least, Mod, Var, constant, least, weighted
from ridgefuse.ir.node import Node, Rewrite

if TYPE_CHECKING:
    _Extent = int  # only to type checkers: an instance of int would pass for its capacity unnoticed
else:
    _Extent = object


class Symbol(Atom):
    """A number at `offset` in a run's sizes buffer: a dimension of its inputs, unless it is `computed`."""

    def __init__(self, name: str, low: int, high: int, typical: int, offset: int, computed: bool) -> None:
        self.name, self.low, self.high, self.typical = name, low, high, typical
        self.offset, self.computed = offset, computed
        self.text = name if name.isidentifier() else repr(name)
        self.symbols = frozenset((self,))

    @property
    def live(self) -> int:
        return sized(self.index)


Sizes = Mapping[Symbol, int]


class NeedsStatic(Exception):
    """Something needs the numbers of these symbols now. `node` is the model's node that does, if known."""

    def __init__(self, symbols: Iterable[Symbol], node: str = "") -> None:
        self.symbols, self.node = frozenset(symbols), node

    def __str__(self) -> str:
        return ", ".join(sorted(map(str, self.symbols)))


class SizeProduct(Formula):
    """A product of atoms. `left` holds all but the last, in order."""

    sign = "*"

    def bounds(self) -> tuple[int, int]:
        corners = [a * b for a in (self.left.low, self.left.high) for b in (self.right.low, self.right.high)]
        return min(corners), max(corners)

    of = staticmethod(operator.mul)

    def rebuild(self, left: Index, right: Index) -> Index:
        return times(left, right)


class Over(Formula):
    """A quotient by a live size. The numerator is never negative, and the divisor is at least 1."""

    sign = "/"

    def bounds(self) -> tuple[int, int]:
        return self.left.low // self.right.high, self.left.high // self.right.low

    of = staticmethod(operator.floordiv)

    def rebuild(self, left: Index, right: Index) -> Index:
        return _divided(left, right, rebuilt=True)[0]


class Rest(Formula):
    """What is left by an Over."""

    sign = "%"

    def bounds(self) -> tuple[int, int]:
        return 0, min(self.left.high, self.right.high - 1)

    of = staticmethod(operator.mod)

    def rebuild(self, left: Index, right: Index) -> Index:
        return _divided(left, right, rebuilt=True)[1]


class Size(Node, _Extent):
    """Build these with `sized`, which gives an int where it can."""

    __array_ufunc__ = None  # numpy's integers leave arithmetic with it to the methods below

    def __init__(self, index: Index) -> None:
        self.index, self.low, self.high = index, lowest(index), -lowest(-index)
        self._adopt((index,))

    @cached_property
    def typical(self) -> int:
        return int(value_at(self.index, {}))

    def map(self, rewrite: Rewrite) -> int:
        return sized(rewrite(self.index))

    def holds(self, index: Index) -> bool:
        """Whether `0 <= index < self` wherever the index's variables are live."""
        return lowest(index) >= 0 and lowest(self.index - index) > 0

    def __add__(self, other: Any) -> Any:
        return _like(other, self.index + self._operand(other))

    def __sub__(self, other: Any) -> Any:
        return _like(other, self.index - self._operand(other))

    def __rsub__(self, other: Any) -> Any:
        return _like(other, self._operand(other) - self.index)

    def __mul__(self, other: Any) -> Any:
        return _like(other, times(self.index, self._operand(other)))

    def __floordiv__(self, other: Any) -> Any:
        return sized(_divided(self.index, self._operand(other))[0])

    def __rfloordiv__(self, other: Any) -> Any:
        return _like(other, _divided(self._operand(other), self.index)[0])

    def __mod__(self, other: Any) -> Any:
        return sized(_divided(self.index, self._operand(other))[1])

    def __rmod__(self, other: Any) -> Any:
        return _like(other, _divided(self._operand(other), self.index)[1])

    def __neg__(self) -> int:
        return sized(-self.index)

    __radd__, __rmul__ = __add__, __mul__

    def __ge__(self, other: Any) -> bool:
        return _not_negative(self.index - self._operand(other))

    def __gt__(self, other: Any) -> bool:
        return _not_negative(self.index - self._operand(other) - 1)

    def __le__(self, other: Any) -> bool:
        return not self > other

    def __lt__(self, other: Any) -> bool:
        return not self >= other

    def _needed(self, *_: Any, **__: Any) -> NoReturn:
        raise NeedsStatic(self.symbols)

    __index__ = __int__ = __float__ = __array__ = __abs__ = __pow__ = __rpow__ = __round__ = _needed
    __truediv__ = __rtruediv__ = __and__ = __rand__ = __rshift__ = __rlshift__ = bit_length = _needed

    def _operand(self, other: Any) -> Index:
        if isinstance(other, Index):
            return other
        return index_of(other) if hasattr(other, "__index__") else self._needed()

    def __format__(self, _: str) -> str:
        return str(self)

    def __str__(self) -> str:
        return str(self.index)


def sized(index: Index) -> int:
    if not index.terms:
        return index.offset
    size = Size(index)
    return size if size.low < size.high else size.low


def index_of(extent: int) -> Index:
    return extent.index if isinstance(extent, Size) else constant(extent)


def is_live(*extents: int) -> bool:
    return any(type(extent) is Size for extent in extents)


def symbols_of(extents: Iterable[int]) -> frozenset[Symbol]:
    return frozenset[Symbol]().union(*(extent.symbols for extent in extents if isinstance(extent, Size)))


def is_computed(*extents: int) -> bool:
    return any(symbol.computed for symbol in symbols_of(extents))


def as_extent(number: Any) -> int:
    """Without numpy's type, which would make equal shapes print differently."""
    return number if isinstance(number, Size) else int(number)


def capacity(extent: int) -> int:
    return max(extent.high, 0) if isinstance(extent, Size) else extent


def capacities(shape: Iterable[int]) -> tuple[int, ...]:
    return tuple(map(capacity, shape))


def typical(extent: int) -> int:
    """What a live extent is priced at. Nothing can be learnt from an empty one."""
    return max(extent.typical, 1) if isinstance(extent, Size) else extent


def smaller(a: int, b: int) -> int:
    return sized(lesser(index_of(a), index_of(b))) if is_live(a, b) else min(a, b)


def larger(a: int, b: int) -> int:
    return -smaller(-a, -b)


def steps_in(extent: int, size: int) -> int:
    """How many steps of this size cover an extent. Sizes that are at fault can make one negative."""
    return larger(-(-extent // size), 0)


def lesser(a: Index, b: Index) -> Index:
    return a if lowest(b - a) >= 0 else b if lowest(a - b) >= 0 else least(a, b)


def value_at(index: Index, sizes: Mapping[Symbol, Any]) -> Any:
    """A size's value, given numbers or arrays of them. Symbols that are left out are typical."""
    total: Any = index.offset
    for atom, factor in index.terms:
        if isinstance(atom, Symbol):
            value = sizes.get(atom, atom.typical)
        elif isinstance(atom, Formula):
            value = atom.of(value_at(atom.left, sizes), value_at(atom.right, sizes))
        else:
            assert isinstance(atom, Div | Mod)
            value = divmod(value_at(atom.numerator, sizes), atom.divisor)[isinstance(atom, Mod)]
        total = total + factor * value
    return total


def extent_at(extent: int, sizes: Sizes) -> int:
    return max(int(value_at(extent.index, sizes)), 0) if isinstance(extent, Size) else extent


@dataclass
class Assumptions:
    conditions: list[Index] = field(default_factory=list)  # sizes that a run must not make negative
    loose: frozenset[Symbol] = frozenset()  # those whose typical value is only a guess


class Equal(Exception):
    """A dimension has turned out to be a formula of others. Start again with that in its place."""

    def __init__(self, symbol: Symbol, extent: int) -> None:
        self.symbol, self.extent = symbol, extent


_assumed: ContextVar[Assumptions | None] = ContextVar("assumed", default=None)


@contextmanager
def assuming(assumptions: Assumptions | None) -> Iterator[None]:
    """Meanwhile, comparisons go as they do at the typical sizes, and become conditions."""
    token = _assumed.set(assumptions)
    try:
        yield
    finally:
        _assumed.reset(token)


def agreed(a: int, b: int) -> int | None:
    """The one extent that two must be, or None if they differ. A run checks what formulas do not show."""
    if a == b or not is_live(a, b):
        return a if a == b else None
    assumed, symbols = _assumed.get(), symbols_of((a, b))
    for size, number in ((a, b), (b, a)):
        if assumed and _levels_off(size) and capacity(size) == number and size >= number:
            return number
    if assumed and isinstance(a, Size) and isinstance(b, Size) and not is_computed(a, b):
        for symbol, other in sorted(_solutions(a, b), key=partial(_definability, assumed)):
            if symbol in assumed.loose or a.typical == b.typical or 1 not in (a.typical, b.typical):
                raise Equal(symbol, other)
    if assumed and is_computed(a, b):  # their typical values are only guesses
        ones = [size for size in (a, b) if isinstance(size, Size) and size.typical == 1]
        if len(ones) == 1 and 1 not in (a, b):  # it is likely to be broadcast
            raise NeedsStatic(symbols_of(ones))
        assumed.conditions += (index_of(a - b), index_of(b - a))
    elif not (isinstance(a, Size) and isinstance(b, Size) and a.typical == b.typical and a >= b >= a):
        ones = [size for size in (a, b) if isinstance(size, Size) and size.typical == 1]
        raise NeedsStatic(symbols_of(ones) or symbols)
    return min(a, b, key=lambda size: (index_of(size).size, str(size)))


def _levels_off(extent: int) -> bool:
    """Whether it is typically at its most because a minimum holds it there, as a slice's length is."""
    if not isinstance(extent, Size) or extent.typical != extent.high:
        return False
    return all(type(atom) is Least for atom, _ in extent.index.terms)


def _solutions(a: Size, b: Size) -> Iterator[tuple[Symbol, int]]:
    """Each dimension that `a == b` makes a formula of the others."""
    difference = a.index - b.index
    for atom, factor in difference.terms:
        if isinstance(atom, Symbol) and abs(factor) == 1:
            other = sized(atom.index - difference * factor)
            if isinstance(other, Size) and atom not in other.symbols:
                yield atom, other


def _definability(assumed: Assumptions, solution: tuple[Symbol, int]) -> tuple[bool, bool, int]:
    """Least for the one to define: a total before its parts, and the last input's before the first's."""
    symbol, formula = solution
    subtracts = any(factor < 0 for _, factor in index_of(formula).terms)
    return subtracts, symbol not in assumed.loose, -symbol.offset


def alike(first: Iterable[int], second: Iterable[int]) -> bool:
    """Whether two shapes agree."""
    a, b = tuple(first), tuple(second)
    return len(a) == len(b) and all(agreed(*pair) is not None for pair in zip(a, b, strict=True))


def _not_negative(difference: Index) -> bool:
    if lowest(difference) >= 0 or lowest(-difference) > 0:
        return lowest(difference) >= 0
    if (assumed := _assumed.get()) is None:
        raise NeedsStatic(difference.symbols)
    holds = bool(value_at(difference, {}) >= 0)
    assumed.conditions.append(difference if holds else -difference - 1)
    return holds


def _like(other: Any, result: Index) -> Index | int:
    return result if isinstance(other, Index) else sized(result)


def _factors(atom: Atom) -> list[Atom]:
    return [*_factors(atom.left.terms[0][0]), atom.right.terms[0][0]] if type(atom) is SizeProduct else [atom]


def _product(atoms: Iterable[Atom]) -> Index:
    parts = [atom.index for atom in sorted(atoms, key=lambda atom: (bool(atom.variables), atom.text))]
    return reduce(lambda left, right: SizeProduct(left, right).index, parts) if parts else constant(1)


def times(a: Index, b: Index) -> Index:
    """Multiplied out, so that equal products are one node."""
    parts = [(_product((*_factors(x), *_factors(y))), m * n) for x, m in a.terms for y, n in b.terms]
    return weighted([*parts, (a - a.offset, b.offset), (b, a.offset)])


@lru_cache(maxsize=1 << 12)
def _divided(index: Index, divisor: Index, *, rebuilt: bool = False) -> tuple[Index, Index]:
    """The numerator of a `rebuilt` formula is negative only where nothing uses the result."""
    if not divisor.terms:
        if divisor.offset < 0:
            quotient, rest = _divided(-index, -divisor)
            return quotient, -rest
        return index // divisor.offset, index % divisor.offset
    lead, scale = max(divisor.terms, key=lambda term: len(_factors(term[0])))
    parts = []
    for atom, factor in index.terms:
        others = _factors(atom)
        for own in _factors(lead):
            if own not in others or factor % scale:
                break
            others.remove(own)
        else:
            parts.append((_product(others), factor // scale))
    whole = weighted(parts)
    rest = index - times(whole, divisor)
    if rest is ZERO or Size(divisor).holds(rest):
        return whole, rest
    # Memory is kept safe by the atoms' own bounds, which must hold whatever the sizes are.
    if lowest(index) < 0 and index.variables and not rebuilt:
        raise NeedsStatic(divisor.symbols)
    numerator, divisor = -least(-index, ZERO), -least(-divisor, constant(-1))
    return Over(numerator, divisor).index, Rest(numerator, divisor).index


@lru_cache(maxsize=1 << 14)
def lowest(index: Index) -> int:
    """A bound that, unlike `low`, knows that a variable stays below its live extent."""
    terms = {atom: Fraction(factor) for atom, factor in index.terms}
    return max(index.low, math.ceil(_relaxed(terms, Fraction(index.offset), _BRANCHES)))


_BRANCHES = 3  # of minima, each of which doubles the work


def _relaxed(terms: dict[Atom, Fraction], total: Fraction, branches: int) -> Fraction:
    """Put each atom's bound in its place, from the outermost in, so that equal parts cancel."""
    while terms:
        atom = max(terms, key=lambda atom: (bool(atom.variables), atom.size))
        if not (factor := terms.pop(atom)):
            continue
        options = _bounds(atom, upper=factor < 0)[: 2 if branches else 1]
        found = []
        for bound, divisor in options:
            own = terms.copy() if options[1:] else terms
            for inner, scale in bound.terms:
                own[inner] = own.get(inner, 0) + factor * scale / divisor
            found.append((own, total + factor * bound.offset / divisor))
        if options[1:]:
            return max(_relaxed(*each, branches - 1) for each in found)
        total = found[0][1]
    return total


def _bounds(atom: Atom, *, upper: bool) -> list[tuple[Index, int]]:
    """Fractions, each of which bounds an atom from one side."""
    if upper and isinstance(atom, Var):
        return [(index_of(atom.live) - 1, 1)]
    if type(atom) is Div:
        return [(atom.numerator - (0 if upper else atom.divisor - 1), atom.divisor)]
    if upper and type(atom) is Least:
        return [(atom.left, 1), (atom.right, 1)]
    if upper and type(atom) is Rest:
        return [(atom.right - 1, 1)]
    if upper and type(atom) is SizeProduct and atom.variables and min(own.low for own in _factors(atom)) >= 0:
        *others, last = _factors(atom)
        if isinstance(last, Var):
            return [(times(_product(others), index_of(last.live) - 1), 1)]
    return [(constant(atom.high if upper else atom.low), 1)]
