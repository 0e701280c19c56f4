"""Runs models through the importer and the numpy interpreter, beside ONNX Runtime or onnx's node cases.

`python -m tests.importer.harness [PATTERN] [-v]` prints what becomes of the node cases that match.
"""

import re
import sys
import warnings
from collections import Counter
from functools import cache

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper, parser

from ridgefuse.errors import RidgefuseError
from ridgefuse.importer import NeedsValues, import_model, read_model
from ridgefuse.ir.types import CARRIERS, stored
from tests.interpreter import interpret


def lower(model, feeds):
    """The model's stages, with the inputs that decide shapes taken from `feeds`."""
    file, values = read_model(model), {}
    while True:
        try:
            return import_model(file, values=values).graph
        except NeedsValues as needs:
            values.update({name: feeds[name] for name in needs.names})


def run(model, feeds):
    graph = lower(model, feeds)
    values = interpret(graph, feeds)
    types = {name: graph.port_types.get(name, t.dtype) for name, t in graph.outputs.items()}
    return [values[graph.outputs[name]].view(stored(dtype)).astype(dtype) for name, dtype in types.items()]


def reference(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def assert_same(got, want, rtol=1e-4, atol=1e-5):
    for ours, theirs in zip(got, want, strict=True):
        if theirs.dtype.name in CARRIERS and theirs.itemsize < 4:
            assert ours.dtype == theirs.dtype
            # bfloat16 has the tolerance that onnx's own runner gives it, and smaller types have none.
            close = (max(rtol, 2**-6), atol) if theirs.dtype == "bfloat16" else (0, 0)
            np.testing.assert_allclose(ours.astype("float32"), theirs.astype("float32"), *close, strict=True)
        elif theirs.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=rtol, atol=atol, strict=True)
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)


def check(model, feeds, rtol=1e-4, atol=1e-5):
    """Assert that the model computes what ONNX Runtime does."""
    assert_same(run(model, feeds), reference(model, feeds), rtol, atol)


def build(body, feeds, constants=None, outputs="y", opset=21):
    """A model from nodes in ONNX's text syntax, such as `y = Softmax<axis=1>(x)`."""
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> g () => () {{ {body} }}')
    for name, array in feeds.items():
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(helper.make_tensor_value_info(name, kind, array.shape))
    for name, array in (constants or {}).items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs.replace(",", " ").split())
    return model


def check_text(body, feeds, constants=None, outputs="y", opset=21, **tolerances):
    check(build(body, feeds, constants, outputs, opset), feeds, **tolerances)


def noise(*shape, dtype="float32", seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape), dtype)


@cache
def _all_cases():
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return tuple(load_model_tests(kind="node"))


def node_cases(pattern=""):
    """onnx's node cases whose names match a regular expression. The first call takes some seconds."""
    return [case for case in _all_cases() if re.search(pattern, case.name)]


def is_incomparable(case):
    """Whether it expects numpy's own random draws, or numpy's own rounding error (see test_fourier.py)."""
    return case.name.startswith(("test_bernoulli", "test_dft_inverse"))


def _array(data):
    if isinstance(data, onnx.TensorProto):
        return numpy_helper.to_array(data)
    return np.asarray(data) if isinstance(data, np.generic | int | float) else data


def check_case(case):
    """Assert that a node case comes out right. A refusal is raised as it is."""
    for inputs, outputs in case.data_sets:
        feeds = {
            value.name: _array(data) for value, data in zip(case.model.graph.input, inputs, strict=False)
        }
        assert_same(run(case.model, feeds), list(map(_array, outputs)), case.rtol, max(case.atol, 1e-6))


def outcome(case):
    """One of "right", "refused", "wrong" and "crashed", and the reason."""
    try:
        check_case(case)
    except RidgefuseError as error:
        return "refused", str(error)
    except AssertionError as error:
        return "wrong", str(error)
    except Exception as error:
        return "crashed", repr(error)
    return "right", ""


if __name__ == "__main__":
    tally = Counter()
    for chosen in node_cases(next((word for word in sys.argv[1:] if word != "-v"), "")):
        verdict, reason = outcome(chosen)
        tally[verdict] += 1
        if verdict in ("wrong", "crashed") or (verdict == "refused" and "-v" in sys.argv):
            print(verdict, chosen.name, " ".join(reason.split())[:240])
    print(dict(tally))
