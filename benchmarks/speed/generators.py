"""The engines that the generation benchmark races. Each keeps its cache on the device.

This file also runs in the WebGPU environment, so each engine imports its own library when it is loaded.
"""

import json
import subprocess
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from benchmarks.speed.peers import EngineError, Job, Loaded, load_session, webgpu_session
from models.catalog import Arrays

Shapes = Mapping[str, tuple[Any, ...]]
Run = Callable[[dict[str, Any]], dict[str, Any]]  # the logits are an array


def presents(shapes: Shapes) -> dict[str, str]:
    """The input that each of a cache's outputs is fed to."""
    return {name.replace("past_key_values", "present"): name for name in shapes if name.startswith("past")}


def generate(run: Run, shapes: Shapes, inputs: Arrays) -> Arrays:
    """Greedy tokens, each one's time, and how far its logit is above the next best."""
    pasts, new, length = presents(shapes), inputs["prompt"], 0
    feeds = {name: np.zeros((1, shapes[name][1], 0, shapes[name][3]), np.float32) for name in pasts.values()}
    found = []
    for _ in range(inputs["count"]):
        start = time.perf_counter()
        feeds |= {"input_ids": new[None], "attention_mask": np.ones((1, length + len(new)), np.int64)}
        if "position_ids" in shapes:
            feeds["position_ids"] = np.arange(length, length + len(new))[None]
        outputs = run(feeds)
        feeds |= {past: outputs[name] for name, past in pasts.items()}
        logits = outputs["logits"][0, -1]
        length, new = length + len(new), logits.argmax(keepdims=True)
        ms = 1e3 * (time.perf_counter() - start)
        found.append((new[0], ms, np.ptp(np.partition(logits, -2)[-2:])))
    tokens, ms, leads = map(np.array, zip(*found, strict=True))
    return {"tokens": tokens, "leads": leads, "prompt_ms": ms[0], "step_ms": np.median(ms[1:]), "ms": ms}


def load_ridgefuse(job: Job) -> Loaded:
    import ridgefuse as rf

    prompt, count = len(job.inputs["prompt"]), int(job.inputs["count"])
    dims = {
        "batch_size": 1,
        "sequence_length": rf.Dim(min=1, max=prompt),
        "past_sequence_length": rf.Dim(max=prompt + count, typical=prompt),
        "total_sequence_length": rf.Dim(max=2 * prompt + count, typical=2 * prompt),
    }
    model = rf.compile(job.path, job.target, dims=dims, device=job.device)
    shapes = {spec.name: spec.shape for spec in model._variants.specs}
    kept = list(presents(shapes))

    def run(inputs: Arrays) -> Arrays:
        outputs = generate(lambda feeds: model.run(feeds, on_device=kept), shapes, inputs)
        return outputs | {"copies": np.array(model._device.copies.on_device)}

    return Loaded(run, rf.__version__)


def _bound(session: Any, device: str, remark: str = "") -> Loaded:
    import onnxruntime

    shapes = {each.name: each.shape for each in session.get_inputs()}
    kept = list(presents(shapes))

    def run(feeds: dict[str, Any]) -> dict[str, Any]:
        binding = session.io_binding()
        for name, value in feeds.items():
            is_array = isinstance(value, np.ndarray)
            (binding.bind_cpu_input if is_array else binding.bind_ortvalue_input)(name, value)
        binding.bind_output("logits", "cpu")
        for name in kept:
            binding.bind_output(name, device)
        session.run_with_iobinding(binding)
        logits, *cache = binding.get_outputs()
        return {"logits": logits.numpy(), **dict(zip(kept, cache, strict=True))}

    return Loaded(lambda inputs: generate(run, shapes, inputs), onnxruntime.__version__, remark)


def load_onnxruntime_cpu(job: Job) -> Loaded:
    return _bound(load_session(job, "CPUExecutionProvider", {}), "cpu")


def load_webgpu(job: Job) -> Loaded:
    session, remark = webgpu_session(job, "NHWC")
    return _bound(session, "webgpu", remark)


def load_llama(program: str, job: Job) -> Loaded:
    """llama-bench times its own runs, after one to warm up. It computes logits for the last token alone."""

    def run(inputs: Arrays) -> Arrays:
        sizes = ["-p", str(len(inputs["prompt"])), "-n", str(inputs["count"])]
        command = [program, "-m", job.path, *sizes, "-ngl", "999", "-r", "1", "-o", "json"]
        prompt, steps = json.loads(subprocess.check_output(command))
        if "Vulkan" not in prompt["backends"] or not prompt["gpu_info"]:
            raise EngineError("found no Vulkan device. For a software one, set GGML_VK_VISIBLE_DEVICES=0")
        return {"prompt_ms": np.array(prompt["avg_ns"] / 1e6), "step_ms": np.array(1e3 / steps["avg_ts"])}

    return Loaded(run, "")
