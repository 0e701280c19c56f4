"""The main loops of large layers in a Radeon's machine code. Run it under scripts/radeon.

A layer is `MxNxK` for a product, or `NxCxHxW:FILTERS` for a padded 3×3 convolution, with `/STRIDE` if that is
not 1. Each is planned for the built-in `rx7900xtx`, in float32 and with --precision fp16. These are counts of
instructions, not times.
"""

import argparse
import os
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

import onnx

from benchmarks.common import print_table
from models.graph_builder import GraphBuilder
from ridgefuse.engine.assemble import assemble
from ridgefuse.importer import import_model, read_model
from ridgefuse.ir.kernel import operations
from ridgefuse.passes.options import Options
from ridgefuse.passes.pipeline import make_plan
from ridgefuse.passes.plan import KernelPlan
from ridgefuse.runtime import Device, open_device
from ridgefuse.target.builtin import builtin_target

LAYERS = (
    *("3072x1024x1024", "4096x4096x4096", "4096x1536x384", "2000x3000x1000", "8192x768x3072"),
    *("32x128x28x28:128", "16x256x56x56:256", "8x64x112x112:128/2", "32x96x35x35:192", "64x512x7x7:512"),
)
# The most other instructions for each matrix instruction or multiply-add, in subgroups of 64.
MOST_OTHERS = {("fp16", "product"): 2.5, ("fp16", "convolution"): 4.0, ("fp32", "product"): 0.13}
MOST_OTHERS["fp32", "convolution"] = MOST_OTHERS["fp32", "product"]
LEAST_COVERED = 0.5
_KINDS = {
    "matrix": "v_wmma",
    "fma": r"v_(dual_|pk_)?fmac?_f",
    "global": r"t?buffer_load|global_load|image_load",
    "shared": "ds_",
    "vector": "v_",
}
_LOAD_BYTES = {"b128": 16, "xyzw": 16, "b96": 12, "b64": 8}


@dataclass(frozen=True)
class MainLoop:
    arithmetic: int  # matrix instructions, or else multiply-adds
    others: float  # global, shared and vector instructions for each of those
    narrowest_load_bytes: int
    covered: float  # the share of the arithmetic that is issued between the last load and the wait for it


def layer_model(text: str) -> onnx.ModelProto:
    net, sizes = GraphBuilder("layer", 0), [int(size) for size in re.findall(r"\d+", text)]
    if ":" not in text:
        rows, columns, depth = sizes
        y = net.op("", "Relu", net.linear("fc", net.input("x", [rows, depth]), depth, columns))
        return net.model({"y": (y, [rows, columns])})
    batch, channels, height, width, filters, stride = [*sizes, 1][:6]
    x, weights = net.input("x", sizes[:4]), net.weight("w", [filters, channels, 3, 3])
    y = net.op("", "Relu", net.op("", "Conv", x, weights, pads=[1] * 4, strides=[stride] * 2))
    return net.model({"y": (y, [batch, filters, -(-height // stride), -(-width // stride)])})


def machine_code(device: Device, plan: KernelPlan) -> tuple[list[str], dict[str, int]]:
    """That of a plan's one kernel, which the driver prints on standard error, and its statistics."""
    image, saved = assemble(plan, ["kernel"]).image(), os.dup(2)
    with tempfile.TemporaryFile("w+") as file:
        os.dup2(file.fileno(), 2)
        try:
            reported = device.statistics(image)
        finally:
            os.dup2(saved, 2)
            os.close(saved)
        file.seek(0)
        listing = file.read().rpartition("disasm:")[2]
    if not reported or "s_endpgm" not in listing:
        sys.exit("error: the driver printed no machine code. Run this under scripts/radeon")
    return [line.partition(";")[0].strip() for line in listing.splitlines()], reported[0]


def kinds(lines: Sequence[str]) -> Counter[str]:
    found = Counter[str]()
    for line in lines:
        # A dual instruction is two.
        for part in line.split(" :: "):
            found[next((kind for kind, start in _KINDS.items() if re.match(start, part)), "")] += 1
    return found


def main_loop(lines: list[str], subgroup_size: int) -> MainLoop:
    """The loop that does the most arithmetic."""
    labels = {line[:-1]: place for place, line in enumerate(lines) if re.fullmatch(r"BB\d+:", line)}
    jumps = (
        (labels.get(line.split()[-1], place), place) for place, line in enumerate(lines) if "branch" in line
    )
    loops = [lines[start:end] for start, end in jumps if start < end]
    body = max(
        [loop for loop in loops if kinds(loop).keys() & {"matrix", "fma"}] or [lines],
        key=lambda loop: (kinds(loop)["matrix"], kinds(loop)["fma"], -len(loop)),
    )
    counts = kinds(body)
    arithmetic = "matrix" if counts["matrix"] else "fma"
    others = sum(counts[kind] for kind in _KINDS if kind != arithmetic)
    # A matrix instruction does the same work in any subgroup, and the others half as much in one of 32.
    others *= subgroup_size / 64 if counts["matrix"] else 1
    loads = [place for place, line in enumerate(body) if re.match(_KINDS["global"], line)]
    sizes = [next((n for name, n in _LOAD_BYTES.items() if name in body[at].split()[0]), 4) for at in loads]
    last = max(loads, default=0)
    in_flight = kinds(list(takewhile(lambda line: "vmcnt" not in line, body[last:] + body[:last])))
    total = counts[arithmetic]
    return MainLoop(total, others / total, min(sizes, default=0), in_flight[arithmetic] / total)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("layers", nargs="*", default=LAYERS)
    layers = parser.parse_args(arguments).layers
    os.environ["RADV_DEBUG"] = "shaders"
    device, target, rows, passed = open_device(), builtin_target("rx7900xtx"), [], True
    for layer in layers:
        graph = import_model(read_model(layer_model(layer))).graph
        for precision in ("fp16", "fp32"):
            plan = make_plan(graph, target, Options(precision=precision))
            kernel = max(plan.kernels, key=lambda k: operations(w.value for w in k.group.kernel.writes))
            lines, reported = machine_code(device, replace(plan, kernels=(kernel,)))
            loop = main_loop(lines, kernel.choice.counts.subgroup_size or target.machine.lanes)
            most = MOST_OTHERS[precision, "convolution" if ":" in layer else "product"]
            good = loop.others <= most and loop.narrowest_load_bytes == 16 and loop.covered >= LEAST_COVERED
            good &= not reported["spills"]
            passed &= good
            figures = loop.arithmetic, f"{loop.others:.3g}", loop.narrowest_load_bytes, f"{loop.covered:.0%}"
            schedule = str(kernel.choice.schedule).partition(", ")[2].rpartition(", ")[0]
            rows.append(
                [
                    layer,
                    precision,
                    *map(str, (*figures, reported["registers"])),
                    "yes" if good else "NO",
                    schedule,
                ]
            )
    header = ["layer", "type", "arithmetic", "others for each", "bytes a load", "during loads", "registers"]
    print_table(
        f"Compiled by {device.identity.name}, {device.identity.driver_version}",
        [*header, "ok", "schedule"],
        rows,
    )
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
