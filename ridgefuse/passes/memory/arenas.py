"""Static memory: each activation gets a place in an arena for as long as it is live."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass, field

from ridgefuse.errors import UnsupportedError
from ridgefuse.ir.expr import Tensor
from ridgefuse.passes.tiling.pricing import Priced

# The largest offset alignment that a device may ask for, so that one plan fits all.
ALIGNMENT = 256


@dataclass(frozen=True)
class Arenas:
    places: dict[Tensor, tuple[int, int]]  # an arena's number, and an offset in it
    sizes: tuple[int, ...]
    live_bytes: int  # the most that is live at once, which no placement can beat

    def __str__(self) -> str:
        return "".join(f"{tensor} in arena {arena} at {at}\n" for tensor, (arena, at) in self.places.items())


@dataclass(eq=False)
class ArenaBlock:
    """Tensors that overwrite each other in place."""

    bytes: int
    first: int
    last: int
    tensors: list[Tensor] = field(default_factory=list)
    arena: int = 0
    offset: int = 0


def plan_arenas(steps: Sequence[Sequence[Priced]], ports: Container[Tensor], allocation_bytes: int) -> Arenas:
    """The kernels of one step may run together. `ports` have buffers of their own."""
    return place_blocks(_blocks(steps, ports), len(steps), allocation_bytes)


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def place_blocks(blocks: Sequence[ArenaBlock], steps: int, allocation_bytes: int) -> Arenas:
    if too_large := next((block for block in blocks if block.bytes > allocation_bytes), None):
        name = too_large.tensors[0].name
        raise UnsupportedError(
            f"tensor {name!r} needs {too_large.bytes} bytes; the target allows {allocation_bytes}"
        )
    live = [0] * steps
    for block in blocks:
        for step in range(block.first, block.last + 1):
            live[step] += block.bytes
    # No one order is always best, and placing is cheap beside the rest of planning.
    orders = (
        sorted(blocks, key=lambda block: -block.bytes),
        sorted(blocks, key=lambda block: (-max(live[block.first : block.last + 1]), -block.bytes)),
        sorted(blocks, key=lambda block: -block.bytes * (block.last - block.first + 1)),
    )
    placements = (_place(order, steps, allocation_bytes, max(live, default=0)) for order in orders)
    return min(placements, key=lambda arenas: sum(arenas.sizes))


def _blocks(steps: Sequence[Sequence[Priced]], ports: Container[Tensor]) -> list[ArenaBlock]:
    kernels = [(step, kernel) for step, together in enumerate(steps) for kernel in together]
    last = {tensor: step for step, kernel in kernels for tensor in kernel.group.activations}
    uses = Counter((step, tensor) for step, kernel in kernels for tensor in set(kernel.group.activations))
    blocks: dict[Tensor, ArenaBlock] = {}
    for step, kernel in kernels:
        group = kernel.group
        inputs = dict(zip(group.kernel.inputs, group.inputs, strict=True))
        spent = [inputs[own] for own in kernel.choice.program.in_place]
        spent = [tensor for tensor in spent if last[tensor] == step and uses[step, tensor] == 1]
        for tensor, layout in zip(group.activations, kernel.layouts, strict=True):
            if tensor not in ports and tensor not in blocks:
                size = aligned(layout.bytes(tensor))
                reusable = (blocks[t] for t in spent if t in blocks and blocks[t].bytes == size)
                block = next(reusable, None) if tensor in group.outputs else None
                block = blocks[tensor] = block or ArenaBlock(size, step, step)
                block.last = last[tensor]
                block.tensors.append(tensor)
    return list(dict.fromkeys(blocks.values()))


def _place(blocks: Sequence[ArenaBlock], steps: int, allocation_bytes: int, live_bytes: int) -> Arenas:
    """Give each block in turn the lowest free range of its lifetime."""
    placed: list[list[ArenaBlock]] = [[] for _ in range(steps)]
    sizes: dict[int, int] = {}
    for block in blocks:
        lifetime = placed[block.first : block.last + 1]
        arena = offset = 0
        for other in sorted(
            {other for step in lifetime for other in step}, key=lambda b: (b.arena, b.offset)
        ):
            if offset + block.bytes > allocation_bytes:
                arena, offset = arena + 1, 0
            if other.arena > arena or (other.arena == arena and other.offset >= offset + block.bytes):
                break
            if other.arena == arena:
                offset = max(offset, other.offset + other.bytes)
        if offset + block.bytes > allocation_bytes:
            arena, offset = max(other.arena for step in lifetime for other in step) + 1, 0
        block.arena, block.offset = arena, offset
        sizes[arena] = max(sizes.get(arena, 0), offset + block.bytes)
        for step in lifetime:
            step.append(block)
    places = {tensor: (block.arena, block.offset) for block in blocks for tensor in block.tensors}
    return Arenas(places, tuple(sizes[arena] for arena in sorted(sizes)), live_bytes)
