"""`load`, and the operator graph that it returns."""

from __future__ import annotations

from os import PathLike
from typing import Any

from onnx import ModelProto

from ridgefuse.engine.source import Dims, Outputs, Shapes, Source, Values
from ridgefuse.ir.fixing import Fixer

ModelLike = str | PathLike[str] | ModelProto


class Graph:
    """A model's operators at known shapes, which for a range are the typical ones. Made by `load`."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._imported = source.partial
        self._fix = Fixer({})

    @property
    def inputs(self) -> dict[str, tuple[int, ...]]:
        """Each input's shape."""
        return {tensor.name: self._fix.shape(tensor.shape) for tensor in self._imported.graph.inputs}

    @property
    def outputs(self) -> dict[str, tuple[int, ...]]:
        """Each output's shape."""
        return {name: self._fix.shape(tensor.shape) for name, tensor in self._imported.graph.outputs.items()}

    def to_networkx(self) -> Any:
        """A DiGraph of node names, with `op`, `shapes`, `flops` and `bytes` on each."""
        return self._imported.to_networkx()

    def __repr__(self) -> str:
        return f"<Graph {self._source.file.name!r}: {len(self._imported.operators)} nodes>"


def load(
    model: ModelLike,
    *,
    shapes: Shapes | None = None,
    dims: Dims | None = None,
    values: Values | None = None,
    outputs: Outputs | None = None,
) -> Graph:
    """Read an ONNX model. `dims` sets open dimensions by name, and `shapes` whole inputs' shapes.

    `values` fixes inputs, and `outputs` names the tensors to compute, which may be inner ones.
    """
    return Graph(Source.read(model).bound(dims, shapes).cut(values, outputs))
