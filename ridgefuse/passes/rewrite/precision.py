"""Types, which are chosen before any algorithm or fusion: what is stored and multiplied as float16.

A float16 file is first made float32 throughout, so that it and a float32 file under `--precision fp16` are
then narrowed by one rule. Only what products multiply is narrowed. Sums, statistics, masks, scores and
whatever else a model computes stay float32, since they often hold values that float16 cannot.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ridgefuse.codegen.skeletons.products import core_of, is_half
from ridgefuse.errors import UnsupportedError
from ridgefuse.ir.constants import Constant, Loadable, digest
from ridgefuse.ir.expr import (
    Const,
    Expr,
    Guard,
    Op,
    Read,
    Reduce,
    Tensor,
    as_result,
    cast,
    const,
    guard,
    op,
    read_replacer,
    reduce_over,
    rewriter,
)
from ridgefuse.ir.graph import StageGraph
from ridgefuse.ir.node import Node, walk
from ridgefuse.ir.stage import Stage, axes, define
from ridgefuse.ir.types import Array, DType
from ridgefuse.ir.values import is_marked

# Smaller tensors are statistics and gates: they gain nothing from being small, and have most to lose.
_FEWEST_ELEMENTS = 4096
_HALF_MAX = 65504.0


def widen(graph: StageGraph) -> tuple[StageGraph, set[Tensor]]:
    """The graph with every computed float16 tensor as float32, and those tensors.

    A Cast still rounds, and so do outputs, which stay float16.
    """
    halves = [stage for stage in graph.stages if stage.output.dtype == "float16"]
    moved = {s.output for s in halves if s.box or (_only_moves(s) and not isinstance(s.body, Reduce))}
    moved.intersection_update(graph.outputs.values())
    wide = {s.output: retyped(s.output, "float32") for s in halves if s.output not in moved}
    if not halves:
        return graph, set()

    def widened(node: Any) -> Any:
        if not isinstance(node, Expr) or node.dtype != "float16":
            return node
        if type(node) is Const:
            return const(node.value, "float32")
        if type(node) is Read and node.tensor in wide:
            return Read(wide[node.tensor], node.indices)
        return node.children[0].children[0] if is_marked(node) else cast(node, "float32")

    rewrite = rewriter(widened)
    stages, outputs = [], dict(graph.outputs)
    for stage in graph.stages:
        tensor, body = stage.output, rewrite(stage.body)
        if tensor in moved:
            stages.append(replace(stage, body=_halved(body, cast)))
            continue
        stages.append(replace(stage, output=wide.get(tensor, tensor), body=body))
        if tensor in wide and tensor in graph.outputs.values():
            stages.append(_rounded_copy(wide[tensor], stage))
            outputs |= {name: stages[-1].output for name, own in graph.outputs.items() if own is tensor}
    external = frozenset(wide.get(tensor, tensor) for tensor in graph.external_reads)
    return replace(graph, stages=tuple(stages), outputs=outputs, external_reads=external), set(wide.values())


def _rounded_copy(tensor: Tensor, writer: Stage) -> Stage:
    return define(f"{tensor.name}:rounded", tensor.shape, lambda *i: cast(tensor[i], "float16"), writer.nodes)


def half_products(graph: StageGraph, declared: Container[Tensor]) -> list[Stage]:
    """The products that a model itself has in float16."""
    return [
        stage
        for stage in graph.stages
        if any(
            type(core) is Read and (core.tensor in declared or core.dtype == "float16")
            for core in map(core_of, _factors(stage.body))
        )
    ]


def all_products(graph: StageGraph) -> list[Stage]:
    return [stage for stage in graph.stages if _factors(stage.body)]


def narrow(graph: StageGraph, products: Iterable[Stage], *, weights: bool) -> StageGraph:
    """Give these products float16 operands. With `weights`, float32 ones are rounded too."""
    chosen, constants = set(products), dict(graph.constants)
    stored = {tensor: retyped(tensor, "float16") for tensor in _worth_storing(graph, chosen)}
    rewrite = read_replacer(
        lambda r: cast(Read(stored[r.tensor], r.indices), "float32") if r.tensor in stored else r
    )

    copies: dict[Tensor, Stage] = {}
    stages: list[Stage] = []

    def operand(value: Expr, dense: bool) -> Expr:
        if type(value) is Guard:
            return guard(
                value.index, value.extent, operand(value.inside, dense), operand(value.outside, dense)
            )
        core = core_of(value)
        if (
            dense
            and type(core) is Read
            and core.tensor.room >= _FEWEST_ELEMENTS
            and core.dtype != "float16"
            and core.tensor not in graph.constants
        ):
            # Ports and some readers need float32, so the product gets a copy.
            source = core.tensor
            if source not in copies:
                copies[source] = define(
                    f"{source.name}:fp16",
                    source.shape,
                    lambda *at: as_result(source[at], "float16"),
                    stage.nodes[-1:],
                )
                stages.append(copies[source])
            return cast(Read(copies[source].output, core.indices), "float32")
        if is_half(value):
            return value
        if type(value) is Read and value.tensor in graph.constants:
            if not weights or not (dense or value.tensor.room >= _FEWEST_ELEMENTS):
                return value
            half, constants[half] = halved(value.tensor, graph.constants[value.tensor])
            return cast(Read(half, value.indices), "float32")
        return cast(as_result(value, "float16"), "float32") if dense and type(value) is not Const else value

    for stage in graph.stages:
        body = rewrite(stage.body)
        if stage in chosen and isinstance(body, Reduce):
            body = reduce_over(
                "add", body.over, op("mul", *(operand(f, _is_dense(stage)) for f in _factors(body)))
            )
        if stage.output not in stored:
            stages.append(replace(stage, body=body))
        elif isinstance(body, Reduce):  # later passes look for a reduction at the root
            whole = Stage(Tensor(f"{stage.output.name}:wide", stage.shape, "float32"), body, stage.nodes)
            stages += [
                whole,
                define(
                    stage.output.name, stage.shape, lambda *at, t=whole.output: _halved(t[at]), stage.nodes
                ),
            ]
        else:
            stages.append(replace(stage, output=stored[stage.output], body=_halved(body)))
    return replace(graph, stages=tuple(stages), constants=constants)


def widen_weights(graph: StageGraph) -> StageGraph:
    """Store products' float16 weights as float32, and all small ones, which spares unpacking them."""
    constants = dict(graph.constants)
    cores = (core_of(factor) for stage in graph.stages for factor in _factors(stage.body))
    multiplied = {core.tensor for core in cores if type(core) is Read}

    def widened(node: Any) -> Any:
        read = node.args[0] if type(node) is Op and is_half(node) else None
        if type(read) is not Read or read.tensor not in graph.constants:
            return node
        if read.tensor not in multiplied and read.tensor.room >= _FEWEST_ELEMENTS:
            return node
        wide, half = retyped(read.tensor, "float32", ":fp32"), graph.constants[read.tensor]
        constants[wide] = Loadable(
            digest(half.key, "fp32"), wide.shape, wide.dtype, lambda: half.value().astype(np.float32)
        )
        return Read(wide, read.indices)

    rewrite = rewriter(widened)
    stages = [replace(stage, body=rewrite(stage.body)) for stage in graph.stages]
    return replace(graph, stages=tuple(stages), constants=constants)


def halved(tensor: Tensor, constant: Constant) -> tuple[Tensor, Constant]:
    """A weight as float16. One that does not fit is refused when it is read."""
    half = retyped(tensor, "float16", ":fp16")
    return half, Loadable(
        digest(constant.key, "fp16"), half.shape, half.dtype, partial(_halves, tensor, constant)
    )


def retyped(tensor: Tensor, dtype: DType, suffix: str = "") -> Tensor:
    return Tensor(tensor.name + suffix, tensor.shape, dtype)


def _worth_storing(graph: StageGraph, products: Container[Stage]) -> set[Tensor]:
    """The tensors that these products multiply, and those that are only moved or pooled into such."""
    readers: defaultdict[Tensor, list[Stage]] = defaultdict(list)
    summed: set[Tensor] = set()
    multiplied: set[Tensor] = set()
    barred = {*graph.outputs.values(), *graph.external_reads}
    for stage in graph.stages:
        for tensor in stage.inputs:
            readers[tensor].append(stage)
        if isinstance(stage.body, Reduce) or not summed.isdisjoint(stage.inputs):
            summed.add(stage.output)
        if stage in products:
            # Outside a matrix product, an operand that no sum has gone into may well be a mask or a count.
            reads = [core.tensor for core in map(core_of, _factors(stage.body)) if type(core) is Read]
            multiplied.update(tensor for tensor in reads if tensor in summed or _is_dense(stage))
        else:
            exponents = [node for node in walk([stage.body]) if type(node) is Op and node.name == "exp"]
            barred.update(node.tensor for node in walk(exponents) if type(node) is Read)
    found: set[Tensor] = set()
    for stage in reversed(graph.stages):
        tensor = stage.output
        moved = readers[tensor] and all(
            each.output in found and _only_moves(each) for each in readers[tensor]
        )
        large = tensor.dtype == "float32" and tensor.room >= _FEWEST_ELEMENTS
        if (tensor in multiplied or moved) and large and tensor not in barred:
            found.add(tensor)
    return found


def _factors(node: Node) -> tuple[Expr, ...]:
    """Those of a float32 sum of products. A sum of squares is a statistic, and no product."""
    term = (
        node.body if isinstance(node, Reduce) and (node.reducer, node.dtype) == ("add", "float32") else None
    )
    return (
        term.args if isinstance(term, Op) and term.name == "mul" and term.args[0] is not term.args[1] else ()
    )


def _is_dense(product: Stage) -> bool:
    """Whether each operand has an axis of its own, as matrices do."""
    left, right = (factor.variables.intersection(axes(product.shape)) for factor in _factors(product.body))
    return bool(left - right and right - left)


def _only_moves(stage: Stage) -> bool:
    """Whether each result is one of its inputs' values, which a maximum may have chosen."""
    body = stage.body
    stack = [body.body if isinstance(body, Reduce) and body.reducer == "max" else body]
    while stack:
        if type(node := stack.pop()) is Guard:
            stack += (node.inside, node.outside)
        elif type(node) not in (Read, Const):
            return False
    return True


def _halved(value: Expr, convert: Callable[[Expr, DType], Expr] = as_result) -> Expr:
    """Guards stay outermost, so that a Concat is still seen to be one."""
    if type(value) is Guard:
        return guard(
            value.index, value.extent, _halved(value.inside, convert), _halved(value.outside, convert)
        )
    return value.args[0] if type(value) is Op and is_half(value) else convert(value, "float16")


def _halves(tensor: Tensor, constant: Constant) -> Array:
    values = constant.value()
    if np.any((np.abs(values) > _HALF_MAX) & np.isfinite(values)):
        raise UnsupportedError(f"the weight {tensor.name!r} does not fit in float16.\nUse --precision fp32")
    return values.astype(np.float16)
