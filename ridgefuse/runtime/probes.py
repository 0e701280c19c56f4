"""Facts that a driver does not state, found by running two small shaders.

Their SPIR-V is shipped, since a bundle runs where there is no shader compiler. After editing one:

    glslc --target-env=vulkan1.1 -fshader-stage=compute probe_loop.glsl -o probe_loop.spv
"""

from __future__ import annotations

from collections.abc import Callable
from hashlib import sha256
from importlib import resources

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from ridgefuse.errors import DeviceError
from ridgefuse.files import read_cached, write_cached
from ridgefuse.ir.manifest import Binding, Buffer, Dispatch, Image, Manifest, Port, Shader
from ridgefuse.runtime.executable import Executable
from ridgefuse.target.device import DeviceInfo

Load = Callable[[Image], Executable]

_TRIPS = 1 << 20  # 16 times the one cap that is known, and milliseconds on the slowest GPU
_INVOCATIONS = 128  # probe_subgroup's workgroup: the most that every device allows


def shipped(file_name: str) -> bytes:
    return (resources.files("ridgefuse") / "shaders" / file_name).read_bytes()


def probed(claimed: DeviceInfo, fingerprint: bytes, load: Load) -> DeviceInfo:
    """`claimed`, with the loop cap and the subgroups that the device really has."""
    loop, subgroup = shipped("probe_loop.spv"), shipped("probe_subgroup.spv")
    size = claimed.features.subgroup_size
    key = sha256(fingerprint + repr((size, _TRIPS)).encode() + loop + subgroup).hexdigest()
    if stored := read_cached("probes", key):
        trips, full = msgspec.json.decode(stored, type=tuple[int | None, bool])
    else:
        trips, full = loop_cap(load, loop), has_full_subgroups(load, subgroup, size)
        write_cached("probes", key, msgspec.json.encode((trips, full)))
    features = claimed.features
    if not full:
        features = replace(
            features,
            subgroup_size=0,
            subgroup_shuffle=False,
            subgroup_arithmetic=False,
            cooperative_matrix=(),
        )
    return replace(claimed, limits=replace(claimed.limits, loop_trips=trips), features=features)


def loop_cap(load: Load, spirv: bytes) -> int | None:
    trips = int(_run(load, spirv, np.array([_TRIPS, 0, 1], np.int32))[1])
    if not 0 < trips <= _TRIPS:
        raise DeviceError("the device did not run a test shader. Update its driver, or use another --device.")
    return None if trips == _TRIPS else trips


def has_full_subgroups(load: Load, spirv: bytes, size: int) -> bool:
    if size < 2 or _INVOCATIONS % size:
        return False
    return are_full(_run(load, spirv, np.zeros((_INVOCATIONS, 4), np.int32), size), size)


def are_full(reports: NDArray[np.int32], size: int) -> bool:
    """Whether invocations' (size, subgroups, subgroup, lane) fill every lane of every subgroup once."""
    count = len(reports) // size
    expected = [[size, count, subgroup, lane] for subgroup in range(count) for lane in range(size)]
    return bool(sorted(reports.tolist()) == expected)


def _run(load: Load, spirv: bytes, words: NDArray[np.int32], subgroup_size: int = 0) -> NDArray[np.int32]:
    """Run one workgroup that changes `words` in place."""
    ports = (Port("words", "int32", words.shape, 0),)
    manifest = Manifest(
        buffers=(Buffer("input", words.nbytes),),
        shaders=(Shader("probe", subgroup_size),),
        dispatches=(Dispatch("probe", 0, (Binding(0, 0, words.nbytes, written=True),), (1, 1, 1)),),
        inputs=ports,
        outputs=ports,
    )
    with load(Image(manifest, ("",), (spirv,), lambda _: words)) as executable:
        return executable.run({"words": words})["words"]
