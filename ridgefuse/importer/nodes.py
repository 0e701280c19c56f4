"""Lowering one ONNX node: by its own function, or through the nodes of a function body or a branch."""

from __future__ import annotations

import inspect
from collections import ChainMap
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, helper

from ridgefuse.errors import ModelError, UnsupportedError
from ridgefuse.importer import ops  # noqa: F401 - registers the lowerings
from ridgefuse.importer.builder import StageBuilder
from ridgefuse.importer.containers import contents
from ridgefuse.importer.context import LOWERINGS, Lowering
from ridgefuse.importer.extensions import refuse_device_layouts
from ridgefuse.importer.file import ModelFile, declared, opsets
from ridgefuse.importer.limits import MAX_NESTING, check_nodes
from ridgefuse.importer.schemas import OLDEST_OPSET, Definition, definition
from ridgefuse.importer.structure import Names, module_of, node_names, outer_reads, reads, running_order
from ridgefuse.importer.subgraphs import Subgraph
from ridgefuse.importer.weights import is_external, read_sparse, read_tensor, source
from ridgefuse.ir.constants import digest
from ridgefuse.ir.expr import Tensor
from ridgefuse.ir.graph import Operator

Attributes = Mapping[str, AttributeProto]
Results = Sequence[Tensor | None]

# How a lowering fails on ranks and lengths that no valid model has.
_MISFITS = (TypeError, ValueError, LookupError, ArithmeticError)


@dataclass(frozen=True)
class Frame:
    """The values and opsets that a node sees, and inside a function the attributes of its call."""

    values: MutableMapping[str, Tensor]
    opsets: Mapping[str, int]
    attributes: Attributes = field(default_factory=dict)
    depth: int = 0
    in_function: bool = False  # there, all work counts as the calling node's


class NodeLowerer:
    def __init__(self, file: ModelFile, builder: StageBuilder) -> None:
        self.file, self.builder = file, builder
        self._functions: dict[tuple[str, str, str], FunctionProto] = {
            (f.domain, f.name, f.overload): f for f in file.proto.functions
        }
        self._count = 0
        self.inner: dict[str, Operator] = {}  # the nodes of branches and bodies that have been lowered
        self._names, self._inner_names = Names(file.nodes), dict[tuple[str, str, int], str]()

    def lower(self, node: NodeProto, frame: Frame) -> dict[str, Tensor]:
        """The node's outputs by their names."""
        self._count += 1
        check_nodes(self._count)
        inputs = [frame.values[name] if name else None for name in node.input]
        attributes = _attributes(node, frame)
        found = self.find(node, frame)
        if isinstance(found, FunctionProto):
            defaults = {attribute.name: attribute for attribute in found.attribute_proto}
            if unknown := attributes.keys() - {*found.attribute, *defaults}:
                raise UnsupportedError(f"it has no attribute {min(unknown)!r}")
            results = self._call(found, inputs, {**defaults, **attributes}, frame)
        else:
            found.check(inputs, attributes)
            results = self._operator(node, found, inputs, attributes, frame)
        named = {}
        for place, name in enumerate(node.output):
            if name:
                if place >= len(results) or (tensor := results[place]) is None:
                    raise UnsupportedError(f"its output {name!r} cannot be computed")
                named[name] = tensor
        return named

    def find(self, node: NodeProto, frame: Frame) -> FunctionProto | Definition:
        """What defines the node's operator. Refuses one that cannot be lowered, whatever its inputs."""
        op, domain = node.op_type, domain_of(node)
        found = definition(op, domain, frame.opsets.get(domain, 0))
        native = found is not None and found.name in LOWERINGS
        if not native and (local := self._functions.get((node.domain, op, node.overload))):
            return local
        if found is None:
            refuse_device_layouts(domain)
            where = f"the domain {domain!r}" if domain else f"opset {frame.opsets.get('', 0)}"
            raise UnsupportedError(f"{where} has no known operator of that name")
        if not domain and found.opset < OLDEST_OPSET:
            oldest = definition(op, domain, OLDEST_OPSET)
            if oldest is None or oldest.schema.since_version != found.schema.since_version:
                raise UnsupportedError(
                    f"opset {found.opset} is too old; convert it to {OLDEST_OPSET} or later"
                )
        if not native and not found.has_body:
            raise UnsupportedError("this operator is not supported")
        return found

    def weights(self, graph: GraphProto, *, nested: bool) -> dict[str, Tensor]:
        builder, files, tensors = self.builder, self.file.data_files, {}
        for weight in graph.initializer:
            # Only in the main graph does a name identify a weight.
            identity = digest(weight.SerializeToString()) if nested else f"weight {weight.name}"
            name = builder.fresh_name(weight.name) if nested else weight.name
            lazy = source(weight, f"{self.file.key} {identity}", files)
            tensors[weight.name] = builder.add_weight(name, lazy, external=is_external(weight))
        for sparse in graph.sparse_initializer:
            tensors[sparse.values.name] = builder.constant(read_sparse(sparse, files))
        return tensors

    def _operator(
        self, node: NodeProto, found: Definition, inputs: Results, attributes: Attributes, frame: Frame
    ) -> Results:
        if len(node.output) > found.max_outputs:
            raise ModelError(f"it has {len(node.output)} outputs, but gives at most {found.max_outputs}")
        if found.name in LOWERINGS:
            self.builder.opset, self.builder.outputs = found.opset, tuple(map(bool, node.output))
            return self._apply(LOWERINGS[found.name], found, inputs, attributes, frame)
        attributes = {**found.defaults, **attributes}
        call = helper.make_node(node.op_type, node.input, node.output, domain=node.domain)
        for name, attribute in attributes.items():
            call.attribute.append(attribute)
            call.attribute[-1].name = name
        return self._call(found.body(call, inputs), inputs, attributes, frame)

    def _apply(
        self, lowering: Lowering, found: Definition, inputs: Results, given: Attributes, frame: Frame
    ) -> Results:
        known, required = _signature(lowering)
        attributes = {}
        for name, attribute in given.items():
            is_graph = attribute.type == AttributeProto.GRAPH
            value = self._subgraph(name, attribute.g, frame) if is_graph else self._plain(attribute)
            if known is None or name in known:
                attributes[name] = value
            elif name not in found.defaults or value != self._plain(found.defaults[name]):
                raise UnsupportedError(f"its attribute {name}={value!r} is not supported")
        arguments = list(inputs)
        while arguments and arguments[-1] is None:
            arguments.pop()
        arguments += [None for name in required[len(arguments) :] if name not in attributes]
        try:
            result = lowering(self.builder, *arguments, **attributes)
        except _MISFITS as error:
            shapes = ", ".join(f"{tensor.dtype}{list(tensor.shape)}" for tensor in inputs if tensor)
            raise ModelError(f"its inputs ({shapes}) and attributes do not fit together: {error}") from error
        return [result] if isinstance(result, Tensor) else result

    def _plain(self, attribute: AttributeProto) -> Any:
        if attribute.type == AttributeProto.TENSOR:
            return read_tensor(attribute.t, self.file.data_files)
        if attribute.type == AttributeProto.SPARSE_TENSOR:
            return read_sparse(attribute.sparse_tensor, self.file.data_files)
        value = helper.get_attribute_value(attribute)
        return tuple(map(_text, value)) if isinstance(value, list) else _text(value)

    def _call(
        self, function: FunctionProto, inputs: Results, attributes: Attributes, frame: Frame
    ) -> Results:
        if len(inputs) > len(function.input):
            raise ModelError(f"it has {len(inputs)} inputs, but takes at most {len(function.input)}")
        values = {name: tensor for name, tensor in zip(function.input, inputs, strict=False) if tensor}
        absent = set(function.input).difference(values)
        nodes = [_without(node, absent) for node in function.node] if absent else function.node
        inner = Frame(
            values,
            {**frame.opsets, **opsets(function.opset_import)},
            attributes,
            frame.depth + 1,
            in_function=True,
        )
        return self._body(nodes, function.output, inner, self.lower)

    def _subgraph(self, role: str, graph: GraphProto, frame: Frame) -> Subgraph:
        owner, weights = self.builder.node, cache(lambda: self.weights(graph, nested=True))
        nodes, names = list(graph.node), [value.name for value in graph.output]
        places = {id(node): place for place, node in enumerate(nodes)}

        def named(node: NodeProto, inner: Frame) -> dict[str, Tensor]:
            """It has its own name, unless another node has that."""
            if (key := (owner, role, places[id(node)])) not in self._inner_names:
                self._inner_names[key] = self._names.own(node.name, node.name or node.op_type)
            name = self._inner_names[key]
            with self.builder.inside(name, next(filter(None, node.output), name)):
                results = self.lower(node, inner)
            inputs = contents(inner.values[need] for need in reads(node))
            self.inner[name] = Operator(
                name, node.op_type, inputs, contents(results.values()), module_of(node)
            )
            return results

        def lower(inputs: Sequence[Tensor]) -> list[Tensor]:
            if len(inputs) != len(graph.input):
                raise ModelError(f"its {role} takes {len(graph.input)} inputs, but is given {len(inputs)}")
            own = {formal.name: value for formal, value in zip(graph.input, inputs, strict=True)}
            inner = replace(frame, values=ChainMap(own, weights(), frame.values), depth=frame.depth + 1)
            results = self._body(nodes, names, inner, self.lower if frame.in_function else named)
            if None in results:
                raise ModelError(f"its {role} gives {names[results.index(None)]!r}, which nothing defines")
            return list(filter(None, results))

        outer = contents(frame.values[name] for name in outer_reads(graph) if name in frame.values)
        return Subgraph(len(graph.input), tuple(map(declared, graph.output)), outer, lower)

    def _body(
        self,
        nodes: Sequence[NodeProto],
        outputs: Sequence[str],
        frame: Frame,
        lower: Callable[[NodeProto, Frame], dict[str, Tensor]],
    ) -> Results:
        if frame.depth > MAX_NESTING:
            raise ModelError(f"functions call themselves, or nest past the limit of {MAX_NESTING}")
        names = node_names(nodes)
        for place in running_order(nodes, names, frame.values):
            try:
                frame.values.update(lower(nodes[place], frame))
            except ModelError as error:
                if not str(error).startswith("inside it"):
                    error.args = (f"inside it, {names[place]!r} ({label(nodes[place])}): {error}",)
                raise
        return [frame.values.get(name) for name in outputs]


def domain_of(node: NodeProto) -> str:
    return "" if node.domain == "ai.onnx" else node.domain


def label(node: NodeProto) -> str:
    """The operator's name, safe to print."""
    text = f"{node.domain}.{node.op_type}" if domain_of(node) else node.op_type
    return text if text.isprintable() else repr(text)


def _attributes(node: NodeProto, frame: Frame) -> Attributes:
    attributes = {}
    for attribute in node.attribute:
        if not attribute.ref_attr_name:
            attributes[attribute.name] = attribute
        elif attribute.ref_attr_name in frame.attributes:
            attributes[attribute.name] = frame.attributes[attribute.ref_attr_name]
    return attributes


def _without(node: NodeProto, absent: set[str]) -> NodeProto:
    """A function's node, with the inputs that its caller left out left out too."""
    if absent.isdisjoint(node.input):
        return node
    copy = NodeProto()
    copy.CopyFrom(node)
    copy.input[:] = ["" if name in absent else name for name in node.input]
    return copy


def _text(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


@cache
def _signature(lowering: Lowering) -> tuple[frozenset[str] | None, tuple[str, ...]]:
    """The attributes that a lowering takes, or None for any, and its inputs that have no default."""
    parameters = list(inspect.signature(lowering).parameters.values())[1:]
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    takes_any = any(p.kind == p.VAR_KEYWORD for p in parameters)
    known = None if takes_any else frozenset(p.name for p in parameters)
    return known, tuple(p.name for p in positional if p.default is p.empty)
