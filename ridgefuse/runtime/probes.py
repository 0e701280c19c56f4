"""What a driver does not state or may state wrongly, found by running small shaders.

Their SPIR-V is shipped, since a bundle runs where there is no shader compiler. `scripts/probes` makes it.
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
from ridgefuse.runtime.loader import OutOfMemoryError
from ridgefuse.runtime.spirv import specialised
from ridgefuse.target.device import DeviceInfo, Features, MatrixShape

Load = Callable[[Image], Executable]

_TRIPS = 1 << 20  # 16 times the one cap that is known. It is run once for each driver.
_INVOCATIONS = 128  # the probes' workgroup: the most that every device allows
# By the types of operands and sums. No kernel uses the others, so they are left as they are listed.
_MATRIX_PROBES = {("float16", "float32"): "probe_matrix_float16", ("int8", "int32"): "probe_matrix_int8"}
_PROBES = ("probe_loop", "probe_subgroup", "probe_shuffle", *_MATRIX_PROBES.values())


def shipped(file_name: str) -> bytes:
    return (resources.files("ridgefuse") / "shaders" / file_name).read_bytes()


def probed(claimed: DeviceInfo, fingerprint: bytes, load: Load) -> DeviceInfo:
    """`claimed`, with the loop cap, the subgroups and the matrices that the device really has."""
    shaders = b"".join(shipped(f"{name}.spv") for name in _PROBES)
    key = sha256(fingerprint + repr((claimed, _TRIPS)).encode() + shaders).hexdigest()
    if stored := read_cached("probes", key):
        return msgspec.json.decode(stored, type=DeviceInfo)
    limits = replace(claimed.limits, loop_trips=loop_cap(load, shipped("probe_loop.spv")))
    features = _with_real_subgroups(load, claimed)
    sizes = features.full_subgroup_sizes
    shapes = [
        shape
        for shape in features.cooperative_matrix
        if sizes and all(multiplies(load, shape, size) for size in sizes)
    ]
    info = replace(claimed, limits=limits, features=replace(features, cooperative_matrix=tuple(shapes)))
    write_cached("probes", key, msgspec.json.encode(info))
    return info


def loop_cap(load: Load, spirv: bytes) -> int | None:
    trips = int(_run(load, spirv, np.array([_TRIPS, 0, 1], np.int32))[1])
    if not 0 < trips <= _TRIPS:
        raise DeviceError("the device did not run a test shader. Update its driver, or use another --device.")
    return None if trips == _TRIPS else trips


def _with_real_subgroups(load: Load, claimed: DeviceInfo) -> Features:
    """Where only some sizes shuffle rightly, those are the sizes."""
    features, most = claimed.features, claimed.limits.subgroups or _INVOCATIONS
    spirv = shipped("probe_shuffle.spv" if features.subgroup_shuffle else "probe_subgroup.spv")
    reports = {
        size: _run(load, spirv, np.zeros((_INVOCATIONS, 5), np.int32), size)
        for size in features.full_subgroup_sizes
        if size >= 2 and _INVOCATIONS % size == 0 and most * size >= _INVOCATIONS
    }
    full = [size for size, report in reports.items() if are_full(report[:, :4], size)]
    shuffling = [size for size in full if (reports[size][:, 4] == 1).all()]
    sizes = shuffling or full
    # Arithmetic crosses lanes as shuffles do, so it is not trusted where they are wrong.
    sound = bool(shuffling if features.subgroup_shuffle else full)
    return replace(
        features,
        subgroup_size=features.subgroup_size if features.subgroup_size in sizes else max(sizes, default=0),
        subgroup_sizes=tuple(sizes) if len(sizes) > 1 else (),
        subgroup_shuffle=bool(shuffling),
        subgroup_arithmetic=features.subgroup_arithmetic and sound,
    )


def are_full(reports: NDArray[np.int32], size: int) -> bool:
    """Whether invocations' (size, subgroups, subgroup, lane) fill every lane of every subgroup once."""
    count = len(reports) // size
    expected = [[size, count, subgroup, lane] for subgroup in range(count) for lane in range(size)]
    return bool(sorted(reports.tolist()) == expected)


def multiplies(load: Load, shape: MatrixShape, subgroup_size: int) -> bool:
    """Whether the driver compiles a product of this shape, and gets it right."""
    name = _MATRIX_PROBES.get((shape.operands, shape.accumulator))
    if name is None or shape.n % 4:  # kernels store sums four at a time
        return True
    spirv = specialised(shipped(f"{name}.spv"), {1001: shape.m, 1002: shape.n, 1003: shape.k})
    try:
        agreeing = _run(load, spirv, np.zeros(_INVOCATIONS, np.int32), subgroup_size)
    except OutOfMemoryError:  # that says nothing of the shape, and must not be remembered
        raise
    except DeviceError:
        return False
    return int(agreeing.sum()) == shape.m * shape.n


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
        return np.asarray(executable.run({"words": words})["words"])
