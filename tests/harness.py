"""Plans and runs models under Targets that make the planner take each of its paths."""

import numpy as np
from msgspec.structs import replace

from ridgefuse.codegen.glsl.support import compilable
from ridgefuse.engine.assemble import assemble
from ridgefuse.passes.options import Options
from ridgefuse.passes.pipeline import make_plan
from ridgefuse.target.datasheet import Datasheet
from ridgefuse.target.derive import derive
from ridgefuse.target.device import DeviceInfo, Identity, Limits
from ridgefuse.target.generic import software_target
from ridgefuse.target.store import resolve_target
from tests.importer.harness import lower

MINIMUM = DeviceInfo(Identity("minimum"))
# So small that tensors of a few thousand elements meet the limits that real ones meet at hundreds of MB.
TINY_LIMITS = Limits(
    workgroups_per_axis=32, binding_bytes=8192, texel_elements=256, allocation_bytes=1 << 20, loop_trips=60
)
TARGETS = ("software", "minimum", "tiny", "gpu", "slow_fma", "random")


def target_named(name, info=MINIMUM, seed=0):
    """One of TARGETS, whose plans run on a device with this `info`."""
    if name in ("minimum", "tiny"):
        return software_target(replace(MINIMUM, limits=TINY_LIMITS) if name == "tiny" else MINIMUM)
    target = compilable(software_target(info))
    if name == "software":
        return target
    if name == "slow_fma":  # where Winograd's transforms pay
        return replace(target, costs_ns=target.costs_ns | {"fma": 1000 * target.costs_ns["fma"]})
    if name == "gpu":
        gpu = resolve_target("h100")
        costs = {kind: gpu.costs_ns.get(kind, ns) for kind, ns in target.costs_ns.items()}
        # With one unit and slow loads, even a small product gains from shared memory.
        costs |= {kind: 200 * ns for kind, ns in costs.items() if "load" in kind and "shared" not in kind}
        costs |= {kind: 200 * costs[kind] for kind in ("shuffle", "carried", "spill")}
        machine = replace(
            gpu.machine, units=1, registers=64, lanes=target.machine.lanes, saturating_subgroups=2
        )
        return replace(target, costs_ns=costs, machine=machine, roofs=gpu.roofs)
    random = np.random.default_rng(seed)
    costs = {kind: ns * 10 ** random.uniform(-1.5, 1.5) for kind, ns in target.costs_ns.items()}
    roofs = replace(target.roofs, dispatch_us=10 ** random.uniform(-2, 3))
    machine = replace(target.machine, units=int(random.choice([1, 4, 64])))
    return replace(target, costs_ns=costs, roofs=roofs, machine=machine)


def gpu_shaped(info, dispatch_us=3):
    """A GPU's speeds within this device's limits, with matrix units so quick that small products use them."""
    device = compilable(software_target(info)).device
    lanes = device.features.subgroup_size or 8
    sheet = Datasheet(
        name="gpu-shaped",
        units=80,
        lanes_per_unit=4 * lanes,
        clock_mhz=1700,
        memory_gb_per_s=230,
        fp16_ratio=2,
        matrix_ratio=32,
        subgroup_size=lanes,
        registers=255,
        dispatch_us=dispatch_us,
        features=device.features,
    )
    return replace(derive(sheet), device=replace(device, identity=Identity(sheet.name, "software")))


def eager(info=MINIMUM, matrices=False):
    """A Target on which a dispatch is so dear that whatever can be fused is."""
    target = gpu_shaped(info) if matrices else software_target(info)
    return replace(target, roofs=replace(target.roofs, dispatch_us=1e6))


def favouring_dots(info):
    target = software_target(info)
    costs = {"fma": 1e3, "alu": 10.0} | ({"dot": 0.01} if "dot" in target.costs_ns else {})
    return replace(target, costs_ns=target.costs_ns | costs, roofs=replace(target.roofs, dispatch_us=0))


def favouring_copies(info):
    """Selects are so dear that padding is written out, and uniform loads so cheap that strips pay."""
    target = software_target(info)
    costs = {name: 0.1 for name in target.costs_ns if name.endswith("uniform")}
    return replace(target, costs_ns=target.costs_ns | costs | {"alu": 500.0, "strip": 0.01})


def plan_of(model, feeds, target, observe=lambda name, text: None, **options):
    return make_plan(lower(model, feeds), target, Options(**options), observe)


def image_of(plan):
    return assemble(plan, [f"kernel{place}" for place in range(len(plan.kernels))]).image()


def run_plan(device, plan, feeds):
    with device.load(image_of(plan)) as executable:
        return list(executable.run(feeds).values())


def assert_close(got, want, tolerance=1e-4):
    """Floats may differ by `tolerance` of the largest finite value of their tensor."""
    for ours, theirs in zip(got, want, strict=True):
        if theirs.dtype.kind == "f":
            scale = np.abs(theirs[np.isfinite(theirs)].astype("float64")).max(initial=1e-2)
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * scale, strict=True)
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)


def poison(executable):
    """Fill the arenas and ports with NaN, which shows up a kernel that relies on dead elements."""
    nan = 0x7FC07FC0  # as one float32, and as two float16
    with executable._turn, executable._guard():
        executable._stream.settle()
        executable._runs += 1
        for room in executable._ports.vacate():
            room.host().view(np.uint32)[:] = nan
            room.flush()
        with executable._stream.once() as commands:
            for region, buffer in zip(executable._regions, executable.manifest.buffers, strict=True):
                if buffer.role in ("arena", "input", "output", "state"):
                    region.record_fill(commands, nan)
