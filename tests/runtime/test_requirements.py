import pytest
from msgspec.structs import replace

from ridgefuse.ir.manifest import Binding, Buffer, Dispatch, Manifest, Port, Requirements, Shader
from ridgefuse.runtime import unmet
from ridgefuse.target.device import DeviceInfo, Identity, Limits

MINIMUM = DeviceInfo(Identity("minimum"))
FITS = Manifest((Buffer("arena", 1 << 30),), (Shader("s"),), (), requires=Requirements((), 128, 16384, 65535))


def dispatching(*bindings, workgroups=(65535, 1, 1), shader=0):
    return replace(FITS, dispatches=(Dispatch("k", shader, bindings, workgroups),))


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
        (dispatching(*[Binding(0, 0, 4)] * 5), "5 storage bindings"),
        (dispatching(*[Binding(0, 0, 4, "r32f")] * 17), "17 texel bindings"),
        (dispatching(Binding(0, 0, 129 << 20)), "bytes in one binding"),
        (dispatching(Binding(0, 0, 1 << 20, "r32i")), "texels"),
        (dispatching(Binding(0, 0, 4, "address")), "device_address"),
        (dispatching(Binding(0, 16, 4)), "multiple of 256"),
        (dispatching(Binding(0, 1 << 30, 4)), "outside buffer 0"),
        (dispatching(Binding(1, 0, 4)), "outside buffer 1"),
        (dispatching(Binding(0, 0, 12, "rgba32f")), "no whole element"),
    ],
)
def test_each_cause_is_named_once(manifest, cause):
    (reason,) = unmet(manifest, MINIMUM)
    assert cause in reason


def test_no_loop_cap_allows_any_trips():
    manifest = replace(FITS, requires=Requirements(loop_trips=1 << 40))
    assert unmet(manifest, replace(MINIMUM, limits=Limits(loop_trips=None))) == []
