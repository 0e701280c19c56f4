import msgspec
import pytest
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
from ridgefuse.runtime import unmet
from ridgefuse.target.builtin import builtin_names, builtin_target
from ridgefuse.target.device import DeviceInfo, Features, Identity, Limits

MINIMUM = DeviceInfo(Identity("minimum"))
FITS = Manifest((Buffer("arena", 1 << 30),), (Shader("s"),), (), requires=Requirements((), 128, 16384, 65535))
LIVE = replace(FITS, buffers=(*FITS.buffers, Buffer("sizes", 16)), dimensions=(Dimension("n", 1, 8, 0),))


def dispatching(*bindings, workgroups=(65535, 1, 1), shader=0, **options):
    return replace(LIVE, dispatches=(Dispatch("k", shader, bindings, workgroups, **options),))


def test_the_limits_themselves_fit():
    assert (
        unmet(dispatching(*[Binding(0, 256, 128 << 20)] * 4, Binding(0, 0, 1 << 20, "rgba32f")), MINIMUM)
        == []
    )


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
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
        (replace(LIVE, steps=(Repeat(1, (), -4),)), "word outside"),
        (replace(LIVE, steps=(Repeat(-1, ()),)), "negative number of trips"),
    ],
)
def test_each_cause_is_named_once(manifest, cause):
    (reason,) = unmet(manifest, MINIMUM)
    assert cause in reason


def test_no_loop_cap_allows_any_trips():
    manifest = replace(FITS, requires=Requirements(loop_trips=1 << 40))
    assert unmet(manifest, replace(MINIMUM, limits=Limits(loop_trips=None))) == []


def test_any_listed_subgroup_size_is_accepted():
    info = replace(MINIMUM, features=Features(32, (8, 16, 32)))
    assert unmet(replace(FITS, shaders=tuple(Shader("s", size) for size in (0, 8, 16, 32))), info) == []
    assert "has subgroups of 8 or 16 or 32" in unmet(replace(FITS, shaders=(Shader("s", 64),)), info)[0]


def test_offsets_are_multiples_of_256_whatever_the_device_allows():
    (reason,) = unmet(dispatching(Binding(0, 16, 4)), replace(MINIMUM, limits=Limits(offset_alignment=16)))
    assert "multiple of 256" in reason


def test_no_target_allows_a_binding_that_the_runtime_would_refuse():
    claimed = Limits(binding_bytes=2**32 - 1).binding_bytes
    assert claimed == 2**31 - 256
    assert msgspec.convert({"binding_bytes": 2**40}, Limits).binding_bytes == claimed
    assert max(builtin_target(name).device.limits.binding_bytes for name in builtin_names()) == claimed
