"""The time and memory that planning takes, and how tight its arenas are. It needs no device.

python -m benchmarks planning [MODEL ...] [--target TARGET]
"""

import argparse
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor

from onnx import ModelProto

import ridgefuse as rf
from benchmarks import common
from models.builders import encoder
from models.catalog import ZOO

NODES = (2_000, 20_000)


def deep_encoder(nodes: int) -> ModelProto:
    one, two = (len(encoder(layers=layers, tokens=32, width=32, heads=2).graph.node) for layers in (1, 2))
    return encoder(layers=round(nodes / (two - one)), tokens=32, width=32, heads=2)


def plan_once(subject: str | int, target: str) -> list[str]:
    """In a process of its own, so that nothing is remembered from another model."""
    model, dims = (
        (ZOO[subject].path, ZOO[subject].dims) if isinstance(subject, str) else (deep_encoder(subject), {})
    )
    _ = rf.plan  # the package's own import is not planning
    before_kb, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    graph = rf.load(model, dims=dims)
    loaded = time.process_time()
    plan = rf.plan(graph, target)
    done, after_kb = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return [
        subject if isinstance(subject, str) else "deep encoder",
        str(len(plan.nodes)),
        f"{loaded - start:.1f}",
        f"{done - loaded:.1f}",
        f"{(after_kb - before_kb) / 1024:.0f}",
        f"{plan.memory.arena / plan.memory.live:.2f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    common.add_model_arguments(parser)
    parser.add_argument("--target", default="h100")
    arguments = parser.parse_args()
    subjects = [*(entry.name for entry in common.chosen_models(parser, arguments.models)), *NODES]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        rows = list(pool.map(plan_once, subjects, [arguments.target] * len(subjects)))
    header = ["Model", "Nodes", "Import s", "Plan s", "Added MB", "Arena / live"]
    common.print_table(f"For {arguments.target}, on one core of {common.describe_host()}", header, rows)


if __name__ == "__main__":
    main()
