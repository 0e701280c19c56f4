"""A model as stages, and the record of the ONNX nodes that they came from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ridgefuse.ir.constants import Constant
from ridgefuse.ir.evaluate import evaluate
from ridgefuse.ir.expr import Tensor
from ridgefuse.ir.stage import Stage
from ridgefuse.ir.types import Array, DType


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

    def __str__(self) -> str:
        lines = [f"input {tensor}" for tensor in self.inputs]
        lines += [f"constant {tensor.name}: {constant}" for tensor, constant in self.constants.items()]
        lines += [f"{stage}  # {', '.join(stage.nodes)}" for stage in self.stages]
        lines += [f"output {name} = {tensor.name}" for name, tensor in self.outputs.items()]
        return "\n".join(lines) + "\n"


def interpret(graph: StageGraph, inputs: Mapping[str, Array]) -> dict[Tensor, Array]:
    """Every tensor's value by numpy: the reference that lowerings, rewrites and kernels are checked by."""
    values = {
        tensor: np.asarray(inputs[tensor.name]).astype(tensor.dtype, copy=False) for tensor in graph.inputs
    }
    values.update({tensor: constant.value() for tensor, constant in graph.constants.items()})
    for stage in graph.stages:
        result = evaluate(stage, values)
        if stage.box is None:
            values[stage.output] = result
        else:
            whole = values.setdefault(stage.output, np.zeros(stage.output.shape, stage.output.dtype))
            spans = zip(stage.box.start, stage.box.shape, strict=True)
            whole[tuple(slice(start, start + extent) for start, extent in spans)] = result
    return values
