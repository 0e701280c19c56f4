"""Random graphs with open dimensions. A step is kept only if it works at a second set of sizes too."""

import math

import numpy as np
from onnx import helper

from ridgefuse.importer import Dim
from tests.differential import graphs
from tests.importer.harness import reference

# No static extent has one of these typical sizes, so an extent of a feed says which dimension it is.
DIMS = {"h": Dim(max=19, typical=11), "w": Dim(max=21, typical=13), "seq": Dim(max=70, typical=37)}
DIMS |= {"batch": Dim(max=5, typical=2)}
_NAMES = {dim.typical: name for name, dim in DIMS.items() if name != "batch"}
_OTHER = {"h": 9, "w": 16, "seq": 20, "batch": 3}


class LiveGraph(graphs.RandomGraph):
    def first_shapes(self, start):
        self.steps = (*self.steps, flattened, flattened, split_heads, causal, positions, appended)
        self.batched = self.pick(False, True)
        channels = self.pick(16, 20) if start else self.pick(1, 3, 4, 8, 17)
        image = (1 + self.batched, channels, self.pick(11, 11, 6), self.pick(13, 13, 8))
        return image, (1 + self.batched, 37, self.pick(6, 8, 24, 32))

    def declared(self, name, shape):
        named = [_NAMES.get(extent, extent) for extent in shape]
        return ["batch", *named[1:]] if name == "x0" and self.batched and shape[0] == 2 else named

    @property
    def dims(self):
        used = {each for name, array in self.feeds.items() for each in self.declared(name, array.shape)}
        return {name: dim for name, dim in DIMS.items() if name in used}

    def feeds_at(self, sizes):
        return {
            name: np.resize(array, [sizes.get(each, each) for each in self.declared(name, array.shape)])
            for name, array in self.feeds.items()
        }

    def wanted(self, feeds, model=None):
        """None where ONNX Runtime refuses these sizes."""
        try:
            return reference(model or self.model, feeds)
        except Exception as error:
            if "onnxruntime" not in type(error).__module__:
                raise
            return None

    def _evaluated(self, name):
        works = self.wanted(self.feeds_at(_OTHER), self._model([name]))
        return super()._evaluated(name) if works else np.zeros(0)

    def extent(self, x, axis):
        return self.add("Gather", self.add("Shape", x), [axis])


def flattened(g, x, shape):
    """Two axes as one, and perhaps apart again, as exporters write it."""
    if len(shape) < 3:
        return None
    axis = g.size(0, len(shape) - 2)
    parts = [[-1] if at == axis else g.extent(x, at) for at in range(len(shape)) if at != axis + 1]
    y = g.add("Reshape", x, g.add("Concat", *parts, axis=0))
    return y if g.pick(0, 1) else g.add("Reshape", g.add("Softmax", y, axis=axis), g.add("Shape", x))


def split_heads(g, x, shape):
    if len(shape) != 3 or shape[-1] % 2:
        return None
    return g.add("Transpose", g.add("Reshape", x, [0, 0, 2, shape[-1] // 2]), perm=[0, 2, 1, 3])


def causal(g, x, shape):
    if len(shape) < 2 or math.prod(shape[:-1]) * shape[-2] > 6000:
        return None
    last, depth = len(shape) - 1, g.pick(8, 16, 32)
    q, k, v = (g.add("MatMul", g.add("Tanh", x), g.weight(shape[-1], depth, fan_in=shape[-1])) for _ in "qkv")
    scores = g.add("MatMul", q, g.add("Transpose", k, perm=[*range(last - 1), last, last - 1]))
    square = g.add("Concat", *[g.extent(x, last - 1)] * 2, axis=0)
    hidden = g.add("ConstantOfShape", square, value=helper.make_tensor("", 1, [1], [-1e4]))
    return g.add("MatMul", g.add("Softmax", g.add("Add", scores, g.add("Trilu", hidden, np.int64(1)))), v)


def positions(g, x, shape):
    if len(shape) < 2:
        return None
    table, length = g.noise(160, shape[-1]), g.extent(x, len(shape) - 2)
    if g.pick(0, 1):
        return g.add("Add", x, g.add("Slice", table, [0], length, [0]))
    places = g.add("Range", np.int64(0), g.add("Squeeze", length), np.int64(1))
    return g.add("Add", x, g.add("Gather", table, places))


def appended(g, x, shape):
    axis = g.size(0, len(shape) - 1)
    return g.add("Concat", x, g.feed(g.noise(*shape[:axis], g.pick(11, 13), *shape[axis + 1 :])), axis=axis)
