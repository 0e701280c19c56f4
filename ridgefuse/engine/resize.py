"""A plan with live sizes, as a static one that runs the same Programs at one value of each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ridgefuse.costmodel.counts import count
from ridgefuse.costmodel.timing import estimate
from ridgefuse.importer import Imported
from ridgefuse.ir.expr import Tensor
from ridgefuse.ir.fixing import Fixer
from ridgefuse.ir.flow import flow_at
from ridgefuse.ir.kernel import Kernel
from ridgefuse.ir.live import Live
from ridgefuse.ir.size import Sizes
from ridgefuse.passes.fusion.groups import Group
from ridgefuse.passes.plan import KernelPlan
from ridgefuse.passes.tiling.pricing import Priced
from ridgefuse.passes.tiling.search import Choice
from ridgefuse.target.schema import Target


class Resizer:
    """Symbols that `sizes` leaves out are typical."""

    def __init__(self, sizes: Sizes, target: Target) -> None:
        self._fix, self._target = Fixer(sizes), target
        self._changed = {symbol for symbol, size in sizes.items() if size != symbol.typical}
        self._kernels: dict[Kernel, Kernel] = {}
        self._choices: dict[Choice, Choice] = {}

    def choice(self, choice: Choice) -> Choice:
        if self._changed.isdisjoint(choice.program.symbols):
            return choice
        if choice not in self._choices:
            counts = count(choice.program, self._target.machine, self._fix.sizes)
            self._choices[choice] = replace(choice, counts=counts, estimate=estimate(counts, self._target))
        return self._choices[choice]

    def group(self, group: Group) -> Group:
        if group.kernel not in self._kernels:
            self._kernels[group.kernel] = self._fix.kernel(group.kernel)
        inputs, outputs = self._tensors(group.inputs), self._tensors(group.outputs)
        return replace(group, kernel=self._kernels[group.kernel], inputs=inputs, outputs=outputs)

    def kernels(self, kernels: Sequence[Priced]) -> tuple[Priced, ...]:
        return tuple(replace(k, group=self.group(k.group), choice=self.choice(k.choice)) for k in kernels)

    def plan(self, plan: KernelPlan) -> KernelPlan:
        """Its decisions were made at the typical sizes, and are dropped at any others."""
        fixed, graph = self._fix.tensor, plan.graph
        outputs = {name: fixed(tensor) for name, tensor in graph.outputs.items()}
        fusions = (
            replace(fusion, apart=self.kernels(fusion.apart), together=self.kernels(fusion.together))
            for fusion in plan.fusions
        )
        return replace(
            plan,
            graph=replace(graph, inputs=self._tensors(graph.inputs), outputs=outputs, live=Live()),
            outputs={name: fixed(tensor) for name, tensor in plan.outputs.items()},
            kernels=self.kernels(plan.kernels),
            fusions=() if self._changed else tuple(fusions),
            layouts=() if self._changed else plan.layouts,
            flow=flow_at(plan.flow, self._fix.sizes),
            aliases={fixed(tensor): fixed(owner) for tensor, owner in plan.aliases.items()},
        )

    def imported(self, imported: Imported) -> Imported:
        operators = (
            replace(own, inputs=self._tensors(own.inputs), outputs=self._tensors(own.outputs))
            for own in imported.operators
        )
        return replace(imported, graph=imported.graph.at(self._fix.sizes), operators=tuple(operators))

    def _tensors(self, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return tuple(map(self._fix.tensor, tensors))
