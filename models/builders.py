"""ResNet-18, MobileNetV2 and a transformer encoder with seeded weights, built without PyTorch.

The defaults give the full-size networks; smaller arguments give quick ones for tests. A string for
`batch` or `tokens` leaves that dimension open under that name.

    python -m models.builders resnet18 -o resnet18.onnx
"""

import argparse
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from models.graph_builder import GraphBuilder

# Variance gains that keep activations near 1 at any depth with no measured BatchNorm statistics.
BEFORE_RECTIFIER = 2.0
LINEAR = 1.0
RESIDUAL_BRANCH = 0.25

# Expansion, channels, blocks and first stride of each stage, from the MobileNetV2 paper.
MOBILENET_STAGES = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)


class Block(NamedTuple):
    """An inverted residual block."""

    expansion: int
    channels: int
    stride: int
    window: int = 3


class _Cnn(GraphBuilder):
    """Adds the layers that the two classifiers share."""

    def __init__(self, name: str, seed: int, batch_norm: bool) -> None:
        super().__init__(name, seed)
        self._batch_norm = batch_norm

    def conv(
        self,
        scope: str,
        x: str,
        channels: tuple[int, int],
        kernel: int,
        stride: int = 1,
        groups: int = 1,
        gain: float = BEFORE_RECTIFIER,
    ) -> str:
        """A convolution with its BatchNorm, which is either a node or folded into a bias."""
        inputs, outputs = channels
        shape = [outputs, inputs // groups, kernel, kernel]
        weights = [self.weight(f"{scope}.weight", shape, math.sqrt(gain / math.prod(shape[1:])))]
        if not self._batch_norm:
            weights.append(self.weight(f"{scope}.bias", [outputs]))
        window = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": [kernel // 2] * 4}
        x = self.op(scope, "Conv", x, *weights, group=groups, **window)
        if not self._batch_norm:
            return x
        scope = f"{scope}/bn"
        mean = self.weight(f"{scope}.running_mean", [outputs])
        variance = self.weight(f"{scope}.running_var", [outputs], mean=1)
        return self.op(scope, "BatchNormalization", x, *self.scale_and_bias(scope, outputs), mean, variance)

    def relu6(self, scope: str, x: str) -> str:
        return self.op(scope, "Clip", x, self.constant(scope, 0), self.constant(scope, 6))

    def classifier(self, scope: str, x: str, channels: int, classes: int) -> str:
        x = self.op("", "Flatten", self.op("avgpool", "GlobalAveragePool", x), axis=1)
        matrix = self.weight(f"{scope}.weight", [classes, channels], 1 / math.sqrt(channels))
        return self.op(scope, "Gemm", x, matrix, self.weight(f"{scope}.bias", [classes]), transB=1)


def resnet18(
    size: int = 224,
    width: int = 64,
    *,
    classes: int = 1000,
    batch: int | str = 1,
    batch_norm: bool = False,
    seed: int = 0,
) -> onnx.ModelProto:
    """`input` [batch, 3, size, size] to `output` [batch, classes]. `width` is the stem's channels."""
    net = _Cnn("resnet18", seed, batch_norm)
    x = net.input("input", [batch, 3, size, size])
    x = net.op("relu", "Relu", net.conv("conv1", x, (3, width), 7, 2))
    x = net.op("maxpool", "MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    inputs = width
    for layer in range(4):
        outputs = width << layer
        for block in range(2):
            scope = f"layer{layer + 1}.{block}"
            stride = 1 if inputs == outputs else 2
            y = net.conv(f"{scope}/conv1", x, (inputs, outputs), 3, stride)
            y = net.op(f"{scope}/relu", "Relu", y)
            y = net.conv(f"{scope}/conv2", y, (outputs, outputs), 3, gain=RESIDUAL_BRANCH)
            if stride == 2:
                x = net.conv(f"{scope}/downsample", x, (inputs, outputs), 1, stride, gain=LINEAR)
            x = net.op(f"{scope}/relu_1", "Relu", net.op(scope, "Add", y, x))
            inputs = outputs
    return net.model({"output": (net.classifier("fc", x, inputs, classes), [batch, classes])})


def mobilenet_v2(
    size: int = 224,
    width: float = 1.0,
    *,
    classes: int = 1000,
    batch: int | str = 1,
    batch_norm: bool = False,
    max_blocks_per_stage: int = 4,
    seed: int = 0,
) -> onnx.ModelProto:
    """`input` [batch, 3, size, size] to `output` [batch, classes]. `width` scales every layer's channels."""

    def scaled(channels: int) -> int:
        return 8 * max(1, round(channels * width / 8))

    blocks = [
        Block(expansion, scaled(channels), stride if block == 0 else 1)
        for expansion, channels, count, stride in MOBILENET_STAGES
        for block in range(min(count, max_blocks_per_stage))
    ]
    settings = {"classes": classes, "batch": batch, "batch_norm": batch_norm, "seed": seed}
    return mobilenet(size, scaled(32), blocks, scaled(1280), **settings)


def mobilenet(
    size: int,
    stem: int,
    blocks: Sequence[Block],
    last: int,
    *,
    classes: int = 1000,
    batch: int | str = 1,
    batch_norm: bool = False,
    seed: int = 0,
) -> onnx.ModelProto:
    """Any network of MobileNetV2's kind. `stem` and `last` are the channels before and after the blocks."""
    net, inputs = _Cnn("mobilenet_v2", seed, batch_norm), stem
    x = net.input("input", [batch, 3, size, size])
    x = net.relu6("features.0", net.conv("features.0", x, (3, inputs), 3, 2))
    for number, (expansion, outputs, stride, window) in enumerate(blocks, start=1):
        scope, hidden, y = f"features.{number}", inputs * expansion, x
        if expansion > 1:
            y = net.conv(f"{scope}/expand", y, (inputs, hidden), 1)
            y = net.relu6(f"{scope}/expand", y)
        y = net.conv(f"{scope}/depthwise", y, (hidden, hidden), window, stride, groups=hidden)
        y = net.relu6(f"{scope}/depthwise", y)
        residual = stride == 1 and inputs == outputs
        y = net.conv(
            f"{scope}/project", y, (hidden, outputs), 1, gain=RESIDUAL_BRANCH if residual else LINEAR
        )
        x, inputs = net.op(scope, "Add", x, y) if residual else y, outputs
    scope = f"features.{len(blocks) + 1}"
    x = net.relu6(scope, net.conv(scope, x, (inputs, last), 1))
    return net.model({"output": (net.classifier("classifier", x, last, classes), [batch, classes])})


class _Encoder(GraphBuilder):
    """Adds BERT's layers, with the shape arithmetic that an export with open dimensions holds."""

    def __init__(self, seed: int, width: int, heads: int) -> None:
        super().__init__("encoder", seed)
        self._width, self._heads = width, heads

    def integers(self, scope: str, *values: int) -> str:
        return self.constant(scope, values, np.int64)

    def layer_norm(self, scope: str, x: str) -> str:
        scope = f"{scope}/LayerNorm"
        return self.op(scope, "LayerNormalization", x, *self.scale_and_bias(scope, self._width), axis=-1)

    def embeddings(self, ids: str, vocabulary: int, positions: int) -> str:
        scope = "embeddings"
        words = self.op(scope, "Gather", self.weight(f"{scope}.words", [vocabulary, self._width]), ids)
        tokens = self.op(scope, "Shape", ids, start=1)
        table = self.weight(f"{scope}.positions", [positions, self._width])
        places = self.op(scope, "Slice", table, self.integers(scope, 0), tokens)
        return self.layer_norm(scope, self.op(scope, "Add", words, places))

    def score_bias(self, mask: str) -> str:
        """0 where a token may be attended to, and the lowest float where it may not."""
        mask = self.op("", "Unsqueeze", mask, self.integers("", 1, 2))
        hidden = self.op(
            "", "Sub", self.constant("", 1), self.op("", "Cast", mask, to=onnx.TensorProto.FLOAT)
        )
        return self.op("", "Mul", hidden, self.constant("", np.finfo(np.float32).min))

    def attention(self, scope: str, x: str, score_bias: str) -> str:
        width, head_width = self._width, self._width // self._heads
        leading = self.op(scope, "Shape", x, end=2)
        by_head = self.op(scope, "Concat", leading, self.integers(scope, self._heads, head_width), axis=0)

        def project(name: str, order: list[int]) -> str:
            y = self.op(scope, "Reshape", self.linear(f"{scope}/{name}", x, width, width), by_head)
            return self.op(scope, "Transpose", y, perm=order)

        scores = self.op(scope, "MatMul", project("query", [0, 2, 1, 3]), project("key", [0, 2, 3, 1]))
        scores = self.op(scope, "Div", scores, self.constant(scope, math.sqrt(head_width)))
        shares = self.op(scope, "Softmax", self.op(scope, "Add", scores, score_bias), axis=-1)
        y = self.op(scope, "MatMul", shares, project("value", [0, 2, 1, 3]))
        y = self.op(scope, "Transpose", y, perm=[0, 2, 1, 3])
        y = self.linear(
            f"{scope}/output", self.op(scope, "Reshape", y, self.op(scope, "Shape", x)), width, width
        )
        return self.layer_norm(scope, self.op(scope, "Add", y, x))

    def feed_forward(self, scope: str, x: str) -> str:
        y = self.linear(f"{scope}/intermediate", x, self._width, 4 * self._width)
        gelu = f"{scope}/gelu"
        erf = self.op(gelu, "Erf", self.op(gelu, "Div", y, self.constant(gelu, math.sqrt(2))))
        y = self.op(gelu, "Mul", y, self.op(gelu, "Add", erf, self.constant(gelu, 1)))
        y = self.op(gelu, "Mul", y, self.constant(gelu, 0.5))
        y = self.linear(f"{scope}/output", y, 4 * self._width, self._width)
        return self.layer_norm(scope, self.op(scope, "Add", y, x))


def encoder(
    tokens: int | str = 128,
    width: int = 256,
    *,
    layers: int = 4,
    heads: int = 4,
    vocabulary: int = 1000,
    positions: int = 512,
    batch: int | str = 1,
    seed: int = 0,
) -> onnx.ModelProto:
    """int64 `input_ids` and `attention_mask` [batch, tokens] to `output` [batch, tokens, width]."""
    if width % heads:
        raise ValueError(f"a width of {width} does not divide among {heads} heads")
    if isinstance(tokens, int) and tokens > positions:
        raise ValueError(f"{tokens} tokens do not fit {positions} positions: pass positions={tokens}")
    net = _Encoder(seed, width, heads)
    ids = net.input("input_ids", [batch, tokens], onnx.TensorProto.INT64)
    score_bias = net.score_bias(net.input("attention_mask", [batch, tokens], onnx.TensorProto.INT64))
    x = net.embeddings(ids, vocabulary, positions)
    for layer in range(layers):
        x = net.attention(f"layer.{layer}/attention", x, score_bias)
        x = net.feed_forward(f"layer.{layer}", x)
    return net.model({"output": (x, [batch, tokens, width])})


BUILDERS: dict[str, Callable[[], onnx.ModelProto]] = {
    "resnet18": resnet18,
    "mobilenetv2": mobilenet_v2,
    "encoder": encoder,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m models.builders", description="Write an example model.")
    parser.add_argument("name", choices=BUILDERS)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE")
    arguments = parser.parse_args()
    try:
        arguments.output.parent.mkdir(parents=True, exist_ok=True)
        arguments.output.write_bytes(BUILDERS[arguments.name]().SerializeToString())
    except OSError as error:
        parser.error(f"cannot write {arguments.output}: {error.strerror}")
    print(f"Wrote {arguments.output}")


if __name__ == "__main__":
    main()
