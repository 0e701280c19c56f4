"""The microbenchmarks that find a device's roofs, latencies and parallelism, and their sizes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from ridgefuse.ir.manifest import View
from ridgefuse.ir.types import Array
from ridgefuse.measure.harness.micro import Micro
from ridgefuse.target.classes import matrix_classes
from ridgefuse.target.schema import Target

SIZE = 64
VIEWS: dict[str, View] = {"STORAGE": "storage", "TEXELS": "rgba32f"}
# As in roofs.glsl: the multiply-adds of an invocation's trip, at the peak and between two loads.
PEAK_TRIP, STAGED_TRIP = 256, 128
# Work this long dwarfs a dispatch's own cost and a timestamp's tick on any device.
LONG_ENOUGH_MS = 3.0
_MOST_WORKGROUPS, _MOST_GROWTH = 1 << 18, 32
_COUNTING_REPEATS = 8
_MOST_BYTES = 256 << 20
# A few milliseconds at a microsecond each. Chains of millions have lost devices.
_LINKS = 4096
_SWEPT_BYTES = 16 << 10  # by a workgroup
# Vulkan leaves the precision of a matrix product's sums to the device.
_MATRIX_TOLERANCE = 0.01


def micro_of(name: str, kind: str, expected: float, work: float, size: int, trips: int, *more: str) -> Micro:
    """`work` is that of one trip."""
    return Micro(name, (kind, f"SIZE {size}", f"TRIPS {trips}", *more), expected, work * trips)


def _chains(name: str, kind: str, size: int, trips: int, *more: str) -> Micro:
    return micro_of(name, kind, 1 + 16 * trips, 2 * PEAK_TRIP * size, size, trips, *more)


def roof_benchmarks(target: Target, sized: Callable[[Micro], Micro]) -> Iterator[Micro]:
    """`sized` gives a microbenchmark the workgroups that suit the device, a power of two."""
    limits, lanes = target.device.limits, target.machine.lanes
    yield replace(micro_of("dispatch", "EMPTY", 1, 0, SIZE, 1), workgroups=2, repeats=16)
    yield (peak := sized(_chains("fp32", "FP32", SIZE, 64)))
    yield from map(sized, _optional(target))
    yield sized(micro_of("shared", "SHARED", 4 * 64, 64 * SIZE, SIZE, 64))

    # One subgroup, then one unit's worth of them, then ever more workgroups.
    widest = 1 << (min(limits.invocations, 1024).bit_length() - 1)
    yield _chains("one subgroup", "FP32", lanes, 16384)
    # A GPU's units are counted by a ratio of two times, which must be good to a part in a hundred.
    repeats = _COUNTING_REPEATS if target.has_latency else 1
    yield replace(_chains("one unit", "FP32", widest, 16384 * lanes // widest * 2), repeats=repeats)
    for power in range(0, peak.workgroups.bit_length() - 1):
        yield replace(peak, name=f"workgroups {1 << power}", workgroups=1 << power)
    yield micro_of("one chain", "CHAIN", 1 + 16 * 8192, 32 * SIZE, SIZE, 8192)
    yield replace(micro_of("many chains", "CHAIN", 1 + 16 * 512, 32 * SIZE, SIZE, 512), workgroups=512)

    largest = min(limits.binding_bytes, _MOST_BYTES)
    for kind, view in VIEWS.items():
        reader = replace(micro_of(kind, kind, 4 * 16, 64 * SIZE, SIZE, 16), view=view, repeats=2)
        reader = sized(replace(reader, name=f"{kind} {reader.data_bytes}"))
        for size in _working_sets(min(largest, 16 * limits.texel_elements) if kind == "TEXELS" else largest):
            workgroups = max(reader.workgroups, int(size // reader.work))
            yield replace(reader, name=f"{kind} {size}", data_bytes=size, workgroups=workgroups)

    if target.has_latency:
        yield replace(peak, name="all units", repeats=repeats)
        yield sized(_chains("barriers", "FP32", min(widest, 256), 16, "BARRIERS"))
        yield from _chases(_working_sets(largest))


def _working_sets(largest: int) -> list[int]:
    return [1 << power for power in range(14, largest.bit_length()) if power % 2 == 0 or power > 20]


def _optional(target: Target) -> Iterator[Micro]:
    """The arithmetic that only some devices have, each named as its roof."""
    features = target.device.features
    if features.float16:
        yield replace(_chains("fp16", "FP16", SIZE, 64), features=("float16",))
    if features.int8_dot:
        dots = micro_of("int8", "INT8", (1 + 16 * 33) % 256, 8 * 128 * SIZE, SIZE, 33)
        yield replace(dots, features=("int8_dot",))
    # Of each type, the shape that the device lists first, which by custom is its quickest.
    shapes = {matrix_classes(shape)[0]: shape for shape in reversed(features.matrices)}
    for name, shape in sorted(shapes.items()):
        sizes = f"ROWS {shape.m}", f"COLUMNS {shape.n}", f"DEPTH {shape.k}", *["BYTES"] * shape.of_bytes
        # What the parts of the word that holds a float 1 give, each times itself.
        total = 1 + (128**2 + 63**2 if shape.of_bytes else 1.875**2) * shape.row_words * 64
        expected, work = total % 1021 if shape.of_bytes else total, 8 * shape.m * shape.n * shape.k
        yield replace(
            micro_of(name, "MATRIX", expected, work, features.subgroup_size, 64, *sizes),
            subgroup_size=features.subgroup_size,
            features=("cooperative_matrix", "int8_dot" if shape.of_bytes else "float16"),
            tolerance=0 if shape.of_bytes else _MATRIX_TOLERANCE,
        )


def _chases(sizes: list[int]) -> Iterator[Micro]:
    """Dependent loads by working set; then through shared memory, with and without fetching ahead."""

    def chase(name: str, size: int, *more: str) -> Micro:
        micro = micro_of(name, "CHASE", _LINKS, 1, SIZE, _LINKS, *more)
        return replace(micro, data_bytes=size, sweep=max(size // _SWEPT_BYTES, 2))

    for size in sizes:
        yield chase(f"chase {size}", size)
    # Their difference is small, and each repeat needs a sweep of its own.
    for repeat in range(_COUNTING_REPEATS):
        yield chase(f"in turn {repeat}", sizes[-1], "STAGED")
        yield chase(f"ahead {repeat}", sizes[-1], "STAGED", "AHEAD")


class Sizes:
    """The workgroups of those microbenchmarks that fill the device: guessed, then scaled by their times."""

    def __init__(self, assumed: Target, share: float = 1) -> None:
        """A first guess is for that `share` of the time, at the assumed peak. Their workgroups are alike."""
        flops = share * LONG_ENOUGH_MS / 1e3 * assumed.roofs.flops_per_second["fp32"]
        self._guess = _power_of_two(flops / _chains("", "FP32", SIZE, 64).work)
        self._workgroups: dict[str, int] = {}

    def benchmarks(self, target: Target) -> list[Micro]:
        def sized(micro: Micro) -> Micro:
            return replace(micro, workgroups=self._workgroups.setdefault(micro.name, self._guess))

        return list(roof_benchmarks(target, sized))

    def scalable(self, target: Target) -> list[Micro]:
        return [micro for micro in self.benchmarks(target) if micro.name in self._workgroups]

    def adjust(self, times_ms: Mapping[Micro, Array]) -> bool:
        """Whether any size changed."""
        before = dict(self._workgroups)
        for micro, ms in times_ms.items():
            growth = LONG_ENOUGH_MS / max(float(ms[:, -1].min()), 1e-4)
            if micro.name in before:
                fitting = 1 if 0.5 < growth < 1.7 else min(growth, _MOST_GROWTH)
                self._workgroups[micro.name] = _power_of_two(micro.workgroups * fitting)
        return self._workgroups != before


def _power_of_two(workgroups: float) -> int:
    return min(1 << max(round(math.log2(workgroups)), 0), _MOST_WORKGROUPS)
