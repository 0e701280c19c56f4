"""Small kernels for the cost model's tests."""

from ridgefuse.codegen.loops.nest import nest_of
from ridgefuse.ir.expr import Tensor, reduce
from ridgefuse.ir.layout import plain
from ridgefuse.ir.stage import define
from ridgefuse.passes.fusion.groups import group_of


def plain_nest(stage):
    group = group_of(stage, ())
    return nest_of(group.kernel, [plain(tensor.rank) for tensor in group.activations])


def product_nest(m, n, k):
    left, right = Tensor("left", (m, k), "float32"), Tensor("right", (k, n), "float32")
    return plain_nest(
        define("y", (m, n), lambda i, j: reduce("add", [k], lambda r: left[i, r] * right[r, j]))
    )
