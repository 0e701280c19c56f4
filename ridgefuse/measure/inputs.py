"""Seeded inputs that a model accepts, for when the user gives none."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from ridgefuse.errors import InputError
from ridgefuse.ir.expr import Const, Expr, Guard, Lookup, Op, Read, Require, Tensor
from ridgefuse.ir.graph import StageGraph
from ridgefuse.ir.manifest import Port
from ridgefuse.ir.node import Node, walk
from ridgefuse.ir.types import Array, arithmetic

_PLAIN_LIMIT = 10  # small, so that products and powers of integers stay in 32 bits
_PADDING_SHARE = 8  # one position in this many, at the end of each row of a mask, is zero
# An index may be scaled or shifted on its way, so each further attempt divides its range by one of these.
_NARROWINGS = (1, 2, 8, 64)


@dataclass
class _Use:
    """What the model does with an integer tensor's values."""

    extent: int | None = None  # the shortest axis that they index
    divides: bool = False
    switches: bool = False  # they are compared, or become floats or bools, as a mask's are

    def include(self, other: _Use) -> None:
        self.extent = min(filter(None, (self.extent, other.extent)), default=None)
        self.divides |= other.divides
        self.switches |= other.switches


def valid_inputs(
    ports: Sequence[Port],
    graph: StageGraph | None,
    given: Mapping[str, Array],
    run: Callable[[Mapping[str, Array]], object],
    seed: int = 0,
) -> dict[str, Array]:
    """`given`, with made-up arrays for the other ports, on which `run` reports no fault.

    A bundle has no `graph`, so its integer inputs are all treated as masks.
    """
    missing = [port for port in ports if port.name not in given]
    if all(arithmetic(port.dtype) != "int" for port in missing):
        return {**made_inputs(missing, None, seed), **given}
    fault = None
    for made in _attempts(missing, graph, seed):
        try:
            run({**made, **given})
        except InputError as error:
            fault = error
        else:
            return {**made, **given}
    names = " ".join(f"--input {port.name}=FILE.npy" for port in missing)
    raise InputError(f"no inputs could be made up that the model accepts: {fault}.\nGive them: {names}")


def made_inputs(
    ports: Sequence[Port], graph: StageGraph | None, seed: int = 0, narrowing: int = 1
) -> dict[str, Array]:
    rng = np.random.default_rng(seed)
    uses = {tensor.name: use for tensor, use in _uses(graph).items()} if graph else {}
    unknown = _Use(switches=graph is None)
    return {port.name: _array(port, uses.get(port.name, unknown), rng, narrowing) for port in ports}


def _attempts(ports: Sequence[Port], graph: StageGraph | None, seed: int) -> Iterator[dict[str, Array]]:
    for narrowing in _NARROWINGS if graph else _NARROWINGS[:1]:
        yield (made := made_inputs(ports, graph, seed, narrowing))
    for fill in (1, 0):
        yield {name: np.full_like(a, fill) if a.dtype.kind in "iu" else a for name, a in made.items()}


def _array(port: Port, use: _Use, rng: np.random.Generator, narrowing: int) -> Array:
    if arithmetic(port.dtype) == "float":
        return np.asarray(rng.standard_normal(port.shape), port.dtype)
    is_wide = port.dtype in ("int32", "int64")  # narrower integers hold pixels or quantised values
    if port.dtype == "bool" or (is_wide and use.switches and not use.extent and not use.divides):
        mask = np.ones(port.shape, port.dtype)
        if port.shape:
            mask[..., port.shape[-1] - port.shape[-1] // _PADDING_SHARE :] = 0
        return mask
    most = int(ml_dtypes.iinfo(port.dtype).max) + 1
    limit = min(use.extent or (_PLAIN_LIMIT if is_wide else most), most) // narrowing
    low = int(use.divides)
    return np.asarray(rng.integers(low, max(limit, low + 1), port.shape), port.dtype)


def _uses(graph: StageGraph) -> dict[Tensor, _Use]:
    """Backwards through the stages: a use of a value is a use of the integers that it is computed from."""
    uses: defaultdict[Tensor, _Use] = defaultdict(_Use)
    for stage in reversed(graph.stages):
        sinks = [(stage.body, uses[stage.output])] if stage.output in uses else []
        for value, use in (*sinks, *(sink for node in walk([stage.body]) for sink in _sinks(node))):
            for tensor in _origins(value):
                uses[tensor].include(use)
    return uses


def _sinks(node: Node) -> Iterator[tuple[Expr, _Use]]:
    match node:
        case Lookup():
            yield node.value, _Use(extent=node.extent)
        case Require(kind="index"):  # a scatter compares its indices, and looks nothing up
            for test in walk([node.holds]):
                if isinstance(test, Op) and test.name == "lt" and isinstance(end := test.args[1], Const):
                    yield test.args[0], _Use(extent=int(end.value) if 0 < end.value < np.inf else None)
        case Op(name="div" | "mod" | "fmod"):
            yield node.args[1], _Use(divides=True)
        case Op() if arithmetic(node.dtype) != "int":
            yield from ((arg, _Use(switches=True)) for arg in node.args)


def _origins(value: Expr) -> set[Tensor]:
    """The tensors whose elements reach `value` through integer arithmetic. Reductions end the search."""
    found: set[Tensor] = set()
    seen: set[Node] = set()
    stack: list[Node] = [value]
    while stack:
        node = stack.pop()
        if node not in seen and isinstance(node, Expr) and arithmetic(node.dtype) == "int":
            seen.add(node)
            if isinstance(node, Read):
                found.add(node.tensor)
            elif isinstance(node, Op | Guard | Require):
                stack += node.children
    return found
