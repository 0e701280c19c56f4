"""A two-layer language model with a cache, as exporters write one, and a loop that feeds it."""

import copy

import numpy as np
import onnx
from onnx import helper, numpy_helper

VOCABULARY, WIDTH, HEADS, SHARED_HEADS, HEAD, LAYERS, POSITIONS = 50, 64, 4, 2, 16, 2, 512
PASTS = {f"present.{n}.{part}": f"past.{n}.{part}" for n in range(LAYERS) for part in ("key", "value")}


class _Writer:
    def __init__(self):
        self.nodes, self.weights, self.rng = [], [], np.random.default_rng(0)

    def __call__(self, op, *inputs, outputs=(), **attributes):
        """An input that is no name is a constant."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        outputs = [f"t{len(self.nodes)}", *outputs]
        self.nodes.append(helper.make_node(op, names, outputs, f"{op}{len(self.nodes)}", **attributes))
        return outputs[0]

    def constant(self, value):
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.weights.append(numpy_helper.from_array(array, f"c{len(self.weights)}"))
        return self.weights[-1].name

    def linear(self, x, inputs, outputs):
        return self("MatMul", x, self.rng.standard_normal((inputs, outputs)) / inputs**0.5)

    def norm(self, x):
        mean = self("ReduceMean", self("Pow", x, 2.0), axes=[-1])
        return self("Mul", self("Div", x, self("Sqrt", self("Add", mean, 1e-5))), 1 + self.rng.random(WIDTH))


def _spelled_attention(g, layer, q, k, v, tables):
    def heads(x, count):
        return g("Transpose", g("Reshape", x, [0, 0, count, HEAD]), perm=[0, 2, 1, 3])

    def rotated(x):
        first, second = (g("Slice", x, [start], [start + HEAD // 2], [3]) for start in (0, HEAD // 2))
        cos, sin = (g("Gather", np.tile(table, 2), positions) for table in tables)
        return g("Add", g("Mul", x, cos), g("Mul", g("Concat", g("Neg", second), first, axis=3), sin))

    def cached(part, new):
        g("Concat", f"past.{layer}.{part}", new, axis=2)
        g.nodes[-1].output[0] = f"present.{layer}.{part}"
        repeated = g(
            "Expand", g("Unsqueeze", g.nodes[-1].output[0], [2]), [1, 1, HEADS // SHARED_HEADS, 1, 1]
        )
        return g("Reshape", repeated, g("Concat", [0, HEADS], g("Shape", "mask", start=1), [HEAD], axis=0))

    past, total = (g("Gather", g("Shape", name), axis) for name, axis in (("past.0.key", 2), ("mask", 1)))
    positions = g("Range", past, total, 1)
    keys, values = cached("key", rotated(heads(k, SHARED_HEADS))), cached("value", heads(v, SHARED_HEADS))
    scores = g(
        "MatMul", g("Mul", rotated(heads(q, HEADS)), HEAD**-0.5), g("Transpose", keys, perm=[0, 1, 3, 2])
    )
    causal = g("LessOrEqual", g("Range", 0, total, 1), g("Unsqueeze", positions, [1]))
    seen = g("And", causal, g("Unsqueeze", g("Cast", "mask", to=onnx.TensorProto.BOOL), [1, 2]))
    mixed = g("MatMul", g("Softmax", g("Add", scores, g("Where", seen, 0.0, -1e30))), values)
    return g("Reshape", g("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, WIDTH])


def _grouped_attention(g, layer, q, k, v, tables):
    last = g("Cast", g("Sub", g("ReduceSum", "mask", [1], keepdims=0), 1), to=onnx.TensorProto.INT32)
    total = g("Cast", g("Gather", g("Shape", "mask"), 1), to=onnx.TensorProto.INT32)
    pasts, presents = (
        [f"{kind}.{layer}.{part}" for part in ("key", "value")] for kind in ("past", "present")
    )
    settings = {"num_heads": HEADS, "kv_num_heads": SHARED_HEADS, "do_rotary": 1, "domain": "com.microsoft"}
    return g("GroupQueryAttention", q, k, v, *pasts, last, total, *tables, outputs=presents, **settings)


def decoder(*, grouped=False):
    """With `grouped`, an attention is one GroupQueryAttention."""
    g = _Writer()
    angles = np.outer(np.arange(POSITIONS), 100.0 ** -np.linspace(0, 1, HEAD // 2))
    x = g("Gather", g.rng.standard_normal((VOCABULARY, WIDTH)), "ids")
    for layer in range(LAYERS):
        normal = g.norm(x)
        parts = [g.linear(normal, WIDTH, count * HEAD) for count in (HEADS, SHARED_HEADS, SHARED_HEADS)]
        attention = _grouped_attention if grouped else _spelled_attention
        x = g("Add", x, g.linear(attention(g, layer, *parts, (np.cos(angles), np.sin(angles))), WIDTH, WIDTH))
        normal = g.norm(x)
        gate, up = (g.linear(normal, WIDTH, 64) for _ in range(2))
        x = g("Add", x, g.linear(g("Mul", g("Mul", gate, g("Sigmoid", gate)), up), 64, WIDTH))
    g.linear(g.norm(x), WIDTH, VOCABULARY)
    g.nodes[-1].output[0] = "logits"

    def declared(names, shape, kind=onnx.TensorProto.FLOAT):
        return [helper.make_tensor_value_info(name, kind, ["batch", *shape]) for name in names]

    inputs = declared(["ids"], ["seq"], onnx.TensorProto.INT64)
    inputs += declared(["mask"], ["total"], onnx.TensorProto.INT64)
    inputs += declared(PASTS.values(), [SHARED_HEADS, "past", HEAD])
    outputs = declared(["logits"], ["seq", VOCABULARY]) + declared(PASTS, [SHARED_HEADS, "total", HEAD])
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(g.nodes, "decoder", inputs, outputs, g.weights)
    return helper.make_model(graph, opset_imports=opsets, ir_version=8)


def merged():
    """Like an exporter's merged decoder: unless `use_cache` holds, the pasts are ignored."""
    model = decoder()
    graph, results = model.graph, [value.name for value in model.graph.output]

    def branch(prefix, first, renamed):
        renamed |= {name: prefix + name for node in graph.node for name in node.output}
        nodes = copy.deepcopy(list(graph.node))
        for node in nodes:
            node.name = prefix + node.name
            for names in (node.input, node.output):
                names[:] = [renamed.get(name, name) for name in names]
        outputs = [helper.make_tensor_value_info(prefix + n, onnx.TensorProto.FLOAT, None) for n in results]
        return helper.make_graph([*first, *nodes], prefix, [], outputs)

    empty = numpy_helper.from_array(np.zeros((1, SHARED_HEADS, 0, HEAD), np.float32))
    nothing = helper.make_node("Constant", [], ["nothing"], value=empty)
    branches = {
        "then_branch": branch("step/", [], {}),
        "else_branch": branch("prompt/", [nothing], dict.fromkeys(PASTS.values(), "nothing")),
    }
    del graph.node[:]
    graph.node.append(helper.make_node("If", ["use_cache"], results, "choice", **branches))
    graph.input.append(helper.make_tensor_value_info("use_cache", onnx.TensorProto.BOOL, [1]))
    return model


def feeds(ids, before=None, mask=None):
    """The inputs for some tokens, after the run that gave the outputs `before`."""
    ids = np.atleast_2d(ids)
    empty = np.zeros((len(ids), SHARED_HEADS, 0, HEAD), np.float32)
    cache = {past: before[name] if before else empty for name, past in PASTS.items()}
    total = cache["past.0.key"].shape[2] + ids.shape[1]
    return {"ids": ids, "mask": np.ones((len(ids), total), np.int64) if mask is None else mask, **cache}
