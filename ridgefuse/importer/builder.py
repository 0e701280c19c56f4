"""The context that lowerings build in: it names tensors, folds constants and collects stages."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ridgefuse.errors import UnsupportedError
from ridgefuse.importer.carriers import carried, check_types, with_carriers
from ridgefuse.importer.computed import ComputedSizes
from ridgefuse.importer.exact_steps import exact_before_steps
from ridgefuse.importer.limits import check_shape
from ridgefuse.importer.log_sums import sharpen_log_sums
from ridgefuse.importer.narrow import narrowed
from ridgefuse.importer.refusals import MissingWeights, NeedsData, NeedsValues
from ridgefuse.importer.regions import Regions
from ridgefuse.importer.shape_values import ShapeValues, number
from ridgefuse.importer.structure import Names
from ridgefuse.ir.constants import Computed, Constant, computed, literal
from ridgefuse.ir.evaluate import evaluate
from ridgefuse.ir.expr import (
    Const,
    Expr,
    Lookup,
    Op,
    Read,
    Reduce,
    Tensor,
    as_result,
    cast,
    chosen,
    const,
    is_unrounded,
    op,
    operand_value,
    read_replacer,
)
from ridgefuse.ir.flow import NEGATIVE, NewSize
from ridgefuse.ir.graph import StageGraph
from ridgefuse.ir.index import flatten
from ridgefuse.ir.node import walk
from ridgefuse.ir.size import Symbol, is_live, symbols_of
from ridgefuse.ir.stage import Stage, axes, define
from ridgefuse.ir.types import CARRIERS, INT_MAX, PORT_TYPES, Array, bits_of

SMALL_ELEMENTS = 1024  # constants up to this size are evaluated at once
_SHAPE_LIKE_ELEMENTS = 64  # a float input up to this size may decide a shape, as Resize's scales do
_FEW_NUMBERS = 16
_MAX_RECIPE_DEPTH = 48  # recipes are evaluated by recursion
_COMPACT_TYPES = ("int8", "uint8", "float16", *(name for name in CARRIERS if np.dtype(name).itemsize < 4))
_DEQUANTISING = ("cast", "unrounded", "add", "sub", "mul", "div")
_SELECTING = ("cast", "where", "neg", "abs", "min", "max")  # these make float16 values of float16 values


class StageBuilder:
    """Implements `Context` for one node after another."""

    def __init__(self, taken: Iterable[str], dispatch_work: int, computed: ComputedSizes) -> None:
        self._computed, self._owner = computed, ""
        self.computes_sizes = True  # past a refused node, any value looks like the data of a run
        self._dispatch_work, self.weighed = dispatch_work, False
        self.opset = 0
        self.outputs: tuple[bool, ...] = ()
        self.dequantised: dict[Tensor, tuple[Tensor, float, int]] = {}
        self.inputs: dict[Tensor, None] = {}
        self._names = Names(taken)
        self.node, self._stem = "", "constant"
        self.regions = Regions(self)
        self._pending: list[Stage] = []  # those of the node being lowered
        self._stages: dict[Tensor, Stage] = {}
        self._recipes: dict[Tensor, Constant] = {}  # of every tensor that does not depend on an input
        self._depths: dict[Tensor, int] = {}
        self._arrays: dict[Tensor, Array] = {}  # the small constants that are at hand
        self._shapes = ShapeValues(self._arrays)
        self._uniform: dict[Tensor, Const] = {}
        self._unrounded: dict[Tensor, Tensor] = {}  # the float32 values of computed float16 constants
        self._stored_bits: dict[Tensor, int] = {}  # per element, of the compact weight that a stage widens

    def stage(self, shape: Sequence[int], element: Callable[..., Expr], *, folds: bool = True) -> Tensor:
        check_shape("its result", shape)
        stage = define(self._names.fresh(self._stem), shape, element, (self.node,))
        tensor = stage.output
        check_shape("its result", tensor.shape, tensor.dtype)
        if not tensor.size:
            self._arrays[tensor] = np.zeros(tensor.capacity, tensor.dtype)
            self._recipes[tensor] = literal(self._arrays[tensor])
            return tensor
        if copied := _copied(stage):
            return copied
        stage = self._inlined(self._with_unrounded(stage))
        if copied := _copied(stage):
            return copied
        if folds and (elements := self._shapes.of(stage)):
            return self._of_elements(tensor, elements)
        if not folds or stage.is_live or not all(read in self._recipes for read in stage.inputs):
            self._emit(stage)
        elif _exceeds_half(stage.body):
            wide = Tensor(self._names.fresh(self._stem), tensor.shape, "float32")
            self._fold(replace(stage, output=wide, body=cast(stage.body, "float32")))
            self._fold(define(tensor.name, shape, lambda *i: as_result(wide[i], "float16"), stage.nodes))
            self._unrounded[tensor] = wide
        else:
            self._fold(stage)
        return tensor

    def write(self, shape: Sequence[int], element: Callable[..., Expr]) -> Tensor:
        stage = define(self._names.fresh(self._stem), shape, element, (self.node,))
        self._emit(self._inlined(self._with_unrounded(stage)))
        return stage.output

    def constant(self, array: Array) -> Tensor:
        return self.add_array(self._names.fresh(self._stem), np.asarray(array))

    def of_sizes(self, extents: Sequence[int], shape: Sequence[int]) -> Tensor:
        tensor = Tensor(self.unique_name(), tuple(shape), "int64")
        return self._of_elements(tensor, [operand_value(extent, "int64") for extent in extents])

    def numbers(self, tensor: Tensor) -> list[Any]:
        elements = self._shapes.elements.get(tensor)
        return list(map(number, elements) if elements else self.value(tensor).reshape(-1).tolist())

    def is_known(self, tensor: Tensor) -> bool:
        return tensor in self._recipes or tensor in self._shapes.elements

    def elements(self, tensor: Tensor) -> list[Any]:
        if self.is_known(tensor) or not self.computes_sizes or self.deciding_inputs(tensor, directly=True):
            return self.numbers(tensor)
        pending = {stage.output: stage for stage in self._pending}
        return self._shapes.traced(tensor, lambda each: pending.get(each) or self._stages.get(each))

    def new_size(self, value: Expr, most: int | None = None, hint: int = 0, among: int = 1) -> int:
        return self.settle_size(self.reserve_size(most, hint, among), value)

    def reserve_size(self, most: int | None = None, hint: int = 0, among: int = 1) -> NewSize:
        regions = self.regions
        size = self._computed.new(
            self._owner, regions.sizes, regions.variable((), "int32"), most, hint, among
        )
        regions.sizes[size.symbol.name] = size
        return size

    def settle_size(self, size: NewSize, value: Expr) -> int:
        word = cast(op("min", cast(value, "int64"), INT_MAX - 1), "int32")
        self.regions.assign(size.value, (), lambda: op("where", op("lt", value, 0), NEGATIVE, word))
        self.regions.add(size)
        return size.symbol.live

    def symbols(self, tensors: Iterable[Tensor]) -> list[frozenset[Symbol]]:
        """Those of each of their live extents, and of each shape that one holds."""
        found = []
        for tensor in tensors:
            found += [symbols_of([extent]) for extent in reversed(tensor.shape) if is_live(extent)]
            found += [element.symbols for element in self._shapes.elements.get(tensor, ()) if element.symbols]
        return found

    def is_constant(self, tensor: Tensor) -> bool:
        return tensor in self._recipes

    def varying_axes(self, tensor: Tensor) -> list[int]:
        recipe = self._recipes.get(tensor)
        stage = recipe.stage if isinstance(recipe, Computed) else self._stages.get(tensor)
        places = enumerate(axes(tensor.shape))
        return [place for place, var in places if not stage or var in stage.body.variables]

    def value(self, tensor: Tensor) -> Array:
        if tensor in self._arrays:
            return self._arrays[tensor]
        if tensor in self._recipes:
            return self._recipes[tensor].value()
        if tensor in self._shapes.elements:
            return np.array(self.numbers(tensor), tensor.dtype).reshape(tensor.shape)
        if names := self.deciding_inputs(tensor):
            raise NeedsValues("it needs the values of inputs", names)
        raise NeedsData(
            f"its shape or mode depends on {tensor.name!r}, which is computed from the data of a run"
        )

    def at_hand(self, tensor: Tensor) -> Array | None:
        return self._arrays.get(tensor)

    def deciding_inputs(self, tensor: Tensor, *, directly: bool = False) -> list[str]:
        """The inputs that `tensor` is computed from, if a model may be specialised on all of them.

        `directly` asks that they be a few numbers, and that nothing but a shape's arithmetic lie between.
        """
        pending = {stage.output: stage for stage in self._pending}
        found, seen, stack = [], {tensor}, [tensor]
        while stack:
            current = stack.pop()
            if current in self._recipes:
                continue
            stage = pending.get(current) or self._stages.get(current)
            if directly and not (_is_shape_arithmetic(stage) if stage else _is_a_few_numbers(current)):
                return []
            if stage:
                stack += [read for read in stage.inputs if read not in seen]
                seen.update(stage.inputs)
            elif current in self.regions.deciders:
                stack += [read for read in self.regions.deciders[current] if read not in seen]
                seen.update(self.regions.deciders[current])
            elif current in self.inputs and _shape_like(current):
                found.append(current.name)
            else:
                return []
        return found

    def add_array(self, name: str, array: Array) -> Tensor:
        tensor = Tensor(name, array.shape, array.dtype.name)
        if tensor.dtype == "object" or "complex" in tensor.dtype:
            raise UnsupportedError(f"{name!r} holds strings or complex numbers")
        self._recipes[tensor] = literal(array)
        if array.size <= SMALL_ELEMENTS:
            self._arrays[tensor] = array
        if array.size == 1:
            self._uniform[tensor] = const(array.reshape(-1)[0], tensor.dtype)
        return tensor

    def add_weight(self, name: str, weight: Constant, *, external: bool) -> Tensor:
        numeric = weight.dtype != "object" and "complex" not in weight.dtype
        if numeric and math.prod(weight.shape) <= (1 if external else SMALL_ELEMENTS):
            with suppress(MissingWeights):
                return self.add_array(name, weight.value())
        tensor = Tensor(name, weight.shape, weight.dtype)
        self._recipes[tensor] = weight
        return tensor

    def fresh_name(self, stem: str) -> str:
        return self._names.fresh(stem)

    def dispatch_work(self) -> int:
        self.weighed = True
        return self._dispatch_work

    def unique_name(self) -> str:
        return self._names.fresh(self._stem)

    def begin(self, node: str, stem: str) -> None:
        """Start on a node, and drop what is left of one that was refused."""
        self.node, self._owner, self._stem, self._pending = node, node, stem, []

    @contextmanager
    def inside(self, node: str, stem: str) -> Iterator[None]:
        """For a node of a branch or of a loop's body."""
        outer, (self.node, self._stem) = (self.node, self._stem), (node, stem)
        try:
            yield
        finally:
            self.node, self._stem = outer

    def made(self) -> int:
        return len(self._stages) + len(self._pending)

    def forget(self, made: int) -> None:
        del self._pending[made - len(self._stages) :]

    def commit(self, results: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Keep the node's stages, with the model's names on those that stand for its values."""
        renamed: dict[Tensor, Tensor] = {}
        made = {stage.output for stage in self._pending} | self.regions.unnamed
        for name, tensor in results.items():
            if tensor in made and tensor not in renamed:
                renamed[tensor] = new = Tensor(name, tensor.shape, tensor.dtype)
                if tensor in self._shapes.elements:
                    self._shapes.elements[new] = self._shapes.elements.pop(tensor)
                if tensor in self.dequantised:
                    self.dequantised[new] = self.dequantised.pop(tensor)
                if tensor in self._stored_bits:
                    self._recipes[new], self._depths[new] = self._recipes[tensor], self._depths[tensor]
                    self._stored_bits[new] = self._stored_bits[tensor]
        rename = read_replacer(lambda read: Read(renamed.get(read.tensor, read.tensor), read.indices))
        for stage in self._pending:
            stale = len(made) > 1 and any(read in renamed for read in stage.inputs)
            output = renamed.get(stage.output, stage.output)
            body = rename(stage.body) if stale else stage.body
            self._stages[output] = Stage(output, body, stage.nodes)
        self._pending = []
        self.regions.name(renamed)
        return {name: renamed.get(tensor, tensor) for name, tensor in results.items()}

    def graph(self, outputs: Mapping[str, Tensor], also_needed: Sequence[Tensor]) -> StageGraph:
        """The stages and constants that the outputs need."""
        assigned = self.regions.needed((*outputs.values(), *also_needed), self._stages)
        kept = {*also_needed, *assigned}
        live = {*outputs.values(), *kept}
        stages = []
        for stage in reversed(exact_before_steps(sharpen_log_sums(self._stages, self.fresh_name))):
            if stage.output in live:
                stages.append(stage)
                live.update(stage.inputs)
        constants = {t: recipe for t, recipe in self._recipes.items() if t in live and t not in self._stages}
        graph = with_carriers(
            StageGraph(tuple(self.inputs), dict(outputs), tuple(reversed(stages)), constants)
        )
        return self.regions.structured(narrowed(graph, set(map(carried, kept))), list(self._stages))

    def _of_elements(self, tensor: Tensor, elements: Sequence[Expr]) -> Tensor:
        values = [element.value for element in elements if isinstance(element, Const)]
        if len(values) == len(elements):
            return self.add_array(tensor.name, np.array(values, tensor.dtype).reshape(tensor.shape))
        self._shapes.elements[tensor] = elements
        self._emit(
            define(
                tensor.name, tensor.shape, lambda *i: chosen(elements, flatten(i, tensor.shape)), [self.node]
            )
        )
        return tensor

    def _with_unrounded(self, stage: Stage) -> Stage:
        """Arithmetic on float16 constants keeps the precision and range that it would have in a run."""
        if not any(read in self._unrounded for read in stage.inputs):
            return stage

        def unrounded(read: Read) -> Expr:
            return as_result(Read(self._unrounded.get(read.tensor, read.tensor), read.indices), read.dtype)

        return replace(stage, body=read_replacer(unrounded)(stage.body))

    def _inlined(self, stage: Stage) -> Stage:
        uniform = {read for read in stage.inputs if read in self._uniform}
        if any(tensor.size > 1 for tensor in uniform) and any(type(n) is Reduce for n in walk([stage.body])):
            # A product with a filled weight is still a contraction, and is planned as one.
            uniform = {tensor for tensor in uniform if tensor.size == 1}
        if not uniform:
            return stage

        def inline(read: Read) -> Expr:
            # A computed index carries its range check, so such a read has to stay.
            if read.tensor not in uniform or any(type(node) is Lookup for node in walk(read.indices)):
                return read
            return self._uniform[read.tensor]

        return replace(stage, body=read_replacer(inline)(stage.body))

    def _emit(self, stage: Stage) -> None:
        check_types(stage.body)
        self._pending.append(stage)

    def _fold(self, stage: Stage) -> None:
        tensor, body = stage.output, stage.body
        depth = 1 + max((self._depths.get(read, 0) for read in stage.inputs), default=0)
        if tensor.size <= SMALL_ELEMENTS and all(read in self._arrays for read in stage.inputs):
            self.add_array(tensor.name, evaluate(stage, self._arrays))
        elif depth > _MAX_RECIPE_DEPTH:
            self.add_array(tensor.name, computed(stage, self._recipes).value())
        else:
            self._recipes[tensor], self._depths[tensor] = computed(stage, self._recipes), depth
            if stored_bits := self._widens(stage):
                self._stored_bits[tensor] = stored_bits
                self._emit(stage)
        if isinstance(body, Const):
            with np.errstate(over="ignore"):
                self._uniform[tensor] = const(np.asarray(body.value, body.dtype)[()], body.dtype)

    def _widens(self, stage: Stage) -> int:
        """The bits per element of a large, compact weight that folding `stage` would blow up, or 0."""
        sizes = [
            self._stored_bits.get(read, bits_of(read.dtype))
            for read in stage.inputs
            if read in self._stored_bits or (read.dtype in _COMPACT_TYPES and read.size > SMALL_ELEMENTS)
        ]
        output = stage.output
        if not sizes or output.size <= SMALL_ELEMENTS or bits_of(output.dtype) <= min(sizes):
            return 0
        for node in walk([stage.body]):
            dear = isinstance(node, Reduce) or (isinstance(node, Op) and node.name not in _DEQUANTISING)
            if dear or (isinstance(node, Expr) and (node.dtype not in PORT_TYPES or node.dtype == "float64")):
                return 0
        return min(sizes)


def _copied(stage: Stage) -> Tensor | None:
    """The tensor that a stage only repeats, if there is one."""
    body = stage.body
    if not isinstance(body, Read) or body.tensor.shape != stage.shape:
        return None
    return body.tensor if body.indices == tuple(var.index for var in axes(stage.shape)) else None


def _exceeds_half(body: Expr) -> bool:
    """Whether a float16 expression may have a value that float16 cannot hold."""
    if body.dtype != "float16":
        return False

    def exceeds(node: object) -> bool:
        if isinstance(node, Const) and node.dtype == "float16":
            return cast(const(node.value, "float32"), "float16") is not node
        if isinstance(node, Op):
            return is_unrounded(node) or (node.dtype == "float16" and node.name not in _SELECTING)
        return isinstance(node, Reduce) and node.dtype == "float16"

    return any(map(exceeds, walk([body])))


def _is_a_few_numbers(tensor: Tensor) -> bool:
    return not is_live(*tensor.shape) and tensor.size <= _FEW_NUMBERS


def _is_shape_arithmetic(stage: Stage) -> bool:
    return _is_a_few_numbers(stage.output) and not any(type(node) is Reduce for node in walk([stage.body]))


def _shape_like(tensor: Tensor) -> bool:
    return tensor.room <= _SHAPE_LIKE_ELEMENTS or tensor.dtype in ("int32", "int64")
