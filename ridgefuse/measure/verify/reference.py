"""ONNX Runtime as the reference: on a whole model, or on each part of it given another engine's values."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx
from onnx import ModelProto, helper, numpy_helper

from ridgefuse.errors import InputError, UnsupportedError
from ridgefuse.importer import ModelFile
from ridgefuse.importer.structure import Names, given, reads, subgraphs
from ridgefuse.importer.weights import is_external, read_tensor
from ridgefuse.ir.types import Array
from ridgefuse.measure.verify.unsigned import with_unsigned_weights

# From 4 on, weights need not be inputs. ONNX Runtime refuses a number newer than it knows, whatever is used.
IR_VERSIONS = (4, 10)
_FATAL_ONLY = 4  # its errors are raised, and need not be logged too


def require_runtime() -> Any:
    try:
        import onnxruntime
    except ImportError:
        raise InputError(
            "this compares with ONNX Runtime, which is not installed.\nInstall it: pip install onnxruntime"
        ) from None
    return onnxruntime


def reference_values(
    file: ModelFile, inputs: Mapping[str, Array], cuts: Mapping[str, Array]
) -> dict[str, Array]:
    """The model's outputs and the values named in `cuts`.

    Each of the latter is computed, but whatever reads it is given the array in `cuts` instead.
    """
    return reference_runner(file, cuts=cuts)(inputs)


def reference_runner(
    file: ModelFile, inner: Iterable[str] = (), cuts: Mapping[str, Array] | None = None
) -> Callable[[Mapping[str, Array]], dict[str, Array]]:
    """`reference_values` as a function of the inputs, with these `inner` values too."""
    model, cuts = _self_contained(file), cuts or {}
    graph = model.graph
    names = Names(given(graph).union(*(node.output for node in graph.node)))
    # Readers are renamed and not writers, since a branch may use its If's output names for its own values.
    fed = {name: names.fresh(f"{name}:device") for name in cuts}
    _redirect(graph, fed)
    for name, array in cuts.items():
        element_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        graph.input.append(helper.make_tensor_value_info(fed[name], element_type, array.shape))
    wanted = list(dict.fromkeys((*file.output_names, *inner, *cuts)))
    # Exporters often leave declared shapes that hold only for the example that they traced.
    del graph.output[:], graph.value_info[:]
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in wanted)
    fixed = {**file.values, **{fed[name]: array for name, array in cuts.items()}}
    session, taken = Session(with_unsigned_weights(model)), {value.name for value in graph.input}
    return lambda inputs: session.run({name: a for name, a in {**inputs, **fixed}.items() if name in taken})


def _redirect(graph: onnx.GraphProto, fed: Mapping[str, str]) -> None:
    for node in graph.node:
        node.input[:] = [fed.get(name, name) for name in node.input]
        for inner in subgraphs(node):
            own = given(inner).union(*(each.output for each in inner.node))
            _redirect(inner, {name: new for name, new in fed.items() if name not in own})


def _self_contained(file: ModelFile) -> ModelProto:
    model = ModelProto()
    model.CopyFrom(file.proto)
    model.ir_version = min(max(model.ir_version, IR_VERSIONS[0]), IR_VERSIONS[1])
    if file.uncut:
        _cut(model.graph, file)
    attached = [attribute.t for node in model.graph.node for attribute in node.attribute]
    for tensor in filter(is_external, (*model.graph.initializer, *attached)):
        tensor.CopyFrom(numpy_helper.from_array(read_tensor(tensor, file.data_files), tensor.name))
    return model


def _cut(graph: onnx.GraphProto, file: ModelFile) -> None:
    """What was cut away may be something that ONNX Runtime cannot run either."""
    needed = set(file.output_names).union(*map(reads, file.nodes.values()))
    del graph.node[:]
    graph.node.extend(file.nodes.values())
    for values in (graph.input, graph.initializer):
        for place in reversed(range(len(values))):
            if values[place].name not in needed:
                del values[place]


class Session:
    """A model in ONNX Runtime. A file's external data is found beside it.

    Unless `rewriting`, it computes what the model says: its rewrites turn float operators between quantisers
    into integer ones.
    """

    def __init__(self, model: ModelProto | Path, *, rewriting: bool = False) -> None:
        runtime = require_runtime()
        options = runtime.SessionOptions()
        if not rewriting:
            options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = _FATAL_ONLY
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        graph = (onnx.load(model, load_external_data=False) if isinstance(model, Path) else model).graph
        if any(node.op_type == "ScatterND" for node in graph.node):  # its threads lose each other's updates
            options.intra_op_num_threads = 1
        given = str(model) if isinstance(model, Path) else model.SerializeToString()
        with _refusals():
            self._session = runtime.InferenceSession(given, options, ["CPUExecutionProvider"])
        self._names = [output.name for output in self._session.get_outputs()]

    def run(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        with _refusals():
            results = self._session.run(None, {name: array.copy() for name, array in feeds.items()})
        return dict(zip(self._names, results, strict=True))


@contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # its exceptions share no base of their own
        raise UnsupportedError(
            f"ONNX Runtime cannot run this model, so there is no reference: {error}"
        ) from None
