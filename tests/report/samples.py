"""Predictions made by hand, so that every figure in a report is known, and one from the real planner."""

import io
from functools import cache

import numpy as np
import onnx
from msgspec.structs import replace
from rich.console import Console

from models import builders
from ridgefuse.engine.predict import predict
from ridgefuse.engine.prediction import (
    Decision,
    KernelPrediction,
    LayoutDecision,
    Memory,
    NodePrediction,
    Prediction,
    TargetSummary,
    UnsupportedNode,
)
from ridgefuse.importer import import_model, read_model
from ridgefuse.measure.results import KernelMeasurement, Measurement
from ridgefuse.passes.options import Options
from ridgefuse.passes.pipeline import make_plan
from ridgefuse.report.model import Report
from ridgefuse.target.device import DeviceInfo, Identity
from ridgefuse.target.generic import software_target
from ridgefuse.target.schema import KERNELS_VERSION, Calibration, Counts
from ridgefuse.target.store import resolve_target

AWKWARD_NAMES = [
    "</script><b id=loose>",
    "[/red]",
    "*/",
    "=1+1",
    "a\x1b[31mb",
    "two\nlines",
    '"><i $x^$ {{7*7}}',
]

TARGET = software_target(DeviceInfo(Identity("test device")))
CALIBRATED = replace(
    TARGET,
    name="bench",
    calibration=Calibration(
        "2026-01-02T03:04:05", KERNELS_VERSION, False, 1.0, curves={"bandwidth": ((1e3, 9e10), (1e8, 2e10))}
    ),
)


def kernel(number, nodes, ms, shader, **changes):
    made = KernelPrediction(
        name=f"k{number}_conv",
        nodes=tuple(nodes),
        flops=int(5e7 * ms),
        bytes=1_000_000,
        intensity=50 * ms,
        bound="compute",
        dominant="fma",
        predicted_ms=ms,
        interval_ms=(ms / 2, 2 * ms),
        precision="fp32",
        level="memory",
        ridge=5.0,
        roofline_ms=ms / 2,
        predicted_roof_percent=50.0,
        dispatch_ms=0.05,
        issue_ms={"fma": ms - 0.05},
        memory_ms={"memory": 0.05},
        occupancy=1.0,
        coalescing=0.5,
        schedule="tile 4x4",
        layouts={f"t{number}": "n,c,h,w", f"t{number + 1}": "n,h,w,c"},
        inputs=(f"t{number}",),
        outputs=(f"t{number + 1}",),
        shader=shader,
        counts=Counts({"fma": 64}, 16, 64, 24, 0, ((1e6, -1),)),
    )
    return replace(made, **changes)


def decision(number, nodes, apart_ms, fused_ms, pattern, **changes):
    legal = fused_ms is not None
    made = Decision(
        id=number,
        kind="epilogue",
        nodes=tuple(nodes),
        first=tuple(nodes[:1]),
        second=tuple(nodes[1:]),
        fused=legal and fused_ms < apart_ms,
        forced=False,
        reason="by predicted time" if legal else "it needs too many bindings",
        apart_ms=apart_ms,
        fused_ms=fused_ms,
        bytes_saved=1_000_000 if legal else None,
        intensity_apart=2.0,
        intensity_fused=4.0 if legal else None,
        fragile=False,
        pattern=pattern,
    )
    return replace(made, **changes)


def prediction(kernels, decisions=(), **changes):
    """A kernel's first node is a Conv, which has all of its time, and the others are Relus."""
    nodes = [
        NodePrediction(
            name,
            "Relu" if n else "Conv",
            name.rpartition("/")[0],
            (k.name,),
            0 if n else k.predicted_ms,
            0 if n else k.flops,
            8,
        )
        for k in kernels
        for n, name in enumerate(k.nodes)
    ]
    total_ms = sum(k.predicted_ms for k in kernels)
    made = Prediction(
        model="net.onnx",
        target=TargetSummary("bench", True, None, TARGET.roofs),
        options={"fusion": "auto", "layout": "auto", "precision": "fp32", "fuse": (), "split": ()},
        predicted_ms=total_ms,
        interval_ms=(total_ms / 2, 2 * total_ms),
        transfer_ms=0.25,
        memory=Memory(3_000_000, 1_000_000, 900_000, 1_000, 4_001_000),
        kernels=tuple(kernels),
        nodes=tuple(nodes),
        unsupported=(),
        decisions=tuple(decisions),
        layouts=(),
    )
    return replace(made, **changes)


def blocks(count=6):
    """Repeats of a 3 ms layer and a 1 ms layer."""
    kernels, decisions = [], []
    for n in range(count):
        wide, narrow = ([f"block/{n}/{part}/conv", f"block/{n}/{part}/relu"] for part in ("wide", "narrow"))
        kernels += [kernel(2 * n, narrow, 1.0, 0), kernel(2 * n + 1, wide, 3.0, 1)]
        decisions += [
            decision(3 * n, narrow, 1.1, 1.0, 0, fragile=True),
            decision(3 * n + 1, wide, 4.0, 3.0, 1),
            decision(3 * n + 2, [narrow[1], wide[0]], 4.0, None, 2),
        ]
    layouts = (LayoutDecision("t1", kernels[0].nodes, "n,h,w,c", {"n,h,w,c": 4.0, "n,c,h,w": None}, True),)
    return prediction(kernels, decisions, layouts=layouts)


def measurement(predicted, slower=1.25, drift=1.0, **changes):
    kernels = tuple(
        KernelMeasurement(k.predicted_ms * slower, k.predicted_ms * 2, 0.03, 40, 2) for k in predicted.kernels
    )
    total_ms = sum(k.measured_ms for k in kernels)
    made = Measurement(
        "test device", kernels, total_ms, total_ms + 2, 0.04, total_ms + 1, drift, 15, "timestamps", ()
    )
    return replace(made, **changes)


def awkward(name):
    """A report in which all that a user can name is called `name`."""
    only = kernel(0, [name, f"{name}/x"], 1.0, 0, inputs=(name,), layouts={name: "n,c"})
    made = prediction(
        [only],
        [decision(0, only.nodes, 2.0, 1.0, 0), decision(1, only.nodes, 2.0, None, 1, reason=name)],
        model=name,
        target=TargetSummary(name, False, None, TARGET.roofs),
        unsupported=(UnsupportedNode(name, name, name),),
        layouts=(LayoutDecision(name, (name,), "n,c", {"n,c": 1.0}, False),),
    )
    made = replace(made, nodes=tuple(replace(node, module=name) for node in made.nodes))
    return Report(
        made, measurement(made, device=name, warnings=(name,)), glsl=(f"// {name}\nvoid main() {{}}",)
    )


@cache
def planned():
    imported = import_model(read_model(builders.encoder(8, 16, layers=1, heads=2, batch=1)))
    return predict(make_plan(imported.graph, TARGET, Options()), imported, "encoder")


def parsed(text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}')
    for node in model.graph.node:
        node.name = node.output[0]
    for name, shape in weights.items():
        values = np.random.default_rng(len(model.graph.initializer)).normal(0, 0.05, shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    return model


def two_convolutions():
    """Winograd's way is the quicker for both."""
    text = """g (float[1,128,16,16] x) => (float[1,128,16,16] y) {
        first = Conv<pads=[1,1,1,1]>(x, v)  relu = Relu(first)  y = Conv<pads=[1,1,1,1]>(relu, w) }"""
    return parsed(text, v=(128, 128, 3, 3), w=(128, 128, 3, 3))


def two_heads():
    text = """g (float[n,64] x, float scale) => (float[n,4096] wide, float[n,8] narrow) {
        scaled = Mul(x, scale)  wide = MatMul(scaled, v)  inner = MatMul(x, w)  narrow = Relu(inner) }"""
    return parsed(text, v=(64, 4096), w=(64, 8))


@cache
def convolutions():
    imported = import_model(read_model(two_convolutions()))
    return predict(make_plan(imported.graph, resolve_target("t4"), Options()), imported, "convolutions")


def printed(function, *arguments, **options):
    console = Console(file=io.StringIO(), width=80, color_system=None)
    function(*arguments, console, **options)
    return console.file.getvalue()
