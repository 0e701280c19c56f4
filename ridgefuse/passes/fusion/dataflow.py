"""Groups as a graph that stays acyclic, and in a runnable order, while they are merged."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from ridgefuse.codegen.refusal import Refused
from ridgefuse.ir.expr import Tensor
from ridgefuse.passes.fusion.groups import Group

# The search for a path between two groups gives up after this many, which keeps planning linear.
_MOST_BETWEEN = 64


class Dataflow:
    def __init__(self, groups: Iterable[Group], outputs: Iterable[Tensor]) -> None:
        self.outputs = frozenset(outputs)
        self.order: dict[Group, tuple[int, ...]] = {}
        # Dictionaries serve as ordered sets, so that plans repeat exactly.
        self.writers: defaultdict[Tensor, dict[Group, None]] = defaultdict(dict)
        self.readers: defaultdict[Tensor, dict[Group, None]] = defaultdict(dict)
        self._moves = 0
        for place, group in enumerate(groups):
            self.add(group, (place,))

    def groups(self) -> list[Group]:
        return sorted(self.order, key=self.order.__getitem__)

    def producers(self, group: Group) -> list[Group]:
        return list(dict.fromkeys(writer for tensor in group.inputs for writer in self.writers[tensor]))

    def consumers(self, group: Group) -> list[Group]:
        return list(dict.fromkeys(reader for tensor in group.outputs for reader in self.readers[tensor]))

    def needed_besides(self, producer: Group, consumer: Group) -> list[Tensor]:
        """The producer's outputs that must still be written once the consumer computes them itself."""
        return [
            tensor
            for tensor in producer.outputs
            if tensor in self.outputs or len(self.readers[tensor]) > (consumer in self.readers[tensor])
        ]

    def between(self, first: Group, second: Group) -> list[Group]:
        """The groups that need `first` and now run before `second`. Refuses if `second` needs one of them."""
        found: dict[Group, None] = {}
        stack = [first]
        while stack:
            group = stack.pop()
            for tensor in group.outputs:
                readers = self.readers[tensor]
                if group is not first and second in readers:
                    raise Refused("another kernel must run between them")
                if len(readers) + len(found) > _MOST_BETWEEN:
                    raise Refused("too many other kernels run between them")
                for reader in readers:
                    if reader not in found and self.order[reader] < self.order[second]:
                        found[reader] = None
                        stack.append(reader)
        return sorted(found, key=self.order.__getitem__)

    def replace(
        self, first: Group, others: Sequence[Group], merged: Sequence[Group], delayed: Sequence[Group]
    ) -> None:
        """Put each merged group where its `others` entry was, and `delayed` straight after the last."""
        self.remove(first)
        for old, new in zip(others, merged, strict=True):
            self.add(new, self.remove(old))
        self._moves += 1
        for place, group in enumerate(delayed):
            self.order[group] = (*self.order[merged[-1]], -self._moves, place)

    def add(self, group: Group, place: tuple[int, ...]) -> None:
        self.order[group] = place
        for tensor in group.inputs:
            self.readers[tensor][group] = None
        for tensor in group.outputs:
            self.writers[tensor][group] = None

    def remove(self, group: Group) -> tuple[int, ...]:
        for tensor in group.inputs:
            del self.readers[tensor][group]
        for tensor in set(group.outputs):
            del self.writers[tensor][group]
        return self.order.pop(group)
