"""The interface through which ONNX's conformance cases, and other tools, run a model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, defs, helper
from onnx.backend import base

from ridgefuse.api.model import Model, compile
from ridgefuse.errors import InputError

_OPTIONS = (
    *("shapes", "dims", "values", "outputs"),
    *("target", "fusion", "layout", "precision", "fuse", "split", "fast_math"),
)


class Prepared(base.BackendRep):
    def __init__(self, model: Model) -> None:
        self.model = model

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs in the model's order. They can also be indexed by name."""
        outputs = self.model.run(inputs)
        return base.namedtupledict("Outputs", list(outputs))(*outputs.values())


class Backend(base.Backend):
    """ONNX's tools ask for the device "CPU" by default, so that name stands for the default Vulkan device."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.upper() in ("CPU", "VULKAN")

    @classmethod
    def prepare(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> Prepared:
        """It takes `compile`'s options. Others are ignored, since ONNX's test runner passes its own."""
        if not cls.supports_device(device):
            raise InputError(f"the device {device!r} is not supported. Use 'VULKAN'.")
        return Prepared(compile(model, **{name: kwargs[name] for name in _OPTIONS if name in kwargs}))

    @classmethod
    def run_model(cls, model: ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[Any, ...]:
        prepared = cls.prepare(model, device, **kwargs)
        with prepared.model:
            return prepared.run(inputs)

    @classmethod
    def run_node(
        cls, node: NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        names = [name for name in node.input if name]
        if not isinstance(inputs, Mapping):
            if len(inputs) != len(names):
                raise InputError(f"the node has {len(names)} inputs, but {len(inputs)} were given")
            inputs = dict(zip(names, inputs, strict=True))
        arrays = {name: np.asarray(value) for name, value in inputs.items()}
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in arrays.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = helper.make_opsetid("", kwargs.get("opset_version", defs.onnx_opset_version()))
        model = helper.make_model(
            helper.make_graph([node], node.op_type, declared, outputs), opset_imports=[opset]
        )
        return cls.run_model(model, arrays, device, **kwargs)
