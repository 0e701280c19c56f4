"""Hand-written microbenchmarks on a device: each checks its own result and sizes itself to the device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from importlib.resources import files

import numpy as np

from ridgefuse.codegen.glsl.shader import workgroup_grid
from ridgefuse.errors import DeviceError
from ridgefuse.ir.manifest import Binding, Buffer, Dispatch, Image, Manifest, Port, Shader, View
from ridgefuse.runtime import Device, Executable

Timer = Callable[[], Sequence[float]]
MOST_WORKGROUPS = 1 << 18
# Work this long dwarfs a dispatch's own cost on any device.
LONG_ENOUGH_MS = 3.0


@dataclass(frozen=True)
class Micro:
    """A shader that reads a buffer of ones and writes one result for each workgroup."""

    name: str
    spirv: bytes
    expected: float
    work: float  # FLOPs or bytes, of one workgroup
    workgroups: int = 1
    data_bytes: int = 1 << 16
    view: View = "storage"
    repeats: int = 1  # dispatches, one after another
    subgroup_size: int = 0
    features: tuple[str, ...] = ()

    def check(self, results: np.ndarray) -> None:
        if (wrong := results[results != self.expected]).size:
            raise DeviceError(
                f"the device computed {wrong[0]} for {self.expected} in the {self.name} microbenchmark"
            )


def shader_file(name: str) -> bytes:
    return (files("ridgefuse") / "shaders" / name).read_bytes()


def load_micro(device: Device, micro: Micro) -> Executable:
    """Load and run it once, which also warms it up. Raises DeviceError if its result is wrong."""
    grid = workgroup_grid(micro.workgroups, device.info.limits.workgroups_per_axis)
    results = grid[0] * grid[1]
    buffers = Buffer("constant", micro.data_bytes, f"ones{micro.data_bytes}"), Buffer("output", 4 * results)
    bindings = Binding(0, 0, micro.data_bytes, micro.view), Binding(1, 0, 4 * results, written=True)
    manifest = Manifest(
        buffers,
        (Shader(micro.name, micro.subgroup_size),),
        (Dispatch(micro.name, 0, bindings, grid),) * micro.repeats,
        outputs=(Port("results", "float32", (results,), 1),),
    )
    ones = Image(manifest, ("",), (micro.spirv,), lambda _: np.ones(micro.data_bytes // 4, np.float32))
    executable = device.load(ones)
    try:
        micro.check(executable.run({})["results"])
    except BaseException:
        executable.close()
        raise
    return executable


def sized(device: Device, micro: Micro) -> Micro:
    """With as many workgroups, a power of two, as it takes to run for long enough."""
    while True:
        with load_micro(device, micro) as executable:
            ms = min(executable.time(None).kernel_ms[-1] for _ in range(3))
        if ms >= LONG_ENOUGH_MS / 1.5 or micro.workgroups >= MOST_WORKGROUPS:
            return micro
        growth = 1 << min(max(round(np.log2(LONG_ENOUGH_MS / max(ms, 1e-4))), 1), 4)
        micro = replace(micro, workgroups=min(micro.workgroups * growth, MOST_WORKGROUPS))


def timer(executable: Executable) -> Timer:
    return lambda: executable.time(None).kernel_ms


def round_robin(timers: Sequence[Timer], rounds: int) -> list[np.ndarray]:
    """Each one's milliseconds, by round and kernel. Taking turns spreads a device's slow spells evenly."""
    times = [[time_ms() for time_ms in timers] for _ in range(rounds)]
    return [np.array(own) for own in zip(*times, strict=True)]
