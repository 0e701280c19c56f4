"""The order of kernels: those that do not depend on each other share a step, with no barrier between them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from ridgefuse.ir.expr import Tensor
from ridgefuse.passes.tiling.pricing import Priced


def in_steps(kernels: Sequence[Priced]) -> list[list[Priced]]:
    """As few steps as there can be. A kernel runs just before it is needed, so its results live briefly."""
    writers: defaultdict[Tensor, list[int]] = defaultdict(list)
    later: list[list[int]] = [[] for _ in kernels]
    steps: list[int] = []
    for number, kernel in enumerate(kernels):
        # Writers of one tensor's parts bind the same memory, so they take turns.
        before = {n for tensor in kernel.group.inputs for n in writers[tensor]}
        before.update(n for tensor in kernel.group.outputs for n in writers[tensor][-1:])
        steps.append(max((steps[n] + 1 for n in before), default=0))
        for n in before:
            later[n].append(number)
        for tensor in set(kernel.group.outputs):
            writers[tensor].append(number)
    for number in reversed(range(len(kernels))):
        steps[number] = min((steps[n] - 1 for n in later[number]), default=steps[number])
    found: list[list[Priced]] = [[] for _ in range(max(steps, default=-1) + 1)]
    for step, kernel in zip(steps, kernels, strict=True):
        found[step].append(kernel)
    return found
