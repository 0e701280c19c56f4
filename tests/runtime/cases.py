"""What Python and the runner each decide for themselves, and must decide alike."""

from msgspec.structs import replace

from ridgefuse.ir.manifest import (
    Binding,
    Buffer,
    Dimension,
    Dispatch,
    If,
    Manifest,
    Port,
    Repeat,
    Requirements,
    Run,
    Shader,
    While,
)
from ridgefuse.runtime.readings import IDLE_STAMPS, Reading, Readings
from ridgefuse.target.device import DeviceInfo, Features, Identity, Limits

MINIMUM = DeviceInfo(Identity("minimum"))
FITS = Manifest((Buffer("arena", 1 << 30),), (Shader("s"),), (), requires=Requirements((), 128, 16384, 65535))
LIVE = replace(FITS, buffers=(*FITS.buffers, Buffer("sizes", 16)), dimensions=(Dimension("n", 1, 8, 0),))


def dispatching(*bindings, workgroups=(65535, 1, 1), shader=0, **options):
    return replace(LIVE, dispatches=(Dispatch("k", shader, bindings, workgroups, **options),))


# Manifests that the least device refuses, and why.
_REFUSED = [
    (replace(FITS, requires=Requirements(("int64",))), "int64"),
    (replace(FITS, requires=Requirements(("from_the_future",))), "from_the_future"),
    (replace(FITS, requires=Requirements(invocations=129)), "129 invocations"),
    (replace(FITS, requires=Requirements(shared_bytes=16388)), "shared memory"),
    (replace(FITS, requires=Requirements(loop_trips=65536)), "loop trips"),
    (replace(FITS, shaders=(Shader("s", 32),)), "subgroups of 32"),
    (replace(FITS, buffers=(Buffer("arena", 1 << 31),) * 2), "one allocation"),
    (replace(FITS, buffers=(Buffer("arena", 0),)), "no positive number"),
    (replace(FITS, inputs=(Port("x", "float32", (1 << 29,), 0),)), "'x' does not fit"),
    (dispatching(workgroups=(1, 65536, 1)), "workgroups"),
    (dispatching(shader=1), "no shader"),
    (dispatching(pieces=0), "pieces"),
    (dispatching(*[Binding(0, 0, 4)] * 5), "5 storage bindings"),
    (dispatching(*[Binding(0, 0, 4, "r32f")] * 17), "17 texel bindings"),
    (dispatching(Binding(0, 0, 129 << 20)), "bytes in one binding"),
    (dispatching(Binding(0, 0, 1 << 20, "r32i")), "texels"),
    (dispatching(Binding(0, 0, 4, "address")), "device_address"),
    (dispatching(Binding(0, 16, 4)), "multiple of 256"),
    (dispatching(Binding(0, 1 << 30, 4)), "outside buffer 0"),
    (dispatching(Binding(2, 0, 4)), "outside buffer 2"),
    (dispatching(Binding(0, 0, 12, "rgba32f")), "no whole element"),
    (dispatching(Binding(0, 0, 16388, "uniform")), "one uniform binding"),
    (dispatching(indirect=8), "counts of workgroups outside"),
    (dispatching(indirect=4, pieces=2), "indirect, and in pieces"),
    (replace(LIVE, buffers=(Buffer("sizes", 16),) * 2), "more than one"),
    (replace(FITS, buffers=(Buffer("state", 16, "k"),) * 2), "one key"),
    (replace(LIVE, dimensions=(Dimension("n", 1, 8, 2),)), "no word of its own"),
    (replace(LIVE, dimensions=(Dimension("n", 9, 8, 0),)), "no range"),
    (replace(LIVE, inputs=(Port("x", "float32", (7,), 0, (0,)),)), "no dimension that fits"),
    (replace(LIVE, inputs=(Port("x", "float32", (8,), 0, (4,)),)), "no dimension that fits"),
    (replace(LIVE, outputs=(Port("y", "float32", (8,), 0, (16,)),)), "extents outside"),
    (replace(LIVE, outputs=(Port("y", "float32", (8,), 0, (0, 0)),)), "extents outside"),
    (replace(LIVE, outputs=(Port("y", "float32", (8,), 0, stored="O"),)), "unknown type"),
    (replace(LIVE, outputs=(Port("y", "int64", (3,), 1, stored="int64"),)), "'y' does not fit"),
    (replace(LIVE, steps=(If(0, (), (Run(0, 1),)),)), "kernels that there are not"),
    (replace(LIVE, steps=(Repeat(1, (While(16, (), 1, ""),)),)), "word outside"),
    (replace(LIVE, steps=(Repeat(1, (), 18),)), "word outside"),
]
_FINE_OFFSETS = replace(MINIMUM, limits=Limits(offset_alignment=16))
_THREE_SIZES = replace(MINIMUM, features=Features(32, (8, 16, 32)))
# A manifest, a device, and a part of the reason for which it is refused there, or None.
LIMIT_CASES = [
    *((manifest, MINIMUM, cause) for manifest, cause in _REFUSED),
    (dispatching(*[Binding(0, 256, 128 << 20)] * 4, Binding(0, 0, 1 << 20, "rgba32f")), MINIMUM, None),
    (
        replace(FITS, requires=Requirements(loop_trips=1 << 40)),
        replace(MINIMUM, limits=Limits(loop_trips=None)),
        None,
    ),
    (replace(FITS, shaders=tuple(Shader("s", size) for size in (0, 8, 16, 32))), _THREE_SIZES, None),
    (replace(FITS, shaders=(Shader("s", 64),)), _THREE_SIZES, "has subgroups of 8 or 16 or 32"),
    (dispatching(Binding(0, 16, 4)), _FINE_OFFSETS, "multiple of 256"),
    (dispatching(Binding(0, 256, 4)), _FINE_OFFSETS, None),
]


def stamped(*submissions, idle=(0,) * IDLE_STAMPS, first=0, bits=64):
    """Each submission is its wall time, and a dispatch and its time for each piece. A tick is 1 us."""
    readings = []
    for wall_ms, *pieces in submissions:
        stamps = [first]
        for ms in (*(ms for _, ms in pieces), *idle):
            stamps.append((stamps[-1] + round(1000 * ms)) % (1 << bits))
        readings.append(Reading(wall_ms, [number for number, _ in pieces], stamps))
    return Readings(readings, bits, 1000.0)


_SLOW_HOST = stamped((10, (0, 0.1), (1, 0.1)))
# Readings, whether the clock was confirmed before, whether they are believed, and whether it is afterwards.
CLOCK_CASES = [
    (stamped((10, (0, 4), (1, 5))), False, True, True),
    (stamped((10, (0, 3), (1, 3))), False, True, False),
    (stamped((0.2, (0, 0.004), (1, 0.003))), False, True, False),
    (stamped((10, (0, 40), (1, 50))), False, False, False),
    (stamped((10, (0, 9), (1, -1))), True, False, True),
    (_SLOW_HOST, False, False, False),
    (_SLOW_HOST, True, True, True),
    (stamped(*[(3, (0, 0.1))] * 4), False, True, False),  # long in all, but only by its many waits
    (stamped(*[(0.01, (0, 0.015))] * 4), False, True, False),
    (stamped((10, (0, 9), (1, 0), (2, 0))), False, False, False),
    (stamped((0.2, (0, 0))), False, False, False),
    (stamped((1, (3, 0.5))), False, True, False),  # those that did not run are no zeros
    (stamped(), False, True, False),
]
# Readings, and the dispatches' times.
TIME_CASES = [
    (stamped((9, (0, 2), (1, 3)), first=2**36 - 1, bits=36), (2, 3)),
    (stamped((9, (0, 2), (1, 3)), first=2**64 - 2500), (2, 3)),
    (Readings([Reading(9, [0], [2**36 - 1, *[2**50 + 1] * 6])], 36, 1e6), (2,)),
    (
        stamped((30, (0, 10), (1, 3), (1, 3), (1, 4), (2, 4), (3, 1)), idle=(2, 1, 9, 2, 3)),
        (8, 4, 2, 0.25, 0),
    ),
    (stamped((9, (0, 5)), (9, (0, 6), (1, 3)), idle=(1,) * 5), (9, 2)),
    (Readings([Reading(3, [0]), Reading(1, [2]), Reading(4, [0])], empty_ms=2), (3, 0, 0.05)),
]
