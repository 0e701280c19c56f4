"""Whether a manifest can run on a device. It needs no Vulkan."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from ridgefuse.ir.manifest import (
    MOST_PIECES,
    OFFSET_ALIGNMENT,
    Dispatch,
    If,
    Manifest,
    Port,
    Repeat,
    Run,
    While,
)
from ridgefuse.ir.types import INT_MAX, PORT_TYPES
from ridgefuse.runtime.steps import nested
from ridgefuse.target.device import DeviceInfo

TEXEL_BYTES = {"r32f": 4, "r32i": 4, "rgba32f": 16, "rgba32i": 16}
_ADDRESSES = 16  # they fill the 128 bytes of push constants that every device has
_UNIFORM_BINDINGS, _UNIFORM_BYTES = 12, 1 << 14  # what every device has


def unmet(manifest: Manifest, info: DeviceInfo) -> list[str]:
    """Why the manifest cannot run there: one sentence for each kind of cause, or none."""
    if flaws := list(_flaws(manifest)):
        return flaws
    reasons = [
        f"it needs the feature {name}, which the device lacks"
        for name in _features(manifest)
        if not getattr(info.features, name, False)
    ]
    reasons += [
        f"it needs {shape.m}x{shape.n}x{shape.k} cooperative matrices, which the device lacks"
        for shape in manifest.requires.matrices
        if shape not in info.features.cooperative_matrix
    ]
    offered = info.features.full_subgroup_sizes
    for size in sorted({shader.subgroup_size for shader in manifest.shaders} - {0, *offered}):
        has = (
            f"has subgroups of {' or '.join(map(str, offered))}" if offered else "has no dependable subgroups"
        )
        reasons.append(f"it needs subgroups of {size}, and the device {has}")

    worst: dict[str, tuple[int, str]] = {}
    for who, what, needed, allowed in _demands(manifest, info):
        if needed > max(allowed, worst.get(what, (0, ""))[0]):
            worst[what] = needed, f"{who} needs {needed:,} {what}, and the device allows {allowed:,}"
    return reasons + [reason for _, reason in worst.values()]


def _features(manifest: Manifest) -> list[str]:
    addressed = any(binding.view == "address" for each in manifest.dispatches for binding in each.bindings)
    return sorted({*manifest.requires.features, *(["device_address"] if addressed else [])})


def _demands(manifest: Manifest, info: DeviceInfo) -> Iterator[tuple[str, str, int, int]]:
    """Who needs how much of what, and how much the device allows."""
    limits, requires = info.limits, manifest.requires
    yield "a kernel", "invocations in a workgroup", requires.invocations, limits.invocations
    yield "a kernel", "bytes of shared memory", requires.shared_bytes, limits.shared_bytes
    if limits.loop_trips is not None:
        yield "a kernel", "loop trips", requires.loop_trips, limits.loop_trips
    for number, buffer in enumerate(manifest.buffers):
        yield f"buffer {number}", "bytes in one allocation", buffer.bytes, limits.allocation_bytes
    for dispatch in manifest.dispatches:
        who, views = f"kernel {dispatch.name!r}", [binding.view for binding in dispatch.bindings]
        yield who, "workgroups on one axis", max(dispatch.workgroups), limits.workgroups_per_axis
        yield who, "storage bindings", views.count("storage"), limits.storage_bindings
        yield who, "texel bindings", sum(view in TEXEL_BYTES for view in views), limits.texel_bindings
        yield who, "device addresses", views.count("address"), _ADDRESSES
        yield who, "uniform bindings", views.count("uniform"), _UNIFORM_BINDINGS
        for binding in dispatch.bindings:
            if binding.view == "storage":
                yield who, "bytes in one binding", binding.bytes, limits.binding_bytes
            elif binding.view == "uniform":
                yield who, "bytes in one uniform binding", binding.bytes, _UNIFORM_BYTES
            elif binding.view in TEXEL_BYTES:
                texels = binding.bytes // TEXEL_BYTES[binding.view]
                yield who, "texels in one binding", texels, limits.texel_elements


def _flaws(manifest: Manifest) -> Iterator[str]:
    """What no device could run safely. A manifest may come from a file."""
    for number, buffer in enumerate(manifest.buffers):
        if buffer.bytes <= 0 or buffer.bytes % 4:
            yield f"buffer {number} has {buffer.bytes} bytes, which is no positive number of words"
    sizes = [buffer.bytes for buffer in manifest.buffers if buffer.role == "sizes"]
    if len(sizes) > 1:
        yield "it has more than one sizes buffer"
    words = range(0, sum(sizes[:1]), 4)
    keys = [buffer.key for buffer in manifest.buffers if buffer.role == "state" and buffer.key]
    if len(set(keys)) < len(keys):
        yield "two of its state buffers have one key"
    dimensions = {dimension.offset: dimension for dimension in manifest.dimensions}
    for each in manifest.dimensions:
        if each.offset not in words or dimensions[each.offset] is not each:
            yield f"dimension {each.name!r} has no word of its own in the sizes buffer"
        if not 0 <= each.least <= each.most <= INT_MAX:
            yield f"dimension {each.name!r} has no range"
    for port in (*manifest.inputs, *manifest.outputs):
        yield from _port_flaws(manifest, port, words)
    for port in manifest.inputs:
        for room, offset in zip(port.shape, port.live, strict=False):
            if offset in words and (offset not in dimensions or dimensions[offset].most > room):
                yield f"input {port.name!r} has a live axis with no dimension that fits it"
    for dispatch in manifest.dispatches:
        yield from _dispatch_flaws(manifest, dispatch)
        if (at := dispatch.indirect) is not None and (at not in words or at + 8 not in words):
            yield f"kernel {dispatch.name!r} has its counts of workgroups outside the sizes buffer"
    yield from _step_flaws(manifest, words)


def _port_flaws(manifest: Manifest, port: Port, words: range) -> Iterator[str]:
    if not {port.dtype, port.element}.issubset(PORT_TYPES):
        yield f"tensor {port.name!r} has an unknown type"
        return
    size_bytes = np.dtype(port.element).itemsize * math.prod(port.shape)
    if min(port.shape, default=0) < 0 or not _inside(manifest, port.buffer, 0, size_bytes):
        yield f"tensor {port.name!r} does not fit its buffer"
    if len(port.live) not in (0, len(port.shape)) or any(
        at not in words for at in port.live if at is not None
    ):
        yield f"tensor {port.name!r} has extents outside the sizes buffer"


def _step_flaws(manifest: Manifest, words: range) -> Iterator[str]:
    for step in nested(manifest.steps):
        match step:
            case Run(first, count) if not 0 <= first <= first + count <= len(manifest.dispatches):
                yield "a step runs kernels that there are not"
            case If(at) | While(at) | Repeat(live=int(at)) if at not in words:
                yield "a step reads a word outside the sizes buffer"
            case Repeat(trips) | While(most_trips=trips) if trips < 0:
                yield "a loop has a negative number of trips"


def _dispatch_flaws(manifest: Manifest, dispatch: Dispatch) -> Iterator[str]:
    if not 0 <= dispatch.shader < len(manifest.shaders):
        yield f"kernel {dispatch.name!r} has no shader"
    if min(dispatch.workgroups) < 0:
        yield f"kernel {dispatch.name!r} has a negative number of workgroups"
    if not 1 <= dispatch.pieces <= MOST_PIECES:
        yield f"kernel {dispatch.name!r} is not in 1 to {MOST_PIECES} pieces"
    if dispatch.indirect is not None and dispatch.pieces > 1:
        yield f"kernel {dispatch.name!r} is indirect, and in pieces"
    for binding in dispatch.bindings:
        if binding.bytes < TEXEL_BYTES.get(binding.view, 4):
            yield f"kernel {dispatch.name!r} has a binding with no whole element"
        elif not _inside(manifest, binding.buffer, binding.offset, binding.bytes):
            yield f"kernel {dispatch.name!r} has a binding outside buffer {binding.buffer}"
        elif binding.offset % OFFSET_ALIGNMENT:
            yield f"kernel {dispatch.name!r} has a binding whose offset is no multiple of {OFFSET_ALIGNMENT}"


def _inside(manifest: Manifest, buffer: int, offset: int, size_bytes: int) -> bool:
    return 0 <= buffer < len(manifest.buffers) and 0 <= offset <= manifest.buffers[buffer].bytes - size_bytes
