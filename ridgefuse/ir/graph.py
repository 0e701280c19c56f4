"""A model as stages, and the record of the ONNX nodes that they came from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from ridgefuse.errors import InputError
from ridgefuse.ir.constants import Constant
from ridgefuse.ir.evaluate import evaluate
from ridgefuse.ir.expr import Shifted, Tensor, value_of
from ridgefuse.ir.fixing import Fixer
from ridgefuse.ir.flow import Branch, Flow, Loop, Straight, flow_lines
from ridgefuse.ir.live import Live
from ridgefuse.ir.size import Sizes
from ridgefuse.ir.stage import Stage, define
from ridgefuse.ir.types import Array, DType, stored


@dataclass(frozen=True)
class Operator:
    """One node of the model."""

    name: str  # unique in its graph
    op: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    module: str = ""  # where it stands in the source model, such as "layer1/0"; empty if unknown
    unsupported: str = ""  # why it has no stages, if it cannot run


@dataclass(frozen=True)
class StageGraph:
    """Stages in an order in which they can run. Each reads inputs, constants and earlier stages.

    An unsupported operator's outputs have no stage; such a graph can be priced, but not run.
    """

    inputs: tuple[Tensor, ...]
    outputs: Mapping[str, Tensor]  # by the model's names, in its order; any tensor may stand for one
    stages: tuple[Stage, ...]
    constants: Mapping[Tensor, Constant] = field(default_factory=dict)
    external_reads: frozenset[Tensor] = frozenset()  # what unsupported operators read
    # By name, the model's types of those inputs and outputs that a tensor of another type carries.
    port_types: Mapping[str, DType] = field(default_factory=dict)
    flow: Flow = ()  # the order of the stages, if not each once
    live: Live = field(default_factory=Live)
    # By name, the outputs that go on from an input in that one's memory, each with its input.
    appended: Mapping[str, str] = field(default_factory=dict)

    @property
    def whole_flow(self) -> Flow:
        return self.flow or (Straight(range(len(self.stages))),)

    def at(self, sizes: Sizes) -> StageGraph:
        """With no live size. Symbols that `sizes` leaves out are typical."""
        fix = Fixer(sizes)
        return replace(
            self,
            inputs=tuple(map(fix.tensor, self.inputs)),
            outputs={name: fix.tensor(tensor) for name, tensor in self.outputs.items()},
            stages=tuple(map(fix.stage, self.stages)),
            external_reads=frozenset(map(fix.tensor, self.external_reads)),
            live=Live(),
        )

    def input_array(self, tensor: Tensor, given: Array) -> Array:
        """What an input's tensor holds. That of a small float holds its bits."""
        dtype = stored(self.port_types.get(tensor.name, tensor.dtype))
        return np.asarray(given).astype(dtype, copy=False).view(tensor.dtype)

    def __str__(self) -> str:
        lines = [f"input {tensor}" for tensor in self.inputs]
        lines += [f"constant {tensor.name}: {constant}" for tensor, constant in self.constants.items()]
        lines += flow_lines(
            self.whole_flow, lambda n: f"{self.stages[n]}  # {', '.join(self.stages[n].nodes)}"
        )
        lines += [f"output {name} = {tensor.name}" for name, tensor in self.outputs.items()]
        return "\n".join(lines) + "\n"


def interpret(graph: StageGraph, inputs: Mapping[str, Array]) -> dict[Tensor, Array]:
    """Every tensor's value by numpy: the reference that lowerings, rewrites and kernels are checked by."""
    values = {tensor: graph.input_array(tensor, inputs[tensor.name]) for tensor in graph.inputs}
    values.update({tensor: constant.value() for tensor, constant in graph.constants.items()})
    _follow(graph, graph.whole_flow, values)
    return values


def _follow(graph: StageGraph, flow: Flow, values: dict[Tensor, Array]) -> None:
    for part in flow:
        if isinstance(part, Straight):
            for number in part.span:
                _store(graph.stages[number], values)
        elif isinstance(part, Branch):
            _follow(graph, part.then if values[part.condition] else part.otherwise, values)
        else:
            _repeat(graph, part, values)


def _repeat(graph: StageGraph, loop: Loop, values: dict[Tensor, Array]) -> None:
    trip, count = 0, int(values[loop.count]) if loop.count else loop.trips
    while values[loop.condition] if loop.condition else trip < count:
        if trip == loop.trips or count > loop.trips:
            raise InputError(loop.past_limit)
        _follow(graph, loop.body, values)
        trip += 1
        values.update({now: values[following].copy() for now, following in loop.carried})
        values[loop.counter] = np.asarray(trip, np.int32)


def _store(stage: Stage, values: dict[Tensor, Array]) -> None:
    result, output = evaluate(stage, values), stage.output
    if stage.box is None:
        values[output] = result
        return
    starts = list(stage.box.start)
    if isinstance(body := stage.body, Shifted):
        starts[0] += int(evaluate(define("rows", (), lambda: value_of(body.rows)), values))
    if output not in values:
        values[output] = np.zeros(output.shape, output.dtype)
    values[output][tuple(slice(at, at + n) for at, n in zip(starts, stage.box.shape, strict=True))] = result
