"""ONNX to operator graph and stages."""

from types import SimpleNamespace

import numpy as np
import onnx

from ridgefuse.errors import UnsupportedError
from ridgefuse.importer import ops  # noqa: F401
from ridgefuse.importer.context import LOWERINGS
from ridgefuse.ir.constants import computed, literal
from ridgefuse.ir.expr import Tensor
from ridgefuse.ir.graph import StageGraph
from ridgefuse.ir.stage import define


class NeedsValues(Exception):
    pass


def read_model(source):
    return source


def import_model(model, values=None):
    stages, constants, scope = [], {}, {}

    class Lowering:
        def stage(self, shape, element):
            stage = define(f"t{len(stages) + len(constants)}", shape, element)
            if all(tensor in constants for tensor in stage.inputs):
                constants[stage.output] = computed(stage, constants)
            else:
                stages.append(stage)
            return stage.output

        def constant(self, array):
            tensor = Tensor(f"t{len(stages) + len(constants)}", array.shape, array.dtype.name)
            constants[tensor] = literal(array)
            return tensor

        def is_constant(self, tensor):
            return tensor in constants

        def value(self, tensor):
            if tensor not in constants:
                error = NeedsValues()
                error.names = (tensor.name,)
                raise error
            return constants[tensor].value()

    def plain(value):
        if isinstance(value, list):
            return tuple(map(plain, value))
        if isinstance(value, onnx.TensorProto):
            return onnx.numpy_helper.to_array(value)
        return value.decode() if isinstance(value, bytes) else value

    context = Lowering()
    context.opset = next((entry.version for entry in model.opset_import if not entry.domain), 1)
    for name, array in {**{t.name: plain(t) for t in model.graph.initializer}, **(values or {})}.items():
        scope[name] = context.constant(np.asarray(array))
    inputs = []
    for value in model.graph.input:
        if value.name not in scope:
            kind = value.type.tensor_type
            dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type).name
            scope[value.name] = Tensor(value.name, tuple(d.dim_value for d in kind.shape.dim), dtype)
            inputs.append(scope[value.name])
    for node in model.graph.node:
        if node.op_type not in LOWERINGS:
            raise UnsupportedError(node.op_type)
        context.outputs = tuple(map(bool, node.output))
        attributes = {a.name: plain(onnx.helper.get_attribute_value(a)) for a in node.attribute}
        result = LOWERINGS[node.op_type](context, *(scope[n] if n else None for n in node.input), **attributes)
        scope.update(zip(node.output, [result] if isinstance(result, Tensor) else result, strict=False))
    outputs = {value.name: scope[value.name] for value in model.graph.output}
    return SimpleNamespace(graph=StageGraph(tuple(inputs), outputs, tuple(stages), constants))
