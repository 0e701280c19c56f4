"""Large layers as shares of the device's FMA and bandwidth roofs.

python -m benchmarks roofs [LAYER ...] [--rounds N] [--json FILE]

The roofs are measured again beside every run. A product or convolution is the middle one of three, so that
it has the layouts that it would have in a model. Only the FLOPs that its kernels execute count, which under
Winograd are fewer than the operator's, and the time includes the transforms.
"""

import argparse
import math
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from benchmarks import common
from models.graph_builder import GraphBuilder
from ridgefuse.engine.planned import plan_model
from ridgefuse.engine.source import Source
from ridgefuse.measure.calibration.on_device import Loader, OnDevice
from ridgefuse.measure.calibration.roofs import Sizes
from ridgefuse.measure.calibration.steps import StepWork
from ridgefuse.measure.harness.micro import Micro, load_micro, round_robin, timer
from ridgefuse.passes.options import Options
from ridgefuse.runtime import open_device
from ridgefuse.target.schema import Target

GOALS = {"fma": 0.55, "bandwidth": 0.85}
JUDGED = "judged"  # the scope of the nodes whose kernels count
STREAM = (1, 64, 512, 512)  # 64 MiB
Row = dict[str, Any]


def products(rows: int, inner: int, columns: int) -> onnx.ModelProto:
    net = GraphBuilder("products", 0)
    x = net.input("x", [rows, 64])
    for scope, sizes in {"before": (64, inner), JUDGED: (inner, columns), "after": (columns, 64)}.items():
        x = net.op(scope, "Relu", net.linear(scope, x, *sizes))
    return net.model({"y": (x, [rows, 64])})


def convolutions(size: int, channels: int, window: int, stride: int = 1) -> onnx.ModelProto:
    net = GraphBuilder("convolutions", 0)

    def layer(scope: str, x: str, inputs: int, outputs: int, window: int, stride: int = 1) -> str:
        weight = net.weight(scope, [outputs, inputs, window, window], 1 / (window * math.sqrt(inputs)))
        return net.op(scope, "Conv", x, weight, pads=[window // 2] * 4, strides=[stride] * 2)

    x = net.op("before", "Relu", layer("before", net.input("x", [1, 64, size, size]), 64, channels, 1))
    x = net.op(JUDGED, "Relu", layer(JUDGED, x, channels, channels, window, stride))
    return net.model({"y": (layer("after", x, channels, 64, 1), [1, 64, size // stride, size // stride])})


def elementwise(body: Callable[[GraphBuilder, str], str]) -> onnx.ModelProto:
    net = GraphBuilder("elementwise", 0)
    return net.model({"y": (body(net, net.input("x", STREAM)), STREAM)})


def _add(net: GraphBuilder, x: str) -> str:
    return net.op(JUDGED, "Add", x, net.input("z", STREAM))


def _affine(net: GraphBuilder, x: str) -> str:
    scale, bias = (net.weight(name, [STREAM[1], 1, 1]) for name in ("scale", "bias"))
    return net.op(JUDGED, "Relu", net.op(JUDGED, "Add", net.op(JUDGED, "Mul", x, scale), bias))


LAYERS: dict[str, tuple[str, Callable[[], onnx.ModelProto]]] = {
    "matmul-1024x1024x1024": ("fma", partial(products, 1024, 1024, 1024)),
    "matmul-512x768x3072": ("fma", partial(products, 512, 768, 3072)),
    "conv1x1-56x512": ("fma", partial(convolutions, 56, 512, 1)),
    "conv3x3-56x256": ("fma", partial(convolutions, 56, 256, 3)),
    "conv3x3-stride2-112x128": ("fma", partial(convolutions, 112, 128, 3, 2)),
    "relu": ("bandwidth", partial(elementwise, lambda net, x: net.op(JUDGED, "Relu", x))),
    "add": ("bandwidth", partial(elementwise, _add)),
    "scale-bias-relu": ("bandwidth", partial(elementwise, _affine)),
}


def roof_micros(target: Target) -> dict[str, list[Micro]]:
    """The calibration's own: its chain of multiply-adds, and each form of load over its largest buffer."""
    sizes = Sizes(target)
    with closing(OnDevice(Loader(open_device()))) as way:
        sizes.adjust(way.time(StepWork("sizing", target, 3, sizes.scalable(target))).micros)
    micros = [micro for micro in sizes.benchmarks(target) if not micro.sweep]
    largest = max(micro.data_bytes for micro in micros)
    return {
        "fma": [micro for micro in micros if micro.name == "fp32"],
        "bandwidth": [micro for micro in micros if micro.data_bytes == largest],
    }


def measure(name: str, target: Target, micros: list[Micro], rounds: int) -> Row:
    device, (roof, build), rng = open_device(), LAYERS[name], np.random.default_rng(0)
    with ExitStack() as stack:
        path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "layer.onnx")
        onnx.save(build(), path)
        planned = plan_model(Source.read(path), target, Options())
        executable = stack.enter_context(planned.compile().load(device))
        inputs = {p.name: rng.standard_normal(p.shape, np.float32) for p in executable.manifest.inputs}
        error = common.worst_error(executable.run(inputs), common.reference_outputs(path, inputs))
        if error > common.FP32_TOLERANCE:
            raise SystemExit(f"{name} is wrong: relative L2 error {error:.2g}")
        loaded = [executable, *(stack.enter_context(load_micro(device, micro)) for micro in micros)]
        own_ms, *roofs_ms = round_robin([timer(each) for each in loaded], rounds)
    kernels = planned.prediction.kernels
    # A bias or a Relu may be fused into the next layer, which is not judged for that.
    names = (f"/{JUDGED}/MatMul", f"/{JUDGED}/Conv") if roof == "fma" else f"/{JUDGED}/"
    judged = [n for n, kernel in enumerate(kernels) if any(node.startswith(names) for node in kernel.nodes)]
    work = sum(kernels[n].flops if roof == "fma" else kernels[n].bytes for n in judged)
    layer_ms = float(np.median(own_ms[:, judged].sum(axis=1)))
    dispatch_ms = target.roofs.dispatch_us / 1e3  # a roof leaves it out, and a layer pays it
    roof_rate = max(
        1e3 * micro.work * micro.workgroups / max((quick := np.median(ms[:, -1])) - dispatch_ms, quick / 2)
        for micro, ms in zip(micros, roofs_ms, strict=True)
    )
    return {
        "layer": name,
        "roof": roof,
        "kernels": [kernels[n].schedule for n in judged],
        "ms": layer_ms,
        "per_second": 1e3 * work / layer_ms,
        "roof_per_second": roof_rate,
        "share": 1e3 * work / layer_ms / roof_rate,
    }


def show(title: str, rows: list[Row]) -> None:
    lines = [
        [
            row["layer"],
            str(len(row["kernels"])),
            f"{row['ms']:.2f}",
            f"{row['per_second'] / 1e9:.1f}",
            f"{row['roof_per_second'] / 1e9:.1f} " + ("GFLOP/s" if row["roof"] == "fma" else "GB/s"),
            f"{row['share']:.0%}",
            f"{GOALS[row['roof']]:.0%}",
        ]
        for row in rows
    ]
    common.print_table(title, ["Layer", "Kernels", "ms", "Reached", "Roof", "Share", "Goal"], lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("layers", nargs="*", metavar="LAYER", help=f"default: {', '.join(LAYERS)}")
    parser.add_argument("--rounds", type=common.positive_integer, default=21)
    parser.add_argument("--json", type=common.output_file)
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.layers if name not in LAYERS]:
        parser.error(f"there is no layer {unknown[0]!r}. Choose from: {', '.join(LAYERS)}")
    target, host, rows = common.calibrated_target(), common.describe_host(), []
    micros = roof_micros(target)
    for name in arguments.layers or LAYERS:
        rows.append(measure(name, target, micros[LAYERS[name][0]], arguments.rounds))
        common.progress(f"{name}: {rows[-1]['share']:.0%}")
    show(f"{target.name} on {host}", rows)
    if arguments.json:
        common.write_json(arguments.json, {"device": target.name, "host": host, "rows": rows})


if __name__ == "__main__":
    main()
