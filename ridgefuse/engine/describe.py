"""What a plan's kernels compute and how, in the model's own terms."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from ridgefuse.engine.prediction import AlgorithmDecision, Alternative
from ridgefuse.ir.expr import Tensor
from ridgefuse.ir.graph import Operator
from ridgefuse.passes.algorithms import AlgorithmChoice
from ridgefuse.passes.decisions import Fusion
from ridgefuse.passes.fusion.groups import Group
from ridgefuse.passes.plan import KernelPlan
from ridgefuse.passes.tiling.pricing import Priced

_PRODUCTS = {"Conv": "direct convolution", "MatMul": "matrix product", "Gemm": "matrix product"}
_ARITHMETIC = {
    "matrix": "float16 on matrix units",
    "matrix8": "int8 on matrix units",
    "dot": "int8 dot products",
    "fma16": "float16 pairs",
}


class Describer:
    def __init__(self, plan: KernelPlan, operators: Mapping[str, Operator], flops: Mapping[str, int]) -> None:
        self._plan, self._operators, self._flops = plan, operators, flops
        self._homes: defaultdict[str, list[int]] = defaultdict(list)
        for number, kernel in enumerate(plan.kernels):
            for node in kernel.group.nodes:
                self._homes[node].append(number)
        # By the name of a tensor within an algorithm, the steps that write and read it.
        self._steps: dict[str, tuple[str, str, AlgorithmChoice]] = {
            choice.tensor + suffix: (writer, reader, choice)
            for choice in plan.algorithms
            for (suffix, writer), (_, reader) in pairwise(choice.chosen.steps.items())
        }

    def kernel(self, kernel: Priced) -> dict[str, Any]:
        """Fields of a KernelPrediction."""
        group = kernel.group
        own = [self._operators[node] for node in group.nodes if node in self._operators]
        main = max(own, key=lambda operator: self._flops[operator.name], default=None)
        operands, results = (_operands(main), main.outputs) if main else ([], ())
        tensors = {tensor.name: tensor for tensor in (*operands, *results, *group.activations)}
        weights = operands[1] if main and "Conv" in main.op and operands[1:] else None
        shown = ["filter " * (tensor is weights) + _spelled(tensor) for tensor in operands[:3]]
        return {
            "algorithm": self._algorithm(kernel, own),
            "shapes": {name: tensor.shape for name, tensor in tensors.items()},
            "dtypes": {name: tensor.dtype for name, tensor in tensors.items()},
            "filter": weights.shape if weights else None,
            "layer": f"{', '.join(shown)} → {_spelled(results[0])}".lstrip() if results else "",
        }

    def fusion(self, fusion: Fusion) -> dict[str, Any]:
        """Fields of a Decision."""
        first, *others = (kernel.group for kernel in fusion.apart)
        counts = Counter(node for kernel in fusion.apart for node in kernel.group.nodes)

        def part(group: Group) -> str:
            split = any(counts[node] > 1 or len(self._homes[node]) > 1 for node in group.owners)
            return (
                " and ".join(self._steps_of(group)) or f"the part that writes {group.outputs[0].name}" * split
            )

        sides = fusion.together if fusion.fused else fusion.apart
        kernels = {number for side in sides for number in self._descendants(side.group)}
        return {"parts": (part(first), part(others[-1])), "kernels": tuple(sorted(kernels))}

    def _descendants(self, group: Group) -> list[int]:
        """The kernels that a group went into. A split node's are told apart by their tensors."""
        homes = set.intersection(*(set(self._homes[node]) for node in group.nodes)) if group.nodes else set()
        groups = {number: self._plan.kernels[number].group for number in homes}
        writing = [n for n, own in groups.items() if not set(own.outputs).isdisjoint(group.outputs)]
        reading = [n for n, own in groups.items() if not set(own.inputs).isdisjoint(group.inputs)]
        return writing or reading or list(homes)

    def _steps_of(self, group: Group) -> dict[str, AlgorithmChoice]:
        read = (self._steps[t.name][1:] for t in group.inputs if t.name in self._steps)
        written = (self._steps[t.name][::2] for t in group.outputs if t.name in self._steps)
        return {step: choice for step, choice in (*read, *written) if step}

    def _algorithm(self, kernel: Priced, operators: Sequence[Operator]) -> str:
        group, skeleton, steps = kernel.group, kernel.choice.schedule.skeleton, self._steps_of(kernel.group)
        named = {node for choice in steps.values() if choice.kind == "convolution" for node in choice.nodes}
        ops = [operator.op for operator in operators if operator.name not in named]
        products = [words for mark, words in _PRODUCTS.items() if any(mark in op for op in ops)]
        if "attention" in skeleton:
            own = ["fused attention"]
        elif products and group.kernel.reductions:
            own = products[:1]
        elif steps:
            own = []
        elif group.kernel.reductions:
            own = ["matrix product" if skeleton in ("contraction", "shared", "matrix") else "reduction"]
        else:
            own = ["transpose" if skeleton == "transpose" else "elementwise"]
        arithmetic = [
            words for kind, words in _ARITHMETIC.items() if kind in kernel.choice.counts.instructions
        ]
        return "; ".join([*own, *steps, *arithmetic[:1]])


def algorithm_decision(choice: AlgorithmChoice, nodes: tuple[str, ...]) -> AlgorithmDecision:
    options = {
        way.name: Alternative(way.ms, way.weight_bytes, way.scratch_bytes) if way.ms < math.inf else None
        for way in choice.ways
    }
    forced = choice.chosen.ms > min(way.ms for way in choice.ways)
    return AlgorithmDecision(choice.kind, nodes, choice.chosen.name, options, forced)


def _operands(operator: Operator) -> list[Tensor]:
    """Without biases, scales and the like."""
    return [tensor for tensor in operator.inputs if tensor.rank > 1] or list(operator.inputs[:1])


def _spelled(tensor: Tensor) -> str:
    return "×".join(map(str, tensor.shape)) or "scalar"
