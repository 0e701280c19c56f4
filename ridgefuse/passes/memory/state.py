"""A cache that a model grows by Concat, appended to in place.

The input and the output become two tensors of one shape, which lie in one buffer. Only the new part is
written, and both have the room of the longest, so that the old part stays where it is.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from ridgefuse.ir.expr import Expr, Guard, Op, Read, Tensor, read_replacer, require, substitute
from ridgefuse.ir.graph import StageGraph
from ridgefuse.ir.size import is_live
from ridgefuse.ir.stage import Box, Stage, axes
from ridgefuse.ir.types import per_word
from ridgefuse.ir.values import TRUE


class Append(NamedTuple):
    stage: Stage
    past: Tensor
    axis: int
    new: Expr  # in the stage's variables

    @property
    def room(self) -> int:
        """The result's length may be another dimension than the past's, with a smaller capacity."""
        return max(tensor.capacity[self.axis] for tensor in (self.past, self.stage.output))


def appends(graph: StageGraph, *, fixed_too: bool = False) -> list[Append]:
    """The outputs that go on from an input along a live axis, and at most one for each input."""
    outputs, found = list(graph.outputs.values()), dict[Tensor, Append]()
    unreturned = set(graph.inputs).difference(outputs)
    for stage in graph.stages:
        append = _append(stage) if not stage.box and outputs.count(stage.output) == 1 else None
        if append and append.past in unreturned and (fixed_too or _in_place(append)):
            found.setdefault(append.past, append)
    return list(found.values())


def rooms_of(graph: StageGraph) -> dict[str, int]:
    """By input, the length that each cache of an imported graph can reach."""
    return {each.past.name: each.room for each in appends(graph)}


def append_in_place(graph: StageGraph, rooms: Mapping[str, int]) -> StageGraph:
    """`rooms` are those that the model's other plans need."""
    roomy: dict[Tensor, Tensor] = {}
    parts: dict[Stage, Stage] = {}
    appended: dict[str, str] = {}
    for append in appends(graph):
        (stage, past, axis, new), whole = append, append.stage.output
        shape = _with(whole.shape, axis, max(append.room, rooms.get(past.name, 0)))
        roomy |= {tensor: Tensor(tensor.name, shape, tensor.dtype) for tensor in (past, whole)}
        start = _with((0,) * whole.rank, axis, past.shape[axis])
        box = Box(start, _with(whole.shape, axis, whole.shape[axis] - past.shape[axis]))
        body = substitute(new, {axes(whole.shape)[axis]: axes(box.shape)[axis].index + start[axis]})
        parts[stage] = Stage(roomy[whole], body, stage.nodes, box)
        appended |= {name: past.name for name, tensor in graph.outputs.items() if tensor is whole}
    if not appended:
        return graph
    moved = read_replacer(lambda read: Read(roomy.get(read.tensor, read.tensor), read.indices))
    stages = (parts.get(stage, stage) for stage in graph.stages)
    return replace(
        graph,
        inputs=tuple(roomy.get(tensor, tensor) for tensor in graph.inputs),
        outputs={name: roomy.get(tensor, tensor) for name, tensor in graph.outputs.items()},
        stages=tuple(
            s if roomy.keys().isdisjoint(s.inputs) else replace(s, body=moved(s.body)) for s in stages
        ),
        external_reads=frozenset(roomy.get(tensor, tensor) for tensor in graph.external_reads),
        appended=appended,
    )


def _append(stage: Stage) -> Append | None:
    body, own = stage.body, tuple(var.index for var in axes(stage.shape))
    holds: Expr = TRUE
    if isinstance(body, Op) and body.name == "where" and not body.args[0].variables:
        holds, body, _ = body.args  # a Concat unless a sequence is padded, as GroupQueryAttention has it
    if not (isinstance(body, Guard) and body.index in own):
        return None
    old, axis = body.inside, own.index(body.index)
    if isinstance(old, Read) and (old.indices, old.tensor.shape) == (
        own,
        _with(stage.shape, axis, body.extent),
    ):
        return Append(stage, old.tensor, axis, require(body.outside, holds, "padded"))
    return None


def _in_place(append: Append) -> bool:
    """Whether its length is live, and the new part shares no word with the old."""
    sharing, row = per_word(append.past.dtype), append.past.shape[-1]
    fills_words = sharing == 1 or (not is_live(row) and row % sharing == 0)
    return is_live(append.past.shape[append.axis]) and fills_words


def _with(shape: tuple[int, ...], axis: int, extent: int) -> tuple[int, ...]:
    return (*shape[:axis], extent, *shape[axis + 1 :])
