"""Importing a whole model at known shapes, with everything that cannot run gathered into one error."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np
from onnx import NodeProto

from ridgefuse.errors import InputError, ModelError, UnsupportedError
from ridgefuse.importer.builder import StageBuilder
from ridgefuse.importer.carriers import carried, check_type
from ridgefuse.importer.computed import ComputedSizes, Findings, is_computed_name, with_conditions
from ridgefuse.importer.containers import Container, contents
from ridgefuse.importer.context import DISPATCH_WORK
from ridgefuse.importer.cut import converted
from ridgefuse.importer.dimensions import Dims, Shapes, check_names, ranged, resolve
from ridgefuse.importer.file import ModelFile, declared, opsets
from ridgefuse.importer.imported import Imported
from ridgefuse.importer.limits import TooLarge, check_shape
from ridgefuse.importer.nodes import Frame, NodeLowerer, domain_of, label
from ridgefuse.importer.ranges import Symbols, ranges_of
from ridgefuse.importer.refusals import NeedsData, NeedsValues, listed, refusal
from ridgefuse.importer.schemas import definition
from ridgefuse.importer.structure import given, module_of, reads
from ridgefuse.ir.expr import Tensor
from ridgefuse.ir.graph import Operator
from ridgefuse.ir.index import Index
from ridgefuse.ir.size import Assumptions, Equal, NeedsStatic, Symbol, assuming
from ridgefuse.ir.types import DEVICE_TYPES, Array, Shape

# The inputs that always decide a shape. A lowering stops at the first that it lacks, and the nodes after
# it are not reached, so this is what lets one NeedsValues name all of them.
_DECIDING = {
    "ConstantOfShape": (0,),
    **dict.fromkeys(("Reshape", "Expand", "Tile", "Squeeze", "Unsqueeze", "Split", "OneHot"), (1,)),
    **dict.fromkeys(("TopK", "CumSum", "CumProd", "Upsample"), (1,)),
    "Slice": (1, 2, 3, 4),
    "Pad": (1, 3),
    "Range": (0, 1, 2),
    "MelWeightMatrix": (0, 1, 2, 3, 4),
    "Resize": (2, 3),
}


def import_model(
    file: ModelFile,
    *,
    dims: Dims | None = None,
    shapes: Shapes | None = None,
    values: Mapping[str, Array] | None = None,
    pins: Mapping[str, str] | None = None,
    partial: bool = False,
    dispatch_work: int = DISPATCH_WORK,
    findings: Findings | None = None,
) -> Imported:
    """The model as stages. The inputs in `values` become constants.

    With `partial`, an unsupported node is kept without stages, and what lacks shapes after it is left out.
    A dimension with a range is live, unless a node needs it fixed. `pins` has those that are known to be.
    """
    arrays = {name: np.asarray(array) for name, array in (values or {}).items()}
    shapes = dict(shapes or {})
    for name, array in arrays.items():
        if tuple(shapes.setdefault(name, array.shape)) != array.shape:
            raise InputError(f"input {name!r} has the shape {list(array.shape)}, not {list(shapes[name])}")
    input_shapes, bound = ranged(file, dims or {}, shapes)
    symbols = Symbols(input_shapes, pins or {})
    told = {name: dim for name, dim in (dims or {}).items() if is_computed_name(file, name)}
    computed = ComputedSizes(4 * len(ranges_of(input_shapes)), told, findings or Findings(), dict(pins or {}))
    while True:
        walk = _Walk(file, bound, partial, symbols.assumptions(), dispatch_work, computed)
        try:
            imported = _walked(walk, symbols.shapes(), arrays)
        except NeedsStatic as need:
            if all(symbol.computed for symbol in need.symbols):
                computed.give_way(need.symbols, need.node, too_large=isinstance(need.__context__, TooLarge))
            else:
                symbols.pin(need)
        except Equal as found:
            symbols.define(found)
        else:
            if not imported.refusal:
                check_names("computed size", told, list(walk.builder.regions.sizes))
            flow, conditions = with_conditions(imported.graph.flow, walk.conditions)
            return replace(imported, graph=replace(imported.graph, flow=flow, live=symbols.live(conditions)))


def _walked(walk: _Walk, input_shapes: Mapping[str, Shape], arrays: Mapping[str, Array]) -> Imported:
    file = walk.file
    for name, array in file.values.items():
        walk.frame.values[name] = walk.builder.add_array(name, array)
    for spec in file.inputs:
        if spec.name in arrays:
            tensor = walk.builder.add_array(spec.name, converted(spec.name, spec.dtype, arrays[spec.name]))
        else:
            tensor = Tensor(spec.name, input_shapes[spec.name], spec.dtype)
            walk.builder.inputs[tensor] = None
        walk.frame.values[spec.name] = tensor
    for name, node in file.nodes.items():
        walk.visit(name, node)
    return walk.finish()


class _Walk:
    def __init__(
        self,
        file: ModelFile,
        bound: Mapping[str, int],
        partial: bool,
        assumed: Assumptions,
        dispatch_work: int,
        computed: ComputedSizes,
    ) -> None:
        graph = file.proto.graph
        self.file, self.bound, self.partial = file, bound, partial
        self.builder = StageBuilder(
            given(graph).union(*(node.output for node in file.nodes.values())), dispatch_work, computed
        )
        self.lowerer = NodeLowerer(file, self.builder)
        self.frame = Frame(self.lowerer.weights(graph, nested=False), opsets(file.proto.opset_import))
        self.declared = {value.name: value for value in (*graph.value_info, *graph.output)}
        self.assumed, self.conditions = assumed, dict[Index, str]()  # each with the node that needs it
        self.operators: list[Operator] = []
        self.producers: dict[str, str] = {}
        self.edges: list[tuple[str, str]] = []
        self.refused: list[tuple[str, str, str]] = []  # each node's name, its operator and why
        self.needed: dict[str, str] = {}  # the inputs whose values are needed, and a node that needs each
        self.unreached: list[str] = []  # the nodes that were passed over for want of shapes
        self.beyond: set[str] = set()  # the values of those and of refused nodes, and all that follow
        self.before: dict[str, None] = {}  # the other values that those nodes read

    def visit(self, name: str, node: NodeProto) -> None:
        values, needs, unsupported = self.frame.values, reads(node), ""
        results: dict[str, Tensor] | None = None
        is_beyond = not self.beyond.isdisjoint(needs)
        self.builder.begin(name, next(filter(None, node.output), name))
        self.builder.computes_sizes = not is_beyond
        try:
            if all(need in values for need in needs):
                self.lowerer.inner.clear()
                with self.builder.regions.attempt(), self._live(name, [values[need] for need in needs]):
                    lowered = self.lowerer.lower(node, self.frame)
                    results = self.builder.commit(lowered)
                self._add_inner(name, node, {lowered[output]: results[output] for output in results})
            else:
                self.lowerer.find(node, self.frame)
                self._note_deciding(name, node)
        except NeedsValues as error:
            self.needed.update({need: name for need in error.names if need not in self.needed})
            self._note_deciding(name, node)
        except UnsupportedError as error:
            # Past a refused node, a value that would have been folded looks like the data of a run.
            if not (is_beyond and isinstance(error, NeedsData)):
                unsupported = str(error)
                self.refused.append((name, label(node), unsupported))
        except ModelError as error:
            if not is_beyond:  # there, declared shapes stand in, and may be wrong
                raise type(error)(f"node {name!r} ({label(node)}): {error}") from error
        if results is None or is_beyond:
            self.before.update(dict.fromkeys(need for need in needs if need not in self.beyond))
            self.beyond.update(node.output)
        if results is None:
            # Declared shapes let the search for unsupported nodes go on.
            results = self._stand_ins(node) if self.refused else {}
            if not unsupported:
                self.unreached.append(name)
                values.update(results)
                return
        inputs = contents(values[need] for need in needs if need in values)
        self.operators.append(
            Operator(name, node.op_type, inputs, contents(results.values()), module_of(node), unsupported)
        )
        self.edges += [(self.producers[need], name) for need in needs if need in self.producers]
        self.producers.update(dict.fromkeys(results, name))
        values.update(results)

    @contextmanager
    def _live(self, name: str, inputs: Sequence[Tensor]) -> Iterator[None]:
        """A node that cannot take a live size pins it. If the node is at fault, that shows afterwards."""
        self.assumed.conditions.clear()
        try:
            with assuming(self.assumed):
                yield
        except NeedsStatic as need:
            raise NeedsStatic(need.symbols, name) from None
        except ModelError as error:
            held = self.builder.symbols(contents(inputs))
            dimensions = [own for own in held if not all(symbol.computed for symbol in own)]
            if isinstance(error, TooLarge) and (roomy := [own for own in held if own not in dimensions]):
                raise NeedsStatic(frozenset[Symbol]().union(*roomy), name) from None
            if dimensions or (held and not isinstance(error, UnsupportedError)):
                raise NeedsStatic((dimensions or held)[0], name) from None
            raise
        self.conditions |= {size: name for size in self.assumed.conditions if size not in self.conditions}

    def finish(self) -> Imported:
        if self.refused and not self.partial:
            raise UnsupportedError(self._refusal())
        if self.needed:
            names = [spec.name for spec in self.file.inputs if spec.name in self.needed]
            inputs = listed([f"input {name!r}" for name in names])
            options = " ".join(f"--value {shlex.quote(f'{name}=VALUE')}" for name in names)
            raise NeedsValues(
                f"the shapes at node {next(iter(self.needed.values()))!r} depend on the values of "
                f"{inputs}. Run the model with them, or fix them (values= in Python): {options}",
                names,
            )
        values = self.frame.values
        outputs = {name: values[name] for name in self.file.output_names if name in values}
        for tensor in self.builder.inputs:
            if not self.refused:
                check_type(f"input {tensor.name!r} is", tensor.dtype)
        for name, tensor in outputs.items():
            origin = f" of node {self.producers[name]!r}" if name in self.producers else ""
            if isinstance(tensor, Container):
                raise UnsupportedError(
                    f"output {name!r}{origin} is a sequence or an optional, but outputs must be tensors. "
                    "End the model with SequenceAt or ConcatFromSequence."
                )
            if not self.refused:
                check_type(f"output {name!r}{origin} is", tensor.dtype)
            spec = declared(self.declared[name]) if name in self.declared else None
            if spec and spec.dtype != tensor.dtype:
                raise ModelError(f"output {name!r}{origin} is {tensor.dtype}, but is declared {spec.dtype}")
        kept = [tensor for operator in self.operators if operator.unsupported for tensor in operator.inputs]
        kept = [
            t
            for t in (*kept, *contents(map(values.__getitem__, self.before)))
            if not self.builder.is_constant(t)
        ]
        graph = self.builder.graph(outputs, kept)
        graph = replace(
            graph, external_reads=frozenset(map(carried, kept)).intersection(s.output for s in graph.stages)
        )
        why = self._refusal() if self.refused else ""
        return Imported(
            graph, tuple(self.operators), tuple(dict.fromkeys(self.edges)), why, self.builder.weighed
        )

    def _add_inner(self, name: str, node: NodeProto, renamed: Mapping[Tensor, Tensor]) -> None:
        """The nodes of its branches or its body come before it."""
        if not self.lowerer.inner:
            return
        values = self.frame.values
        makers = {
            t: self.producers[n] for n in reads(node) if n in self.producers for t in contents([values[n]])
        }
        inner, read = list(self.lowerer.inner.values()), set[str]()
        for operator in inner:
            sources = [makers[tensor] for tensor in operator.inputs if tensor in makers]
            self.edges += [(source, operator.name) for source in sources]
            read.update(sources)
            makers.update(dict.fromkeys(operator.outputs, operator.name))
            self.operators.append(
                replace(operator, outputs=tuple(renamed.get(t, t) for t in operator.outputs))
            )
        self.edges += [(operator.name, name) for operator in inner if operator.name not in read]

    def _note_deciding(self, name: str, node: NodeProto) -> None:
        for place in (1,) if node.op_type.startswith("Reduce") else _DECIDING.get(node.op_type, ()):
            if place < len(node.input) and (tensor := self.frame.values.get(node.input[place])):
                for need in self.builder.deciding_inputs(tensor, directly=True):
                    self.needed.setdefault(need, name)

    def _stand_ins(self, node: NodeProto) -> dict[str, Tensor]:
        """Tensors without stages for those outputs of a node whose shapes are declared or can be inferred."""
        values, domain, results = self.frame.values, domain_of(node), {}
        found = definition(node.op_type, domain, self.frame.opsets.get(domain, 0))
        inferred = {}
        if found and all(need in values for need in reads(node)):
            inputs = {need: values[need] for need in reads(node)}
            arrays = {need: self.builder.at_hand(tensor) for need, tensor in inputs.items()}
            inferred = found.infer(node, inputs, {need: a for need, a in arrays.items() if a is not None})
        for name in filter(None, node.output):
            with suppress(ModelError):
                stated = declared(self.declared[name]) if name in self.declared else None
                for spec in filter(None, (stated, inferred.get(name))):
                    if (shape := resolve(spec, self.bound)) is not None:
                        check_shape(repr(name), shape, spec.dtype)
                        results[name] = Tensor(name, shape, spec.dtype)
        return results

    def _refusal(self) -> str:
        values, inner = self.frame.values, []
        for name in self.before:
            if isinstance(values[name], Container):
                inner += [item.name for item in contents([values[name]])]
            elif not self.builder.is_constant(values[name]):
                inner.append(name)
        outputs = [name for name in self.file.output_names if name not in self.beyond]
        last = [
            name
            for name in dict.fromkeys((*outputs, *inner))
            if name in self.producers
            and values[name].dtype in DEVICE_TYPES
            and not isinstance(values[name], Container)
        ]
        return refusal(self.refused, len(self.unreached), last)
