"""Scales and shifts that follow a product with weights, such as BatchNorm's, folded into the weights."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from ridgefuse.ir.constants import computed
from ridgefuse.ir.expr import Const, Expr, Op, Read, Reduce, Tensor, reduce_over, substitute
from ridgefuse.ir.graph import StageGraph
from ridgefuse.ir.node import walk
from ridgefuse.ir.size import is_live
from ridgefuse.ir.stage import Stage, axes, define
from ridgefuse.passes.overrides import Overrides
from ridgefuse.passes.rewrite.simplify import joined_nodes, prune


def fold_affine(graph: StageGraph, overrides: Overrides) -> StageGraph:
    return _Folder(graph, overrides).run()


class _Folder:
    def __init__(self, graph: StageGraph, overrides: Overrides) -> None:
        self.graph, self.overrides = graph, overrides
        self.constants = dict(graph.constants)
        self.uses = Counter(tensor for stage in graph.stages for tensor in stage.inputs)
        self.uses.update((*graph.outputs.values(), *graph.external_reads))
        self.stages: dict[Tensor, Stage] = {}

    def run(self) -> StageGraph:
        for stage in self.graph.stages:
            self.stages[stage.output] = self._folded(stage) or stage
        return prune(replace(self.graph, stages=tuple(self.stages.values()), constants=self.constants))

    def _folded(self, stage: Stage) -> Stage | None:
        step = self._step(stage)
        if step is None:
            return None
        name, source, amount = step
        before = self._step(source)
        shifted = before if before and before[0] == "add" else None
        product = shifted[1] if shifted else source
        nodes = joined_nodes((source, stage))
        if not isinstance(product.body, Reduce) or self.overrides.forbids((*product.nodes, *nodes)):
            return None
        if name == "add":
            # Adding one large number and taking it off again is a way to round, which must stay.
            if shifted is None or not amount.variables:
                return None
            shift = self._constant(shifted[2] + amount)
            return Stage(stage.output, self._element(product) + shift, nodes)
        scaled = self._scaled(product.body, amount)
        if scaled is None:
            return None
        if shifted is None:
            return Stage(stage.output, scaled, joined_nodes((stage, product)))
        # The scaled product gets a new name: it is no longer the value that the model calls by the old one.
        renamed = Tensor(f"{product.output.name}:scaled", product.shape, product.output.dtype)
        product = self.stages[renamed] = Stage(renamed, scaled, product.nodes)
        self.uses[renamed] = 1
        return Stage(stage.output, self._element(product) + self._constant(shifted[2] * amount), nodes)

    def _step(self, stage: Stage) -> tuple[str, Stage, Expr] | None:
        """`source[i] * amount` or `source[i] + amount`, for a constant amount and an unshared source."""
        body = stage.body
        if not isinstance(body, Op) or body.name not in ("add", "mul") or body.dtype != "float32":
            return None
        for read, amount in (body.args, body.args[::-1]):
            source = self.stages.get(read.tensor) if isinstance(read, Read) else None
            alone = source and self.uses[source.output] == 1 and source.shape == stage.shape
            if source and alone and read is self._element(source) and self._is_constant(amount):
                return body.name, source, amount
        return None

    def _scaled(self, product: Reduce, scale: Expr) -> Expr | None:
        body = product.body
        if product.reducer == "add" and isinstance(body, Op) and body.name == "mul":
            for other, weight in (body.args, body.args[::-1]):
                # Only a weight that is read once for each of its elements keeps its size.
                plain = isinstance(weight, Read) and all(
                    len(index.variables) <= 1 for index in weight.indices
                )
                if plain and self._is_constant(weight) and scale.variables <= weight.variables:
                    return reduce_over("add", product.over, other * self._constant(weight * scale))
        return None

    def _is_constant(self, value: Expr) -> bool:
        reads = [node for node in walk([value]) if isinstance(node, Read)]
        if value.symbols or is_live(*(var.live for var in value.variables)):
            return False
        return isinstance(value, Const | Read) and all(read.tensor in self.constants for read in reads)

    def _constant(self, value: Expr) -> Expr:
        """A read of a new lazy constant that holds `value`."""
        if isinstance(value, Const | Read):
            return value
        variables = sorted(value.variables, key=str)
        stage = define(
            f"folded:{len(self.constants)}",
            [var.extent for var in variables],
            lambda *at: substitute(value, dict(zip(variables, at, strict=True))),
        )
        self.constants[stage.output] = computed(stage, self.constants)
        return stage.output[[var.index for var in variables]]

    @staticmethod
    def _element(stage: Stage) -> Expr:
        return stage.output[[var.index for var in axes(stage.shape)]]
