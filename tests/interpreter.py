"""A graph run by numpy: the reference that lowerings, rewrites and kernels are checked by."""

from collections.abc import Mapping

import numpy as np

from ridgefuse.errors import InputError
from ridgefuse.ir.evaluate import evaluate
from ridgefuse.ir.expr import Shifted, Tensor, value_of
from ridgefuse.ir.fixing import Fixer
from ridgefuse.ir.flow import Branch, Flow, Loop, NewSize, Straight
from ridgefuse.ir.graph import StageGraph
from ridgefuse.ir.size import extent_at, value_at
from ridgefuse.ir.stage import Stage, define
from ridgefuse.ir.types import Array


def interpret(graph: StageGraph, inputs: Mapping[str, Array]) -> dict[Tensor, Array]:
    """Every tensor's value."""
    values = {tensor: graph.input_array(tensor, inputs[tensor.name]) for tensor in graph.inputs}
    values.update({tensor: constant.value() for tensor, constant in graph.constants.items()})
    _Interpreter(graph, values).follow(graph.whole_flow)
    return values


class _Interpreter:
    """Sizes that a run computes may be live. The inputs' dimensions may not."""

    def __init__(self, graph: StageGraph, values: dict[Tensor, Array]) -> None:
        self.stages, self.values, self.fix = graph.stages, values, Fixer({})

    def follow(self, flow: Flow) -> None:
        for part in flow:
            if isinstance(part, Straight):
                for number in part.span:
                    self._store(self.stages[number])
            elif isinstance(part, Branch):
                self.follow(part.then if self.values[part.condition] else part.otherwise)
            elif isinstance(part, Loop):
                self._repeat(part)
            else:
                self._settle(part)

    def _settle(self, new: NewSize) -> None:
        size = int(self.values[new.value])
        self.fix = Fixer({**self.fix.sizes, new.symbol: size})
        holds = all(value_at(condition, self.fix.sizes) >= 0 for condition in new.conditions)
        if not (holds and new.symbol.low <= size <= new.symbol.high):
            raise InputError(f"node {new.node!r} computes the size {size}, which this graph does not take")

    def _repeat(self, loop: Loop) -> None:
        values, most = self.values, extent_at(loop.trips, self.fix.sizes)
        trip, count = 0, int(values[loop.count]) if loop.count else most
        while values[loop.condition] if loop.condition else trip < count:
            if trip == most or count > most:
                raise InputError(loop.past_limit)
            self.follow(loop.body)
            trip += 1
            values.update({now: values[following].copy() for now, following in loop.carried})
            values[loop.counter] = np.asarray(trip, np.int32)

    def _store(self, live: Stage) -> None:
        stage, values, output = self.fix.stage(live), self.values, live.output
        read = {self.fix.tensor(tensor): values[tensor] for tensor in live.inputs if tensor in values}
        result = evaluate(stage, read)
        if stage.box is None:
            values[output] = result
            return
        starts = list(stage.box.start)
        if isinstance(body := stage.body, Shifted):
            starts[0] += int(evaluate(define("rows", (), lambda: value_of(body.rows)), read))
        if output not in values or values[output].shape != stage.output.shape:
            values[output] = np.zeros(stage.output.shape, output.dtype)
        box = tuple(slice(at, at + n) for at, n in zip(starts, stage.box.shape, strict=True))
        values[output][box] = result
