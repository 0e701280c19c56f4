"""The fused graph as ONNX, to be looked at: it holds no weights, and no runtime has its operators."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from ridgefuse.engine.prediction import Prediction
from ridgefuse.report.analysis.rows import KernelRow
from ridgefuse.report.text import target_label, visible

_DOMAIN = "ridgefuse"


def fused_graph(
    prediction: Prediction, rows: Sequence[tuple[KernelRow, Mapping[str, Any]]]
) -> onnx.ModelProto:
    """One node a kernel, with these attributes."""
    edges = _Edges(prediction)
    for row, attributes in rows:
        inputs = [edges.read(tensor) for tensor in row.kernel.inputs]
        outputs = [edges.write(tensor) for tensor in row.kernel.outputs]
        op = visible("_".join(row.ops[:4]) or "Copy")
        edges.nodes.append(
            helper.make_node(op, inputs, outputs, visible(row.kernel.name), domain=_DOMAIN, **attributes)
        )
    read = {tensor for kernel in prediction.kernels for tensor in kernel.inputs}
    ports = {port.tensor for port in prediction.ports if not port.is_input}
    results = [edges.read(tensor) for tensor in list(edges.latest) if tensor in ports or tensor not in read]
    inner = [value for name, value in edges.values.items() if name not in {*edges.sources, *results}]
    sources, sinks = ([edges.values[name] for name in side] for side in (edges.sources, results))
    title = visible(f"{prediction.model} on {target_label(prediction.target)}")
    graph = helper.make_graph(edges.nodes, title, sources, sinks, value_info=inner)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid(_DOMAIN, 1)]
    return helper.make_model(graph, ir_version=8, producer_name="ridgefuse", opset_imports=opsets)


class _Edges:
    """ONNX gives a value one writer. So each write has its own name, and a node joins a tensor's parts."""

    def __init__(self, prediction: Prediction) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.values: dict[str, onnx.ValueInfoProto] = {}
        self.sources: list[str] = []
        self.latest: defaultdict[str, list[str]] = defaultdict(list)
        self._shapes = {name: shape for k in prediction.kernels for name, shape in k.shapes.items()}
        self._dtypes = {name: dtype for k in prediction.kernels for name, dtype in k.dtypes.items()}

    def read(self, tensor: str) -> str:
        parts = self.latest[tensor]
        if len(parts) != 1:
            whole = self._named(tensor)
            if parts:
                self.nodes.append(helper.make_node("SharedBuffer", parts, [whole], domain=_DOMAIN))
            else:
                self.sources.append(whole)
            parts[:] = [whole]
        return parts[0]

    def write(self, tensor: str) -> str:
        self.latest[tensor].append(self._named(tensor))
        return self.latest[tensor][-1]

    def _named(self, tensor: str) -> str:
        """An early bundle holds no shapes."""
        name, copies = visible(tensor), 1
        while name in self.values:
            copies += 1
            name = f"{visible(tensor)} ({copies})"
        element = helper.np_dtype_to_tensor_dtype(np.dtype(self._dtypes.get(tensor, "float32")))
        self.values[name] = helper.make_tensor_value_info(name, element, self._shapes.get(tensor, ["?"]))
        return name
