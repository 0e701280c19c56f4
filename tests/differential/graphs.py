"""Seeded random ONNX graphs. Each step adds a few nodes that read tensors made so far."""

import math

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.importer.harness import reference

_MOST_ELEMENTS = 6000


class RandomGraph:
    def __init__(self, seed, *, start=None):
        """It can `start` with a step that is otherwise rare, or too small for its own algorithms."""
        self.random = np.random.default_rng(seed)
        self.nodes, self.weights, self.feeds, self.shapes = [], [], {}, {}
        self.steps = _STEPS
        image, tokens = self.first_shapes(start)
        if start:
            shape = image if start in (conv_3x3, quantised, uneven_siblings, heads, turned) else tokens
            first = start(self, self.input(shape), shape)
            self.shapes[first] = self._evaluated(first).shape
        else:
            self.input(self.pick(image, image, tokens, tokens[1:]))
        wanted = self.size(1, 4) if start else self.size(3, 8)
        while wanted:
            before = len(self.nodes)
            names = list(self.shapes)
            source = names[-1] if self.random.random() < 0.7 else self.pick(*names)
            result = self.pick(*self.steps)(self, source, self.shapes[source])
            shape = result and self._evaluated(result).shape
            if result and 0 < math.prod(shape) <= _MOST_ELEMENTS and 1 <= len(shape) <= 5:
                self.shapes[result] = shape
                wanted -= 1
            else:
                del self.nodes[before:]
        read = {name for node in self.nodes for name in node.input}
        made = [name for name in self.shapes if name not in self.feeds]
        self.model = self._model([name for name in made if name not in read or self.random.random() < 0.15])

    def first_shapes(self, start):
        image = (self.pick(1, 1, 2), self.pick(1, 3, 4, 5, 8, 16, 17), self.size(3, 10), self.size(3, 10))
        tokens = (self.pick(1, 2), self.pick(4, 7, 16, 33), self.pick(6, 8, 24, 32, 70))
        return (1, self.pick(16, 20), self.size(8, 12), self.size(8, 12)) if start else image, tokens

    def declared(self, name, shape):
        return shape

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def size(self, low, high):
        return int(self.random.integers(low, high + 1))

    def noise(self, *shape):
        return self.random.standard_normal(shape).astype("float32")

    def input(self, shape):
        name = self.feed(self.noise(*shape))
        self.shapes[name] = tuple(shape)
        return name

    def feed(self, array):
        self.feeds[f"x{len(self.feeds)}"] = array
        return list(self.feeds)[-1]

    def add(self, op, *inputs, **attributes):
        """Inputs that are not names become weights."""
        names = []
        for value in inputs:
            if not isinstance(value, str):
                self.weights.append(numpy_helper.from_array(np.asarray(value), f"w{len(self.weights)}"))
            names.append(value if isinstance(value, str) else self.weights[-1].name)
        name = f"{op}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, names, [name], name, **attributes))
        return name

    def weight(self, *shape, fan_in):
        if self.random.random() < 0.2:
            levels = self.random.integers(-127, 128, shape).astype("int8")
            scales = (self.random.uniform(0.5, 1.5, shape[0]) / 70 / fan_in**0.5).astype("float32")
            return self.add("DequantizeLinear", levels, scales, axis=0)
        return self.noise(*shape) / np.float32(fan_in**0.5)

    def _model(self, outputs):
        inputs = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(array.dtype), self.declared(name, array.shape)
            )
            for name, array in self.feeds.items()
        ]
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "random", inputs, results, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)

    def _evaluated(self, name):
        return reference(self._model([name]), self.feeds)[0]


def unary(g, x, shape):
    return g.add(g.pick("Relu", "Sigmoid", "Tanh", "Neg", "Abs", "Erf", "HardSwish", "Gelu", "Softplus"), x)


def binary(g, x, shape):
    broadcast = [extent if g.random.random() < 0.6 else 1 for extent in shape][g.size(0, len(shape)) :]
    alike = [name for name, other in g.shapes.items() if other == shape]
    other = g.pick(lambda: g.noise(*broadcast), lambda: g.feed(g.noise(*broadcast)), lambda: g.pick(*alike))()
    return g.add(g.pick("Add", "Mul", "Sub", "Max"), *g.pick((x, other), (other, x)))


def diamond(g, x, shape):
    top = unary(g, x, shape)
    return g.add(g.pick("Add", "Mul"), unary(g, top, shape), binary(g, top, shape))


def select(g, x, shape):
    return g.add("Where", g.add("Less", g.feed(g.noise(*shape[-1:])), np.float32(0.2)), x, unary(g, x, shape))


def transpose(g, x, shape):
    return g.add("Transpose", x, perm=g.random.permutation(len(shape)).tolist())


def reshape(g, x, shape):
    left, extents = math.prod(shape), []
    for _ in range(g.size(1, 3)):
        extents.append(g.pick(*(n for n in range(1, left + 1) if left % n == 0)))
        left //= extents[-1]
    return g.add("Reshape", x, g.random.permutation([*extents, left]))


def slices(g, x, shape):
    axis = g.size(0, len(shape) - 1)
    start, step = g.size(0, shape[axis] - 1), g.pick(1, 1, 2, 3, -1, -2)
    end = g.size(start + 1, shape[axis]) if step > 0 else -shape[axis] - 1
    return g.add("Slice", x, [start], [end], [axis], [step])


def expand(g, x, shape):
    return g.add("Tile", x, [g.pick(1, 1, 2, 3) for _ in shape])


def pad(g, x, shape):
    pads = [g.size(0, min(extent - 1, 2)) * g.pick(0, 1) for extent in shape * 2]
    return g.add("Pad", x, pads, np.float32(g.pick(0, -1.5)), mode=g.pick("constant", "reflect", "edge"))


def concat(g, x, shape):
    axis = g.size(0, len(shape) - 1)
    other = (*shape[:axis], g.size(1, 5), *shape[axis + 1 :])
    makers = lambda: x, lambda: unary(g, x, shape), lambda: g.feed(g.noise(*other)), lambda: g.noise(*other)
    return g.add("Concat", x, *(g.pick(*makers)() for _ in range(g.pick(1, 1, 2, 4, 9))), axis=axis)


def gather(g, x, shape):
    axis = g.size(0, len(shape) - 1)
    indices = g.random.integers(-shape[axis], shape[axis], g.pick((3,), (5,), (2, 2)))
    return g.add("Gather", x, g.feed(indices) if g.pick(0, 1) else indices, axis=axis)


def conv(g, x, shape, filters=None):
    if len(shape) not in (3, 4):
        return None
    channels, axes = shape[1], len(shape) - 2
    group = 1 if filters else g.pick(1, 1, 1, channels, math.gcd(channels, 2))
    window = [1 if filters else g.pick(1, 2, 3, 3) for _ in range(axes)]
    dilation = g.pick(1, 1, 2) if min(shape[2:]) > 4 else 1
    pads = [g.size(max(k - n, 0), k - 1) for k, n in zip(window * 2, shape[2:] * 2, strict=True)]
    strides = [1 if filters else g.pick(1, 1, 2) for _ in window]
    filters = filters or group * g.pick(*((1, 2) if group > 2 else (1, 3, 4, 8, 12, 16)))
    weight = g.weight(filters, channels // group, *window, fan_in=channels // group * math.prod(window))
    bias = [g.noise(filters)] * g.pick(0, 1)
    return g.add(
        "Conv", x, weight, *bias, group=group, pads=pads, strides=strides, dilations=[dilation] * axes
    )


def conv_3x3(g, x, shape):
    if len(shape) != 4 or min(shape[2:]) < 3:
        return None
    wide, filters = shape[1] if shape[1] >= 16 else g.pick(16, 20), g.pick(16, 18, 32, 32)
    weight = g.weight(filters, wide, 3, 3, fan_in=9 * wide)
    return g.add(
        "Conv",
        x if shape[1] == wide else conv(g, x, shape, wide),
        weight,
        g.noise(filters),
        pads=[g.pick(0, 1, 1)] * 4,
    )


def quantised(g, x, shape):
    """Bytes come from a feed, since quantising would turn a rounding error into a whole level."""

    def levels(values, *shape, scale):
        dtype = g.pick("int8", "uint8")
        zero = g.random.integers(0, 256, np.shape(scale), np.uint8).view(dtype) * g.pick(False, True, True)
        whole = values(g.random.integers(0, 256, shape, np.uint8).view(dtype))
        return g.add("DequantizeLinear", whole, np.float32(scale), zero, axis=0)

    window, channels = g.pick(1, 3), shape[1]
    source = levels(g.feed, *shape, scale=0.01)
    weight = levels(
        np.asarray, channels, channels, window, window, scale=g.random.uniform(1e-4, 1e-3, channels)
    )
    return g.add("Add", g.add("Conv", source, weight, pads=[window // 2] * 4), x)


def conv_norm(g, x, shape):
    filters = g.pick(4, 6, 8)
    y = conv(g, x, shape, filters)
    statistics = *g.noise(3, filters), np.abs(g.noise(filters)) + np.float32(0.5)
    return y and g.add("Relu", g.add("BatchNormalization", y, *statistics))


def conv_transpose(g, x, shape):
    if len(shape) != 4:
        return None
    window = g.pick(2, 3)
    weight = g.weight(shape[1], g.pick(1, 3, 4), window, window, fan_in=shape[1])
    return g.add("ConvTranspose", x, weight, strides=[g.pick(1, 2)] * 2, pads=[g.pick(0, window - 2)] * 4)


def pool(g, x, shape):
    if len(shape) != 4 or min(shape[2:]) < 3:
        return None
    window = {"kernel_shape": [g.pick(2, 3)] * 2, "strides": [g.pick(1, 2)] * 2, "pads": [g.pick(0, 1)] * 4}
    op = g.pick("MaxPool", "AveragePool", "GlobalAveragePool")
    return g.add(op, x, **({} if op.startswith("Global") else window))


def matmul(g, x, shape):
    columns = g.pick(1, 5, 8, 16, 36, 65)
    weight = g.weight(shape[-1], columns, fan_in=shape[-1])
    y = g.add("MatMul", x, g.feed(weight) if not isinstance(weight, str) and g.pick(0, 0, 1) else weight)
    return g.add("Add", y, g.noise(columns)) if g.pick(0, 1) else y


def siblings(g, x, shape):
    left, right = (g.add("MatMul", x, g.weight(shape[-1], 12, fan_in=shape[-1])) for _ in range(2))
    return g.pick(
        lambda: g.add("Mul", g.add("Sigmoid", left), right), lambda: g.add("Concat", left, right, axis=0)
    )()


def uneven_siblings(g, x, shape):
    widths = g.pick((8, 24), (24, 16), (16, 8, 8))
    products = [g.add("MatMul", x, g.weight(shape[-1], width, fan_in=shape[-1])) for width in widths]
    return g.add("Concat", *(g.add(g.pick("Tanh", "Relu"), each) for each in products), axis=-1)


def attention(g, x, shape):
    if len(shape) < 2 or math.prod(shape[:-1]) * shape[-2] > _MOST_ELEMENTS:
        return None
    depth, last = g.pick(4, 6, 8, 16), len(shape) - 1
    q, k, v = (
        g.add("MatMul", g.add("Tanh", x), g.weight(shape[-1], depth, fan_in=shape[-1])) for _ in range(3)
    )
    scores = g.add("MatMul", q, g.add("Transpose", k, perm=[*range(last - 1), last, last - 1]))
    scores = g.add("Mul", scores, np.float32(depth**-0.5))
    if g.pick(0, 1):
        scores = g.add("Add", scores, np.triu(np.full((shape[-2],) * 2, g.pick(-np.inf, -1e4), "float32"), 1))
    return g.add("MatMul", g.add("Softmax", scores), v)


def two_products(g, x, shape):
    width = g.pick(8, 20, 32)
    middle = unary(
        g, g.add("MatMul", layer_norm(g, x, shape), g.weight(shape[-1], width, fan_in=shape[-1])), ()
    )
    return g.add("MatMul", middle, g.weight(width, g.pick(5, 16, 40), fan_in=width))


def heads(g, x, shape):
    """Attention on inputs of its own, with any numbers of queries and keys."""
    count, queries, keys, depth = g.pick(1, 3), g.size(5, 40), g.size(17, 70), g.pick(8, 20, 32)
    q, k, v = (g.feed(g.noise(count, *sizes)) for sizes in [(queries, depth), (depth, keys), (keys, depth)])
    scores = g.add("Mul", g.add("MatMul", q, k), np.float32(depth**-0.5))
    if g.pick(0, 1):
        scores = g.add("Add", scores, np.triu(np.full((queries, keys), -np.inf, "float32"), 1))
    return g.add("MatMul", g.add("Softmax", scores), v)


def turned(g, x, shape):
    return g.add("Transpose", g.input((g.size(33, 70), g.size(33, 70))))


def softmax(g, x, shape):
    return g.add(g.pick("Softmax", "LogSoftmax"), x, axis=g.size(0, len(shape) - 1))


def layer_norm(g, x, shape):
    # A generous epsilon keeps rounding errors from being magnified where a row is nearly constant.
    return g.add("LayerNormalization", x, *g.noise(2, shape[-1]), epsilon=0.05)


def reduction(g, x, shape):
    axes = sorted({g.size(0, len(shape) - 1) for _ in range(2)})
    y = g.add(g.pick("ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2"), x, axes)
    return g.add("Sub", x, y) if g.pick(0, 1) else y


def resize(g, x, shape):
    if len(shape) != 4:
        return None
    return g.add("Resize", x, "", np.float32([1, 1, 2, 2]), mode=g.pick("nearest", "linear"))


_STEPS = (
    *(unary, unary, binary, binary, diamond, select, transpose, reshape, slices, expand, pad, concat, gather),
    *(conv, conv, conv_3x3, conv_norm, conv_transpose, pool, resize),
    *(matmul, matmul, siblings, attention, softmax, layer_norm, reduction),
)
