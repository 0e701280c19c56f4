"""The engines that the speed benchmark races, each loaded with its best fp32 settings.

This file also runs in the WebGPU environment, which has only numpy, so each engine imports its own
library when it is loaded.
"""

import signal
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from models.catalog import Arrays

NCNN_PARAM = "model.ncnn.param"
NCNN_WEIGHTS = "model.ncnn.bin"
WEBGPU_PROVIDER = "WebGpuExecutionProvider"
HEAVY_OPERATORS = ("Conv", "MatMul", "Gemm", "Attention")  # as parts of names, to cover fused forms


class EngineError(Exception):
    """An engine cannot convert, load or run a model. The message is shown in the report."""


@dataclass(frozen=True)
class Job:
    path: Path  # the ONNX file; for ncnn, the folder of its conversion
    dims: dict[str, int]
    inputs: Arrays
    output_shapes: dict[str, tuple[int, ...]]
    device: str | None = None  # its whole name; None leaves the choice to the engine
    target: Path | None = None  # Ridgefuse's calibration


@dataclass(frozen=True)
class Loaded:
    run: Callable[[Arrays], Arrays]  # from host arrays to host arrays
    version: str
    remark: str = ""


def describe_exit(status: int, log: str) -> str:
    """How a process ended, with the last thing that it said."""
    ending = f"died of {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
    lines = log.strip().splitlines()
    return f"{ending} after: {textwrap.shorten(lines[-1], 160)}" if lines else ending


def _host_remark(op_types: Iterable[str]) -> str:
    counts = ", ".join(f"{count} {op_type}" for op_type, count in Counter(op_types).most_common())
    return f"leaves to the CPU: {counts}" if counts else ""


def load_ridgefuse(job: Job) -> Loaded:
    import ridgefuse as rf

    return Loaded(rf.compile(job.path, job.target, dims=job.dims, device=job.device).run, rf.__version__)


def load_ncnn(job: Job) -> Loaded:
    import ncnn

    names = [ncnn.get_gpu_info(index).device_name() for index in range(ncnn.get_gpu_count())]
    if not names or job.device not in (None, *names):  # ncnn would quietly use its CPU kernels
        raise EngineError(f"found no Vulkan device {job.device or ''}".strip())
    net = ncnn.Net()
    net.opt.use_vulkan_compute = True  # Winograd, packing and subgroup operations are on by default
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    net.opt.openmp_blocktime = 0
    net.set_vulkan_device(names.index(job.device) if job.device else ncnn.get_default_gpu_index())

    lines = (job.path / NCNN_PARAM).read_text().splitlines()[2:]  # a magic number and counts come first
    if unknown := sorted({kind for line in lines if ncnn.layer_to_index(kind := line.split()[0]) < 0}):
        raise EngineError(f"did not convert: pnnx left layers that ncnn lacks ({', '.join(unknown)})")
    if net.load_param(str(job.path / NCNN_PARAM)) or net.load_model(str(job.path / NCNN_WEIGHTS)):
        raise EngineError("could not load pnnx's conversion")
    if not net.opt.use_vulkan_compute:
        raise EngineError("turned Vulkan off for this model")

    def run(inputs: Arrays) -> Arrays:
        # A Mat borrows its array's memory, and has no 64-bit integers.
        arrays = [array.astype(np.int32) if array.dtype == np.int64 else array for array in inputs.values()]
        outputs = {}
        with net.create_extractor() as extractor:
            for number, array in enumerate(arrays):
                extractor.input(f"in{number}", ncnn.Mat(array[0]).clone())  # pnnx drops the batch axis
            for number, (name, shape) in enumerate(job.output_shapes.items()):
                status, output = extractor.extract(f"out{number}")
                if status != 0:
                    raise EngineError(f"could not compute {name} (status {status})")
                outputs[name] = np.array(output).reshape(shape)
        return outputs

    on_host = (layer.type for layer in net.layers() if not layer.support_vulkan and layer.type != "Input")
    return Loaded(run, ncnn.__version__, _host_remark(on_host))


def load_session(job: Job, provider: str, settings: dict[str, str]) -> Any:
    import onnxruntime

    if provider not in onnxruntime.get_available_providers():
        raise EngineError(f"this ONNX Runtime has no {provider}")
    options = onnxruntime.SessionOptions()
    for name, size in job.dims.items():  # fixed shapes let it fold what Ridgefuse folds
        options.add_free_dimension_override_by_name(name, size)
    # Threads may spin within a run, but not into the next engine's turn.
    for key, value in {"session.force_spinning_stop": "1", **settings}.items():
        options.add_session_config_entry(key, value)
    return onnxruntime.InferenceSession(job.path, options, providers=[provider], enable_fallback=False)


def _onnxruntime_engine(job: Job, session: Any, remark: str = "") -> Loaded:
    import onnxruntime

    names = list(job.output_shapes)

    def run(inputs: Arrays) -> Arrays:
        return dict(zip(names, session.run(names, inputs), strict=True))

    return Loaded(run, onnxruntime.__version__, remark)


def load_onnxruntime_cpu(job: Job) -> Loaded:
    return _onnxruntime_engine(job, load_session(job, "CPUExecutionProvider", {}))


def webgpu_session(job: Job, layout: str) -> tuple[Any, str]:
    """With a remark on what it leaves to the CPU."""
    settings = {
        "ep.webgpuexecutionprovider.dawnBackendType": "Vulkan",
        "ep.webgpuexecutionprovider.preferredLayout": layout,
        "ep.webgpuexecutionprovider.validationMode": "disabled",
        "ep.webgpuexecutionprovider.enableInt64": "1",
        "session.record_ep_graph_assignment_info": "1",
    }
    try:
        session = load_session(job, WEBGPU_PROVIDER, settings)
    except RuntimeError as error:
        if "Failed to get a WebGPU adapter" in str(error):
            raise EngineError("does not start on this driver: Dawn finds no supported adapter") from error
        raise
    # This record omits most of what WebGPU takes, so only the CPU's share is read from it.
    on_host = [
        node.op_type
        for part in session.get_provider_graph_assignment_info()
        if part.ep_name != WEBGPU_PROVIDER
        for node in part.get_nodes()
    ]
    heavy = any(word in op_type for op_type in on_host for word in HEAVY_OPERATORS)
    if heavy or WEBGPU_PROVIDER not in session.get_providers():
        raise EngineError(f"is not a Vulkan run: it {_host_remark(on_host)}")
    return session, _host_remark(on_host)


def load_webgpu(job: Job, layout: str) -> Loaded:
    return _onnxruntime_engine(job, *webgpu_session(job, layout))


ENGINES: dict[str, Callable[[Job], Loaded]] = {
    "ridgefuse": load_ridgefuse,
    "ncnn": load_ncnn,
    # Neither layout wins on every model, so both race.
    "webgpu": partial(load_webgpu, layout="NHWC"),
    "webgpu-nchw": partial(load_webgpu, layout="NCHW"),
    "ort-cpu": load_onnxruntime_cpu,
}
WEBGPU_ENGINES = ("webgpu", "webgpu-nchw")
VULKAN_PEERS = ("ncnn", *WEBGPU_ENGINES)
