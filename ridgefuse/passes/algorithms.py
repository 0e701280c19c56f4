"""Ways to compute one thing that differ in time and in memory, and the choice among them."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from ridgefuse.ir.expr import Tensor
from ridgefuse.ir.stage import Stage
from ridgefuse.ir.types import bytes_of

Bar = tuple[str, str]  # a tensor's name, and a way in which it is not to be computed


@dataclass(frozen=True, eq=False)
class Way:
    name: str
    ms: float  # infinite where it cannot be built
    weight_bytes: int
    scratch_bytes: int  # of the tensors between its steps
    # What each step is called, by what its tensor's name has after the result's. The last has nothing.
    steps: Mapping[str, str] = field(default_factory=dict)

    @staticmethod
    def of(
        name: str, ms: float, stages: Sequence[Stage], constants: Container[Tensor], steps: Sequence[str] = ()
    ) -> Way:
        """`steps` names each of the stages."""
        weights = {tensor for stage in stages for tensor in stage.inputs if tensor in constants}
        suffixes = (stage.output.name.removeprefix(stages[-1].output.name) for stage in stages)
        scratch = _bytes(stage.output for stage in stages[:-1])
        return Way(name, ms, _bytes(weights), scratch, dict(zip(suffixes, steps, strict=False)))

    @property
    def bytes(self) -> int:
        return self.weight_bytes + self.scratch_bytes


@dataclass(frozen=True, eq=False)
class AlgorithmChoice:
    kind: str  # convolution, padding, sum, products, quantised product or types
    tensor: str  # the result's name
    nodes: tuple[str, ...]  # none for a choice that holds for the whole model
    ways: tuple[Way, ...]
    chosen: Way


class Chooser:
    """Makes such choices, and keeps them."""

    def __init__(self, barred: Container[Bar] = ()) -> None:
        self._barred, self.made = barred, list[AlgorithmChoice]()

    def choose(self, kind: str, tensor: str, nodes: tuple[str, ...], ways: Sequence[Way]) -> int:
        """The number of the quickest way that is not barred. The first wins a tie."""
        chosen = min(ways, key=lambda way: (way.ms == math.inf, (tensor, way.name) in self._barred, way.ms))
        self.made.append(AlgorithmChoice(kind, tensor, nodes, tuple(ways), chosen))
        return ways.index(chosen)


def _bytes(tensors: Iterable[Tensor]) -> int:
    return sum(bytes_of(tensor.room, tensor.dtype, True) for tensor in tensors)
