"""Index algebra: a constant plus integer multiples of bounded atoms, normalised when built.

Division and remainder round towards minus infinity, as Python's do. Normal form keeps every
numerator non-negative, so a kernel never divides a negative number.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from hashlib import sha256
from typing import Any

import numpy as np

from ridgefuse.ir.node import Node, Rewrite

_LONGEST_TEXT = 200


class Atom(Node):
    low: int
    high: int
    text: str  # also orders the terms of an index
    size = 1  # its atoms when it is written out, with no part shared

    @property
    def index(self) -> Index:
        return constant(self.low) if self.low == self.high else Index(((self, 1),), 0)

    def map(self, rewrite: Rewrite) -> Index:
        return self.index

    def __str__(self) -> str:
        return self.text


class Var(Atom):
    """A variable that runs from 0 to `live - 1`. Where that is a live size, `extent` is its capacity."""

    def __init__(self, name: str, live: int) -> None:
        self.name = self.text = name
        self.live = self.extent = self.typical = live
        if size := _as_size(live):
            self.extent, self.typical = max(size.high, 1), max(size.typical, 1)
        self.low, self.high = 0, max(self.extent - 1, 0)
        self.variables = frozenset((self,))


class Div(Atom):
    def __init__(self, numerator: Index, divisor: int) -> None:
        self.numerator, self.divisor = numerator, divisor
        self.low, self.high = numerator.low // divisor, numerator.high // divisor
        self.text = abridged(f"({_operand(numerator)} / {divisor})")
        self.size = 1 + numerator.size
        self._adopt((numerator,))

    def map(self, rewrite: Rewrite) -> Index:
        return _divide(rewrite(self.numerator), self.divisor)


class Mod(Atom):
    def __init__(self, numerator: Index, divisor: int) -> None:
        self.numerator, self.divisor = numerator, divisor
        self.low, self.high = 0, divisor - 1
        self.text = abridged(f"({_operand(numerator)} % {divisor})")
        self.size = 1 + numerator.size
        self._adopt((numerator,))

    @cached_property
    def quotient(self) -> Index:
        return self.numerator // self.divisor

    def map(self, rewrite: Rewrite) -> Index:
        return _remainder(rewrite(self.numerator), self.divisor)


class Formula(Atom):
    """A function of two indices, which only live sizes bring about."""

    sign: str

    def __init__(self, left: Index, right: Index) -> None:
        self.left, self.right = left, right
        self.low, self.high = self.bounds()
        self.text = abridged(f"({_operand(left)} {self.sign} {_operand(right)})")
        self.size = 1 + left.size + right.size
        self._adopt((left, right))

    def bounds(self) -> tuple[int, int]:
        raise NotImplementedError

    @staticmethod
    def of(left: Any, right: Any, /) -> Any:
        """Its value, for numbers or arrays."""
        raise NotImplementedError

    def rebuild(self, left: Index, right: Index) -> Index:
        raise NotImplementedError

    def map(self, rewrite: Rewrite) -> Index:
        return self.rebuild(rewrite(self.left), rewrite(self.right))


class Least(Formula):
    sign = "min"

    def bounds(self) -> tuple[int, int]:
        return min(self.left.low, self.right.low), min(self.left.high, self.right.high)

    of = staticmethod(np.minimum)

    def rebuild(self, left: Index, right: Index) -> Index:
        return least(left, right)


class Index(Node):
    """Build these with arithmetic on `Var.index` and `constant`; the constructor does not normalise."""

    def __init__(self, terms: tuple[tuple[Atom, int], ...], offset: int) -> None:
        self.terms, self.offset = terms, offset
        low = high = offset
        self.size = 0
        for atom, factor in terms:
            self.size += atom.size
            low += factor * (atom.low if factor > 0 else atom.high)
            high += factor * (atom.high if factor > 0 else atom.low)
        self.low, self.high = low, high
        self._adopt(tuple([atom for atom, _ in terms]))

    def map(self, rewrite: Rewrite) -> Index:
        return weighted([(rewrite(atom), factor) for atom, factor in self.terms], self.offset)

    def within(self, extent: int) -> bool:
        if size := _as_size(extent):
            return bool(size.holds(self))
        return self.low >= 0 and self.high < extent

    def outside(self, extent: int) -> bool:
        """Whether it is never within the extent."""
        most = size.high if (size := _as_size(extent)) else extent
        return self.high < 0 or self.low >= most or most <= 0

    def factor(self, atom: Atom) -> int:
        return next((factor for term, factor in self.terms if term is atom), 0)

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, Index):
            return weighted(((self, 1), (other, 1)))
        return NotImplemented if _as_size(other) else Index(self.terms, self.offset + int(other))

    def __sub__(self, other: Index | int) -> Index:
        return self + -other

    def __rsub__(self, other: int) -> Index:
        return -self + other

    def __neg__(self) -> Index:
        return self * -1

    def __mul__(self, factor: int) -> Index:
        return NotImplemented if _as_size(factor) else weighted(((self, int(factor)),))

    def __floordiv__(self, divisor: int) -> Index:
        return NotImplemented if _as_size(divisor) else _divide(self, int(divisor))

    def __mod__(self, divisor: int) -> Index:
        return NotImplemented if _as_size(divisor) else _remainder(self, int(divisor))

    __radd__ = __add__
    __rmul__ = __mul__

    def __str__(self) -> str:
        parts = [atom.text if factor == 1 else f"{factor}*{atom.text}" for atom, factor in self.terms]
        if self.offset or not parts:
            parts.append(str(self.offset))
        return " + ".join(parts).replace("+ -", "- ")


def constant(value: int) -> Index:
    return Index((), int(value))


ZERO = constant(0)


def as_index(value: Index | Atom | int) -> Index:
    if isinstance(value, Index):
        return value
    return value.index if isinstance(value, Atom) else ZERO + value


def least(a: Index, b: Index) -> Index:
    if a.high <= b.low or b.high <= a.low or a is b:
        return a if a.high <= b.low else b
    return Least(*sorted((a, b), key=str)).index


def weighted(parts: Iterable[tuple[Index | Atom, int]], offset: int = 0) -> Index:
    """The sum of `factor * part`, plus `offset`."""
    factors: dict[Atom, int] = {}
    offset += _collect(factors, parts)
    while (remainder := _rejoinable(factors)) is not None:
        factor = factors.pop(remainder)
        whole = [(remainder.quotient, -factor * remainder.divisor), (remainder.numerator, factor)]
        offset += _collect(factors, whole)
    terms = [term for term in factors.items() if term[1]]
    terms.sort(key=_term_order)
    return Index(tuple(terms), offset)


def flatten(indices: Sequence[Index], shape: Sequence[int]) -> Index:
    """The row-major position of an element."""
    steps = list(zip(indices, strides(shape), strict=True))
    return weighted([(index * step, 1) if _as_size(step) else (index, step) for index, step in steps])


def unflatten(position: Index, shape: Sequence[int]) -> tuple[Index, ...]:
    """The element at a row-major position. The outermost index is left unwrapped."""
    if 0 in shape:
        return (ZERO,) * len(shape)
    indices, outermost = [], True
    for extent, stride in zip(shape, strides(shape), strict=True):
        if extent == 1:
            indices.append(ZERO)
        elif not outermost:
            indices.append(position // stride % extent)
        else:
            # A quotient by a live size has bounds that are far too wide.
            most = size.high if (size := _as_size(extent)) else extent
            indices.append(
                least(position // stride, constant(most - 1)) if _as_size(stride) else position // stride
            )
            outermost = False
    return tuple(indices)


def strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def index_size(nodes: Iterable[Node]) -> int:
    """The size of the largest index among `nodes`. It can double with each reshape that is put into one."""
    return max((node.size for node in nodes if type(node) is Index), default=0)


def abridged(text: str) -> str:
    """An atom's text holds those of the atoms in it, some many times, so it has to be cut short."""
    if len(text) <= _LONGEST_TEXT:
        return text
    return f"{text[: _LONGEST_TEXT // 2]}…{sha256(text.encode(errors='replace')).hexdigest()[:16]}"


def _as_size(extent: object) -> Any:
    """A live size, or None for a number. `size.py` builds on this module, and does the arithmetic of both."""
    return extent if isinstance(extent, Node) else None


def _term_order(term: tuple[Atom, int]) -> tuple[int, str, int]:
    return -abs(term[1]), term[0].text, term[0].high


def _operand(index: Index) -> str:
    simple = len(index.terms) == 1 and index.terms[0][1] == 1 and not index.offset
    return str(index) if simple else f"({index})"


def _collect(factors: dict[Atom, int], parts: Iterable[tuple[Index | Atom, int]]) -> int:
    offset = 0
    for part, scale in parts:
        index = part if isinstance(part, Index) else part.index
        offset += scale * index.offset
        for atom, factor in index.terms:
            factors[atom] = factors.get(atom, 0) + scale * factor
    return offset


def _rejoinable(factors: dict[Atom, int]) -> Mod | None:
    """A remainder `x % d` that stands beside `d * (x / d)`."""
    for atom, factor in factors.items():
        if factor and type(atom) is Mod:
            scale, terms = factor * atom.divisor, atom.quotient.terms
            if terms and all(factors.get(term) == scale * own for term, own in terms):
                return atom
    return None


def _split(index: Index, divisor: int) -> tuple[Index, Index]:
    """`whole` and `rest`, with `index = divisor * whole + rest` and `0 <= rest.low < divisor`."""
    whole = tuple([(atom, factor // divisor) for atom, factor in index.terms if factor % divisor == 0])
    rest = Index(tuple([term for term in index.terms if term[1] % divisor]), index.offset)
    carried = rest.low // divisor
    return Index(whole, carried), rest + -carried * divisor if carried else rest


def _common_step(index: Index, divisor: int) -> tuple[int, Index, Index] | None:
    """The largest `step` dividing `divisor` with `index = step * coarse + fine` and `0 <= fine < step`."""
    step = divisor
    for _, factor in index.terms:
        step = math.gcd(step, factor)
        if step == 1:
            break
        coarse, fine = _split(index, step)
        if fine.high < step:
            return step, coarse, fine
    return None


def _lone_atom(index: Index) -> Atom | None:
    return index.terms[0][0] if len(index.terms) == 1 and index.terms[0][1] == 1 else None


@lru_cache(maxsize=1 << 14)
def _divide(index: Index, divisor: int) -> Index:
    if divisor < 1:
        raise ValueError(f"an index cannot be divided by {divisor}")
    whole, rest = _split(index, divisor)
    if rest.high < divisor:
        return whole
    if common := _common_step(rest, divisor):
        return whole + common[1] // (divisor // common[0])
    atom = _lone_atom(rest)
    if isinstance(atom, Div):
        return whole + (atom.numerator + rest.offset * atom.divisor) // (atom.divisor * divisor)
    if isinstance(atom, Mod) and not rest.offset and atom.divisor % divisor == 0:
        return whole + atom.numerator // divisor % (atom.divisor // divisor)
    return whole + Div(rest, divisor).index


@lru_cache(maxsize=1 << 14)
def _remainder(index: Index, divisor: int) -> Index:
    if divisor < 1:
        raise ValueError(f"an index cannot be divided by {divisor}")
    rest = _split(index, divisor)[1]
    if rest.high < divisor:
        return rest
    if common := _common_step(rest, divisor):
        step, coarse, fine = common
        return coarse % (divisor // step) * step + fine
    atom = _lone_atom(rest)
    if isinstance(atom, Mod) and atom.divisor % divisor == 0:
        return (atom.numerator + rest.offset) % divisor
    return Mod(rest, divisor).index
