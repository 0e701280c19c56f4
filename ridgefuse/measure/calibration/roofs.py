"""The microbenchmarks that find a device's roofs and its parallelism, and the reading of their times."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
from msgspec.structs import replace as changed

from ridgefuse.codegen.glsl.compiler import compile_glsl, compiler_supports
from ridgefuse.ir.manifest import Binding, Buffer, Dispatch, Image, Manifest, Port, Shader
from ridgefuse.measure.harness.micro import Micro, shader_file
from ridgefuse.runtime import Device
from ridgefuse.target.classes import matrix_classes
from ridgefuse.target.device import DeviceInfo
from ridgefuse.target.schema import Level, Machine, Roofs

Curve = tuple[tuple[float, float], ...]
# Bytes a second to the device and back, and the milliseconds of a run that moves almost nothing.
Transfers = tuple[float, float, float]
_SIZE = 64
# A smaller working set must be this much faster to count as another level of cache.
_LEVEL_STEP = 1.3
_TRANSFER_BYTES = 8 << 20
_VIEWS = {"STORAGE": "storage", "TEXELS": "rgba32f"}


def roof_benchmarks(info: DeviceInfo, lanes: int, sized: Callable[[Micro], Micro]) -> Iterator[Micro]:
    """`sized` gives a microbenchmark the workgroups that suit the device, a power of two."""
    features, limits = info.features, info.limits

    def micro(
        name: str, kind: str, expected: float, work: float, size: int, trips: int, more: str = ""
    ) -> Micro:
        defines = f"#version 450\n#define {kind}\n#define SIZE {size}\n#define TRIPS {trips}\n{more}"
        return Micro(
            name, compile_glsl([defines + shader_file("roofs.glsl").decode()])[0], expected, work * trips
        )

    def chains(name: str, kind: str, size: int, trips: int) -> Micro:
        return micro(name, kind, 1 + 16 * trips, 2 * 256 * size, size, trips)

    yield replace(micro("dispatch", "EMPTY", 1, 0, _SIZE, 1), workgroups=2, repeats=16)
    peak = sized(chains("fp32", "FP32", _SIZE, 64))
    yield peak
    if features.float16:
        yield sized(replace(chains("fp16", "FP16", _SIZE, 64), features=("float16",)))
    if features.int8_dot and compiler_supports("GL_EXT_spirv_intrinsics"):
        dots = micro("int8", "INT8", (1 + 16 * 33) % 256, 8 * 128 * _SIZE, _SIZE, 33)
        yield sized(replace(dots, features=("int8_dot",)))
    # Of each type, the shape that the device lists first, which by custom is its quickest.
    shapes = {matrix_classes(shape)[0]: shape for shape in reversed(features.matrices)}
    for name, shape in sorted(shapes.items()):
        if compiler_supports("GL_KHR_cooperative_matrix"):
            sizes = f"#define ROWS {shape.m}\n#define COLUMNS {shape.n}\n#define DEPTH {shape.k}\n"
            sizes += "#define BYTES\n" * shape.of_bytes
            # What the parts of the word that holds a float 1 give, each times itself.
            total = 1 + (128**2 + 63**2 if shape.of_bytes else 1.875**2) * shape.row_words * 64
            expected, work = total % 1021 if shape.of_bytes else total, 8 * shape.m * shape.n * shape.k
            matrix = micro(name, "MATRIX", expected, work, lanes, 64, sizes)
            needs = "cooperative_matrix", "int8_dot" if shape.of_bytes else "float16"
            yield sized(replace(matrix, subgroup_size=lanes, features=needs))
    yield sized(micro("shared", "SHARED", 4 * 64, 64 * _SIZE, _SIZE, 64))

    # One subgroup, then one unit's worth of them, then ever more workgroups.
    widest = 1 << (min(limits.invocations, 1024).bit_length() - 1)
    yield chains("one subgroup", "FP32", lanes, 16384)
    yield chains("one unit", "FP32", widest, 16384 * lanes // widest * 2)
    for power in range(0, peak.workgroups.bit_length() - 1):
        yield replace(peak, name=f"workgroups {1 << power}", workgroups=1 << power)
    yield micro("one chain", "CHAIN", 1 + 16 * 8192, 32 * _SIZE, _SIZE, 8192)
    yield replace(micro("many chains", "CHAIN", 1 + 16 * 512, 32 * _SIZE, _SIZE, 512), workgroups=512)

    for kind, view in _VIEWS.items():
        reader = replace(micro(kind, kind, 4 * 16, 64 * _SIZE, _SIZE, 16), view=view)  # type: ignore[arg-type]
        reader = sized(replace(reader, name=f"{kind} {reader.data_bytes}"))
        largest = min(
            limits.binding_bytes, 256 << 20, 16 * limits.texel_elements if kind == "TEXELS" else 1 << 40
        )
        for power in range(14, largest.bit_length()):
            if power % 2 == 0 or power > 20:
                workgroups = max(reader.workgroups, int((1 << power) // reader.work))
                yield replace(
                    reader,
                    name=f"{kind} {1 << power}",
                    data_bytes=1 << power,
                    workgroups=workgroups,
                    repeats=2,
                )


def read_roofs(
    times_ms: Mapping[Micro, np.ndarray], assumed: Machine, transfers: Transfers
) -> tuple[Roofs, Machine, dict[str, Curve]]:
    """`times_ms` are by round and dispatch. A roof is what the device can do, so its quick rounds count."""
    dispatch_ms = next(float(np.median(ms)) for micro, ms in times_ms.items() if micro.name == "dispatch")
    rates = {}
    for micro, ms in times_ms.items():
        quick_ms = float(np.quantile(ms[:, -1], 0.1))
        rates[micro.name] = 1e3 * micro.work * micro.workgroups / max(quick_ms - dispatch_ms, quick_ms / 2)

    def curve(*kinds: str) -> Curve:
        points: dict[float, float] = {}
        for name, rate in rates.items():
            kind, _, size = name.rpartition(" ")
            if kind in kinds:
                points[float(size)] = max(rate, points.get(float(size), 0))
        return tuple(sorted(points.items()))

    # Where only small texel buffers exist, their speed would pass for a cache's.
    forms = [kind for kind in _VIEWS if curve(kind)[-1][0] == curve("STORAGE")[-1][0]]
    flops: dict[str, float] = {
        name: rates[name] for name in ("fp32", "fp16", "int8", "matrix", "matrix8") if name in rates
    }
    upload, download, submit_ms = transfers
    roofs = Roofs(
        flops,
        levels(curve(*forms)),
        rates["shared"],
        upload,
        download,
        1e3 * dispatch_ms,
        1e3 * max(submit_ms - dispatch_ms, 0),
    )
    saturating = max(round(rates["one unit"] / rates["one subgroup"]), 1)
    if assumed.resident_subgroups == 1:
        # These units are threads. Two on one core share its multipliers, but not a chain's waiting.
        gain = rates["many chains"] / rates["one chain"]
    else:
        gain = rates["fp32"] / max(rates["one unit"], rates["one subgroup"])
    machine = changed(
        assumed,
        units=max(round(gain), 1),
        # Real kernels wait on memory as well, so they need more in flight than a chain of multiply-adds.
        saturating_subgroups=min(max(saturating, assumed.saturating_subgroups), assumed.resident_subgroups),
    )
    throughput = tuple((count, rate) for count, rate in curve("workgroups"))
    return roofs, machine, {"bandwidth": curve(*forms), "workgroups": throughput}


def levels(curve: Sequence[tuple[float, float]]) -> tuple[Level, ...]:
    """The plateaus of bandwidth against working-set size."""
    plateaus: list[list[tuple[float, float]]] = []
    for size, rate in reversed(curve):
        if not plateaus or rate > _LEVEL_STEP * np.median([rate for _, rate in plateaus[-1]]):
            plateaus.append([])
        plateaus[-1].append((size, rate))
    main, *caches = plateaus
    found = [
        Level(f"cache {number}", float(np.median([rate for _, rate in plateau])), int(plateau[0][0]))
        for number, plateau in enumerate(reversed(caches), 1)
    ]
    return (*found, Level("memory", float(np.median([rate for _, rate in main]))))


def transfer_images(empty: Micro) -> list[Image]:
    """Runs that do no work: one moves almost nothing, one uploads much, and one downloads much."""
    words, images = _TRANSFER_BYTES // 4, []
    for sent, received in ((4, 1), (words, 1), (4, words)):
        manifest = Manifest(
            (Buffer("input", 4 * sent), Buffer("output", 4 * received)),
            (Shader("transfer"),),
            (Dispatch("transfer", 0, (Binding(0, 0, 16), Binding(1, 0, 4, written=True)), (1, 1, 1)),),
            (Port("x", "float32", (sent,), 0),),
            (Port("y", "float32", (received,), 1),),
        )
        images.append(Image(manifest, ("",), (empty.spirv,), lambda _: np.zeros(0)))
    return images


def read_transfers(bare_ms: float, up_ms: float, down_ms: float) -> Transfers:
    """From the times of whole runs of `transfer_images`."""
    upload, download = (1e3 * _TRANSFER_BYTES / max(ms - bare_ms, ms / 10) for ms in (up_ms, down_ms))
    return upload, download, bare_ms


def time_transfers(device: Device, empty: Micro, rounds: int) -> Transfers:
    with ExitStack() as stack:
        runs = [
            (stack.enter_context(device.load(image)), np.ones(image.manifest.inputs[0].shape, np.float32))
            for image in transfer_images(empty)
        ]
        times_ms = np.zeros((rounds, len(runs)))
        for turn, place in np.ndindex(*times_ms.shape):
            executable, ones = runs[place]
            start = time.perf_counter()
            executable.run({"x": ones})
            times_ms[turn, place] = 1e3 * (time.perf_counter() - start)
    return read_transfers(*map(float, np.median(times_ms, axis=0)))
