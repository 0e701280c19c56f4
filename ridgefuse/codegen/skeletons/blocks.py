"""What the skeletons that work in shared memory have in common: filling blocks, and the main loop.

A block is filled in two halves. Its loads are *fetched* into registers, and later *stashed* in shared memory,
where padding is selected and prologues are computed. Other work can be issued between the two.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ridgefuse.codegen.loops.builder import Builder
from ridgefuse.codegen.loops.nest import Nest
from ridgefuse.codegen.skeletons.products import Operand
from ridgefuse.codegen.skeletons.schedule import Forms
from ridgefuse.ir.expr import Expr, cast, guard, op, substitute, substituter
from ridgefuse.ir.index import ZERO, Index, Var, constant, unflatten
from ridgefuse.ir.node import walk
from ridgefuse.ir.size import steps_in
from ridgefuse.ir.statements import Assign, Barrier, Fetch, For, Odometer, Statement, Store
from ridgefuse.ir.types import DType, per_word
from ridgefuse.ir.values import Access, Load, Unrolled
from ridgefuse.target.device import DeviceInfo

# Vectors of four words in one pass over shared memory's 32 banks.
BANK_VECTORS = 8
# Which of a block's two copies a fill goes to.
COPY = Var("copy", 2)


@dataclass(frozen=True)
class Block:
    """A part of an operand in shared memory: `size` places on its own axis by `depth` steps of the sum.

    Pairs are places by steps. `size`, `depth` and `copies` may be arrays, to describe many blocks at once.
    """

    dtype: DType
    size: Any
    depth: Any
    piece: tuple[int, int]  # what an invocation fetches in one round
    vector: tuple[int, int]  # what one element of the shared array holds
    across: bool  # neighbouring invocations fetch neighbouring places, in pieces that are not whole cells
    for_matrices: bool = False
    copies: Any = 1
    run: int = 4  # neighbouring places that one invocation reads

    @property
    def width(self) -> int:
        return math.prod(self.vector) // per_word(self.dtype)

    @property
    def by_steps(self) -> bool:
        """Whether a line of the array is one step, and not one place."""
        return self.vector[0] > 1

    @property
    def pitch(self) -> Any:
        """Matrices load many lines at once, so 16 bytes more spread those over the banks."""
        length = self.size // self.vector[0] if self.by_steps else self.depth // self.vector[1]
        return length + 4 // self.width * self.for_matrices

    @property
    def vectors(self) -> Any:
        """In one copy."""
        lines = self.depth // self.vector[1] if self.by_steps else self.size
        return lines * self.pitch + self._skew * (self.depth // self.piece[1])

    @property
    def bytes(self) -> Any:
        return 4 * self.width * self.vectors * self.copies

    def rounds(self, invocations: Any) -> Any:
        return -(-(self.size // self.piece[0]) * (self.depth // self.piece[1]) // invocations)

    def position(self, place: Index, step: Index) -> Index:
        along, deep = place // self.vector[0], step // self.vector[1]
        if not self.by_steps:
            return along * int(self.pitch) + deep
        # An invocation's vectors lie apart, so that its neighbours' are side by side.
        parts = max(self.run // self.vector[0], 1)
        along = along % parts * int(self.size // self.vector[0] // parts) + along // parts
        return deep * int(self.pitch) + along + step // self.piece[1] * int(self._skew)

    @property
    def _skew(self) -> Any:
        """Invocations that turn a piece write a cell of steps apart, so each cell starts on other banks."""
        turned = self.by_steps and not self.across
        return np.maximum(BANK_VECTORS * self.piece[1] // self.depth, 1) if turned else 0


def fragment_block(
    dtype: DType, size: Any, depth: Any, cell: int, width: int, *, across: bool, copies: Any = 1
) -> Block:
    """For cooperative matrices, which load either way round, so the block lies as its source does."""
    values = width * per_word(dtype)
    piece, vector = ((cell, 1), (values, 1)) if across else ((1, cell), (1, values))
    return Block(dtype, size, depth, piece, vector, across, True, copies)


class Element(NamedTuple):
    """An operand's element: its variables, the bounds outside which it is 0, and whether it is needed."""

    indices: Mapping[Var, Index]
    bounds: Sequence[tuple[Index, int]]
    needed: Expr


class Trips(NamedTuple):
    """A main loop's trips, as the digits of `start + step * trip`. Fills are written in those digits."""

    length: int
    digits: tuple[Var, ...]
    start: Index = ZERO
    step: int = 1

    def at(self, trip: Index) -> dict[Var, Index]:
        extents = [digit.extent for digit in self.digits]
        return dict(zip(self.digits, unflatten(self.start + trip * self.step, extents), strict=True))


# The statements that use a trip's blocks, given their version and copy, and whether short code matters more
# than speed. The version is the loop's variable wherever they are inside the loop.
Multiply = Callable[[Var, Index, bool], list[Statement]]


class Blocked(Builder):
    def __init__(
        self, nest: Nest, device: DeviceInfo, forms: Forms, invocations: int, subgroup_size: int = 0
    ) -> None:
        super().__init__(nest, device, forms, subgroup_size)
        self.invocation = Var("invocation", invocations)
        self.across_invocations = [self.invocation]

    def launch(self, batch: Sequence[Var], **blocks: int) -> tuple[Var, dict[Var, Index], list[Index]]:
        """The workgroup, its place on the batch axes, and its number along each other direction."""
        counts = [*(steps_in(var.live, 1) for var in batch), *blocks.values()]
        workgroup = Var("workgroup", math.prod(counts))
        names = [*(f"batch{place}" for place in range(len(batch))), *blocks]
        self.across_workgroups = self.launch_order = self.spread(workgroup.index, names, counts)
        places = [var.index for var in self.across_workgroups]
        return workgroup, dict(zip(batch, places, strict=False)), places[len(batch) :]

    def array(self, name: str, block: Block) -> Access:
        word = "int32" if per_word(block.dtype) > 1 else block.dtype
        return self.memory.shared(name, int(block.bytes) // 4, block.width, word)

    def cell_of(self, block: Block, *, places_first: bool) -> tuple[Index, Index]:
        """This invocation's place in a round, and its cell of the steps, which is the same in every round."""
        number, cells = self.invocation.index, block.depth // block.piece[1]
        places = self.invocation.extent // cells
        if places_first:
            return number % places, number // places
        place, together = number // cells, BANK_VECTORS // cells
        if not block.by_steps and together > 1 and places % BANK_VECTORS == 0:
            # The lines that one pass over the banks writes lie as far apart as fills each bank once.
            place = (
                place // BANK_VECTORS * BANK_VECTORS + place % together * cells + place // together % cells
            )
        return place, number % cells

    def fill(
        self,
        access: Access,
        block: Block,
        operand: Operand,
        element: Callable[[Index, Index], Element],
        trips: Trips | None = None,
        *,
        places_first: bool = False,
    ) -> list[Store | Assign]:
        """The stores that stash a block, given the element at each of its places and steps."""
        (wide, deep), invocations = block.piece, self.invocation.extent
        places, cells = block.size // wide, block.depth // deep
        round_ = Unrolled("round", block.rounds(invocations))
        # Spare invocations repeat others' work. A driver would sink the loads into a store's branch.
        # Weights are packed by the variables that their reads have, so those stand in for the invocation's.
        if block.across or invocations % cells:
            number = Var("piece", min(invocations, places * cells))
            piece = (round_.index * invocations + number.index) % (places * cells)
            along, cell = (
                (piece % places, piece // places) if block.across else (piece // cells, piece % cells)
            )
            own = {number: self.invocation.index % number.extent}
        else:
            mine, my_cell = self.cell_of(block, places_first=places_first)
            row, layer = Var("place", min(mine.high + 1, places)), Var("cell", cells)
            along, cell = (round_.index * (mine.high + 1) + row.index) % places, layer.index
            own = {row: mine % row.extent, layer: my_cell}
            own = dict(reversed(own.items())) if places_first else own
        digits = [
            Unrolled(name, extent)
            for name, extent in zip(
                ("places", "steps", "place", "step"),
                (wide // block.vector[0], deep // block.vector[1], *block.vector),
                strict=True,
            )
        ]
        first_place = along * wide + digits[0].index * block.vector[0]
        first_step = cell * deep + digits[1].index * block.vector[1]
        found = element(first_place + digits[2].index, first_step + digits[3].index)
        over, lanes = (tuple(v for v in part if v.extent > 1) for part in ((round_, *digits[:2]), digits[2:]))
        # Digits that differ between invocations take the place of their cell.
        counted = trips.digits if trips else ()
        loops, spread = ((), (*own, *counted)) if trips and trips.start.terms else (counted, tuple(own))
        value = self._operand(operand, found, loops, (*over, *lanes), spread)
        if block.dtype == "float16" and value.dtype != block.dtype:
            value = cast(op("unrounded", value), block.dtype)
        position = block.position(first_place, first_step) + COPY.index * int(
            block.vectors * (block.copies - 1)
        )
        store = Store(over, access, position, lanes, cast(value, block.dtype))
        rewrite = substituter(own)
        return [each.map(rewrite) for each in self.narrowed([store], found.needed)]

    def main_loop(
        self,
        trips: Trips,
        fills: Sequence[Store | Assign],
        multiply: Multiply,
        ahead: int,
        *,
        peeled: bool = True,
        stop: Index | None = None,
    ) -> None:
        """Unless the last trip's products are `peeled` off, that trip fetches a block that nothing uses.

        A trip stashes what it fetched: a driver sinks loads that cross a loop's back edge below the products.
        """

        def filled(indices: Mapping[Var, Index], copy: Index) -> list[Store | Assign]:
            rewrite = substituter({**indices, COPY: copy})
            return [store.map(rewrite) for store in fills]

        ahead *= trips.length > 1
        first, copies = min(ahead, 1), max(ahead, 1)
        loop = Var("k", trips.length - first * peeled)
        counting = len(trips.digits) > 1 and loop.extent > 1
        # Peeled, the sum's ragged end comes first, so that the loop needs no guards for it.
        opening, lead = (trips.length - 1, 0) if peeled else (0, first)
        odometer = Odometer(trips.digits, trips.start + lead * trips.step, trips.step) if counting else None
        stash = filled({} if counting else trips.at(loop.index + lead), (loop.index + first) % copies)
        products = multiply(loop, loop.index % copies, False)
        body: list[Statement]
        if ahead:
            self.body += [*filled(trips.at(constant(opening)), ZERO), Barrier()]
            fetches = [_fetch(store) for store in stash if isinstance(store, Store)]
            body = [*fetches, *products, *[Barrier()] * (ahead == 1), *stash, Barrier()]
        else:
            body = [*stash, Barrier(), *products, *[Barrier()] * (trips.length > 1)]
        self.body += [For(loop, tuple(body), odometer, stop)] if loop.extent > 1 else body
        if ahead and peeled:
            self.body += multiply(Var("last", 1), constant((trips.length - 1) % copies), True)

    def _operand(
        self,
        operand: Operand,
        found: Element,
        loops: Sequence[Var],
        over: Sequence[Var],
        spread: Sequence[Var],
    ) -> Expr:
        """Weights are stored with their padding, so that nothing selects it."""
        value = substitute(operand.weights or operand.value, found.indices)
        for index, extent in found.bounds:
            value = guard(index, extent, value, 0)
        if operand.weights is None:
            return self.lower(value, loops, over, spread)
        order = self.packing_order(value, loops, over, spread)
        return self.memory.repacked(operand.weights.tensor.name, value, self.forms.varying, order, {})


def _fetch(store: Store) -> Fetch:
    return Fetch(
        (*store.over, *store.lanes), tuple(node for node in walk([store.value]) if type(node) is Load)
    )
