"""Reads and writes turned into loads and stores: vector widths, access forms, packing and segments."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from ridgefuse.codegen.loops.nest import Nest, is_repackable
from ridgefuse.codegen.refusal import Refused
from ridgefuse.ir.expr import Expr, Read, Tensor, cast, const, op, substitute, substituter
from ridgefuse.ir.index import Index, Var, constant, flatten
from ridgefuse.ir.layout import words
from ridgefuse.ir.program import FAULT_WORDS, SIZES, STATUS, Region, RegionBinding, view_of
from ridgefuse.ir.size import capacity
from ridgefuse.ir.stage import Stage, axes
from ridgefuse.ir.statements import Store
from ridgefuse.ir.types import INT_MAX, WIDE_TYPES, DType, Shape, bits_of, bytes_of, per_word
from ridgefuse.ir.values import Access, Component, Form, Load, Unpack, Unrolled, Widened, in_range
from ridgefuse.target.device import DeviceInfo

# Smaller constants share one buffer, which saves bindings. Larger ones have their own, to be shared by key.
_OWN_BUFFER_WORDS = 4096
_SEGMENT_ALIGNMENT_WORDS = 64
_PARAMETERS = "params"


def is_static(index: Index) -> bool:
    """Whether it is a literal in each printed copy of a statement."""
    return all(type(var) is Unrolled for var in index.variables) and is_repackable(index)


def word_type(dtype: DType, packed: bool) -> DType:
    return "float32" if dtype == "float32" or (dtype == "float16" and not packed) else "int32"


class KernelMemory:
    """The regions and accesses of one Program, collected while it is built."""

    def __init__(self, nest: Nest, device: DeviceInfo, wide: bool) -> None:
        self.nest, self.limits, self.wide = nest, device.limits, wide
        self.regions = {
            tensor.name: Region(nest.layouts[tensor.name].bytes(tensor) // 4, tensor)
            for tensor in nest.kernel.activations
        }
        self.accesses: dict[Access, bool] = {}  # whether each one writes
        self.kept: set[str] = set()  # the tensors that lie in shared memory
        self._placed: dict[tuple[Expr, tuple[int, ...]], tuple[str, int]] = {}

    def load(self, read: Read, form: Form, order: Sequence[Var], split: Mapping[Var, int]) -> Expr:
        """`order` lists all variables, slowest first; a constant is repacked to be read in that order."""
        tensor = read.tensor
        if tensor.name in self.nest.unmoved:
            return self._in_order(self.nest.unmoved[tensor.name], form, read.indices[0])
        if not self.nest.is_constant(read):
            extent, packed = self.regions[tensor.name].words, self.nest.layouts[tensor.name].packed
            form = "shared" if tensor.name in self.kept else form
            return self._element(tensor.name, form, tensor.dtype, read.indices[0], extent, packed=packed)
        # A window or a computed index would store each element many times; those stay as they are.
        copies = math.prod(extent for _, _, extent, _ in _digits(read, order, split))
        if is_repackable(read) and copies <= 2 * tensor.size + _OWN_BUFFER_WORDS:
            return self.repacked(tensor.name, read, form, order, split)
        return self._in_order(tensor, form, flatten(read.indices, tensor.shape))

    def repacked(
        self, name: str, value: Expr, form: Form, order: Sequence[Var], split: Mapping[Var, int]
    ) -> Expr:
        """A value made of constants alone, stored for every value of its variables in that order."""
        assert value.variables.issubset(order), "a variable has no place in the packing"
        digits = _digits(value, order, split)
        shape = tuple(extent for _, _, extent, _ in digits)
        values = dict.fromkeys(value.variables, constant(0))
        for (var, _, _, step), axis in zip(digits, axes(shape), strict=True):
            values[var] += axis.index * step
        position = flatten([digit for _, digit, _, _ in digits], shape)
        return self._constant(name, substitute(value, values), shape, form, position)

    def stores(
        self,
        memory: Tensor,
        position: Index,
        value: Expr,
        over: Sequence[Var],
        bounds: Sequence[tuple[Index, int, int]],
    ) -> list[Store]:
        """Stores of `value`, as wide as its tile allows, where each bound's index is below its extent.

        A bound's third member is the block within which a store may run past the extent.
        """
        packed = self.nest.layouts[memory.name].packed
        sharing = per_word(memory.dtype) if packed else 1
        form: Form = "shared" if memory.name in self.kept else "storage"
        over, position, value = by_words(over, position, value)
        lanes = _vector_lanes(position, over, bounds, self._widest(form) * sharing)
        values = math.prod(var.extent for var in lanes)
        if values < min(sharing, memory.size):
            raise Refused("its tile does not fill the words of a packed output")
        if values < sharing:  # the whole tensor is less than a word
            lanes, values = (Unrolled("spare", sharing // values), *lanes), sharing
        first = substituter({var: constant(0) for var in lanes})
        condition: Expr = const(True, "bool")
        for index, extent, _ in bounds:
            condition = op("and", condition, in_range(first(index), extent))
        access = Access(memory.name, form, values // sharing, word_type(memory.dtype, packed))
        vector = first(position) // values
        rest = tuple(var for var in over if var not in lanes)
        segments = self._segments(access, vector, self.regions[memory.name].words, written=True)
        stores = []
        for part, local, extent in segments:
            # The bounds imply this, but testing it makes every store safe whatever the schedule.
            inside = in_range(local, extent)
            stores.append(Store(rest, part, local, lanes, value, op("and", condition, inside)))
        return stores

    def flag(self, word: int, over: Sequence[Var], condition: Expr) -> Store:
        self.regions[STATUS] = Region(len(FAULT_WORDS))
        access = Access(STATUS, "storage", 1, "int32")
        self.accesses[access] = True
        return Store(tuple(over), access, constant(word), (), const(1, "int32"), condition)

    def shared(self, name: str, size: int, width: int, dtype: DType) -> Access:
        """An array of `size` values in shared memory, which all reach at one width."""
        size = bytes_of(size, dtype, False) // 4
        self.regions[name] = Region(max(size, self.regions.get(name, Region(0)).words))
        access = Access(name, "shared", width, word_type(dtype, False))
        self.accesses[access] = True
        return access

    def shared_word(self, access: Access, version: Var, position: Index) -> Expr:
        return Load(access, position, self.regions[access.region].words, version)

    def keep(self, tensor: Tensor) -> None:
        self.kept.add(tensor.name)
        self.shared(tensor.name, tensor.size, 1, tensor.dtype)

    def bindings(self) -> tuple[RegionBinding, ...]:
        found: list[RegionBinding] = []
        for access, written in self.accesses.items():
            span = min(self.regions[access.region].words - access.first_word, self._reach(access))
            binding = RegionBinding(access.region, view_of(access), access.first_word, span, written)
            # Each type of access has an address of its own, since casting a pointer crashes some drivers.
            if access.form == "address" or (access.form != "shared" and binding not in found):
                found.append(binding)
        views = [binding.view for binding in found]
        storage, addresses = views.count("storage"), views.count("address")
        # 128 bytes of push constants are guaranteed: 16 addresses.
        if storage > self.limits.storage_bindings or addresses > 16:
            raise Refused(
                f"it needs {storage} storage bindings and the target has {self.limits.storage_bindings}"
            )
        if len(views) - storage - addresses > self.limits.texel_bindings:
            raise Refused("it needs more texel bindings than the target has")
        if symbols := self.nest.kernel.symbols:
            # A uniform block is as long as whole vectors of four words.
            self.regions[SIZES] = Region(max(symbol.offset for symbol in symbols) // 16 * 4 + 4)
            found.append(RegionBinding(SIZES, "uniform", 0, self.regions[SIZES].words, False))
        return tuple(found)

    def _in_order(self, tensor: Tensor, form: Form, position: Index) -> Expr:
        element = tensor[[var.index for var in axes(tensor.shape)]]
        return self._constant(tensor.name, element, tensor.shape, form, position)

    def _constant(self, stem: str, element: Expr, shape: Shape, form: Form, position: Index) -> Expr:
        dtype = element.dtype
        size = words(math.prod(shape), dtype, True)
        if (element, shape) not in self._placed:
            name = _PARAMETERS if size < _OWN_BUFFER_WORDS else f"{stem}_{len(self._placed)}"
            region = self.regions.get(name, Region(0))
            stage = Stage(Tensor(name, shape, dtype), element)
            self.regions[name] = replace(
                region, words=region.words + size, parts=(*region.parts, (region.words, stage))
            )
            self._placed[element, shape] = name, region.words
        name, first = self._placed[element, shape]
        return self._element(
            name, form, dtype, position + 32 * first // bits_of(dtype), first + size, packed=True
        )

    def _element(
        self, region: str, form: Form, dtype: DType, position: Index, extent: int, *, packed: bool
    ) -> Expr:
        sharing = per_word(dtype) if packed else 1
        word = partial(self._words, region, form, word_type(dtype, packed), extent=extent)
        if sharing > 1:
            return Unpack(word(position // sharing), position % sharing, dtype)
        return of_words(word, position, dtype)

    def _words(self, region: str, form: Form, word: DType, position: Index, extent: int) -> Expr:
        width = 1
        for wider in (width for width in (8, 4) if width <= self._widest(form)):
            place = position % wider
            if is_static(place) and place.high - place.low >= wider // 2:
                width = wider
                break
        if form == "texel" and extent > self._reach(Access(region, form, width, word)):
            form = "storage"
        result: Expr | None = None
        segments = self._segments(Access(region, form, width, word), position // width, extent, written=False)
        for access, local, count in reversed(segments):
            value: Expr = Load(access, local, count, None)
            value = Component(value, position % width) if width > 1 else value
            result = value if result is None else op("where", in_range(local, count), value, result)
        assert result is not None
        return result

    def _widest(self, form: Form) -> int:
        """A kept tensor is one array, which steps reach in any order."""
        return 1 if form == "shared" else 8 if self.wide and form == "storage" else 4

    def _reach(self, access: Access) -> int:
        """How many words one binding of this form can span."""
        if access.form == "address":
            return INT_MAX
        span = self.limits.binding_bytes // 4
        if access.form == "texel":
            span = min(span, self.limits.texel_elements * access.width)
        return span // _SEGMENT_ALIGNMENT_WORDS * _SEGMENT_ALIGNMENT_WORDS

    def _segments(
        self, access: Access, index: Index, extent: int, *, written: bool
    ) -> list[tuple[Access, Index, int]]:
        """For each binding that `index` can fall in: its access, the index in it, and its length."""
        if index.low < -INT_MAX or index.high > INT_MAX:
            raise Refused("an address does not fit in 32 bits")
        reach, width = self._reach(access), access.width
        start, stop = 0, extent
        if extent > reach:
            start = min(max(index.low * width, 0), extent - 1)
            start -= start % _SEGMENT_ALIGNMENT_WORDS
            stop = max(min((index.high + 1) * width, extent), start + 1)
            # Neighbouring reads of a large tensor share a binding where one already covers them.
            bound = [other.first_word for other in self.accesses if other[:2] == access[:2]]
            start = next((first for first in bound if first <= start and stop <= first + reach), start)
        segments = []
        for first in range(start, stop, reach):
            part = access._replace(first_word=first)
            self.accesses[part] = written
            segments.append((part, index - first // width, min(extent - first, reach) // width))
        return segments


def typed(word: Expr, dtype: DType) -> Expr:
    """A word that holds one value, as that value's type."""
    if word.dtype == dtype:
        return word
    return cast(word, dtype) if dtype == "bool" else Widened(word, dtype)


def of_words(word: Callable[[Index], Expr], position: Index, dtype: DType) -> Expr:
    """The value at `position`, in an array whose values have a word each, or two."""
    if dtype not in WIDE_TYPES:
        return typed(word(position), dtype)
    return typed(op("joined", word(2 * position), word(2 * position + 1)), dtype)


def by_words(over: Sequence[Var], position: Index, value: Expr) -> tuple[tuple[Var, ...], Index, Expr]:
    """A store's unrolled variables, position and value, with 64 bits as two words."""
    if value.dtype not in WIDE_TYPES:
        return tuple(over), position, value
    half, bits = Unrolled("half", 2), op("bits64", value) if value.dtype == "float64" else value
    word = op("where", in_range(half.index, 1), cast(bits, "int32"), op("high", bits))
    return (*over, half), 2 * position + half.index, word


def _digits(value: Expr, order: Sequence[Var], split: Mapping[Var, int]) -> list[tuple[Var, Index, int, int]]:
    """The digits of a packing, slowest first: each one's variable, value, extent and step."""
    digits: list[tuple[Var, Index, int, int]] = []
    for var in order:
        if var in value.variables:
            group = split.get(var, var.extent)
            digits.append((var, var.index % group, min(group, var.extent), 1))
            if group < var.extent:
                digits.insert(0, (var, var.index // group, -(-var.extent // group), group))
    return digits


def _vector_lanes(
    position: Index, over: Sequence[Var], bounds: Sequence[tuple[Index, int, int]], widest: int
) -> tuple[Var, ...]:
    """The unrolled variables, slowest first, that sweep an aligned vector which is all in or all out."""
    lanes: tuple[Var, ...] = ()
    width = 1
    while var := next((var for var in over if position.factor(var) == width), None):
        wider, longer = width * var.extent, (var, *lanes)
        if wider > widest or wider & (wider - 1) or (position % wider).variables != set(longer):
            break
        if (position % wider).low or not (position // wider).variables.isdisjoint(longer):
            break
        for index, extent, block in bounds:
            span = math.prod(lane.extent for lane in longer if lane in index.variables)
            aligned = (index // span).variables.isdisjoint(longer)
            if not aligned or (capacity(extent) % span and (span != wider or block % span)):
                return lanes
        lanes, width = longer, wider
    return lanes
