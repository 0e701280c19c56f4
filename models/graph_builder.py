"""Writes ONNX graphs layer by layer, with seeded weights and the names PyTorch's exporter gives."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

OPSET = 17
IR_VERSION = 8  # that opset's own, so that older runtimes load the file

Shape = Sequence[int | str]


class GraphBuilder:
    """A graph in the making. Tensors are passed by name; a scope is a path such as "layer1.0/conv1"."""

    def __init__(self, name: str, seed: int) -> None:
        self._name = name
        self._rng = np.random.default_rng(seed)
        self._inputs: list[onnx.ValueInfoProto] = []
        self._nodes: list[onnx.NodeProto] = []
        self._weights: list[onnx.TensorProto] = []
        self._uses: Counter[str] = Counter()

    def input(self, name: str, shape: Shape, element_type: int = onnx.TensorProto.FLOAT) -> str:
        self._inputs.append(helper.make_tensor_value_info(name, element_type, shape))
        return name

    def op(self, scope: str, op_type: str, *inputs: str, **attributes: Any) -> str:
        stem = f"/{scope}/{op_type}" if scope else f"/{op_type}"
        name = f"{stem}_{self._uses[stem]}" if self._uses[stem] else stem
        self._uses[stem] += 1
        output = f"{name}_output_0"
        self._nodes.append(helper.make_node(op_type, inputs, [output], name, **attributes))
        return output

    def constant(self, scope: str, value: ArrayLike, dtype: DTypeLike = np.float32) -> str:
        return self.op(scope, "Constant", value=numpy_helper.from_array(np.asarray(value, dtype)))

    def weight(self, path: str, shape: Sequence[int], deviation: float = 0.1, mean: float = 0.0) -> str:
        name = path.replace("/", ".")
        values = self._rng.standard_normal(shape, np.float32) * deviation + mean
        self._weights.append(numpy_helper.from_array(values, name))
        return name

    def scale_and_bias(self, scope: str, width: int) -> tuple[str, str]:
        return self.weight(f"{scope}.weight", [width], mean=1), self.weight(f"{scope}.bias", [width])

    def linear(self, scope: str, x: str, inputs: int, outputs: int) -> str:
        """A Linear layer on a tensor of any rank, which the exporter writes as MatMul and Add."""
        matrix = self.weight(f"{scope}.weight", [inputs, outputs], 1 / math.sqrt(inputs))
        product = self.op(scope, "MatMul", x, matrix)
        return self.op(scope, "Add", self.weight(f"{scope}.bias", [outputs]), product)

    def model(self, outputs: Mapping[str, tuple[str, Shape]]) -> onnx.ModelProto:
        """The finished model. `outputs` gives each output's tensor and shape under its public name."""
        infos = []
        for name, (tensor, shape) in outputs.items():
            for node in self._nodes:
                for names in (node.input, node.output):
                    names[:] = [name if each == tensor else each for each in names]
            infos.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
        graph = helper.make_graph(self._nodes, self._name, self._inputs, infos, self._weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)
