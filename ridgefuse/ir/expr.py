"""Expressions that define a tensor element by element. Build them with the lower-case functions."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import count
from typing import Any, Literal, TypeVar

import numpy as np

from ridgefuse.ir.index import Atom, Index, Var, abridged, as_index, constant
from ridgefuse.ir.node import Node, Rewrite
from ridgefuse.ir.scalar import OPS
from ridgefuse.ir.size import Size, as_extent, capacities, index_of, is_live, lesser, symbols_of
from ridgefuse.ir.types import TINY_INTEGERS, DType, Shape, carrier, is_float, working

N = TypeVar("N", bound=Node)
Reducer = Literal["add", "mul", "max", "min"]
FaultKind = Literal[
    "index", "overflow", "zero_division", "half_overflow", "region", "shapes", "padded", "capacity"
]

# Casts that a later cast may skip.
_LOSSLESS = {
    ("float32", "float64"),
    *((name, "int64") for name in ("int32", "int16", "int8", "uint8", "bool")),
    *((name, carrier(name)) for name in TINY_INTEGERS),
}


class Expr(Node):
    dtype: DType

    def __add__(self, other: Operand) -> Expr:
        return op("add", self, other)

    def __radd__(self, other: Operand) -> Expr:
        return op("add", other, self)

    def __sub__(self, other: Operand) -> Expr:
        return op("sub", self, other)

    def __rsub__(self, other: Operand) -> Expr:
        return op("sub", other, self)

    def __mul__(self, other: Operand) -> Expr:
        return op("mul", self, other)

    def __rmul__(self, other: Operand) -> Expr:
        return op("mul", other, self)

    def __truediv__(self, other: Operand) -> Expr:
        return op("div", self, other)

    def __rtruediv__(self, other: Operand) -> Expr:
        return op("div", other, self)

    def __neg__(self) -> Expr:
        return op("neg", self)


Operand = Expr | float | int | bool


class Tensor(Node):
    """A named value. `tensor[i, j]` reads one element. `room` is the most that `size` can be."""

    def __init__(self, name: str, shape: Shape, dtype: DType) -> None:
        self.name, self.shape, self.dtype = name, shape, dtype
        self.size, self.capacity = math.prod(shape), capacities(shape)
        self.room = math.prod(self.capacity)

    @property
    def rank(self) -> int:
        return len(self.shape)

    def __getitem__(self, key: Index | int | Sequence[Index | int]) -> Expr:
        indices = tuple(map(as_index, key if isinstance(key, Sequence) else (key,)))
        if len(indices) != len(self.shape):
            raise IndexError(f"{self} is read with {len(indices)} indices")
        return Read(self, indices) if self.size else const(0, self.dtype)

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype}{list(self.shape)}"


class Arranged(Tensor):
    """A constant that kernels read as it lies, and never repack."""


class Const(Expr):
    """Interned by its text, since -0.0 equals 0.0 and NaN equals nothing."""

    def __init__(self, text: str, dtype: DType) -> None:
        self.text, self.dtype = text, dtype
        self.value = float(text) if is_float(dtype) else int(text)

    def __str__(self) -> str:
        return self.text


class IndexValue(Expr):
    """An index used as an int32 value."""

    dtype = "int32"

    def __init__(self, index: Index) -> None:
        self.index = index
        self._adopt((index,))

    def map(self, rewrite: Rewrite) -> Expr:
        return value_of(rewrite(self.index))

    def __str__(self) -> str:
        return f"int({self.index})"


class Read(Expr):
    def __init__(self, tensor: Tensor, indices: tuple[Index, ...]) -> None:
        self.tensor, self.indices, self.dtype = tensor, indices, tensor.dtype
        self._adopt(indices)

    def map(self, rewrite: Rewrite) -> Expr:
        return Read(self.tensor, tuple([rewrite(index) for index in self.indices]))

    def __str__(self) -> str:
        return f"{self.tensor.name}[{', '.join(map(str, self.indices))}]"


class Op(Expr):
    """A row of the scalar table, or "cast"."""

    def __init__(self, name: str, args: tuple[Expr, ...], dtype: DType) -> None:
        self.name, self.args, self.dtype = name, args, dtype
        self._adopt(args)

    def map(self, rewrite: Rewrite) -> Expr:
        args = tuple([rewrite(arg) for arg in self.args])
        if args == self.args:
            return self
        return cast(args[0], self.dtype) if self.name == "cast" else op(self.name, *args)

    def __str__(self) -> str:
        return f"{self.dtype if self.name == 'cast' else self.name}({', '.join(map(str, self.args))})"


class Guard(Expr):
    """`inside` where `0 <= index < extent`, and `outside` elsewhere."""

    def __init__(self, index: Index, extent: int, inside: Expr, outside: Expr) -> None:
        self.index, self.extent, self.inside, self.outside = index, extent, inside, outside
        self.dtype = inside.dtype
        self._adopt((index, inside, outside))
        self.symbols |= symbols_of([extent])

    def map(self, rewrite: Rewrite) -> Expr:
        index = rewrite(self.index)
        if index.within(self.extent):
            return _expr(rewrite(self.inside))
        if index.outside(self.extent):
            return _expr(rewrite(self.outside))
        return guard(index, self.extent, rewrite(self.inside), rewrite(self.outside))

    def __str__(self) -> str:
        return f"({self.inside} if 0 <= {self.index} < {self.extent} else {self.outside})"


class Reduce(Expr):
    def __init__(self, reducer: Reducer, over: tuple[Var, ...], body: Expr) -> None:
        self.reducer, self.over, self.body, self.dtype = reducer, over, body, body.dtype
        self.length = math.prod(var.extent for var in over)
        self.children = (body,)
        self.variables = body.variables.difference(over)
        self.symbols = body.symbols | symbols_of(var.live for var in over)

    def map(self, rewrite: Rewrite) -> Expr:
        body = rewrite(self.body)
        return self if body is self.body else reduce_over(self.reducer, self.over, body)

    def __str__(self) -> str:
        return f"{self.reducer}[{', '.join(f'{var}<{var.live}' for var in self.over)}]({self.body})"


class Require(Expr):
    """`value`, in a run that fails with a fault of this kind unless `holds`."""

    def __init__(self, value: Expr, holds: Expr, kind: FaultKind) -> None:
        self.value, self.holds, self.kind, self.dtype = value, holds, kind, value.dtype
        self._adopt((value, holds))

    def map(self, rewrite: Rewrite) -> Expr:
        return require(rewrite(self.value), rewrite(self.holds), self.kind)

    def __str__(self) -> str:
        return f"require({self.value}, {self.holds})"


class Shifted(Expr):
    """`value`, stored `rows` further along the first axis. It is only ever the root of a boxed stage."""

    def __init__(self, value: Expr, rows: Index) -> None:
        self.value, self.rows, self.dtype = value, rows, value.dtype
        self._adopt((value, rows))

    def map(self, rewrite: Rewrite) -> Expr:
        return Shifted(rewrite(self.value), rewrite(self.rows))

    def __str__(self) -> str:
        return f"shifted({self.value}, {self.rows})"


class Lookup(Atom):
    """A computed integer as an index, clamped so that it can never leave `0 .. extent - 1`."""

    def __init__(self, value: Expr, extent: int) -> None:
        self.value, self.extent = value, extent
        self.low, self.high = 0, max(extent - 1, 0)
        self._adopt((value,))

    @cached_property
    def text(self) -> str:  # type: ignore[override]
        return abridged(f"clamp({_outline(self.value, 4)}, {self.extent})")

    def map(self, rewrite: Rewrite) -> Index:
        return lookup(rewrite(self.value), self.extent)


def const(value: Any, dtype: DType) -> Const:
    if is_float(dtype):
        with np.errstate(over="ignore"):
            return Const(repr(float(value if dtype == "float64" else np.float32(value))), dtype)
    return Const(str(int(bool(value) if dtype == "bool" else value)), dtype)


def value_of(index: Index, dtype: DType = "int32") -> Expr:
    return cast(IndexValue(index) if index.terms else const(index.offset, "int32"), dtype)


def operand_value(operand: Operand, dtype: DType) -> Expr:
    if isinstance(operand, Expr):
        return operand
    return value_of(operand.index, dtype) if isinstance(operand, Size) else const(operand, dtype)


def lookup(value: Expr, extent: int) -> Index:
    if isinstance(extent, Size):
        if isinstance(value, IndexValue) and value.index.within(extent):
            return value.index
        last = value_of(lesser(value.index, index_of(extent - 1))) if isinstance(value, IndexValue) else None
        return lookup(last or op("min", value, extent - 1), extent.high)
    if isinstance(value, Const):
        return constant(min(max(int(value.value), 0), max(extent - 1, 0)))
    if isinstance(value, IndexValue) and value.index.within(extent):
        return value.index
    return Lookup(value, extent).index


def op(name: str, *operands: Operand) -> Expr:
    """A scalar operation on operands of one type. Python numbers take the type of the others."""
    first = 1 if name == "where" else 0
    dtype = next(operand.dtype for operand in operands[first:] if isinstance(operand, Expr))
    args = tuple([operand_value(operand, dtype) for operand in operands])
    if any(arg.dtype != dtype for arg in args[first:]) or (first and args[0].dtype != "bool"):
        raise TypeError(f"{name} of {', '.join(arg.dtype for arg in args)}")
    result = "bool" if OPS[name].compares else OPS[name].result or dtype
    if name != "unrounded" and all(isinstance(arg, Const) for arg in args):
        with np.errstate(all="ignore"):
            return const(OPS[name].numpy(*map(_array, args)), result)
    return _identity(name, args) or Op(name, args, result)


def cast(value: Expr, dtype: DType) -> Expr:
    if value.dtype == dtype:
        return value
    if isinstance(value, Const):
        with np.errstate(all="ignore"):
            return const(_array(value).astype(dtype), dtype)
    if is_unrounded(value) and isinstance(inner := value.children[0], Const):
        return const(inner.value, dtype)
    widened = value.args[0] if type(value) is Op and value.name == "cast" else None
    if widened and (widened.dtype, value.dtype) in _LOSSLESS:
        return cast(widened, dtype)
    return Op("cast", (value,), dtype)


def as_result(value: Expr, dtype: DType) -> Expr:
    """`value` in the type of an operator's result. Unlike `cast`, it asks for no rounding to float16."""
    if dtype != "float16" or value.dtype == dtype:
        return cast(value, dtype)
    return cast(op("unrounded", cast(value, "float32")), dtype)


def is_unrounded(node: Node) -> bool:
    return isinstance(node, Op) and node.name == "unrounded"


def guard(index: Index, extent: int, inside: Expr, outside: Operand) -> Expr:
    outside = operand_value(outside, inside.dtype)
    if inside.dtype != outside.dtype:
        raise TypeError(f"guard of {inside.dtype} and {outside.dtype}")
    if index.within(extent) or inside is outside:
        return inside
    return outside if index.outside(extent) else Guard(index, as_extent(extent), inside, outside)


def chosen(elements: Sequence[Expr], position: Index) -> Expr:
    """The element at a position. Halves are tested, so that the depth stays logarithmic."""
    if len(elements) == 1:
        return elements[0]
    half = len(elements) // 2
    return guard(position, half, chosen(elements[:half], position), chosen(elements[half:], position - half))


def require(value: Expr, holds: Expr, kind: FaultKind) -> Expr:
    return value if isinstance(holds, Const) and holds.value else Require(value, holds, kind)


def identity(reducer: Reducer, dtype: DType) -> Const:
    """The result of reducing nothing."""
    if reducer in ("add", "mul"):
        return const(reducer == "mul", dtype)
    if dtype == "bool":
        return const(reducer == "min", dtype)
    low, high = (-math.inf, math.inf) if is_float(dtype) else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return const(low if reducer == "max" else high, dtype)


_fresh = count()


def reduce(reducer: Reducer, extents: Sequence[int], body: Callable[..., Expr]) -> Expr:
    """Reduce `body(*indices)` over all indices below `extents`. On bools, max is any and min is all."""
    over = tuple(Var(f"_{next(_fresh)}", as_extent(extent)) for extent in extents)
    return reduce_over(reducer, over, body(*(var.index for var in over)))


def reduce_over(reducer: Reducer, over: Sequence[Var], body: Expr) -> Expr:
    """Bound variables get standard names, so that equal reductions are one node."""
    if any(var.extent == 0 for var in over):
        return identity(reducer, body.dtype)
    over = [var for var in over if var.extent > 1 or is_live(var.live)]
    if not over or body is identity(reducer, body.dtype):
        return body
    taken = {var.name.rstrip("0123456789") for var in body.variables.difference(over)}
    prefix = next("k" * length for length in count(1) if "k" * length not in taken)
    named = tuple(Var(f"{prefix}{place}", var.live) for place, var in enumerate(over))
    renaming = {old: new.index for old, new in zip(over, named, strict=True) if old is not new}
    return Reduce(reducer, named, substitute(body, renaming))


def substituter(mapping: Mapping[Var, Index]) -> Rewrite:
    """A function that puts indices in place of variables, and shares its work between calls."""
    done: dict[Node, Any] = dict(mapping.items())
    keys = frozenset(mapping)

    def rewrite(node: Node) -> Any:
        if keys.isdisjoint(node.variables):
            return node
        result = done.get(node)
        if result is None:
            result = done[node] = under_binder(node) if type(node) is Reduce else node.map(rewrite)
        return result

    def under_binder(node: Reduce) -> Expr:
        inner = {var: index for var, index in mapping.items() if var in node.variables}
        over = node.over
        if any(not index.variables.isdisjoint(over) for index in inner.values()):
            over = tuple(Var(f"_{next(_fresh)}", var.live) for var in over)
            inner.update({old: new.index for old, new in zip(node.over, over, strict=True)})
        return reduce_over(node.reducer, over, substitute(node.body, inner))

    return rewrite


def substitute(node: N, mapping: Mapping[Var, Index]) -> N:
    result: N = substituter(mapping)(node) if mapping else node
    return result


def rewriter(rule: Callable[[Any], Any]) -> Rewrite:
    """A function that applies `rule` to every node, children first, and shares its work between calls."""
    done: dict[Node, Any] = {}

    def rewrite(node: Node) -> Any:
        result = done.get(node)
        if result is None:
            result = done[node] = rule(node.rebuilt(rewrite))
        return result

    return rewrite


def read_replacer(replace: Callable[[Read], Expr]) -> Rewrite:
    """A function that puts `replace(read)` in place of each read of the expressions that it is given."""
    done: dict[Node, Any] = {}

    def rewrite(node: Node) -> Any:
        result = done.get(node)
        if result is None:
            result = node.rebuilt(rewrite)
            result = done[node] = replace(result) if type(node) is Read else result
        return result

    return rewrite


def _expr(node: Any) -> Expr:
    assert isinstance(node, Expr)
    return node


def _array(value: Any) -> Any:
    return np.asarray(value.value, working(value.dtype))


def _identity(name: str, args: tuple[Expr, ...]) -> Expr | None:
    """The operand that an operation leaves unchanged, if there is one."""
    left, right = args[0], args[-1]
    if name == "where":
        if isinstance(left, Const):
            return args[1] if left.value else right
        return right if args[1] is right else None
    logical = left.dtype == "bool"
    neutral = {"add": 0, "sub": 0, "mul": 1, "div": 1, "or": 0, "and": 1 if logical else -1}.get(name)
    # Adding 0.0 turns -0.0 into 0.0, and so does subtracting -0.0.
    signed = {"add": "0.0", "sub": "-0.0"}.get(name)
    if isinstance(right, Const) and right.value == neutral and right.text != signed:
        return left
    if (
        isinstance(left, Const)
        and left.value == neutral
        and left.text != signed
        and name not in ("sub", "div")
    ):
        return right
    if logical and name in ("and", "or"):
        return next((arg for arg in args if isinstance(arg, Const)), left if left is right else None)
    return None


def _outline(node: Node, depth: int) -> str:
    """Text cut off at a depth, since the whole text of a shared expression can be exponentially long."""
    if isinstance(node, Op | Guard | Reduce | Require):
        name = node.name if isinstance(node, Op) else type(node).__name__.lower()
        inner = ", ".join(_outline(child, depth - 1) for child in node.children) if depth else "…"
        return f"{name}({inner})"
    return str(node)
