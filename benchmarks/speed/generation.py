"""A language model's prompts and steps, beside llama.cpp's Vulkan back end and ONNX Runtime WebGPU.

Its greedy tokens must be those of ONNX Runtime on the CPU, or part from them at a near tie.
`python -m models.chat FOLDER` exports a model. Give the peers the same weights, in the same number of bits.
"""

import argparse
import statistics
import sys
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from benchmarks import common
from benchmarks.speed import generators
from benchmarks.speed.peers import EngineError, Job
from benchmarks.speed.peers_worker import Turn, Worker

NEAR_TIE = 1e-3  # between two logits
STORY = "The keeper of the lighthouse had not seen a ship for a year, until one night a storm brought "


def agreement(ours: Turn, reference: Turn) -> tuple[bool, str]:
    tokens = reference.outputs["tokens"]
    if not (parted := np.flatnonzero(ours.outputs["tokens"] != tokens)).size:
        return True, f"all {len(tokens)} equal"
    lead = reference.outputs["leads"][parted[0]]
    return lead < NEAR_TIE, f"part at token {parted[0]}, which leads by {lead:.1e}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path, help="an ONNX file, with tokenizer.json beside it")
    parser.add_argument("--prompt", type=common.positive_integer, default=64, help="its tokens")
    parser.add_argument("--tokens", type=common.positive_integer, default=200, help="how many to generate")
    parser.add_argument("--rounds", type=common.positive_integer, default=3)
    parser.add_argument("--webgpu-python", help="a Python that has onnxruntime-webgpu")
    parser.add_argument("--gguf", type=Path, help="the model for llama.cpp")
    parser.add_argument("--llama-bench", default="llama-bench", help="that program, built for Vulkan")
    parser.add_argument("--json", type=common.output_file)
    arguments = parser.parse_args()
    tokenizer = Tokenizer.from_file(str(arguments.model.with_name("tokenizer.json"))).compile()
    prompt = np.array(tokenizer.encode(STORY * arguments.prompt).ids[: arguments.prompt])

    turns: dict[str, list[Turn]] = {}
    with ExitStack() as stack:
        target = stack.enter_context(common.calibration_file())
        job = Job(
            arguments.model, {}, {"prompt": prompt, "count": np.array(arguments.tokens)}, {}, None, target
        )
        entries = {
            "ridgefuse": (sys.executable, generators.load_ridgefuse, job),
            "ort-cpu": (sys.executable, generators.load_onnxruntime_cpu, job),
        }
        if arguments.webgpu_python:
            entries["webgpu"] = arguments.webgpu_python, generators.load_webgpu, job
        if arguments.gguf:
            llama = partial(generators.load_llama, arguments.llama_bench)
            entries["llama.cpp"] = sys.executable, llama, replace(job, path=arguments.gguf)
        workers = {}
        for name, (python, load, own) in entries.items():
            common.progress(f"loading {name}")
            worker = stack.enter_context(closing(Worker(python)))
            try:
                worker.load(load, own)
                workers[name] = worker
            except EngineError as error:
                common.progress(f"{name}: {error}")
        for _ in range(arguments.rounds):
            for name, worker in workers.items():
                turns.setdefault(name, []).append(worker.take_turn())
    if not turns.keys() >= {"ridgefuse", "ort-cpu"}:
        return 1

    def median(name: str, key: str) -> float:
        return statistics.median(float(turn.outputs[key]) for turn in turns[name])

    checks = {
        n: agreement(t[-1], turns["ort-cpu"][-1]) for n, t in turns.items() if "tokens" in t[-1].outputs
    }
    rows = [
        {
            "engine": f"{name} {each[-1].version}".strip(),
            "prompt_tokens_per_second": 1e3 * len(prompt) / median(name, "prompt_ms"),
            "step_tokens_per_second": 1e3 / median(name, "step_ms"),
            "tokens": checks[name][1] if name in checks else "",
            "remark": each[-1].remark,
        }
        for name, each in turns.items()
    ]
    device, host = common.describe_device(), common.describe_host()
    common.print_table(
        f"Tokens a second, for a prompt of {len(prompt)} and {arguments.tokens} more. {device}, on {host}",
        ["Engine", "Prompt", "Steps", "Tokens", "Remark"],
        ([f"{cell:.3g}" if isinstance(cell, float) else cell for cell in row.values()] for row in rows),
    )
    copies = int(turns["ridgefuse"][-1].outputs["copies"])
    print(f"Ridgefuse copied a tensor on the device {copies} times.")
    if arguments.json:
        common.write_json(arguments.json, {"device": device, "host": host, "rows": rows, "copies": copies})
    return int(not checks["ridgefuse"][0])


if __name__ == "__main__":
    sys.exit(main())
