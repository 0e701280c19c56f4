"""Large float16 products as predicted here, beside NVIDIA's own offline model of its library's kernels.

    pip install nvidia-matmul-heuristics
    python -m benchmarks second_opinion [MxNxK ...]

Both sides are predictions, for float16 operands and results with float32 sums. No device is needed.
"""

import argparse
import os
import statistics
import sys

import numpy as np
import nvMatmulHeuristics as nvidia
import onnx
from onnx import helper, numpy_helper

import ridgefuse as rf
from benchmarks.common import print_table

PRODUCTS = ("2048x2048x2048", "4096x4096x4096", "4096x1536x384", "8192x768x3072", "3072x1024x1024")
# NVIDIA's list has only the A100 with 80 GB, whose memory is a quarter quicker.
GPUS = {"l4": "L4", "a100": "A100_PCIE_80GB"}
MOST_BEHIND = 1.7
THEIRS = nvidia.NvMatmulHeuristicsInterface(
    nvidia.NvMatmulHeuristicsTarget.CUTLASS,  # the generation of their kernels that these GPUs run
    "HSH",
    flags=nvidia.NvMatmulHeuristicsFlags.PERF_MODEL_BASED_AUTO_TUNING,
)


def theirs_ms(gpu: str, rows: int, columns: int, depth: int) -> float:
    hardware, layout = THEIRS.createHardwareDescriptor(), nvidia.NvMatmulHeuristicsMatmulLayout.NN_ROW_MAJOR
    THEIRS.setHardwarePredefinedGpu(hardware, nvidia.NvMatmulHeuristicsNvidiaGpu[gpu])
    THEIRS.loadInternalDiscoverySet(layout, hardware)
    kernels = THEIRS.get_with_mnk(rows, columns, depth, layout, 8, hardware)
    return 1e3 * min(kernel["runtime"] for kernel in kernels)


def product(rows: int, columns: int, depth: int) -> onnx.ModelProto:
    x, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT16, [rows, width])
        for name, width in (("x", depth), ("y", columns))
    )
    weights = numpy_helper.from_array(np.ones((depth, columns), np.float16), "w")
    node = helper.make_node("MatMul", ["x", "w"], ["y"])
    return helper.make_model(helper.make_graph([node], "product", [x], [y], [weights]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("products", nargs="*", default=PRODUCTS)
    products, rows, means = parser.parse_args().products, [], {}
    for target, gpu in GPUS.items():
        ratios = []
        for text in products:
            sizes = [int(size) for size in text.split("x")]
            plan, other_ms = rf.plan(product(*sizes), target), theirs_ms(gpu, *sizes)
            alone_ms = max(kernel.predicted_ms for kernel in plan.kernels)
            ratios.append(plan.predicted_ms / other_ms)
            times = (f"{ms:.3f}" for ms in (plan.predicted_ms, other_ms))
            rows.append([target, text, *times, f"{ratios[-1]:.2f}", f"{alone_ms / other_ms:.2f}"])
        means[target] = statistics.geometric_mean(ratios)
    header = ["Target", "Product", "Ridgefuse ms", "NVIDIA ms", "Ratio", "The product's kernel alone"]
    print_table("Predicted", header, rows)
    print(", ".join(f"{target}: {mean:.2f}×" for target, mean in means.items()))
    return int(max(means.values()) >= MOST_BEHIND)


if __name__ == "__main__":
    status = main()
    sys.stdout.flush()
    os._exit(status)  # version 0.1 of their library crashes as it is destroyed
