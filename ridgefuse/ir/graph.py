"""A model as stages, and the record of the ONNX nodes that they came from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from ridgefuse.ir.constants import Constant
from ridgefuse.ir.expr import Tensor
from ridgefuse.ir.fixing import Fixer
from ridgefuse.ir.flow import Flow, Straight, flow_at, flow_lines
from ridgefuse.ir.live import Live
from ridgefuse.ir.size import Sizes
from ridgefuse.ir.stage import Stage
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
            flow=flow_at(self.flow, sizes),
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
