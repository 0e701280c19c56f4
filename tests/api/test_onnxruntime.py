"""Each program here runs on ONNX Runtime and on its stand-in, and must give the same."""

import os
import queue
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import ridgefuse as rf
import ridgefuse.onnxruntime as stand_in
from tests.api import tiny

pytestmark = pytest.mark.device
X, OTHER = tiny.rows(), tiny.WEIGHTS.T.copy()


def described():
    model = tiny.dense("batch")
    model.producer_name, model.domain, model.model_version = "maker", "org.example", 7
    model.doc_string, model.graph.doc_string = "a model", "a graph"
    onnx.helper.set_model_props(model, {"names": "cat\ndög"})
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    model.graph.input.append(onnx.helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, [8, 8]))
    return model


def session(ort, options=None):
    data = described().SerializeToString()
    return ort.InferenceSession(data, options, providers=[("CPUExecutionProvider", {})], device="cpu")


def describing(ort):
    options, made = ort.SessionOptions(), session(ort)
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    meta = made.get_modelmeta()
    values = *made.get_inputs(), *made.get_outputs(), *made.get_overridable_initializers()
    return [
        *(getattr(meta, name) for name in dir(onnxruntime.ModelMetadata) if not name.startswith("_")),
        *((value.name, value.type, value.shape) for value in values),
        int(options.graph_optimization_level),
        options.get_session_config_entry("session.intra_op.allow_spinning"),
        "CPUExecutionProvider" in set(made.get_providers()).intersection(ort.get_available_providers()),
        (made._providers, made._provider_options) == (made.get_providers(), made.get_provider_options()),
    ]


def overriding(ort):
    made = session(ort)
    feeds = {"x": X}, {"x": X, "w": OTHER}, {"x": X.tolist(), "w": -OTHER}, {"x": X}
    options, value = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(2 * OTHER)
    options.add_initializer("w", value)
    replaced = ort.InferenceSession(tiny.dense().SerializeToString(), options)
    return [made.run(None, feed)[0] for feed in feeds] + replaced.run(["y"], {"x": X})


def values(ort):
    array = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(array)
    value.update_inplace(-X)
    (y,) = session(ort).run_with_ort_values(["y"], {"x": value})
    facts = y.shape(), y.data_type(), y.element_type(), y.device_name(), y.is_tensor()
    return [array, y.numpy(), facts, value.data_ptr() == array.ctypes.data]


def binding(ort):
    made, x, y = session(ort), X.copy(), np.zeros_like(X)
    bound = made.io_binding()
    bound.bind_cpu_input("x", x)
    bound.bind_output("y")
    made.run_with_iobinding(bound)
    found = [*bound.copy_outputs_to_cpu(), bound.get_outputs()[0].numpy().copy()]
    bound.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    bound.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    x *= -2
    made.run_with_iobinding(bound)
    value = ort.OrtValue.ortvalue_from_shape_and_type([2, 8], np.float32)
    bound.bind_ortvalue_output("y", value)
    x += 1
    made.run_with_iobinding(bound)
    return [*found, y, value.numpy().copy()]


def calling_back(ort):
    options, results = ort.SessionOptions(), queue.Queue()
    options.intra_op_num_threads = 2
    made = session(ort, options)
    made.run_async(["y"], {"x": X}, lambda y, data, error: results.put([y[0].copy(), data, error]), "mine")
    return results.get(timeout=120)


@pytest.mark.parametrize("program", [describing, overriding, values, binding, calling_back])
def test_a_program_gets_the_same(program):
    for ours, theirs in zip(program(stand_in), program(onnxruntime), strict=True):
        if isinstance(theirs, np.ndarray):
            np.testing.assert_allclose(ours, theirs, atol=1e-4, strict=True)
        else:
            assert ours == theirs


def test_options_have_every_setting_and_its_default():
    for kind in ("SessionOptions", "RunOptions"):
        ours, theirs = (getattr(ort, kind)() for ort in (stand_in, onnxruntime))
        for name in (name for name in vars(ours) if not name.startswith("_")):
            default = getattr(theirs, name)
            assert getattr(ours, name) == getattr(default, "value", default)


@pytest.mark.parametrize(("how", "key"), [("name", "batch"), ("denotation", "DATA_BATCH")])
def test_a_dimension_can_be_fixed(how, key):
    options = stand_in.SessionOptions()
    for each in (key, "unheard of"):
        getattr(options, f"add_free_dimension_override_by_{how}")(each, 2)
    with pytest.raises(rf.InputError, match=r"\b2\b"):
        session(stand_in, options).run(None, {"x": tiny.rows(3)})


def test_the_providers_options_go_to_compile():
    name, data = stand_in.get_available_providers()[0], tiny.dense().SerializeToString()
    for made in (
        stand_in.InferenceSession(data, providers=["CUDAExecutionProvider", (name, {"outputs": ["h"]})]),
        stand_in.InferenceSession(data, None, ["CUDAExecutionProvider", name], [{}, {"outputs": ["h"]}]),
    ):
        np.testing.assert_allclose(made.run(None, {"x": X})[0], X @ tiny.WEIGHTS, atol=1e-5)


def test_values_bound_to_a_device_stay_there(device):
    made, x = session(stand_in), stand_in.OrtValue.ortvalue_from_numpy(X, "cuda", 0)
    bound, expected = made.io_binding(), X
    bound.bind_input("x", x.device_name(), 0, np.float32, x.shape(), x.data_ptr())
    bound.bind_output("y", "cuda")
    made.run(None, {"x": X})
    before = device.copies
    for _ in range(3):
        made.run_with_iobinding(bound)
        bound.bind_ortvalue_input("x", y := bound.get_outputs()[0])
        expected = tiny.dense_result(expected)
    assert device.copies.to_device_bytes - before.to_device_bytes == X.nbytes
    assert (device.copies.to_host_bytes, y.device_name()) == (before.to_host_bytes, "cuda")
    np.testing.assert_allclose(y.numpy(), expected, atol=1e-3)
    x.update_inplace(-X)
    bound.bind_ortvalue_input("x", x)
    bound.bind_ortvalue_output("y", x)
    made.run_with_iobinding(bound)
    np.testing.assert_allclose(x.numpy(), tiny.dense_result(-X), atol=1e-5)


def test_bad_bindings_are_clear():
    made, small = session(stand_in), np.zeros(3, np.float32)
    bound = made.io_binding()
    with pytest.raises(rf.InputError, match="cuda memory, which Vulkan cannot reach"):
        bound.bind_input("x", "cuda", 0, np.float32, [2, 8], 0x1000)
    with pytest.raises(rf.InputError, match="no output is bound"):
        made.run_with_iobinding(bound)
    bound.bind_cpu_input("x", X)
    bound.bind_output("y", "cpu", 0, np.float32, small.shape, small.ctypes.data)
    with pytest.raises(rf.InputError, match=r"'y' is float32\[2, 8\], but .* float32\[3\]"):
        made.run_with_iobinding(bound)
    with pytest.raises(rf.InputError, match="terminate"):
        made.run(None, {"x": X}, stand_in.RunOptions(terminate=True))


SCRIPT = """
import multiprocessing, sys
import beside, onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

if __name__ == "__main__":
    from onnxruntime.tools import onnx_model_utils
    session = onnxruntime.InferenceSession(sys.argv[1])
    try:
        session.run(None, {"z": 1})
    except InvalidArgument:
        print(session.run(None, {"x": [[0] * 8] * 2})[0].shape)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(beside.provider))
    sys.exit(7)
"""


def test_a_script_and_its_children_run_unchanged(tmp_path):
    (tmp_path / "app.py").write_text(SCRIPT)
    (tmp_path / "beside.py").write_text(
        "import onnxruntime as o\ndef provider(): return o.get_all_providers()[0]"
    )
    command = [
        sys.executable,
        "-m",
        "ridgefuse.onnxruntime",
        tmp_path / "app.py",
        tiny.saved(tiny.dense(), tmp_path),
    ]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stdout) == (7, "(2, 8)\nRidgefuseExecutionProvider\n"), done.stderr
