from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from msgspec.structs import replace

from ridgefuse.errors import DeviceError, InputError
from ridgefuse.ir.manifest import Binding, Buffer, Dispatch, Fault, Manifest, Port, Shader
from ridgefuse.runtime import commands, steps
from ridgefuse.runtime.loader import vk
from tests.runtime.images import COUNT, GRIDS, X, chain, check_chain, image_of, numbered, numbered_result

pytestmark = pytest.mark.device
both_paths = pytest.mark.parametrize("staging", [False, True])


def one_kernel(source, bindings, constants=None, *, subgroup_size=0, faults=()):
    """Buffer 0 is the input x, 1 the output y, 2 a constant and 3 the status."""
    size = 4 * COUNT
    manifest = Manifest(
        (Buffer("input", size), Buffer("output", size), Buffer("constant", size), Buffer("status", 8)),
        (Shader("kernel", subgroup_size),),
        (Dispatch("kernel", 0, bindings, (1, 1, 1)),),
        (Port("x", "float32", (COUNT,), 0),),
        (Port("y", "float32", (COUNT,), 1),),
        faults,
    )
    return image_of(manifest, ["#version 450\n" + source], {2: X if constants is None else constants})


@both_paths
@pytest.mark.parametrize("submit", [False, True])
def test_runs_again_and_again_into_fresh_arrays(device, staging, submit):
    with device.load(chain(5, submit=submit), staging=staging) as executable:
        first = executable.run({"x": X})["y"]
        check_chain(executable, X[::-1])
    np.testing.assert_array_equal(first, X + 15)


def test_submissions_follow_the_manifest_and_are_bounded(device, monkeypatch):
    submitted, submit = [], vk.vkQueueSubmit
    monkeypatch.setattr(vk, "vkQueueSubmit", lambda *arguments: submitted.append(submit(*arguments)))
    monkeypatch.setattr(steps, "MAX_DISPATCHES_PER_SUBMISSION", 4)
    for image, expected in ((chain(3), 1), (chain(3, submit=True), 3), (chain(9), 3), (chain(pieces=4), 10)):
        with device.load(image) as executable:
            submitted.clear()
            check_chain(executable)
            assert len(submitted) == expected


@both_paths
@pytest.mark.parametrize(
    "value",
    [
        np.array([[True, False], [False, True]]),
        np.array([-128, 127], np.int8),
        np.array([0, 255], np.uint8),
        np.array([-(2**31), 2**31 - 1], np.int64),
        np.array([np.nan, -np.inf, 65504], np.float16),
        np.arange(24, dtype=np.float32).reshape(2, 3, 4).T,
        np.array(2.5, np.float32),
        np.zeros((3, 0), np.float32),
    ],
    ids=lambda value: f"{value.dtype}{list(value.shape)}",
)
def test_ports_convert_and_share_buffers(device, staging, value):
    ports = [Port(name, value.dtype.name, value.shape, 0) for name in "xba"]
    manifest = Manifest((Buffer("input", max(4, 4 * value.size)),), (), (), (ports[0],), tuple(ports[1:]))
    with device.load(image_of(manifest, []), staging=staging) as executable:
        outputs = executable.run({"x": value})
        word = np.float32 if value.dtype.kind == "f" else np.int32
        assert executable.read(0, 0, 4 * value.size) == value.astype(word).tobytes()
        assert executable.time().kernel_ms == ()
    assert list(outputs) == ["b", "a"]
    assert not np.shares_memory(*outputs.values())
    np.testing.assert_array_equal(outputs["a"], value, strict=True)


@both_paths
def test_a_constant_may_be_an_output_and_its_tail_is_zero(device, staging):
    manifest = Manifest((Buffer("constant", 16),), (), (), (), (Port("y", "int32", (4,), 0),))
    with device.load(image_of(manifest, [], {0: np.array([7, 8], np.int32)}), staging=staging) as executable:
        assert executable.run({})["y"].tolist() == [7, 8, 0, 0]


@both_paths
def test_a_fault_is_reported_and_cleared(device, staging):
    source = """layout(binding = 0) readonly buffer X { float x[]; };
    layout(binding = 1) writeonly buffer S { uint status[]; };
    void main() { if (x[0] < 0.0) status[1] = 1u; }"""
    faults = (Fault(0, "another fault"), Fault(4, "x is negative"))
    image = one_kernel(source, (Binding(0, 0, 4), Binding(3, 0, 8, written=True)), faults=faults)
    with device.load(image, staging=staging) as executable:
        for attempt in (executable.run, executable.time, lambda inputs: list(executable.step(inputs))):
            with pytest.raises(InputError, match="x is negative"):
                attempt({"x": X - 1})
            attempt({"x": X})


@pytest.mark.parametrize("view", ["r32f", "rgba32f", "r32i", "rgba32i"])
def test_texel_bindings(device, view):
    source = f"""layout(local_size_x = 16) in;
    layout(binding = 0) uniform {"i" if view.endswith("i") else ""}samplerBuffer w;
    layout(binding = 1) writeonly buffer Y {{ float y[]; }};
    void main() {{ int i = int(gl_LocalInvocationIndex); y[i] = float(texelFetch(w, i).x); }}"""
    weights = X.astype(np.int32 if view.endswith("i") else np.float32)
    image = one_kernel(source, (Binding(2, 256, 260, view), Binding(1, 0, 64, written=True)), weights)
    with device.load(image) as executable:
        expected = X[64 :: 4 if "rgba" in view else 1][:16]
        np.testing.assert_array_equal(executable.run({"x": X})["y"][:16], expected)


def test_address_bindings_are_push_constants_in_order(device):
    source = """#extension GL_EXT_buffer_reference : require
    layout(local_size_x = 64) in;
    layout(buffer_reference, buffer_reference_align = 4) readonly buffer Floats { float at[]; };
    layout(push_constant) uniform Addresses { Floats w; Floats x; };
    layout(binding = 0) writeonly buffer Y { float y[]; };
    void main() { uint i = gl_LocalInvocationIndex; y[i] = w.at[i] - x.at[i]; }"""
    bindings = (
        Binding(2, 256, 256, "address"),
        Binding(1, 0, 256, written=True),
        Binding(0, 0, 256, "address"),
    )
    image = one_kernel(source, bindings)
    if not device.info.features.device_address:
        with pytest.raises(DeviceError, match="device_address"):
            device.load(image)
        return
    with device.load(image) as executable:
        np.testing.assert_array_equal(executable.run({"x": 3 * X})["y"][:64], X[64:128] - 3 * X[:64])


@pytest.mark.parametrize(("grid", "pieces"), GRIDS)
def test_pieces_run_each_workgroup_once_and_count_as_one_kernel(device, monkeypatch, grid, pieces):
    def left():
        return np.frombuffer(executable.read(0, 0, X.nbytes), np.float32)

    with device.load(numbered(grid, pieces)) as executable:
        results = [executable.run({"x": X})["x"], *(left() for _ in executable.step({"x": X}))]
        for trusted in (True, False):
            executable._timer.trusts_stamps &= trusted
            (ms,) = executable.time({"x": X}).kernel_ms
            assert ms > 0
            results.append(left())
    np.testing.assert_array_equal(results, [numbered_result(grid)] * 4)


@pytest.mark.parametrize(
    ("kind", "last_wait_s", "polled"), [("discrete", 0, True), ("discrete", 1, False), ("software", 0, False)]
)
def test_a_short_run_is_polled_unless_that_takes_the_devices_core(
    device, monkeypatch, kind, last_wait_s, polled
):
    polls, poll = [], vk.vkGetFenceStatus
    with device.load(chain()) as executable:
        monkeypatch.setattr(vk, "vkGetFenceStatus", lambda *given: polls.append(given) or poll(*given))
        monkeypatch.setattr(commands, "_SHORT_WAIT_S", 0.5)
        monkeypatch.setattr(device._context.physical, "identity", replace(device.identity, kind=kind))
        executable._stream._last_wait_s = last_wait_s
        check_chain(executable)
    assert bool(polls) == polled


def test_subgroups_are_full_or_refused(device):
    size = device.info.features.subgroup_size
    source = """#extension GL_KHR_shader_subgroup_arithmetic : require
    layout(local_size_x = WIDTH) in;
    layout(binding = 0) writeonly buffer Y { float y[]; };
    void main() { y[gl_LocalInvocationIndex] = subgroupAdd(1.0); }"""
    bindings = (Binding(1, 0, 512, written=True),)
    with pytest.raises(DeviceError, match="subgroups"):
        device.load(one_kernel(source.replace("WIDTH", "3"), bindings, subgroup_size=size or 4))
    if device.info.features.subgroup_arithmetic:
        with device.load(
            one_kernel(source.replace("WIDTH", "128"), bindings, subgroup_size=size)
        ) as executable:
            assert (executable.run({"x": X})["y"][:128] == size).all()


@both_paths
def test_steps_show_what_the_arena_later_overwrites(device, staging):
    with device.load(chain(5), staging=staging) as executable:
        firsts = [executable.read(2, index % 2 * 4 * COUNT, 4) for index in executable.step({"x": X})]
        assert np.frombuffer(b"".join(firsts[:4]), np.float32).tolist() == [1, 3, 6, 10]
        assert executable.read(1, 0, 4 * COUNT) == (X + 15).tobytes()
        with pytest.raises(InputError, match="no bytes"):
            executable.read(1, 4, 4 * COUNT)


def test_steps_refuse_to_go_on_after_another_run(device):
    with device.load(chain()) as executable:
        steps = executable.step({"x": X})
        next(steps)
        check_chain(executable, -X)
        with pytest.raises(InputError, match="stepped"):
            next(steps)


def test_threads_share_a_model_and_a_device(device):
    image = chain(key="threads")

    def work(offset):
        with device.load(image) as own:
            for repeat in range(10):
                check_chain(shared, X + offset * repeat)
                check_chain(own, X - offset)

    with device.load(image) as shared, ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(8)))


@pytest.mark.parametrize("function", ["vkWaitForFences", "vkQueueSubmit"])
def test_an_interrupted_run_spoils_nothing(device, monkeypatch, function):
    real = getattr(vk, function)
    monkeypatch.setattr(commands, "_SHORT_WAIT_S", 0)

    def interrupt(*arguments):
        if function == "vkQueueSubmit":
            real(*arguments)
        raise KeyboardInterrupt

    def run_interrupted():
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(vk, function, interrupt)
            executable.run({"x": -X})

    with device.load(chain(submit=True)) as executable:
        run_interrupted()
        check_chain(executable)
        run_interrupted()


def test_statistics_are_absent_or_one_for_each_shader(device):
    with device.load(chain()) as executable:
        statistics = executable.statistics()
    assert statistics == device.statistics(chain())
    assert statistics is None or len(statistics) == 1
