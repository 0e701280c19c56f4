"""Hand-written microbenchmarks on a device: each checks its own result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.resources import files

import numpy as np

from ridgefuse.codegen.glsl.compiler import compile_glsl
from ridgefuse.codegen.glsl.shader import workgroup_grid
from ridgefuse.errors import DeviceError
from ridgefuse.ir.manifest import Binding, Buffer, Dispatch, Image, Manifest, Port, Shader, View
from ridgefuse.runtime import Device, Executable

Timer = Callable[[], Sequence[float]]


@dataclass(frozen=True)
class Micro:
    """A shader of roofs.glsl, which reads a buffer of ones and writes one result for each workgroup."""

    name: str
    defines: tuple[str, ...]
    expected: float
    work: float  # FLOPs, bytes or trips, of one workgroup
    workgroups: int = 1
    data_bytes: int = 1 << 16
    view: View = "storage"
    repeats: int = 1  # dispatches, one after another
    sweep: int = 0  # the workgroups of a dispatch before those, which reads all the data
    subgroup_size: int = 0
    features: tuple[str, ...] = ()
    tolerance: float = 0  # relative, where the precision of its arithmetic is up to the device

    @property
    def source(self) -> str:
        lines = ("#version 450", *(f"#define {each}" for each in self.defines))
        return "\n".join((*lines, shader_file("roofs.glsl").decode()))

    def grids(self, per_axis: int) -> list[tuple[int, int, int]]:
        """Of its dispatches. The first is the largest."""
        counts = [self.sweep] * bool(self.sweep) + [self.workgroups] * self.repeats
        return [workgroup_grid(count, per_axis) for count in counts]

    def check(self, results: np.ndarray) -> None:
        if (wrong := results[~(np.abs(results - self.expected) <= self.tolerance * self.expected)]).size:
            raise DeviceError(
                f"the device computed {wrong[0]} for {self.expected} in the {self.name} microbenchmark"
            )


def shader_file(name: str) -> bytes:
    return (files("ridgefuse") / "shaders" / name).read_bytes()


def load_micro(device: Device, micro: Micro) -> Executable:
    """Load and run it once. Raises DeviceError if its result is wrong."""
    grids = micro.grids(device.info.limits.workgroups_per_axis)
    results = grids[0][0] * grids[0][1]
    buffers = Buffer("constant", micro.data_bytes, f"ones{micro.data_bytes}"), Buffer("output", 4 * results)
    bindings = Binding(0, 0, micro.data_bytes, micro.view), Binding(1, 0, 4 * results, written=True)
    manifest = Manifest(
        buffers,
        (Shader(micro.name, micro.subgroup_size),),
        tuple(Dispatch(micro.name, 0, bindings, grid) for grid in grids),
        outputs=(Port("results", "float32", (results,), 1),),
    )
    spirv = tuple(compile_glsl([micro.source]))
    executable = device.load(
        Image(manifest, ("",), spirv, lambda _: np.ones(micro.data_bytes // 4, np.float32))
    )
    try:
        micro.check(executable.run({})["results"])
    except BaseException:
        executable.close()
        raise
    return executable


def timer(executable: Executable) -> Timer:
    return lambda: executable.time(None).kernel_ms


def round_robin(timers: Sequence[Timer], rounds: int) -> list[np.ndarray]:
    """Each one's milliseconds, by round and kernel. Taking turns spreads a device's slow spells evenly."""
    times = [[time_ms() for time_ms in timers] for _ in range(rounds)]
    return [np.array(own) for own in zip(*times, strict=True)]
