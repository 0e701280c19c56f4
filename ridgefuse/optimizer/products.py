"""A convolution or a matrix product with fixed weights, seen as rows of its input times a matrix."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from onnx import NodeProto, helper

from ridgefuse.ir.types import Array, Shape
from ridgefuse.optimizer.editing import Replacement


@dataclass(frozen=True, eq=False)
class LayerProduct:
    op: str
    weight: Array  # float32 [groups, a group's input channels, taps of the window, a group's outputs]
    bias: Array | None
    window: Shape = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)

    @staticmethod
    def of(node: NodeProto, fixed: Mapping[str, Array]) -> LayerProduct | None:
        """None unless its second operand and any bias are among the `fixed` values."""
        operands = [name for name in node.input[1:] if name]
        if not all(name in fixed for name in operands):
            return None
        weight, *biases = (fixed[name].astype(np.float32, copy=False) for name in operands)
        if not weight.size or not np.isfinite(weight).all():
            return None
        bias = biases[0] if biases else None
        attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        groups, window = attributes.get("group", 1), weight.shape[2:]
        if node.op_type == "Conv":
            grouped = weight.reshape(groups, -1, weight.shape[1], math.prod(window))
            return LayerProduct("Conv", grouped.transpose(0, 2, 3, 1), bias, window, attributes)
        if node.op_type == "ConvTranspose":
            turned = weight.reshape(1, *weight.shape[:2], -1).transpose(0, 1, 3, 2)
            return LayerProduct("ConvTranspose", turned, bias, window, attributes) if groups == 1 else None
        if (
            weight.ndim != 2
            or attributes.get("transA")
            or (bias is not None and math.prod(bias.shape[:-1]) > 1)
        ):
            return None
        matrix = (weight.T if attributes.get("transB") else weight) * np.float32(attributes.get("alpha", 1))
        if bias is not None:
            bias = np.broadcast_to(bias.ravel(), matrix.shape[1:]) * np.float32(attributes.get("beta", 1))
        return LayerProduct(node.op_type, matrix[None, :, None, :], bias)

    @property
    def channels(self) -> int:
        return int(self.weight.shape[0] * self.weight.shape[1])

    @property
    def outputs(self) -> int:
        return int(self.weight.shape[0] * self.weight.shape[3])

    @property
    def axis(self) -> int:
        """That of the channels in its input and its result, counted from the end."""
        return -1 - len(self.window)

    @property
    def is_plain(self) -> bool:
        """Whether it is one matrix, whose rows and columns can be mixed or dropped."""
        return self.op != "ConvTranspose" and len(self.weight) == 1

    @property
    def is_padded(self) -> bool:
        """Whether some results lack a part of their window."""
        automatic = self.attributes.get("auto_pad", b"").startswith(b"SAME") and math.prod(self.window) > 1
        return self.op == "ConvTranspose" or automatic or any(self.attributes.get("pads", ()))

    def by_channel(self, values: Array) -> Array:
        """In the shape that broadcasts along `axis`."""
        return values.reshape(-1, *[1] * len(self.window))

    def pointwise(self, matrix: Array) -> LayerProduct:
        """A product that mixes the channels of this one's result, and takes over its bias."""
        return LayerProduct(self.op, matrix[None, :, None, :], self.bias, (1,) * len(self.window))

    def part(self, channels: Array | slice, outputs: Array | slice) -> LayerProduct:
        bias = None if self.bias is None else self.bias[outputs]
        return replace(self, weight=self.weight[:, channels][..., outputs], bias=bias)

    def in_onnx_order(self, array: Array) -> Array:
        """An array that is ordered as `weight`, in the order that the operator takes."""
        if self.op == "Conv":
            return array.transpose(0, 3, 1, 2).reshape(self.outputs, -1, *self.window)
        if self.op == "ConvTranspose":
            return array.transpose(0, 1, 3, 2).reshape(-1, self.outputs, *self.window)
        return array[0, :, 0]

    @property
    def onnx_output_axis(self) -> int:
        """Of its weight. The input channels have the other of the first two axes."""
        return 0 if self.op == "Conv" else 1

    def write(
        self, fragment: Replacement, value: str, weight: str | None = None, dtype: str = "float32"
    ) -> str:
        """Applies it to `value`. `weight` names one that the fragment has made already."""
        weight = weight or fragment.constant(self.in_onnx_order(self.weight).astype(dtype))
        if self.bias is None:
            return fragment.node("MatMul" if self.op == "Gemm" else self.op, value, weight, **self.attributes)
        bias = fragment.constant(self.bias.astype(dtype))
        if self.op == "MatMul":
            return fragment.node("Add", fragment.node("MatMul", value, weight), bias)
        return fragment.node(self.op, value, weight, bias, **self.attributes)

    def rows(self, value: Array, most: int, random: np.random.Generator) -> Array:
        """Some windows of an input: [rows, channels, taps]. Any position serves, whatever the stride."""
        last = np.moveaxis(value, self.axis, -1)
        if self.op != "Conv":
            vectors = last.reshape(-1, self.channels)
            chosen = vectors[random.permutation(len(vectors))[:most], :, None]
            return np.repeat(chosen, self.weight.shape[2], axis=2).astype(np.float32)
        positions = math.prod(last.shape[:-1])
        batch, *centres = np.unravel_index(random.permutation(positions)[:most], last.shape[:-1])
        taps = np.indices(self.window).reshape(len(self.window), -1) - np.array(self.window)[:, None] // 2
        dilations = np.array(self.attributes.get("dilations", 1)).reshape(-1, 1)
        places = np.array(centres)[:, :, None] + (taps * dilations)[:, None]
        held = np.clip(places, 0, np.array(last.shape[1:-1])[:, None, None] - 1)
        inside = (held == places).all(axis=0) | (not self.is_padded)
        return np.asarray(last[(batch[:, None], *held)] * inside[..., None], np.float32).transpose(0, 2, 1)
