"""Half-precision storage. Only what is stored changes: arithmetic, sums and statistics stay float32."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ridgefuse.errors import UnsupportedError
from ridgefuse.ir.constants import Constant, Source, digest
from ridgefuse.ir.expr import Expr, Op, Read, Reduce, Tensor, cast, read_replacer
from ridgefuse.ir.graph import StageGraph
from ridgefuse.ir.kernel import Kernel, Write
from ridgefuse.ir.node import Node, walk
from ridgefuse.ir.types import Array
from ridgefuse.passes.fusion.dataflow import Dataflow
from ridgefuse.passes.fusion.groups import Group
from ridgefuse.passes.tiling.pricing import Pricer

# Smaller tensors are statistics and gates: they gain nothing from being small, and have most to lose.
_FEWEST_ELEMENTS = 4096
_HALF_MAX = 65504.0


def halve_weights(graph: StageGraph) -> StageGraph:
    """Store the weights of products as float16."""
    constants = dict(graph.constants)

    def halved(read: Read) -> Expr:
        tensor = read.tensor
        if tensor not in graph.constants or tensor.dtype != "float32" or tensor.size < _FEWEST_ELEMENTS:
            return read
        half, whole = Tensor(f"{tensor.name}:fp16", tensor.shape, "float16"), graph.constants[tensor]
        constants[half] = Source(
            digest(whole.key, "fp16"), half.shape, half.dtype, partial(_halves, tensor, whole)
        )
        return cast(Read(half, read.indices), "float32")

    rewrite = read_replacer(halved)
    stages = [replace(s, body=rewrite(s.body)) if _is_product(s.body) else s for s in graph.stages]
    return replace(graph, stages=tuple(stages), constants=constants)


def pack_halves(groups: Sequence[Group], graph: StageGraph, pricer: Pricer, *, narrow: bool) -> list[Group]:
    """Store float16 activations two to a word wherever their writers can fill whole words.

    With `narrow`, so are float32 activations that come from a reduction and go into a product. Others, such
    as masks, masked scores and squares, often hold values that float16 cannot.
    """
    flow = Dataflow(groups, graph.outputs.values())
    summed: set[Tensor] = set()
    for group in groups:
        if group.kernel.reductions or not summed.isdisjoint(group.inputs):
            summed.update(group.outputs)
    narrowed = summed.intersection(tensor for group in groups if narrow for tensor in _multiplied(group))
    narrowed.difference_update(tensor for group in groups if narrow for tensor in _exponents(group))
    for tensor in dict.fromkeys(tensor for group in groups for tensor in group.outputs):
        wanted = tensor.dtype == "float16" or (tensor.dtype == "float32" and tensor in narrowed)
        if not wanted or tensor in flow.outputs or tensor in pricer.pinned or tensor.size < _FEWEST_ELEMENTS:
            continue
        half, layout = Tensor(tensor.name, tensor.shape, "float16"), pricer.layout(tensor)
        touching = list(dict.fromkeys((*flow.writers[tensor], *flow.readers[tensor])))
        before_ms = pricer.ms(touching)
        retyped = [_retyped(group, tensor, half) for group in touching]
        pricer.layouts[half] = replace(layout, packed=True)
        if pricer.ms(retyped) < (math.inf if narrow else before_ms):
            for old, new in zip(touching, retyped, strict=True):
                flow.add(new, flow.remove(old))
        else:
            pricer.layouts[half] = layout
    return flow.groups()


def _multiplied(group: Group) -> list[Tensor]:
    """The inputs that give a product's operand each of its elements, which a statistic or a gate does not."""
    read = {
        node.tensor
        for product in filter(_is_product, group.kernel.reductions)
        for operand in product.body.children
        for node in walk([operand])
        if isinstance(node, Read)
        and node.variables >= operand.variables
        and any(index.factor(var) for index in node.indices for var in product.over)
    }
    return [tensor for own, tensor in zip(group.kernel.inputs, group.inputs, strict=True) if own in read]


def _exponents(group: Group) -> list[Tensor]:
    """The inputs that reach an exponential, other than through a product."""
    stack: list[Node] = [node for node in group.kernel.nodes if isinstance(node, Op) and node.name == "exp"]
    seen: set[Node] = set()
    while stack:
        if (node := stack.pop()) not in seen and not _is_product(node):
            seen.add(node)
            stack += node.children
    read = {node.tensor for node in seen if isinstance(node, Read)}
    return [tensor for own, tensor in zip(group.kernel.inputs, group.inputs, strict=True) if own in read]


def _is_product(node: Node) -> bool:
    """A sum of squares is a statistic, and no product."""
    term = node.body if isinstance(node, Reduce) else None
    return isinstance(term, Op) and term.name == "mul" and term.args[0] is not term.args[1]


def _halves(tensor: Tensor, constant: Constant) -> Array:
    values = constant.value()
    if np.any(np.abs(values) > _HALF_MAX):
        raise UnsupportedError(f"the weight {tensor.name!r} does not fit in float16.\nUse --precision fp32")
    return values.astype(np.float16)


def _retyped(group: Group, tensor: Tensor, half: Tensor) -> Group:
    kernel = group.kernel
    pairs = zip((*kernel.inputs, *kernel.outputs), (*group.inputs, *group.outputs), strict=True)
    own = {name: Tensor(name.name, name.shape, half.dtype) for name, real in pairs if real is tensor}
    rewrite = read_replacer(lambda r: cast(Read(own[r.tensor], r.indices), r.dtype) if r.tensor in own else r)
    writes = tuple(
        Write(own.get(target, target), start, cast(rewrite(value), own.get(target, target).dtype))
        for target, start, value in kernel.writes
    )
    return replace(
        group,
        kernel=Kernel(kernel.shape, writes, tuple(own.get(t, t) for t in kernel.inputs), kernel.constants),
        inputs=tuple(half if t is tensor else t for t in group.inputs),
        outputs=tuple(half if t is tensor else t for t in group.outputs),
    )
